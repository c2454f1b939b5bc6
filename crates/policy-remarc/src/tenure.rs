//! Learns how many laps of the main queue an entry may rest without a hit.
//!
//! The last lap that each rank is allowed should bring about as many hits as any other rank's. Where
//! keys are used for a while and then never again, the high ranks' last laps bring none, and the
//! entries that wait them out shorten everybody's lap.

use crate::Queue;
use crate::score::{MAX_LAPS, RANKS, Score, State};
use crate::tally::Census;

/// The laps that an entry of average size may rest, by rank, unless the evidence is against it.
const FULL_LAPS: [f64; RANKS] = [1.0, 2.0, 4.0, 7.0];
/// The laps in which evidence fades to 1/e.
const LAP_MEMORY: f64 = 1.0;
/// A rank is taken to be like the others until this share of the entries says otherwise.
const LIKENESS: f64 = 0.005;
/// Hit rates are compared with this added, since a long loop makes them all low for a while.
const SMALL_RATE: f64 = 0.1;
/// The victims that come straight back show what one more lap would bring, at this weight.
const RETURN_WEIGHT: f64 = 0.8;
/// A rank keeps its laps while the logarithm of its rate is within this of the others'.
const TOLERANCE: f64 = 0.55;
/// The power of the ratio of the rates by which a rank's laps change in one lap.
const PACE: f64 = 0.4;

/// The entries that were on their last lap, and those of them that were hit, in fading counts.
#[derive(Clone, Copy, Debug, Default)]
struct LastLap {
    entries: f64,
    rescued: f64,
}

#[derive(Debug)]
pub(crate) struct Tenure {
    laps: [f64; RANKS],
    last_lap: [LastLap; RANKS],
}

impl Tenure {
    pub(crate) fn new() -> Self {
        Self { laps: FULL_LAPS, last_lap: Default::default() }
    }

    pub(crate) fn last_laps(&self) -> [u8; RANKS] {
        self.laps.map(|laps| (laps + 0.5) as u8)
    }

    /// Each score with which an entry can start a lap, and the size that the entry must be under. A hit
    /// saves one miss whatever its size, so it buys every entry the same bytes times laps, and at
    /// least one lap.
    pub(crate) fn size_limits(&self, mean_bytes: f64) -> impl Iterator<Item = (Score, usize)> {
        (0..).zip(self.laps).zip(MAX_LAPS).flat_map(move |((rank, laps), max_laps)| {
            (1..max_laps + 1).map(move |lap| {
                let largest = (mean_bytes * laps / (f64::from(lap) - 0.5)) as usize;
                let limit = if lap == 1 { usize::MAX } else { largest.saturating_add(1) };
                (State::Resting { rank, lap }.score(), limit)
            })
        })
    }

    /// Learns from the sweeps of a cache of `entries`, of which `in_main` are in the main queue.
    /// `returned` is the share of its victims that came straight back.
    pub(crate) fn review(&mut self, census: &Census, entries: f64, in_main: f64, returned: f64) {
        let (last_laps, mut found, mut swept) =
            (self.last_laps(), [LastLap::default(); RANKS], 0.0);
        for (state, count) in census.of(Queue::Main) {
            swept += count;
            match state {
                State::Resting { rank, lap } if lap >= last_laps[usize::from(rank)] => {
                    found[usize::from(rank)].entries += count;
                }
                State::Rescued { rank } => {
                    found[usize::from(rank)].entries += count;
                    found[usize::from(rank)].rescued += count;
                }
                _ => {}
            }
        }
        let elapsed = swept / in_main;
        let (fade, mut all) = ((-elapsed / LAP_MEMORY).exp(), LastLap::default());
        for (sum, found) in self.last_lap.iter_mut().zip(found) {
            sum.entries = sum.entries * fade + found.entries;
            sum.rescued = sum.rescued * fade + found.rescued;
            all.entries += sum.entries;
            all.rescued += sum.rescued;
        }
        let (usual, weight) = ((all.rescued + 1.0) / (all.entries + 2.0), LIKENESS * entries);
        let rate = |rescued, entries| (rescued + weight * usual) / (entries + weight) + SMALL_RATE;
        for ((laps, full), own) in self.laps.iter_mut().zip(FULL_LAPS).zip(self.last_lap).skip(1) {
            let others = rate(all.rescued - own.rescued, all.entries - own.entries)
                .max(returned * RETURN_WEIGHT + SMALL_RATE);
            let lead = (rate(own.rescued, own.entries) / others).ln() + TOLERANCE;
            *laps = (*laps * (PACE * elapsed * lead).exp()).clamp(1.0, full);
        }
    }
}
