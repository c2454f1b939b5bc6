//! Flat ARC and LRU beside the `lru` crate, on one thread at Zipf 0.99.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use policy_arc::{Replacer, Rule};

const REQUESTS: usize = 1 << 22;
const BATCH: usize = 1 << 12;

/// Hashes of `keys` keys, drawn at Zipf 0.99.
fn zipf(keys: usize) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(1);
    let hashes: Vec<u64> = (0..keys).map(|_| rng.u64(..)).collect();
    let mut total = 0.0;
    let mut add_rank = |rank: usize| {
        total += (rank as f64).powf(-0.99);
        total
    };
    let cumulative: Vec<f64> = (1..=keys).map(&mut add_rank).collect();
    let draw = |point: f64| hashes[cumulative.partition_point(|&sum| sum < point * total)];
    (0..REQUESTS).map(|_| rng.f64()).map(draw).collect()
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (keys, room) in [(10_000, 1000), (1_000_000, 100_000), (1_000_000, 1_000_000)] {
        let requests = zipf(keys);
        let mut group = criterion.benchmark_group(format!("{keys} keys, room for {room}"));
        group.throughput(Throughput::Elements(BATCH as u64));
        let mut measure = |name: &str, serve: &mut dyn FnMut(&[u64])| {
            serve(&requests);
            let mut batches = requests.chunks(BATCH).cycle();
            group.bench_function(name, |b| b.iter(|| serve(batches.next().unwrap())));
        };

        let mut peer = lru::LruCache::new(room.try_into().unwrap());
        measure("lru crate", &mut |batch| {
            for &hash in batch {
                if peer.get(&hash).is_none() {
                    black_box(peer.push(hash, ()));
                }
            }
        });
        for rule in [Rule::Arc, Rule::Lru] {
            let mut replacer = Replacer::new(rule, room as u64);
            measure(&format!("{rule:?}"), &mut |batch| {
                for &hash in batch {
                    if !replacer.access(hash) {
                        replacer.insert(hash, 1).unwrap();
                        black_box(replacer.next_victim());
                    }
                }
            });
            if keys == room {
                measure(&format!("{rule:?}, batched"), &mut |batch| replacer.access_all(batch));
            }
        }
    }
}
