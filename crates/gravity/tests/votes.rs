//! Simulated readers against the votes. `--nocapture` shows the figures.
#![cfg(not(loom))]

use std::thread;

use fastrand::Rng;
use gravity::{Owner, Votes};

/// Reads of a key between its becoming a candidate and the sweep that moves it.
const LAG: u32 = 16;

#[derive(Clone)]
struct Key {
    owner: Owner,
    votes: Votes,
    waited: u32,
    moves: usize,
    writes: usize,
}

impl Key {
    fn on_node_zero(count: usize) -> Vec<Self> {
        vec![
            Self { owner: Owner::new(0), votes: Votes::default(), waited: 0, moves: 0, writes: 0 };
            count
        ]
    }

    fn read(&mut self, reader: usize, lag: u32) {
        let (reader, votes) = (Owner::new(reader), self.votes);
        let local = reader == self.owner;
        if !(local && votes.is_empty()) && votes.sample() {
            self.votes = if local { votes.against() } else { votes.for_node(reader) };
            self.writes += 1;
        }
        match self.votes.candidate() {
            None => self.waited = 0,
            Some(_) if self.waited < lag => self.waited += 1,
            Some(owner) => {
                (self.owner, self.votes) = (owner, Votes::default());
                self.moves += 1;
            }
        }
    }
}

fn share(keys: &[Key], counts: impl Fn(usize, &Key) -> bool) -> f64 {
    keys.iter().enumerate().filter(|(index, key)| counts(*index, key)).count() as f64
        / keys.len() as f64
}

fn read_own_quarters(keys: &mut [Key]) {
    keys.iter_mut().enumerate().for_each(|(index, key)| key.read(index % 4, LAG));
}

fn remote_share(keys: &[Key]) -> f64 {
    share(keys, |index, key| key.owner.index() != index % 4)
}

#[test]
fn keys_reach_their_only_reader_whatever_the_length_of_its_loop() {
    for count in [1024, 4096, 10_000, 65_536] {
        let mut keys = Key::on_node_zero(count);
        assert_eq!(remote_share(&keys), 0.75);
        (0..128).for_each(|_| read_own_quarters(&mut keys));
        println!("{count} keys: {:.2}% remote after 128 reads", remote_share(&keys) * 100.0);
        assert!(remote_share(&keys) <= 0.02);
    }
}

#[test]
fn short_threads_do_not_repeat_each_other() {
    let mut keys = Key::on_node_zero(2000);
    for _ in 0..128 {
        thread::scope(|scope| drop(scope.spawn(|| read_own_quarters(&mut keys))));
    }
    assert!(remote_share(&keys) <= 0.02);
}

#[test]
fn evenly_shared_keys_stay_even_without_a_lag() {
    for nodes in [2, 3, 4, 8] {
        let mut keys = Key::on_node_zero(10_000);
        for reader in (0..nodes).cycle().take(128 * nodes) {
            keys.iter_mut().for_each(|key| key.read(reader, 0));
        }
        let moved = share(&keys, |_, key| key.moves > 0);
        println!("{nodes} nodes: {:.2}% moved in 128 reads a node", moved * 100.0);
        assert!(moved <= 0.03);
    }
}

#[test]
fn hot_shared_keys_are_seldom_written_and_hardly_ever_move() {
    const READS: usize = 10_000_000;
    let mut rng = Rng::with_seed(1);
    for nodes in [2, 4] {
        let key = &mut Key::on_node_zero(1)[0];
        (0..READS).for_each(|_| key.read(rng.usize(..nodes), 0));
        println!("{nodes} nodes: {} moves, {} writes in {READS} reads", key.moves, key.writes);
        assert!(key.moves <= READS / 100_000);
        assert!(key.writes <= READS / 40);
    }
}

#[test]
fn a_dominant_reader_wins_a_key_that_was_shared() {
    let mut rng = Rng::with_seed(2);
    for (percent, reads) in [(100, 700), (90, 1500), (80, 4000)] {
        let mut keys = Key::on_node_zero(500);
        for key in &mut keys {
            (0..1000).for_each(|_| key.read(rng.usize(..4), LAG));
            (0..reads).for_each(|_| key.read(usize::from(rng.u32(..100) < percent), LAG));
        }
        assert!(share(&keys, |_, key| key.owner.index() == 1) >= 0.97, "{percent}%");
    }
}

#[test]
fn every_bit_pattern_is_valid_and_stays_within_twelve_bits() {
    let last = Owner::new(Owner::LIMIT - 1);
    for votes in (0..=u16::MAX).map(Votes::from_bits) {
        for next in [votes, votes.against(), votes.for_node(last)] {
            assert!(next.bits() < 1 << Votes::BITS);
        }
        assert_eq!((0..64).fold(votes, |votes, _| votes.for_node(last)).candidate(), Some(last));
        assert!((0..16).fold(votes, |votes, _| votes.against()).is_empty());
    }
}
