//! Sixteen bytes at a time, in a vector register.
#![allow(unsafe_code)]

use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set_epi64x, _mm_set1_epi8};

/// A bit for each of the sixteen bytes that equals `byte`.
#[inline]
pub fn equal_bytes(low: u64, high: u64, byte: u8) -> u32 {
    // SAFETY: every x86-64 processor has SSE2, and these touch no memory.
    unsafe {
        let bytes = _mm_set_epi64x(high as i64, low as i64);
        _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8))) as u32
    }
}
