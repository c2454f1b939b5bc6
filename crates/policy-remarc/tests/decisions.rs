//! Single decisions, through the public interface.

use std::sync::atomic::AtomicU64;

use policy_remarc::{Occupancy, Queue, Remarc, Score, Swept, Tally, Verdict};

const ENTRIES: usize = 1600;
const BYTES: usize = 100;
/// No key with this bit in its hash is ever a scout.
const NO_SCOUT: u64 = 1 << 24;
const FULL: Occupancy = Occupancy { bytes: [160 * BYTES, 1440 * BYTES], entries: ENTRIES };

/// A policy whose cache has filled.
struct Rig {
    policy: Remarc,
    tally: Tally,
    ghosts: Vec<AtomicU64>,
}

impl Rig {
    fn new(words: usize) -> Self {
        let ghosts = (0..words).map(|_| AtomicU64::new(0)).collect();
        let mut rig = Self { policy: Remarc::new(), tally: Tally::default(), ghosts };
        rig.policy.victim(FULL);
        rig.wait(1);
        rig
    }

    fn wait(&mut self, epochs: usize) {
        for _ in 0..epochs {
            for _ in 0..ENTRIES / 16 {
                self.policy.admit(&mut self.tally, &[], 0, BYTES);
            }
            self.policy.settle(&mut self.tally);
        }
    }

    fn admit(&mut self, hash: u64) -> Swept {
        let hash = hash | NO_SCOUT;
        let (queue, score) = self.policy.admit(&mut self.tally, &self.ghosts, hash, BYTES);
        Swept { hash, bytes: BYTES, queue, score, may_keep: true, wanted_elsewhere: false }
    }

    fn hit(&self, entry: Swept, times: usize) -> Swept {
        Swept { score: (0..times).fold(entry.score, |score, _| self.policy.on_hit(score)), ..entry }
    }

    fn verdict(&mut self, entry: Swept) -> Verdict {
        self.policy.verdict(&mut self.tally, &self.ghosts, entry)
    }

    fn sweep(&mut self, entry: Swept) -> Option<Swept> {
        let Verdict::Keep(queue, score) = self.verdict(entry) else { return None };
        Some(Swept { queue, score, ..entry })
    }

    /// The sweeps that an entry survives with no further hit.
    fn laps(&mut self, entry: Swept) -> usize {
        std::iter::successors(Some(entry), |&entry| self.sweep(entry)).take(100).count() - 1
    }
}

#[test]
fn a_score_is_saturated_exactly_if_a_hit_leaves_it() {
    let policy = Remarc::new();
    for score in (0..1 << Score::BITS).map(Score::from_bits) {
        assert_eq!(score.is_saturated(), policy.on_hit(score) == score, "{score:?}");
    }
}

#[test]
fn every_score_settles_under_hits_and_runs_out_without_them() {
    let mut rig = Rig::new(0);
    for _ in 0..300 {
        rig.wait(1);
        for (bits, queue) in (0..=255).flat_map(|bits| Queue::ALL.map(|queue| (bits, queue))) {
            let admitted = Swept {
                hash: NO_SCOUT,
                bytes: BYTES,
                queue,
                score: Score::from_bits(bits),
                may_keep: true,
                wanted_elsewhere: false,
            };
            let hot = rig.hit(admitted, 5);
            assert_eq!(rig.hit(hot, 1).score, hot.score);
            assert!(rig.laps(admitted) <= 7 && (1..=7).contains(&rig.laps(hot)));
        }
    }
}

#[test]
fn a_burst_is_one_use_unless_it_goes_on() {
    let mut rig = Rig::new(0);
    let entry = rig.admit(1);
    let (burst, long_burst) = (rig.hit(entry, 4), rig.hit(entry, 5));
    assert_eq!([entry, burst, long_burst].map(|entry| rig.laps(entry)), [0, 0, 1]);
    rig.wait(2);
    assert_eq!([entry, burst].map(|entry| rig.laps(rig.hit(entry, 1))), [1, 1]);
}

