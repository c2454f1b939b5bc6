//! Finding keys on other nodes: directed reads, and the walk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use annex_ring::{Annex, Hint, Place};
use crossbeam_queue::ArrayQueue;
use gravity::{Filter, Owner};
use pagealloc::{Budget, Generation, Location, NoRoom, Page, PageId};

use super::Engine;
use super::counters::{Counter, Counters};
use super::homes::Homes;
use super::key::Key;
use super::queues::Notes;
use super::read::{Proof, Sighting};
use super::record::Stored;
use super::stripes::{Stripes, Watch};
use crate::{Builder, Error, Placement};

/// The Annex's share of the budget is one part in this many.
const ANNEX_SHARE: usize = 20;
/// More than this would mostly be pages that no hint ever lands on.
const ANNEX_MAX_PER_NODE: usize = 64 << 20;
/// The pages that can wait to have their candidates moved.
const ATTRACTED_PAGES: usize = 64;

/// Keeps gravity's filter beside each home bucket of an index.
pub struct NodeFilter;

impl cmap_seqlock::Summary for NodeFilter {
    #[inline]
    fn add(words: &[AtomicU64; 2], hash: u64) {
        Filter::add(words, hash);
    }

    #[inline]
    fn remove(words: &[AtomicU64; 2], hash: u64) {
        Filter::remove(words, hash);
    }

    #[inline]
    fn may_contain(words: &[AtomicU64; 2], hash: u64) -> bool {
        Filter::may_contain(words, hash)
    }
}

/// What only a cache on several nodes has.
pub struct Numa {
    pub stripes: Stripes,
    pub placement: Placement,
    pub annex: Option<Annex>,

    /// Pages that are rich in candidates. `None` without gravity.
    pub attracted: Option<ArrayQueue<PageId>>,
    filters: bool,
    /// For each home, the other nodes from near to far.
    probe_orders: Box<[Vec<Owner>]>,
    /// Row by row, from each home.
    distances: Box<[u32]>,
}

impl Numa {
    pub fn new(
        settings: &Builder,
        homes: &Homes,
        budget: &Arc<Budget>,
        max_limit: usize,
    ) -> Result<Option<Box<Self>>, Error> {
        let nodes = homes.nodes.len();
        if nodes == 1 {
            return Ok(None);
        }
        let annex = || Annex::reserve(annex_bytes(max_limit, nodes), budget, &homes.bindings());
        let probe_order =
            |home| gravity::probe_order(home, nodes, |other| homes.distance(home, other));
        Ok(Some(Box::new(Self {
            stripes: Stripes::new(settings.capacity),
            placement: settings.placement,
            annex: settings.annex.then(annex).transpose()?,

            attracted: settings.gravity.then(|| ArrayQueue::new(ATTRACTED_PAGES)),
            filters: settings.filters,
            probe_orders: homes.all().map(probe_order).collect(),
            distances: homes
                .all()
                .flat_map(|from| homes.all().map(move |to| homes.distance(from, to)))
                .collect(),
        })))
    }

    pub fn fixed_bytes(&self) -> usize {
        // Each node's ring and directory also have a few padded cursors.
        let nodes = self.probe_orders.len() * 1024 + self.distances.len() * 5;
        size_of::<Self>() + self.stripes.bytes() + ATTRACTED_PAGES * 16 + nodes
    }

    /// Sizes the Annex for a budget's limit, and returns its bytes.
    pub fn resize_annex(&self, limit: usize) -> Result<usize, NoRoom> {
        let Some(annex) = &self.annex else { return Ok(0) };
        let bytes = annex_bytes(limit, self.probe_orders.len());
        annex.resize(bytes)?;

        Ok(bytes)
    }

    /// The other nodes, nearest first.
    #[inline]
    pub fn others(&self, home: Owner) -> impl Iterator<Item = Owner> {
        self.probe_orders[home.index()].iter().copied()
    }

    #[inline]
    fn distance(&self, from: Owner, to: Owner) -> u64 {
        self.distances[from.index() * self.probe_orders.len() + to.index()].into()
    }
}

fn annex_bytes(limit: usize, nodes: usize) -> usize {
    (limit / ANNEX_SHARE).min(nodes * ANNEX_MAX_PER_NODE)
}

/// Where an entry is, in a form that goes stale safely: both halves travel in one word.
#[inline]
pub fn place(generation: Generation, location: Location) -> Place {
    Place::from_bits(u64::from(generation.bits()) << 32 | u64::from(location.bits()))
}

/// What a directed read checks in place of a bucket's sequence.
#[derive(Clone, Copy)]
pub struct HintProof<'a> {
    page: &'a Page<Notes>,
    generation: Generation,
    watch: Watch<'a>,
}

impl HintProof<'_> {
    /// The generation shows that the location starts a real entry, the mark that the entry has not
    /// been superseded, and the stripe that no one wrote it meanwhile.
    #[inline]
    pub fn holds(&self, entry: &Stored) -> bool {
        self.watch.stood_still()
            && !entry.reread().header.is_dead()
            && self.page.generation() == Some(self.generation)
    }
}

/// What one read did on other nodes.
#[derive(Debug, Default)]
pub struct Trail {
    probes: u64,
    distance: u64,
    skips: u64,
    false_positives: u64,
}

impl Trail {
    #[inline]
    pub fn report(&self, counters: &Counters) {
        if self.distance | self.skips != 0 {
            counters.add(Counter::Probes, self.probes);
            counters.add(Counter::RemoteDistance, self.distance);
            counters.add(Counter::FilterSkips, self.skips);
            counters.add(Counter::FalsePositives, self.false_positives);
        }
    }
}

