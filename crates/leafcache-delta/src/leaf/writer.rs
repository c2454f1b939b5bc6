//! Turning deltas into views, and releasing what they replace.

use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::replica::{Merged, Replica};
use super::{Freshness, Published, Tick, View};
use crate::context::Context;
use crate::rows::Location;
use crate::{Change, Cursor, Delta, Error, Gate, Ownership, Payloads, Pull};

/// A refresh that has more pages to come. It survives the cancellation of its readers, so that
/// impatient callers still get a long snapshot done between them.
struct Partial {
    start: RefreshStart,
    cursor: Cursor,
    resume: Bytes,
    pages: Pages,
}

enum Pages {
    /// Merged page by page, out of readers' sight, so that values need not be held twice.
    Snapshot(Box<Replica>),
    Changes(Vec<Change>),
}

/// The beginning of a refresh.
#[derive(Clone, Copy)]
pub(super) struct RefreshStart {
    pub freshness: Freshness,
    pub confirm: bool,
}

pub(super) struct Writer {
    published: Arc<Published>,
    current: Replica,
    /// `None` unless the rows and their payloads are complete.
    cursor: Option<Cursor>,
    partial: Option<Partial>,
    /// Replaced views, oldest first, with the versions of rows that went out of date with them.
    /// An entry waits for its own view and all earlier ones.
    retired: VecDeque<(Weak<View>, Vec<Location>)>,
}

impl Writer {
    pub(super) fn new(gate: Gate, context: &Context<impl Payloads>) -> Self {
        let Context { id, limits, peers, .. } = context;
        let current = Replica::new(id.new_prefix(), Ownership::default(), *limits, peers.clone());
        let published = Arc::new(Published::new(gate, View::unloaded(&current)));
        Self { published, current, cursor: None, partial: None, retired: VecDeque::new() }
    }

    pub(super) fn published(&self) -> &Arc<Published> {
        &self.published
    }

    pub(super) fn is_loading_snapshot(&self) -> bool {
        matches!(self.partial, Some(Partial { pages: Pages::Snapshot(_), .. }))
    }

    /// The next request: for the next page if a refresh is under way, else for a new refresh.
    pub(super) fn next_pull(&self, new_start: RefreshStart) -> (Pull, RefreshStart) {
        let (since, resume, start) = match &self.partial {
            Some(partial) => (Some(partial.cursor), Some(partial.resume.clone()), partial.start),
            None => {
                let confirm = new_start.confirm || self.cursor.is_none();
                (self.cursor, None, RefreshStart { confirm, ..new_start })
            }
        };
        (Pull { since, resume, confirm: start.confirm }, start)
    }

    /// Takes one page. Returns whether it was the last, and so has been published.
    pub(super) fn receive(
        &mut self,
        mut delta: Delta,
        start: RefreshStart,
        context: &Context<impl Payloads>,
    ) -> Result<bool, Error> {
        let payloads = &context.payloads;
        let pages = self.add_page(&mut delta, payloads)?;
        if let Some(resume) = delta.resume {
            self.partial = Some(Partial { start, cursor: delta.cursor, resume, pages });
            return Ok(false);
        }

        let (mut merged, old) = match pages {
            Pages::Snapshot(new) => (None, Some(std::mem::replace(&mut self.current, *new))),
            Pages::Changes(changes) => (Some(self.current.merge(changes, &delta.ownership)?), None),
        };
        let view = Arc::new(self.next_view(delta, start, merged.as_ref(), context.take_tick()));
        let replaced = merged.as_mut().and_then(|merged| merged.replaced.take());
        let changes = merged.as_ref().map(|merged| &merged.pending_payloads.changes[..]);
        let retired = Arc::downgrade(&context.inboxes.publish(&self.published, &view, changes));
        self.retire(retired, replaced);
        // Should the store panic, the stamp stays invalid and the next refresh is a snapshot.
        self.cursor = None;
        merged.into_iter().for_each(|merged| self.current.install(merged, payloads));
        self.cursor = view.cursor;
        self.published.stamp(&view);
        old.into_iter().for_each(|old| old.release(payloads));
        Ok(true)
    }

