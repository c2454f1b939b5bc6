//! The view of an entry that the quickest reads and writes use.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gravity::Votes;
use pagealloc::{WORD, racy};

use super::{Buffer, Header, MAX_PLAIN_KEY, MAX_SMALL, Window};
use crate::Value;
use crate::engine::key::Key;

/// An entry that is live and not huge, with a short key, a known number `TIMES` of words of time and
/// no vote to attend to. Most are, and its fixed window spares the bounds checks.
#[derive(Clone, Copy)]
pub struct Plain<'a> {
    header: Header,
    value: &'a [AtomicU64; MAX_SMALL / WORD],
}

impl<'a> Plain<'a> {
    /// Whether an entry of these lengths is plain when written, and its value small.
    #[inline(always)]
    pub fn suits(key: &Key, value: &[u8]) -> bool {
        key.bytes.len() <= MAX_PLAIN_KEY && value.len() <= MAX_SMALL
    }

    /// The entry that starts `window`, if it is plain, whatever its votes, and its key is as long as
    /// `key`.
    #[inline(always)]
    pub fn like<const TIMES: usize>(window: &'a Window, key: &Key) -> Option<Self> {
        Self::judged_by::<TIMES>(Header::VOTES_SHIFT, window, key)
    }

    /// As [`like`](Self::like), with the lowest `bits` of the header as the test.
    #[inline(always)]
    fn judged_by<const TIMES: usize>(bits: u32, window: &'a Window, key: &Key) -> Option<Self> {
        let header = Header(window[0].load(Relaxed));
        let expected = Header::identity(key) | (TIMES as u64) << Header::TIMES_SHIFT;
        if key.bytes.len() > MAX_PLAIN_KEY || (header.0 ^ expected) << (64 - bits) != 0 {
            return None;
        }
        Some(Self {
            header,
            value: window[1 + TIMES + racy::words_for(key.bytes.len())..].first_chunk()?,
        })
    }

    /// The entry that starts `window`, if it is plain and `key`'s.
    #[inline(always)]
    pub fn of<const TIMES: usize>(window: &'a Window, key: &Key) -> Option<Self> {
        Self::judged_by::<TIMES>(Header::VOTES_SHIFT + Votes::LEAD_BITS, window, key)?
            .if_keyed(&window[1 + TIMES..], key)
    }

    /// As [`of`](Self::of), for a caller that does not vote.
    #[inline(always)]
    pub fn whatever_votes<const TIMES: usize>(window: &'a Window, key: &Key) -> Option<Self> {
        Self::like::<TIMES>(window, key)?.if_keyed(&window[1 + TIMES..], key)
    }

    /// Not `Option::filter`, which the compiler may decline to inline.
    #[inline(always)]
    fn if_keyed(self, words: &[AtomicU64], key: &Key) -> Option<Self> {
        if racy::equals(words, key.bytes) { Some(self) } else { None }
    }

    /// Copies the value, if it is small.
    #[inline(always)]
    pub fn load_value(self, buffer: &mut Buffer) -> Option<&[u8]> {
        racy::load_blocks(self.value, self.header.short_len(), buffer)
    }

    /// A copy of the value, if it is small.
    #[inline(always)]
    pub fn value(self) -> Option<Value> {
        let len = self.header.short_len();
        if len <= MAX_SMALL { Some(Value::loaded(self.value, len)) } else { None }
    }

    /// The value's first word, if the value is `len` bytes long.
    #[inline(always)]
    pub fn load_word(self, len: usize) -> Option<[u8; WORD]> {
        (self.header.short_len() == len).then(|| self.value[0].load(Relaxed).to_ne_bytes())
    }

    /// Whether a small value has the same length as this one, so that no account changes.
    #[inline(always)]
    pub fn is_as_long_as(self, value: &[u8]) -> bool {
        self.header.short_len() == value.len()
    }

    /// Replaces a locked entry's value by one that [is as long](Self::is_as_long_as).
    #[inline(always)]
    pub fn overwrite(self, value: &[u8]) {
        racy::store(self.value, value);
    }
}
