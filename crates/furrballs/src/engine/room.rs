//! Who sweeps when: a little after each few writes, and as much as it takes when room has run out.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::Backoff;
use gravity::Owner;
use pagealloc::NoRoom;

use super::Engine;
use super::queues::Dirt;
use super::sweep::{Finished, Job};
use crate::Error;
use crate::removal::Removals;

/// The bytes of pages that one call may sweep or copy, beyond those in proportion to its own.
const ALLOWANCE: usize = 1 << 20;
/// Writers sweep this many bytes for each that they append, so sweeps outrun them unless they keep
/// more than three quarters.
const PACE: usize = 4;
/// A call looks for expired entries in this many bytes for each that it needs.
const SEARCH: usize = 32;

/// What one call has done to make room, and how far it may go.
#[derive(Debug, Default)]
pub struct Effort {
    /// The caller cannot go on until there is room.
    pub urgent: bool,
    /// Nothing but eviction is left to try.
    pub must_evict: bool,
    /// Even a single expired entry is worth a sweep.
    pub thorough: bool,
    /// The room is for a move, which is worth much copying before it is worth an eviction.
    pub thrifty: bool,
    pub examined: usize,
    pub kept: usize,
    pub failed_compactions: usize,
    pub needed: usize,
    /// The part of that which is kept from other writers, if this call is the one that may keep any.
    pub saved: Option<usize>,
    /// The allocations that failed though the budget had room just afterwards.
    pub retries: usize,
    sealed_dirty_pages: bool,
    trimmed_pages: bool,
}

impl Effort {
    /// Without a limit, one expired entry on each page would have one call walk the whole cache.
    pub fn may_search(&self) -> bool {
        self.examined < ALLOWANCE + SEARCH * self.needed
    }

    /// Without a limit, a cache in which everything is warm would be copied whole.
    pub fn may_keep(&self) -> bool {
        self.kept < ALLOWANCE + PACE * self.needed
    }
}

