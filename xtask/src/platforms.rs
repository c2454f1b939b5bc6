//! Other systems and processors: compiled for, or emulated.

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, cmd};

use crate::workspace::{CARGO, Workspace};

const AARCH64: &str = "aarch64-unknown-linux-gnu";
const AARCH64_LINKER: &str = "aarch64-linux-gnu-gcc";
const TARGETS: [&str; 3] = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc", AARCH64];
const WITHOUT_AVX: &[&str] = &["qemu-x86_64", "-cpu", "qemu64"];

/// Test files and modules that measure or limit a process. Under emulation they would measure the
/// emulator, which also ignores limits.
const NATIVE_ONLY: [&str; 2] = ["memory", "refusals"];

pub fn portable(workspace: &Workspace) -> Result<()> {
    let cargo = cmd!(workspace.shell, "{CARGO} test --no-fail-fast --tests --features=portable");
    Ok(cargo.arg("--package=furrballs-pagealloc").run()?)
}

pub fn has_targets(workspace: &Workspace) -> Result<()> {
    TARGETS.iter().try_for_each(|target| has_target(workspace, target))
}

fn has_target(workspace: &Workspace, target: &str) -> Result<()> {
    let rustc = workspace.toolchain("rustc").args(["--print=target-libdir", "--target", target]);
    let found = rustc.read().is_ok_and(|folder| workspace.shell.path_exists(folder));
    ensure!(found, "the target {target}, from rustup or in FURRBALLS_TOOLCHAIN");
    Ok(())
}

/// The benchmarks and the features `etcd`, `peers` and `postgres` are left out: they need a C compiler
/// for each target.
pub fn cross(workspace: &Workspace) -> Result<()> {
    let cargo = workspace.toolchain("cargo").args(["check", "--all-targets", "--keep-going"]);
    let cargo = workspace.with_flags(cargo, "--deny warnings").args(workspace.library_selection());
    let targets = TARGETS.map(|target| format!("--target={target}"));
    Ok(cargo.arg("--package=xtask").args(targets).run()?)
}

pub fn has_aarch64(workspace: &Workspace) -> Result<()> {
    has_emulator(workspace, "qemu-aarch64")?;
    which::which(AARCH64_LINKER).ok().context(AARCH64_LINKER)?;
    has_target(workspace, AARCH64)
}

pub fn aarch64(workspace: &Workspace) -> Result<()> {
    let cargo = workspace.toolchain("cargo").args(["test", "--target", AARCH64]);
    let cargo = cargo.arg(format!("--config=target.{AARCH64}.linker='{AARCH64_LINKER}'"));
    let cargo = cargo.args(workspace.library_selection());
    emulate(workspace, cargo, &["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"])
}

pub fn has_sse2(workspace: &Workspace) -> Result<()> {
    ensure!(cfg!(all(target_os = "linux", target_arch = "x86_64")), "x86-64 Linux");
    has_emulator(workspace, "qemu-x86_64")
}

pub fn sse2(workspace: &Workspace) -> Result<()> {
    emulate(workspace, workspace.cargo("test"), WITHOUT_AVX)
}

/// The part of [`sse2`] that takes seconds: the one module whose instructions depend on the processor.
pub fn copies(workspace: &Workspace) -> Result<()> {
    Ok(workspace.cargo("test").arg("--test=racy").arg(Workspace::runner(WITHOUT_AVX)?).run()?)
}

/// Before release 8, QEMU spends memory on each reserved page, and the tests reserve terabytes.
fn has_emulator(workspace: &Workspace, qemu: &str) -> Result<()> {
    let banner = cmd!(workspace.shell, "{qemu} --version").read().unwrap_or_default();
    let release = banner.split([' ', '.']).nth(2).and_then(|number| number.parse::<u32>().ok());
    ensure!(release.is_some_and(|release| release >= 8), "{qemu} 8 or later");
    Ok(())
}

fn emulate(workspace: &Workspace, cargo: Cmd, emulator: &[&str]) -> Result<()> {
    let cargo = cargo.arg(Workspace::runner(emulator)?);
    let files = workspace.library_tests(|file| !NATIVE_ONLY.contains(&file));
    let skipped = NATIVE_ONLY.map(|module| format!("--skip={module}::"));
    Ok(cargo.args(["--no-fail-fast", "--lib"]).args(files).arg("--").args(skipped).run()?)
}
