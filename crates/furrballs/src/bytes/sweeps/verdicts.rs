//! Carrying out the verdicts on the entries that a step of a sweep has found.

use std::sync::atomic::AtomicU64;

use pagealloc::{Location, Priority, Walk, racy};
use policy_remarc::{Queue, Remarc, Score, Swept, Verdict};

use super::sweep::{Found, STEP_ENTRIES};
use super::{Effort, Sweep, SweepKind, Sweeps};
use crate::Cause;
use crate::bytes::entries::{Departure, Move, Placed, Remains, Removals};
use crate::bytes::layout::{EntryRef, NodeIndex};
use crate::bytes::nodes::Node;
use crate::bytes::pages::WriterLane;

impl Sweeps {
    /// Keeps in place the found entries that have earned another lap, and leaves the others found. A score
    /// is only a hint, so this needs no lock. No branch depends on an entry's fate.
    #[inline(never)]
    pub(super) fn renew_batch(
        &self,
        sweep: &mut Sweep,
        lane: &mut WriterLane,
        node: &Node,
        walk: Walk,
        effort: &mut Effort,
    ) {
        if self.nodes().numa.is_some() || !effort.may_keep() {
            return;
        }
        let (policy, find_score) = (&self.pages().policy, node.index.score_finder());
        let (queue, len, mut left, mut kept) = (sweep.queue, sweep.found_len, 0, 0);
        for position in 0..len.min(STEP_ENTRIES) {
            let found @ Found { hash, offset, bytes } = sweep.found[position];
            sweep.found[left % STEP_ENTRIES] = found;
            left += 1;
            if let Some((cell, location)) = find_score(hash)
                && location == walk.location(offset as usize)
            {
                let score = Score::from_bits(cell.get());
                let renewed = policy.renewal(&mut lane.tally, queue, score, bytes as usize);
                cell.set(renewed.unwrap_or(score).bits());
                left -= usize::from(renewed.is_some());
                kept += bytes as usize * usize::from(renewed.is_some());
            }
        }
        let ghosts = self.pages().ghosts.as_slice();
        let lines =
            sweep.found.iter().take(left).filter_map(|it| Remarc::ghost_line(ghosts, it.hash));
        lines.for_each(racy::prefetch_for_write);
        sweep.found_len = left;
        if left < len {
            sweep.keep_in_place(Queue::Main, (len - left, kept), effort);
        }
    }

    #[inline(never)]
    pub(super) fn apply_batch<const FAST_EVICT: bool>(
        &self,
        sweep: &mut Sweep,
        lane: &mut WriterLane,
        node: &Node,
        walk: Walk,
        effort: &mut Effort,
        removals: &mut Removals,
    ) {
        let (page, ghosts) = (walk.words(0), self.pages().ghosts.as_slice());
        let mut departed = 0;
        for position in 0..std::mem::take(&mut sweep.found_len).min(STEP_ENTRIES) {
            let found @ Found { hash, offset, .. } = sweep.found[position];
            let (offset, location) = (offset as usize, walk.location(offset as usize));
            let mut slot = node.index.lock(hash, move |candidate| candidate == location);
            if slot.location().is_none() {
                continue;
            }
            let (entry, score) = (EntryRef::on(page, offset), Score::from_bits(slot.score()));
            let is_live = entry.is_live(self.entries.clock()) || effort.quiet;
            let verdict = if is_live {
                self.decide::<FAST_EVICT>(
                    sweep,
                    lane,
                    ghosts,
                    (node.owner, entry, found, score),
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
                    sweep.keep_in_place(queue, (1, entry.header.bytes()), effort);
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
                        lane,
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
        swept: (NodeIndex, EntryRef, Found, Score),
        effort: &Effort,
    ) -> Option<Verdict> {
        let ((owner, entry, Found { hash, bytes, .. }, score), queue) = (swept, sweep.queue);
        let wanted_elsewhere = self.entries.wanted_by(owner, &entry).is_some();
        if FAST_EVICT || matches!(sweep.kind, SweepKind::Evict) {
            let (bytes, may_keep) = (bytes as usize, effort.may_keep());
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
