//! Learns how long new keys wait for their first use, and so the least that probation must hold.
//!
//! The lap ratio follows a slope, and sees nothing of keys that are all used some way beyond
//! probation's end. So first uses are counted by age, from scores within the lap and from scouts
//! beyond it, and every length of lap is tried against the price of the room.
//!
//! The clock here is the bytes of keys without a ghost, in capacities. An age is then the share of
//! the cache that probation needs to wait it out, however many keys are missing and coming back.

use crate::score::{FRESH_STAMPS, State};
use crate::scout::{Probation, Roster, Scouts};
use crate::tally::{Census, Flow, Tally};
use crate::{Occupancy, Queue};

pub(crate) const BANDS: usize = 9;
/// The ages at which the bands start, and the last one ends.
const EDGES: [f64; BANDS + 1] = [0.0, 0.06, 0.13, 0.2, 0.28, 0.37, 0.48, 0.6, 0.74, 0.9];
/// The longest lap that probation can earn.
pub(crate) const HORIZON: f64 = EDGES[BANDS];
/// A lap is taken to be at least this long, even while probation is empty.
const SHORTEST_LAP: f64 = 0.01;
/// A hit may pass for a burst up to the age of this many reviews, which are at least an epoch apart.
const BURST_REVIEWS: f64 = 2.0;
/// The time in which evidence fades to 1/e...
const USE_MEMORY: f64 = 1.25;
/// ...unless it is from scouts, and uses of unknown age go on that could be the same ones.
const LONG_MEMORY: f64 = 20.0;
/// The price of the whole cache, in hits for each admission, when ghosts set no higher one.
const LEAST_PRICE: f64 = 0.2;
/// The share of the price that is asked while the main queue has no hits...
const IDLE_PRICE: f64 = 0.4;
/// ...rising to all of it when this share of its entries has one on each lap.
const BUSY_HIT_RATE: f64 = 0.2;
/// The share of the entries whose sweeps make that rate fade to 1/e.
const HIT_RATE_MEMORY: f64 = 0.2;
/// The standard deviations that are taken off the scouts' evidence. There is less to lose while the main
/// queue has no hits.
const CAUTION: f64 = 1.5;
const IDLE_CAUTION: f64 = 0.5;
/// The price for each return of a main queue's victim in a turnover. Deeper cuts cost more than the first.
const RETURN_PRICE: f64 = 1.25;
/// The least share of admissions that moves the clock, which would stand still in a loop. Keys that are
/// each missed once and written again give this share.
const LEAST_NEW: f64 = 0.5;
/// If this share of a cache's first entries were used, its new keys are presumed to be used late...
const USED_FIRST_FILL: f64 = 0.7;
/// ...in this band, and as strongly as if this share of the entries had been seen to.
const PRESUMED_BAND: usize = 7;
const PRESUMED_USES: f64 = 0.5;
/// The share of the entries by which the first fill is judged.
const FIRST_FILL_SAMPLE: f64 = 0.0625;

/// How far `flow` moves the clock.
fn elapsed(flow: &Flow, full: Occupancy) -> f64 {
    let new = flow.new_keys as f64 / flow.admitted().max(1) as f64;
    flow.admitted_bytes as f64 * new.max(LEAST_NEW) / full.total_bytes()
}

/// The first uses at the ages of one band, in fading counts.
#[derive(Clone, Copy, Debug, Default)]
struct Band {
    /// Read from scores.
    seen: f64,
    /// Estimated from scouts, with the variance of the estimate.
    scouted: f64,
    variance: f64,
}

/// The keys admitted, and what is known of their first laps, in fading counts.
#[derive(Debug, Default)]
struct Arrivals {
    admitted: f64,
    bytes: f64,
    /// New keys, less those that a sweep found unused or with the age of a hit. The rest were removed,
    /// or hit after a burst.
    unexplained: f64,
    bursts: f64,
}

