//! Loads that are shared, overtaken, abandoned, nested and refreshed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use furrballs::{Cache, ManualClock, Update};

use crate::support::{KIB, MIB, caches, handles, key, setups, value, version_of};
use crate::tasks::{Call, Task, at_once, later, loading, waiting};

const SECOND: Duration = Duration::from_secs(1);

fn no_load() -> &'static str {
    panic!("this loader should not have run")
}

fn wait_for_misses(cache: &Cache, misses: u64) {
    while cache.stats().misses < misses {
        thread::yield_now();
    }
}

#[test]
fn thirty_two_callers_of_a_cold_key_make_one_load() {
    for cache in caches(MIB) {
        let (loads, homes) = (AtomicU64::new(0), handles(&cache));
        let load = || {
            wait_for_misses(&cache, 32);
            loads.fetch_add(1, SeqCst).to_string()
        };
        thread::scope(|scope| {
            for home in homes.iter().cycle().take(32) {
                scope.spawn(move || assert_eq!(home.get_or_insert_with("cold", load), "0"));
            }
        });
        assert_eq!(cache.get_or_insert_with("cold", no_load), "0");
        assert_eq!((loads.into_inner(), cache.stats().misses, cache.stats().hits), (1, 32, 1));
    }
}

#[test]
fn tasks_share_a_load() {
    for cache in caches(MIB) {
        let homes = handles(&cache);
        let leader = loading(&cache, "cold", "first");
        let waiters: Vec<_> =
            homes.iter().cycle().take(31).map(|home| waiting(home, "cold", "other")).collect();
        assert!(!waiters.iter().any(|waiter| waiter.task.was_woken()));
        assert_eq!(leader.finish(), "first");
        for waiter in waiters {
            assert!(waiter.task.was_woken());
            assert_eq!(waiter.finish(), "first");
        }
    }
}

#[test]
fn a_task_waits_for_a_threads_load() {
    for cache in caches(MIB) {
        let mut waiter = None;
        cache.get_or_insert_with("key", || {
            let join = || waiting(&cache, "key", "task");
            waiter = Some(thread::scope(|scope| scope.spawn(join).join().unwrap()));
            "thread"
        });
        assert!(waiter.as_ref().unwrap().task.was_woken());
        assert_eq!(waiter.unwrap().finish(), "thread");
    }
}

#[test]
fn a_thread_waits_for_a_tasks_load() {
    for cache in caches(MIB) {
        let leader = loading(&cache, "key", "task");
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(cache.get_or_insert_with("key", no_load), "task"));
            wait_for_misses(&cache, 2);
            leader.finish();
        });
    }
}

#[test]
fn thousands_of_loads_can_be_in_progress_in_the_smallest_cache() {
    let cache = Cache::new(64 * KIB).unwrap();
    let start = |id| (id, loading(&cache, key(id), "first"), loading(&cache, key(id), "second"));
    for (id, leader, waiter) in (0..3000).map(start).collect::<Vec<_>>() {
        let overtaken = id % 2 == 0 && !cache.remove(key(id));
        assert_eq!(leader.finish(), "first");
        assert_eq!(waiter.finish(), "first");
        assert_eq!(cache.contains_key(key(id)), !overtaken);
    }
}

type Write = fn(&Cache);

/// Each way to write the key "key", and what it leaves there.
const WRITES: [(Write, Option<&str>); 8] = [
    (|cache| _ = cache.remove("key"), None),
    (|cache| cache.clear(), None),
    (|cache| cache.insert("key", "written").unwrap(), Some("written")),
    (|cache| assert!(cache.insert_if_absent("key", "written").unwrap()), Some("written")),
    (|cache| _ = cache.compute("key", |_| Update::<&str>::Remove).unwrap(), None),
    (|cache| _ = cache.insert("key", vec![0; MIB]).unwrap_err(), None),
    (|cache| cache.insert_with_ttl("key", "written", Duration::ZERO).unwrap(), None),
    (|cache| cache.insert("key", [b'w'; 5000]).map(|()| _ = cache.remove("key")).unwrap(), None),
];

