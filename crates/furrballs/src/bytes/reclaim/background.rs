//! The sweeping that calls do ahead of need: a little after each few writes, and some for readers.

use std::sync::atomic::Ordering::Relaxed;

use pagealloc::{NoRoom, PageId};

use super::Reclaimer;
use crate::bytes::entries::{MigrateError, Move, Removals};
use crate::bytes::layout::{Key, NodeIndex};
use crate::bytes::nodes::Numa;
use crate::bytes::pages::GarbageRatio;
use crate::bytes::sweeps::{ALLOWANCE, Effort, Sweep, SweepKind, TouchedNodes};
use crate::core::expiry::Expiration;

/// A reader sweeps as a writer of this many times the entry would. Even pages that are only a
/// thirty-second garbage then give back the room that its moves take.
const DEBT_PER_BYTE: usize = 12;

/// Nothing is evicted to make way for an entry of more than this part of the budget.
const LARGEST_SHARE: usize = 16;

impl Reclaimer {
    /// A writer's share of the work, after it has appended `debt` bytes on a node.
    #[inline]
    pub fn amortized_maintenance(
        &self,
        owner: NodeIndex,
        debt: usize,
        appends: usize,
        removals: &mut Removals,
    ) {
        self.pay(owner, (debt, None), appends, removals);
    }

    /// A writer's share of the work, after it has written an entry of `bytes` on a page of its own.
    pub fn pay_for_extent(
        &self,
        owner: NodeIndex,
        (bytes, extent): (usize, PageId),
        removals: &mut Removals,
    ) {
        let mut lane = self.nodes().node(owner).pages.lanes.lock();
        lane.appends = lane.appends.wrapping_add(1);
        let appends = lane.appends;
        drop(lane);
        self.pay(owner, (bytes, Some(extent)), appends, removals);
    }

    #[inline(always)]
    fn pay(
        &self,
        owner: NodeIndex,
        (debt, written): (usize, Option<PageId>),
        appends: usize,
        removals: &mut Removals,
    ) {
        if self.nodes().node(owner).is_rehash_due(appends) {
            // The entry is stored whatever happens here, and a later write will try again.
            let _ = self.retry_with_reclaim(removals, || {
                Ok(self.sweeps.rehash_step(owner, 1 + debt / 1024)?)
            });
        }
        if self.pages().sweep_wanted.load(Relaxed) {
            self.sweep_for(Effort { needed: debt, written, ..Effort::default() }, removals);
        }
    }

    /// Sweeps at least one step, and in proportion to what `effort` needs, unless every sweeper is busy.
    pub fn sweep_for(&self, mut effort: Effort, removals: &mut Removals) {
        while self.sweep_some(&mut effort, removals) {
            self.deliver_if_large(removals);
        }
    }

    /// Sweeps until `effort` is paid. Says whether it stopped early so that the listener can be told.
    #[inline]
    fn sweep_some(&self, effort: &mut Effort, removals: &mut Removals) -> bool {
        let Some(mut sweeper) = self.sweeps.sweepers.try_lock() else { return false };
        let mut touched = TouchedNodes::default();
        sweeper.iter_mut().for_each(|sweep| self.sweeps.reconsider_if_dirtier(sweep));
        let is_interrupted = loop {
            if sweeper.is_none() {
                self.pages().sweep_wanted.store(false, Relaxed);
                *sweeper = self.sweeps.plan(effort);
            }
            match &*sweeper {
                None => break false,
                Some(Sweep { kind: SweepKind::Evict | SweepKind::Purge, .. }) if effort.quiet => {
                    break false;
                }
                Some(_) => self.pages().want_sweep(),
            }
            if let Some(more) = self.sweeps.step(&mut sweeper, effort, removals) {
                touched = touched.union(more);
            }
            if effort.has_paid(|| self.pages().is_memory_short()) || effort.failed_compactions > 0 {
                break false;
            }
            if removals.is_large() {
                break true;
            }
        };
        drop(sweeper);
        self.sweeps.rehash_touched(touched);
        is_interrupted
    }

