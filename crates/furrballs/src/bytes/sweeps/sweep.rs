//! Sweeping one page, a step at a time.
//!
//! A step decides the entries that the previous step found, and then finds the next few and
//! prefetches their buckets, so that a sweep rarely waits for memory.
//!
//! An eviction that is likely to keep most of its page works *in place*: it copies nothing, and leaves
//! holes for a lane to fill. Any other empties its page by copying what it keeps, into such holes.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use pagealloc::{PageId, WORD, Walk, racy};
use policy_remarc::{Queue, Remarc};

use super::{Effort, Survey, Sweeps, TouchedNodes};
use crate::bytes::entries::Removals;
use crate::bytes::failpoint::failpoint;
use crate::bytes::layout::{EntryRef, Hole};
use crate::bytes::nodes::Node;
use crate::bytes::pages::{GarbageRatio, Listed, Pages, Refill, owner_of};

/// A step takes up to this many entries, or bytes of them, and passes over up to this many others.
pub(super) const STEP_ENTRIES: usize = 16;
const STEP_BYTES: usize = 8192;
const STEP_SKIPS: usize = 64;
/// A step that copies few of its entries, if any, takes this many bytes.
const LONG_STEP_BYTES: usize = 64 << 10;
/// Evictions look at the size of the index once for this many entries.
const REHASH_VERDICTS: usize = 128;
/// Deciding an entry in place costs about as much as copying this many bytes.
pub(super) const VISIT_BYTES: usize = 128;

#[derive(Debug)]
pub enum SweepKind {
    /// Keep, move or evict each entry as the policy says, and free or refill the page.
    Evict,
    /// Evict an extent that is too large for the cache since it shrank.
    Purge,
    /// Keep or move every entry, and free the page.
    Compact,
    /// Drop the expired entries and leave the rest in place.
    Expire(Box<Survey>),
}

impl SweepKind {
    fn empties_page(&self) -> bool {
        !matches!(self, Self::Expire(_))
    }
}

/// An entry that a sweep has reached. It may have changed or died since.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Found {
    pub hash: u64,
    pub offset: u32,
    pub bytes: u32,
}

/// A sweep in progress. It has taken its page, so that no other sweep touches the page.
#[derive(Debug)]
pub struct Sweep {
    pub kind: SweepKind,
    pub page: PageId,
    pub(super) queue: Queue,
    /// Whether the entries that are kept stay where they are.
    pub(super) is_in_place: bool,
    /// Whether the page holds one entry. It is known only for an eviction.
    pub(super) has_sole_entry: bool,
    /// How far the page has been walked, and how far it goes.
    offset: usize,
    filled: usize,
    has_begun: bool,
    /// The entries that the next step decides.
    pub(super) found: [Found; STEP_ENTRIES],
    pub(super) found_len: usize,
    /// The bytes of the entries that were kept.
    pub(super) kept: usize,
    /// The bytes that have left the page and are not yet counted as its garbage.
    pub(super) departed: usize,
    /// The count of reclassified pages when the need for this sweep was last checked.
    reclassifications: usize,
    /// Whether any entry had expired.
    pub(super) expired: bool,
    /// The queue for the page, if an entry that was kept has stayed on it.
    pub(super) stays: Option<Queue>,
    /// The nodes whose indexes are worth a look when the sweep ends.
    pub(super) touched: TouchedNodes,
}

impl Sweep {
    /// Starts on a page that has been taken from the lists.
    #[inline]
    pub fn new(pages: &Pages, page: Listed, kind: SweepKind) -> Self {
        let notes = &page.notes;
        if let SweepKind::Expire(_) = kind {
            notes.clear_deadlines();
            // Pairs with the fence in `advance_deadline`.
            fence(SeqCst);
        }
        // Evictions come often and change little, so they count toward a look instead.
        let touched = match kind {
            SweepKind::Evict if !pages.is_shrinking() => TouchedNodes::default(),
            _ => TouchedNodes::default().with(owner_of(page.id)),
        };
        Self {
            kind,
            page: page.id,
            has_begun: false,
            queue: notes.queue(),
            offset: 0,
            filled: page.filled(),
            found: Default::default(),
            found_len: 0,
            is_in_place: false,
            has_sole_entry: false,
            kept: 0,
            departed: 0,
            reclassifications: pages.reclassifications.load(Relaxed),
            expired: false,
            stays: None,
            touched,
        }
    }

