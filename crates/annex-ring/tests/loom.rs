//! Every interleaving of the ring's producers, consumers and resize.
#![cfg(loom)]

use annex_ring::{Hint, Owner, Place, Ring};
use loom::{
    sync::Arc,
    thread::{self, JoinHandle},
};
use pagealloc::Budget;

type Shared = Arc<Ring>;

fn model(slots: usize, check: fn(Shared)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let ring = Ring::reserve(slots, &Budget::new(1 << 20), None).unwrap();
        ring.resize(slots).unwrap();
        check(Arc::new(ring));
    });
}

fn hint(id: u64) -> Hint {
    Hint { hash: id << 8, owner: Owner::new(id as usize), place: Place::from_bits(id) }
}

/// Returns the ids that were accepted.
fn produce(ring: &Shared, ids: &'static [u64]) -> JoinHandle<&'static [u64]> {
    let ring = ring.clone();
    thread::spawn(move || &ids[..ring.push(&ids.iter().copied().map(hint).collect::<Vec<_>>())])
}

/// Returns the ids, having checked that no hint mixes two.
fn consume(ring: &Shared) -> Vec<u64> {
    let mut buffer = [hint(0); 4];
    let count = ring.pop(&mut buffer);
    let ids = buffer[..count].iter().map(|popped| popped.place.bits());
    assert!(ids.clone().map(hint).eq(buffer[..count].iter().copied()));
    ids.collect()
}

#[test]
fn the_drain_stops_at_a_stalled_producers_gap() {
    model(3, |ring| {
        let producers = [produce(&ring, &[1, 2]), produce(&ring, &[3])];
        let mut seen = consume(&ring);
        producers.into_iter().for_each(|producer| drop(producer.join()));
        seen.extend(consume(&ring));
        assert!(seen == [1, 2, 3] || seen == [3, 1, 2], "{seen:?}");
    });
}

#[test]
fn a_full_ring_drops_and_overwrites_nothing() {
    model(2, |ring| {
        ring.push(&[hint(1)]);
        let producers = [produce(&ring, &[2]), produce(&ring, &[3, 4])];
        let mut seen = consume(&ring);
        let mut accepted = vec![1];
        producers.into_iter().for_each(|producer| accepted.extend(producer.join().unwrap()));
        seen.extend(consume(&ring));
        seen.sort_unstable();
        assert_eq!(seen, accepted);
        assert_eq!(ring.dropped() as usize, 4 - accepted.len());
    });
}

#[test]
fn two_consumers_share_the_hints() {
    model(2, |ring| {
        ring.push(&[hint(1)]);
        let producer = produce(&ring, &[2]);
        let rival = thread::spawn({
            let ring = ring.clone();
            move || consume(&ring)
        });
        let mut seen = consume(&ring);
        seen.extend(rival.join().unwrap());
        producer.join().unwrap();
        seen.extend(consume(&ring));
        seen.sort_unstable();
        assert_eq!(seen, [1, 2]);
    });
}

#[test]
fn a_resize_waits_for_a_producer_in_mid_batch() {
    model(3, |ring| {
        ring.push(&[hint(1)]);
        let producer = produce(&ring, &[2, 3]);
        ring.resize(1).unwrap();
        producer.join().unwrap();
        let seen = consume(&ring);
        assert!(seen.is_empty() || seen == [2], "{seen:?}");
        assert_eq!(ring.dropped() as usize + seen.len(), 3);

        assert_eq!(ring.push(&[hint(4), hint(5)]), 1);
        assert_eq!(consume(&ring), [4]);
    });
}