    /// The view of the current rows, once `delta` has ended a refresh. There is no `merged` if that
    /// was a snapshot.
    fn next_view(
        &self,
        delta: Delta,
        start: RefreshStart,
        merged: Option<&Merged>,
        now: Tick,
    ) -> View {
        let old = self.published.view();
        let mut freshness = start.freshness;
        if !start.confirm {
            freshness.confirmed = old.freshness.confirmed;
            freshness.confirmed_at = old.freshness.confirmed_at;
        }
        let pending = delta.pending.into_iter().collect();
        let is_unchanged = merged.is_some_and(|merged| merged.pending_payloads.changes.is_empty())
            && (old.cursor, &old.ownership) == (Some(delta.cursor), &delta.ownership)
            && old.pending == pending;
        View {
            freshness,
            changed: if is_unchanged { old.changed } else { now },
            pending_payloads: merged
                .map(|it| Arc::downgrade(&it.pending_payloads))
                .unwrap_or_default(),
            pending,
            cursor: Some(delta.cursor),
            ownership: delta.ownership,
            batches: delta.batches,
            ..View::unloaded(&self.current)
        }
    }

    fn add_page(&mut self, delta: &mut Delta, payloads: &impl Payloads) -> Result<Pages, Error> {
        let changes = std::mem::take(&mut delta.changes);
        if delta.snapshot {
            self.abandon(payloads);
        }
        let mut replica = match self.partial.take().map(|partial| partial.pages) {
            Some(Pages::Snapshot(replica)) => replica,
            Some(Pages::Changes(mut earlier)) => {
                earlier.extend(changes);
                return Ok(Pages::Changes(earlier));
            }
            None if delta.snapshot => Box::new(self.current.successor(delta.ownership.clone())),
            None if self.cursor.is_some() => return Ok(Pages::Changes(changes)),
            None => return Err(Error::Protocol("a pull without a cursor must get a snapshot")),
        };
        if delta.snapshot && delta.resume.is_some() {
            replica.rows.expect(delta.estimated_rows);
        }
        match replica.merge(changes, &delta.ownership) {
            Ok(mut merged) => {
                if delta.resume.is_none() {
                    replica.rows.fit();
                }
                replica.rows.recycle(merged.replaced.take().unwrap_or_default());
                replica.install(merged, payloads);
                Ok(Pages::Snapshot(replica))
            }
            Err(error) => {
                replica.release(payloads);
                Err(error)
            }
        }
    }

    /// Drops the pages of an unfinished refresh.
    pub(super) fn abandon(&mut self, payloads: &impl Payloads) {
        if let Some(Partial { pages: Pages::Snapshot(replica), .. }) = self.partial.take() {
            replica.release(payloads);
        }
    }

    /// Drops the published rows, so that the next refresh is a snapshot.
    pub(super) fn unload(&mut self, context: &Context<impl Payloads>) {
        if self.published.view().cursor.is_some() {
            self.cursor = None;
            let empty = self.current.successor(Ownership::default());
            let old = std::mem::replace(&mut self.current, empty);
            context.inboxes.publish(
                &self.published,
                &Arc::new(View::unloaded(&self.current)),
                None,
            );
            self.retired.clear();
            old.release(&context.payloads);
        }
    }

    /// Recycles the `replaced` records once no reader holds `old` or an earlier view. `None` means
    /// that the new view shares no records with those.
    ///
    /// By the time a view has been swapped out, each of its readers is counted in its `Arc`.
    fn retire(&mut self, old: Weak<View>, replaced: Option<Vec<Location>>) {
        match (replaced, self.retired.back_mut()) {
            (None, _) => self.retired.clear(),
            // Keeps the queue as short as the list of slow readers.
            (Some(replaced), Some((_, last))) if old.strong_count() == 0 => last.extend(replaced),
            (Some(replaced), _) => self.retired.push_back((old, replaced)),
        }
        while let Some((_, unreachable)) = self.retired.pop_front_if(|it| it.0.strong_count() == 0)
        {
            // Pairs with the release by which each reader dropped its count of the view.
            fence(Ordering::Acquire);
            self.current.rows.recycle(unreachable);
        }
    }
}
