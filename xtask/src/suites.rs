//! The table of test suites.

use std::{collections::BTreeSet, env, path::Path};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::{
    checkers, guest, install, peers, platforms, servers,
    workspace::{CARGO, Workspace},
};

type Step = fn(&Workspace) -> Result<()>;

/// The `fixtures` suite runs every ignored test, except in a file `tests/NAME.rs` that is named
/// after another suite and so belongs to that one.
pub struct Suite {
    pub name: &'static str,
    pub about: &'static str,
    /// Each fails with the name of what this machine lacks.
    pub needs: &'static [Step],
    pub run: Step,
}

/// The suites that run when none is named and `--all` is not given.
pub const QUICK_SUITES: &[&str] = &["unit", "doc"];

pub const SUITES: &[Suite] = &[
    Suite { name: "unit", about: "every crate's tests", needs: &[], run: unit },
    Suite { name: "doc", about: "the code in the documentation", needs: &[], run: doc },
    Suite { name: "examples", about: "every example, run to its end", needs: &[], run: examples },
    Suite { name: "soak", about: "every feature at once", needs: &[], run: crate::soak::briefly },
    Suite {
        name: "fixtures",
        about: "recorded traces and machines",
        needs: &[has_fixtures],
        run: fixtures,
    },
    Suite {
        name: "hwloc",
        about: "discovery through hwloc",
        needs: &[has_hwloc, has_fixtures],
        run: hwloc,
    },
    Suite {
        name: "etcd",
        about: "mirrors of real etcd clusters",
        needs: &[servers::has_protoc, servers::has_etcd],
        run: servers::etcd,
    },
    Suite {
        name: "peers",
        about: "mirrors that pool their memory, in processes on loopback",
        needs: &[peers::has_unix],
        run: peers::loopback,
    },
    Suite {
        name: "rdma",
        about: "one-sided reads over Soft-RoCE under QEMU",
        needs: &[peers::has_rdma_tools],
        run: peers::rdma,
    },
    Suite {
        name: "postgres",
        about: "mirrors of real PostgreSQL servers",
        needs: &[servers::has_postgres],
        run: servers::postgres,
    },
    Suite {
        name: "loom",
        about: "every interleaving of the models",
        needs: &[],
        run: checkers::loom,
    },
    Suite {
        name: "guest",
        about: "placement on multi-node kernels under QEMU",
        needs: &[|_| guest::Tools::find().map(drop)],
        run: guest,
    },
    Suite {
        name: "install",
        about: "new projects that use the packages and git, with only Rust",
        needs: &[install::has_tools],
        run: install::run,
    },
    Suite {
        name: "portable",
        about: "other platforms' memory path",
        needs: &[],
        run: platforms::portable,
    },
    Suite {
        name: "cross",
        about: "macOS, Windows and aarch64 Linux, compiled only",
        needs: &[platforms::has_targets],
        run: platforms::cross,
    },
    Suite {
        name: "aarch64",
        about: "the libraries' tests on an emulated aarch64",
        needs: &[platforms::has_aarch64],
        run: platforms::aarch64,
    },
    Suite {
        name: "sse2",
        about: "the libraries' tests on an emulated x86-64 without AVX or SSE4",
        needs: &[platforms::has_sse2],
        run: platforms::sse2,
    },
    Suite {
        name: "copies",
        about: "only the racy copies, on that processor",
        needs: &[platforms::has_sse2],
        run: platforms::copies,
    },
    // The sanitizers come last, since their `RUSTC_BOOTSTRAP` makes Cargo rebuild what others share.
    Suite {
        name: "asan",
        about: "the unsafe crates under AddressSanitizer",
        needs: &[checkers::has_asan],
        run: checkers::asan,
    },
    Suite {
        name: "tsan",
        about: "the cache's threaded tests under ThreadSanitizer",
        needs: &[checkers::has_tsan],
        run: checkers::tsan,
    },
];

fn unit(workspace: &Workspace) -> Result<()> {
    Ok(workspace.cargo("test").args(["--no-fail-fast", "--tests"]).run()?)
}

fn doc(workspace: &Workspace) -> Result<()> {
    Ok(workspace.cargo("test").args(["--no-fail-fast", "--doc"]).run()?)
}

fn examples(workspace: &Workspace) -> Result<()> {
    let examples = workspace.build_examples()?;
    ensure!(!examples.is_empty(), "Cargo built no example");
    examples.iter().try_for_each(|example| Ok(workspace.shell.cmd(example).run()?))
}

fn has_fixtures(workspace: &Workspace) -> Result<()> {
    let holds = |folder: &Path| ["traces", "topologies"].iter().all(|it| folder.join(it).is_dir());
    ensure!(
        workspace.shell.var_os("FURRBALLS_FIXTURES").is_some_and(|folder| holds(folder.as_ref())),
        "FURRBALLS_FIXTURES, a folder that holds traces/ and topologies/"
    );
    Ok(())
}

fn fixtures(workspace: &Workspace) -> Result<()> {
    let files = workspace
        .test_files()
        .map(|file| file.name)
        .filter(|&file| file == "fixtures" || SUITES.iter().all(|suite| suite.name != file));
    let files: BTreeSet<_> = files.map(|file| format!("--test={file}")).collect();
    let cargo = workspace.cargo("test").args(["--no-fail-fast", "--lib", "--bins"]);
    Ok(cargo.args(files).args(["--", "--ignored"]).run()?)
}

fn has_hwloc(workspace: &Workspace) -> Result<()> {
    let found = cmd!(workspace.shell, "pkg-config --atleast-version=2.8 hwloc").quiet().run();
    found.ok().context("pkg-config and the development files of hwloc 2.8 or later")
}

fn hwloc(workspace: &Workspace) -> Result<()> {
    workspace.check_feature_alone("hwloc")?;
    let cargo = cmd!(workspace.shell, "{CARGO} test --package=topology --features=hwloc");
    Ok(cargo
        .args(["--lib", "--test=discovery", "--test=machines", "--", "--include-ignored"])
        .run()?)
}

fn guest(workspace: &Workspace) -> Result<()> {
    let xtask = env::current_exe()?;
    let xtask = xtask.to_str().context("the path of xtask is not UTF-8")?;
    for machine in guest::MACHINES.iter().filter(|machine| !machine.has_rdma) {
        let runner = Workspace::runner(&[xtask, "guest", machine.name])?;
        let cargo = workspace.cargo("test").args(["--no-fail-fast", "--test=guest", &runner]);
        cargo.args(["--", "--include-ignored", "--test-threads=1"]).run()?;
    }
    Ok(())
}
