//! The ring against a plain queue, and under threads.
#![cfg(not(loom))]

use std::{collections::VecDeque, thread};

use annex_ring::{Hint, Owner, Place, Ring};
use pagealloc::Budget;

fn hint(id: u64) -> Hint {
    Hint { hash: !id << 8, owner: Owner::new(id as usize % 64), place: Place::from_bits(id) }
}

fn ring(slots: usize) -> Ring {
    let ring = Ring::reserve(1000, &Budget::new(1 << 20), None).unwrap();
    ring.resize(slots).unwrap();
    ring
}

#[test]
fn it_is_a_bounded_queue_at_any_size() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (ring, mut model, mut dropped) = (ring(0), VecDeque::<Hint>::new(), 0);
    for slots in [0, 1, 2, 17, 1000, 3, 300, 0, 16] {
        ring.resize(slots).unwrap();
        dropped += model.drain(..).len();
        for _ in 0..3000 {
            if rng.bool() {
                let hints: Vec<_> = (0..rng.usize(..40)).map(|_| hint(rng.u64(..))).collect();
                let fit = hints.len().min(slots - model.len());
                assert_eq!(ring.has_room_for(hints.len()), fit == hints.len());
                assert_eq!(ring.push(&hints), fit);
                model.extend(&hints[..fit]);
                dropped += hints.len() - fit;
            } else {
                let mut buffer = vec![hint(0); rng.usize(..40)];
                let (count, due) = (ring.pop(&mut buffer), buffer.len().min(model.len()));
                assert!(model.drain(..due).eq(buffer[..count].iter().copied()));
            }
            assert_eq!((ring.has_ready(), ring.dropped()), (!model.is_empty(), dropped as u64));
        }
    }
    assert!(ring.resize(usize::MAX).is_err());
    assert!(ring.capacity() == 16 && ring.has_room_for(16) && !ring.has_room_for(17));
}

#[test]
fn each_producers_hints_arrive_whole_once_and_in_order() {
    const PRODUCERS: u64 = 6;
    const EACH: u64 = 20_000;
    let ring = &ring(100);
    thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            scope.spawn(move || {
                let hints: Vec<_> = (0..EACH).map(|n| hint(n * PRODUCERS + producer)).collect();
                let mut rest = &hints[..];
                while !rest.is_empty() {
                    match ring.push(&rest[..rest.len().min(16)]) {
                        0 => thread::yield_now(),
                        count => rest = &rest[count..],
                    }
                }
            });
        }
        // Checked after the producers have finished, since a panic here would leave them spinning.
        let (mut seen, mut buffer) = (Vec::new(), [hint(0); 32]);
        while seen.len() < (PRODUCERS * EACH) as usize {
            match ring.pop(&mut buffer) {
                0 => thread::yield_now(),
                count => seen.extend(&buffer[..count]),
            }
        }
        seen.sort_by_key(|hint: &Hint| hint.place.bits() % PRODUCERS);
        let due =
            (0..PRODUCERS).flat_map(|producer| (0..EACH).map(move |n| n * PRODUCERS + producer));
        assert!(due.map(hint).eq(seen));
    });
}
