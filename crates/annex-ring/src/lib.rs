//! Tells each NUMA node where the others' entries lie, so that a remote read goes straight to the
//! entry instead of searching node after node.
//!
//! A writer collects [`Hint`]s in a [`Batch`] of its own. Every sixteenth sends the batch to each
//! other node's [`Ring`]. Readers there drain the ring into their node's directory, and look hashes
//! up in it. [`Annex`] holds the rings and directories of all nodes.
//!
//! Every step may lose a hint and none waits for another thread, so a hint can be missing, stale or
//! mismatched. The caller validates it at the owner, and falls back to searching.
//!
//! ```
//! use annex_ring::{Annex, Batch, Owner, Place};
//! use pagealloc::Budget;
//!
//! // Two nodes, with memory that is not bound to any real ones.
//! let annex = Annex::reserve(1 << 20, &Budget::new(1 << 20), &[None, None])?;
//! annex.resize(1 << 20)?;
//! let (writer, reader) = (Owner::new(0), Owner::new(1));
//! let (hash, place) = (0x9e37_79b9_7f4a_7c15, Place::from_bits(4096));
//!
//! let mut batch = Batch::new(writer);
//! annex.announce(&mut batch, hash, place);
//! annex.flush(&mut batch);
//!
//! annex.drain(reader);
//! let hint = annex.lookup(reader, hash).expect("it was announced");
//! assert_eq!((hint.owner, hint.place), (writer, place));
//! # Ok::<(), pagealloc::Error>(())
//! ```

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
