#![doc = include_str!("../README.md")]
//!
//! ## How it works
//!
//! The source of truth is a [`Primary`]. Its keys hash to [slots](Slot), slots belong to shards,
//! and a shard is cut by key range into leaves; the smallest primary is one leaf. For each leaf
//! that it reads, a [`Mirror`] holds a row for *every* key, so it can answer "absent" too, and a
//! [`Cursor`] that says how much of the leaf's history the rows reflect. A refresh sends the
//! cursor and receives a [`Delta`]: the entries that changed since, or a snapshot if the leaf no
//! longer knows. A [`DeliveryLog`] does that bookkeeping on the leaf's side.
//!
//! A read refreshes first, unless a [`Gate`] shows that it need not: a counter that has not moved
//! for its key, for a leaf in this process, or a window that the caller chose, for a remote one.
//! Readers who need a refresh share one. The others wait for nobody: a hit is one look-up of the
//! value, and any other read goes by an immutable view of the leaf's rows.
//!
//! Values live apart from rows, in [`Payloads`], which may evict any of them at any time. Rows
//! are never evicted, as the cursor has moved past them and the leaf would not send them again.
//! A read that finds a row without its value asks the primary, as does a read of a key that the
//! leaf alone can decide: one in an atomic batch in flight, or one that arrived by migration.
//!
//! Refreshes run on the callers who wait for them, subscribers included. The only thread is one
//! timer for the process, which starts when a call first has to pause. What may lag is the release
//! of memory: replaced rows go at the first refresh after their last reader has left.
#![cfg_attr(docsrs, feature(doc_cfg))]

mod clock;
pub mod conformance;
mod context;
mod delta;
mod embedded;
mod error;
mod gate;
mod inbox;
mod leaf;
mod limits;
mod log;
mod lru;
mod mirror;
mod payloads;
mod peer_group;
mod primary;
mod reentrancy;
mod routes;
mod row;
mod rows;
mod rules;
mod signal;
mod single_flight;
mod slot;
mod summary;
#[cfg(test)]
mod tests;
mod wait;

pub use bytes::Bytes;
pub use clock::Clock;
pub use delta::{Batches, Change, Cursor, Delta, Epoch, Ownership, Pull};
pub use embedded::{Batch, Embedded, Migration, ReshapeError};
pub use error::{Cause, Error, Fault};
pub use gate::{Gate, Revision};
pub use log::DeliveryLog;
pub use lru::Lru;
pub use mirror::{Builder, Event, KeyChange, Mirror, Stats, Subscription, Versioned};
pub use payloads::{IntoPayloads, NameStem, Payloads, StemHash, Tag};
pub use peer_group::{Caller, Digest, PeerGroup};
pub use primary::{Lookup, Primary, Proof, Reply};
pub use routes::{LeafId, LeafRoute, Routes};
pub use row::{HybridClock, Row, Timestamp};
pub use slot::{Slot, Slots};
