//! The third layer, and the only code that changes a slot or an entry.
//!
//! An entry is *created* on a page, *published* in a slot, perhaps *overwritten* in place or
//! *relocated*, and at last *retired*. The caller holds the key's lock throughout each step. Nothing
//! here makes room or runs a user's code.

mod migrate;
mod removals;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use pagealloc::{Location, Shareable};
use policy_remarc::Score;

pub use self::migrate::{MigrateError, Move};
pub use self::removals::{Copies, Notifier, Removals};
use super::Settings;
use super::failpoint::failpoint;
use super::layout::{EntryRef, Key, Namespace, NewEntry, NodeIndex, SmallEntry};
use super::nodes::{LockedKey, LockedSlot, Node, Nodes};
use super::pages::{Pages, pool_of};
use crate::core::Core;
use crate::core::clock::{Clock, Time};
use crate::core::counters::Counter;
use crate::core::expiry::{Expiration, Expiry};
use crate::core::listener::Listener;
use crate::core::load::{Loads, WriteKind};
use crate::{Cause, Error, Value};

/// A key and its value, as a load hands them to its waiters.
pub type Handed = (Value, Value);

pub struct Entries {
    pub nodes: Nodes,
    pub core: Core<Handed>,
    pub notifier: Option<Box<Notifier>>,
}

/// A locked entry, and where it lies.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub node: &'a Node,
    pub location: Location,
    pub entry: EntryRef<'a>,
}

/// What becomes of a retired entry's words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Remains {
    /// They count as garbage.
    Garbage,
    /// The sweep of their page counts them, if the page is to stay.
    Swept,
    /// The next value is written over them.
    Reused,
}

/// Why and how an entry is retired.
pub struct Departure<'a> {
    /// `None` if the value lives on elsewhere.
    pub cause: Option<Cause>,
    pub remains: Remains,
    /// `None` if the caller knows that there is no listener.
    pub removals: Option<&'a mut Removals>,
}

impl Departure<'_> {
    fn moved(remains: Remains) -> Self {
        Self { cause: None, remains, removals: None }
    }
}

impl Entries {
    pub fn new(
        settings: &Settings,
        listener: Option<Arc<Listener<Copies>>>,
    ) -> Result<Self, Error> {
        let nodes = Nodes::new(settings, listener.is_some())?;
        let cpus = nodes.node_map.topology.cpu_count();
        let loads = Loads::new(settings.capacity / 256, cpus, settings.load_timeout);
        let core = Core { expiry: Expiry::new(&settings.expiry), loads };
        Ok(Self { nodes, core, notifier: listener.map(Notifier::new) })
    }

    #[inline(always)]
    pub fn pages(&self) -> &Pages {
        &self.nodes.pages
    }

    #[inline(always)]
    pub fn clock(&self) -> &Clock {
        &self.core.expiry.clock
    }

