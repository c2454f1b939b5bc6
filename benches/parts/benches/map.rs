//! The map beside papaya and dashmap, on 64-bit keys and values. Times are for one call.
#![allow(missing_docs, reason = "criterion_group! defines a public function")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use cmap_seqlock::Map;
use criterion::{Criterion, criterion_group, criterion_main};
use dashmap::DashMap;
use foldhash::fast::RandomState;

/// Papaya allocates each entry.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The calls that share one of papaya's guards, which is its fastest use.
const BATCH: u64 = 256;

enum Call {
    Get(u64),
    Insert(u64),
    Remove(u64),
}

trait Subject: Sync {
    /// Every subject starts small and grows.
    fn empty() -> Self;
    fn run(&self, calls: impl Iterator<Item = Call>);
}

impl Subject for Map<u64, u64> {
    fn empty() -> Self {
        Self::new(1 << 24).unwrap()
    }

    fn run(&self, calls: impl Iterator<Item = Call>) {
        for call in calls {
            black_box(match call {
                Call::Get(key) => self.get(&key),
                Call::Insert(key) => self.insert(key, key).unwrap(),
                Call::Remove(key) => self.remove(&key),
            });
        }
    }
}

impl Subject for DashMap<u64, u64, RandomState> {
    fn empty() -> Self {
        Self::with_hasher_and_shard_amount(RandomState::default(), 128)
    }

    fn run(&self, calls: impl Iterator<Item = Call>) {
        for call in calls {
            black_box(match call {
                Call::Get(key) => self.get(&key).map(|value| *value),
                Call::Insert(key) => self.insert(key, key),
                Call::Remove(key) => self.remove(&key).map(|(_, value)| value),
            });
        }
    }
}

impl Subject for papaya::HashMap<u64, u64, RandomState> {
    fn empty() -> Self {
        Self::default()
    }

    fn run(&self, calls: impl Iterator<Item = Call>) {
        let map = self.pin();
        for call in calls {
            black_box(match call {
                Call::Get(key) => map.get(&key).copied(),
                Call::Insert(key) => map.insert(key, key).copied(),
                Call::Remove(key) => map.remove(&key).copied(),
            });
        }
    }
}

/// The time for `threads` threads to make `calls` calls between them, given each call's number.
fn time(
    map: &impl Subject,
    (threads, calls): (u64, u64),
    call: impl Fn(u64, &mut fastrand::Rng) -> Call + Sync,
) -> Duration {
    let (batches, start) = (calls.div_ceil(BATCH * threads), Instant::now());
    let work = |thread: u64| {
        let mut rng = fastrand::Rng::new();
        for batch in thread * batches..(thread + 1) * batches {
            map.run((batch * BATCH..(batch + 1) * BATCH).map(|number| call(number, &mut rng)));
        }
    };
    std::thread::scope(|scope| {
        (1..threads).for_each(|thread| _ = scope.spawn(move || work(thread)));
        work(0);
    });
    start.elapsed().mul_f64(calls as f64 / (batches * threads * BATCH) as f64)
}

fn subject<S: Subject>(criterion: &mut Criterion, name: &str, keys: u64, threads: u64) {
    let fill = |map: &S| time(map, (threads, keys), |key, _| Call::Insert(key));
    let mut bench = |work: &str, time: &dyn Fn(u64) -> Duration| {
        let id = format!("{keys}_keys/{threads}_threads/{work}/{name}");
        criterion.bench_function(&id, |bencher| bencher.iter_custom(time));
    };
    let map = S::empty();
    fill(&map);
    macro_rules! bench_calls {
        ($work:literal, |$rng:ident| $call:expr) => {
            bench($work, &|calls| time(&map, (threads, calls), |_, $rng| $call));
        };
    }
    bench_calls!("hit", |rng| Call::Get(rng.u64(..keys)));
    bench_calls!("miss", |rng| Call::Get(keys + rng.u64(..keys)));
    bench_calls!("overwrite", |rng| Call::Insert(rng.u64(..keys)));
    bench_calls!("insert_or_remove", |rng| {
        let key = rng.u64(..2 * keys);
        if rng.bool() { Call::Insert(key) } else { Call::Remove(key) }
    });
    // The time for all the keys.
    bench("fill", &|rounds| (0..rounds).map(|_| fill(&S::empty())).sum());
}

fn maps(criterion: &mut Criterion) {
    for (keys, threads) in [(1 << 13, 1), (1 << 13, 2), (1_000_000, 1), (1_000_000, 2)] {
        subject::<Map<u64, u64>>(criterion, "cmap-seqlock", keys, threads);
        subject::<DashMap<u64, u64, RandomState>>(criterion, "dashmap", keys, threads);
        subject::<papaya::HashMap<u64, u64, RandomState>>(criterion, "papaya", keys, threads);
    }
}

criterion_group!(benches, maps);
criterion_main!(benches);
