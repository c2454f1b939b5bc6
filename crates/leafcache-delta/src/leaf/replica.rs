//! One generation of a leaf's rows, and the upkeep of their payloads.

use std::sync::Arc;

use bytes::Bytes;

use crate::limits::Limits;
use crate::payloads::{NamePrefix, Names, RowVersion};
use crate::rows::{Location, Meta, PREFETCH_BATCH, Rows};
use crate::rules::Rule;
use crate::{Change, Error, Ownership, Payloads, PeerGroup};

pub(super) struct Replica {
    pub rows: Rows,
    pub name_prefix: NamePrefix,
    /// Above the version of every row.
    pub version_limit: RowVersion,
    /// What the rows have been pruned to.
    ownership: Ownership,
    limits: Limits,
    peers: Option<Arc<dyn PeerGroup>>,
}

/// Changes that are in the rows, and on their way to the payload store.
pub(crate) struct PendingPayloads {
    first: RowVersion,
    pub changes: Vec<Change>,
}

impl PendingPayloads {
    pub(super) fn value(&self, version: RowVersion) -> Option<&Bytes> {
        let change = self.changes.get(version.0.checked_sub(self.first.0)? as usize)?;
        change.row.as_ref()?.value.as_ref()
    }
}

/// What is left to do after a merge.
pub(super) struct Merged {
    pub pending_payloads: Arc<PendingPayloads>,
    /// Versions that only earlier readers can reach; `None` if the rows have been rebuilt, which
    /// voids all earlier locations.
    pub replaced: Option<Vec<Location>>,
    /// The rows as they were before pruning.
    unpruned: Option<Rows>,
}

impl Replica {
    pub(super) fn new(
        name_prefix: NamePrefix,
        ownership: Ownership,
        limits: Limits,
        peers: Option<Arc<dyn PeerGroup>>,
    ) -> Self {
        Self {
            rows: Rows::with_capacity(0),
            name_prefix,
            version_limit: RowVersion(0),
            ownership,
            limits,
            peers,
        }
    }

    /// An empty replica, to take the place of this one.
    pub(super) fn successor(&self, ownership: Ownership) -> Self {
        Self::new(self.name_prefix.successor(), ownership, self.limits, self.peers.clone())
    }

    fn keeps(&self, key: &[u8]) -> bool {
        Rule::Prune.requires(self.ownership.owns(key))
    }

    /// Changes the rows, which readers do not see until they are given the new version limit.
    pub(super) fn merge(
        &mut self,
        mut changes: Vec<Change>,
        ownership: &Ownership,
    ) -> Result<Merged, Error> {
        self.rows.admit(changes.iter().map(|change| &change.key[..]))?;
        let reshaped = self.ownership != *ownership;
        if reshaped {
            self.ownership = ownership.clone();
        }
        changes.retain(|change| self.keeps(&change.key));

        let first = if changes.is_empty() {
            self.version_limit
        } else {
            RowVersion::reserve(changes.len())
        };
        let mut replaced = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            if index % PREFETCH_BATCH == 0 {
                let next = changes[index..].iter().take(PREFETCH_BATCH);
                self.rows.table().prefetch(next.map(|change| &change.key[..]));
            }
            let mut meta = Meta::new(change.row.as_ref(), first.plus(index));
            if let Some(peers) = &self.peers {
                let value = change.row.as_ref().and_then(|row| row.value.as_deref());
                meta.digest = peers.record(&change.key, value).filter(|_| value.is_some());
            }
            replaced.extend(self.rows.put(&change.key, meta));
        }
        self.version_limit = first.plus(changes.len());

        let pending_payloads = Arc::new(PendingPayloads { first, changes });
        if !reshaped && !self.rows.is_wasteful(self.limits.slack_words) {
            return Ok(Merged { pending_payloads, replaced: Some(replaced), unpruned: None });
        }
        let rebuilt = self.rows.rebuilt(|key| !reshaped || self.keeps(key));
        let unpruned = Some(std::mem::replace(&mut self.rows, rebuilt)).filter(|_| reshaped);
        Ok(Merged { pending_payloads, replaced: None, unpruned })
    }

    /// Brings the payloads into line with the rows.
    pub(super) fn install(&self, merged: Merged, payloads: &impl Payloads) {
        let PendingPayloads { first, changes } = &*merged.pending_payloads;
        for (batch, changes) in changes.chunks(PREFETCH_BATCH).enumerate() {
            let mut names = Names::with_capacity(changes.len());
            changes.iter().for_each(|change| names.push(self.name_prefix, &change.key));
            let names = names.list();
            payloads.prefetch(&names);
            for (index, (Change { row, .. }, name)) in changes.iter().zip(names).enumerate() {
                let tag = Meta::new(row.as_ref(), first.plus(batch * PREFETCH_BATCH + index)).tag();
                // A migrated row is never served, so it needs no payload.
                match row.as_ref().filter(|row| !row.migrated).and_then(|row| row.value.as_ref()) {
                    Some(value) => payloads.insert(name, tag, value),
                    None => payloads.remove(name),
                }
            }
        }
        if let Some(rows) = merged.unpruned {
            self.remove_payloads(&rows, |key| !self.keeps(key), payloads);
        }
    }

    pub(super) fn release(self, payloads: &impl Payloads) {
        self.remove_payloads(&self.rows, |_| Rule::FreePayloads.applies(), payloads);
    }

    fn remove_payloads(&self, of: &Rows, chosen: impl Fn(&[u8]) -> bool, payloads: &impl Payloads) {
        let mut batch = Names::with_capacity(PREFETCH_BATCH);
        let remove = |batch: &mut Names| {
            let names = batch.list();
            payloads.prefetch(&names);
            names.into_iter().for_each(|name| payloads.remove(name));
            batch.clear();
        };
        of.for_each(|key, _| {
            if chosen(key) {
                batch.push(self.name_prefix, key);
            }
            if batch.len() == PREFETCH_BATCH {
                remove(&mut batch);
            }
        });
        remove(&mut batch);
    }
}
