//! A process for each run, so that no cache inherits another's heap.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// The variables for a run whose memory is measured. Neither freed memory nor the rest of one of the
/// allocator's huge pages is a cache's doing.
pub const THRIFTY: &[(&str, &str)] = &[("MIMALLOC_PURGE_DELAY", "0"), ("MIMALLOC_ALLOW_THP", "0")];

/// Runs this program again with `arguments` and `variables`, and reads what it prints as JSON.
pub fn run_self<T: DeserializeOwned>(arguments: &[&str], variables: &[(&str, &str)]) -> Result<T> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command
        .args(arguments)
        .envs(variables.iter().copied())
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the run ended with {}", output.status);
    serde_json::from_slice(&output.stdout).context("the run printed no result")
}

/// The memory of this process that is in RAM.
pub fn resident_bytes() -> Result<f64> {
    let usage =
        memory_stats::memory_stats().context("the system does not report resident memory")?;
    Ok(usage.physical_mem as f64)
}

/// The processors that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Ends this process with a failure if it is still running after `limit`.
pub fn give_up_after(limit: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(limit);
        eprintln!("the run is stuck: no result after {} s", limit.as_secs());
        std::process::exit(1);
    });
}
