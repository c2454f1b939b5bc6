//! `bench numa`: what each mechanism for several nodes gains and costs.

mod model;
mod overhead;
mod traffic;
mod variant;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use furrballs::Topology;
use furrballs_harness::report::Output;

use self::traffic::Pattern;

/// Compares placements, policies, gravity, the filters and the Annex.
#[derive(Args, Debug)]
#[group(skip)]
pub struct Options {
    /// The parts to run
    #[arg(long, value_delimiter = ',', default_value = "model,overhead,machine")]
    parts: Vec<Part>,
    /// The numbers of simulated nodes in the model
    #[arg(long, value_delimiter = ',', default_value = "2,4,8", value_parser = value_parser!(u32).range(2..=64))]
    nodes: Vec<u32>,
    /// Who asks for which keys
    #[arg(long, value_delimiter = ',', default_value = "partitioned,shared,shifting,one-loader")]
    workloads: Vec<Pattern>,
    /// Try every combination of settings, instead of changing one at a time
    #[arg(long)]
    all: bool,
    /// The different keys [default: 100000 in the model, 1000000 where timed]
    #[arg(long, value_parser = value_parser!(u32).range(1000..=100_000_000))]
    keys: Option<u32>,
    /// The requests counted in each run of the model, after as many to warm up
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1000..))]
    requests: u32,
    /// The milliseconds of each timed run
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u64).range(1..=60_000))]
    millis: u64,
    /// The timed runs of which the median is taken
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// Counts on simulated nodes, and a cost worked out from them
    Model,
    /// The time that the code for two nodes takes, on simulated ones
    Overhead,
    /// Counts and speed with pinned threads, if this machine has several nodes
    Machine,
}

impl Options {
    fn timed_keys(&self) -> u32 {
        self.keys.unwrap_or(1_000_000)
    }

    fn duration(&self) -> Duration {
        Duration::from_millis(self.millis)
    }
}

pub fn run(options: &Options) -> Result<()> {
    options.parts.iter().try_for_each(|part| match part {
        Part::Model => model::simulate(options),
        Part::Overhead => overhead::run(options),
        Part::Machine => model::measure(options, &Topology::discover()),
    })
}
