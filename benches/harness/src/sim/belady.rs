//! Bélády's optimum among policies that insert on every miss.

use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use anyhow::{Context, Result};

use super::Model;
use crate::trace::Trace;

const NEVER: u32 = u32::MAX;

/// Evicts the entry whose next request is furthest away.
pub(super) struct Belady {
    /// For each request, the position of the next one for its key.
    next: Vec<u32>,
    now: usize,
    /// For each position, whether its key is being kept for it.
    awaited: Vec<bool>,
    /// The next positions of the entries held. Past ones linger, below all that matter.
    due: BinaryHeap<u32>,
    held: usize,
    capacity: usize,
}

impl Belady {
    pub fn new(trace: &mut Trace, capacity: usize) -> Result<Self> {
        let requests =
            u32::try_from(trace.requests).context("belady takes fewer than 2^32 requests")?;
        let mut next = Vec::with_capacity(requests as usize);
        let mut last = vec![NEVER; trace.keys as usize];
        trace.replay(|chunk| {
            for access in chunk {
                let now = next.len() as u32;
                let previous = std::mem::replace(&mut last[access.key as usize], now);
                if previous != NEVER {
                    next[previous as usize] = now;
                }
                next.push(NEVER);
            }
            ControlFlow::Continue(())
        })?;
        Ok(Self {
            awaited: vec![false; next.len()],
            next,
            now: 0,
            due: BinaryHeap::new(),
            held: 0,
            capacity,
        })
    }

    fn mark(&mut self, position: u32, awaited: bool) {
        if position != NEVER {
            self.awaited[position as usize] = awaited;
        }
    }
}

impl Model for Belady {
    fn access(&mut self, _key: u32, _weight: u32) -> bool {
        let (hit, next) = (self.awaited[self.now], self.next[self.now]);
        self.now += 1;
        if self.capacity == 0 {
            return false;
        }
        if !hit && self.held < self.capacity {
            self.held += 1;
        } else if !hit && let Some(furthest) = self.due.pop() {
            self.mark(furthest, false);
        }
        if self.due.len() > 2 * self.held {
            self.due.retain(|&position| position as usize >= self.now);
        }
        self.due.push(next);
        self.mark(next, true);
        hit
    }

    fn reweigh(&mut self, _key: u32, _weight: u32) {
        unreachable!("the optimum is replayed with equal weights")
    }

    fn entries(&self) -> Option<usize> {
        Some(self.held)
    }
}
