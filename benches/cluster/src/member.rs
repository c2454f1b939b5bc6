//! One etcd process.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

pub(crate) struct Member {
    pub endpoint: String,
    pub data: PathBuf,
    arguments: Vec<String>,
    process: Mutex<Option<Child>>,
    running: AtomicBool,
}

impl Member {
    pub(crate) fn cluster(size: usize, folder: &Path, scheme: &str, flags: &[&str]) -> Vec<Self> {
        let url = |scheme| format!("{scheme}://127.0.0.1:{}", free_port());
        let peers: Vec<_> = (0..size).map(|_| url("http")).collect();
        let all = peers.iter().enumerate().map(|(index, peer)| format!("m{index}={peer}"));
        let all = all.collect::<Vec<_>>().join(",");
        let member = |(index, peer)| {
            let endpoint = url(scheme);
            let mut arguments = vec![
                format!("--name=m{index}"),
                format!("--initial-cluster={all}"),
                format!("--listen-peer-urls={peer}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--listen-client-urls={endpoint}"),
                format!("--advertise-client-urls={endpoint}"),
                "--logger=zap".into(),
                "--log-level=error".into(),
                // A member that returns must not depose the leader; the default since 3.5.
                "--pre-vote".into(),
            ];
            arguments.extend(flags.iter().map(|&flag| flag.into()));
            let data = folder.join(format!("m{index}"));
            Self { endpoint, data, arguments, process: Mutex::default(), running: false.into() }
        };
        peers.iter().enumerate().map(member).collect()
    }

    pub(crate) fn start(&self) {
        let mut command = etcd();
        command.args(&self.arguments).arg("--data-dir").arg(&self.data);
        let child = command.stdout(self.log()).stderr(self.log()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        *self.process.lock().unwrap() = Some(child);
        self.running.store(true, Relaxed);
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running.load(Relaxed)
    }

    pub(crate) fn assert_alive(&self) {
        let status = self.process.lock().unwrap().as_mut().and_then(|it| it.try_wait().unwrap());
        assert_eq!(status, None, "etcd has ended");
    }

    pub(crate) fn set_frozen(&self, is_frozen: bool) {
        self.running.store(!is_frozen, Relaxed);
        let signal = if is_frozen { furrballs_rig::freeze } else { furrballs_rig::thaw };
        signal(self.process.lock().unwrap().as_ref().expect("the member was started"));
    }

    pub(crate) fn kill(&self) {
        self.running.store(false, Relaxed);
        if let Some(mut child) = self.process.lock().unwrap().take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    pub(crate) fn back_up(&self) {
        copy(&self.data, &self.data.with_extension("backup"));
    }

    pub(crate) fn restore(&self) {
        copy(&self.data.with_extension("backup"), &self.data);
    }

    /// The member's metrics, in Prometheus's text format.
    pub(crate) fn metrics(&self) -> String {
        let mut stream = TcpStream::connect(self.endpoint.trim_start_matches("http://")).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").unwrap();
        io::read_to_string(stream).unwrap()
    }

    /// Adds to the log that a failure shows.
    pub(crate) fn note(&self, error: impl Display) {
        writeln!(self.log(), "a request failed: {error}").unwrap();
    }

    fn log(&self) -> File {
        File::options().create(true).append(true).open(self.data.with_extension("log")).unwrap()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.data.with_extension("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("{}:\n{}", self.endpoint, lines[lines.len().saturating_sub(4)..].join("\n"));
        }
    }
}

/// The server's program.
pub(crate) fn etcd() -> Command {
    let programs = std::env::var_os("FURRBALLS_ETCD").unwrap_or("etcd".into());
    let mut command = Command::new(std::env::split_paths(&programs).next().unwrap_or_default());
    // etcd also takes settings from the environment, such as more addresses to listen on.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"ETCD_") && name != "ETCD_UNSUPPORTED_ARCH" {
            command.env_remove(name);
        }
    }
    command
}

fn copy(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    assert!(Command::new("cp").arg("-pR").args([from, to]).status().unwrap().success());
}

/// Below the range that the system hands out, so that no connection takes a dead member's port.
pub(crate) fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(12_000..30_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Relaxed)).take(1000);
    ports.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).expect("a free port")
}
