//! One try at a write, under the key's lock: in place, appended, or publishing what was staged.
//!
//! There is one body, compiled three times. The *fast* writes are for a cache with no listener: one of
//! a small value with at most a time to live, and one of a large value with no deadline. They take half
//! the instructions of the general one.

use std::sync::atomic::Ordering::Relaxed;

use pagealloc::{Location, Pool};
use policy_remarc::{Queue, Score};

use super::Condition;
use crate::Cause;
use crate::bytes::Writer;
use crate::bytes::entries::{Departure, Placed, Remains, Removals};
use crate::bytes::layout::{
    EntryRef, Key, MAX_SMALL_KEY, Namespace, NewEntry, NodeIndex, SmallEntry,
};
use crate::bytes::nodes::{LockedKey, Node};
use crate::bytes::pages::{PageMeta, WriterLane};
use crate::core::expiry::Expiration;

/// An entry up to this size is created while its bucket is locked, and a larger one before.
const MAX_UNSTAGED: usize = 32 << 10;
/// A lane does its share of maintenance after this many appends, or this many bytes.
const MAINTENANCE_APPENDS: usize = 4;
const MAINTENANCE_BYTES: usize = 4096;

/// An entry that has been created, and can now be published without waiting for anything.
#[derive(Clone, Copy)]
pub struct Staged {
    pub owner: NodeIndex,
    pub location: Location,
    pub score: Score,
}

/// The work that a lane's appends have run up.
#[derive(Clone, Copy)]
pub struct Maintenance {
    pub owner: NodeIndex,
    /// The bytes appended since the last time.
    pub debt: usize,
    pub appends: usize,
}

/// How one try at a write ended.
#[derive(Clone, Copy)]
pub enum WriteStep {
    ConditionFailed,
    /// Written in place, with no change of size that a list policy need hear of.
    Overwritten,
    Stored(Option<Maintenance>),
    /// The entry must be staged on this node, with this queue and score if they are decided.
    NeedsSpace(NodeIndex, Option<(Queue, Score)>),
    NeedsBucket(NodeIndex),
}

