//! Gravity: readers vote, and sweeps move the entries that they have won.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_queue::ArrayQueue;
use gravity::{Owner, Votes};
use pagealloc::{Location, PageId, Priority};
use policy_remarc::{Queue, Score};

use super::Engine;
use super::counters::Counter;
use super::key::Key;
use super::pages::Room;
use super::record::Stored;
use super::remote::Numa;
use crate::removal::Removals;

/// What one vote for a candidate adds to its page's pull, if the entry is smaller.
const LEAST_PULL: usize = 256;

impl Engine {
    /// Records a sampled read from `home` of a key on `owner`. Remote readers then pay for a slice
    /// of the sweeps, so that a cache that is only read converges too.
    #[inline(never)]
    pub(super) fn vote(
        &self,
        attracted: &ArrayQueue<PageId>,
        home: Owner,
        key: &Key,
        owner: Owner,
    ) {
        let slot = self
            .store(owner)
            .index
            .lock(key.hash, |location| self.entry_at(owner, location).has_key(key));
        let Some(location) = slot.location() else { return };
        let mut entry = self.entry_at(owner, location);
        let votes = entry.header.votes();
        let votes = if owner == home { votes.against() } else { votes.for_node(home) };
        entry.set_header(entry.header.with_votes(votes));
        if owner == home {
            return;
        }
        if votes.candidate() == Some(home) {
            // Votes go on adding up, so even one hot candidate gets its page swept in the end.
            let id = self.pool(owner).page_of(location);
            let (page, pull) = (self.heap.page(id), entry.header.bytes().max(LEAST_PULL));
            let total = page.notes.pull.load(Relaxed) as usize + pull;
            let queued = total >= page.bytes() / 8 && attracted.push(id).is_ok();
            page.notes.pull.store(if queued { 0 } else { total.min(page.bytes()) as u32 }, Relaxed);
            if queued {
                self.want_sweep();
            }
        }
        drop(slot);
        if self.sweep_wanted.load(Relaxed) {
            let mut removals = Removals::default();
            self.sweep_for(0, &mut removals);
            removals.deliver(&self.listener);
        }
    }

    /// The other node that an entry's readers have voted for, if any.
    #[inline(always)]
    pub(super) fn wanted_by(&self, owner: Owner, entry: &Stored) -> Option<Owner> {
        self.numa.as_ref()?;
        entry.header.votes().candidate().filter(|&candidate| candidate != owner)
    }

    /// Moves an entry, whose page the caller is sweeping, to another node. Returns the entry as it
    /// was left behind, or `None` if it has gone or there is no room for it there just now.
    pub(super) fn migrate(
        &self,
        numa: &Numa,
        (from, location, hash): (Owner, Location, u64),
        (to, queue, score): (Owner, Queue, Score),
    ) -> Option<Stored<'_>> {
        // A rewrite can change the entry's size until its stripe is locked, but not its slot's.
        let bytes = self.entry_at(from, location).header.slot_bytes();
        let lane = self.store(to).lanes.try_lock()?;
        let mut room: Room = self.room_in(lane, queue, bytes, Priority::Ordinary).ok()?;

        let stripe = numa.stripes.of(hash).lock();
        // The two indexes are locked in turn, never together. In between the key is in both, with
        // one value, since the stripe keeps writers out.
        let lock_source = || self.store(from).index.lock(hash, |found| found == location);
        let source = lock_source();
        source.location()?;
        let entry = self.entry_at(from, location);
        let target = room.bump(entry.header.bytes());
        let copy = entry.copy_to(self.pool(to).words(target), Votes::default());
        drop(source);

        let mut slot = self.store(to).index.lock(hash, |_| false);
        if slot.reserve().is_err() {
            self.bury(to, target, &copy);
            drop((slot, stripe, room));
            let _ = self.with_spares(|| self.store(to).index.extend(hash));
            return None;
        }
        slot.set(target, score.bits());
        self.note_deadline(to, target, copy.deadline());
        drop(slot);

        let mut source = lock_source();
        source.remove();
        entry.reread().mark_dead();
        self.count_entry(from, entry.header.space(), -1);
        self.count_entry(to, entry.header.space(), 1);
        self.store(to).counters.add(Counter::Migrations, 1);
        Some(entry)
    }
}
