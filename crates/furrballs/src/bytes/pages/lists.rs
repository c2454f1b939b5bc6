//! The sealed pages, in the orders in which sweeps want them.
//!
//! Each page is in one FIFO, for eviction. It may also be in a list of equally dirty pages, for
//! compaction, and in two sets ordered by deadline, for expiry.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::sync::MutexGuard;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pagealloc::{Page, PageId};
use policy_remarc::Queue;

use super::ring::{Chain, Listed, Ring};
use super::{GarbageRatio, Heap, PageMeta};
use crate::core::clock::Time;

/// A page is *idle* unless a sweep has taken it. Only idle pages are listed by garbage and deadline.
#[derive(Debug)]
pub struct PageLists {
    fifos: [Ring; Queue::COUNT],
    /// By level. Clean pages are not listed.
    dirty: [Ring; GarbageRatio::ALL.0 as usize + 1],
    /// A bit for each level that has a page.
    dirty_levels: u64,
    by_due: BTreeSet<(Time, PageId)>,
    /// Only the pages whose earliest deadline comes before they are due.
    by_earliest: BTreeSet<(Time, PageId)>,
    /// The extents that listeners are to see, and whether each has been swept and waits to be freed.
    held: Vec<(PageId, bool)>,
    /// The tolerances of the idle pages that have deadlines.
    tolerance: usize,
    /// No page is larger.
    largest: usize,
    /// The bytes in each FIFO.
    pub bytes: [usize; Queue::COUNT],
    /// At most this much of the idle pages is not live entries.
    pub slack: usize,
    /// At least this much of them is garbage.
    pub garbage: usize,
    /// The pages in the FIFOs.
    pub pages: usize,
    /// The pages that have left the FIFOs to be refilled, with their number and bytes.
    refilling: Ring,
    pub refilling_pages: usize,
    pub refilling_bytes: usize,
    idle_bytes: usize,
}

impl PageLists {
    pub fn new() -> Self {
        Self {
            fifos: Default::default(),
            dirty: [Ring::default(); _],
            dirty_levels: 0,
            by_due: BTreeSet::new(),
            by_earliest: BTreeSet::new(),
            held: Vec::new(),
            tolerance: 0,
            largest: 0,
            bytes: Default::default(),
            slack: 0,
            garbage: 0,
            pages: 0,
            refilling: Ring::default(),
            refilling_pages: 0,
            refilling_bytes: 0,
            idle_bytes: 0,
        }
    }

    /// Adds a sealed page to the end of its FIFO, as one that is being swept.
    pub fn enqueue(&mut self, page: Listed) {
        let (queue, bytes) = queue_and_bytes(&page);
        self.fifos[queue].push(Chain::Fifo, page);
        self.bytes[queue] += bytes;
        self.pages += 1;
        self.largest = self.largest.max(bytes);
    }

    /// Takes a page that is being swept out of its FIFO.
    pub fn dequeue(&mut self, page: Listed) {
        let (queue, bytes) = queue_and_bytes(&page);
        self.fifos[queue].unlink(Chain::Fifo, page);
        self.bytes[queue] -= bytes;
        self.pages -= 1;
    }

    /// Takes a page that is being swept out of its FIFO, for a lane to refill.
    pub fn begin_refill(&mut self, page: Listed) {
        self.dequeue(page);
        page.notes.set_queue(Queue::Main);
        self.refilling.push(Chain::Fifo, page);
        self.refilling_pages += 1;
        self.refilling_bytes += page.bytes();
    }

    /// Makes a page that a lane has had available to sweeps again.
    pub fn end_refill(&mut self, page: Listed) {
        self.refilling.unlink(Chain::Fifo, page);
        page.notes.set_sole_hash(None);
        self.refilling_pages -= 1;
        self.refilling_bytes -= page.bytes();
        self.enqueue(page);
        self.insert(page, GarbageRatio::NONE);
    }

    /// At most this much of the pages that are being refilled is not live entries.
    pub fn refilling_slack(&self, heap: &Heap) -> usize {
        let slack = |page: Listed| match page.notes.earliest() {
            Time::NEVER => page.bytes().min(page.bytes() - page.filled() + page.notes.garbage()),
            _ => page.bytes(),
        };
        self.refilling.iter(heap, Chain::Fifo).map(slack).sum()
    }

    /// Moves a page to the end of a FIFO.
    #[inline]
    pub fn requeue(&mut self, page: Listed, queue: Queue) {
        if !self.fifos[queue.index()].rotate_past(Chain::Fifo, page) {
            self.dequeue(page);
            page.notes.set_queue(queue);
            self.enqueue(page);
        }
    }

