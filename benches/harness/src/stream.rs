//! Seeded streams of key numbers and requests.

use furrballs_peers::{KeyId, Operation, Request};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Distribution;
use rand_distr::weighted::WeightedAliasIndex;
use serde::{Deserialize, Serialize};

/// Key numbers under Zipf's law, in which key `k` has weight `1 / (k + 1)^skew`.
///
/// Ranks within 1/128 of each other share one weight. That keeps the table in the processor's
/// first cache and a draw at a few nanoseconds, so that preparing a run takes less than the run.
#[derive(Clone)]
pub struct Zipf {
    /// The first key of each band, then the number of keys.
    starts: Vec<u32>,
    bands: WeightedAliasIndex<f32>,
    random: SmallRng,
}

impl Zipf {
    /// An endless stream over `0..keys`, uniform if `skew` is zero.
    ///
    /// # Panics
    /// If there are no keys or `skew` is not finite.
    pub fn new(keys: u32, skew: f64, seed: u64) -> Self {
        let width = |start: u32| if skew == 0.0 { keys } else { (start / 128).max(1) };
        let next = |&start: &u32| (start < keys).then(|| (start + width(start)).min(keys));
        let starts: Vec<u32> = std::iter::successors(Some(0), next).collect();
        let weights = starts.windows(2).map(|band| {
            let middle = f64::from(band[0] + band[1] + 1) / 2.0;
            (f64::from(band[1] - band[0]) * middle.powf(-skew)) as f32
        });
        let bands = WeightedAliasIndex::new(weights.collect()).expect("some key has weight");
        Self { starts, bands, random: SmallRng::seed_from_u64(seed) }
    }

    /// The next key number.
    #[inline]
    pub fn draw(&mut self) -> u32 {
        let band = if self.starts.len() == 2 { 0 } else { self.bands.sample(&mut self.random) };
        let (start, end) = (self.starts[band], self.starts[band + 1]);
        start + ((u64::from(self.random.random::<u32>()) * u64::from(end - start)) >> 32) as u32
    }
}

/// The key at `position` in an order of `0..keys` that is unrelated to popularity.
///
/// Loading by rank would put the hot entries side by side in memory, as no real service does.
pub fn scattered(position: u32, keys: u32) -> u32 {
    // A prime above every key count, so the multiplication is a permutation.
    const PRIME: u64 = 2_654_435_761;
    (u64::from(position) * PRIME % u64::from(keys)) as u32
}

/// The shares of requests that are not plain reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mix {
    /// Inserts and overwrites.
    pub writes: f64,
    /// Removals.
    pub removes: f64,
    /// Look-ups of keys that are never stored.
    pub absent: f64,
}

impl Mix {
    /// An endless stream of requests for `keys` keys.
    pub fn requests(self, keys: u32, skew: f64, seed: u64) -> impl Iterator<Item = Request> + Send {
        let mut zipf = Zipf::new(keys, skew, seed);
        let limits =
            [self.writes, self.writes + self.removes, self.writes + self.removes + self.absent]
                .map(|share| (share * 2f64.powi(32)) as u64);
        std::iter::repeat_with(move || {
            let number = zipf.draw();
            let dice = u64::from(zipf.random.random::<u32>());
            let passed = limits.iter().filter(|&&limit| dice >= limit).count();
            let operation =
                [Operation::Write, Operation::Remove, Operation::Probe, Operation::Read][passed];
            let offset = if operation == Operation::Probe { keys } else { 0 };
            Request::new(operation, KeyId::new(number + offset))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_zipfs_law() {
        const KEYS: u32 = 100_000;
        const DRAWS: usize = 400_000;
        for skew in [0.0, 0.6, 0.99, 1.3] {
            let mass = |keys: u32| (1..=keys).map(|rank| f64::from(rank).powf(-skew)).sum::<f64>();
            let mut zipf = Zipf::new(KEYS, skew, 1);
            let draws: Vec<u32> = (0..DRAWS).map(|_| zipf.draw()).collect();
            assert!(draws.iter().all(|&key| key < KEYS));
            for top in [1, 10, 1000, 30_000] {
                let seen = draws.iter().filter(|&&key| key < top).count() as f64 / DRAWS as f64;
                assert!((seen - mass(top) / mass(KEYS)).abs() < 0.004, "skew {skew}, top {top}");
            }
        }
    }

    #[test]
    fn scattering_is_a_permutation() {
        for keys in [1, 2, 1000, 4096] {
            let mut order: Vec<u32> = (0..keys).map(|position| scattered(position, keys)).collect();
            order.sort_unstable();
            assert!(order.into_iter().eq(0..keys));
        }
    }

    #[test]
    fn a_mix_has_its_shares() {
        let mix = Mix { writes: 0.1, removes: 0.2, absent: 0.3 };
        let mut counts = [0.0f64; 4];
        mix.requests(100, 0.9, 7)
            .take(100_000)
            .for_each(|request| counts[request.operation() as usize] += 1e-5);
        for (seen, wanted) in counts.into_iter().zip([0.4, 0.3, 0.1, 0.2]) {
            assert!((seen - wanted).abs() < 0.01, "{counts:?}");
        }
    }
}
