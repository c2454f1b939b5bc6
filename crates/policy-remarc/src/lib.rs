//! An eviction policy for caches whose queues are FIFOs of pages.
//!
//! The cache stores a [`Score`] for each entry and asks [`Remarc`] where a new entry goes, which
//! queue's oldest page to sweep, and what becomes of each entry on that page.
//!
//! ```
//! use policy_remarc::{Remarc, Swept, Tally, Verdict};
//!
//! let (policy, mut tally) = (Remarc::new(), Tally::default());
//! let (queue, score) = policy.admit(&mut tally, &[], 7, 100);
//! let unread = Swept { hash: 7, bytes: 100, queue, score, may_keep: true, wanted_elsewhere: false };
//! assert_eq!(policy.verdict(&mut tally, &[], unread), Verdict::Evict);
//! ```

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What the policy remembers of a resident entry, in six bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Score(u8);

impl Score {
    /// How many low bits of [`bits`](Self::bits) can be set.
    pub const BITS: u32 = 6;

    /// The score held in the low six bits of `bits`.
    #[inline]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits & ((1 << Self::BITS) - 1))
    }

    /// The score as a number under 64.
    #[inline]
    pub const fn bits(self) -> u8 {
        self.0
    }
}

/// A FIFO of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Entries that have yet to prove themselves.
    Probation,
    /// Entries that were used again.
    Main,
}

impl Queue {
    /// The number of queues.
    pub const COUNT: usize = 2;
    /// Every queue, in the order of [`index`](Self::index).
    pub const ALL: [Self; Self::COUNT] = [Self::Probation, Self::Main];

    /// The queue's position in arrays of [`COUNT`](Self::COUNT) items.
    #[inline]
    pub const fn index(self) -> usize {
        self as usize
    }
}

/// A live entry on a page that is being swept.
#[derive(Clone, Copy, Debug)]
pub struct Swept {
    /// The key's hash.
    pub hash: u64,
    /// The memory that the entry takes.
    pub bytes: usize,
    /// The queue that the page came from.
    pub queue: Queue,
    /// The entry's current score.
    pub score: Score,
    /// False once the sweep may copy no more, which forces an eviction.
    pub may_keep: bool,
    /// Whether the entry's readers are mostly on another node.
    pub wanted_elsewhere: bool,
}

/// What becomes of a swept entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Copy it to this queue's open page, with this score.
    Keep(Queue, Score),
    /// As `Keep`, on the node that wants it.
    Migrate(Queue, Score),
    /// Drop it.
    Evict,
}

/// How full the cache is.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// The bytes in each queue, by [`Queue::index`].
    pub bytes: [usize; Queue::COUNT],
    /// The live entries in all queues.
    pub entries: usize,
}

/// One writer's counts since it last called [`Remarc::settle`].
#[derive(Debug, Default)]
pub struct Tally {
    admitted: u64,
}

/// The policy's shared state: one for a whole cache.
#[derive(Debug, Default)]
pub struct Remarc {
    admitted: AtomicU64,
}

impl Remarc {
    /// A policy that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many words of ghosts suit a cache of `entries` entries.
    pub const fn ghost_words(entries: usize) -> usize {
        entries.div_ceil(4)
    }

    /// The word that `admit` and `verdict` touch for `hash`, to prefetch.
    #[inline]
    pub fn ghost_line(ghosts: &[AtomicU64], hash: u64) -> Option<&AtomicU64> {
        ghosts.get(((u128::from(hash) * ghosts.len() as u128) >> 64) as usize)
    }

    /// The score of an entry after a read or an overwrite.
    #[inline]
    pub fn on_hit(&self, score: Score) -> Score {
        Score(score.0 + u8::from(score.0 < 3))
    }

    /// Where a new key goes, and its first score.
    #[inline]
    pub fn admit(
        &self,
        tally: &mut Tally,
        ghosts: &[AtomicU64],
        hash: u64,
        bytes: usize,
    ) -> (Queue, Score) {
        tally.admitted += bytes as u64;
        let word = Self::ghost_line(ghosts, hash).map_or(0, |word| word.load(Relaxed));
        let returned = (0..4).any(|slot| (word >> (16 * slot)) as u16 == hash as u16 | 1);
        (if returned { Queue::Main } else { Queue::Probation }, Score(0))
    }

    /// Decides the fate of a swept entry, and leaves a ghost if it is evicted.
    #[inline]
    pub fn verdict(&self, _tally: &mut Tally, ghosts: &[AtomicU64], entry: Swept) -> Verdict {
        if entry.may_keep && entry.score.0 > 0 {
            let keep = if entry.wanted_elsewhere { Verdict::Migrate } else { Verdict::Keep };
            return keep(Queue::Main, Score(entry.score.0 - 1));
        }
        if let Some(word) = Self::ghost_line(ghosts, entry.hash) {
            word.store(word.load(Relaxed) << 16 | u64::from(entry.hash as u16 | 1), Relaxed);
        }
        Verdict::Evict
    }

    /// Folds a writer's counts into the shared state. Call it once a page.
    pub fn settle(&self, tally: &mut Tally) {
        self.admitted.fetch_add(std::mem::take(&mut tally.admitted), Relaxed);
    }

    /// The queue whose oldest page is swept next. If it has no full page, sweep another.
    pub fn victim(&self, occupancy: Occupancy) -> Queue {
        let [probation, main] = occupancy.bytes;
        if probation >= main / 9 { Queue::Probation } else { Queue::Main }
    }
}
