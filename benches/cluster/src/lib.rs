//! A real etcd cluster on loopback, for tests and benchmarks. Whatever goes wrong is a panic.
//!
//! The server is the first program that `FURRBALLS_ETCD` names, or else `etcd` on the path.
#![cfg(all(feature = "etcd", unix))]

mod certificate;
mod member;
mod proxy;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use etcd_client::{
    Client, CompactionOptions, ConnectOptions, DeleteOptions, Error, Permission, TlsOptions, Txn,
    TxnOp,
};
use member::Member;
use tempfile::TempDir;
use tokio::runtime::{self, Runtime};

pub use certificate::SelfSigned;
pub use furrballs_rig::{Relay, until, while_frozen};
pub use proxy::GrpcProxy;

/// Elections in half the usual time, and no waiting for the disk.
pub const QUICK: &[&str] =
    &["--heartbeat-interval=50", "--election-timeout=500", "--unsafe-no-fsync"];

const ATTEMPT: Duration = Duration::from_secs(20);
const MOST_OPERATIONS: usize = 2000;

/// Members that are killed when this is dropped.
pub struct Cluster {
    members: Vec<Member>,
    clients: Mutex<Vec<Option<Client>>>,
    options: Mutex<ConnectOptions>,
    runtime: Runtime,
    _folder: TempDir,
}

impl Cluster {
    /// Starts `size` members with `flags`, and waits until all of them serve.
    pub fn start(size: usize, flags: &[&str]) -> Self {
        Self::launch(size, flags, temporary_folder(), None)
    }

    /// As [`Cluster::start`], over TLS. Members and clients all show the one `certificate`.
    pub fn start_with_tls(size: usize, flags: &[&str], certificate: &SelfSigned) -> Self {
        let folder = temporary_folder();
        let file = |flag: &str, text: &str| {
            let path = folder.path().join(flag);
            std::fs::write(&path, text).expect("a temporary file");
            format!("--{flag}={}", path.display())
        };
        let files = [
            file("cert-file", &certificate.certificate),
            file("key-file", &certificate.key),
            file("trusted-ca-file", &certificate.certificate),
        ];
        let flags =
            [flags, &files.each_ref().map(String::as_str), &["--client-cert-auth"]].concat();
        Self::launch(
            size,
            &flags,
            folder,
            Some(certificate.trusted().identity(certificate.shown())),
        )
    }

    fn launch(size: usize, flags: &[&str], folder: TempDir, tls: Option<TlsOptions>) -> Self {
        let most = format!("--max-txn-ops={MOST_OPERATIONS}");
        let scheme = if tls.is_some() { "https" } else { "http" };
        let members = Member::cluster(size, folder.path(), scheme, &[flags, &[&most]].concat());
        let options = ConnectOptions::new().with_require_leader(true).with_auto_token_refresh(true);
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let cluster = Self {
            members,
            clients: Mutex::new(vec![None; size]),
            options: Mutex::new(tls.into_iter().fold(options, ConnectOptions::with_tls)),
            runtime: runtime.expect("a runtime"),
            _folder: folder,
        };
        cluster.restart(0..size);
        cluster
    }

    /// The members' addresses for clients.
    pub fn endpoints(&self) -> Vec<String> {
        self.members.iter().map(|member| member.endpoint.clone()).collect()
    }

    /// The member that listens at `endpoint`.
    pub fn member_at(&self, endpoint: &str) -> usize {
        self.members.iter().position(|it| it.endpoint == endpoint).expect("a member's endpoint")
    }

    /// Turns on passwords, with the users `root` and `app`, and makes later calls as `root`. Gives
    /// the options of `app`, who may use `prefix` and nothing else.
    pub fn require_password(&self, password: &str, prefix: &str) -> ConnectOptions {
        for name in ["root", "app"] {
            self.call(async |client| client.user_add(name, password, None).await);
            self.call(async |client| client.role_add(name).await);
            self.call(async |client| client.user_grant_role(name, name).await);
        }
        let permission = Permission::read_write(prefix).with_prefix();
        self.call(async |client| client.role_grant_permission("app", permission.clone()).await);
        self.call(async |client| client.auth_enable().await);
        let mut options = self.options.lock().unwrap();
        *options = options.clone().with_user("root", password);
        self.clients.lock().unwrap().fill(None);
        ConnectOptions::new().with_user("app", password)
    }

    /// The release of etcd, such as `3.5.16`.
    pub fn version(&self) -> String {
        self.call(async |client| client.status().await).version().to_owned()
    }

    /// The first of a member's metrics whose name and labels begin with `series`. Not over TLS.
    pub fn metric(&self, member: usize, series: &str) -> f64 {
        let metrics = self.members[member].metrics();
        let line = metrics.lines().find(|line| line.starts_with(series));
        let value = line.and_then(|line| line.rsplit(' ').next()?.parse().ok());
        value.unwrap_or_else(|| panic!("etcd has no metric {series}"))
    }