    /// Makes an enqueued page available to sweeps, as at least as dirty as `floor`.
    pub fn insert(&mut self, page: Listed, floor: GarbageRatio) {
        let (notes, filled) = (&page.notes, page.filled());
        let mut ratio = floor;
        loop {
            match GarbageRatio::of(notes.garbage_after_ceiling(ratio.ceiling(filled)), filled) {
                actual if actual > ratio => ratio = actual,
                _ => break,
            }
        }
        notes.ratio.store(ratio.0, Relaxed);
        notes.idle.store(true, Relaxed);
        if ratio >= GarbageRatio::SOME {
            self.dirty[usize::from(ratio.0)].push(Chain::Dirty, page);
            self.dirty_levels |= 1 << ratio.0;
        }
        let (earliest, due, tolerance) = deadline_keys(page);
        self.by_earliest.extend(earliest);
        self.by_due.extend(due);
        self.tolerance += tolerance;
        let (slack, garbage) = waste(page.bytes(), filled, ratio);
        (self.slack, self.garbage) = (self.slack + slack, self.garbage + garbage);
        self.idle_bytes += page.bytes();
    }

    /// Reserves a page for a sweep, leaving it in its FIFO. Returns the page's garbage ratio, or
    /// `None` if the page is not idle.
    pub fn take_for_sweep(&mut self, page: Listed) -> Option<GarbageRatio> {
        let notes = &page.notes;
        if !notes.idle.load(Relaxed) {
            return None;
        }
        notes.idle.store(false, Relaxed);
        notes.garbage_ceiling.store(u32::MAX, Relaxed);
        let ratio = GarbageRatio(notes.ratio.load(Relaxed));
        if ratio >= GarbageRatio::SOME {
            let level = &mut self.dirty[usize::from(ratio.0)];
            level.unlink(Chain::Dirty, page);
            self.dirty_levels &= !(u64::from(level.first().is_none()) << ratio.0);
        }
        let (earliest, due, tolerance) = deadline_keys(page);
        earliest.iter().for_each(|key| _ = self.by_earliest.remove(key));
        due.iter().for_each(|key| _ = self.by_due.remove(key));
        self.tolerance -= tolerance;
        let (slack, garbage) = waste(page.bytes(), page.filled(), ratio);
        (self.slack, self.garbage) = (self.slack - slack, self.garbage - garbage);
        self.idle_bytes -= page.bytes();
        Some(ratio)
    }

    /// Brings a page's place up to date with its garbage, and lowers its earliest and due times.
    pub fn reclassify(&mut self, page: Listed, (earliest, due): (Time, Time)) {
        let ratio = self.take_for_sweep(page);
        page.notes.lower_times(earliest, due);
        ratio.into_iter().for_each(|ratio| self.insert(page, ratio));
    }

    /// Keeps an extent from being freed until [`release`](Self::release).
    pub fn hold(&mut self, page: PageId) {
        self.held.push((page, false));
    }

    /// Whether a page that is to be freed is held. If so, freeing it falls to its holder.
    pub fn defer_free(&mut self, page: PageId) -> bool {
        self.held.iter_mut().find(|held| held.0 == page).map(|held| held.1 = true).is_some()
    }

    /// The bytes of the held extents that no sweep has tried to free yet.
    pub fn held_unswept(&self, heap: &Heap) -> usize {
        self.held.iter().filter(|held| !held.1).map(|held| heap.page(held.0).bytes()).sum()
    }

    /// Ends a hold, and says whether the caller must free the page.
    pub fn release(&mut self, page: PageId) -> bool {
        let position = self.held.iter().position(|held| held.0 == page).expect("the page is held");
        self.held.swap_remove(position).1
    }

    /// Every page in the FIFOs.
    pub fn all<'a>(&'a self, heap: &'a Heap) -> impl Iterator<Item = Listed<'a>> {
        Queue::ALL.into_iter().flat_map(move |queue| self.fifo(heap, queue))
    }

    /// Every page that a sweep could take.
    pub fn idle<'a>(&'a self, heap: &'a Heap) -> impl Iterator<Item = Listed<'a>> {
        self.all(heap).filter(Listed::is_idle)
    }

