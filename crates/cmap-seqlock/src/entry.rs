//! Changes to one key, under its locks.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Acquire;

use pagealloc::{Backoff, Location};

use crate::bucket::{Bucket, Locked, Slot};
use crate::index::{Index, Route, Summary, Table};
use crate::primitive::AtomicU64;
use crate::tags::{Slots, Tag};

/// No bucket from the key's home on has a free slot. Drop the entry and call [`Index::extend`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// One key, present or not, locked against writers and readers until this is dropped.
///
/// The caller may rewrite what the location points to meanwhile: readers that overlap will retry.
/// A thread must hold one entry of an index at a time.
pub struct Entry<'a, S> {
    /// The bucket with the key's slot, if that is not the home. As the first field, it is unlocked first.
    overflow: Option<Locked<'a>>,
    home: Locked<'a>,
    table: &'a Table,
    empty_at_home: Slots,
    hash: u64,
    /// The key's slot if `location` is some, else one that was reserved for it.
    slot: Option<Slot>,
    location: Option<Location>,
    summary: PhantomData<fn() -> S>,
}

/// A home's slots that have a key's tag, and those that are empty.
pub(crate) struct Tagged {
    matches: Slots,
    empty: Slots,
}

impl<S: Summary> Index<S> {
    #[inline(always)]
    fn try_lock_home(&self, hash: u64) -> Option<(Route<'_>, Locked<'_>, Tagged)> {
        let route = self.route(hash);
        let home = route.table.get(route.home)?;
        let (locked, tagged) = home.try_lock_seeing(|| Tagged {
            matches: home.matching(Tag::of(hash)),
            empty: home.matching(Tag::EMPTY),
        })?;
        // Under an older geometry this could be any bucket of a reused table.
        (self.geometry() == route.geometry).then_some((route, locked, tagged))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn wait_for_home(&self, hash: u64) -> (Route<'_>, Locked<'_>, Tagged) {
        let backoff = Backoff::new();
        loop {
            if let Some(home) = self.try_lock_home(hash) {
                return home;
            }
            backoff.snooze();
        }
    }

    /// Locks the key whose location satisfies `is_key`, which sees only settled locations.
    #[inline(always)]
    pub fn lock(&self, hash: u64, mut is_key: impl FnMut(Location) -> bool) -> Entry<'_, S> {
        let (table, home, Tagged { mut matches, empty }) = match self.try_lock_home(hash) {
            Some((route, home, tagged)) => (route.table, home, tagged),
            None => {
                let (route, home, tagged) = self.wait_for_home(hash);
                (route.table, home, tagged)
            }
        };
        let (tag, mut entry) = (Tag::of(hash), Entry::absent(table, home, empty, hash));
        // The first match is nearly always the key, and a loop here would cost every call.
        if let Some(slot) = matches.next()
            && let location = entry.home.bucket.location(slot)
            && is_key(location)
        {
            (entry.slot, entry.location) = (Some(slot), Some(location));
        } else if (!matches.is_empty() || entry.home.control().may_have_displaced(tag))
            && let Some((slot, overflow)) =
                search_overflow(table, entry.home.bucket, matches, tag, is_key)
        {
            entry.overflow = overflow;
            (entry.slot, entry.location) = (Some(slot), Some(entry.holder().bucket.location(slot)));
        }
        entry
    }
}

/// Searches the rest of a locked home's matches, and then the buckets that its keys have spilled to.
#[inline(never)]
fn search_overflow<'a>(
    table: &'a Table,
    home: Bucket,
    mut matches: Slots,
    tag: Tag,
    mut is_key: impl FnMut(Location) -> bool,
) -> Option<(Slot, Option<Locked<'a>>)> {
    if let Some(slot) = matches.find(|&slot| is_key(home.location(slot))) {
        return Some((slot, None));
    }
    for bucket in table.after(table.position(home), home.control().reach()) {
        // Holding the home keeps our key's tag in place, so other buckets need not be locked.
        if let Some((locked, mut matches)) = bucket.lock_matching(tag)
            && let Some(slot) = matches.find(|&slot| is_key(bucket.location(slot)))
        {
            return Some((slot, Some(locked)));
        }
    }
    None
}

