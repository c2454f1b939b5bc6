//! What Cargo knows about the workspace.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

pub const CARGO: &str = env!("CARGO");

/// Features that need a system library or tool to build, or turn on one that does. Each is built by
/// a suite of its own.
const SYSTEM_FEATURES: &[&str] = &["etcd", "hwloc", "peers", "postgres", "rdma", "sabotage"];
/// Features that replace the default code, and so stay out of the shared build.
const REPLACING_FEATURES: &[&str] = &["portable"];
/// Packages with nothing to test there, whose dependencies would still add features to it.
const UNSHARED_PACKAGES: &[&str] = &[
    "annex-net",
    "furrballs-fleet",
    "furrballs-parts",
    "furrballs-postgres-bench",
    "leafcache-etcd",
    "leafcache-postgres",
];

/// The packages of the shared build.
#[derive(Clone, Copy)]
pub enum Scope {
    /// The libraries and the manual. The benchmarks' peers would take longer to build than these.
    DefaultMembers,
    All,
}

pub struct Workspace {
    pub shell: Shell,
    scope: Scope,
    metadata: Value,
}

/// An integration test: one file of a package's `tests/`.
pub struct TestFile<'a> {
    pub package: &'a str,
    pub name: &'a str,
}

/// A package that is meant to be published.
pub struct Library<'a> {
    pub name: &'a str,
    /// The name that Rust code uses, which may differ from the package's.
    pub crate_name: &'a str,
    pub version: &'a str,
    pub folder: &'a Path,
    features: Vec<&'a str>,
}

impl Library<'_> {
    /// The features that build with Rust alone.
    pub fn plain_features(&self) -> impl Iterator<Item = &str> {
        self.features.iter().copied().filter(|it| *it != "default" && !SYSTEM_FEATURES.contains(it))
    }
}

impl Workspace {
    pub fn load(scope: Scope) -> Result<Self> {
        let shell = Shell::new()?;
        // Tests run in their package's folder, where a relative path would not hold.
        for setting in ["FURRBALLS_FIXTURES", "FURRBALLS_GUEST_KERNEL", "FURRBALLS_TOOLCHAIN"] {
            if let Some(path) = shell.var_os(setting).filter(|path| !path.is_empty()) {
                shell.set_var(setting, std::path::absolute(path)?);
            }
        }
        shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
        let metadata = cmd!(shell, "{CARGO} metadata --no-deps --format-version 1").read()?;
        Ok(Self { metadata: serde_json::from_str(&metadata)?, shell, scope })
    }

    /// A Cargo command over all of the scope that builds with Rust alone, with every such feature.
    ///
    /// Suites share this selection, and so one build: another set of packages would unify the
    /// dependencies' features differently and compile them again.
    pub fn cargo(&self, command: &str) -> Cmd<'_> {
        let cargo = cmd!(self.shell, "{CARGO} {command}");
        let excluded = UNSHARED_PACKAGES.iter().map(|package| format!("--exclude={package}"));
        match self.scope {
            Scope::DefaultMembers => cargo,
            Scope::All => cargo.arg("--workspace").args(excluded),
        }
        .args(self.shared_features())
    }

    /// The arguments that choose the libraries alone, with the features of the shared build.
    pub fn library_selection(&self) -> Vec<String> {
        let packages = self.libraries().map(|library| format!("--package={}", library.name));
        packages.chain(self.shared_features()).collect()
    }

    fn shared_features(&self) -> Vec<String> {
        let mut features = Vec::new();
        for library in self.libraries() {
            let adding = library.plain_features().filter(|it| !REPLACING_FEATURES.contains(it));
            features.extend(adding.map(|it| format!("--features={}/{it}", library.name)));
        }
        features
    }

    /// Checks a library with no feature or with one, and without what its tests would turn on.
    pub fn check_alone(&self, library: &Library, feature: Option<&str>) -> Result<()> {
        let (name, feature) = (library.name, feature.map(|it| format!("--features={it}")));
        let cargo = cmd!(self.shell, "{CARGO} clippy --package={name} --no-default-features");
        Ok(cargo.args(feature).args(["--", "--deny", "warnings"]).run()?)
    }

    pub fn check_feature_alone(&self, feature: &str) -> Result<()> {
        let mut libraries = self.libraries().filter(|library| library.features.contains(&feature));
        libraries.try_for_each(|library| self.check_alone(&library, Some(feature)))
    }

    /// Adds compiler flags. Cargo keeps what it builds with them apart from the rest.
    pub fn with_flags<'a>(&self, cargo: Cmd<'a>, flags: &str) -> Cmd<'a> {
        let given = self.shell.var("RUSTFLAGS").unwrap_or_default();
        cargo.env("RUSTFLAGS", format!("{given} {flags}"))
    }

    /// The argument that makes Cargo run each test through another command.
    pub fn runner(command: &[&str]) -> Result<String> {
        // A JSON array of strings is valid TOML.
        Ok(format!("--config=target.'cfg(all())'.runner={}", serde_json::to_string(command)?))
    }

    /// `cargo` or `rustc`, for suites that need more than the host's standard library.
    pub fn toolchain(&self, program: &str) -> Cmd<'_> {
        let Some(folder) = self.shell.var_os("FURRBALLS_TOOLCHAIN").filter(|it| !it.is_empty())
        else {
            return self.shell.cmd(program);
        };
        let bin = Path::new(&folder).join("bin");
        self.shell.cmd(bin.join(program)).env("RUSTC", bin.join("rustc"))
    }

    pub fn target_folder(&self) -> Result<&Path> {
        self.metadata["target_directory"].as_str().map(Path::new).context("no target folder")
    }

    pub fn libraries(&self) -> impl Iterator<Item = Library<'_>> {
        let published = list(&self.metadata["packages"]).filter(|it| it["publish"].is_null());
        published.map(|package| {
            let features = package["features"].as_object().into_iter().flat_map(|map| map.keys());
            let library = list(&package["targets"]).find(|target| target["kind"][0] == "lib");
            Library {
                name: name(package),
                crate_name: name(library.expect("every published package is a library")),
                version: text(&package["version"]),
                folder: Path::new(text(&package["manifest_path"])).parent().expect("it is a file"),
                features: features.map(String::as_str).collect(),
            }
        })
    }

    /// The arguments that choose some of the libraries' test files.
    pub fn library_tests(&self, wanted: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let own =
            self.test_files().filter(|file| self.libraries().any(|it| it.name == file.package));
        own.filter(|file| wanted(file.name)).map(|file| format!("--test={}", file.name)).collect()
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
        list(&self.metadata["packages"])
            .filter(|package| !UNSHARED_PACKAGES.contains(&name(package)))
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn name(value: &Value) -> &str {
    text(&value["name"])
}

fn text(value: &Value) -> &str {
    value.as_str().expect("Cargo's metadata keeps to its format")
}