impl Engine {
    /// Runs an allocation, returning spare pages to the system if they are in its way.
    pub(super) fn with_spares<T>(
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

    fn release_spares_for(&self, NoRoom { bytes }: NoRoom) -> bool {
        let budget = self.budget();
        bytes <= budget.available()
            && budget.resident() + bytes > budget.limit()
            && self.heap.release_spare()
    }

    /// Runs an allocation, sweeping until it succeeds. The caller holds no lock.
    pub(super) fn with_room<T>(
        &self,
        removals: &mut Removals,
        mut allocate: impl FnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (mut effort, backoff) = (Effort { urgent: true, ..Effort::default() }, Backoff::new());
        let mut exhausted = false;
        loop {
            let no_room = match allocate() {
                Err(Error::Memory(pagealloc::Error::NoRoom(no_room))) => no_room,
                result => return result,
            };
            effort.needed = no_room.bytes;
            effort.retries += usize::from(no_room.bytes <= self.budget().available());
            if self.release_spares_for(no_room) || self.make_room(&mut effort, removals) {
                exhausted = false;
            } else if self.pages_held.load(Relaxed) > 0 || self.tend_all() {
                // Other threads have pages in hand, or an index is still shrinking.
                exhausted = false;
                backoff.snooze();
            } else if std::mem::replace(&mut exhausted, true) {
                return Err(no_room.into());
            }
        }
    }

    /// Frees memory until an allocation is worth trying again, and says whether it got that far.
    fn make_room(&self, effort: &mut Effort, removals: &mut Removals) -> bool {
        while self.reclaim(effort, removals) {
            if self.save_up(effort) {
                return true;
            }
        }
        self.stop_saving(effort);
        false
    }

    /// Takes the mildest step that may free memory, and says whether there was one.
    fn reclaim(&self, effort: &mut Effort, removals: &mut Removals) -> bool {
        let mut sweeper = self.sweepers.lock();
        if sweeper.is_none() {
            *sweeper = self.plan(effort);
        }
        let finished = self.complete(&mut sweeper, effort, removals);
        drop(sweeper);
        if let Some(finished) = finished {
            self.tend_after(finished);
            // The reserve that it lacked may be in other sweepers' hands.
            if effort.failed_compactions > 0 {
                self.complete_all(effort, removals);
            }
            // Or it may lie unused at the ends of open pages, which sealing trims.
            if effort.failed_compactions == 2 && !std::mem::replace(&mut effort.trimmed_pages, true)
            {
                self.seal_early(Dirt::NONE, |_| true);
                effort.failed_compactions = 0;
            }
            return true;
        }
        if self.complete_all(effort, removals) {
            return true;
        }
        self.heap.unpark();
        if self.is_room_coming(&self.queues(), effort) {
            std::thread::yield_now();
            return true;
        }
        let is_dirty = |page: &pagealloc::OpenPage| {
            Dirt::of(self.heap.page(page.id()).notes.garbage(), page.filled()) >= Dirt::SIXTEENTH
        };
        if !std::mem::replace(&mut effort.sealed_dirty_pages, true)
            && self.seal_early(Dirt::MOSTLY, is_dirty)
        {
            return true;
        }
        if let Some(exact) = &self.exact
            && effort.failed_compactions <= 2
            && self.evict_exactly(exact, self.heap.page_bytes(), removals)
        {
            if effort.saved.is_some() {
                self.transit.evicting.store(true, Relaxed);
            }
            effort.sealed_dirty_pages = false;
            return true;
        }
        !std::mem::replace(&mut effort.must_evict, true) || self.seal_early(Dirt::NONE, |_| true)
    }

    /// Sweeps until the sweeper has no job. `None` if it had none.
    pub(super) fn complete(
        &self,
        sweeper: &mut Option<Job>,
        effort: &mut Effort,
        removals: &mut Removals,
    ) -> Option<Finished> {
        let mut nodes = None;
        sweeper.iter_mut().for_each(|job| self.reconsider(job));
        while sweeper.is_some() {
            if let Some(Finished(more)) = self.slice(sweeper, effort, removals) {
                *nodes.get_or_insert(0) |= more;
            }
        }
        nodes.map(Finished)
    }

    /// Waits for every sweep in progress, finishing any that its thread has left, and says whether
    /// there was one.
    fn complete_all(&self, effort: &mut Effort, removals: &mut Removals) -> bool {
        let mut any = false;
        for (mut sweeper, waited) in self.sweepers.each() {
            let finished = self.complete(&mut sweeper, effort, removals);
            drop(sweeper);
            any |= finished.is_some() || (waited && !effort.must_evict);
            finished.into_iter().for_each(|finished| self.tend_after(finished));
        }
        any
    }

    /// [`upkeep`](Self::upkeep) for a cache with no listener.
    #[inline(never)]
    pub(super) fn upkeep_unheard(&self, owner: Owner, debt: usize, appends: usize) {
        self.upkeep(owner, debt, appends, &mut Removals::default());
    }

    /// A writer's share of the work, after it has appended `debt` bytes on a node.
    #[inline]
    pub(super) fn upkeep(
        &self,
        owner: Owner,
        debt: usize,
        appends: usize,
        removals: &mut Removals,
    ) {
        if self.store(owner).needs_tending(appends) {
            // The entry is stored whatever happens here, and a later write will try again.
            let _ = self.with_room(removals, || Ok(self.tend(owner, 1 + debt / 1024)?));
        }
        if self.sweep_wanted.load(Relaxed) {
            self.sweep_for(debt, false, removals);
        }
    }

    /// Sweeps at least one slice, and in proportion to `debt`, unless every sweeper is busy.
    pub(super) fn sweep_for(&self, debt: usize, thrifty: bool, removals: &mut Removals) {
        let (mut effort, mut nodes) = (Effort { needed: debt, thrifty, ..Effort::default() }, 0);
        let Some(mut sweeper) = self.sweepers.try_lock() else { return };
        sweeper.iter_mut().for_each(|job| self.reconsider_if_dirtier(job));
        loop {
            if sweeper.is_none() {
                self.sweep_wanted.store(false, Relaxed);
                *sweeper = self.plan(&effort);
                if sweeper.is_none() {
                    break;
                }
            }

            self.want_sweep();
            if let Some(Finished(more)) = self.slice(&mut sweeper, &mut effort, removals) {
                nodes |= more;
            }
            if effort.examined >= PACE * debt * 3 / 4 || effort.failed_compactions > 0 {
                break;
            }
        }
        drop(sweeper);
        self.tend_after(Finished(nodes));
    }

    pub fn maintain(&self) -> bool {
        let (mut effort, mut removals) =
            (Effort { thorough: true, ..Effort::default() }, Removals::default());
        let now = self.expiry.clock.now();
        self.seal_early(Dirt::MOSTLY, |page| {
            let notes = &self.heap.page(page.id()).notes;
            notes.earliest() <= now || (page.filled() > 0 && notes.garbage() == page.filled())
        });
        self.complete_all(&mut effort, &mut removals);
        let mut swept = true;
        while swept && effort.examined < ALLOWANCE && effort.failed_compactions == 0 {
            let mut sweeper = self.sweepers.lock();
            if sweeper.is_none() {
                *sweeper = self.plan(&effort);
            }
            let finished = self.complete(&mut sweeper, &mut effort, &mut removals);
            drop(sweeper);
            swept = finished.map(|finished| self.tend_after(finished)).is_some();
        }
        removals.deliver(&self.listener);
        self.heap.unpark();
        let (budget, resizing) = (self.budget(), self.tend_all());
        let floor =
            (budget.in_use() + self.headroom()).max(budget.resident().saturating_sub(ALLOWANCE));
        let mut released = false;
        while budget.resident() > floor && self.heap.release_spare() {
            released = true;
        }
        (swept && effort.failed_compactions == 0) || resizing || released
    }

    /// Does all the work that is pending, though no more than the capacity could hold.
    pub fn tidy(&self) {
        let slices = self.capacity() / ALLOWANCE * 4 + 16;
        (0..slices).take_while(|_| self.maintain()).for_each(drop);
    }
}