/// The entries that arrived before the first eviction and have been swept, and those that were used.
#[derive(Debug, Default)]
struct FirstFill {
    swept: f64,
    used: f64,
}

#[derive(Debug)]
pub(crate) struct Reuse {
    now: f64,
    /// When each stamp was last current.
    stamped: [f64; FRESH_STAMPS],
    bands: [Band; BANDS],
    arrivals: Arrivals,
    scouts: Scouts,
    /// The share of the main queue's entries that are hit on a lap.
    main_hit_rate: f64,
    least_probation: f64,
    /// `None` once it has been judged.
    first_fill: Option<FirstFill>,
}

impl Reuse {
    pub(crate) fn new() -> Self {
        let (stamped, bands, arrivals) = Default::default();
        let scouts = Scouts::new();
        Self {
            now: 0.0,
            stamped,
            bands,
            arrivals,
            scouts,
            main_hit_rate: 1.0,
            least_probation: 0.0,
            first_fill: Some(FirstFill::default()),
        }
    }

    /// The share of the cache that probation has earned.
    pub(crate) fn least_probation(&self) -> f64 {
        self.least_probation
    }

    /// The band that a fresh entry is in, by stamp.
    pub(crate) fn bands_by_stamp(&self) -> [u8; FRESH_STAMPS] {
        let starts = &EDGES[1..BANDS];
        self.stamped
            .map(|then| starts.iter().filter(|&&start| self.now - then > start).count() as u8)
    }

    /// Moves the clock, and notes the start of `new_epoch` if there is one.
    pub(crate) fn advance(&mut self, flow: &Flow, full: Occupancy, new_epoch: Option<u8>) {
        self.now += elapsed(flow, full);
        if let Some(epoch) = new_epoch {
            self.stamped[usize::from(epoch) % FRESH_STAMPS] = self.now;
        }
    }

    /// `return_rate` is how often in a turnover a victim of the main queue is asked for.
    pub(crate) fn review(
        &mut self,
        tally: &Tally,
        full: Occupancy,
        return_rate: f64,
        roster: &Roster,
    ) {
        let (elapsed, entries) = (elapsed(&tally.flow, full), full.entries as f64);
        self.count_arrivals(&tally.flow, (-elapsed / USE_MEMORY).exp());
        let (swept, second_visits) = self.study_probation(&tally.census);
        self.study_main(&tally.census, entries);

        let share = full.probation_share().max(SHORTEST_LAP);
        // Keys on a second visit take room in probation, and do not move the clock.
        let lap = share * (swept - second_visits + 1.0) / (swept + 1.0);
        let Arrivals { admitted, bytes, .. } = self.arrivals;
        let room = entries.max(full.total_bytes() * admitted / bytes.max(admitted));
        self.fade_scouted(elapsed, lap);
        self.hear_scouts(roster, Probation { elapsed, lap, share, room, swept });

        let busy = (self.main_hit_rate / BUSY_HIT_RATE).min(1.0);
        let price =
            LEAST_PRICE.max(return_rate * RETURN_PRICE) * (IDLE_PRICE + busy * (1.0 - IDLE_PRICE));
        let caution = IDLE_CAUTION + busy * (CAUTION - IDLE_CAUTION);
        self.least_probation = self.best_lap(price * admitted, caution);
    }

    fn count_arrivals(&mut self, flow: &Flow, fade: f64) {
        let arrivals = &mut self.arrivals;
        arrivals.admitted = arrivals.admitted * fade + flow.admitted() as f64;
        arrivals.bytes = arrivals.bytes * fade + flow.admitted_bytes as f64;
        arrivals.unexplained = arrivals.unexplained * fade + flow.new_keys as f64;
        arrivals.bursts *= fade;
        self.bands.iter_mut().for_each(|band| band.seen *= fade);
    }

