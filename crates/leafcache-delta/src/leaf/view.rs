//! What readers see of a leaf: one immutable state, and the evidence of how fresh it is.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Tick;
use crate::rows::{Meta, Table};
use crate::{Batches, Cursor, Ownership, PayloadId, Reply, Timestamp};

/// Each field was read before the primary was called, so the state is at least that recent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Evidence {
    /// When the latest refresh began, and the gate's counter then.
    pub pulled: Tick,
    pub revision: u64,
    /// When the latest confirmed refresh began, in ticks and on the clock.
    pub confirmed: Tick,
    pub confirmed_at: Duration,
}

/// While a view is held, its rows stay as they are and the mirror removes none of its payloads.
pub(crate) struct View {
    pub table: Arc<Table>,
    pub horizon: PayloadId,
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
    pub(super) fn unloaded(table: Arc<Table>) -> Self {
        Self {
            table,
            horizon: PayloadId(0),
            evidence: Evidence::default(),
            pending: Default::default(),
            cursor: None,
            ownership: Ownership::default(),
            batches: Batches::default(),
            rows: 0,
            row_bytes: 0,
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
