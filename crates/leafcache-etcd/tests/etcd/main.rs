//! Mirrors of real etcd clusters, which each test starts on loopback. Run `cargo xtask test etcd`.
#![cfg(unix)]

mod access;
mod alias;
mod data;
mod epochs;
mod faults;
mod support;
mod traffic;
