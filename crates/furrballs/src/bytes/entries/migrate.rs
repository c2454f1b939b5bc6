//! Gravity: readers vote, and the entries that they win move to them.
//!
//! An entry normally migrates when its page is swept, since it would be copied anyway. A cache that is
//! only read never sweeps, so after about 64 remote reads the reader migrates the entry itself.

use cmap_seqlock::Full;
use gravity::Votes;
use pagealloc::{Generation, Location, Priority};
use policy_remarc::{Queue, Score};

use super::{Departure, Entries, Placed, Remains};
use crate::bytes::failpoint::failpoint;
use crate::bytes::layout::{EntryRef, Key, NodeIndex};
use crate::bytes::nodes::{LockedSlot, Numa};
use crate::core::counters::Counter;

/// An entry that is to change node.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    pub hash: u64,
    pub from: NodeIndex,
    pub location: Location,
    /// Of its page. This and `entry` were read while the page could not be freed.
    pub generation: Option<Generation>,
    pub entry: EntryRef<'a>,
    pub to: NodeIndex,
    pub queue: Queue,
    pub score: Score,
}

/// Why an entry did not move.
pub enum MigrateError {
    NoRoom,
    /// The entry has gone, or the other node is busy.
    Race,
}

impl Entries {
    /// Records a sampled read from `home` of a key on `owner`, and gives the move that is then overdue,
    /// if any. The caller holds no lock or pin.
    #[inline(never)]
    pub fn vote(&self, home: NodeIndex, key: &Key, owner: NodeIndex) -> Option<Move<'_>> {
        let slot = self.nodes.node(owner).lock(key);
        let location = slot.location()?;
        let mut entry = self.pages().entry_at(owner, location);
        let votes = entry.header.votes();
        let votes = if owner == home { votes.against() } else { votes.for_node(home) };
        entry.set_header(entry.header.with_votes(votes));
        (votes.overdue() == Some(home)).then(|| {
            let page = self.pages().heap.page(self.pages().pool(owner).page_of(location));
            Move {
                hash: key.hash,
                from: owner,
                location,
                generation: page.generation(),
                entry,
                to: home,
                queue: page.notes.queue(),
                score: Score::from_bits(slot.score()),
            }
        })
    }

    /// The other node that an entry's readers have voted for, if any.
    #[inline(always)]
    pub fn wanted_by(&self, owner: NodeIndex, entry: &EntryRef) -> Option<NodeIndex> {
        self.nodes.numa.as_ref()?;
        entry.header.votes().candidate().filter(|&candidate| candidate != owner)
    }

    /// Gives a locked entry the votes of the one that it replaces, or a key that is often
    /// overwritten would never move.
    #[inline(always)]
    pub fn inherit_votes(&self, owner: NodeIndex, location: Location, old: &EntryRef) {
        if old.header.votes() != Votes::default() {
            let mut new = self.pages().entry_at(owner, location);
            new.set_header(new.header.with_votes(old.header.votes()));
        }
    }

    /// Moves an entry in one step, with both of its buckets locked. The caller holds no bucket or
    /// stripe. Returns a count that goes up with each move to that node.
    pub fn migrate(&self, numa: &Numa, wanted: Move) -> Result<usize, MigrateError> {
        let Move { hash, from, location, entry, to, queue, .. } = wanted;
        // An overwrite can change the entry's size until it is locked, but not its slot's.
        let bytes = entry.header.slot_bytes();
        let lane = self.nodes.node(to).pages.lanes.try_lock().ok_or(MigrateError::Race)?;
        self.nodes.shrink_annex_for(bytes);
        let mut allocation = self
            .pages()
            .try_allocate(lane, queue, bytes, Priority::Ordinary)
            .map_err(|_| MigrateError::NoRoom)?;
        let mut copy = |entry: &EntryRef| {
            let place = allocation.bump(entry.header.bytes());
            (place, entry.copy_to(self.pages().pool(to).words(place), Votes::default()))
        };
        // A huge value never changes, so no lock need wait while it is copied.
        let early = entry.header.is_huge().then(|| copy(&entry));
        failpoint("copied");

        let stripe = numa.key_locks.lock(hash);
        let (mut source, mut target) = match self.lock_both(&wanted) {
            Ok(Some(both)) => both,
            failure => {
                early.iter().for_each(|(place, copy)| self.pages().mark_garbage(to, *place, copy));
                drop((stripe, allocation));
                if failure.is_err() {
                    let extended =
                        self.pages().with_spares(|| self.nodes.node(to).index.extend(hash));
                    extended.map_err(|_| MigrateError::NoRoom)?;
                }
                return Err(MigrateError::Race);
            }
        };
        let entry = entry.reread();
        let (place, moved) = early.unwrap_or_else(|| copy(&entry));
        if moved.header.time_words() > 0 {
            // A read may have put the deadline off since an early copy.
            moved.set_deadline(entry.deadline());
        }
        self.pages().lower_page_deadline(to, place, moved.deadline(), moved.header.bytes());
        Self::publish(
            self.nodes.node(to),
            &mut target,
            (place, wanted.score),
            entry.header.namespace(),
        );
        numa.moves.count_move(hash);
        let old = Placed { node: self.nodes.node(from), location, entry };
        self.retire(old, Some(&mut source), Departure::moved(Remains::Garbage));
        Ok(self.nodes.node(to).counters.add(Counter::Migrations, 1) as usize)
    }

    /// Locks an entry, unless it has gone, and a free slot for it on its new node.
    fn lock_both(&self, wanted: &Move) -> Result<Option<(LockedSlot<'_>, LockedSlot<'_>)>, Full> {
        let Move { hash, from, location, generation, to, .. } = *wanted;
        let source = || self.nodes.node(from).index.lock(hash, |found| found == location);
        let target = || {
            let mut slot = self.nodes.node(to).index.lock(hash, |_| false);
            slot.reserve().map(|()| slot)
        };
        // All of the lower node's buckets come first, or opposite moves could wait for each other.
        let (source, target) = if from < to {
            (source(), target()?)
        } else {
            let target = target()?;
            (source(), target)
        };
        // On a page that was freed and reused, the location could be another write's.
        let page = self.pages().heap.page(self.pages().pool(from).page_of(location));
        let is_there = source.location().is_some() && page.generation() == generation;
        Ok(is_there.then_some((source, target)))
    }
}
