//! What goes wrong, and whether another member could do better.

use std::error::Error as _;
use std::iter::successors;
use std::time::Duration;

use leafcache_delta::{Bytes, Fault};
use tonic::{Code, ConnectError};

/// Why a call failed. A mirror's read reports it as the cause of its own error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The endpoints or options cannot be used.
    #[error("invalid settings: {0}")]
    Settings(String),
    /// No connection, no answer, or a failed TLS handshake.
    #[error("cannot reach etcd at {endpoint}: {cause}")]
    Unreachable {
        /// The last member tried.
        endpoint: String,
        /// What happened.
        cause: String,
    },
    /// The member is cut off from its quorum, or an election is under way.
    #[error("etcd at {endpoint} has no leader")]
    NoLeader {
        /// The last member tried.
        endpoint: String,
    },
    /// A wrong password, a missing permission, a request too large, a full database or the like.
    #[error("etcd at {endpoint} refused: {cause}")]
    Refused {
        /// The member that refused.
        endpoint: String,
        /// Its reason.
        cause: String,
    },
    /// The alias key is absent or empty.
    #[error("the alias {0:?} names no prefix")]
    NoAlias(Bytes),
    /// No member completed the call in time.
    #[error("timed out after {after:?}{}", .last.as_ref().map(|it| format!(": {it}")).unwrap_or_default())]
    Timeout {
        /// The [time allowed](crate::Builder::timeout).
        after: Duration,
        /// Why no member was in use, if none was.
        last: Option<Box<Error>>,
    },
    /// A write was sent and its outcome is unknown. After any other error it has not been applied.
    #[error("the write may or may not have been applied: {0}")]
    Unacknowledged(Box<Error>),
    /// The connection's thread could not start, or has failed.
    #[error("the connection's thread failed: {0}")]
    Thread(String),
}

impl Error {
    /// Whether trying again would only give the same answer.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Settings(_) | Self::Refused { .. } | Self::NoAlias(_))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        if error.is_final() { Self::domain(error) } else { Self::unavailable(error) }
    }
}

/// Why a step of a session failed.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error(transparent)]
    Failed(#[from] Error),
    #[error("a revision that was needed has been compacted")]
    Compacted,
    /// A member sends a revision's events just before that revision can be read.
    #[error("a revision that was needed is ahead of the member")]
    Ahead,
    /// The history cannot be continued, so a new epoch must begin.
    #[error("{0}")]
    Diverged(&'static str),
}

impl Trouble {
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Failed(Error::Refused { .. }))
    }

    /// For a connection's first request. Under TLS 1.3 a server judges the client's certificate
    /// after the handshake, and the transport often loses the alert that says so.
    pub(crate) fn of_greeting(error: etcd_client::Error, endpoint: &str) -> Self {
        let hung_up = matches!(&error, etcd_client::Error::GRpcStatus(status)
            if status.source().is_some() && !causes(status).any(|it| it.is::<ConnectError>()));
        let mut trouble = Self::of(error, endpoint);
        if let Self::Failed(Error::Unreachable { cause, .. }) = &mut trouble
            && hung_up
        {
            cause.push_str(
                " (the server may want TLS or another client certificate, or not be etcd)",
            );
        }
        trouble
    }

    pub(crate) fn of(error: etcd_client::Error, endpoint: &str) -> Self {
        let endpoint = endpoint.to_owned();
        let status = match error {
            etcd_client::Error::GRpcStatus(status) => status,
            etcd_client::Error::TransportError(error) => {
                return Error::Settings(format!("{endpoint}: {}", root_cause(&error))).into();
            }
            etcd_client::Error::InvalidArgs(_) | etcd_client::Error::InvalidUri(_) => {
                return Error::Settings(format!("{endpoint}: {error}")).into();
            }
            _ => return Error::Unreachable { endpoint, cause: error.to_string() }.into(),
        };
        // Only the message: a status also carries headers.
        let cause = status.source().map_or_else(|| status.message().to_owned(), root_cause);
        Self::of_status(status.code(), cause, endpoint)
    }

    /// etcd's codes are coarse, so its own client also goes by these messages.
    pub(crate) fn of_status(code: Code, cause: String, endpoint: String) -> Self {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| cause.contains(phrase));
        match code {
            _ if says(&["revision has been compacted"]) => Self::Compacted,
            _ if says(&["is a future revision"]) => Self::Ahead,
            _ if says(&["no leader", "leader changed"]) => Error::NoLeader { endpoint }.into(),
            // Another session cures these: it signs in afresh, at another member.
            _ if says(&[
                "auth store is old",
                "invalid auth token",
                "not supported for learner",
            ]) =>
            {
                Error::Unreachable { endpoint, cause }.into()
            }
            Code::InvalidArgument
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::FailedPrecondition
            | Code::ResourceExhausted
            | Code::OutOfRange
            | Code::Unimplemented => Error::Refused { endpoint, cause }.into(),
            _ => Error::Unreachable { endpoint, cause }.into(),
        }
    }
}

/// The outer errors of the transport say no more than "transport error".
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    successors(Some(error), |&error| error.source())
}
