//! Locks on keys across all nodes, with sequences that readers can check.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use crossbeam_utils::Backoff;

/// A sequence that is odd while a key in its range of hashes is being written or moved.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Stripe(AtomicU64);

#[derive(Debug)]
pub struct Stripes {
    stripes: Box<[Stripe]>,
    shift: u32,
}

#[derive(Debug)]
pub struct StripeGuard<'a> {
    stripe: &'a Stripe,
    sequence: u64,
}

/// A stretch of time that began with a stripe unlocked.
#[derive(Clone, Copy, Debug)]
pub struct Watch<'a> {
    stripe: &'a Stripe,
    sequence: u64,
}

impl Stripes {
    pub fn new(capacity: usize) -> Self {
        let bits = (capacity >> 15).clamp(16, 4096).ilog2();
        Self { stripes: (0..1 << bits).map(|_| Stripe::default()).collect(), shift: 64 - bits }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.stripes)
    }

    #[inline]
    pub fn of(&self, hash: u64) -> &Stripe {
        &self.stripes[(hash >> self.shift) as usize]
    }

    /// The last hash that shares a stripe with `hash`.
    pub fn last_beside(&self, hash: u64) -> u64 {
        hash | ((1 << self.shift) - 1)
    }
}

impl Stripe {
    /// Waits until the stripe is unlocked.
    #[inline]
    pub fn watch(&self) -> Watch<'_> {
        let backoff = Backoff::new();
        loop {
            // Pairs with the release in `StripeGuard::drop`.
            let sequence = self.0.load(Acquire);
            if sequence.is_multiple_of(2) {
                return Watch { stripe: self, sequence };
            }
            backoff.snooze();
        }
    }

    #[inline]
    pub fn lock(&self) -> StripeGuard<'_> {
        pagealloc::racy::prefetch_for_write(&self.0);
        loop {
            let sequence = self.watch().sequence;
            // Pairs with the release in `StripeGuard::drop`.
            if self.0.compare_exchange_weak(sequence, sequence + 1, SeqCst, Relaxed).is_ok() {
                // Pairs with the fence in `Watch::stood_still`.
                fence(Release);
                return StripeGuard { stripe: self, sequence };
            }
        }
    }
}

impl Watch<'_> {
    /// Whether no key of the stripe was written or moved since the watch began.
    #[inline]
    pub fn stood_still(&self) -> bool {
        // Pairs with the fence in `Stripe::lock`.
        fence(Acquire);
        self.stripe.0.load(Relaxed) == self.sequence
    }
}

impl Drop for StripeGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        // Pairs with the acquires in `watch` and `lock`.
        self.stripe.0.store(self.sequence + 2, Release);
    }
}
