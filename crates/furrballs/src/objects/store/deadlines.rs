//! Entries' deadlines, and the hand that goes round the slab dropping those that have passed.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use cmap_hazard::{Column, Locked, Phase, Pin, Slot};
use crossbeam_utils::CachePadded;

use super::departures::Departures;
use super::marks::Marks;
use super::{Store, wide};
use crate::Cause;
use crate::core::clock::{Clock, Time};
use crate::core::counters::Counter;
use crate::core::expiry::{Expiration, Renewal, Ttl};
use crate::core::load::WriteKind;
use crate::core::lock;

/// The slots that a write looks at while anything is due. Under steady writes, expired entries are then
/// at most about one in this many.
const WRITE_STRIDE: u32 = 32;
const MAINTENANCE_STRIDE: u32 = 1024;
/// In a large, busy cache something expires during every round. A round that began this recently counts
/// as the last, or maintenance would never end.
const RECENT: Duration = Duration::from_secs(1);

struct Hand {
    position: u32,
    round_began: Time,
    /// Whether the round began during the present run of calls to `maintain`.
    is_maintained: bool,
}

/// A column for each field of an [`Expiration`]. An entry's marks say how many of them it uses.
pub struct Deadlines {
    /// Inverted, so that a word that was never written stands for never.
    expires_at: Column,
    ttl_end: Column,
    renewal: Column,
    /// No deadline is earlier, except among the slots that the round in progress has yet to reach.
    due: AtomicU64,
    is_in_round: AtomicBool,
    hand: CachePadded<Mutex<Hand>>,
}

impl Deadlines {
    pub fn new() -> Self {
        let (expires_at, ttl_end, renewal, is_in_round) = Default::default();
        let hand = Hand { position: 0, round_began: Time(0), is_maintained: false };
        let hand = Mutex::new(hand).into();
        Self { expires_at, ttl_end, renewal, due: Time::NEVER.0.into(), is_in_round, hand }
    }

    #[inline(always)]
    pub fn get(&self, slot: Slot, marks: Marks) -> Expiration {
        let words = marks.deadline_words();
        if words == 0 {
            return Expiration::NEVER;
        }
        let mut expiration = Expiration::at(Time(!self.expires_at.word(slot).load(Relaxed)));
        if words > 1 {
            expiration.ttl_end = Time(self.ttl_end.word(slot).load(Relaxed));
            // A read's extension can land just after the time to live was shortened.
            expiration.expires_at = expiration.expires_at.min(expiration.ttl_end);
        }
        if words > 2 {
            expiration.renewal = Renewal(self.renewal.word(slot).load(Relaxed));
        }
        expiration
    }

    /// Gives a locked entry its expiration. Readers that pinned it earlier may be using `least_words`.
    #[inline(always)]
    pub fn set<K, V>(&self, entry: &mut Locked<K, V>, new: &Expiration, least_words: usize) {
        let (slot, words) = (entry.slot(), new.words().max(least_words));
        entry.set_marks(Marks(entry.marks()).with_deadline_words(words).0);
        if words > 0 {
            self.write(slot, new, words);
        }
    }

    fn write(&self, slot: Slot, new: &Expiration, words: usize) {
        if words > 2 {
            self.renewal.word(slot).store(new.renewal.0, Relaxed);
        }
        if words > 1 {
            self.ttl_end.word(slot).store(new.ttl_end.0, Relaxed);
        }
        // Pairs with the start of a round: either `expect` sees that, or the round sees this deadline.
        self.expires_at.word(slot).store(!new.expires_at.0, SeqCst);
        self.expect(new.expires_at);
    }

    #[inline]
    fn expect(&self, deadline: Time) {
        if deadline.0 < self.due.load(SeqCst) {
            self.due.fetch_min(deadline.0, SeqCst);
        }
    }

    #[inline(always)]
    fn is_due(&self, clock: &Clock) -> bool {
        let due = Time(self.due.load(Relaxed));
        self.is_in_round.load(Relaxed) || (due != Time::NEVER && !clock.is_before(due))
    }

    #[inline(always)]
    pub fn prefetch(&self, slot: Slot) {
        self.expires_at.prefetch(slot);
    }
}

impl<K, V> Store<K, V> {
    /// A pinned or locked entry's expiration, unless that has passed.
    #[inline(always)]
    pub(super) fn unexpired(&self, slot: Slot, marks: Marks) -> Option<Expiration> {
        if marks.deadline_words() == 0 {
            return Some(Expiration::NEVER);
        }
        let is_to_come = |it: &Expiration| self.core.expiry.clock.is_before(it.expires_at);
        Some(self.deadlines.get(slot, marks)).filter(is_to_come)
    }

    /// A pinned entry's expiration, unless that has passed.
    #[inline(always)]
    pub fn expiration(&self, pin: &Pin<K, V>) -> Option<Expiration> {
        self.unexpired(pin.slot(), Marks::of(pin.state()))
    }

