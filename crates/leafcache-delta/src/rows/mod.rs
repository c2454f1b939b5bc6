//! A leaf's rows: a multi-version hash table with one writer, whose readers never wait.
//!
//! The writer links a new version of a row in front of the old one. A reader holds a *version
//! limit* and steps back past versions at or above it, so a whole delta appears when the limit is
//! raised. The writer reuses an old version's space once told that no reader's limit needs it.

mod filter;
mod order;
mod record;
mod table;

use std::sync::Arc;

pub(crate) use filter::KeyFilter;
use record::MAX_KEY_BYTES;
pub(crate) use record::{Location, Meta, State};
pub(crate) use table::{PREFETCH_BATCH, Table};

use crate::Error;

/// The writer's handle.
pub(crate) struct Rows {
    table: Arc<Table>,
    /// Slots in use, which include those of removed keys.
    keys: usize,
    rows: usize,
    /// Words in the current versions of rows, and in all records ever placed.
    live_words: usize,
    placed_words: usize,
    chunks: usize,
    chunk_words: usize,
    /// The unused end of the last chunk.
    spare: std::ops::Range<usize>,
    /// Reusable records, by their size in words.
    free: foldhash::HashMap<usize, Vec<Location>>,
    free_capacity: usize,
    /// The keys that the snapshot under way is said to have, or zero.
    estimate: usize,
}

const MIN_CHUNK_WORDS: usize = 32;
/// An estimate is believed once this fraction of its keys has come, so a wild one costs nothing.
const CREDIBLE: usize = 16;

/// An index is built two fifths full and replaced at three fifths: with its filter, 15 to 23 bytes a key.
fn slots_for(keys: usize) -> usize {
    keys * 5 / 2 + 4
}

impl Rows {
    pub(crate) fn with_capacity(keys: usize) -> Self {
        Self {
            table: Arc::new(Table::new(slots_for(keys), 4)),
            keys: 0,
            rows: 0,
            live_words: 0,
            placed_words: 0,
            chunks: 0,
            chunk_words: 0,
            spare: 0..0,
            free: Default::default(),
            free_capacity: 0,
            estimate: 0,
        }
    }

    pub(crate) fn table(&self) -> &Arc<Table> {
        &self.table
    }

    pub(crate) fn len(&self) -> usize {
        self.rows
    }

    /// All the memory of the rows, keys included.
    pub(crate) fn bytes(&self) -> usize {
        self.table.bytes() + self.chunk_words * 8 + self.free_capacity * size_of::<Location>()
    }

    /// Checks that `put` can take all of `keys`, so that a delta never stops half-way.
    pub(crate) fn admit<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Result<(), Error> {
        let mut bytes = 0;
        for key in keys {
            if key.len() > MAX_KEY_BYTES {
                return Err(Error::Protocol("a key must be shorter than 256 MiB"));
            }
            bytes += key.len() as u64 + 56;
        }
        // Two neighbouring chunks hold more than one full chunk's worth, once past the first few
        // hundred small ones.
        let chunks = bytes / (4 * Location::CHUNK_WORDS as u64) + 512;
        if self.chunks as u64 + chunks > Location::CHUNKS as u64 {
            return Err(Error::Protocol("a leaf's keys and rows must fit in 16 GiB"));
        }
        Ok(())
    }

    /// Adds a version of `key`, which must be at or above every reader's version limit. Returns the
    /// version that it replaced.
    pub(crate) fn put(&mut self, key: &[u8], meta: Meta) -> Option<Location> {
        let removal = meta.state == State::Removed;
        if removal && self.table.find(key, meta.version).is_none() {
            return None;
        }
        if (self.keys + 1) * 5 > self.table.slots() * 3 {
            self.grow();
        }
        let words = meta.words(key.len());
        let location = self.allocate(words);
        let probe = self.table.probe(key);
        let previous = probe.newest.map_or(Location::NONE, |(previous, _)| previous);
        self.table.record(location).write(key, meta, previous);
        self.table.link(&probe, location);

        if !removal {
            self.rows += 1;
            self.live_words += words;
        }
        let Some((_, replaced)) = probe.newest else {
            self.keys += 1;
            return None;
        };
        if replaced.meta().state != State::Removed {
            self.rows -= 1;
            self.live_words -= replaced.words();
        }
        Some(previous)
    }

    /// Says that a snapshot of about this many keys is coming.
    pub(crate) fn expect(&mut self, keys: usize) {
        self.estimate = keys;
    }

