//! The time source, replaceable so that tests can own it.

use std::future::Future;
use std::pin::Pin;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// Where a mirror gets its time.
pub trait Clock: Send + Sync + 'static {
    /// Time since a fixed origin. It must never go back: windows and budgets are measured on it.
    fn elapsed(&self) -> Duration;

    /// The wall-clock time, against which rows expire.
    fn wall(&self) -> SystemTime;

    /// Completes after `duration`, on any executor.
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>>;
}

/// The operating system's clocks. The first `sleep` starts one timer thread for the process.
pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn elapsed(&self) -> Duration {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        ORIGIN.elapsed()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(futures_timer::Delay::new(duration))
    }
}

/// Whole nanoseconds, saturating after 584 years.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Nanoseconds since 1970, saturating at both ends.
pub(crate) fn unix_nanos(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, nanos)
}
