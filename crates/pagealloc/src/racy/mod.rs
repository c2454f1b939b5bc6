//! Copies between bytes and atomic words that other threads may be writing.
//!
//! A copy that races returns a mix of old and new bytes, never undefined behaviour; the caller
//! finds out by other means, such as a sequence number, whether to believe it. Every access is
//! relaxed and stands for some of whole words, so what follows the bytes in their last word is
//! unspecified. Each function panics if `words` is too short for the bytes.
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

/// The words that [`load_blocks`] moves at once.
const BLOCK: usize = 4;
/// From this many bytes on, a move or comparison may be a call, which costs the caller its registers.
pub const LONG: usize = 256;

/// The words that `bytes` bytes take.
#[inline]
pub const fn words_for(bytes: usize) -> usize {
    // Shorter than `div_ceil`, which guards against an overflow that no length can reach.
    (bytes + (WORD - 1)) >> WORD.ilog2()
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
#[inline(always)]
pub fn store(words: &[AtomicU64], bytes: &[u8]) {
    if bytes.len() >= 2 * WORD {
        return bulk::store(words, bytes);
    }
    store_each(words, bytes);
}

#[inline(always)]
fn store_each(words: &[AtomicU64], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    (words[..whole.len()].iter().zip(whole))
        .for_each(|(word, bytes)| word.store(u64::from_ne_bytes(*bytes), Relaxed));
    if !rest.is_empty() {
        words[whole.len()].store(tail(bytes), Relaxed);
    }
}

/// Whether `words` start with `bytes`.
#[inline(always)]
pub fn equals(words: &[AtomicU64], bytes: &[u8]) -> bool {
    let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) else {
        return bytes.is_empty() || words[0].load(Relaxed) == tail(bytes);
    };
    // Both ends first, which for most keys is all there is.
    bulk::load_at(words, bytes.len() - WORD) == u64::from_ne_bytes(*last)
        && words[0].load(Relaxed) == u64::from_ne_bytes(*first)
        && (bytes.len() <= 2 * WORD || bulk::equals(words, bytes))
}

/// Compares the whole words after the first.
#[inline(always)]
fn equals_each(words: &[AtomicU64], bytes: &[u8]) -> bool {
    (words[1..].iter().zip(&bytes.as_chunks().0[1..]))
        .all(|(word, bytes)| word.load(Relaxed) == u64::from_ne_bytes(*bytes))
}

/// Half a word: the low half of word `index / 2` if `index` is even, else its high half.
#[inline(always)]
pub fn load_half(words: &[AtomicU64], index: usize) -> u32 {
    bulk::load_half(words, index)
}

/// Sets what [`load_half`] reads. Only one thread at a time may write the word.
#[inline(always)]
pub fn store_half(words: &[AtomicU64], index: usize, half: u32) {
    bulk::store_half(words, index, half);
}

/// Sets byte `index % 8`, from the low end, of word `index / 8`. Only one thread at a time may write
/// the word.
#[inline(always)]
pub fn store_byte(words: &[AtomicU64], index: usize, byte: u8) {
    bulk::store_byte(words, index, byte);
}

/// A bit for each byte of two words that equals `byte`, from the first word's low end. The words are
/// not read atomically as a whole.
#[inline(always)]
pub fn equal_bytes(words: &[AtomicU64; 2], byte: u8) -> u32 {
    bulk::equal_bytes(words, byte)
}

/// Copies all of `from` to the start of `to`.
#[inline]
pub fn copy(from: &[AtomicU64], to: &[AtomicU64]) {
    bulk::copy(from, &to[..from.len()]);
}

/// Reads `len` bytes from the start of `words` into `buffer`.
#[inline(always)]
pub fn load<'a>(words: &[AtomicU64], len: usize, buffer: &'a mut [MaybeUninit<u64>]) -> &'a [u8] {
    assert!(len <= size_of_val(buffer));
    let buffer = &mut buffer[..words_for(len)];
    bulk::load(&words[..buffer.len()], buffer);
    // SAFETY: `bulk::load` initialised all of `buffer`, which is at least `len` bytes long.
    unsafe { std::slice::from_raw_parts(buffer.as_ptr().cast(), len) }
}

/// As [`load`], but faster, because it moves whole blocks of 32 bytes whose addresses do not wait for
/// `len`. Gives `None` if `len` is more than the buffer holds.
#[inline(always)]
pub fn load_blocks<'a, const WORDS: usize>(
    words: &[AtomicU64; WORDS],
    len: usize,
    buffer: &'a mut [MaybeUninit<u64>; WORDS],
) -> Option<&'a [u8]> {
    const { assert!(WORDS >= 2 * BLOCK && WORDS.is_multiple_of(2 * BLOCK)) };
    bulk::load_block::<0>(words, buffer);
    if len > BLOCK * WORD {
        bulk::load_block::<BLOCK>(words, buffer);
        if len > 2 * BLOCK * WORD {
            if len > WORDS * WORD {
                return None;
            }
            let (pairs, last) =
                (words.as_chunks::<{ 2 * BLOCK }>().0, (len - 1) / (2 * BLOCK * WORD));
            let targets = buffer.as_chunks_mut::<{ 2 * BLOCK }>().0;
            for pair in 1..last {
                bulk::load_block::<0>(&pairs[pair], &mut targets[pair]);
                bulk::load_block::<BLOCK>(&pairs[pair], &mut targets[pair]);
            }
            bulk::load_block::<0>(&pairs[last], &mut targets[last]);
            if (len - 1) & (BLOCK * WORD) != 0 {
                bulk::load_block::<BLOCK>(&pairs[last], &mut targets[last]);
            }
        }
    }
    // SAFETY: every block that starts within the first `len` bytes was initialised.
    Some(unsafe { std::slice::from_raw_parts(buffer.as_ptr().cast(), len) })
}

/// Reads `len` bytes from the start of `words` into a new vector.
#[inline]
pub fn to_vec(words: &[AtomicU64], len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size_of_val(&words[..len.div_ceil(WORD)]));
    append(words, len, &mut bytes);
    bytes
}

/// Reads `len` bytes from the start of `words` onto the end of `bytes`, which allocates nothing if it
/// has room for that many rounded up to a word.
#[inline]
pub fn append(words: &[AtomicU64], len: usize, bytes: &mut Vec<u8>) {
    let words = &words[..len.div_ceil(WORD)];
    bytes.reserve(size_of_val(words));
    bulk::load(words, &mut bytes.spare_capacity_mut().as_chunks_mut::<WORD>().0[..words.len()]);
    // SAFETY: `bulk::load` initialised a word's bytes for each of `words`, at least `len` in all.
    unsafe { bytes.set_len(bytes.len() + len) };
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

/// The words of eight cache lines.
pub type Lines = [AtomicU64; 64];

/// Starts to bring eight cache lines in.
#[inline(always)]
pub fn prefetch_lines(lines: &Lines) {
    bulk::prefetch_lines(lines);
}

/// Starts to bring a word's cache line in, ready to be written.
#[inline]
pub fn prefetch_for_write(word: &AtomicU64) {
    bulk::prefetch_for_write(word);
}
