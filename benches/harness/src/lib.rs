//! The `bench` and `sim` commands, and the parts from which other benchmarks are made.
//!
//! Caches reach this crate as [`furrballs_peers::Contender`]s. It does not depend on `furrballs`,
//! so a change there rebuilds only the small binary.

pub mod bench;
pub mod calls;
pub mod chart;
pub mod figures;
pub mod process;
pub mod report;
pub mod sim;
pub mod stream;
pub mod timing;
pub mod trace;
