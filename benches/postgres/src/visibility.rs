//! How soon a commit shows in a mirror, and in a bare replication stream.
//!
//! Each observer has a thread, a slot and a table of its own. They take turns, and the writer polls
//! both in the same way. A commit is timed from when `COMMIT` is sent. Its acknowledgement is no start
//! for a ratio, as the bare stream usually has the commit by then, but the wait after it is shown too.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use furrballs::TableMirror;
use furrballs_harness::report::{Table, number};
use furrballs_harness::timing::Latencies;
use pgwire_replication::{ReplicationClient, ReplicationConfig, ReplicationEvent};
use tokio::runtime::Builder;

use super::{Bench, User};

const COMMITS_A_RUN: i64 = 1000;
const WARM_UP: i64 = 20;
/// A shorter wait means that the stream was there first.
const LEAST_MICROS: f64 = 20.0;
const PAUSE: Duration = Duration::from_millis(1);

pub fn run(bench: &Bench) -> Result<()> {
    bench.server.run(
        "CREATE TABLE bare (LIKE users INCLUDING ALL); INSERT INTO bare SELECT * FROM users WHERE id = 0;
        CREATE PUBLICATION bare FOR TABLE bare",
    );
    bench.server.run("SELECT pg_create_logical_replication_slot('bare', 'pgoutput')");
    let strict = bench.mirror()?;
    let mirror = strict.within(Duration::from_secs(3600));
    let streaming = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let streamed = Arc::new(AtomicI64::new(0));
    streaming.spawn(count_commits(bench.server.port(), streamed.clone()));

    let observers: [(_, &dyn Fn() -> Result<i64>); 2] = [
        ("users", &|| Ok(mirror.get_with(0, |row| row.get("visits"))?.unwrap_or(0))),
        ("bare", &|| Ok(streamed.load(SeqCst))),
    ];
    let (mut client, mut latencies) = (bench.server.client(), <[[Latencies; 2]; 2]>::default());
    for commit in 1..=WARM_UP + COMMITS_A_RUN * i64::from(bench.options.runs) {
        if commit == WARM_UP + 1 {
            latencies = Default::default();
        }
        for ((table, shown), [from_sent, from_acknowledged]) in observers.iter().zip(&mut latencies)
        {
            client.batch_execute(&format!(
                "BEGIN; UPDATE {table} SET visits = {commit} WHERE id = 0"
            ))?;
            thread::sleep(PAUSE);
            from_sent.time(|| {
                client.batch_execute("COMMIT")?;
                from_acknowledged.time(|| {
                    while shown()? < commit {
                        thread::yield_now();
                    }
                    ensure!(shown()? == commit, "the stream has failed");
                    Ok(())
                })
            })?;
        }
    }

    let mut table = Table::new(1, ["To visible, µs", "Mirror", "Bare stream", "Ratio"]);
    for (start, from) in
        ["From sending `COMMIT`", "From its acknowledgement"].into_iter().enumerate()
    {
        for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
            let [ours, bare] =
                latencies.each_mut().map(|it| it[start].quantile(share).unwrap_or(0.0) / 1e3);
            let ratio = number((bare >= LEAST_MICROS).then_some(ours / bare), 2);
            table.row([format!("{from}, {name}"), number(ours, 1), number(bare, 1), ratio]);
        }
    }
    bench.print(table)?;
    read_own_writes(bench, &strict)
}

fn read_own_writes(bench: &Bench, mirror: &TableMirror<User>) -> Result<()> {
    let mut client = bench.server.client();
    let mut table = Table::new(1, ["A default read after a commit, µs", "p50", "p99"]);
    for setting in ["on", "off"] {
        let mut latencies = Latencies::default();
        for visits in 0..COMMITS_A_RUN / 2 {
            let update = format!("UPDATE users SET visits = {visits} WHERE id = 0");
            client.batch_execute(&format!("SET synchronous_commit = {setting}; {update}"))?;
            let user = latencies.time(|| mirror.get(0))?;
            ensure!(user.is_some_and(|user| user.visits == visits), "the read is stale");
        }
        let [median, tail] =
            [0.5, 0.99].map(|it| number(latencies.quantile(it).map(|it| it / 1e3), 1));
        table.row([format!("synchronous_commit = {setting}"), median, tail]);
    }
    bench.print(table)
}

/// Decodes no row, and does not check that a query could see it.
async fn count_commits(port: u16, commits: Arc<AtomicI64>) {
    let config = ReplicationConfig::new("127.0.0.1", "postgres", "", "postgres", "bare", "bare");
    let mut stream = ReplicationClient::connect(config.with_port(port).with_binary(true))
        .await
        .expect("it only spawns");
    loop {
        match stream.recv().await {
            Ok(Some(ReplicationEvent::Commit { end_lsn, .. })) => {
                commits.fetch_add(1, SeqCst);
                stream.update_applied_lsn(end_lsn);
            }
            Ok(Some(_)) => {}
            // The writer would wait for ever. A count that is too high makes it fail instead.
            Ok(None) | Err(_) => return commits.store(i64::MAX, SeqCst),
        }
    }
}
