#![doc = include_str!("../README.md")]
//!
//! ## Design
//!
//! With equal weights, [`Rule::Arc`] is figure 4 of Megiddo and Modha, "ARC: A Self-Tuning, Low
//! Overhead Replacement Cache" (FAST '03), hit for hit. With unequal weights, list lengths become
//! sums of weights and a ghost hit moves the target in proportion to the entry's weight.
//!
//! Each resident hash and each ghost takes 32 bytes of one flat array, index included, and ghosts
//! never outnumber residents. The array lives in a [`Storage`] and changes size 4 KiB at a time.
//! Nothing is ever rehashed as a whole, so each call does a constant amount of work.

mod promotions;
mod replacer;
mod storage;
mod table;

pub use promotions::Promotions;
pub use replacer::{Replacer, Rule};
pub use storage::{NoRoom, STEP_WORDS, Storage};
