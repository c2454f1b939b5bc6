//! The Annex in the cache: its size, its announcements, and reads that follow one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use annex_ring::{Annex, Hint};
use pagealloc::{Budget, Location, NoRoom};

use super::hint::Address;
use super::{NodeMap, Nodes, Unvalidated, Validator};
use crate::Error;
use crate::bytes::layout::{Key, NodeIndex};
use crate::bytes::pages::WriterLane;
use crate::core::lock;

/// The Annex has one part in this many of the budget: the large share while entries do not need the
/// memory, and the small share afterwards.
const LARGE_SHARE: usize = 8;
const SMALL_SHARE: usize = 40;
/// The Annex shrinks when less than one part in this many of the budget is left.
const LOW_WATER: usize = 16;
/// More than this would mostly be pages that no hint ever lands on.
const MAX_BYTES_PER_NODE: usize = 64 << 20;

/// The Annex, and its share of the budget.
pub struct Hints {
    pub annex: Annex,
    max_bytes: usize,
    /// Set once, by a thread that holds `resizing`.
    is_small: AtomicBool,
    resizing: Mutex<()>,
}

impl Hints {
    pub fn new(node_map: &NodeMap, budget: &Arc<Budget>, max_limit: usize) -> Result<Self, Error> {
        let max_bytes = (max_limit / LARGE_SHARE).min(node_map.nodes.len() * MAX_BYTES_PER_NODE);
        let annex = Annex::reserve(max_bytes, budget, &node_map.bindings())?;
        Ok(Self { annex, max_bytes, is_small: false.into(), resizing: Mutex::new(()) })
    }

    /// Sizes the Annex for a budget's limit, and returns the bytes that it keeps in a full cache.
    pub fn fit(&self, limit: usize) -> Result<usize, NoRoom> {
        let _resizing = lock(&self.resizing);
        let bytes = |share: usize| (limit / share).min(self.max_bytes);
        self.annex.resize(bytes(if self.is_small.load(Relaxed) {
            SMALL_SHARE
        } else {
            LARGE_SHARE
        }))?;
        Ok(bytes(SMALL_SHARE))
    }

    /// Gives most of the Annex up, before `wanted` more bytes would bring the cache near eviction.
    fn shrink_under_pressure(&self, budget: &Budget, wanted: usize) {
        if !self.is_small.load(Relaxed) && budget.available() < wanted + budget.limit() / LOW_WATER
        {
            let _resizing = lock(&self.resizing);
            self.is_small.store(true, Relaxed);
            // Only growth can fail, and the next resize of the cache tries again.
            let _ = self.annex.resize(self.annex.bytes().min(budget.limit() / SMALL_SHARE));
        }
    }
}

impl Nodes {
    #[inline(always)]
    pub fn annex(&self) -> Option<&Annex> {
        Some(&self.numa.as_ref()?.hints.as_ref()?.annex)
    }

    /// Tells the other nodes of an entry that was just published from this lane.
    #[inline(always)]
    pub fn announce(&self, lane: &mut WriterLane, owner: NodeIndex, hash: u64, location: Location) {
        if let Some(annex) = self.annex()
            && let (page, _) = self.pages.page_at(owner, location)
            && let Some(generation) = self.pages.heap.page(page).generation()
        {
            let address = Address::new(generation, location);
            annex.announce(&mut lane.announcements, hash, address.place());
        }
    }

    /// Lets the Annex give way to a page that may be opened for an entry of `bytes`.
    #[inline]
    pub fn shrink_annex_for(&self, bytes: usize) {
        if let Some(hints) = self.numa.as_ref().and_then(|numa| numa.hints.as_ref()) {
            hints.shrink_under_pressure(self.pages.budget(), bytes);
        }
    }

    /// The entry that `home` has heard of. The hint vouches only for an original value.
    #[inline(always)]
    pub fn follow_hint(&self, home: NodeIndex, key: &Key) -> Option<Unvalidated<'_>> {
        let annex = self.annex()?;
        let Hint { owner, place, .. } = annex
            .lookup(home, key.hash)
            .or_else(|| (annex.drain(home) > 0).then(|| annex.lookup(home, key.hash))?)?;
        let address = Address::from(place);
        if let Some((entry, validator)) = address.follow(self.pages.pool(owner), key) {
            let (location, validator) = (address.location(), Validator::Hint(validator));
            return Some(Unvalidated { owner, location, entry, validator });
        }
        annex.forget(home, key.hash);
        None
    }

    /// Tells `home` where it saw an entry. Another hint is pushed out only by `force`, or
    /// each miss of a scan would cost its reader the hint that it needs next.
    #[inline]
    pub fn learn(
        &self,
        home: NodeIndex,
        hash: u64,
        seen: &Unvalidated,
        saturated: bool,
        force: bool,
    ) {
        if let Some(annex) = self.annex()
            && (force || annex.has_room_for(home, hash))
            && let Some(address) = Address::of(self.pages.pool(seen.owner), seen.location, seen)
        {
            let place = address.saturated_if(saturated).place();
            annex.learn(home, Hint { hash, owner: seen.owner, place });
        }
    }
}
