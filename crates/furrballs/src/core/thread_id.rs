//! Small numbers for threads, reused as threads end, and serial numbers that threads draw apart.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::lock;

const UNNUMBERED: usize = usize::MAX;
const ENDED: usize = usize::MAX - 1;

/// Its lock orders a number's last use by one thread before its first by the next.
static RETURNED: Mutex<BinaryHeap<Reverse<usize>>> = Mutex::new(BinaryHeap::new());
static ISSUED: AtomicUsize = AtomicUsize::new(0);

/// Threads take serial numbers this many at a time.
const BLOCK: u64 = 1 << 24;
static NEXT_BLOCK: AtomicU64 = AtomicU64::new(BLOCK);

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(UNNUMBERED) };
    static LAST_SERIAL: Cell<u64> = const { Cell::new(BLOCK - 1) };
    static LEASE: Lease = const { Lease };
}

struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&RETURNED).push(Reverse(NUMBER.replace(ENDED)));
    }
}

/// The calling thread's number, which no other running thread has. It is huge before the thread's
/// first [`register`] and once the thread is ending.
#[inline(always)]
pub fn get() -> usize {
    NUMBER.get()
}

/// As [`get`], but first gives the calling thread the lowest free number, if it has none.
#[inline(always)]
pub fn register() -> usize {
    if get() == UNNUMBERED {
        take_number();
    }
    get()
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

/// A number that is never given twice, nor zero. Those of one thread ascend.
#[inline]
pub fn serial() -> u64 {
    let mut serial = LAST_SERIAL.get() + 1;
    if serial.is_multiple_of(BLOCK) {
        serial = NEXT_BLOCK.fetch_add(BLOCK, Relaxed);
    }
    LAST_SERIAL.set(serial);
    serial
}

/// Whether the calling thread drew `serial`, among its last few million.
pub fn drew(serial: u64) -> bool {
    serial / BLOCK == LAST_SERIAL.get() / BLOCK
}
