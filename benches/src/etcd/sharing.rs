//! What many prefixes cost a process, with a connection each and with one for all.

use std::fs;

use anyhow::Result;
use furrballs::Etcd;
use furrballs_harness::report::Table;

use super::Bench;

const PREFIXES: usize = 50;

pub fn run(bench: &Bench) -> Result<()> {
    let mut table = Table::new(1, ["50 prefixes", "Threads", "Descriptors"]);
    let mut open = Vec::new();
    for (name, shared) in [("on one connection", true), ("with a connection each", false)] {
        let before = usage()?;
        for number in 0..PREFIXES {
            let prefix = format!("{number}/");
            let etcd = match open.first().filter(|_| shared) {
                Some(first) => Etcd::open_prefix(first, prefix),
                None => Etcd::prefix(bench.cluster.endpoints(), prefix).connect(),
            };
            open.push(etcd?);
        }
        let added = usage()?.into_iter().zip(before).map(|(now, then)| (now - then).to_string());
        table.row([name.to_owned()].into_iter().chain(added));
    }
    bench.print(table)
}

/// This process's threads and descriptors.
fn usage() -> Result<[isize; 2]> {
    let count = |folder| fs::read_dir(folder).map(|entries| entries.count().cast_signed());
    Ok([count("/proc/self/task")?, count("/proc/self/fd")?])
}
