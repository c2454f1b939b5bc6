//! An adaptive eviction policy for caches whose queues are FIFOs of pages.
//!
//! The cache keeps a six-bit [`Score`] for each entry and lends some words for ghosts. [`Remarc`]
//! says where a new entry goes, whose oldest page to sweep, and what becomes of each entry on it.
//! Here a page is one entry, which is the least a cache can be:
//!
//! ```
//! use policy_remarc::{Occupancy, Queue, Remarc, Swept, Tally, Verdict};
//! use std::collections::{HashMap, VecDeque};
//! use std::sync::atomic::AtomicU64;
//!
//! let (policy, mut tally) = (Remarc::new(), Tally::default());
//! let ghosts: Vec<_> = (0..Remarc::ghost_words(100)).map(|_| AtomicU64::new(0)).collect();
//! let mut scores = HashMap::new();
//! let mut queues: [VecDeque<u64>; Queue::COUNT] = Default::default();
//!
//! // Key 0 is popular, and then a scan of twice the capacity goes by.
//! for key in (1..50).flat_map(|key| [key, 0]).chain(1000..1200u64) {
//!     let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
//!     if let Some(score) = scores.get_mut(&hash) {
//!         *score = policy.on_hit(*score);
//!         continue;
//!     }
//!     while scores.len() == 100 {
//!         let bytes = queues.each_ref().map(VecDeque::len);
//!         let queue = policy.victim(Occupancy { bytes, entries: scores.len() });
//!         let hash = queues[queue.index()].pop_front().unwrap();
//!         let score = scores.remove(&hash).unwrap();
//!         let entry = Swept { hash, bytes: 1, queue, score, may_keep: true, wanted_elsewhere: false };
//!         if let Verdict::Keep(queue, score) = policy.verdict(&mut tally, &ghosts, entry) {
//!             queues[queue.index()].push_back(hash);
//!             scores.insert(hash, score);
//!         }
//!     }
//!     let (queue, score) = policy.admit(&mut tally, &ghosts, hash, 1);
//!     queues[queue.index()].push_back(hash);
//!     scores.insert(hash, score);
//!     policy.settle(&mut tally);
//! }
//! assert!(scores.contains_key(&0));
//! ```
//!
//! # Design
//!
//! An entry moves only when its page is swept, and keeping it costs a copy. So the policy deals in
//! *laps*, the trips from a queue's newest page to its oldest. Its clock is admissions: a
//! *turnover* has passed when as many keys have come in as the cache holds, and an *epoch* is a
//! sixteenth of that. Nothing depends on the time of day or on the size of the cache.
//!
//! **Two queues.** A new key gets one lap of probation. Most are never read again and leave
//! without ever being copied. One that was hit moves to the main queue for a lap. There, laps with
//! a hit earn two more, then four, then seven, and laps without one use them up. An entry that is
//! twice the average size earns half as many, though a hit always earns one. The queues and ghosts
//! are those of 2Q and S3-FIFO; the laps are a CLOCK whose hand is the sweep.
//!
//! **Bursts are one use.** A key is often read a few times by the request that fetched it and then
//! never again. A new entry's score therefore holds the epoch of its admission, and up to six hits
//! in the same or the next epoch prove nothing. The seventh does, since the clock stands still in
//! a cache that has no misses. All of this is folded into a 64-byte table, rewritten once an
//! epoch, so a hit is one load from a line that every core holds.
//!
//! **Ghosts.** An evicted key leaves 21 bits: a fingerprint, the epoch and how far it had come.
//! There are three ghosts for every two entries. A key that returns goes straight to the main
//! queue, with a head start if it had been hit there. The exception is one that left probation on
//! its first visit and stayed away for most of a turnover; it has to come back once more. That is
//! LIRS's test of reuse distance, and it lets part of a long loop settle instead of all of it
//! passing through. A loop only a little longer than the cache passes that test; it shows itself
//! when most of the main queue's victims come straight back, and while they do, seven in eight
//! returning keys stay in probation.
//!
//! **The balance.** ARC moves a boundary one step for each ghost hit. This policy estimates where
//! the boundary belongs, which takes far fewer misses. For each queue it measures the share of
//! victims that came straight back. If a key's chance of being read falls as one over its idle
//! time, an extra byte is worth the same to both queues when their laps are in the ratio of those
//! shares, and [`Remarc::victim`] deals out sweeps to hold that ratio. It runs from 1/4, where
//! only recency matters and the cache is nearly LRU, to 64, where probation is a sliver and the
//! main queue all but stands still.
//!
//! **Spare space goes to the main queue.** While the cache first fills, and whenever probation is
//! large although nothing comes back, new keys skip it. They then stay for a long lap, which is
//! the only way to get a hit from a loop too long for the ghosts to see. If sweeps keep nothing
//! and the arriving entries are larger than the residents, it is no loop, and the queue is drained.
//!
//! **Locality is another axis.** Whether an entry stays is decided as above. Where it stays is the
//! caller's [`Swept::wanted_elsewhere`], which turns a keep into a [`Verdict::Migrate`].
//!
//! **What may be lost.** Racing hits may overwrite each other's score, racing evictions may drop a
//! ghost, and a [`Tally`] reaches the balance a page late. Each costs at worst a miss. Admissions
//! and verdicts write only the caller's tally and one word of ghosts.

mod balance;
mod fate;
mod ghost;
mod policy;
mod queue;
mod score;

pub use balance::Tally;
pub use policy::{Remarc, Swept, Verdict};
pub use queue::{Occupancy, Queue};
pub use score::Score;
