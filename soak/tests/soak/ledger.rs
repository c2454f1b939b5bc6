//! The checker: for each key, the writes that a read may still see.
//!
//! A write is a candidate from just before it begins. It stops being one when another, which began
//! after it had ended, has ended too. A read must agree with a write that was a candidate when the
//! read began, or that has begun since. No rule depends on how long anything takes, so a thread or
//! the whole process may stall anywhere.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::data::KeyId;

pub struct Ledger {
    keys: Vec<Mutex<History>>,
    longest: usize,
    start: Instant,
}

#[derive(Clone, Debug)]
struct History {
    candidates: Vec<Write>,
    next_version: u64,
    /// How many writes have begun that can leave the key absent.
    mortal_writes: u64,
}

#[derive(Clone, Copy, Debug)]
struct Write {
    version: u64,
    /// Writes from this version on began after this one had taken effect, if it ever does.
    before: u64,
    may_lapse_at: Duration,
    has_lapsed_at: Duration,
}

/// How long a write's value is served: for `least` unless it is evicted, and never after `most`.
#[derive(Clone, Copy)]
pub struct Life {
    pub least: Duration,
    pub most: Duration,
}

impl Life {
    pub const FOREVER: Self = Self { least: Duration::MAX, most: Duration::MAX };
    /// That of a removal.
    pub const NONE: Self = Self { least: Duration::ZERO, most: Duration::ZERO };
}

/// A write in progress.
#[must_use]
pub struct Ticket<'a> {
    ledger: &'a Ledger,
    id: KeyId,
    version: u64,
    life: Life,
}

/// A read in progress.
pub struct Look<'a> {
    ledger: &'a Ledger,
    id: KeyId,
    began: Duration,
    then: History,
}

impl Ledger {
    /// For `keys` absent keys, with values of at most `longest` bytes.
    pub fn new(keys: usize, longest: usize) -> Self {
        let (may_lapse_at, has_lapsed_at) = (Duration::ZERO, Duration::ZERO);
        let absent = Write { version: 0, before: 1, may_lapse_at, has_lapsed_at };
        let history = History { candidates: vec![absent], next_version: 1, mortal_writes: 0 };
        let keys = (0..keys).map(|_| Mutex::new(history.clone())).collect();
        Self { keys, longest, start: Instant::now() }
    }

    /// Lets go of spare room, which would pass for a leak.
    pub fn tidy(&self) {
        self.ids().for_each(|id| self.history(id).candidates.shrink_to_fit());
    }

    pub fn ids(&self) -> impl Iterator<Item = KeyId> {
        (0..self.keys.len()).map(KeyId)
    }

    pub fn random_id(&self) -> KeyId {
        KeyId::random(self.keys.len())
    }

    fn history(&self, id: KeyId) -> MutexGuard<'_, History> {
        self.keys[id.0].lock().unwrap()
    }

    pub fn write(&self, id: KeyId, life: Life) -> Ticket<'_> {
        let may_lapse_at = self.start.elapsed().saturating_add(life.least);
        let has_lapsed_at = if life.most.is_zero() { Duration::ZERO } else { Duration::MAX };
        let mut history = self.history(id);
        let version = history.next_version;
        history.next_version += 1;
        history.mortal_writes += u64::from(life.least != Duration::MAX);
        history.candidates.push(Write { version, before: u64::MAX, may_lapse_at, has_lapsed_at });
        Ticket { ledger: self, id, version, life }
    }

    /// A loader's write. Any write that begins later wins, even before the load has ended.
    pub fn load(&self, id: KeyId, life: Life) -> Ticket<'_> {
        let ticket = self.write(id, life);
        ticket.amend(|write, next| write.before = next);
        ticket
    }

    pub fn look(&self, id: KeyId) -> Look<'_> {
        Look { ledger: self, id, began: self.start.elapsed(), then: self.history(id).clone() }
    }

    /// The latest write of `id` that stored `bytes`.
    pub fn version_of(&self, id: KeyId, bytes: &[u8]) -> Option<u64> {
        let next = self.history(id).next_version;
        (1..next).rev().find(|&version| id.value(version, self.longest) == bytes)
    }
}

