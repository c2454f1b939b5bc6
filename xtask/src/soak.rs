//! Runs the package `furrballs-soak`, in the build that the test suites share.

use anyhow::{Result, ensure};
use pico_args::Arguments;

use crate::workspace::{Scope, Workspace};

pub fn run(mut args: Arguments) -> Result<()> {
    let seconds = args.opt_value_from_str("--seconds")?.unwrap_or(30 * 60);
    let seed = args.opt_value_from_str("--seed")?;
    let unknown = args.finish();
    ensure!(unknown.is_empty(), "soak takes only --seconds and --seed, not {unknown:?}");
    soak(&Workspace::load(Scope::All)?, seconds, seed)
}

pub fn briefly(workspace: &Workspace) -> Result<()> {
    soak(workspace, 15, None)
}

fn soak(workspace: &Workspace, seconds: u64, seed: Option<u64>) -> Result<()> {
    let cargo = workspace.cargo("test").args(["--test=soak", "--", "--ignored", "--nocapture"]);
    let cargo = cargo.env("FURRBALLS_SOAK_SECONDS", seconds.to_string());
    Ok(cargo.envs(seed.map(|seed| ("FURRBALLS_SOAK_SEED", seed.to_string()))).run()?)
}
