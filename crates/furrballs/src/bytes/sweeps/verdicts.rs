//! Carrying out the verdicts on the entries that a step of a sweep has found.

use std::sync::atomic::AtomicU64;

use cmap_seqlock::Glance;
use pagealloc::{Location, Priority, Walk};
use policy_remarc::{Queue, Score, Swept, Verdict};

use super::sweep::STEP_ENTRIES;
use super::{Effort, Sweep, SweepKind, Sweeps};
use crate::Cause;
use crate::bytes::entries::{Departure, Move, Placed, Remains, Removals};
use crate::bytes::layout::{EntryRef, NodeIndex};
use crate::bytes::nodes::Node;
use crate::bytes::pages::WriterLane;

impl Sweeps {
    #[inline(never)]
    pub(super) fn apply_batch<const FAST_EVICT: bool>(
        &self,
        sweep: &mut Sweep,
        node: &Node,
        walk: Walk,
        effort: &mut Effort,
        removals: &mut Removals,
    ) {
        if sweep.found_len == 0 {
            return;
        }
        let mut lane = node.pages.lanes.lock();
        let (page, ghosts) = (walk.words(0), self.pages().ghosts.as_slice());
        // A score is only a hint, so keeping an entry where it is needs no lock. Looking first pays
        // only on a page that has survivors.
        let keeps_unlocked =
            sweep.is_in_place && sweep.kept > 0 && self.nodes().numa.is_none() && effort.may_keep();
        let mut departed = 0;
        for position in 0..std::mem::take(&mut sweep.found_len).min(STEP_ENTRIES) {
            let (offset, hash) = sweep.found[position];
            let location = walk.location(offset);
            if FAST_EVICT && keeps_unlocked {
                let bytes = EntryRef::on(page, offset).header.bytes();
                if let Glance::Maybe(slot) = node.index.glance(hash)
                    && slot.location() == location
                    && let (policy, score) = (&self.pages().policy, Score::from_bits(slot.score()))
                    && let Some(score) = policy.renewal(&mut lane.tally, sweep.queue, score, bytes)
                {
                    slot.set_score(score.bits());
                    sweep.keep_in_place(Queue::Main, bytes, effort);
                    continue;
                }
            }
            let mut slot = node.index.lock(hash, move |candidate| candidate == location);
            if slot.location().is_none() {
                continue;
            }
            let (entry, score) = (EntryRef::on(page, offset), Score::from_bits(slot.score()));
            let is_live = entry.is_live(self.entries.clock()) || effort.quiet;
            let verdict = if is_live {
                self.decide::<FAST_EVICT>(
                    sweep,
                    &mut lane,
                    ghosts,
                    (node.owner, entry, hash, score),
                    effort,
                )
            } else {
                Some(Verdict::Evict)
            };
            let old = Placed { node, location, entry };
            match verdict {
                None => self.pages().lower_page_deadline(
                    node.owner,
                    location,
                    entry.deadline(),
                    entry.header.bytes(),
                ),
                Some(Verdict::Evict) if FAST_EVICT && is_live => {
                    let departure = Departure {
                        cause: Some(Cause::Evicted),
                        remains: Remains::Swept,
                        removals: None,
                    };
                    departed += self.pages().live_bytes(entry.header);
                    self.entries.retire(old, Some(&mut slot), departure);
                }
                Some(Verdict::Evict) => {
                    self.pages().policy.forget(hash);
                    let cause = Some(if is_live { Cause::Evicted } else { Cause::Expired });
                    let departure =
                        Departure { cause, remains: Remains::Garbage, removals: Some(removals) };
                    self.entries.retire(old, Some(&mut slot), departure);
                    sweep.expired |= !is_live;
                }
                // A page goes to one queue, so an entry for probation stays only if it is alone.
                Some(Verdict::Keep(queue, score))
                    if sweep.is_in_place && (queue == Queue::Main || sweep.has_sole_entry) =>
                {
                    slot.set_score(score.bits());
                    sweep.keep_in_place(queue, entry.header.bytes(), effort);
                }
                Some(verdict @ (Verdict::Keep(queue, score) | Verdict::Migrate(queue, score))) => {
                    effort.kept += entry.header.bytes().min(self.pages().heap.max_shared());
                    sweep.kept += entry.header.bytes();
                    if matches!(verdict, Verdict::Keep(..))
                        && !sweep.page.is_extent()
                        && let Some(place) = lane.bump(queue, entry.header.bytes())
                    {
                        sweep.departed += self.pages().live_bytes(entry.header);
                        self.entries.relocate(old, &mut slot, (place, score));
                        continue;
                    }
                    slot.set_score(score.bits());
                    drop(slot);
                    let target = self
                        .entries
                        .wanted_by(node.owner, &entry)
                        .filter(|_| matches!(verdict, Verdict::Migrate(..)));
                    self.move_or_keep_slow(
                        sweep,
                        &mut lane,
                        (node.owner, location, hash),
                        target,
                        queue,
                        score,
                    );
                }
            }
        }
        sweep.departed += departed;
    }

