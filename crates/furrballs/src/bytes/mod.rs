//! The store of bytes behind [`Cache`](crate::Cache).
//!
//! It is a nest of layers. Each holds the one below by value, so hot code keeps one pointer and
//! constant offsets, and no layer names one above it.
//!
//! | Layer | Owns | Never |
//! |---|---|---|
//! | [`Pages`] | The budget, open and sealed pages, the policy | Touches an index, or sweeps |
//! | [`Nodes`] | Indexes, counters, key locks, the Annex | Changes a slot |
//! | [`Entries`] | Expiry, loads, what the listener is owed | Makes room |
//! | [`Sweeps`] | Sweeps in progress | Decides how much to do |
//! | [`Reclaimer`] | The reservation for a large write | Is entered with a lock held |
//! | [`ByteStore`] | The flags of the fast paths | |
//!
//! A [`Reader`] or a [`Writer`] is the store as seen from one node, its *home*.
//!
//! Locks are taken in this order: sweeper, lane, stripe, buckets by node, and last the page lists, the
//! policy's lists or the heap. Going the other way is allowed only with `try_lock`. No user's closure
//! runs under any of them, and a thread that makes room holds none.

#[cfg(feature = "audit")]
mod audit;
mod backend;
mod entries;
mod failpoint;
mod layout;
mod nodes;
mod pages;
mod read;
mod reclaim;
mod report;
mod resize;
mod scan;
mod settings;
mod sweeps;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use topology::{NodeId, Topology};

pub use self::backend::ByteKey;
pub use self::entries::Copies;
use self::entries::{Entries, Removals};
pub use self::layout::{Key, Namespace};
pub use self::nodes::Node;
use self::nodes::Nodes;
use self::pages::Pages;
pub use self::read::Reader;
use self::reclaim::Reclaimer;
pub use self::scan::Scan;
use self::settings::Lifetime;
pub use self::settings::{Placement, Settings};
use self::sweeps::{Effort, Sweeps};
pub use self::write::Writer;
use crate::Error;
use crate::core::counters::Counter;
use crate::core::expiry::Expiration;
use crate::core::listener::Listener;
use crate::core::lock;

/// A thread looks for expired entries each time that it has written this many bytes, counting each
/// write as that many more.
const TICK_BYTES: u64 = 4096;

const BYTES_A_WRITE: usize = 48;

pub struct ByteStore {
    reclaimer: Reclaimer,
    /// No listener, no deadline so far and no shrink in progress.
    fast_writes: AtomicBool,
    /// The policy has lists, or some entry has had a deadline.
    checked_reads: AtomicBool,
    lifetime: Option<Lifetime>,
}

impl ByteStore {
    pub fn new(
        settings: &Settings,
        listener: Option<Arc<Listener<Copies>>>,
    ) -> Result<Self, Error> {
        let reclaimer = Reclaimer::new(Sweeps::new(Entries::new(settings, listener)?));
        let checked_reads = reclaimer.pages().policy.lists().is_some().into();
        let store = Self {
            reclaimer,
            fast_writes: false.into(),
            checked_reads,
            lifetime: settings.lifetime.clone(),
        };
        store.fast_writes.store(store.allows_fast_writes(), Relaxed);
        store.pages().budget().charge(store.fixed_bytes())?;
        store.fit_to_limit()?;
        store.pages().limit_loans(store.pages().budget().limit());
        let (Settings { capacity, policy, .. }, nodes) = (settings, store.nodes().by_index.len());
        tracing::debug!(capacity, nodes, ?policy, "cache built");
        Ok(store)
    }

    #[inline(always)]
    fn sweeps(&self) -> &Sweeps {
        &self.reclaimer.sweeps
    }

    #[inline(always)]
    fn entries(&self) -> &Entries {
        self.reclaimer.entries()
    }

    #[inline(always)]
    fn nodes(&self) -> &Nodes {
        self.reclaimer.nodes()
    }

    #[inline(always)]
    fn pages(&self) -> &Pages {
        self.reclaimer.pages()
    }

