//! Turning deltas into views, and releasing what they replace.

use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use bytes::Bytes;

use super::view::{Evidence, View};
use crate::rows::{Garbage, Meta, Rows};
use crate::rules::Rule;
use crate::{Change, Cursor, Delta, Error, Ownership, PayloadId, Payloads, Pull};

/// Rows, with the ownership that they have been pruned to.
struct Replica {
    rows: Rows,
    ownership: Ownership,
    /// Above the id of every row.
    horizon: PayloadId,
}

/// A refresh that has more pages to come. It survives the cancellation of its readers, so that
/// impatient callers still get a long snapshot done between them.
struct Partial {
    attempt: Attempt,
    cursor: Cursor,
    resume: Bytes,
    pages: Pages,
}

enum Pages {
    /// Merged page by page, out of readers' sight, so that values need not be held twice.
    Snapshot(Replica),
    Changes(Vec<Change>),
}

/// The beginning of a refresh.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub evidence: Evidence,
    pub confirm: bool,
}

/// What became obsolete when `view` was replaced.
struct Retired {
    view: Weak<View>,
    garbage: Garbage,
    replicas: Vec<Replica>,
}

pub(super) struct Writer {
    current: Replica,
    cursor: Option<Cursor>,
    partial: Option<Partial>,
    /// Oldest first. An entry waits for its own view and all earlier ones.
    retired: VecDeque<Retired>,
}

impl Replica {
    fn new() -> Self {
        Self {
            rows: Rows::with_capacity(0),
            ownership: Ownership::default(),
            horizon: PayloadId(0),
        }
    }

    /// Returns whether the rows were rebuilt, which voids all earlier locations.
    fn merge(
        &mut self,
        mut changes: Vec<Change>,
        ownership: &Ownership,
        payloads: &impl Payloads,
        garbage: &mut Garbage,
    ) -> Result<bool, Error> {
        let owns = |key: &[u8]| ownership.owns(key) || Rule::Prune.is_removed();
        changes.retain(|change| owns(&change.key));
        self.rows.admit(changes.iter().map(|change| &change.key[..]))?;
        if !changes.is_empty() {
            // Payloads go first: the store is foreign code, and may panic.
            let first = PayloadId::reserve(changes.len());
            for (index, change) in changes.iter().enumerate() {
                if let Some(value) = change.row.as_ref().and_then(|row| row.value.as_ref()) {
                    payloads.insert(first.plus(index), value);
                }
            }
            for (index, change) in changes.iter().enumerate() {
                let meta = Meta::new(change.row.as_ref(), first.plus(index));
                self.rows.put(&change.key, meta, garbage);
            }
            self.horizon = first.plus(changes.len());
        }

        let reshaped = self.ownership != *ownership;
        let rebuild = reshaped || self.rows.is_wasteful();
        if rebuild {
            self.rows = self.rows.rebuilt(|key| !reshaped || owns(key), &mut garbage.payloads);
            self.ownership = ownership.clone();
            garbage.records.clear();
        }
        Ok(rebuild)
    }

    fn release(self, payloads: &impl Payloads) {
        self.rows.payloads().for_each(|id| payloads.remove(id));
    }
}

impl Writer {
    pub(super) fn new() -> (Self, View) {
        let current = Replica::new();
        let view = View::unloaded(current.rows.table().clone());
        (Self { current, cursor: None, partial: None, retired: VecDeque::new() }, view)
    }

    pub(super) fn is_loading_snapshot(&self) -> bool {
        matches!(self.partial, Some(Partial { pages: Pages::Snapshot(_), .. }))
    }

    /// The next request: of the refresh that is under way if there is one, else of `fresh`.
    pub(super) fn next_pull(&self, fresh: Attempt) -> (Pull, Attempt) {
        let (since, resume, attempt) = match &self.partial {
            Some(partial) => (Some(partial.cursor), Some(partial.resume.clone()), partial.attempt),
            None => {
                let confirm = fresh.confirm || self.cursor.is_none();
                (self.cursor, None, Attempt { confirm, ..fresh })
            }
        };
        (Pull { since, resume, confirm: attempt.confirm }, attempt)
    }

