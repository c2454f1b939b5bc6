//! Eight bytes at a time, in an integer.

use std::sync::atomic::Ordering::Relaxed;

use crate::primitive::AtomicU64;

const ONES: u64 = u64::MAX / 0xff;
const LOW_SEVEN: u64 = ONES * 0x7f;

/// A bit for each of the sixteen bytes that equals `byte`.
#[inline]
pub fn equal_bytes([low, high]: &[AtomicU64; 2], byte: u8) -> u32 {
    let half = |word: u64| {
        let difference = word ^ (ONES * u64::from(byte));
        let top_bit_if_zero = !(((difference & LOW_SEVEN) + LOW_SEVEN) | difference | LOW_SEVEN);
        // The product gathers the eight top bits in its last byte.
        ((top_bit_if_zero >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
    };
    half(low.load(Relaxed)) | half(high.load(Relaxed)) << 8
}
