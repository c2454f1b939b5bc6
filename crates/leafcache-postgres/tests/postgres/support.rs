//! What the tests share.

use std::fmt::{Debug, Display};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use furrballs_postgres_server::{QUICK, Relay, Server, until};
use leafcache_delta::Lru;
use leafcache_postgres::{Builder, Error, FromRow, Postgres, TableMirror};
use serde_json::Value;

/// Long enough that a loaded machine makes no call fail.
pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const SHORT: Duration = Duration::from_secs(2);
pub const HOUR: Duration = Duration::from_secs(3600);

/// A table `t` of two rows.
pub const SIMPLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'one'), (2, 'two')";

/// A server with `schema`, whose table `t` is published. The role `app` is no superuser, and has only
/// the rights that the manual asks for.
pub fn server(schema: &str) -> Server {
    server_with("", schema)
}

pub fn server_with(settings: &str, schema: &str) -> Server {
    let server = Server::start(&format!("{QUICK}\n{settings}"));
    server.run(&format!(
        "CREATE ROLE app LOGIN REPLICATION; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO app;
        {schema}; CREATE PUBLICATION furrballs FOR TABLE t"
    ));
    server
}

pub fn builder(server: &Server) -> Builder {
    Postgres::table(server.url("app"), "t").timeout(TIMEOUT)
}

pub fn connect(server: &Server) -> Postgres {
    builder(server).connect().unwrap()
}

/// A relay to the server, and a table that is reached through it with a short time-out.
pub fn relayed(server: &Server) -> (Relay, Postgres) {
    let relay = Relay::to(&format!("127.0.0.1:{}", server.port()));
    let url = format!("postgres://app@{}/postgres", relay.endpoint());
    (relay, patiently(|| Postgres::table(&url, "t").timeout(SHORT).connect()))
}

/// A loaded mirror with room for every row.
pub fn mirror<V: FromRow>(table: &Postgres) -> TableMirror<V> {
    let mirror = TableMirror::new(table, Lru::unbounded());
    patiently(|| mirror.untyped().refresh());
    mirror
}

/// A loaded mirror that evicts every row.
pub fn forgetful<V: FromRow>(table: &Postgres) -> TableMirror<V> {
    let mirror = TableMirror::new(table, Lru::with_budget(0));
    patiently(|| mirror.untyped().refresh());
    mirror
}

pub fn loads<V: FromRow>(mirror: &TableMirror<V>) -> u64 {
    mirror.untyped().stats().snapshots
}

/// The column `v` of a row.
#[track_caller]
pub fn text<V: FromRow>(mirror: &TableMirror<V>, id: i32) -> Option<String> {
    mirror.get_with(id, |row| row.get("v")).unwrap()
}

/// Checks the mirror against the rows of `table`, whose key begins with `id`.
#[track_caller]
pub fn assert_mirrors(mirror: &TableMirror<Value>, server: &Server, table: &str) {
    let query = format!("SELECT coalesce(jsonb_agg(r ORDER BY id), '[]') FROM {table} r");
    assert_eq!(Value::from(mirror.rows(()).unwrap()), server.value::<Value>(&query));
}

/// This crate's error inside a mirror's.
#[track_caller]
pub fn cause<T: Debug>(outcome: Result<T, leafcache_delta::Error>) -> Error {
    let error = outcome.unwrap_err();
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
    cause.cloned().unwrap_or_else(|| panic!("{error}"))
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    until("a condition", || holds().then_some(()));
}

/// For calls with a short time-out, which a loaded machine may exceed.
#[track_caller]
pub fn patiently<T, E: Display>(mut call: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match call() {
            Ok(value) => return value,
            Err(error)
                if error.to_string().contains("unavailable") && start.elapsed() < TIMEOUT => {}
            Err(error) => panic!("{error}"),
        }
    }
}

/// A standby for which the server's commits wait, if they ask for more than `local`.
pub fn synchronous_standby(server: &Server, settings: &str) -> Server {
    let standby = server.standby("standby", settings);
    server.set("synchronous_standby_names", "standby");
    server.wait_until("SELECT count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync'");
    standby
}

/// Makes commits wait for a standby that does not exist, if they ask for `on`. Others ask for less.
pub const ABSENT_STANDBY: &str =
    "synchronous_standby_names = 'absent'\n synchronous_commit = local";

/// Runs `meanwhile` while the commit of `statement` is flushed, and waits for [`ABSENT_STANDBY`].
pub fn with_stuck_commit<T>(server: &Server, statement: &str, meanwhile: impl FnOnce() -> T) -> T {
    /// Ends the wait even if `meanwhile` panics.
    struct Release<'a>(&'a Server);
    impl Drop for Release<'_> {
        fn drop(&mut self) {
            self.0.run(
                "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
            );
        }
    }
    thread::scope(|scope| {
        scope.spawn(|| server.run(&format!("SET synchronous_commit = on; {statement}")));
        let _release = Release(server);
        server.wait_until("SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        meanwhile()
    })
}

const CHILD_URL: &str = "LEAFCACHE_CHILD_URL";

/// The calling test, run again in a process of its own.
pub struct Child(pub process::Child);

impl Child {
    pub fn spawn(server: &Server) -> Self {
        Self::with_url(&server.url("app"))
    }

    pub fn with_url(url: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--ignored"]);
        command.env(CHILD_URL, url).stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    /// The server's connection string, if this process is such a child.
    pub fn url() -> Option<String> {
        env::var(CHILD_URL).ok()
    }

    /// Closes the child's input, checks that its test passes, and returns its output.
    pub fn finish(mut self) -> String {
        self.0.stdin = None;
        let report = io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        assert!(report.contains("1 passed"), "{report}");
        report
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
