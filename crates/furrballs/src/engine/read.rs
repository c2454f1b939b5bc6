//! The usual reads, of local entries. Everything else falls through to the general one.

use std::sync::atomic::Ordering::Relaxed;

use cmap_seqlock::{Candidate, Glance};
use pagealloc::racy;
use policy_remarc::Score;

use super::counters::Counter;
use super::key::{Key, Space};
use super::loan::Loan;
use super::record::{Buffer, EMPTY_BUFFER, Plain, Stored};
use super::{Engine, Store};

/// The keys of `get_many` whose loads are in flight together.
const BATCH: usize = 32;

/// Why the quickest read has no value to show.
enum NotCopied {
    Absent,
    Lent,
    Unsure,
}

impl Engine {
    /// The usual read, of a plain local entry, is inlined whole, and the rest is out of line. Each
    /// instruction counts: only if it is short can the processor overlap its two cache misses with
    /// those of the next read.
    #[inline(always)]
    pub fn get<R>(&self, home: &Store, key: Key, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let (Key { bytes, hash, space }, mut buffer) = (key, EMPTY_BUFFER);
        let outcome = if self.reads_carefully.load(Relaxed) {
            self.copy_carefully(home, bytes, hash, space, &mut buffer)
        } else {
            self.copy_plain::<false>(home, &key, &mut buffer)
        };
        match outcome {
            Ok(bytes) => Some(read(bytes)),
            Err(NotCopied::Absent) => None,
            Err(NotCopied::Lent) => self.get_lent(home, bytes, hash, space, read),
            Err(NotCopied::Unsure) => self.get_otherwise(home, bytes, hash, space, read),
        }
    }

    /// A hit on a plain value of `len` bytes, a constant up to eight. It stays in a register, and no
    /// line beyond its entry is loaded. `None` counts as nothing, and calls for [`get`](Self::get).
    #[inline(always)]
    pub fn get_word(&self, home: &Store, key: Key, len: usize) -> Option<[u8; 8]> {
        if self.reads_carefully.load(Relaxed) {
            return None;
        }
        let Glance::Maybe(candidate) = home.index.glance(key.hash) else { return None };
        let entry = Plain::<0>::of(home.pool.window(candidate.location())?, &key)?;
        let word = entry.load_word(len).filter(|_| candidate.is_current())?;
        self.note_access(&candidate, key.hash);
        home.counters.add(Counter::LocalHits, 1);
        Some(word)
    }

    /// Whether one look shows that no entry has this hash. False proves nothing.
    #[inline(always)]
    pub fn is_plainly_absent(&self, home: &Store, hash: u64) -> bool {
        self.numa.is_none() && matches!(home.index.glance(hash), Glance::Absent)
    }

