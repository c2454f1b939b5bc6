//! What a primary reports to a mirror, and what a mirror reports to its caller.

use std::sync::Arc;
use std::time::Duration;

/// A primary's own error, shared by all the readers who waited for the call that failed.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// Why a read failed. The mirror is unchanged, and the next read tries again.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The read needed the primary, which could not be reached.
    #[error("the primary is unavailable: {0}")]
    Unavailable(Cause),
    /// The primary refused for a reason of its own, such as overload or a wrong password.
    #[error("the primary refused: {0}")]
    Domain(Cause),
    /// The alias led to a discarded copy twice in one call.
    #[error("the alias names a discarded copy")]
    Discarded,
    /// No leaf would own the key for the whole of the routing budget.
    #[error("routing was still stale after {budget:?}")]
    RoutingTimeout {
        /// The budget that ran out.
        budget: Duration,
    },
    /// The payload store called back into a mirror during a refresh, as an eviction listener may,
    /// and that call needed new routes or was itself a `refresh`.
    #[error("a call from inside a refresh cannot wait for another")]
    Reentrant,
    /// The primary broke the contract of [`Primary`](crate::Primary).
    #[error("the primary broke the protocol: {0}")]
    Protocol(&'static str),
}

/// Why a call to a [`Primary`](crate::Primary) failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// The leaf does not own the key, or its tree has been replaced. The mirror asks for new routes
    /// and retries, within its routing budget.
    #[error("stale routing")]
    StaleRoute,
    /// The leaf's tree no longer exists. The mirror asks for new routes and retries once.
    #[error("the tree has been discarded")]
    Discarded,
    /// Anything else. It reaches the caller as it is, without a retry.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl Fault {
    /// Becomes [`Error::Unavailable`].
    pub fn unavailable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Error::Unavailable(cause.into().into()).into()
    }

    /// Becomes [`Error::Domain`].
    pub fn domain(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Error::Domain(cause.into().into()).into()
    }
}
