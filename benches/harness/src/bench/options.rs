//! The command line of `bench`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use clap::{Args, value_parser};
use furrballs_peers::{Call, KeyId, Types};
use itertools::Itertools;

use super::cells::{self, Cell, RANDOM};
use crate::report::Output;

/// Leaves numbers for the keys that are never stored, and for calibration.
const MOST_KEYS: i64 = KeyId::LIMIT as i64 / 4;

/// Measures Furrballs beside other caches.
#[derive(Args, Debug)]
pub struct Options {
    /// Cells, or groups of cells, to run
    #[arg(long, value_delimiter = ',', default_value = "headline,bounds", value_parser = cell_names())]
    cells: Vec<String>,
    /// Picks the shapes of the group `random`
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many shapes the group `random` has
    #[arg(long, default_value_t = 20, value_parser = between(1, 1000))]
    shapes: usize,
    /// Caches to run [default: furrballs and the cell's peers]
    #[arg(long, value_delimiter = ',')]
    pub(super) subjects: Vec<String>,
    /// Thread counts [default: the cell's own]
    #[arg(long, value_delimiter = ',', value_parser = between(1, 1024))]
    pub(super) threads: Vec<usize>,
    /// Number of different keys; an evicting cell's room is scaled with it
    #[arg(long, value_parser = value_parser!(u32).range(1..=MOST_KEYS))]
    keys: Option<u32>,
    /// Bytes in a key
    #[arg(long, value_parser = between(KeyId::BYTES as u64, 65_535))]
    key_size: Option<usize>,
    /// Bytes in a value; with several, each key has one of them
    #[arg(long, value_delimiter = ',', value_parser = between(0, 64 << 20))]
    value_size: Vec<usize>,
    /// Exponent of Zipf's law, from 0 (uniform) to 4
    #[arg(long, value_parser = |text: &str| real(text, 0.0, 4.0))]
    skew: Option<f64>,
    /// Share of requests that write, from 0 to 1
    #[arg(long, value_parser = |text: &str| real(text, 0.0, 1.0))]
    writes: Option<f64>,
    /// Measure `ObjectCache` against quick_cache, with these keys and `Arc<[u8]>` values
    #[arg(long, value_name = "KEYS", value_parser = ["u64", "string"])]
    objects: Option<String>,
    /// Make reads take a value that the caller could keep, where they would borrow
    #[arg(long)]
    owned: bool,
    /// Runs of each cache in each cell; the median is reported
    #[arg(long, default_value_t = 3, value_parser = between(1, 1000))]
    pub(super) rounds: usize,
    /// Seconds for which a run's throughput is timed
    #[arg(long, default_value = "0.2", value_parser = |text: &str| real(text, 0.001, 3600.0).map(Duration::from_secs_f64))]
    pub(super) duration: Duration,
    #[command(flatten)]
    pub(super) output: Output,
    /// Draw the throughputs in this SVG file
    #[arg(long, value_name = "FILE")]
    pub(super) svg: Option<PathBuf>,
    /// The run that a child process is to make
    #[arg(long, hide = true)]
    pub(super) job: Option<String>,
}

/// Parses a whole number within inclusive limits.
pub(crate) fn between(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

fn real(text: &str, least: f64, most: f64) -> Result<f64> {
    let value = text.parse().ok().filter(|value| (least..=most).contains(value));
    value.with_context(|| format!("expected a number from {least} to {most}"))
}

fn cell_names() -> PossibleValuesParser {
    let cells = cells::named();
    let groups = cells.iter().map(|cell| cell.group).dedup().chain([RANDOM, "all"]);
    groups.map(str::to_owned).chain(cells.iter().map(|cell| cell.name.clone())).into()
}

impl Options {
    /// The chosen cells, reshaped by the flags.
    pub(super) fn cells(&self) -> Result<Vec<Cell>> {
        let chosen = |cell: &Cell| {
            self.cells.iter().any(|name| [&cell.name, cell.group, "all"].contains(&&**name))
        };
        let all = cells::drawn(self.seed, self.shapes).chain(cells::named());
        all.filter(chosen).map(|cell| self.reshape(cell)).collect()
    }

    fn reshape(&self, mut cell: Cell) -> Result<Cell> {
        let (name, workload) = (&cell.name, &mut cell.workload);
        if let Some(keys) = self.keys {
            let scale = f64::from(keys) / f64::from(workload.keys);
            workload.room = workload.room.map(|room| (f64::from(room) * scale).ceil() as u32);
            workload.keys = keys;
        }
        let resized = self.key_size.is_some() || !self.value_size.is_empty();
        ensure!(!resized || workload.types == Types::Bytes, "the types in {name} fix its sizes");
        workload.key_bytes = self.key_size.unwrap_or(workload.key_bytes);
        if !self.value_size.is_empty() {
            workload.value_sizes.clone_from(&self.value_size);
        }
        workload.skew = self.skew.unwrap_or(workload.skew);
        if let Some(writes) = self.writes {
            let only_reads = !matches!(workload.call, Call::Borrow | Call::Owned | Call::Unread);
            let spare =
                if only_reads { 0.0 } else { 1.0 - workload.mix.removes - workload.mix.absent };
            ensure!(writes <= spare + f64::EPSILON, "--writes can be at most {spare:.2} in {name}");
            workload.mix.writes = writes;
        }
        if self.owned && workload.call == Call::Borrow {
            workload.call = Call::Owned;
        }
        if let Some(keys) = &self.objects {
            ensure!(workload.key_bytes >= 8, "the keys in {name} are too short for --objects");
            (workload.types, workload.key_bytes) = match keys.as_str() {
                "u64" => (Types::Numbered, 8),
                _ => (Types::Named, workload.key_bytes),
            };
            (cell.holds_objects, cell.rival) = (true, cell.rival.or(Some("quick_cache")));
        }
        Ok(cell)
    }
}
