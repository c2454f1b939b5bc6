//! Sharing records with readers who may keep them for ever.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Heap;
use crate::os::Mapping;
use crate::{Location, PageId, Pin, PoolId, Share, Shareable, lock};

impl<M: Default> Heap<M> {
    /// Pins a record for the moment that it takes to [share](Self::share) it, whatever its size. No cap
    /// applies, so whoever needs the memory [waits](Self::is_returning_pages) for it.
    #[inline]
    pub fn pin_briefly(&self, reader: usize, pool: PoolId, location: Location) -> Option<Pin<'_>> {
        self.pins.pin_briefly(reader, (pool, location))
    }

    /// A counted reference to part of the record at `location`, for the thread numbered `reader`. It
    /// keeps neither the page nor the heap: when those go, the OS pages under the part stay for the
    /// share, outside the budget.
    ///
    /// `None` if the record has been retired, or if such leftovers have used up their address space.
    ///
    /// # Safety
    ///
    /// - `part` is of a record that is pinned, and was still reachable after the pin was taken.
    /// - Its count was [reset](Shareable::reset) and its bytes written before it became reachable. Neither
    ///   is written again while the record is pinned or [shared](Shareable::is_unshared).
    /// - The same part is [retired](Self::retire), once, before its page is freed or the heap dropped.
    #[inline]
    #[allow(unsafe_code)]
    pub unsafe fn share(
        &self,
        reader: usize,
        location: Location,
        part: Shareable,
    ) -> Option<Share> {
        let ticket = self.orphanage.admit(reader, location.extent().is_some())?;
        // SAFETY: the caller's promise.
        unsafe { Share::new(part, &self.orphanage, ticket) }
    }

    /// Ends the sharing of part of the record at `location`. The shares that exist stay valid.
    #[inline]
    pub fn retire(&self, pool: PoolId, location: Location, part: Shareable) {
        part.retire(&self.orphanage, || {
            let (page, words) = (self.pool(pool).page_of(location), part.words.as_ptr_range());
            let mapping = &self.region(pool, page.class()).mapping;
            self.orphanage.add(words.start.addr()..words.end.addr(), page, mapping);
        });
    }

    /// Frees an unpinned page, as an orphan if any of its records is still shared.
    pub(super) fn orphan(&self, id: PageId) {
        let (mapping, bytes) = self.memory_of(id);
        // From the moment of adoption, another thread may find the page vacated.
        self.page(id).resident.store(0, Relaxed);
        if self.orphanage.adopt(id, mapping, bytes.clone(), true) {
            self.budget.refund(bytes.len());
        } else {
            self.page(id).resident.store(bytes.len() as u32, Relaxed);
            let mut free = lock(&self.free);
            self.budget.unclaim(bytes.len());
            self.add_free(&mut free, id);
        }
    }

    /// Takes back the slots of a few orphans that are gone, and says whether there were any.
    #[inline]
    pub(super) fn reuse_vacated(&self) -> bool {
        self.orphanage.has_vacated() && self.list_vacated()
    }

    #[cold]
    fn list_vacated(&self) -> bool {
        let vacated = self.orphanage.take_vacated();
        let any = !vacated.is_empty();
        for (id, bytes) in vacated {
            let mut free = lock(&self.free);
            if id.class() == PageId::CARVED {
                free.arenas[id.pool().index()].add_vacant(bytes);
            }
            self.add_free(&mut free, id);
        }
        any
    }
}

impl<M> Heap<M> {
    /// The resident bytes of a page, within its mapping.
    pub(super) fn memory_of(&self, id: PageId) -> (&Mapping, Range<usize>) {
        let region = self.pools[id.pool().index()].region(id.class()).expect("the page is mapped");
        let page = region.pages.get(id.slot()).expect("the page was opened by this heap");
        let is_carved = id.class() == PageId::CARVED;
        let start = if is_carved { page.start() } else { id.slot() * region.stride };
        (&region.mapping, start..start + page.bytes())
    }
}
