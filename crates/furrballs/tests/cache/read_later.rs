//! Keys that are written and read once a while later survive under the default policy, as under LRU.

use furrballs::{Cache, Policy};

use crate::support::*;

/// Capacities and the lengths of values. The last two have one entry on each page.
const SHAPES: [(usize, usize); 6] = [
    (64 * KIB, 16),
    (256 * KIB, 100),
    (MIB, 300),
    (4 * MIB, 2000),
    (16 * MIB, 20_000),
    (32 * MIB, 70_000),
];
/// The keys that are written, in multiples of the room. Every miss while the policy learns is counted.
const ROOMS: u64 = 40;

#[derive(Clone, Copy, Debug)]
enum Read {
    Get,
    /// Writes the key again after a miss.
    Load,
    Remove,
}

fn build(capacity: usize, policy: Policy) -> Cache {
    Cache::builder(capacity).policy(policy).topology(simulated(1)).seed(1).build().unwrap()
}

/// The entries that the default policy holds when it first evicts.
fn room(capacity: usize, value: &[u8]) -> u64 {
    let cache = build(capacity, Policy::Remarc);
    (0..)
        .take_while(|&id| cache.insert(key(id), value).is_ok() && cache.stats().evictions == 0)
        .count() as u64
}

/// Fills a cache with other keys, of which the lower ones are read most.
fn fill(cache: &Cache, room: u64, value: &[u8]) {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..8 * room {
        let key = key(!((10.0 * room as f64).powf(rng.f64()) as u64));
        if cache.get_with(key, |_| ()).is_none() {
            cache.insert(key, value).unwrap();
        }
    }
}

/// The percentage of reads that miss, when each key is read `delay` writes after its own.
fn missed(cache: &Cache, read: Read, value: &[u8], delay: u64, reads: u64) -> f64 {
    (0..delay).for_each(|id| cache.insert(key(id), value).unwrap());
    let misses = (0..reads).filter(|&id| {
        cache.insert(key(id + delay), value).unwrap();
        let hit = cache.get_with(key(id), |_| ()).is_some();
        match read {
            Read::Load if !hit => cache.insert(key(id), value).unwrap(),
            Read::Remove => assert_eq!(cache.remove(key(id)), hit),
            _ => {}
        }
        !hit
    });
    100.0 * misses.count() as f64 / reads as f64
}

fn assert_near_lru(read: Read, is_filled: bool) {
    for (capacity, len) in SHAPES {
        let value = vec![0; len];
        let room = room(capacity, &value);
        for percent in [10, 30, 60] {
            let [remarc, lru] = [Policy::Remarc, Policy::Lru].map(|policy| {
                let cache = build(capacity, policy);
                if is_filled {
                    fill(&cache, room, &value);
                }
                missed(&cache, read, &value, room * percent / 100, ROOMS * room)
            });
            let case = format!("{read:?} after {percent}% of {room} values of {len} bytes");
            println!("{case}, filled {is_filled}: {remarc:.1}% missed, and {lru:.1}% under LRU");
            assert!(remarc <= lru + 5.0, "{case}: {remarc:.1}% missed, and {lru:.1}% under LRU");
        }
    }
}

#[test]
fn in_an_empty_cache() {
    assert_near_lru(Read::Get, false);
}

#[test]
fn in_a_cache_that_other_traffic_has_filled() {
    assert_near_lru(Read::Get, true);
}

#[test]
fn when_a_miss_writes_the_key_again() {
    assert_near_lru(Read::Load, false);
    assert_near_lru(Read::Load, true);
}

#[test]
fn when_the_read_removes_the_key() {
    assert_near_lru(Read::Remove, true);
}

/// A scout that goes to the back of a short probation leaves the newest entry at the front.
#[test]
fn no_large_entry_is_evicted_by_its_own_insert() {
    let value = vec![0; 70_000];
    for (seed, capacity) in (0..8).zip([2 * MIB, 4 * MIB, 8 * MIB, 16 * MIB].into_iter().cycle()) {
        let cache = Cache::builder(capacity).topology(simulated(1)).seed(seed).build().unwrap();
        for id in 0..4000 {
            cache.insert(key(id), &value).unwrap();
            assert!(cache.contains_key(key(id)), "{id} in {capacity} bytes");
        }
    }
}
