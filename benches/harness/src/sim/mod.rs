//! The `sim` command: replays traces through policies at given sizes.

mod belady;
mod options;
mod replay;
mod results;
mod trial;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use furrballs_peers::Contender;
use itertools::Itertools;

pub use self::options::Options;
pub use self::replay::Model;
use self::results::Row;
use self::trial::{Overheads, Size, Trial};
use crate::report::{inert, print_json, progress};
use crate::trace::{Dialect, Trace};

/// The policy against whose misses the others are measured.
const BASELINE: &str = "lru";

/// Something that a trace can be replayed through.
#[derive(Clone, Copy)]
pub enum Policy {
    /// A real cache.
    Cache(Contender),
    /// An algorithm alone, built from its capacity in weight and charged for no bookkeeping.
    Exact(fn(u64) -> Box<dyn Model>),
    /// The optimum, which knows the future.
    Belady,
}

/// Runs the command with these policies to choose from.
pub fn run(options: &Options, known: &[(&str, Policy)]) -> Result<()> {
    let find = |name: &String| {
        known.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())).with_context(|| {
            format!(
                "no policy is called {name:?}; choose among {}",
                known.iter().map(|policy| policy.0).format(", ")
            )
        })
    };
    let policies: Vec<_> = options.policy.iter().map(find).try_collect()?;
    let policies = policies.into_iter().unique_by(|policy| policy.0).collect_vec();

    let dialect = Dialect { ignores_sizes: !options.needs_sizes(), ..options.dialect.clone() };
    let mut overheads = Overheads::new();
    let mut rows = Vec::new();
    for path in &options.files {
        let name = title(path, options);
        let mut trace = Trace::open(path, &dialect)?;
        let requests = trace.requests;
        eprintln!(
            "{}: {requests} requests for {} keys; {}",
            inert(&name),
            trace.keys,
            trace.reading
        );
        if requests - u64::from(trace.keys) <= requests / 100 {
            eprintln!("warning: almost no key comes twice; is that the right key?");
        }
        let bar = progress(requests);
        let mut trial = Trial::new(&mut trace, options, &mut overheads, &bar);
        for size in trial.sizes(options) {
            let (bytes, room) = match size {
                Size::Entries(entries) => (None, format!("{entries} entries")),
                Size::Bytes(bytes) => (Some(bytes), format!("{bytes} bytes")),
            };
            let mut at_size = Vec::new();
            for &(policy, ref kind) in policies.iter().copied() {
                bar.set_message(format!("{policy}, {room}"));
                let Some(outcome) = trial.run(kind, size)? else {
                    bar.suspend(|| eprintln!("{policy} cannot be built with {room}"));
                    continue;
                };
                let held = bytes.and(outcome.mean_held).map(|held| held.round() as u64);
                at_size.push(Row {
                    trace: name.clone(),
                    policy: policy.to_owned(),
                    entries: held.unwrap_or(trial.ideal_entries(size)),
                    bytes,
                    requests,
                    hits: outcome.hits,
                    miss_ratio: (requests - outcome.hits) as f64 / requests as f64,
                    avoided: None,
                    mean_held: outcome.mean_held,
                    most_held: outcome.most_held,
                });
            }
            let baseline =
                at_size.iter().find(|row| row.policy == BASELINE).map(|row| row.miss_ratio);
            for mut row in at_size {
                row.avoided = baseline.map(|baseline| 1.0 - row.miss_ratio / baseline);
                if options.output.json {
                    bar.suspend(|| print_json(&row))?;
                }
                rows.push(row);
            }
        }
    }
    ensure!(!rows.is_empty(), "nothing could be replayed at these sizes");
    if !options.output.json {
        results::print_tables(&rows)?;
    }
    options.svg.as_ref().map_or(Ok(()), |path| results::draw(path, &rows))
}

/// A trace's file name, or its whole path if another has the same.
fn title(path: &Path, options: &Options) -> String {
    let namesakes = options.files.iter().filter(|other| other.file_name() == path.file_name());
    let unique = path.file_name().filter(|_| namesakes.count() == 1);
    unique.unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
