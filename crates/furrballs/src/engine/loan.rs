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
        let words = entry.value_words().filter(|_| entry.header.is_large() && is_current())?;
        // SAFETY: the entry is a real, large one, whose value was written before it was published.
        // `Stored::overwrite` refuses large entries, and nothing else writes a value, until its page
        // is freed and reused. It was still reachable after the pin was taken, so the heap will see
        // the pin and park the page instead. `bytes` hands out the slice only while the pin lives.
        let bytes = unsafe { racy::frozen(words, entry.header.value_len()) };
        Some(Self { bytes, _pin: pin })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }
}
