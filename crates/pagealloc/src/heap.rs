//! The life of a page: opened, filled, sealed, freed, and reused or returned to the system.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize, fence};
use std::sync::{Arc, Mutex};

use topology::NodeId;

use crate::geometry::{self, Geometry, MAX_LIMIT, MAX_RECORD};
use crate::os::{HUGE_PAGE, whole_os_pages};
use crate::pool::Region;
use crate::{
    Budget, Error, Generation, Location, NoRoom, OpenPage, Page, PageId, Pin, Pins, Pool, PoolId,
    Priority, lock,
};

/// The free pages of one class in one pool, as stacks linked through `Page::next`.
#[derive(Clone, Copy, Debug, Default)]
struct FreeLists {
    /// Still resident.
    spare: u32,
    /// Returned to the system.
    vacant: u32,
    /// The first slot that has never been used.
    fresh: u32,
}

#[derive(Debug)]
struct Free {
    lists: Box<[[FreeLists; PageId::CLASSES]]>,
    /// Freed while pinned. There are no more of these than pins.
    parked: Vec<PageId>,
    /// The spare pages that were ever taken. Each counts as `Heap::settled` once it has no memory to spare.
    taken: usize,
}

/// Pages on one or more nodes, drawn from one budget. `M` is the user's notes on each page.
///
/// Records of up to [`max_shared`](Self::max_shared) bytes share pages, whose size follows the
/// budget. A larger one gets an *extent*: a page of its own, charged by the OS page. Each size
/// class has its own address space, so nothing fragments and the mappings stay few.
#[derive(Debug)]
pub struct Heap<M> {
    pools: Box<[Arc<Pool<M>>]>,
    geometry: Geometry,
    pins: Pins,
    budget: Arc<Budget>,
    free: Mutex<Free>,
    settled: AtomicUsize,
    generations: AtomicU32,
    bookkeeping: AtomicUsize,
}

impl<M: Default> Heap<M> {
    /// The largest budget that a heap can address.
    pub const MAX_LIMIT: usize = MAX_LIMIT;

    /// A heap with a pool for each of `nodes`, unbound where that is `None`. The budget's limit may
    /// later rise to `max_limit`. Up to `readers` pins can be held at once, if the budget is large.
    pub fn new(
        budget: Arc<Budget>,
        max_limit: usize,
        nodes: &[Option<NodeId>],
        readers: usize,
    ) -> Result<Self, Error> {
        within(max_limit, MAX_LIMIT, "bytes in a heap")?;
        within(nodes.len(), PoolId::LIMIT, "pools in a heap")?;
        let geometry = Geometry::new(max_limit);
        let pools = (nodes.iter().enumerate())
            .map(|(index, &node)| Pool::new(PoolId::new(index), &geometry, node).map(Arc::new))
            .collect::<Result<Box<[_]>, _>>()?;
        let pins = Pins::new(readers.min(budget.limit() / 16 / geometry.stride));
        let lists: Box<[_]> = vec![[FreeLists::default(); PageId::CLASSES]; nodes.len()].into();
        let regions: usize =
            pools.iter().flat_map(|pool| pool.region(0)).map(Region::overhead).sum();
        let bookkeeping = pools.len() * size_of::<Pool<M>>()
            + size_of_val(&*lists)
            + regions
            + pins.slots() * 128;
        budget.charge(bookkeeping)?;
        let free = Mutex::new(Free { lists, parked: Vec::new(), taken: 0 });
        let (settled, generations, bookkeeping) = (0.into(), 0.into(), bookkeeping.into());
        Ok(Self { pools, geometry, pins, budget, free, settled, generations, bookkeeping })
    }

    /// The budget that the heap draws on.
    #[inline]
    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// One node's memory. Panics if the heap has no such pool.
    #[inline]
    pub fn pool(&self, pool: PoolId) -> &Arc<Pool<M>> {
        &self.pools[pool.index()]
    }

    /// The bookkeeping of a page. Panics if this heap never opened it.
    #[inline]
    pub fn page(&self, page: PageId) -> &Page<M> {
        self.pool(page.pool()).page(page).expect("the page was opened by this heap")
    }

    /// The size of an ordinary page under the current limit.
    pub fn page_bytes(&self) -> usize {
        whole_os_pages(geometry::page_bytes(self.budget.limit().min(self.geometry.max_limit)))
            .max(self.granule())
    }

