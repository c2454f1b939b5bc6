//! The life of a page: opened, filled, sealed, freed, and reused or returned to the system.

mod arena;
mod carve;
mod packing;
mod pinning;
mod sharing;
mod slots;
mod spares;
#[cfg(all(test, not(loom)))]
mod tests;

use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use topology::NodeId;

use self::arena::Arena;
pub use self::pinning::PinBar;
use self::slots::FreeLists;
use crate::geometry::{Geometry, MAX_LIMIT, MAX_RECORD};
use crate::orphanage::Orphanage;
use crate::os::{HUGE_PAGE, whole_os_pages};
use crate::pool::Region;
use crate::primitive::{AtomicU64, fence};
use crate::{
    Budget, Error, Generation, OpenPage, Page, PageId, Pins, Pool, PoolId, Priority, WORD, lock,
};

/// The free slots and memory. Every writer needs this lock, so its holder makes no system call and
/// touches no page.
struct Free {
    lists: Box<[[FreeLists; PageId::CLASSES]]>,
    /// By pool. It is empty until the first extent is opened.
    arenas: Vec<Arena>,
    /// The carved extents that were freed last, newest last. Their memory is spare but not yet back in
    /// its arena, so that an extent of the same size can have it while the processor still caches it.
    recent: Vec<PageId>,
    /// Pages that were freed while pinned. There are no more of these than pins.
    parked: Vec<PageId>,
    /// Counts the *transfers* begun. In a transfer a thread holds spare memory that is on no list,
    /// until it has used that memory, listed it or returned it to the system.
    transfers_begun: usize,
}

/// Pages on one or more nodes, drawn from one budget. `M` is the user's notes on each page.
///
/// Records of up to [`max_shared`](Self::max_shared) bytes share pages, whose size follows the
/// budget. A larger one gets an *extent*: a page of its own, charged by the OS page. Those under 2 MiB
/// are carved from one arena. A larger one, or one that finds no gap there, gets a slot in the address
/// space of its size class, so fragmentation never refuses what the budget allows. Freed memory stays
/// resident until the budget is needed elsewhere.
pub struct Heap<M> {
    pools: Box<[Arc<Pool<M>>]>,
    geometry: Geometry,
    pins: Pins,
    /// The last limit seen, above the base-2 logarithm of its page size in the low byte.
    page_for_limit: AtomicUsize,
    /// Set by `limit_pins`.
    pin_limit: AtomicU64,
    /// One while a `PinBar` exists.
    pin_bars: AtomicU64,
    budget: Arc<Budget>,
    orphanage: Arc<Orphanage>,
    /// Apart from the fields that readers load.
    free: CachePadded<Mutex<Free>>,
    /// Equals `Free::transfers_begun` while all spare memory is on a list.
    transfers_ended: AtomicUsize,
    /// Held while a class is mapped, so that it is mapped and charged for once.
    mapping: Mutex<()>,
    /// Mirrors `Free::parked`, to spare the usual calls its lock.
    has_parked: AtomicBool,
    /// See `exchanged_bytes`.
    exchanged: AtomicUsize,
    /// The bytes of freed pages that are on no list while the orphanage is asked about them.
    leaving: AtomicUsize,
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
        let geometry = Geometry::new(budget.limit(), max_limit, nodes.len());
        let pools = (nodes.iter().enumerate())
            .map(|(index, &node)| Pool::new(PoolId::new(index), &geometry, node).map(Arc::new))
            .collect::<Result<Box<[_]>, _>>()?;
        let pins = Pins::new(readers.min((budget.limit() >> 18).max(2)));
        let orphanage = Orphanage::new(geometry.allowance());
        let lists: Box<[_]> = vec![[FreeLists::default(); PageId::CLASSES]; nodes.len()].into();
        let regions: usize =
            pools.iter().flat_map(|pool| pool.region(PageId::SHARED)).map(Region::overhead).sum();
        let bookkeeping = pools.len() * size_of::<Pool<M>>()
            + size_of_val(&*lists)
            + regions
            + orphanage.bytes()
            + pins.slots() * 128;
        budget.charge(bookkeeping)?;
        let (arenas, recent, parked) = Default::default();
        let free = Mutex::new(Free { lists, arenas, recent, parked, transfers_begun: 0 }).into();
        let (transfers_ended, generations, bookkeeping) = (0.into(), 0.into(), bookkeeping.into());
        let pin_limit = AtomicU64::new(u64::MAX);
        Ok(Self {
            pools,
            geometry,
            pins,
            page_for_limit: 0.into(),
            pin_limit,
            pin_bars: AtomicU64::new(0),
            budget,
            orphanage,
            free,
            transfers_ended,
            mapping: Mutex::new(()),
            has_parked: false.into(),
            exchanged: 0.into(),
            leaving: 0.into(),
            generations,
            bookkeeping,
        })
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
    #[inline]
    pub fn page_bytes(&self) -> usize {
        let (limit, mut known) = (self.budget.limit(), self.page_for_limit.load(Relaxed));
        if known >> u8::BITS != limit || known == 0 {
            let bytes = self.geometry.page_bytes(limit).max(self.granule());
            known = limit << u8::BITS | bytes.ilog2() as usize;
            self.page_for_limit.store(known, Relaxed);
        }
        1 << known as u8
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
        let mut page = self.whole_units(bytes).max(self.page_bytes());
        // Records tend to be alike, and stretching a page record by record takes a system call each time.
        let record = bytes.max(1).next_multiple_of(self.granule());
        while record > page / 16
            && page % record > page / 16
            && let longer = self.whole_units(page.next_multiple_of(record))
            && longer <= self.longest_stretch()
        {
            page = longer;
        }
        page
    }

