//! Many more threads than cores, on the same keys, with every read checked.
//!
//! Each key has one writer, which publishes a version after its write has returned. A reader takes
//! that version first, so anything older that it then reads is stale.

use std::mem::replace;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use furrballs::Cache;

use crate::support::*;

const THREADS: u64 = 8;

#[derive(Clone, Copy)]
pub struct Stress {
    pub keys: u64,
    pub len: fn(&mut fastrand::Rng) -> usize,
    pub ops: u64,
    /// Whether keys are removed and may be evicted. If not, every read must hit.
    pub lossy: bool,
    /// Each thread also keeps adding and removing up to this many keys of its own, which makes the
    /// index grow and shrink.
    pub ballast: u64,
}

fn mixed<const MAX: usize>(rng: &mut fastrand::Rng) -> usize {
    mixed_len(rng, MAX)
}

fn wide<const MAX: usize>(rng: &mut fastrand::Rng) -> usize {
    rng.usize(KIB..MAX)
}

impl Stress {
    pub fn run(self, cache: &Cache) {
        let floors: Vec<_> = (0..self.keys).map(|_| AtomicU64::new(0)).collect();
        (0..self.keys).for_each(|id| cache.insert(key(id), value(id, 0, 0)).unwrap());
        std::thread::scope(|scope| {
            for thread in 0..THREADS {
                let floors = &floors;
                scope.spawn(move || self.work(cache, thread, floors));
            }
        });
        assert_eq!(cache.iter().count(), cache.len());
        assert!(self.lossy || cache.stats().evictions == 0);
        assert_within_bound(cache);
        cache.audit();
    }

    fn work(self, cache: &Cache, thread: u64, floors: &[AtomicU64]) {
        let (mut rng, handles) = (fastrand::Rng::with_seed(thread), handles(cache));
        let mut held = [const { None }; 4];
        for op in 0..self.ops {
            let id = rng.u64(..self.keys);
            // Most reads of a key come from one node for a while, so that keys keep migrating.
            let node = if rng.u8(..8) == 0 { rng.u64(..) } else { id + op * 4 / self.ops };
            let cache = &handles[node as usize % handles.len()];
            if let Some(turn) = op.checked_div(self.ballast) {
                let extra = key((thread + 1) << 32 | (op % self.ballast));
                if turn % 2 == 0 {
                    cache.insert(extra, "").unwrap();
                } else {
                    assert!(cache.remove(extra) || self.lossy, "a key was lost");
                }
            }
            if rng.u8(..16) == 0 {
                let value = cache.get(key(id)).map(|value| (id, version_of(id, &value), value));
                if let Some((id, version, value)) = replace(&mut held[rng.usize(..4)], value) {
                    assert_eq!(version_of(id, &value), version, "a held value changed");
                }
            }
            if rng.u8(..4) > 0 {
                let floor = floors[id as usize].load(SeqCst);
                match cache.get_with(key(id), |bytes| version_of(id, bytes)) {
                    Some(version) => assert!(version >= floor, "a stale value"),
                    None => assert!(self.lossy, "a false miss"),
                }
                continue;
            }
            let id = id / THREADS * THREADS + thread;
            let version = floors[id as usize].load(SeqCst) + 1;
            if self.lossy && rng.u8(..4) == 0 {
                cache.remove(key(id));
            } else {
                cache.insert(key(id), value(id, version, (self.len)(&mut rng))).unwrap();
            }
            floors[id as usize].store(version, SeqCst);
        }
    }
}

#[test]
fn hot_keys_are_never_torn_stale_or_missed() {
    let stress =
        Stress { keys: 16, len: mixed::<{ 40 * KIB }>, ops: 40_000, lossy: false, ballast: 0 };
    caches(2 * MIB).for_each(|cache| stress.run(&cache));
}

#[test]
fn compaction_hides_no_key_and_loses_no_write() {
    let stress =
        Stress { keys: 1600, len: mixed::<{ 2 * KIB }>, ops: 40_000, lossy: false, ballast: 0 };
    caches(MIB).for_each(|cache| stress.run(&cache));
}

#[test]
fn an_index_that_grows_and_shrinks_hides_no_key() {
    let stress = Stress { keys: 256, len: mixed::<200>, ops: 24_000, lossy: false, ballast: 3000 };
    caches(8 * MIB).for_each(|cache| stress.run(&cache));
}

#[test]
fn eviction_shows_no_stale_or_foreign_value() {
    let lens = [mixed::<{ 16 * KIB - 8 }>, mixed::<{ 256 * KIB - 8 }>];
    for ((capacity, keys), len) in [(64 * KIB, 400), (MIB, 4000)].into_iter().zip(lens) {
        let stress = Stress { keys, len, ops: 15_000, lossy: true, ballast: 500 };
        for cache in caches(capacity) {
            stress.run(&cache);
            assert!(cache.stats().evictions > 0);
        }
    }
}

/// Such a cache has to pack its pages to be four fifths full.
#[test]
fn packing_a_small_cache_of_wide_values_tears_none() {
    let lens = [wide::<{ 5 * KIB }>, wide::<{ 20 * KIB }>];
    for (capacity, len) in [128 * KIB, 512 * KIB].into_iter().zip(lens) {
        let stress = Stress { keys: 96, len, ops: 2000, lossy: true, ballast: 0 };
        caches(capacity).for_each(|cache| stress.run(&cache));
    }
}

#[test]
fn two_nodes_keep_the_promises_while_keys_move_between_them() {
    for (keys, lossy) in [(16, false), (20_000, true)] {
        let cache = Cache::builder(MIB).topology(simulated(2)).build().unwrap();
        Stress { keys, len: mixed::<200>, ops: 60_000, lossy, ballast: 0 }.run(&cache);
        let stats = cache.stats();
        assert!(
            stats.remote_hits > 0 && if lossy { stats.evictions } else { stats.migrations } > 0
        );
    }
}
