#![cfg_attr(not(feature = "peers"), doc = "Empty without the feature `peers`.")]
#![cfg(feature = "peers")]
#![doc = include_str!("../README.md")]
//!
//! ## How it works
//!
//! Every *member* receives every write from the primary. Rendezvous hashing names one *owner* for each
//! key, which puts the value in its *region*, a circular log, and *announces* where. Readers file
//! those *hints* in a bounded *directory*. A *directed read* follows a hint, as a request over TCP or
//! as one RDMA READ. A reader without a hint asks the owner by key. A value that the primary had to
//! supply is *offered* to its owner, which is how a region fills again after the members have changed.
//!
//! Peers supply bytes, never freshness. A mirror keeps a *digest* of each value in its row, under a key
//! that only its process knows. Bytes that do not match are a miss, whether they are stale, torn,
//! overwritten or forged. So nothing else has to be right: hints, regions and lists of members may
//! all be out of date, and no member waits for another to agree.
//!
//! One thread serves the peers and keeps the connections. A fetch runs on its caller's thread.
#![cfg_attr(docsrs, feature(doc_cfg))]

mod builder;
mod digest;
mod directory;
mod error;
mod fetch;
mod handle;
mod hint;
mod members;
mod memory;
mod peer;
mod region;
mod server;
mod state;
mod stats;
#[cfg(test)]
mod tests;
mod tls;
mod transport;
mod wire;

pub use builder::Builder;
pub use error::Error;
pub use handle::Peers;
pub use hint::MAX_VALUE_BYTES;
pub use members::MAX_MEMBERS;
pub use memory::Capacity;
pub use stats::Stats;
pub use tls::Credentials;
