//! Turning deltas into views, and releasing what they replace.

use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use bytes::Bytes;

use super::Door;
use super::replica::Replica;
use super::view::{Evidence, View};
use crate::payloads::Scope;
use crate::rows::Location;
use crate::{Change, Cursor, Delta, Error, Ownership, Payloads, Pull};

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
    Snapshot(Box<Replica>),
    Changes(Vec<Change>),
}

/// The beginning of a refresh.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub evidence: Evidence,
    pub confirm: bool,
}

/// The places that the writer shares with readers.
pub(super) struct Outlets<'a, S> {
    pub view: &'a ArcSwap<View>,
    pub door: &'a Door,
    pub payloads: &'a S,
}

pub(super) struct Writer {
    current: Replica,
    /// `None` unless the rows and their payloads are complete.
    cursor: Option<Cursor>,
    partial: Option<Partial>,
    /// Replaced views, oldest first, with the versions of rows that went out of date with them.
    /// An entry waits for its own view and all earlier ones.
    retired: VecDeque<(Weak<View>, Vec<Location>)>,
}

impl Writer {
    pub(super) fn new(scope: Scope) -> (Self, View) {
        let current = Replica::new(scope, Ownership::default());
        let view = View::unloaded(&current);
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
        outlets: &Outlets<'_, impl Payloads>,
    ) -> Result<bool, Error> {
        let pages = self.add_page(&mut delta, outlets.payloads)?;
        if let Some(resume) = delta.resume {
            self.partial = Some(Partial { attempt, cursor: delta.cursor, resume, pages });
            return Ok(false);
        }

        let (mut merged, old) = match pages {
            Pages::Snapshot(new) => (None, Some(std::mem::replace(&mut self.current, *new))),
            Pages::Changes(changes) => (Some(self.current.merge(changes, &delta.ownership)?), None),
        };
        let mut evidence = attempt.evidence;
        if !attempt.confirm {
            let Evidence { confirmed, confirmed_at, .. } = outlets.view.load().evidence;
            evidence = Evidence { confirmed, confirmed_at, ..evidence };
        }
        let view = Arc::new(View {
            evidence,
            arrivals: merged.as_ref().map(|it| Arc::downgrade(&it.arrivals)).unwrap_or_default(),
            pending: delta.pending.into_iter().collect(),
            cursor: Some(delta.cursor),
            ownership: delta.ownership,
            batches: delta.batches,
            ..View::unloaded(&self.current)
        });
        self.publish(view.clone(), merged.as_mut().and_then(|it| it.replaced.take()), outlets);
        // Should the store panic, the door stays shut and the next refresh is a snapshot.
        self.cursor = None;
        merged.into_iter().for_each(|merged| self.current.install(merged, outlets.payloads));
        self.cursor = view.cursor;
        outlets.door.open(&view);
        old.into_iter().for_each(|old| old.release(outlets.payloads));
        Ok(true)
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
        match replica.merge(changes, &delta.ownership) {
            Ok(mut merged) => {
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
    pub(super) fn unload(&mut self, outlets: &Outlets<'_, impl Payloads>) {
        if outlets.view.load().cursor.is_some() {
            self.cursor = None;
            let empty = self.current.successor(Ownership::default());
            let old = std::mem::replace(&mut self.current, empty);
            self.publish(Arc::new(View::unloaded(&self.current)), None, outlets);
            old.release(outlets.payloads);
        }
    }

    /// `replaced` is `None` if the new view shares no records with earlier ones.
    fn publish<S>(
        &mut self,
        view: Arc<View>,
        replaced: Option<Vec<Location>>,
        outlets: &Outlets<'_, S>,
    ) {
        outlets.door.shut();
        // By the time `swap` returns, every reader of the old view is counted in its `Arc`.
        let old = Arc::downgrade(&outlets.view.swap(view));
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