    /// Says that the snapshot has ended, and gives back any room that its estimate took in vain.
    pub(crate) fn fit(&mut self) {
        if std::mem::take(&mut self.estimate) > 0 && self.table.slots() > slots_for(self.keys) {
            self.table = Arc::new(self.table.grown(slots_for(self.keys), self.table.chunks()));
        }
    }

    /// The old index and the new are in memory together, so a snapshot makes its last step early.
    fn grow(&mut self) {
        let (mut keys, mut chunks) = (self.keys, self.table.chunks());
        if (keys..=CREDIBLE * keys).contains(&self.estimate) {
            // Room for an eighth more than the estimate, and for records of up to 16 words.
            keys = keys.max(self.estimate / 4 * 3);
            chunks = chunks.max(256 + self.estimate / (Location::CHUNK_WORDS / 16));
        }
        self.table = Arc::new(self.table.grown(slots_for(keys), chunks));
    }

    /// Makes the space of replaced versions available again.
    pub(crate) fn recycle(&mut self, records: impl IntoIterator<Item = Location>) {
        for location in records {
            let free = self.free.entry(self.table.record(location).words()).or_default();
            self.free_capacity -= free.capacity();
            free.push(location);
            self.free_capacity += free.capacity();
        }
    }

    /// Whether removed keys and unused records have come to a quarter of the live rows.
    pub(crate) fn is_wasteful(&self, slack_words: usize) -> bool {
        self.placed_words - self.live_words > self.live_words / 4 + slack_words
    }

    /// A compact copy of the rows whose keys pass `keep`. Locations in `self` mean nothing in it.
    pub(crate) fn rebuilt(&self, keep: impl Fn(&[u8]) -> bool) -> Self {
        let mut copy = Self::with_capacity(self.rows);
        self.for_each(|key, meta| {
            if keep(key) {
                copy.put(key, meta);
            }
        });
        if copy.rows < self.rows {
            copy.table = Arc::new(copy.table.grown(slots_for(copy.keys), copy.table.chunks()));
        }
        copy
    }

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&[u8], Meta)) {
        let mut key = Vec::new();
        for record in self.table.records().filter(|record| record.meta().state != State::Removed) {
            record.copy_key(&mut key);
            visit(&key, record.meta());
        }
    }

    fn allocate(&mut self, words: usize) -> Location {
        if let Some(location) = self.free.get_mut(&words).and_then(Vec::pop) {
            return location;
        }
        if self.spare.len() < words {
            if self.chunks == self.table.chunks() {
                self.table = Arc::new(self.table.grown(self.table.slots(), self.chunks * 4));
            }
            // A record too long for any chunk gets one to itself.
            let size = (self.chunk_words / 16).clamp(MIN_CHUNK_WORDS, Location::CHUNK_WORDS);
            let size = size.max(words) / words * words;
            self.table.add_chunk(self.chunks, size);
            self.chunks += 1;
            self.chunk_words += size;
            self.spare = 0..size;
        }
        let location = Location::new(self.chunks - 1, self.spare.start);
        self.spare.start += words;
        self.placed_words += words;
        location
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::payloads::RowVersion;
    use crate::{Row, Timestamp};

    const KEYS: usize = 50_000;

    /// The most bytes that a load takes beyond those that it ends with, and those.
    fn load(estimate: usize) -> (usize, usize) {
        let (mut rows, mut peak) = (Rows::with_capacity(0), 0);
        let meta = Meta::new(Some(&Row::new("", Timestamp(1))), RowVersion(0));
        rows.expect(estimate);
        for key in 0..KEYS {
            let old = rows.table.clone();
            rows.put(&key.to_le_bytes(), meta);
            let replaced = if Arc::ptr_eq(&old, &rows.table) { 0 } else { old.bytes() };
            peak = peak.max(rows.bytes() + replaced);
        }
        rows.fit();
        assert!((0..KEYS).all(|key| rows.table.find(&key.to_le_bytes(), RowVersion(1)).is_some()));
        (peak.saturating_sub(rows.bytes()), rows.bytes())
    }

    #[test]
    fn a_fair_estimate_leaves_no_peak_and_a_wrong_one_no_waste() {
        assert!([KEYS * 9 / 10, KEYS, KEYS * 13 / 10].into_iter().all(|it| load(it).0 == 0));
        assert!(load(0).0 > KEYS);
        for estimate in [1, KEYS / 2, 10 * KEYS, usize::MAX] {
            assert!(load(estimate).1 < KEYS * (32 + 26), "{estimate}");
        }
    }
}