#[inline(never)]
fn lock_overflow_slot<'a>(
    table: &'a Table,
    home: Bucket,
    end: usize,
) -> Option<(Locked<'a>, Slot)> {
    let home = table.position(home);
    table.after(home, end.saturating_sub(home + 1)).find_map(|bucket| {
        let (locked, mut empty) = bucket.lock_matching(Tag::EMPTY)?;
        Some((locked, empty.next()?))
    })
}

impl<'a, S: Summary> Entry<'a, S> {
    #[inline(always)]
    pub(crate) fn absent(
        table: &'a Table,
        home: Locked<'a>,
        empty_at_home: Slots,
        hash: u64,
    ) -> Self {
        Self {
            empty_at_home,
            overflow: None,
            home,
            table,
            hash,
            slot: None,
            location: None,
            summary: PhantomData,
        }
    }

    /// The locked bucket that has the slot.
    #[inline(always)]
    fn holder(&self) -> ManuallyDrop<Locked<'a>> {
        // A copy of the guard, which must not unlock. A reference would keep `self` out of registers.
        ManuallyDrop::new(Locked {
            bucket: self.overflow.as_ref().map_or(self.home.bucket, |overflow| overflow.bucket),
        })
    }

    #[inline(always)]
    fn summary(&self) -> Option<&'a [AtomicU64; 2]> {
        self.table.summaries.as_ref()?;
        self.table.summary(self.table.position(self.home.bucket))
    }

    /// Where the key is, if it is present.
    #[inline(always)]
    pub fn location(&self) -> Option<Location> {
        self.location
    }

    /// The key's score, or zero if it is absent.
    #[inline(always)]
    pub fn score(&self) -> u8 {
        self.location.and(self.slot).map_or(0, |slot| self.holder().bucket.score(slot))
    }

    /// Sets the low six bits of `score` as the score of a present key.
    #[inline(always)]
    pub fn set_score(&self, score: u8) {
        if let Some(slot) = self.slot {
            self.holder().bucket.set_score(slot, score);
        }
    }

    /// Makes sure that the key has a slot, so that [`set`](Self::set) cannot fail.
    #[inline(always)]
    pub fn reserve(&mut self) -> Result<(), Full> {
        // Pairs with the resizer's release, before which those buckets were made live.
        self.reserve_before(|table| table.usable.load(Acquire)).map(drop)
    }

    /// Reserves a slot in a bucket before `end`, and returns that bucket's position.
    #[inline(always)]
    pub(crate) fn reserve_before(
        &mut self,
        end: impl FnOnce(&Table) -> usize,
    ) -> Result<usize, Full> {
        if self.slot.is_none() {
            self.slot = self.empty_at_home.next();
        }
        if self.slot.is_none() {
            let (overflow, slot) =
                lock_overflow_slot(self.table, self.home.bucket, end(self.table)).ok_or(Full)?;
            (self.overflow, self.slot) = (Some(overflow), Some(slot));
        }
        Ok(self.table.position(self.holder().bucket))
    }

    /// Points the key at `location`, adding it if it is absent.
    ///
    /// # Panics
    ///
    /// If the key is absent and [`reserve`](Self::reserve) has not succeeded.
    #[inline(always)]
    pub fn set(&mut self, location: Location, score: u8) {
        let slot = self.slot.expect("a slot was reserved");
        self.holder().set_location(slot, location);
        self.set_score(score);
        if self.location.replace(location).is_none() {
            let tag = Tag::of(self.hash);
            self.holder().set_tag(slot, tag);
            if let Some(overflow) = &self.overflow {
                self.home.add_displaced(
                    tag,
                    self.table.position(overflow.bucket) - self.table.position(self.home.bucket),
                );
            }
            if let Some(words) = self.summary() {
                S::add(words, self.hash);
            }
        }
    }

    /// Removes the key, if it is present.
    #[inline(always)]
    pub fn remove(&mut self) {
        let Some(slot) = self.location.take().and(self.slot) else { return };
        self.holder().set_tag(slot, Tag::EMPTY);
        if self.overflow.is_some() {
            self.home.remove_displaced();
        }
        if let Some(words) = self.summary() {
            S::remove(words, self.hash);
        }
    }
}

impl<S> fmt::Debug for Entry<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("location", &self.location).finish_non_exhaustive()
    }
}
