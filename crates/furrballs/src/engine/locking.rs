//! Locking a key, on whichever node has it.

use gravity::Owner;

use super::key::Key;
use super::record::Stored;
use super::stripes::StripeGuard;
use super::{Engine, Slot};

/// A key that no other thread can read or write, on any node.
pub(super) struct LockedKey<'a> {
    pub slot: Slot<'a>,
    _stripe: Option<StripeGuard<'a>>,
    /// The node that has it, or is to get it.
    pub owner: Owner,
    /// It may have expired.
    pub entry: Option<Stored<'a>>,
}

impl Engine {
    #[inline(always)]
    pub(super) fn lock_key(
        &self,
        home: Owner,
        key: &Key,
        if_absent: impl Fn() -> Owner,
    ) -> LockedKey<'_> {
        let mut guess = self.numa.as_ref().and_then(|numa| self.guess_owner(numa, home, key.hash));
        loop {
            // A key that is present needs only its bucket, since a move locks that too.
            let (stripe, owner) = match (&self.numa, guess) {
                (None, _) => (None, home),
                (Some(_), Some(guess)) => (None, guess),
                (Some(numa), None) => {
                    let (stripe, owner) = self.fix_owner(numa, home, key);
                    (Some(stripe), owner.unwrap_or_else(&if_absent))
                }
            };
            let locked = self.locked(owner, self.lock_in(owner, key), stripe);
            if guess.take().is_none() || locked.entry.is_some() {
                return locked;
            }
        }
    }

    /// On several nodes, only a key that is present may lack its stripe.
    #[inline(always)]
    pub(super) fn locked<'a>(
        &'a self,
        owner: Owner,
        slot: Slot<'a>,
        stripe: Option<StripeGuard<'a>>,
    ) -> LockedKey<'a> {
        let entry = slot.location().map(|location| self.entry_at(owner, location));
        LockedKey { slot, _stripe: stripe, owner, entry }
    }

    #[inline(always)]
    pub(super) fn lock_in(&self, owner: Owner, key: &Key) -> Slot<'_> {
        let pool = self.pool(owner);
        self.store(owner).index.lock(
            key.hash,
            #[inline(always)]
            |location| Stored::at(pool.words(location)).has_key(key),
        )
    }
}
