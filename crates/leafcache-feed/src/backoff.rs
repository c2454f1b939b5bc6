//! Pauses between attempts to reconnect.

use std::time::{Duration, Instant};

/// Pauses that double up to a limit. Each is cut at random by up to half, so that processes that
/// failed together do not retry together.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

/// A [`Backoff`] for a loop of attempts, which starts again once an attempt has lasted.
#[derive(Debug)]
pub struct Retry {
    backoff: Backoff,
    lasting: Duration,
    began: Instant,
}

impl Backoff {
    /// Pauses from `first` up to `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// How long to wait before the next attempt.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next.min(self.longest);
        self.next = pause.saturating_mul(2);
        pause - pause.mul_f64(fastrand::f64() / 2.0)
    }

    /// Starts again from the first pause, after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

impl Retry {
    /// The first attempt begins now. One that takes longer than `lasting` counts as a success.
    pub fn new(backoff: Backoff, lasting: Duration) -> Self {
        Self { backoff, lasting, began: Instant::now() }
    }

    /// Waits until the next attempt is due. Call it on a [`Worker`](crate::Worker).
    pub async fn pause(&mut self) {
        if self.began.elapsed() > self.lasting {
            self.backoff.reset();
        }
        tokio::time::sleep(self.backoff.pause()).await;
        self.began = Instant::now();
    }
}
