//! The seam between a store and the eviction policies.
//!
//! The default policy keeps its state in each entry's score and in ghosts that the store lends, and
//! judges entries as the store sweeps them. ARC and LRU keep lists of hashes, and name their victims.
//! A hash is tracked after its entry is published and forgotten under its entry's lock, so races leave
//! at worst a hash with no entry. Keys that share a hash are evicted together.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};

use crossbeam_utils::CachePadded;
use policy_arc::{Promotions, Replacer, Rule, Storage};
use policy_remarc::{Occupancy, Queue, Remarc, Score, Swept, Tally, Turns, Verdict};

use super::{lock, thread_id};

/// How a full cache chooses what to drop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// Adapts to recency and frequency at a few bytes an entry, and lets reads share nothing.
    #[default]
    Remarc,
    /// The adaptive replacement cache of Megiddo and Modha, at up to 66 bytes an entry.
    Arc,
    /// Least recently used, at 33 bytes an entry.
    Lru,
}

/// A cache's policy. `S` is the memory of the lists, if it has any.
#[derive(Debug)]
pub struct Eviction<S> {
    remarc: Remarc,
    /// `None` under the default policy.
    lists: Option<Box<ListPolicy<S>>>,
    evicting: AtomicBool,
}

impl<S: Storage> Eviction<S> {
    /// Under a list policy, hits are buffered in `stripes`, a power of two.
    pub fn new<E>(
        policy: Policy,
        stripes: usize,
        lists: impl FnOnce(Rule) -> Result<Replacer<S>, E>,
    ) -> Result<Self, E> {
        let rule = match policy {
            Policy::Remarc => None,
            Policy::Arc => Some(Rule::Arc),
            Policy::Lru => Some(Rule::Lru),
        };
        let list_policy = |rule| {
            let (lists, promotions) = (Mutex::new(lists(rule)?).into(), Promotions::new(stripes));
            Ok(Box::new(ListPolicy { lists, promotions, stripes, rule }))
        };
        let lists = rule.map(list_policy).transpose()?;
        Ok(Self { remarc: Remarc::new(), lists, evicting: false.into() })
    }

    /// The lists, if the policy names its own victims.
    #[inline(always)]
    pub fn lists(&self) -> Option<&ListPolicy<S>> {
        self.lists.as_deref()
    }

    /// The queue and the first score of a new key. `SCORED` says that the policy is the default one.
    #[inline(always)]
    pub fn admit<const SCORED: bool>(
        &self,
        tally: &mut Tally,
        ghosts: &[AtomicU64],
        hash: u64,
        bytes: usize,
    ) -> (Queue, Score) {
        if !SCORED && self.lists.is_some() {
            return (Queue::Main, Score::default());
        }
        self.remarc.admit(tally, ghosts, hash, bytes)
    }

    /// Records a read, and calls `set_score` if the entry's score should change. `SCORED` is as for
    /// [`admit`](Self::admit).
    #[inline(always)]
    pub fn hit<const SCORED: bool>(&self, hash: u64, score: Score, set_score: impl FnOnce(Score)) {
        match &self.lists {
            Some(lists) if !SCORED => lists.record_hit(hash),
            _ if score.is_saturated() => {}
            _ => set_score(self.rescore(score)),
        }
    }

    /// The score of an entry that is overwritten.
    #[inline(always)]
    pub fn rescore(&self, score: Score) -> Score {
        self.remarc.on_hit(score)
    }

    /// Records a use that leaves the score alone. No entry's lock need be held.
    #[inline(always)]
    pub fn touch(&self, hash: u64) {
        if let Some(lists) = &self.lists {
            lists.record_hit(hash);
        }
    }

    /// Forgets an entry that leaves although the lists did not name it. The entry is locked.
    #[inline(always)]
    pub fn forget(&self, hash: u64) {
        if let Some(lists) = &self.lists {
            lists.drained().remove(hash);
        }
    }

