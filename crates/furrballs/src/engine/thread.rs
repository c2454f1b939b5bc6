//! Small numbers for threads, reused as threads end.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::lock;

const UNNUMBERED: usize = usize::MAX;
const ENDED: usize = usize::MAX - 1;

/// Its lock orders a number's last use by one thread before its first by the next.
static RETURNED: Mutex<BinaryHeap<Reverse<usize>>> = Mutex::new(BinaryHeap::new());
static ISSUED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(UNNUMBERED) };
    static LEASE: Lease = const { Lease };
}

struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&RETURNED).push(Reverse(NUMBER.replace(ENDED)));
    }
}

/// The calling thread's number, which no other running thread has. It is huge before the thread's
/// first [`enrol`] and once the thread is ending.
#[inline(always)]
pub fn number() -> usize {
    NUMBER.get()
}

/// Gives the calling thread the lowest free number, if it has none.
#[inline]
pub fn enrol() {
    if number() == UNNUMBERED {
        take_number();
    }
}

#[cold]
fn take_number() {
    let reused = lock(&RETURNED).pop();
    NUMBER.set(reused.map_or_else(|| ISSUED.fetch_add(1, Relaxed), |Reverse(number)| number));
    LEASE.with(|_| ());
}

/// One more than the highest number so far.
#[inline]
pub fn issued() -> usize {
    ISSUED.load(Relaxed)
}
