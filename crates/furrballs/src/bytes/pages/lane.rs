//! Open pages: allocating entries from them, and sealing them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use annex_ring::Batch;
use pagealloc::{Location, OpenPage, PageId, Pool, PoolId, Priority, os_page_bytes};
use policy_remarc::{Queue, Tally};

use super::holes::Holes;
use super::{GarbageRatio, Guard, PageMeta, Pages, Refill, owner_of, pool_of};
use crate::Error;
use crate::bytes::layout::{EntryRef, NodeIndex};
use crate::core::clock::Time;

/// One writer's open pages on a node. Whoever allocates from one holds the lane until the entry is
/// published or made garbage, so a page is never sealed, let alone swept, with a write in flight.
#[derive(Debug)]
pub struct WriterLane {
    pub open: [Option<OpenPage>; Queue::COUNT],
    /// Where the main queue's entries go first.
    pub holes: Holes,
    pool: Arc<Pool<PageMeta>>,
    /// Entries appended, wrapping.
    pub appends: usize,
    /// Bytes appended that have not been paid for by sweeping.
    pub sweep_debt: usize,
    /// The entries that sweeps have decided, wrapping.
    pub verdicts: usize,
    pub tally: Tally,
    /// The bytes that have gone into holes since that last made the tally settle.
    refilled_bytes: usize,
    owner: NodeIndex,
    has_written: bool,
    pub announcements: Batch,
}

impl WriterLane {
    pub fn new(owner: NodeIndex, pool: Arc<Pool<PageMeta>>) -> Self {
        Self {
            open: Default::default(),
            holes: Holes::default(),
            pool,
            appends: 0,
            sweep_debt: 0,
            verdicts: 0,
            tally: Tally::default(),
            refilled_bytes: 0,
            owner,
            has_written: false,
            announcements: Batch::new(owner),
        }
    }

    pub fn has_room(&mut self, queue: Queue, bytes: usize) -> bool {
        self.open[queue.index()].as_ref().is_some_and(|page| bytes <= page.remaining())
            || (queue == Queue::Main && self.holes.has_room(&self.pool, bytes))
    }

    #[inline(always)]
    pub fn bump(&mut self, queue: Queue, bytes: usize) -> Option<Location> {
        if queue == Queue::Main
            && let Some(location) = self.holes.fill(&self.pool, bytes)
        {
            return Some(location);
        }
        self.open[queue.index()].as_mut()?.bump(bytes)
    }
}

/// What there is to know of a page in a lane, in bytes.
#[derive(Clone, Copy)]
pub struct Unsealed {
    pub filled: usize,
    pub remaining: usize,
    pub garbage: usize,
    /// No entry expires before this.
    pub earliest: Time,
}

/// A place with room for one entry. Drop it once the entry is published or made garbage.
pub enum Allocation<'a> {
    Shared(Guard<'a, WriterLane>, Queue),
    /// With the bytes that it has in flight.
    Extent(&'a Pages, Option<OpenPage>, usize),
}

impl Allocation<'_> {
    pub fn bump(&mut self, bytes: usize) -> Location {
        match self {
            Self::Shared(lane, queue) => lane.bump(*queue, bytes),
            Self::Extent(_, page, _) => page.as_mut().and_then(|page| page.bump(bytes)),
        }
        .expect("the room was made for this entry")
    }
}

impl Drop for Allocation<'_> {
    fn drop(&mut self) {
        if let Self::Extent(pages, page, cost) = self {
            page.take().into_iter().for_each(|page| pages.seal(page, GarbageRatio::NONE));
            pages.in_flight.remove(*cost);
        }
    }
}

