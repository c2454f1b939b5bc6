//! A watch on one member, from proving that the member continues the history until either fails.

use std::convert::Infallible;
use std::sync::Arc;

use leafcache_delta::Epoch;
use tokio::time::sleep;

use crate::Revision;
use crate::builder::Settings;
use crate::failure::Failure;
use crate::history::{Agreement, History};
use crate::latch::Latch;
use crate::member::{Member, within};
use crate::past::check_past;
use crate::prefix::Source;
use crate::watch::{Delivery, Events, Watch};

pub(crate) struct Session {
    pub member: Arc<Member>,
    pub history: Arc<History>,
    pub settings: Arc<Settings>,
    pub watch: Watch,
    source: Arc<Source>,
    ended: Latch<Failure>,
}

/// The history that a session is to feed.
pub(crate) enum Start {
    New(Epoch),
    Resume(Arc<History>),
}

impl Session {
    pub(crate) async fn open(
        member: Arc<Member>,
        settings: Arc<Settings>,
        source: Arc<Source>,
        start: Start,
        delivery: Delivery,
    ) -> Result<(Self, Events), Failure> {
        let (limit, endpoint) = (settings.request_timeout(), &member.endpoint);
        let state = within(limit, endpoint, member.cluster_state(&source)).await?;
        let (history, compared) = match start {
            Start::New(epoch) => {
                (Arc::new(History::new(epoch, state, member.lineage, settings.backlog)), None)
            }
            Start::Resume(history) => {
                let compared = check_past(&member, &settings, &state, &history).await?;
                (history, compared)
            }
        };
        let head = compared.unwrap_or(history.head());
        let open = Watch::open(&member, &history.origin.prefix, head, delivery);
        let (watch, events) = within(limit, endpoint, open).await?;
        // Every answer so far, and the watch, is from the process that has this lineage.
        within(limit, endpoint, member.ping()).await?;
        if let Some(since) = compared {
            *history.agreement.lock() = Agreement { lineage: member.lineage, since };
            history.extend(since, Vec::new());
        }
        Ok((Self { member, history, settings, watch, source, ended: Latch::new() }, events))
    }

    /// Feeds the history until something goes wrong.
    pub(crate) async fn run(&self, events: Events, gate: &leafcache_delta::Revision) -> Failure {
        let work = async { tokio::try_join!(self.follow(events, gate), self.heartbeat()) };
        let (Ok(Err(failure)) | Err(failure)) = self.ended.race(work).await;
        failure
    }

    /// Notices a dead connection, a member without a quorum or a silent watch. It also keeps the head
    /// of a quiet prefix recent, so that the next session has little to replay.
    async fn heartbeat(&self) -> Result<Infallible, Failure> {
        loop {
            sleep(self.settings.heartbeat()).await;
            self.confirm().await?;
        }
    }

    /// Waits until the history has every write that was acknowledged before this call.
    pub(crate) async fn confirm(&self) -> Result<(), Failure> {
        self.reach(self.cluster_revision().await?).await
    }

    /// The cluster's latest revision, unless the alias has changed.
    pub(crate) async fn cluster_revision(&self) -> Result<Revision, Failure> {
        let (head, state) = (self.history.head(), self.member.cluster_state(&self.source));
        let state = within(self.settings.request_timeout(), &self.member.endpoint, state).await?;
        self.history.check(&state, head).map(|()| state.revision)
    }

    /// Only the first reason counts.
    pub(crate) fn end(&self, failure: Failure) {
        self.ended.set(failure);
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_set()
    }

    pub(crate) async fn while_open<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.ended.race(work).await.ok()
    }
}
