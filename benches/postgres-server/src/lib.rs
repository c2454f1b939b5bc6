//! Real PostgreSQL servers on loopback, for tests and benchmarks. Every call panics if it fails.
//!
//! The program is the one that `FURRBALLS_POSTGRES` names, or else is found through `pg_config`.
//! PostgreSQL refuses to run as root, so root's servers run as `nobody`.
#![cfg(all(feature = "postgres", unix))]

mod files;
mod programs;

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::LazyLock;
use std::thread;

pub use files::Backup;
pub use furrballs_rig::{Relay, until, while_frozen};
pub use postgres;
use postgres::types::FromSqlOwned;
use postgres::{Client, NoTls};
use programs::{give_away, program, run, scratch_folder};
use rustix::process::{Pid, Signal, getpid, kill_process};
use tempfile::TempDir;

/// Settings for tests, which start many servers and lose none to a power cut.
pub const QUICK: &str = "fsync = off\n shared_buffers = 16MB\n max_connections = 40";

/// A new cluster. Short segments make the files small, and the ends of segments frequent.
static EMPTY: LazyLock<Backup> = LazyLock::new(|| {
    let folder = scratch_folder();
    let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"];
    run(program("initdb").args(options).args(["--no-sync", "--wal-segsize=1"]).arg(folder.path()));
    Backup::of(folder.path())
});

/// A server, which is ended when this is dropped. It trusts every role, and `postgres` is its
/// superuser.
pub struct Server {
    process: Option<Child>,
    port: u16,
    folder: TempDir,
}

impl Server {
    /// Starts one with `wal_level = logical`, and then these lines of `postgresql.conf`.
    pub fn start(settings: &str) -> Self {
        let mut server = Self::stopped();
        EMPTY.write_to(&server.data());
        server.configure(&format!("wal_level = logical\n{settings}"));
        server.launch_anywhere();
        server
    }

