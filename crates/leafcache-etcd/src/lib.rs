//! An etcd prefix as the [`Primary`](leafcache_delta::Primary) of a mirror. Turn on the feature
//! `etcd`, which needs `protoc` to build.
#![cfg(feature = "etcd")]
//!
//! ```no_run
//! use leafcache_delta::{Lru, Mirror};
//! use leafcache_etcd::Etcd;
//!
//! let etcd = Etcd::prefix(["127.0.0.1:2379"], "users/").connect()?;
//! let mirror = Mirror::new(etcd.clone(), Lru::with_budget(64 << 20));
//! etcd.put("1", "Ada")?;
//! assert_eq!(mirror.get("1")?.as_deref(), Some(&b"Ada"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # How it works
//!
//! A *session* is a connection to one member, with a watch. The watch's events go into a
//! *history*, a bounded log from which mirrors pull without a round trip. A history is an epoch,
//! and its sequence is etcd's revision. It outlives a session if the next member proves to have
//! the same past.
//!
//! A silent watch proves nothing: its prefix may be quiet, its connection dead, or its member cut
//! off. So a confirmed pull first asks for the cluster's revision with a linearizable read, which
//! only a member in touch with a quorum can answer, and then waits for proof that the watch has
//! delivered everything up to that revision. Which proof depends on the release of etcd and on the
//! user's permissions. A heartbeat makes the same check while nobody reads, and moves to another
//! member when it fails.
//!
//! All of this runs on one thread that the connection owns, so callers need no runtime.

mod builder;
mod error;
mod handle;
mod history;
mod link;
mod member;
mod prefix;
mod primary;
mod session;
mod snapshot;
mod watch;
mod write;

pub use builder::Builder;
pub use error::Error;
pub use etcd_client as client;
pub use handle::Etcd;

/// A place in etcd's history. A transaction that changes anything takes the next one.
type Revision = i64;
