//! Reading the client's errors, for whether another attempt or another member could do better.

use std::error::Error as _;
use std::iter::successors;

use tonic::{Code, ConnectError};

use crate::Error;

/// What etcd says of a token that it no longer accepts.
const STALE_SIGN_IN: &[&str] = &["auth store is old", "invalid auth token"];

/// Why a step of a session failed.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Failed(#[from] Error),
    #[error("a revision that was needed has been compacted")]
    Compacted,
    /// A member sends a revision's events just before that revision can be read.
    #[error("a revision that was needed is ahead of the member")]
    Ahead,
    #[error("a message from the watch was too large to decode")]
    Oversized,
    #[error("the watch needs fragments no longer")]
    CaughtUp,
    /// The history cannot be continued, so a new epoch must begin.
    #[error("{0}")]
    Diverged(&'static str),
}

impl Failure {
    /// For a request that names no revision, and so can only have [failed](Self::Failed).
    pub(crate) fn into_error(self, endpoint: &str) -> Error {
        match self {
            Self::Failed(error) => error,
            other => Error::unreachable(endpoint, other.to_string()),
        }
    }

    /// For a connection's first request. Under TLS 1.3 a server judges the client's certificate
    /// after the handshake, and the transport often loses the alert that says so.
    pub(crate) fn of_first_request(error: etcd_client::Error, endpoint: &str) -> Self {
        let hung_up = matches!(&error, etcd_client::Error::GRpcStatus(status)
            if status.source().is_some() && !causes(status).any(|it| it.is::<ConnectError>()));
        let mut failure = Self::of(error, endpoint);
        if let Self::Failed(Error::Unreachable { cause, .. }) = &mut failure
            && hung_up
        {
            cause.push_str(
                " (the server may want TLS or another client certificate, or not be etcd)",
            );
        }
        failure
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
            // A new sign-in cures the first kind, and another member the second.
            _ if says(STALE_SIGN_IN) || says(&["not supported for learner"]) => {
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

/// Whether the client's token is void, and the client has not been able to renew it.
pub(crate) fn needs_sign_in(error: &etcd_client::Error) -> bool {
    let etcd_client::Error::GRpcStatus(status) = error else { return false };
    let mut phrases = STALE_SIGN_IN.iter().chain(&["authentication failed"]);
    phrases.any(|phrase| status.message().contains(phrase))
}

/// Whether an answer has passed the client's limit on decoding, or the server's on sending.
pub(crate) fn is_oversized(error: &etcd_client::Error) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(status)
        if matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted)
            && !status.message().starts_with("etcdserver:"))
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
