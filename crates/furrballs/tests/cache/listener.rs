//! The removal listener.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use furrballs::{Builder, Cache, Cause, ManualClock, Update};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

/// A cache, and the key, version and cause of each entry that leaves it.
fn listened(setup: Builder) -> (Cache, mpsc::Receiver<(u64, u64, Cause)>) {
    let (sender, removals) = mpsc::channel();
    let listener = move |key: &[u8], value: &[u8], cause| {
        sender.send((id_of(key), version_of(id_of(key), value), cause)).unwrap();
    };
    (setup.removal_listener(listener).build().unwrap(), removals)
}

/// Runs `test` on a cache whose listener is given that same cache.
fn reentered(
    setup: Builder,
    listener: impl Fn(&Cache, &[u8], Cause) + Send + Sync + 'static,
    test: impl FnOnce(&Cache),
) {
    let cache = Arc::new(OnceLock::new());
    let weak = Arc::downgrade(&cache);
    let setup = setup.removal_listener(move |key, _, cause| {
        listener(weak.upgrade().unwrap().get().unwrap(), key, cause);
    });
    test(cache.get_or_init(|| setup.build().unwrap()));
}

/// It would wait for ever if the key were still locked.
#[test]
fn a_listener_may_look_at_the_key_that_left() {
    for setup in setups(MIB) {
        let (looks, clock) = (Arc::new(AtomicU64::new(0)), ManualClock::new());
        let count = looks.clone();
        let look = move |cache: &Cache, key: &[u8], cause| {
            assert_eq!(cache.contains_key(key), cause == Cause::Replaced);
            count.fetch_or(1 << cause as u8, SeqCst);
        };
        reentered(setup.clock(clock.clone()), look, |cache| {
            [20, 20, 100, 5 * KIB]
                .iter()
                .for_each(|&len| cache.insert("key", vec![0; len]).unwrap());
            cache.remove("key");
            cache.insert_with_ttl("key", "", SECOND).unwrap();
            clock.advance(SECOND);
            (0..300).for_each(|id| cache.insert(key(id), [0; 5 * KIB]).unwrap());
            while cache.maintain() {}
        });
        assert_eq!(looks.load(SeqCst), 0b1111);
    }
}

#[test]
fn each_way_of_leaving_has_its_cause() {
    type Action = fn(&Cache);
    let actions: [(Action, Cause); 7] = [
        (|cache| cache.insert(key(1), value(1, 1, 20)).unwrap(), Cause::Replaced),
        (|cache| cache.insert(key(1), value(1, 1, 4 * KIB)).unwrap(), Cause::Replaced),
        (|cache| _ = cache.insert(key(1), vec![0; MIB]).unwrap_err(), Cause::Removed),
        (|cache| _ = cache.remove(key(1)), Cause::Removed),
        (|cache| _ = cache.compute(key(1), |_| Update::<&str>::Remove), Cause::Removed),
        (|cache| cache.clear(), Cause::Removed),
        (|cache| cache.retain(|_, _| false), Cause::Removed),
    ];
    for setup in setups(MIB) {
        let clock = ManualClock::new();
        let (cache, removals) = listened(setup.clock(clock.clone()));
        for ((action, cause), len) in actions.iter().flat_map(|it| [(it, 40), (it, 100 * KIB)]) {
            for (wait, cause) in [(Duration::ZERO, *cause), (SECOND, Cause::Expired)] {
                cache.insert_with_ttl(key(1), value(1, 0, len), SECOND).unwrap();
                clock.advance(wait);
                action(&cache);
                while cache.maintain() {}
                assert_eq!(removals.try_iter().collect::<Vec<_>>(), [(1, 0, cause)]);
                cache.remove(key(1));
                removals.try_iter().for_each(drop);
            }
        }
    }
}

#[test]
fn compaction_and_migration_are_not_removals() {
    for setup in setups(MIB) {
        let (cache, removals) = listened(setup);
        let (writer, reader) = (cache.on_node(0).unwrap(), handles(&cache).pop().unwrap());
        (0..2000).for_each(|id| writer.insert(key(id), value(id, 0, 100)).unwrap());
        (0..2000).filter(|id| id % 10 != 0).for_each(|id| assert!(cache.remove(key(id))));
        assert_eq!(removals.try_iter().count(), 1800);
        (0..2000).step_by(10).cycle().take(60_000).for_each(|id| _ = reader.get(key(id)).unwrap());
        while cache.maintain() {}
        assert_eq!(cache.stats().migrations > 0, handles(&cache).len() > 1);
        drop((cache, writer, reader));
        assert_eq!(removals.try_iter().count(), 0);
    }
}

