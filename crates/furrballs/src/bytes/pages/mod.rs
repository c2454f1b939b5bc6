//! The lowest layer: pages, the lists that they wait on, and the budget that they come from.
//!
//! It knows no index, and never sweeps: when the budget is spent, it says so.

mod backlog;
mod capacity;
mod holes;
mod lane;
mod lists;
mod loans;
mod lock_pool;
mod meta;
mod packing;
mod policy;
mod ring;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use pagealloc::{Budget, Location, PageId, Pool, PoolId, WORD};
use topology::NodeId;

pub use self::backlog::Backlog;
pub use self::capacity::{Capacity, InFlightBytes};
pub use self::holes::Refill;
pub use self::lane::{Allocation, Unsealed, WriterLane};
pub use self::lists::{LockedLists, PageLists};
pub use self::loans::{PinnedValue, held_value};
pub use self::lock_pool::{Guard, LockPool};
pub use self::meta::{GarbageRatio, PageMeta};
pub use self::packing::PACKED_ENTRY;
pub use self::policy::{Ghosts, LIST_STEP, ListMemory};
pub use self::ring::{Chain, Listed};
use super::Settings;
use super::layout::{EntryRef, Header, NodeIndex};
use crate::Error;
use crate::core::clock::{Clock, Time};
use crate::core::lock;
use crate::core::policy::{Eviction, ListPolicy};

pub type Heap = pagealloc::Heap<PageMeta>;

/// One node's pages.
pub struct NodePages {
    pub lanes: LockPool<WriterLane>,
    pub sealed_bytes: CachePadded<AtomicUsize>,
}

pub struct Pages {
    pub heap: Heap,
    pub capacity: Capacity,
    pub policy: Eviction<ListMemory>,
    pub ghosts: Ghosts,
    pub by_node: Box<[Arc<NodePages>]>,
    /// Whether any entry can have a deadline.
    pub has_deadlines: AtomicBool,
    /// Whether any value has ever been shared.
    has_shared: AtomicBool,
    lists: CachePadded<Mutex<PageLists>>,
    /// No sealed page has an entry that expires before this.
    next_expiry: CachePadded<AtomicU64>,
    /// A hint that a sweeper has, or could find, something to do.
    pub sweep_wanted: CachePadded<AtomicBool>,
    /// The pages that have been opened and not swept clean.
    pub pages_in_use: CachePadded<AtomicUsize>,
    /// Goes up whenever a sealed page becomes noticeably dirtier, or comes due sooner.
    pub reclassifications: CachePadded<AtomicUsize>,
    pub in_flight: CachePadded<InFlightBytes>,
    /// The budget that comes back when listeners return: held extents, and their writers' reservations.
    pub held: Backlog,
}

impl Pages {
    /// Pages on each of `bindings`, or wherever the system likes for one that is `None`.
    pub fn new(
        settings: &Settings,
        has_listener: bool,
        bindings: &[Option<NodeId>],
        cpus: usize,
    ) -> Result<Self, Error> {
        let capacity = Capacity::new(settings, has_listener)?;
        let (budget, max_limit) = (Budget::new(capacity.limit()), capacity.max_limit());
        let heap = Heap::new(budget.clone(), max_limit, bindings, (4 * cpus).max(16))?;
        // Lanes for a cache that has grown, but not at the expense of the one that it is now.
        let planned = max_limit.min(settings.capacity.saturating_mul(16));
        let lanes = capacity::lanes_for(planned / heap.page_bytes(), bindings.len(), cpus);
        let node = |index| {
            let lanes = LockPool::new(lanes, || {
                WriterLane::new(NodeIndex::new(index), heap.pool(PoolId::new(index)).clone())
            });
            Arc::new(NodePages { lanes, sealed_bytes: Default::default() })
        };
        Ok(Self {
            policy: policy::build(settings.policy, &budget, max_limit, cpus)?,
            ghosts: Ghosts::new(capacity.max_entries(), &budget)?,
            by_node: (0..bindings.len()).map(node).collect(),
            has_deadlines: false.into(),
            has_shared: false.into(),
            lists: Mutex::new(PageLists::new()).into(),
            next_expiry: AtomicU64::new(Time::NEVER.0).into(),
            sweep_wanted: Default::default(),
            pages_in_use: Default::default(),
            reclassifications: Default::default(),
            in_flight: Default::default(),
            held: Backlog::default(),
            heap,
            capacity,
        })
    }

    /// The memory outside `self` that never changes size.
    pub fn fixed_bytes(&self) -> usize {
        let node = |node: &Arc<NodePages>| size_of::<NodePages>() + node.lanes.bytes();
        self.by_node.iter().map(node).sum::<usize>()
            + self.policy.lists().map_or(0, ListPolicy::fixed_bytes)
    }

    pub fn budget(&self) -> &Arc<Budget> {
        self.heap.budget()
    }

    #[inline(always)]
    pub fn pool(&self, owner: NodeIndex) -> &Arc<Pool<PageMeta>> {
        self.heap.pool(pool_of(owner))
    }

