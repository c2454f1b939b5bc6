//! Pinning records, within a limit on the memory that pins keep from reuse.
//!
//! Pins may hold two shares of the budget, each a sixteenth. One is divided among the first slots, so
//! that a *light* pin writes only its own slot. Other pins add their page's weight to a common count.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use super::Heap;
use crate::primitive::AtomicU64;
use crate::{Location, Page, PageId, Pin, Pins, PoolId};

/// At least this many slots can hold light pins.
const LIGHT_SLOTS: usize = 4;

/// While this exists, no pin lasts but those taken before: see [`Heap::bar_pins`].
#[derive(Debug)]
pub struct PinBar<'a>(&'a AtomicU64);

impl Drop for PinBar<'_> {
    fn drop(&mut self) {
        // Pairs with the swap in `bar_pins`.
        self.0.store(0, SeqCst);
    }
}

impl<M: Default> Heap<M> {
    /// Pins a record for the thread numbered `reader`: see [`Pins`]. This fails rather than let pins
    /// hold more than an eighth of the budget.
    #[inline]
    pub fn pin(&self, reader: usize, pool: PoolId, location: Location) -> Option<Pin<'_>> {
        let (share, stride, slots) = (self.pin_share(), self.geometry.stride, self.pins.slots());
        let light = (share >> slots.trailing_zeros()).max(stride.min(share / LIGHT_SLOTS));
        let slot = reader & (slots - 1);
        let is_light = (slot + 1) * light <= share
            && ((location.extent().is_none() && stride <= light)
                || self.weigh(pool, location)? <= light);
        let pin = match is_light.then(|| self.pins.pin_at(slot, (pool, location))).flatten() {
            Some(pin) => pin,
            None => self.pin_weighed(reader, (pool, location), share)?,
        };
        // The share is read again after the pin's fence: either this sees a lower limit, or the
        // `pinned_bytes` that follows `limit_pins` sees the pin.
        (self.pin_share() >= share).then_some(pin)
    }

    #[inline(never)]
    fn pin_weighed(
        &self,
        reader: usize,
        record @ (pool, location): (PoolId, Location),
        share: usize,
    ) -> Option<Pin<'_>> {
        self.pins.pin(reader, record, self.weigh(pool, location)?, share)
    }

    /// The memory of a record's page. A stale location's page may never have been opened.
    #[inline(never)]
    fn weigh(&self, pool: PoolId, location: Location) -> Option<usize> {
        let pool = self.pool(pool);
        pool.page(pool.page_of(location)).map(Page::bytes)
    }

    #[inline]
    fn pin_share(&self) -> usize {
        // Pairs with the store in `limit_pins`, so a lifted limit shows the budget that replaced it.
        let limit = self.pin_limit.load(SeqCst) as usize;
        // Pairs with the swap in `bar_pins`.
        if self.pin_bars.load(SeqCst) == 0 { limit.min(self.budget.limit()) / 16 } else { 0 }
    }

    /// Refuses every [`pin`](Self::pin) that a later call of [`is_lent`](Self::is_lent) on this thread
    /// would not see. `None` if another thread has barred them.
    pub fn bar_pins(&self) -> Option<PinBar<'_>> {
        // Pairs with the load in `pin_share`.
        (self.pin_bars.swap(1, SeqCst) == 0).then(|| PinBar(&self.pin_bars))
    }

    /// Caps new pins as if the budget's limit were at most `limit`. `usize::MAX` lifts the cap.
    ///
    /// Every pin either obeys the cap or is counted by a later call of
    /// [`pinned_bytes`](Self::pinned_bytes) on this thread.
    pub fn limit_pins(&self, limit: usize) {
        // Pairs with the load in `pin_share`.
        self.pin_limit.store(limit as u64, SeqCst);
    }

    /// Whether any record on a page is pinned. Make the records that matter unreachable first.
    pub fn is_pinned(&self, id: PageId) -> bool {
        self.pins.any(|pool, location| self.pool(pool).page_of(location) == id)
    }

    /// As [`is_pinned`](Self::is_pinned), but brief pins do not count.
    pub fn is_lent(&self, id: PageId) -> bool {
        self.pins.lasting().any(|(pool, location)| self.pool(pool).page_of(location) == id)
    }

    /// The memory of the distinct pages that pins hold now, whether in use or freed. Brief pins do not count.
    pub fn pinned_bytes(&self) -> usize {
        let pages: BTreeSet<_> =
            self.pins.lasting().map(|(pool, location)| self.pool(pool).page_of(location)).collect();
        // A reader may have pinned a stale location, whose page was never opened.
        pages.into_iter().filter_map(|id| self.pool(id.pool()).page(id)).map(Page::bytes).sum()
    }

    /// The pins, to ask whether a record may be rewritten.
    #[inline]
    pub fn pins(&self) -> &Pins {
        &self.pins
    }
}
