//! `bench mirror`: hits beside quick_cache, and what refreshes cost.

mod hits;
mod informers;
mod race;
mod refreshes;
mod shapes;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use furrballs::Cache;
use furrballs::mirror::Embedded;
use furrballs::mirror::protocol::{
    Delta, Fault, Gate, LeafId, Lookup, Primary, Pull, Reply, Routes,
};
use furrballs_harness::report::Output;
use furrballs_harness::stream::scattered;

#[derive(Args)]
pub struct Options {
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "hits,shapes,writer,refreshes,informers")]
    parts: Vec<Part>,
    /// Keys that are read
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..=50_000_000))]
    keys: u32,
    /// Bytes in a value
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(..=1 << 20))]
    value_bytes: u32,
    /// Reading threads
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// Changes a second beside the readers; `inf` is a writer that never pauses
    #[arg(long, value_delimiter = ',', default_value = "1e3,1e4,1e5,inf", value_parser = rate)]
    rates: Vec<f64>,
    /// Runs of each measurement, of which the median is shown
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Milliseconds in a run
    #[arg(long, default_value_t = 150, value_parser = value_parser!(u64).range(1..))]
    millis: u64,
    #[command(flatten)]
    output: Output,
}

fn rate(text: &str) -> Result<f64> {
    let rate = text.parse()?;
    ensure!(rate >= 1.0, "a rate is at least 1");
    Ok(rate)
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Each kind of read, with nothing to refresh
    Hits,
    /// Reads of other keys and values, in other numbers of leaves
    Shapes,
    /// Reads while another thread writes
    Writer,
    /// Deltas, snapshots, row sizes and shared refreshes
    Refreshes,
    /// Listings and subscriptions
    Informers,
}

pub fn run(options: &Options) -> Result<()> {
    options.parts.iter().try_for_each(|part| match part {
        Part::Hits => hits::quiet(options),
        Part::Shapes => shapes::run(options),
        Part::Writer => hits::beside_a_writer(options),
        Part::Refreshes => refreshes::run(options),
        Part::Informers => informers::run(options),
    })
}

type Key = [u8; 16];

fn key(number: u32) -> Key {
    format!("user:{number:011}").as_bytes().try_into().expect("a u32 has at most ten digits")
}

fn all_keys(keys: u32) -> impl Iterator<Item = Key> {
    (0..keys).map(move |position| key(scattered(position, keys)))
}

fn cache_with_room_for(keys: u32, value: &[u8]) -> Result<Cache> {
    Ok(Cache::new((16 << 20) + 2 * keys as usize * (value.len() + 32))?)
}

/// A store that mirrors take to be remote, and that counts what they ask of it.
#[derive(Clone)]
struct Remote {
    store: Embedded,
    latency: Duration,
    calls: Arc<AtomicUsize>,
    rows_sent: Arc<AtomicUsize>,
}

impl Remote {
    fn new(store: &Embedded, latency: Duration) -> Self {
        Self { store: store.clone(), latency, calls: Arc::default(), rows_sent: Arc::default() }
    }
}

impl Primary for Remote {
    async fn routes(&self) -> Result<Routes, Fault> {
        self.calls.fetch_add(1, Relaxed);
        Ok(self.store.routes().await?.map_gates(|_| Gate::Remote))
    }

    async fn delta(&self, leaf: LeafId, pull: Pull) -> Result<Delta, Fault> {
        self.calls.fetch_add(1, Relaxed);
        let delta = self.store.delta(leaf, pull).await?;
        self.rows_sent.fetch_add(delta.changes.len(), Relaxed);
        if !self.latency.is_zero() {
            std::thread::sleep(self.latency);
        }
        Ok(delta)
    }

    async fn read(&self, lookups: Vec<Lookup>) -> Result<Vec<Reply>, Fault> {
        self.calls.fetch_add(1, Relaxed);
        self.store.read(lookups).await
    }
}
