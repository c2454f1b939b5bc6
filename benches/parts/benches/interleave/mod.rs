//! Interleaved timing: subjects take turns, so that a slow spell of the machine falls on all alike.

use clap::Parser;
use furrballs_harness::figures::median;
use furrballs_harness::report::{Output, Table, number};

const ROUNDS: usize = 9;

/// The strongest allocator for the peers that use one.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Takes one sample, in nanoseconds a call.
pub type Sampler<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// Times one crate beside its peers
#[derive(Parser)]
struct Options {
    /// Run only the rows whose labels contain all of these
    words: Vec<String>,
    #[command(flatten)]
    output: Output,
    /// Cargo passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

/// A table of median times. The first subject is ours, and its lead is the median of each round's
/// ratio to the peer that was best overall.
pub struct Comparison<const N: usize> {
    options: Options,
    table: Table,
}

impl<const N: usize> Comparison<N> {
    /// Has `fill` time the rows, and prints them. `labels` are the headings of the columns of text.
    pub fn run(labels: &[&str], names: [&str; N], fill: impl FnOnce(&mut Self)) {
        let table = Table::new(labels.len(), labels.iter().chain(&names).chain(&["Lead"]));
        let mut comparison = Self { options: Options::parse(), table };
        fill(&mut comparison);
        comparison.options.output.print(&comparison.table).expect("standard output is open");
    }

    pub fn row<'a>(&mut self, labels: &[&str], prepare: impl FnOnce() -> [Sampler<'a>; N]) {
        if !self.options.words.iter().all(|word| labels.iter().any(|it| it.contains(word))) {
            return;
        }
        let (mut samplers, mut times) = (prepare(), [[0.0; ROUNDS]; N]);
        for turn in 0..ROUNDS * N {
            // Each round starts with another subject.
            let (round, who) = (turn / N, (turn + turn / N) % N);
            times[who][round] = samplers[who]();
        }
        let medians = times.map(|times| median(times).expect("there are rounds"));
        let best = (1..N).min_by(|&a, &b| medians[a].total_cmp(&medians[b]));
        let best = times[best.expect("there is a peer")];
        let lead = median(best.iter().zip(times[0]).map(|(peer, ours)| peer / ours));
        let figures = medians.into_iter().map(|time| number(time, 1)).chain([number(lead, 2)]);
        self.table.row(labels.iter().map(ToString::to_string).chain(figures));
    }
}
