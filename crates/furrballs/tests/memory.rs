//! The cache's memory as the kernel sees it. Each test has a process to itself.
#![cfg(target_os = "linux")]

use std::fs::read_to_string;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use furrballs::{Cache, Error, Policy, Topology};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rusty_fork::rusty_fork_test;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const KEY_BYTES: usize = 16;
/// Part of the program's file, and so not counted as anonymous memory.
static ZEROS: [u8; 2 * MIB] = [0; _];

fn bytes_in(file: &str, field: &str) -> usize {
    let text = read_to_string(file).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() * KIB
}

/// Counted page by page, unlike the figures in `status`.
fn resident() -> usize {
    bytes_in("/proc/self/smaps_rollup", "Anonymous:")
}

fn address_space() -> usize {
    bytes_in("/proc/self/status", "VmSize:")
}

fn mappings() -> usize {
    read_to_string("/proc/self/maps").unwrap().lines().count()
}

fn key(id: u64) -> [u8; KEY_BYTES] {
    u128::from(id).to_le_bytes()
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
    std::thread::scope(|scope| {
        let threads: [_; 8] = std::array::from_fn(|thread| scope.spawn(move || write(thread)));
        // Joining waits until their stacks can be reused, which the end of a scope does not.
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

/// Lets the process acquire the stacks and allocator arenas that waves need.
fn warm_up() {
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

/// Runs `work` while the process can map only `spare` more bytes.
fn with_address_space<R>(spare: usize, work: impl FnOnce() -> R) -> R {
    let before = getrlimit(Resource::As);
    let current = Some((address_space() + spare) as u64);
    setrlimit(Resource::As, Rlimit { current, ..before }).unwrap();
    let result = work();
    setrlimit(Resource::As, before).unwrap();
    result
}

fn is_failed_mapping(error: &Error) -> bool {
    matches!(error, Error::Memory(pagealloc::Error::Map { .. }))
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
    fn an_empty_cache_of_64_gib_has_little_resident() {
        let before = resident();
        let cache = Cache::new(64 << 30).unwrap();
        assert!((0..1000).all(|id| cache.get(key(id)).is_none()));
        let grown = resident() - before;
        println!("{grown} bytes are resident");
        assert!(grown < 4 * MIB);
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

    #[test]
    fn a_cache_that_cannot_be_mapped_is_an_error_and_leaves_nothing_mapped() {
        let build = || {
            Cache::builder(64 * MIB).policy(Policy::Arc).topology(Topology::simulated(2)).build()
        };
        drop(build());
        let before = address_space();
        // Each mapping gets its turn to be the one that fails.
        let refusals = (1..)
            .map_while(|spare| with_address_space(spare * 2 * MIB, build).err())
            .inspect(|error| assert!(is_failed_mapping(error), "{error}"))
            .count();
        assert!(refusals > 32 && address_space() < before + 16 * MIB);
    }

    #[test]
    fn an_insert_that_cannot_be_mapped_is_an_error_and_spares_other_entries() {
        let cache = Cache::new(64 * MIB).unwrap();
        // Fresh keys fill it, so that a large value also needs evictions to find room.
        (0..8000).for_each(|id| cache.insert(key(id), &ZEROS[..10 * KIB]).unwrap());
        cache.insert("large", "old").unwrap();
        let before = cache.stats();
        with_address_space(8 * MIB, || {
            for _ in 0..100 {
                assert!(is_failed_mapping(&cache.insert("large", &ZEROS[..]).unwrap_err()));
            }
            assert_eq!(cache.get("large"), None);
            let after = cache.stats();
            assert_eq!((after.entries, after.evictions), (before.entries - 1, before.evictions));
            // Smaller values, and the index that grows for them, need no new mapping.
            (0..100_000).for_each(|id| cache.insert(key(id), key(id)).unwrap());
        });
        cache.insert("large", &ZEROS[..]).unwrap();
        assert_eq!(cache.get_with("large", <[u8]>::len), Some(ZEROS.len()));
    }
}
