//! The messages of a refresh.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use bytes::Bytes;

use crate::summary::{KeyStart, Length};
use crate::{Row, Slots};

/// One unbroken history of a leaf. Epochs are only compared for equality.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Epoch(pub u64);

impl Epoch {
    /// A random epoch, so that a restarted process needs no memory of earlier ones.
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(()))
    }
}

/// How much of a leaf's history a mirror has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Cursor {
    /// The history.
    pub epoch: Epoch,
    /// The place in it. It rises with every change, whatever the change's timestamp.
    pub sequence: u64,
}

impl Cursor {
    /// The place `sequence` in the history `epoch`.
    pub fn new(epoch: Epoch, sequence: u64) -> Self {
        Self { epoch, sequence }
    }
}

/// A mirror's request for a [`Delta`].
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pull {
    /// The cursor of the last delta or page received; `None` asks for a snapshot.
    pub since: Option<Cursor>,
    /// The [`Delta::resume`] of the previous page, when this asks for the next.
    pub resume: Option<Bytes>,
    /// Whether the answer must reflect every write that finished before the first page was asked
    /// for. This is false only for a leaf behind [`Gate::Announced`](crate::Gate::Announced),
    /// which may then answer with just what it had announced.
    pub confirm: bool,
}

impl Pull {
    /// A confirmed request for a first page.
    pub fn since(since: Option<Cursor>) -> Self {
        Self { since, resume: None, confirm: true }
    }

    /// The confirmed request that follows `delta`: for its next page, or else for later changes.
    pub fn after(delta: &Delta) -> Self {
        Self { resume: delta.resume.clone(), ..Self::since(Some(delta.cursor)) }
    }
}

impl fmt::Debug for Pull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pull")
            .field("since", &self.since)
            .field("resume", &self.resume.as_deref().map(Length))
            .field("confirm", &self.confirm)
            .finish()
    }
}

/// A key's new state.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The key.
    pub key: Bytes,
    /// What the leaf now holds; `None` if it holds nothing, not even a tombstone.
    pub row: Option<Row>,
}

impl Change {
    /// The leaf now holds `row` under `key`, or with `None` nothing.
    pub fn new(key: impl Into<Bytes>, row: Option<Row>) -> Self {
        Self { key: key.into(), row }
    }

    /// The bytes of the key and the value, for a bound on buffered changes.
    pub fn payload_bytes(&self) -> usize {
        self.key.len() + self.row.as_ref().and_then(|row| row.value.as_ref()).map_or(0, Bytes::len)
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change").field("key", &KeyStart(&self.key)).field("row", &self.row).finish()
    }
}

/// The keys for which a leaf answers. The default is all of them.
///
/// A leaf whose ownership grows must send the rows of the keys gained, even if it has sent them
/// before: mirrors drop rows that their leaf does not own.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ownership {
    /// The first key of the leaf's range.
    pub start: Bytes,
    /// The first key beyond it: where the leaf last split.
    pub end: Option<Bytes>,
    /// All the slots that have moved away and not come back.
    pub sealed: Slots,
}

impl Ownership {
    /// The keys from `start` up to `end`, with no slot sealed.
    pub fn range(start: Bytes, end: Option<Bytes>) -> Self {
        Self { start, end, sealed: Slots::default() }
    }

    /// Whether the leaf answers for `key`.
    pub fn owns(&self, key: &[u8]) -> bool {
        (self.start.is_empty() || self.start[..] <= *key)
            && self.end.as_ref().is_none_or(|end| *key < end[..])
            && !self.sealed.covers(key)
    }

    /// Whether `other` owns the same keys among those that begin with `prefix`.
    pub(crate) fn agrees_under(&self, prefix: &[u8], other: &Self) -> bool {
        let is_beyond = |key: &[u8]| key > prefix && !key.starts_with(prefix);
        let clip = |it: &Self| {
            let start = Some(it.start.clone()).filter(|start| start[..] > *prefix);
            (start, it.end.clone().filter(|end| !is_beyond(end)))
        };
        self.sealed == other.sealed && clip(self) == clip(other)
    }
}

impl fmt::Debug for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ownership")
            .field("start", &KeyStart(&self.start))
            .field("end", &self.end.as_deref().map(KeyStart))
            .field("sealed", &self.sealed)
            .finish()
    }
}

/// Where a leaf stands among the atomic batches of its tree, numbered from 1 as they commit.
///
/// It lets a mirror tell whether rows from several leaves could show half a batch. A primary with
/// one leaf, or with no batches across leaves, keeps the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batches {
    /// No row reflects a batch later than this one.
    pub applied: u64,
    /// This batch and all before it are in the rows, or their keys are [pending](Delta::pending).
    pub committed: u64,
}

impl Batches {
    /// A leaf whose rows reflect no batch after `applied`, and lack none up to `committed`.
    pub fn new(applied: u64, committed: u64) -> Self {
        Self { applied, committed }
    }
}

/// What changed in a leaf since a cursor, or one page of that.
///
/// Readers see none of it until the last page has arrived. The pages together must bring the
/// mirror to a state that the leaf really had, no older than any it has sent before.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delta {
    /// This is the first page of a snapshot: it replaces all rows, and any pages before it.
    pub snapshot: bool,
    /// Applied in order. The leaf has already decided which write wins.
    pub changes: Vec<Change>,
    /// The cursor for the next pull.
    pub cursor: Cursor,
    /// If more pages follow, whatever the primary needs to produce the next.
    pub resume: Option<Bytes>,
    /// The keys that the leaf owns now.
    pub ownership: Ownership,
    /// All the keys of atomic batches in flight. Mirrors leave reads of them to the primary.
    pub pending: Vec<Bytes>,
    /// See [`Batches`].
    pub batches: Batches,
    /// On the first page of a snapshot, about how many rows all its pages have; zero if unknown. A
    /// good estimate spares the mirror the time and the memory of growing its index step by step.
    pub estimated_rows: usize,
}

impl Delta {
    /// The only page of a delta from a leaf that owns every key and has no batch in flight.
    pub fn new(cursor: Cursor, changes: Vec<Change>) -> Self {
        Self {
            snapshot: false,
            changes,
            cursor,
            resume: None,
            ownership: Ownership::default(),
            pending: Vec::new(),
            batches: Batches::default(),
            estimated_rows: 0,
        }
    }

    /// As [`Delta::new`], for a snapshot. Set [`resume`](Self::resume) if more pages follow.
    pub fn snapshot(cursor: Cursor, changes: Vec<Change>) -> Self {
        Self { snapshot: true, ..Self::new(cursor, changes) }
    }
}

impl fmt::Debug for Delta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delta")
            .field("snapshot", &self.snapshot)
            .field("changes", &self.changes.len())
            .field("cursor", &self.cursor)
            .field("resume", &self.resume.as_deref().map(Length))
            .field("ownership", &self.ownership)
            .field("pending", &self.pending.len())
            .field("batches", &self.batches)
            .field("estimated_rows", &self.estimated_rows)
            .finish()
    }
}