    #[inline]
    fn fifo<'a>(&self, heap: &'a Heap, queue: Queue) -> impl Iterator<Item = Listed<'a>> + use<'a> {
        self.fifos[queue.index()].iter(heap, Chain::Fifo)
    }

    /// An available extent of more than `bytes`. Only a shrink leaves any, so the search is rare.
    pub fn larger_than(&mut self, heap: &Heap, bytes: usize) -> Option<PageId> {
        if self.largest <= bytes {
            return None;
        }
        let is_larger = |page: &Listed| page.id.is_extent() && page.bytes() > bytes;
        let found = self.all(heap).filter(is_larger).find(Listed::is_idle).map(|page| page.id);
        if !self.all(heap).any(|page| is_larger(&page)) {
            self.largest = bytes;
        }
        found
    }

    /// The bytes of the pages that are being swept.
    pub fn swept_bytes(&self) -> usize {
        self.bytes.iter().sum::<usize>() - self.idle_bytes
    }

    /// Checks the sums and the lists against the pages.
    #[cfg(feature = "audit")]
    pub fn audit(&self, heap: &Heap) {
        let (mut sums, mut listed) = ([0; 4], 0);
        for page in self.idle(heap) {
            let ratio = GarbageRatio(page.notes.ratio.load(Relaxed));
            assert!(
                ratio >= GarbageRatio::of(page.notes.garbage(), page.filled()),
                "a page is filed too clean"
            );
            let (slack, garbage) = waste(page.bytes(), page.filled(), ratio);
            let (earliest, due, tolerance) = deadline_keys(page);
            assert!(earliest.is_none_or(|key| self.by_earliest.contains(&key)));
            assert!(due.is_none_or(|key| self.by_due.contains(&key)));
            listed += earliest.iter().chain(&due).count();
            sums.iter_mut()
                .zip([page.bytes(), slack, garbage, tolerance])
                .for_each(|(sum, part)| *sum += part);
        }
        assert_eq!(sums, [self.idle_bytes, self.slack, self.garbage, self.tolerance]);
        assert_eq!(listed, self.by_earliest.len() + self.by_due.len());
        let bytes_of = |queue| self.fifo(heap, queue).map(|page| page.bytes()).sum::<usize>();
        assert_eq!((Queue::ALL.map(bytes_of), self.all(heap).count()), (self.bytes, self.pages));
        assert!(self.held.is_empty(), "an extent is still held");
    }

    /// The oldest available page of a FIFO.
    #[inline]
    pub fn oldest<'a>(&self, heap: &'a Heap, queue: Queue) -> Option<Listed<'a>> {
        self.fifo(heap, queue).find(Listed::is_idle)
    }

    /// Whether a page is the last of its FIFO.
    pub fn is_newest(&self, page: Listed) -> bool {
        self.fifos[page.notes.queue().index()].first() == Some(page.next(Chain::Fifo))
    }

    /// The dirtiest page, if it is at least as dirty as `floor`.
    pub fn dirtiest(&self, floor: GarbageRatio) -> Option<PageId> {
        let level = self.dirty_levels.checked_ilog2().filter(|&level| level >= floor.0.into())?;
        self.dirty[level as usize].first()
    }

    /// The page that is due first, and when.
    pub fn first_due(&self) -> Option<(Time, PageId)> {
        self.by_due.first().copied()
    }

    /// The page with the earliest deadline, and that deadline.
    pub fn first_to_expire(&self) -> Option<(Time, PageId)> {
        self.by_earliest.first().copied().into_iter().chain(self.first_due()).min()
    }

    /// The most that can have expired on the idle pages.
    pub fn expired_at_most(&self, heap: &Heap, now: Time) -> usize {
        /// With more pages due than this, all are taken to be.
        const COUNTED: usize = 64;
        if self.first_to_expire().is_none_or(|(earliest, _)| earliest > now) {
            return 0;
        }
        let mut due = self.by_due.iter().take_while(|(due, _)| *due <= now);
        let counted: usize = due.by_ref().take(COUNTED).map(|due| heap.page(due.1).bytes()).sum();
        if due.next().is_some() { self.idle_bytes } else { counted + self.tolerance }
    }
}

/// The lists, locked. Unlocking publishes their earliest deadline, for writers to check without the lock.
pub struct LockedLists<'a> {
    pub lists: MutexGuard<'a, PageLists>,
    pub next_expiry: &'a AtomicU64,
}

impl Deref for LockedLists<'_> {
    type Target = PageLists;

    fn deref(&self) -> &PageLists {
        &self.lists
    }
}

impl DerefMut for LockedLists<'_> {
    fn deref_mut(&mut self) -> &mut PageLists {
        &mut self.lists
    }
}

impl Drop for LockedLists<'_> {
    fn drop(&mut self) {
        let Time(earliest) = self.first_to_expire().map_or(Time::NEVER, |first| first.0);
        if self.next_expiry.load(Relaxed) != earliest {
            self.next_expiry.store(earliest, Relaxed);
        }
    }
}

fn queue_and_bytes(page: &Page<PageMeta>) -> (usize, usize) {
    (page.notes.queue().index(), page.bytes())
}

type DeadlineKey = Option<(Time, PageId)>;

/// A page's keys by its earliest deadline and by when it is due, and its tolerance.
#[inline]
fn deadline_keys(page: Listed) -> (DeadlineKey, DeadlineKey, usize) {
    let (id, earliest, due) = (page.id, page.notes.earliest(), page.notes.due());
    let (surveyed, unsurveyed) = PageMeta::tolerance(page.bytes());
    let tolerance = if earliest < due { surveyed + unsurveyed } else { 0 };
    (
        (earliest < due).then_some((earliest, id)),
        (due != Time::NEVER).then_some((due, id)),
        tolerance,
    )
}

/// The most of a page that is not live, and the least that is garbage.
fn waste(bytes: usize, filled: usize, ratio: GarbageRatio) -> (usize, usize) {
    (bytes - filled + ratio.ceiling(filled).min(filled), filled * usize::from(ratio.0) / 32)
}
