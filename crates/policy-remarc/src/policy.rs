//! The decisions: admit, hit, verdict and victim.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

use crate::balance::{self, Balance, Change, EPOCHS, Params, Study};
use crate::fate::{Fate, SIZE_LIMITS};
use crate::ghost::{self, GhostOrigin};
use crate::score::{SCORES, STAMPED_SCORES, STATES, Score, State};
use crate::scout::Roster;
use crate::{Occupancy, Queue, Tally};

/// A key that left probation on its first visit, and stayed away for more turnovers than this,
/// starts in probation again. If all of a long loop entered the main queue, the loop would flush
/// the part of itself that fits there.
const PROMPT_RETURN: f64 = 1.0;

/// The score of an entry that stays without having earned a rank.
const UNRANKED: Score = State::rested(0).score();
/// The score of a key that returns with a head start.
const RANKED: Score = State::rested(1).score();

/// Marks the branch that calls it as rare.
#[cold]
#[inline]
fn cold_path() {}

/// A live entry on a page that is being swept.
#[derive(Clone, Copy, Debug)]
pub struct Swept {
    /// The key's hash.
    pub hash: u64,
    /// The memory that the entry takes.
    pub bytes: usize,
    /// The queue that the page came from.
    pub queue: Queue,
    /// The entry's current score.
    pub score: Score,
    /// False once the sweep may copy no more, which forces an eviction.
    pub may_keep: bool,
    /// Whether the entry's readers are mostly on another node.
    pub wanted_elsewhere: bool,
}

/// What becomes of a swept entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Give it a lap of this queue, with this score. The queue is rarely probation. A cache that
    /// cannot obey calls [`Remarc::divert`].
    Keep(Queue, Score),
    /// As `Keep`, on the node that wants it.
    Migrate(Queue, Score),
    /// Drop it.
    Evict,
}

/// Deals out sweeps between the queues.
#[derive(Debug)]
pub struct Turns<'a> {
    /// The main queue's, in units of 2^-32.
    share: u32,
    owed_to_main: &'a AtomicU32,
}

impl Turns<'_> {
    /// The queue whose turn it is.
    #[inline]
    pub fn take(&self) -> Queue {
        // Threads that race here get the same turn, which favours neither queue.
        let (owed, is_whole) = self.owed_to_main.load(Relaxed).overflowing_add(self.share);
        self.owed_to_main.store(owed, Relaxed);
        if is_whole || self.share == u32::MAX { Queue::Main } else { Queue::Probation }
    }
}

/// Written a few times an epoch and read by every call.
#[derive(Debug)]
struct Published {
    after_hit: [AtomicU8; SCORES],
    params: AtomicU32,
    size_limits: [AtomicUsize; SIZE_LIMITS],
}

impl Published {
    /// An entry may start a lap with `score` if it is smaller than this.
    #[inline(always)]
    fn size_limit(&self, score: Score) -> &AtomicUsize {
        &self.size_limits[score.index() % SIZE_LIMITS]
    }
}

/// Written once a page.
#[derive(Debug)]
struct Ledger {
    balance: Mutex<Balance>,
    /// The balance's lap ratio and probation's least share, as the bits of an `f64`.
    ratio: AtomicU64,
    least_probation: AtomicU64,
    roster: Roster,
    /// The fraction of a sweep owed to the main queue, in units of 2^-32.
    owed_to_main: AtomicU32,
    /// The latest [`Occupancy`]; `entries` is zero until there has been one.
    bytes: [AtomicUsize; Queue::COUNT],
    entries: AtomicUsize,
}

/// The policy's shared state: one for a whole cache. No method blocks.
///
/// Every atomic is a hint that guards no other memory, so all orderings are relaxed.
#[derive(Debug)]
pub struct Remarc {
    published: CachePadded<Published>,
    ledger: Ledger,
}

impl Default for Remarc {
    fn default() -> Self {
        Self::new()
    }
}

impl Remarc {
    /// The memory that a policy allocates, which it does when the cache has begun to evict.
    pub const HEAP_BYTES: usize = size_of::<Study>();

