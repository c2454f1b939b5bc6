//! Checking the store's accounts against its contents.

use cmap_hazard::{Phase, Slot};

use super::Store;
use super::marks::Marks;

impl<K, V> Store<K, V> {
    /// No other call may be in progress.
    pub fn audit(&self) {
        let slots = || (0..self.slab.extent()).map(Slot::at);
        let in_phase = |phase| slots().filter(move |&slot| self.slab.state(slot).phase() == phase);
        assert_eq!(
            in_phase(Phase::Retired).chain(in_phase(Phase::Locked)).count(),
            0,
            "slots in use"
        );

        let mut indexed: Vec<_> = self.walk().map(|pin| pin.slot()).collect();
        indexed.sort_unstable();
        assert!(indexed.iter().copied().eq(in_phase(Phase::Live)), "the index and the slab differ");
        assert_eq!(indexed.len(), self.len(), "the count of entries");
        assert_eq!(indexed.iter().map(|&slot| self.weight(slot)).sum::<u64>(), self.bound.weight());
        assert!(!self.bound.is_exceeded(), "the weight is over the capacity");
        assert!(self.core.loads.is_idle(), "a load is left");

        let is_listed = |slot| self.slab.next_reserved(slot) == Some(slot);
        assert!(indexed.iter().all(|&slot| is_listed(slot) == (self.weight(slot) > 0)), "hiding");

        self.lanes.recall_all();
        let mut tickets: Vec<_> =
            self.lanes.queues().tickets.iter().flat_map(|it| it.iter()).collect();
        tickets.sort_unstable();
        let is_ticketed = |&slot: &Slot| Marks::of(self.slab.state(slot)).is_ticketed();
        assert!(tickets.into_iter().eq(slots().filter(is_ticketed)), "tickets and marks differ");
        let needs_ticket = |slot: &Slot| self.policy.lists().is_none() && self.weight(*slot) > 0;
        assert!(indexed.into_iter().filter(needs_ticket).all(|slot| is_ticketed(&slot)));
    }
}
