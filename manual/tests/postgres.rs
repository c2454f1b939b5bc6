//! The example, and peers, against a real server.
#![cfg(unix)]

#[path = "../examples/postgres.rs"]
#[expect(dead_code, reason = "its `main` only passes the argument on")]
mod example;

use std::time::Duration;

use furrballs::{Cache, Peers, Postgres, TableMirror};
use furrballs_fleet::{Authority, GROUP};
use furrballs_postgres_server::{QUICK, Server, until};

#[test]
#[ignore = "needs PostgreSQL"]
fn the_example_reads_a_commit_and_leaves_nothing_behind() {
    let server = Server::start(QUICK);
    for _ in 0..2 {
        assert_eq!(
            example::run(&server.url("postgres")).unwrap(),
            "tea went from 300 to 350 cents"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn peers_spare_the_server_and_hide_no_commit() {
    let (server, authority) = (Server::start(QUICK), Authority::generate());
    server.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE PUBLICATION furrballs FOR TABLE t;
        INSERT INTO t SELECT generate_series(1, 2000), ''",
    );
    let start = || {
        let (cache, minute) = (Cache::new(2 << 20).unwrap(), Duration::from_secs(60));
        let builder = Peers::builder(GROUP, authority.issue(&[GROUP]).credentials());
        let peers = builder.timeout(minute).listen("127.0.0.1:0").start(&cache).unwrap();
        let table = Postgres::table(server.url("postgres"), "t").timeout(minute).connect().unwrap();
        let rows: TableMirror<(i32, String)> =
            TableMirror::with_settings(&table, &cache, |mirror| mirror.peers(peers.clone()));
        (rows, peers)
    };
    let members = [start(), start()];
    for (_, peers) in &members {
        peers.set_members(members.iter().filter_map(|(_, peers)| peers.address())).unwrap();
    }
    for letter in ["a", "b"] {
        server.run(&format!("UPDATE t SET v = repeat('{letter}', 990) || id"));
        let expected =
            Vec::from_iter((1..=2000).map(|id| (id, letter.repeat(990) + &id.to_string())));
        // The first member reads while the second still holds the earlier rows.
        for (rows, peers) in &members {
            until("the peer to spare the server", || {
                let before = peers.stats();
                assert!(rows.rows(()).unwrap() == expected);
                let after = peers.stats();
                let is_spared = after.fallbacks - before.fallbacks < 20;
                (is_spared && after.directed_reads - before.directed_reads > 500).then_some(())
            });
        }
    }
}
