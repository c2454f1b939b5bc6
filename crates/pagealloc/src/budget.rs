//! The ledger of resident bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::os::os_page_bytes;

/// The budget cannot cover a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the memory budget cannot cover {bytes} more bytes")]
pub struct NoRoom {
    /// The size of the request.
    pub bytes: usize,
}

/// Whether a request may use the budget's reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// It may not, but to reuse a spare page that is somewhat larger than it asked for.
    Ordinary,
    /// It may, because the memory is needed in order to free more.
    Reclaiming,
}

/// A limit on resident bytes, shared by any number of heaps and arrays.
///
/// Resident memory is either *in use* or *spare*: freed, but kept from the system because reusing
/// it costs no page fault. The counters guard no data, so every access is relaxed.
#[derive(Debug)]
pub struct Budget {
    /// Readers load this, so it lies apart from the counts that writers change.
    limit: CachePadded<AtomicUsize>,
    reserve: AtomicUsize,
    floor: AtomicUsize,
    in_use: AtomicUsize,
    resident: AtomicUsize,
}

fn add_within(counter: &AtomicUsize, bytes: usize, limit: usize) -> Result<(), NoRoom> {
    if bytes == 0 {
        return Ok(());
    }
    counter
        .fetch_update(Relaxed, Relaxed, |now| now.checked_add(bytes).filter(|&sum| sum <= limit))
        .map(drop)
        .map_err(|_| NoRoom { bytes })
}

impl Budget {
    /// A budget of `limit` bytes with no reserve.
    pub fn new(limit: usize) -> Arc<Self> {
        let (limit, zero) = (AtomicUsize::new(limit).into(), || AtomicUsize::new(0));
        Arc::new(Self { limit, reserve: zero(), floor: zero(), in_use: zero(), resident: zero() })
    }

    /// The most that may be resident.
    #[inline]
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// Changes the limit. Lowering it frees nothing: requests fail until enough is given back.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    /// Keeps `bytes` of the limit for [`Priority::Reclaiming`].
    pub fn set_reserve(&self, bytes: usize) {
        self.reserve.store(bytes, Relaxed);
    }

    /// What was last [set aside](Self::set_reserve).
    pub fn reserve(&self) -> usize {
        self.reserve.load(Relaxed)
    }

    /// Keeps this much of the reserve for [`Heap::hand_over`](crate::Heap::hand_over) alone.
    pub fn set_floor(&self, bytes: usize) {
        self.floor.store(bytes, Relaxed);
    }

    /// What was last [kept](Self::set_floor).
    pub fn floor(&self) -> usize {
        self.floor.load(Relaxed)
    }

    /// The bytes in use.
    #[inline]
    pub fn in_use(&self) -> usize {
        self.in_use.load(Relaxed)
    }

    /// The bytes in use or spare: an upper bound on what the system holds for this budget.
    pub fn resident(&self) -> usize {
        self.resident.load(Relaxed)
    }

    /// What ordinary requests could have, if spare memory were released for them.
    #[inline]
    pub fn available(&self) -> usize {
        self.ceiling(Priority::Ordinary).saturating_sub(self.in_use())
    }

    /// Charges memory that the caller allocates elsewhere.
    pub fn charge(&self, bytes: usize) -> Result<(), NoRoom> {
        self.claim(bytes, Priority::Ordinary)?;
        self.commit_claimed(bytes)
    }

    /// Charges memory that is never refunded. It may use the reserve, but for the last OS page.
    pub(crate) fn charge_for_good(&self, bytes: usize) -> Result<(), NoRoom> {
        self.claim_leaving(bytes, Priority::Ordinary, os_page_bytes())?;
        self.commit_claimed(bytes)
    }

    fn commit_claimed(&self, bytes: usize) -> Result<(), NoRoom> {
        self.commit(bytes).inspect_err(|_| self.unclaim(bytes))
    }

    /// Takes back a [`charge`](Self::charge).
    pub fn refund(&self, bytes: usize) {
        self.uncommit(bytes);
        self.unclaim(bytes);
    }

    #[inline]
    fn ceiling(&self, priority: Priority) -> usize {
        match priority {
            Priority::Ordinary => self.limit().saturating_sub(self.reserve.load(Relaxed)),
            Priority::Reclaiming => self.limit().saturating_sub(self.floor.load(Relaxed)),
        }
    }

    /// Keeps room from other requests, without making anything resident.
    pub fn claim(&self, bytes: usize, priority: Priority) -> Result<(), NoRoom> {
        add_within(&self.in_use, bytes, self.ceiling(priority))
    }

    /// As [`claim`](Self::claim), but the request need leave no more than `kept` bytes free.
    pub(crate) fn claim_leaving(
        &self,
        bytes: usize,
        priority: Priority,
        kept: usize,
    ) -> Result<(), NoRoom> {
        add_within(
            &self.in_use,
            bytes,
            self.ceiling(priority).max(self.limit().saturating_sub(kept)),
        )
    }

    /// Takes back a [`claim`](Self::claim).
    pub fn unclaim(&self, bytes: usize) {
        let before = self.in_use.fetch_sub(bytes, Relaxed);
        debug_assert!(before >= bytes, "more was unclaimed than claimed");
    }

    /// Counts memory that is about to become resident.
    pub(crate) fn commit(&self, bytes: usize) -> Result<(), NoRoom> {
        add_within(&self.resident, bytes, self.limit())
    }

    pub(crate) fn uncommit(&self, bytes: usize) {
        let before = self.resident.fetch_sub(bytes, Relaxed);
        debug_assert!(before >= bytes, "more was uncommitted than committed");
    }
}
