//! Writing and removing: trying, making room and trying again until a write is done or refused.

mod condition;
mod step;

use std::sync::atomic::Ordering::Relaxed;

use pagealloc::Priority;
use policy_remarc::{Queue, Score};

pub use self::condition::{Always, Condition, Guarded, Renewing};
use self::step::{Maintenance, Staged, WriteStep};
use super::ByteStore;
use super::entries::{Departure, Entries, Placed, Remains, Removals};
use super::layout::{EntryRef, Key, MAX_KEY, Namespace, NewEntry, SmallEntry};
use super::nodes::{Node, Nodes};
use super::pages::{Allocation, Pages};
use super::reclaim::Reclaimer;
use crate::core::expiry::{Expiration, Ttl};
use crate::core::load::WriteKind;
use crate::{Cause, Error};

/// The store, for a caller whose home is one node.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub(super) store: &'a ByteStore,
    pub(super) home: &'a Node,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    fn reclaimer(self) -> &'a Reclaimer {
        &self.store.reclaimer
    }

    #[inline(always)]
    fn entries(self) -> &'a Entries {
        self.store.entries()
    }

    #[inline(always)]
    fn nodes(self) -> &'a Nodes {
        self.store.nodes()
    }

    #[inline(always)]
    fn pages(self) -> &'a Pages {
        self.store.pages()
    }

    pub fn insert(
        self,
        key: &[u8],
        namespace: Namespace,
        value: &[u8],
        ttl: Option<&Ttl>,
    ) -> Result<(), Error> {
        self.insert_inline(self.store.key(key, namespace), value, ttl)
    }

    /// As [`insert`](Self::insert), compiled into its caller, which may know the lengths.
    #[inline(always)]
    pub fn insert_inline(self, key: Key, value: &[u8], ttl: Option<&Ttl>) -> Result<(), Error> {
        self.insert_if(key, value, ttl, Always).map(drop)
    }

    /// Writes a value if `condition` holds, and says whether it did. If the write is refused, an entry
    /// for which the condition holds is removed.
    #[inline(always)]
    pub(in crate::bytes) fn insert_if(
        self,
        key: Key,
        value: &[u8],
        ttl: Option<&Ttl>,
        condition: impl Condition,
    ) -> Result<bool, Error> {
        let mut begun = None;
        if self.store.fast_writes.load(Relaxed) && ttl.is_none() {
            let done = if SmallEntry::fits(&key, value) {
                self.write_fast::<0>(&key, value, Expiration::NEVER, &condition)
            } else {
                self.write_large((key.bytes, key.hash, key.namespace), value, &condition)
            };
            match done {
                Ok(()) => return Ok(true),
                Err(step) => begun = step,
            }
        }
        self.write((key.bytes, key.hash, key.namespace), value, ttl, begun, &condition)
    }

    /// Any write at all, from the start or from where the fast write stopped. The key comes in parts so
    /// that the caller can keep it in registers.
    #[inline(never)]
    fn write(
        self,
        (bytes, hash, namespace): (&[u8], u64, Namespace),
        value: &[u8],
        ttl: Option<&Ttl>,
        mut begun: Option<WriteStep>,
        condition: &dyn Condition,
    ) -> Result<bool, Error> {
        let key = Key { bytes, hash, namespace };
        self.prefetch_insert(hash);
        if let Err(error) = self.check_limits(&key, value) {
            return Err(self.refuse(key, condition, error));
        }
        if begun.is_none() {
            self.store.before_write(self.home, bytes.len() + value.len());
        }
        let is_users = namespace == Namespace::USER;
        let expiration = if is_users {
            self.entries().core.expiry.expiration_or(ttl, || self.store.lifetime(bytes, value))
        } else {
            Expiration::NEVER
        };
        self.store.expect_deadline(&expiration);
        if begun.is_none() && self.entries().notifier.is_none() && SmallEntry::fits(&key, value) {
            let done = match expiration.words() {
                0 => self.write_fast::<0>(&key, value, Expiration::NEVER, condition),
                1 => self.write_fast::<1>(
                    &key,
                    value,
                    Expiration::at(expiration.expires_at),
                    condition,
                ),
                _ => Err(None),
            };
            match done {
                Ok(()) => return Ok(true),
                Err(step) => begun = step,
            }
        }
        let (new, mut removals) = (NewEntry::new(key, value, expiration), Removals::default());
        let step = begun.unwrap_or_else(|| self.step(&new, None, condition, &mut removals));
        let result = self.finish(&new, step, condition, &mut removals);
        self.reclaimer().deliver(&mut removals);
        result
    }

    #[inline(always)]
    pub(in crate::bytes) fn check_limits(self, key: &Key, value: &[u8]) -> Result<(), Error> {
        if key.bytes.len() > MAX_KEY {
            return Err(Error::KeyTooLong { bytes: key.bytes.len(), limit: MAX_KEY });
        }
        let (bytes, limit) = (key.bytes.len() + value.len(), self.pages().capacity.max_entry());
        if bytes <= limit { Ok(()) } else { Err(Error::EntryTooLarge { bytes, limit }) }
    }

    /// Starts to load what the insert of a new key will need.
    #[inline(always)]
    pub(in crate::bytes) fn prefetch_insert(self, hash: u64) {
        self.home.index.prefetch_for_write(hash);
        self.pages().ghosts.prefetch(hash);
    }

    /// The older value must not be served in place of one that was refused.
    #[cold]
    fn refuse(self, key: Key, condition: &dyn Condition, error: Error) -> Error {
        self.remove_if(key, |entry| condition.holds(entry));
        error
    }

    /// Does what a step left undone, with no lock held.
    #[inline(always)]
    fn finish(
        self,
        new: &NewEntry,
        mut step: WriteStep,
        condition: &dyn Condition,
        removals: &mut Removals,
    ) -> Result<bool, Error> {
        loop {
            let next = match step {
                WriteStep::ConditionFailed => return Ok(false),
                WriteStep::Overwritten => {
                    self.pages().policy.touch(new.key.hash);
                    return Ok(true);
                }
                WriteStep::Stored(maintenance) => {
                    if let Some(Maintenance { owner, debt, appends }) = maintenance {
                        self.reclaimer().amortized_maintenance(owner, debt, appends, removals);
                    }
                    if let Some(lists) = self.pages().policy.lists() {
                        self.reclaimer().track(lists, new.key.hash, new.header, removals);
                    }
                    return Ok(true);
                }
                WriteStep::NeedsSpace(owner, class) => {
                    self.stage(new, self.nodes().node(owner), class, condition, removals)
                }
                WriteStep::NeedsBucket(owner) => {
                    let extend = || Ok(self.nodes().node(owner).index.extend(new.key.hash)?);
                    self.reclaimer()
                        .retry_with_reclaim(removals, extend)
                        .map(|()| WriteStep::NeedsSpace(owner, None))
                }
            };
            step = next.map_err(|error| self.refuse(new.key, condition, error))?;
        }
    }

    /// Makes room while holding nothing, creates the entry there, and only then locks the key.
    #[inline(never)]
    fn stage(
        self,
        new: &NewEntry,
        node: &Node,
        class: Option<(Queue, Score)>,
        condition: &dyn Condition,
        removals: &mut Removals,
    ) -> Result<WriteStep, Error> {
        let (owner, lanes) = (node.owner, &node.pages.lanes);
        let (queue, score) = class.unwrap_or_else(|| self.admit::<false>(&mut lanes.lock(), new));
        let mut allocation = self.reclaimer().retry_with_reclaim(removals, || {
            // The cache may have shrunk meanwhile, and nothing is evicted for what can never fit.
            self.check_limits(&new.key, new.value)?;
            self.nodes().shrink_annex_for(new.bytes);
            self.pages().try_allocate(lanes.lock(), queue, new.bytes, Priority::Ordinary)
        })?;
        let location = allocation.bump(new.bytes);
        let entry = self.entries().create(new, node, location);
        let (page, notes) = self.pages().page_at(owner, location);
        if location == node.pool.start(page) {
            notes.set_sole_hash(Some(new.key.hash));
        }
        let step = self.step(new, Some(Staged { owner, location, score }), condition, removals);
        Ok(match (step, &mut allocation) {
            (WriteStep::Stored(_), Allocation::Shared(lane, _)) => {
                self.after_append(lane, node, location, new)
            }
            (WriteStep::Stored(_), Allocation::Extent(..)) => {
                drop(allocation);
                let extent = (new.bytes, page);
                self.reclaimer().pay_for_extent(owner, extent, removals);
                WriteStep::Stored(None)
            }
            (unpublished, _) => {
                self.pages().mark_garbage(owner, location, &entry);
                unpublished
            }
        })
    }

    /// Removes a key, and says whether it was present.
    pub fn remove(self, key: &[u8], namespace: Namespace) -> bool {
        self.remove_as(WriteKind::Removal, self.store.key(key, namespace), |_| true) == Some(true)
    }

    /// Removes a key if `condition`, run under its lock, accepts its live entry or its absence. Gives
    /// `None` if it does not, and otherwise whether there was a live entry.
    #[inline(always)]
    pub(in crate::bytes) fn remove_if(
        self,
        key: Key,
        condition: impl FnOnce(Option<&EntryRef>) -> bool,
    ) -> Option<bool> {
        self.remove_as(WriteKind::Conditional, key, condition)
    }

    /// `kind` is that of removing a live entry.
    #[inline(always)]
    fn remove_as(
        self,
        kind: WriteKind,
        key: Key,
        condition: impl FnOnce(Option<&EntryRef>) -> bool,
    ) -> Option<bool> {
        self.store.before_write(self.home, key.bytes.len());
        let mut locked = self.nodes().lock_key(self.home.owner, &key, || self.home.owner);
        let live = locked.live(self.entries().clock());
        if !condition(live.as_ref()) {
            return None;
        }
        self.entries().begin_write(&key, live.map_or(WriteKind::Conditional, |_| kind));
        if let Some(old) = Placed::of(&locked) {
            let (cause, mut removals) =
                (Some(live.map_or(Cause::Expired, |_| Cause::Removed)), Removals::default());
            self.pages().policy.forget(key.hash);
            let departure =
                Departure { cause, remains: Remains::Garbage, removals: Some(&mut removals) };
            self.entries().retire(old, Some(&mut locked.slot), departure);
            drop(locked);
            self.reclaimer().deliver(&mut removals);
        }
        Some(live.is_some())
    }

    /// Gives a key another time to live, and says whether it was present. `None` if its entry has too
    /// few words for that.
    pub(in crate::bytes) fn renew_in_place(self, key: &Key, ttl: &Ttl) -> Option<bool> {
        self.store.before_write(self.home, key.bytes.len());
        self.entries().retime(self.home.owner, key, |_| {
            self.entries().begin_write(key, WriteKind::Renewal);
            Some(self.entries().core.expiry.expiration(Some(ttl)))
        })
    }
}
