//! The default policy's choice of victims.
//!
//! Each entry that can be evicted has a *ticket*, its slot's number, in one of two queues. Removing an
//! entry leaves the ticket where it is. If the slot is filled again before a sweep gets there, the sweep
//! sends the ticket to the back of the new entry's queue. So no slot has two, and none is searched for.
//!
//! After a mass removal a queue can begin with any number of tickets that have no entry. An eviction
//! discards only so many, and then takes its victim straight from the slab.

use cmap_hazard::{Phase, Slot, State};
use policy_remarc::{Occupancy, Queue, Swept, Verdict};

use super::departures::Departures;
use super::lanes::Lane;
use super::marks::Marks;
use super::write::Newcomer;
use super::{Store, wide};

/// The most entries that one eviction passes over. It then takes the next, whatever its score.
const MOST_KEPT: usize = 1024;
/// The most tickets of any kind that one eviction passes over.
const MOST_PASSED: usize = MOST_KEPT + 256;
/// A cache whose batches are shorter than this fits the processor's.
const LEAST_PREFETCHED: usize = 32;
/// Settling costs as much as several inserts, so even a tiny cache waits for this many.
const LEAST_UNSETTLED: usize = 4;
/// One batch in this many also takes back the tickets of some idle lane.
const RECALL_PERIOD: usize = 16;

impl<K, V> Store<K, V> {
    /// Evicts one entry and gives its weight, unless the queues and this lane have none to offer.
    #[inline(always)]
    pub(super) fn sweep<'a>(
        &'a self,
        lane: &mut Lane,
        newcomer: &mut Newcomer,
        departures: &mut Departures<'a, K, V>,
    ) -> Option<i64> {
        let mut passed = 0;
        while passed < MOST_PASSED {
            let Some(slot) = lane.sweeping.pop() else {
                passed += self.take_batch(lane, passed < MOST_KEPT)?;
                continue;
            };
            if Some(slot) == newcomer.slot {
                newcomer.is_ticket_in_hand = true;
            } else if let Some(weight) = self.redeem(lane, slot, passed < MOST_KEPT, departures) {
                return Some(weight);
            } else {
                passed += 1;
            }
        }
        self.evict_any(lane, newcomer, departures)
    }

    /// Evicts the entry that comes next in the slab, and leaves its ticket. The only reserved slots
    /// without a victim are the lanes' spares and those of calls in progress: entries of no weight hide.
    #[cold]
    fn evict_any<'a>(
        &'a self,
        lane: &mut Lane,
        newcomer: &Newcomer,
        departures: &mut Departures<'a, K, V>,
    ) -> Option<i64> {
        let after = |slot: &Slot| self.slab.next_reserved(Slot::at(u32::from(*slot) + 1));
        let (hand, from) = (lane.hand, |slot| std::iter::successors(after(&slot), after));
        let round = from(hand).chain(from(Slot::at(0)).take_while(|&slot| slot <= hand));
        round.filter(|&slot| Some(slot) != newcomer.slot).find_map(|slot| {
            let hash = self.slab.unlocked_state(slot).hash();
            let chain = self.index.lock(hash);
            let entry = self.slab.lock(slot, hash).filter(|_| self.weight(slot) > 0)?;
            let cause = self.eviction_cause(&entry);
            lane.hand = slot;
            Some(self.unlink(lane, &chain, (hash, entry), cause, departures))
        })
    }

    /// Issues a ticket again, discards it, or evicts its entry and gives the weight.
    #[inline(always)]
    fn redeem<'a>(
        &'a self,
        lane: &mut Lane,
        slot: Slot,
        may_keep: bool,
        departures: &mut Departures<'a, K, V>,
    ) -> Option<i64> {
        loop {
            let state = self.slab.unlocked_state(slot);
            if let Some(marks) = self.reprieve(lane, (slot, state), may_keep) {
                if !self.slab.remark(slot, state, marks.0) {
                    continue;
                }
                if marks.is_ticketed() {
                    lane.issued[marks.queue().index()].push(slot);
                }
                return None;
            }
            let chain = self.index.lock(state.hash());
            let entry = self.slab.lock(slot, state.hash());
            if let Some(mut entry) = entry.filter(|_| self.weight(slot) > 0) {
                entry.set_marks(Marks(entry.marks()).without_ticket().0);
                let cause = self.eviction_cause(&entry);
                return Some(self.unlink(lane, &chain, (state.hash(), entry), cause, departures));
            }
        }
    }

    /// A swept slot's next marks, unless its entry is to be evicted.
    #[inline(always)]
    fn reprieve(
        &self,
        lane: &mut Lane,
        (slot, state): (Slot, State),
        may_keep: bool,
    ) -> Option<Marks> {
        let marks = Marks::of(state);
        if state.phase() != Phase::Live {
            return Some(marks.without_ticket());
        }
        // A slot that is filled again meanwhile is misplaced, so new marks based on this weight will fail.
        let weight = self.weight(slot);
        if marks.is_misplaced() && (may_keep || weight == 0) {
            return Some(marks.with_own_ticket());
        }
        if weight == 0 {
            return Some(marks.without_ticket());
        }
        self.unexpired(slot, marks)?;
        self.judge(lane, state, weight, may_keep)
    }

    /// A swept entry's next marks, unless the policy evicts it.
    #[inline(always)]
    pub(super) fn judge(
        &self,
        lane: &mut Lane,
        state: State,
        weight: u64,
        may_keep: bool,
    ) -> Option<Marks> {
        let marks = Marks::of(state);
        let entry = Swept {
            hash: wide(state.hash()),
            bytes: weight as usize,
            queue: lane.swept_queue,
            score: marks.score(),
            may_keep,
            wanted_elsewhere: false,
        };
        match self.policy.verdict::<true>(&mut lane.tally, self.ghosts.of(state.hash()), entry) {
            Verdict::Keep(queue, score) | Verdict::Migrate(queue, score) => {
                Some(marks.with_queue(queue).with_score(score))
            }
            Verdict::Evict => None,
        }
    }

    /// Gives another lap to the entries of a batch that have earned one, and starts to load what evicting
    /// the others will touch.
    #[inline(always)]
    fn winnow(&self, lane: &mut Lane) {
        let Lane { sweeping, issued, tally, swept_queue, .. } = lane;
        let is_large = sweeping.len() >= LEAST_PREFETCHED;
        for &slot in sweeping.iter().take_while(|_| is_large) {
            self.slab.prefetch(slot);
        }
        sweeping.retain(|&slot| {
            let state = self.slab.state(slot);
            let (marks, weight) = (Marks::of(state), self.weight(slot) as usize);
            if state.phase() == Phase::Live
                && !marks.is_misplaced()
                && weight > 0
                && let Some(score) = self.policy.renewal(tally, *swept_queue, marks.score(), weight)
                && self.slab.remark(slot, state, marks.with_queue(Queue::Main).with_score(score).0)
            {
                issued[Queue::Main.index()].push(slot);
                return false;
            }
            if is_large {
                self.index.prefetch(state.hash());
                self.ghosts.prefetch(state.hash());
                self.slab.prefetch_pointees(slot);
                if marks.deadline_words() > 0 {
                    self.deadlines.prefetch(slot);
                }
            }
            true
        });
    }

    /// Gives the number of entries that were kept, unless there was no ticket to take.
    #[inline(never)]
    pub(super) fn take_batch(&self, lane: &mut Lane, may_keep: bool) -> Option<usize> {
        let (entries, weight) = (self.len(), self.bound.weight());
        self.ghosts.fit(entries);
        let mut queues = self.lanes.hand_in(lane);
        let lens = queues.tickets.each_ref().map(|tickets| tickets.len());
        lane.swept_queue = match self.policy.victim(occupancy(lens, entries, weight)) {
            Queue::Main if lens[Queue::Main.index()] == 0 => Queue::Probation,
            Queue::Probation if lens[Queue::Probation.index()] == 0 => Queue::Main,
            queue => queue,
        };
        queues.tickets[lane.swept_queue.index()].take(lane.batch, &mut lane.sweeping);
        queues.sweeps += 1;
        let sweeps = queues.sweeps;
        drop(queues);

        let taken = lane.sweeping.len();
        if may_keep {
            self.winnow(lane);
        }
        lane.sweeping.reverse();
        self.settle_tally(lane);
        if sweeps.is_multiple_of(RECALL_PERIOD) {
            self.lanes.recall_idle(sweeps / RECALL_PERIOD);
        }
        (taken > 0).then(|| taken - lane.sweeping.len())
    }

    #[inline]
    fn settle_tally(&self, lane: &mut Lane) {
        if lane.unsettled >= LEAST_UNSETTLED {
            lane.unsettled = 0;
            self.policy.settle(&mut lane.tally);
        }
    }

    /// Issues the newcomer's ticket, if the caller has it.
    #[inline(always)]
    pub(super) fn issue_held(&self, lane: &mut Lane, newcomer: &mut Newcomer) {
        if let Some(slot) =
            newcomer.slot.filter(|_| std::mem::take(&mut newcomer.is_ticket_in_hand))
        {
            lane.issued[newcomer.queue.index()].push(slot);
        }
        if lane.issued.iter().map(Vec::len).sum::<usize>() > lane.batch {
            self.hand_in(lane);
        }
    }

    #[inline(never)]
    fn hand_in(&self, lane: &mut Lane) {
        drop(self.lanes.hand_in(lane));
        self.settle_tally(lane);
    }
}

