//! The `bench` command: Furrballs beside its peers, cell by cell.

mod cells;
mod growth;
mod job;
mod options;
mod prepare;
mod random;
mod results;
mod shift;
mod steady;
mod workload;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use furrballs_peers::{Contender, Side};

use self::cells::Cell;
use self::job::{Experiment, Job};
pub use self::options::Options;
pub(crate) use self::options::between;
pub use self::prepare::{drain, write_all};
use self::results::{Comparison, SubjectRuns};
pub use self::workload::Workload;
use crate::report::{print_json, progress};

/// The contender that runs in the cells for objects.
pub const OBJECTS: &str = "furrballs-objects";

/// Runs the command. Of our own contenders only one runs in a cell, unless the options name others.
pub fn run(options: &Options, contenders: &[Contender]) -> Result<()> {
    if let Some(job) = &options.job {
        let job: Job = serde_json::from_str(job)?;
        return Ok(print_json(&job.run(find(contenders, &job.subject)?)?)?);
    }
    let mut comparisons = Vec::new();
    for cell in options.cells()? {
        let subjects = subjects(options, &cell, contenders)?;
        for &threads in if options.threads.is_empty() { cell.threads } else { &options.threads } {
            let subjects = subjects.iter().map(SubjectRuns::new).collect();
            comparisons.push(Comparison { cell: cell.clone(), threads, subjects });
        }
    }
    let failures = run_interleaved(&mut comparisons, options);
    if options.output.json {
        results::print_rows(&comparisons)?;
    } else {
        results::print_tables(&comparisons)?;
    }
    if let Some(path) = &options.svg {
        results::draw(path, &comparisons)?;
    }
    ensure!(failures.is_empty(), "some runs failed:\n{}", failures.join("\n"));
    Ok(())
}

/// Measures the resident bytes that a cache spends on an entry beyond its key and value.
pub(crate) fn overhead(
    contender: &Contender,
    key_bytes: usize,
    value_sizes: &[usize],
) -> Result<usize> {
    let workload =
        Workload { key_bytes, value_sizes: value_sizes.to_vec(), skew: 0.0, ..Workload::default() };
    let room = ((256 << 20) / workload.payload()).clamp(64, 100_000) as u32;
    let job = Job {
        subject: contender.name.to_owned(),
        experiment: Experiment::Footprint,
        workload: Workload { keys: 4 * room, room: Some(room), ..workload },
        threads: 1,
        duration: Duration::ZERO,
    };
    let measured = job.spawn()?.and_then(|figures| figures.get("overhead_bytes"));
    Ok(measured.with_context(|| format!("cannot weigh {}", contender.name))? as usize)
}

fn find<'a>(contenders: &'a [Contender], name: &str) -> Result<&'a Contender> {
    contenders.iter().find(|contender| contender.name.eq_ignore_ascii_case(name)).with_context(
        || {
            let names: Vec<_> = contenders.iter().map(|contender| contender.name).collect();
            format!("no cache is called {name:?}; choose among {}", names.join(", "))
        },
    )
}

fn subjects(options: &Options, cell: &Cell, contenders: &[Contender]) -> Result<Vec<Contender>> {
    if !options.subjects.is_empty() {
        return options.subjects.iter().map(|name| find(contenders, name).copied()).collect();
    }
    let is_rival = |contender: &&Contender| {
        contender.side == Side::Peer && cell.rival.is_none_or(|rival| rival == contender.name)
    };
    let is_ours =
        |it: &&Contender| it.side == Side::Ours && (it.name == OBJECTS) == cell.holds_objects;
    let ours = contenders.iter().find(is_ours);
    Ok(ours.into_iter().chain(contenders.iter().filter(is_rival)).copied().collect())
}

/// Makes every run, the caches of a cell taking turns so that a slow spell falls on all alike.
fn run_interleaved(comparisons: &mut [Comparison], options: &Options) -> Vec<String> {
    let rounds = |comparison: &Comparison| match comparison.cell.experiment {
        Experiment::Speed | Experiment::Growth => options.rounds,
        Experiment::Footprint | Experiment::Shift => 1,
    };
    let bar = progress(
        comparisons
            .iter()
            .map(|comparison| (rounds(comparison) * comparison.subjects.len()) as u64)
            .sum(),
    );
    let mut failures = Vec::new();
    for comparison in comparisons {
        for _ in 0..rounds(comparison) {
            let Comparison { cell, threads, subjects } = comparison;
            for subject in subjects {
                let label = format!("{}, {}, threads: {threads}", cell.name, subject.name);
                bar.set_message(label.clone());
                let job = Job {
                    subject: subject.name.to_owned(),
                    experiment: cell.experiment,
                    workload: cell.workload.clone(),
                    threads: *threads,
                    duration: options.duration,
                };
                match job.spawn() {
                    Ok(figures) => subject.runs.extend(figures),
                    Err(error) => failures.push(format!("{label}: {error:#}")),
                }
                bar.inc(1);
            }
        }
    }
    failures
}