impl Engine {
    /// Looks at home, then where the Annex says, then on each other node that its filter allows.
    #[inline(always)]
    pub(super) fn walk<'a>(
        &'a self,
        numa: &'a Numa,
        home: Owner,
        key: &Key,
        trail: &mut Trail,
    ) -> Option<Sighting<'a>> {
        self.prefetch_elsewhere(home, key.hash);
        loop {
            let watch = numa.stripes.of(key.hash).watch();
            if let Some(seen) = self.find_in(home, key) {
                return Some(seen);
            }
            if let Some(seen) =
                numa.annex.as_ref().and_then(|annex| self.follow_hint(annex, home, key, watch))
            {
                trail.distance += numa.distance(home, seen.owner);
                return Some(seen);
            }
            for other in numa.others(home) {
                if !self.store(other).index.may_contain(key.hash) {
                    trail.skips += 1;
                    continue;
                }
                trail.probes += 1;
                trail.distance += numa.distance(home, other);
                if let Some(seen) = self.find_in(other, key) {
                    return Some(seen);
                }
                trail.false_positives += u64::from(numa.filters);
            }
            // Otherwise the key may have moved to a node that was already passed.
            if watch.stood_still() {
                return None;
            }
        }
    }

    #[inline(always)]
    pub(super) fn annex(&self) -> Option<&Annex> {
        self.numa.as_ref()?.annex.as_ref()
    }

    /// Starts the loads that a walk will need.
    #[inline]
    pub(super) fn prefetch_elsewhere(&self, home: Owner, hash: u64) {
        if let Some(annex) = self.annex() {
            annex.prefetch(home, hash);
        }
    }

    #[inline(always)]
    fn follow_hint<'a>(
        &'a self,
        annex: &Annex,
        home: Owner,
        key: &Key,
        watch: Watch<'a>,
    ) -> Option<Sighting<'a>> {
        let hint = annex
            .lookup(home, key.hash)
            .or_else(|| (annex.drain(home) > 0).then(|| annex.lookup(home, key.hash))?)?;
        let (owner, bits) = (hint.owner, hint.place.bits());
        let (generation, location) =
            (Generation::from_bits((bits >> 32) as u32), Location::from_bits(bits as u32));
        let pool = self.pool(owner);
        if let Some(page) = pool.page(pool.page_of(location))
            && page.generation() == Some(generation)
            && let entry = self.entry_at(owner, location)
            && !entry.header.is_dead()
            && entry.has_key(key)
        {
            let proof = Proof::Hint(HintProof { page, generation, watch });
            return Some(Sighting { owner, location, entry, proof });
        }
        annex.forget(home, key.hash);
        None
    }

    /// Counts a hit, teaches the Annex, and lets the reader vote.
    #[inline(always)]
    pub(super) fn note_hit_among_nodes(
        &self,
        numa: &Numa,
        home: Owner,
        key: &Key,
        seen: &Sighting,
        trail: &Trail,
    ) {
        let (counters, votes) = (&self.store(home).counters, seen.entry.header.votes());
        trail.report(counters);
        let is_local = seen.owner == home;
        let sampled = !(is_local && votes.is_empty()) && votes.sample();
        match &seen.proof {
            _ if is_local => _ = counters.add(Counter::LocalHits, 1),
            Proof::Slot(_) => {
                counters.add(Counter::WalkedHits, 1);
                numa.annex.iter().for_each(|annex| self.learn(annex, home, key.hash, seen));
            }
            Proof::Hint(_) => {
                counters.add(Counter::DirectedHits, 1);
                // Scores decide nothing until the cache evicts, and until then a sample will do.
                if sampled || self.evicting.load(Relaxed) {
                    let index = &self.store(seen.owner).index;
                    let slot = index.find(key.hash, |location| location == seen.location);
                    slot.iter().for_each(|slot| self.note_access(slot, key.hash));
                }
            }
        }
        if sampled && let Some(attracted) = &numa.attracted {
            self.vote(attracted, home, key, seen.owner);
        }
    }

    fn learn(&self, annex: &Annex, home: Owner, hash: u64, seen: &Sighting) {
        let pool = self.pool(seen.owner);
        // Read outside the bucket's window, the generation could be that of the page's next use.
        if let Some(generation) = pool.page(pool.page_of(seen.location)).and_then(Page::generation)
            && seen.is_current()
        {
            annex.learn(
                home,
                Hint { hash, owner: seen.owner, place: place(generation, seen.location) },
            );
        }
    }

    /// The node that has a key, whose stripe is locked.
    #[inline]
    pub(super) fn owner_of(&self, numa: &Numa, home: Owner, key: &Key) -> Option<Owner> {
        let has_key = |&owner: &Owner| loop {
            match self.find_in(owner, key) {
                Some(seen) if !seen.is_current() => {}
                seen => return seen.is_some(),
            }
        };
        let others =
            numa.others(home).filter(|&other| self.store(other).index.may_contain(key.hash));
        std::iter::once(home).chain(others).find(has_key)
    }

    /// The node for a new key.
    #[inline]
    pub(super) fn place_new(&self, home: Owner, hash: u64) -> Owner {
        let turn = match self.numa.as_ref().map_or(Placement::Local, |numa| numa.placement) {
            Placement::Local => return home,
            Placement::RoundRobin => self.store(home).counters.add(Counter::Placements, 1),
            // Bits that neither the index, nor the tags, nor the filters use.
            Placement::Hash => (hash >> 8) & 0xffff,
        };
        Owner::new((turn % self.stores.len() as u64) as usize)
    }
}
