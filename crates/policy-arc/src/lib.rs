//! Exact ARC and LRU over 64-bit hashes.
//!
//! A [`Replacer`] holds no keys or values. It learns of accesses and names victims, which the
//! cache around it erases by hash.
//!
//! ```
//! use policy_arc::{Replacer, Rule};
//!
//! let mut arc = Replacer::new(Rule::Arc, 2);
//! let mut victims = Vec::new();
//! for hash in [1, 1, 2, 3, 4] {
//!     if !arc.access(hash) {
//!         arc.insert(hash, 1)?;
//!         victims.extend(std::iter::from_fn(|| arc.next_victim()));
//!     }
//! }
//! assert_eq!(victims, [2, 3]); // The scan passed by the key that was used twice.
//! # Ok::<(), policy_arc::NoRoom>(())
//! ```
//!
//! With equal weights, [`Rule::Arc`] is figure 4 of Megiddo and Modha, "ARC: A Self-Tuning, Low
//! Overhead Replacement Cache" (FAST '03), hit for hit. With unequal weights, list lengths become
//! sums of weights and a ghost hit moves the target in proportion to the entry's weight.
//!
//! Each resident hash and each ghost takes 32 bytes of one flat array, index included, and ghosts
//! never outnumber residents. The array lives in a [`Storage`] and changes size 4 KiB at a time.
//! Nothing is ever rehashed as a whole, so each call does a constant amount of work.
//!
//! Concurrent readers report their hits through [`Promotions`] and take no lock.

mod promotions;
mod replacer;
mod storage;
mod table;

pub use promotions::Promotions;
pub use replacer::{Replacer, Rule};
pub use storage::{NoRoom, STEP_WORDS, Storage};
