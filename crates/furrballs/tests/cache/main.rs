//! The public cache, under every policy and on one node and several.

mod atomic;
mod closures;
mod expiry;
mod failed_loads;
mod in_place;
mod large;
mod lifetimes;
mod limits;
mod listener;
mod loading;
mod model;
mod nodes;
mod read_later;
mod refresh;
mod resize;
mod room;
mod sharing;
mod slow_listener;
mod stats;
mod stress;
mod support;
mod tasks;
mod typed;
mod visiting;
