//! Switches with which the simulation removes a rule, to show that its oracle notices.
//!
//! Outside this crate's unit tests every switch is the constant `false`. Rules that act on a field
//! of a message need none: the simulation blanks the field on its way to the mirror.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    LastWriterWins,
    SnapshotOnNewEpoch,
    SnapshotWhenAhead,
    SnapshotWhenForgotten,
    ReshipOnLift,
    RevisionGate,
    BumpsForEveryKey,
    BumpsForOneKey,
    WindowGate,
    RefreshBeginsAfterRead,
    Prune,
    RefuseUnowned,
    DelegateEvicted,
    ExistsFromRows,
    Refill,
    RefillOnlySameVersion,
    CatchUpWithReplies,
    RefreshAfterRerouting,
    RereadMixedAnswers,
    RejectReplacedTree,
    FreePayloads,
    DropIdle,
}

#[cfg(test)]
thread_local! {
    pub(crate) static REMOVED: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    #[inline(always)]
    pub(crate) fn is_removed(self) -> bool {
        #[cfg(test)]
        return REMOVED.get() == Some(self);
        #[cfg(not(test))]
        false
    }
}
