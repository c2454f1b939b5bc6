//! More rows than the backlog holds.

use std::task::{Context, Waker};
use std::{fs, thread};

use leafcache_delta::{LeafId, Lru, Primary, Pull};
use leafcache_postgres::{Postgres, Row, TableMirror};
use serde_json::Value;

use crate::support::*;

const BACKLOG: usize = 8 << 20;

/// The most memory that this process has had in RAM, in bytes.
#[cfg(target_os = "linux")]
fn peak_memory() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

#[test]
#[ignore = "needs PostgreSQL"]
#[cfg(target_os = "linux")]
fn a_transaction_of_a_million_rows_takes_bounded_memory_and_shows_whole() {
    // The mirror runs in a process of its own, where no other test adds to the peak.
    let Some(url) = Child::url() else {
        let server = server_with(
            "max_wal_size = 1GB",
            &format!("{SIMPLE}; CREATE TABLE other (id int PRIMARY KEY)"),
        );
        server.run("ALTER PUBLICATION furrballs ADD TABLE other; GRANT INSERT ON t TO app");
        Child::spawn(&server).finish();
        return;
    };
    let table = Postgres::table(&url, "t").backlog(BACKLOG).timeout(4 * TIMEOUT).connect().unwrap();
    let (rows, other) =
        (forgetful::<Row>(&table), mirror::<Row>(&table.open_table("other").unwrap()));
    let before = peak_memory();
    let mut client = furrballs_postgres_server::postgres::Client::connect(
        &url,
        leafcache_postgres::client::NoTls,
    )
    .unwrap();
    client
        .batch_execute("INSERT INTO t SELECT n, repeat('x', 40) FROM generate_series(3, 1000002) n")
        .unwrap();
    // The stream has all of the transaction once any table has been confirmed.
    other.untyped().refresh().unwrap();
    assert!(peak_memory() - before < 2 * BACKLOG, "{} bytes", peak_memory() - before);

    let rows = rows.within(HOUR);
    assert!(rows.exists(3).unwrap() && rows.exists(1_000_002).unwrap());
    assert_eq!((rows.untyped().stats().rows, loads(&rows)), (1_000_002, 2));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_reader_never_sees_part_of_a_large_transaction() {
    // The first backlog holds the transaction, and the second does not.
    for backlog in [64 << 20, 1 << 20] {
        let server = server(SIMPLE);
        let rows = mirror::<Row>(&builder(&server).backlog(backlog).connect().unwrap());
        thread::scope(|scope| {
            for rows in [rows.clone(), rows.within(HOUR)] {
                scope.spawn(move || {
                    eventually(|| {
                        let ends = rows.get_many([3, 50_000]).unwrap();
                        assert_eq!(ends[0].is_some(), ends[1].is_some());
                        ends[0].is_some()
                    });
                });
            }
            server.run("INSERT INTO t SELECT n, repeat('x', 40) FROM generate_series(3, 50000) n");
        });
        assert_eq!(loads(&rows), if backlog > BACKLOG { 1 } else { 2 });
    }
}

const MANY: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(1, 20000), 0";

#[test]
#[ignore = "needs PostgreSQL"]
fn a_load_beside_writes_is_one_snapshot() {
    let server = server(MANY);
    let (table, mut client) = (connect(&server), server.client());
    thread::scope(|scope| {
        let loading = scope.spawn(|| {
            for _ in 0..3 {
                let rows = mirror::<(i32, i32)>(&table).within(HOUR).rows(()).unwrap();
                assert_eq!((rows.len(), rows.iter().map(|(_, v)| v).sum::<i32>()), (20_000, 0));
            }
        });
        // Each commit moves a unit between rows that are far apart.
        for id in (1..10_000).cycle().step_by(997).take_while(|_| !loading.is_finished()) {
            let statement =
                format!("UPDATE t SET v = v + sign(id - 10000) WHERE id IN ({id}, {id} + 10000)");
            client.batch_execute(&statement).unwrap();
            thread::sleep(std::time::Duration::from_millis(2));
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_load_says_how_many_rows_to_expect() {
    let server = server(MANY);
    server.run("ANALYZE t");
    let first = pollster::block_on(connect(&server).delta(LeafId::default(), Pull::since(None)));
    assert!((20_000..=40_000).contains(&first.unwrap().estimated_rows));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn impatient_readers_finish_one_load_between_them() {
    let server = server(MANY);
    let rows = TableMirror::<Row>::new(&connect(&server), Lru::unbounded());
    eventually(|| {
        let mut read = std::pin::pin!(rows.exists_async(20_000));
        (0..40).any(|_| {
            thread::sleep(std::time::Duration::from_millis(5));
            read.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
        })
    });
    assert_eq!((rows.untyped().stats().rows, loads(&rows)), (20_000, 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_mirror_that_sleeps_past_the_backlog_loads_again() {
    let server = server(MANY);
    let table = builder(&server).backlog(300_000).connect().unwrap();
    let (awake, asleep) = (mirror::<Value>(&table), mirror::<Value>(&table));
    for hundreds in 0..20 {
        server.run(&format!("UPDATE t SET v = 1 WHERE id / 100 = {hundreds}"));
        awake.untyped().refresh().unwrap();
    }
    assert_mirrors(&asleep, &server, "t");
    assert_eq!((loads(&awake), loads(&asleep)), (1, 2));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_overflows_the_backlog_makes_no_other_load_again() {
    let server = server(&format!("{MANY}; CREATE TABLE other (id int PRIMARY KEY, v text)"));
    server.run("ALTER PUBLICATION furrballs ADD TABLE other");
    let table = builder(&server).backlog(100_000).connect().unwrap();
    let (rows, other) = (mirror::<Value>(&table), mirror(&table.open_table("other").unwrap()));
    server.run("UPDATE t SET v = 1; INSERT INTO other VALUES (1, repeat('x', 1000))");
    assert_mirrors(&other, &server, "other");
    assert_mirrors(&rows, &server, "t");
    assert_eq!((loads(&rows), loads(&other)), (2, 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_load_that_is_undone_again_and_again_gives_up() {
    let server = server(MANY);
    let table = builder(&server).backlog(10_000).connect().unwrap();
    let (mut pull, mut loads) = (Pull::since(None), 0);
    let fault = loop {
        let page = match pollster::block_on(table.delta(LeafId::default(), pull)) {
            Ok(page) => page,
            Err(fault) => break fault,
        };
        assert!(page.resume.is_some(), "the load must not end");
        if page.snapshot {
            loads += 1;
            server.run("UPDATE t SET v = v + 1 WHERE id < 100");
        }
        pull = Pull::after(&page);
    };
    assert!(loads > 1 && fault.to_string().contains("faster than it can be loaded"), "{fault}");
}
