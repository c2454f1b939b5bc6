//! A connection's settings.

use std::fmt;
use std::time::Duration;

use etcd_client::ConnectOptions;
use leafcache_delta::Bytes;

use crate::prefix::Prefix;
use crate::{Error, Etcd};

#[derive(Debug)]
pub(crate) enum Source {
    Prefix(Prefix),
    /// The key whose value is the prefix.
    Alias(Bytes),
}

pub(crate) struct Settings {
    pub endpoints: Vec<String>,
    pub source: Source,
    pub options: ConnectOptions,
    pub timeout: Duration,
    pub backlog: usize,
}

impl Settings {
    /// How long a member may take over the smallest of requests. A call outlasts several of these.
    pub(crate) fn patience(&self) -> Duration {
        self.timeout / 5
    }

    pub(crate) fn heartbeat(&self) -> Duration {
        self.timeout / 10
    }

    /// How long a watch that is behind may deliver nothing.
    pub(crate) fn stall(&self) -> Duration {
        self.timeout / 2
    }
}

/// Configures an [`Etcd`]; see [`Etcd::prefix`] and [`Etcd::alias`].
#[must_use]
pub struct Builder(Settings);

impl Builder {
    pub(crate) fn new(endpoints: impl IntoIterator<Item: Into<String>>, source: Source) -> Self {
        Self(Settings {
            endpoints: endpoints.into_iter().map(Into::into).collect(),
            source,
            options: ConnectOptions::new(),
            timeout: Duration::from_secs(10),
            backlog: 64 << 20,
        })
    }

    /// The client's own options, for TLS and a user among others. Requiring a leader and renewing
    /// expired tokens are always on.
    pub fn options(mut self, options: ConnectOptions) -> Self {
        self.0.options = options;
        self
    }

    /// How long a call may take, fail-over included; for a snapshot, each page. The default is 10
    /// seconds. The member in use is checked after each tenth of it, and left if it takes a fifth.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// How many bytes of changes are kept for a mirror that has not been read since they arrived.
    /// One that falls further behind takes a snapshot. The default is 64 MiB.
    pub fn backlog(mut self, bytes: usize) -> Self {
        self.0.backlog = bytes;
        self
    }

    /// Connects to one of the members. It waits out an election, but otherwise fails as soon as
    /// each endpoint has failed once.
    pub fn connect(self) -> Result<Etcd, Error> {
        pollster::block_on(self.connect_async())
    }

    /// [`Builder::connect`] for async tasks, on any executor.
    pub async fn connect_async(self) -> Result<Etcd, Error> {
        let Self(mut settings) = self;
        let invalid = |why: &str| Err(Error::Settings(why.into()));
        if settings.endpoints.is_empty() {
            return invalid("there are no endpoints");
        }
        // Endpoints appear in errors and logs, and etcd would ignore this part of a URL.
        if settings.endpoints.iter().any(|endpoint| endpoint.contains('@')) {
            return invalid("an endpoint holds credentials; give them with `options`");
        }
        if settings.timeout.is_zero() {
            return invalid("the time-out is zero");
        }
        settings.options = settings.options.with_require_leader(true).with_auto_token_refresh(true);
        Etcd::start(settings).await
    }
}

/// Leaves out the options and the unchecked endpoints, which may hold credentials.
impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").field("source", &self.0.source).finish_non_exhaustive()
    }
}
