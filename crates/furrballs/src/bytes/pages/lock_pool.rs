//! Small pools of locks that threads take turns on.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::core::wait;

thread_local! {
    /// Every thread starts at the first lock and moves on only when it finds that one taken, so the
    /// locks in use follow the real concurrency rather than the number of threads.
    static PREFERRED: Cell<usize> = const { Cell::new(0) };
}

pub type Guard<'a, T> = SpinMutexGuard<'a, T>;

/// Interchangeable values, each behind a lock that is released by a plain store.
#[derive(Debug)]
pub struct LockPool<T> {
    locks: Box<[CachePadded<SpinMutex<T>>]>,
    /// One less than the number that may be used, a power of two.
    mask: AtomicUsize,
}

impl<T> LockPool<T> {
    /// `count` is a power of two.
    pub fn new(count: usize, mut make: impl FnMut() -> T) -> Self {
        let locks = (0..count).map(|_| SpinMutex::new(make()).into()).collect();
        Self { locks, mask: (count - 1).into() }
    }

    pub fn count(&self) -> usize {
        self.locks.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.locks)
    }

    /// The number of locks that may be used.
    pub fn usable(&self) -> usize {
        self.mask.load(Relaxed) + 1
    }

    /// Uses no more than `count` locks, a power of two, from now on.
    pub fn limit(&self, count: usize) {
        self.mask.store(count.min(self.locks.len()) - 1, Relaxed);
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.locks[PREFERRED.get() & self.mask.load(Relaxed)]
            .try_lock()
            .or_else(|| self.try_others())
    }

    #[cold]
    fn try_others(&self) -> Option<Guard<'_, T>> {
        let (first, mask) = (PREFERRED.get(), self.mask.load(Relaxed));
        (1..=mask).map(|step| (first + step) & mask).find_map(|lock| {
            let guard = Some(&self.locks[lock]).filter(|lock| !lock.is_locked())?.try_lock()?;
            PREFERRED.set(lock);
            Some(guard)
        })
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        wait(|| self.try_lock())
    }

    /// Locks in turn each value that no thread holds.
    pub fn idle(&self) -> impl Iterator<Item = Guard<'_, T>> {
        self.locks.iter().filter(|lock| !lock.is_locked()).filter_map(|lock| lock.try_lock())
    }

    /// Locks each value in turn, in use or not, and says whether the caller had to wait for the lock.
    pub fn each(&self) -> impl Iterator<Item = (Guard<'_, T>, bool)> {
        self.locks.iter().map(|lock| match lock.try_lock() {
            Some(guard) => (guard, false),
            None => (wait(|| lock.try_lock()), true),
        })
    }
}
