//! The general read: any entry, on any node, copied or pinned and then validated.

use std::collections::TryReserveError;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;
use std::time::Duration;

use pagealloc::{Location, Share, WORD};

use crate::bytes::Reader;
use crate::bytes::failpoint::failpoint;
use crate::bytes::layout::{EMPTY_BUFFER, EntryRef, Key, NodeIndex, Validate};
use crate::bytes::nodes::{Numa, ProbeStats, Unvalidated, Validator};
use crate::bytes::pages::{PinnedValue, pool_of};
use crate::core::counters::Counter;
use crate::core::expiry::Expiration;
use crate::core::thread_id;
use crate::{Error, Value};

/// A value as the general read hands it on.
enum Lent<'b> {
    Bytes(&'b [u8]),
    Shared(Share),
}

/// What a caller wants of a read.
#[derive(Clone, Copy)]
struct Purpose {
    is_access: bool,
    /// Whether the caller will keep the value, so that a share is better than a pin.
    keeps: bool,
}

type Sink<'s> = &'s mut dyn FnMut(Lent, Expiration);

impl<'a> Reader<'a> {
    /// When a key's live entry ends. This is not an access.
    #[inline]
    pub fn expiration(self, key: Key) -> Option<Expiration> {
        loop {
            let seen = self.nodes().locate(
                self.nodes().numa.as_deref(),
                self.home.owner,
                &key,
                &mut ProbeStats::default(),
            )?;
            if let Some(expiration) = seen.read(|| Some(seen.entry.expiration())) {
                return self
                    .entries()
                    .clock()
                    .is_before(expiration.expires_at)
                    .then_some(expiration);
            }
        }
    }

    /// How long a key has left, if it is present. This is not an access.
    pub fn time_left(self, key: Key) -> Option<Duration> {
        Some(self.expiration(key)?.expires_at.since(self.entries().clock().now()))
    }

    /// A live entry's value, and its expiration.
    #[inline]
    pub fn find(self, key: &Key, is_access: bool) -> Result<Option<(Value, Expiration)>, Error> {
        if !is_access && self.is_surely_absent(key.hash) {
            return Ok(None);
        }
        let keep = |lent: Lent, expiration| match lent {
            Lent::Bytes(bytes) => Ok((Value::try_copy(bytes)?, expiration)),
            Lent::Shared(share) => Ok((Value::shared(share), expiration)),
        };
        self.fetch_for(key, Purpose { is_access, keeps: true }, keep)?.transpose()
    }

    /// Any read at all. It fails if the value has to be copied, and the memory for that is refused.
    #[inline]
    pub fn fetch<R>(
        self,
        key: &Key,
        is_access: bool,
        read: impl FnOnce(&[u8], Expiration) -> R,
    ) -> Result<Option<R>, TryReserveError> {
        self.fetch_for(key, Purpose { is_access, keeps: false }, |lent, expiration| match lent {
            Lent::Bytes(bytes) => read(bytes, expiration),
            Lent::Shared(share) => read(&share, expiration),
        })
    }

    #[inline(always)]
    fn fetch_for<R>(
        self,
        key: &Key,
        purpose: Purpose,
        read: impl FnOnce(Lent, Expiration) -> R,
    ) -> Result<Option<R>, TryReserveError> {
        let (mut read, mut result) = (Some(read), None);
        let sink =
            &mut |lent: Lent, expiration| result = read.take().map(|read| read(lent, expiration));
        match &self.nodes().numa {
            None => self.fetch_among::<false>(key, purpose, sink),
            Some(_) => self.fetch_among::<true>(key, purpose, sink),
        }?;
        Ok(result)
    }

