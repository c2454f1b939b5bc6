//! The suites that start etcd and PostgreSQL servers.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::networked;
use crate::workspace::Workspace;

pub fn has_protoc(workspace: &Workspace) -> Result<()> {
    let protoc = workspace.shell.var_os("PROTOC").unwrap_or("protoc".into());
    let found = cmd!(workspace.shell, "{protoc} --version").read();
    found.ok().map(drop).context("protoc, with its standard .proto files")
}

fn etcd_servers(workspace: &Workspace) -> Vec<PathBuf> {
    env::split_paths(&workspace.shell.var_os("FURRBALLS_ETCD").unwrap_or("etcd".into())).collect()
}

pub fn has_etcd(workspace: &Workspace) -> Result<()> {
    let runs = |server: &PathBuf| cmd!(workspace.shell, "{server} --version").read().is_ok();
    ensure!(
        cfg!(unix) && etcd_servers(workspace).iter().all(runs),
        "Unix, and etcd on the path or in FURRBALLS_ETCD"
    );
    Ok(())
}

pub fn etcd(workspace: &Workspace) -> Result<()> {
    workspace.check_feature_alone("etcd")?;
    let cargo = networked::cargo_test(workspace);
    cargo().args(["--doc", "--", "etcd"]).run()?;
    for server in etcd_servers(workspace) {
        // The tests mostly wait, for elections and time-outs.
        let options = ["--lib", "--test=etcd", "--", "--include-ignored", "--test-threads=6"];
        cargo().env("FURRBALLS_ETCD", server).args(options).run()?;
    }
    if let Some(server) = workspace.shell.var_os("FURRBALLS_OLD_ETCD") {
        let options = ["--test=etcd", "--", "--include-ignored", "refused_by_name_if_too_old"];
        cargo().env("FURRBALLS_ETCD", server).args(options).run()?;
    }
    Ok(())
}

fn postgres_servers(workspace: &Workspace) -> Vec<PathBuf> {
    match workspace.shell.var_os("FURRBALLS_POSTGRES") {
        Some(servers) => env::split_paths(&servers).collect(),
        None => {
            let folder = cmd!(workspace.shell, "pg_config --bindir").read().unwrap_or_default();
            vec![Path::new(&folder).join("postgres")]
        }
    }
}

pub fn has_postgres(workspace: &Workspace) -> Result<()> {
    let runs = |server: &PathBuf| {
        server.is_absolute() && cmd!(workspace.shell, "{server} --version").read().is_ok()
    };
    ensure!(
        cfg!(unix) && postgres_servers(workspace).iter().all(runs),
        "Unix, and a PostgreSQL server known to pg_config or in FURRBALLS_POSTGRES"
    );
    Ok(())
}

pub fn postgres(workspace: &Workspace) -> Result<()> {
    workspace.check_feature_alone("postgres")?;
    let cargo = networked::cargo_test(workspace);
    cargo().args(["--doc", "--", "postgres"]).run()?;
    cargo().arg("--lib").run()?;
    for server in postgres_servers(workspace) {
        // The tests mostly wait, for servers and time-outs.
        let options = ["--test=postgres", "--", "--include-ignored", "--test-threads=6"];
        cargo().env("FURRBALLS_POSTGRES", server).args(options).run()?;
    }
    Ok(())
}
