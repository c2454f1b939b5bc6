//! One epoch: the recent changes to a prefix, and what is needed to recognise its past.

use leafcache_delta::{Change, Cursor, Epoch};
use leafcache_feed::ChangeLog;
use parking_lot::Mutex;

use crate::Revision;
use crate::digests::Digests;
use crate::failure::Failure;
use crate::member::{ClusterState, Lineage, Origin};

pub(crate) struct History {
    pub origin: Origin,
    pub log: ChangeLog,
    pub digests: Mutex<Digests>,
    pub agreement: Mutex<Agreement>,
    epoch: Epoch,
}

/// The members of `lineage` agree with a history from the revision `since` on.
#[derive(Clone, Copy)]
pub(crate) struct Agreement {
    pub lineage: Lineage,
    pub since: Revision,
}

impl History {
    pub(crate) fn new(epoch: Epoch, state: ClusterState, lineage: Lineage, backlog: usize) -> Self {
        let ClusterState { origin, revision } = state;
        Self {
            origin,
            log: ChangeLog::new(Cursor::new(epoch, revision.cast_unsigned()), backlog),
            digests: Mutex::default(),
            agreement: Mutex::new(Agreement { lineage, since: revision }),
            epoch,
        }
    }

    /// The history has every change up to this revision.
    pub(crate) fn head(&self) -> Revision {
        self.log.head().sequence.cast_signed()
    }

    pub(crate) fn cursor(&self, revision: Revision) -> Cursor {
        Cursor::new(self.epoch, revision.cast_unsigned())
    }

    /// The revision of `cursor`, if it is one that this history could have given out.
    pub(crate) fn revision_of(&self, cursor: Option<Cursor>) -> Option<Revision> {
        let cursor = cursor.filter(|&it| it.sequence > 0 && self.log.has_reached(it))?;
        Some(cursor.sequence.cast_signed())
    }

    /// Moves the head to `revision`, given every change on the way.
    pub(crate) fn extend(&self, revision: Revision, changes: Vec<Change>) {
        self.digests.lock().apply(&changes);
        self.log.append(revision.cast_unsigned(), changes);
    }

    /// Fails if `state` cannot follow from this history, whose head was `head` before it was read.
    pub(crate) fn check(&self, state: &ClusterState, head: Revision) -> Result<(), Failure> {
        if state.origin.cluster != self.origin.cluster {
            Err(Failure::Diverged("this is another cluster"))
        } else if state.origin != self.origin {
            Err(Failure::Diverged("the alias has changed"))
        } else if state.revision < head {
            Err(Failure::Diverged("the revision went backwards"))
        } else {
            Ok(())
        }
    }
}
