//! From a key to its leaf, and what a call does when that turns out to be the wrong one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::Core;
use crate::flight::yield_now;
use crate::leaf::{Demand, Door, Leaf, Tick};
use crate::rules::Rule;
use crate::{Error, Fault, Payloads, Routes};

/// The routes in use, with a mirror for each leaf.
pub(super) struct Routing<S: Payloads> {
    pub directory: Arc<Directory>,
    pub leaves: Box<[Arc<Leaf<S>>]>,
}

/// The part of a routing that holds no rows.
pub(super) struct Directory {
    pub routes: Routes,
    pub doors: Box<[Arc<Door>]>,
    /// When these routes took over; `NEVER` before that and once they are replaced.
    ///
    /// A key may come back to a leaf whose view is still inside its window, yet older than what
    /// was read elsewhere meanwhile. So only views confirmed since this tick count.
    since: AtomicU64,
}

impl<S: Payloads> Routing<S> {
    #[inline]
    pub(super) fn leaf_of(&self, key: &[u8]) -> &Arc<Leaf<S>> {
        &self.leaves[self.directory.routes.position(key)]
    }
}

impl Directory {
    /// Call it after loading a view: that shows the routes were current when the view was.
    #[inline]
    pub(super) fn since(&self) -> Option<Tick> {
        let since = Some(Tick(self.since.load(SeqCst))).filter(|&since| since != Tick::NEVER);
        if Rule::RefreshAfterRerouting.is_removed() { Some(Tick(1)) } else { since }
    }
}

impl<S: Payloads> Core<S> {
    /// The current routes, asking for the first if need be.
    pub(super) async fn routing(self: &Arc<Self>) -> Result<Arc<Routing<S>>, Fault> {
        loop {
            match self.routing.load_full() {
                Some(routing) if routing.directory.since().is_some() => return Ok(routing),
                Some(_) => yield_now().await,
                None => self.resolve(Tick(1)).await?,
            }
        }
    }

    /// Waits for routes that were asked for at `needed` or later.
    async fn resolve(self: &Arc<Self>, needed: Tick) -> Result<(), Fault> {
        let outdated = || self.resolved.load(SeqCst) < needed.0;
        while outdated() {
            self.resolving.join(|| outdated().then(|| self.clone().fetch_routes())).await?;
        }
        Ok(())
    }

    async fn fetch_routes(self: Arc<Self>) -> Result<(), Fault> {
        let asked = self.context.take_tick();
        let routes = self.context.primary.boxed_routes().await?;
        let old = self.routing.load_full();
        if old.as_ref().is_none_or(|old| old.directory.routes != routes) {
            let known = old.iter().flat_map(|old| &old.leaves);
            let known: foldhash::HashMap<_, _> = known.map(|leaf| (leaf.id, leaf)).collect();
            let leaves = routes.leaves().iter().map(|route| match known.get(&route.id) {
                Some(&leaf) if leaf.door.gate == route.gate => leaf.clone(),
                _ => Arc::new(Leaf::new(route, self.context.clone())),
            });
            let leaves: Box<[_]> = leaves.collect();
            let doors = leaves.iter().map(|leaf| leaf.door.clone()).collect();
            let new = Arc::new(Directory { routes, doors, since: Tick::NEVER.0.into() });
            // In this order, whatever was read by the old routes is older than any view that the
            // new ones accept.
            self.routing.store(Some(Arc::new(Routing { directory: new.clone(), leaves })));
            old.iter().for_each(|old| old.directory.since.store(Tick::NEVER.0, SeqCst));
            new.since.store(self.context.next_tick().0, SeqCst);
        }
        self.resolved.store(asked.0, SeqCst);
        Ok(())
    }
}

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The state of a call that has to wait for the primary.
pub(super) struct Call<'a, S: Payloads> {
    core: &'a Arc<Core<S>>,
    pub demand: Demand,
    /// When routing was first found stale.
    stale_since: Option<Duration>,
    pause: Duration,
    met_discarded: bool,
}

impl<'a, S: Payloads> Call<'a, S> {
    pub(super) fn begin(core: &'a Arc<Core<S>>, window: Duration) -> Self {
        let demand = Demand { began: core.context.next_tick(), window };
        Self { core, demand, stale_since: None, pause: Duration::ZERO, met_discarded: false }
    }

    /// Prepares another attempt after `fault`, or gives the error with which the call ends.
    pub(super) async fn recover(&mut self, mut fault: Fault) -> Result<(), Error> {
        loop {
            match fault {
                Fault::Failed(error) => return Err(error),
                Fault::Discarded if self.met_discarded => return Err(Error::Discarded),
                Fault::Discarded => self.met_discarded = true,
                Fault::StaleRoute => self.back_off().await?,
            }
            // The routes may be right and the view that refused the key out of date, so from here
            // on the window does not count.
            let now = self.core.context.next_tick();
            self.demand = Demand { began: now, window: Duration::ZERO };
            match self.core.resolve(now).await {
                Ok(()) => return Ok(()),
                Err(next) => fault = next,
            }
        }
    }

    async fn back_off(&mut self) -> Result<(), Error> {
        let (clock, budget) = (&self.core.context.clock, self.core.settings.routing_budget);
        let now = clock.elapsed();
        if let Some(since) = self.stale_since {
            let left = budget.saturating_sub(now.saturating_sub(since));
            if left.is_zero() {
                return Err(Error::RoutingTimeout { budget });
            }
            self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            clock.sleep(self.pause.min(left)).await;
        }
        self.stale_since.get_or_insert(now);
        Ok(())
    }
}
