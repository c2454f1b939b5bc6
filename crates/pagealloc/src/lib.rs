#![doc = include_str!("../README.md")]
//!
//! ## Parts
//!
//! - [`Heap`] hands out pages to bump records into, and takes them back whole.
//! - [`Share`] is a counted reference to a record, which outlives its page and its heap.
//! - [`Words`] is one flat array that grows and shrinks in place.
//! - [`racy`] copies bytes in and out of words that other threads may be writing.
//! - [`Backoff`] paces a loop that waits for such a thread.

mod backoff;
mod budget;
mod geometry;
mod heap;
mod ids;
mod orphanage;
mod os;
mod page;
mod page_table;
mod pins;
#[cfg(not(loom))]
mod plain_words;
mod pool;
pub mod racy;
mod share;
mod words;

pub use backoff::Backoff;
pub use budget::{Budget, NoRoom, Priority};
pub use heap::{Heap, PinBar};
pub use ids::{Generation, Location, PageId, PoolId};
pub use os::os_page_bytes;
pub use page::{OpenPage, Page};
pub use pins::{Pin, Pins};
#[cfg(not(loom))]
pub use plain_words::PlainWords;
pub use pool::{Pool, Walk};
pub use share::{Share, Shareable};
pub use words::Words;

/// The atomics of the code that loom checks.
mod primitive {
    #[cfg(loom)]
    pub use loom::{
        sync::atomic::{AtomicU32, AtomicU64, fence},
        sync::{Mutex, MutexGuard},
        thread::yield_now,
    };
    #[cfg(not(loom))]
    pub use std::{
        sync::atomic::{AtomicU32, AtomicU64, fence},
        sync::{Mutex, MutexGuard},
        thread::yield_now,
    };
}

/// Bytes in a word, the unit of every access.
pub const WORD: usize = 8;

/// Why memory could not be had.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The budget is spent. Freeing something helps.
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    /// The system refused address space.
    #[error("the system refused to map {bytes} bytes: {source}")]
    Map {
        /// The size of the mapping.
        bytes: usize,
        /// The system's reason.
        source: std::io::Error,
    },
    /// The global allocator refused memory.
    #[error(transparent)]
    Allocation(#[from] std::collections::TryReserveError),
    /// A size is beyond what can be addressed.
    #[error("{requested} is over the limit of {limit} {unit}")]
    Limit {
        /// What was asked for.
        requested: usize,
        /// The most that can be asked for.
        limit: usize,
        /// What the two count.
        unit: &'static str,
    },
}

/// Marks a branch as unlikely. Unlike `#[cold]` on what the branch calls, this leaves the callee optimised
/// for speed.
#[cold]
#[inline]
pub fn cold_path() {}

/// Locks a mutex whose holders run no foreign code, and so never poison it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