    /// Counts the first uses, and returns the entries swept and those that left on a second visit.
    fn study_probation(&mut self, census: &Census) -> (f64, f64) {
        let (mut swept, mut second_visits) = (0.0, 0.0);
        for (state, count) in census.of(Queue::Probation) {
            swept += count;
            match state {
                State::Burst { .. } => self.arrivals.bursts += count,
                State::Reused { band } => self.bands[usize::from(band)].seen += count,
                State::Resting { .. } => second_visits += count,
                _ => {}
            }
            if state.is_new() {
                self.arrivals.unexplained -= count;
            }
        }
        (swept, second_visits)
    }

    /// The ages of hits are no use here: stamps wrap within a lap, and the first fill has no clock.
    fn study_main(&mut self, census: &Census, entries: f64) {
        let (mut swept, mut hit, mut new, mut reused) = (0.0, 0.0, 0.0, 0.0);
        for (state, count) in census.of(Queue::Main) {
            swept += count;
            match state {
                State::Rescued { .. } | State::Hit { .. } => hit += count,
                State::Reused { .. } => reused += count,
                _ => {}
            }
            if state.is_new() {
                new += count;
            }
        }
        self.arrivals.unexplained -= new;
        let past = HIT_RATE_MEMORY * entries;
        self.main_hit_rate = (self.main_hit_rate * past + hit) / (past + swept);

        if let Some(fill) = &mut self.first_fill {
            (fill.swept, fill.used) = (fill.swept + new, fill.used + reused);
        }
        if let Some(fill) = self.first_fill.take_if(|fill| fill.swept > FIRST_FILL_SAMPLE * entries)
            && fill.used > USED_FIRST_FILL * fill.swept
        {
            self.bands[PRESUMED_BAND].seen += PRESUMED_USES * entries;
        }
    }

    /// A scout was used at some time in the lap after its last report.
    fn hear_scouts(&mut self, roster: &Roster, probation: Probation) {
        self.scouts.review(roster, probation, HORIZON, |from, weight| {
            let to = HORIZON.min(from + probation.lap);
            for (band, edges) in self.bands.iter_mut().zip(EDGES.windows(2)) {
                let part = (edges[1].min(to) - edges[0].max(from)).max(0.0) / (to - from);
                band.scouted += part * weight;
                band.variance += part * weight * weight;
            }
        });
    }

    /// Once the lap covers what scouts found, no scout finds it again, and only plain hits have an age.
    /// So their evidence stands for as long as other uses could account for it.
    fn fade_scouted(&mut self, elapsed: f64, lap: f64) {
        let mut unexplained = self.arrivals.unexplained.max(0.0);
        let mut bursts = self.arrivals.bursts;
        for (index, band) in
            self.bands.iter_mut().enumerate().filter(|(_, band)| band.scouted > 0.0)
        {
            let mut doubted = band.scouted;
            let sources =
                [(&mut bursts, EDGES[index] < BURST_REVIEWS * elapsed), (&mut unexplained, true)];
            for (uses, _) in sources.into_iter().filter(|&(_, fits)| fits && EDGES[index] < lap) {
                let explained = uses.min(doubted);
                *uses -= explained;
                doubted -= explained;
            }
            let fade = (-elapsed * (doubted / band.scouted / USE_MEMORY + 1.0 / LONG_MEMORY)).exp();
            band.scouted *= fade;
            band.variance *= fade * fade;
        }
    }

    /// The lap whose hits most exceed its cost, or zero. Room grows dearer as the main queue shrinks.
    fn best_lap(&self, price: f64, caution: f64) -> f64 {
        let (mut hits, mut variance, mut best) = (0.0, 0.0, (0.0, 0.0));
        for (band, &lap) in self.bands.iter().zip(&EDGES[1..]) {
            hits += band.seen + band.scouted;
            variance += band.variance;
            let gain = hits - caution * f64::sqrt(variance) - price * lap / (1.0 - lap / 2.0);
            if gain > best.0 {
                best = (gain, lap);
            }
        }
        best.1
    }
}
