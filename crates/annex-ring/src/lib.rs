#![doc = include_str!("../README.md")]
//!
//! ## Design
//!
//! A writer collects [`Hint`]s in a [`Batch`] of its own. Every sixteenth sends the batch to each
//! other node's [`Ring`]. Readers there drain the ring into their node's directory, and look hashes
//! up in it. [`Annex`] holds the rings and directories of all nodes.

#![forbid(unsafe_code)]

mod annex;
mod cursor;
mod directory;
mod hint;
mod inbox;
mod primitive;
mod ring;

pub use annex::{Annex, Batch};
pub use gravity::Owner;
pub use hint::{Hint, Place};
pub use ring::Ring;