    #[inline(always)]
    pub(super) fn keep_in_place(
        &mut self,
        queue: Queue,
        (entries, bytes): (usize, usize),
        effort: &mut Effort,
    ) {
        effort.kept += bytes.min(entries * VISIT_BYTES);
        self.kept += bytes;
        self.stays = Some(queue);
    }
}

/// Starts to load the header of the entry at `offset`, and the end of a short key.
#[inline(always)]
fn prefetch_entry(page: &[AtomicU64], offset: usize) {
    if let Some([header, .., key]) = page.get(offset / WORD..offset / WORD + 5) {
        racy::prefetch_for_write(header);
        racy::prefetch_for_write(key);
    }
}

impl Sweeps {
    /// Stops an eviction that an earlier call left unfinished, if the cache is no longer full.
    pub fn reconsider(&self, sweep: &mut Sweep) {
        if matches!(sweep.kind, SweepKind::Evict)
            && sweep.has_begun
            && !self.is_full(&self.pages().lists(), None)
        {
            if sweep.is_in_place {
                (sweep.offset, sweep.found_len) = (sweep.filled, 0);
                sweep.stays.get_or_insert(sweep.queue);
            } else {
                sweep.kind = SweepKind::Compact;
            }
        }
    }

    /// As [`reconsider`](Self::reconsider), but takes no lock unless garbage has grown, something
    /// has expired, or the page is so long that the sweep's own evictions matter.
    #[inline]
    pub fn reconsider_if_dirtier(&self, sweep: &mut Sweep) {
        let reclassifications = self.pages().reclassifications.load(Relaxed);
        if std::mem::replace(&mut sweep.reclassifications, reclassifications) != reclassifications
            || (matches!(sweep.kind, SweepKind::Evict)
                && (self.pages().has_expired(self.entries.clock())
                    || sweep.filled > self.pages().heap.page_bytes()))
        {
            self.reconsider(sweep);
        }
    }

    /// Does one step of the sweep in `sweeper`, if there is one. When the sweep ends, this returns the
    /// nodes that it touched, and may leave a follow-up sweep in its place.
    pub fn step(
        &self,
        sweeper: &mut Option<Sweep>,
        effort: &mut Effort,
        removals: &mut Removals,
    ) -> Option<TouchedNodes> {
        let sweep = sweeper.as_mut()?;
        let owner = owner_of(sweep.page);
        let (node, walk) = (&**self.nodes().node(owner), self.pages().pool(owner).walk(sweep.page));
        let before = sweep.offset;
        if !std::mem::replace(&mut sweep.has_begun, true) && matches!(sweep.kind, SweepKind::Evict)
        {
            self.begin_eviction(sweep, node, walk);
        }
        if self.pages().policy.lists().is_none()
            && self.entries.notifier.is_none()
            && matches!(sweep.kind, SweepKind::Evict)
        {
            self.advance::<true>(sweep, node, walk, effort, removals);
        } else {
            self.advance::<false>(sweep, node, walk, effort, removals);
        }
        let mut walked = sweep.offset - before;
        if sweep.is_in_place && sweep.stays.is_some() {
            walked = walked.min(VISIT_BYTES * (1 + sweep.found_len));
        }
        match sweep.kind {
            SweepKind::Expire(_) => effort.searched += walked,
            _ => effort.examined += walked,
        }
        #[cfg(feature = "audit")]
        super::effort::count_work(if sweep.page.is_extent() { 0 } else { walked });
        if sweep.found_len > 0 || sweep.offset < sweep.filled {
            return None;
        }
        let touched = sweep.touched;
        match self.end(sweep, effort) {
            Some(kind) => *sweep = Sweep::new(self.pages(), self.pages().listed(sweep.page), kind),
            None => *sweeper = None,
        }
        Some(touched)
    }

