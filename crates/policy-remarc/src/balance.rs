//! Learns how much longer a lap of the main queue should last than one of probation, and keeps the
//! clock by which the rest of the policy learns.
//!
//! Times are in *turnovers*: one passes when as many keys have been admitted as the cache holds.

use crate::ghost::EPOCH_PERIOD;
use crate::reuse::{HORIZON, Reuse};
use crate::score::{HitRules, Score};
use crate::scout::Roster;
use crate::tally::{Flow, Tally};
use crate::tenure::Tenure;
use crate::{Occupancy, Queue};

/// The epochs in a turnover.
pub(crate) const EPOCHS: f64 = 16.0;
/// The lap ratio before there is evidence, and its limits.
const USUAL_RATIO: f64 = 5.0;
const LEAST_RATIO: f64 = 0.25;
const MOST_RATIO: f64 = 128.0;
/// Probation's return rate before there is evidence, and the turnovers of evictions it is worth.
const USUAL_RATE: f64 = 0.01;
const USUAL_WEIGHT: f64 = 0.02;
/// The turnovers in which evidence fades to 1/e.
const MEMORY: f64 = 1.8;
/// A return is a near miss if it comes within this many of its queue's laps...
const NEAR_PROBATION_LAPS: f64 = 0.4;
const NEAR_MAIN_LAPS: f64 = 1.5;
/// ...and within this many turnovers, by when half of the ghosts are gone.
const NEAR_AT_MOST: f64 = 1.5;
/// The main queue's rate counts as at least this. Its victims may be slow to come back, so
/// probation has to earn space by its own near misses.
const LEAST_MAIN_RATE: f64 = 0.1;
/// When more than this share of the main queue's victims come straight back, it is chasing a loop.
const THRASHING: f64 = 0.7;
/// Probation is never swept below this share of the cache.
const LEAST_PROBATION: f64 = 0.01;
/// Nor below this many entries, up to this share. With fewer, a small cache could afford too few scouts.
const LEAST_PROBATION_ENTRIES: f64 = 16.0;
const SMALL_CACHE_PROBATION: f64 = 0.15;
/// Where a page is more than this share of the cache, probation is not swept until it has two. With
/// one, its newest entries would have no lap at all.
const LARGE_PAGE: f64 = 0.1;
/// Above this share, probation is long enough to wait out a longer burst.
const ROOMY_PROBATION: f64 = 0.15;
/// Probation has space to spare if the main lap that goes with it exceeds this many turnovers.
const IDLE_MAIN_LAP: f64 = 18.0;
/// New entries have outgrown the old ones if they are this much larger than the mean...
const OUTGROWN: f64 = 1.25;
/// ...and this share of the entries has left the main queue since any was worth keeping.
const EVICTED_SINCE_KEEP: f64 = 1.0 / 16.0;
/// An epoch has four reviews, or two if that many would come after fewer admissions than this.
const REVIEW_ADMISSIONS: f64 = 16.0;
/// The census is studied as an epoch starts, if there have been this many admissions to share the cost.
const CENSUS_ADMISSIONS: f64 = 48.0;
/// Probation has no space to spare until it has this much more of the cache than it has earned, and a
/// page besides. Otherwise the main queue would be swept next, with the new keys that it was just given.
const EARNED_MARGIN: f64 = 0.05;

/// How much must be published again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// The [`Params`] and the shares of the queues.
    Params,
    /// Those, and all that depends on the laps that entries may rest.
    Laps,
}

/// What admissions and verdicts need to know of the balance. It fits one atomic word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Params {
    pub(crate) epoch: u8,
    /// The greatest age, in epochs, at which each queue's ghost is a near miss.
    pub(crate) near: [u8; Queue::COUNT],
    /// Where a key without a ghost goes.
    pub(crate) queue_for_new_keys: Queue,
    /// Whether most returning keys are turned away from the main queue.
    pub(crate) thrashing: bool,
}

impl Params {
    pub(crate) fn pack(self) -> u32 {
        let [probation, main] = self.near;
        let flags = self.queue_for_new_keys as u8 | u8::from(self.thrashing) << 1;
        u32::from_le_bytes([self.epoch, probation, main, flags])
    }

    #[inline]
    pub(crate) fn unpack(word: u32) -> Self {
        let [epoch, probation, main, flags] = word.to_le_bytes();
        let queue_for_new_keys = if flags & 1 == 0 { Queue::Probation } else { Queue::Main };
        Self { epoch, near: [probation, main], queue_for_new_keys, thrashing: flags & 2 != 0 }
    }
}

/// How often one queue's victims came straight back, in fading counts.
#[derive(Debug, Default)]
struct GhostHitRate {
    near_misses: f64,
    victims: f64,
}

