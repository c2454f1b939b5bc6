//! The commonest insert into a full cache: a new key takes over the slot, the ticket and the weight of
//! the next victim. That halves the instructions of adding one entry and then evicting another.

use cmap_hazard::{Chain, Phase};
use policy_remarc::{Queue, Score};

use super::lanes::Lane;
use super::marks::Marks;
use super::write::Terms;
use super::{Store, wide};
use crate::Cause;

impl<K, V> Store<K, V> {
    /// Whether any victim would make just enough room.
    #[inline(always)]
    pub(super) fn may_displace(&self) -> bool {
        self.weigher.is_none() && self.policy.lists().is_none() && self.bound.is_reached()
    }

    /// Exchanges `entry` with the victim of the lane's next ticket, unless that has none or it is in use.
    #[inline(always)]
    pub(super) fn displace(
        &self,
        (lane, chain): (&mut Lane, &Chain<K, V>),
        entry: &mut (K, V),
        terms: &Terms,
        (queue, score): (Queue, Score),
    ) -> Option<Cause> {
        let slot = *lane.sweeping.last()?;
        let state = self.slab.state(slot);
        if state.phase() != Phase::Live || Marks::of(state).is_misplaced() {
            return None;
        }
        // Waiting for a second chain could deadlock.
        let old_chain = self.index.try_lock(state.hash())?;
        let mut locked = self.slab.lock(slot, state.hash())?;
        if self.judge(lane, state, 1, true).is_some() {
            return None;
        }
        let cause = self.eviction_cause(&locked);
        if !locked.reassign(terms.hash, entry) {
            return None;
        }
        old_chain.remove(state.hash(), slot);
        drop(old_chain);

        self.core.loads.on_write(wide(terms.hash), terms.kind);
        locked.set_marks(Marks::default().with_queue(queue).with_score(score).with_own_ticket().0);
        locked.expect_reads(false);
        self.deadlines.set(&mut locked, &terms.expiration, 0);
        chain.insert(terms.hash, slot, terms.hint);
        lane.sweeping.pop();
        lane.issued[queue.index()].push(slot);
        Some(cause)
    }
}
