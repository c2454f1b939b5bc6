//! The heap beside mimalloc and bumpalo. Each subject holds a window of records, and frees the oldest
//! to allocate and write the next, as a cache does. Times are for one record.
#![allow(missing_docs, reason = "criterion_group! defines a public function")]

use std::collections::VecDeque;
use std::hint::black_box;

use bumpalo::Bump;
use criterion::{Criterion, criterion_group, criterion_main};
use pagealloc::{Budget, Heap, PoolId, Priority, racy};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WINDOW: usize = 64 << 20;
/// The size of the heap's pages at that budget, and so of bumpalo's arenas.
const ARENA: usize = 128 << 10;

/// Cycles through `records`, having first gone round the window so that it is all resident.
fn subject(
    criterion: &mut Criterion,
    id: &str,
    records: &[&[u8]],
    mut allocate: impl FnMut(&[u8]),
) {
    let (mut records, mut written) = (records.iter().cycle(), 0);
    while written < 3 * WINDOW
        && let Some(record) = records.next()
    {
        allocate(record);
        written += record.len();
    }
    criterion.bench_function(id, |bencher| {
        bencher.iter(|| allocate(black_box(records.next().unwrap())))
    });
}

fn pagealloc() -> impl FnMut(&[u8]) {
    let heap = Heap::<()>::new(Budget::new(WINDOW), WINDOW, &[None], 1).unwrap();
    let (mut open, mut sealed) = (None::<pagealloc::OpenPage>, VecDeque::new());
    move |record| loop {
        if let Some(location) = open.as_mut().and_then(|page| page.bump(record.len())) {
            break racy::store(heap.pool(PoolId::FIRST).words(location), record);
        }
        sealed.extend(open.take().map(|page| heap.seal(page)));
        open = heap.open(PoolId::FIRST, record.len(), Priority::Ordinary).ok();
        if open.is_none() {
            heap.free(sealed.pop_front().unwrap());
        }
    }
}

fn mimalloc() -> impl FnMut(&[u8]) {
    let (mut held, mut bytes) = (VecDeque::<Box<[u8]>>::new(), 0);
    move |record| {
        bytes += record.len();
        while bytes > WINDOW {
            bytes -= held.pop_front().unwrap().len();
        }
        held.push_back(record.into());
    }
}

/// An arena keeps the largest chunk that it ever needed, so the window is not a bound.
fn bumpalo() -> impl FnMut(&[u8]) {
    let (mut open, mut used) = (Bump::with_capacity(ARENA), 0);
    let (mut sealed, mut bytes) = (VecDeque::<(Bump, usize)>::new(), 0);
    move |record| {
        if used > 0 && used + record.len() > ARENA {
            let oldest = if bytes > WINDOW { sealed.pop_front() } else { None };
            let (mut next, freed) = oldest.unwrap_or_else(|| (Bump::with_capacity(ARENA), 0));
            next.reset();
            bytes = bytes + used - freed;
            sealed.push_back((std::mem::replace(&mut open, next), std::mem::take(&mut used)));
        }
        used += record.len();
        black_box(open.alloc_slice_copy(record));
    }
}

fn records(criterion: &mut Criterion) {
    let (source, mut rng) = (vec![7; 1 << 20], fastrand::Rng::with_seed(1));
    for (name, sizes) in [
        ("64_B", 64..=64),
        ("16_B_to_1_KiB", 16..=1024),
        ("16_KiB", 16 << 10..=16 << 10),
        ("256_KiB", 256 << 10..=256 << 10),
        ("64_KiB_to_1_MiB", 64 << 10..=1 << 20),
    ] {
        let records: Vec<_> = (0..4096).map(|_| &source[..rng.usize(sizes.clone())]).collect();
        subject(criterion, &format!("{name}/pagealloc"), &records, pagealloc());
        subject(criterion, &format!("{name}/mimalloc"), &records, mimalloc());
        subject(criterion, &format!("{name}/bumpalo"), &records, bumpalo());
    }
}

criterion_group!(benches, records);
criterion_main!(benches);
