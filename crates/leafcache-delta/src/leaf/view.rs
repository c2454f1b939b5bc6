//! What readers see of a leaf: one immutable state, and the evidence of how fresh it is.

use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::Tick;
use super::replica::{Arrivals, Replica};
use crate::payloads::{Scope, Serial, Take};
use crate::rows::{Meta, Table};
use crate::{Batches, Cursor, Ownership, Payloads, Reply, Timestamp};

/// Each field was read before the primary was called, so the state is at least that recent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Evidence {
    /// When the latest refresh began, and the gate's counter then.
    pub pulled: Tick,
    pub revision: u64,
    /// When the latest confirmed refresh began, in ticks and in nanoseconds on the clock.
    pub confirmed: Tick,
    pub confirmed_at: u64,
}

/// While a view is held, its rows stay as they are. Their payloads may be replaced.
pub(crate) struct View {
    pub table: Arc<Table>,
    pub horizon: Serial,
    pub scope: Scope,
    /// The latest values, until they have all reached the payload store.
    pub arrivals: Weak<Arrivals>,
    pub evidence: Evidence,
    pub pending: foldhash::HashSet<Bytes>,
    /// `None` until the first snapshot.
    pub cursor: Option<Cursor>,
    pub ownership: Ownership,
    pub batches: Batches,
    pub rows: usize,
    pub row_bytes: usize,
}

impl View {
    /// A view that no read accepts, as it was never confirmed.
    pub(super) fn unloaded(replica: &Replica) -> Self {
        Self {
            table: replica.rows.table().clone(),
            horizon: replica.horizon,
            scope: replica.scope,
            arrivals: Weak::new(),
            evidence: Evidence::default(),
            pending: Default::default(),
            cursor: None,
            ownership: Ownership::default(),
            batches: Batches::default(),
            rows: replica.rows.len(),
            row_bytes: replica.rows.bytes(),
        }
    }

    #[inline]
    pub(crate) fn row(&self, key: &[u8]) -> Option<Meta> {
        self.table.find(key, self.horizon)
    }

    #[inline]
    pub(crate) fn is_pending(&self, key: &[u8]) -> bool {
        !self.pending.is_empty() && self.pending.contains(key)
    }

    /// The payload of exactly this version of the row, if it is resident.
    #[inline]
    pub(crate) fn payload<S: Payloads, T: Take<S>>(
        &self,
        key: &[u8],
        row: Meta,
        store: &S,
        take: &mut T,
    ) -> Option<T::Output> {
        if let Some(arrivals) = self.arrivals.upgrade()
            && let Some(value) = arrivals.value(row.serial)
        {
            return take.bytes(value);
        }
        self.scope.name(key, |name| take.stored(store, name, |tag| tag.serial == row.serial))
    }

    pub(crate) fn version(&self, key: &[u8]) -> Version {
        let timestamp = self.row(key).map(|row| row.timestamp);
        Version { cursor: self.cursor, timestamp, pending: self.is_pending(key) }
    }
}

/// Which write of a key a view holds.
#[derive(Clone, Copy)]
pub(crate) struct Version {
    cursor: Option<Cursor>,
    timestamp: Option<Timestamp>,
    pending: bool,
}

impl Version {
    /// Whether the primary's reply is of that same write.
    pub(crate) fn matches(&self, reply: &Reply) -> bool {
        let Some(cursor) = self.cursor else { return false };
        match (&reply.row, self.timestamp) {
            (Some(row), Some(held)) => cursor.epoch == reply.cursor.epoch && row.timestamp == held,
            // Absence has no timestamp: the key may have come and gone, unless nothing happened.
            (None, None) => cursor == reply.cursor && !self.pending,
            _ => false,
        }
    }
}
