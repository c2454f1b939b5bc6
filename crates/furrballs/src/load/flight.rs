//! Waiting for another caller's load, as a thread or as a task.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::nesting::{self, Dependency, LoadId, Runner};
use crate::Value;
use crate::clock::Time;
use crate::engine::lock;

/// How long a thread waits for a task's load. The task may need that very thread in order to run,
/// and nothing can tell.
const TASK_PATIENCE: Duration = Duration::from_secs(1);
/// How long threads wait for a thread's load before one of them runs its own loader too. The load may
/// be waiting for one of them by way of a join or a pool, and nothing can tell that from a slow one.
const THREAD_PATIENCE: Duration = Duration::from_millis(if cfg!(test) { 500 } else { 30_000 });

/// What a load made, for waiters that do not find it in the cache.
#[derive(Debug)]
pub struct Loaded {
    /// Loads are matched by hash, so a waiter may have asked for another key.
    pub key: Value,
    pub value: Value,
    pub deadline: Time,
}

/// Where a load meets its waiters. The first of them makes it.
#[derive(Debug, Default)]
pub struct Flight {
    /// `None` inside if the load gave no value.
    outcome: OnceLock<Option<Loaded>>,
    /// Wakers are users' code, so none is cloned, woken or dropped under this lock.
    tasks: Mutex<BTreeMap<u64, Waker>>,
    threads: Condvar,
    /// How many waiters have run out of patience. It guards no data.
    stand_ins: AtomicU32,
}

impl Flight {
    pub fn land(&self, outcome: Option<Loaded>) {
        self.outcome.get_or_init(|| outcome);
        // A waiter looks at the outcome under this lock, so it has seen it or is seen here.
        let tasks = std::mem::take(&mut *lock(&self.tasks));
        self.threads.notify_all();
        tasks.into_values().for_each(Waker::wake);
    }

    fn has_landed(&self) -> bool {
        self.outcome.get().is_some()
    }

    /// Says whether it landed in time.
    fn wait(&self, patience: Duration) -> bool {
        drop(self.threads.wait_timeout_while(lock(&self.tasks), patience, |_| !self.has_landed()));
        self.has_landed()
    }

    /// Waits until it lands, or this waiter is the one that stands in for this span of patience.
    fn wait_or_stand_in(&self) -> Woken {
        loop {
            let before = self.stand_ins.load(Relaxed);
            if self.wait(THREAD_PATIENCE) {
                return Woken::Landed;
            }
            if self.stand_ins.compare_exchange(before, before + 1, Relaxed, Relaxed).is_ok() {
                return Woken::Overdue;
            }
        }
    }
}

/// Why a wait is over.
#[derive(Clone, Copy, Debug)]
pub enum Woken {
    Landed,
    /// The load is itself waiting for the caller.
    Cycle,
    /// The load's task may be unable to run while this thread waits.
    Stalled,
    /// The load's thread has taken so long that it may be waiting for this one.
    Overdue,
}

/// One caller's place among a load's waiters.
#[derive(Debug)]
pub struct Waiter {
    pub load: LoadId,
    flight: Arc<Flight>,
    ticket: u64,
    dependency: Option<Dependency>,
}

impl Waiter {
    pub fn new(load: LoadId, flight: Arc<Flight>) -> Self {
        Self { load, flight, ticket: nesting::serial(), dependency: None }
    }

    pub fn loaded(&self) -> Option<&Loaded> {
        self.flight.outcome.get()?.as_ref()
    }

    pub fn block(&self) -> Woken {
        let Some(_dependency) = Dependency::on(self.load) else { return Woken::Cycle };
        let patience = match self.load.runner() {
            Runner::Thread => return self.flight.wait_or_stand_in(),
            Runner::Task if self.load.began_here() => Duration::ZERO,
            Runner::Task => TASK_PATIENCE,
        };
        if self.flight.wait(patience) { Woken::Landed } else { Woken::Stalled }
    }

    /// Each poll may come from another task, with another waker and other loads around it.
    pub fn poll(&mut self, context: &Context) -> Poll<Woken> {
        if self.flight.has_landed() {
            return Poll::Ready(Woken::Landed);
        }
        self.dependency = Dependency::on(self.load);
        if self.dependency.is_none() {
            return Poll::Ready(Woken::Cycle);
        }
        let waker = context.waker().clone();
        let _replaced = lock(&self.flight.tasks).insert(self.ticket, waker);
        if self.flight.has_landed() { Poll::Ready(Woken::Landed) } else { Poll::Pending }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let _waker = lock(&self.flight.tasks).remove(&self.ticket);
    }
}
