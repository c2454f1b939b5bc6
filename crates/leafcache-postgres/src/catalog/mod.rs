//! What the catalog says of a table, and how a change to that is noticed.

mod describe;
mod fingerprint;
mod name;
mod publication;
mod server;
mod writers;

use std::sync::Arc;

use foldhash::HashSet;
use tokio_postgres::types::Oid;

pub(crate) use describe::describe;
pub(crate) use fingerprint::{Fingerprint, Watched};
pub(crate) use name::{Name, resolve};
pub(crate) use publication::require_publication;
pub(crate) use server::{Server, refuse_wildcard_standby};
pub(crate) use writers::open_writers;

use crate::error::Result;
use crate::row::Layout;
use crate::wire::Sql;

/// A table as it was described. This holds for as long as its fingerprint does.
pub(crate) struct Shape {
    pub layout: Arc<Layout>,
    /// The table and its partitions.
    pub relations: HashSet<Oid>,
    pub watched: Watched,
    fingerprint: Fingerprint,
    fingerprint_sql: String,
    /// Reads every row.
    pub select_sql: String,
    /// Reads the rows of some keys, given an array for each column of the key.
    pub lookup_sql: String,
}

impl Shape {
    /// Whether nothing that bears on the table has changed in the catalog.
    pub(crate) async fn holds(&self, sql: &Sql) -> Result<bool> {
        Ok(Fingerprint::read(sql, &self.fingerprint_sql).await?.matches(&self.fingerprint))
    }
}
