//! Reads: copy or pin optimistically, validate, and only then show the caller.

use std::sync::atomic::{Ordering::Acquire, fence};

use cmap_seqlock::{Candidate, Glance};
use gravity::Owner;
use pagealloc::{Location, racy};
use policy_remarc::Score;

use super::counters::Counter;
use super::key::{Key, Space};
use super::loan::Loan;
use super::record::{EMPTY_BUFFER, Stored};
use super::remote::{HintProof, Trail};
use super::{Engine, Store, pool_of, thread};
use crate::Value;

/// The keys of `get_many` whose loads are in flight together.
const BATCH: usize = 32;

/// Why a reader believes that it has found its key.
pub(super) enum Proof<'a> {
    Slot(Candidate<'a>),
    Hint(HintProof<'a>),
}

/// An entry that had the right key, but has yet to be validated.
pub(super) struct Sighting<'a> {
    pub owner: Owner,
    pub location: Location,
    pub entry: Stored<'a>,
    pub proof: Proof<'a>,
}

impl Sighting<'_> {
    /// Whether all that was read of the entry so far is one live version of it.
    #[inline]
    pub fn is_current(&self) -> bool {
        match &self.proof {
            Proof::Slot(candidate) => candidate.is_current(),
            Proof::Hint(proof) => proof.holds(&self.entry),
        }
    }
}

impl Engine {
    /// The usual read, of a small local entry, is all here; the rest is out of line.
    #[inline(always)]
    pub fn get<R>(&self, home: Owner, key: Key, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let store = self.store(home);
        match store.index.glance(key.hash) {
            Glance::Maybe(candidate) => {
                let (entry, mut buffer) = (self.entry_at(home, candidate.location()), EMPTY_BUFFER);
                if entry.has_key(&key)
                    && (entry.header.is_plain() || self.is_merely_timed(entry))
                    && let Some(bytes) = entry.load_value(&mut buffer)
                    && candidate.is_current()
                {
                    self.note_access(&candidate, key.hash);
                    store.counters.add(Counter::LocalHits, 1);
                    return Some(read(bytes));
                }
            }
            Glance::Absent if self.numa.is_none() => {
                store.counters.add(Counter::Misses, 1);
                return None;
            }
            _ => {}
        }
        let (mut read, mut result) = (Some(read), None);
        self.fetch(home, key, true, &mut |bytes| result = read.take().map(|read| read(bytes)));
        result
    }

    /// Whether an entry is small, and needs only its deadline checked, and passes.
    #[inline]
    fn is_merely_timed(&self, entry: Stored) -> bool {
        !entry.header.is_large()
            && entry.header.votes().is_empty()
            && self.expiry.is_live(&entry)
            && self.expiry.extension(&entry).is_none()
    }

    #[inline(always)]
    pub(super) fn note_access(&self, candidate: &Candidate, hash: u64) {
        match &self.exact {
            None => {
                candidate.update_score(|score| self.remarc.on_hit(Score::from_bits(score)).bits())
            }
            Some(exact) => exact.note_hit(hash),
        }
    }

    #[inline]
    pub fn get_many<K: AsRef<[u8]>>(
        &self,
        home: Owner,
        space: Space,
        keys: &[K],
        mut read: impl FnMut(usize, &[u8]),
    ) {
        let (Store { index, .. }, pool) = (self.store(home), self.pool(home));
        for (batch, keys) in keys.chunks(BATCH).enumerate() {
            let mut hashed = [Key { bytes: &[], hash: 0, space }; BATCH];
            let hashed = &mut hashed[..keys.len()];
            for (hashed, key) in hashed.iter_mut().zip(keys) {
                *hashed = self.hasher.key(key.as_ref(), space);
                index.prefetch(hashed.hash);
            }
            for key in &*hashed {
                match index.glance(key.hash) {
                    Glance::Maybe(candidate) => {
                        // Two lines, since a small entry usually straddles one boundary.
                        let words = pool.words(candidate.location());
                        words.first().into_iter().chain(words.get(8)).for_each(racy::prefetch);
                    }
                    _ => self.prefetch_elsewhere(home, key.hash),
                }
            }
            for (position, &key) in hashed.iter().enumerate() {
                self.get(home, key, |bytes| read(batch * BATCH + position, bytes));
            }
        }
    }

