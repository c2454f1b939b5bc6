//! Two words at a time, in assembly.
//!
//! The compiler never merges atomic accesses into vector ones, and may not race with plain ones.
//! Assembly is opaque to it, and counts as whatever Rust could have done with the same effect. Here
//! a load stands for relaxed loads of the words that it covers, and a store for relaxed
//! `fetch_update`s that change the bytes that it covers. So the compiler sees no access narrower
//! than a word, and a race yields some value and nothing worse.

#[path = "wide.rs"]
mod wide;

use std::arch::asm;
use std::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set1_epi32};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::wide::Need;
use super::{BLOCK, LONG, Lines, Target};
use crate::WORD;

/// Moves `len` bytes, at least sixteen. The last move overlaps the one before rather than branch on
/// the remainder.
///
/// # Safety
///
/// `from` is readable and `to` writable for that many bytes, and other threads touch either only
/// atomically.
#[inline(always)]
unsafe fn move_bytes(from: *const u8, to: *mut u8, len: usize, need: Need) {
    macro_rules! move_both_ends {
        ($($line:literal),+) => {
            asm!(
                $($line),+,
                from = in(reg) from, to = in(reg) to, n = in(reg) len,
                out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: each branch stays within `len` bytes of both pointers, given its length test.
    unsafe {
        if len <= 32 {
            move_both_ends!(
                "movups xmm0, [{from}]",
                "movups xmm1, [{from} + {n} - 16]",
                "movups [{to}], xmm0",
                "movups [{to} + {n} - 16], xmm1"
            );
        } else if len <= 64 {
            move_both_ends!(
                "movups xmm0, [{from}]",
                "movups xmm1, [{from} + 16]",
                "movups xmm2, [{from} + {n} - 32]",
                "movups xmm3, [{from} + {n} - 16]",
                "movups [{to}], xmm0",
                "movups [{to} + 16], xmm1",
                "movups [{to} + {n} - 32], xmm2",
                "movups [{to} + {n} - 16], xmm3"
            );
        } else if len < LONG || !wide::move_bytes(from, to, len, need) {
            let move_line = |at: usize| {
                asm!(
                    "movups xmm0, [{from} + {n}]",
                    "movups xmm1, [{from} + {n} + 16]",
                    "movups xmm2, [{from} + {n} + 32]",
                    "movups xmm3, [{from} + {n} + 48]",
                    "movups [{to} + {n}], xmm0",
                    "movups [{to} + {n} + 16], xmm1",
                    "movups [{to} + {n} + 32], xmm2",
                    "movups [{to} + {n} + 48], xmm3",
                    from = in(reg) from, to = in(reg) to, n = in(reg) at,
                    out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                    options(nostack, preserves_flags),
                );
            };
            let mut at = 0;
            while at < len - 64 {
                move_line(at);
                at += 64;
            }
            move_line(len - 64);
        }
    }
}

#[inline(always)]
pub(super) fn load<T: Target>(from: &[AtomicU64], to: &mut [T]) {
    assert!(from.len() == to.len() && size_of::<T>() == WORD);
    match (from, to) {
        ([], _) => {}
        ([from], to) => to[0].set(from.load(Relaxed)),
        // SAFETY: both are that many words long; `from` is atomic and `to` is ours alone.
        (from, to) => unsafe {
            move_bytes(from.as_ptr().cast(), to.as_mut_ptr().cast(), size_of_val(from), Need::Soon)
        },
    }
}

#[inline(always)]
pub fn store(to: &[AtomicU64], from: &[u8]) {
    assert!(from.len() >= 2 * WORD && from.len() <= size_of_val(to));
    // SAFETY: both are that many bytes long; `to` is atomic and `from` is not written.
    unsafe { move_bytes(from.as_ptr(), to.as_ptr().cast_mut().cast(), from.len(), Need::Later) }
}

#[inline(always)]
pub fn load_block<const START: usize>(from: &[AtomicU64], to: &mut [MaybeUninit<u64>]) {
    assert!(START + BLOCK <= from.len());
    let (low, high): (__m128i, __m128i);
    // SAFETY: the moves read the four words from `START`, and the write is to a slice of that size.
    unsafe {
        asm!(
            "movups {low}, [{from} + {start}]",
            "movups {high}, [{from} + {start} + 16]",
            from = in(reg) from.as_ptr(), start = const START * WORD,
            low = out(xmm_reg) low, high = out(xmm_reg) high,
            options(nostack, readonly, preserves_flags),
        );
        to[START..START + BLOCK].as_mut_ptr().cast::<[_; 2]>().write_unaligned([low, high]);
    }
}

#[inline(always)]
pub fn store_byte(words: &[AtomicU64], index: usize, byte: u8) {
    assert!(index < size_of_val(words));
    // SAFETY: the byte is within `words`, whose atomics may be written through a shared borrow.
    unsafe {
        asm!("mov [{} + {}], {}", in(reg) words.as_ptr(), in(reg) index, in(reg_byte) byte, options(nostack, preserves_flags));
    }
}

#[inline]
pub fn copy(from: &[AtomicU64], to: &[AtomicU64]) {
    assert!(from.len() == to.len());
    match from {
        [] => {}
        [from] => to[0].store(from.load(Relaxed), Relaxed),
        // SAFETY: both are that many words long, and atomic.
        _ => unsafe {
            move_bytes(
                from.as_ptr().cast(),
                to.as_ptr().cast_mut().cast(),
                size_of_val(to),
                Need::Later,
            )
        },
    }
}

/// Whether `words` start with `bytes`, which are over sixteen. Their first and last eight may go
/// unchecked.
#[inline(always)]
pub fn equals(words: &[AtomicU64], bytes: &[u8]) -> bool {
    if bytes.len() >= LONG
        && let Some(is_equal) = wide::equals(words, bytes)
    {
        return is_equal;
    }
    super::equals_each(words, bytes)
}

/// The eight bytes at any byte offset.
#[inline(always)]
pub fn load_at(words: &[AtomicU64], offset: usize) -> u64 {
    assert!(offset < size_of_val(words).saturating_sub(WORD - 1));
    let bytes;
    // SAFETY: the bytes are within `words`.
    unsafe {
        asm!("mov {}, [{} + {}]", lateout(reg) bytes, in(reg) words.as_ptr(), in(reg) offset, options(nostack, readonly, preserves_flags));
    }
    bytes
}

#[inline(always)]
pub fn load_half(words: &[AtomicU64], index: usize) -> u32 {
    assert!(index < 2 * words.len());
    let half: u64;
    // SAFETY: the half is within `words`, and the move clears the rest of the register.
    unsafe {
        asm!("mov {:e}, [{} + 4*{}]", lateout(reg) half, in(reg) words.as_ptr(), in(reg) index, options(nostack, readonly, preserves_flags));
        std::hint::assert_unchecked(half <= u32::MAX.into());
    }
    half as u32
}

#[inline(always)]
pub fn store_half(words: &[AtomicU64], index: usize, half: u32) {
    assert!(index < 2 * words.len());
    // SAFETY: the half is within `words`, whose atomics may be written through a shared borrow.
    unsafe {
        asm!("mov [{} + 4*{}], {:e}", in(reg) words.as_ptr(), in(reg) index, in(reg) half, options(nostack, preserves_flags));
    }
}

#[inline(always)]
pub fn equal_bytes(words: &[AtomicU64; 2], byte: u8) -> u32 {
    // Without SSSE3 a product spreads a byte in fewer steps than shuffles do.
    let spread = (u32::from(byte) * 0x0101_0101).cast_signed();
    let vector;
    // SAFETY: the move covers exactly the two words, and every x86-64 processor has SSE2.
    unsafe {
        asm!("movdqu {}, [{}]", out(xmm_reg) vector, in(reg) words, options(nostack, readonly, preserves_flags));
        _mm_movemask_epi8(_mm_cmpeq_epi8(vector, _mm_set1_epi32(spread))) as u32
    }
}

#[inline]
pub fn prefetch(word: &AtomicU64) {
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe { asm!("prefetcht0 [{}]", in(reg) word, options(nostack, readonly, preserves_flags)) }
}

#[inline(always)]
pub fn prefetch_lines(lines: &Lines) {
    // SAFETY: as above.
    unsafe {
        asm!(
            ".irp line, 0, 1, 2, 3, 4, 5, 6, 7",
            r"prefetcht0 [{} + 64 * \line]",
            ".endr",
            in(reg) lines, options(nostack, readonly, preserves_flags),
        );
    }
}

#[inline]
pub fn prefetch_for_write(word: &AtomicU64) {
    // SAFETY: as above. The x86-64 processors that lack this hint run it as a no-op.
    unsafe { asm!("prefetchw [{}]", in(reg) word, options(nostack, readonly, preserves_flags)) }
}
