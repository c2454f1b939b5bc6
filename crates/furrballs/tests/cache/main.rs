//! The public cache, under every policy and on one node and several.

mod closures;
mod limits;
mod model;
mod room;
mod stress;
mod support;
