//! The mirror's protocol, in terms of sessions and histories.

use futures_util::{StreamExt, TryStreamExt, stream};
use leafcache_delta::{Delta, Fault, Gate, LeafId, Lookup, Primary, Pull, Reply, Routes};
use leafcache_feed::Reader;

use crate::failure::Failure;
use crate::follower::Follower;
use crate::history::History;
use crate::session::Session;
use crate::{Error, Etcd, Revision};

/// A transaction could hold several, but how many is a setting of the cluster.
const CONCURRENT_GETS: usize = 64;

/// There is one leaf. A change of alias is a new epoch of it, which mirrors take as a whole.
impl Primary for Etcd {
    async fn routes(&self) -> Result<Routes, Fault> {
        Ok(Routes::single(LeafId::default(), Gate::Announced(self.follower.gate.clone())))
    }

    async fn delta(&self, _: LeafId, pull: Pull) -> Result<Delta, Fault> {
        if !pull.confirm
            && self.follower.own_writes.undelivered().is_none()
            && let Some(history) = self.follower.history()
            && let Some(delta) = logged_delta(&history, &self.reader, &pull)
        {
            return Ok(delta);
        }
        let reader = self.reader.clone();
        Ok(self.run(|follower| async move { follower.pull(&reader, &pull).await }).await?)
    }

    async fn read(&self, lookups: Vec<Lookup>) -> Result<Vec<Reply>, Fault> {
        let replies = self.run(|follower| async move {
            let lookups = &lookups;
            follower.read(|session| async move { session.look_up(lookups).await }).await
        });
        Ok(replies.await?)
    }
}

fn logged_delta(history: &History, reader: &Reader, pull: &Pull) -> Option<Delta> {
    history.log.delta(reader, pull.since.filter(|_| pull.resume.is_none())?)
}

impl Follower {
    /// A pull that the log alone cannot answer.
    async fn pull(&self, reader: &Reader, pull: &Pull) -> Result<Delta, Error> {
        let from_etcd = self.read(|session| async move {
            let undelivered = self.own_writes.undelivered();
            if pull.resume.is_none() && session.history.revision_of(pull.since).is_some() {
                session.confirm().await?;
                if let Some(writes) = undelivered {
                    self.own_writes.confirmed(writes, session.history.log.head());
                }
                if let Some(delta) = logged_delta(&session.history, reader, pull) {
                    return Ok(delta);
                }
            }
            session.snapshot(reader, pull).await
        });
        // A read within its window need not wait for a snapshot that cannot begin. The next session
        // bumps the gate, and the mirror pulls again.
        let is_optional = !pull.confirm && pull.resume.is_none();
        match pull.since.filter(|&since| is_optional && self.own_writes.are_shown_at(since)) {
            None => from_etcd.await,
            Some(since) => tokio::select! {
                biased;
                () = self.disconnected() => Ok(Delta::new(since, Vec::new())),
                delta = from_etcd => delta,
            },
        }
    }
}

impl Session {
    async fn look_up(&self, lookups: &[Lookup]) -> Result<Vec<Reply>, Failure> {
        let agreed = self.history.agreement.lock().since;
        let past =
            lookups.iter().map(|it| self.history.revision_of(it.at).filter(|&at| at >= agreed));
        if let Some(past) = past.collect() {
            match self.fetch(lookups, past).await {
                Err(Failure::Compacted) => {}
                outcome => return outcome,
            }
        }
        self.confirm().await?;
        self.fetch(lookups, vec![self.history.head(); lookups.len()]).await
    }

    async fn fetch(
        &self,
        lookups: &[Lookup],
        revisions: Vec<Revision>,
    ) -> Result<Vec<Reply>, Failure> {
        let keys: Vec<_> =
            lookups.iter().map(|it| self.history.origin.prefix.join(&it.key)).collect();
        let gets = keys.into_iter().zip(revisions).map(|(key, revision)| async move {
            Ok(Reply::new(self.member.get_at(key, revision).await?, self.history.cursor(revision)))
        });
        stream::iter(gets).buffered(CONCURRENT_GETS).try_collect().await
    }
}
