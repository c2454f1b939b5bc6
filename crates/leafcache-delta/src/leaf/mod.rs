//! The mirror of one leaf: its gate and its refresh.
//!
//! Ticks, floors and the published view are all sequentially consistent, so "began after" has the
//! same meaning for every thread.

mod door;
mod replica;
mod view;
mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

pub(crate) use door::{Door, Pass};
pub(crate) use view::{Version, View};

use crate::clock::nanos;
use crate::flight::{Flight, Merging, yield_now};
use crate::payloads::Family;
use crate::primary::DynPrimary;
use crate::rules::Rule;
use crate::{Clock, Delta, Fault, LeafId, LeafRoute, Payloads, Proof, Pull};
use door::Staleness;
use view::Evidence;
use writer::{Attempt, Outlets, Writer};

/// A place in the order in which a mirror's calls to its primary began. Zero is before them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub u64);

impl Tick {
    pub(crate) const NEVER: Self = Self(u64::MAX);
}

/// What the leaves of one mirror have in common.
pub(crate) struct Context<S> {
    pub primary: Box<dyn DynPrimary>,
    pub payloads: S,
    pub family: Family,
    pub clock: Arc<dyn Clock>,
    pub ticks: CachePadded<AtomicU64>,
    /// The widest window that any handle has asked for.
    pub widest_window: Mutex<Duration>,
    pub refreshes: AtomicU64,
    pub snapshots: AtomicU64,
}

impl<S> Context<S> {
    /// Calls that begin from now on have this tick or a later one, and all others an earlier one.
    pub(crate) fn next_tick(&self) -> Tick {
        Tick(self.ticks.load(SeqCst) + 1)
    }

    pub(crate) fn take_tick(&self) -> Tick {
        Tick(self.ticks.fetch_add(1, SeqCst) + 1)
    }
}

/// How fresh a read must be.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    /// A refresh from this tick on began after the read did. `NEVER` until the read has to wait.
    pub began: Tick,
    pub window: Duration,
}

/// A refresh that a read is waiting for.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    /// The `pulled` of the view that would not do.
    after: Tick,
    confirm: bool,
}

impl Need {
    pub(crate) fn confirmed_after(view: &View) -> Self {
        Self { after: view.evidence.pulled, confirm: true }
    }
}

/// Whether optimistic reads of a leaf can be validated.
#[derive(Clone, Copy)]
pub(crate) enum Claim {
    Proved(Proof),
    Unproved { ask_at: Duration },
}

enum Progress {
    Published,
    MorePages,
    /// The rows went while the primary was answering, so the answer has nothing to apply to.
    DroppedAsIdle,
}

pub(crate) struct Leaf<S: Payloads> {
    pub id: LeafId,
    pub door: Arc<Door>,
    pub view: ArcSwap<View>,
    context: Arc<Context<S>>,
    /// Apart from the fields above, which readers share.
    cold: CachePadded<Cold>,
}

struct Cold {
    writer: Mutex<Writer>,
    flight: Flight,
    claim: Mutex<Claim>,
    last_used: Mutex<Duration>,
}

impl<S: Payloads> Leaf<S> {
    pub(crate) fn new(route: &LeafRoute, context: Arc<Context<S>>) -> Self {
        let (writer, view) = Writer::new(context.family.scope());
        Self {
            id: route.id,
            door: Arc::new(Door::new(route.gate.clone())),
            view: ArcSwap::from_pointee(view),
            cold: CachePadded::new(Cold {
                writer: Mutex::new(writer),
                flight: Flight::default(),
                claim: Mutex::new(Claim::Unproved { ask_at: Duration::ZERO }),
                last_used: Mutex::new(context.clock.elapsed()),
            }),
            context,
        }
    }

    /// The refresh that must come before `view` can serve `demand`, if any, for `key` or with
    /// `None` for all keys. No view confirmed before `routed` will do.
    #[inline]
    pub(crate) fn need(
        &self,
        view: &View,
        key: Option<&[u8]>,
        demand: Demand,
        routed: Tick,
    ) -> Option<Need> {
        self.door.mark_used();
        let evidence = &view.evidence;
        if evidence.confirmed < routed {
            return Some(Need::confirmed_after(view));
        }
        if evidence.confirmed >= demand.began {
            return None;
        }
        match self.door.staleness(key, evidence, demand.window, &*self.context.clock)? {
            Staleness::Unconfirmed => Some(Need::confirmed_after(view)),
            Staleness::Announced if evidence.pulled >= demand.began => None,
            Staleness::Announced => {
                Some(Need { after: evidence.pulled, confirm: self.door.is_local() })
            }
        }
    }

    /// Whether `view` has been replaced, which may have taken payloads from under it.
    pub(crate) fn has_left(&self, view: &View) -> bool {
        !std::ptr::eq(&**self.view.load(), view)
    }

