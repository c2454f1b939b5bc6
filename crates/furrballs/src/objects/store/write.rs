//! Inserting and replacing.
//!
//! A writer finds its key under no lock, since comparing keys runs the user's code. It then locks the
//! entry that it found, or the chain in which it found none, and starts again if that has changed.

use cmap_hazard::{Absence, Chain, Hint, KeyHash, Locked, Pin, Removed, Slot};
use policy_remarc::{Queue, Score};

use super::departures::Departures;
use super::lanes::{Lane, LaneGuard};
use super::marks::Marks;
use super::{Store, wide};
use crate::Cause;
use crate::core::expiry::{Expiration, Ttl};
use crate::core::load::WriteKind;
use crate::core::thread_id;

/// The most slots that a lane reserves at once. Each may split a bucket.
const MOST_RESERVED: u32 = 16;
/// After this many hits by its writer since that last overwrote, a value is expected to have readers.
const MOSTLY_READS: u64 = 3;

/// Says under the key's lock whether a write may go ahead, given the key's live entry.
pub trait Guard: Fn(Option<&Expiration>) -> bool {}
impl<F: Fn(Option<&Expiration>) -> bool> Guard for F {}

/// What a write stores with its key and value.
pub struct Terms {
    pub hash: KeyHash,
    pub hint: Hint,
    pub weight: u64,
    pub expiration: Expiration,
    pub kind: WriteKind,
}

/// A write's terms, and its guard.
pub type Write<'w, G> = (&'w Terms, &'w G);

/// How one try at a write ended.
pub enum Attempt<'a, K, V> {
    /// With whether the guard agreed.
    Done(bool),
    /// The key had changed. These are the new entry, and the pin of any old one.
    Outrun((K, V), Option<Pin<'a, K, V>>),
}

/// A locked entry and whether it is live, unless a guard refused. An error is the pin of an entry that
/// has been removed.
type Guarded<'a, K, V> = Result<Option<(Locked<'a, K, V>, bool)>, Pin<'a, K, V>>;

impl<K, V> Store<K, V> {
    /// Trades a pin for its entry's lock, if `guard` agrees.
    #[inline(always)]
    pub(super) fn lock_if<'a>(&self, pin: Pin<'a, K, V>, guard: &impl Guard) -> Guarded<'a, K, V> {
        let entry = pin.lock()?;
        let live = self.unexpired(entry.slot(), Marks(entry.marks()));
        Ok(guard(live.as_ref()).then_some((entry, live.is_some())))
    }
}

impl<K: Eq, V> Store<K, V> {
    /// Runs the user's functions, so the caller holds no lock. It also does the write's upkeep.
    #[inline(always)]
    pub fn prepare(
        &self,
        hash: KeyHash,
        entry: &mut (K, V),
        ttl: Option<&Ttl>,
        kind: WriteKind,
    ) -> Terms {
        self.ghosts.prefetch(hash);
        self.expire_some();
        let weight = self.weigher.as_ref().map_or(1, |weigh| weigh(&entry.0, &entry.1));
        let expiration = self.core.expiry.expiration_or(ttl, || self.lifetime(&entry.0, &entry.1));
        Terms { hash, hint: self.index.hint(hash, entry), weight, expiration, kind }
    }