    /// Takes one page. Returns whether it was the last, and so has been published.
    pub(super) fn receive(
        &mut self,
        mut delta: Delta,
        attempt: Attempt,
        published: &ArcSwap<View>,
        payloads: &impl Payloads,
    ) -> Result<bool, Error> {
        let changes = std::mem::take(&mut delta.changes);
        let mut pages = if delta.snapshot {
            self.abandon(payloads);
            Pages::Snapshot(Replica { ownership: delta.ownership.clone(), ..Replica::new() })
        } else if let Some(partial) = self.partial.take() {
            partial.pages
        } else if self.cursor.is_some() {
            Pages::Changes(Vec::new())
        } else {
            return Err(Error::Protocol("a pull without a cursor must get a snapshot"));
        };

        let mut garbage = Garbage::default();
        match &mut pages {
            Pages::Changes(earlier) if earlier.is_empty() => *earlier = changes,
            Pages::Changes(earlier) => earlier.extend(changes),
            Pages::Snapshot(replica) => {
                if let Err(error) = replica.merge(changes, &delta.ownership, payloads, &mut garbage)
                {
                    std::mem::replace(replica, Replica::new()).release(payloads);
                    return Err(error);
                }
                replica.rows.recycle(garbage.records.drain(..));
                garbage.payloads.drain(..).for_each(|id| payloads.remove(id));
            }
        }
        if let Some(resume) = delta.resume {
            self.partial = Some(Partial { attempt, cursor: delta.cursor, resume, pages });
            return Ok(false);
        }

        let mut replaced = None;
        match pages {
            Pages::Snapshot(replica) => replaced = Some(self.replace(replica)),
            Pages::Changes(changes) => {
                if self.current.merge(changes, &delta.ownership, payloads, &mut garbage)? {
                    self.forget_locations();
                }
            }
        }
        let mut evidence = attempt.evidence;
        if !attempt.confirm {
            let Evidence { confirmed, confirmed_at, .. } = published.load().evidence;
            evidence = Evidence { confirmed, confirmed_at, ..evidence };
        }
        self.cursor = Some(delta.cursor);
        let view = View {
            table: self.current.rows.table().clone(),
            horizon: self.current.horizon,
            evidence,
            pending: delta.pending.into_iter().collect(),
            cursor: self.cursor,
            ownership: delta.ownership,
            batches: delta.batches,
            rows: self.current.rows.len(),
            row_bytes: self.current.rows.bytes(),
        };
        self.publish(view, garbage, replaced, published, payloads);
        Ok(true)
    }

    /// Drops the pages of an unfinished refresh.
    pub(super) fn abandon(&mut self, payloads: &impl Payloads) {
        if let Some(Partial { pages: Pages::Snapshot(replica), .. }) = self.partial.take() {
            replica.release(payloads);
        }
    }

    /// Drops the published rows, so that the next refresh is a snapshot.
    pub(super) fn unload(&mut self, published: &ArcSwap<View>, payloads: &impl Payloads) {
        if self.cursor.take().is_some() {
            let replaced = self.replace(Replica::new());
            let view = View::unloaded(self.current.rows.table().clone());
            self.publish(view, Garbage::default(), Some(replaced), published, payloads);
        }
        self.collect(payloads);
    }

    fn replace(&mut self, replica: Replica) -> Replica {
        self.forget_locations();
        std::mem::replace(&mut self.current, replica)
    }

    fn forget_locations(&mut self) {
        self.retired.iter_mut().for_each(|retired| retired.garbage.records = Vec::new());
    }

    fn publish(
        &mut self,
        view: View,
        garbage: Garbage,
        replaced: Option<Replica>,
        published: &ArcSwap<View>,
        payloads: &impl Payloads,
    ) {
        // By the time `swap` returns, every reader of the old view is counted in its `Arc`.
        let view = Arc::downgrade(&published.swap(Arc::new(view)));
        match self.retired.back_mut() {
            // Keeps the queue as short as the list of slow readers.
            Some(last) if view.strong_count() == 0 => {
                last.garbage.records.extend(garbage.records);
                last.garbage.payloads.extend(garbage.payloads);
                last.replicas.extend(replaced);
            }
            _ => self.retired.push_back(Retired {
                view,
                garbage,
                replicas: Vec::from_iter(replaced),
            }),
        }
        self.collect(payloads);
    }

    /// Releases whatever no reader can reach any more.
    pub(super) fn collect(&mut self, payloads: &impl Payloads) {
        while let Some(retired) = self.retired.pop_front_if(|it| it.view.strong_count() == 0) {
            // Pairs with the release by which each reader dropped its count of the view.
            fence(Ordering::Acquire);
            self.current.rows.recycle(retired.garbage.records);
            if !Rule::FreePayloads.is_removed() {
                retired.garbage.payloads.into_iter().for_each(|id| payloads.remove(id));
            }
            retired.replicas.into_iter().for_each(|replica| replica.release(payloads));
        }
    }
}
