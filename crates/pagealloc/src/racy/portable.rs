//! A word at a time.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use super::{BLOCK, Target};
use crate::WORD;
use crate::primitive::AtomicU64;

#[inline]
pub(super) fn load(from: &[AtomicU64], to: &mut [impl Target]) {
    from.iter().zip(to).for_each(|(from, to)| to.set(from.load(Relaxed)));
}

#[inline]
pub fn store(to: &[AtomicU64], from: &[u8]) {
    super::store_each(to, from);
}

#[inline]
pub fn load_block<const START: usize>(from: &[AtomicU64], to: &mut [MaybeUninit<u64>]) {
    load(&from[START..START + BLOCK], &mut to[START..START + BLOCK]);
}

#[inline]
pub fn store_byte(words: &[AtomicU64], index: usize, byte: u8) {
    let (word, shift) = (&words[index / WORD], index % WORD * 8);
    word.store(word.load(Relaxed) & !(0xff << shift) | u64::from(byte) << shift, Relaxed);
}

#[inline]
pub fn copy(from: &[AtomicU64], to: &[AtomicU64]) {
    from.iter().zip(to).for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
}

/// The eight bytes at any byte offset.
#[inline]
pub fn load_at(words: &[AtomicU64], offset: usize) -> u64 {
    let word = |offset: usize| u128::from(u64::from_le(words[offset / WORD].load(Relaxed)));
    (((word(offset + WORD - 1) << 64 | word(offset)) >> (offset % WORD * 8)) as u64).to_le()
}

#[inline]
pub fn load_half(words: &[AtomicU64], index: usize) -> u32 {
    (words[index / 2].load(Relaxed) >> (index % 2 * 32)) as u32
}

#[inline]
pub fn store_half(words: &[AtomicU64], index: usize, half: u32) {
    let (word, shift) = (&words[index / 2], index % 2 * 32);
    word.store(word.load(Relaxed) & !(0xffff_ffff << shift) | u64::from(half) << shift, Relaxed);
}

#[inline]
pub fn equal_bytes([low, high]: &[AtomicU64; 2], byte: u8) -> u32 {
    const ONES: u64 = u64::MAX / 0xff;
    const LOW_SEVEN: u64 = ONES * 0x7f;
    let half = |word: u64| {
        let difference = word ^ (ONES * u64::from(byte));
        let top_bit_if_zero = !(((difference & LOW_SEVEN) + LOW_SEVEN) | difference | LOW_SEVEN);
        // The product gathers the eight top bits in its last byte.
        ((top_bit_if_zero >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
    };
    half(low.load(Relaxed)) | half(high.load(Relaxed)) << 8
}

#[inline]
pub fn prefetch(_word: &AtomicU64) {
    // SAFETY: a prefetch reads nothing and cannot fault.
    #[cfg(all(target_arch = "aarch64", not(loom)))]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _word, options(nostack, readonly));
    }
}

#[inline]
pub fn prefetch_for_write(word: &AtomicU64) {
    prefetch(word);
}

#[inline]
pub fn equals(words: &[AtomicU64], bytes: &[u8]) -> bool {
    super::equals_each(words, bytes)
}

#[inline(always)]
pub fn prefetch_lines(lines: &super::Lines) {
    lines.iter().step_by(8).for_each(prefetch);
}