impl Pages {
    /// Finds room for an entry on a lane's node, without sweeping.
    pub fn try_allocate<'a>(
        &'a self,
        mut lane: Guard<'a, WriterLane>,
        queue: Queue,
        bytes: usize,
        priority: Priority,
    ) -> Result<Allocation<'a>, Error> {
        if bytes <= self.heap.max_shared() {
            self.ensure_open_page(&mut lane, queue, bytes, priority)?;
            return Ok(Allocation::Shared(lane, queue));
        }
        self.policy.settle(&mut lane.tally);
        let owner = lane.owner;
        drop(lane);
        let cost = self.heap.cost_of_opening(bytes);
        self.in_flight.add(cost);
        let page = self.open(owner, queue, bytes, priority);
        Ok(Allocation::Extent(self, Some(page.inspect_err(|_| self.in_flight.remove(cost))?), cost))
    }

    /// Stretches or replaces a lane's open page, if need be, so that it has room for `bytes`.
    pub fn ensure_open_page(
        &self,
        lane: &mut WriterLane,
        queue: Queue,
        bytes: usize,
        priority: Priority,
    ) -> Result<(), Error> {
        if lane.has_room(queue, bytes) {
            return Ok(());
        }
        let open = &mut lane.open[queue.index()];
        let may_waste = self.has_mixed_sizes()
            && open.as_ref().is_some_and(|page| page.remaining() < page.filled() / 2)
            && self.lists().slack < self.budget().limit() / 10;
        if let Some(page) = open.as_mut().filter(|_| !may_waste)
            && self.heap.stretch(page, bytes, priority)
        {
            self.record_page_size(page.filled() + page.remaining());
            return Ok(());
        }
        if let Some(full) = open.take() {
            if may_waste {
                self.list(self.heap.seal_untrimmed(full), false, GarbageRatio::NONE);
            } else {
                self.seal(full, GarbageRatio::NONE);
            }
            self.policy.settle(&mut lane.tally);
        }
        if !std::mem::replace(&mut lane.has_written, true) {
            self.capacity.writers.fetch_add(1, Relaxed);
            self.set_reserve();
        }
        self.record_page_size(self.heap.cost_of_opening(bytes));
        lane.open[queue.index()] = Some(self.open(lane.owner, queue, bytes, priority)?);
        Ok(())
    }

    /// The reserve must be able to take in the largest page that a sweep may meet.
    pub(super) fn record_page_size(&self, bytes: usize) {
        if bytes > self.capacity.widest_page.load(Relaxed) {
            self.capacity.widest_page.fetch_max(bytes, Relaxed);
            self.set_reserve();
        }
    }

    fn open(
        &self,
        owner: NodeIndex,
        queue: Queue,
        bytes: usize,
        priority: Priority,
    ) -> Result<OpenPage, Error> {
        self.open_with(owner, queue, |pool| self.heap.open(pool, bytes, priority))
    }

    pub(super) fn open_with(
        &self,
        owner: NodeIndex,
        queue: Queue,
        open: impl FnOnce(PoolId) -> Result<OpenPage, pagealloc::Error>,
    ) -> Result<OpenPage, Error> {
        // Counted first, so that a thread in want of room knows to wait for this page.
        self.pages_in_use.fetch_add(1, Relaxed);
        let page =
            open(pool_of(owner)).inspect_err(|_| _ = self.pages_in_use.fetch_sub(1, Relaxed))?;
        self.heap.page(page.id()).notes.reset(queue);
        if (page.id().is_extent() || owner.index() != 0) && !self.capacity.mixed.load(Relaxed) {
            self.capacity.mixed.store(true, Relaxed);
        }
        // Each new page is the cue to look for due, dirty or old ones.
        self.want_sweep();
        Ok(page)
    }

    fn seal(&self, page: OpenPage, floor: GarbageRatio) {
        let (open_bytes, id) = (self.heap.page(page.id()).bytes(), self.heap.seal(page));
        self.list(id, self.heap.page(id).bytes() < open_bytes, floor);
    }

    pub(super) fn list(&self, id: PageId, was_trimmed: bool, floor: GarbageRatio) {
        let page = self.listed(id);
        if page.notes.sole_hash().is_some() && !id.is_extent() {
            let pool = self.pool(owner_of(id));
            let first = EntryRef::at(pool.words(pool.start(id))).header;
            if self.aligned(first.slot_bytes()) < page.filled() {
                page.notes.set_sole_hash(None);
            }
        }
        self.by_node[owner_of(id).index()].sealed_bytes.fetch_add(page.bytes(), Relaxed);
        let mut lists = self.lists();
        // What a page tolerated while it was open is too much once it has been trimmed.
        if was_trimmed {
            lists.reclassify(page, (Time::NEVER, page.notes.earliest()));
        }
        lists.enqueue(page);
        lists.insert(page, floor);
    }

    /// Lists a page again whose holes have been filled, or given up.
    fn seal_refilled(&self, Refill { page: id, filled, .. }: Refill) {
        let page = self.listed(id);
        page.notes.add_garbage(-(filled as i32));
        page.notes.is_fragmented.store(page.notes.garbage() > page.filled() / 8, Relaxed);
        self.lists().end_refill(page);
    }

    /// Seals the pages that a lane has refilled, and says whether the lane can take another.
    #[inline]
    pub fn make_place_for_refill(&self, lane: &mut WriterLane) -> bool {
        while let Some(refill) = lane.holes.take_spent() {
            self.seal_refilled(refill);
            lane.refilled_bytes += refill.filled;
            if lane.refilled_bytes >= self.heap.page_bytes() {
                lane.refilled_bytes = 0;
                self.policy.settle(&mut lane.tally);
            }
        }
        lane.holes.limit(self.capacity.refills.load(Relaxed));
        lane.holes.has_place()
    }

    /// Seals the pages in lanes that `chosen` picks, and says whether there were any. An open page that
    /// is listed as `GarbageRatio::MOSTLY` is compacted at once, so that part-filled ones do not pile up.
    pub fn seal_early(&self, floor: GarbageRatio, chosen: impl Fn(Unsealed) -> bool) -> bool {
        let mut any = false;
        let unsealed = |id: PageId, filled, remaining, refilled| {
            let notes = &self.heap.page(id).notes;
            let (garbage, earliest) = (notes.garbage() - refilled, notes.earliest());
            Unsealed { filled, remaining, garbage, earliest }
        };
        let is_open_chosen =
            |page: &mut OpenPage| chosen(unsealed(page.id(), page.filled(), page.remaining(), 0));
        let is_refill_chosen =
            |it: &Refill| chosen(unsealed(it.page, self.heap.page(it.page).filled(), 0, it.filled));
        for (mut lane, _) in self.by_node.iter().flat_map(|node| node.lanes.each()) {
            for page in lane.open.iter_mut().filter_map(|open| open.take_if(is_open_chosen)) {
                self.seal(page, floor);
                any = true;
            }
            while let Some(refill) = lane.holes.take_page(is_refill_chosen) {
                self.seal_refilled(refill);
                any = true;
            }
            // In a small cache every page may end here, and the policy must still hear of the writes.
            if any {
                self.policy.settle(&mut lane.tally);
            }
        }
        any
    }

    /// How much less than the widest page each open page certainly wastes, summed over `held` and the
    /// lanes that no thread holds. The caller has the lists locked, so none of those pages gets listed.
    pub fn vouched_bytes(&self, held: Option<&WriterLane>) -> usize {
        let of_page = |page: &OpenPage| {
            let notes = &self.heap.page(page.id()).notes;
            // The page may yet be stretched, which leaves less than an OS page unfilled.
            let waste = page.remaining().max(os_page_bytes()) + notes.garbage();
            if notes.earliest() == Time::NEVER {
                self.widest_page().saturating_sub(waste)
            } else {
                0
            }
        };
        let of_lane = |lane: &WriterLane| lane.open.iter().flatten().map(of_page).sum::<usize>();
        let idle = self.by_node.iter().flat_map(|node| node.lanes.idle());
        held.map_or(0, of_lane) + idle.map(|lane| of_lane(&lane)).sum::<usize>()
    }

    /// Seals the open pages that have expired entries, and says whether there were any.
    pub fn seal_expired(&self, now: Time) -> bool {
        let has_expired = |page: Unsealed| page.earliest <= now;
        self.has_deadlines.load(Relaxed) && self.seal_early(GarbageRatio::MOSTLY, has_expired)
    }
}