    #[cold]
    #[inline(never)]
    fn copy_carefully<'b>(
        &self,
        home: &Store,
        bytes: &[u8],
        hash: u64,
        space: Space,
        buffer: &'b mut Buffer,
    ) -> Result<&'b [u8], NotCopied> {
        self.copy_plain::<true>(home, &Key { bytes, hash, space }, buffer)
    }

    /// Reads a small value from the first slot that matches. Only if `CAREFUL` does it allow for
    /// deadlines and the exact policies.
    #[inline(always)]
    fn copy_plain<'b, const CAREFUL: bool>(
        &self,
        home: &Store,
        key: &Key,
        buffer: &'b mut Buffer,
    ) -> Result<&'b [u8], NotCopied> {
        let candidate = match home.index.glance(key.hash) {
            Glance::Maybe(candidate) => candidate,
            Glance::Absent if self.numa.is_none() => {
                home.counters.add(Counter::Misses, 1);
                return Err(NotCopied::Absent);
            }
            _ => return Err(NotCopied::Unsure),
        };
        let window = home.pool.window(candidate.location()).ok_or(NotCopied::Unsure)?;
        // Branching on the header, not indexing by it, lets the value's load start before it arrives.
        let bytes = if let Some(entry) = Plain::<0>::of(window, key) {
            entry.load_value(buffer).ok_or(NotCopied::Lent)?
        } else if CAREFUL && let Some(entry) = Plain::<1>::of(window, key) {
            entry
                .load_value(buffer)
                .filter(|_| self.expiry.is_live(&Stored::at(window)))
                .ok_or(NotCopied::Unsure)?
        } else if CAREFUL && let Some(entry) = Plain::<2>::of(window, key) {
            let needs_nothing =
                |entry| self.expiry.is_live(&entry) && self.expiry.extension(&entry).is_none();
            entry
                .load_value(buffer)
                .filter(|_| needs_nothing(Stored::at(window)))
                .ok_or(NotCopied::Unsure)?
        } else {
            return Err(NotCopied::Unsure);
        };
        if !candidate.is_current() {
            return Err(NotCopied::Unsure);
        }
        if CAREFUL {
            self.note_access(&candidate, key.hash)
        } else {
            self.raise_score(&candidate)
        }
        home.counters.add(Counter::LocalHits, 1);
        Ok(bytes)
    }

    /// The read of a plain local entry whose value is lent. Looking at the bucket again costs less
    /// than keeping what was seen would cost the reads of small values.
    #[cold]
    #[inline(never)]
    fn get_lent<R>(
        &self,
        home: &Store,
        bytes: &[u8],
        hash: u64,
        space: Space,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        if let Glance::Maybe(candidate) = home.index.glance(hash)
            && let entry = Stored::at(home.pool.words(candidate.location()))
            && let Some(pin) = self.pin(home.owner, candidate.location(), &entry)
            && entry.is_plain(&Key { bytes, hash, space })
            && let Some(loan) = Loan::new(&entry, pin, || candidate.is_current())
        {
            self.note_access(&candidate, hash);
            home.counters.add(Counter::LocalHits, 1);
            return Some(read(loan.bytes()));
        }
        self.get_otherwise(home, bytes, hash, space, read)
    }

    /// The key comes in parts so that it stays in registers.
    #[cold]
    #[inline(never)]
    fn get_otherwise<R>(
        &self,
        home: &Store,
        bytes: &[u8],
        hash: u64,
        space: Space,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        let (key, mut read, mut result) = (Key { bytes, hash, space }, Some(read), None);
        self.fetch(home.owner, &key, true, &mut |bytes| {
            result = read.take().map(|read| read(bytes))
        });
        result
    }

    #[inline(always)]
    pub(super) fn note_access(&self, candidate: &Candidate, hash: u64) {
        match &self.exact {
            None => self.raise_score(candidate),
            Some(exact) => exact.note_hit(hash),
        }
    }

    #[inline(always)]
    fn raise_score(&self, candidate: &Candidate) {
        candidate.update_score(|score| self.remarc.on_hit(Score::from_bits(score)).bits());
    }

    #[inline]
    pub fn get_many<K: AsRef<[u8]>>(
        &self,
        home: &Store,
        space: Space,
        keys: &[K],
        mut read: impl FnMut(usize, &[u8]),
    ) {
        for (batch, keys) in keys.chunks(BATCH).enumerate() {
            for (position, &key) in
                self.prefetch(home, space, keys)[..keys.len()].iter().enumerate()
            {
                self.get(home, key, |bytes| read(batch * BATCH + position, bytes));
            }
        }
    }

    /// Hashes up to `BATCH` keys, and starts to load their buckets and then their entries.
    #[inline(always)]
    pub fn prefetch<'k, K: AsRef<[u8]>>(
        &self,
        home: &Store,
        space: Space,
        keys: &'k [K],
    ) -> [Key<'k>; BATCH] {
        let Store { index, pool, .. } = home;
        let mut hashed = [Key { bytes: &[], hash: 0, space }; BATCH];
        for (hashed, key) in hashed.iter_mut().zip(keys) {
            *hashed = self.hasher.key(key.as_ref(), space);
            index.prefetch(hashed.hash);
        }
        for key in hashed.iter().take(keys.len()) {
            match index.glance(key.hash) {
                Glance::Maybe(candidate) => {
                    // Two lines, since a small entry usually straddles one boundary.
                    let words = pool.words(candidate.location());
                    words.first().into_iter().chain(words.get(8)).for_each(racy::prefetch);
                }
                _ => self.prefetch_elsewhere(home.owner, key.hash),
            }
        }
        hashed
    }
}
