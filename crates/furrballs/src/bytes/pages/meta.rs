//! What is known of one page without walking it: its garbage and its deadlines.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use policy_remarc::Queue;

use crate::core::clock::Time;

/// How much of a page is garbage, in thirty-seconds, rounded down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GarbageRatio(pub(super) u8);

impl GarbageRatio {
    pub const NONE: Self = Self(0);
    pub const SOME: Self = Self(1);
    pub const SIXTEENTH: Self = Self(2);
    pub const QUARTER: Self = Self(8);
    const HALF: Self = Self(16);
    pub const MOSTLY: Self = Self(24);
    pub const ALL: Self = Self(32);

    pub fn of(garbage: usize, filled: usize) -> Self {
        let level =
            Self((32 * garbage).checked_div(filled).map_or(32, |level| level.min(32) as u8));
        Self(level.0 & !(level.step() - 1))
    }

    /// From a quarter on, a page is compacted before anything is evicted, and its level says only how
    /// soon. Coarser steps then spare most of its reclassifying.
    fn step(self) -> u8 {
        match self {
            _ if self >= Self::HALF => 8,
            _ if self >= Self::QUARTER => 4,
            _ => 1,
        }
    }

    /// The least garbage that is dirtier than this.
    pub(super) fn ceiling(self, filled: usize) -> usize {
        (filled * usize::from(self.0 + self.step())).div_ceil(32)
    }
}

/// A page's accounts. The fields after `queue` change only under the lock of the page lists, or while
/// one thread has the page to itself.
#[derive(Debug, Default)]
pub struct PageMeta {
    /// The bytes of dead entries, and the spare room of live ones.
    garbage: AtomicU32,

    /// The bytes of the entries that were given a deadline before `due`, since the last survey.
    early_bytes: AtomicU32,
    queue: AtomicU8,
    /// Whether so many of the page's holes went unfilled that its next sweep should empty it.
    pub is_fragmented: AtomicBool,
    /// While the page is open, the hash of its first entry if that was staged. After that, zero unless
    /// the entry is alone.
    sole_hash: AtomicU64,
    /// No entry expires before this.
    earliest: AtomicU64,
    /// Before this, no more than [`PageMeta::tolerance`] has expired.
    due: AtomicU64,
    pub(super) ratio: AtomicU8,
    /// In its FIFO, and not being swept.
    pub(super) idle: AtomicBool,
    /// The garbage at which `ratio` is out of date.
    pub(super) garbage_ceiling: AtomicU32,

    /// The previous and next page of each chain.
    pub(super) links: [[AtomicU32; 2]; 2],
}

impl PageMeta {
    pub fn reset(&self, queue: Queue) {
        self.garbage.store(0, Relaxed);
        self.is_fragmented.store(false, Relaxed);
        self.set_sole_hash(None);
        self.clear_deadlines();
        self.garbage_ceiling.store(u32::MAX, Relaxed);
        self.set_queue(queue);
    }

    #[inline]
    pub fn queue(&self) -> Queue {
        Queue::ALL[usize::from(self.queue.load(Relaxed))]
    }

    pub fn set_queue(&self, queue: Queue) {
        self.queue.store(queue.index() as u8, Relaxed);
    }

    /// The hash of a sealed page's entry, if it is known to have only one.
    #[inline]
    pub fn sole_hash(&self) -> Option<u64> {
        Some(self.sole_hash.load(Relaxed)).filter(|&hash| hash != 0)
    }

    pub fn set_sole_hash(&self, hash: Option<u64>) {
        self.sole_hash.store(hash.unwrap_or(0), Relaxed);
    }

    pub fn garbage(&self) -> usize {
        self.garbage.load(Relaxed) as usize
    }

    /// Counts garbage, or takes some back, and says whether the page must be reclassified.
    #[inline]
    pub fn add_garbage(&self, bytes: i32) -> bool {
        // This and `garbage_after_ceiling` each write one of the two fields and then read the other, in one
        // total order, so the garbage is seen by at least one of them.
        let garbage = self.garbage.fetch_add(bytes as u32, SeqCst).wrapping_add(bytes as u32);
        garbage >= self.garbage_ceiling.load(SeqCst)
    }

    /// The expired bytes that a page of `bytes` may have before it is due: a thirty-second that its
    /// last survey allowed for, and a sixty-fourth written since. Walking the page for less would
    /// let one entry on each page send a single call through the whole cache.
    pub fn tolerance(bytes: usize) -> (usize, usize) {
        (bytes / 32, bytes / 64)
    }

    /// Counts an entry's deadline, on a page of `page_bytes`. Returns the times to lower the page's to.
    #[inline]
    pub fn add_deadline(
        &self,
        deadline: Time,
        bytes: usize,
        page_bytes: usize,
    ) -> Option<(Time, Time)> {
        if deadline >= self.due() {
            return None;
        }
        let tolerated = Self::tolerance(page_bytes).1;
        let is_tolerated = |before: u32| before as usize + bytes <= tolerated;
        if is_tolerated(self.early_bytes.load(Relaxed))
            && is_tolerated(self.early_bytes.fetch_add(bytes as u32, Relaxed))
        {
            return (deadline < self.earliest()).then_some((deadline, Time::NEVER));
        }
        Some((deadline, deadline))
    }

    #[inline]
    pub fn due(&self) -> Time {
        Time(self.due.load(Relaxed))
    }

    pub fn earliest(&self) -> Time {
        Time(self.earliest.load(Relaxed))
    }

    pub(super) fn lower_times(&self, earliest: Time, due: Time) {
        self.earliest.store(self.earliest().min(earliest).0, Relaxed);
        self.due.store(self.due().min(due).0, Relaxed);
    }

    /// The garbage, read after the ceiling was stored: see [`add_garbage`](Self::add_garbage).
    pub(super) fn garbage_after_ceiling(&self, ceiling: usize) -> usize {
        self.garbage_ceiling.store(ceiling as u32, SeqCst);
        self.garbage.load(SeqCst) as usize
    }

    /// Forgets the deadlines, for a sweep that is about to see them all.
    pub fn clear_deadlines(&self) {
        self.earliest.store(Time::NEVER.0, Relaxed);
        self.due.store(Time::NEVER.0, Relaxed);
        self.early_bytes.store(0, Relaxed);
    }
}
