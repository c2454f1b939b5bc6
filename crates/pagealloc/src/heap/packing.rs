//! Moving records between pages when the budget has no room for a second copy of any.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Heap;
use crate::primitive::fence;
use crate::{Error, Location, OpenPage, PageId, PoolId, Priority, lock};

impl<M: Default> Heap<M> {
    /// The most that [`hand_over`](Self::hand_over) can put on one page.
    pub fn longest_page(&self) -> usize {
        self.geometry.stride
    }

    /// Opens a page that needs none of the budget, for [`hand_over`](Self::hand_over) to lengthen.
    pub fn open_empty(&self, pool: PoolId) -> Result<OpenPage, Error> {
        Ok(self.begin(self.open_slot(pool, PageId::SHARED, (0, 0), Priority::Ordinary)?))
    }

    /// Seals a page from [`open_empty`](Self::open_empty) with no OS page unused. Free the emptied pages
    /// first: some of their memory may be needed, so that the next such page needs none.
    pub fn seal_packed(&self, open: OpenPage) -> PageId {
        let id = self.seal_untrimmed(open);
        self.fit(id);
        let region = self.region(id.pool(), PageId::SHARED);
        // Without the room, the next page can only have a slot that was freed.
        let _ = self.with_spares(|| self.prepare(region, PageId::SHARED, *lock(&region.fresh)));
        id
    }

    /// Allocates `bytes` from `target` with the memory of all that lies past `offset` on the sealed
    /// page `source`, which then ends there. Neither is an extent.
    ///
    /// A record that moves from the one place to the other needs at most one OS page beyond that,
    /// which may be the budget's [floor](crate::Budget::set_floor). Without it this does nothing.
    /// Otherwise it first calls `vacate`, which must leave no record past `offset` reachable or pinned.
    pub fn hand_over(
        &self,
        (source, offset): (PageId, usize),
        (target, bytes): (&mut OpenPage, usize),
        vacate: impl FnOnce(),
    ) -> Option<Location> {
        assert!(
            !source.is_extent() && !target.id.is_extent() && offset < self.page(source).filled()
        );
        let (left, wanted) = (self.whole_units(offset), self.whole_units(target.filled + bytes));
        let freed = self.page(source).bytes() - left;
        let added = (wanted <= self.longest_page()).then(|| wanted.saturating_sub(target.bytes))?;
        let lacking = added.saturating_sub(freed);
        self.budget.claim_leaving(lacking, Priority::Reclaiming, 0).ok()?;
        self.with_spares(|| Ok(self.budget.commit(lacking)?))
            .inspect_err(|_| self.budget.unclaim(lacking))
            .ok()?;
        vacate();
        self.page(source).filled.store(offset as u32, Relaxed);
        self.shorten(source, left);
        self.budget.refund(freed.saturating_sub(added));
        if added > 0 {
            self.lengthen_committed(target.id, wanted);
            target.bytes = wanted;
        }
        target.bump(bytes)
    }

    /// Returns what follows the first `bytes` of a page in use to the system, or leaves that to the
    /// shares of its records. The budget is not told.
    fn shorten(&self, id: PageId, bytes: usize) {
        let (mapping, memory) = self.memory_of(id);
        let end = memory.start + bytes..memory.end;
        if end.is_empty() {
            return;
        }
        self.renew(id);
        // As in `free`.
        fence(Release);
        self.page(id).resident.store(bytes as u32, Relaxed);
        if self.orphanage.is_empty() || !self.orphanage.adopt(id, mapping, end.clone(), false) {
            mapping.release(end);
        }
    }
}
