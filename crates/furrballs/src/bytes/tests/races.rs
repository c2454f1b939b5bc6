//! Races and collisions that only code inside the crate can stage.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use pagealloc::Location;
use policy_remarc::Queue;
use topology::Topology;

use crate::bytes::failpoint::race;
use crate::bytes::layout::{EMPTY_BUFFER, EntryRef, Namespace, NodeIndex};
use crate::bytes::pages::{GarbageRatio, PinnedValue, pool_of};
use crate::bytes::sweeps::{Effort, Sweep, SweepKind};
use crate::bytes::write::Guarded;
use crate::core::policy::Policy;
use crate::{Builder, Cache};

const HOME: NodeIndex = NodeIndex::new(0);

fn one_node(capacity: usize) -> Builder {
    Cache::builder(capacity).topology(Topology::simulated(1))
}

/// Caches in which every key has one hash, at either end of the index.
fn colliding(capacity: usize) -> impl Iterator<Item = Cache> {
    let shapes = [(0, 1), (u64::MAX, 1), (u64::MAX, 3)];
    shapes.into_iter().flat_map(move |(hash, nodes)| {
        [Policy::Remarc, Policy::Arc].map(|policy| {
            println!("hash {hash:#x}, {nodes} nodes, {policy:?}");
            let mut builder = Cache::builder(capacity);
            builder.settings.fixed_hash = Some(hash);
            let cache = builder.policy(policy).topology(Topology::simulated(nodes)).build();
            cache.unwrap().on_node(0).unwrap()
        })
    })
}

fn on_any_node(cache: &Cache, rng: &mut fastrand::Rng) -> Cache {
    cache.on_node(rng.usize(..cache.topology().nodes().len())).unwrap()
}

/// Applies random writes to a cache and a map, and checks each key that it reads.
fn follow_a_map(cache: &Cache, keys: u16, max_len: usize) -> HashMap<[u8; 2], Vec<u8>> {
    let (mut rng, mut model) = (fastrand::Rng::with_seed(1), HashMap::new());
    for _ in 0..4000 {
        let (cache, key) = (on_any_node(cache, &mut rng), rng.u16(..keys).to_le_bytes());
        match cache.get(key) {
            Some(value) => assert_eq!(value, model[&key]),
            None => assert!(!model.contains_key(&key) || cache.stats().evictions > 0),
        }
        if rng.u8(..5) == 0 {
            cache.remove(key);
            model.remove(&key);
        } else {
            let value = vec![rng.u8(..); rng.usize(..max_len)];
            cache.insert(key, &value).unwrap();
            model.insert(key, value);
        }
    }
    model
}

#[test]
fn equal_hashes_confuse_no_keys() {
    for cache in colliding(1 << 20) {
        let model = follow_a_map(&cache, 700, 1200);
        assert_eq!((cache.stats().evictions, cache.len()), (0, model.len()));
        assert_eq!(
            cache.iter().filter(|(key, value)| *value == model[&key[..]]).count(),
            model.len()
        );
        cache.clear();
        assert!(cache.is_empty() && cache.stats().page_bytes == 0);
    }
}

#[test]
fn equal_hashes_are_evicted_within_the_bound() {
    for cache in colliding(1 << 20) {
        follow_a_map(&cache, 2000, 4000);
        let stats = cache.stats();
        assert!(stats.evictions > 0 && stats.resident_bytes <= stats.capacity_bytes);
        assert_eq!(cache.iter().count(), cache.len());
    }
}

#[test]
fn equal_hashes_hide_no_key_from_other_threads() {
    for cache in colliding(1 << 20) {
        (0..60u8).for_each(|id| cache.insert([id], [id]).unwrap());
        let work = |thread: u8| {
            let mut rng = fastrand::Rng::with_seed(thread.into());
            let cache = on_any_node(&cache, &mut rng);
            for round in 0..1500 {
                let (id, own) = (rng.u8(..60), [thread, (round % 150) as u8]);
                cache.insert([id], vec![id; rng.usize(1..1500)]).unwrap();
                assert!(cache.get([id]).unwrap().iter().all(|&byte| byte == id));
                assert_eq!(cache.remove(own), round / 150 % 2 == 1);
                if round / 150 % 2 == 0 {
                    cache.insert(own, "").unwrap();
                }
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|it| _ = scope.spawn(move || work(it))));
        assert_eq!(cache.len(), 60);
    }
}

