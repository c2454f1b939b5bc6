//! What Cargo knows about the workspace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

pub const CARGO: &str = env!("CARGO");

/// Features that need a system library or replace the default code, and packages that need a system
/// tool to build. Each has a suite of its own.
const SYSTEM_FEATURES: &[&str] = &["etcd", "hwloc", "portable"];
const SYSTEM_PACKAGES: &[&str] = &["leafcache-etcd"];

pub struct Workspace {
    pub shell: Shell,
    metadata: Value,
}

/// An integration test: one file of a package's `tests/`.
pub struct TestFile<'a> {
    pub package: &'a str,
    pub name: &'a str,
}

impl Workspace {
    pub fn load() -> Result<Self> {
        let shell = Shell::new()?;
        // Tests run in their package's folder, where a relative path would not hold.
        for setting in ["FURRBALLS_FIXTURES", "FURRBALLS_GUEST_KERNEL"] {
            if let Some(path) = shell.var_os(setting).filter(|path| !path.is_empty()) {
                shell.set_var(setting, std::path::absolute(path)?);
            }
        }
        shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
        let metadata = cmd!(shell, "{CARGO} metadata --no-deps --format-version 1").read()?;
        Ok(Self { metadata: serde_json::from_str(&metadata)?, shell })
    }

    /// A Cargo command over all that builds with Rust alone, with every such feature.
    ///
    /// Suites share this selection, and so one build: another set of packages would unify the
    /// dependencies' features differently and compile them again.
    pub fn cargo(&self, command: &str) -> Cmd<'_> {
        let mut cargo = cmd!(self.shell, "{CARGO} {command} --workspace");
        for package in SYSTEM_PACKAGES {
            cargo = cargo.args(["--exclude", package]);
        }
        for package in self.packages() {
            let features = package["features"].as_object().into_iter().flat_map(|map| map.keys());
            for feature in features.filter(|name| !SYSTEM_FEATURES.contains(&name.as_str())) {
                cargo = cargo.arg(format!("--features={}/{feature}", name(package)));
            }
        }
        cargo
    }

    /// `cargo test` with extra compiler flags, in a build folder that keeps them from the others.
    pub fn cargo_test_with(&self, flags: &str, folder: &str) -> Result<Cmd<'_>> {
        let target = self.metadata["target_directory"].as_str().context("no target folder")?;
        let folder = PathBuf::from(target).join(folder);
        let flags = format!("{} {flags}", self.shell.var("RUSTFLAGS").unwrap_or_default());
        let cargo = cmd!(self.shell, "{CARGO} test --no-fail-fast --target-dir {folder}");
        Ok(cargo.env("RUSTFLAGS", flags))
    }

    pub fn packages_with(&self, feature: &str) -> impl Iterator<Item = &str> {
        self.packages().filter(move |package| package["features"].get(feature).is_some()).map(name)
    }

    pub fn test_files(&self) -> impl Iterator<Item = TestFile<'_>> {
        self.packages().flat_map(|package| {
            let tests = list(&package["targets"]).filter(|target| target["kind"][0] == "test");
            tests.map(|target| TestFile { package: name(package), name: name(target) })
        })
    }

    /// Builds the examples as the tests do, and returns their programs.
    pub fn build_examples(&self) -> Result<Vec<PathBuf>> {
        let format = "--message-format=json-render-diagnostics";
        let messages = self.cargo("build").args(["--profile=test", "--examples", format]).read()?;
        let messages =
            messages.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let examples = messages.iter().filter(|message| message["target"]["kind"][0] == "example");
        Ok(examples.filter_map(|message| message["executable"].as_str()).map(Into::into).collect())
    }

    fn packages(&self) -> impl Iterator<Item = &Value> {
        list(&self.metadata["packages"]).filter(|package| !SYSTEM_PACKAGES.contains(&name(package)))
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn name(value: &Value) -> &str {
    value["name"].as_str().expect("Cargo names every package and target")
}