    #[inline(always)]
    pub fn key<'k>(&self, bytes: &'k [u8], namespace: Namespace) -> Key<'k> {
        self.nodes().hasher.key(bytes, namespace)
    }

    #[cfg(feature = "mirror")]
    #[inline(always)]
    pub fn mirror_key<'k>(&self, bytes: &'k [u8], stem_hash: u64) -> Key<'k> {
        self.nodes().hasher.mirror_key(bytes, stem_hash)
    }

    pub fn topology(&self) -> &Topology {
        &self.nodes().node_map.topology
    }

    /// The home of every thread, if there is only one node.
    pub fn only_home(&self) -> Option<Arc<Node>> {
        self.nodes().only_node()
    }

    /// The home of threads on one of the machine's nodes.
    pub fn home_of(&self, node: NodeId) -> Option<Arc<Node>> {
        Some(self.nodes().node(self.nodes().node_map.of(node)?).clone())
    }

    /// Reads from `home`, or from where the calling thread runs.
    #[inline(always)]
    pub fn reader<'a>(&'a self, home: Option<&'a Node>) -> Reader<'a> {
        Reader { store: self, home: home.unwrap_or_else(|| self.nodes().current_node()) }
    }

    /// As [`reader`](Self::reader), for a read of `key`, whose loads on other nodes it may start.
    #[inline(always)]
    pub fn reader_of<'a>(&'a self, home: Option<&'a Node>, key: &Key) -> Reader<'a> {
        Reader {
            store: self,
            home: home.unwrap_or_else(|| self.nodes().current_node_for(key.hash)),
        }
    }

    /// The time to live that the user's function gives an entry, if there is such a function.
    #[inline(always)]
    fn lifetime(&self, key: &[u8], value: &[u8]) -> Option<Duration> {
        self.lifetime.as_ref().map(|lifetime| lifetime(key, value))
    }

    pub fn capacity(&self) -> usize {
        self.pages().capacity.bytes.load(Relaxed)
    }

    pub fn maintain(&self) -> bool {
        self.reclaimer.maintain()
    }

    /// The memory of the structures that never change size.
    fn fixed_bytes(&self) -> usize {
        size_of::<Self>()
            + policy_remarc::Remarc::HEAP_BYTES
            + self.nodes().fixed_bytes()
            + self.sweeps().sweepers.bytes()
            + self.entries().core.loads.bytes()
    }

    fn allows_fast_writes(&self) -> bool {
        self.entries().notifier.is_none()
            && !self.entries().core.expiry.has_default()
            && !self.pages().has_deadlines.load(Relaxed)
    }

    /// Sends reads and writes down the paths that allow for deadlines, before the first is stored.
    #[inline(always)]
    fn expect_deadline(&self, expiration: &Expiration) {
        if expiration.words() > 0 && !self.pages().has_deadlines.load(Relaxed) {
            let _resizing = lock(&self.pages().capacity.resizing);
            self.checked_reads.store(true, Relaxed);
            self.fast_writes.store(false, Relaxed);
            self.pages().has_deadlines.store(true, Relaxed);
        }
    }

    /// The work that every kind of write does for the whole cache, whether or not it needs room.
    #[inline]
    fn before_write(&self, home: &Node, bytes: usize) {
        if self.fast_writes.load(Relaxed) {
            return;
        }
        self.entries().notifier.iter().for_each(|notifier| notifier.wait_for_margin(self.pages()));
        let bytes = (bytes + BYTES_A_WRITE) as u64;
        let after = home.counters.add(Counter::Written, bytes);
        if after % TICK_BYTES < bytes {
            self.tick(after.saturating_sub(bytes), after);
        }
    }

    #[cold]
    fn tick(&self, before: u64, after: u64) {
        let (mut removals, page) = (Removals::default(), self.pages().heap.page_bytes() as u64);
        let crossings = |interval: u64| (after / interval - before / interval) as usize;
        // Sealing has the page copied, which a page's worth of writes pays for.
        if crossings(page) > 0 && self.pages().seal_expired(self.entries().clock().now())
            || self.pages().has_expired(self.entries().clock())
            || self.pages().sweep_wanted.load(Relaxed)
        {
            let needed = TICK_BYTES as usize;
            self.reclaimer
                .sweep_for(Effort { thorough: true, needed, ..Effort::default() }, &mut removals);
        }
        self.help_to_shrink(crossings(TICK_BYTES.max(page / 16)), &mut removals);
        self.reclaimer.deliver(&mut removals);
    }
}
