//! The annex's calls. Times are for one hint.
#![allow(missing_docs, reason = "criterion_group! defines a public function")]

use annex_ring::{Annex, Batch, Hint, Owner, Place};
use criterion::{Criterion, criterion_group, criterion_main};
use pagealloc::Budget;

const WRITER: Owner = Owner::new(0);
const READER: Owner = Owner::new(1);
const HINT: Hint = Hint { hash: 1 << 40, owner: WRITER, place: Place::from_bits(1) };

fn annex(criterion: &mut Criterion) {
    for mebibytes in [2, 128] {
        let annex = Annex::reserve(mebibytes << 20, &Budget::new(usize::MAX), &[None; 2]).unwrap();
        annex.resize(mebibytes << 20).unwrap();
        let (mut rng, mut batch) = (fastrand::Rng::with_seed(1), Batch::new(WRITER));
        // Half of the hashes that are looked up have a hint.
        let keys = (mebibytes as u64) << 16;
        let hash = |key: u64| fastrand::Rng::with_seed(key).u64(..);
        (0..keys / 2).for_each(|key| annex.learn(READER, Hint { hash: hash(key), ..HINT }));

        criterion.bench_function(&format!("{mebibytes}_MiB/drain_and_lookup"), |bencher| {
            bencher.iter(|| (annex.drain(READER), annex.lookup(READER, hash(rng.u64(..keys)))));
        });
        criterion.bench_function(&format!("{mebibytes}_MiB/announce_and_drain"), |bencher| {
            bencher.iter(|| {
                annex.announce(&mut batch, rng.u64(..), HINT.place);
                annex.drain(READER)
            });
        });
    }
}

criterion_group!(benches, annex);
criterion_main!(benches);
