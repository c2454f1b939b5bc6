//! The public handle, and the thread behind it.

use std::fmt;
use std::sync::Arc;

use leafcache_delta::Bytes;
use tokio::runtime::{self, Handle, Runtime};
use tokio::task::{JoinSet, unconstrained};

use crate::builder::{Settings, Source};
use crate::history::Reader;
use crate::link::Link;
use crate::prefix::Prefix;
use crate::{Builder, Error};

/// A prefix of an etcd cluster, to mirror and to write to. Keys are relative to the prefix.
///
/// Clones share one connection, which closes with the last. Give each mirror a clone of its own.
/// Calls that end in `_async` run on any executor; the others block their thread.
pub struct Etcd {
    pub(crate) link: Arc<Link>,
    pub(crate) reader: Reader,
    thread: Arc<Thread>,
}

impl Etcd {
    /// The keys that begin with `prefix`, in the cluster whose members are at `endpoints`.
    pub fn prefix(
        endpoints: impl IntoIterator<Item: Into<String>>,
        prefix: impl AsRef<[u8]>,
    ) -> Builder {
        Builder::new(endpoints, Source::Prefix(Prefix(Bytes::copy_from_slice(prefix.as_ref()))))
    }

    /// The keys that begin with the value of the key `alias`. When that changes, mirrors switch to
    /// the new prefix as a whole.
    pub fn alias(
        endpoints: impl IntoIterator<Item: Into<String>>,
        alias: impl AsRef<[u8]>,
    ) -> Builder {
        Builder::new(endpoints, Source::Alias(Bytes::copy_from_slice(alias.as_ref())))
    }

    /// The member in use, unless the connection is between members.
    pub fn endpoint(&self) -> Option<String> {
        self.link.endpoint()
    }

    pub(crate) async fn start(settings: Settings) -> Result<Self, Error> {
        let thread = Arc::new(Thread::start()?);
        let etcd = Self { link: Arc::new(Link::new(settings)), reader: Reader::default(), thread };
        etcd.thread.handle.spawn(etcd.link.clone().maintain());
        etcd.run(|link| async move { link.established().await }).await?;
        Ok(etcd)
    }

    /// Runs `work` on the connection's thread, for as long as the caller waits for it.
    pub(crate) async fn run<T, F>(&self, work: impl FnOnce(Arc<Link>) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let mut task = JoinSet::new();
        task.spawn_on(work(self.link.clone()), &self.thread.handle);
        // A blocking call inside a Tokio task would never get that task's budget renewed.
        let outcome = unconstrained(task.join_next()).await.expect("a task was spawned");
        outcome.map_err(|error| Error::Thread(error.to_string()))?
    }
}

impl Clone for Etcd {
    fn clone(&self) -> Self {
        Self { link: self.link.clone(), reader: Reader::default(), thread: self.thread.clone() }
    }
}

impl fmt::Debug for Etcd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { endpoints, source, .. } = &*self.link.settings;
        let mut fields = formatter.debug_struct("Etcd");
        fields.field("endpoints", endpoints).field("source", source).finish_non_exhaustive()
    }
}

/// A runtime with a single worker, so the tasks of a connection interleave only where they await.
struct Thread {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Thread {
    fn start() -> Result<Self, Error> {
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(1).thread_name("leafcache-etcd").enable_all();
        let runtime = builder.build().map_err(|error| Error::Thread(error.to_string()))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Thread {
    /// A runtime's own drop blocks, and so panics inside an async task.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
