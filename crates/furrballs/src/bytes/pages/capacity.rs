//! The capacity, and the shares of the budget that follow from it.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use pagealloc::{NoRoom, WORD, os_page_bytes};

use super::{Heap, Pages};
use crate::Error;
use crate::bytes::Settings;
use crate::bytes::layout::MAX_ENTRY;

#[derive(Debug)]
pub struct Capacity {
    pub bytes: AtomicUsize,
    max: usize,
    /// The part of `bytes` that mirrors' peers hold, outside the budget. It changes under `resizing`.
    pub set_aside: AtomicUsize,
    /// Falls before the budget's limit does, and rises after.
    max_entry: AtomicUsize,
    has_listener: bool,
    /// The lanes that have ever opened a page.
    pub writers: AtomicUsize,
    /// The largest shared page that had to be opened.
    pub widest_page: AtomicUsize,
    /// How many pages a lane may refill at once.
    pub refills: AtomicUsize,
    /// Whether pages differ in class or node, so that one that is freed may not suit the next writer.
    pub mixed: AtomicBool,
    /// Held to change the capacity, the budget's limit or what follows from them.
    pub resizing: Mutex<()>,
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
fn affordable_lanes(pages: usize, nodes: usize) -> usize {
    1 << (pages / 64 / nodes).max(1).ilog2()
}

/// As many of those as the processors could use.
pub fn lanes_for(pages: usize, nodes: usize, cpus: usize) -> usize {
    affordable_lanes(pages, nodes).min((2 * cpus).div_ceil(nodes).max(2).next_power_of_two())
}

impl Capacity {
    pub fn new(settings: &Settings, has_listener: bool) -> Result<Self, Error> {
        let (bytes, max) = (settings.capacity, settings.max_capacity.unwrap_or(settings.capacity));
        check(max, least(), Heap::MAX_LIMIT)?;
        check(bytes, least(), max)?;
        Ok(Self {
            bytes: bytes.into(),
            max,
            set_aside: 0.into(),
            max_entry: MAX_ENTRY.min(bytes / 4).into(),
            has_listener,
            writers: 0.into(),
            widest_page: 0.into(),
            refills: 1.into(),
            mixed: false.into(),
            resizing: Mutex::new(()),
        })
    }

    /// The budget for a capacity. The rest is a margin for the listener's copies, and for what is too
    /// small to charge one by one: the ordered sets of deadlines, an index's scratch space, and a page
    /// that a late reader touches again.
    pub fn limit_for(&self, capacity: usize) -> usize {
        let capacity = capacity.saturating_sub(self.set_aside.load(Relaxed));
        capacity
            - capacity / 128
            - if self.has_listener { Self::listener_margin(capacity) } else { 0 }
    }

    pub fn limit(&self) -> usize {
        self.limit_for(self.bytes.load(Relaxed))
    }

    /// The part of a capacity that is left for the listener's copies.
    pub fn listener_margin(capacity: usize) -> usize {
        if capacity < 1 << 20 { 0 } else { capacity / 128 }
    }

    /// Refuses a capacity outside the limits. A cache that holds `fixed` bytes when empty needs more.
    pub fn check_resize(&self, requested: usize, fixed: usize) -> Result<(), Error> {
        let least = least().max(3 * fixed) + self.set_aside.load(Relaxed);
        check(requested, least.min(self.bytes.load(Relaxed)), self.max)
    }

    /// Sets `bytes` more aside, unless too little would be left.
    #[cfg(feature = "peers")]
    pub fn set_aside(&self, bytes: usize, fixed: usize) -> Result<(), Error> {
        let _resizing = crate::core::lock(&self.resizing);
        let left = self.bytes.load(Relaxed) - self.set_aside.load(Relaxed);
        check(left.saturating_sub(bytes), least().max(3 * fixed), self.max)?;
        self.set_aside.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// The smallest entry is two words, and its slot in the index a third.
    pub fn max_entries(&self) -> usize {
        self.max_limit() / (3 * WORD)
    }

    pub fn max_limit(&self) -> usize {
        self.max - self.max / 128
    }

    /// The most that a key and its value may take.
    #[inline(always)]
    pub fn max_entry(&self) -> usize {
        self.max_entry.load(Relaxed)
    }

    pub fn set_max_entry(&self) {
        let left = self.bytes.load(Relaxed) - self.set_aside.load(Relaxed);
        self.max_entry.store(MAX_ENTRY.min(left / 4), Relaxed);
    }
}

/// Memory that is charged but holds no published entry: extents on their way in or out, and what a
/// large write has reserved. It can be most of the budget, and must not be taken for live entries.
#[derive(Debug, Default)]
pub struct InFlightBytes(
    /// A hint that guards no data, so every access is relaxed.
    AtomicUsize,
);

impl InFlightBytes {
    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }

