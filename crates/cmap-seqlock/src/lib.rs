#![doc = include_str!("../README.md")]
//!
//! ## Design of the map
//!
//! Keys and values lie in the table itself, so a hit costs one trip to memory and not two. The table
//! is made of segments of up to 800 entries, each under a sequence lock. A segment splits when it is
//! full, or when writers meet in a small map, so growth never holds up more than that many keys.
//!
//! ## Design of the index
//!
//! A bucket is one cache line of ten slots, guarded by a sequence lock. A key's *home* bucket is
//! chosen by the high half of its hash, in order. When the home is full the key goes to the next
//! bucket with a free slot, and the home counts it; there are no tombstones. Every change to a key
//! locks its home, and then the bucket that holds it, so locks are always taken left to right and
//! the home's sequence vouches for a miss.
//!
//! A resize moves homes from left to right into a second table, a few at a time. The new table is
//! committed ahead of that cursor and the old one released behind it, so both together take little
//! more than the larger. Any size can be the target.

mod bucket;
mod entry;
mod index;
mod map;
mod read;
mod resize;
mod tags;
#[cfg(all(test, not(loom)))]
mod tests;
mod visit;

pub use entry::{Entry, Full};
pub use index::{Index, Summary};
pub use map::Map;
pub use pagealloc::{Error, Location};
pub use read::{Candidate, Glance, ScoreCell};
pub use resize::Records;

/// The atomics of the code that loom checks, and a hasher that its runs can repeat.
mod primitive {
    #[cfg(loom)]
    pub use {
        foldhash::quality::FixedState as RandomState,
        loom::sync::Mutex,
        loom::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence},
    };
    #[cfg(not(loom))]
    pub use {
        foldhash::quality::RandomState,
        std::sync::Mutex,
        std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence},
    };
}
