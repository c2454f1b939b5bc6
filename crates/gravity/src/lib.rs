//! What a store needs when each key lives on one of several nodes: a cheap way to find a key that
//! is not at home, and a way to tell when it should move.
//!
//! - [`probe_order`] lists the other nodes, nearest first.
//! - [`Filter`] says which of them cannot have the key.
//! - [`Votes`] counts who reads a key, and names the node that it should move to.
//!
//! The crate holds no state but a random number a thread: filters and votes live inside the
//! caller's own index and entries.
//!
//! ```
//! use std::sync::atomic::AtomicU64;
//! use gravity::{Filter, Owner, Votes, probe_order};
//!
//! // Node 2 of four stores a key, and node 0 looks for it.
//! let blocks: [[AtomicU64; 2]; 4] = Default::default();
//! let (reader, hash) = (Owner::new(0), 0x9e37_79b9_7f4a_7c15);
//! Filter::add(&blocks[2], hash);
//!
//! let walk = probe_order(reader, 4, |node| [10, 12, 32, 21][node.index()]);
//! let found = walk.into_iter().find(|node| Filter::may_contain(&blocks[node.index()], hash));
//! assert_eq!(found, Some(Owner::new(2)));
//!
//! // It keeps reading, and nobody else does.
//! let mut votes = Votes::default();
//! while votes.candidate().is_none() {
//!     if votes.sample() {
//!         votes = votes.for_node(reader);
//!     }
//! }
//! assert_eq!(votes.candidate(), Some(reader));
//! ```

#![forbid(unsafe_code)]

mod filter;
mod owner;
mod sampler;
mod votes;

pub use filter::Filter;
pub use owner::{Owner, probe_order};
pub use votes::Votes;
