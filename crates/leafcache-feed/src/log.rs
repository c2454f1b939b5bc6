//! The recent changes of one epoch.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};

use leafcache_delta::{Bytes, Change, Cursor, Delta, Epoch};
use parking_lot::Mutex;

/// Changes that every reader has received stay up to this size, for pulls that are repeated.
const SPARE_BYTES: usize = 256 << 10;
/// What a change costs beyond its key and value. Both maps are about half full.
const ENTRY_BYTES: usize = 2 * (size_of::<(Position, Change)>() + size_of::<(Bytes, Position)>());

/// The identity of one mirror among those that pull from a [`ChangeLog`]. Clones are the same
/// reader. Once all are dropped, the log keeps nothing more for it.
#[derive(Clone, Debug, Default)]
pub struct Reader(Arc<()>);

impl Reader {
    /// A reader unlike any other.
    pub fn new() -> Self {
        Self::default()
    }
}

/// The changes that mirrors have yet to pull, within one [`Epoch`].
///
/// Only each key's latest change is kept. A change goes once every [`Reader`] has received it, or
/// when the log passes its budget; a reader that needed the change must then take a snapshot.
pub struct ChangeLog {
    epoch: Epoch,
    budget: usize,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    sequence: u64,
    /// Orders the changes that share a sequence.
    serial: u64,
}

#[derive(Default)]
struct State {
    /// `changes` has every key that changed after `floor`, up to `head`.
    floor: u64,
    head: u64,
    changes: BTreeMap<Position, Change>,
    positions: HashMap<Bytes, Position>,
    next_serial: u64,
    bytes: usize,
    /// The sequence up to which each reader needs no changes.
    readers: Vec<(Weak<()>, u64)>,
}

impl ChangeLog {
    /// An empty log of the changes after `start`, which keeps up to `budget` bytes.
    pub fn new(start: Cursor, budget: usize) -> Self {
        let state = State { floor: start.sequence, head: start.sequence, ..State::default() };
        Self { epoch: start.epoch, budget, state: Mutex::new(state) }
    }

    /// How far the log has come.
    pub fn head(&self) -> Cursor {
        Cursor::new(self.epoch, self.state.lock().head)
    }

    /// Whether `cursor` is of this epoch, and no later than the head.
    pub fn has_reached(&self, cursor: Cursor) -> bool {
        cursor.epoch == self.epoch && cursor.sequence <= self.state.lock().head
    }

    /// Moves the head to `sequence`, given every change on the way, in order. Readers get all of
    /// `changes` or none, so pass whole transactions.
    ///
    /// The changes stay until the next ones come even if they exceed the budget, or no reader could
    /// follow a large transaction. A key or value that is a slice keeps its whole buffer alive,
    /// uncounted: copy it.
    ///
    /// # Panics
    /// If there are changes and `sequence` is not beyond the head. Without changes, such a call
    /// does nothing.
    pub fn append(&self, sequence: u64, changes: impl IntoIterator<Item = Change>) {
        let mut changes = changes.into_iter().peekable();
        let mut state = self.state.lock();
        if changes.peek().is_some() {
            assert!(sequence > state.head, "a reader at the head would miss these changes");
            changes.for_each(|change| state.insert(sequence, change));
            state.trim(self.budget, sequence - 1);
        }
        state.head = state.head.max(sequence);
        state.trim_received();
    }

    /// Keeps the changes after `cursor` for `reader`, as far as the budget allows. Call this when
    /// the reader's snapshot begins.
    pub fn hold(&self, reader: &Reader, cursor: Cursor) {
        if cursor.epoch == self.epoch {
            self.state.lock().hold(reader, cursor.sequence);
        }
    }

    /// What brings `reader` from `since` to the head. `None` if the reader needs a snapshot: the
    /// log [has not reached](Self::has_reached) `since`, or has dropped a change after it.
    pub fn delta(&self, reader: &Reader, since: Cursor) -> Option<Delta> {
        let mut state = self.state.lock();
        if since.epoch != self.epoch || !(state.floor..=state.head).contains(&since.sequence) {
            return None;
        }
        let received = Position { sequence: since.sequence, serial: u64::MAX };
        let changes = state.changes.range(received..).map(|(_, change)| change.clone()).collect();
        state.hold(reader, since.sequence);
        Some(Delta::new(Cursor::new(self.epoch, state.head), changes))
    }

    /// The memory that the changes take, as counted against the budget.
    pub fn bytes(&self) -> usize {
        self.state.lock().bytes
    }
}

impl fmt::Debug for ChangeLog {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (head, bytes) = (self.head(), self.bytes());
        let mut fields = formatter.debug_struct("ChangeLog");
        fields.field("head", &head).field("bytes", &bytes).finish_non_exhaustive()
    }
}

impl State {
    fn insert(&mut self, sequence: u64, change: Change) {
        if let Some(old) = self.positions.remove(&change.key) {
            self.bytes -= self.changes.remove(&old).as_ref().map_or(0, size);
        }
        let position = Position { sequence, serial: self.next_serial };
        self.next_serial += 1;
        self.bytes += size(&change);
        self.positions.insert(change.key.clone(), position);
        self.changes.insert(position, change);
    }

    fn hold(&mut self, reader: &Reader, sequence: u64) {
        let this = Arc::as_ptr(&reader.0);
        self.readers.retain(|(other, _)| other.strong_count() > 0 && other.as_ptr() != this);
        self.readers.push((Arc::downgrade(&reader.0), sequence));
        self.trim_received();
    }

    fn trim_received(&mut self) {
        if self.bytes > SPARE_BYTES {
            let alive = self.readers.iter().filter(|(reader, _)| reader.strong_count() > 0);
            let slowest = alive.map(|&(_, sequence)| sequence).min();
            self.trim(SPARE_BYTES, slowest.unwrap_or(self.head));
        }
    }

    /// Drops whole sequences, none later than `last`, until at most `bytes` remain.
    fn trim(&mut self, bytes: usize, last: u64) {
        while let Some(oldest) = self.changes.first_entry()
            && let Position { sequence, .. } = *oldest.key()
            && (sequence <= self.floor || (self.bytes > bytes && sequence <= last))
        {
            let change = oldest.remove();
            self.positions.remove(&change.key);
            self.bytes -= size(&change);
            self.floor = sequence;
        }
        if self.positions.capacity() > 4 * self.positions.len().max(1024) {
            self.positions.shrink_to_fit();
        }
    }
}

fn size(change: &Change) -> usize {
    ENTRY_BYTES + change.payload_bytes()
}