impl Ticket<'_> {
    pub fn value(&self) -> &'static [u8] {
        self.id.value(self.version, self.ledger.longest)
    }

    fn amend(&self, amend: impl FnOnce(&mut Write, u64)) {
        let History { candidates, next_version, .. } = &mut *self.ledger.history(self.id);
        if let Some(write) = candidates.iter_mut().find(|write| write.version == self.version) {
            amend(write, *next_version);
        }
    }

    /// The call has returned, and may or may not have changed the key.
    pub fn perhaps_applied(self) {
        let lapsed = self.ledger.start.elapsed().saturating_add(self.life.most);
        self.amend(|write, next| {
            write.before = write.before.min(next);
            write.has_lapsed_at = write.has_lapsed_at.min(lapsed);
        });
    }

    pub fn applied(self) {
        self.ledger.history(self.id).candidates.retain(|write| write.before > self.version);
        self.perhaps_applied();
    }

    /// The value was refused, which removes the older one.
    pub fn refused(self) {
        self.amend(|write, _| write.may_lapse_at = Duration::ZERO);
        Self { life: Life::NONE, ..self }.applied();
    }

    pub fn not_applied(self) {
        self.ledger.history(self.id).candidates.retain(|write| write.version != self.version);
    }
}

impl Look<'_> {
    /// The writes whose values this read may see.
    fn versions(&self) -> impl Iterator<Item = u64> {
        let live = self.then.candidates.iter().filter(|write| write.has_lapsed_at > self.began);
        let since = self.then.next_version..self.ledger.history(self.id).next_version;
        live.map(|write| write.version).chain(since)
    }

    pub fn saw(&self, bytes: &[u8]) {
        let Self { ledger, id, began, then } = self;
        if self.versions().any(|version| id.value(version, ledger.longest) == bytes) {
            return;
        }
        let fault = match ledger.version_of(*id, bytes) {
            Some(version) => format!("the stale or expired version {version}"),
            None => "wrong bytes".into(),
        };
        panic!("a read of {id:?} at {began:?} saw {fault}, {} long: {then:?}", bytes.len());
    }

    pub fn saw_present(&self) {
        let Self { id, began, then, .. } = self;
        assert!(self.versions().next().is_some(), "{id:?} is falsely there at {began:?}: {then:?}");
    }

    /// The key was absent, or within `margin` of expiring.
    pub fn saw_absent(&self, margin: Duration) {
        let Self { ledger, id, began, then } = self;
        let now = ledger.start.elapsed() + margin;
        let excused = then.candidates.iter().any(|write| write.may_lapse_at <= now)
            || ledger.history(*id).mortal_writes > then.mortal_writes;
        assert!(excused, "a false miss of {id:?} at {began:?}: {then:?}");
    }

    /// For a removal, which must not be its own excuse for finding nothing.
    pub fn apart_from(mut self, own: &Ticket<'_>) -> Self {
        self.then.mortal_writes += u64::from(own.life.least != Duration::MAX);
        self
    }
}

mod tests {
    use super::*;

    const ID: KeyId = KeyId(2);

    fn written(ledger: &Ledger, life: Life) -> &'static [u8] {
        let ticket = ledger.write(ID, life);
        let value = ticket.value();
        ticket.applied();
        value
    }

    #[test]
    fn overlapping_writes_may_land_in_either_order() {
        let ledger = Ledger::new(4, 100);
        let early = ledger.look(ID);
        let tickets = [(); 2].map(|()| ledger.write(ID, Life::FOREVER));
        let values = tickets.each_ref().map(Ticket::value);
        tickets.into_iter().for_each(Ticket::applied);
        values.iter().for_each(|value| ledger.look(ID).saw(value));
        early.saw(values[1]);
        early.saw_absent(Duration::ZERO);
    }

    #[test]
    #[should_panic = "stale or expired version 1"]
    fn a_replaced_value_is_noticed() {
        let ledger = Ledger::new(4, 100);
        let [old, _] = [(); 2].map(|()| written(&ledger, Life::FOREVER));
        ledger.look(ID).saw(old);
    }

    #[test]
    #[should_panic = "stale or expired version 1"]
    fn a_load_that_outlives_a_removal_is_noticed() {
        let ledger = Ledger::new(4, 100);
        let load = ledger.load(ID, Life::FOREVER);
        written(&ledger, Life::NONE);
        ledger.look(ID).saw(load.value());
    }

    #[test]
    #[should_panic = "stale or expired version 1"]
    fn an_expired_value_is_noticed() {
        let (ledger, span) = (Ledger::new(4, 100), Duration::from_micros(1));
        let value = written(&ledger, Life { least: span, most: span });
        std::thread::sleep(span);
        ledger.look(ID).saw(value);
    }

    #[test]
    #[should_panic = "wrong bytes"]
    fn a_changed_byte_is_noticed() {
        let ledger = Ledger::new(4, 100);
        let mut value = written(&ledger, Life::FOREVER).to_vec();
        value[0] ^= 1;
        ledger.look(ID).saw(&value);
    }

    #[test]
    #[should_panic = "false miss"]
    fn a_lost_key_is_noticed() {
        let ledger = Ledger::new(4, 100);
        written(&ledger, Life::FOREVER);
        ledger.look(ID).saw_absent(Duration::ZERO);
    }
}
