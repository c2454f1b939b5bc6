//! Nothing is evicted while there is room, and a full cache is really full.

use std::collections::HashMap;

use furrballs::Cache;

use crate::support::*;

/// What the promise counts: the entries, and all the cache's memory that is not pages.
fn live_share(cache: &Cache, entry_bytes: usize) -> f64 {
    let stats = cache.stats();
    let metadata = stats.resident_bytes - stats.page_bytes - stats.spare_bytes;
    (entry_bytes as f64 + metadata as f64) / stats.capacity_bytes as f64
}

fn entry_bytes(value_len: usize) -> usize {
    16 + value_len.next_multiple_of(8)
}

#[test]
fn the_first_eviction_waits_for_four_fifths() {
    let shapes = [
        (64 * KIB, 20),
        (64 * KIB, 200),
        (MIB, 100),
        (MIB, 2100),
        (4 * MIB, 4096),
        (4 * MIB, 21_500),
        (20 * MIB, 17_000),
        (8 * MIB, 33_000),
    ];
    for (capacity, len) in shapes {
        for nodes in [1, 3] {
            let cache = Cache::builder(capacity).topology(simulated(nodes)).build().unwrap();
            let (handles, mut count, mut share) = (handles(&cache), 0, 0.0);
            while cache.stats().evictions == 0 {
                count += 1;
                share = live_share(&cache, count * entry_bytes(len));
                handles[count % nodes].insert(key(count as u64), vec![0; len]).unwrap();
            }
            assert!(share >= 0.8, "{share} of {capacity} with values of {len} on {nodes} nodes");
        }
    }
}

/// The ends of pages and the reserve for compaction are a large share of such a cache.
#[test]
fn every_eviction_of_wide_values_from_a_small_cache_waits_for_four_fifths() {
    let shapes = [
        (64 * KIB, KIB..3 * KIB),
        (128 * KIB, 2100..2101),
        (256 * KIB, 4200..4201),
        (512 * KIB, KIB..5 * KIB),
        (2 * MIB, KIB..20 * KIB),
        (4 * MIB, KIB..15 * KIB),
    ];
    for (capacity, len) in shapes {
        for cache in caches(capacity) {
            let (mut rng, handles) = (fastrand::Rng::with_seed(5), handles(&cache));
            let (mut lens, mut held, mut evicting) = (HashMap::new(), Vec::new(), 0);
            for version in 0..2000 {
                let id = rng.u64(..(6 * capacity / len.end) as u64);
                let (cache, len) = (&handles[rng.usize(..handles.len())], rng.usize(len.clone()));
                if rng.u8(..4) > 0
                    && let Some(value) = cache.get(key(id))
                {
                    held.extend((rng.u8(..16) == 0).then(|| (id, version_of(id, &value), value)));
                    continue;
                }
                let live: usize = lens.values().copied().chain([len]).map(entry_bytes).sum();
                let (share, evictions) = (live_share(cache, live), cache.stats().evictions);
                cache.insert(key(id), value(id, version, len)).unwrap();
                lens.insert(id, len);
                if cache.stats().evictions > evictions {
                    assert!(share >= 0.8, "{share} with a value of {len}");
                    lens.retain(|&id, _| cache.contains_key(key(id)));
                    evicting += 1;
                }
            }
            assert!(evicting > 20, "{evicting}");
            assert!(held.iter().all(|(id, version, value)| version_of(*id, value) == *version));
            cache.audit();
        }
    }
}

