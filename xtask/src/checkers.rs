//! The unsafe code under loom and the sanitizers.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Cmd, cmd};

use crate::workspace::{CARGO, Workspace};

pub fn loom(workspace: &Workspace) -> Result<()> {
    let models = workspace.test_files().filter(|file| file.name == "loom");
    let packages = models.map(|file| format!("--package={}", file.package));
    let cargo = test_with(workspace, workspace.shell.cmd(CARGO), "--cfg loom")?;
    Ok(cargo.args(packages).arg("--test=loom").run()?)
}

pub fn has_asan(workspace: &Workspace) -> Result<()> {
    has_sanitizer(workspace, workspace.shell.cmd("rustc"), "asan")
}

pub fn asan(workspace: &Workspace) -> Result<()> {
    let cargo = sanitize(workspace, workspace.shell.cmd(CARGO), "address")?;
    let packages = ["furrballs-pagealloc", "cmap-hazard", "cmap-seqlock", "furrballs"]
        .map(|it| format!("--package={it}"));
    // The sanitizer's shadow memory would count against the bound in tests of resident memory.
    // Its allocator makes mappings of its own, and the portable path binds nothing. The unit suite
    // runs all of these.
    let skipped =
        ["resident", "mappings_stay_few", "a_refused_binding"].map(|it| format!("--skip={it}"));
    Ok(cargo.args(packages).args(["--tests", "--"]).args(skipped).run()?)
}

pub fn has_tsan(workspace: &Workspace) -> Result<()> {
    has_sanitizer(workspace, workspace.toolchain("rustc"), "tsan")?;
    let sysroot = workspace.toolchain("rustc").arg("--print=sysroot").read()?;
    ensure!(
        Path::new(&sysroot).join("lib/rustlib/src/rust/library").is_dir(),
        "rust-src, from rustup or in FURRBALLS_TOOLCHAIN"
    );
    Ok(())
}

pub fn tsan(workspace: &Workspace) -> Result<()> {
    // The sanitizer must see the standard library's locks, or it reports what they guard.
    let cargo = sanitize(workspace, workspace.toolchain("cargo"), "thread")?.arg("-Zbuild-std");
    let suppressions = concat!(env!("CARGO_MANIFEST_DIR"), "/tsan.supp");
    let cargo = cargo.env("TSAN_OPTIONS", format!("suppressions='{suppressions}'"));
    let threaded = ["stress", "races", "beside_loaders"];
    // Cargo turns on the feature `portable` only for a package that is named.
    let packages = ["--package=furrballs", "--package=furrballs-pagealloc"];
    let targets = ["--lib", "--test=cache", "--test=objects", "--"];
    Ok(cargo.args(packages).args(targets).args(threaded).run()?)
}

fn has_sanitizer(workspace: &Workspace, rustc: Cmd, name: &str) -> Result<()> {
    let libraries = workspace.shell.read_dir(rustc.arg("--print=target-libdir").read()?)?;
    ensure!(
        libraries.iter().any(|library| library.to_string_lossy().contains(&format!("_rt.{name}."))),
        "a Rust toolchain that ships {name}"
    );
    Ok(())
}

fn sanitize<'a>(workspace: &Workspace, cargo: Cmd<'a>, sanitizer: &str) -> Result<Cmd<'a>> {
    let cargo = test_with(workspace, cargo, &format!("-Zsanitizer={sanitizer}"))?;
    // Stable Rust ships the sanitizers, but guards their flag. They cannot see into assembly.
    Ok(cargo.env("RUSTC_BOOTSTRAP", "1").arg("--features=furrballs-pagealloc/portable"))
}

/// Naming the target keeps the flags from build scripts and macros, so other suites' builds of
/// those serve here too.
fn test_with<'a>(workspace: &Workspace, cargo: Cmd<'a>, flags: &str) -> Result<Cmd<'a>> {
    let host = cmd!(workspace.shell, "rustc --print host-tuple").read()?;
    Ok(workspace.with_flags(cargo, flags).args(["test", "--no-fail-fast", "--target", &host]))
}
