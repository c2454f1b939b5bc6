//! Reading one key through the mirror.

use std::sync::Arc;
use std::time::Duration;

use super::Core;
use super::router::Call;
use super::stats::Event;
use crate::flight::Merging;
use crate::leaf::{Demand, Leaf, Need, Tick, View};
use crate::payloads::Take;
use crate::rows::State;
use crate::rules::Rule;
use crate::{Cursor, Error, Fault, Payloads, Reply};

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
    /// There are no routes yet, or they or the view changed under the read: look again.
    Route,
    Refresh(Arc<Leaf<S>>, Need),
    Delegate(Option<Cursor>),
    NotOwned,
    Optimistic,
}

impl<S: Payloads> Core<S> {
    #[inline]
    pub(super) fn judge<T: Take<S>>(
        &self,
        view: &View,
        key: &[u8],
        take: &mut T,
    ) -> Verdict<T::Output> {
        let row = view.row(key);
        // A view has rows only for keys that it owns, so hits need not check.
        if row.is_none() && !view.ownership.owns(key) && !Rule::RefuseUnowned.is_removed() {
            return Verdict::NotOwned;
        }
        if view.is_pending(key) || row.is_some_and(|row| row.migrated) {
            return Verdict::Delegate(None);
        }
        let Some(row) = row.filter(|row| row.state == State::Value && self.is_live(row.tag()))
        else {
            return Verdict::Absent;
        };
        match take
            .without_payload()
            .or_else(|| view.payload(key, row, &self.context.payloads, take))
        {
            Some(value) => Verdict::Present(value),
            None if Rule::DelegateEvicted.is_removed() => Verdict::Absent,
            None => Verdict::Delegate(view.cursor),
        }
    }

    pub(super) fn take_from<T: Take<S>>(&self, reply: &Reply, take: &mut T) -> Option<T::Output> {
        self.value_of(reply).and_then(|bytes| take.bytes(bytes))
    }

    /// A read by the rows that needs nothing from the primary.
    #[inline]
    pub(super) fn read_now<T: Take<S>>(
        &self,
        key: &[u8],
        window: Duration,
        take: &mut T,
    ) -> Result<Option<T::Output>, Detour<S>> {
        self.attempt(key, Demand { began: Tick::NEVER, window }, take)
    }

    #[inline]
    fn attempt<T: Take<S>>(
        &self,
        key: &[u8],
        demand: Demand,
        take: &mut T,
    ) -> Result<Option<T::Output>, Detour<S>> {
        let routing = self.routing.load();
        let Some(routing) = &*routing else { return Err(Detour::Route) };
        self.take_seat(&routing.directory);
        let leaf = routing.leaf_of(key);
        let view = leaf.view.load();
        let Some(routed) = routing.directory.since() else { return Err(Detour::Route) };
        if let Some(need) = leaf.need(&view, Some(key), demand, routed) {
            return Err(Detour::Refresh(leaf.clone(), need));
        }
        let (event, value) = match self.judge(&view, key, take) {
            Verdict::Present(value) => (Event::Hit, Some(value)),
            Verdict::Absent => (Event::Miss, None),
            Verdict::Delegate(Some(_)) if leaf.has_left(&view) => return Err(Detour::Route),
            Verdict::Delegate(at) => return Err(Detour::Delegate(at)),
            Verdict::NotOwned => return Err(Detour::NotOwned),
        };
        self.count(event, 1);
        Ok(value)
    }

    /// The rest of a read that met `detour`.
    pub(super) async fn read_later<T: Take<S>>(
        self: &Arc<Self>,
        key: &[u8],
        window: Duration,
        mut detour: Detour<S>,
        take: &mut T,
    ) -> Result<Option<T::Output>, Error> {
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
                        self.count(Event::Delegated, 1);
                        self.count(Event::Miss, at.is_some().into());
                        return Ok(self.take_from(&reply, take));
                    }
                    Err(fault) => Err(fault),
                },
                Detour::Optimistic => match self.read_optimistically(key).await {
                    Ok(Some(reply)) => {
                        return Ok(self.take_from(&reply, take));
                    }
                    unvalidated => unvalidated.map(drop),
                },
            };
            if let Err(fault) = step {
                call.recover(fault).await?;
            }
            detour = match self.attempt(key, call.demand, take) {
                Ok(value) => return Ok(value),
                Err(detour) => detour,
            };
        }
    }
}