    /// Stores an entry if `guard` agrees, and says whether it did.
    #[inline(always)]
    pub fn put(&self, entry: (K, V), terms: &Terms, guard: impl Guard) -> bool {
        // Around a loop, the compiler would prepare every rare case before the first try.
        match self.try_put(self.find(terms.hash, &entry.0), entry, (terms, &guard)) {
            Attempt::Done(is_stored) => is_stored,
            Attempt::Outrun(entry, old) => {
                drop(old);
                self.put_again(entry, terms, &guard)
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn put_again(&self, mut entry: (K, V), terms: &Terms, guard: &impl Guard) -> bool {
        loop {
            match self.try_put(self.find(terms.hash, &entry.0), entry, (terms, guard)) {
                Attempt::Done(is_stored) => return is_stored,
                Attempt::Outrun(returned, _) => entry = returned,
            }
        }
    }

    /// Stores an entry in place of what a look-up of its key found.
    #[inline(always)]
    pub fn try_put<'a>(
        &'a self,
        found: Result<Pin<'a, K, V>, Absence<'a, K, V>>,
        entry: (K, V),
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        match found {
            _ if terms.weight > self.bound.limit() => self.refuse(found, entry, (terms, guard)),
            Ok(old) if self.weight(old.slot()) == terms.weight => {
                self.overwrite(old, entry, (terms, guard))
            }
            Ok(old) => self.relocate(old, entry, (terms, guard)),
            Err(absence) => self.add(absence, entry, (terms, guard)),
        }
    }

    /// An entry that is heavier than the capacity leaves at once, and takes the older one with it.
    #[cold]
    fn refuse<'a>(
        &'a self,
        found: Result<Pin<'a, K, V>, Absence<'a, K, V>>,
        entry: (K, V),
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        let mut departures = Departures::new(self);
        match self.try_remove((terms.hash, WriteKind::Conditional), found, guard, &mut departures) {
            Ok(None) => Attempt::Done(false),
            Ok(Some(_)) => {
                departures.push(Removed::Taken(entry.0, entry.1), Cause::Evicted);
                Attempt::Done(true)
            }
            Err(old) => Attempt::Outrun(entry, old),
        }
    }

    /// Replaces an entry in its slot, which touches nothing else, unless it has readers.
    #[inline(always)]
    fn overwrite<'a>(
        &'a self,
        old: Pin<'a, K, V>,
        entry: (K, V),
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        let slot = old.slot();
        let (mut locked, is_live) = match self.lock_if(old, guard) {
            Ok(Some(locked)) => locked,
            Ok(None) => return Attempt::Done(false),
            Err(old) => return Attempt::Outrun(entry, Some(old)),
        };
        let marks = Marks(locked.marks());
        let replaced = match locked.replace(entry) {
            Ok(replaced) => replaced,
            Err(entry) => return self.relocate(locked.into_pin(), entry, (terms, guard)),
        };
        self.core.loads.on_write(wide(terms.hash), terms.kind);
        locked.set_marks(marks.with_score(self.rescore(marks)).0);
        locked.expect_reads(self.slab.recent_tally(thread_id::get()) >= MOSTLY_READS);
        self.deadlines.set(&mut locked, &terms.expiration, 0);
        drop(locked);
        self.index.set_hint(terms.hash, slot, terms.hint);
        self.policy.touch(wide(terms.hash));
        let cause = if is_live { Cause::Replaced } else { Cause::Expired };
        self.depart(replaced, cause);
        Attempt::Done(true)
    }

