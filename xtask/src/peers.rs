//! The suites for mirrors that have peers.

use std::env;

use anyhow::{Context, Result, ensure};

use crate::workspace::Workspace;
use crate::{guest, networked};

pub fn has_unix(_: &Workspace) -> Result<()> {
    ensure!(cfg!(unix), "Unix");
    Ok(())
}

pub fn has_rdma_tools(_: &Workspace) -> Result<()> {
    which::which("cmake").ok().context("cmake and libclang")?;
    guest::Tools::find()?.soft_roce().map(drop)
}

pub fn loopback(workspace: &Workspace) -> Result<()> {
    workspace.check_feature_alone("peers")?;
    let cargo = networked::cargo_test(workspace);
    cargo().args(["--doc", "--", "annex-net", "fleet", "peers"]).run()?;
    // The tests mostly wait, for other processes and for time-outs.
    Ok(cargo().args(["--lib", "--test=peers", "--", "--test-threads=4"]).run()?)
}

pub fn rdma(workspace: &Workspace) -> Result<()> {
    let (xtask, member) =
        (env::current_exe()?, workspace.target_folder()?.join("debug/fleet-member"));
    let [xtask, member] =
        [&xtask, &member].map(|path| path.to_str().context("a path is not UTF-8"));
    let runner = Workspace::runner(&[xtask?, "guest", "rdma", "--with", member?])?;
    let cargo = networked::cargo_test(workspace)().args(["--test=rdma", &runner]);
    Ok(cargo.args(["--", "--include-ignored", "--test-threads=2"]).run()?)
}