    /// The fate of a locked, live entry. `None` leaves it where it is.
    #[inline(always)]
    fn decide<const FAST_EVICT: bool>(
        &self,
        sweep: &Sweep,
        lane: &mut WriterLane,
        ghosts: &[AtomicU64],
        swept: (NodeIndex, EntryRef, u64, Score),
        effort: &Effort,
    ) -> Option<Verdict> {
        let ((owner, entry, hash, score), queue) = (swept, sweep.queue);
        let wanted_elsewhere = self.entries.wanted_by(owner, &entry).is_some();
        if FAST_EVICT || matches!(sweep.kind, SweepKind::Evict) {
            let (bytes, may_keep) = (entry.header.bytes(), effort.may_keep());
            let swept = Swept { hash, bytes, queue, score, may_keep, wanted_elsewhere };
            return Some(self.pages().policy.verdict::<FAST_EVICT>(&mut lane.tally, ghosts, swept));
        }
        match sweep.kind {
            SweepKind::Evict | SweepKind::Purge => Some(Verdict::Evict),
            SweepKind::Compact if wanted_elsewhere => Some(Verdict::Migrate(queue, score)),
            SweepKind::Compact => Some(Verdict::Keep(queue, score)),
            // The entry's deadline was put off after the search had found it.
            SweepKind::Expire(_) => None,
        }
    }

    /// Moves or keeps an entry when that needs other locks or a new page. The key must be unlocked.
    #[inline(never)]
    fn move_or_keep_slow(
        &self,
        sweep: &mut Sweep,
        lane: &mut WriterLane,
        found: (NodeIndex, Location, u64),
        target: Option<NodeIndex>,
        queue: Queue,
        score: Score,
    ) {
        let (owner, location, hash) = found;
        let entry = self.pages().entry_at(owner, location);
        if let (Some(numa), Some(to)) = (&self.nodes().numa, target) {
            let generation = self.pages().heap.page(sweep.page).generation();
            let wanted = Move { hash, from: owner, location, generation, entry, to, queue, score };
            if self.entries.migrate(numa, wanted).is_ok() {
                sweep.touched = sweep.touched.with(to);
                return;
            }
        }
        // An extent is kept by requeueing its page. So is any entry, when not even the reserve has room.
        let bytes = entry.header.slot_bytes();
        self.nodes().shrink_annex_for(bytes);
        let stays = (sweep.is_in_place && queue == Queue::Main) || sweep.page.is_extent();
        let copy_to = if stays {
            None
        } else if self.pages().ensure_open_page(lane, queue, bytes, Priority::Reclaiming).is_ok() {
            Some(queue)
        } else {
            // The reserve may be one page, which the other queue has taken.
            Queue::ALL.into_iter().find(|&other| lane.has_room(other, bytes))
        };
        let kept_in = copy_to.unwrap_or(if sweep.is_in_place { Queue::Main } else { queue });
        if kept_in != queue {
            self.pages().policy.divert(hash);
        }
        let mut slot = self.nodes().node(owner).index.lock(hash, |candidate| candidate == location);
        let entry = self.pages().entry_at(owner, location);
        match slot.location() {
            None => {}
            Some(_) if copy_to.is_some() => {
                let place = lane.bump(kept_in, entry.header.bytes()).expect("the lane has room");
                sweep.departed += self.pages().live_bytes(entry.header);
                let old = Placed { node: self.nodes().node(owner), location, entry };
                self.entries.relocate(old, &mut slot, (place, score));
            }
            Some(_) => sweep.stays = Some(kept_in),
        }
    }
}
