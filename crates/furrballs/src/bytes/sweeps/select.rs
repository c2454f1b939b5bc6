//! Choosing the page to sweep next, and what to do to it.

use std::sync::atomic::Ordering::Relaxed;

use pagealloc::{PageId, os_page_bytes};

use super::{Effort, Survey, Sweep, SweepKind, Sweeps};
use crate::bytes::pages::{GarbageRatio, PageLists, PageMeta, WriterLane};

/// How often a call tries again for room that the budget seems to have. After that, what the
/// call lacks is taken to be something else, such as a page's address space.
const RETRIES: usize = 16;

impl Sweeps {
    /// Takes the page that is most worth sweeping, if any is.
    pub fn plan(&self, effort: &mut Effort) -> Option<Sweep> {
        let mut lane = self.hand_lane();
        self.take(|lists| self.choose(lists, lane.as_deref_mut(), effort))
    }

    /// The mildest sweep that `effort` calls for. Only the last resorts evict.
    fn choose(
        &self,
        lists: &mut PageLists,
        lane: Option<&mut WriterLane>,
        effort: &mut Effort,
    ) -> Option<(PageId, SweepKind)> {
        // Compaction that keeps failing for want of room must give way.
        let compact = |floor| {
            let floor = if effort.failed_compactions > 2 { GarbageRatio::ALL } else { floor };
            lists.dirtiest(floor).map(|page| (page, SweepKind::Compact))
        };
        let expired = |any: bool| self.expired(lists, any, effort);
        // These sweeps are nearly free, and keep the cache's footprint small and warm.
        let cheap = compact(GarbageRatio::MOSTLY)
            .or_else(|| effort.may_search().then(|| expired(effort.thorough))?);
        if cheap.is_some() {
            return cheap;
        }
        if !(effort.urgent || self.pages().is_memory_short()) {
            return None;
        }
        let is_full = self.is_full(lists, lane.as_deref());
        let may_evict = is_full && self.pages().policy.lists().is_none();
        // Readers that keep putting off deadlines must not keep one call searching for ever.
        let must_search =
            effort.urgent && !is_full && effort.searched < 2 * self.pages().budget().limit();
        let search = |any: bool| must_search.then(|| expired(any))?;
        let floor =
            if may_evict && !effort.thrifty { GarbageRatio::QUARTER } else { GarbageRatio::SOME };
        let mild = search(false).or_else(|| compact(floor)).or_else(|| search(true));
        if mild.is_some() || effort.quiet {
            return mild;
        }
        if let Some(purge) = (is_full || effort.must_evict).then(|| self.oversized(lists)).flatten()
        {
            return Some(purge);
        }
        let must_evict = effort.must_evict && !self.is_reclaim_in_progress(lists, effort);
        (may_evict || must_evict).then(|| self.victim(lists, lane, effort))?
    }

    /// The search of a page that is due or, with `any`, that has any expired entry.
    fn expired(
        &self,
        lists: &PageLists,
        any: bool,
        effort: &Effort,
    ) -> Option<(PageId, SweepKind)> {
        let first = if any { lists.first_to_expire() } else { lists.first_due() };
        let ((time, page), now) = first.map(|first| (first, self.entries.clock().now()))?;
        let (tolerance, _) = PageMeta::tolerance(self.pages().heap.page(page).bytes());
        (time <= now).then(|| (page, SweepKind::Expire(Survey::new(now, tolerance, effort.quiet))))
    }

    /// Takes a page that is due or, for a thorough effort, has any expired entry.
    pub fn plan_expiry(&self, effort: &Effort) -> Option<Sweep> {
        self.take(|lists| self.expired(lists, effort.thorough, effort))
    }

    /// An extent that the cache has shrunk too far for. It goes before any entry that fits.
    pub fn oversized(&self, lists: &mut PageLists) -> Option<(PageId, SweepKind)> {
        let largest =
            self.pages().heap.cost_of_opening(self.pages().capacity.max_entry()) + os_page_bytes();
        Some((lists.larger_than(&self.pages().heap, largest)?, SweepKind::Purge))
    }

    pub fn plan_purge(&self) -> Option<Sweep> {
        self.take(|lists| self.oversized(lists))
    }

    fn take(
        &self,
        choose: impl FnOnce(&mut PageLists) -> Option<(PageId, SweepKind)>,
    ) -> Option<Sweep> {
        let mut lists = self.pages().lists();
        let (page, kind) = choose(&mut lists)?;
        let page = self.pages().listed(page);
        lists.take_for_sweep(page);
        Some(Sweep::new(self.pages(), page, kind))
    }

    /// Whether live entries and metadata certainly fill four fifths of the capacity. `held` is the
    /// caller's lane, if it has one.
    pub fn is_full(&self, lists: &PageLists, held: Option<&WriterLane>) -> bool {
        // Open pages can be so much of a small cache that it is never found full without a look at them.
        // The look comes before the count of the pages in use, so that the count includes them.
        self.is_full_given(lists, 0) || self.is_full_given(lists, self.pages().vouched_bytes(held))
    }

    /// Whether a small cache may be short of four fifths even with what `effort` needs, after a look at
    /// every page.
    pub fn may_be_loose(&self, effort: &Effort) -> bool {
        let (pages, lists) = (self.pages(), self.pages().lists());
        // A request can be a whole page for a small entry.
        let needed = effort.needed.saturating_sub(pages.widest_page());
        let vouched = |overstated| overstated + needed + pages.vouched_bytes(None);
        pages.overstated_slack(&lists).is_some_and(|it| !self.is_full_given(&lists, vouched(it)))
    }

    /// Each open page is taken for the widest and all waste, but `vouched` more bytes count as live.
    fn is_full_given(&self, lists: &PageLists, vouched: usize) -> bool {
        // An extent is in flight from before it is charged until after, so the count is read twice.
        let (before, in_use) = (self.pages().in_flight.bytes(), self.pages().budget().in_use());
        let leaving =
            lists.swept_bytes() + self.pages().heap.parked_bytes() + self.pages().held.bytes();
        let in_use = in_use.saturating_sub(before.max(self.pages().in_flight.bytes()) + leaving);
        let open = self
            .pages()
            .pages_in_use
            .load(Relaxed)
            .saturating_sub(lists.pages + lists.refilling_pages);
        let expired = lists
            .first_to_expire()
            .map_or(0, |_| lists.expired_at_most(&self.pages().heap, self.entries.clock().now()));
        let doubtful = lists.slack + expired + open * self.pages().widest_page();
        let least = (self.pages().eviction_threshold() + doubtful).saturating_sub(vouched);
        in_use >= least + lists.refilling_bytes
            || in_use >= least + lists.refilling_slack(&self.pages().heap)
    }

    /// Whether a cache that is not full may yet have room without evicting, once other threads have
    /// finished what they are doing.
    pub fn is_reclaim_in_progress(&self, lists: &PageLists, effort: &Effort) -> bool {
        let reserved = effort.reserved.unwrap_or(0);
        // These are the stages of an extent's return, in order, so that no extent slips between two checks.
        let coming = lists.dirtiest(GarbageRatio::ALL).is_some()
            || lists.swept_bytes() > 0
            || self.pages().in_flight.bytes() > reserved
            || self.entries.notifier.as_ref().is_some_and(|it| it.will_free_memory(self.pages()))
            || self.pages().heap.is_returning_pages()
            || (self.pages().budget().available() + reserved >= effort.needed
                && effort.retries < RETRIES);
        coming && !self.is_full(lists, None)
    }
}