#[test]
fn a_write_during_a_load_wins() {
    for cache in caches(MIB) {
        let elsewhere = handles(&cache).pop().unwrap();
        for (write, left) in WRITES {
            cache.remove("key");
            let loaded = cache.get_or_insert_with("key", || {
                write(&elsewhere);
                "loaded"
            });
            assert_eq!(loaded, "loaded");
            assert_eq!(cache.get("key").as_deref(), left.map(str::as_bytes));
        }
    }
}

#[test]
fn a_caller_that_starts_after_a_write_does_not_join_an_older_load() {
    for cache in caches(MIB) {
        for (write, left) in WRITES {
            cache.remove("key");
            let (old, early) = (loading(&cache, "key", "stale"), waiting(&cache, "key", "early"));
            write(&cache);
            let fresh = left.unwrap_or("fresh");
            assert_eq!(at_once(cache.get_or_insert_async("key", async { "fresh" })), fresh);
            old.finish();
            assert_eq!(early.finish(), fresh);
            assert_eq!(cache.get("key").unwrap(), fresh);
        }
    }
}

#[test]
fn an_overtaken_load_leaves_its_successor_alone() {
    for cache in caches(MIB) {
        let old = loading(&cache, "key", "stale");
        cache.remove("key");
        let (new, mut waiter) = (loading(&cache, "key", "fresh"), waiting(&cache, "key", "third"));
        old.finish();
        assert!(!cache.contains_key("key") && waiter.poll().is_none());
        new.finish();
        assert_eq!(cache.get("key").unwrap(), "fresh");
        assert_eq!(waiter.finish(), "fresh");
    }
}

#[test]
fn invalidation_beside_loaders_never_leaves_a_stale_value() {
    for cache in caches(MIB) {
        let (source, invalidated) = (AtomicU64::new(0), AtomicU64::new(0));
        let read = |home: &Cache| {
            let floor = invalidated.load(SeqCst);
            let bytes = home.get_or_insert_with(key(7), || {
                let version = source.load(SeqCst);
                if version % 64 == 0 {
                    thread::yield_now();
                }
                value(7, version, 40)
            });
            assert!(version_of(7, &bytes) >= floor);
            floor
        };
        thread::scope(|scope| {
            for home in handles(&cache).into_iter().cycle().take(2) {
                scope.spawn(move || (0..10_000).for_each(|_| _ = read(&home)));
            }
            for version in 1..5_000 {
                source.store(version, SeqCst);
                cache.remove(key(7));
                invalidated.store(version, SeqCst);
                read(&cache);
            }
        });
    }
}

#[test]
fn a_waiter_takes_over_after_an_error_a_panic_or_a_drop() {
    type Leader<'a> = Call<'a, Result<furrballs::Value, &'static str>>;
    let endings: [(bool, fn(Leader)); 3] = [
        (false, |leader| assert_eq!(leader.finish(), Err("failed"))),
        (true, |leader| _ = catch_unwind(AssertUnwindSafe(|| leader.finish())).unwrap_err()),
        (false, |leader| drop(leader)),
    ];
    for cache in caches(MIB) {
        for (panics, end) in endings {
            cache.remove("key");
            let leader = Call::start(cache.try_get_or_insert_async("key", async move {
                assert!(!later(panics).await);
                Err::<&str, _>("failed")
            }));
            // The first in line gives up as well.
            let quitter = waiting(&cache, "key", "quitter");
            let (heir, last) = (waiting(&cache, "key", "heir"), waiting(&cache, "key", "last"));
            end(leader);
            drop(quitter);
            assert!(heir.task.was_woken() && last.task.was_woken());
            assert_eq!(heir.finish(), "heir");
            assert_eq!(last.finish(), "heir");
        }
    }
}

#[test]
fn threads_take_over_one_at_a_time() {
    for cache in caches(MIB) {
        let loads = AtomicU64::new(0);
        let load = || {
            wait_for_misses(&cache, 8);
            match loads.fetch_add(1, SeqCst) {
                0 => Err("failed"),
                1 => panic!("the second loader panics"),
                _ => Ok("third"),
            }
        };
        let served = thread::scope(|scope| {
            let callers = [(); 8].map(|()| scope.spawn(|| cache.try_get_or_insert_with("k", load)));
            callers.into_iter().filter_map(|caller| caller.join().ok()?.ok()).count()
        });
        assert_eq!((served, loads.into_inner()), (6, 3));
    }
}

