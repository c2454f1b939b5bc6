//! The six bits kept for each resident entry, and what a hit does to them.
//!
//! ```text
//!  0..16  Fresh    stamp: the epoch of admission, modulo 16
//! 16..32  Burst    1 to 4 hits, all on the heels of admission; stamp modulo 4
//! 32..49  Resting  rank 0 to 3; on lap 1 to 2, 3, 5 or 7 without a hit
//! 49..58  Reused   the band of ages in which the first hit came
//! 58..62  Rescued  rank 0 to 3
//! 62..64  Hit      rank 1, or above
//! ```

use crate::reuse::BANDS;

pub(crate) const FRESH_STAMPS: usize = 16;
const BURST_STAMPS: u8 = 4;
/// One hit more than this proves an entry, however soon it comes.
const BURST_HITS: u8 = 4;
pub(crate) const RANKS: usize = 4;
pub(crate) const TOP_RANK: u8 = RANKS as u8 - 1;
/// The most laps without a hit that a score can count, by rank.
pub(crate) const MAX_LAPS: [u8; RANKS] = [2, 3, 5, 7];

const FIRST_BURST: u8 = FRESH_STAMPS as u8;
/// Where each rank's `Resting` scores start, and where the last rank's end.
const FIRST_RESTING: [u8; RANKS + 1] = {
    let mut first = [FIRST_BURST + BURST_HITS * BURST_STAMPS; RANKS + 1];
    let mut rank = 0;
    while rank < RANKS {
        first[rank + 1] = first[rank] + MAX_LAPS[rank];
        rank += 1;
    }
    first
};
/// The scores that hold a stamp come first.
pub(crate) const STAMPED_SCORES: usize = FIRST_RESTING[0] as usize;
const FIRST_REUSED: u8 = FIRST_RESTING[RANKS];
const FIRST_RESCUED: u8 = FIRST_REUSED + BANDS as u8;
const FIRST_HIT: u8 = FIRST_RESCUED + RANKS as u8;
pub(crate) const SCORES: usize = 1 << Score::BITS;
const _: () = assert!((FIRST_HIT + TOP_RANK - 1) as usize == SCORES);

/// Each score, unpacked.
pub(crate) const STATES: [State; SCORES] = {
    let mut states = [State::Fresh { stamp: 0 }; SCORES];
    let mut bits = 0;
    while bits < SCORES {
        states[bits] = State::unpack(bits as u8);
        assert!(states[bits].score().0 as usize == bits);
        bits += 1;
    }
    states
};

/// What the policy remembers of a resident entry, in six bits. Every value is valid, so a cache
/// may let updates race.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Score(u8);

/// A [`Score`], unpacked. An entry's *rank* is the number of laps of the main queue on which it has
/// been hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Not hit since its admission.
    Fresh { stamp: u8 },
    /// Hit only just after its admission, which says little about later.
    Burst { hits: u8, stamp: u8 },
    /// Used again at some time, though not on this lap or the `lap - 1` before.
    Resting { rank: u8, lap: u8 },
    /// Hit on the lap of its admission, and first at an age in this band.
    Reused { band: u8 },
    /// Hit on the last lap that its rank allows.
    Rescued { rank: u8 },
    /// Hit with laps to spare. The top two ranks have the same fate, so they share a score.
    Hit { rank: u8 },
}

/// What the result of a hit depends on, besides the score.
#[derive(Debug)]
pub(crate) struct HitRules {
    pub(crate) epoch: u8,
    /// For how many epochs after admission a first hit starts a burst.
    pub(crate) burst_epochs: u8,
    /// The band of ages that a fresh entry is in, by stamp.
    pub(crate) bands: [u8; FRESH_STAMPS],
    /// The last lap that an entry of average size may rest, by rank.
    pub(crate) last_laps: [u8; RANKS],
}

impl Score {
    /// How many low bits of [`bits`](Self::bits) can be set.
    pub const BITS: u32 = 6;

    /// The score held in the low six bits of `bits`.
    #[inline]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits % SCORES as u8)
    }

    /// The score as a number under 64.
    #[inline]
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// Whether a hit would leave the score as it is.
    #[inline(always)]
    pub const fn is_saturated(self) -> bool {
        self.0 >= FIRST_REUSED
    }

    /// The score's position in arrays of [`SCORES`] items.
    #[inline(always)]
    pub(crate) const fn index(self) -> usize {
        self.0 as usize % SCORES
    }
}

impl State {
    /// The state in which an entry starts to rest.
    pub(crate) const fn rested(rank: u8) -> Self {
        Self::Resting { rank, lap: 1 }
    }

    /// Whether the entry came without a ghost, and has had no hit, a burst, or a first hit of known age.
    pub(crate) fn is_new(self) -> bool {
        matches!(self, Self::Fresh { .. } | Self::Burst { .. } | Self::Reused { .. })
    }

    const fn unpack(bits: u8) -> Self {
        if let Some(above_first) = bits.checked_sub(FIRST_HIT) {
            Self::Hit { rank: 1 + above_first }
        } else if let Some(rank) = bits.checked_sub(FIRST_RESCUED) {
            Self::Rescued { rank }
        } else if let Some(band) = bits.checked_sub(FIRST_REUSED) {
            Self::Reused { band }
        } else if bits >= FIRST_RESTING[0] {
            let mut rank = 0;
            while bits >= FIRST_RESTING[rank + 1] {
                rank += 1;
            }
            Self::Resting { rank: rank as u8, lap: 1 + bits - FIRST_RESTING[rank] }
        } else if let Some(burst) = bits.checked_sub(FIRST_BURST) {
            Self::Burst { hits: 1 + burst / BURST_STAMPS, stamp: burst % BURST_STAMPS }
        } else {
            Self::Fresh { stamp: bits }
        }
    }

    /// Packs the state. Stamps wrap, so an epoch may be given whole.
    #[inline(always)]
    pub(crate) const fn score(self) -> Score {
        Score(match self {
            Self::Fresh { stamp } => stamp % FRESH_STAMPS as u8,
            Self::Burst { hits, stamp } => {
                FIRST_BURST + (hits - 1) * BURST_STAMPS + stamp % BURST_STAMPS
            }
            Self::Resting { rank, lap } => FIRST_RESTING[rank as usize] + lap - 1,
            Self::Reused { band } => FIRST_REUSED + band,
            Self::Rescued { rank } => FIRST_RESCUED + rank,
            Self::Hit { rank } => FIRST_HIT + (rank > 1) as u8,
        })
    }

    #[inline(always)]
    pub(crate) fn after_hit(self, rules: &HitRules) -> Self {
        let epoch = rules.epoch;
        match self {
            Self::Fresh { stamp }
                if epoch.wrapping_sub(stamp) % (FRESH_STAMPS as u8) < rules.burst_epochs =>
            {
                Self::Burst { hits: 1, stamp: epoch }
            }
            Self::Fresh { stamp } => Self::Reused { band: rules.bands[usize::from(stamp)] },
            Self::Burst { hits, stamp } if hits < BURST_HITS && stamp == epoch % BURST_STAMPS => {
                Self::Burst { hits: hits + 1, stamp }
            }
            Self::Burst { .. } => Self::Rescued { rank: 0 },
            Self::Resting { rank: rank @ 1.., lap } if lap < rules.last_laps[usize::from(rank)] => {
                Self::Hit { rank }
            }
            Self::Resting { rank, .. } => Self::Rescued { rank },
            Self::Reused { .. } | Self::Rescued { .. } | Self::Hit { .. } => self,
        }
    }
}