    /// The largest record that shares a page.
    #[inline]
    pub fn max_shared(&self) -> usize {
        self.geometry.max_shared()
    }

    /// The alignment of records: 8 bytes, or more if 32 bits could not otherwise name them all.
    #[inline]
    pub fn granule(&self) -> usize {
        1 << self.geometry.granule_shift
    }

    /// The memory spent on bookkeeping. It follows the most pages that were ever in use.
    pub fn bookkeeping_bytes(&self) -> usize {
        self.bookkeeping.load(Relaxed)
    }

    /// The memory that [`open`](Self::open) needs for a record of `bytes`.
    pub fn cost_of_opening(&self, bytes: usize) -> usize {
        if bytes > self.max_shared() {
            return whole_os_pages(bytes.min(isize::MAX as usize));
        }
        self.whole_units(bytes).max(self.page_bytes())
    }

    fn whole_units(&self, bytes: usize) -> usize {
        whole_os_pages(bytes.next_multiple_of(self.granule()))
    }

    /// Opens a page with room for a first record of `bytes`.
    pub fn open(&self, pool: PoolId, bytes: usize, priority: Priority) -> Result<OpenPage, Error> {
        within(bytes, MAX_RECORD, "bytes in a record")?;
        self.unpark();
        let (wanted, class) = (self.cost_of_opening(bytes), self.geometry.class_of(bytes));
        // Mapped first, so that the caller frees nothing for a page that the system will refuse.
        if self.pool(pool).region(class).is_none() {
            self.with_spares(|| self.map_region(pool, class))?;
        }
        self.budget.claim(wanted, priority)?;
        let (id, was_spare) =
            self.take(pool, class).inspect_err(|_| self.budget.unclaim(wanted))?;
        let page = self.page(id);

        // Reusing a somewhat larger page as it is saves a system call now and faults later.
        let tolerated = if id.is_extent() { wanted + wanted / 16 } else { 4 * wanted };
        let as_it_is = (wanted..=tolerated).contains(&page.bytes())
            && self.budget.claim(page.bytes() - wanted, priority).is_ok();
        if !as_it_is && page.bytes() > wanted {
            self.trim(id, wanted);
        }
        if was_spare {
            self.note_settled();
        }
        if page.bytes() < wanted
            && let Err(error) = self.lengthen(id, wanted)
        {
            self.shelve(&mut lock(&self.free), id);
            self.budget.unclaim(wanted);
            return Err(error);
        }
        let generation = self.generations.fetch_add(1, Relaxed).wrapping_add(1).max(1);
        // Pairs with the acquire in `Page::generation`.
        page.generation.store(generation, Release);
        Ok(OpenPage {
            id,
            generation: Generation::from_bits(generation),
            start: self.pool(pool).start(id),
            granule_shift: self.geometry.granule_shift,
            filled: 0,
            bytes: page.bytes(),
        })
    }

    /// Lengthens a page so that a record of `bytes` fits, if sealing it now would waste more than a
    /// sixteenth and it is not too long already. Says whether the record now fits.
    pub fn stretch(&self, page: &mut OpenPage, bytes: usize, priority: Priority) -> bool {
        let wanted = self.whole_units(page.filled + bytes.min(MAX_RECORD));
        let stretched = wanted > page.bytes
            && page.remaining() > page.bytes / 16
            && !page.id.is_extent()
            && wanted <= self.geometry.stride.min(self.budget.limit() / 32)
            && self.budget.claim(wanted - page.bytes, priority).is_ok()
            && (self.lengthen(page.id, wanted))
                .inspect_err(|_| self.budget.unclaim(wanted - page.bytes))
                .is_ok();
        if stretched {
            page.bytes = wanted;
        }
        bytes <= page.remaining()
    }

    /// Ends allocation from a page. If more than an eighth is unused, that goes back to the system.
    pub fn seal(&self, open: OpenPage) -> PageId {
        let page = self.page(open.id);
        page.filled.store(open.filled as u32, Relaxed);
        let (bytes, needed) = (page.bytes(), self.whole_units(open.filled.max(1)));
        if bytes - open.filled > bytes / 8 && needed < bytes {
            self.trim(open.id, needed);
            self.budget.unclaim(bytes - needed);
        }
        open.id
    }

