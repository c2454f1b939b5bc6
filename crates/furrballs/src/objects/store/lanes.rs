//! What writers keep apart, so that they meet once a batch and not once a write.

use std::sync::OnceLock;

use cmap_hazard::Slot;
use crossbeam_utils::CachePadded;
use policy_remarc::{Queue, Tally};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::queues::Tickets;
use crate::core::{thread_id, wait};

/// The most tickets that a lane moves at once.
const LONGEST_BATCH: usize = 64;
/// A batch is at most one part in this many of the tickets, or the order of eviction would be coarse.
const LEAST_BATCHES: usize = 64;

pub struct Lane {
    /// Free slots.
    pub spares: Vec<Slot>,
    /// Tickets on their way to the back of each queue.
    pub issued: [Vec<Slot>; Queue::COUNT],
    /// Tickets from the front of `swept_queue`, the oldest last.
    pub sweeping: Vec<Slot>,
    pub swept_queue: Queue,
    pub batch: usize,
    pub tally: Tally,
    /// Admissions since the tally was settled.
    pub unsettled: usize,
    /// The last victim that was taken straight from the slab.
    pub hand: Slot,
}

impl Default for Lane {
    fn default() -> Self {
        let (spares, issued, sweeping, tally) = Default::default();
        Self {
            spares,
            issued,
            sweeping,
            swept_queue: Queue::Main,
            batch: 1,
            tally,
            unsettled: 0,
            hand: Slot::at(0),
        }
    }
}

type LockedLane = CachePadded<SpinMutex<Lane>>;
pub type LaneGuard<'a> = SpinMutexGuard<'a, Lane>;

#[derive(Default)]
pub struct Queues {
    pub tickets: [Tickets; Queue::COUNT],
    /// How many batches have been taken.
    pub sweeps: usize,
}

/// A lane is locked before the queues, a chain or a slot. Its holder waits for no other lane.
pub struct Lanes {
    /// A power of two. Each is made when it is first used.
    lanes: Box<[OnceLock<Box<LockedLane>>]>,
    queues: CachePadded<SpinMutex<Queues>>,
}

impl Lanes {
    pub fn new(cpus: usize) -> Self {
        let count = (2 * cpus).next_power_of_two().min(64);
        Self { lanes: (0..count).map(|_| OnceLock::new()).collect(), queues: Default::default() }
    }

    #[inline(always)]
    fn try_lock(&self, number: usize) -> Option<LaneGuard<'_>> {
        self.lanes[number & (self.lanes.len() - 1)].get_or_init(Box::default).try_lock()
    }

    /// The calling thread's lane, or another if that is in use.
    #[inline(always)]
    pub fn lock(&self) -> LaneGuard<'_> {
        self.try_lock(thread_id::register()).unwrap_or_else(|| self.lock_any())
    }

    #[cold]
    fn lock_any(&self) -> LaneGuard<'_> {
        let own = thread_id::get();
        wait(|| (0..self.lanes.len()).find_map(|step| self.try_lock(own.wrapping_add(step))))
    }

    #[inline(always)]
    pub fn queues(&self) -> SpinMutexGuard<'_, Queues> {
        wait(|| self.queues.try_lock())
    }

    /// Moves a lane's issued tickets to the queues, and gives those still locked.
    #[inline]
    pub fn hand_in(&self, lane: &mut Lane) -> SpinMutexGuard<'_, Queues> {
        let mut queues = self.queues();
        queues.tickets.iter_mut().zip(&mut lane.issued).for_each(|(all, new)| all.append(new));
        let tickets: usize = queues.tickets.iter().map(Tickets::len).sum();
        let batches = LEAST_BATCHES.max(8 * self.lanes.len());
        lane.batch = (tickets >> batches.ilog2()).clamp(1, LONGEST_BATCH);
        queues
    }

    fn recall(&self, lane: &mut Lane) {
        self.hand_in(lane).tickets[lane.swept_queue.index()].put_back(&mut lane.sweeping);
    }

    /// Takes back one lane's tickets unless it is in use. An idle lane would keep its entries for ever.
    pub fn recall_idle(&self, number: usize) {
        let lane = self.lanes[number & (self.lanes.len() - 1)].get();
        if let Some(mut lane) = lane.and_then(|lane| lane.try_lock()) {
            self.recall(&mut lane);
        }
    }

    /// Takes back every lane's tickets. The caller holds no lane.
    pub fn recall_all(&self) {
        for lane in self.lanes.iter().filter_map(OnceLock::get) {
            self.recall(&mut wait(|| lane.try_lock()));
        }
    }
}
