//! The fifth layer: who sweeps when. This file is what a call does when room has run out.
//!
//! The caller holds no lock, since any step here may take any lock, wait, or run the listener.

mod background;
mod lists;
mod reservation;

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use pagealloc::Backoff;

use self::reservation::Reservation;
use super::entries::{Entries, Removals};
use super::nodes::Nodes;
use super::pages::{GarbageRatio, Pages, Unsealed};
use super::sweeps::{Effort, Sweeps};
use crate::Error;

pub struct Reclaimer {
    pub sweeps: Sweeps,
    reservation: CachePadded<Reservation>,
}

impl Reclaimer {
    pub fn new(sweeps: Sweeps) -> Self {
        Self { sweeps, reservation: Default::default() }
    }

    #[inline(always)]
    pub fn entries(&self) -> &Entries {
        &self.sweeps.entries
    }

    #[inline(always)]
    pub fn nodes(&self) -> &Nodes {
        self.sweeps.nodes()
    }

    #[inline(always)]
    pub fn pages(&self) -> &Pages {
        self.sweeps.pages()
    }

    /// Runs an allocation, sweeping until it succeeds. The caller holds no lock.
    pub fn retry_with_reclaim<T>(
        &self,
        removals: &mut Removals,
        mut allocate: impl FnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (mut effort, backoff) = (Effort::urgent(), Backoff::new());
        let mut exhausted = false;
        loop {
            effort.max_entry = self.pages().capacity.max_entry();
            let no_room = match allocate() {
                Err(Error::Memory(pagealloc::Error::NoRoom(no_room))) => no_room,
                result => {
                    if effort.has_borrowed_reserve {
                        self.pages().budget().set_reserve(self.pages().least_reserve());
                    }
                    return result;
                }
            };
            effort.needed = no_room.bytes;
            effort.retries += usize::from(no_room.bytes <= self.pages().budget().available());
            if self.pages().release_spares_for(no_room) || self.make_room(&mut effort, removals) {
                exhausted = false;
            } else if self.pages().pages_in_use.load(Relaxed) > 0
                || self.sweeps.rehash_all()
                || self
                    .entries()
                    .notifier
                    .as_ref()
                    .is_some_and(|it| self.pages().held.bytes() > 0 && !it.is_nested())
            {
                // Other threads or their listeners have pages in hand, or an index is still shrinking.
                exhausted = false;
                backoff.snooze();
            } else if std::mem::replace(&mut exhausted, true) {
                return Err(no_room.into());
            }
        }
    }

    /// Frees memory until an allocation is worth trying again, and says whether it got that far.
    fn make_room(&self, effort: &mut Effort, removals: &mut Removals) -> bool {
        let backoff = Backoff::new();
        // If the cache has shrunk meanwhile, the request may no longer be allowed at all.
        let has_shrunk = |effort: &Effort| self.pages().capacity.max_entry() < effort.max_entry;
        let mut has_room = false;
        while !has_room && !has_shrunk(effort) {
            // Before each step that can wait, since other writers go on meanwhile.
            self.reserve_free(effort);
            if !self.reclaim(effort, &backoff, removals) {
                break;
            }
            self.reserve_free(effort);
            self.deliver_while_reserved(effort, removals);
            has_room = self.has_room_for(effort);
        }
        self.release_reservation(effort);
        has_room || has_shrunk(effort)
    }

