//! The general write: in place, appended under the key's lock, or staged before it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gravity::Owner;
use pagealloc::{Location, Priority, racy};
use policy_remarc::{Queue, Remarc, Score};

use super::key::{Key, Space};
use super::pages::{Lane, Room};
use super::record::{Header, Lifetime, MAX_KEY, Plain, Stored};
use super::{Engine, Slot, Store, pool_of};
use crate::removal::Removals;
use crate::{Cause, Error};

/// An entry up to this size is written while its bucket is locked; a larger one before.
const MAX_UNSTAGED: usize = 2048;
/// A lane does its upkeep after this many appends, or this many bytes.
const UPKEEP_APPENDS: usize = 4;
const UPKEEP_BYTES: usize = 4096;

struct Write<'a> {
    home: Owner,
    key: Key<'a>,
    value: &'a [u8],
    lifetime: Lifetime,
    header: Header,
}

/// An entry that has been written to a page and can now be published without waiting for anything.
#[derive(Clone, Copy)]
struct Staged {
    owner: Owner,
    location: Location,
    score: Score,
}

/// How one try at a write ended.
pub(super) enum Attempt {
    Declined,
    Written,
    /// Written over an entry of the same size, which to an exact policy is only a hit.
    Rewritten,
    /// Written, and the lane's upkeep is due: its node, debt and count of appends.
    WrittenOwing(Owner, usize, usize),
    /// It must be staged on this node, with this queue and score if they are decided.
    NeedsRoom(Owner, Option<(Queue, Score)>),
    NeedsBucket(Owner),
}

impl Engine {
    pub fn insert(
        &self,
        home: &Store,
        key: &[u8],
        space: Space,
        value: &[u8],
        ttl: Option<&Duration>,
    ) -> Result<(), Error> {
        check_key(key)?;
        self.insert_if(home, self.hasher.key(key, space), value, ttl, |_| true).map(drop)
    }

    /// Writes a value if `condition` accepts the key's live entry, or its absence, and says whether it
    /// did. The condition runs under the key's lock, perhaps more than once. If the write is refused,
    /// an entry that the condition accepts is removed.
    #[inline(always)]
    pub fn insert_if(
        &self,
        home: &Store,
        key: Key,
        value: &[u8],
        ttl: Option<&Duration>,
        mut condition: impl FnMut(Option<&Stored>) -> bool,
    ) -> Result<bool, Error> {
        let mut begun = None;
        if self.writes_plainly && ttl.is_none() && Plain::<0>::suits(&key, value) {
            match self.write_plainly::<0>(home, &key, value, &Lifetime::FOREVER, &mut condition) {
                Ok(()) => return Ok(true),
                Err(attempt) => begun = attempt,
            }
        }
        self.write(home.owner, (key.bytes, key.hash, key.space), value, ttl, begun, &mut condition)
    }

    /// Any write at all, from the start or from where a plain attempt stopped. The key comes in parts
    /// so that the caller can keep it in registers.
    #[inline(never)]
    fn write(
        &self,
        home: Owner,
        (bytes, hash, space): (&[u8], u64, Space),
        value: &[u8],
        ttl: Option<&Duration>,
        mut begun: Option<Attempt>,
        mut condition: &mut dyn FnMut(Option<&Stored>) -> bool,
    ) -> Result<bool, Error> {
        let key = Key { bytes, hash, space };
        self.store(home).index.prefetch_for_write(hash);
        self.prefetch_ghost(hash);
        let (bytes, limit) = (key.bytes.len() + value.len(), self.capacity.max_entry());
        if bytes > limit || key.bytes.len() > MAX_KEY {
            let error = check_key(key.bytes).err().unwrap_or(Error::EntryTooLarge { bytes, limit });
            return Err(self.refuse(home, key, condition, error));
        }
        let lifetime = self.expiry.lifetime(key.space, ttl);
        if lifetime.words > 0 && !self.reads_carefully.load(Relaxed) {
            self.reads_carefully.store(true, Relaxed);
        }
        if lifetime.words == 1 && self.listener.is_none() && Plain::<1>::suits(&key, value) {
            match self.write_plainly::<1>(self.store(home), &key, value, &lifetime, &mut condition)
            {
                Ok(()) => return Ok(true),
                Err(attempt) => begun = attempt,
            }
        }
        let write =
            Write { home, key, value, header: Header::new(&key, value.len(), &lifetime), lifetime };
        let mut removals = Removals::default();
        let attempt = begun.unwrap_or_else(|| self.attempt(&write, None, condition, &mut removals));
        self.finish(&write, attempt, condition, removals)
    }

    /// Starts to load what the insert of a new key will need.
    #[inline(always)]
    pub fn prefetch_insert(&self, home: &Store, hash: u64) {
        home.index.prefetch_for_write(hash);
        self.prefetch_ghost(hash);
    }

