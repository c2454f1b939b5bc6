//! What the tests and benchmarks of etcd, PostgreSQL and peers have in common.

#[cfg(unix)]
mod freezing;
mod relay;
#[cfg(feature = "tasks")]
pub mod tasks;

use std::time::{Duration, Instant};

#[cfg(unix)]
pub use freezing::{freeze, thaw, while_frozen};
pub use relay::Relay;

/// Only a hang takes this long, however loaded the machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `attempt` gives something.
#[track_caller]
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