#[test]
fn a_waiting_future_can_move_to_another_task() {
    for cache in caches(MIB) {
        let (leader, mut waiter) = (loading(&cache, "key", "value"), waiting(&cache, "key", "own"));
        let first = std::mem::take(&mut waiter.task);
        thread::scope(|scope| _ = scope.spawn(|| assert!(waiter.poll().is_none())));
        leader.finish();
        assert!(waiter.task.was_woken() && !first.is_registered());
        assert_eq!(waiter.finish(), "value");
    }
}

#[test]
fn a_dropped_waiter_leaves_no_waker_behind() {
    let cache = Cache::new(MIB).unwrap();
    let _leader = loading(&cache, "key", "value");
    let Call { task, future } = waiting(&cache, "key", "own");
    assert!(task.is_registered());
    drop(future);
    assert!(!task.is_registered());
}

#[test]
fn a_value_too_large_to_cache_still_reaches_every_caller() {
    for cache in caches(MIB) {
        let huge = value(1, 1, MIB);
        let (leader, waiter) = (loading(&cache, "key", &huge), waiting(&cache, "key", "own"));
        assert!(leader.finish() == huge && waiter.finish() == huge);
        assert_eq!(cache.get_or_insert_with([0; 65 * KIB], || "long key"), "long key");
        assert!(cache.is_empty());
    }
}

#[test]
fn a_late_waiter_is_not_handed_an_expired_value() {
    let clock = ManualClock::new();
    let cache = Cache::builder(MIB).clock(clock.clone()).time_to_live(SECOND).build().unwrap();
    let (leader, waiter) = (loading(&cache, "key", "old"), waiting(&cache, "key", "new"));
    leader.finish();
    clock.advance(SECOND);
    assert_eq!(waiter.finish(), "new");
}

#[test]
fn a_loader_may_ask_for_its_own_key() {
    for cache in caches(MIB) {
        let blocking = |key| cache.get_or_insert_with(key, || "inner");
        let awaited = |key| cache.get_or_insert_async(key, async { "inner" });
        let outer = |inner: furrballs::Value| [&*inner, b" in outer"].concat();
        cache.get_or_insert_with("a", || outer(blocking("a")));
        cache.get_or_insert_with("b", || outer(at_once(awaited("b"))));
        at_once(cache.get_or_insert_async("c", async { outer(blocking("c")) }));
        at_once(cache.get_or_insert_async("d", async { outer(awaited("d").await) }));
        cache.get_or_insert_with("e", || outer(cache.get_or_insert_with("via", || blocking("e"))));
        for key in ["a", "b", "c", "d", "e"] {
            assert_eq!(cache.get(key).unwrap(), "inner in outer");
        }
    }
}

#[test]
fn loaders_on_threads_may_ask_for_each_others_keys() {
    let ring: Vec<_> = caches(MIB).take(3).collect();
    let all_loading = Barrier::new(ring.len());
    thread::scope(|scope| {
        for (cache, next) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            let load = || {
                all_loading.wait();
                next.get_or_insert_with("key", || "inner")
            };
            scope.spawn(move || assert_eq!(cache.get_or_insert_with("key", load), "inner"));
        }
    });
    assert!(ring.iter().all(|cache| cache.contains_key("key")));
}

#[test]
fn loaders_in_tasks_may_ask_for_each_others_keys() {
    for cache in caches(MIB) {
        let start = |own, other| {
            let inner = cache.get_or_insert_async(other, async move { own });
            Call::start(cache.get_or_insert_async(own, async { later(inner).await.await }))
        };
        let (mut a, b) = (start("a", "b"), start("b", "a"));
        assert!(a.poll().is_none());
        assert_eq!(b.finish(), "b");
        assert_eq!(a.finish(), "b");
    }
}

