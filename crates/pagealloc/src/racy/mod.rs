//! Copies between bytes and atomic words that other threads may be writing.
//!
//! A copy that races returns a mix of old and new words, never undefined behaviour; the caller
//! finds out by other means, such as a sequence number, whether to believe it. Every access is
//! relaxed and covers whole words. Bytes are packed little end first, and the last word is padded
//! with zeros. Each function panics if `words` is too short for the bytes.
#![allow(unsafe_code)]

#[cfg(any(not(target_arch = "x86_64"), feature = "portable", loom))]
#[path = "portable.rs"]
mod bulk;
#[cfg(all(target_arch = "x86_64", not(feature = "portable"), not(loom)))]
#[path = "x86_64.rs"]
mod bulk;

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use crate::WORD;
use crate::primitive::AtomicU64;

/// The words that `bytes` bytes take.
#[inline]
pub const fn words_for(bytes: usize) -> usize {
    bytes.div_ceil(WORD)
}

/// The last `bytes.len() % 8` bytes, which are not none, as a word padded with zeros.
#[inline]
fn tail(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    let tail = if let Some(last) = bytes.last_chunk() {
        u64::from_le_bytes(*last) >> (64 - len % WORD * 8)
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u64::from(u32::from_le_bytes(*first))
            | u64::from(u32::from_le_bytes(*last)) << ((len - 4) * 8)
    } else {
        let at = |index: usize| u64::from(bytes[index]) << (index * 8);
        at(0) | at(len / 2) | at(len - 1)
    };
    tail.to_le()
}

/// Writes `bytes` to the start of `words`.
#[inline]
pub fn store(words: &[AtomicU64], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    bulk::store(&words[..whole.len()], whole);
    if !rest.is_empty() {
        words[whole.len()].store(tail(bytes), Relaxed);
    }
}

/// Whether `words` start with what [`store`] would write for `bytes`.
#[inline]
pub fn equals(words: &[AtomicU64], bytes: &[u8]) -> bool {
    let (whole, rest) = bytes.as_chunks();
    (words[..whole.len()].iter().zip(whole))
        .all(|(word, bytes)| word.load(Relaxed) == u64::from_ne_bytes(*bytes))
        && (rest.is_empty() || words[whole.len()].load(Relaxed) == tail(bytes))
}

/// Copies all of `from` to the start of `to`.
#[inline]
pub fn copy(from: &[AtomicU64], to: &[AtomicU64]) {
    bulk::copy(from, &to[..from.len()]);
}

/// Reads `len` bytes from the start of `words` into `buffer`.
#[inline]
pub fn load<'a>(words: &[AtomicU64], len: usize, buffer: &'a mut [MaybeUninit<u64>]) -> &'a [u8] {
    assert!(len <= size_of_val(buffer));
    let buffer = &mut buffer[..words_for(len)];
    bulk::load(&words[..buffer.len()], buffer);
    // SAFETY: `bulk::load` initialised all of `buffer`, which is at least `len` bytes long.
    unsafe { std::slice::from_raw_parts(buffer.as_ptr().cast(), len) }
}

/// Reads `len` bytes from the start of `words` into a new vector.
#[inline]
pub fn to_vec(words: &[AtomicU64], len: usize) -> Vec<u8> {
    let words = &words[..len.div_ceil(WORD)];
    let mut bytes = Vec::<u8>::with_capacity(words.len() * WORD);
    bulk::load(words, &mut bytes.spare_capacity_mut().as_chunks_mut::<WORD>().0[..words.len()]);
    // SAFETY: `bulk::load` initialised a word's bytes for each of `words`, at least `len` in all.
    unsafe { bytes.set_len(len) };
    bytes
}

/// Eight bytes that may be uninitialised, at any alignment.
trait Target {
    fn set(&mut self, word: u64);
}

impl Target for MaybeUninit<u64> {
    #[inline]
    fn set(&mut self, word: u64) {
        self.write(word);
    }
}

impl Target for [MaybeUninit<u8>; WORD] {
    #[inline]
    fn set(&mut self, word: u64) {
        *self = word.to_ne_bytes().map(MaybeUninit::new);
    }
}

/// Views `len` bytes from the start of `words` in place.
///
/// # Safety
///
/// Nothing may write those words while the result lives, and their last write must happen before
/// this call.
#[cfg(not(loom))]
#[inline]
pub unsafe fn frozen(words: &[AtomicU64], len: usize) -> &[u8] {
    assert!(len <= size_of_val(words));
    // SAFETY: the bytes are initialised and in bounds, and the caller rules out writes.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), len) }
}

/// Starts to bring a word's cache line in.
#[inline]
pub fn prefetch(word: &AtomicU64) {
    bulk::prefetch(word);
}

/// Starts to bring a word's cache line in, ready to be written.
#[inline]
pub fn prefetch_for_write(word: &AtomicU64) {
    bulk::prefetch_for_write(word);
}
