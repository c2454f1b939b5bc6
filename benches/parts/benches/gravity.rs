//! What the filter and the sampler add to a read or a write.
#![allow(missing_docs, reason = "criterion_group! defines a public function")]

use std::{hint::black_box, sync::atomic::AtomicU64};

use criterion::{Criterion, criterion_group, criterion_main};
use gravity::{Filter, Votes};

const BLOCKS: usize = 1024;

fn gravity(criterion: &mut Criterion) {
    let blocks: Vec<[AtomicU64; 2]> = (0..BLOCKS).map(|_| Default::default()).collect();
    let block = |hash: u64| &blocks[(hash >> 32) as usize % BLOCKS];
    let mut rng = fastrand::Rng::with_seed(1);
    for hash in (0..7 * BLOCKS).map(|_| rng.u64(..)) {
        Filter::add(block(hash), hash);
    }
    criterion.bench_function("filter/may_contain", |bencher| {
        bencher.iter(|| {
            let hash = rng.u64(..);
            Filter::may_contain(block(hash), hash)
        });
    });
    criterion.bench_function("filter/add_and_remove", |bencher| {
        bencher.iter(|| {
            let hash = rng.u64(..);
            Filter::add(block(hash), hash);
            Filter::remove(block(hash), hash);
        });
    });
    criterion.bench_function("votes/sample", |bencher| {
        bencher.iter(|| black_box(Votes::default()).sample());
    });
}

criterion_group!(benches, gravity);
criterion_main!(benches);