    #[inline(always)]
    pub(super) fn prefetch_ghost(&self, hash: u64) {
        if let Some(ghost) = Remarc::ghost_line(self.ghosts.as_slice(), hash) {
            racy::prefetch(ghost);
        }
    }

    #[cold]
    fn refuse(
        &self,
        home: Owner,
        key: Key,
        condition: &mut dyn FnMut(Option<&Stored>) -> bool,
        error: Error,
    ) -> Error {
        self.remove_if(home, key, condition);
        error
    }

    /// Does what an attempt left undone, with no lock held.
    #[inline(always)]
    fn finish(
        &self,
        write: &Write,
        mut attempt: Attempt,
        condition: &mut dyn FnMut(Option<&Stored>) -> bool,
        mut removals: Removals,
    ) -> Result<bool, Error> {
        let result = loop {
            let next = match attempt {
                Attempt::Declined => break Ok(false),
                Attempt::Rewritten => {
                    self.exact.iter().for_each(|exact| exact.note_hit(write.key.hash));
                    break Ok(true);
                }
                Attempt::Written | Attempt::WrittenOwing(..) => {
                    if let Attempt::WrittenOwing(owner, debt, appends) = attempt {
                        self.upkeep(owner, debt, appends, &mut removals);
                    }
                    if let Some(exact) = &self.exact {
                        self.track(exact, write.key.hash, write.header, &mut removals);
                    }
                    break Ok(true);
                }
                Attempt::NeedsRoom(owner, class) => {
                    self.stage(write, owner, class, condition, &mut removals)
                }
                Attempt::NeedsBucket(owner) => self
                    .with_room(&mut removals, || {
                        Ok(self.store(owner).index.extend(write.key.hash)?)
                    })
                    .map(|()| Attempt::NeedsRoom(owner, None)),
            };
            match next {
                Ok(next) => attempt = next,
                Err(error) => break Err(self.refuse(write.home, write.key, condition, error)),
            }
        };
        removals.deliver(&self.listener);
        result
    }

    /// Makes room while holding nothing, writes the entry there, and only then locks the key.
    #[inline(never)]
    fn stage(
        &self,
        write: &Write,
        owner: Owner,
        class: Option<(Queue, Score)>,
        condition: &mut dyn FnMut(Option<&Stored>) -> bool,
        removals: &mut Removals,
    ) -> Result<Attempt, Error> {
        let (lanes, bytes) = (&self.store(owner).lanes, write.header.bytes());
        let (queue, score) = class.unwrap_or_else(|| self.admit(&mut lanes.lock(), write));
        let mut room = self
            .with_room(removals, || self.room_in(lanes.lock(), queue, bytes, Priority::Ordinary))?;
        let location = room.bump(bytes);
        let entry = self.create(write, owner, location);
        match self.attempt(write, Some(Staged { owner, location, score }), condition, removals) {
            Attempt::Written => Ok(match &mut room {
                Room::Shared(lane, _) => {
                    self.announce(lane, queue, write.key.hash, location);
                    self.note_append(lane, self.store(owner), bytes)
                }
                Room::Extent(..) => Attempt::WrittenOwing(owner, bytes, 0),
            }),
            unpublished => {
                self.bury(owner, location, &entry);
                Ok(unpublished)
            }
        }
    }

