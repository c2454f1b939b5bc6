#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod filter;
mod owner;
mod sampler;
mod votes;

pub use filter::Filter;
pub use owner::{Owner, probe_order};
pub use votes::Votes;
