//! The project's chores, run as `cargo xtask`.

mod checkers;
mod figures;
mod guest;
mod install;
mod networked;
mod peers;
mod platforms;
mod runner;
mod servers;
mod soak;
mod soft_roce;
mod suites;
mod workspace;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use pico_args::Arguments;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  test                            Test the libraries and the manual, with only Rust.
  test --all                      Run every suite that this machine can, the slow checkers too.
  test --no-skip                  As --all, but a suite that lacks a tool fails.
  test --except SUITE,...         As --all, without these.
  test SUITE...                   Run these suites.
  test --list                     List the suites and what each lacks here.
  soak [--seconds N] [--seed S]   Use every feature at once and check each answer, for 30 minutes.
  bench [ARGS...]                 Compare speed and memory with other caches.
  bench instructions [--baseline FILE]
                                  Count the instructions of the basic calls. It needs valgrind.
  bench etcd [ARGS...]            Compare a mirror with etcd's client. It needs etcd and protoc.
  bench peers [ARGS...]           Compare mirrors that pool their memory with those that do not.
  bench postgres [ARGS...]        Compare a mirror with SELECT and COPY. It needs PostgreSQL.
  sim [ARGS...]                   Compare hit ratios on traces.
  figures [--reuse] [TABLE...]    Measure again, and rewrite the manual's tables. With --reuse, only
                                  what has no output in target/figures is measured.
  guest MACHINE [--with HELPER] PROGRAM [ARGS...]
                                  Run a program on Linux under QEMU. MACHINE is four-node; odd,
                                  whose node 2 has no memory and node 3 no CPUs; or rdma, which has
                                  Soft-RoCE. HELPER is a program that PROGRAM starts.

Settings:
  FURRBALLS_ETCD          The full path of an etcd server, or several, separated as in PATH.
  FURRBALLS_FIXTURES      A folder that holds traces/ and topologies/.
  FURRBALLS_GUEST_KERNEL  The guest's x86-64 kernel. The default is one from /boot.
  FURRBALLS_OLD_ETCD      An etcd that is too old, which must be refused.
  FURRBALLS_POSTGRES      The full path of a program `postgres`, or several, separated as in PATH.
  FURRBALLS_TOOLCHAIN     The folder of a Rust toolchain that has other targets and rust-src.";

fn main() -> ExitCode {
    run(Arguments::from_env()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(mut args: Arguments) -> Result<ExitCode> {
    match args.subcommand()?.as_deref() {
        Some(command @ ("bench" | "sim")) => {
            let args = args.finish();
            let feature = ["etcd", "peers", "postgres"]
                .into_iter()
                .find(|&it| command == "bench" && args.first().is_some_and(|first| first == it));
            // Packages of their own, so that these build none of the other caches.
            let (package, command, args) = match args.split_first() {
                Some((first, rest)) if command == "bench" && first == "instructions" => {
                    ("furrballs-instructions", None, rest)
                }
                Some((first, rest)) if command == "bench" && first == "postgres" => {
                    ("furrballs-postgres-bench", None, rest)
                }
                _ => ("furrballs-bench", Some(command), &args[..]),
            };
            // The folder stays the caller's, so that relative paths among the arguments hold.
            let status = Command::new(workspace::CARGO)
                .args(["run", "--release", "--package", package])
                .args(feature.map(|feature| format!("--features={feature}")))
                .arg("--")
                .args(command)
                .args(args)
                .status()?;
            Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
        }
        Some("guest") => {
            let machine = args.subcommand()?.context("name a machine and a program")?;
            let command = args.finish();
            let (helpers, command) = match &command[..] {
                [flag, helper, command @ ..] if flag == "--with" => (vec![helper.into()], command),
                command => (Vec::new(), command),
            };
            let (program, args) = command.split_first().context("name a program")?;
            guest::run(&machine, program.as_ref(), args, &helpers).map(ExitCode::from)
        }
        Some("figures") => figures::run(args).map(|()| ExitCode::SUCCESS),
        Some("soak") => soak::run(args).map(|()| ExitCode::SUCCESS),
        Some("test") if !args.contains(["-h", "--help"]) => runner::run(args),
        None | Some("help" | "test") => {
            println!("{USAGE}");
            Ok(ExitCode::SUCCESS)
        }
        Some(other) => bail!("there is no command `{other}`\n\n{USAGE}"),
    }
}
