//! Choosing the page to evict from.
//!
//! The policy deals out turns to the two queues. Probation's turns free pages, and the main queue's make
//! holes.

use pagealloc::{PageId, racy};
use policy_remarc::{Occupancy, Queue, Score};

use super::sweep::VISIT_BYTES;
use super::{Effort, SweepKind, Sweeps};
use crate::bytes::pages::{Chain, Guard, Listed, PageLists, WriterLane, owner_of};

/// The most pages that are passed over while the lists stay locked.
const PASSES: usize = 32;

impl Sweeps {
    /// The calling thread's lane, if a choice of victim can use one. On several nodes a page's lane is
    /// not known beforehand, and its entries' votes count too, which only a sweep reads.
    pub(super) fn hand_lane(&self) -> Option<Guard<'_, WriterLane>> {
        let policy = &self.pages().policy;
        let is_useful =
            policy.is_evicting() && policy.lists().is_none() && self.nodes().numa.is_none();
        let mut lane = is_useful.then(|| self.pages().by_node[0].lanes.lock())?;
        self.pages().make_place_for_refill(&mut lane);
        Some(lane)
    }

    /// The page to evict from, when memory is short.
    pub(super) fn victim(
        &self,
        lists: &mut PageLists,
        mut lane: Option<&mut WriterLane>,
        effort: &mut Effort,
    ) -> Option<(PageId, SweepKind)> {
        let (policy, entries) = (&self.pages().policy, self.nodes().entry_count());
        let (mut turns, mut passes) = (policy.turns(Occupancy { bytes: lists.bytes, entries }), 0);
        policy.start_evicting();
        loop {
            let in_turn = turns.take();
            let other = if in_turn == Queue::Main { Queue::Probation } else { Queue::Main };
            let oldest = |queue| self.oldest(lists, queue, effort);
            let page = oldest(in_turn).or_else(|| oldest(other))?;
            let queue = page.notes.queue();
            passes += 1;
            let lane = lane.as_deref_mut().filter(|_| passes <= PASSES);
            if !lane.is_some_and(|lane| self.pass_over(lists, page, lane, effort)) {
                return Some(self.evict(page));
            }
            if queue == Queue::Probation {
                turns = policy.turns(Occupancy { bytes: lists.bytes, entries });
            }
        }
    }

    #[inline]
    fn oldest(&self, lists: &PageLists, queue: Queue, effort: &Effort) -> Option<Listed<'_>> {
        // One large entry can be a whole queue, and has had no lap while it is the newest there.
        lists.oldest(&self.pages().heap, queue).filter(|&page| {
            let is_new = || effort.written == Some(page.id) || lists.is_newest(page);
            effort.must_evict || !page.id.is_extent() || !is_new()
        })
    }

    /// Gives a page its next lap without a sweep, if the page has one entry and that has earned it.
    #[inline]
    fn pass_over(
        &self,
        lists: &mut PageLists,
        page: Listed,
        lane: &mut WriterLane,
        effort: &mut Effort,
    ) -> bool {
        let (node, queue) = (self.nodes().node(owner_of(page.id)), page.notes.queue());
        if let Some(hash) = page.notes.sole_hash().filter(|_| effort.may_keep())
            && let Some((cell, location)) = node.index.score_finder()(hash)
            && location == node.pool.start(page.id)
            && let (policy, score) = (&self.pages().policy, Score::from_bits(cell.get()))
            && let Some(score) = policy.renewal(&mut lane.tally, queue, score, page.filled())
        {
            cell.set(score.bits());
            lists.requeue(page, Queue::Main);
            effort.kept += VISIT_BYTES;
            return true;
        }
        false
    }

    /// Starts to load what the next eviction from a victim's queue will read first.
    fn evict(&self, victim: Listed) -> (PageId, SweepKind) {
        let next = victim.next(Chain::Fifo);
        let pool = self.pages().pool(owner_of(next));
        pool.words(pool.start(next)).first().into_iter().for_each(racy::prefetch_for_write);
        (victim.id, SweepKind::Evict)
    }
}
