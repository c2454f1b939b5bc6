//! The fourth layer: choosing one page, sweeping it, and keeping the indexes the right size.
//!
//! It does the one step that it is asked for. How many steps a call takes is for the layer above.

mod effort;
mod pack;
mod rehash;
mod select;
mod survey;
mod sweep;
mod verdicts;
mod victim;

use std::sync::atomic::AtomicBool;

#[cfg(feature = "audit")]
pub use self::effort::work_done;
pub use self::effort::{ALLOWANCE, Effort};
pub use self::rehash::TouchedNodes;
pub use self::survey::Survey;
pub use self::sweep::{Sweep, SweepKind};
use super::entries::{Entries, Removals};
use super::nodes::Nodes;
use super::pages::{LockPool, Pages};

pub struct Sweeps {
    pub entries: Entries,
    /// Each holds a sweep that is in progress, for whichever thread comes next.
    pub sweepers: LockPool<Option<Sweep>>,
    /// A hint that most of the last page of probation to be swept was kept.
    probation_survives: AtomicBool,
}

impl Sweeps {
    pub fn new(entries: Entries) -> Self {
        let nodes = &entries.pages().by_node;
        let sweepers =
            LockPool::new(nodes[0].lanes.count() * nodes.len().next_power_of_two(), || None);
        Self { entries, sweepers, probation_survives: false.into() }
    }

    #[inline(always)]
    pub fn nodes(&self) -> &Nodes {
        &self.entries.nodes
    }

    #[inline(always)]
    pub fn pages(&self) -> &Pages {
        self.entries.pages()
    }

    /// Runs the sweep in `sweeper`, and any follow-up, to its end. `None` if there was no sweep.
    pub fn complete(
        &self,
        sweeper: &mut Option<Sweep>,
        effort: &mut Effort,
        removals: &mut Removals,
    ) -> Option<TouchedNodes> {
        let mut touched = None::<TouchedNodes>;
        sweeper.iter_mut().for_each(|sweep| self.reconsider(sweep));
        while sweeper.is_some() {
            if let Some(more) = self.step(sweeper, effort, removals) {
                touched = Some(touched.unwrap_or_default().union(more));
            }
        }
        touched
    }
}
