//! What a mirror must not do to its server.

use std::thread;

use furrballs_postgres_server::{Server, freeze, while_frozen};
use leafcache_delta::{LeafId, Lookup, Lru, Primary, Pull};
use leafcache_postgres::{EncodedKey, Error, Postgres, Row, TableMirror};

use crate::support::*;

const NO_SLOT: &str = "SELECT count(*) = 0 FROM pg_replication_slots";
const NO_LOCK: &str =
    "SELECT count(*) = 0 FROM pg_locks WHERE relation = 't'::regclass AND mode = 'AccessShareLock'";

#[test]
#[ignore = "needs PostgreSQL"]
fn tables_share_a_slot_that_goes_with_the_last_of_them() {
    let server = server(&format!("{SIMPLE}; CREATE TABLE other (LIKE t INCLUDING ALL)"));
    server.run("ALTER PUBLICATION furrballs ADD TABLE other");
    let catalog = "SELECT (SELECT count(*) FROM pg_class) + (SELECT count(*) FROM pg_trigger)";
    let before = server.value::<i64>(catalog);
    let table = connect(&server);
    let (rows, other) = (mirror::<Row>(&table), mirror::<Row>(&table.open_table("other").unwrap()));
    assert_eq!(before, server.value::<i64>(catalog));
    assert!(
        server
            .value::<bool>("SELECT count(*) = 1 AND bool_and(temporary) FROM pg_replication_slots")
    );

    drop((table, rows));
    server.run("INSERT INTO other VALUES (1, 'still followed'); DELETE FROM t");
    assert_eq!(text(&other, 1).unwrap(), "still followed");
    drop(other);
    server.wait_until(NO_SLOT);
    server.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE usename = 'app'");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_slot_gives_up_wal_while_nobody_reads() {
    let server = server(&format!("{SIMPLE}; CREATE TABLE other (n int)"));
    let _table = patiently(|| builder(&server).timeout(SHORT).connect());
    server.run("INSERT INTO other SELECT generate_series(1, 1000)");
    let written: String = server.value("SELECT pg_current_wal_lsn()::text");
    eventually(|| {
        server.run("CHECKPOINT");
        server.value(&format!(
            "SELECT count(*) = 1 FROM pg_replication_slots WHERE restart_lsn >= '{written}'"
        ))
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_client_loses_its_slot_and_then_recovers() {
    if let Some(url) = Child::url() {
        let rows = TableMirror::<Row>::new(
            &patiently(|| Postgres::table(&url, "t").timeout(SHORT).connect()),
            Lru::unbounded(),
        );
        patiently(|| rows.untyped().refresh());
        std::io::read_to_string(std::io::stdin()).unwrap();
        return assert_eq!(patiently(|| rows.get(1)).unwrap().get::<&str>("v").unwrap(), "missed");
    }
    // The server's own limit is off, so the client's must apply.
    let server = server_with("wal_sender_timeout = 0", SIMPLE);
    let child = Child::spawn(&server);
    server.wait_until("SELECT count(*) = 1 FROM pg_stat_replication WHERE write_lsn IS NOT NULL");
    while_frozen(&child.0, || {
        server.run("UPDATE t SET v = 'missed'");
        server.wait_until(NO_SLOT);
        assert!(server.log().contains("replication timeout"));
    });
    child.finish();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_client_leaves_no_slot() {
    if let Some(url) = Child::url() {
        let _table = Postgres::table(url, "t").timeout(TIMEOUT).connect().unwrap();
        return drop(std::io::read_to_string(std::io::stdin()));
    }
    let server = server(SIMPLE);
    let child = Child::spawn(&server);
    server.wait_until("SELECT count(*) = 1 FROM pg_replication_slots");
    drop(child);
    server.wait_until(NO_SLOT);
}

/// Its table is larger than a socket's buffers.
fn server_with_many_rows() -> Server {
    server(&format!(
        "{SIMPLE}; INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(3, 30000) n"
    ))
}

fn begin_load(url: &str) -> Postgres {
    let table = patiently(|| Postgres::table(url, "t").timeout(SHORT).connect());
    let first = patiently(|| pollster::block_on(table.delta(LeafId::default(), Pull::since(None))));
    assert!(first.resume.is_some());
    table
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_load_that_nobody_finishes_gives_up_its_lock_and_its_snapshot() {
    let server = server_with_many_rows();
    let _tables = [server.url("app"), server.unix_url("app")].map(|url| begin_load(&url));
    server.wait_until(
        "SELECT count(*) = 0 FROM pg_stat_activity
        WHERE usename = 'app' AND backend_type = 'client backend' AND state <> 'idle'",
    );
}

fn freeze_during_a_load(url: fn(&Server, &str) -> String) {
    if let Some(url) = Child::url() {
        let _table = begin_load(&url);
        return freeze();
    }
    let server = server_with_many_rows();
    let _child = Child::with_url(&url(&server, "app"));
    server.wait_until(
        "SELECT count(*) = 1 FROM pg_stat_activity
        WHERE query LIKE 'COPY%' AND wait_event = 'ClientWrite'",
    );
    server.wait_until(
        "SELECT count(*) = 0 FROM pg_stat_activity WHERE usename = 'app' AND state <> 'idle'",
    );
    server.wait_until(NO_SLOT);
    server.wait_until(NO_LOCK);
}

#[test]
#[ignore = "needs PostgreSQL"]
#[cfg(target_os = "linux")]
fn a_client_that_freezes_during_a_load_loses_its_lock_and_its_snapshot() {
    freeze_during_a_load(Server::url);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn so_does_one_on_a_unix_socket() {
    freeze_during_a_load(Server::unix_url);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn so_does_one_that_freezes_during_a_large_look_up() {
    if let Some(url) = Child::url() {
        let table = patiently(|| Postgres::table(&url, "t").timeout(SHORT).connect());
        let lookup = |id| Lookup::new(LeafId::default(), EncodedKey::of(id).as_ref().to_vec());
        loop {
            let _ = pollster::block_on(table.read((0..5000).map(lookup).collect()));
        }
    }
    let server = server_with_many_rows();
    let child = Child::with_url(&server.unix_url("app"));
    let stuck =
        "FROM pg_stat_activity WHERE query LIKE '%unnest($1%' AND wait_event = 'ClientWrite'";
    let mut is_stuck = false;
    eventually(|| {
        while_frozen(&child.0, || {
            thread::sleep(SHORT / 20);
            is_stuck = server.value(&format!("SELECT count(*) > 0 {stuck}"));
            if is_stuck {
                server.wait_until(NO_LOCK);
            }
        });
        is_stuck
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_warden_holds_back_no_vacuum_and_goes_with_its_connection() {
    let server = server(SIMPLE);
    // The connection for look-ups stays open for as long as it is used.
    let table = patiently(|| Postgres::table(server.unix_url("app"), "t").timeout(SHORT).connect());
    let rows = forgetful::<Row>(&table);
    let wardens = "FROM pg_stat_activity WHERE query LIKE 'DO $$%' AND state = 'active'";
    let after_a_read = |condition: &str| {
        eventually(|| {
            patiently(|| rows.get(1));
            server.value(&format!("SELECT {condition} {wardens}"))
        });
    };
    after_a_read("count(*) = 1");
    let xid: String = server.value("SELECT pg_current_xact_id()::xid::text");
    after_a_read(&format!("count(*) FILTER (WHERE age(backend_xmin) < age('{xid}'::xid)) = 1"));
    server.wait_until(&format!("SELECT count(*) = 0 {wardens}"));
    assert_eq!(patiently(|| rows.get(2)).unwrap().get::<&str>("v").unwrap(), "two");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_mirror_never_releases_a_commit_that_waits_for_any_standby() {
    let server = server_with("synchronous_commit = local", SIMPLE);
    let rows = mirror::<Row>(&patiently(|| builder(&server).timeout(SHORT).connect()));
    server.wait_until("SELECT count(*) = 1 FROM pg_stat_replication WHERE write_lsn IS NOT NULL AND flush_lsn IS NULL");
    server.set("synchronous_standby_names", "*");
    // The checkpointer tells the other processes that there is a standby to wait for.
    server.run("CHECKPOINT");
    with_stuck_commit(&server, "UPDATE t SET v = 'unreplicated'", || {
        eventually(|| {
            rows.get(1).is_err_and(|error| error.to_string().contains("synchronous_standby_names"))
        });
        server.wait_until(NO_SLOT);
        thread::sleep(SHORT / 5);
        assert!(server.value::<bool>(
            "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        ));
    });
    assert!(matches!(builder(&server).connect(), Err(Error::Setup { .. })));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slot_that_waits_for_an_open_transaction_is_given_up() {
    let server = server(SIMPLE);
    let mut open = server.client();
    open.batch_execute("BEGIN; UPDATE t SET v = 'open'").unwrap();
    eventually(|| {
        let outcome = builder(&server).timeout(SHORT / 4).connect();
        matches!(outcome.unwrap_err(), Error::Unavailable(why) if why.contains("stayed open"))
    });
    server.wait_until(NO_SLOT);

    let rows = thread::scope(|scope| {
        let connecting = scope.spawn(|| connect(&server));
        server.wait_until(
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'transactionid'",
        );
        open.batch_execute("COMMIT").unwrap();
        mirror::<Row>(&connecting.join().unwrap())
    });
    assert_eq!(text(&rows, 1).unwrap(), "open");
}
