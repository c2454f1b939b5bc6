//! Requests to one member of the cluster.

use std::time::Duration;

use etcd_client::{
    Client, GetOptions, GetResponse, KeyValue, KvClient, ResponseHeader, Txn, TxnResponse,
};
use leafcache_delta::Bytes;

use crate::builder::{Settings, Source};
use crate::error::Trouble;
use crate::prefix::Prefix;
use crate::{Error, Revision};

/// What is being mirrored. A history is of one origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub cluster: u64,
    pub prefix: Prefix,
    /// The alias key, and when it was last written.
    pub alias: Option<(Bytes, Revision)>,
}

/// The cluster's answer to "where do things stand?".
pub(crate) struct Standing {
    pub origin: Origin,
    pub revision: Revision,
}

/// The client would balance several endpoints at random, dead ones included, so it gets one.
pub(crate) struct Member {
    pub endpoint: String,
    pub client: Client,
    /// Of etcd, unless the user may not ask.
    pub version: Option<String>,
}

impl Member {
    pub(crate) async fn connect(endpoint: &str, settings: &Settings) -> Result<Self, Trouble> {
        let client = Client::connect([endpoint], Some(settings.options.clone())).await;
        let mut client = client.map_err(|error| Trouble::of_greeting(error, endpoint))?;
        let version = match client.status().await.map_err(|it| Trouble::of_greeting(it, endpoint)) {
            Ok(status) => Some(status.version().to_owned()),
            Err(trouble) if trouble.is_refusal() => None,
            Err(trouble) => return Err(trouble),
        };
        Ok(Self { endpoint: endpoint.to_owned(), client, version })
    }

    pub(crate) fn trouble(&self, error: etcd_client::Error) -> Trouble {
        Trouble::of(error, &self.endpoint)
    }

    /// The client's default limit is below the size of value that etcd can be set to allow.
    pub(crate) fn kv(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(usize::MAX)
    }

    pub(crate) async fn get(
        &self,
        key: Vec<u8>,
        options: GetOptions,
    ) -> Result<GetResponse, Trouble> {
        self.kv().get(key, Some(options)).await.map_err(|error| self.trouble(error))
    }

    pub(crate) async fn txn(&self, txn: Txn) -> Result<TxnResponse, Trouble> {
        self.kv().txn(txn).await.map_err(|error| self.trouble(error))
    }

    pub(crate) async fn get_at(
        &self,
        key: Vec<u8>,
        revision: Revision,
    ) -> Result<Option<KeyValue>, Trouble> {
        // etcd would refuse to look for it.
        if key.is_empty() {
            return Ok(None);
        }
        Ok(self.get(key, at(revision)).await?.take_kvs().pop())
    }

    /// The number of keys. etcd walks its index for this, but loads no value.
    pub(crate) async fn count_at(
        &self,
        prefix: &Prefix,
        revision: Revision,
    ) -> Result<i64, Trouble> {
        let options = at(revision).with_range(prefix.end()).with_count_only();
        Ok(self.get(prefix.start(), options).await?.count())
    }

    /// One linearizable read of one key, whatever the size of the prefix.
    pub(crate) async fn standing(&self, source: &Source) -> Result<Standing, Trouble> {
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
        let header = self.header(response.header())?;
        let origin = Origin { cluster: header.cluster_id(), prefix, alias };
        Ok(Standing { origin, revision: header.revision() })
    }

    pub(crate) fn header<'a>(
        &self,
        header: Option<&'a ResponseHeader>,
    ) -> Result<&'a ResponseHeader, Trouble> {
        header.ok_or_else(|| unreachable(&self.endpoint, "an answer has no header"))
    }
}

/// A read of the past needs no quorum: every member that has the revision agrees on it.
pub(crate) fn at(revision: Revision) -> GetOptions {
    GetOptions::new().with_revision(revision).with_serializable()
}

pub(crate) fn unreachable(endpoint: &str, cause: impl Into<String>) -> Trouble {
    Error::Unreachable { endpoint: endpoint.to_owned(), cause: cause.into() }.into()
}

/// Gives up on the member at `endpoint` if `step` takes longer than `limit`.
pub(crate) async fn within<T>(
    limit: Duration,
    endpoint: &str,
    step: impl Future<Output = Result<T, Trouble>>,
) -> Result<T, Trouble> {
    let silent = |_| unreachable(endpoint, format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, step).await.map_err(silent)?
}
