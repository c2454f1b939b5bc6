//! The slots of each class: mapping them, taking and freeing them, and making them resident.

use std::sync::atomic::Ordering::Relaxed;

use super::arena::Arena;
use super::{Free, Heap};
use crate::os::HUGE_PAGE;
use crate::pool::Region;
use crate::{Error, NoRoom, PageId, PoolId, Priority, lock};

/// How many spare slots an extent looks at for one of about its size.
const CHOICE: usize = 8;

/// The free slots of one class in one pool, as stacks linked through `Page::link`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FreeLists {
    /// Still resident.
    pub spare: u32,
    /// With no memory.
    pub vacant: u32,
}

impl<M: Default> Heap<M> {
    /// A resident page with a slot of address space to itself, for a record of `bytes`. `wanted` bytes
    /// are claimed for the page.
    pub(super) fn open_slot(
        &self,
        pool: PoolId,
        class: usize,
        (bytes, wanted): (usize, usize),
        priority: Priority,
    ) -> Result<PageId, Error> {
        let no_slot = NoRoom { bytes: self.geometry.stride_of(class) };
        // Reclaiming must find a slot that needs no more bookkeeping, and must leave `open_empty` one.
        let ahead = match priority {
            _ if class != PageId::SHARED || wanted == 0 => 0,
            Priority::Reclaiming => 1,
            Priority::Ordinary => 2,
        };
        let mut taken = self.take(pool, class, wanted, ahead)?;
        while taken.is_none() && self.reuse_vacated() {
            taken = self.take(pool, class, wanted, ahead)?;
        }
        let (id, in_transfer) = taken.ok_or(no_slot)?;
        let page = self.page(id);
        // A page that was trimmed to fit its records is likely to fit the next ones too.
        let shortfall = self.max_shared().min(wanted / 2);
        let least = bytes.next_multiple_of(self.granule()).max(wanted - shortfall).max(1);
        if !id.is_extent() && (least..wanted).contains(&page.bytes()) {
            self.budget.unclaim(wanted - page.bytes());
            self.end_transfer();
            return Ok(id);
        }
        // Reusing a somewhat larger page as it is saves a system call now and faults later. That is
        // worth a part of the reserve, if another such page is left there.
        let tolerated = if id.is_extent() {
            wanted + wanted / 16
        } else {
            (4 * wanted).max(self.longest_stretch())
        };
        let keeps_its_size = (wanted..=tolerated).contains(&page.bytes())
            && self.budget.claim_leaving(page.bytes() - wanted, priority, page.bytes()).is_ok();
        if !keeps_its_size && page.bytes() > wanted {
            self.trim(id, wanted);
        }
        if in_transfer {
            self.end_transfer();
        }
        if page.bytes() < wanted {
            self.lengthen(id, wanted).inspect_err(|_| self.add_free(&mut lock(&self.free), id))?;
        }
        Ok(id)
    }

    /// Takes a free slot of a class for `bytes`, a spare one if possible. `None` if the class has no
    /// more. The flag says that the slot is resident, in a transfer that the caller must end.
    pub(super) fn take(
        &self,
        pool: PoolId,
        class: usize,
        bytes: usize,
        ahead: usize,
    ) -> Result<Option<(PageId, bool)>, Error> {
        self.map(pool, class)?;
        self.with_spares(|| {
            let mut free = lock(&self.free);
            let lists = &mut free.lists[pool.index()][class];
            let spare = match class {
                PageId::SHARED => self.pop(&mut lists.spare),
                _ => self.pop_nearest(&mut lists.spare, bytes),
            };
            if let Some(id) = spare {
                free.transfers_begun += 1;
                return Ok(Some((id, true)));
            }
            if let Some(id) = self.pop(&mut lists.vacant) {
                return Ok(Some((id, false)));
            }
            drop(free);
            self.take_fresh(pool, class, ahead)
        })
    }

    /// As [`take`](Self::take), for a slot that has never been used. The `ahead` slots after that one
    /// get their bookkeeping too.
    fn take_fresh(
        &self,
        pool: PoolId,
        class: usize,
        ahead: usize,
    ) -> Result<Option<(PageId, bool)>, Error> {
        let region = self.region(pool, class);
        let mut fresh = lock(&region.fresh);
        let slot = *fresh;
        if slot == region.slots {
            return Ok(None);
        }
        (slot..=slot + ahead).try_for_each(|slot| self.prepare(region, class, slot))?;

        // Past the first 2 MiB, shared pages are faulted in a huge page at a time. The caller gets
        // the first of them and the rest become spares.
        let (start, unit) = (slot * region.stride, HUGE_PAGE / region.stride);
        let huge = class == PageId::SHARED
            && slot > 0
            && start.is_multiple_of(HUGE_PAGE)
            && (2..=region.slots - slot).contains(&unit)
            && self.page_bytes() == region.stride
            && (slot..slot + unit).all(|slot| self.prepare(region, class, slot).is_ok())
            && self.commit_huge_page();
        *fresh += if huge { unit } else { 1 };
        drop(fresh);

        if huge {
            region.mapping.populate(start..start + HUGE_PAGE);
            let pages = (slot..slot + unit).map(|slot| PageId::new(pool, class, slot));
            pages
                .clone()
                .for_each(|id| self.page(id).resident.store(region.stride as u32, Relaxed));
            let mut free = lock(&self.free);
            pages.skip(1).rev().for_each(|spare| self.add_free(&mut free, spare));
        }
        Ok(Some((PageId::new(pool, class, slot), huge)))
    }

