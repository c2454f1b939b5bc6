//! Requests to one member of the cluster.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use etcd_client::{Client, GetOptions, GetResponse, KvClient, Txn, TxnResponse};
use leafcache_delta::{Bytes, Row};
use tokio::time::Instant;

use crate::builder::Settings;
use crate::failure::{Failure, needs_sign_in};
use crate::prefix::{Prefix, Source, row_of};
use crate::sentinel::Sentinel;
use crate::{Error, Revision, release};

/// What a [`Source`] resolves to. A history is of one origin.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Origin {
    pub cluster: u64,
    pub prefix: Prefix,
    /// The alias key, and when it was last written.
    pub alias: Option<(Bytes, Revision)>,
}

/// The result of a linearizable read.
pub(crate) struct ClusterState {
    pub origin: Origin,
    pub revision: Revision,
}

/// Members have equal lineages only if they are known to share one past, with no restore between.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lineage(u64);

/// One process of etcd. The client would balance several endpoints at random, dead ones included,
/// so it gets one.
pub(crate) struct Member {
    pub endpoint: String,
    pub client: Client,
    pub lineage: Lineage,
    /// How long connecting took, which with a password is mostly etcd's time to hash it.
    pub sign_in_time: Duration,
    sentinel: Sentinel,
    /// Only a new connection can reach this endpoint again.
    broken: AtomicBool,
}

impl Member {
    /// Signs in, and checks that the member can keep a mirror right and has a quorum.
    pub(crate) async fn connect(endpoint: &str, settings: &Settings) -> Result<Self, Failure> {
        let began = Instant::now();
        let client = Client::connect([endpoint], Some(settings.options.clone())).await;
        let client = client.map_err(|error| Failure::of_first_request(error, endpoint))?;
        let member = Self {
            endpoint: endpoint.to_owned(),
            sentinel: Sentinel::open(&client, endpoint).await?,
            client,
            lineage: Lineage(fastrand::u64(..)),
            sign_in_time: began.elapsed(),
            broken: false.into(),
        };
        member.check_release().await?;
        member.check().await?;
        Ok(member)
    }

    async fn check_release(&self) -> Result<(), Failure> {
        match self.client.maintenance_client().status().await.map_err(|it| self.failure(it)) {
            Ok(status) => release::check(status.version()).map_err(|cause| {
                Error::Unsupported { endpoint: self.endpoint.clone(), cause }.into()
            }),
            // Every release that is too old gives its status to anyone.
            Err(failure) if is_denied(&failure) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    /// Succeeds if this is still the same process, and it is in touch with a quorum.
    pub(crate) async fn check(&self) -> Result<(), Failure> {
        self.ping().await?;
        match self.get(vec![0], GetOptions::new().with_count_only()).await {
            // etcd consults its quorum before the user's permissions.
            Err(failure) if !is_denied(&failure) => Err(failure),
            _ => Ok(()),
        }
    }

    /// Succeeds if this is still the same process, which therefore gave all earlier answers.
    pub(crate) async fn ping(&self) -> Result<(), Failure> {
        self.sentinel.ping(&self.endpoint).await.inspect_err(|_| self.broken.store(true, Relaxed))
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    /// Takes the lineage of `elder`, if `elder` is of the same cluster and is still serving it.
    pub(crate) async fn join_lineage(&mut self, elder: &Self) -> Result<(), Failure> {
        if self.sentinel.cluster != elder.sentinel.cluster {
            return Err(Failure::Diverged("this is another cluster"));
        }
        elder.check().await?;
        self.lineage = elder.lineage;
        Ok(())
    }

    pub(crate) fn failure(&self, error: etcd_client::Error) -> Failure {
        self.broken.fetch_or(needs_sign_in(&error), Relaxed);
        Failure::of(error, &self.endpoint)
    }

    /// The client's default limit is below the size of value that etcd can be set to allow.
    pub(crate) fn kv(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(usize::MAX)
    }

    async fn get(&self, key: Vec<u8>, options: GetOptions) -> Result<GetResponse, Failure> {
        self.kv().get(key, Some(options)).await.map_err(|error| self.failure(error))
    }

    pub(crate) async fn txn(&self, txn: Txn) -> Result<TxnResponse, Failure> {
        self.kv().txn(txn).await.map_err(|error| self.failure(error))
    }

    pub(crate) async fn get_at(
        &self,
        key: Vec<u8>,
        revision: Revision,
    ) -> Result<Option<Row>, Failure> {
        // etcd would refuse to look for an empty key.
        if key.is_empty() {
            return Ok(None);
        }
        Ok(self.get(key, at(revision)).await?.0.kvs.pop().map(row_of))
    }

    pub(crate) async fn has_compacted(
        &self,
        prefix: &Prefix,
        revision: Revision,
    ) -> Result<bool, Failure> {
        match self.get(prefix.start(), at(revision).with_count_only()).await {
            Err(Failure::Compacted) => Ok(true),
            outcome => outcome.map(|_| false),
        }
    }

    /// One linearizable read of one key, whatever the size of the prefix.
    pub(crate) async fn cluster_state(&self, source: &Source) -> Result<ClusterState, Failure> {
        let options = GetOptions::new();
        let (response, prefix, alias) = match source {
            Source::Prefix(prefix) => {
                (self.get(prefix.start(), options.with_count_only()).await?, prefix.clone(), None)
            }
            Source::Alias(key) => {
                let response = self.get(key.to_vec(), options).await?;
                let entry = response.kvs().first().filter(|entry| !entry.value().is_empty());
                let entry = entry.ok_or_else(|| Error::NoAlias(key.clone()))?;
                let prefix = Prefix(Bytes::copy_from_slice(entry.value()));
                let alias = Some((key.clone(), entry.mod_revision()));
                (response, prefix, alias)
            }
        };
        let header =
            response.header().ok_or_else(|| self.unreachable("an answer has no header"))?;
        let origin = Origin { cluster: header.cluster_id(), prefix, alias };
        Ok(ClusterState { origin, revision: header.revision() })
    }

    pub(crate) fn unreachable(&self, cause: &str) -> Failure {
        Error::unreachable(&self.endpoint, cause).into()
    }
}

fn is_denied(failure: &Failure) -> bool {
    matches!(failure, Failure::Failed(Error::Refused { cause, .. })
        if cause.contains("permission denied") || cause.contains("user name is empty"))
}

/// A read of the past needs no quorum: every member that has the revision agrees on it.
pub(crate) fn at(revision: Revision) -> GetOptions {
    GetOptions::new().with_revision(revision).with_serializable()
}

/// Gives up on the member at `endpoint` if `step` takes longer than `limit`.
pub(crate) async fn within<T>(
    limit: Duration,
    endpoint: &str,
    step: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let silent = |_| Error::unreachable(endpoint, format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, step).await.map_err(silent)?
}
