//! A stream that shows whether a member is still the same process.
//!
//! The client reconnects silently, so an answer to an ordinary request may come from a member that
//! has been restarted, or restored from a backup. A stream cannot be reconnected. This one is a watch
//! stream without a watch: each ping asks to watch an empty range, which etcd declines whoever asks.

use etcd_client::{Client, WatchOptions, WatchResponse, WatchStream};
use tokio::sync::Mutex;

use crate::Error;
use crate::failure::Failure;

/// Both the start and the end of the range.
const KEY: &[u8] = b"-";

pub(crate) struct Sentinel {
    pub cluster: u64,
    stream: Mutex<Stream>,
}

struct Stream {
    inner: WatchStream,
    /// More than one if earlier pings were cancelled.
    answers_due: usize,
}

impl Sentinel {
    pub(crate) async fn open(client: &Client, endpoint: &str) -> Result<Self, Failure> {
        let stream = client.watch_client().watch(KEY, empty_range()).await;
        let mut inner = stream.map_err(|error| Failure::of_first_request(error, endpoint))?;
        let answer = receive(&mut inner, endpoint).await?;
        // etcd names its cluster in every answer. Those that only speak its protocol do not.
        let Some(cluster @ 1..) = answer.header().map(|header| header.cluster_id()) else {
            let cause = "it is not a member of an etcd cluster. grpc-proxy and kine cannot be \
                         mirrored: list the members' own endpoints";
            return Err(
                Error::Unsupported { endpoint: endpoint.into(), cause: cause.into() }.into()
            );
        };
        Ok(Self { cluster, stream: Mutex::new(Stream { inner, answers_due: 0 }) })
    }

    /// Succeeds if the process that opened the stream was running at some time during this call.
    pub(crate) async fn ping(&self, endpoint: &str) -> Result<(), Failure> {
        let mut stream = self.stream.lock().await;
        let sent = stream.inner.watch(KEY, empty_range()).await;
        sent.map_err(|_| closed(endpoint))?;
        stream.answers_due += 1;
        while stream.answers_due > 0 {
            receive(&mut stream.inner, endpoint).await?;
            stream.answers_due -= 1;
        }
        Ok(())
    }
}

fn empty_range() -> Option<WatchOptions> {
    Some(WatchOptions::new().with_range(KEY))
}

async fn receive(stream: &mut WatchStream, endpoint: &str) -> Result<WatchResponse, Failure> {
    let answer = stream.message().await.map_err(|error| Failure::of(error, endpoint))?;
    answer.ok_or_else(|| closed(endpoint))
}

fn closed(endpoint: &str) -> Failure {
    Error::unreachable(endpoint, "the connection has closed").into()
}
