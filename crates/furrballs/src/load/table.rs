//! The loads in progress, by the hash of their key.
//!
//! A load is *attached* from before its loader starts until its key is next written or removed.
//! Only an attached load may store its value or take a new waiter. Two keys with one hash can delay
//! or detach each other's loads, but never get each other's values.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use spin::mutex::SpinMutex;

use super::flight::Flight;
use super::nesting::LoadId;
use crate::engine::wait;

/// The table takes at most one part in this many of the capacity.
const SHARE: usize = 256;
const SHARDS_PER_CPU: usize = 64;

#[derive(Debug)]
pub struct Loads {
    /// Until the first load, writers read only this.
    used: AtomicBool,
    shards: Box<[Shard]>,
}

/// One cache line, which is all that a load with no waiter touches.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Shard {
    /// Whether `state` holds anything, so that writers can pass without locking it.
    occupied: AtomicBool,
    /// The bits of the first attached load, or zero, so that it too need not lock `state`.
    first: AtomicU64,
    /// A leaf lock: it is taken under keys' locks.
    state: SpinMutex<State>,
}

const _: () = assert!(size_of::<Shard>() == 64);

#[derive(Debug, Default)]
struct State {
    attached: [Option<(u64, LoadId)>; 2],
    crowd: Option<Box<Crowd>>,
}

/// What does not fit the line. It is in proportion to the calls in progress, and goes with them.
#[derive(Debug, Default)]
struct Crowd {
    attached: BTreeMap<u64, LoadId>,
    /// A flight stays until its load ends, attached or not.
    flights: BTreeMap<LoadId, Arc<Flight>>,
}

impl State {
    #[inline]
    fn attached(&self, hash: u64) -> Option<LoadId> {
        let inline = self.attached.iter().flatten().find(|load| load.0 == hash);
        inline.map(|load| load.1).or_else(|| self.crowd.as_ref()?.attached.get(&hash).copied())
    }

    #[inline]
    fn attach(&mut self, hash: u64, load: LoadId) {
        match self.attached.iter_mut().find(|slot| slot.is_none()) {
            Some(slot) => *slot = Some((hash, load)),
            None => _ = self.crowd.get_or_insert_default().attached.insert(hash, load),
        }
    }

    #[inline]
    fn detach(&mut self, hash: u64) {
        for slot in &mut self.attached {
            slot.take_if(|load| load.0 == hash);
        }
        if let Some(crowd) = &mut self.crowd {
            crowd.attached.remove(&hash);
        }
    }
}

impl Shard {
    #[inline(always)]
    fn with<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = wait(|| self.state.try_lock());
        let result = change(&mut state);
        state.crowd.take_if(|crowd| crowd.attached.is_empty() && crowd.flights.is_empty());
        let occupied = state.crowd.is_some() || state.attached.iter().any(Option::is_some);
        self.occupied.store(occupied, Relaxed);
        self.first.store(state.attached[0].map_or(0, |load| load.1.bits()), Relaxed);
        result
    }
}

impl Loads {
    pub fn new(capacity: usize, cpus: usize) -> Self {
        let shards = (capacity / SHARE / size_of::<Shard>()).min(SHARDS_PER_CPU * cpus).max(1);
        Self { used: false.into(), shards: (0..shards).map(|_| Shard::default()).collect() }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.shards)
    }

    #[inline(always)]
    fn shard(&self, hash: u64) -> &Shard {
        &self.shards[(((hash >> 32) * self.shards.len() as u64) >> 32) as usize]
    }

    /// Attaches a load, or names the one that is attached already. The caller must then look for the
    /// key again, since a write may have just missed the load.
    #[inline]
    pub(super) fn begin(&self, hash: u64, load: LoadId) -> Result<(), LoadId> {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
        self.shard(hash).with(|state| match state.attached(hash) {
            Some(other) => Err(other),
            None => {
                state.attach(hash, load);
                Ok(())
            }
        })?;
        // Pairs with a writer's taking of the key's lock and its loads in `note_write`: either the
        // writer sees this load, or the caller's next look at the key waits for the writer.
        fence(SeqCst);
        Ok(())
    }

    /// The flight of a load, if that is still attached.
    pub(super) fn join(&self, hash: u64, load: LoadId) -> Option<Arc<Flight>> {
        self.shard(hash).with(|state| {
            (state.attached(hash) == Some(load)).then(|| {
                state.crowd.get_or_insert_default().flights.entry(load).or_default().clone()
            })
        })
    }

    /// The caller holds the key's lock, which orders this after every write that detached the load.
    #[inline]
    pub(super) fn is_attached(&self, hash: u64, load: LoadId) -> bool {
        let shard = self.shard(hash);
        shard.first.load(Relaxed) == load.bits()
            || shard.with(|state| state.attached(hash)) == Some(load)
    }

    /// Detaches one load, and no later one of its key.
    pub(super) fn detach(&self, hash: u64, load: LoadId) {
        self.shard(hash).with(|state| {
            if state.attached(hash) == Some(load) {
                state.detach(hash);
            }
        });
    }

    /// Forgets a load, and gives its flight if anyone has joined it.
    #[inline]
    pub(super) fn end(&self, hash: u64, load: LoadId) -> Option<Arc<Flight>> {
        // Usually its own write has detached it. Had anyone joined, the flight would still be here.
        let shard = Some(self.shard(hash)).filter(|shard| shard.occupied.load(Relaxed))?;
        shard.with(|state| {
            if state.attached(hash) == Some(load) {
                state.detach(hash);
            }
            state.crowd.as_mut()?.flights.remove(&load)
        })
    }

    /// Detaches the load of a key that is locked, and is being written or removed.
    #[inline(always)]
    pub fn note_write(&self, hash: u64) {
        // This load and the next pair with the fence in `begin`.
        if self.used.load(SeqCst) {
            self.detach_any(hash);
        }
    }

    #[inline(never)]
    fn detach_any(&self, hash: u64) {
        let shard = self.shard(hash);
        if shard.occupied.load(SeqCst) {
            shard.with(|state| state.detach(hash));
        }
    }

    /// Detaches every load. One that is storing its value just now holds its key's lock, so a visit
    /// that starts after this will find it.
    pub fn detach_all(&self) {
        for shard in &self.shards {
            shard.with(|state| {
                state.attached = Default::default();
                state.crowd.iter_mut().for_each(|crowd| crowd.attached.clear());
            });
        }
    }
}