    /// Says whether an entry with a deadline is live. An access restarts its time to idle, or is a miss.
    #[inline]
    pub(super) fn check_deadline(&self, slot: Slot, marks: Marks, is_access: bool) -> bool {
        let Some(old) = self.unexpired(slot, marks) else {
            self.count(Counter::Misses, is_access.into());
            return false;
        };
        if is_access && let Some(later) = self.core.expiry.extension(&old) {
            let word = self.deadlines.expires_at.word(slot);
            let _ = word.compare_exchange(!old.expires_at.0, !later.0, Relaxed, Relaxed);
        }
        true
    }

    /// Changes a live entry's expiration, if `change` gives another.
    ///
    /// # Errors
    ///
    /// The pin, if its entry has been removed.
    pub fn retime<'a>(
        &self,
        pin: Pin<'a, K, V>,
        change: impl Fn(Expiration) -> Option<Expiration>,
    ) -> Result<bool, Pin<'a, K, V>> {
        let mut entry = pin.lock()?;
        let marks = Marks(entry.marks());
        let Some(new) = self.unexpired(entry.slot(), marks).and_then(change) else {
            return Ok(false);
        };
        self.deadlines.set(&mut entry, &new, marks.deadline_words());
        Ok(true)
    }

    /// As [`retime`](Self::retime), for a new time to live. This counts as a write.
    pub fn set_ttl<'a>(&self, pin: Pin<'a, K, V>, ttl: Duration) -> Result<bool, Pin<'a, K, V>> {
        let (hash, new) = (pin.state().hash(), self.core.expiry.expiration(Some(&Ttl::For(ttl))));
        self.retime(pin, |_| {
            self.core.loads.on_write(wide(hash), WriteKind::Renewal);
            Some(new)
        })
    }

    /// A write's share of dropping expired entries.
    #[inline(always)]
    pub(super) fn expire_some(&self) {
        if self.deadlines.is_due(&self.core.expiry.clock) {
            self.try_advance_hand();
        }
    }

    #[inline(never)]
    fn try_advance_hand(&self) {
        let mut departures = Departures::new(self);
        if let Ok(mut hand) = self.deadlines.hand.try_lock() {
            self.advance(&mut hand, WRITE_STRIDE, &mut departures);
        }
    }

    /// Drops some expired entries, and says whether there may be more.
    pub fn maintain(&self) -> bool {
        let (deadlines, clock) = (&self.deadlines, &self.core.expiry.clock);
        let mut departures = Departures::new(self);
        let mut hand = lock(&deadlines.hand);
        if !deadlines.is_due(clock) {
            hand.is_maintained = false;
            return false;
        }
        hand.is_maintained |= !deadlines.is_in_round.load(Relaxed);
        self.advance(&mut hand, MAINTENANCE_STRIDE, &mut departures);
        if deadlines.is_in_round.load(Relaxed) {
            return true;
        }
        let is_recent =
            matches!(clock, Clock::System) && clock.now() < hand.round_began.plus(RECENT);
        let is_over = (hand.is_maintained && is_recent) || !deadlines.is_due(clock);
        hand.is_maintained = !is_over;
        !is_over
    }

    fn advance<'a>(&'a self, hand: &mut Hand, stride: u32, departures: &mut Departures<'a, K, V>) {
        let (deadlines, now) = (&self.deadlines, self.core.expiry.clock.now());
        if !deadlines.is_in_round.load(Relaxed) {
            (hand.position, hand.round_began) = (0, now);
            deadlines.is_in_round.store(true, Relaxed);
            // Pairs with the store in `Deadlines::write`.
            deadlines.due.store(Time::NEVER.0, SeqCst);
        }
        let extent = self.slab.extent();
        let end = hand.position.saturating_add(stride).min(extent);
        let mut earliest = Time::NEVER;
        for slot in (hand.position..end).map(Slot::at) {
            let word = deadlines.expires_at.get(slot);
            let deadline = Time(!word.map_or(0, |word| word.load(SeqCst)));
            earliest =
                earliest.min(if deadline > now { deadline } else { self.reap(slot, departures) });
        }
        deadlines.expect(earliest);
        hand.position = end;
        if end == extent {
            deadlines.is_in_round.store(false, Relaxed);
        }
    }

    /// Drops a slot's entry if it has expired, and otherwise gives its deadline. A column keeps the
    /// deadlines of entries that have gone.
    fn reap<'a>(&'a self, slot: Slot, departures: &mut Departures<'a, K, V>) -> Time {
        let state = self.slab.unlocked_state(slot);
        if state.phase() != Phase::Live || Marks::of(state).deadline_words() == 0 {
            return Time::NEVER;
        }
        let mut lane = self.lanes.lock();
        let chain = self.index.lock(state.hash());
        let Some(entry) = self.slab.lock(slot, state.hash()) else { return Time::NEVER };
        if let Some(live) = self.unexpired(slot, Marks(entry.marks())) {
            return live.expires_at;
        }
        let weight =
            self.unlink(&mut lane, &chain, (state.hash(), entry), Cause::Expired, departures);
        self.bound.adjust(-weight);
        Time::NEVER
    }
}
