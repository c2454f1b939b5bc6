//! Extents that are carved from a pool's arena.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::Carving;
use super::{Free, Heap};
use crate::os::HUGE_PAGE;
use crate::{Error, PageId, PoolId, lock};

/// The length of `Free::recent`.
const RECENT: usize = 8;

impl<M: Default> Heap<M> {
    /// A resident extent of `bytes`, which are claimed already. `None` if the arena has no such gap.
    pub(super) fn carve(&self, pool: PoolId, bytes: usize) -> Result<Option<PageId>, Error> {
        let mut free = lock(&self.free);
        let suits = |id: &PageId| id.pool() == pool && self.page(*id).bytes() == bytes;
        if let Some(position) = free.recent.iter().rposition(suits) {
            return Ok(Some(free.recent.remove(position)));
        }
        if let Some(id) = self.carve_spare(&mut free, pool, bytes) {
            return Ok(Some(id));
        }
        self.flush_recent(&mut free);
        drop(free);

        let Some((id, _)) = self.take(pool, PageId::CARVED, 0, 0)? else { return Ok(None) };
        let mut free = lock(&self.free);
        let Some(mut carving) = free.arenas[pool.index()].carve(bytes) else {
            self.add_free(&mut free, id);
            return Ok(None);
        };
        let missing: usize = carving.holes.iter().map(Range::len).sum();
        let ahead = self.commit_ahead(&mut free, pool, &mut carving, missing);
        free.transfers_begun += 1;
        drop(free);

        if let Some(ahead) = ahead {
            self.populate(pool, &carving);
            lock(&self.free).arenas[pool.index()].add_spare(ahead);
            self.end_transfer();
        } else {
            self.end_transfer();
            if let Err(error) = self.with_spares(|| Ok(self.budget.commit(missing)?)) {
                let mut free = lock(&self.free);
                free.arenas[pool.index()].restore(carving);
                self.add_free(&mut free, id);
                return Err(error);
            }
            self.populate(pool, &carving);
        }
        self.page(id).place(carving.range.start);
        self.page(id).resident.store(bytes as u32, Relaxed);
        Ok(Some(id))
    }

    /// The usual case of [`carve`](Self::carve), which needs no new slot and no system call.
    fn carve_spare(&self, free: &mut Free, pool: PoolId, bytes: usize) -> Option<PageId> {
        let vacant = &mut free.lists[pool.index()][PageId::CARVED].vacant;
        PageId::unpack(*vacant)?;
        let (start, id) = (free.arenas[pool.index()].carve_spare(bytes)?, self.pop(vacant)?);
        self.page(id).place(start);
        self.page(id).resident.store(bytes as u32, Relaxed);
        Some(id)
    }

    /// Lists a page that has just been freed.
    pub(super) fn add_freed(&self, free: &mut Free, id: PageId) {
        if id.class() != PageId::CARVED {
            return self.add_free(free, id);
        }
        free.recent.push(id);
        if free.recent.len() > RECENT {
            let oldest = free.recent.remove(0);
            self.add_free(free, oldest);
        }
    }

    pub(super) fn flush_recent(&self, free: &mut Free) {
        while let Some(id) = free.recent.pop() {
            self.add_free(free, id);
        }
    }

    /// Past its first 2 MiB, an arena grows by whole huge pages while the budget allows. This extends
    /// a carving's last hole to the end of a huge page, commits all the holes, and returns the extension.
    fn commit_ahead(
        &self,
        free: &mut Free,
        pool: PoolId,
        Carving { range, holes }: &mut Carving,
        missing: usize,
    ) -> Option<Range<usize>> {
        let ahead = range.end..range.end.next_multiple_of(HUGE_PAGE);
        let unit = ahead.end - HUGE_PAGE;
        let last = holes.first_mut().filter(|hole| hole.end == range.end && hole.start <= unit)?;
        let commit = || self.budget.commit(missing + ahead.len()).is_ok();
        (unit > 0 && free.arenas[pool.index()].take_vacant(ahead.clone(), commit)).then(|| {
            last.end = ahead.end;
            ahead
        })
    }

    fn populate(&self, pool: PoolId, carving: &Carving) {
        let mapping = &self.region(pool, PageId::CARVED).mapping;
        carving.holes.iter().for_each(|hole| mapping.populate(hole.clone()));
    }

    /// Gives what follows the first `bytes` of a carved extent back to the arena, as spare memory.
    pub(super) fn trim_carved(&self, free: &mut Free, id: PageId, bytes: usize) {
        let (start, page) = (self.page(id).start(), self.page(id));
        let before = page.resident.swap(bytes as u32, Relaxed) as usize;
        free.arenas[id.pool().index()].add_spare(start + bytes..start + before);
    }
}