#[test]
fn overwrites_evict_nothing_however_many() {
    for (capacity, max_len) in [(64 * KIB, 150), (MIB, 600), (4 * MIB, 6000), (8 * MIB, 100_000)] {
        for cache in caches(capacity) {
            let (mut rng, handles) = (fastrand::Rng::with_seed(3), handles(&cache));
            let (mut lens, mut total) = (Vec::new(), 0);
            // The exact policies set aside the room for their ghosts from the start.
            let is_under =
                |total: usize, entries: usize| live_share(&cache, total + 33 * entries) < 0.72;
            while is_under(total + max_len, lens.len()) {
                let (id, len) = (lens.len() as u64, rng.usize(STAMP..max_len));
                cache.insert(key(id), value(id, 0, len)).unwrap();
                lens.push(len);
                total += entry_bytes(len);
            }
            // Keys swap lengths, so that the total stays put while no slot fits for long.
            for _ in 0..5 * capacity / max_len {
                let (a, b) = (rng.usize(..lens.len()), rng.usize(..lens.len()));
                lens.swap(a, b);
                for id in [a, b] {
                    handles[id % handles.len()]
                        .insert(key(id as u64), value(id as u64, 1, lens[id]))
                        .unwrap();
                }
            }
            assert_eq!(
                (cache.stats().evictions, cache.len()),
                (0, lens.len()),
                "{:?}",
                cache.stats()
            );
            assert!((0..lens.len()).all(|id| cache.get(key(id as u64)).unwrap().len() == lens[id]));
        }
    }
}

#[test]
fn values_that_shrink_in_place_give_their_room_back() {
    for cache in caches(4 * MIB) {
        for id in 0..20_000 {
            cache.insert(key(id), [0; 1000]).unwrap();
            cache.insert(key(id), [0; 8]).unwrap();
        }
        assert_eq!((cache.stats().evictions, cache.len()), (0, 20_000));
    }
}

#[test]
fn inserting_and_removing_in_a_tight_loop_leaves_nothing_behind() {
    for cache in caches(MIB) {
        cache.insert("bystander", "safe").unwrap();
        for id in 0..100_000 {
            cache.insert(key(id), key(id)).unwrap();
            assert!(cache.remove(key(id)) && cache.get(key(id)).is_none());
        }
        assert_eq!(cache.get("bystander").unwrap(), "safe");
        assert!(cache.len() == 1 && cache.stats().page_bytes < 64 * KIB as u64);
    }
}

#[test]
fn fifty_capacities_of_writes_leave_the_cache_as_full_as_one_does() {
    for cache in caches(MIB) {
        let mut ids = 0..;
        let mut write = |capacities| {
            ids.by_ref()
                .take(capacities * MIB / 200)
                .for_each(|id| cache.insert(key(id), [0; 200]).unwrap());
            cache.len()
        };
        let (early, late) = (write(2), write(48));
        assert!(late * 200 > MIB / 2 && late.abs_diff(early) < early / 20, "{early} then {late}");
        assert_within_bound(&cache);
    }
}

/// The survivors of one page may be bound for both queues, and such a cache has one page in reserve.
#[test]
fn no_insert_evicts_much_of_a_small_cache() {
    for capacity in [96 * KIB, 128 * KIB, 256 * KIB] {
        let cache = Cache::builder(capacity).topology(simulated(1)).seed(1).build().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..capacity {
            let (key, before) = (key((capacity as f64 / 5.0).powf(rng.f64()) as u64), cache.len());
            if cache.get_with(key, |_| ()).is_none() {
                cache.insert(key, [0; 16]).unwrap();
                assert!(cache.len() > before / 4 * 3, "{} of {before} are left", cache.len());
            }
        }
    }
}

#[test]
fn a_cache_in_which_everything_is_warm_still_makes_room() {
    for cache in caches(4 * MIB) {
        for id in 0..60_000 {
            cache.insert(key(id), [0; 100]).unwrap();
            assert!((0..4).all(|_| cache.get_with(key(id), <[u8]>::len) == Some(100)));
        }
        assert!(cache.len() > 15_000);
    }
}

#[test]
fn a_sweep_that_was_under_way_stops_evicting_once_there_is_room() {
    let cache = Cache::builder(16 * MIB).topology(simulated(1)).build().unwrap();
    let mut ids = 0..;
    let mut insert = || cache.insert(key(ids.next().unwrap()), [0; 100]).unwrap();
    // The first slices leave most of their page for later writes to sweep.
    while cache.stats().evictions == 0 {
        insert();
    }
    let evictions = cache.stats().evictions;
    (0..cache.len() as u64).step_by(2).for_each(|id| _ = cache.remove(key(id)));
    (0..2000).for_each(|_| insert());
    assert_eq!(cache.stats().evictions, evictions);
}
