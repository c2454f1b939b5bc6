//! Timing calls to a concurrent table of 64-bit keys.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::interleave::Sampler;

/// The calls that share one of papaya's guards, which is its fastest use.
const BATCH: u64 = 250;

pub enum Call {
    Get(u64),
    Insert(u64),
    Remove(u64),
}

pub trait Subject: Sync + 'static {
    /// A table for about this many keys, none of which is twice that.
    fn empty(keys: u64) -> Self;
    fn run(&self, calls: impl Iterator<Item = Call>);
}

/// Runs batches on threads that start together, until `batch` says that it ran none.
fn time(threads: u64, batch: impl Fn(&mut Rng, Instant) -> bool + Sync) -> f64 {
    let (gate, start) = (Barrier::new(threads as usize), OnceLock::new());
    let (batches, nanoseconds) = (AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        gate.wait();
        let (mut rng, start) = (Rng::new(), *start.get_or_init(Instant::now));
        let done = (0..).take_while(|_| batch(&mut rng, start)).count();
        if done > 0 {
            nanoseconds.fetch_max(start.elapsed().as_nanos() as u64, Relaxed);
            batches.fetch_add(done as u64, Relaxed);
        }
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| _ = scope.spawn(work));
        work();
    });
    nanoseconds.into_inner() as f64 / (batches.into_inner() * BATCH) as f64
}

/// Makes one call for each key.
pub fn each_key(
    map: &impl Subject,
    keys: u64,
    threads: u64,
    call: impl Fn(u64) -> Call + Sync,
) -> f64 {
    let next = AtomicU64::new(0);
    time(threads, |_, _| {
        let first = next.fetch_add(BATCH, Relaxed);
        (first < keys).then(|| map.run((first..first + BATCH).map(&call))).is_some()
    })
}

pub fn steady<S: Subject>(
    (keys, threads): (u64, u64),
    call: impl Fn(&mut Rng) -> Call + Sync + 'static,
) -> Sampler<'static> {
    let map = S::empty(keys);
    each_key(&map, keys, 1, Call::Insert);
    let run = move |threads, millis| {
        time(threads, |rng, start| {
            let due = start.elapsed() < Duration::from_millis(millis);
            due.then(|| map.run((0..BATCH).map(|_| call(rng)))).is_some()
        })
    };
    Box::new(move || {
        // The other subjects have had the processor's caches.
        run(1, if keys > 1000 { 8 } else { 1 });
        run(threads, if threads > 2 { 30 } else { 10 })
    })
}

/// A key in a range, with no branch to mispredict.
pub fn among(rng: &mut Rng, keys: Range<u64>) -> u64 {
    keys.start + (((rng.u64(..) >> 32) * (keys.end - keys.start)) >> 32)
}

/// Has `$row!` time each mix of calls to a table that holds `$keys`.
macro_rules! steady_rows {
    ($row:ident, $keys:ident) => {
        $row!("hit", steady, move |rng| Call::Get(among(rng, 0..$keys)));
        $row!("miss", steady, move |rng| Call::Get(among(rng, $keys..1 << 31)));
        $row!("overwrite", steady, move |rng| Call::Insert(among(rng, 0..$keys)));
        $row!("one write in ten", steady, move |rng| {
            let key = among(rng, 0..$keys);
            if among(rng, 0..10) == 0 { Call::Insert(key) } else { Call::Get(key) }
        });
        $row!("insert or remove", steady, move |rng| {
            let key = among(rng, 0..2 * $keys);
            if rng.bool() { Call::Insert(key) } else { Call::Remove(key) }
        });
    };
}

pub(crate) use steady_rows;
