//! A model cache under the policy, and the exact policies that it is compared with.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU64;

use policy_arc::{Replacer, Rule};
use policy_remarc::{Occupancy, Queue, Remarc, Score, Swept, Tally, Verdict};

pub const ENTRIES: u64 = 3000;
const PAGE: usize = 30;

/// What a request does. A key that is taken is never written again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Write,
    /// A read, and nothing after a miss.
    Get,
    /// A read, and a write after a miss.
    Load,
    /// A read that removes the entry.
    Take,
}

pub type Request = (Call, u64);

trait Cache {
    /// Uses an entry, and says whether there was one.
    fn touch(&mut self, hash: u64) -> bool;
    fn insert(&mut self, hash: u64);
    fn remove(&mut self, hash: u64);

    /// The percentage of reads that miss.
    fn replay(&mut self, requests: &[Request]) -> f64 {
        let (mut reads, mut misses) = (0, 0);
        for &(call, key) in requests {
            let hash = fastrand::Rng::with_seed(key).u64(..);
            let hit = self.touch(hash);
            match call {
                Call::Write | Call::Load if !hit => self.insert(hash),
                Call::Take if hit => self.remove(hash),
                _ => {}
            }
            reads += u32::from(call != Call::Write);
            misses += u32::from(call != Call::Write && !hit);
        }
        100.0 * f64::from(misses) / f64::from(reads)
    }
}

impl Cache for Replacer {
    fn touch(&mut self, hash: u64) -> bool {
        self.access(hash)
    }

    fn insert(&mut self, hash: u64) {
        Replacer::insert(self, hash, 1).unwrap();
        self.next_victim();
    }

    fn remove(&mut self, hash: u64) {
        Replacer::remove(self, hash);
    }
}

/// How many entries were inserted, and how many sweeps kept, by the queue that was swept.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub inserts: u32,
    pub kept: [u32; Queue::COUNT],
}

#[derive(Default)]
struct Model {
    policy: Remarc,
    tally: Tally,
    ghosts: Vec<AtomicU64>,
    entries: HashMap<u64, (Queue, Score)>,
    /// These also hold the hashes of removed entries, which `live` leaves out.
    queues: [VecDeque<u64>; Queue::COUNT],
    live: [usize; Queue::COUNT],
    work: Work,
}

impl Model {
    fn store(&mut self, hash: u64, queue: Queue, score: Score) {
        self.queues[queue.index()].push_back(hash);
        self.live[queue.index()] += 1;
        self.entries.insert(hash, (queue, score));
    }

    fn take(&mut self, hash: u64) -> Option<Score> {
        let (queue, score) = self.entries.remove(&hash)?;
        self.live[queue.index()] -= 1;
        Some(score)
    }

    fn sweep(&mut self) {
        let queue = self.policy.victim(Occupancy { bytes: self.live, entries: self.entries.len() });
        for _ in 0..PAGE.min(self.live[queue.index()]) {
            let (hash, score) = loop {
                let hash = self.queues[queue.index()].pop_front().unwrap();
                if let Some(score) = self.take(hash) {
                    break (hash, score);
                }
            };
            let entry =
                Swept { hash, bytes: 1, queue, score, may_keep: true, wanted_elsewhere: false };
            if let Verdict::Keep(to, score) =
                self.policy.verdict(&mut self.tally, &self.ghosts, entry)
            {
                self.store(hash, to, score);
                self.work.kept[queue.index()] += 1;
            }
        }
    }
}

impl Cache for Model {
    fn touch(&mut self, hash: u64) -> bool {
        self.entries.get_mut(&hash).map(|(_, score)| *score = self.policy.on_hit(*score)).is_some()
    }

    fn insert(&mut self, hash: u64) {
        while self.entries.len() == ENTRIES as usize {
            self.sweep();
        }
        let (queue, score) = self.policy.admit(&mut self.tally, &self.ghosts, hash, 1);
        self.store(hash, queue, score);
        self.work.inserts += 1;
        if self.work.inserts.is_multiple_of(PAGE as u32) {
            self.policy.settle(&mut self.tally);
        }
    }

    fn remove(&mut self, hash: u64) {
        self.take(hash);
    }
}

/// The percentage of reads that miss under each policy, and the work that Remarc caused.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub remarc: f64,
    pub lru: f64,
    pub arc: f64,
    pub work: Work,
}

/// Replays `earlier`, which is not counted, and then `requests`.
pub fn compare(earlier: &[Request], requests: &[Request]) -> Outcome {
    let ghosts = (0..Remarc::ghost_words(ENTRIES as usize)).map(|_| 0.into()).collect();
    let mut model = Model { ghosts, ..Model::default() };
    model.replay(earlier);
    model.work = Work::default();
    let [lru, arc] = [Rule::Lru, Rule::Arc].map(|rule| {
        let mut exact = Replacer::new(rule, ENTRIES);
        exact.replay(earlier);
        exact.replay(requests)
    });
    Outcome { remarc: model.replay(requests), lru, arc, work: model.work }
}
