//! Giving a reader a large value in place: pinned for the length of a call, or shared for good.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;

use pagealloc::{Location, Pin, Share, racy};

use super::{Pages, owner_of, pool_of};
use crate::bytes::layout::{EntryRef, NodeIndex, Validate};
use crate::core::thread_id;
use std::sync::atomic::Ordering::Relaxed;

/// A large value, kept from reuse for as long as this lives.
#[derive(Debug)]
pub struct PinnedValue<'a> {
    /// Not yet bytes. Those would have to stay unchanged until a function that was given this
    /// had returned, though it may drop the pin before then.
    words: &'a [AtomicU64],
    len: usize,
    _pin: Pin<'a>,
}

impl<'a> PinnedValue<'a> {
    /// `pin` is on `entry`'s location, and `evidence` dates from before the entry's header was read.
    #[inline]
    pub fn new(entry: &EntryRef<'a>, pin: Pin<'a>, evidence: &impl Validate) -> Option<Self> {
        let words =
            evidence.read(|| entry.value_words().filter(|_| entry.header.is_zero_copy()))?;
        Some(Self { words, len: entry.header.value_len(), _pin: pin })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the entry is a real one, whose value was written before its lock was last
        // released. Only two things write it again: an overwrite in place, and the reuse of its page.
        // Each first locks and marks the entry and then looks for pins, and the entry was still
        // current after this pin was taken, so each will see the pin and keep off. The slice
        // borrows `self`, and so ends before the pin does.
        unsafe { racy::frozen(self.words, self.len) }
    }
}

/// The value of a huge entry whose extent is held for the listener. The hold must outlast the slice.
pub fn held_value<'a>(entry: &EntryRef<'a>) -> &'a [u8] {
    let words = entry.value_words().filter(|_| entry.header.is_huge()).expect("the entry is huge");
    // SAFETY: a huge value is written once, before the lock under which the hold was taken, and only
    // the reuse of its extent writes those words again. A held extent is not freed.
    unsafe { racy::frozen(words, entry.header.value_len()) }
}

impl Pages {
    /// A share of a value that is long enough for one. `evidence` dates from before the header of
    /// `entry`, which is at `location`, was read.
    #[inline(always)]
    pub fn share(
        &self,
        (owner, location, entry): (NodeIndex, Location, &EntryRef),
        evidence: &impl Validate,
    ) -> Option<Share> {
        let (reader, value) = (thread_id::register(), entry.shareable()?);
        let _pin = self.heap.pin_briefly(reader, pool_of(owner), location)?;
        evidence.read(|| Some(()))?;
        if !self.has_shared.load(Relaxed) {
            self.has_shared.store(true, Relaxed);
        }
        // SAFETY: the entry is pinned and was current afterwards, and its count and value were written
        // before it was published. An overwrite in place and the reuse of a hole each look for pins
        // and then for shares. A page is freed only when its entries are dead, `mark_dead` retires
        // the value, and dropping the pages retires the rest.
        unsafe { self.heap.share(reader, location, value) }
    }

    /// Tells sweeps and readers that a locked or unpublished entry is gone. This must be the last
    /// access to the entry or its page.
    #[inline(always)]
    pub fn mark_dead(&self, owner: NodeIndex, location: Location, entry: &EntryRef) {
        if entry.header.is_shareable() {
            self.end_sharing(owner, location, *entry);
        }
        entry.mark_dead();
    }

    #[inline(never)]
    fn end_sharing(&self, owner: NodeIndex, location: Location, entry: EntryRef) {
        self.heap.retire(pool_of(owner), location, entry.shareable().expect("the entry is whole"));
    }
}

/// Values may outlive the cache.
impl Drop for Pages {
    fn drop(&mut self) {
        if !*self.has_shared.get_mut() {
            return;
        }
        for (page, filled) in self.all() {
            for (location, entry) in self.entries_on(page, filled) {
                self.mark_dead(owner_of(page), location, &entry);
            }
        }
    }
}
