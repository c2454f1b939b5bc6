//! The table of test suites.

use std::{
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::{
    guest,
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
        needs: &[has_protoc, has_etcd],
        run: etcd,
    },
    Suite { name: "portable", about: "other platforms' code paths", needs: &[], run: portable },
    Suite { name: "loom", about: "every interleaving of the models", needs: &[], run: loom },
    Suite {
        name: "asan",
        about: "the unsafe crates under AddressSanitizer",
        needs: &[has_asan],
        run: asan,
    },
    Suite {
        name: "guest",
        about: "placement on multi-node kernels under QEMU",
        needs: &[|_| guest::Tools::find().map(drop)],
        run: guest,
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
    let cargo = cmd!(workspace.shell, "{CARGO} test --package=topology --features=hwloc");
    Ok(cargo
        .args(["--lib", "--test=discovery", "--test=machines", "--", "--include-ignored"])
        .run()?)
}

fn has_protoc(workspace: &Workspace) -> Result<()> {
    let protoc = workspace.shell.var_os("PROTOC").unwrap_or("protoc".into());
    let found = cmd!(workspace.shell, "{protoc} --version").read();
    found.ok().map(drop).context("protoc, with its standard .proto files")
}

fn etcd_servers(workspace: &Workspace) -> Vec<PathBuf> {
    env::split_paths(&workspace.shell.var_os("FURRBALLS_ETCD").unwrap_or("etcd".into())).collect()
}

fn has_etcd(workspace: &Workspace) -> Result<()> {
    let runs = |server: &PathBuf| cmd!(workspace.shell, "{server} --version").read().is_ok();
    ensure!(
        cfg!(unix) && etcd_servers(workspace).iter().all(runs),
        "Unix, and etcd on the path or in FURRBALLS_ETCD"
    );
    Ok(())
}

fn etcd(workspace: &Workspace) -> Result<()> {
    let packages = ["--package=leafcache-etcd", "--package=furrballs", "--features=etcd"];
    let cargo = || cmd!(workspace.shell, "{CARGO} test --no-fail-fast {packages...}");
    cargo().arg("--lib").run()?;
    cargo().args(["--doc", "--", "etcd"]).run()?;
    for server in etcd_servers(workspace) {
        // The tests mostly wait, for elections and time-outs.
        let options = ["--test=etcd", "--", "--include-ignored", "--test-threads=6"];
        cargo().env("FURRBALLS_ETCD", server).args(options).run()?;
    }
    Ok(())
}

fn portable(workspace: &Workspace) -> Result<()> {
    let cargo = cmd!(workspace.shell, "{CARGO} test --no-fail-fast --tests --features=portable");
    Ok(cargo.args(workspace.packages_with("portable").map(|it| format!("--package={it}"))).run()?)
}

fn loom(workspace: &Workspace) -> Result<()> {
    let models = workspace.test_files().filter(|file| file.name == "loom");
    let packages = models.map(|file| format!("--package={}", file.package));
    Ok(workspace.cargo_test_with("--cfg loom", "loom")?.args(packages).arg("--test=loom").run()?)
}

fn has_asan(workspace: &Workspace) -> Result<()> {
    let folder = cmd!(workspace.shell, "rustc --print target-libdir").read()?;
    let libraries = workspace.shell.read_dir(folder)?;
    ensure!(
        libraries.iter().any(|library| library.to_string_lossy().contains("_rt.asan.")),
        "a Rust toolchain that ships AddressSanitizer"
    );
    Ok(())
}

fn asan(workspace: &Workspace) -> Result<()> {
    // Naming the target keeps the flag from build scripts and macros.
    let host = cmd!(workspace.shell, "rustc --print host-tuple").read()?;
    let cargo = workspace.cargo_test_with("-Zsanitizer=address", "asan")?;
    // Stable Rust ships the sanitizer, but guards its flag.
    let cargo = cargo.env("RUSTC_BOOTSTRAP", "1").args(["--target", &host, "--tests"]);
    let packages = ["pagealloc", "cmap-seqlock", "furrballs"].map(|it| format!("--package={it}"));
    // The sanitizer cannot see into assembly.
    let cargo = cargo.arg("--features=pagealloc/portable");
    // The sanitizer's shadow memory would count against the bound in tests of resident memory.
    // Its allocator makes mappings of its own, and the portable path binds nothing. The unit suite
    // runs all of these.
    let skipped =
        ["resident", "mappings_stay_few", "a_refused_binding"].map(|it| format!("--skip={it}"));
    Ok(cargo.args(packages).arg("--").args(skipped).run()?)
}

fn guest(workspace: &Workspace) -> Result<()> {
    let xtask = env::current_exe()?;
    for machine in guest::MACHINES {
        // A JSON array of strings is valid TOML.
        let runner = serde_json::to_string(&(&xtask, "guest", machine.name))?;
        let runner = format!("--config=target.'cfg(all())'.runner={runner}");
        let cargo = workspace.cargo("test").args(["--no-fail-fast", "--test=guest", &runner]);
        cargo.args(["--", "--include-ignored", "--test-threads=1"]).run()?;
    }
    Ok(())
}