    /// Begins a transfer of a new huge page, if the budget has one to spare.
    fn commit_huge_page(&self) -> bool {
        let mut free = lock(&self.free);
        let committed = self.budget.commit(HUGE_PAGE).is_ok();
        free.transfers_begun += usize::from(committed);
        committed
    }

    /// Reserves the address space of a class, unless that has been done.
    #[inline]
    pub(super) fn map(&self, pool: PoolId, class: usize) -> Result<(), Error> {
        if self.pool(pool).region(class).is_some() { Ok(()) } else { self.map_new(pool, class) }
    }

    #[cold]
    fn map_new(&self, id: PoolId, class: usize) -> Result<(), Error> {
        let pool = self.pool(id);
        self.with_spares(|| {
            let _mapping = lock(&self.mapping);
            if pool.region(class).is_none() {
                let region = Region::reserve(&self.geometry, class, &pool.placement)?;
                let arena = if class == PageId::CARVED { Arena::OVERHEAD } else { 0 };
                self.charge_bookkeeping(region.overhead() + arena, || Ok(()))?;
                // The arena comes first: a thread that finds the region carves from it at once.
                if class == PageId::CARVED {
                    let mut free = lock(&self.free);
                    free.arenas.resize_with(self.pools.len(), Arena::default);
                    free.arenas[id.index()].add_vacant(0..self.geometry.span_of(class));
                }
                pool.extents[class].get_or_init(|| Box::new(region));
            }
            Ok(())
        })
    }

    /// Allocates a slot's bookkeeping, unless it has some. The caller holds `region.fresh`.
    pub(super) fn prepare(
        &self,
        region: &Region<M>,
        class: usize,
        slot: usize,
    ) -> Result<(), Error> {
        if slot >= region.slots || region.pages.get(slot).is_some() {
            return Ok(());
        }
        let lists = if class == PageId::CARVED { Arena::BYTES_PER_EXTENT } else { 0 };
        self.charge_bookkeeping(region.pages.cost_of_preparing(slot, lists), || {
            region.pages.prepare(slot)
        })
    }

    /// Charges for bookkeeping, if it can be allocated.
    fn charge_bookkeeping(
        &self,
        bytes: usize,
        allocate: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.budget.charge_for_good(bytes)?;
        allocate().inspect_err(|_| self.budget.refund(bytes))?;
        self.bookkeeping.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Makes more of a slot resident.
    pub(super) fn lengthen(&self, id: PageId, bytes: usize) -> Result<(), Error> {
        self.with_spares(|| Ok(self.budget.commit(bytes - self.page(id).bytes())?))?;
        self.lengthen_committed(id, bytes);
        Ok(())
    }

    /// As [`lengthen`](Self::lengthen), with memory that is committed already.
    pub(super) fn lengthen_committed(&self, id: PageId, bytes: usize) {
        let before = self.page(id).bytes();
        debug_assert!((before..=self.geometry.stride_of(id.class())).contains(&bytes));
        let (region, start) = self.address_of(id);
        region.mapping.populate(start + before..start + bytes);
        self.page(id).resident.store(bytes as u32, Relaxed);
    }

    /// Returns what follows the first `bytes` of a slot to the system.
    pub(super) fn trim(&self, id: PageId, bytes: usize) {
        let before = self.page(id).resident.swap(bytes as u32, Relaxed) as usize;
        let (region, start) = self.address_of(id);
        if bytes == 0 || id.is_extent() {
            region.mapping.release_piece(start + bytes..start + before);
        } else {
            // A split would also drop the neighbours that are resident but not yet written.
            region.mapping.release(start + bytes..start + before);
        }
        self.budget.uncommit(before - bytes);
    }

    pub(super) fn region(&self, pool: PoolId, class: usize) -> &Region<M> {
        self.pool(pool).region(class).expect("it was mapped before any slot was taken")
    }

    fn address_of(&self, id: PageId) -> (&Region<M>, usize) {
        let region = self.region(id.pool(), id.class());
        (region, id.slot() * region.stride)
    }

    /// Lists a slot as spare or vacant. A carved extent's memory goes back to its arena.
    pub(super) fn add_free(&self, free: &mut Free, id: PageId) {
        debug_assert!(self.page(id).generation().is_none(), "the page is in use");
        if id.class() == PageId::CARVED {
            self.trim_carved(free, id, 0);
        }
        let lists = &mut free.lists[id.pool().index()][id.class()];
        self.push(
            if self.page(id).bytes() == 0 { &mut lists.vacant } else { &mut lists.spare },
            id,
        );
    }

    fn push(&self, top: &mut u32, id: PageId) {
        self.page(id).link.store(std::mem::replace(top, PageId::pack(Some(id))), Relaxed);
    }

    /// Pops whichever of the first few pages is nearest to `bytes`.
    fn pop_nearest(&self, top: &mut u32, bytes: usize) -> Option<PageId> {
        let mut popped: [_; CHOICE] = std::array::from_fn(|_| self.pop(top));
        let distance = |id: &PageId| self.page(*id).bytes().abs_diff(bytes);
        let nearest = popped.iter_mut().min_by_key(|id| id.as_ref().map_or(usize::MAX, distance));
        let nearest = nearest.and_then(Option::take);
        popped.into_iter().rev().flatten().for_each(|id| self.push(top, id));
        nearest
    }

    pub(super) fn pop(&self, top: &mut u32) -> Option<PageId> {
        let id = PageId::unpack(*top)?;
        *top = self.page(id).link.load(Relaxed);
        Some(id)
    }
}
