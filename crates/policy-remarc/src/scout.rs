//! Scouts: a few of probation's victims, which stay for more laps to show what a longer lap would gain.
//!
//! Ghosts show that only if a key is written again after its miss, and a lost token never is. A
//! scout reports at each sweep that finds it unused. One that fails to report was hit or removed, and
//! removal counts as use, since that is how a value is taken. Expiry looks the same.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use crate::Queue;
use crate::ghost::GhostOrigin;

/// The most scouts at a time.
const SLOTS: usize = u64::BITS as usize;
/// A key may be a scout if these bits of its hash are clear. Neither ghosts nor loops use them.
const CANDIDATE: u64 = 0x1f << 24;
const CANDIDATE_SHARE: f64 = 1.0 / (1 << CANDIDATE.count_ones()) as f64;
/// The scouts sent in a turnover, if all of its keys leave probation unused.
const SCOUTS_A_TURNOVER: f64 = 32.0;
/// A scout is copied on each lap. They are sent sparingly enough for this many copies for each victim.
const MOST_COPIES: f64 = 0.08;
/// The weight of each scout in the mean of their last ages.
const LIFETIME_WEIGHT: f64 = 0.3;
/// A scout is overdue after this many laps, and this share of the cache for the pages still open.
const OVERDUE_LAPS: f64 = 1.25;
const OVERDUE_SLACK: f64 = 0.02;

/// The tag of a slot whose scout will not report again, through no use. Scouts' tags are odd.
const DISMISSED: u16 = 2;

/// A key's slot and tag.
#[inline(always)]
fn place(hash: u64) -> (usize, u16) {
    ((hash >> 29) as usize % SLOTS, (hash >> 34) as u16 | 1)
}

/// What sweeps see of the scouts.
#[derive(Debug)]
pub(crate) struct Roster {
    /// Part of each scout's hash, or zero for a free slot.
    tags: [AtomicU16; SLOTS],
    /// A bit for each slot whose scout has reported since the last review.
    reported: AtomicU64,
    /// The share of candidates to send, in units of 2^-16.
    quota: AtomicU32,
}

impl Roster {
    pub(crate) fn new() -> Self {
        Self { tags: [0; SLOTS].map(AtomicU16::new), reported: 0.into(), quota: 0.into() }
    }

    #[inline(always)]
    pub(crate) fn is_candidate(hash: u64) -> bool {
        hash & CANDIDATE == 0
    }

    /// Discounts a key's absence from probation, if the key is a scout.
    pub(crate) fn dismiss(&self, hash: u64) {
        let (slot, tag) = place(hash);
        if Self::is_candidate(hash) && self.tags[slot].load(Relaxed) == tag {
            self.tags[slot].store(DISMISSED, Relaxed);
        }
    }

    /// Whether a candidate that would be evicted from `origin` stays in probation as a scout.
    #[inline(always)]
    pub(crate) fn retains(&self, hash: u64, origin: GhostOrigin) -> bool {
        let (slot, tag) = place(hash);
        let is_in_quota = || u32::from((hash >> 35) as u16) < self.quota.load(Relaxed);
        match (origin, self.tags[slot].load(Relaxed)) {
            (GhostOrigin::ProbationFirst, 0) if is_in_quota() => {
                self.tags[slot].store(tag, Relaxed)
            }
            // A cache may ask twice about one entry, so this can still be its first lap.
            (_, holder) if holder == tag && origin.queue() == Queue::Probation => {}
            _ => return false,
        }
        self.reported.fetch_or(1 << slot, Relaxed);
        true
    }
}

/// Probation at the time of a review. Times are those of [`Reuse`](crate::reuse::Reuse).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probation {
    /// The time since the last review.
    pub(crate) elapsed: f64,
    pub(crate) lap: f64,
    /// Its share of the cache.
    pub(crate) share: f64,
    /// The entries that would fill the cache.
    pub(crate) room: f64,
    /// Its entries that were swept since the last review.
    pub(crate) swept: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Scout {
    age: f32,
    reported_age: f32,
    /// How many victims the scout stands for.
    weight: f32,
    /// How many more entries may be swept before the scout must have reported again.
    patience: f32,
}

/// What reviews know of the scouts.
#[derive(Debug)]
pub(crate) struct Scouts {
    scouts: [Scout; SLOTS],
    /// A bit for each slot in use.
    out: u64,
    /// The share of victims that are sent if their slot is free.
    rate: f64,
    /// The age at which scouts have lately ended.
    lifetime: f64,
}

impl Scouts {
    pub(crate) fn new() -> Self {
        Self { scouts: [Scout::default(); SLOTS], out: 0, rate: CANDIDATE_SHARE, lifetime: 1.0 }
    }

    /// Takes the reports, recalls scouts older than `horizon`, and calls `used` with the last reported age
    /// and the weight of each that was used.
    pub(crate) fn review(
        &mut self,
        roster: &Roster,
        probation: Probation,
        horizon: f64,
        mut used: impl FnMut(f64, f64),
    ) {
        let Probation { elapsed, lap, share, room, swept } = probation;
        let patience = (share * OVERDUE_LAPS + OVERDUE_SLACK) * room + 2.0;
        let free = f64::from(self.out.count_zeros().max(1)) / SLOTS as f64;
        let reported = roster.reported.swap(0, Relaxed);
        let mut slots = self.out | reported;
        while slots != 0 {
            let (slot, bit) = (slots.trailing_zeros() as usize, slots & slots.wrapping_neg());
            slots ^= bit;
            let scout = &mut self.scouts[slot];
            scout.age += elapsed as f32;
            scout.patience -= swept as f32;
            if self.out & bit == 0 {
                (scout.age, scout.weight) = (lap as f32, (self.rate * free).recip() as f32);
                self.out |= bit;
            }
            if reported & bit != 0 {
                (scout.reported_age, scout.patience) = (scout.age, patience as f32);
            }
            let (is_overdue, age) = (scout.patience < 0.0, f64::from(scout.reported_age));
            if is_overdue && roster.tags[slot].load(Relaxed) != DISMISSED {
                used(age, scout.weight.into());
            }
            if is_overdue || age >= horizon {
                self.lifetime += LIFETIME_WEIGHT * (age - self.lifetime);
                self.out ^= bit;
                roster.tags[slot].store(0, Relaxed);
            }
        }
        self.rate = (SCOUTS_A_TURNOVER / room)
            .min(MOST_COPIES * share / self.lifetime)
            .min(CANDIDATE_SHARE);
        roster.quota.store((self.rate / CANDIDATE_SHARE * 65536.0).ceil() as u32, Relaxed);
    }
}
