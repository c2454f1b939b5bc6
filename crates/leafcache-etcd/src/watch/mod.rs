//! Following the watch, and proving how far it has come.

mod batch;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use etcd_client::proto::PbWatchResponse;
use etcd_client::{WatchOptions, WatchRequestSender, WatchResponseStream};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use tonic::Code;

use crate::failure::{Failure, is_oversized};
use crate::member::Member;
use crate::prefix::Prefix;
use crate::session::Session;
use crate::{MESSAGE_BYTES, Revision};
use batch::Batch;

/// The waits for a progress notice, before it is asked for again.
const FIRST_WAIT: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// How etcd is to send a large message. To a watch that is behind it sends up to 1,000 revisions in
/// one, whatever their size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// The usual way, because etcd's time to cut a fragment is quadratic in the fragment's events:
    /// seconds for each watch, when many small keys are deleted at once.
    Whole,
    /// From when a message was too large to decode until messages are small again.
    Fragments,
}

pub(crate) struct Watch {
    /// Dropping this would end the watch.
    requests: Mutex<WatchRequestSender>,
    /// Signalled after each message, even a fragment that does not move the head.
    activity: watch::Sender<()>,
}

/// The receiving half of a [`Watch`].
pub(crate) struct Events {
    stream: WatchResponseStream,
    delivery: Delivery,
    batch: Batch,
    /// The last message was a fragment, so the next is the rest of it.
    in_fragments: bool,
    /// A message has come that etcd did not need to cut.
    caught_up: bool,
}

impl Watch {
    /// Watches the changes after `head`, which must not have been compacted: before 3.5.18, a member
    /// that restarts while it compacts the revision after `head` can lose that revision's deletions
    /// (etcd's issue 19179).
    pub(crate) async fn open(
        member: &Member,
        prefix: &Prefix,
        head: Revision,
        delivery: Delivery,
    ) -> Result<(Self, Events), Failure> {
        let mut options =
            WatchOptions::new().with_range(prefix.end()).with_start_revision(head + 1);
        if delivery == Delivery::Fragments {
            options = options.with_fragment();
        }
        let mut client = member.client.watch_client().max_decoding_message_size(MESSAGE_BYTES);
        let stream = client.watch(prefix.start(), Some(options)).await;
        let (requests, mut stream) = stream.map_err(|error| member.failure(error))?.split();
        receive(member, &mut stream).await?;
        tracing::debug!(endpoint = member.endpoint, head, ?delivery, "watching");
        let batch = Batch::after(head);
        Ok((
            Self { requests: Mutex::new(requests), activity: watch::Sender::new(()) },
            Events { stream, delivery, batch, in_fragments: false, caught_up: false },
        ))
    }
}

async fn receive(
    member: &Member,
    stream: &mut WatchResponseStream,
) -> Result<PbWatchResponse, Failure> {
    let message = match stream.message().await {
        Ok(Some(message)) => message.0,
        Ok(None) => return Err(member.unreachable("the watch ended")),
        Err(error) if is_oversized(&error) => return Err(Failure::Oversized),
        Err(error) => return Err(member.failure(error)),
    };
    if message.compact_revision != 0 {
        Err(Failure::Compacted)
    } else if message.canceled {
        let code = if message.created { Code::PermissionDenied } else { Code::Cancelled };
        let cause = format!("the watch was cancelled: {}", message.cancel_reason);
        Err(Failure::of_status(code, cause, member.endpoint.clone()))
    } else {
        Ok(message)
    }
}

impl Session {
    pub(crate) async fn follow(
        &self,
        mut events: Events,
        gate: &leafcache_delta::Revision,
    ) -> Result<Infallible, Failure> {
        loop {
            if events.batch.whole_up_to == self.history.head() {
                if events.caught_up && events.delivery == Delivery::Fragments {
                    return Err(Failure::CaughtUp);
                }
                self.receive_into(&mut events).await?;
            }
            let (revision, changes) = (events.batch.whole_up_to, events.batch.take_whole());
            let has_changes = !changes.is_empty();
            // What happens to a prefix once the alias has left it, such as its deletion, must not
            // reach readers. A second watch would not do: etcd keeps no order between two.
            if has_changes && self.history.origin.alias.is_some() {
                tokio::select! {
                    outcome = self.cluster_revision() => outcome.map(drop)?,
                    Err(failure) = self.read_ahead(&mut events) => return Err(failure),
                }
            }
            self.history.extend(revision, changes);
            if has_changes {
                gate.bump();
            }
            self.watch.activity.send_replace(());
        }
    }

    async fn receive_into(&self, events: &mut Events) -> Result<(), Failure> {
        if events.batch.bytes > self.settings.backlog.max(MESSAGE_BYTES) {
            return Err(Failure::Diverged("one revision is larger than the backlog"));
        }
        let message = receive(&self.member, &mut events.stream).await?;
        events.caught_up = !events.in_fragments && !message.fragment;
        events.in_fragments = message.fragment;
        events.batch.add(message, &self.history.origin.prefix);
        Ok(())
    }

    /// Unread messages fill the window that all of the connection's streams share, and could hold up
    /// the answer that this watch is waiting for.
    async fn read_ahead(&self, events: &mut Events) -> Result<Infallible, Failure> {
        while events.batch.bytes < MESSAGE_BYTES {
            self.receive_into(events).await?;
        }
        pending().await
    }

    /// Waits until the history has every change up to `target`.
    pub(crate) async fn reach(&self, target: Revision) -> Result<(), Failure> {
        let mut activity = self.watch.activity.subscribe();
        // Silence is the sum of the waits. The clock would also count time that this process spent
        // frozen, during which the watch was not at fault.
        let (mut wait, mut silence) = (FIRST_WAIT, Duration::ZERO);
        while self.history.head() < target {
            // A member ignores the request while the watch is behind, so it is repeated.
            let asked = self.watch.requests.lock().await.request_progress().await;
            asked.map_err(|error| self.member.failure(error))?;
            silence += wait;
            let arrival = async {
                while self.history.head() < target && activity.changed().await.is_ok() {
                    silence = Duration::ZERO;
                }
            };
            if timeout(wait, arrival).await.is_ok() {
                break;
            }
            if silence > self.settings.stall_timeout() {
                // If the member is at fault, another can continue the history.
                self.cluster_revision().await?;
                return Err(Failure::Diverged("the watch has stalled"));
            }
            wait = LONGEST_WAIT.min(wait * 2);
        }
        Ok(())
    }
}
