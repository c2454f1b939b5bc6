//! A module for each page of the manual, so that rustdoc tests its code.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
