//! How long linearizable reads stop when the leader is killed.

use std::time::Instant;

use anyhow::Result;
use furrballs_cluster::until;
use furrballs_harness::report::{Table, number};

use super::{Bench, key};

pub fn run(bench: &Bench) -> Result<()> {
    let cluster = bench.cluster;
    let headings = ["Leader killed", "Next read, s", "Failed reads", "New snapshots"];
    let mut table = Table::new(1, headings);
    let (etcd, mirror) = bench.mirror(cluster.endpoints())?;
    for _ in 0..bench.options.runs {
        until("a standby", || etcd.standby());
        let (leader, snapshots) = (cluster.leader(), mirror.stats().snapshots);
        let watched = cluster.member_at(&until("a session", || etcd.endpoint()));
        let (killed, mut failed) = (Instant::now(), 0);
        cluster.kill(leader);
        until("a read", || mirror.get(key(0)).inspect_err(|_| failed += 1).ok());
        table.row([
            if watched == leader { "The watched member" } else { "Another member" }.to_owned(),
            number(killed.elapsed().as_secs_f64(), 2),
            failed.to_string(),
            (mirror.stats().snapshots - snapshots).to_string(),
        ]);
        cluster.restart([leader]);
    }
    bench.print(table)
}