    /// A policy that has seen nothing.
    pub fn new() -> Self {
        let published = Published {
            after_hit: [0; SCORES].map(AtomicU8::new),
            params: 0.into(),
            size_limits: [0; SIZE_LIMITS].map(AtomicUsize::new),
        };
        let (ratio, least_probation, owed_to_main, bytes, entries) = Default::default();
        let balance = Mutex::new(Balance::new());
        let ledger = Ledger {
            balance,
            ratio,
            least_probation,
            roster: Roster::new(),
            owed_to_main,
            bytes,
            entries,
        };
        let policy = Self { published: published.into(), ledger };
        policy.publish(&Balance::new(), Change::Laps);
        policy
    }

    /// How many words of ghosts suit a cache of `entries` entries: four bytes for each.
    ///
    /// The words start as zeros. Any number works, and it may change at any time; that only
    /// forgets the ghosts.
    pub const fn ghost_words(entries: usize) -> usize {
        entries / 2
    }

    /// The one word that [`admit`](Self::admit) and [`verdict`](Self::verdict) touch for `hash`,
    /// to prefetch.
    #[inline]
    pub fn ghost_line(ghosts: &[AtomicU64], hash: u64) -> Option<&AtomicU64> {
        ghost::word(ghosts, hash)
    }

    /// The score of an entry after a read or an overwrite. It stops changing after at most five
    /// hits, and after one if the entry has been swept before.
    #[inline]
    pub fn on_hit(&self, score: Score) -> Score {
        Score::from_bits(self.published.after_hit[score.index()].load(Relaxed))
    }

    /// Where a new key goes, and its first score. Call it for every new key, even while there is
    /// room: admissions are the policy's clock.
    #[inline(always)]
    pub fn admit(
        &self,
        tally: &mut Tally,
        ghosts: &[AtomicU64],
        hash: u64,
        bytes: usize,
    ) -> (Queue, Score) {
        let params = self.params();
        let flow = &mut tally.flow;
        flow.admitted_bytes = flow.admitted_bytes.wrapping_add(bytes as u64);
        let Some(ghost) = ghost::find(ghosts, hash, params.epoch) else {
            flow.new_keys += 1;
            return (params.queue_for_new_keys, State::Fresh { stamp: params.epoch }.score());
        };
        let left = ghost.origin.queue().index();
        flow.returns[left][usize::from(ghost.age <= params.near[left])] += 1;
        let too_late = ghost.origin == GhostOrigin::ProbationFirst
            && ghost.age >= (PROMPT_RETURN * EPOCHS) as u8;
        // The same eighth is let in each time round a loop, so the rest stop displacing it.
        let turned_away = params.thrashing && !(hash >> 16).is_multiple_of(8);
        let score = if ghost.origin.is_proven() { RANKED } else { UNRANKED };
        (if too_late || turned_away { Queue::Probation } else { Queue::Main }, score)
    }

    /// Decides the fate of a swept entry, and leaves a ghost if it is evicted.
    #[inline(always)]
    pub fn verdict(&self, tally: &mut Tally, ghosts: &[AtomicU64], entry: Swept) -> Verdict {
        let fate = Fate::of(entry.score, entry.queue);
        tally.census.add(entry.queue, entry.score, 1);
        let has_claim = self.has_claim(fate, entry.bytes);
        // Votes are reads too, though few of them reach the score.
        if has_claim || entry.wanted_elsewhere {
            tally.flow.kept = true;
            if entry.may_keep {
                let next = if has_claim { fate.next } else { UNRANKED };
                return match entry.wanted_elsewhere {
                    true => Verdict::Migrate(Queue::Main, next),
                    false => Verdict::Keep(Queue::Main, next),
                };
            }
        } else if Roster::is_candidate(entry.hash) {
            cold_path();
            if !entry.may_keep {
                self.divert(entry.hash);
            } else if self.ledger.roster.retains(entry.hash, fate.origin) {
                return Verdict::Keep(Queue::Probation, UNRANKED);
            }
        }
        tally.flow.evicted[entry.queue.index()] += 1;
        ghost::insert(ghosts, entry.hash, fate.origin, self.params().epoch);
        Verdict::Evict
    }

