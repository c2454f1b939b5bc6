//! A list of live processes, kept as one leased key for each.

use std::convert::Infallible;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use etcd_client::{GetOptions, PutOptions};
use leafcache_delta::{Lru, Mirror};
use leafcache_feed::Task;
use tokio::time::sleep;

use crate::connection::retry;
use crate::failure::Failure;
use crate::follower::Follower;
use crate::member::within;
use crate::session::Session;
use crate::{Error, Etcd};

/// In seconds. etcd raises a lease that is shorter than its elections allow.
const LEASE_SECONDS: std::ops::RangeInclusive<u64> = 1..=86_400;
/// etcd never grants this id.
const NO_LEASE: i64 = 0;

/// This process's place in a list of members; see [`Etcd::join`]. Once it is dropped, the others
/// go on listing the process until its lease runs out.
#[must_use = "dropping it lets the lease run out"]
pub struct Membership {
    renewing: Task,
    _following: Task,
    entry: Arc<Entry>,
    etcd: Etcd,
}

struct Entry {
    name: String,
    seconds: u64,
    /// Only the connection's thread uses it.
    lease: AtomicI64,
}

impl Etcd {
    /// Lists this process as `name` for as long as it runs, and calls `on_change` with the names of all
    /// members, at once and after each change. The prefix must hold nothing else. A process that dies
    /// or is cut off drops out after `lease`, and comes back by itself when it can.
    ///
    /// `on_change` runs on the connection's thread, so it must not wait. Its errors are logged. While
    /// etcd is unavailable it is not called, so the last list stands.
    ///
    /// ```no_run
    /// # use std::{convert::Infallible, time::Duration};
    /// let list = leafcache_etcd::Etcd::prefix(["127.0.0.1:2379"], "members/").connect()?;
    /// let membership = list.join("10.0.0.1:7400", Duration::from_secs(10), |members| {
    ///     println!("{members:?}");
    ///     Ok::<(), Infallible>(())
    /// })?;
    /// membership.leave()?;
    /// # Ok::<(), leafcache_etcd::Error>(())
    /// ```
    pub fn join<E: Display>(
        &self,
        name: impl Into<String>,
        lease: Duration,
        on_change: impl FnMut(Vec<String>) -> Result<(), E> + Send + 'static,
    ) -> Result<Membership, Error> {
        pollster::block_on(self.join_async(name, lease, on_change))
    }

    /// [`Etcd::join`] for async tasks.
    pub async fn join_async<E: Display>(
        &self,
        name: impl Into<String>,
        lease: Duration,
        mut on_change: impl FnMut(Vec<String>) -> Result<(), E> + Send + 'static,
    ) -> Result<Membership, Error> {
        let (name, seconds) = (name.into(), lease.as_secs());
        if name.is_empty() || !LEASE_SECONDS.contains(&seconds) {
            return Err(Error::Settings(
                "a member needs a name, and a lease of a second to a day".into(),
            ));
        }
        let entry = Arc::new(Entry { name, seconds, lease: NO_LEASE.into() });
        let first = entry.clone();
        self.run(|follower| async move { first.renew(&follower).await }).await?;

        // The watch brings changes at once. The window only spaces the checks that it is still alive.
        let mirror = Mirror::new(self.clone(), Lru::unbounded()).within(lease);
        let mut report = move |names| {
            if let Err(error) = on_change(names) {
                tracing::warn!(%error, "the list of members was refused");
            }
        };
        let (listed, first_list) = tokio::sync::oneshot::channel();
        let following = self.spawn(async move {
            let (mut listed, mut retry) = (Some(listed), retry());
            let mut report = |names| {
                report(names);
                listed.take().map(|listed| listed.send(()));
            };
            loop {
                let Err(error) = follow(&mirror, &mut report).await;
                tracing::debug!(%error, "cannot list the members");
                retry.pause().await;
            }
        });
        let renewing = self.spawn(entry.clone().keep_renewing(self.follower.clone()));
        let first_list =
            async { first_list.await.map_err(|_| Error::Thread("`on_change` panicked".into())) };
        self.run(|follower| async move { follower.with_timeout(first_list).await }).await?;
        Ok(Membership { renewing, _following: following, entry, etcd: self.clone() })
    }
}

async fn follow(
    mirror: &Mirror,
    mut report: impl FnMut(Vec<String>),
) -> Result<Infallible, leafcache_delta::Error> {
    let mut changes = mirror.subscribe_async("").await?;
    loop {
        let keys = mirror.keys_async("").await?;
        report(keys.iter().map(|key| String::from_utf8_lossy(key).into_owned()).collect());
        changes.recv_async().await?;
    }
}

impl Entry {
    async fn keep_renewing(self: Arc<Self>, follower: Arc<Follower>) {
        loop {
            sleep(Duration::from_secs(self.seconds) / 3).await;
            if let Err(error) = self.renew(&follower).await {
                tracing::warn!(%error, "cannot renew this member's lease");
            }
        }
    }

    async fn renew(&self, follower: &Follower) -> Result<(), Error> {
        let limit = follower.settings.request_timeout();
        let attempt = |session: Arc<Session>| async move {
            let request =
                async { self.ensure(&session).await.map_err(|it| session.member.failure(it)) };
            within(limit, &session.member.endpoint, request).await
        };
        follower.read(attempt).await
    }

    /// Renews the lease and restores the key, whichever of them is still there. It is safe to repeat.
    async fn ensure(&self, session: &Session) -> Result<(), etcd_client::Error> {
        let (mut leases, mut kv) = (session.member.client.lease_client(), session.member.kv());
        let (key, mut lease) =
            (session.history.origin.prefix.join(self.name.as_bytes()), self.lease.load(Relaxed));
        let is_alive = lease != NO_LEASE
            && match leases.keep_alive(lease).await {
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => false,
                outcome => outcome.map(|_| true)?,
            };
        if !is_alive {
            lease = leases.grant(self.seconds as i64, None).await?.id();
            self.lease.store(lease, Relaxed);
        } else if kv.get(key.clone(), Some(GetOptions::new().with_count_only())).await?.count() > 0
        {
            return Ok(());
        }
        kv.put(key, "", Some(PutOptions::new().with_lease(lease))).await.map(drop)
    }
}

impl Membership {
    /// Takes this process off the list now.
    pub fn leave(self) -> Result<(), Error> {
        pollster::block_on(self.leave_async())
    }

    /// [`Membership::leave`] for async tasks.
    pub async fn leave_async(self) -> Result<(), Error> {
        drop(self.renewing);
        let entry = self.entry;
        let revoke = move |session: Arc<Session>| {
            let lease = entry.lease.load(Relaxed);
            async move {
                match session.member.client.lease_client().revoke(lease).await {
                    Err(etcd_client::Error::GRpcStatus(it))
                        if it.code() == tonic::Code::NotFound =>
                    {
                        Ok(())
                    }
                    outcome => {
                        outcome.map(drop).map_err(|it| -> Failure { session.member.failure(it) })
                    }
                }
            }
        };
        self.etcd.run(|follower| async move { follower.read(revoke).await }).await
    }
}

impl fmt::Debug for Membership {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Membership").field("name", &self.entry.name).finish_non_exhaustive()
    }
}