#[test]
fn each_lap_with_a_hit_earns_more_and_large_entries_earn_less() {
    for (bytes, expected) in [
        (BYTES, [1, 2, 4, 7]),
        (2 * BYTES, [1, 1, 2, 4]),
        (usize::MAX / 2, [1; 4]),
        (0, [2, 3, 5, 7]),
    ] {
        let mut rig = Rig::new(0);
        let mut entry = Swept { bytes, ..rig.admit(1) };
        for laps in expected {
            let hot = rig.hit(entry, 7);
            assert_eq!(rig.laps(hot), laps, "{bytes} bytes");
            entry = rig.sweep(hot).unwrap();
        }
    }
}

#[test]
fn locality_and_the_allowance_override_the_score() {
    let mut rig = Rig::new(1);
    let cold = rig.admit(1);
    for entry in [cold, rig.hit(cold, 7)] {
        let wanted = Swept { wanted_elsewhere: true, ..entry };
        assert!(matches!(rig.verdict(wanted), Verdict::Migrate(Queue::Main, _)));
        assert_eq!(rig.verdict(Swept { may_keep: false, ..wanted }), Verdict::Evict);
    }
}

#[test]
fn a_word_remembers_its_three_newest_ghosts() {
    let mut rig = Rig::new(1);
    let hashes = [1, 0x1fff, 2, u64::MAX - 7];
    for entry in hashes.map(|hash| rig.admit(hash)) {
        assert_eq!((entry.queue, rig.verdict(entry)), (Queue::Probation, Verdict::Evict));
    }
    let queues = hashes.map(|hash| rig.admit(hash).queue);
    assert_eq!(queues, [Queue::Probation, Queue::Main, Queue::Main, Queue::Main]);
}

#[test]
fn a_late_stranger_must_return_twice() {
    let mut rig = Rig::new(1);
    for expected in [Queue::Probation, Queue::Probation, Queue::Main] {
        let entry = rig.admit(9);
        assert_eq!(entry.queue, expected);
        rig.laps(entry);
        rig.wait(20);
    }
}

#[test]
fn new_keys_are_rarely_taken_for_ghosts() {
    let (mut rig, mut rng) = (Rig::new(Remarc::ghost_words(ENTRIES)), fastrand::Rng::with_seed(1));
    let mistaken = (0..270_000).filter(|_| {
        let entry = rig.admit(rng.u64(..));
        rig.laps(entry);
        entry.queue == Queue::Main
    });
    assert!((60..140).contains(&mistaken.count()));
}

#[test]
fn a_renewal_is_the_verdict_of_an_entry_that_is_kept() {
    let mut rig = Rig::new(0);
    let entry = rig.admit(1);
    for (bits, queue) in (0..64).flat_map(|bits| Queue::ALL.map(|queue| (bits, queue))) {
        let score = Score::from_bits(bits);
        for bytes in [1, BYTES, 3 * BYTES] {
            let kept = rig.sweep(Swept { bytes, queue, score, ..entry }).map(|next| next.score);
            assert_eq!(rig.policy.renewal(&mut rig.tally, queue, score, bytes), kept);
        }
    }
}

#[test]
fn a_scout_stays_in_probation_until_it_is_recalled() {
    let mut rig = Rig::new(0);
    let mut scout = Swept { hash: 1, ..rig.admit(1) };
    assert_eq!(rig.verdict(Swept { may_keep: false, ..scout }), Verdict::Evict);
    let mut epochs = 0;
    while let Some(next) = rig.sweep(scout) {
        assert_eq!(next.queue, Queue::Probation);
        assert!(epochs < 16, "a scout stayed for a turnover");
        (scout, epochs) = (next, epochs + 1);
        rig.wait(1);
    }
    assert!(epochs > 8, "a scout left after {epochs} epochs");
}

#[test]
fn a_scout_that_was_diverted_is_a_scout_no_more() {
    let mut rig = Rig::new(0);
    let victim = Swept { hash: 1, ..rig.admit(1) };
    let scout = rig.sweep(victim).unwrap();
    rig.policy.divert(scout.hash);
    assert_eq!(rig.verdict(scout), Verdict::Evict);
}

#[test]
fn an_empty_queue_is_never_the_victim() {
    let policy = Remarc::new();
    for _ in 0..100 {
        assert_eq!(policy.victim(Occupancy { bytes: [0, 5], entries: 1 }), Queue::Main);
        assert_eq!(policy.victim(Occupancy { bytes: [5, 0], entries: 1 }), Queue::Probation);
    }
}
