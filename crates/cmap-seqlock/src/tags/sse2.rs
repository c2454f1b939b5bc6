//! Sixteen bytes at a time, in a vector register.
#![allow(unsafe_code)]

use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set1_epi32};

use pagealloc::racy;

use crate::primitive::AtomicU64;

/// A bit for each of the sixteen bytes that equals `byte`.
#[inline(always)]
pub fn equal_bytes(words: &[AtomicU64; 2], byte: u8) -> u32 {
    // Without SSSE3 a product spreads a byte in fewer steps than shuffles do.
    let spread = (u32::from(byte) * 0x0101_0101).cast_signed();
    // SAFETY: every x86-64 processor has SSE2, and these touch no memory.
    unsafe {
        _mm_movemask_epi8(_mm_cmpeq_epi8(racy::load_vector(words), _mm_set1_epi32(spread))) as u32
    }
}