    /// Starts a physical standby of this server, which streams under `name`.
    pub fn standby(&self, name: &str, settings: &str) -> Self {
        let (mut standby, source) =
            (Self::stopped(), format!("{} application_name={name}", self.url("postgres")));
        let options =
            ["--checkpoint=fast", "--no-sync", "--write-recovery-conf", "--dbname", &source];
        run(program("pg_basebackup").args(options).arg("--pgdata").arg(standby.data()));
        standby.configure(settings);
        standby.launch_anywhere();
        standby
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A connection string, to which more `key=value` pairs can be added.
    pub fn url(&self, role: &str) -> String {
        format!("host=127.0.0.1 port={} dbname=postgres user={role}", self.port)
    }

    /// As [`Server::url`], through the server's Unix socket.
    pub fn unix_url(&self, role: &str) -> String {
        format!("host={} port={} dbname=postgres user={role}", self.folder().display(), self.port)
    }

    /// A new connection as the superuser.
    pub fn client(&self) -> Client {
        Client::connect(&self.url("postgres"), NoTls).expect("the server is up")
    }

    /// Runs statements as the superuser. Several make one transaction.
    #[track_caller]
    pub fn run(&self, statements: &str) {
        if let Err(error) = self.client().batch_execute(statements) {
            panic!("{statements}: {error:?}");
        }
    }

    /// The only value that a query gives.
    #[track_caller]
    pub fn value<T: FromSqlOwned>(&self, query: &str) -> T {
        self.client().query_one(query, &[]).expect(query).get(0)
    }

    /// Waits until a query gives true.
    #[track_caller]
    pub fn wait_until(&self, query: &str) {
        let mut client = self.client();
        until(query, || client.query_one(query, &[]).expect(query).get::<_, bool>(0).then_some(()));
    }

    /// Changes a setting of the running server.
    pub fn set(&self, name: &str, value: &str) {
        self.run(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.run("SELECT pg_reload_conf()");
        self.wait_until(&format!("SELECT current_setting('{name}') = '{value}'"));
    }

    /// Writes a file in the data folder that only the server's user can read.
    pub fn write_file(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.data().join(name);
        files::write_private(&path, contents.as_bytes());
        path
    }

    /// Restarts with TLS, and a certificate for 127.0.0.1 that is its own authority. Returns the
    /// certificate's file.
    pub fn enable_tls(&mut self) -> PathBuf {
        let (certificate, key) = self_signed("127.0.0.1");
        self.write_file("server.key", &key);
        let file = self.write_file("server.crt", &certificate);
        self.configure("ssl = on");
        self.restart();
        file
    }

    /// A fast shutdown, which waits for each walsender's client.
    pub fn stop(&mut self) {
        self.end(Signal::INT);
    }

    /// An immediate shutdown, after which the server would have to recover.
    pub fn crash(&mut self) {
        self.end(Signal::QUIT);
    }

    /// Starts again on the same port, after a fast shutdown if the server is running.
    pub fn restart(&mut self) {
        self.stop();
        // Another test's connection may have been given the port for a moment.
        until("the server to start", || self.launch().then_some(()));
    }

    /// Stops, copies the data folder, and starts again.
    pub fn backup(&mut self) -> Backup {
        self.stop();
        let backup = Backup::of(&self.data());
        self.restart();
        backup
    }

    /// Crashes, and starts again from `backup`.
    pub fn restore(&mut self, backup: &Backup) {
        self.crash();
        fs::remove_dir_all(self.data()).expect("the folder is ours");
        backup.write_to(&self.data());
        self.restart();
    }

    /// All that the server has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder().join("log")).unwrap_or_default()
    }

    fn stopped() -> Self {
        Self { process: None, port: 0, folder: scratch_folder() }
    }

    fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    fn configure(&self, settings: &str) {
        let earlier = fs::read_to_string(self.data().join("postgresql.conf")).expect("it has one");
        self.write_file("postgresql.conf", &format!("{earlier}\n{settings}\n"));
    }

    fn launch_anywhere(&mut self) {
        for _ in 0..5 {
            let listener = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
            self.port = listener.expect("a free port").port();
            if self.launch() {
                return;
            }
        }
        panic!("the server did not start:\n{}", self.log());
    }

    /// False if the server exited, as it does if its port is taken.
    fn launch(&mut self) -> bool {
        let log = self.folder().join("log");
        let mut command = program("postgres");
        command.arg("-D").arg(self.data()).arg("-k").arg(self.folder());
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]);
        command.stderr(File::create(&log).expect("the folder is ours"));
        give_away(&log);
        // Through its own socket, since whatever has taken the port might answer there.
        let own = self.unix_url("postgres");
        let process = self.process.insert(command.spawn().expect("it runs"));
        let is_up = until("the server to answer", || match Client::connect(&own, NoTls) {
            Ok(_) => Some(true),
            Err(_) => process.try_wait().expect("it is our child").map(|_| false),
        });
        self.process.take_if(|_| !is_up);
        is_up
    }

    fn end(&mut self, signal: Signal) {
        if let Some(mut process) = self.process.take() {
            let _ = kill_process(Pid::from_child(&process), signal);
            let _ = process.wait();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
        if thread::panicking() {
            let log = self.log();
            let last = Vec::from_iter(log.lines().rev().take(20));
            last.iter().rev().for_each(|line| eprintln!("server: {line}"));
        }
    }
}

/// A certificate that is its own authority, and its key, in PEM. It is for `name`, as a host and as
/// a role.
pub fn self_signed(name: &str) -> (String, String) {
    let key = rcgen::KeyPair::generate().expect("a key");
    let mut parameters = rcgen::CertificateParams::new([name.to_owned()]).expect("a valid name");
    parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
    (parameters.self_signed(&key).expect("a certificate").pem(), key.serialize_pem())
}

/// Stops this process, at a point that another process could not pick.
pub fn freeze() {
    kill_process(getpid(), Signal::STOP).expect("it is our process");
}