    /// How many times a member has been asked to check a password since it started.
    pub fn sign_ins(&self, member: usize) -> usize {
        self.metric(member, r#"grpc_server_started_total{grpc_method="Authenticate""#) as usize
    }

    /// Repeats `request` at the members that are running until one answers it.
    pub fn call<T>(&self, request: impl AsyncFn(&mut Client) -> Result<T, Error>) -> T {
        until("a request to succeed", || {
            let member = fastrand::usize(..self.members.len());
            self.members[member].is_running().then(|| self.try_at(member, &request))?
        })
    }

    fn try_at<T>(
        &self,
        index: usize,
        request: impl AsyncFn(&mut Client) -> Result<T, Error>,
    ) -> Option<T> {
        let member = &self.members[index];
        let options = self.options.lock().unwrap().clone();
        let known = self.clients.lock().unwrap()[index].clone();
        let attempt = async {
            let mut client = match known {
                Some(client) => client,
                None => Client::connect([&member.endpoint], Some(options)).await?,
            };
            Ok::<_, Error>((request(&mut client).await?, client))
        };
        let (began, mut attempt) = (Instant::now(), Box::pin(attempt));
        let answer = self.runtime.block_on(async {
            while member.is_running() && began.elapsed() < ATTEMPT {
                let slice = tokio::time::timeout(Duration::from_millis(50), &mut attempt);
                if let Ok(answer) = slice.await {
                    return answer.inspect_err(|error| member.note(error)).ok();
                }
            }
            None
        });
        let (answer, client) = answer.unzip();
        self.clients.lock().unwrap()[index] = client;
        answer
    }

    /// Stores a value, and gives the revision.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> i64 {
        let put = self.call(async |client| client.put(key.as_ref(), value.as_ref(), None).await);
        put.header().expect("a header").revision()
    }

    /// Stores many values, in large transactions.
    pub fn load<K: Into<Vec<u8>>, V: Into<Vec<u8>>>(&self, entries: impl Iterator<Item = (K, V)>) {
        let mut entries = entries.map(|(key, value)| (key.into(), value.into())).peekable();
        while entries.peek().is_some() {
            let (mut puts, mut bytes) = (Vec::new(), 0);
            while puts.len() < MOST_OPERATIONS
                && let Some((key, value)) = entries.next_if(|_| bytes < 1 << 20)
            {
                bytes += key.len() + value.len();
                puts.push(TxnOp::put(key, value, None));
            }
            self.call(async |client| client.txn(Txn::new().and_then(puts.clone())).await);
        }
    }

    /// Deletes every key that begins with `prefix`, in one revision.
    pub fn delete_prefix(&self, prefix: &str) {
        let options = DeleteOptions::new().with_prefix();
        self.call(async |client| client.delete(prefix, Some(options.clone())).await);
    }

    /// The latest revision.
    pub fn revision(&self) -> i64 {
        self.call(async |client| client.get("-", None).await).header().expect("a header").revision()
    }

    /// Discards all history before the latest revision.
    pub fn compact(&self) {
        let (revision, options) = (self.revision(), CompactionOptions::new().with_physical());
        self.call(async |client| match client.compact(revision, Some(options.clone())).await {
            Err(Error::GRpcStatus(status)) if status.message().contains("compacted") => Ok(()),
            outcome => outcome.map(drop),
        });
    }

    /// The member that leads.
    pub fn leader(&self) -> usize {
        let leads = |&member: &usize| {
            let status = self.try_at(member, async |client| client.status().await);
            status.is_some_and(|it| it.header().is_some_and(|own| own.member_id() == it.leader()))
        };
        until("a leader", || (0..self.members.len()).find(leads))
    }

    /// Kills a member without warning.
    pub fn kill(&self, member: usize) {
        self.members[member].kill();
    }

    /// Starts members that were killed, and waits until they serve.
    pub fn restart(&self, members: impl IntoIterator<Item = usize> + Clone) {
        members.clone().into_iter().for_each(|member| self.members[member].start());
        for member in members {
            until("a member to serve", || {
                self.members[member].assert_alive();
                self.try_at(member, async |client| client.get("-", None).await)
            });
        }
    }

    /// Stops a member's process. Its connections stay open and say nothing.
    pub fn freeze(&self, member: usize) {
        self.members[member].set_frozen(true);
    }

    /// Lets a frozen member go on.
    pub fn thaw(&self, member: usize) {
        self.members[member].set_frozen(false);
    }

    /// Restarts the cluster, copying its files meanwhile.
    pub fn back_up(&self) {
        self.offline(Member::back_up);
    }

    /// Restarts the cluster from the backup. It keeps its id.
    pub fn restore(&self) {
        self.offline(Member::restore);
    }

    fn offline(&self, work: fn(&Member)) {
        self.members.iter().for_each(Member::kill);
        self.members.iter().for_each(work);
        self.restart(0..self.members.len());
    }
}

fn temporary_folder() -> TempDir {
    tempfile::tempdir().expect("a temporary folder")
}
