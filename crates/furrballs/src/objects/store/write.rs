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

/// A write's key and value. They stay in one place until they are stored, since copying what was written
/// a moment ago stalls the processor. If they are not stored, their owner drops them under no lock.
pub struct Cargo<K, V>(Option<(K, V)>);

impl<K, V> Cargo<K, V> {
    #[inline(always)]
    pub fn new(key: K, value: V) -> Self {
        Self(Some((key, value)))
    }

    #[inline(always)]
    pub fn entry(&mut self) -> &mut (K, V) {
        self.0.as_mut().expect("the entry has not been stored")
    }

    #[inline(always)]
    fn take(&mut self) -> (K, V) {
        self.0.take().expect("the entry has not been stored")
    }
}

/// Whether the guard agreed to one try at a write. An error says that the key had changed, and has the
/// pin of any old entry.
type Attempt<'a, K, V> = Result<bool, Option<Pin<'a, K, V>>>;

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
    pub fn put(&self, cargo: &mut Cargo<K, V>, terms: &Terms, guard: impl Guard) -> bool {
        // Around a loop, the compiler would prepare every rare case before the first try.
        let first =
            self.try_put(self.find(terms.hash, &cargo.entry().0), cargo, (terms, &guard)).ok();
        first.unwrap_or_else(|| self.put_again(cargo, (terms, &guard)))
    }

    #[cold]
    #[inline(never)]
    fn put_again(&self, cargo: &mut Cargo<K, V>, write: Write<impl Guard>) -> bool {
        loop {
            if let Ok(is_stored) =
                self.try_put(self.find(write.0.hash, &cargo.entry().0), cargo, write)
            {
                return is_stored;
            }
        }
    }

    /// Stores an entry in place of what a look-up of its key found.
    #[inline(always)]
    pub fn try_put<'a>(
        &'a self,
        found: Result<Pin<'a, K, V>, Absence<'a, K, V>>,
        cargo: &mut Cargo<K, V>,
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        match found {
            _ if terms.weight > self.bound.limit() => self.refuse(found, cargo, (terms, guard)),
            Ok(old) if self.weight(old.slot()) == terms.weight => {
                self.overwrite(old, cargo, (terms, guard))
            }
            Ok(old) => self.relocate(old, cargo, (terms, guard)),
            Err(absence) => self.add(absence, cargo, (terms, guard)),
        }
    }

    /// An entry that is heavier than the capacity leaves at once, and takes the older one with it.
    #[cold]
    fn refuse<'a>(
        &'a self,
        found: Result<Pin<'a, K, V>, Absence<'a, K, V>>,
        cargo: &mut Cargo<K, V>,
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        let mut departures = Departures::new(self);
        let removal = (terms.hash, WriteKind::Conditional);
        let is_agreed = self.try_remove(removal, found, guard, &mut departures)?.is_some();
        if is_agreed {
            let (key, value) = cargo.take();
            departures.push(Removed::Taken(key, value), Cause::Evicted);
        }
        Ok(is_agreed)
    }

    /// Replaces an entry in its slot, which touches nothing else, unless it has readers.
    #[inline(always)]
    fn overwrite<'a>(
        &'a self,
        old: Pin<'a, K, V>,
        cargo: &mut Cargo<K, V>,
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        let slot = old.slot();
        let Some((mut locked, is_live)) = self.lock_if(old, guard)? else { return Ok(false) };
        let marks = Marks(locked.marks());
        if !locked.swap(cargo.entry()) {
            return self.relocate(locked.into_pin(), cargo, (terms, guard));
        }
        self.core.loads.on_write(wide(terms.hash), terms.kind);
        locked.set_marks(marks.with_score(self.rescore(marks)).0);
        locked.expect_reads(self.slab.recent_tally(thread_id::get()) >= MOSTLY_READS);
        self.deadlines.set(&mut locked, &terms.expiration, 0);
        drop(locked);
        self.index.set_hint(terms.hash, slot, terms.hint);
        self.policy.touch(wide(terms.hash));
        let cause = if is_live { Cause::Replaced } else { Cause::Expired };
        self.depart(cargo.take(), cause);
        Ok(true)
    }

    /// Replaces an entry by one in another slot.
    #[inline(never)]
    fn relocate<'a>(
        &'a self,
        old: Pin<'a, K, V>,
        cargo: &mut Cargo<K, V>,
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        let mut departures = Departures::new(self);
        let mut lane = self.lane_with_spare();
        let chain = self.index.lock(terms.hash);
        let Some((mut old, is_live)) = self.lock_if(old, guard)? else { return Ok(false) };
        let (old_slot, marks) = (old.slot(), Marks(old.marks()));
        old.set_marks(marks.ended_by(terms.kind).0);
        let standing = (marks.queue(), self.rescore(marks));
        let (new, newcomer) = self.fill(&mut lane, cargo, terms, standing);
        chain.replace(terms.hash, old_slot, new.slot(), terms.hint);
        let owed = terms.weight.cast_signed() - self.weight(old_slot).cast_signed();
        let cause = if is_live { Cause::Replaced } else { Cause::Expired };
        self.vacate(&mut lane, old, cause, &mut departures);
        self.publish(new, chain, terms);
        self.settle_in(lane, newcomer, owed, &mut departures);
        Ok(true)
    }

    #[inline(never)]
    fn add<'a>(
        &'a self,
        absence: Absence<'a, K, V>,
        cargo: &mut Cargo<K, V>,
        (terms, guard): Write<impl Guard>,
    ) -> Attempt<'a, K, V> {
        let mut lane = self.lane_with_spare();
        let may_displace = self.may_displace();
        if may_displace && lane.sweeping.is_empty() {
            self.take_batch(&mut lane, true);
        }
        let chain = absence.lock().ok_or(None)?;
        if !guard(None) {
            return Ok(false);
        }
        let (hash, ghosts) = (wide(terms.hash), self.ghosts.of(terms.hash));
        let standing = match terms.weight {
            0 => (Queue::Probation, Score::default()),
            weight => self.policy.admit::<false>(&mut lane.tally, ghosts, hash, weight as usize),
        };
        lane.unsettled += 1;
        if may_displace
            && let Some(cause) = self.displace((&mut lane, &chain), cargo.entry(), terms, standing)
        {
            drop((chain, lane));
            self.depart(cargo.take(), cause);
        } else {
            self.append((lane, chain), cargo, terms, standing);
        }
        Ok(true)
    }

    /// Adds an entry in a spare slot, and then makes room for it.
    #[inline(never)]
    fn append(
        &self,
        (mut lane, chain): (LaneGuard, Chain<K, V>),
        cargo: &mut Cargo<K, V>,
        terms: &Terms,
        standing: (Queue, Score),
    ) {
        let (new, newcomer) = self.fill(&mut lane, cargo, terms, standing);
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
        cargo: &mut Cargo<K, V>,
        terms: &Terms,
        (queue, score): (Queue, Score),
    ) -> (Locked<'_, K, V>, Newcomer) {
        self.core.loads.on_write(wide(terms.hash), terms.kind);
        let slot = lane.spares.pop().expect("the lane has a spare");
        let mut new = self.slab.fill(slot, terms.hash, cargo.take());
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
