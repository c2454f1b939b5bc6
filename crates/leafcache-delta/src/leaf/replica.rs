//! One generation of a leaf's rows, and the upkeep of their payloads.

use std::sync::Arc;

use bytes::Bytes;

use crate::payloads::{Names, Scope, Serial};
use crate::rows::{Location, Meta, Rows, WARMED};
use crate::rules::Rule;
use crate::{Change, Error, Ownership, Payloads};

pub(super) struct Replica {
    pub rows: Rows,
    pub scope: Scope,
    /// Above the serial of every row.
    pub horizon: Serial,
    /// What the rows have been pruned to.
    ownership: Ownership,
}

/// Changes that are in the rows, and on their way to the payload store.
pub(crate) struct Arrivals {
    first: Serial,
    changes: Vec<Change>,
}

impl Arrivals {
    pub(super) fn value(&self, serial: Serial) -> Option<&Bytes> {
        let change = self.changes.get(serial.0.checked_sub(self.first.0)? as usize)?;
        change.row.as_ref()?.value.as_ref()
    }
}

/// What is left to do after a merge.
pub(super) struct Merged {
    pub arrivals: Arc<Arrivals>,
    /// Versions that only earlier readers can reach; `None` if the rows have been rebuilt, which
    /// voids all earlier locations.
    pub replaced: Option<Vec<Location>>,
    /// The rows as they were before pruning.
    unpruned: Option<Rows>,
}

impl Replica {
    pub(super) fn new(scope: Scope, ownership: Ownership) -> Self {
        Self { rows: Rows::with_capacity(0), scope, horizon: Serial(0), ownership }
    }

    /// An empty one, to take the place of this.
    pub(super) fn successor(&self, ownership: Ownership) -> Self {
        Self::new(self.scope.successor(), ownership)
    }

    fn keeps(&self, key: &[u8]) -> bool {
        self.ownership.owns(key) || Rule::Prune.is_removed()
    }

    /// Changes the rows, which readers do not see until they are given the new horizon.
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

        let first = if changes.is_empty() { self.horizon } else { Serial::reserve(changes.len()) };
        let mut replaced = Vec::new();
        for (index, change) in changes.iter().enumerate() {
            if index % WARMED == 0 {
                let next = changes[index..].iter().take(WARMED);
                self.rows.table().warm(next.map(|change| &change.key[..]));
            }
            let meta = Meta::new(change.row.as_ref(), first.plus(index));
            replaced.extend(self.rows.put(&change.key, meta));
        }
        self.horizon = first.plus(changes.len());

        let arrivals = Arc::new(Arrivals { first, changes });
        if !reshaped && !self.rows.is_wasteful() {
            return Ok(Merged { arrivals, replaced: Some(replaced), unpruned: None });
        }
        let rebuilt = self.rows.rebuilt(|key| !reshaped || self.keeps(key));
        let unpruned = Some(std::mem::replace(&mut self.rows, rebuilt)).filter(|_| reshaped);
        Ok(Merged { arrivals, replaced: None, unpruned })
    }

    /// Brings the payloads into line with the rows.
    pub(super) fn install(&self, merged: Merged, payloads: &impl Payloads) {
        let Arrivals { first, changes } = &*merged.arrivals;
        for (batch, changes) in changes.chunks(WARMED).enumerate() {
            let mut names = Names::with_capacity(changes.len());
            changes.iter().for_each(|change| names.push(self.scope, &change.key));
            let names = names.list();
            payloads.prefetch(&names);
            for (index, (Change { row, .. }, name)) in changes.iter().zip(names).enumerate() {
                let tag = Meta::new(row.as_ref(), first.plus(batch * WARMED + index)).tag();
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
        self.remove_payloads(&self.rows, |_| !Rule::FreePayloads.is_removed(), payloads);
    }

    fn remove_payloads(&self, of: &Rows, chosen: impl Fn(&[u8]) -> bool, payloads: &impl Payloads) {
        of.for_each(|key, _| {
            if chosen(key) {
                self.scope.name(key, |name| payloads.remove(name));
            }
        });
    }
}