#[test]
fn any_words_can_be_read_as_an_entry() {
    let (cache, mut rng) = (one_node(1 << 20).build().unwrap(), fastrand::Rng::with_seed(1));
    let (mut buffer, zeros, mut loaded) = (EMPTY_BUFFER, [0; 64], 0);
    for _ in 0..50_000 {
        // Sparse bits make lengths that are nearly plausible.
        let header = (0..rng.u8(..6)).fold(rng.u64(..), |header, _| header & rng.u64(..));
        let words = std::iter::once(header).chain(std::iter::repeat(0)).take(rng.usize(..300));
        let words: Vec<_> = words.map(AtomicU64::new).collect();
        let entry = EntryRef::at(&words);
        let key = &zeros[..entry.header.key_len().min(zeros.len())];
        let matched = entry.has_key(&cache.store.nodes().hasher.key(key, entry.header.namespace()));
        assert!(!matched || key.len() <= size_of_val(&*words));
        assert!(
            [entry.deadline(), entry.expiration().ttl_end]
                .iter()
                .all(|time| [0, u64::MAX].contains(&time.0))
        );
        if let Some(value) = entry.load_value(&mut buffer) {
            assert!(value.len() < size_of_val(&*words));
            loaded += 1;
        }
    }
    assert!(loaded > 1000);
}

fn location_of(cache: &Cache, key: &[u8]) -> Location {
    cache
        .store
        .nodes()
        .find_in(HOME, &cache.store.nodes().hasher.key(key, Namespace::USER))
        .unwrap()
        .location
}

/// Sweeps every page that has an entry on it.
fn compact_everything(cache: &Cache) {
    cache.store.pages().seal_early(GarbageRatio::MOSTLY, |_| true);
    cache.maintain();
}

/// Beside each other, so that one thread is often stopped in the middle of its work.
fn beside_compactions(cache: &Cache, work: impl Fn(u8) + Sync) {
    let (done, work) = (AtomicBool::new(false), &work);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                compact_everything(cache);
            }
        });
        let results = [0, 1, 2].map(|thread| scope.spawn(move || work(thread))).map(|it| it.join());
        done.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });
}

#[test]
fn a_write_in_place_is_not_undone_by_a_sweep() {
    let cache = one_node(1 << 20).build().unwrap();
    beside_compactions(&cache, |thread| {
        cache.insert([thread], [0; 1000]).unwrap();
        let (mut location, mut moves) = (location_of(&cache, &[thread]), 0);
        for round in (0..=u8::MAX).cycle() {
            cache.insert([thread], [round; 1000]).unwrap();
            assert_eq!(cache.get([thread]).unwrap(), [round; 1000]);
            let before = std::mem::replace(&mut location, location_of(&cache, &[thread]));
            moves += usize::from(location != before);
            if moves == 100 {
                break;
            }
        }
    });
}

#[test]
fn a_sweep_steps_over_the_room_that_a_shorter_value_left() {
    let cache = one_node(1 << 20).build().unwrap();
    for id in 0..20u8 {
        cache.insert([id], [0xff; 160]).unwrap();
        let location = location_of(&cache, &[id]);
        cache.insert([id], vec![id; 8 * usize::from(id)]).unwrap();
        assert_eq!(location_of(&cache, &[id]), location);
    }
    let before: Vec<_> = (0..20).map(|id| location_of(&cache, &[id])).collect();
    compact_everything(&cache);
    for (id, before) in (0..20u8).zip(before) {
        assert_ne!(location_of(&cache, &[id]), before);
        assert_eq!(cache.get([id]).unwrap(), vec![id; 8 * usize::from(id)]);
    }
}

#[test]
fn writes_do_not_overfill_an_index_that_is_shrinking() {
    let cache = one_node(64 << 20).build().unwrap();
    let keys = || (0..200_000u32).map(u32::to_le_bytes);
    keys().for_each(|key| cache.insert(key, "").unwrap());
    assert!(keys().all(|key| cache.remove(key)));
    for (entries, key) in (1..).zip(keys().take(30_000)) {
        cache.insert(key, "").unwrap();
        assert!(entries <= 10 * cache.store.nodes().node(HOME).index.homes(), "{entries} entries");
    }
}

#[test]
fn a_pin_that_comes_after_its_entry_has_changed_lends_nothing() {
    let changes: [fn(&Cache); 3] = [
        |cache| cache.insert("key", [2; 8000]).unwrap(),
        |cache| assert!(cache.remove("key")),
        compact_everything,
    ];
    for change in changes {
        let cache = one_node(4 << 20).build().unwrap();
        cache.insert("key", [1; 8000]).unwrap();
        let seen = cache.store.nodes().find_in(HOME, &cache.key(b"key")).unwrap();
        let borrow = || {
            let pin = cache.store.pages().heap.pin(0, pool_of(HOME), seen.location).unwrap();
            PinnedValue::new(&seen.entry, pin, &seen).map(|loan| loan.bytes().to_vec())
        };
        assert_eq!(borrow(), Some(vec![1; 8000]));
        change(&cache);
        assert_eq!(borrow(), None);
    }
}

