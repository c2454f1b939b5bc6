//! Keys that are written and read once a while later survive under the default policy, as under LRU.

use furrballs::{ObjectBuilder, ObjectCache, Policy};

/// The keys that are written, in multiples of the room. Every miss while the policy learns is counted.
const ROOMS: u64 = 40;

type Cache = ObjectCache<u64, ()>;
/// Reads a key, and says whether the key was there.
type Read = fn(&Cache, u64) -> bool;

const READS: [(&str, Read); 3] = [
    ("get", |cache, key| cache.get(&key).is_some()),
    ("load", load),
    ("remove", |cache, key| cache.remove(&key).is_some()),
];

fn load(cache: &Cache, key: u64) -> bool {
    cache.get(&key).ok_or_else(|| cache.insert(key, ())).is_ok()
}

/// Fills a cache with other keys, of which the lower ones are read most.
fn fill(cache: &Cache, room: u64) {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..8 * room {
        load(cache, !((10.0 * room as f64).powf(rng.f64()) as u64));
    }
}

/// The percentage of reads that miss, when each key is read `delay` writes after its own.
fn missed(cache: &Cache, read: Read, delay: u64, reads: u64) -> f64 {
    (0..delay).for_each(|key| cache.insert(key, ()));
    let misses = (0..reads).filter(|&key| {
        cache.insert(key + delay, ());
        !read(cache, key)
    });
    100.0 * misses.count() as f64 / reads as f64
}

fn assert_near_lru(builder: impl Fn(u64) -> ObjectBuilder<u64, ()>) {
    for (room, is_filled) in [300, 1000, 6000].into_iter().flat_map(|n| [(n, false), (n, true)]) {
        for ((name, read), percent) in READS.iter().flat_map(|it| [10, 30, 60].map(|n| (it, n))) {
            let [remarc, lru] = [Policy::Remarc, Policy::Lru].map(|policy| {
                let cache = builder(room).policy(policy).seed(1).build();
                if is_filled {
                    fill(&cache, room);
                }
                missed(&cache, *read, room * percent / 100, ROOMS * room)
            });
            let case = format!("{name} after {percent}% of {room}, filled {is_filled}");
            println!("{case}: {remarc:.1}% missed, and {lru:.1}% under LRU");
            assert!(remarc <= lru + 5.0, "{case}: {remarc:.1}% missed, and {lru:.1}% under LRU");
        }
    }
}

#[test]
fn when_entries_are_counted() {
    assert_near_lru(Cache::builder);
}

#[test]
fn when_entries_are_weighed() {
    assert_near_lru(|room| Cache::builder(100 * room).weigher(|_, ()| 100));
}
