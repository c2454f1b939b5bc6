//! Putting a watch's messages together into whole revisions.

use etcd_client::EventType;
use etcd_client::proto::PbWatchResponse;
use leafcache_delta::Change;

use crate::Revision;
use crate::prefix::Prefix;

/// Changes that have arrived and are not yet in the history.
pub(super) struct Batch {
    changes: Vec<Change>,
    /// The memory that `changes` takes.
    pub bytes: usize,
    /// Every change up to this revision has arrived.
    pub whole_up_to: Revision,
    /// How many of `changes` are of those revisions. The rest are of the revision `latest`, which
    /// the next fragment may continue.
    whole: usize,
    latest: Revision,
}

impl Batch {
    pub(super) fn after(head: Revision) -> Self {
        Self { changes: Vec::new(), bytes: 0, whole_up_to: head, whole: 0, latest: head }
    }

    pub(super) fn add(&mut self, message: PbWatchResponse, prefix: &Prefix) {
        // A message without events is a progress notice. With events, its header proves nothing.
        let notice = message.header.filter(|_| message.events.is_empty());
        for event in message.events {
            let is_put = event.r#type == EventType::Put as i32;
            let Some(entry) = event.kv.filter(|it| it.mod_revision > self.whole_up_to) else {
                continue;
            };
            if entry.mod_revision > self.latest {
                self.close_revision();
                self.latest = entry.mod_revision;
            }
            if let Some(change) = prefix.change(entry, is_put) {
                self.bytes += size(&change);
                self.changes.push(change);
            }
        }
        if !message.fragment {
            self.latest = self.latest.max(notice.map_or(0, |header| header.revision));
            self.close_revision();
        }
    }

    fn close_revision(&mut self) {
        (self.whole_up_to, self.whole) = (self.latest, self.changes.len());
    }

    /// Removes the changes up to [`whole_up_to`](Self::whole_up_to).
    pub(super) fn take_whole(&mut self) -> Vec<Change> {
        if self.whole == 0 {
            return Vec::new();
        }
        let rest = self.changes.split_off(std::mem::take(&mut self.whole));
        self.bytes = rest.iter().map(size).sum();
        std::mem::replace(&mut self.changes, rest)
    }
}

fn size(change: &Change) -> usize {
    size_of::<Change>() + change.payload_bytes()
}