    /// Replaces an entry by one in another slot.
    #[inline(never)]
    fn relocate<'a>(
        &'a self,
        old: Pin<'a, K, V>,
        entry: (K, V),
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        let mut departures = Departures::new(self);
        let mut lane = self.lane_with_spare();
        let chain = self.index.lock(terms.hash);
        let (mut old, is_live) = match self.lock_if(old, guard) {
            Ok(Some(locked)) => locked,
            Ok(None) => return Attempt::Done(false),
            Err(old) => return Attempt::Outrun(entry, Some(old)),
        };
        let (old_slot, marks) = (old.slot(), Marks(old.marks()));
        old.set_marks(marks.ended_by(terms.kind).0);
        let standing = (marks.queue(), self.rescore(marks));
        let (new, newcomer) = self.fill(&mut lane, entry, terms, standing);
        chain.replace(terms.hash, old_slot, new.slot(), terms.hint);
        let owed = terms.weight.cast_signed() - self.weight(old_slot).cast_signed();
        let cause = if is_live { Cause::Replaced } else { Cause::Expired };
        self.vacate(&mut lane, old, cause, &mut departures);
        self.publish(new, chain, terms);
        self.settle_in(lane, newcomer, owed, &mut departures);
        Attempt::Done(true)
    }

    #[inline(never)]
    fn add<'a>(
        &'a self,
        absence: Absence<'a, K, V>,
        entry: (K, V),
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        let mut lane = self.lane_with_spare();
        let may_displace = self.may_displace();
        if may_displace && lane.sweeping.is_empty() {
            self.take_batch(&mut lane, true);
        }
        let Some(chain) = absence.lock() else { return Attempt::Outrun(entry, None) };
        if !guard(None) {
            return Attempt::Done(false);
        }
        let (hash, ghosts) = (wide(terms.hash), self.ghosts.of(terms.hash));
        let standing = match terms.weight {
            0 => (Queue::Probation, Score::default()),
            weight => self.policy.admit::<false>(&mut lane.tally, ghosts, hash, weight as usize),
        };
        lane.unsettled += 1;
        let displaced = match may_displace {
            true => self.displace((&mut lane, &chain), entry, terms, standing),
            false => Err(entry),
        };
        match displaced {
            Ok((victim, cause)) => {
                drop((chain, lane));
                self.depart(victim, cause);
            }
            Err(entry) => self.append((lane, chain), entry, terms, standing),
        }
        Attempt::Done(true)
    }

    /// Adds an entry in a spare slot, and then makes room for it.
    #[inline(never)]
    fn append(
        &self,
        (mut lane, chain): (LaneGuard, Chain<K, V>),
        entry: (K, V),
        terms: &Terms,
        standing: (Queue, Score),
    ) {
        let (new, newcomer) = self.fill(&mut lane, entry, terms, standing);
        chain.insert(terms.hash, new.slot(), terms.hint);
        self.count_entries(1);
        self.publish(new, chain, terms);
        self.settle_in(lane, newcomer, terms.weight.cast_signed(), &mut Departures::new(self));
    }

    /// The score of an entry that is overwritten.
    #[inline(always)]
    fn rescore(&self, marks: Marks) -> Score {
        if self.policy.lists().is_some() {
            marks.score()
        } else {
            self.policy.rescore(marks.score())
        }
    }

    #[inline(always)]
    fn lane_with_spare(&self) -> LaneGuard<'_> {
        let mut lane = self.lanes.lock();
        if lane.spares.is_empty() {
            self.reserve(&mut lane);
        }
        lane
    }

    #[inline(never)]
    fn reserve(&self, lane: &mut Lane) {
        let count = (self.slab.extent() / MOST_RESERVED).clamp(1, MOST_RESERVED);
        self.slab.reserve(count, &mut lane.spares);
        self.index.grow(&self.slab, count);
        self.review_sampling();
    }

    #[inline(always)]
    fn fill(
        &self,
        lane: &mut Lane,
        entry: (K, V),
        terms: &Terms,
        (queue, score): (Queue, Score),
    ) -> (Locked<'_, K, V>, Newcomer) {
        self.core.loads.on_write(wide(terms.hash), terms.kind);
        let slot = lane.spares.pop().expect("the lane has a spare");
        let mut new = self.slab.fill(slot, terms.hash, entry);
        let has_ticket = Marks(new.marks()).is_ticketed();
        let needs_ticket = !has_ticket && terms.weight > 0 && self.policy.lists().is_none();
        let marks = match Marks::default().with_queue(queue).with_score(score) {
            marks if has_ticket => marks.with_misplaced_ticket(),
            marks if needs_ticket => marks.with_own_ticket(),
            marks => marks,
        };
        new.set_marks(marks.0);
        new.expect_reads(self.is_roomy());
        self.deadlines.set(&mut new, &terms.expiration, 0);
        if self.weigher.is_some() {
            self.set_weight(slot, terms.weight);
            if terms.weight == 0 {
                self.slab.hide(slot);
            }
        }
        (new, Newcomer { slot: Some(slot), queue, is_ticket_in_hand: needs_ticket })
    }

    #[inline(always)]
    fn publish(&self, new: Locked<K, V>, chain: Chain<K, V>, terms: &Terms) {
        drop(new);
        if let Some(lists) = self.policy.lists() {
            self.relist(lists, &chain, terms.hash);
        }
    }
}

/// An entry that is not to be evicted to make room for itself.
pub struct Newcomer {
    pub slot: Option<Slot>,
    pub queue: Queue,
    /// Whether its writer has the ticket, to issue once room has been made.
    pub is_ticket_in_hand: bool,
}

impl Newcomer {
    pub const NONE: Self = Self { slot: None, queue: Queue::Main, is_ticket_in_hand: false };
}
