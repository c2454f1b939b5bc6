#![doc = include_str!("../README.md")]
//!
//! ## Design
//!
//! An entry is looked at only when its page is swept, and keeping it costs work. So the policy deals in
//! *laps*, the trips from a queue's newest page to its oldest. Its clock is admissions: a
//! *turnover* has passed when as many keys have come in as the cache holds, and an *epoch* is a
//! sixteenth of that. Nothing depends on the time of day or on the size of the cache.
//!
//! **Two queues.** A new key gets one lap of probation. Most are never read again and leave
//! without ever being copied. One that was hit moves to the main queue for a lap. There, each lap
//! with a hit raises its *rank*, which lets it rest for two laps, then four, then seven. An entry
//! that is twice the average size rests half as long, though a hit always earns one lap. The queues
//! and ghosts are those of 2Q and S3-FIFO; the laps are a CLOCK whose hand is the sweep.
//!
//! **Bursts are one use.** A key is often read a few times by the request that fetched it and then
//! never again. A new entry's score therefore holds the epoch of its admission, and up to four hits
//! in the same or the next epoch prove nothing. The fifth does, since the clock stands still in
//! a cache that has no misses. All of this is folded into a 64-byte table, rewritten once an
//! epoch, so a hit is one load from a line that every core holds.
//!
//! **Ghosts.** An evicted key leaves 21 bits: a fingerprint, the epoch and how far it had come.
//! There are three ghosts for every two entries. A key that returns goes straight to the main
//! queue for one lap, or for two if it had a rank or had left probation twice. More laps would cost
//! sweeps and, under steady skew, hits. The exception is a key that left probation on
//! its first visit and stayed away for a turnover; it has to come back once more. That is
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
//! only recency matters and the cache is nearly LRU, to 128, where probation is a sliver and the
//! main queue all but stands still.
//!
//! **Keys that are read later.** A token or a job's result is read once, after a delay. Its chance
//! does not fall with time, and after a miss nobody writes it again, so ghosts show nothing. The
//! policy therefore measures the age of first uses. Within probation's lap, the first hit writes the
//! age into the score. Beyond it, a few victims stay on as *scouts*, 32 in a turnover at most, and
//! one that is hit or removed stands for the many that were evicted. Every lap up to nine tenths of
//! the cache is then weighed against what the room brings in the main queue, and probation is not
//! swept until it has the best one. A cache whose first entries were nearly all used starts from a
//! long lap.
//!
//! **Ranks must earn their laps.** Where keys are used for a while and then never again, as in a
//! sliding window, a high rank marks a key that is finished. A score says whether its hit came on
//! the last lap allowed, and a rank whose last lap brings fewer hits than the others' loses laps,
//! down to one. The main queue is then a plain CLOCK.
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
//! ghost or miscount a scout, and a [`Tally`] reaches the balance a page late. Each costs at worst
//! some misses. Admissions and verdicts write only the caller's tally and one word of ghosts, but for
//! a scout's report.

mod balance;
mod fate;
mod ghost;
mod policy;
mod queue;
mod reuse;
mod score;
mod scout;
mod tally;
mod tenure;

pub use policy::{Remarc, Swept, Turns, Verdict};
pub use queue::{Occupancy, Queue};
pub use score::Score;
pub use tally::Tally;
