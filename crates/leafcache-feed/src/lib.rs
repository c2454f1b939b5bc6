#![doc = include_str!("../README.md")]

mod backoff;
mod log;
mod worker;

pub use backoff::{Backoff, Retry};
pub use log::{ChangeLog, Reader};
pub use worker::{Task, Worker, WorkerError};