    /// The fate of an entry that is swept to make room. Under a list policy, sweeps evict only when the
    /// lists have run out. `SCORED` is as for [`admit`](Self::admit).
    #[inline(always)]
    pub fn verdict<const SCORED: bool>(
        &self,
        tally: &mut Tally,
        ghosts: &[AtomicU64],
        entry: Swept,
    ) -> Verdict {
        if !SCORED && self.lists.is_some() {
            return Verdict::Evict;
        }
        self.remarc.verdict(tally, ghosts, entry)
    }

    /// The next score of an entry that has earned another lap. The policy must be the default one.
    #[inline(always)]
    pub fn renewal(
        &self,
        tally: &mut Tally,
        queue: Queue,
        score: Score,
        bytes: usize,
    ) -> Option<Score> {
        self.remarc.renewal(tally, queue, score, bytes)
    }

    /// Notes that an entry was kept in another queue than its verdict named.
    pub fn divert(&self, hash: u64) {
        self.remarc.divert(hash);
    }

    /// The queue to sweep next for room.
    pub fn victim(&self, occupancy: Occupancy) -> Queue {
        self.remarc.victim(occupancy)
    }

    /// As [`victim`](Self::victim), for a run of sweeps.
    pub fn turns(&self, occupancy: Occupancy) -> Turns<'_> {
        self.remarc.turns(occupancy)
    }

    /// Folds a writer's counts into the policy's, about once a page.
    pub fn settle(&self, tally: &mut Tally) {
        self.remarc.settle(tally);
    }

    /// Whether the cache has ever evicted. Until then scores and ghosts decide nothing.
    #[inline]
    pub fn is_evicting(&self) -> bool {
        self.evicting.load(Relaxed)
    }

    pub fn start_evicting(&self) {
        if !self.is_evicting() {
            self.evicting.store(true, Relaxed);
        }
    }
}

/// ARC or LRU, behind one lock that readers never wait for.
#[derive(Debug)]
pub struct ListPolicy<S> {
    lists: CachePadded<Mutex<Replacer<S>>>,
    promotions: Promotions,
    stripes: usize,
    rule: Rule,
}

impl<S: Storage> ListPolicy<S> {
    /// The memory that does not follow the number of entries.
    pub fn fixed_bytes(&self) -> usize {
        size_of::<Self>() + self.stripes * Promotions::STRIPE_BYTES
    }

    /// What tracking an entry costs, its ghost included.
    pub fn bytes_an_entry(&self) -> usize {
        const NODE_BYTES: usize = 33;
        if self.rule == Rule::Arc { 2 * NODE_BYTES } else { NODE_BYTES }
    }

    pub fn inspect_storage<R>(&self, inspect: impl FnOnce(&S) -> R) -> R {
        inspect(lock(&self.lists).storage())
    }

    pub fn set_capacity(&self, weight: usize) {
        lock(&self.lists).set_capacity(weight as u64);
    }

    /// Enters a key that was just written, and says whether the lists are then over their capacity.
    pub fn track(&self, hash: u64, weight: usize) -> Result<bool, policy_arc::NoRoom> {
        let mut lists = self.drained();
        lists.reserve()?;
        lists.insert(hash, weight as u32)?;
        Ok(lists.weight() > lists.capacity())
    }

    /// Takes out a hash to evict, while the lists are over their capacity.
    pub fn next_victim(&self) -> Option<u64> {
        lock(&self.lists).next_victim()
    }

    /// Takes out a hash to evict, whatever the capacity.
    pub fn force_victim(&self) -> Option<u64> {
        self.drained().evict()
    }

    #[cold]
    #[inline(never)]
    fn record_hit(&self, hash: u64) {
        self.promotions.record(thread_id::register(), hash, || self.lists.try_lock().ok());
    }

    /// The lists, up to date with this thread's hits.
    fn drained(&self) -> MutexGuard<'_, Replacer<S>> {
        thread_id::register();
        let mut lists = lock(&self.lists);
        self.promotions.drain(thread_id::get(), &mut lists);
        lists
    }
}
