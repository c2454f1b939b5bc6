//! `insert_if_absent` and `compute`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use furrballs::{Cache, Error, ManualClock, Update};

use crate::support::{MIB, caches, handles, key, setups, value, version_of};

/// Runs `work` on four threads, spread over the nodes.
fn on_four_threads(cache: &Cache, work: impl Fn(&Cache, u64) + Sync) {
    thread::scope(|scope| {
        for (home, thread) in handles(cache).into_iter().cycle().zip(0..4) {
            let work = &work;
            scope.spawn(move || work(&home, thread));
        }
    });
}

#[test]
fn counters_incremented_from_many_threads_lose_nothing() {
    for cache in caches(4 * MIB) {
        on_four_threads(&cache, |home, _| {
            for id in (0..3).cycle().take(3000) {
                // Lengths vary, so that some writes go in place, some append and some are lent.
                let increment = |bytes: Option<&[u8]>| {
                    let count = bytes.map_or(0, |bytes| version_of(id, bytes)) + 1;
                    Update::Insert(value(id, count, (count * 97 * id % 3000) as usize))
                };
                home.compute(key(id), increment).unwrap();
            }
        });
        assert!((0..3).all(|id| version_of(id, &cache.get(key(id)).unwrap()) == 4000));
    }
}

#[test]
fn one_thread_wins_each_absent_key_and_one_takes_it_away() {
    for cache in caches(4 * MIB) {
        let (inserted, taken) = (AtomicU64::new(0), AtomicU64::new(0));
        on_four_threads(&cache, |home, thread| {
            for id in 0..2000 {
                if home.insert_if_absent(key(id), key(thread)).unwrap() {
                    inserted.fetch_add(1, SeqCst);
                    assert_eq!(home.get(key(id)).unwrap(), key(thread));
                }
            }
        });
        on_four_threads(&cache, |home, _| {
            for id in 0..2000 {
                let mut was_present = false;
                let take = |bytes: Option<&[u8]>| {
                    was_present = bytes.is_some();
                    Update::<&str>::Remove
                };
                assert!(home.compute(key(id), take).unwrap().is_none());
                taken.fetch_add(was_present.into(), SeqCst);
            }
        });
        assert_eq!((inserted.into_inner(), taken.into_inner(), cache.len()), (2000, 2000, 0));
    }
}

#[test]
fn compute_decides_again_if_its_key_changes() {
    for cache in caches(MIB) {
        let mut seen = Vec::new();
        let left = cache.compute("key", |bytes| {
            seen.push(bytes.map(<[u8]>::to_vec));
            match seen.len() {
                1 => cache.insert("key", "").unwrap(),
                2 => cache.insert("key", "a").unwrap(),
                3 => assert!(cache.remove("key")),
                _ => {}
            }
            Update::Insert(seen.len().to_string())
        });
        assert_eq!(seen, [None, Some(vec![]), Some(b"a".to_vec()), None]);
        assert!(left.unwrap().unwrap() == "4" && cache.get("key").unwrap() == "4");
    }
}

#[test]
fn updates_respect_deadlines() {
    for setup in setups(MIB) {
        let (clock, second) = (ManualClock::new(), Duration::from_secs(1));
        let cache = setup.clock(clock.clone()).build().unwrap();
        cache.compute("key", |_| Update::InsertWithTtl("old", 2 * second)).unwrap();
        clock.advance(second);
        assert_eq!(cache.compute("key", |_| Update::<&str>::Keep).unwrap().unwrap(), "old");
        assert!(!cache.insert_if_absent("key", "new").unwrap());
        assert_eq!(cache.time_left("key"), Some(second));
        clock.advance(second);
        assert!(cache.compute("key", |_| Update::<&str>::Keep).unwrap().is_none());
        assert!(cache.insert_if_absent("key", "new").unwrap());
        assert_eq!(cache.time_left("key"), Some(Duration::MAX));
    }
}

#[test]
fn only_a_refused_replacement_removes_the_older_value() {
    for cache in caches(MIB) {
        let huge = vec![0; MIB];
        cache.insert("key", "old").unwrap();
        let panics = || cache.compute("key", |_| -> Update<&str> { panic!("undecided") });
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
        assert!(matches!(cache.insert_if_absent("key", &huge), Err(Error::EntryTooLarge { .. })));
        assert!(matches!(cache.insert_if_absent(&huge, "value"), Err(Error::KeyTooLong { .. })));
        assert_eq!(cache.get("key").unwrap(), "old");
        let refused = cache.compute("key", |_| Update::Insert(&huge));
        assert!(matches!(refused, Err(Error::EntryTooLarge { .. })) && cache.is_empty());
    }
}
