//! The ring beside crossbeam's `ArrayQueue`.

mod interleave;

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use annex_ring::{Hint, Owner, Place, Ring};
use crossbeam_queue::ArrayQueue;
use interleave::{Comparison, Sampler};
use pagealloc::Budget;

const SLOTS: usize = 1 << 13;
const HINTS: usize = 1 << 19;
const HINT: Hint = Hint { hash: 1 << 40, owner: Owner::new(0), place: Place::from_bits(1) };

trait Queue: Sync + 'static {
    fn send(&self, hints: &[Hint]) -> usize;
    fn receive(&self, buffer: &mut [Hint]) -> usize;
}

impl Queue for Ring {
    #[inline]
    fn send(&self, hints: &[Hint]) -> usize {
        self.push(hints)
    }

    #[inline]
    fn receive(&self, buffer: &mut [Hint]) -> usize {
        self.pop(buffer)
    }
}

/// Each element is a whole batch, which is the peer's strongest form.
impl<const BATCH: usize> Queue for ArrayQueue<[Hint; BATCH]> {
    #[inline]
    fn send(&self, hints: &[Hint]) -> usize {
        BATCH * hints.as_chunks().0.iter().take_while(|&&chunk| self.push(chunk).is_ok()).count()
    }

    #[inline]
    fn receive(&self, buffer: &mut [Hint]) -> usize {
        let chunks = buffer.as_chunks_mut().0.iter_mut();
        BATCH * chunks.map_while(|chunk| self.pop().map(|popped| *chunk = popped)).count()
    }
}

fn until_moved(mut left: usize, mut step: impl FnMut(usize) -> usize) {
    while left > 0 {
        match step(left) {
            0 => thread::yield_now(),
            moved => left -= moved,
        }
    }
}

/// With no producers, the consumer sends each batch to itself.
fn pass<const BATCH: usize>(queue: &impl Queue, producers: usize) {
    let (hints, mut buffer) = ([HINT; BATCH], [HINT; BATCH]);
    if producers == 0 {
        return until_moved(HINTS, |_| {
            queue.send(black_box(&hints));
            queue.receive(black_box(&mut buffer))
        });
    }
    let send = |left: usize| match left {
        left if left < BATCH => queue.send(&hints[..left]),
        _ => queue.send(black_box(&hints)),
    };
    thread::scope(|scope| {
        (0..producers).for_each(|_| _ = scope.spawn(|| until_moved(HINTS / producers, send)));
        until_moved(HINTS, |_| queue.receive(black_box(&mut buffer)));
    });
}

fn sampler<const BATCH: usize>(queue: impl Queue, producers: usize) -> Sampler<'static> {
    Box::new(move || {
        let start = Instant::now();
        pass::<BATCH>(&queue, producers);
        start.elapsed().as_nanos() as f64 / HINTS as f64
    })
}

fn rows<const BATCH: usize>(comparison: &mut Comparison<2>) {
    for (name, producers) in
        [("one thread", 0), ("one producer", 1), ("4 producers", 4), ("64 producers", 64)]
    {
        comparison.row(&[&format!("by {BATCH}, {name}")], || {
            let ring = Ring::reserve(SLOTS, &Budget::new(usize::MAX), None).unwrap();
            ring.resize(SLOTS).unwrap();
            let peer = ArrayQueue::<[Hint; BATCH]>::new(SLOTS / BATCH);
            [sampler::<BATCH>(ring, producers), sampler::<BATCH>(peer, producers)]
        });
    }
}

fn main() {
    Comparison::run(&["Nanoseconds a hint"], ["`Ring`", "`ArrayQueue`"], |comparison| {
        rows::<1>(comparison);
        rows::<16>(comparison);
    });
}
