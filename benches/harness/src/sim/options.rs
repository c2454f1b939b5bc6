//! The command line of `sim`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use clap::Args;
use furrballs_peers::KeyId;

use crate::bench::between;
use crate::report::Output;
use crate::trace::Dialect;

/// Replays traces to help choose a policy and a size.
#[derive(Args, Debug)]
#[group(skip)]
pub struct Options {
    /// Traces, plain or packed with gzip, xz or zstd; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
    /// Policies: remarc (the default cache), arc, lru, belady, or any subject of `bench`
    #[arg(long, value_delimiter = ',', default_value = "remarc,arc,lru")]
    pub(super) policy: Vec<String>,
    /// Capacities in entries, such as 5000, or 10% of the trace's keys [default: 1%,3%,10%,30%,100%]
    #[arg(long, group = "room", value_delimiter = ',', value_parser = |text: &str| Amount::parse(text, |text| Ok(text.parse()?)))]
    pub(super) entries: Vec<Amount>,
    /// Capacities in resident memory, such as 64MiB, or 10% of the trace's keys and values
    #[arg(long, group = "room", value_delimiter = ',', value_parser = |text: &str| Amount::parse(text, bytes))]
    pub(super) bytes: Vec<Amount>,
    /// Skip capacities with room for fewer entries than this
    #[arg(long, value_name = "ENTRIES", default_value_t = 0)]
    pub(super) at_least: u64,
    /// Bytes that every key takes in a cache
    #[arg(long, default_value_t = 16, value_parser = between(KeyId::BYTES as u64, 65_535))]
    pub(super) key_size: usize,
    /// Bytes of every value [default: with --bytes, the trace's sizes if it has them; else 100]
    #[arg(long, value_parser = between(0, 64 << 20))]
    pub(super) value_size: Option<usize>,
    /// Spread the requests to Furrballs over this many simulated nodes, of at least 256KiB each
    #[arg(long, value_parser = between(1, 64))]
    pub(super) nodes: Option<usize>,
    #[command(flatten)]
    pub(super) output: Output,
    /// Draw the miss-ratio curves in this SVG file
    #[arg(long, value_name = "FILE")]
    pub(super) svg: Option<PathBuf>,
    #[command(flatten)]
    pub(super) dialect: Dialect,
}

impl Options {
    /// The capacities in entries, which span the trace's keys if no capacity is given.
    pub(super) fn entries(&self) -> Vec<Amount> {
        if self.entries.is_empty() && self.bytes.is_empty() {
            return [1.0, 3.0, 10.0, 30.0, 100.0].map(Amount::Percent).into();
        }
        self.entries.clone()
    }

    /// Whether values have the sizes that a trace gives.
    pub(super) fn needs_sizes(&self) -> bool {
        !self.bytes.is_empty() && self.value_size.is_none()
    }
}

/// A capacity, outright or relative to a trace.
#[derive(Clone, Copy, Debug)]
pub(super) enum Amount {
    Exactly(u64),
    Percent(f64),
}

impl Amount {
    const MOST: u64 = 1 << 44;

    fn parse(text: &str, outright: fn(&str) -> Result<u64>) -> Result<Self> {
        if let Some(percent) = text.trim().strip_suffix('%') {
            let percent =
                percent.parse().ok().filter(|&percent| percent > 0.0 && percent <= 1000.0);
            return percent
                .map(Self::Percent)
                .context("a share must be above 0% and at most 1000%");
        }
        let amount = outright(text.trim())?;
        ensure!((1..=Self::MOST).contains(&amount), "a capacity must be from 1 to 2^44");
        Ok(Self::Exactly(amount))
    }

    pub fn of(self, whole: u64) -> u64 {
        match self {
            Self::Exactly(amount) => amount,
            Self::Percent(percent) => ((whole as f64 * percent / 100.0) as u64).max(1),
        }
    }
}

fn bytes(text: &str) -> Result<u64> {
    text.parse().map(|size: ByteSize| size.0).map_err(|error| anyhow!("{error}"))
}