    #[inline(always)]
    fn attempt(
        &self,
        write: &Write,
        staged: Option<Staged>,
        condition: &mut (impl FnMut(Option<&Stored>) -> bool + ?Sized),
        removals: &mut Removals,
    ) -> Attempt {
        let Write { home, key, header, .. } = write;
        let if_absent =
            || staged.map_or_else(|| self.place_new(*home, key.hash), |staged| staged.owner);
        let mut locked = self.lock_key(*home, key, if_absent);
        let owner = locked.owner;
        let live = locked.entry.as_ref().filter(|entry| self.expiry.is_live(entry));
        if !condition(live) {
            return Attempt::Declined;
        }
        let cause = if live.is_some() { Cause::Replaced } else { Cause::Expired };
        let old = locked.entry.zip(locked.slot.location());
        let rescored = |slot: &Slot| self.remarc.on_hit(Score::from_bits(slot.score()));

        if let (None, Some((mut entry, location))) = (staged, old)
            && entry.has_room_for(write.value, &write.lifetime)
            && self.claim_in_place(owner, location, &mut entry, write.value)
        {
            self.note_write(key);
            self.note_departure(owner, &entry, cause, removals);
            let same_size = entry.header.bytes() == header.bytes();
            self.overwrite(write, owner, location, &mut entry);
            locked.slot.set_score(rescored(&locked.slot).bits());
            return if same_size { Attempt::Rewritten } else { Attempt::Written };
        }
        if locked.slot.reserve().is_err() {
            return Attempt::NeedsBucket(owner);
        }
        let inherited = old.map(|(_, location)| {
            (
                self.heap.page(self.pool(owner).page_of(location)).notes.queue(),
                rescored(&locked.slot),
            )
        });
        let mut publish = |location, score: Score| {
            self.note_write(key);
            locked.slot.set(location, score.bits());
            let Some((entry, old_location)) = old else {
                return self.count_entry(owner, key.space, 1);
            };
            self.inherit_votes(owner, location, &entry);
            self.note_departure(owner, &entry, cause, removals);
            self.bury(owner, old_location, &entry);
        };

        if let Some(staged) = staged.filter(|staged| staged.owner == owner) {
            publish(staged.location, staged.score);
            return Attempt::Written;
        }
        let unstaged = staged.is_none() && header.bytes() <= MAX_UNSTAGED;
        let Some(mut lane) = unstaged.then(|| self.store(owner).lanes.try_lock()).flatten() else {
            return Attempt::NeedsRoom(owner, inherited);
        };
        let (queue, score) = inherited.unwrap_or_else(|| self.admit(&mut lane, write));
        let Some(location) = lane.bump(queue, header.bytes()) else {
            return Attempt::NeedsRoom(owner, Some((queue, score)));
        };
        self.create(write, owner, location);
        publish(location, score);
        drop(locked);
        self.announce(&mut lane, queue, key.hash, location);
        self.note_append(&mut lane, self.store(owner), header.bytes())
    }

    /// Whether a locked entry, which has room, can be overwritten without a reader being misled.
    #[inline(always)]
    fn claim_in_place(
        &self,
        owner: Owner,
        location: Location,
        entry: &mut Stored,
        value: &[u8],
    ) -> bool {
        if self.numa.is_some() {
            entry.mark_rewritten();
        }
        !entry.header.is_lent() || self.is_unborrowed(owner, location, value)
    }

    /// Whether no reader has a locked entry's value on loan. Looking costs a cache line for each pin,
    /// so for a value shorter than that the answer is no, and the write goes elsewhere.
    #[inline(never)]
    fn is_unborrowed(&self, owner: Owner, location: Location, value: &[u8]) -> bool {
        super::interleave("unborrowed");
        let pins = self.heap.pins();
        value.len() >= 32 * pins.slots()
            && !pins.any(|pool, pinned| pinned == location && pool == pool_of(owner))
    }

    #[inline(always)]
    fn admit(&self, lane: &mut Lane, write: &Write) -> (Queue, Score) {
        if self.exact.is_some() {
            return (Queue::Main, Score::default());
        }
        self.remarc.admit(
            &mut lane.tally,
            self.ghosts.as_slice(),
            write.key.hash,
            write.header.bytes(),
        )
    }

    #[inline(always)]
    fn create(&self, write: &Write, owner: Owner, location: Location) -> Stored<'_> {
        self.note_deadline(owner, location, write.lifetime.deadline);
        Stored::create(
            self.pool(owner).words(location),
            write.header,
            &write.key,
            write.value,
            &write.lifetime,
        )
    }

    #[inline(always)]
    fn overwrite(&self, write: &Write, owner: Owner, location: Location, entry: &mut Stored) {
        let shrinkage = racy::words_for(entry.header.value_len()) as i32
            - racy::words_for(write.value.len()) as i32;
        entry.overwrite(write.value, &write.lifetime);
        self.note_deadline(owner, location, write.lifetime.deadline);
        if shrinkage != 0 {
            self.add_garbage(
                self.pool(owner).page_of(location),
                shrinkage * pagealloc::WORD as i32,
            );
        }
    }

    #[inline(always)]
    pub(super) fn note_append(&self, lane: &mut Lane, store: &Store, bytes: usize) -> Attempt {
        lane.appends = lane.appends.wrapping_add(1);
        lane.debt += bytes;
        if !lane.appends.is_multiple_of(UPKEEP_APPENDS) && lane.debt < UPKEEP_BYTES {
            return Attempt::Written;
        }
        let debt = std::mem::take(&mut lane.debt);
        if self.sweep_wanted.load(Relaxed) || store.needs_tending(lane.appends) {
            Attempt::WrittenOwing(store.owner, debt, lane.appends)
        } else {
            Attempt::Written
        }
    }

    /// The point, under a key's lock, at which an insert or removal of it takes effect.
    #[inline(always)]
    pub(super) fn note_write(&self, key: &Key) {
        self.loads.note_write(key.hash);
        super::interleave("noted");
    }
}

#[inline(always)]
fn check_key(key: &[u8]) -> Result<(), Error> {
    if key.len() <= MAX_KEY {
        Ok(())
    } else {
        Err(Error::KeyTooLong { bytes: key.len(), limit: MAX_KEY })
    }
}
