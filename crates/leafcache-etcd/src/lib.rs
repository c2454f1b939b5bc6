#![cfg_attr(not(feature = "etcd"), doc = "Empty without the feature `etcd`.")]
#![cfg(feature = "etcd")]
#![doc = include_str!("../README.md")]
//!
//! ## How it works
//!
//! A *connection* keeps one *member* of the cluster in use and a second as its standby, on a thread
//! of its own. Each prefix on the connection has a *follower*, which opens one *session* after
//! another. A session is a watch on the member in use. The watch's events go into a *history*, a
//! bounded log from which mirrors pull without a round trip. A history is an epoch, and its sequence
//! is etcd's revision.
//!
//! A silent watch proves nothing: its prefix may be quiet, its connection dead, or its member cut
//! off. So a confirmed pull first asks for the cluster's revision with a linearizable read, which
//! only a member in touch with a quorum can answer. The pull then waits until the watch has sent an
//! event or a progress notice for that revision. A heartbeat makes the same check while nobody
//! reads, and the connection moves to another member when the check fails.
//!
//! A history outlives its session only if the next member has the same past. A cluster restored
//! from a backup can have the old id, term and revision, so none of those is proof. Two things are:
//!
//! - A *lineage*. A restore ends every member's process, and with the process a stream that the
//!   connection holds open. Members that were running together, and still are, share one past.
//! - The history's *digests*, one for each key. A session of another lineage reads the prefix and
//!   compares.

mod builder;
mod connection;
mod digests;
mod error;
mod failure;
mod follower;
mod handle;
mod history;
mod latch;
mod member;
mod membership;
mod own_writes;
mod page;
mod past;
mod prefix;
mod primary;
mod release;
mod sentinel;
mod session;
mod snapshot;
mod watch;
mod write;

pub use builder::Builder;
pub use error::Error;
pub use etcd_client as client;
pub use handle::Etcd;
pub use membership::Membership;

/// A place in etcd's history. A transaction that changes anything takes the next one.
type Revision = i64;

/// The largest page or watch message that is decoded. What exceeds it is asked for in parts.
const MESSAGE_BYTES: usize = 16 << 20;
