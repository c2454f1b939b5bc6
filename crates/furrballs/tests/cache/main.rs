//! The public cache, under every policy and on one node and several.

mod atomic;
mod closures;
mod expiry;
mod large;
mod limits;
mod listener;
mod loading;
mod model;
mod nodes;
mod resize;
mod room;
mod stats;
mod stress;
mod support;
mod tasks;
mod typed;
mod visiting;