impl GhostHitRate {
    fn share(&self) -> f64 {
        self.near_misses / (self.victims + USUAL_WEIGHT)
    }
}

/// The large part of the balance, which a cache needs only once it evicts. The first fill says nothing
/// of how long keys wait.
#[derive(Debug)]
pub(crate) struct Study {
    /// Counts that wait for the next study of the census.
    unstudied: Tally,
    reuse: Reuse,
}

#[derive(Debug)]
pub(crate) struct Balance {
    /// Counts that wait for the next review.
    pending: Flow,
    study: Option<Box<Study>>,
    tenure: Tenure,
    /// As of the last sweep for space; `None` while the cache first fills.
    occupancy: Option<Occupancy>,
    admitted: u64,
    /// In epochs.
    clock: f64,
    ghost_hit_rates: [GhostHitRate; Queue::COUNT],
    ratio: f64,
    /// The main queue's victims since a sweep last kept anything.
    evicted_since_keep: u64,
    /// Whether the main queue is to be drained. Small entries that nobody reads would otherwise stay
    /// for many capacities of large ones, since time is counted in entries.
    outgrown: bool,
    /// The share of the cache that a writer last admitted between two settlements: about a page.
    page_share: f64,
}

impl Balance {
    pub(crate) fn new() -> Self {
        let (pending, ghost_hit_rates) = Default::default();
        Self {
            pending,
            study: None,
            tenure: Tenure::new(),
            occupancy: None,
            admitted: 0,
            clock: 0.0,
            ghost_hit_rates,
            ratio: USUAL_RATIO,
            evicted_since_keep: 0,
            outgrown: false,
            page_share: 0.0,
        }
    }

    /// Takes a writer's counts, and says what may have changed.
    pub(crate) fn absorb(
        &mut self,
        tally: &mut Tally,
        occupancy: Option<Occupancy>,
        roster: &Roster,
    ) -> Option<Change> {
        let flow = std::mem::take(&mut tally.flow);
        self.occupancy = occupancy;
        self.admitted += flow.admitted();
        self.pending.add(&flow);
        if let Some(full) = occupancy {
            let new = || Box::new(Study { unstudied: Tally::default(), reuse: Reuse::new() });
            tally.hand_over(&flow, &mut self.study.get_or_insert_with(new).unstudied);
            if flow.admitted() > 0 {
                self.page_share = flow.admitted_bytes as f64 / full.total_bytes();
            }
        }
        let entries = occupancy.map_or(self.admitted as f64, |full| full.entries as f64).max(1.0);
        let elapsed = self.pending.admitted() as f64 / entries;
        let period = (REVIEW_ADMISSIONS / entries * EPOCHS).clamp(0.25, 0.5);
        let mut change = None;
        if elapsed * EPOCHS >= period {
            let epoch = self.clock as u8;
            self.review(elapsed, entries);
            let studied = self.clock as u8 != epoch && self.study_census(roster);
            change = Some(if studied { Change::Laps } else { Change::Params });
        }
        let was_outgrown = self.outgrown;
        self.update_outgrown(&flow);
        change.or((self.outgrown != was_outgrown).then_some(Change::Params))
    }

    fn update_outgrown(&mut self, flow: &Flow) {
        self.evicted_since_keep =
            if flow.kept { 0 } else { self.evicted_since_keep + flow.evicted[Queue::Main.index()] };
        if let Some(full) = self.occupancy
            && flow.admitted() > 0
        {
            self.outgrown = self.evicted_since_keep as f64
                > EVICTED_SINCE_KEEP * full.entries as f64
                && flow.admitted_bytes as f64 / flow.admitted() as f64
                    > OUTGROWN * full.mean_bytes();
        }
    }

    /// Learns from the census if it is due, and says whether it was.
    fn study_census(&mut self, roster: &Roster) -> bool {
        let main = Queue::Main.index();
        let (returned, near) = (self.ghost_hit_rates[main].share(), self.near()[main]);
        let (Some(full), Some(study)) = (self.occupancy, &mut self.study) else { return false };
        let Study { unstudied, reuse } = &mut **study;
        if (unstudied.flow.admitted() as f64) < CENSUS_ADMISSIONS {
            return false;
        }
        let entries = full.entries as f64;
        let in_main = entries * (1.0 - full.probation_share()).max(0.1);
        self.tenure.review(&unstudied.census, entries, in_main, returned);
        reuse.review(unstudied, full, returned / window(near), roster);
        *unstudied = Tally::default();
        true
    }

