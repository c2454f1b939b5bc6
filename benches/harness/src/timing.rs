//! Throughput and latency of threads that start together.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

/// Runs `work` on each item, a thread each, and gives the results in order.
pub fn in_threads<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a worker panicked")).collect()
    })
}

/// Calls `step` on each worker, a thread each, for `duration`, and gives operations a second.
///
/// A step does some microseconds of work and returns how many operations that was. Zero means
/// that the worker has run out, which ends the race for all.
pub fn race<W: Send>(
    workers: &mut [W],
    duration: Duration,
    step: impl Fn(&mut W) -> usize + Sync,
) -> f64 {
    let gate = Barrier::new(workers.len());
    let start = OnceLock::new();
    // Relaxed: the flag publishes nothing else.
    let exhausted = AtomicBool::new(false);
    let laps = in_threads(workers, |worker| {
        gate.wait();
        let start = *start.get_or_init(Instant::now);
        let mut operations = 0;
        loop {
            let done = step(worker);
            operations += done;
            if done == 0 {
                exhausted.store(true, Ordering::Relaxed);
            }
            let elapsed = start.elapsed();
            if elapsed >= duration || exhausted.load(Ordering::Relaxed) {
                return (operations, elapsed);
            }
        }
    });
    let operations: usize = laps.iter().map(|lap| lap.0).sum();
    let elapsed = laps.iter().map(|lap| lap.1).max().unwrap_or(duration);
    operations as f64 / elapsed.as_secs_f64()
}

/// The times of single calls in nanoseconds, each including one reading of the clock.
#[derive(Default)]
pub struct Latencies(Vec<u32>);

impl Latencies {
    /// Times one call.
    #[inline]
    pub fn time<R>(&mut self, call: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = call();
        let nanoseconds = start.elapsed().as_nanos();
        self.0.push(nanoseconds.try_into().unwrap_or(u32::MAX));
        result
    }

    /// The time within which this share of the calls finished, if there were any.
    pub fn quantile(&mut self, share: f64) -> Option<f64> {
        let last = self.0.len().checked_sub(1)?;
        let rank = ((share * self.0.len() as f64).ceil() as usize).saturating_sub(1).min(last);
        Some((*self.0.select_nth_unstable(rank).1).into())
    }
}

impl FromIterator<Latencies> for Latencies {
    fn from_iter<I: IntoIterator<Item = Self>>(threads: I) -> Self {
        Self(threads.into_iter().flat_map(|thread| thread.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_nearest_ranks() {
        let mut latencies = Latencies((1..=1000).rev().collect());
        let quantiles = [0.5, 0.99, 0.999, 1.0].map(|share| latencies.quantile(share));
        assert_eq!(quantiles, [500.0, 990.0, 999.0, 1000.0].map(Some));
        assert_eq!(Latencies::default().quantile(0.5), None);
    }

    #[test]
    fn a_worker_that_runs_out_ends_the_race() {
        let mut budgets = [5, usize::MAX];
        race(&mut budgets, Duration::MAX, |left| {
            let step = (*left).min(1);
            *left -= step;
            step
        });
        assert_eq!(budgets[0], 0);
    }
}
