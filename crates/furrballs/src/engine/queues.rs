//! The sealed pages, in the orders in which sweeps want them.
//!
//! Each page is in one FIFO, for eviction. It may also be in a list of equally dirty pages, for
//! compaction, and in a set ordered by earliest deadline, for expiry.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use pagealloc::PageId;
use policy_remarc::Queue;

use super::Heap;
use crate::clock::Time;

/// How much of a page is garbage, in thirty-seconds, rounded down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dirt(u8);

impl Dirt {
    pub const NONE: Self = Self(0);
    pub const SOME: Self = Self(1);
    pub const SIXTEENTH: Self = Self(2);
    pub const QUARTER: Self = Self(8);
    const HALF: Self = Self(16);
    pub const MOSTLY: Self = Self(24);
    pub const ALL: Self = Self(32);

    pub fn of(garbage: usize, filled: usize) -> Self {
        let level =
            Self((32 * garbage).checked_div(filled).map_or(32, |level| level.min(32) as u8));
        Self(level.0 & !(level.step() - 1))
    }

    /// From a quarter on, a page is compacted before anything is evicted, and its level says only how
    /// soon. Coarser steps then spare most of its refiling.
    fn step(self) -> u8 {
        match self {
            _ if self >= Self::HALF => 8,
            _ if self >= Self::QUARTER => 4,
            _ => 1,
        }
    }

    /// The least garbage that is dirtier than this.
    fn ceiling(self, filled: usize) -> usize {
        (filled * usize::from(self.0 + self.step())).div_ceil(32)
    }
}

#[derive(Clone, Copy)]
enum Chain {
    Fifo,
    Dirty,
}

/// The cache's notes on a page. Those after `queue` change only under the lock of [`Queues`].
#[derive(Debug, Default)]
pub struct Notes {
    /// The bytes of dead entries, and the spare room of live ones.
    garbage: AtomicU32,

    /// No entry expires before this.
    earliest: AtomicU64,
    queue: AtomicU8,
    dirt: AtomicU8,
    /// In its FIFO, and not being swept.
    idle: AtomicBool,
    /// The garbage at which `dirt` is out of date.
    dirt_ceiling: AtomicU32,
    /// Its key among the deadlines.
    due: AtomicU64,
    /// The previous and next page of each chain.
    links: [[AtomicU32; 2]; 2],
}

impl Notes {
    pub fn reset(&self, queue: Queue) {
        self.garbage.store(0, Relaxed);

        self.earliest.store(Time::NEVER.0, Relaxed);
        self.dirt_ceiling.store(u32::MAX, Relaxed);
        self.set_queue(queue);
    }

    #[inline]
    pub fn queue(&self) -> Queue {
        Queue::ALL[usize::from(self.queue.load(Relaxed))]
    }

    pub fn set_queue(&self, queue: Queue) {
        self.queue.store(queue.index() as u8, Relaxed);
    }

    pub fn garbage(&self) -> usize {
        self.garbage.load(Relaxed) as usize
    }

    pub fn raise_garbage(&self, bytes: usize) {
        self.garbage.fetch_max(bytes as u32, Relaxed);
    }

    /// Counts garbage, or takes some back, and says whether the page must be refiled.
    #[inline]
    pub fn add_garbage(&self, bytes: i32) -> bool {
        // This and `Queues::file` each write one of the two fields and then read the other, in one
        // total order, so the garbage is seen by at least one of them.
        let garbage = self.garbage.fetch_add(bytes as u32, SeqCst).wrapping_add(bytes as u32);
        garbage >= self.dirt_ceiling.load(SeqCst)
    }

    /// Notes a deadline on the page, and says whether the page must be refiled.
    #[inline]
    pub fn add_deadline(&self, deadline: Time) -> bool {
        deadline.0 < self.earliest.load(Relaxed)
            && deadline.0 < self.earliest.fetch_min(deadline.0, Relaxed)
    }

    pub fn earliest(&self) -> Time {
        Time(self.earliest.load(Relaxed))
    }

    /// Forgets the deadlines, for a sweep that is about to see them all.
    pub fn clear_deadlines(&self) {
        self.earliest.store(Time::NEVER.0, Relaxed);
    }
}

/// The first and last page of a doubly linked list.
type List = [u32; 2];
const PREVIOUS: usize = 0;
const NEXT: usize = 1;
const FIRST: usize = 0;
const LAST: usize = 1;

fn links(heap: &Heap, page: PageId, chain: Chain) -> &[AtomicU32; 2] {
    &heap.page(page).notes.links[chain as usize]
}

fn push(heap: &Heap, list: &mut List, chain: Chain, page: PageId) {
    let packed = PageId::pack(Some(page));
    links(heap, page, chain)[PREVIOUS].store(list[LAST], Relaxed);
    links(heap, page, chain)[NEXT].store(PageId::pack(None), Relaxed);
    match PageId::unpack(std::mem::replace(&mut list[LAST], packed)) {
        Some(last) => links(heap, last, chain)[NEXT].store(packed, Relaxed),
        None => list[FIRST] = packed,
    }
}

fn unlink(heap: &Heap, list: &mut List, chain: Chain, page: PageId) {
    let [previous, next] = links(heap, page, chain).each_ref().map(|link| link.load(Relaxed));
    match PageId::unpack(previous) {
        Some(previous) => links(heap, previous, chain)[NEXT].store(next, Relaxed),
        None => list[FIRST] = next,
    }
    match PageId::unpack(next) {
        Some(next) => links(heap, next, chain)[PREVIOUS].store(previous, Relaxed),
        None => list[LAST] = previous,
    }
}

