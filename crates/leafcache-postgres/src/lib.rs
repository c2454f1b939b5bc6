#![cfg_attr(not(feature = "postgres"), doc = "Empty without the feature `postgres`.")]
#![cfg(feature = "postgres")]
#![doc = include_str!("../README.md")]
//!
//! ## How it works
//!
//! A *connection* opens one *session* after another, on a thread of its own. A session is a temporary
//! replication slot, whose stream gives each transaction once its commit is flushed. That is before
//! queries can see it, so the transaction is *held*.
//!
//! To *settle*, the session asks for a snapshot and for the end of the WAL, and waits until the stream
//! has come that far. It then publishes the held transactions that the snapshot sees, into each
//! table's *history*: a bounded log from which mirrors pull without a round trip. So every published
//! state is one real snapshot. A session settles for each confirmed pull, and whenever it holds a
//! transaction.
//!
//! The stream says nothing of changes of schema, so each settle also reads a *fingerprint* of the
//! catalog. A history is an epoch. It ends, and mirrors load the table again, with its session, with
//! its fingerprint, and with any transaction whose effect the stream does not give row by row.

mod builder;
mod catalog;
mod connection;
mod error;
mod handle;
mod load;
mod lookup;
mod mirror;
mod primary;
mod row;
mod session;
mod stream;
mod table;
mod wire;

pub use builder::Builder;
#[cfg(feature = "sabotage")]
pub use builder::Safeguard;
pub use error::Error;
pub use handle::Postgres;
pub use mirror::TableMirror;
pub use row::{EncodedKey, FromKey, FromRow, Key, Row, RowRef};
pub use tokio_postgres as client;
pub use uuid::Uuid;
