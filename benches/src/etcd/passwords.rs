//! A cluster that asks for passwords.

use std::time::Instant;

use anyhow::Result;
use furrballs::etcd::client::ConnectOptions;
use furrballs::{Cache, Etcd, Mirror};
use furrballs_cluster::until;
use furrballs_harness::report::{Table, number};
use furrballs_harness::timing::Latencies;

use super::{Bench, PREFIX, key};

const PASSWORD: &str = "benchmark";
const READS: usize = 300;
const CONNECTIONS: usize = 100;

pub fn run(bench: &Bench) -> Result<()> {
    let app = bench.cluster.require_password(PASSWORD, PREFIX);
    let cache = Cache::new(64 << 20)?;
    let mirror = |prefix: &str, options: &ConnectOptions| {
        let builder = Etcd::prefix(bench.cluster.endpoints(), prefix).options(options.clone());
        let mirror = Mirror::new(builder.connect()?, &cache);
        mirror.refresh()?;
        anyhow::Ok(mirror)
    };
    let root = ConnectOptions::new().with_user("root", PASSWORD);
    reads(bench, [mirror(PREFIX, &app)?, mirror(PREFIX, &root)?])?;
    let crowd = (0..CONNECTIONS).map(|_| mirror(&format!("{PREFIX}empty/"), &app));
    restart(bench, &crowd.collect::<Result<Vec<_>>>()?)
}

/// Each follows a write to another prefix, which the watch has to prove that it has passed.
fn reads(bench: &Bench, mirrors: [Mirror; 2]) -> Result<()> {
    let mut latencies = [(); 2].map(|()| Latencies::default());
    for _ in 0..READS {
        for (mirror, latencies) in mirrors.iter().zip(&mut latencies) {
            bench.cluster.put("other", "");
            latencies.time(|| mirror.get(key(0)))?;
        }
    }
    let mut table = Table::new(1, ["Linearizable read, ms", "Confined user", "root", "Ratio"]);
    let [app, root] = latencies.each_mut().map(|it| it.quantile(0.5).unwrap_or(0.0) / 1e6);
    table.row(["p50".to_owned(), number(app, 2), number(root, 2), number(app / root, 2)]);
    bench.print(table)
}

fn restart(bench: &Bench, crowd: &[Mirror]) -> Result<()> {
    let mut table = Table::new(0, ["Connections", "From a restart until all read, s", "Sign-ins"]);
    for _ in 0..bench.options.runs {
        bench.cluster.kill(0);
        let began = Instant::now();
        bench.cluster.restart([0]);
        crowd.iter().for_each(|mirror| until("a read", || mirror.refresh().ok()));
        let seconds = number(began.elapsed().as_secs_f64(), 1);
        table.row([crowd.len().to_string(), seconds, bench.cluster.sign_ins(0).to_string()]);
    }
    bench.print(table)
}