#[derive(Debug)]
pub struct Queues {
    fifos: [List; Queue::COUNT],
    /// By level. Clean pages are not listed.
    dirty: [List; Dirt::ALL.0 as usize + 1],
    deadlines: BTreeSet<(Time, PageId)>,
    /// The bytes in each FIFO.
    pub bytes: [usize; Queue::COUNT],
    /// At most this much of the idle pages is not live entries.
    pub slack: usize,
    /// At least this much of them is garbage.
    pub garbage: usize,
    /// The pages in the FIFOs.
    pub pages: usize,
    idle_bytes: usize,
}

impl Queues {
    pub fn new() -> Self {
        Self {
            fifos: Default::default(),
            dirty: [List::default(); _],
            deadlines: BTreeSet::new(),
            bytes: Default::default(),
            slack: 0,
            garbage: 0,
            pages: 0,
            idle_bytes: 0,
        }
    }

    /// Adds a sealed page to the end of its FIFO, as one that is being swept.
    pub fn enqueue(&mut self, heap: &Heap, page: PageId) {
        let queue = heap.page(page).notes.queue().index();
        push(heap, &mut self.fifos[queue], Chain::Fifo, page);
        self.bytes[queue] += heap.page(page).bytes();
        self.pages += 1;
    }

    /// Takes a page that is being swept out of its FIFO.
    pub fn dequeue(&mut self, heap: &Heap, page: PageId) {
        let queue = heap.page(page).notes.queue().index();
        unlink(heap, &mut self.fifos[queue], Chain::Fifo, page);
        self.bytes[queue] -= heap.page(page).bytes();
        self.pages -= 1;
    }

    /// Makes an enqueued page available to sweeps, as at least as dirty as `floor`.
    pub fn file(&mut self, heap: &Heap, id: PageId, floor: Dirt) {
        let page = heap.page(id);
        let (notes, filled) = (&page.notes, page.filled());
        let mut dirt = floor;
        loop {
            // See `Notes::add_garbage`.
            notes.dirt_ceiling.store(dirt.ceiling(filled) as u32, SeqCst);
            match Dirt::of(notes.garbage.load(SeqCst) as usize, filled) {
                actual if actual > dirt => dirt = actual,
                _ => break,
            }
        }
        notes.dirt.store(dirt.0, Relaxed);
        notes.idle.store(true, Relaxed);
        if dirt >= Dirt::SOME {
            push(heap, &mut self.dirty[usize::from(dirt.0)], Chain::Dirty, id);
        }
        notes.due.store(notes.earliest().0, Relaxed);
        if let Some(key) = deadline_key(notes, id) {
            self.deadlines.insert(key);
        }
        let (slack, garbage) = waste(page.bytes(), filled, dirt);
        (self.slack, self.garbage) = (self.slack + slack, self.garbage + garbage);
        self.idle_bytes += page.bytes();
    }

    /// Reserves a page for a sweep, leaving it in its FIFO. Returns how dirty it was, unless it is
    /// not available.
    pub fn claim(&mut self, heap: &Heap, id: PageId) -> Option<Dirt> {
        let page = heap.page(id);
        let notes = &page.notes;
        if !notes.idle.load(Relaxed) {
            return None;
        }
        notes.idle.store(false, Relaxed);
        notes.dirt_ceiling.store(u32::MAX, Relaxed);
        let dirt = Dirt(notes.dirt.load(Relaxed));
        if dirt >= Dirt::SOME {
            unlink(heap, &mut self.dirty[usize::from(dirt.0)], Chain::Dirty, id);
        }
        if let Some(key) = deadline_key(notes, id) {
            self.deadlines.remove(&key);
        }
        let (slack, garbage) = waste(page.bytes(), page.filled(), dirt);
        (self.slack, self.garbage) = (self.slack - slack, self.garbage - garbage);
        self.idle_bytes -= page.bytes();
        Some(dirt)
    }

    /// Brings a page's place up to date with its garbage and deadlines.
    pub fn refile(&mut self, heap: &Heap, page: PageId) {
        if let Some(dirt) = self.claim(heap, page) {
            self.file(heap, page, dirt);
        }
    }

    /// The bytes of the pages that are being swept.
    pub fn claimed_bytes(&self) -> usize {
        self.bytes.iter().sum::<usize>() - self.idle_bytes
    }

    /// The oldest available page of a FIFO.
    pub fn oldest(&self, heap: &Heap, queue: Queue) -> Option<PageId> {
        let next =
            |&page: &PageId| PageId::unpack(links(heap, page, Chain::Fifo)[NEXT].load(Relaxed));
        std::iter::successors(PageId::unpack(self.fifos[queue.index()][FIRST]), next)
            .find(|&page| heap.page(page).notes.idle.load(Relaxed))
    }

    /// Whether a page is the last of its FIFO.
    pub fn is_newest(&self, heap: &Heap, page: PageId) -> bool {
        self.fifos[heap.page(page).notes.queue().index()][LAST] == PageId::pack(Some(page))
    }

    /// The dirtiest page, if it is at least as dirty as `floor`.
    pub fn dirtiest(&self, floor: Dirt) -> Option<PageId> {
        self.dirty[usize::from(floor.0)..].iter().rev().find_map(|list| PageId::unpack(list[FIRST]))
    }

    /// The page with the earliest deadline, and that deadline.
    pub fn soonest(&self) -> Option<(Time, PageId)> {
        self.deadlines.first().copied()
    }
}

fn deadline_key(notes: &Notes, page: PageId) -> Option<(Time, PageId)> {
    Some((Time(notes.due.load(Relaxed)), page)).filter(|&(due, _)| due != Time::NEVER)
}

/// The most of a page that is not live, and the least that is garbage.
fn waste(bytes: usize, filled: usize, dirt: Dirt) -> (usize, usize) {
    (bytes - filled + dirt.ceiling(filled).min(filled), filled * usize::from(dirt.0) / 32)
}
