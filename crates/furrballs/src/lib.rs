#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
// Loom's atomics cannot be lent as bytes, so `tests/loom.rs` compiles only the files that it checks.
#![cfg(not(loom))]

mod builder;
mod bytes;
mod cache;
mod core;
mod error;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "mirror")]
pub mod mirror;
mod objects;
#[cfg(feature = "postgres")]
pub mod postgres;
mod primitive;
mod stats;
mod typed;
mod value;

#[cfg(feature = "peers")]
pub use annex_net::{self as peers, Peers};
pub use builder::Builder;
pub use bytes::Placement;
pub use cache::{Cache, Iter};
pub use equivalent::Equivalent;
pub use error::Error;
#[cfg(feature = "etcd")]
pub use leafcache_etcd::{self as etcd, Etcd};
#[cfg(feature = "postgres")]
pub use leafcache_postgres::Postgres;
#[cfg(feature = "mirror")]
pub use mirror::{Mirror, TypedMirror};
pub use objects::{KeyHasher, ObjectBuilder, ObjectCache, ObjectIter};
#[cfg(feature = "postgres")]
pub use postgres::TableMirror;
pub use stats::{NodeStats, ObjectStats, Stats};
pub use topology::{NodeId, Topology};
#[cfg(feature = "serde")]
pub use typed::Serde;
pub use typed::{AsKey, Codec, CodecError, Plain, TypedBuilder, TypedCache};
pub use value::Value;

pub use self::core::clock::ManualClock;
pub use self::core::listener::Cause;
pub use self::core::load::Loaded;
pub use self::core::policy::Policy;
pub use self::core::update::Update;
