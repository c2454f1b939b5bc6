//! Reading one key through the mirror.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Core;
use super::router::Call;
use super::stats::Event;
use crate::clock::unix_nanos;
use crate::flight::Merging;
use crate::leaf::{Demand, Leaf, Need, Tick, View};
use crate::rules::Rule;
use crate::{Cursor, Error, Fault, PayloadId, Payloads};

/// What a fresh view says of a key.
pub(super) enum Verdict<R> {
    Present(R),
    Absent,
    /// Only the primary can answer. With a cursor, because the payload has been evicted.
    Delegate(Option<Cursor>),
    NotOwned,
}

/// Why a read cannot be answered at once.
pub(super) enum Detour<S: Payloads> {
    Route,
    Refresh(Arc<Leaf<S>>, Need),
    Delegate(Option<Cursor>),
    NotOwned,
    Optimistic,
}

/// A value that was present.
pub(super) enum Found<R> {
    Resident(R),
    Fetched(Bytes),
}

impl<S: Payloads> Core<S> {
    /// `take` gets the payload, if it is resident.
    #[inline]
    pub(super) fn judge<R>(
        &self,
        view: &View,
        key: &[u8],
        take: impl FnOnce(PayloadId) -> Option<R>,
    ) -> Verdict<R> {
        let row = view.row(key);
        // A view has rows only for keys that it owns, so hits need not check.
        if row.is_none() && !view.ownership.owns(key) && !Rule::RefuseUnowned.is_removed() {
            return Verdict::NotOwned;
        }
        if view.is_pending(key) || row.is_some_and(|row| row.migrated) {
            return Verdict::Delegate(None);
        }
        let expired = |expires| expires <= unix_nanos(self.context.clock.wall());
        let live = row.filter(|row| !row.expires.is_some_and(expired));
        match live.and_then(|row| row.payload()).map(take) {
            Some(Some(value)) => Verdict::Present(value),
            Some(None) if !Rule::DelegateEvicted.is_removed() => Verdict::Delegate(view.cursor),
            _ => Verdict::Absent,
        }
    }

    /// The whole of a read that needs nothing from the primary.
    #[inline]
    pub(super) fn read_now<R>(
        &self,
        key: &[u8],
        window: Duration,
        take: impl FnOnce(PayloadId) -> Option<R>,
    ) -> Result<Option<R>, Detour<S>> {
        self.attempt(key, Demand { began: Tick::NEVER, window }, take)
    }

    #[inline]
    fn attempt<R>(
        &self,
        key: &[u8],
        demand: Demand,
        take: impl FnOnce(PayloadId) -> Option<R>,
    ) -> Result<Option<R>, Detour<S>> {
        let routing = self.routing.load();
        let Some(routing) = &*routing else { return Err(Detour::Route) };
        let leaf = routing.leaf_of(key);
        let view = leaf.view.load();
        let Some(routed) = routing.since() else { return Err(Detour::Route) };
        if let Some(need) = leaf.need(&view, demand, routed) {
            return Err(Detour::Refresh(leaf.clone(), need));
        }
        let (event, value) = match self.judge(&view, key, take) {
            Verdict::Present(value) => (Event::Hit, Some(value)),
            Verdict::Absent => (Event::Miss, None),
            Verdict::Delegate(at) => return Err(Detour::Delegate(at)),
            Verdict::NotOwned => return Err(Detour::NotOwned),
        };
        self.count(event, 1);
        Ok(value)
    }

    /// The rest of a read that met `detour`.
    pub(super) async fn read_later<R>(
        self: &Arc<Self>,
        key: &[u8],
        window: Duration,
        mut detour: Detour<S>,
        mut take: impl FnMut(PayloadId) -> Option<R>,
    ) -> Result<Option<Found<R>>, Error> {
        let mut call = Call::begin(self, window);
        loop {
            if matches!(detour, Detour::Refresh(..)) && Merging::on_this_thread() {
                detour = Detour::Delegate(None);
            }
            let step = match detour {
                Detour::Route => self.routing().await.map(drop),
                Detour::Refresh(leaf, need) => leaf.refresh(need).await,
                Detour::NotOwned => Err(Fault::StaleRoute),
                Detour::Delegate(at) => match self.ask_one(key, at).await {
                    Ok(reply) => {
                        self.counters.add(Event::Delegated, 1);
                        self.counters.add(Event::Miss, at.is_some().into());
                        return Ok(self.value_of(&reply).cloned().map(Found::Fetched));
                    }
                    Err(fault) => Err(fault),
                },
                Detour::Optimistic => match self.read_optimistically(key).await {
                    Ok(Some(reply)) => {
                        return Ok(self.value_of(&reply).cloned().map(Found::Fetched));
                    }
                    unvalidated => unvalidated.map(drop),
                },
            };
            if let Err(fault) = step {
                call.recover(fault).await?;
            }
            detour = match self.attempt(key, call.demand, &mut take) {
                Ok(value) => return Ok(value.map(Found::Resident)),
                Err(detour) => detour,
            };
        }
    }
}
