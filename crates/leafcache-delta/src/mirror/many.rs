//! Reading several keys without showing half of an atomic batch.
//!
//! One view never does. Views of several leaves do not if none has applied a batch that another
//! has yet to hear of. Replies from the primary can join them if they are of the very versions
//! that the views hold. When all that fails, the primary reads every key in one call.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::Core;
use super::point::Verdict;
use super::router::{Call, Routing};
use super::stats::Event;
use crate::flight::Merging;
use crate::leaf::{Demand, Leaf, Need, Version};
use crate::payloads::Owned;
use crate::rules::Rule;
use crate::{Cursor, Error, Fault, Payloads};

type Values<S> = Vec<Option<<S as Payloads>::Value>>;
type Refreshes<S> = Vec<(Arc<Leaf<S>>, Need)>;

/// How often leaves are refreshed to catch up with each other before the primary is asked instead.
const CATCH_UP_ROUNDS: usize = 2;

enum Survey<S: Payloads> {
    Unrouted,
    Stale(Refreshes<S>),
    /// These leaves may lack their part of a batch that another shows. With none, a refresh
    /// replaced a payload before it could be read.
    Behind(Refreshes<S>),
    Read(Values<S>, Vec<Gap>),
}

/// A key that the views leave to the primary.
struct Gap {
    index: usize,
    at: Option<Cursor>,
    version: Version,
}

impl<S: Payloads> Core<S> {
    pub(super) async fn read_many(
        self: &Arc<Self>,
        keys: &[&[u8]],
        window: Duration,
    ) -> Result<Values<S>, Error> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut call = Call::begin(self, window);
        loop {
            match self.try_read_many(keys, call.demand).await {
                Ok(values) => return Ok(values),
                Err(fault) => call.recover(fault).await?,
            }
        }
    }

    /// Brings every leaf up to now.
    pub(super) async fn refresh_all(self: &Arc<Self>) -> Result<(), Error> {
        let mut call = Call::begin(self, Duration::ZERO);
        loop {
            match self.try_refresh_all(call.demand).await {
                Ok(()) => return Ok(()),
                Err(fault) => call.recover(fault).await?,
            }
        }
    }

    async fn try_refresh_all(self: &Arc<Self>, demand: Demand) -> Result<(), Fault> {
        loop {
            let routing = self.routing().await?;
            let Some(routed) = routing.directory.since() else { continue };
            let need = |leaf: &Arc<Leaf<S>>| {
                leaf.need(&leaf.view.load(), None, demand, routed).map(|need| (leaf.clone(), need))
            };
            let stale: Refreshes<S> = routing.leaves.iter().filter_map(need).collect();
            if stale.is_empty() {
                // A leaf that has split or lost slots has handed keys to one that may be unknown.
                let covered = |(position, leaf): (usize, &Arc<Leaf<S>>)| {
                    routing.directory.routes.is_covered(position, &leaf.view.load().ownership)
                };
                let complete = routing.leaves.iter().enumerate().all(covered);
                return if complete { Ok(()) } else { Err(Fault::StaleRoute) };
            }
            refresh(stale).await?;
        }
    }

    async fn try_read_many(
        self: &Arc<Self>,
        keys: &[&[u8]],
        demand: Demand,
    ) -> Result<Values<S>, Fault> {
        let mut rounds = 0;
        loop {
            let survey = match &*self.routing.load() {
                Some(routing) => self.survey(routing, keys, demand)?,
                None => Survey::Unrouted,
            };
            match survey {
                Survey::Unrouted => drop(self.routing().await?),
                Survey::Stale(_) | Survey::Behind(_) if Merging::on_this_thread() => break,
                Survey::Stale(leaves) => refresh(leaves).await?,
                Survey::Behind(_) if rounds == CATCH_UP_ROUNDS => break,
                Survey::Behind(leaves) => {
                    rounds += 1;
                    refresh(leaves).await?;
                }
                Survey::Read(values, gaps) => match self.fill(keys, values, gaps).await? {
                    Some(values) => return Ok(values),
                    None => break,
                },
            }
        }
        let replies = self.ask(&Vec::from_iter(keys.iter().map(|&key| (key, None)))).await?;
        self.count(Event::Delegated, keys.len());
        Ok(replies.iter().map(|reply| self.take_from(reply, &mut Owned)).collect())
    }

    fn survey(
        &self,
        routing: &Routing<S>,
        keys: &[&[u8]],
        demand: Demand,
    ) -> Result<Survey<S>, Fault> {
        self.take_seat(&routing.directory);
        let positions: Vec<_> =
            keys.iter().map(|key| routing.directory.routes.position(key)).collect();
        let mut distinct = positions.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let leaves = distinct.iter().map(|&position| &routing.leaves[position]);
        let views: Vec<_> = leaves.map(|leaf| (leaf, leaf.view.load())).collect();
        let Some(routed) = routing.directory.since() else { return Ok(Survey::Unrouted) };

        let stale = views.iter().filter_map(|&(leaf, ref view)| {
            leaf.need(view, None, demand, routed).map(|need| (leaf.clone(), need))
        });
        let stale: Refreshes<S> = stale.collect();
        if !stale.is_empty() {
            return Ok(Survey::Stale(stale));
        }
        let applied = views.iter().map(|(_, view)| view.batches.applied).max().unwrap_or(0);
        let behind = views.iter().filter(|(_, view)| view.batches.committed < applied);
        let behind: Refreshes<S> =
            behind.map(|&(leaf, ref view)| (leaf.clone(), Need::confirmed_after(view))).collect();
        if !behind.is_empty() {
            return Ok(Survey::Behind(behind));
        }

        let mut values = Vec::with_capacity(keys.len());
        let mut gaps = Vec::new();
        for (index, (key, position)) in keys.iter().zip(positions).enumerate() {
            let (leaf, view) = &views[distinct.partition_point(|&other| other < position)];
            values.push(match self.judge(view, key, &mut Owned) {
                Verdict::Present(value) => Some(value),
                Verdict::Absent => None,
                Verdict::NotOwned => return Err(Fault::StaleRoute),
                Verdict::Delegate(Some(_)) if leaf.has_left(view) => {
                    return Ok(Survey::Behind(Vec::new()));
                }
                Verdict::Delegate(at) => {
                    gaps.push(Gap { index, at, version: view.version(key) });
                    None
                }
            });
        }
        Ok(Survey::Read(values, gaps))
    }

    /// Completes `values` from the primary, unless its answers do not belong with the rest.
    async fn fill(
        self: &Arc<Self>,
        keys: &[&[u8]],
        mut values: Values<S>,
        gaps: Vec<Gap>,
    ) -> Result<Option<Values<S>>, Fault> {
        let hits = values.iter().flatten().count();
        if !gaps.is_empty() {
            let asked = Vec::from_iter(gaps.iter().map(|gap| (keys[gap.index], gap.at)));
            for (gap, reply) in gaps.iter().zip(self.ask(&asked).await?) {
                if !gap.version.matches(&reply) && !Rule::RereadMixedAnswers.is_removed() {
                    return Ok(None);
                }
                values[gap.index] = self.take_from(&reply, &mut Owned);
            }
            self.count(Event::Delegated, gaps.len());
        }
        self.count(Event::Hit, hits);
        self.count(Event::Miss, keys.len() - gaps.len() - hits);
        Ok(Some(values))
    }
}

async fn refresh<S: Payloads>(leaves: Refreshes<S>) -> Result<(), Fault> {
    let calls = leaves.into_iter().map(|(leaf, need)| async move { leaf.refresh(need).await });
    try_join_all(calls.collect::<Vec<_>>()).await.map(drop)
}