    /// Takes the mildest step that may free memory, and says whether there was one.
    fn reclaim(&self, effort: &mut Effort, backoff: &Backoff, removals: &mut Removals) -> bool {
        let mut sweeper = self.sweeps.sweepers.lock();
        if sweeper.is_none() {
            *sweeper = self.sweeps.plan(effort);
        }
        let touched = self.sweeps.complete(&mut sweeper, effort, removals);
        drop(sweeper);
        if let Some(touched) = touched {
            self.sweeps.rehash_touched(touched);
            // The reserve that a compaction lacked may be in other sweepers' hands.
            if effort.failed_compactions > 0 {
                self.complete_all(effort, removals);
            }
            // Or the reserve may lie unused at the ends of open pages, which sealing trims.
            if effort.failed_compactions == 2 && !std::mem::replace(&mut effort.trimmed_pages, true)
            {
                self.pages().seal_early(GarbageRatio::NONE, |_| true);
                effort.failed_compactions = 0;
            }
            return true;
        }
        if self.complete_all(effort, removals) {
            return true;
        }
        self.pages().heap.unpark();
        // What this call has evicted may be waiting for its own listener.
        if removals.is_large() {
            return true;
        }
        // Under one lock, or an extent could pass from either state to the other unseen.
        let mut lists = self.pages().lists();
        let (is_room_coming, may_purge) = (
            self.sweeps.is_reclaim_in_progress(&lists, effort),
            self.sweeps.oversized(&mut lists).is_some(),
        );
        drop(lists);
        if is_room_coming {
            backoff.snooze();
            return true;
        }
        let now = self.entries().clock().now();
        let is_dirty = |page: Unsealed| {
            GarbageRatio::of(page.garbage, page.filled) >= GarbageRatio::SIXTEENTH
                || page.earliest <= now
        };
        if !std::mem::replace(&mut effort.sealed_dirty_pages, true)
            && self.pages().seal_early(GarbageRatio::MOSTLY, is_dirty)
        {
            return true;
        }
        if may_purge {
            let _ = self.sweeps.complete(&mut self.sweeps.plan_purge(), effort, removals);
            return true;
        }
        if self.pages().shed_lanes() {
            self.pages().seal_early(GarbageRatio::NONE, |_| true);
            return true;
        }
        if !effort.must_evict && self.sweeps.may_be_loose(effort) && self.tighten(effort) {
            return true;
        }
        if let Some(lists) = self.pages().policy.lists()
            && effort.failed_compactions <= 2
            && self.force_evictions(lists, self.pages().heap.page_bytes(), removals) > 0
        {
            if effort.reserved.is_some() {
                self.reservation.evicting.store(true, Relaxed);
            }
            effort.sealed_dirty_pages = false;
            return true;
        }
        !std::mem::replace(&mut effort.must_evict, true)
            || self.pages().seal_early(GarbageRatio::NONE, |_| true)
    }

    /// Takes the cheapest step that leaves less of the budget unused, and says whether there was one.
    #[cold]
    fn tighten(&self, effort: &mut Effort) -> bool {
        // A page to pack into may need bookkeeping, and a large request has reserved all that is free.
        self.release_reservation(effort);
        let pages = self.pages();
        // Compaction may merge the open pages. Packing needs its output sealed too.
        let mut seal = || {
            let floor = [GarbageRatio::SOME, GarbageRatio::NONE].get(effort.seals_to_pack)?;
            effort.seals_to_pack += 1;
            Some(pages.seal_early(*floor, |_| true))
        };
        if pages.trim_one() || pages.lower_reserve(pages.least_reserve()) || seal() == Some(true) {
            return true;
        }
        // Another thread may have the pages that these steps need.
        if (effort.may_pack() && self.sweeps.pack(effort))
            || self.sweeps.is_reclaim_in_progress(&pages.lists(), effort)
        {
            return true;
        }
        let is_lower = pages.lower_reserve(pages.heap.page_bytes());
        effort.has_borrowed_reserve |= is_lower;
        is_lower
    }

    /// Waits for every sweep in progress, finishing any that its thread has left, and says whether
    /// there was one.
    pub fn complete_all(&self, effort: &mut Effort, removals: &mut Removals) -> bool {
        let mut any = false;
        for (mut sweeper, waited) in self.sweeps.sweepers.each() {
            let touched = self.sweeps.complete(&mut sweeper, effort, removals);
            drop(sweeper);
            any |= touched.is_some() || (waited && !effort.must_evict);
            touched.into_iter().for_each(|touched| self.sweeps.rehash_touched(touched));
            self.deliver_while_reserved(effort, removals);
        }
        any
    }

    /// Tells the listener of some removals.
    #[inline]
    pub fn deliver(&self, removals: &mut Removals) {
        if let Some(notifier) = &self.entries().notifier {
            notifier.deliver(self.pages(), std::mem::take(removals));
        }
    }

    /// As [`deliver`](Self::deliver), in the middle of a call that may remove much more.
    pub fn deliver_if_large(&self, removals: &mut Removals) {
        if let Some(notifier) = self.entries().notifier.as_ref().filter(|_| removals.is_large()) {
            self.deliver(removals);
            notifier.wait_for_margin(self.pages());
        }
    }
}
