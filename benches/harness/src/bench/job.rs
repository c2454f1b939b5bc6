//! One run of one cache, as handed to a child process.

use std::time::Duration;

use anyhow::Result;
use furrballs_peers::Contender;
use serde::{Deserialize, Serialize};

use super::{Workload, growth, shift, steady};
use crate::figures::Figures;
use crate::process::{THRIFTY, give_up_after, run_self};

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
    pub fn spawn(&self) -> Result<Option<Figures>> {
        let variables = if self.weighs() { THRIFTY } else { &[] };
        run_self(&["bench", "--job", &serde_json::to_string(self)?], variables)
    }

    fn weighs(&self) -> bool {
        matches!(self.experiment, Experiment::Footprint | Experiment::Shift)
    }

    pub fn run(&self, contender: &Contender) -> Result<Option<Figures>> {
        // mimalloc gives up huge pages for the whole process, but a cache's own are its to answer for.
        #[cfg(target_os = "linux")]
        if !self.workload.huge_pages || (self.weighs() && contender.bounds_memory) {
            rustix::thread::disable_transparent_huge_pages(!self.workload.huge_pages)?;
        }
        let loading = Duration::from_micros(60) * self.workload.room.unwrap_or(self.workload.keys);
        give_up_after(Duration::from_secs(120) + loading + 3 * self.duration);
        match self.experiment {
            Experiment::Speed | Experiment::Footprint => steady::measure(self, contender),
            Experiment::Growth => Ok(growth::measure(self, contender)),
            Experiment::Shift => shift::measure(self, contender),
        }
    }
}
