//! The capacity, what follows from it, and changing it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use pagealloc::{NoRoom, os_page_bytes};

use super::queues::Dirt;
use super::record::MAX_ENTRY;
use super::{Engine, Heap, lock};
use crate::Error;
use crate::removal::Removals;

#[derive(Debug)]
pub struct Capacity {
    bytes: AtomicUsize,
    max: usize,
    /// The lanes that have ever opened a page.
    pub writers: AtomicUsize,
    /// The largest shared page that had to be opened.
    pub widest_page: AtomicUsize,
    /// Whether pages differ in class or node, so that one that is freed may not suit the next writer.
    pub mixed: AtomicBool,
    resizing: Mutex<()>,
}

/// The budget for a capacity. The rest is a margin for what is too small to charge one by one: the
/// ordered set of deadlines, an index's scratch space, and a page that a late reader touches again.
fn limit_for(capacity: usize) -> usize {
    capacity - capacity / 128
}

fn least() -> usize {
    (64 << 10).max(16 * os_page_bytes())
}

fn check(requested: usize, min: usize, max: usize) -> Result<(), Error> {
    if (min..=max).contains(&requested) {
        Ok(())
    } else {
        Err(Error::Capacity { requested, min, max })
    }
}

/// The lanes for each node. A lane ties up about three pages, which must stay a small share.
pub fn lanes(pages: usize, nodes: usize, cpus: usize) -> usize {
    1 << (pages / 64 / nodes)
        .clamp(1, (2 * cpus).div_ceil(nodes).max(2).next_power_of_two())
        .ilog2()
}

impl Capacity {
    pub fn new(bytes: usize, max: Option<usize>) -> Result<Self, Error> {
        let max = max.unwrap_or(bytes);
        check(max, least(), Heap::MAX_LIMIT)?;
        check(bytes, least(), max)?;
        Ok(Self {
            bytes: bytes.into(),
            max,
            writers: 0.into(),
            widest_page: 0.into(),
            mixed: false.into(),
            resizing: Mutex::new(()),
        })
    }

    pub fn limit(&self) -> usize {
        limit_for(self.bytes.load(Relaxed))
    }

    pub fn max_limit(&self) -> usize {
        limit_for(self.max)
    }

    /// The most that a key and its value may take.
    #[inline(always)]
    pub fn max_entry(&self) -> usize {
        MAX_ENTRY.min(self.bytes.load(Relaxed) / 4)
    }
}

impl Engine {
    pub fn capacity(&self) -> usize {
        self.capacity.bytes.load(Relaxed)
    }

    fn page_count(&self) -> usize {
        self.budget().limit() / self.heap.page_bytes()
    }

    /// Sets aside what sweeps need for the entries that they keep: a page each, and one to spare.
    pub(super) fn set_reserve(&self) {
        let page = self.heap.page_bytes();
        let sweeps =
            self.capacity.writers.load(Relaxed).max(1) + usize::from(self.page_count() >= 64);
        let wanted = sweeps * page.max(self.capacity.widest_page.load(Relaxed));
        self.budget().set_reserve(wanted.min(self.budget().limit() / 16).max(page));
    }

    /// How much sweeps try to keep available, so that writers rarely wait for one.
    pub(super) fn headroom(&self) -> usize {
        if self.page_count() < 128 {
            return 0;
        }
        let limit = self.budget().limit();
        // A stock of mixed spare pages saves returning one kind to the system to fault in another.
        let stock = if self.capacity.mixed.load(Relaxed) { limit / 128 } else { 0 };
        (self.heap.page_bytes() * self.capacity.writers.load(Relaxed) + stock).min(limit / 32)
    }

    /// Sizes everything that follows the budget's limit.
    pub(super) fn fit_to_limit(&self) -> Result<(), Error> {
        let lanes = lanes(self.page_count(), self.stores.len(), self.homes.topology.cpu_count());
        self.stores.iter().for_each(|store| store.lanes.limit(lanes));
        self.sweepers.limit(lanes * self.stores.len().next_power_of_two());
        self.set_reserve();
        let limit = self.budget().limit();
        let annex = self
            .numa
            .as_ref()
            .map_or(Ok(0), |numa| self.with_spares(|| numa.resize_annex(limit)))?;
        if let Some(exact) = &self.exact {
            // Victims leave holes all over the pages. A tenth for those holds compaction to a few
            // copies for each insert; a small cache goes without, since four fifths are promised.
            let pages = (3 * self.stores.len() + 3) * self.heap.page_bytes();
            let usable = (limit.saturating_sub(pages) / 10 * 9).max(self.promised_bytes());
            exact.set_capacity(usable.saturating_sub(self.fixed_bytes() + annex));
        }
        Ok(())
    }

    /// What live entries and metadata may fill before anything is evicted: four fifths of the capacity.
    pub(super) fn promised_bytes(&self) -> usize {
        let capacity = self.budget().limit() + self.budget().limit() / 127;
        capacity - capacity / 5
    }

    /// What the cache holds even when empty.
    fn least_bytes(&self) -> usize {
        self.fixed_bytes() + self.heap.bookkeeping_bytes() + 2 * self.stores.len() * os_page_bytes()
    }

    pub fn resize(&self, capacity: usize) -> Result<(), Error> {
        check(
            capacity,
            least().max(3 * self.least_bytes()).min(self.capacity()),
            self.capacity.max,
        )?;
        let before = self.capacity();
        self.capacity.bytes.store(capacity, Relaxed);
        // The listener runs between steps, and may itself resize; the latest request wins.
        let (mut removals, mut result) = (Removals::default(), Ok(false));
        while let Ok(false) = result {
            result = self.step_toward_capacity(&mut removals);
            removals.deliver(&self.listener);
        }
        if result.is_err() && capacity < before {
            self.resize(before)?;
        }
        tracing::debug!(before, after = self.capacity(), "cache resized");
        result.map(drop)
    }

    /// Moves the budget's limit, and says whether it has arrived. It falls only onto memory that has
    /// been freed, so sweeps can still keep the best entries and writers do no extra work.
    fn step_toward_capacity(&self, removals: &mut Removals) -> Result<bool, Error> {
        let _resizing = lock(&self.capacity.resizing);
        let (budget, goal) = (self.budget(), self.capacity.limit());
        if let Some(numa) = &self.numa
            && goal < budget.limit()
        {
            numa.resize_annex(goal)?;
        }
        // The indexes shrink first, or entries would be evicted to make room for empty buckets.
        while self.tend_all() {}
        // So do open pages that were sized for a larger cache: sealing trims them.
        self.seal_early(Dirt::NONE, |page| page.remaining() > self.heap.page_bytes());
        let wanted = budget.limit().saturating_sub(goal).min(self.heap.page_bytes());
        let free = self.with_room(removals, || match budget.available() {
            free if free >= wanted => Ok(free),
            _ => Err(NoRoom { bytes: wanted }.into()),
        })?;
        budget.set_limit(goal.max(budget.limit().saturating_sub(free)));
        while budget.resident() > budget.limit() && self.heap.release_spare() {}
        self.set_reserve();
        if budget.limit() > goal {
            return Ok(false);
        }
        // A writer may have taken some of that memory just before the limit fell.
        self.with_room(removals, || {
            while budget.resident() > goal && self.heap.release_spare() {}
            match budget.resident().saturating_sub(goal) {
                0 => Ok(()),
                bytes => Err(NoRoom { bytes }.into()),
            }
        })?;
        self.with_room(removals, || self.fit_to_limit())?;
        Ok(true)
    }
}
