//! Changing the capacity of a cache that is in use.
//!
//! The capacity changes at once, and the budget's limit follows. The limit falls only onto memory that
//! has been freed, so sweeps can still keep the best entries. Writers take steps toward it too, or
//! enough of them would take the memory as fast as one thread frees it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pagealloc::{NoRoom, os_page_bytes};

use super::ByteStore;
use super::entries::Removals;
use super::failpoint::failpoint;
use super::pages::GarbageRatio;
use crate::Error;
use crate::core::{lock, wait};

/// How long a shrink waits for readers that are borrowing too much for it.
const LOAN_TIMEOUT: Duration = Duration::from_millis(100);

impl ByteStore {
    pub fn resize(&self, capacity: usize) -> Result<(), Error> {
        let before = self.capacity();
        self.set_capacity(Some(capacity))?;
        failpoint("capacity set");
        let result = self.reach_capacity();
        if result.is_err() && capacity < before {
            self.resize(before)?;
        }
        tracing::debug!(before, after = self.capacity(), "cache resized");
        result
    }

    /// Keeps `bytes` of the capacity from the budget, once [`refit`](Self::refit) has been called.
    #[cfg(feature = "peers")]
    pub fn set_aside(&self, bytes: usize) -> Result<(), Error> {
        self.pages().capacity.set_aside(bytes, self.least_bytes())
    }

    /// Undoes [`set_aside`](Self::set_aside), likewise.
    #[cfg(feature = "peers")]
    pub fn take_back(&self, bytes: usize) {
        let _resizing = lock(&self.pages().capacity.resizing);
        self.pages().capacity.set_aside.fetch_sub(bytes, Relaxed);
    }

    /// Resizes the budget to what is left of the capacity.
    #[cfg(feature = "peers")]
    pub fn refit(&self) -> Result<(), Error> {
        self.set_capacity(None).and_then(|()| self.reach_capacity())
    }

    fn reach_capacity(&self) -> Result<(), Error> {
        // The listener runs between steps, and may itself resize; the latest request wins.
        let (mut removals, mut result) = (Removals::default(), Ok(false));
        while let Ok(false) = result {
            // Sealing trims the lanes' pages that were sized for a larger cache, and shows their garbage.
            self.pages().seal_early(GarbageRatio::NONE, |page| {
                page.filled + page.remaining > self.pages().heap.page_bytes()
            });
            result = self
                .step_toward_capacity(&mut removals)
                .and_then(|()| self.finish_resize(&mut removals));
            self.reclaimer.deliver(&mut removals);
        }
        result.map(drop)
    }

    /// Sets the goal, unless borrowed values put it out of reach. Nothing has been evicted by then.
    /// `None` keeps the capacity.
    fn set_capacity(&self, capacity: Option<usize>) -> Result<(), Error> {
        let (least, start) = (self.least_bytes(), Instant::now());
        let excess = |goal: usize| {
            let heap = &self.pages().heap;
            let unswept = self.pages().lists().held_unswept(heap);
            (heap.pinned_bytes() + unswept + self.pages().held.bytes()).saturating_sub(goal / 2)
        };
        wait(|| {
            let _resizing = lock(&self.pages().capacity.resizing);
            let capacity = capacity.unwrap_or_else(|| self.capacity());
            if let Err(error) = self.pages().capacity.check_resize(capacity, least) {
                return Some(Err(error));
            }
            let goal = self.pages().capacity.limit_for(capacity);
            if goal < self.pages().budget().limit() {
                self.pages().limit_loans(goal);
                if let bytes @ 1.. = excess(goal) {
                    let is_late = start.elapsed() > LOAN_TIMEOUT;
                    if is_late {
                        self.pages().limit_loans(self.pages().capacity.limit());
                    }
                    return is_late.then_some(Err(NoRoom { bytes }.into()));
                }
                self.fast_writes.store(false, Relaxed);
            }
            self.pages().capacity.bytes.store(capacity, Relaxed);
            self.pages().budget().set_limit(self.pages().budget().limit().max(goal));
            self.pages().limit_loans(goal);
            if !self.pages().is_shrinking() {
                // ARC's and LRU's lists grow before entries may. `finish_resize` meets any failure.
                let _ = self.fit_to_limit();
            }
            self.pages().capacity.set_max_entry();
            Some(Ok(()))
        })
    }