    fn review(&mut self, elapsed: f64, entries: f64) {
        let (flow, epoch) = (std::mem::take(&mut self.pending), self.clock as u8);
        // At most one epoch at a time: entries admitted since the last review bear its stamp.
        self.clock = (self.clock + (elapsed * EPOCHS).min(1.0)) % f64::from(EPOCH_PERIOD);
        if let (Some(full), Some(study)) = (self.occupancy, &mut self.study) {
            study.reuse.advance(&flow, full, Some(self.clock as u8).filter(|&now| now != epoch));
        }
        let (laps, near, fade) = (self.laps(), self.near(), (-elapsed / MEMORY).exp());
        let [probation, main] = Queue::ALL.map(|queue| {
            let at = queue.index();
            let (rate, window) = (&mut self.ghost_hit_rates[at], window(near[at]));
            rate.victims = (rate.victims + flow.evicted[at] as f64 / entries) * fade;
            rate.near_misses = (rate.near_misses + flow.near_misses(queue) as f64 / entries) * fade;
            // Returns for each e-fold of age, which makes the two windows comparable.
            let exposure = rate.victims * (window / laps[at]).ln_1p();
            let usual = if queue == Queue::Main { USUAL_RATIO } else { 1.0 };
            (rate.near_misses + USUAL_WEIGHT * USUAL_RATE) / (exposure + USUAL_WEIGHT / usual)
        });
        self.ratio = (main.max(LEAST_MAIN_RATE) / probation).clamp(LEAST_RATIO, MOST_RATIO);
    }

    fn probation_share(&self) -> f64 {
        self.occupancy.map_or(0.0, Occupancy::probation_share)
    }

    /// Each queue's lap, taking nearly every admission to pass through probation.
    fn laps(&self) -> [f64; Queue::COUNT] {
        let probation = self.probation_share().max(LEAST_PROBATION);
        [probation, probation * self.ratio]
    }

    fn near(&self) -> [u8; Queue::COUNT] {
        let [probation, main] = self.laps();
        [probation * NEAR_PROBATION_LAPS, main * NEAR_MAIN_LAPS]
            .map(|window| (window.min(NEAR_AT_MOST) * EPOCHS).round() as u8)
    }

    pub(crate) fn ratio(&self) -> f64 {
        if self.outgrown { LEAST_RATIO } else { self.ratio }
    }

    /// The share of the cache below which probation is not swept.
    pub(crate) fn least_probation(&self) -> f64 {
        match self.study.as_ref().map_or(0.0, |study| study.reuse.least_probation()) {
            0.0 if self.page_share > LARGE_PAGE => (1.5 * self.page_share).min(0.5),
            0.0 => self.occupancy.map_or(LEAST_PROBATION, |full| {
                (LEAST_PROBATION_ENTRIES / full.entries as f64)
                    .clamp(LEAST_PROBATION, SMALL_CACHE_PROBATION)
            }),
            // A sweep takes a whole page, whose newest entry must have had the lap too.
            earned => (earned + self.page_share).min(HORIZON),
        }
    }

    pub(crate) fn hit_rules(&self) -> HitRules {
        let is_roomy = self.occupancy.is_none() || self.probation_share() > ROOMY_PROBATION;
        HitRules {
            epoch: self.clock as u8,
            burst_epochs: 1 + u8::from(is_roomy),
            bands: self
                .study
                .as_ref()
                .map(|study| study.reuse.bands_by_stamp())
                .unwrap_or_default(),
            last_laps: self.tenure.last_laps(),
        }
    }

    pub(crate) fn size_limits(&self) -> impl Iterator<Item = (Score, usize)> {
        self.tenure.size_limits(self.occupancy.map_or(f64::MAX, Occupancy::mean_bytes))
    }

    pub(crate) fn params(&self) -> Params {
        let spare = self.occupancy.is_none()
            || (self.laps()[Queue::Main.index()] > IDLE_MAIN_LAP
                && self.probation_share()
                    > self.least_probation() + self.page_share + EARNED_MARGIN);
        Params {
            thrashing: self.ghost_hit_rates[Queue::Main.index()].share() > THRASHING,
            epoch: self.clock as u8,
            near: self.near(),
            queue_for_new_keys: if spare { Queue::Main } else { Queue::Probation },
        }
    }
}

/// The turnovers that ghosts up to `near` epochs old have been away.
fn window(near: u8) -> f64 {
    (f64::from(near) + 0.5) / EPOCHS
}

/// The share of sweeps that go to the main queue, for its lap to last `ratio` of probation's.
pub(crate) fn main_sweeps(occupancy: Occupancy, ratio: f64, least_probation: f64) -> f64 {
    let probation = occupancy.probation_share();
    if probation < least_probation {
        return 1.0;
    }
    (1.0 - probation) / (1.0 - probation + probation * ratio)
}
