//! A word at a time. Both sides of each call have the same length.

use std::sync::atomic::Ordering::Relaxed;

use super::Target;
use crate::WORD;
use crate::primitive::AtomicU64;

#[inline]
pub(super) fn load(from: &[AtomicU64], to: &mut [impl Target]) {
    from.iter().zip(to).for_each(|(from, to)| to.set(from.load(Relaxed)));
}

#[inline]
pub fn store(to: &[AtomicU64], from: &[[u8; WORD]]) {
    to.iter().zip(from).for_each(|(to, from)| to.store(u64::from_ne_bytes(*from), Relaxed));
}

#[inline]
pub fn copy(from: &[AtomicU64], to: &[AtomicU64]) {
    from.iter().zip(to).for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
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
