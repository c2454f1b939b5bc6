//! The public cache, under every policy and on one node and several.

mod atomic;
mod closures;
mod large;
mod limits;
mod loading;
mod model;
mod room;
mod stress;
mod support;
mod tasks;
mod typed;
