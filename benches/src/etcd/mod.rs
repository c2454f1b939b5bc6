//! `bench etcd`: a mirror beside etcd's own client, on three members with default settings.

mod fail_over;
mod reads;
mod resync;
mod visibility;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use furrballs::{Cache, Etcd, Mirror};
use furrballs_cluster::Cluster;
use furrballs_harness::stream::scattered;

#[derive(Args)]
pub struct Options {
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "reads,visibility,fail-over,resync")]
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
    /// Be the process whose memory `resync` measures
    #[arg(long, hide = true)]
    resync_from: Option<String>,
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
}

const PREFIX: &str = "bench/";

pub fn run(options: &Options) -> Result<()> {
    if let Some(endpoint) = &options.resync_from {
        return resync::measure(endpoint);
    }
    let cluster = Cluster::start(3, &[]);
    let version = cluster.call(async |client| client.status().await).version().to_owned();
    println!("etcd {version}, three members, values of {} bytes", options.value_bytes);
    let mut loaded = 0;
    for part in &options.parts {
        let usual = if matches!(part, Part::Resync) { 500_000 } else { 100_000 };
        let keys = options.keys.unwrap_or(usual).max(loaded);
        let value = vec![7; options.value_bytes as usize];
        cluster.load((loaded..keys).map(|number| (full_key(&key(number)), &value[..])));
        loaded = keys;
        let bench = Bench { cluster: &cluster, options, keys };
        match part {
            Part::Reads => reads::run(&bench),
            Part::Visibility => visibility::run(&bench),
            Part::FailOver => fail_over::run(&bench),
            Part::Resync => resync::run(&bench),
        }?;
    }
    Ok(())
}

struct Bench<'a> {
    cluster: &'a Cluster,
    options: &'a Options,
    keys: u32,
}

impl Bench<'_> {
    /// The endpoint of the member so many places after the leader.
    fn endpoint(&self, after_leader: usize) -> String {
        self.cluster.endpoints().swap_remove((self.cluster.leader() + after_leader) % 3)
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

type Key = [u8; 16];

fn key(number: u32) -> Key {
    format!("item-{number:011}").as_bytes().try_into().expect("a u32 has at most ten digits")
}

fn full_key(key: &[u8]) -> Vec<u8> {
    [PREFIX.as_bytes(), key].concat()
}