    /// Decides whether to evict from a page in place. Holes are made only as fast as they are filled.
    fn begin_eviction(&self, sweep: &mut Sweep, node: &Node, walk: Walk) {
        let notes = &self.pages().heap.page(sweep.page).notes;
        if notes.sole_hash().is_none() {
            let first = EntryRef::on(walk.words(0), 0);
            let stride = walk.after(0, first.header.slot_bytes());
            // If entries are alike, the first step need not wait for each header in turn.
            let mut offset = stride;
            while offset < sweep.filled.min(stride * STEP_ENTRIES) {
                prefetch_entry(walk.words(0), offset);
                offset += stride;
            }
            if stride >= sweep.filled && !first.header.is_dead() {
                notes.set_sole_hash(Some(first.hash(&self.nodes().hasher)));
            }
        }
        if let Some(hash) = notes.sole_hash() {
            debug_assert!({
                let first = EntryRef::on(walk.words(0), 0);
                walk.after(0, first.header.slot_bytes()) >= sweep.filled
                    && first.hash(&self.nodes().hasher) == hash
            });
            sweep.found[0] = Found { hash, offset: 0, bytes: sweep.filled as u32 };
            (sweep.offset, sweep.found_len) = (sweep.filled, 1);
            (sweep.has_sole_entry, sweep.is_in_place) = (true, true);
            return;
        }
        sweep.is_in_place = (sweep.queue == Queue::Main || self.probation_survives.load(Relaxed))
            && sweep.filled < Hole::PAGE_LIMIT
            && !notes.is_fragmented.load(Relaxed)
            && self.pages().make_place_for_refill(&mut node.pages.lanes.lock());
    }

    /// Decides the entries that were found, and finds the next.
    #[inline(always)]
    fn advance<const FAST_EVICT: bool>(
        &self,
        sweep: &mut Sweep,
        node: &Node,
        walk: Walk,
        effort: &mut Effort,
        removals: &mut Removals,
    ) {
        if sweep.found_len > 0 {
            let mut lane = node.pages.lanes.lock();
            let verdicts = lane.verdicts;
            lane.verdicts = verdicts.wrapping_add(sweep.found_len);
            if verdicts / REHASH_VERDICTS != lane.verdicts / REHASH_VERDICTS {
                sweep.touched = sweep.touched.with(node.owner);
            }
            if FAST_EVICT && sweep.is_in_place && !sweep.has_sole_entry {
                self.renew_batch(sweep, &mut lane, node, walk, effort);
            }
            self.apply_batch::<FAST_EVICT>(sweep, &mut lane, node, walk, effort, removals);
        }
        if sweep.offset < sweep.filled {
            self.find_next::<FAST_EVICT>(sweep, node, walk);
        }
    }

