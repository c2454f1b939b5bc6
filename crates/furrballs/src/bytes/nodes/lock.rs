//! Locking a key, on whichever node has it.

use super::probe::expect_remote_reads;
use super::{LockedSlot, Node, Nodes, Numa, StripeGuard};
use crate::bytes::failpoint::failpoint;
use crate::bytes::layout::{EntryRef, Key, NodeIndex, Validate};
use crate::core::clock::Clock;

/// A key that no other thread can read or write, on any node.
pub struct LockedKey<'a> {
    pub slot: LockedSlot<'a>,
    _stripe: Option<StripeGuard<'a>>,
    /// The node that has the key, or is to get it.
    pub node: &'a Node,
    /// The key's entry, which may have expired.
    pub entry: Option<EntryRef<'a>>,
}

impl<'a> LockedKey<'a> {
    /// On several nodes, only a key that is present may be locked without its stripe.
    #[inline(always)]
    pub fn without_stripe(
        node: &'a Node,
        slot: LockedSlot<'a>,
        entry: Option<EntryRef<'a>>,
    ) -> Self {
        Self { slot, _stripe: None, node, entry }
    }

    /// The entry, unless it has expired.
    #[inline(always)]
    pub fn live(&self, clock: &Clock) -> Option<EntryRef<'a>> {
        self.entry.filter(|entry| entry.is_live(clock))
    }
}

impl Node {
    #[inline(always)]
    pub fn lock(&self, key: &Key) -> LockedSlot<'_> {
        let pool = &*self.pool;
        self.index.lock(
            key.hash,
            #[inline(always)]
            |location| EntryRef::at(pool.words(location)).has_key(key),
        )
    }
}

impl Nodes {
    #[inline(always)]
    pub fn lock_key(
        &self,
        home: NodeIndex,
        key: &Key,
        if_absent: impl Fn() -> NodeIndex,
    ) -> LockedKey<'_> {
        let mut guess = self.numa.as_ref().and_then(|numa| self.guess_owner(numa, home, key.hash));
        loop {
            // A key that is present needs only its bucket, since a move locks that too.
            let (stripe, owner) = match (&self.numa, guess) {
                (None, _) => (None, home),
                (Some(_), Some(guess)) => (None, guess),
                (Some(numa), None) => {
                    let (stripe, owner) = self.lock_placement(numa, home, key);
                    (Some(stripe), owner.unwrap_or_else(&if_absent))
                }
            };
            let (node, slot) = (&**self.node(owner), self.node(owner).lock(key));
            let entry = slot.location().map(|location| node.entry_at(location));
            let locked = LockedKey { slot, _stripe: stripe, node, entry };
            if guess.take().is_none() || locked.entry.is_some() {
                return locked;
            }
        }
    }

    /// The node that probably has a key, by its tag alone.
    #[inline(never)]
    pub fn guess_owner(&self, numa: &Numa, home: NodeIndex, hash: u64) -> Option<NodeIndex> {
        self.node(home).index.prefetch_for_write(hash);
        self.look_ahead(home, hash);
        self.first_node(numa, home, hash, |owner| {
            self.node(owner).index.find(hash, |_| true).is_some()
        })
    }

    /// Keeps a key from being added or moved, and finds the node that has it.
    #[inline(never)]
    fn lock_placement<'a>(
        &self,
        numa: &'a Numa,
        home: NodeIndex,
        key: &Key,
    ) -> (StripeGuard<'a>, Option<NodeIndex>) {
        let stripe = numa.key_locks.lock(key.hash);
        let has_key = |owner| loop {
            match self.find_in(owner, key) {
                Some(seen) if !seen.validate() => {}
                seen => return seen.is_some(),
            }
        };
        let owner = self.first_node(numa, home, key.hash, has_key);
        failpoint("searched");
        (stripe, owner)
    }

    /// Waits for any write of a key that is under way. On one node a look at the key does that, but
    /// on several a filter or a hint can take the look past the writer's bucket.
    #[inline]
    pub fn write_barrier(&self, home: NodeIndex, key: &Key) {
        if self.numa.is_some() {
            drop(self.lock_key(home, key, || home));
        }
    }

    #[inline(always)]
    fn first_node(
        &self,
        numa: &Numa,
        home: NodeIndex,
        hash: u64,
        has: impl Fn(NodeIndex) -> bool,
    ) -> Option<NodeIndex> {
        if has(home) {
            return Some(home);
        }
        expect_remote_reads();
        numa.others(home).find(|&other| self.node(other).index.may_contain(hash) && has(other))
    }
}
