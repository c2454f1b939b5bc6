//! One run of one cache, as handed to a child process.

use std::time::Duration;

use anyhow::Result;
use furrballs_peers::{Contender, Side};
use serde::{Deserialize, Serialize};

use super::{Workload, growth, shift, steady};
use crate::figures::Figures;
use crate::process::{give_up_after, run_self};

/// What a run measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Experiment {
    /// Throughput and latency of a warm cache.
    Speed,
    /// Latency of reads while an empty cache fills.
    Growth,
    /// Resident memory of a warm cache.
    Footprint,
    /// Resident memory while the size of values changes.
    Shift,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub subject: String,
    pub experiment: Experiment,
    pub workload: Workload,
    pub threads: usize,
    pub duration: Duration,
}

impl Job {
    /// Runs in a process of its own. `None` means that the cache cannot do this job.
    pub fn spawn(&self, side: Side) -> Result<Option<Figures>> {
        let weighs = matches!(self.experiment, Experiment::Footprint | Experiment::Shift);
        // Neither memory that a peer has freed nor the rest of a huge page is held against it.
        let thrift = [("MIMALLOC_PURGE_DELAY", "0"), ("MIMALLOC_ALLOW_THP", "0")];
        let variables: &[_] = if weighs && side == Side::Peer { &thrift } else { &[] };
        run_self(&["bench", "--job", &serde_json::to_string(self)?], variables)
    }

    pub fn run(&self, contender: &Contender) -> Result<Option<Figures>> {
        let loading = Duration::from_micros(60) * self.workload.room.unwrap_or(self.workload.keys);
        give_up_after(Duration::from_secs(120) + loading + 3 * self.duration);
        match self.experiment {
            Experiment::Speed | Experiment::Footprint => steady::measure(self, contender),
            Experiment::Growth => Ok(growth::measure(self, contender)),
            Experiment::Shift => shift::measure(self, contender),
        }
    }
}