    /// What `inspect` makes of a live entry's header and times. It may also be run on garbage, and
    /// its result is then thrown away. This is not an access.
    #[inline]
    pub fn peek<R>(&self, home: Owner, key: Key, inspect: impl Fn(&Stored) -> R) -> Option<R> {
        loop {
            let seen = self.locate(home, &key, &mut Trail::default())?;
            let result = self.expiry.is_live(&seen.entry).then(|| inspect(&seen.entry));
            if seen.is_current() {
                return result;
            }
        }
    }

    /// A copy of a live entry's value. This is not an access.
    pub fn peek_value(&self, home: Owner, key: Key) -> Option<Value> {
        let mut value = None;
        self.fetch(home, key, false, &mut |bytes| value = Some(bytes.into()));
        value
    }

    #[inline(always)]
    pub(super) fn find_in(&self, owner: Owner, key: &Key) -> Option<Sighting<'_>> {
        let pool = self.pool(owner);
        let mut entry = Stored::at(&[]);
        let candidate = self.store(owner).index.find(key.hash, |location| {
            entry = Stored::at(pool.words(location));
            entry.has_key(key)
        })?;
        Some(Sighting {
            owner,
            location: candidate.location(),
            entry,
            proof: Proof::Slot(candidate),
        })
    }

    #[inline(always)]
    fn locate(&self, home: Owner, key: &Key, trail: &mut Trail) -> Option<Sighting<'_>> {
        match &self.numa {
            None => self.find_in(home, key),
            Some(numa) => self.walk(numa, home, key, trail),
        }
    }

    /// Any read at all. It calls `read` at most once.
    #[inline(never)]
    fn fetch(&self, home: Owner, key: Key, is_access: bool, read: &mut dyn FnMut(&[u8])) {
        let (mut trail, mut buffer) = (Trail::default(), EMPTY_BUFFER);
        while let Some(seen) = self.locate(home, &key, &mut trail) {
            if !self.expiry.is_live(&seen.entry) {
                if seen.is_current() {
                    break;
                }
                continue;
            }
            let (loan, copy);
            let bytes = if !seen.entry.header.is_large() {
                seen.entry.load_value(&mut buffer).filter(|_| seen.is_current())
            } else if let Some(pin) =
                self.heap.pin(thread::number(), pool_of(seen.owner), seen.location)
            {
                loan = Loan::new(&seen.entry, pin, || seen.is_current());
                loan.as_ref().map(Loan::bytes)
            } else {
                copy = self.copy_large(&seen);
                copy.as_deref()
            };
            if let Some(bytes) = bytes {
                if is_access {
                    self.note_hit(home, &key, &seen, &trail);
                }
                return read(bytes);
            }
        }
        if is_access {
            self.store(home).counters.add(Counter::Misses, 1);
            trail.report(&self.store(home).counters);
        }
    }

    /// A long copy is validated by its page, not its bucket, or writes to neighbours could starve it.
    #[cold]
    fn copy_large(&self, seen: &Sighting) -> Option<Value> {
        let pool = self.pool(seen.owner);
        let page = pool.page(pool.page_of(seen.location))?;
        let generation = page.generation().filter(|_| seen.is_current())?;
        let value = seen.entry.value();
        // Pairs with the fences in `Stored::create` and `Heap::free`.
        fence(Acquire);
        (page.generation() == Some(generation)).then_some(value)
    }

    #[inline(always)]
    fn note_hit(&self, home: Owner, key: &Key, seen: &Sighting, trail: &Trail) {
        if let Proof::Slot(candidate) = &seen.proof {
            self.note_access(candidate, key.hash);
        }
        match &self.numa {
            None => _ = self.store(home).counters.add(Counter::LocalHits, 1),
            Some(numa) => self.note_hit_among_nodes(numa, home, key, seen, trail),
        }
        if self.expiry.extension(&seen.entry).is_some() {
            self.extend_deadline(home, key);
        }
    }

    /// It takes a writer's locks, so that the new deadline follows an entry that is moving.
    fn extend_deadline(&self, home: Owner, key: &Key) {
        let locked = self.lock_key(home, key, || home);
        if let Some(entry) = locked.entry.filter(|entry| self.expiry.is_live(entry))
            && let Some(deadline) = self.expiry.extension(&entry)
        {
            entry.set_deadline(deadline);
        }
    }
}