    /// Notes that an entry is not in the queue that its verdict named. The policy would otherwise take an
    /// entry that is missing from probation for one that was used.
    pub fn divert(&self, hash: u64) {
        self.ledger.roster.dismiss(hash);
    }

    /// The score with which [`verdict`](Self::verdict) would keep an entry in the main queue. If it would
    /// not, this has no effect, so a cache can ask before it has locked the entry.
    #[inline(always)]
    pub fn renewal(
        &self,
        tally: &mut Tally,
        queue: Queue,
        score: Score,
        bytes: usize,
    ) -> Option<Score> {
        let fate = Fate::of(score, queue);
        // No branch depends on the answer, which a processor cannot predict.
        let has_claim = self.has_claim(fate, bytes);
        tally.census.add(queue, score, has_claim.into());
        tally.flow.kept |= has_claim;
        has_claim.then_some(fate.next)
    }

    #[inline(always)]
    fn has_claim(&self, fate: Fate, bytes: usize) -> bool {
        bytes < self.published.size_limit(fate.next).load(Relaxed)
    }

    /// Folds a writer's counts into the shared state; call it for each page filled. If another
    /// writer is doing so, the counts stay in `tally` for next time.
    pub fn settle(&self, tally: &mut Tally) {
        let Ok(mut balance) = self.ledger.balance.try_lock() else { return };
        let bytes = self.ledger.bytes.each_ref().map(|bytes| bytes.load(Relaxed));
        let entries = self.ledger.entries.load(Relaxed);
        let occupancy = (entries > 0).then_some(Occupancy { bytes, entries });
        if let Some(change) = balance.absorb(tally, occupancy, &self.ledger.roster) {
            self.publish(&balance, change);
        }
    }

    /// The queue whose oldest page is swept next; if it has no full page, sweep the other. Call it
    /// once for each page swept to make room, and for no other reason.
    pub fn victim(&self, occupancy: Occupancy) -> Queue {
        self.turns(occupancy).take()
    }

    /// As [`victim`](Self::victim), for a run of sweeps that hardly changes the occupancy.
    pub fn turns(&self, occupancy: Occupancy) -> Turns<'_> {
        let ledger = &self.ledger;
        for (latest, bytes) in ledger.bytes.iter().zip(occupancy.bytes) {
            latest.store(bytes, Relaxed);
        }
        ledger.entries.store(occupancy.entries.max(1), Relaxed);
        let [ratio, least] =
            [&ledger.ratio, &ledger.least_probation].map(|bits| f64::from_bits(bits.load(Relaxed)));
        let share = balance::main_sweeps(occupancy, ratio, least);
        Turns { share: (share * f64::from(u32::MAX)) as u32, owed_to_main: &ledger.owed_to_main }
    }

    #[inline]
    fn params(&self) -> Params {
        Params::unpack(self.published.params.load(Relaxed))
    }

    fn publish(&self, balance: &Balance, change: Change) {
        let (params, published) = (balance.params(), &self.published);
        let epoch_is_new = params.epoch != self.params().epoch;
        if epoch_is_new || change == Change::Laps {
            let rules = balance.hit_rules();
            // Only the scores of new entries depend on the epoch.
            let scores = if change == Change::Laps { SCORES } else { STAMPED_SCORES };
            for (next, state) in published.after_hit[..scores].iter().zip(&STATES) {
                next.store(state.after_hit(&rules).score().bits(), Relaxed);
            }
        }
        if change == Change::Laps {
            for (score, limit) in balance.size_limits() {
                published.size_limit(score).store(limit, Relaxed);
            }
        }
        published.params.store(params.pack(), Relaxed);
        self.ledger.ratio.store(balance.ratio().to_bits(), Relaxed);
        self.ledger.least_probation.store(balance.least_probation().to_bits(), Relaxed);
    }
}