    fn whole_units(&self, bytes: usize) -> usize {
        whole_os_pages(bytes.next_multiple_of(self.granule()))
    }

    /// Opens a page with room for a first record of `bytes`.
    pub fn open(&self, pool: PoolId, bytes: usize, priority: Priority) -> Result<OpenPage, Error> {
        within(bytes, MAX_RECORD, "bytes in a record")?;
        self.reuse_vacated();
        if self.has_parked.load(Relaxed) {
            self.unpark();
        }
        let (wanted, class) = (self.cost_of_opening(bytes), self.geometry.class_of(bytes));
        // Extents from 2 MiB up get slots, whose alignment lets the system use whole huge pages.
        let is_carved = class != PageId::SHARED && wanted < HUGE_PAGE;
        // Mapped first, so that the caller frees nothing for a page that the system will refuse.
        self.map(pool, if is_carved { PageId::CARVED } else { class })?;
        self.budget.claim(wanted, priority)?;
        let carved = if is_carved { self.carve(pool, wanted) } else { Ok(None) };
        let class = if is_carved { class.max(PageId::CARVED + 1) } else { class };
        let id = carved
            .and_then(|id| {
                id.map_or_else(|| self.open_slot(pool, class, (bytes, wanted), priority), Ok)
            })
            .inspect_err(|_| self.budget.unclaim(wanted))?;
        Ok(self.begin(id))
    }

    fn begin(&self, id: PageId) -> OpenPage {
        OpenPage {
            id,
            generation: self.renew(id),
            start: self.pool(id.pool()).start(id),
            granule_shift: self.geometry.granule_shift,
            filled: 0,
            bytes: self.page(id).bytes(),
        }
    }

    /// Begins another use of a page whose records stay, before the room of any dead one is reused.
    pub fn renew(&self, id: PageId) -> Generation {
        let generation = self.generations.fetch_add(1, Relaxed).wrapping_add(1).max(1);
        // Pairs with the acquire in `Page::generation`.
        self.page(id).generation.store(generation, Release);
        Generation::from_bits(generation)
    }

    /// Lengthens a page so that a record of `bytes` fits, if sealing it now would waste more than a
    /// sixteenth and it is not too long already. Says whether the record now fits.
    pub fn stretch(&self, page: &mut OpenPage, bytes: usize, priority: Priority) -> bool {
        let wanted = self.whole_units(page.filled + bytes.min(MAX_RECORD));
        let stretched = wanted > page.bytes
            && page.remaining() > page.bytes / 16
            && !page.id.is_extent()
            && wanted <= self.longest_stretch()
            && self.budget.claim(wanted - page.bytes, priority).is_ok()
            && (self.lengthen(page.id, wanted))
                .inspect_err(|_| self.budget.unclaim(wanted - page.bytes))
                .is_ok();
        if stretched {
            page.bytes = wanted;
        }
        bytes <= page.remaining()
    }

    fn longest_stretch(&self) -> usize {
        self.geometry.stride.min(self.budget.limit() / 32)
    }

    /// Ends allocation from a page. If more than an eighth is unused, that goes back to the budget.
    pub fn seal(&self, open: OpenPage) -> PageId {
        let id = self.seal_untrimmed(open);
        let (bytes, filled) = (self.page(id).bytes(), self.page(id).filled());
        if bytes - filled > bytes / 8 {
            self.fit(id);
        }
        id
    }

