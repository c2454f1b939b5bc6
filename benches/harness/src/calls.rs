//! The `bench calls` command: every call, beside the peers' same call.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use furrballs_peers::all_calls::{Entry, STEPS, Step};
use furrballs_peers::{KeyId, Room, Setup};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::bench::between;
use crate::figures::median;
use crate::report::{Output, Table, number, progress};
use crate::timing::in_threads;

/// What [`Step::Lengthen`] adds to a value.
const LENGTHENING: usize = 8;
/// A small cache repeats the steps until it has seen this many keys.
const LEAST_KEYS_TIMED: usize = 100_000;

/// Times each call beside the peers' same call.
#[derive(Args, Debug)]
pub struct Options {
    /// Entries in the cache; each number gets a table
    #[arg(long, value_delimiter = ',', default_value = "1000,500000", value_parser = value_parser!(u32).range(1..=50_000_000))]
    keys: Vec<u32>,
    /// Bytes in a key
    #[arg(long, default_value_t = 16, value_parser = between(KeyId::BYTES as u64, 65_535))]
    key_size: usize,
    /// Bytes in a value
    #[arg(long, default_value_t = 64, value_parser = between(0, 64 << 20))]
    value_size: usize,
    /// Peers to run
    #[arg(long, value_delimiter = ',', default_value = "quick_cache,moka", value_parser = ["quick_cache", "moka"])]
    peers: Vec<String>,
    /// Time `ObjectCache` instead of `Cache`
    #[arg(long)]
    pub objects: bool,
    /// Threads that divide the keys. The time then includes starting them
    #[arg(long, default_value_t = 1, value_parser = between(1, 1024))]
    threads: usize,
    /// The least number of rounds; the median is reported
    #[arg(long, default_value_t = 3, value_parser = between(1, 1000))]
    rounds: usize,
    #[command(flatten)]
    output: Output,
}

/// Runs the command for `ours` and the peers that the options name.
pub fn run(options: &Options, ours: Entry) -> Result<()> {
    let is_chosen = |peer: &Entry| options.peers.iter().any(|name| name == peer.0);
    let caches: Vec<Entry> = [ours]
        .into_iter()
        .chain(furrballs_peers::CALL_PEERS.into_iter().filter(is_chosen))
        .collect();
    for &keys in &options.keys {
        let times = measure(options, &caches, keys)?;
        let names = caches.iter().map(|cache| cache.0);
        let headings = ["Nanoseconds a key", "Keys"].into_iter().chain(names).chain(["Ratio"]);
        let mut table = Table::new(1, headings);
        for (call, times) in rows().zip(times) {
            let times: Vec<Option<f64>> = times.into_iter().map(median).collect();
            let best_peer = times[1..].iter().flatten().copied().reduce(f64::min);
            let ratio = number(best_peer.zip(times[0]).map(|(peer, ours)| peer / ours), 2);
            let figures = times.into_iter().map(|time| number(time, 1));
            table
                .row([call.to_owned(), keys.to_string()].into_iter().chain(figures).chain([ratio]));
        }
        options.output.print(&table)?;
    }
    Ok(())
}

fn rows() -> impl Iterator<Item = &'static str> {
    ["new"].into_iter().chain(STEPS.map(|(_, call)| call)).chain(["drop"])
}

/// Each round's time, by row and then by cache.
fn measure(options: &Options, caches: &[Entry], keys: u32) -> Result<Vec<Vec<Vec<f64>>>> {
    let Options { key_size, value_size, threads, .. } = *options;
    let value = vec![b'v'; value_size + LENGTHENING];
    let keys = keys as usize;
    let setup = Setup {
        timed: true,
        threads,
        ..Setup::new(Room::Entries((2 * keys).max(64)), key_size, value.len())
    };

    let rounds = options.rounds.max(LEAST_KEYS_TIMED / keys / (1 + value_size / 1024));
    let mut times = vec![vec![Vec::new(); caches.len()]; rows().count()];
    for _ in progress(rounds as u64).wrap_iter(0..rounds) {
        for (column, &(name, build)) in caches.iter().enumerate() {
            let mut record_time = |row: usize, start: Instant| {
                let time = start.elapsed().as_secs_f64() * 1e9 / keys as f64;
                times[row][column].push(time);
            };
            let start = Instant::now();
            let cache = build(&setup);
            record_time(0, start);
            for (position, (step, call)) in STEPS.into_iter().enumerate() {
                let value = if step == Step::Lengthen { &value } else { &value[..value_size] };
                // A new order each time, which therefore is not that of the entries in memory.
                let key_bytes = shuffled_keys(keys, key_size, position as u64);
                let order: Vec<_> = key_bytes.chunks_exact(key_size).collect();
                let start = Instant::now();
                let run = |keys: &[&[u8]]| cache.run_step(step, keys, value);
                let counted = match threads > 1 && step.is_by_key() {
                    true => in_threads(order.chunks(keys.div_ceil(threads)), run).into_iter().sum(),
                    false => run(&order),
                };
                if let Some(counted) = counted {
                    record_time(1 + position, start);
                    ensure!(counted == keys, "{name}: {call} worked for {counted} keys of {keys}");
                }
            }
            let start = Instant::now();
            drop(cache);
            record_time(1 + STEPS.len(), start);
        }
    }
    Ok(times)
}

fn shuffled_keys(keys: usize, key_size: usize, seed: u64) -> Vec<u8> {
    let mut numbers: Vec<u32> = (0..keys as u32).collect();
    numbers.shuffle(&mut SmallRng::seed_from_u64(seed));
    let mut key_bytes = KeyId::template(key_size).repeat(numbers.len());
    for (number, key) in numbers.into_iter().zip(key_bytes.chunks_exact_mut(key_size)) {
        KeyId::new(number).stamp(key);
    }
    key_bytes
}