    /// `FAST_EVICT` says that this is an eviction under the default policy with no listener,
    /// and compiles the other cases out.
    #[inline(never)]
    fn find_next<const FAST_EVICT: bool>(&self, sweep: &mut Sweep, node: &Node, walk: Walk) {
        let evicts = FAST_EVICT || matches!(sweep.kind, SweepKind::Evict);
        let ghosts =
            if evicts && !sweep.is_in_place { self.pages().ghosts.as_slice() } else { &[] };
        let (mut offset, mut found) = (sweep.offset, 0);
        let mut end =
            sweep.filled.min(offset + if FAST_EVICT { LONG_STEP_BYTES } else { STEP_BYTES });
        let (mut skips, page, buckets) = (STEP_SKIPS, walk.words(0), node.index.prefetcher());
        while offset < end && found < STEP_ENTRIES {
            let (at, entry) = (offset, EntryRef::on(page, offset));
            offset = walk.after(at, entry.header.slot_bytes());
            // If entries are alike, these are the lines that the next step reads at this point.
            let ahead = at + (offset - at) * STEP_ENTRIES;
            if ahead < sweep.filled {
                prefetch_entry(page, ahead);
            }

            let wanted = !entry.header.is_dead()
                && (FAST_EVICT
                    || match &mut sweep.kind {
                        SweepKind::Expire(survey) => {
                            survey.should_drop(entry.deadline(), offset - at)
                        }
                        _ => true,
                    });
            if wanted {
                let hash = entry.hash(&self.nodes().hasher);
                buckets(hash);
                Remarc::ghost_line(ghosts, hash).into_iter().for_each(racy::prefetch_for_write);
                sweep.found[found] = Found { hash, offset: at as u32, bytes: (offset - at) as u32 };
                found += 1;
            } else if skips > 0 {
                // What is passed over costs a header, whatever its size.
                (skips, end) = (skips - 1, sweep.filled.min(end + (offset - at)));
            }
        }
        // If entries are not alike, at least the next header can load while this batch is decided.
        page.get(offset / WORD).into_iter().for_each(racy::prefetch_for_write);
        (sweep.offset, sweep.found_len) = (offset, found);
    }

    /// Frees a sweep's page or puts it back. Returns the sweep that should follow at once, if any.
    fn end(&self, sweep: &Sweep, effort: &mut Effort) -> Option<SweepKind> {
        let page = self.pages().listed(sweep.page);
        if matches!(sweep.kind, SweepKind::Evict) && sweep.queue == Queue::Probation {
            let survives = 2 * sweep.kept > sweep.filled;
            if self.probation_survives.load(Relaxed) != survives {
                self.probation_survives.store(survives, Relaxed);
            }
        }
        if sweep.kind.empties_page() && sweep.stays.is_none() {
            self.pages().free(page);
            return None;
        }
        let notes = &page.notes;
        notes.add_garbage(sweep.departed as i32);
        if sweep.is_in_place && sweep.stays == Some(Queue::Main) && self.hand_to_lane(page) {
            return None;
        }
        let ratio = GarbageRatio::of(notes.garbage(), sweep.filled);
        let mut lists = self.pages().lists();
        match (&sweep.kind, sweep.stays) {
            (SweepKind::Evict, Some(queue)) => lists.requeue(page, queue),
            (SweepKind::Compact, _) => effort.failed_compactions += 1,
            (SweepKind::Expire(survey), _) => {
                lists.reclassify(page, survey.result());
                // Expired entries make room before live ones, even at the price of much copying.
                if sweep.expired
                    && ratio >= GarbageRatio::SIXTEENTH
                    && (effort.urgent || self.pages().is_memory_short())
                {
                    return Some(SweepKind::Compact);
                }
            }
            _ => {}
        }
        lists.insert(page, GarbageRatio::NONE);
        None
    }

    /// Gives a lane the holes of a page that was swept in place, if there are any that it can take.
    fn hand_to_lane(&self, listed: Listed) -> bool {
        let (page, filled, notes) = (listed.id, listed.filled(), &listed.notes);
        let (heap, node) = (&self.pages().heap, self.nodes().node(owner_of(page)));
        failpoint("swept in place");
        let has_holes = notes.garbage() > 0 && !page.is_extent() && filled < Hole::PAGE_LIMIT;
        let refill = has_holes.then(|| Refill::prepare(page, node.pool.walk(page), filled));
        // Hints into the page must go stale: a hole's words will be anything, and scores have fallen.
        // The holes come first, or an entry could be hinted at in the new generation and then become one.
        if refill.is_some() || self.nodes().numa.is_some() {
            heap.renew(page);
        }
        let Some(refill) = refill.flatten().filter(|_| !heap.is_pinned(page)) else { return false };
        let mut lane = node.pages.lanes.lock();
        let is_taken = lane.holes.add(refill);
        if is_taken {
            self.pages().lists().begin_refill(listed);
        }
        is_taken
    }
}
