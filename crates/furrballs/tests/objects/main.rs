//! `ObjectCache`, under every policy, with every drop counted.

mod bound;
mod closures;
mod expiry;
mod loading;
mod model;
mod read_later;
mod stress;
mod support;
