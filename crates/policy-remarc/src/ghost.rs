//! What is remembered of evicted keys.
//!
//! A word is a FIFO of three ghosts, the newest lowest. The high bits of a hash pick the word and
//! the low bits are the fingerprint, so 1 new key in 2,700 is mistaken for a ghost. An
//! empty word is three ghosts like any others.
//!
//! ```text
//! bit 20   19 18      13 12            0
//!     |origin|  epoch   | fingerprint  |     three times
//! ```
//!
//! Words are loaded and stored, never locked: a race loses a ghost, which is only a hint.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Queue;

const FINGERPRINT_BITS: u32 = 13;
const EPOCH_BITS: u32 = 6;
/// Epochs are counted modulo this.
pub(crate) const EPOCH_PERIOD: u8 = 1 << EPOCH_BITS;
const GHOST_BITS: u32 = FINGERPRINT_BITS + EPOCH_BITS + 2;
const FINGERPRINT: u64 = (1 << FINGERPRINT_BITS) - 1;
/// The lowest bit of each ghost in a word.
const EACH: u64 = 1 | 1 << GHOST_BITS | 1 << (2 * GHOST_BITS);

/// How far an entry had come when it was evicted. The values leave room for an epoch below them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum GhostOrigin {
    /// The entry left probation on its first visit.
    ProbationFirst,
    /// The entry left probation, and had been a ghost or a scout before.
    ProbationAgain = 1 << EPOCH_BITS,
    /// The entry left the main queue without a rank.
    MainCold = 2 << EPOCH_BITS,
    /// The entry left the main queue with a rank.
    MainHot = 3 << EPOCH_BITS,
}

impl GhostOrigin {
    /// Whether the key earns a head start by coming back.
    #[inline]
    pub(crate) fn is_proven(self) -> bool {
        matches!(self, Self::ProbationAgain | Self::MainHot)
    }

    #[inline]
    pub(crate) fn queue(self) -> Queue {
        match self {
            Self::ProbationFirst | Self::ProbationAgain => Queue::Probation,
            Self::MainCold | Self::MainHot => Queue::Main,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ghost {
    pub(crate) origin: GhostOrigin,
    /// Epochs since the eviction, modulo 64. Few ghosts last that long.
    pub(crate) age: u8,
}

#[inline]
pub(crate) fn word(ghosts: &[AtomicU64], hash: u64) -> Option<&AtomicU64> {
    ghosts.get(((u128::from(hash) * ghosts.len() as u128) >> 64) as usize)
}

#[inline]
fn fingerprint(hash: u64) -> u64 {
    hash & FINGERPRINT
}

#[inline(always)]
pub(crate) fn insert(ghosts: &[AtomicU64], hash: u64, origin: GhostOrigin, epoch: u8) {
    if let Some(word) = word(ghosts, hash) {
        debug_assert!(epoch < EPOCH_PERIOD);
        let metadata = u64::from(origin as u8 | epoch);
        let ghost = metadata << FINGERPRINT_BITS | fingerprint(hash);
        word.store(word.load(Relaxed) << GHOST_BITS | ghost, Relaxed);
    }
}

/// The newest ghost of `hash`. It stays in place; a later one will hide it.
#[inline(always)]
pub(crate) fn find(ghosts: &[AtomicU64], hash: u64, epoch: u8) -> Option<Ghost> {
    let word = word(ghosts, hash)?.load(Relaxed);
    let differences = (word ^ (fingerprint(hash) * EACH)) & (FINGERPRINT * EACH);
    // Adding all ones carries out of every fingerprint that differs.
    let matches = !(differences + FINGERPRINT * EACH) & (EACH << FINGERPRINT_BITS);
    if matches == 0 {
        return None;
    }
    let metadata = (word >> matches.trailing_zeros()) as u8;
    let origin = match metadata >> EPOCH_BITS {
        0 => GhostOrigin::ProbationFirst,
        1 => GhostOrigin::ProbationAgain,
        2 => GhostOrigin::MainCold,
        _ => GhostOrigin::MainHot,
    };
    let age = epoch.wrapping_sub(metadata) % EPOCH_PERIOD;
    Some(Ghost { origin, age })
}