#[test]
fn every_write_is_reported_exactly_once_under_threads() {
    for setup in setups(MIB) {
        let clock = ManualClock::new();
        let (cache, removals) = listened(setup.clock(clock.clone()));
        let (versions, removed) = (AtomicU64::new(0), AtomicU64::new(0));
        let work = |home: Cache, seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            for _ in 0..12_000 {
                let id = rng.u64(..6000);
                match rng.u16(..1000) {
                    0 => home.resize(rng.usize(MIB / 2..=MIB)).unwrap(),
                    1..5 => _ = home.maintain(),
                    5..10 => clock.advance(SECOND),
                    10..100 => _ = removed.fetch_add(home.remove(key(id)).into(), SeqCst),
                    100..400 => _ = home.get(key(id % 50)),
                    _ => {
                        let len = mixed_len(&mut rng, 20 * KIB);
                        let bytes = value(id, versions.fetch_add(1, SeqCst), len);
                        home.insert_with_ttl(key(id), bytes, rng.u32(..60) * SECOND).unwrap();
                    }
                }
            }
        };
        thread::scope(|scope| {
            for (home, seed) in handles(&cache).into_iter().cycle().zip(0..4) {
                scope.spawn(move || work(home, seed));
            }
        });
        let mut reported: Vec<_> = removals.try_iter().collect();
        let count = |cause| reported.iter().filter(|removal| removal.2 == cause).count() as u64;
        let stats = cache.stats();
        let counted = [stats.evictions, stats.expirations, removed.into_inner()];
        assert_eq!([Cause::Evicted, Cause::Expired, Cause::Removed].map(count), counted);
        assert!(!counted.contains(&0));

        cache.clear();
        reported.extend(removals.try_iter());
        reported.sort_unstable_by_key(|removal| removal.1);
        assert!(reported.iter().map(|removal| removal.1).eq(0..versions.into_inner()));
    }
}

#[test]
fn a_listener_may_make_any_call() {
    for setup in setups(MIB) {
        let calls = Arc::new(AtomicU64::new(0));
        let counted = calls.clone();
        let listener = move |cache: &Cache, key: &[u8], cause| {
            if cause != Cause::Evicted {
                return;
            }
            assert!(cache.get(key).is_none());
            cache.get_or_insert_with(key, || "again");
            cache.compute(key, |_| Update::Insert([0; 2 * KIB])).unwrap();
            cache.remove(key);
            match id_of(key) % 1000 {
                1 => cache.resize(MIB / 2).and_then(|()| cache.resize(MIB)).unwrap(),
                2 => _ = (cache.maintain(), cache.iter().count(), cache.node_stats()),
                3 => cache.clear(),
                _ => {}
            }
            counted.fetch_add(1, SeqCst);
        };
        reentered(setup, listener, |cache| {
            (0..20_000).for_each(|id| cache.insert(key(id), [0; 200]).unwrap());
            assert!(calls.load(SeqCst) > 0 && calls.load(SeqCst) == cache.stats().evictions);
            assert_within_bound(cache);
        });
    }
}

#[test]
fn a_listener_that_causes_removals_is_not_called_from_within_itself() {
    for setup in setups(MIB) {
        let budget = Arc::new(Mutex::new(30_000));
        let left = budget.clone();
        let listener = move |cache: &Cache, key: &[u8], _| {
            let mut left = left.try_lock().expect("the listener is running already");
            if *left > 0 {
                *left -= 1;
                cache.insert(key, [0; 400]).unwrap();
            }
        };
        reentered(setup, listener, |cache| {
            (0..8000).for_each(|id| cache.insert(key(id), [0; 200]).unwrap());
            assert_eq!(*budget.lock().unwrap(), 0);
            assert_eq!(cache.stats().evictions as usize + cache.len(), 8000 + 30_000);
        });
    }
}

#[test]
fn a_listener_that_panics_harms_nothing() {
    for setup in setups(MIB) {
        let (sender, calls) = mpsc::channel();
        let listener = move |_: &[u8], _: &[u8], _| {
            sender.send(()).unwrap();
            std::panic::resume_unwind(Box::new(()));
        };
        let cache = setup.removal_listener(listener).build().unwrap();
        for id in 0..2000 {
            cache.insert(key(id), value(id, 0, KIB)).unwrap();
            assert_eq!(version_of(id, &cache.get(key(id)).unwrap()), 0);
        }
        cache.clear();
        assert_eq!((calls.try_iter().count(), cache.len()), (2000, 0));
    }
}
