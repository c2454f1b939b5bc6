//! What a caller is told has gone wrong.

use std::fmt;
use std::time::Duration;

use leafcache_delta::{Bytes, Fault};
use leafcache_feed::WorkerError;

use crate::prefix::Excerpt;

/// Why a call failed. A mirror's read reports it as the cause of its own error.
#[derive(Clone)]
#[non_exhaustive]
pub enum Error {
    /// The endpoints or options cannot be used.
    Settings(String),
    /// No connection, no answer, or a failed TLS handshake.
    Unreachable {
        /// The last member tried.
        endpoint: String,
        /// What happened.
        cause: String,
    },
    /// The member is cut off from its quorum, or an election is under way.
    NoLeader {
        /// The last member tried.
        endpoint: String,
    },
    /// A wrong password, a missing permission, a request too large, a full database or the like.
    Refused {
        /// The member that refused.
        endpoint: String,
        /// Its reason.
        cause: String,
    },
    /// The server cannot keep a mirror right: it is too old a release, `grpc-proxy` or kine.
    Unsupported {
        /// The server.
        endpoint: String,
        /// What was found there, and what is needed.
        cause: String,
    },
    /// The alias key is absent or empty.
    NoAlias(Bytes),
    /// No member completed the call in time.
    Timeout {
        /// The [time allowed](crate::Builder::timeout).
        after: Duration,
        /// Why no member was in use, if none was.
        last: Option<Box<Error>>,
    },
    /// A write was sent and its outcome is unknown. After any other error it has not been applied.
    Unacknowledged(Box<Error>),
    /// The connection's thread could not start, or has failed.
    Thread(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settings(cause) => write!(f, "invalid settings: {cause}"),
            Self::Unreachable { endpoint, cause } => {
                write!(f, "cannot reach etcd at {endpoint}: {cause}")
            }
            Self::NoLeader { endpoint } => write!(f, "etcd at {endpoint} has no leader"),
            Self::Refused { endpoint, cause } => write!(f, "etcd at {endpoint} refused: {cause}"),
            Self::Unsupported { endpoint, cause } => {
                write!(f, "cannot mirror the server at {endpoint}: {cause}")
            }
            Self::NoAlias(alias) => write!(f, "the alias {:?} names no prefix", Excerpt(alias)),
            Self::Timeout { after, last: None } => write!(f, "timed out after {after:?}"),
            Self::Timeout { after, last: Some(last) } => {
                write!(f, "timed out after {after:?}: {last}")
            }
            Self::Unacknowledged(cause) => {
                write!(f, "the write may or may not have been applied: {cause}")
            }
            Self::Thread(cause) => write!(f, "the connection's thread failed: {cause}"),
        }
    }
}

/// The message, which unlike the fields shows only the beginning of a long key.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error").field(&self.to_string()).finish()
    }
}

// By hand, because a derived `source` would give the `Box`, which hides the cause from downcasts.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Timeout { last: Some(cause), .. } | Self::Unacknowledged(cause) => Some(&**cause),
            _ => None,
        }
    }
}

impl Error {
    /// Whether trying again would only give the same answer.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Settings(_) | Self::Refused { .. } | Self::NoAlias(_))
    }

    pub(crate) fn unreachable(endpoint: &str, cause: impl Into<String>) -> Self {
        Self::Unreachable { endpoint: endpoint.to_owned(), cause: cause.into() }
    }

    pub(crate) fn of_worker(error: WorkerError) -> Self {
        Self::Thread(error.to_string())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        if error.is_final() { Self::domain(error) } else { Self::unavailable(error) }
    }
}