/// Divides the weight between the queues as their tickets are, since some of those have no entry.
fn occupancy([probation, main]: [usize; Queue::COUNT], entries: usize, weight: u64) -> Occupancy {
    let share = probation as f64 / (probation + main).max(1) as f64;
    let probation = ((share * weight as f64 + 0.5) as u64).min(weight);
    Occupancy { bytes: [probation as usize, (weight - probation) as usize], entries }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ObjectCache;

    #[test]
    fn an_eviction_after_a_mass_removal_passes_few_tickets_and_spares_pinned_entries() {
        const MANY: u64 = 20_000;
        for pinned in [0, MANY / 2] {
            let cache = ObjectCache::builder(MANY).weigher(|_, &weight| weight).build();
            let tickets = || {
                cache.store.lanes.recall_all();
                cache.store.lanes.queues().tickets.iter().map(|queue| queue.len()).sum::<usize>()
            };
            (0..MANY).for_each(|key| cache.insert(key, 1));
            (0..MANY - 1).for_each(|key| assert!(cache.invalidate(&key)));
            (0..pinned).for_each(|key| cache.insert(key, 0));
            for key in MANY..MANY + 40 {
                let before = tickets();
                cache.insert(key, MANY);
                assert!(before.saturating_sub(tickets()) < 2 * MOST_KEPT);
                assert!(cache.contains_key(&key) && cache.len() as u64 == pinned + 1);
                let reserved = |from| cache.store.slab.next_reserved(Slot::at(from));
                let slots = std::iter::successors(reserved(0), |&at| reserved(u32::from(at) + 1));
                assert!(slots.count() < 200);
            }
        }
    }
}