#[test]
fn a_sweep_waits_for_a_writer_that_stalls_before_it_publishes() {
    for len in [20_000, 40_000].repeat(10) {
        let cache = one_node(1 << 20).build().unwrap();
        let (sweeps, reader, key) = (cache.store.sweeps(), cache.reader(), cache.key(b"key"));
        let pages = sweeps.pages();
        let (value, tried) = (vec![1; len], AtomicBool::new(false));
        let pause = || std::thread::sleep(std::time::Duration::from_millis(3));
        std::thread::scope(|scope| {
            // With no lane to be had, the writer lets go of its key and waits to stage its entry.
            let lanes: Vec<_> = reader.home.pages.lanes.each().collect();
            scope.spawn(|| {
                let signal = |_: Option<&EntryRef>| {
                    tried.store(true, Relaxed);
                    true
                };
                assert!(reader.writer().insert_if(key, &value, None, Guarded(signal)).unwrap());
            });
            while !tried.load(Relaxed) {
                std::thread::yield_now();
            }
            let _stall = sweeps.nodes().lock_key(HOME, &key, || HOME);
            drop(lanes);
            pause();
            scope.spawn(|| {
                // `maintain` would pass over a clean extent.
                pages.seal_early(GarbageRatio::MOSTLY, |_| true);
                let page = Queue::ALL.map(|queue| pages.lists().oldest(&pages.heap, queue));
                for page in page.into_iter().flatten() {
                    if pages.lists().take_for_sweep(page).is_some() {
                        let sweep = &mut Some(Sweep::new(pages, page, SweepKind::Compact));
                        let _ =
                            sweeps.complete(sweep, &mut Effort::default(), &mut Default::default());
                    }
                }
            });
            pause();
        });
        cache.insert("other", vec![2; len]).unwrap();
        assert!(cache.get("key").is_some_and(|read| read == value));
    }
}

#[test]
fn a_value_that_changes_while_it_is_copied_out_is_read_again() {
    // One that is rewritten in place, and one whose extent is reused.
    for (capacity, len) in [(128 << 10, 20_000), (1 << 20, 100_000)] {
        let cache = one_node(capacity).build().unwrap();
        cache.insert("key", vec![1; len]).unwrap();
        // With every pin taken, a value can be neither lent nor shared.
        let elsewhere = pagealloc::Location::from_bits(1 << 30);
        let pin = |reader| {
            cache.store.pages().heap.pin_briefly(reader, pagealloc::PoolId::FIRST, elsewhere)
        };
        let _pins: Vec<_> = (0..).map_while(pin).collect();
        let (writer, before) = (cache.clone(), location_of(&cache, b"key"));
        let rewrite = move || {
            if len > 32 << 10 {
                writer.remove("key");
                writer.store.reclaimer.maintain_fully();
            }
            writer.insert("key", vec![2; len - 8]).unwrap();
            assert_eq!(location_of(&writer, b"key"), before);
        };
        assert!(race("copying", || cache.get("key"), rewrite).unwrap() == vec![2; len - 8]);
    }
}

#[test]
fn an_entry_that_a_growth_has_just_allowed_evicts_nothing() {
    for policy in [Policy::Remarc, Policy::Arc, Policy::Lru] {
        let cache = one_node(4 << 20).max_capacity(32 << 20).policy(policy).build().unwrap();
        (0..4000u32).for_each(|id| cache.insert(id.to_le_bytes(), [0; 400]).unwrap());
        let writer = cache.clone();
        let insert = move || writer.insert("large", vec![0; 7 << 20]).unwrap();
        race("capacity set", || cache.resize(32 << 20).unwrap(), insert);
        assert_eq!(cache.len(), 4001, "{policy:?}");
    }
}

/// Runs `call` while a reader is stalled in taking a share of a value that is a quarter of the cache.
fn beside_a_stalled_share(call: impl FnOnce(&Cache)) {
    let cache = one_node(8 << 20).build().unwrap();
    cache.insert("large", vec![0; (2 << 20) - 100]).unwrap();
    let location = cache.store.nodes().find_in(HOME, &cache.key(b"large")).unwrap().location;
    let pin = cache.store.pages().heap.pin_briefly(0, pool_of(HOME), location).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(400));
            drop(pin);
        });
        call(&cache);
    });
    cache.audit();
}

#[test]
fn a_stalled_share_does_not_fail_a_shrink() {
    beside_a_stalled_share(|cache| cache.resize(1 << 20).unwrap());
}

#[test]
fn a_stalled_share_does_not_have_entries_evicted_early() {
    beside_a_stalled_share(|cache| {
        cache.remove("large");
        (0..6u8).for_each(|id| cache.insert([id], vec![0; 1 << 20]).unwrap());
        assert_eq!(cache.len(), 6);
    });
}