    /// Frees a sealed page, none of whose records can be found any more. It is not reused while a
    /// record on it is pinned. Freeing a free page does nothing.
    pub fn free(&self, id: PageId) {
        if self.page(id).generation.swap(0, Relaxed) == 0 {
            return;
        }
        // Pairs with the fence of a reader that checks the generation and has seen the page zeroed.
        fence(Release);
        lock(&self.free).parked.push(id);
        self.unpark();
    }

    /// Makes freed pages available if their pins have gone.
    pub fn unpark(&self) {
        let mut free = lock(&self.free);
        for index in (0..free.parked.len()).rev() {
            let id = free.parked[index];
            if !self.pins.any(|pool, location| self.pool(pool).page_of(location) == id) {
                free.parked.swap_remove(index);
                self.budget.unclaim(self.page(id).bytes());
                self.shelve(&mut free, id);
            }
        }
    }

    /// The memory of the freed pages that pins were last seen to hold.
    pub fn parked_bytes(&self) -> usize {
        lock(&self.free).parked.iter().map(|&id| self.page(id).bytes()).sum()
    }

    /// Pins a record for the thread numbered `reader`: see [`Pins`]. This fails rather than let pins
    /// hold more than an eighth of the budget.
    #[inline]
    pub fn pin(&self, reader: usize, pool: PoolId, location: Location) -> Option<Pin<'_>> {
        let (records, share) = (self.pool(pool), self.budget.limit() / 16);
        let light =
            location.extent().is_none() && self.geometry.stride * self.pins.slots() <= share;
        let weight = if light { 0 } else { records.page(records.page_of(location))?.bytes() };
        self.pins.pin(reader, (pool, location), weight, share)
    }

    /// The pins, to ask whether a record may be rewritten.
    #[inline]
    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    /// Returns one spare page to the system, and says whether there was one.
    pub fn release_spare(&self) -> bool {
        self.unpark();
        let mut free = lock(&self.free);
        let spare =
            free.lists.iter_mut().flatten().rev().find_map(|lists| self.pop(&mut lists.spare));
        let Some(id) = spare else { return false };
        free.taken += 1;
        drop(free);
        self.trim(id, 0);
        self.note_settled();
        self.shelve(&mut lock(&self.free), id);
        true
    }

    /// Runs an allocation from the heap's budget, at the expense of spare pages if need be. It waits
    /// for any that other threads are returning, so spare memory is never the reason that it fails.
    fn with_spares<T>(&self, mut allocate: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
        loop {
            // Pairs with the release in `note_settled`.
            let settled = self.settled.load(Acquire);
            match allocate() {
                Err(Error::NoRoom(_)) if self.release_spare() => {}
                Err(Error::NoRoom(_)) if lock(&self.free).taken != settled => {
                    std::thread::yield_now()
                }
                result => return result,
            }
        }
    }

    fn note_settled(&self) {
        // Pairs with the acquire in `with_spares`, which then sees the memory back in the budget.
        self.settled.fetch_add(1, Release);
    }

    /// Takes a free page of a class, and says whether it was a spare one, as is preferred.
    fn take(&self, pool: PoolId, class: usize) -> Result<(PageId, bool), Error> {
        let taken = self.with_spares(|| {
            let mut free = lock(&self.free);
            let lists = &mut free.lists[pool.index()][class];
            if let Some(id) = self.pop(&mut lists.spare) {
                free.taken += 1;
                return Ok(Some((id, true)));
            }
            let id = match self.pop(&mut lists.vacant) {
                None => self.take_fresh(&mut free, pool, class)?,
                vacant => vacant,
            };
            Ok(id.map(|id| (id, false)))
        })?;
        Ok(taken.ok_or(NoRoom { bytes: self.geometry.stride_of(class) })?)
    }

    /// `None` if the class has no more address space.
    fn take_fresh(
        &self,
        free: &mut Free,
        pool: PoolId,
        class: usize,
    ) -> Result<Option<PageId>, Error> {
        let region = self.pool(pool).region(class).expect("`open` mapped it");
        let slot = free.lists[pool.index()][class].fresh as usize;
        if slot == region.slots {
            return Ok(None);
        }
        self.prepare(region, slot)?;

        // Shared pages past the first few come a huge page at a time, the others as spares.
        let (start, unit) = (slot * region.stride, HUGE_PAGE / region.stride);
        let huge = class == 0
            && slot > 0
            && start.is_multiple_of(HUGE_PAGE)
            && (2..=region.slots - slot).contains(&unit)
            && self.page_bytes() == region.stride
            && (slot..slot + unit).all(|slot| self.prepare(region, slot).is_ok())
            && self.budget.commit(HUGE_PAGE).is_ok();
        if huge {
            region.mapping.populate(start..start + HUGE_PAGE);
            for spare in (slot..slot + unit).rev() {
                let id = PageId::new(pool, class, spare);
                self.page(id).resident.store(region.stride as u32, Relaxed);
                if spare != slot {
                    self.shelve(free, id);
                }
            }
        }
        free.lists[pool.index()][class].fresh += if huge { unit as u32 } else { 1 };
        Ok(Some(PageId::new(pool, class, slot)))
    }

    fn map_region(&self, pool: PoolId, class: usize) -> Result<(), Error> {
        let (pool, _only_mapper) = (self.pool(pool), lock(&self.free));
        if pool.region(class).is_none() {
            let region = Region::reserve(&self.geometry, class, pool.node)?;
            self.charge_bookkeeping(region.overhead())?;
            pool.extents[class].get_or_init(|| Box::new(region));
        }
        Ok(())
    }

    fn prepare(&self, region: &Region<M>, slot: usize) -> Result<(), NoRoom> {
        self.charge_bookkeeping(region.cost_to_prepare(slot))?;
        region.prepare(slot);
        Ok(())
    }

    fn charge_bookkeeping(&self, bytes: usize) -> Result<(), NoRoom> {
        self.budget.claim(bytes, Priority::Reclaiming)?;
        self.budget.commit(bytes).inspect_err(|_| self.budget.unclaim(bytes))?;
        self.bookkeeping.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Makes more of a page resident.
    fn lengthen(&self, id: PageId, bytes: usize) -> Result<(), Error> {
        let before = self.page(id).bytes();
        self.with_spares(|| Ok(self.budget.commit(bytes - before)?))?;
        let (region, start) = self.address_of(id);
        region.mapping.populate(start + before..start + bytes);
        self.page(id).resident.store(bytes as u32, Relaxed);
        Ok(())
    }

    fn trim(&self, id: PageId, bytes: usize) {
        let before = self.page(id).resident.swap(bytes as u32, Relaxed) as usize;
        let (region, start) = self.address_of(id);
        region.mapping.release(start + bytes..start + before);
        self.budget.uncommit(before - bytes);
    }

    fn address_of(&self, id: PageId) -> (&Region<M>, usize) {
        let region = self.pool(id.pool()).region(id.class()).expect("its pages are in use");
        (region, id.slot() * region.stride)
    }

    fn shelve(&self, free: &mut Free, id: PageId) {
        let (page, lists) = (self.page(id), &mut free.lists[id.pool().index()][id.class()]);
        let top = if page.bytes() == 0 { &mut lists.vacant } else { &mut lists.spare };
        page.next.store(std::mem::replace(top, PageId::pack(Some(id))), Relaxed);
    }

    fn pop(&self, top: &mut u32) -> Option<PageId> {
        let id = PageId::unpack(*top)?;
        *top = self.page(id).next.load(Relaxed);
        Some(id)
    }
}

impl<M> Drop for Heap<M> {
    fn drop(&mut self) {
        let parked = &lock(&self.free).parked;
        for (index, pool) in self.pools.iter().enumerate() {
            for class in 0..PageId::CLASSES {
                let Some(region) = pool.region(class) else { continue };
                for (slot, page) in (0..).map_while(|slot| Some((slot, region.page(slot)?))) {
                    let id = PageId::new(PoolId::new(index), class, slot);
                    self.budget.uncommit(page.bytes());
                    if page.generation().is_some() || parked.contains(&id) {
                        self.budget.unclaim(page.bytes());
                    }
                }
            }
        }
        self.budget.refund(self.bookkeeping.load(Relaxed));
    }
}

fn within(requested: usize, limit: usize, unit: &'static str) -> Result<(), Error> {
    if requested <= limit { Ok(()) } else { Err(Error::Limit { requested, limit, unit }) }
}
