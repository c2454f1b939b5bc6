//! Entries that are a good share of the cache, beside other writers.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use furrballs::Cause;

use crate::support::*;

#[test]
fn a_large_insert_evicts_for_itself_and_not_for_other_writers() {
    thread_local!(static EVICTED: Cell<usize> = const { Cell::new(0) });
    const CAPACITY: usize = 16 * MIB;
    for setup in setups(CAPACITY) {
        let cache = setup.removal_listener(|_, value, cause| {
            EVICTED.set(EVICTED.get() + value.len() * usize::from(cause == Cause::Evicted));
        });
        let (cache, done) = (cache.build().unwrap(), AtomicBool::new(false));
        let flood = |thread: u64| {
            for id in (0..100_000).take_while(|_| !done.load(Relaxed)) {
                cache.insert(key(thread << 32 | id), [0; 400]).unwrap();
            }
        };
        flood(0);
        EVICTED.set(0);
        std::thread::scope(|scope| {
            (1..=4).for_each(|thread| _ = scope.spawn(move || flood(thread)));
            let inserted = cache.insert("large", vec![1; CAPACITY / 4 - 5]);
            done.store(true, Relaxed);
            inserted.unwrap();
        });
        assert!(EVICTED.get() < CAPACITY / 2, "it evicted {} bytes", EVICTED.get());
    }
}

#[test]
fn simultaneous_overwrites_of_large_entries_evict_nothing() {
    for cache in caches(8 * MIB) {
        // A fifth of the cache is small entries, and up to half is large ones.
        (100..1700).for_each(|id| cache.insert(key(id), [0; KIB]).unwrap());
        let (bytes, handles) = (vec![0; MIB / 2], handles(&cache));
        let overwrite = |thread: u64| {
            let (cache, mut rng) =
                (&handles[thread as usize % handles.len()], fastrand::Rng::with_seed(thread));
            for _ in 0..150 {
                let len = if rng.u8(..8) == 0 { rng.usize(..bytes.len()) } else { bytes.len() };
                cache.insert(key(thread % 8), &bytes[..len]).unwrap();
            }
        };
        std::thread::scope(|scope| (0..16).for_each(|it| _ = scope.spawn(move || overwrite(it))));
        assert_eq!((cache.stats().evictions, cache.len()), (0, 1608));
    }
}

#[test]
fn a_value_that_was_removed_while_borrowed_is_released_afterwards() {
    for cache in caches(8 * MIB) {
        cache.insert("borrowed", vec![0; 300 * KIB]).unwrap();
        cache.get_with("borrowed", |_| cache.clear()).unwrap();
        while cache.maintain() {}
        assert_eq!(cache.stats().page_bytes, 0);
    }
}
