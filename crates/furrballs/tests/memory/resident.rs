//! What the cache keeps resident and mapped.

use std::fs::read_to_string;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use furrballs::{Cache, Policy, Topology};
use rusty_fork::rusty_fork_test;

use crate::{KEY_BYTES, KIB, MIB, ZEROS, address_space, bytes_in, key};

/// Counted page by page, unlike the figures in `status`.
fn resident() -> usize {
    // How much freed memory the allocator keeps depends on the schedule, and is not up to the cache.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: the calls change only how the allocator treats free memory.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::malloc_trim(0);
    }
    bytes_in("/proc/self/smaps_rollup", "Anonymous:")
}

/// The process's minor page faults so far.
fn faults() -> usize {
    let stat = read_to_string("/proc/self/stat").unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(7).unwrap().parse().unwrap()
}

fn mappings() -> usize {
    read_to_string("/proc/self/maps").unwrap().lines().count()
}

/// Eight new threads write about `bytes` of new entries between them.
fn wave(cache: &Cache, ids: &AtomicU64, value_len: usize, bytes: usize) {
    let each = (bytes / 8).div_ceil(KEY_BYTES + value_len) as u64;
    let all_running = &Barrier::new(8);
    let write = |thread: usize| {
        all_running.wait();
        let nodes = cache.topology().nodes();
        let cache = cache.on_node(nodes[thread % nodes.len()].id()).unwrap();
        let first = ids.fetch_add(each, Relaxed);
        (first..first + each).for_each(|id| cache.insert(key(id), &ZEROS[..value_len]).unwrap());
    };
    thread::scope(|scope| {
        // Too small for a huge page, where the system hands those out unasked.
        let small_stack = || thread::Builder::new().stack_size(256 * KIB);
        let start = |thread| small_stack().spawn_scoped(scope, move || write(thread)).unwrap();
        let threads: [_; 8] = std::array::from_fn(start);
        // Joining waits until their stacks can be reused, which the end of a scope does not.
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

/// Lets the process acquire the stacks that waves need, which are not the cache's memory.
fn warm_up() {
    // Before any thread has an arena of its own.
    resident();
    let (cache, ids) = (Cache::new(MIB).unwrap(), AtomicU64::new(0));
    (0..8).for_each(|_| wave(&cache, &ids, 100, MIB));
}

/// Returns the least share of the capacity that keys and values filled, from 100 bytes up.
fn shift_sizes(capacity: usize, nodes: usize, policy: Policy) -> f64 {
    warm_up();
    let (before, mappings_before, ids) = (resident(), mappings(), AtomicU64::new(0));
    let builder = Cache::builder(capacity).topology(Topology::simulated(nodes));
    let (cache, mut least) = (builder.policy(policy).build().unwrap(), 1f64);
    let mut firsts = Vec::new();
    for len in [8, 100, 30 * KIB, 2 * MIB, 30 * KIB, 100, 8] {
        firsts.push((ids.load(Relaxed), len));
        for _ in 0..if len == 8 { 4 } else { 8 } {
            wave(&cache, &ids, len, capacity / 4);
            let grown = resident().saturating_sub(before);
            assert!(grown <= capacity, "{grown} resident at {len}: {:?}", cache.stats());
        }
        // Iterating would copy values, and the allocator would keep some of their memory.
        let (mut end, mut filled) = (ids.load(Relaxed), 0);
        for &(first, len) in firsts.iter().rev() {
            let ids = first..std::mem::replace(&mut end, first);
            filled += ids.filter(|&id| cache.contains_key(key(id))).count() * (KEY_BYTES + len);
        }
        let share = filled as f64 / capacity as f64;
        println!("values of {len} bytes fill {share:.3}");
        least = if len >= 100 { least.min(share) } else { least };
    }
    assert!(mappings() < mappings_before + 16 + 16 * nodes);
    least
}

rusty_fork_test! {
    #[test]
    fn resident_memory_stays_bounded_and_well_used_as_sizes_shift() {
        let least = shift_sizes(64 * MIB, 1, Policy::Remarc);
        assert!(least >= 0.75, "{least}");
    }

    #[test]
    fn resident_memory_stays_bounded_on_several_nodes_under_an_exact_policy() {
        shift_sizes(24 * MIB, 3, Policy::Arc);
    }

    #[test]
    fn a_small_cache_of_wide_values_reuses_its_pages_as_they_are() {
        let cache = Cache::builder(4600 * KIB).topology(Topology::simulated(1)).build().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut write = |count| {
            for _ in 0..count {
                let key = key(3000f64.powf(rng.f64()) as u64);
                if rng.u8(..4) == 0 || cache.get_with(key, |_| ()).is_none() {
                    cache.insert(key, &ZEROS[..rng.usize(KIB..15 * KIB)]).unwrap();
                }
            }
            faults()
        };
        let (before, after) = (write(10_000), write(20_000));
        assert!(after - before < 1000, "{} faults", after - before);
    }

    #[test]
    fn a_held_value_keeps_about_its_own_size_resident() {
        warm_up();
        for len in [8 * KIB, 30 * KIB, 256 * KIB] {
            let (before, mapped, mut held) = (resident(), address_space(), Vec::new());
            let (cache, count) = (Cache::new(32 * MIB).unwrap(), (96 * MIB / len) as u64);
            for id in 0..count {
                cache.insert(key(id), &ZEROS[..len]).unwrap();
                if id % 64 == 0 {
                    held.extend((0..10).map(|_| cache.get(key(id)).unwrap()));
                }
            }
            let most = held.len() / 10 * (len + 2 * pagealloc::os_page_bytes()) + 512 * KIB;
            let grown = || resident().saturating_sub(before);
            assert!(grown() <= 32 * MIB + most, "{} with {len}", grown());
            drop(cache);
            assert!(grown() <= most, "{} with {len}", grown());
            assert!(held.iter().all(|value| *value == ZEROS[..len]));
            held.truncate(1);
            assert!(grown() <= len + 512 * KIB, "{} with {len}", grown());
            drop(held);
            assert!(address_space() < mapped + MIB);
        }
    }

    #[test]
    fn an_empty_cache_of_64_gib_has_little_resident() {
        for nodes in [1, 4] {
            for policy in [Policy::Remarc, Policy::Arc] {
                let builder = Cache::builder(64 << 30).topology(Topology::simulated(nodes));
                let before = resident();
                let cache = builder.policy(policy).build().unwrap();
                for node in (0..nodes).map(|node| cache.on_node(node).unwrap()) {
                    assert!((0..20_000).all(|id| node.get(key(id)).is_none()));
                }
                let grown = resident().saturating_sub(before);
                println!("{grown} bytes are resident on {nodes} nodes under {policy:?}");
                assert!(grown < 4 * MIB);
            }
        }
    }

    #[test]
    fn thousands_of_dropped_caches_leave_nothing_mapped_or_resident() {
        let cycle = |round: usize| {
            let policy = [Policy::Remarc, Policy::Arc, Policy::Lru][round % 3];
            let builder = Cache::builder(MIB).topology(Topology::simulated(1 + round % 2));
            let cache = builder.policy(policy).build().unwrap();
            cache.insert("small", "value").unwrap();
            cache.insert("extent", &ZEROS[..40 * KIB]).unwrap();
            assert_eq!(cache.get("small").unwrap(), "value");
        };
        (0..60).for_each(cycle);
        let before = (resident(), address_space(), mappings());
        (0..3000).for_each(cycle);
        assert!(resident() < before.0 + 128 * KIB && address_space() < before.1 + MIB);
        assert!(mappings() <= before.2);
    }
}
