//! Statistics that threads keep apart, so that counting shares no cache line.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::thread_id;

#[derive(Clone, Copy, Debug)]
pub enum Counter {
    LocalHits,
    Misses,
    /// This and the next go down as well as up, modulo 2^64.
    UserEntries,
    MirrorEntries,
    Evictions,
    Expirations,
    Migrations,
    Placements,
    /// Bytes written since deadlines or a shrink first called for upkeep.
    Written,
    WalkedHits,
    /// Hits on the only other node that stand for one probe each, so that a hit adds to one counter.
    PairHits,
    DirectedHits,
    Probes,
    RemoteDistance,
    FilterSkips,
    FalsePositives,
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct Row([AtomicU64; 16]);

/// A row for each of the first threads, which needs no read-modify-write, and a few that any
/// further threads share.
#[derive(Debug)]
pub struct Counters {
    own: Box<[Row]>,
    shared: Box<[Row]>,
    /// Until then a sum need not read them.
    has_shared: AtomicBool,
}

impl Counters {
    pub fn new(threads: usize) -> Self {
        let rows = |count| (0..count).map(|_| Row::default()).collect();
        Self { own: rows(threads), shared: rows(threads.div_ceil(8)), has_shared: false.into() }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.own) + size_of_val(&*self.shared)
    }

    /// Returns a count that goes up by `amount` with each call from one thread.
    #[inline(always)]
    pub fn add(&self, counter: Counter, amount: u64) -> u64 {
        let Some(row) = self.own.get(thread_id::get()) else {
            return self.add_shared(counter, amount);
        };
        let count = row.0[counter as usize].load(Relaxed).wrapping_add(amount);
        row.0[counter as usize].store(count, Relaxed);
        count
    }

    #[cold]
    fn add_shared(&self, counter: Counter, amount: u64) -> u64 {
        if thread_id::register() < self.own.len() {
            return self.add(counter, amount);
        }
        if !self.has_shared.load(Relaxed) {
            self.has_shared.store(true, Relaxed);
        }
        self.shared[thread_id::get() % self.shared.len()].0[counter as usize]
            .fetch_add(amount, Relaxed)
    }

    /// The total. Beside writers one that goes both ways can seem negative, and then counts as zero.
    #[inline]
    pub fn sum(&self, counter: Counter) -> u64 {
        let add = |total: u64, row: &Row| total.wrapping_add(row.0[counter as usize].load(Relaxed));
        let mut total = self.own.iter().take(thread_id::issued()).fold(0, add);
        if self.has_shared.load(Relaxed) {
            total = self.shared.iter().fold(total, add);
        }
        total.cast_signed().max(0).cast_unsigned()
    }
}