    /// Writes an entry into words that were just allocated. No reader can find it yet.
    #[inline(always)]
    pub fn create<'a>(&self, new: &NewEntry, node: &'a Node, location: Location) -> EntryRef<'a> {
        self.pages().lower_page_deadline(
            node.owner,
            location,
            new.expiration.expires_at,
            new.bytes,
        );
        EntryRef::create(node.pool.words(location), new)
    }

    /// Points a reserved slot at an entry, which readers can then find.
    #[inline(always)]
    fn publish(
        node: &Node,
        slot: &mut LockedSlot,
        (location, score): (Location, Score),
        namespace: Namespace,
    ) {
        let is_new = slot.location().is_none();
        slot.set(location, score.bits());
        if is_new {
            node.count_entry(namespace, 1);
        }
    }

    /// Takes an entry out of use, and out of `slot` if that is given. Every value leaves the cache here.
    #[inline(always)]
    pub fn retire(&self, old: Placed, slot: Option<&mut LockedSlot>, departure: Departure) {
        let (Placed { node, location, entry }, namespace) = (old, old.entry.header.namespace());
        match departure.cause {
            Some(Cause::Evicted) => _ = node.counters.add(Counter::Evictions, 1),
            Some(Cause::Expired) => _ = node.counters.add(Counter::Expirations, 1),
            _ => {}
        }
        if let (Some(cause), Some(removals)) = (departure.cause, departure.removals)
            && let Some(notifier) = &self.notifier
            && namespace == Namespace::USER
        {
            notifier.keep(self.pages(), (node.owner, location, entry), cause, removals);
        }
        match departure.remains {
            Remains::Garbage => self.pages().mark_garbage(node.owner, location, &entry),
            Remains::Swept => self.pages().mark_dead(node.owner, location, &entry),
            Remains::Reused => {}
        }
        // Last: once the filter has forgotten the key, writers pass this node by, and no hint may
        // still lead to the old value.
        if let Some(slot) = slot {
            node.count_entry(namespace, -1);
            slot.remove();
        }
    }

    /// The point, under a key's lock, at which an insert or removal of the key takes effect.
    #[inline(always)]
    pub fn begin_write(&self, key: &Key, kind: WriteKind) {
        self.core.loads.on_write(key.hash, kind);
        failpoint("noted");
    }

    /// Gives a locked key an entry that was created for it, and retires the one that it had.
    #[inline(always)]
    pub fn replace(
        &self,
        locked: &mut LockedKey,
        new: (Location, Score),
        namespace: Namespace,
        departure: Departure,
    ) {
        let (node, old) = (locked.node, Placed::of(locked));
        Self::publish(node, &mut locked.slot, new, namespace);
        if let Some(old) = old {
            self.inherit_votes(node.owner, new.0, &old.entry);
            self.retire(old, None, departure);
        }
    }

    /// Whether a locked entry can take a new value in place without a reader being misled. `same_shape`
    /// says that the entry is small, and has the new one's length and words of time.
    #[inline(always)]
    pub fn claim_in_place(&self, old: &mut Placed, new: &NewEntry, same_shape: bool) -> bool {
        if !same_shape && !old.entry.has_room_for(new.value, &new.expiration) {
            return false;
        }
        if self.nodes.numa.is_some() {
            old.entry.mark_overwritten();
        }
        same_shape
            || !old.entry.header.is_zero_copy()
            || (self.is_unpinned(old.node.owner, old.location, new.value)
                && old.entry.shareable().is_none_or(Shareable::is_unshared))
    }

    /// Whether no reader has a locked entry's value pinned. Looking costs a cache line for each pin,
    /// so for a value shorter than that the answer is no, and the write goes elsewhere.
    #[inline(never)]
    fn is_unpinned(&self, owner: NodeIndex, location: Location, value: &[u8]) -> bool {
        failpoint("unborrowed");
        let pins = self.pages().heap.pins();
        value.len() >= 32 * pins.used_slots()
            && !pins.any(|pool, pinned| pinned == location && pool == pool_of(owner))
    }

    /// Writes a value over a locked entry that was [claimed](Self::claim_in_place). `same_shape` is the
    /// same entry, if no account need change.
    #[inline(always)]
    pub fn overwrite(
        &self,
        mut old: Placed,
        slot: &LockedSlot,
        new: &NewEntry,
        same_shape: Option<SmallEntry>,
        departure: Departure,
    ) {
        self.retire(old, None, departure);
        let mut before = Time::NEVER;
        if same_shape.is_none() || new.expiration.words() > 0 {
            before = old.entry.deadline();
            old.entry.set_expiration(&new.expiration);
        }
        if let Some(small) = same_shape {
            small.overwrite(new.value);
        } else {
            let shrinkage = old.entry.overwrite(new.value);
            if shrinkage != 0 {
                self.pages().add_garbage(old.node.owner, old.location, shrinkage);
            }
            // A value that grows adds bytes that its page has not counted toward any deadline.
            before = if shrinkage < 0 { Time::NEVER } else { before };
        }
        if new.expiration.expires_at < before {
            self.pages().advance_deadline(old.node.owner, old.location, &old.entry);
        }
        slot.set_score(self.pages().policy.rescore(Score::from_bits(slot.score())).bits());
    }

    /// Copies an entry off a page that is being emptied. The copy is made under the bucket's lock, so
    /// that no write in place can land on the old entry.
    #[inline(always)]
    pub fn relocate(
        &self,
        old: Placed,
        slot: &mut LockedSlot,
        (location, score): (Location, Score),
    ) {
        self.publish_copy(old.node, &old.entry, slot, (location, score));
        self.retire(old, None, Departure::moved(Remains::Swept));
    }

    /// Whether a locked entry's memory can be given away without a reader being misled.
    pub fn claim_memory(&self, old: &mut Placed) -> bool {
        if self.nodes.numa.is_some() {
            old.entry.mark_overwritten();
        }
        !self.pages().heap.is_pinned(old.node.pool.page_of(old.location))
    }

    /// As [`relocate`](Self::relocate), by way of `scratch`, so that the new place can be made of the
    /// old one's [claimed](Self::claim_memory) memory. `exchange` gives that place after calling its
    /// argument, or does neither.
    pub fn relocate_via(
        &self,
        scratch: &[AtomicU64],
        old: Placed,
        slot: &mut LockedSlot,
        exchange: impl FnOnce(&dyn Fn()) -> Option<Location>,
    ) -> bool {
        let copy = old.entry.copy_to(scratch, old.entry.header.votes());
        let score = Score::from_bits(slot.score());
        let place = exchange(&|| self.retire(old, None, Departure::moved(Remains::Swept)));
        place.map(|place| self.publish_copy(old.node, &copy, slot, (place, score))).is_some()
    }

    #[inline(always)]
    fn publish_copy(
        &self,
        node: &Node,
        entry: &EntryRef,
        slot: &mut LockedSlot,
        (location, score): (Location, Score),
    ) {
        entry.copy_to(node.pool.words(location), entry.header.votes());
        self.pages().lower_page_deadline(
            node.owner,
            location,
            entry.deadline(),
            entry.header.bytes(),
        );
        Self::publish(node, slot, (location, score), entry.header.namespace());
    }

    /// Changes the times of a key's live entry, and says whether there was one. `None` if the entry has
    /// too few words for the new times. This takes a writer's locks, so that the change follows an entry
    /// that is moving.
    pub fn retime(
        &self,
        home: NodeIndex,
        key: &Key,
        change: impl FnOnce(Expiration) -> Option<Expiration>,
    ) -> Option<bool> {
        let locked = self.nodes.lock_key(home, key, || home);
        let Some(Placed { node, location, entry }) =
            locked.live(self.clock()).and(Placed::of(&locked))
        else {
            return Some(false);
        };
        let before = entry.expiration();
        if let Some(after) = change(before) {
            if after.words() > entry.header.time_words() {
                return None;
            }
            entry.set_expiration(&after);
            if after.expires_at < before.expires_at {
                self.pages().advance_deadline(node.owner, location, &entry);
            }
        }
        Some(true)
    }
}

impl<'a> Placed<'a> {
    #[inline(always)]
    pub fn of(locked: &LockedKey<'a>) -> Option<Self> {
        Some(Self { node: locked.node, entry: locked.entry?, location: locked.slot.location()? })
    }
}
