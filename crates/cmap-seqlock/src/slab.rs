//! Equal records for the map, handed out and taken back through per-thread free lists.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::{Backoff, CachePadded};
use pagealloc::{Budget, Error, Location, Words};
use spin::mutex::{SpinMutex, SpinMutexGuard};

const LANES: usize = 16;
/// The new records that a lane takes at once.
const BATCH: usize = 128;

thread_local! {
    /// A thread moves to another lane only when it finds its own taken.
    static PREFERRED: Cell<usize> = const { Cell::new(0) };
}

/// Records that are ready to be handed out.
#[derive(Debug, Default)]
struct Stock {
    /// The top of a stack of `freed` records, linked through their first words.
    top: Location,
    freed: usize,
    unused: Range<u32>,
}

impl Stock {
    #[inline]
    fn len(&self) -> usize {
        self.freed + self.unused.len()
    }
}

#[derive(Debug, Default)]
struct Lane {
    stock: Stock,
    /// Records handed out less records taken back.
    balance: isize,
}

type Guard<'a> = SpinMutexGuard<'a, Lane>;

#[derive(Debug)]
pub struct Slab {
    words: Words,
    record_words: usize,
    max_records: usize,
    /// The records that lanes have been given.
    issued: AtomicUsize,
    lanes: [CachePadded<SpinMutex<Lane>>; LANES],
}

impl Slab {
    /// Room for `records`, beyond those that lanes may hold, of at least one word each.
    pub fn reserve(
        records: usize,
        record_words: usize,
        budget: &Arc<Budget>,
    ) -> Result<Self, Error> {
        let max_records = records.next_multiple_of(BATCH) + LANES * BATCH;
        let words = Words::reserve(max_records * record_words, budget, None)?;
        Ok(Self { words, record_words, max_records, issued: 0.into(), lanes: Default::default() })
    }

    /// Every record's words, whether it is in use or not.
    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        self.words.reserved()
    }

    #[inline]
    fn link(&self, record: Location) -> &AtomicU64 {
        &self.words()[record.bits() as usize * self.record_words]
    }

    /// A little more than the most records that were ever in use.
    #[inline]
    pub fn peak(&self) -> usize {
        self.issued.load(Relaxed)
    }

    /// The records in use. It is exact while no one allocates or frees.
    pub fn len(&self) -> usize {
        self.each_lane().map(|lane| lane.balance).sum::<isize>().max(0).cast_unsigned()
    }

    /// `None` if every record is in use.
    #[inline]
    pub fn allocate(&self) -> Option<Location> {
        let mut lane = self.lane();
        if lane.stock.len() == 0 {
            lane = self.restock(lane)?;
        }
        lane.balance += 1;
        let stock = &mut lane.stock;
        if stock.freed == 0 {
            return stock.unused.next().map(Location::from_bits);
        }
        stock.freed -= 1;
        let next = Location::from_bits(self.link(stock.top).load(Relaxed) as u32);
        Some(std::mem::replace(&mut stock.top, next))
    }

    /// Takes back a record that no current reader can reach, and overwrites its first word.
    #[inline]
    pub fn free(&self, record: Location) {
        let mut lane = self.lane();
        self.link(record).store(lane.stock.top.bits().into(), Relaxed);
        lane.stock.top = record;
        lane.stock.freed += 1;
        lane.balance -= 1;
    }

    /// Returns a lane with stock. What other lanes have piled up comes before new records, or a
    /// thread that only removes would hoard the slab.
    #[cold]
    fn restock<'a>(&'a self, mut lane: Guard<'a>) -> Option<Guard<'a>> {
        let mut others = self.lanes.iter().filter_map(|other| other.try_lock());
        let piled = others.find(|other| other.stock.len() >= 2 * BATCH);
        match piled.map(|mut other| std::mem::take(&mut other.stock)).or_else(|| self.issue()) {
            Some(stock) => {
                lane.stock = stock;
                Some(lane)
            }
            None => {
                // No lane may be held while waiting for another.
                drop(lane);
                self.each_lane().find(|other| other.stock.len() > 0)
            }
        }
    }

    fn issue(&self) -> Option<Stock> {
        let more = |issued| Some(issued + BATCH).filter(|&end| end <= self.max_records);
        let start = self.issued.fetch_update(Relaxed, Relaxed, more).ok()?;
        let words = (start + BATCH) * self.record_words;
        self.words.grow_toward(words, 2 * words).ok()?;
        Some(Stock { unused: start as u32..(start + BATCH) as u32, ..Stock::default() })
    }

    fn each_lane(&self) -> impl Iterator<Item = Guard<'_>> {
        self.lanes.iter().map(|lane| wait(|| lane.try_lock()))
    }

    #[inline(always)]
    fn lane(&self) -> Guard<'_> {
        self.lanes[PREFERRED.get() % LANES].try_lock().unwrap_or_else(|| self.other_lane())
    }

    #[cold]
    fn other_lane(&self) -> Guard<'_> {
        wait(|| {
            PREFERRED.set((PREFERRED.get() + 1) % LANES);
            self.lanes[PREFERRED.get()].try_lock()
        })
    }
}

fn wait<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let backoff = Backoff::new();
    loop {
        if let Some(success) = attempt() {
            return success;
        }
        backoff.snooze();
    }
}
