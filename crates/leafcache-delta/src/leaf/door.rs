//! The short way to a value: straight to the payload store, past the rows.
//!
//! While a leaf's door is open, each payload in its scope is that of a current row which the
//! mirror may serve. The writer shuts the door, publishes a view, brings the payloads into line,
//! and opens it again. A reader who came in just before it shut finds the old payload or the new,
//! and either is right for a read that overlaps the refresh. Everyone else goes by the rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::view::Evidence;
use super::{Tick, View};
use crate::clock::nanos;
use crate::payloads::Scope;
use crate::rules::Rule;
use crate::{Batches, Clock, Gate};

/// A leaf's gate, and a copy of what hits need from its view. It holds no rows, so threads may
/// keep it for as long as they like.
#[repr(align(128))]
pub(crate) struct Door {
    pub gate: Gate,
    /// The `pulled` tick of the view, which no other view shares; zero while shut. It is stored
    /// last, so the other fields are of that view or a later one.
    opening: AtomicU64,
    scope: AtomicU64,
    revision: AtomicU64,
    confirmed: AtomicU64,
    confirmed_at: AtomicU64,
    applied: AtomicU64,
    committed: AtomicU64,
    /// Views confirmed before this tick may be older than something a caller has been told.
    floor: AtomicU64,
    /// Set by reads, cleared by the search for idle leaves.
    used: AtomicBool,
}

/// Leave to read a leaf's payloads.
#[derive(Clone, Copy)]
pub(crate) struct Pass {
    opening: u64,
    pub scope: Scope,
}

/// Why a view is not fresh enough.
pub(super) enum Staleness {
    Unconfirmed,
    Announced,
}

impl Door {
    pub(super) fn new(gate: Gate) -> Self {
        Self {
            gate,
            opening: 0.into(),
            scope: 0.into(),
            revision: 0.into(),
            confirmed: 0.into(),
            confirmed_at: 0.into(),
            applied: 0.into(),
            committed: 0.into(),
            floor: 0.into(),
            used: false.into(),
        }
    }

    /// A pass, if the door is open, no bump concerns `key`, and a leaf that is elsewhere was
    /// confirmed since `routed` and within `window`.
    #[inline(always)]
    pub(crate) fn enter(
        &self,
        key: &[u8],
        routed: Tick,
        window: Duration,
        clock: &Arc<dyn Clock>,
    ) -> Option<Pass> {
        let opening = self.opening.load(SeqCst);
        let counter = match &self.gate {
            // With no bump, its payload is the current one, whatever has been read elsewhere.
            Gate::Local(counter) => Some(counter),
            gate if self.is_confirmed(routed, window, &**clock) => gate.counter(),
            _ => return None,
        };
        let seen = self.revision.load(SeqCst);
        // After the evidence, so that the scope is no older than what vouches for it.
        let scope = Scope(self.scope.load(SeqCst));
        self.mark_used();
        match counter {
            Some(counter) if counter.has_moved(seen, Some(key)) => None,
            _ => (opening != 0).then_some(Pass { opening, scope }),
        }
    }

    #[inline(never)]
    fn is_confirmed(&self, routed: Tick, window: Duration, clock: &dyn Clock) -> bool {
        self.confirmed.load(SeqCst) >= routed.0.max(self.floor.load(SeqCst))
            && is_within(self.confirmed_at.load(SeqCst), window, clock)
    }

    /// The leaf's place among batches, if nothing has changed since `pass` was given.
    pub(crate) fn leave(&self, pass: Pass) -> Option<Batches> {
        let batches =
            Batches { applied: self.applied.load(SeqCst), committed: self.committed.load(SeqCst) };
        (self.opening.load(SeqCst) == pass.opening).then_some(batches)
    }

    /// The gates, for a read that begins now of `key`, or with `None` of any keys.
    #[inline(always)]
    pub(super) fn staleness(
        &self,
        key: Option<&[u8]>,
        evidence: &Evidence,
        window: Duration,
        clock: &dyn Clock,
    ) -> Option<Staleness> {
        if evidence.confirmed.0 < self.floor.load(SeqCst)
            || !(self.is_local() || is_within(evidence.confirmed_at, window, clock))
        {
            return Some(Staleness::Unconfirmed);
        }
        self.gate.counter()?.has_moved(evidence.revision, key).then_some(Staleness::Announced)
    }

    #[inline]
    pub(super) fn is_local(&self) -> bool {
        matches!(self.gate, Gate::Local(_))
    }

    pub(super) fn shut(&self) {
        self.opening.store(0, SeqCst);
    }

    /// Call it once the payloads are those of `view`.
    pub(super) fn open(&self, view: &View) {
        // Payloads do not say whether their key is pending.
        if view.pending.is_empty() {
            self.scope.store(view.scope.0, SeqCst);
            self.revision.store(view.evidence.revision, SeqCst);
            self.confirmed.store(view.evidence.confirmed.0, SeqCst);
            self.confirmed_at.store(view.evidence.confirmed_at, SeqCst);
            self.applied.store(view.batches.applied, SeqCst);
            self.committed.store(view.batches.committed, SeqCst);
            self.opening.store(view.evidence.pulled.0, SeqCst);
        }
    }

    pub(super) fn raise_floor(&self, to: Tick) {
        self.floor.fetch_max(to.0, SeqCst);
    }

    #[inline]
    pub(super) fn mark_used(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }

    pub(super) fn take_used(&self) -> bool {
        self.used.swap(false, Relaxed)
    }
}

#[inline]
fn is_within(confirmed_at: u64, window: Duration, clock: &dyn Clock) -> bool {
    let age = || nanos(clock.elapsed()).saturating_sub(confirmed_at);
    !window.is_zero() && (age() < nanos(window) || Rule::WindowGate.is_removed())
}