    #[inline(always)]
    pub fn entry_at(&self, owner: NodeIndex, location: Location) -> EntryRef<'_> {
        EntryRef::at(self.pool(owner).words(location))
    }

    pub fn lists(&self) -> LockedLists<'_> {
        LockedLists { lists: lock(&self.lists), next_expiry: &self.next_expiry }
    }

    #[inline]
    pub fn listed(&self, id: PageId) -> Listed<'_> {
        Listed::new(&self.heap, id)
    }

    /// Every page in use, with the bytes that it has filled. Pages must not be opened or freed meanwhile.
    pub fn all(&self) -> Vec<(PageId, usize)> {
        let mut sealed: Vec<_> = self.lists().all(&self.heap).map(|page| page.id).collect();
        let mut pages = Vec::new();
        for (lane, _) in self.by_node.iter().flat_map(|node| node.lanes.each()) {
            pages.extend(lane.open.iter().flatten().map(|page| (page.id(), page.filled())));
            sealed.extend(lane.holes.pages().map(|refill| refill.page));
        }
        pages.extend(sealed.into_iter().map(|id| (id, self.heap.page(id).filled())));
        pages
    }

    /// The entries of a page that nothing is changing, but for the dead ones.
    pub fn entries_on(
        &self,
        page: PageId,
        filled: usize,
    ) -> impl Iterator<Item = (Location, EntryRef<'_>)> {
        let (walk, mut offset) = (self.pool(owner_of(page)).walk(page), 0);
        let entries = std::iter::from_fn(move || {
            let at = Some(offset).filter(|&offset| offset < filled)?;
            let entry = EntryRef::on(walk.words(0), at);
            offset = walk.after(at, entry.header.slot_bytes());
            Some((walk.location(at), entry))
        });
        entries.filter(|(_, entry)| !entry.header.is_dead())
    }

    /// Whether any entry on a sealed page may have expired.
    #[inline]
    pub fn has_expired(&self, clock: &Clock) -> bool {
        !clock.is_before(Time(self.next_expiry.load(Relaxed)))
    }

    /// Frees a page that was swept clean.
    pub fn free(&self, page: Listed) {
        let (id, bytes) = (page.id, page.bytes());
        self.in_flight.add(bytes);
        let mut lists = self.lists();
        lists.dequeue(page);
        let is_held = lists.defer_free(id);
        if is_held {
            self.held.add(bytes);
        }
        drop(lists);
        self.by_node[owner_of(id).index()].sealed_bytes.fetch_sub(bytes, Relaxed);
        if !is_held {
            self.heap.free(id);
        }
        self.in_flight.remove(bytes);
        self.pages_in_use.fetch_sub(1, Relaxed);
    }

    /// Lets go of an extent that the listener has seen.
    pub fn release_hold(&self, id: PageId) {
        let bytes = self.heap.page(id).bytes();
        if self.lists().release(id) {
            self.heap.free(id);
            self.held.remove(bytes);
        }
    }

    #[inline]
    pub fn want_sweep(&self) {
        if !self.sweep_wanted.load(Relaxed) {
            self.sweep_wanted.store(true, Relaxed);
        }
    }

    /// Rounds up to the heap's alignment.
    #[inline(always)]
    pub fn aligned(&self, bytes: usize) -> usize {
        (bytes + self.heap.granule() - 1) & !(self.heap.granule() - 1)
    }

    /// The part of an entry's slot that is not counted as garbage yet.
    #[inline(always)]
    pub fn live_bytes(&self, header: Header) -> usize {
        if self.heap.granule() == WORD {
            return header.bytes();
        }
        self.padded_live_bytes(header)
    }

    #[cold]
    fn padded_live_bytes(&self, header: Header) -> usize {
        self.aligned(header.slot_bytes()) - (header.slot_bytes() - header.bytes())
    }

    /// The page of a locked or unpublished entry.
    #[inline(always)]
    pub fn page_at(&self, owner: NodeIndex, location: Location) -> (PageId, &PageMeta) {
        let pool = self.pool(owner);
        let id = pool.page_of(location);
        (id, &pool.page(id).expect("the entry is on it").notes)
    }

    /// Turns a locked or unpublished entry into garbage.
    #[inline]
    pub fn mark_garbage(&self, owner: NodeIndex, location: Location, entry: &EntryRef) {
        self.add_garbage(owner, location, self.live_bytes(entry.header) as i32);
        self.mark_dead(owner, location, entry);
    }

    #[inline(always)]
    pub fn add_garbage(&self, owner: NodeIndex, location: Location, bytes: i32) {
        let (page, notes) = self.page_at(owner, location);
        if notes.add_garbage(bytes) {
            self.reclassify(page, (Time::NEVER, Time::NEVER));
        }
    }

    /// Tells a page of the deadline of an entry of `bytes` on it, which is locked or unpublished.
    #[inline(always)]
    pub fn lower_page_deadline(
        &self,
        owner: NodeIndex,
        location: Location,
        deadline: Time,
        bytes: usize,
    ) {
        if deadline != Time::NEVER {
            let (id, notes) = self.page_at(owner, location);
            if deadline < notes.due()
                && let Some(times) =
                    notes.add_deadline(deadline, self.aligned(bytes), self.heap.page(id).bytes())
            {
                self.reclassify(id, times);
            }
        }
    }

    /// As [`lower_page_deadline`](Self::lower_page_deadline), after a locked entry's deadline was brought forward in place.
    #[inline(never)]
    pub fn advance_deadline(&self, owner: NodeIndex, location: Location, entry: &EntryRef) {
        // Pairs with the fence in `Sweep::new`: a survey sees the new deadline, or this sees that the
        // survey has cleared the page's times.
        fence(SeqCst);
        self.lower_page_deadline(owner, location, entry.deadline(), entry.header.bytes());
    }

    #[cold]
    pub fn reclassify(&self, page: PageId, times: (Time, Time)) {
        self.lists().reclassify(self.listed(page), times);
        self.reclassifications.fetch_add(1, Relaxed);
    }
}

#[inline(always)]
pub fn pool_of(owner: NodeIndex) -> PoolId {
    PoolId::new(owner.index())
}

pub fn owner_of(page: PageId) -> NodeIndex {
    NodeIndex::new(page.pool().index())
}