    /// What the cache holds even when empty.
    fn least_bytes(&self) -> usize {
        self.fixed_bytes()
            + self.pages().heap.bookkeeping_bytes()
            + 2 * self.nodes().by_index.len() * os_page_bytes()
    }

    /// Sizes everything that follows the budget's limit.
    pub(super) fn fit_to_limit(&self) -> Result<(), Error> {
        let (limit, nodes) = (self.pages().budget().limit(), self.nodes().by_index.len());
        let lanes = self.pages().fit_to_limit(self.topology().cpu_count());
        self.sweeps().sweepers.limit(lanes * nodes.next_power_of_two());
        let annex = self
            .nodes()
            .numa
            .as_ref()
            .map_or(Ok(0), |numa| self.pages().with_spares(|| numa.resize_annex(limit)))?;
        if let Some(lists) = self.pages().policy.lists() {
            // ARC and LRU evict from any page, which scatters garbage. Leaving 10% of the budget for
            // garbage bounds compaction to a few copies an insert, but 80% is promised in any case.
            let open_pages = (3 * nodes + 3) * self.pages().heap.page_bytes();
            let usable =
                (limit.saturating_sub(open_pages) / 10 * 9).max(self.pages().eviction_threshold());
            lists.set_capacity(usable.saturating_sub(self.fixed_bytes() + annex));
        }
        Ok(())
    }

    /// A writer's share of a shrink.
    pub(super) fn help_to_shrink(&self, steps: usize, removals: &mut Removals) {
        // A failure is for the caller of `resize` to meet.
        let _ = (0..steps).take_while(|_| self.pages().is_shrinking()).try_for_each(|_| {
            self.step_toward_capacity(removals)?;
            self.reclaimer.deliver_if_large(removals);
            Ok::<_, Error>(())
        });
    }

    /// Shrinks the indexes a little, or else lowers the limit by a page or more.
    fn step_toward_capacity(&self, removals: &mut Removals) -> Result<(), Error> {
        let budget = self.pages().budget();
        if let Some(numa) = self.nodes().numa.as_ref().filter(|_| self.pages().is_shrinking()) {
            numa.resize_annex(self.pages().capacity.limit())?;
        }
        // The indexes shrink first, or entries would be evicted to make room for empty buckets.
        if self.sweeps().rehash_all() {
            return Ok(());
        }
        // An index that has stopped part way needs room, and would never get it under a falling limit.
        if let Some(node) = self.nodes().by_index.iter().find(|node| node.index.is_resizing()) {
            let rehash = || Ok(self.sweeps().rehash_step(node.owner, 1)?);
            return self.reclaimer.retry_with_reclaim(removals, rehash);
        }
        let (wanted, mut lowered) = (self.pages().heap.page_bytes(), 0);
        self.reclaimer.retry_with_reclaim(removals, || {
            let _resizing = lock(&self.pages().capacity.resizing);
            let (limit, goal) = (budget.limit(), self.pages().capacity.limit());
            let step = budget.available().min(limit.saturating_sub(goal));
            budget.set_limit(limit - step);
            lowered += step;
            let missing = wanted.saturating_sub(lowered).min((limit - step).saturating_sub(goal));
            if missing == 0 { Ok(()) } else { Err(NoRoom { bytes: missing }.into()) }
        })?;
        self.pages().heap.release_spares_for(0);
        self.pages().set_reserve();
        Ok(())
    }

    /// Sizes what follows the limit, and says whether the limit had arrived.
    fn finish_resize(&self, removals: &mut Removals) -> Result<bool, Error> {
        let budget = self.pages().budget();
        if self.pages().is_shrinking() {
            return Ok(false);
        }
        // A writer may have taken some memory just before the limit fell onto it.
        self.reclaimer.retry_with_reclaim(removals, || {
            if self.pages().heap.release_spares_for(0) {
                return Ok(());
            }
            // Not the resident excess, which a page that was freed just now would swell.
            Err(NoRoom { bytes: budget.in_use().saturating_sub(budget.limit()).max(1) }.into())
        })?;
        self.reclaimer.retry_with_reclaim(removals, || {
            let _resizing = lock(&self.pages().capacity.resizing);
            let has_arrived = !self.pages().is_shrinking();
            self.fit_to_limit()?;
            self.fast_writes.store(has_arrived && self.allows_fast_writes(), Relaxed);
            Ok(has_arrived)
        })
    }
}
