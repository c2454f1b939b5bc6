//! Choosing the page to sweep next, and what to do to it.

use std::sync::atomic::Ordering::Relaxed;

use cmap_seqlock::Glance;
use pagealloc::{PageId, os_page_bytes, racy};
use policy_remarc::{Occupancy, Queue, Score, Tally};

use super::sweep::VISIT_BYTES;
use super::{Effort, Survey, Sweep, SweepKind, Sweeps};
use crate::bytes::pages::{GarbageRatio, PageLists, PageMeta, owner_of};
use crate::core::clock::Time;

/// How often a call tries again for room that the budget seems to have. After that, what the
/// call lacks is taken to be something else, such as a page's address space.
const RETRIES: usize = 16;
/// The most pages that are passed over while the lists stay locked.
const PASSES: usize = 32;

impl Sweeps {
    /// Takes the page that is most worth sweeping, if any is.
    pub fn plan(&self, effort: &mut Effort) -> Option<Sweep> {
        self.take(|lists| self.choose(lists, effort))
    }

    /// The mildest sweep that `effort` calls for. Only the last resorts evict.
    fn choose(&self, lists: &mut PageLists, effort: &mut Effort) -> Option<(PageId, SweepKind)> {
        // Compaction that keeps failing for want of room must give way.
        let compact = |floor| {
            let floor = if effort.failed_compactions > 2 { GarbageRatio::ALL } else { floor };
            lists.dirtiest(floor).map(|page| (page, SweepKind::Compact))
        };
        let expired = |any: bool| {
            self.expired(if any { lists.first_to_expire() } else { lists.first_due() }, effort)
        };
        // These sweeps are nearly free, and keep the cache's footprint small and warm.
        let cheap = compact(GarbageRatio::MOSTLY)
            .or_else(|| effort.may_search().then(|| expired(effort.thorough))?);
        if cheap.is_some() || !(effort.urgent || self.pages().is_memory_short()) {
            return cheap;
        }
        let is_full = self.is_full(lists);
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
        (may_evict || must_evict).then(|| self.victim(lists, effort))?
    }

    /// The search of a page, if its time has come.
    fn expired(
        &self,
        first: Option<(Time, PageId)>,
        effort: &Effort,
    ) -> Option<(PageId, SweepKind)> {
        let ((time, page), now) = first.map(|first| (first, self.entries.clock().now()))?;
        let (tolerance, _) = PageMeta::tolerance(self.pages().heap.page(page).bytes());
        (time <= now).then(|| (page, SweepKind::Expire(Survey::new(now, tolerance, effort.quiet))))
    }

    /// Takes a page that is due or, for a thorough effort, has any expired entry.
    pub fn plan_expiry(&self, effort: &Effort) -> Option<Sweep> {
        self.take(|lists| {
            self.expired(
                if effort.thorough { lists.first_to_expire() } else { lists.first_due() },
                effort,
            )
        })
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
        lists.take_for_sweep(&self.pages().heap, page);
        Some(Sweep::new(self.pages(), page, kind))
    }

    /// Whether live entries and metadata certainly fill four fifths of the capacity.
    pub fn is_full(&self, lists: &PageLists) -> bool {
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
        let unsealed = open * self.pages().heap.page_bytes() + lists.refilling_bytes;
        let expired = lists
            .first_to_expire()
            .map_or(0, |_| lists.expired_at_most(&self.pages().heap, self.entries.clock().now()));
        let doubtful = lists.slack + expired + unsealed;
        in_use.saturating_sub(doubtful) >= self.pages().eviction_threshold()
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
        coming && !self.is_full(lists)
    }

    /// The page to evict from.
    fn victim(&self, lists: &mut PageLists, effort: &mut Effort) -> Option<(PageId, SweepKind)> {
        let (entries, mut tally, mut passes) = (self.nodes().entry_count(), Tally::default(), 0);
        let mut page = self.oldest(lists, entries, effort)?;
        while passes < PASSES && effort.may_keep() && self.pass_over(lists, page, &mut tally) {
            (passes, effort.kept) = (passes + 1, effort.kept + VISIT_BYTES);
            page = self.oldest(lists, entries, effort)?;
        }
        if passes > 0 {
            self.pages().policy.settle(&mut tally);
        }
        // The next eviction from this queue starts by reading that page's first entry.
        if let Some(next) = lists.after(&self.pages().heap, page) {
            let words = self.pages().pool(owner_of(next)).walk(next).words(0);
            words.first().into_iter().for_each(racy::prefetch_for_write);
        }
        self.pages().policy.start_evicting();
        Some((page, SweepKind::Evict))
    }

    /// The oldest page of the queue that the policy names.
    fn oldest(&self, lists: &PageLists, entries: usize, effort: &Effort) -> Option<PageId> {
        let preferred = self.pages().policy.victim(Occupancy { bytes: lists.bytes, entries });
        // One large entry can be a whole queue, and has had no lap while it is the newest there.
        let is_fair = |&page: &PageId| {
            let is_new = effort.written == Some(page) || lists.is_newest(&self.pages().heap, page);
            effort.must_evict || !page.is_extent() || !is_new
        };
        (std::iter::once(preferred).chain(Queue::ALL))
            .find_map(|queue| lists.oldest(&self.pages().heap, queue).filter(is_fair))
    }

    /// Gives a page its next lap without a sweep, if the page has one entry and that has earned it. On
    /// several nodes the entry's votes count too, which only a sweep reads.
    fn pass_over(&self, lists: &mut PageLists, id: PageId, tally: &mut Tally) -> bool {
        let (page, policy) = (self.pages().heap.page(id), &self.pages().policy);
        let (hash, node) = (page.notes.sole_hash.load(Relaxed), self.nodes().node(owner_of(id)));
        if hash != 0
            && self.nodes().numa.is_none()
            && policy.lists().is_none()
            // A look that waited for the bucket would take the locks out of order.
            && let Glance::Maybe(slot) = node.index.glance(hash)
            && node.pool.page_of(slot.location()) == id
            && let score = Score::from_bits(slot.score())
            && let Some(score) = policy.renewal(tally, page.notes.queue(), score, page.filled())
        {
            slot.set_score(score.bits());
            lists.requeue(&self.pages().heap, id, Queue::Main);
            return true;
        }
        false
    }
}