/// What the compiler may assume of a write.
enum Profile<'a> {
    /// The key has this live entry, of the new one's shape. Or else the cache has one node and the
    /// default policy, and any entry of the key has no deadline.
    Fast(Option<SmallEntry<'a>>),
    General(Option<Staged>, &'a mut Removals),
}

impl Writer<'_> {
    /// Does a write that [fits](SmallEntry::fits), or says how far it got, if anywhere. `TIMES` is the
    /// expiration's words.
    #[inline(always)]
    pub(super) fn write_fast<const TIMES: usize>(
        self,
        key: &Key,
        value: &[u8],
        expiration: Expiration,
        condition: &(impl Condition + ?Sized),
    ) -> Result<(), Option<WriteStep>> {
        self.finish_fast(key.hash, self.step_fast::<TIMES>(key, value, expiration, condition))
    }

    /// As [`write_fast`](Self::write_fast), for a value that is not small and has no deadline.
    #[inline(never)]
    pub(super) fn write_large(
        self,
        (bytes, hash, namespace): (&[u8], u64, Namespace),
        value: &[u8],
        condition: &impl Condition,
    ) -> Result<(), Option<WriteStep>> {
        let (key, pages) = (Key { bytes, hash, namespace }, self.pages());
        if bytes.len() > MAX_SMALL_KEY
            || bytes.len() + value.len() > pages.capacity.max_entry()
            || self.nodes().numa.is_some()
            || pages.policy.lists().is_some()
        {
            return Err(None);
        }
        pages.ghosts.prefetch(hash);
        let slot = self.home.lock(&key);
        let entry = slot.location().map(|location| self.home.entry_at(location));
        if entry.is_some_and(|entry| entry.header.time_words() > 0) {
            return Err(None);
        }
        let new = NewEntry::new(key, value, Expiration::NEVER);
        let locked = LockedKey::without_stripe(self.home, slot, entry);
        self.finish_fast(hash, Some(self.step_locked(&new, locked, Profile::Fast(None), condition)))
    }

    #[inline(always)]
    fn finish_fast(self, hash: u64, step: Option<WriteStep>) -> Result<(), Option<WriteStep>> {
        match step {
            Some(WriteStep::Overwritten) => self.pages().policy.touch(hash),
            Some(WriteStep::Stored(maintenance)) if self.pages().policy.lists().is_none() => {
                if let Some(Maintenance { owner, debt, appends }) = maintenance {
                    self.maintain_fast(owner, debt, appends);
                }
            }
            unfinished => return Err(unfinished),
        }
        Ok(())
    }

    #[inline(never)]
    fn maintain_fast(self, owner: NodeIndex, debt: usize, appends: usize) {
        self.reclaimer().amortized_maintenance(owner, debt, appends, &mut Removals::default());
    }

    /// Locks the key and picks a profile. `None` means that nothing was done.
    #[inline(always)]
    fn step_fast<const TIMES: usize>(
        self,
        key: &Key,
        value: &[u8],
        expiration: Expiration,
        condition: &(impl Condition + ?Sized),
    ) -> Option<WriteStep> {
        let &Key { bytes, hash, namespace } = key;
        let node = match &self.nodes().numa {
            None => self.home,
            Some(numa) => {
                self.nodes().node(self.nodes().guess_owner(numa, self.home.owner, hash)?)
            }
        };
        let pool = &*node.pool;
        self.pages().ghosts.prefetch(hash);
        let slot = node.index.lock(hash, move |location| {
            if let Some(window) = pool.window(location)
                && SmallEntry::match_key_any_votes::<TIMES>(window, &Key { bytes, hash, namespace })
                    .is_some()
            {
                return true;
            }
            has_key(pool, location, bytes, namespace)
        });
        let Some(location) = slot.location() else {
            if self.nodes().numa.is_some() || self.pages().policy.lists().is_some() {
                return None;
            }
            let (new, locked) = (
                NewEntry::new(*key, value, expiration),
                LockedKey::without_stripe(node, slot, None),
            );
            return Some(self.step_locked(&new, locked, Profile::Fast(None), condition));
        };
        let window = pool.window(location)?;
        let entry = EntryRef::at(window);
        Some(match SmallEntry::match_shape::<TIMES>(window, key) {
            Some(small)
                if small.is_as_long_as(value)
                    && (TIMES == 0 || entry.is_live(self.entries().clock())) =>
            {
                self.step_locked(
                    &NewEntry::new(*key, value, expiration),
                    LockedKey::without_stripe(node, slot, Some(entry)),
                    Profile::Fast(Some(small)),
                    condition,
                )
            }
            _ => {
                // The old entry may be longer than the window.
                let locked = LockedKey::without_stripe(node, slot, Some(node.entry_at(location)));
                self.step_unlike(locked, (bytes, hash, namespace), value, expiration, condition)
            }
        })
    }

    /// Fallback from the fast write: the bucket is locked, but the old entry has another length or other
    /// words of time, or has expired. This goes on as a general write without unlocking.
    #[cold]
    #[inline(never)]
    fn step_unlike(
        self,
        locked: LockedKey,
        (bytes, hash, namespace): (&[u8], u64, Namespace),
        value: &[u8],
        expiration: Expiration,
        condition: &(impl Condition + ?Sized),
    ) -> WriteStep {
        let new = NewEntry::new(Key { bytes, hash, namespace }, value, expiration);
        self.step_locked(&new, locked, Profile::General(None, &mut Removals::default()), condition)
    }

    #[inline(always)]
    pub(super) fn step(
        self,
        new: &NewEntry,
        staged: Option<Staged>,
        condition: &dyn Condition,
        removals: &mut Removals,
    ) -> WriteStep {
        let home = self.home.owner;
        let if_absent =
            || staged.map_or_else(|| self.nodes().place_new(home, new.key.hash), |it| it.owner);
        let locked = self.nodes().lock_key(home, &new.key, if_absent);
        self.step_locked(new, locked, Profile::General(staged, removals), condition)
    }

    #[inline(always)]
    fn step_locked(
        self,
        new: &NewEntry,
        mut locked: LockedKey,
        profile: Profile,
        condition: &(impl Condition + ?Sized),
    ) -> WriteStep {
        let (is_fast, same_shape, staged, removals) = match profile {
            Profile::Fast(same_shape) => (true, same_shape, None, None),
            Profile::General(staged, removals) => (false, None, staged, Some(removals)),
        };
        let (node, key, old) = (locked.node, &new.key, Placed::of(&locked));
        let live = if is_fast { locked.entry } else { locked.live(self.entries().clock()) };
        if !condition.holds(live.as_ref()) {
            return WriteStep::ConditionFailed;
        }
        let cause = match live {
            Some(_) if !is_fast && condition.keeps_value() => None,
            Some(_) => Some(Cause::Replaced),
            None => Some(Cause::Expired),
        };

        if let (None, Some(mut old)) = (staged, old)
            && self.entries().claim_in_place(&mut old, new, same_shape.is_some())
        {
            self.entries().begin_write(key, condition.kind());
            let same_size = is_fast || old.entry.header.bytes() == new.bytes;
            let departure = Departure { cause, remains: Remains::Reused, removals };
            self.entries().overwrite(old, &locked.slot, new, same_shape, departure);
            return if same_size { WriteStep::Overwritten } else { WriteStep::Stored(None) };
        }
        if locked.slot.reserve().is_err() {
            return WriteStep::NeedsBucket(node.owner);
        }
        let inherited = old.map(|old| {
            let score = self.pages().policy.rescore(Score::from_bits(locked.slot.score()));
            (self.pages().page_at(node.owner, old.location).1.queue(), score)
        });
        let departure = Departure { cause, remains: Remains::Garbage, removals };
        if let Some(Staged { location, score, .. }) = staged.filter(|it| it.owner == node.owner) {
            self.entries().begin_write(key, condition.kind());
            self.entries().replace(&mut locked, (location, score), key.namespace, departure);
            return WriteStep::Stored(None);
        }

        let may_append = staged.is_none() && new.bytes <= MAX_UNSTAGED;
        let Some(mut lane) = (if may_append { node.pages.lanes.try_lock() } else { None }) else {
            return WriteStep::NeedsSpace(node.owner, inherited);
        };
        let (queue, score) = match inherited {
            Some(class) => class,
            None if is_fast => self.admit::<true>(&mut lane, new),
            None => self.admit::<false>(&mut lane, new),
        };
        let Some(location) = lane.bump(queue, new.bytes) else {
            return WriteStep::NeedsSpace(node.owner, Some((queue, score)));
        };
        self.entries().create(new, node, location);
        self.entries().begin_write(key, condition.kind());
        self.entries().replace(&mut locked, (location, score), key.namespace, departure);
        drop(locked);
        self.after_append(&mut lane, node, location, new)
    }

    #[inline(always)]
    pub(super) fn admit<const SCORED: bool>(
        self,
        lane: &mut WriterLane,
        new: &NewEntry,
    ) -> (Queue, Score) {
        self.pages().policy.admit::<SCORED>(
            &mut lane.tally,
            self.pages().ghosts.as_slice(),
            new.key.hash,
            new.bytes,
        )
    }

    /// Announces an entry that was published from a lane's page, and charges the lane for it.
    #[inline(always)]
    pub(super) fn after_append(
        self,
        lane: &mut WriterLane,
        node: &Node,
        location: Location,
        new: &NewEntry,
    ) -> WriteStep {
        self.nodes().announce(lane, node.owner, new.key.hash, location);
        lane.appends = lane.appends.wrapping_add(1);
        lane.sweep_debt += new.bytes;
        if !lane.appends.is_multiple_of(MAINTENANCE_APPENDS) && lane.sweep_debt < MAINTENANCE_BYTES
        {
            return WriteStep::Stored(None);
        }
        let (debt, appends) = (std::mem::take(&mut lane.sweep_debt), lane.appends);
        let is_due = self.pages().sweep_wanted.load(Relaxed) || node.is_rehash_due(appends);
        WriteStep::Stored(is_due.then_some(Maintenance { owner: node.owner, debt, appends }))
    }
}

#[cold]
#[inline(never)]
fn has_key(pool: &Pool<PageMeta>, location: Location, bytes: &[u8], namespace: Namespace) -> bool {
    EntryRef::at(pool.words(location)).has_key(&Key { bytes, hash: 0, namespace })
}
