//! Choosing the page to sweep next, and what to do to it.

use std::sync::atomic::Ordering::Relaxed;

use pagealloc::PageId;
use policy_remarc::{Occupancy, Queue};

use super::Engine;
use super::expiry::Horizon;
use super::queues::{Dirt, Queues};
use super::room::Effort;
use super::sweep::{Job, Task};

impl Engine {
    /// Whether so little is available that sweeps should get ahead of the writers.
    pub(super) fn is_pressed(&self) -> bool {
        self.budget().available() < self.headroom()
    }

    /// Claims the page that is most worth sweeping, if any is.
    pub(super) fn plan(&self, effort: &Effort) -> Option<Job> {
        let mut queues = self.queues();
        let (page, task) = self.choose(&queues, effort)?;
        queues.claim(&self.heap, page);
        Some(self.begin(page, task))
    }

    fn choose(&self, queues: &Queues, effort: &Effort) -> Option<(PageId, Task)> {
        let compact = |floor| {
            // Compaction that keeps failing for want of room must give way.
            let floor = if effort.failed_compactions > 2 { Dirt::ALL } else { floor };
            queues.dirtiest(floor).map(|page| (page, Task::Compact))
        };
        // Nearly free, and it keeps the cache's footprint small and warm.
        let cheap =
            compact(Dirt::MOSTLY).or_else(|| effort.may_search().then(|| self.due(queues))?);
        if cheap.is_some() || !(effort.urgent || self.is_pressed()) {
            return cheap;
        }
        let may_evict = self.exact.is_none() && self.is_full(queues);

        let must_evict = effort.must_evict && !self.is_room_coming(queues, effort);
        compact(if may_evict && !effort.thrifty { Dirt::QUARTER } else { Dirt::SOME })
            .or_else(|| (may_evict || must_evict).then(|| self.victim(queues, effort))?)
    }

    fn due(&self, queues: &Queues) -> Option<(PageId, Task)> {
        let (due, page) = queues.soonest()?;
        let now = self.expiry.clock.now();
        (due <= now).then(|| (page, Task::Expire(Horizon::new(now))))
    }

    /// Claims a page with expired entries, if there is one.
    pub(super) fn plan_expiry(&self) -> Option<Job> {
        let mut queues = self.queues();
        let (page, task) = self.due(&queues)?;
        queues.claim(&self.heap, page);
        Some(self.begin(page, task))
    }

    /// Whether live entries and metadata certainly fill four fifths of the capacity.
    pub(super) fn is_full(&self, queues: &Queues) -> bool {
        // Extents enter transit before they are charged and leave it after, so it is read twice.
        let (before, in_use) = (self.transit.bytes(), self.budget().in_use());
        let leaving = queues.claimed_bytes() + self.heap.parked_bytes();
        let in_use = in_use.saturating_sub(before.max(self.transit.bytes()) + leaving);
        let unsealed = self.pages_held.load(Relaxed).saturating_sub(queues.pages);
        let doubtful = queues.slack + unsealed * self.heap.page_bytes();
        in_use.saturating_sub(doubtful) >= self.promised_bytes()
    }

    fn victim(&self, queues: &Queues, effort: &Effort) -> Option<(PageId, Task)> {
        let preferred =
            self.remarc.victim(Occupancy { bytes: queues.bytes, entries: self.entries() });
        // One large entry can be a whole queue, and must not be evicted to pay for itself.
        let is_fair = |&page: &PageId| {
            effort.must_evict || !page.is_extent() || !queues.is_newest(&self.heap, page)
        };
        let page = (std::iter::once(preferred).chain(Queue::ALL))
            .find_map(|queue| queues.oldest(&self.heap, queue).filter(is_fair))?;
        self.note_evicting();
        Some((page, Task::Evict))
    }

    pub(super) fn note_evicting(&self) {
        if !self.evicting.load(Relaxed) {
            self.evicting.store(true, Relaxed);
        }
    }
}
