//! Looking keys up.

use std::sync::atomic::Ordering::Relaxed;

use cmap_hazard::{Absence, KeyHash, Pin, Reader};
use equivalent::Equivalent;

use super::marks::Marks;
use super::{Store, wide};
use crate::core::counters::Counter;
use crate::core::thread_id;

/// The keys whose memory loads overlap in a batch.
const BATCH: usize = 32;

impl<K, V> Store<K, V> {
    /// A key's entry, expired or not, for a writer.
    #[inline(always)]
    pub fn find<Q: Equivalent<K> + ?Sized>(
        &self,
        hash: KeyHash,
        key: &Q,
    ) -> Result<Pin<'_, K, V>, Absence<'_, K, V>> {
        self.index.find(&self.slab, hash, Reader::Rare, |other| key.equivalent(other))
    }

    /// Lends a key's live entry to `read`. An access counts as a hit or a miss, and is told to the policy.
    ///
    /// Each rarer case is a function that takes `read` with it, so that the commonest keeps its pin in
    /// registers.
    #[inline(always)]
    pub fn read<Q: Equivalent<K> + ?Sized, R>(
        &self,
        (hash, key): (KeyHash, &Q),
        is_access: bool,
        read: impl FnOnce(&Pin<K, V>) -> R,
    ) -> Option<R> {
        let is_key = |other: &K| key.equivalent(other);
        match self.index.glance(&self.slab, hash, thread_id::get(), is_key) {
            Some(pin) if Marks::of(pin.state()).deadline_words() > 0 => {
                self.read_timed(pin, is_access, read)
            }
            Some(pin) if is_access && self.count_hit(&pin) => self.read_scored(pin, read),
            Some(pin) => Some(read(&pin)),
            None => self.read_thoroughly(hash, key, is_access, read),
        }
    }

    #[inline(never)]
    fn read_timed<R>(
        &self,
        pin: Pin<K, V>,
        is_access: bool,
        read: impl FnOnce(&Pin<K, V>) -> R,
    ) -> Option<R> {
        self.admit_reader(&pin, is_access).then(|| read(&pin))
    }

    #[inline(never)]
    fn read_scored<R>(&self, pin: Pin<K, V>, read: impl FnOnce(&Pin<K, V>) -> R) -> Option<R> {
        self.score(&pin);
        Some(read(&pin))
    }

    #[inline(never)]
    fn read_thoroughly<Q: Equivalent<K> + ?Sized, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        is_access: bool,
        read: impl FnOnce(&Pin<K, V>) -> R,
    ) -> Option<R> {
        self.pin_live(Reader::Thread(thread_id::register()), (hash, key), is_access)
            .map(|pin| read(&pin))
    }

    /// As [`read`](Self::read), for a caller that keeps the pin.
    #[inline(always)]
    pub(super) fn pin_live<Q: Equivalent<K> + ?Sized>(
        &self,
        reader: Reader,
        (hash, key): (KeyHash, &Q),
        is_access: bool,
    ) -> Option<Pin<'_, K, V>> {
        let found = self.index.find(&self.slab, hash, reader, |other| key.equivalent(other));
        if is_access && found.is_err() {
            self.count(Counter::Misses, 1);
        }
        found.ok().filter(|pin| self.admit_reader(pin, is_access))
    }

    /// Says whether an entry that a read has found is live, and records the read.
    #[inline(always)]
    fn admit_reader(&self, pin: &Pin<K, V>, is_access: bool) -> bool {
        let marks = Marks::of(pin.state());
        if marks.deadline_words() > 0 && !self.check_deadline(pin.slot(), marks, is_access) {
            return false;
        }
        if is_access && self.count_hit(pin) {
            self.score(pin);
        }
        true
    }

    /// Says whether the policy is to be told of the hit. A policy with lists saturates no score.
    #[inline(always)]
    fn count_hit(&self, pin: &Pin<K, V>) -> bool {
        let number = pin.tally().unwrap_or_else(|| self.count(Counter::LocalHits, 1));
        number & self.unscored.load(Relaxed) == 0 && !Marks::of(pin.state()).score().is_saturated()
    }

    #[inline(always)]
    fn score(&self, pin: &Pin<K, V>) {
        let marks = Marks::of(pin.state());
        let set_score = |score| pin.try_remark(marks.with_score(score).0);
        self.policy.hit::<false>(wide(pin.state().hash()), marks.score(), set_score);
    }

    /// Each step of a look-up is started for a batch of keys before the next is.
    #[inline]
    pub fn read_many<'k, Q: Equivalent<K> + ?Sized + 'k>(
        &self,
        mut keys: impl Iterator<Item = (KeyHash, &'k Q)>,
        mut read: impl FnMut(usize, &V),
    ) {
        for start in (0..).step_by(BATCH) {
            let mut batch = [None; BATCH];
            let mut len = 0;
            for (place, key) in batch.iter_mut().zip(&mut keys) {
                self.index.prefetch(key.0);
                *place = Some(key);
                len += 1;
            }
            let batch = batch[..len].iter().flatten();
            for slot in batch.clone().filter_map(|key| self.index.guess(key.0)) {
                self.slab.prefetch(slot);
                self.deadlines.prefetch(slot);
            }
            for (position, &key) in (start..).zip(batch) {
                self.read(key, true, |pin| read(position, &pin.entry().1));
            }
            if len < BATCH {
                return;
            }
        }
    }
}