#[test]
fn nested_calls_share_a_load_when_there_is_no_cycle() {
    for cache in caches(MIB) {
        let page = Call::start(cache.get_or_insert_async("page", async {
            let (first, second) = (loading(&cache, "user", "Ada"), waiting(&cache, "user", "Bob"));
            later(()).await;
            [first.finish().to_vec(), second.finish().to_vec()].concat()
        }));
        let user = cache.get_or_insert_async("user", async { "Cy" });
        let other_page = Call::start(cache.get_or_insert_async("other page", user));
        assert_eq!(page.finish(), "AdaAda");
        assert_eq!(other_page.finish(), "Ada");
    }
}

#[test]
fn a_blocking_call_takes_over_from_a_task_on_its_own_thread() {
    for cache in caches(MIB) {
        let pending = loading(&cache, "key", "task");
        assert_eq!(cache.get_or_insert_with("key", || "thread"), "thread");
        pending.finish();
        assert_eq!(cache.get("key").unwrap(), "thread");
    }
}

#[test]
fn a_blocking_call_takes_over_from_a_task_that_has_moved_to_its_thread() {
    let cache = Cache::new(MIB).unwrap();
    let mut pending = Box::pin(cache.get_or_insert_async("key", later("task")));
    thread::scope(|scope| {
        _ = scope.spawn(|| assert!(Task::default().poll(&mut pending).is_none()))
    });
    assert_eq!(cache.get_or_insert_with("key", || "thread"), "thread");
}

/// Caches in which "key" holds "old", has ten seconds to live, and is refreshed in the last three.
fn refreshing() -> impl Iterator<Item = (Cache, ManualClock)> {
    setups(MIB).map(|setup| {
        let clock = ManualClock::new();
        let setup = setup.clock(clock.clone()).time_to_live(10 * SECOND).refresh_ahead(3 * SECOND);
        let cache = setup.build().unwrap();
        cache.get_or_insert_with("key", || "old");
        (cache, clock)
    })
}

#[test]
fn one_caller_refreshes_while_the_others_get_the_current_value() {
    for (cache, clock) in refreshing() {
        cache.insert_with_ttl("for ever", "old", Duration::MAX).unwrap();
        clock.advance(7 * SECOND - Duration::from_nanos(1));
        assert_eq!(cache.get_or_insert_with("key", no_load), "old");
        clock.advance(Duration::from_nanos(1));
        let refresh = loading(&cache, "key", "new");
        assert_eq!(cache.get_or_insert_with("key", no_load), "old");
        assert_eq!(at_once(cache.get_or_insert_async("key", async { no_load() })), "old");
        assert_eq!(refresh.finish(), "new");
        assert_eq!(cache.get_or_insert_with("key", no_load), "new");
        assert_eq!(cache.time_left("key"), Some(10 * SECOND));
        assert_eq!(cache.get_or_insert_with("for ever", no_load), "old");
    }
}

#[test]
fn callers_wait_for_a_refresh_once_the_value_has_expired() {
    for (cache, clock) in refreshing() {
        clock.advance(9 * SECOND);
        let refresh = loading(&cache, "key", "new");
        clock.advance(SECOND);
        let waiter = waiting(&cache, "key", "own");
        while cache.maintain() {}
        refresh.finish();
        assert_eq!(waiter.finish(), "new");
        assert_eq!(cache.get("key").unwrap(), "new");
    }
}

#[test]
fn a_failed_refresh_gives_the_current_value_while_that_lives() {
    for (cache, clock) in refreshing() {
        clock.advance(8 * SECOND);
        let fail_in_a_second = || {
            clock.advance(SECOND);
            Err::<&str, _>("failed")
        };
        assert_eq!(cache.try_get_or_insert_with("key", fail_in_a_second).unwrap(), "old");
        assert_eq!(cache.try_get_or_insert_with("key", fail_in_a_second), Err("failed"));
    }
}

#[test]
fn a_write_during_a_refresh_wins() {
    // Each length takes another path: in place twice, then appended, then staged.
    for written in [3, 1, 100, 5000].map(|len| vec![b'w'; len]) {
        for (cache, clock) in refreshing() {
            clock.advance(8 * SECOND);
            let refresh = loading(&cache, "key", "new");
            cache.insert("key", &written).unwrap();
            refresh.finish();
            assert_eq!(cache.get("key").unwrap(), written);
        }
    }
}
