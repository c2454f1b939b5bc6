//! Writes that the writer's own mirrors see at once.

use std::sync::Arc;

use etcd_client::{Compare, CompareOp, Txn, TxnOp};
use tokio::time::timeout;

use crate::failure::Failure;
use crate::follower::Follower;
use crate::member::Origin;
use crate::session::Session;
use crate::{Error, Etcd, Revision};

/// A key with its new value, or `None` to delete it.
type Write = (Vec<u8>, Option<Vec<u8>>);

impl Etcd {
    /// Stores `value` under `key`. See [`Etcd::write`].
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.write([(key, Some(value))])
    }

    /// [`Etcd::put`] for async tasks.
    pub async fn put_async(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), Error> {
        self.write_async([(key, Some(value))]).await
    }

    /// Deletes `key`, if it exists. See [`Etcd::write`].
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<(), Error> {
        pollster::block_on(self.delete_async(key))
    }

    /// [`Etcd::delete`] for async tasks.
    pub async fn delete_async(&self, key: impl AsRef<[u8]>) -> Result<(), Error> {
        self.write_async([(key, None::<&[u8]>)]).await
    }

    /// Applies `writes` to distinct keys as one transaction; `None` deletes. Once it has returned,
    /// every mirror of this `Etcd` or its clones reads them, whatever its window.
    ///
    /// # Errors
    /// [`Error::Unacknowledged`] if the outcome is unknown. The write is not sent again, as that
    /// could undo a later one. etcd refuses more than 128 keys or 1.5 MiB by default.
    pub fn write<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        writes: impl IntoIterator<Item = (K, Option<V>)>,
    ) -> Result<(), Error> {
        pollster::block_on(self.write_async(writes))
    }

    /// [`Etcd::write`] for async tasks. If it is cancelled, the outcome is unknown.
    pub async fn write_async<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        writes: impl IntoIterator<Item = (K, Option<V>)>,
    ) -> Result<(), Error> {
        let own = |(key, value): (K, Option<V>)| {
            (key.as_ref().to_vec(), value.map(|value| value.as_ref().to_vec()))
        };
        let writes: Vec<Write> = writes.into_iter().map(own).collect();
        self.run(|follower| async move { follower.write(&writes).await }).await
    }
}

impl Follower {
    async fn write(&self, writes: &[Write]) -> Result<(), Error> {
        let mut in_flight = false;
        let (session, revision) = match self.with_timeout(self.commit(writes, &mut in_flight)).await
        {
            Err(error) if in_flight => return Err(Error::Unacknowledged(error.into())),
            outcome => outcome?,
        };
        // Waiting for the watch here spares the next read a round trip.
        let delivery =
            timeout(self.settings.heartbeat(), session.while_open(session.reach(revision)));
        if let Ok(Some(Ok(()))) = delivery.await {
            self.own_writes.delivered(session.history.cursor(revision));
        } else {
            self.own_writes.not_delivered();
            self.gate.bump();
        }
        Ok(())
    }

    /// Tries again only when it is certain that nothing was written.
    async fn commit(
        &self,
        writes: &[Write],
        in_flight: &mut bool,
    ) -> Result<(Arc<Session>, Revision), Error> {
        loop {
            let session = self.session().await?;
            *in_flight = true;
            let failure =
                match session.member.txn(transaction(&session.history.origin, writes)).await {
                    Ok(response) => match response.header() {
                        Some(header) if response.succeeded() => {
                            return Ok((session, header.revision()));
                        }
                        _ => Failure::Diverged("the alias has changed"),
                    },
                    Err(Failure::Failed(error)) if !matches!(error, Error::NoLeader { .. }) => {
                        match &error {
                            // etcd applies the write that fills its database, and then refuses it.
                            Error::Refused { cause, .. } => {
                                *in_flight = cause.contains("space exceeded")
                            }
                            _ => session.end(error.clone().into()),
                        }
                        return Err(error);
                    }
                    Err(failure) => failure,
                };
            *in_flight = false;
            session.end(failure);
        }
    }
}

/// It fails if the alias has changed, rather than write to a prefix that nobody reads.
fn transaction(origin: &Origin, writes: &[Write]) -> Txn {
    let alias = origin.alias.iter();
    let unchanged = alias.map(|(key, at)| Compare::mod_revision(&key[..], CompareOp::Equal, *at));
    let operations = writes.iter().map(|(key, value)| match value {
        Some(value) => TxnOp::put(origin.prefix.join(key), &value[..], None),
        None => TxnOp::delete(origin.prefix.join(key), None),
    });
    Txn::new().when(Vec::from_iter(unchanged)).and_then(Vec::from_iter(operations))
}
