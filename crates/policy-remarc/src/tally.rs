//! What writers count, and the policy learns from.

use crate::Queue;
use crate::score::{SCORES, STATES, Score, State};

/// One writer's counts since it last called [`Remarc::settle`](crate::Remarc::settle).
#[derive(Debug, Default)]
pub struct Tally {
    pub(crate) flow: Flow,
    pub(crate) census: Census,
    /// The admissions that have been handed over since the census was.
    census_lag: u64,
    /// Whether a sweep has counted anything since then.
    has_swept: bool,
}

/// A census is large, so a writer that settles often hands it over only after this many admissions.
const CENSUS_LAG: u64 = 16;

impl Tally {
    /// Moves the counts to `total`. The `flow` has been taken out already.
    pub(crate) fn hand_over(&mut self, flow: &Flow, total: &mut Self) {
        total.flow.add(flow);
        self.census_lag += flow.admitted();
        self.has_swept |= flow.kept || flow.evicted != [0; Queue::COUNT];
        // A tally without admissions may be one sweep's, and never be settled again.
        if self.has_swept && (self.census_lag >= CENSUS_LAG || self.census_lag == 0) {
            total.census.take_from(&mut self.census);
            (self.census_lag, self.has_swept) = (0, false);
        }
    }
}

/// The keys that came and went.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flow {
    /// The admissions of keys without a ghost.
    pub(crate) new_keys: u64,
    /// The admissions of keys with one, by the queue that they left: late ones, and near misses.
    pub(crate) returns: [[u64; 2]; Queue::COUNT],
    pub(crate) admitted_bytes: u64,
    pub(crate) evicted: [u64; Queue::COUNT],
    /// Whether any swept entry was worth keeping.
    pub(crate) kept: bool,
}

impl Flow {
    pub(crate) fn admitted(&self) -> u64 {
        self.new_keys + self.returns.as_flattened().iter().sum::<u64>()
    }

    pub(crate) fn near_misses(&self, queue: Queue) -> u64 {
        self.returns[queue.index()][1]
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.new_keys += other.new_keys;
        self.admitted_bytes = self.admitted_bytes.wrapping_add(other.admitted_bytes);
        self.kept |= other.kept;
        for queue in 0..Queue::COUNT {
            self.evicted[queue] += other.evicted[queue];
            self.returns[queue][0] += other.returns[queue][0];
            self.returns[queue][1] += other.returns[queue][1];
        }
    }
}

/// The swept entries, by queue and score. Sweeps are the only sight that the policy has of hits.
#[derive(Debug)]
pub(crate) struct Census([[u32; SCORES]; Queue::COUNT]);

impl Default for Census {
    fn default() -> Self {
        Self([[0; SCORES]; Queue::COUNT])
    }
}

impl Census {
    #[inline(always)]
    pub(crate) fn add(&mut self, queue: Queue, score: Score, entries: u32) {
        let count = &mut self.0[queue.index()][score.index()];
        *count = count.wrapping_add(entries);
    }

    /// Moves the counts of `other` here.
    fn take_from(&mut self, other: &mut Self) {
        for (sum, count) in self.0.as_flattened_mut().iter_mut().zip(other.0.as_flattened_mut()) {
            *sum = sum.wrapping_add(std::mem::take(count));
        }
    }

    /// The states in which entries of `queue` were found, and how many in each.
    pub(crate) fn of(&self, queue: Queue) -> impl Iterator<Item = (State, f64)> {
        let counts = STATES.iter().zip(&self.0[queue.index()]);
        counts.filter(|&(_, &count)| count > 0).map(|(&state, &count)| (state, f64::from(count)))
    }
}
