//! Announcements from a writer to the other nodes' readers.
#![cfg(not(loom))]

use std::{ops::Range, sync::Arc, thread};

use annex_ring::{Annex, Batch, Hint, Owner, Place};
use fastrand::Rng;
use pagealloc::{Budget, Error};

/// A twentieth of a 64 MiB cache.
const BYTES: usize = (64 << 20) / 20;
const WRITER: Owner = Owner::new(0);
const READER: Owner = Owner::new(1);

fn four_nodes() -> (Annex, Arc<Budget>) {
    let budget = Budget::new(BYTES);
    let annex = Annex::reserve(BYTES, &budget, &[None; 4]).unwrap();
    annex.resize(BYTES).unwrap();
    (annex, budget)
}

fn hint(key: u64) -> Hint {
    Hint { hash: Rng::with_seed(key).u64(..), owner: WRITER, place: Place::from_bits(key) }
}

fn announce(annex: &Annex, batch: &mut Batch, keys: Range<u64>) {
    keys.map(hint).for_each(|hint| annex.announce(batch, hint.hash, hint.place));
}

/// The share of the keys that the reader finds, draining before each look-up.
fn directed(annex: &Annex, keys: Range<u64>) -> f64 {
    let mut hints: Vec<_> = keys.map(hint).collect();
    Rng::with_seed(1).shuffle(&mut hints);
    let found = hints.iter().filter(|&&hint| {
        assert!(annex.drain(READER) <= 32);
        annex.lookup(READER, hint.hash) == Some(hint)
    });
    found.count() as f64 / hints.len() as f64
}

#[test]
fn a_full_batch_reaches_every_other_node() {
    let ((annex, _), mut batch) = (four_nodes(), Batch::new(WRITER));
    let drain_all = || [0, 1, 2, 3].map(|node| annex.drain(Owner::new(node)));
    announce(&annex, &mut batch, 0..15);
    assert_eq!(drain_all(), [0; 4]);
    announce(&annex, &mut batch, 15..17);
    assert_eq!(annex.lookup(READER, hint(0).hash), None);
    assert_eq!(drain_all(), [0, 16, 16, 16]);
    annex.flush(&mut batch);
    assert_eq!(drain_all(), [0, 1, 1, 1]);
    assert_eq!(directed(&annex, 0..17), 1.0);
    assert_eq!(annex.lookup(WRITER, hint(0).hash), None);
}

#[test]
fn a_bulk_load_is_found_on_first_reads() {
    for (keys, least) in [(1_000, 0.95), (20_000, 0.95), (50_000, 0.8)] {
        let (annex, _) = four_nodes();
        announce(&annex, &mut Batch::new(WRITER), 0..keys);
        let share = directed(&annex, 0..keys);
        println!("{keys} keys: {:.1}% directed", share * 100.0);
        assert!(share >= least);
        assert_eq!(annex.dropped(READER), 0);
    }
}

#[test]
fn an_idle_node_drops_hints_and_later_recovers() {
    let ((annex, _), mut batch) = (four_nodes(), Batch::new(WRITER));
    announce(&annex, &mut batch, 0..200_000);
    assert!((100_000..170_000).contains(&annex.dropped(READER)));
    while annex.drain(READER) > 0 {}

    // The directory is now full of hints that nobody wants.
    announce(&annex, &mut batch, 200_000..220_000);
    assert!(directed(&annex, 200_000..220_000) >= 0.95);
    let strangers = (1 << 32..).take(100_000).map(hint);
    assert!(strangers.filter_map(|hint| annex.lookup(READER, hint.hash)).count() < 100);
}

#[test]
fn a_bucket_replaces_its_oldest_hint_and_reuses_a_forgotten_one() {
    let (annex, _) = four_nodes();
    let neighbour = |n: u64| Hint { hash: n << 8, owner: Owner::new(63), ..hint(n) };
    let known = || -> Vec<u64> {
        (1..20).filter(|&n| annex.lookup(READER, n << 8) == Some(neighbour(n))).collect()
    };
    (1..=14).for_each(|n| annex.learn(READER, neighbour(n)));
    assert_eq!(known(), [9, 10, 11, 12, 13, 14]);
    annex.forget(READER, neighbour(12).hash);
    annex.learn(READER, neighbour(15));
    assert_eq!(known(), [9, 10, 11, 13, 14, 15]);

    let moved = Hint { owner: Owner::new(2), place: Place::from_bits(0), ..neighbour(13) };
    annex.learn(READER, moved);
    assert_eq!(annex.lookup(READER, moved.hash), Some(moved));
    assert_eq!(known(), [9, 10, 11, 14, 15]);
}

#[test]
fn every_size_keeps_to_its_bytes() {
    let (annex, budget) = four_nodes();
    for bytes in [0, 1, 3_000, 16 << 10, 40_000, 100_000, 1 << 20, BYTES, 0] {
        annex.resize(bytes).unwrap();
        assert!(budget.resident() <= bytes);
        assert!(bytes - budget.resident() < 4 * pagealloc::os_page_bytes());
        announce(&annex, &mut Batch::new(WRITER), 0..16);
        assert!(bytes < 1 << 20 || directed(&annex, 0..16) == 1.0);
    }
    assert!(annex.resize(2 * BYTES).is_err());
    drop(annex);
    assert_eq!(budget.resident(), 0);
    assert!(matches!(Annex::reserve(BYTES, &budget, &[None; 65]), Err(Error::Limit { .. })));
}

#[test]
fn places_never_tear_while_threads_race_with_resizes() {
    let (annex, _) = &four_nodes();
    let place = |half: u32| Place::from_bits(u64::from(half) << 32 | u64::from(!half));
    let work = |thread: usize| {
        let node = Owner::new(thread % 4);
        let (mut rng, mut batch, mut found) = (Rng::with_seed(thread as u64), Batch::new(node), 0);
        for _ in 0..100_000 {
            let hash = hint(rng.u64(..3000)).hash;
            match rng.u8(..8) {
                0 => annex.forget(node, hash),
                1 => annex.learn(node, Hint { hash, owner: node, place: place(rng.u32(..)) }),
                2..5 => annex.announce(&mut batch, hash, place(rng.u32(..))),
                _ => _ = annex.drain(node),
            }
            if let Some(hint) = annex.lookup(node, hash) {
                assert_eq!(hint.place, place((hint.place.bits() >> 32) as u32));
                assert!(hint.owner.index() < 4);
                found += 1;
            }
        }
        found
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..8).map(|thread| scope.spawn(move || work(thread))).collect();
        let mut rng = Rng::with_seed(9);
        while !workers.iter().all(|worker| worker.is_finished()) {
            annex.resize(BYTES >> rng.u32(..10)).unwrap();
            thread::yield_now();
        }
        assert!(workers.into_iter().map(|worker| worker.join().unwrap()).sum::<u32>() > 0);
    });
}