    /// Compiled twice, so that one node pays nothing for probing others.
    #[inline(never)]
    fn fetch_among<const NUMA: bool>(
        self,
        key: &Key,
        Purpose { is_access, keeps }: Purpose,
        sink: Sink,
    ) -> Result<(), TryReserveError> {
        let (numa, home) = (self.nodes().numa.as_deref().filter(|_| NUMA), self.home.owner);
        let (mut stats, mut buffer) = (ProbeStats::default(), EMPTY_BUFFER);
        while let Some(seen) = self.nodes().locate(numa, home, key, &mut stats) {
            let (entry, expiration) = (seen.entry, seen.entry.expiration());
            if !self.entries().clock().is_before(expiration.expires_at) {
                if seen.validate() {
                    break;
                }
                continue;
            }
            let (mut pinned, copy) = (None, &mut None);
            let share = || self.pages().share((seen.owner, seen.location, &entry), &seen);
            let lent = if !entry.header.is_zero_copy() {
                seen.read(|| entry.load_value(&mut buffer)).map(Lent::Bytes)
            } else if keeps && let Some(share) = share() {
                Some(Lent::Shared(share))
            } else if let Some(pin) = self.pin(seen.owner, seen.location, &entry) {
                pinned = PinnedValue::new(&entry, pin, &seen);
                pinned.as_ref().map(|pinned| Lent::Bytes(pinned.bytes()))
            } else if let Some(share) = share() {
                Some(Lent::Shared(share))
            } else {
                *copy = self.copy_unpinned(seen)?;
                copy.as_deref().map(Lent::Bytes)
            };
            let Some(lent) = lent else { continue };
            let votes = is_access && self.count_any_hit(numa, key, &seen, &mut stats);
            if is_access && self.entries().core.expiry.extension(&expiration).is_some() {
                self.store.reclaimer.extend_deadline(home, key);
            }
            sink(lent, expiration);
            // A pin would keep the page that a move frees.
            drop(pinned);
            if let Some(numa) = numa.filter(|_| votes) {
                self.vote(numa, *key, seen.owner);
            }
            return Ok(());
        }
        if is_access {
            self.home.counters.add(Counter::Misses, 1);
            stats.report(&self.home.counters);
        }
        Ok(())
    }

    /// Votes for a key on `owner` to come home, and moves the key if that is overdue.
    #[inline(never)]
    pub(super) fn vote(self, numa: &Numa, key: Key, owner: NodeIndex) {
        if let Some(wanted) = self.entries().vote(self.home.owner, &key, owner) {
            self.store.reclaimer.migrate_to_reader(numa, wanted);
        }
    }

    #[inline(always)]
    pub(super) fn pin(
        self,
        owner: NodeIndex,
        location: Location,
        entry: &EntryRef,
    ) -> Option<pagealloc::Pin<'a>> {
        entry.prefetch_value();
        self.pages().heap.pin(thread_id::register(), pool_of(owner), location)
    }

    /// A huge value never changes, so its copy is validated by its page. If its bucket had to vouch for
    /// it, writes to its neighbours could starve the reader.
    #[cold]
    fn copy_unpinned(self, seen: Unvalidated) -> Result<Option<Vec<u8>>, TryReserveError> {
        let pool = self.pages().pool(seen.owner);
        let Some(page) = pool.page(pool.page_of(seen.location)) else { return Ok(None) };
        let Some(generation) = page.generation().filter(|_| seen.validate()) else {
            return Ok(None);
        };
        let mut value = Vec::new();
        value.try_reserve_exact(seen.entry.header.value_len().next_multiple_of(WORD))?;
        failpoint("copying");
        seen.entry.append_value(&mut value);
        // Pairs with the fences in `EntryRef::create` and `Heap::free`.
        fence(Acquire);
        let is_whole = if seen.entry.header.is_huge() {
            page.generation() == Some(generation)
        } else {
            seen.validate()
        };
        Ok(is_whole.then_some(value))
    }

    /// Says whether the reader should vote.
    #[inline(always)]
    fn count_any_hit(
        self,
        numa: Option<&Numa>,
        key: &Key,
        seen: &Unvalidated,
        stats: &mut ProbeStats,
    ) -> bool {
        if let Some(numa) = numa {
            return self.nodes().record_hit_among_nodes(numa, self.home.owner, key, seen, stats);
        }
        if let Validator::Slot(slot) = &seen.validator {
            self.nodes().record_hit::<false>(slot, key.hash);
        }
        self.home.counters.add(Counter::LocalHits, 1);
        false
    }
}
