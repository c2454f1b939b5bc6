//! Processes on loopback whose mirrors are each other's peers, for tests and benchmarks.
//!
//! Each [`Member`] has its own copy of one primary, and counts what it asks of it. The copies take
//! the same writes in the same order, each at its own pace, as mirrors of one real store would see them.
#![cfg(feature = "peers")]

mod certificates;
mod member;
mod process;
mod store;
mod timing;

pub use certificates::{Authority, GROUP, Identity};
pub use furrballs_rig::until;
pub use member::{Call, Member, Report, Settings};
pub use process::{Command, Process, obey};
pub use store::{key, value};
pub use timing::Timings;
