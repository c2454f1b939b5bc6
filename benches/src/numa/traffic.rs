//! Who asks for which keys.

use std::thread::{self, ThreadId};

use clap::ValueEnum;
use furrballs::{NodeId, Topology};
use furrballs_harness::stream::{Mix, Zipf, scattered};
use furrballs_peers::{Call, Client, Driver, KeyId, Operation, Request};
use serde::Serialize;

pub const KEY_BYTES: usize = 16;
pub const VALUE_BYTES: usize = 64;
/// About what an entry takes in the cache.
pub const ENTRY_BYTES: usize = KEY_BYTES + VALUE_BYTES + 24;
pub const READ_MOSTLY: f64 = 0.05;
const SKEW: f64 = 0.99;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// Each node has keys of its own, and there is room for half
    Partitioned,
    /// All nodes ask for the same keys, and there is room for half
    Shared,
    /// As partitioned, but after the warm-up each node takes over the next one's keys
    Shifting,
    /// One node loads every key and all fit; then each node asks for its own part
    OneLoader,
}

/// The requests of some seats, each on a node.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub pattern: Pattern,
    pub keys: u32,
    pub nodes: u32,
    pub writes: f64,
}

impl Traffic {
    /// The keys that `node` asks for, in an order unrelated to their popularity.
    pub fn part(self, node: u32) -> impl Iterator<Item = u32> {
        let share = self.keys / self.nodes;
        (0..share).map(move |position| node * share + scattered(position, share))
    }

    /// An endless stream for a thread on `node`.
    pub fn requests(self, node: u32, seed: u64) -> impl Iterator<Item = Request> + Send {
        let share = self.keys / self.nodes;
        let (first, keys) =
            if self.pattern == Pattern::Shared { (0, self.keys) } else { (node * share, share) };
        let operations = Mix { writes: self.writes, ..Mix::default() }.requests(1, 0.0, !seed);
        let mut ranks = Zipf::new(keys, SKEW, seed);
        operations.map(move |it| Request::new(it.operation(), KeyId::new(first + ranks.draw())))
    }
}

/// A thread's place on a node, and the requests that it goes round and round.
pub struct Seat {
    topology: Topology,
    node: NodeId,
    thread: Option<ThreadId>,
    client: Client,
    stream: Vec<Request>,
    served: usize,
}

impl Seat {
    pub fn new(topology: &Topology, node: NodeId) -> Self {
        let (topology, client) = (topology.clone(), Client::new(KEY_BYTES, &[VALUE_BYTES]));
        Self { topology, node, thread: None, client, stream: Vec::new(), served: 0 }
    }

    pub fn deal(&mut self, requests: impl Iterator<Item = Request>) {
        (self.stream, self.served) = (requests.collect(), 0);
    }

    /// Writes these keys from this seat.
    pub fn load(&mut self, cache: &dyn Driver, keys: impl Iterator<Item = u32>) {
        self.deal(keys.map(|key| Request::new(Operation::Write, KeyId::new(key))));
        while self.serve(cache, Client::BATCH) > 0 {}
    }

    /// Serves up to `count` requests on this seat's node, and says how many were left to serve.
    pub fn serve(&mut self, cache: &dyn Driver, count: usize) -> usize {
        // One thread takes every simulated seat in turn, which needs no system call.
        let thread = Some(thread::current().id());
        if std::mem::replace(&mut self.thread, thread) != thread || self.topology.is_simulated() {
            self.topology.pin_current_thread(self.node).expect("the seat's node has CPUs");
        }
        let rest = &self.stream[self.served..];
        let batch = &rest[..count.min(rest.len())];
        cache.serve(Call::Borrow, batch, &mut self.client);
        self.served += batch.len();
        batch.len()
    }

    /// Serves a batch, starting the stream again if it has ended.
    pub fn serve_endlessly(&mut self, cache: &dyn Driver) -> usize {
        self.served %= self.stream.len();
        self.serve(cache, Client::BATCH)
    }
}
