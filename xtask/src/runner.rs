//! Runs the chosen suites and sums up.

use std::{process::ExitCode, time::Instant};

use anyhow::{Context, Result};
use pico_args::Arguments;

use crate::{
    suites::{QUICK_SUITES, SUITES, Suite},
    workspace::{Scope, Workspace},
};

pub fn run(mut args: Arguments) -> Result<ExitCode> {
    let (list, no_skip) = (args.contains("--list"), args.contains("--no-skip"));
    let except: Option<String> = args.opt_value_from_str("--except")?;
    let all = args.contains("--all") || list || no_skip || except.is_some();
    let except = except.iter().flat_map(|names| names.split(',')).map(find);
    let except = except.collect::<Result<Vec<_>>>()?;
    let names = args.finish();
    let named =
        names.iter().map(|name| find(&name.to_string_lossy())).collect::<Result<Vec<_>>>()?;
    let may_skip = !no_skip && named.is_empty();
    let is_quick = !all && named.is_empty();
    let is_chosen = |suite: &&Suite| !is_quick || QUICK_SUITES.contains(&suite.name);
    let suites = if named.is_empty() { SUITES.iter().filter(is_chosen).collect() } else { named };
    let workspace = Workspace::load(if is_quick { Scope::DefaultMembers } else { Scope::All })?;

    let mut failed = false;
    let mut summary = Vec::new();
    for suite in suites {
        let outcome = match suite.needs.iter().try_for_each(|need| need(&workspace)) {
            _ if except.iter().any(|it| it.name == suite.name) => "left out".to_owned(),
            Ok(()) if list => suite.about.to_owned(),
            Err(need) if list => format!("{} (needs {need})", suite.about),
            Err(need) if may_skip => format!("skipped: needs {need}"),
            Err(need) => {
                failed = true;
                format!("FAILED: needs {need}")
            }
            Ok(()) => {
                eprintln!("\n== {}: {}", suite.name, suite.about);
                let start = Instant::now();
                let result = (suite.run)(&workspace).inspect_err(|error| eprintln!("{error:#}"));
                failed |= result.is_err();
                let verdict = if result.is_ok() { "passed in" } else { "FAILED after" };
                format!("{verdict} {} s", start.elapsed().as_secs())
            }
        };
        summary.push(format!("{:<10}{outcome}", suite.name));
    }
    println!("\n{}", summary.join("\n"));
    if is_quick {
        println!(
            "\n--all adds the examples, the benchmarks' tests, real servers, loom, sanitizers and emulators."
        );
    }
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn find(name: &str) -> Result<&'static Suite> {
    SUITES.iter().find(|suite| suite.name == name).with_context(|| {
        let names: Vec<_> = SUITES.iter().map(|suite| suite.name).collect();
        format!("there is no suite `{name}`; choose from {}", names.join(", "))
    })
}
