//! `bench etcd`: a mirror beside etcd's own client, and through outages. Members have default
//! settings.

mod fail_over;
mod frozen;
mod passwords;
mod reads;
mod reconnection;
mod resync;
mod sharing;
mod visibility;

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};
use furrballs::{Cache, Etcd, Mirror};
use furrballs_cluster::Cluster;
use furrballs_harness::process::resident_bytes;
use furrballs_harness::report::{Output, Table};
use furrballs_harness::stream::scattered;

#[derive(Args)]
pub struct Options {
    /// What to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Keys in the prefix [default: 100,000, and 500,000 for resync]
    #[arg(long, value_parser = value_parser!(u32).range(1..=5_000_000))]
    keys: Option<u32>,
    /// Bytes in a value
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(8..=256 << 10))]
    value_bytes: u32,
    /// Runs of each measurement
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Milliseconds in a run of reads
    #[arg(long, default_value_t = 400, value_parser = value_parser!(u64).range(1..))]
    millis: u64,
    #[command(flatten)]
    output: Output,
    /// Be the process whose memory `resync` measures
    #[arg(long, hide = true)]
    resync_from: Option<String>,
    /// Be the process whose memory `frozen` measures
    #[arg(long, hide = true)]
    frozen_from: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Reads within a window, and linearizable ones
    Reads,
    /// From an acknowledged write to a read that shows it
    Visibility,
    /// From the death of the leader to a linearizable read
    FailOver,
    /// The time and memory of a snapshot that replaces another
    Resync,
    /// What a broken connection costs, after 400,000 writes to another prefix
    Reconnection,
    /// The memory of a client that was frozen during 600 writes of 1 MiB
    Frozen,
    /// Reads by a user who is no administrator, and 100 sign-ins after a restart
    Passwords,
    /// The threads and descriptors of 50 prefixes (Linux only)
    Sharing,
}

const PREFIX: &str = "bench/";
const MIB: f64 = (1 << 20) as f64;

pub fn run(options: &Options) -> Result<()> {
    if let Some(endpoint) = &options.resync_from {
        return resync::measure(endpoint);
    }
    if let Some(endpoint) = &options.frozen_from {
        return frozen::measure(endpoint);
    }
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    for part in parts {
        // The members, the keys that are loaded by default, and the measurement.
        let (members, keys, run): (_, _, fn(&Bench) -> Result<()>) = match part {
            Part::Reads => (3, Some(100_000), reads::run),
            Part::Visibility => (3, Some(100_000), visibility::run),
            Part::FailOver => (3, Some(100_000), fail_over::run),
            Part::Resync => (3, Some(500_000), resync::run),
            Part::Reconnection => (1, Some(100_000), reconnection::run),
            Part::Frozen => (1, None, frozen::run),
            Part::Passwords => (1, Some(100_000), passwords::run),
            Part::Sharing => (1, None, sharing::run),
        };
        let cluster = Cluster::start(members, &[]);
        let keys = keys.map_or(0, |usual| options.keys.unwrap_or(usual));
        let value = vec![7; options.value_bytes as usize];
        cluster.load((0..keys).map(|number| (full_key(&key(number)), &value[..])));
        let (version, bytes) = (cluster.version(), value.len());
        let caption =
            format!("etcd {version}, a cluster of {members}, {keys} values of {bytes} bytes");
        run(&Bench { cluster: &cluster, options, keys, caption })?;
    }
    Ok(())
}

struct Bench<'a> {
    cluster: &'a Cluster,
    options: &'a Options,
    keys: u32,
    caption: String,
}

impl Bench<'_> {
    fn print(&self, table: Table) -> Result<()> {
        Ok(self.options.output.print(&table.captioned(&self.caption))?)
    }

    /// The endpoint of the member so many places after the leader.
    fn endpoint(&self, after_leader: usize) -> String {
        let mut endpoints = self.cluster.endpoints();
        endpoints.swap_remove((self.cluster.leader() + after_leader) % endpoints.len())
    }

    /// A loaded mirror, with room for every value.
    fn mirror(&self, endpoints: Vec<String>) -> Result<(Etcd, Mirror)> {
        let bytes = (16 << 20) + 2 * self.keys as usize * (self.options.value_bytes as usize + 32);
        let etcd = Etcd::prefix(endpoints, PREFIX).connect()?;
        let mirror = Mirror::new(etcd.clone(), &Cache::new(bytes)?);
        mirror.refresh()?;
        Ok((etcd, mirror))
    }

    fn scattered_keys(&self) -> Vec<Key> {
        (0..self.keys).map(|position| key(scattered(position, self.keys))).collect()
    }
}

/// Runs `work`, and gives the most memory that this process had in RAM meanwhile.
fn peak_during<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<(T, f64)> {
    thread::scope(|scope| {
        let (work, mut peak) = (scope.spawn(work), resident_bytes()?);
        while !work.is_finished() {
            peak = peak.max(resident_bytes()?);
            thread::sleep(Duration::from_millis(2));
        }
        Ok((work.join().ok().context("the mirror panicked")??, peak))
    })
}

type Key = [u8; 16];

fn key(number: u32) -> Key {
    format!("item-{number:011}").as_bytes().try_into().expect("a u32 has at most ten digits")
}

fn full_key(key: &[u8]) -> Vec<u8> {
    [PREFIX.as_bytes(), key].concat()
}
