//! How much work one call may do for the cache, and how much it has done.

use pagealloc::PageId;

/// The bytes of pages that one call may sweep or copy, beyond those in proportion to its own.
pub const ALLOWANCE: usize = 1 << 20;

/// Writers sweep this many bytes for each that they append, so sweeps outrun them unless they keep
/// more than three quarters.
const PACE: usize = 4;

/// A call looks for expired entries in this many bytes for each that it needs. A cache with deadlines
/// keeps a thirty-second free, so that writers can search every page before they have to evict.
const SEARCH: usize = 40;

/// What one call has done to make room, and how far it may go.
#[derive(Debug, Default)]
pub struct Effort {
    /// The caller cannot go on until there is room.
    pub urgent: bool,
    /// Nothing but eviction is left to try.
    pub must_evict: bool,
    /// Even a single expired entry is worth a sweep.
    pub thorough: bool,
    /// The room is for a move, which is worth much copying before it is worth an eviction.
    pub thrifty: bool,
    /// The caller is a reader and there is a listener, so nothing may be removed.
    pub quiet: bool,
    /// The bytes of pages that were walked to empty them.
    pub examined: usize,
    /// The bytes of pages that were walked for expired entries.
    pub searched: usize,
    /// The bytes of entries that sweeps copied or kept.
    pub kept: usize,
    /// The bytes of pages that were packed.
    pub packed: usize,
    pub failed_compactions: usize,
    /// The bytes that the call is to free, or that it has written.
    pub needed: usize,
    /// The extent that the call has just written, which must not be evicted to pay for itself.
    pub written: Option<PageId>,
    /// The limit on entries when the request was last tried.
    pub max_entry: usize,
    /// The bytes of `needed` that are reserved in the budget. `Some` only while this call has the cache's
    /// one reservation.
    pub reserved: Option<usize>,
    /// The allocations that failed though the budget had room just afterwards.
    pub retries: usize,
    pub sealed_dirty_pages: bool,
    pub trimmed_pages: bool,
    pub seals_to_pack: usize,
    pub has_borrowed_reserve: bool,
}

impl Effort {
    pub fn urgent() -> Self {
        Self { urgent: true, ..Self::default() }
    }

    /// Whether a writer has done its share. A search goes much further while memory is short.
    #[inline]
    pub fn has_paid(&self, is_memory_short: impl FnOnce() -> bool) -> bool {
        let searched = match self.searched {
            searched @ 1.. if is_memory_short() => searched * (PACE - 1) / SEARCH,
            searched => searched,
        };
        self.examined + searched >= (PACE - 1) * self.needed
    }

    /// Without a limit, one expired entry on each page would have one call walk the whole cache.
    pub fn may_search(&self) -> bool {
        self.searched < ALLOWANCE + SEARCH * self.needed
    }

    /// Other writers may take what packing saves, which must not keep one call packing for ever.
    pub fn may_pack(&self) -> bool {
        self.packed < ALLOWANCE + 32 * self.needed
    }

    /// Without a limit, a cache in which everything is warm would be copied whole.
    pub fn may_keep(&self) -> bool {
        self.kept < ALLOWANCE + PACE * self.needed
    }
}

#[cfg(feature = "audit")]
thread_local!(static WORK: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

#[cfg(feature = "audit")]
pub fn count_work(bytes: usize) {
    WORK.set(work_done() + bytes);
}

/// The bytes of pages that the calling thread has walked so far.
#[cfg(feature = "audit")]
pub fn work_done() -> usize {
    WORK.get()
}
