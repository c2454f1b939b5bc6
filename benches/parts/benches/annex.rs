//! The ring beside crossbeam's `ArrayQueue`, and the annex's calls. Times are for one hint.
#![allow(missing_docs, reason = "criterion_group! defines a public function")]

use std::{
    hint::black_box,
    thread,
    time::{Duration, Instant},
};

use annex_ring::{Annex, Batch, Hint, Owner, Place, Ring};
use criterion::{Criterion, criterion_group, criterion_main};
use crossbeam_queue::ArrayQueue;
use pagealloc::Budget;

const SLOTS: usize = 1 << 13;
const WRITER: Owner = Owner::new(0);
const READER: Owner = Owner::new(1);
const HINT: Hint = Hint { hash: 1 << 40, owner: WRITER, place: Place::from_bits(1) };

trait Queue: Sync {
    fn send(&self, hints: &[Hint]) -> usize;
    fn receive(&self, buffer: &mut [Hint]) -> usize;
}

impl Queue for Ring {
    fn send(&self, hints: &[Hint]) -> usize {
        self.push(hints)
    }

    fn receive(&self, buffer: &mut [Hint]) -> usize {
        if self.has_ready() { self.pop(buffer) } else { 0 }
    }
}

/// Elements of one hint, or of a whole batch, which is the peer's strongest form.
impl<const N: usize> Queue for ArrayQueue<[Hint; N]> {
    fn send(&self, hints: &[Hint]) -> usize {
        N * hints.as_chunks().0.iter().take_while(|&&chunk| self.push(chunk).is_ok()).count()
    }

    fn receive(&self, buffer: &mut [Hint]) -> usize {
        let chunks = buffer.as_chunks_mut().0.iter_mut();
        N * chunks.map_while(|chunk| self.pop().map(|popped| *chunk = popped)).count()
    }
}

/// Times whole batches, and scales to the `hints` that were asked for.
fn per_hint(hints: u64, batch: usize, run: impl FnOnce(usize)) -> Duration {
    let (count, start) = ((hints as usize).next_multiple_of(batch), Instant::now());
    run(count);
    start.elapsed().mul_f64(hints as f64 / count as f64)
}

fn one_thread(queue: &impl Queue, batch: usize, count: usize) {
    let (hints, mut buffer) = (vec![HINT; batch], vec![HINT; batch]);
    for _ in 0..count / batch {
        queue.send(black_box(&hints));
        assert_eq!(queue.receive(black_box(&mut buffer)), batch);
    }
}

fn two_threads(queue: &impl Queue, batch: usize, count: usize) {
    let until_done = |step: &mut dyn FnMut(usize) -> usize| {
        let mut left = count;
        while left > 0 {
            match step(left) {
                0 => thread::yield_now(),
                moved => left -= moved,
            }
        }
    };
    let (hints, mut buffer) = (vec![HINT; batch], [HINT; 32]);
    thread::scope(|scope| {
        scope.spawn(|| until_done(&mut |left| queue.send(black_box(&hints[..batch.min(left)]))));
        until_done(&mut |_| queue.receive(black_box(&mut buffer)));
    });
}

fn queue<Q: Queue>(criterion: &mut Criterion, name: &str, queue: &Q, batch: usize) {
    for (shape, run) in [("one_thread", one_thread as fn(&Q, _, _)), ("two_threads", two_threads)] {
        criterion.bench_function(&format!("{shape}/by_{batch}/{name}"), |bencher| {
            bencher.iter_custom(|hints| per_hint(hints, batch, |count| run(queue, batch, count)));
        });
    }
}

fn queues(criterion: &mut Criterion) {
    let ring = Ring::reserve(SLOTS, &Budget::new(usize::MAX), None).unwrap();
    ring.resize(SLOTS).unwrap();
    for batch in [1, 16] {
        queue(criterion, "ring", &ring, batch);
        queue(criterion, "array_queue", &ArrayQueue::<[Hint; 1]>::new(SLOTS), batch);
    }
    queue(criterion, "array_queue_of_batches", &ArrayQueue::<[Hint; 16]>::new(SLOTS / 16), 16);
}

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

criterion_group!(benches, queues, annex);
criterion_main!(benches);
