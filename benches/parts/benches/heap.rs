//! The heap beside mimalloc and bumpalo. Each holds a window of records, and frees some to allocate
//! and write the next, as a cache does. Only the heap keeps its resident memory within a bound.

mod interleave;

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::Instant;

use bumpalo::Bump;
use fastrand::Rng;
use interleave::{Comparison, Sampler};
use pagealloc::{Budget, Heap, OpenPage, PoolId, Priority, racy};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const WINDOW: usize = 64 * MIB;
/// The size of the heap's pages at that budget, and so of bumpalo's arenas.
const ARENA: usize = 128 * KIB;

/// What is held, and the order in which it is freed.
struct Window<T> {
    held: VecDeque<(T, usize)>,
    bytes: usize,
    shuffle: Option<Rng>,
}

impl<T> Window<T> {
    fn new(shuffled: bool) -> Self {
        Self { held: VecDeque::new(), bytes: 0, shuffle: shuffled.then(|| Rng::with_seed(2)) }
    }

    fn hold(&mut self, item: T, bytes: usize) {
        self.bytes += bytes;
        self.held.push_back((item, bytes));
    }

    fn evict(&mut self) -> T {
        let victim = match &mut self.shuffle {
            Some(rng) => self.held.swap_remove_front(rng.usize(..self.held.len())),
            None => self.held.pop_front(),
        };
        let (item, bytes) = victim.expect("a record is smaller than the window");
        self.bytes -= bytes;
        item
    }

    fn evict_for(&mut self, bytes: usize) -> Option<T> {
        (self.bytes + bytes > WINDOW).then(|| self.evict())
    }
}

/// Cycles through `records`, having first gone round the window so that it is all resident.
fn sampler<'a>(records: &'a [&[u8]], mut allocate: impl FnMut(&[u8]) + 'a) -> Sampler<'a> {
    let mut records = records.iter().cycle();
    let mut sample = move || {
        let (start, mut written, mut count) = (Instant::now(), 0, 0);
        while written < 2 * WINDOW
            && let Some(record) = records.next()
        {
            allocate(record);
            (written, count) = (written + record.len(), count + 1);
        }
        start.elapsed().as_nanos() as f64 / f64::from(count)
    };
    (0..2).for_each(|_| _ = sample());
    Box::new(sample)
}

fn pagealloc(shuffled: bool, limit: usize) -> impl FnMut(&[u8]) {
    let heap = Heap::<()>::new(Budget::new(limit), limit, &[None], 1).unwrap();
    let pool = heap.pool(PoolId::FIRST).clone();
    let (mut open, mut window) = (None::<OpenPage>, Window::new(shuffled));
    move |record| loop {
        if let Some(location) = open.as_mut().and_then(|page| page.bump(record.len())) {
            break racy::store(pool.words(location), record);
        }
        if let Some(page) = open.take().map(|page| heap.seal(page)) {
            window.hold(page, heap.page(page).filled());
        }
        while let Some(page) = window.evict_for(record.len()) {
            heap.free(page);
        }
        open = heap.open(PoolId::FIRST, record.len(), Priority::Ordinary).ok();
        if open.is_none() {
            heap.free(window.evict());
        }
    }
}

fn mimalloc(shuffled: bool) -> impl FnMut(&[u8]) {
    let mut window = Window::<Box<[u8]>>::new(shuffled);
    move |record| {
        while window.evict_for(record.len()).is_some() {}
        window.hold(black_box(record.into()), record.len());
    }
}

/// An arena that is reused keeps the largest chunk that it ever needed.
fn bumpalo(shuffled: bool) -> impl FnMut(&[u8]) {
    let (mut open, mut used, mut window) = (Bump::with_capacity(ARENA), 0, Window::new(shuffled));
    let mut idle = Vec::new();
    move |record| {
        if used > 0 && used + record.len() > ARENA {
            idle.extend(std::iter::from_fn(|| window.evict_for(used + record.len())));
            let mut next = idle.pop().unwrap_or_else(|| Bump::with_capacity(ARENA));
            next.reset();
            window.hold(std::mem::replace(&mut open, next), std::mem::take(&mut used));
        }
        used += record.len();
        black_box(open.alloc_slice_copy(record));
    }
}

fn main() {
    Comparison::run(&["Nanoseconds a record"], ["`Heap`", "mimalloc", "bumpalo"], rows);
}

fn rows(comparison: &mut Comparison<3>) {
    let (source, mut rng) = (vec![7; 8 * MIB], Rng::with_seed(1));
    for (name, sizes) in [
        ("16 B", 16..=16),
        ("64 B", 64..=64),
        ("16 B to 1 KiB", 16..=KIB),
        ("1 to 32 KiB", KIB..=32 * KIB),
        ("64 KiB", 64 * KIB..=64 * KIB),
        ("8 MiB", 8 * MIB..=8 * MIB),
        ("64 KiB to 1 MiB", 64 * KIB..=MIB),
        ("64 KiB to 8 MiB", 64 * KIB..=8 * MIB),
    ] {
        let records: Vec<_> = (0..4096).map(|_| &source[..rng.usize(sizes.clone())]).collect();
        let mut row = |order: &str, shuffled, limit| {
            comparison.row(&[&format!("{name}{order}")], || {
                [
                    sampler(&records, pagealloc(shuffled, limit)),
                    sampler(&records, mimalloc(shuffled)),
                    sampler(&records, bumpalo(shuffled)),
                ]
            });
        };
        row("", false, WINDOW);
        if *sizes.start() >= 64 * KIB && sizes.start() < sizes.end() {
            row(", freed at random", true, WINDOW);
            row(", freed at random with a quarter to spare", true, WINDOW + WINDOW / 4);
        }
    }
}