    /// Does a bounded part of the pending work, and says whether more may remain.
    pub fn maintain(&self) -> bool {
        let (mut effort, mut removals) =
            (Effort { thorough: true, ..Effort::default() }, Removals::default());
        let now = self.entries().clock().now();
        self.pages().seal_early(GarbageRatio::MOSTLY, |page| {
            page.earliest <= now || (page.filled > 0 && page.garbage == page.filled)
        });
        self.complete_all(&mut effort, &mut removals);
        let mut swept = true;
        while swept && effort.examined + effort.searched < ALLOWANCE {
            let mut sweeper = self.sweeps.sweepers.lock();
            if sweeper.is_none() {
                let may_compact = effort.failed_compactions == 0;
                *sweeper = if may_compact {
                    self.sweeps.plan(&mut effort)
                } else {
                    self.sweeps.plan_expiry(&effort)
                };
            }
            let touched = self.sweeps.complete(&mut sweeper, &mut effort, &mut removals);
            drop(sweeper);
            self.deliver_if_large(&mut removals);
            swept = touched.map(|touched| self.sweeps.rehash_touched(touched)).is_some();
        }
        self.deliver(&mut removals);
        self.pages().heap.unpark();
        let (budget, resizing) = (self.pages().budget(), self.sweeps.rehash_all());
        let floor = (budget.in_use() + self.pages().headroom())
            .max(budget.resident().saturating_sub(ALLOWANCE));
        let mut released = false;
        while budget.resident() > floor && self.pages().heap.release_spare() {
            released = true;
        }
        // A compaction can have copied an entry to an open page just before that entry expired.
        (swept && effort.failed_compactions == 0)
            || self.pages().seal_expired(self.entries().clock().now())
            || self.pages().has_expired(self.entries().clock())
            || resizing
            || released
    }

    /// Does all the work that is pending, though no more than the capacity could hold.
    pub fn maintain_fully(&self) {
        let slices = self.pages().budget().limit() / ALLOWANCE * 4 + 16;
        (0..slices).take_while(|_| self.maintain()).for_each(drop);
    }

    /// What a reader may do to the pages. A read never runs the listener.
    fn readers_effort(&self, needed: usize) -> Effort {
        Effort {
            needed,
            thrifty: true,
            quiet: self.entries().notifier.is_some(),
            ..Effort::default()
        }
    }

    /// Puts off the end of a key's time to idle. That makes the key's page come due for nothing, so the
    /// reader also does a step of the search.
    #[inline(never)]
    pub fn extend_deadline(&self, home: NodeIndex, key: &Key) {
        let extend = |old| {
            Some(Expiration { expires_at: self.entries().core.expiry.extension(&old)?, ..old })
        };
        self.entries().retime(home, key, extend);
        if self.pages().has_expired(self.entries().clock()) {
            self.sweep_for(self.readers_effort(0), &mut Removals::default());
        }
    }

    /// Moves an entry, and does the maintenance that no writer may be there to do. A read never runs the
    /// listener, so if there is one, nothing is removed.
    pub fn migrate_to_reader(&self, numa: &Numa, wanted: Move) {
        let (bytes, mut removals) = (wanted.entry.header.bytes(), Removals::default());

        match self.entries().migrate(numa, wanted) {
            Ok(moves) => {
                for owner in [wanted.from, wanted.to] {
                    if self.nodes().node(owner).is_rehash_due(moves) {
                        // A rehash that lacks room is tried again after the next move.
                        let _ = self.sweeps.rehash_step(owner, 1);
                    }
                }
                if self.pages().sweep_wanted.load(Relaxed) || self.pages().is_memory_short() {
                    self.sweep_for(self.readers_effort(DEBT_PER_BYTE * bytes), &mut removals);
                }
            }
            Err(MigrateError::NoRoom) if self.entries().notifier.is_some() => {
                self.sweep_for(self.readers_effort(self.pages().heap.page_bytes()), &mut removals);
            }
            Err(MigrateError::NoRoom) if bytes <= self.pages().budget().limit() / LARGEST_SHARE => {
                // A move frees as much as it takes, so this room serves later moves too.
                let bytes = self.pages().heap.cost_of_opening(bytes);
                let has_room = || (self.pages().budget().available() >= bytes).then_some(());
                let _ = self
                    .retry_with_reclaim(&mut removals, || Ok(has_room().ok_or(NoRoom { bytes })?));
            }
            Err(_) => {}
        }
    }
}
