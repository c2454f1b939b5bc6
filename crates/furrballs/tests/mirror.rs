//! The mirror with its values in the cache. The protocol itself is tested in `leafcache-delta`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread;

use furrballs::mirror::{Embedded, Error, Event, TypedMirror};
use furrballs::{Cache, Mirror, Topology};

fn value(number: u32, bytes: usize) -> Vec<u8> {
    number.to_le_bytes().repeat(bytes / 4)
}

fn store_of(keys: u32, bytes: usize) -> Embedded {
    let store = Embedded::with_leaf_rows(1000);
    for key in 0..keys {
        store.put(key.to_le_bytes(), value(key, bytes));
    }
    store
}

fn read_all(mirror: &Mirror, keys: u32, bytes: usize) {
    for key in 0..keys {
        assert_eq!(mirror.get(key.to_le_bytes()).unwrap().as_deref(), Some(&value(key, bytes)[..]));
    }
}

#[test]
fn values_that_fit_are_served_without_the_primary() {
    for bytes in [0, 64, 3000, 200_000] {
        let mirror = Mirror::new(store_of(50, bytes), &Cache::new(32 << 20).unwrap());
        read_all(&mirror, 50, bytes);
        assert_eq!((mirror.stats().hits, mirror.stats().delegated), (50, 0));
    }
}

#[test]
fn a_large_value_is_shared_and_not_copied() {
    let mirror = Mirror::new(store_of(1, 5000), &Cache::new(32 << 20).unwrap());
    let [_, first, second] = [(); 3].map(|()| mirror.get([0; 4]).unwrap().unwrap());
    assert!(first.as_ptr() == second.as_ptr() && first == value(0, 5000));
}

#[test]
fn values_that_the_cache_evicts_come_back_from_the_primary() {
    let cache = Cache::new(256 << 10).unwrap();
    let mirror = Mirror::new(store_of(5000, 200), &cache);
    read_all(&mirror, 5000, 200);
    let delegated = mirror.stats().delegated;
    assert!(delegated > 3000 && cache.stats().evictions > 3000);
    assert!((0..5000_u32).all(|key| mirror.exists(key.to_le_bytes()).unwrap()));
    (0..10).for_each(|_| read_all(&mirror, 20, 200));
    assert!(mirror.stats().delegated <= delegated + 40, "hot values did not become resident");
}

#[test]
fn a_value_too_large_for_the_cache_is_still_served() {
    read_all(&Mirror::new(store_of(2, 1 << 20), &Cache::new(256 << 10).unwrap()), 2, 1 << 20);
}

#[test]
fn the_caches_own_keys_and_calls_cannot_change_what_a_mirror_reads() {
    let cache = Cache::new(16 << 20).unwrap();
    let mirror = Mirror::new(store_of(100, 8), &cache);
    mirror.refresh().unwrap();
    // Families and scopes count up, so one of these keys has the bytes of a payload's name.
    for scope in (0..64).flat_map(|family| (0..2000_u64).map(move |count| count << 16 | family)) {
        let name = [&scope.to_le_bytes()[..], &[0; 4]].concat();
        assert!(!cache.contains_key(&name));
        cache.insert(name, "the user's own").unwrap();
    }
    read_all(&mirror, 100, 8);
    cache.clear();
    read_all(&mirror, 100, 8);
}

#[test]
fn mirrors_share_a_cache_and_free_what_they_no_longer_need() {
    let cache = Cache::new(4 << 20).unwrap();
    let lasting = Mirror::new(store_of(100, 40), &cache);
    lasting.refresh().unwrap();
    let store = store_of(500, 1000);
    for _ in 0..20 {
        let passing = Mirror::new(store.clone(), &cache);
        read_all(&passing, 500, 1000);
        for key in 0..500_u32 {
            store.put(key.to_le_bytes(), value(key, 1000));
        }
        read_all(&passing, 500, 1000);
    }
    read_all(&lasting, 100, 40);
    assert_eq!((cache.stats().evictions, lasting.stats().delegated), (0, 0));
}