    pub fn remove(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }

    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Pages {
    pub fn page_count(&self) -> usize {
        self.budget().limit() / self.heap.page_bytes()
    }

    pub fn widest_page(&self) -> usize {
        self.heap.page_bytes().max(self.capacity.widest_page.load(Relaxed))
    }

    /// Whether the budget's limit has yet to fall to the capacity's.
    pub fn is_shrinking(&self) -> bool {
        self.budget().limit() > self.capacity.limit()
    }

    /// At most this many lanes are written to.
    fn writers(&self) -> usize {
        let usable = self.by_node[0].lanes.usable() * self.by_node.len();
        self.capacity.writers.load(Relaxed).min(usable)
    }

    /// Sets aside what sweeps need for the entries that they keep: a page each, and one to spare.
    /// Also sets how many pages a lane may refill.
    pub fn set_reserve(&self) {
        let page = self.heap.page_bytes();
        let sweeps = self.writers().max(1) + usize::from(self.page_count() >= 64);
        let wanted = sweeps * self.widest_page();
        self.budget().set_reserve(wanted.min(self.budget().limit() / 16).max(page));
        // Compaction may fail where pages have been stretched, and must leave what packing needs.
        self.budget().set_floor(if self.widest_page() > page { os_page_bytes() } else { 0 });
        // The holes of a cache with few pages must stay a small share of it.
        self.capacity.refills.store(1 + self.budget().limit() / self.widest_page() / 16, Relaxed);
    }

    /// Caps loans as a budget of `limit` needs. In a tiny one, a lent page that has been emptied would
    /// take the whole reserve, so values are copied instead.
    pub fn limit_loans(&self, limit: usize) {
        self.heap.limit_pins(if limit < 64 * os_page_bytes() { 0 } else { limit });
    }

    /// The reserve with which one sweep at a time can keep its entries.
    pub fn least_reserve(&self) -> usize {
        let wanted = self.widest_page() + self.budget().floor();
        wanted.min(self.budget().limit() / 16).max(self.heap.page_bytes())
    }

    /// Lets writers have all of the reserve but `bytes`, and says whether that is more than they had.
    pub fn lower_reserve(&self, bytes: usize) -> bool {
        let is_lower = bytes < self.budget().reserve();
        if is_lower {
            self.budget().set_reserve(bytes);
        }
        is_lower
    }

    /// Whether fitting memory to entries has cost so many system calls that some waste is cheaper.
    pub fn has_mixed_sizes(&self) -> bool {
        self.heap.exchanged_bytes() > self.budget().limit() / 2
    }

    /// How much sweeps try to keep available, so that writers rarely wait for one.
    pub fn headroom(&self) -> usize {
        if self.page_count() < 128 {
            return 0;
        }
        let limit = self.budget().limit();
        if self.has_deadlines.load(Relaxed) {
            // Every page can come due at once, and writers live off this while they search.
            return limit / 32;
        }
        // A stock of mixed spare pages saves returning one kind to the system to fault in another.
        if self.has_mixed_sizes() {
            return limit / 32;
        }
        let stock = if self.capacity.mixed.load(Relaxed) { limit / 128 } else { 0 };
        (self.widest_page() * self.writers() + stock).min(limit / 32)
    }

    /// What live entries and metadata may fill before anything is evicted: four fifths of the capacity.
    pub fn eviction_threshold(&self) -> usize {
        let limit = self.budget().limit();
        let capacity = limit + limit / if self.capacity.has_listener { 63 } else { 127 };
        capacity - capacity / 5
    }

    /// Whether so little is available that sweeps should get ahead of the writers.
    pub fn is_memory_short(&self) -> bool {
        self.budget().available() < self.headroom()
    }

    /// Sizes the lanes and the reserve for the budget's limit, and returns the lanes that a node uses.
    pub fn fit_to_limit(&self, cpus: usize) -> usize {
        let lanes = lanes_for(self.page_count(), self.by_node.len(), cpus);
        self.limit_lanes(lanes);
        lanes
    }

    /// Gives up the lanes that stretched pages have made too costly, and says whether there were any.
    /// Otherwise a small cache could stay short of full, and pay system calls to pack every page.
    pub fn shed_lanes(&self) -> bool {
        let usable = self.by_node[0].lanes.usable();
        // Lanes that are too few cost time too, so wide pages are allowed a larger share.
        let pages = self.budget().limit() / self.widest_page() * 4 / 3;
        let lanes = affordable_lanes(pages, self.by_node.len());
        if lanes < usable {
            self.limit_lanes(lanes);
        }
        lanes < usable
    }

    fn limit_lanes(&self, lanes: usize) {
        self.by_node.iter().for_each(|node| node.lanes.limit(lanes));
        self.set_reserve();
    }

    /// Runs an allocation, returning spare pages to the system if they are in its way.
    pub fn with_spares<T>(
        &self,
        mut allocate: impl FnMut() -> Result<T, NoRoom>,
    ) -> Result<T, NoRoom> {
        loop {
            match allocate() {
                Err(no_room) if self.release_spares_for(no_room) => {}
                result => return result,
            }
        }
    }

    pub fn release_spares_for(&self, NoRoom { bytes }: NoRoom) -> bool {
        let budget = self.budget();
        bytes <= budget.available()
            && budget.resident() + bytes > budget.limit()
            && self.heap.release_spares_for(bytes)
    }
}
