//! Lending a large value to a reader in place.
#![allow(unsafe_code)]

use pagealloc::{Pin, racy};

use super::record::Stored;

/// A large value, kept from reuse for as long as this lives.
#[derive(Debug)]
pub struct Loan<'a> {
    bytes: &'a [u8],
    _pin: Pin<'a>,
}

impl<'a> Loan<'a> {
    /// `pin` is on `entry`'s location, and `is_current` says whether the entry has been reachable
    /// and unchanged from before its header was read until now.
    #[inline]
    pub fn new(
        entry: &Stored<'a>,
        pin: Pin<'a>,
        is_current: impl FnOnce() -> bool,
    ) -> Option<Self> {
        let words = entry.value_words().filter(|_| entry.header.is_lent() && is_current())?;
        // SAFETY: the entry is a real one, whose value was written before its lock was last
        // released. Only two things write it again: an overwrite in place, and the reuse of its page.
        // Each first locks and marks the entry and then looks for pins, and the entry was still
        // current after this pin was taken, so each will see the pin and keep off. `bytes` hands
        // out the slice only while the pin lives.
        let bytes = unsafe { racy::frozen(words, entry.header.value_len()) };
        Some(Self { bytes, _pin: pin })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }
}