    /// Restores the evicted payload of `key`, if `is_current` holds for the view.
    pub(crate) fn refill(&self, key: &[u8], value: &[u8], is_current: impl FnOnce(&View) -> bool) {
        if Merging::on_this_thread() {
            return;
        }
        // Under the lock, or the value could land on top of a newer one.
        let _writing = (self.cold.writer.lock(), Merging::enter());
        let view = self.view.load();
        if let Some(row) = view.row(key).filter(|row| !row.migrated && is_current(&view)) {
            view.scope.name(key, |name| self.context.payloads.insert(name, row.tag(), value));
        }
    }

    fn outlets(&self) -> Outlets<'_, S> {
        Outlets { view: &self.view, door: &self.door, payloads: &self.context.payloads }
    }

    /// Makes reads that begin from now on wait for a refresh that does.
    pub(crate) fn distrust(&self) {
        self.door.raise_floor(self.context.next_tick());
    }

    /// Waits until the view has changed. The new one may still be too old for the caller, if its
    /// refresh was already under way; the one after that never is.
    pub(crate) async fn refresh(self: &Arc<Self>, need: Need) -> Result<(), Fault> {
        let unchanged = || self.view.load().evidence.pulled == need.after;
        self.cold.flight.join(|| unchanged().then(|| self.clone().pull(need.confirm))).await
    }

    async fn pull(self: Arc<Self>, confirm: bool) -> Result<(), Fault> {
        let context = &*self.context;
        if confirm && !self.door.is_local() {
            // Tasks that are about to read can still share this round trip.
            yield_now().await;
        }
        let mut fresh = self.begin(confirm);
        loop {
            let (pull, mut attempt) = self.cold.writer.lock().next_pull(fresh);
            context.refreshes.fetch_add(1, Relaxed);
            let answer = context.primary.boxed_delta(self.id, pull.clone()).await;
            if Rule::RefreshBeginsAfterRead.is_removed() {
                attempt.evidence = self.begin(confirm).evidence;
            }
            match self.receive(&pull, attempt, answer)? {
                Progress::Published => return Ok(()),
                // A long snapshot must not keep an executor's thread to itself.
                Progress::MorePages => yield_now().await,
                Progress::DroppedAsIdle => fresh = self.begin(true),
            }
        }
    }

    fn receive(
        &self,
        pull: &Pull,
        attempt: Attempt,
        answer: Result<Delta, Fault>,
    ) -> Result<Progress, Fault> {
        let Context { payloads, snapshots, .. } = &*self.context;
        let (mut writer, _merging) = (self.cold.writer.lock(), Merging::enter());
        let delta = answer.inspect_err(|_| writer.abandon(payloads))?;
        if writer.next_pull(attempt).0 != *pull {
            return Ok(Progress::DroppedAsIdle);
        }
        if delta.snapshot {
            snapshots.fetch_add(1, Relaxed);
        }
        if writer.receive(delta, attempt, &self.outlets())? {
            return Ok(Progress::Published);
        }
        if writer.is_loading_snapshot() && !self.can_serve() {
            writer.unload(&self.outlets());
        }
        Ok(Progress::MorePages)
    }

    fn begin(&self, confirm: bool) -> Attempt {
        let tick = self.context.take_tick();
        let evidence = Evidence {
            pulled: tick,
            revision: self.door.gate.revision(),
            confirmed: tick,
            confirmed_at: nanos(self.context.clock.elapsed()),
        };
        Attempt { evidence, confirm }
    }

    /// Whether any new read could accept the published view. If not, it is only taking up memory.
    fn can_serve(&self) -> bool {
        let evidence = self.view.load().evidence;
        let window = *self.context.widest_window.lock();
        self.door.staleness(None, &evidence, window, &*self.context.clock).is_none()
    }

    /// Drops the rows if no read has come for `idle_after`. Never waits for a refresh.
    pub(crate) fn drop_if_idle(&self, now: Duration, idle_after: Duration) {
        let Some(mut writer) = self.cold.writer.try_lock() else { return };
        let _merging = Merging::enter();
        let mut last_used = self.cold.last_used.lock();
        if self.door.take_used() {
            *last_used = now;
        } else if now.saturating_sub(*last_used) >= idle_after && !Rule::DropIdle.is_removed() {
            writer.abandon(&self.context.payloads);
            writer.unload(&self.outlets());
        }
    }

    pub(crate) fn claim(&self) -> &Mutex<Claim> {
        &self.cold.claim
    }
}

impl<S: Payloads> Drop for Leaf<S> {
    /// The store may outlive the leaf.
    fn drop(&mut self) {
        let (mut writer, _merging) = (self.cold.writer.lock(), Merging::enter());
        writer.abandon(&self.context.payloads);
        writer.unload(&self.outlets());
    }
}
