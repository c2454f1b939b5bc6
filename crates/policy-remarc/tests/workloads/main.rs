//! The policy adapts by itself: whole workloads on a model cache, beside exact LRU and ARC.

mod frequency;
mod later;
mod model;
mod recency;

use model::{Call, ENTRIES, Outcome, Request, compare};

/// A number of entries, from a share of the cache's room.
fn room(share: f64) -> u64 {
    (share * ENTRIES as f64) as u64
}

/// Close to Zipf's law over `rooms` times as many keys as fit.
fn zipf(exponent: f64, rooms: f64, seed: u64) -> impl Iterator<Item = u64> {
    let (mut rng, power) = (fastrand::Rng::with_seed(seed), 1.0 - exponent);
    let top = (room(rooms) as f64).powf(power);
    std::iter::repeat_with(move || (1.0 + rng.f64() * (top - 1.0)).powf(1.0 / power) as u64)
}

fn skewed(seed: u64) -> impl Iterator<Item = u64> {
    zipf(0.9, 10.0, seed)
}

/// Skewed loads of keys that no workload uses.
fn other_traffic(seed: u64) -> impl Iterator<Item = Request> {
    skewed(seed).map(|key| (Call::Load, !key))
}

fn loads(keys: impl IntoIterator<Item = u64>) -> Vec<Request> {
    keys.into_iter().map(|key| (Call::Load, key)).collect()
}

fn after_other_traffic(requests: &[Request]) -> Outcome {
    compare(&other_traffic(1).take(20_000).collect::<Vec<_>>(), requests)
}

impl Outcome {
    /// Remarc misses at most `points` more of the reads than the better of LRU and ARC.
    #[track_caller]
    fn assert_within(self, points: f64, case: impl std::fmt::Debug) {
        println!("{case:?}: {self:.1?}");
        assert!(self.remarc <= self.lru.min(self.arc) + points, "{case:?}: {self:.1?}");
    }

    /// Remarc avoids at least `percent` of LRU's misses.
    #[track_caller]
    fn assert_avoids(self, percent: f64) {
        let avoided = 100.0 * (1.0 - self.remarc / self.lru);
        println!("{avoided:.1}%: {self:.1?}");
        assert!(avoided >= percent, "{avoided:.1}% of LRU's misses avoided, wanted {percent}%");
    }
}
