//! The policy adapts by itself: whole workloads on a model cache, beside exact LRU.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU64;

use policy_arc::{Replacer, Rule};
use policy_remarc::{Occupancy, Queue, Remarc, Score, Swept, Tally, Verdict};

const ENTRIES: u64 = 3000;
const PAGE: usize = 30;

#[derive(Default)]
struct Model {
    policy: Remarc,
    tally: Tally,
    ghosts: Vec<AtomicU64>,
    scores: HashMap<u64, Score>,
    queues: [VecDeque<u64>; Queue::COUNT],
    misses: usize,
}

impl Model {
    fn request(&mut self, hash: u64) {
        if let Some(score) = self.scores.get_mut(&hash) {
            *score = self.policy.on_hit(*score);
            return;
        }
        while self.scores.len() == ENTRIES as usize {
            self.sweep();
        }
        let (queue, score) = self.policy.admit(&mut self.tally, &self.ghosts, hash, 1);
        self.store(hash, queue, score);
        self.misses += 1;
        if self.misses.is_multiple_of(PAGE) {
            self.policy.settle(&mut self.tally);
        }
    }

    fn store(&mut self, hash: u64, queue: Queue, score: Score) {
        self.queues[queue.index()].push_back(hash);
        self.scores.insert(hash, score);
    }

    fn sweep(&mut self) {
        let bytes = self.queues.each_ref().map(VecDeque::len);
        let queue = self.policy.victim(Occupancy { bytes, entries: self.scores.len() });
        for _ in 0..PAGE.min(bytes[queue.index()]) {
            let hash = self.queues[queue.index()].pop_front().unwrap();
            let score = self.scores.remove(&hash).unwrap();
            let entry =
                Swept { hash, bytes: 1, queue, score, may_keep: true, wanted_elsewhere: false };
            if let Verdict::Keep(queue, score) =
                self.policy.verdict(&mut self.tally, &self.ghosts, entry)
            {
                self.store(hash, queue, score);
            }
        }
    }
}

/// The percentage of LRU's misses on `keys` that the policy avoids, once other traffic has filled
/// the cache.
fn avoided(keys: impl IntoIterator<Item = u64>) -> f64 {
    let ghosts = (0..Remarc::ghost_words(ENTRIES as usize)).map(|_| 0.into()).collect();
    let mut model = Model { ghosts, ..Model::default() };
    let hash = |key| fastrand::Rng::with_seed(key).u64(..);
    skewed(1, 20_000).for_each(|key| model.request(hash(!key)));
    model.misses = 0;

    let (mut lru, mut lru_misses) = (Replacer::new(Rule::Lru, ENTRIES), 0);
    for key in keys {
        model.request(hash(key));
        if !lru.access(key) {
            lru.insert(key, 1).unwrap();
            lru.next_victim();
            lru_misses += 1;
        }
    }
    100.0 * (1.0 - model.misses as f64 / f64::from(lru_misses))
}

/// Close to Zipf 0.9 over ten times the capacity.
fn skewed(seed: u64, requests: usize) -> impl Iterator<Item = u64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let top = (10.0 * ENTRIES as f64).powf(0.1);
    (0..requests).map(move |_| (1.0 + rng.f64() * (top - 1.0)).powi(10) as u64)
}

#[track_caller]
fn assert_avoids(least: f64, keys: impl IntoIterator<Item = u64>) {
    let avoided = avoided(keys);
    assert!(avoided >= least, "{avoided:.1}% of LRU's misses avoided, wanted {least}%");
}

#[test]
fn frequency() {
    assert_avoids(14.0, skewed(2, 200_000));
}

#[test]
fn scans_between_skewed_requests() {
    let round = |n| skewed(n, 15_000).chain((0..2 * ENTRIES).map(move |key| n << 32 | key));
    assert_avoids(8.0, (2..12).flat_map(round));
}

#[test]
fn loops_longer_than_the_cache() {
    // The optimum avoids a share of one over the length.
    for (length, least) in [(1.3, 50.0), (2.0, 30.0), (5.0, 5.0)] {
        assert_avoids(least, (0..(length * ENTRIES as f64) as u64).cycle().take(300_000));
    }
}

/// LRU is close to the optimum here and in the next test.
#[test]
fn recency() {
    let mut rng = fastrand::Rng::with_seed(3);
    let recent = |now: u64| (1 << 20) + now / 3 - (rng.f64().ln() * -1200.0) as u64;
    assert_avoids(-6.0, (0..200_000).map(recent));
}

#[test]
fn a_working_set_that_switches() {
    assert_avoids(-5.0, (2..10).flat_map(|n| skewed(n, 30_000).map(move |key| n << 32 | key)));
}