    /// Gives the budget back the unused OS pages at the end of a sealed page.
    pub fn fit(&self, id: PageId) {
        let (bytes, needed) =
            (self.page(id).bytes(), self.whole_units(self.page(id).filled().max(1)));
        if needed < bytes {
            match id.class() {
                PageId::CARVED => self.trim_carved(&mut lock(&self.free), id, needed),
                _ => self.trim(id, needed),
            }
            self.budget.unclaim(bytes - needed);
            self.exchanged.fetch_add(bytes - needed, Relaxed);
        }
    }

    /// Ends allocation from a page, with no system call.
    pub fn seal_untrimmed(&self, open: OpenPage) -> PageId {
        let page = self.page(open.id);
        debug_assert_eq!(page.generation(), Some(open.generation), "the page was freed while open");
        page.filled.store(open.filled as u32, Relaxed);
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
        self.unpark_with(Some(id));
    }

    /// Makes freed pages available if their pins have gone.
    pub fn unpark(&self) {
        self.unpark_with(None);
    }

    fn unpark_with(&self, freed: Option<PageId>) {
        self.reuse_vacated();
        let (mut free, mut unpinned) = (lock(&self.free), Vec::new());
        free.parked.extend(freed);
        for index in (0..free.parked.len()).rev() {
            let id = free.parked[index];
            if self.is_pinned(id) {
                continue;
            }
            free.parked.swap_remove(index);
            if self.orphanage.is_empty() {
                self.budget.unclaim(self.page(id).bytes());
                self.add_freed(&mut free, id);
            } else {
                self.leaving.fetch_add(self.page(id).bytes(), Relaxed);
                unpinned.push(id);
            }
        }
        if self.has_parked.load(Relaxed) == free.parked.is_empty() {
            self.has_parked.store(!free.parked.is_empty(), Relaxed);
        }
        drop(free);
        // The orphanage makes system calls under its lock, so no writer may wait for both.
        for id in unpinned {
            let bytes = self.page(id).bytes();
            self.orphan(id);
            self.leaving.fetch_sub(bytes, Relaxed);
        }
    }

    /// The memory of the freed pages that pins were last seen to hold, or that are becoming orphans.
    pub fn parked_bytes(&self) -> usize {
        if !self.has_parked.load(Relaxed) {
            return self.leaving.load(Relaxed);
        }
        let free = lock(&self.free);
        free.parked.iter().map(|&id| self.page(id).bytes()).sum::<usize>()
            + self.leaving.load(Relaxed)
    }

    /// Whether some freed page will be back in the budget soon, whatever the users of pins do. It may
    /// take a call of [`unpark`](Self::unpark).
    pub fn is_returning_pages(&self) -> bool {
        let free = lock(&self.free);
        free.parked.iter().any(|&id| !self.is_lent(id)) || self.leaving.load(Relaxed) > 0
    }
}

impl<M> fmt::Debug for Heap<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heap")
            .field("pools", &self.pools.len())
            .field("geometry", &self.geometry)
            .field("budget", &self.budget)
            .finish_non_exhaustive()
    }
}

impl<M> Drop for Heap<M> {
    fn drop(&mut self) {
        let Free { parked, arenas, .. } = &mut *lock(&self.free);
        // A mapping that shares will keep must not keep the rest of its memory.
        let outlives = |region: &Region<M>| {
            self.orphanage.has_any(&region.mapping, 0..region.mapping.words().len() * WORD)
        };
        for (pool, arena) in self.pools.iter().zip(arenas) {
            let kept = pool.region(PageId::CARVED).filter(|region| outlives(region));
            while let Some(run) = arena.take_spare(usize::MAX) {
                self.budget.uncommit(run.len());
                kept.iter().for_each(|region| region.mapping.release_piece(run.clone()));
            }
        }
        for (index, pool) in self.pools.iter().enumerate() {
            for class in 0..PageId::CLASSES {
                let Some(region) = pool.region(class) else { continue };
                let is_kept = outlives(region);
                for (slot, page) in (0..).map_while(|slot| Some((slot, region.pages.get(slot)?))) {
                    let id = PageId::new(PoolId::new(index), class, slot);
                    self.budget.uncommit(page.bytes());
                    if page.generation().is_some() || parked.contains(&id) {
                        self.budget.unclaim(page.bytes());
                    }
                    if is_kept
                        && page.bytes() > 0
                        && let (mapping, bytes) = self.memory_of(id)
                        && !self.orphanage.adopt(id, mapping, bytes.clone(), true)
                    {
                        mapping.release_piece(bytes);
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