#[test]
fn threads_read_their_writes_through_a_small_cache_on_simulated_nodes() {
    let cache = Cache::builder(1 << 20).topology(Topology::simulated(4)).build().unwrap();
    let store = Embedded::with_leaf_rows(500);
    let mirror = Mirror::new(store.clone(), &cache);
    let next = AtomicU32::new(0);
    let work = |thread: u32| {
        let key = |round: u32| (thread * 1000 + round % 1000).to_le_bytes();
        let mut written = Vec::new();
        for round in 0..3000 {
            written.push(value(next.fetch_add(1, SeqCst), 400));
            store.put(key(round), &written[round as usize]);
            for round in [round, round.saturating_sub(999)] {
                let same = mirror.get_with(key(round), |bytes| bytes == written[round as usize]);
                assert_eq!(same.unwrap(), Some(true));
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    assert!(mirror.stats().delegated > 0);
}

#[test]
fn a_removal_listener_may_read_the_mirror_whose_refresh_evicted_its_entry() {
    let (slot, reads) = (Arc::new(OnceLock::<Mirror>::new()), Arc::new(AtomicU32::new(0)));
    let listener = {
        // Weak, because the mirror holds the cache, which holds the listener.
        let (slot, reads) = (Arc::downgrade(&slot), reads.clone());
        move |_: &[u8], _: &[u8], _| {
            let slot = slot.upgrade();
            let Some(mirror) = slot.as_ref().and_then(|slot| slot.get()) else { return };
            let key = 7_u32.to_le_bytes();
            let values = [mirror.get(key).unwrap(), mirror.get_many(&[key]).unwrap().remove(0)];
            assert!(values.iter().all(|found| found.as_deref() == Some(&value(7, 400)[..])));
            if mirror.stats().leaves == 0 && matches!(mirror.refresh(), Err(Error::Reentrant)) {
                reads.fetch_add(1, SeqCst);
            }
        }
    };
    let cache = Cache::builder(256 << 10).removal_listener(listener).build().unwrap();
    (0..2000_u32).for_each(|key| cache.insert(key.to_le_bytes(), [0; 400]).unwrap());
    slot.get_or_init(|| Mirror::new(store_of(900, 400), &cache)).refresh().unwrap();
    assert!(reads.load(SeqCst) > 0);
}

/// The output of a future that needs no other thread, and that could be sent to one.
fn finish<F: Future + Send>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    loop {
        if let std::task::Poll::Ready(output) = future.as_mut().poll(&mut context) {
            return output;
        }
    }
}

#[test]
fn a_typed_mirror_decodes_every_kind_of_read() {
    let store = Embedded::new();
    let ages = TypedMirror::<String, u32>::new(store.clone(), &Cache::new(1 << 20).unwrap());
    let subscriptions = [ages.subscribe("a").unwrap(), finish(ages.subscribe_async("a")).unwrap()];
    let written = store.put("ada", 36_u32.to_ne_bytes());
    store.put("bob", 7_u32.to_ne_bytes());
    assert_eq!(
        [ages.get("ada").unwrap(), finish(ages.get_async("bob")).unwrap()],
        [Some(36), Some(7)]
    );
    assert!(ages.exists("ada").unwrap() && !finish(ages.exists_async("eve")).unwrap());
    for values in [ages.get_many(["eve", "bob"]), finish(ages.get_many_async(["eve", "bob"]))] {
        assert_eq!(values.unwrap(), [None, Some(7)]);
    }
    for found in [ages.get_versioned("ada"), finish(ages.get_versioned_async("ada"))] {
        assert_eq!(found.unwrap().map(|it| (it.value, it.timestamp)), Some((36, written)));
    }
    for keys in [ages.keys(""), finish(ages.keys_async(""))] {
        assert_eq!(keys.unwrap(), ["ada", "bob"]);
    }
    for entries in [ages.entries("b"), finish(ages.entries_async("b"))] {
        assert_eq!(entries.unwrap(), [("bob".to_owned(), 7)]);
    }
    for mut subscription in subscriptions {
        let Event::Changed(changes) = subscription.recv().unwrap() else { panic!("it lagged") };
        assert_eq!(
            Vec::from_iter(changes.iter().map(|it| (&*it.key, it.value))),
            [("ada", Some(36))]
        );
    }
}

#[test]
fn bytes_of_another_type_are_an_error_that_spares_other_keys() {
    let store = Embedded::new();
    let names = TypedMirror::<u8, String>::new(store.clone(), &Cache::new(1 << 20).unwrap());
    store.put([1], "Ada");
    store.put([2], [255]);
    let error = names.get(&2).unwrap_err();
    assert!(std::error::Error::source(&error).unwrap().is::<std::str::Utf8Error>());
    assert!(matches!(names.entries(""), Err(Error::Codec(_))));
    assert_eq!((names.get(&1).unwrap(), names.keys("").unwrap()), (Some("Ada".into()), vec![1, 2]));
}
