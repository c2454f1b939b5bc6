//! No advice on placement: pages fault in one by one, wherever the system likes.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use topology::NodeId;

pub fn prepare(_reserved: NonNull<[u8]>, _node: Option<NodeId>) {}

pub fn populate(_part: &[AtomicU64]) {}

pub fn populate_huge(_part: &[AtomicU64]) {}

pub fn split_huge(_part: &[AtomicU64]) {}
