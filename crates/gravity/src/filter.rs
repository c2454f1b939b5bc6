//! The filter that lets a walk skip a node.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(loom)]
use loom::sync::atomic::AtomicU64;
#[cfg(not(loom))]
use std::sync::atomic::AtomicU64;

const LOW_BITS: u64 = 0x0101_0101_0101_0101;

/// The top bit of each byte that is a slot, in the first and in the second word.
const SLOTS: [u64; 2] = [LOW_BITS << 7, LOW_BITS << 7 & u64::MAX >> 8];

const SPILL_SHIFT: u32 = 56;
const SPILL_BITS: u32 = 4;
const SPILL_MAX: u64 = (1 << SPILL_BITS) - 1;

/// A membership filter with removal, over blocks of 16 bytes that the caller stores.
///
/// The caller picks a key's block by the high half of its hash; the filter uses the low half. A
/// zeroed block is empty. Writers of one block must exclude each other, and may remove only what
/// was added. Readers need no lock, and never miss a key that is present throughout their call.
///
/// A block has 15 one-byte fingerprints. Further keys are only counted, the even and the odd
/// fingerprints apart, and all of that parity match until those keys have gone:
///
/// ```text
/// word 0 | 8 fingerprints                                |
/// word 1 | odd spills: 4 | even spills: 4 | 7 fingerprints |
/// ```
///
/// Removal undoes addition exactly, so churn does not wear the filter out. The exception is a
/// count that reaches 15, which takes 30 keys in one block: it stays until the block is zeroed.
///
/// With seven keys a block on average, under 4% of absent keys match.
#[derive(Debug)]
pub enum Filter {}

impl Filter {
    /// Records a key.
    #[inline]
    pub fn add(block: &[AtomicU64; 2], hash: u64) {
        let print = Fingerprint::of(hash);
        if !swap_slot(block, 0, print.0) {
            update_spills(&block[1], print, |count| count + 1);
        }
    }

    /// Forgets a key that was added.
    #[inline]
    pub fn remove(block: &[AtomicU64; 2], hash: u64) {
        let print = Fingerprint::of(hash);
        if !swap_slot(block, print.0, 0) {
            update_spills(&block[1], print, |count| count.saturating_sub(1));
        }
    }

    /// False only if the key is absent, and then all that preceded its removal is visible.
    #[inline]
    pub fn may_contain(block: &[AtomicU64; 2], hash: u64) -> bool {
        let print = Fingerprint::of(hash);
        // Keys with one fingerprint share their records, and a removal takes from the second word
        // only when the first has none. So if the first has none now, the second has one for as
        // long as the key stays. Acquire pairs with the Release in `swap_slot`, to make the second
        // word no older than the first.
        let first = block[0].load(Acquire);
        let second = block[1].load(Acquire);
        let spills = second >> print.spill_shift() & SPILL_MAX;
        matches(first, print.0) & SLOTS[0] | matches(second, print.0) & SLOTS[1] | spills != 0
    }
}

/// From 1 to 255: zero marks a free slot.
#[derive(Clone, Copy)]
struct Fingerprint(u64);

impl Fingerprint {
    #[inline]
    fn of(hash: u64) -> Self {
        Self(((u64::from(hash as u32) * 255) >> 32) + 1)
    }

    #[inline]
    fn spill_shift(self) -> u32 {
        SPILL_SHIFT + (self.0 & 1) as u32 * SPILL_BITS
    }
}

/// Among the bytes' top bits, the lowest that is set marks the first byte equal to `byte`.
#[inline]
fn matches(word: u64, byte: u64) -> u64 {
    let difference = word ^ (byte * LOW_BITS);
    difference.wrapping_sub(LOW_BITS) & !difference
}

/// Changes the first slot that holds `old` to `new`, if there is one.
#[inline]
fn swap_slot(block: &[AtomicU64; 2], old: u64, new: u64) -> bool {
    block.iter().zip(SLOTS).any(|(word, slots)| {
        // Relaxed: the caller's lock orders writers.
        let bits = word.load(Relaxed);
        let found = matches(bits, old) & slots;
        if found != 0 {
            // Release pairs with the Acquire in `may_contain`.
            word.store(bits ^ (old ^ new) << (found.trailing_zeros() - 7), Release);
        }
        found != 0
    })
}

#[cold]
fn update_spills(word: &AtomicU64, print: Fingerprint, update: fn(u64) -> u64) {
    let (bits, shift) = (word.load(Relaxed), print.spill_shift());
    let count = bits >> shift & SPILL_MAX;
    // A full count has lost track, so it must never come down.
    if count < SPILL_MAX {
        // Release, as in `swap_slot`.
        word.store(bits ^ (count ^ update(count)) << shift, Release);
    }
}
