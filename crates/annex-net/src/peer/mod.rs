//! One other member, and the upkeep of the connections to it.
//!
//! Two loops run side by side, so that a late reply does not make the peer announce its whole region
//! again. One follows the peer's announcements and sends it offers. The other supplies the pool
//! from which fetches take connections. No fetch ever connects.

mod follow;
mod pool;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use leafcache_feed::{Backoff, Retry};
use parking_lot::Mutex;

use self::follow::{OfferReceiver, OfferSender};
use self::pool::Pool;
use crate::hint::KeyHash;
use crate::members::Address;
use crate::state::State;
use crate::stats::Counter;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub(crate) struct Peer {
    pub address: Address,
    /// While the peer is being left alone, the reason.
    pool: Mutex<Result<Arc<Pool>, String>>,
    offers: OfferSender,
}

impl Peer {
    pub(crate) fn new(address: Address) -> (Self, OfferReceiver) {
        let (offers, receiver) = follow::offer_queue();
        (Self { address, pool: Mutex::new(Err("not connected yet".into())), offers }, receiver)
    }

    pub(crate) fn pool(&self) -> Option<Arc<Pool>> {
        self.pool.lock().as_ref().ok().cloned()
    }

    pub(crate) fn fault(&self) -> Option<String> {
        self.pool.lock().as_ref().err().cloned()
    }

    /// Queues a value for the peer to keep, unless the peer is down or the queue is full.
    pub(crate) fn offer(&self, key: KeyHash, value: &Bytes) {
        if self.pool.lock().is_ok() {
            self.offers.send(key, value);
        }
    }

    pub(crate) async fn maintain(self: Arc<Self>, state: Arc<State>, offers: OfferReceiver) {
        tokio::join!(self.keep_supplying(&state), self.keep_following(&state, offers));
    }

    async fn keep_supplying(&self, state: &State) -> Infallible {
        let (address, mut retry) = (self.address.as_str(), retry());
        loop {
            let pool = Arc::new(Pool::new());
            let error = pool.supply(state, address, || *self.pool.lock() = Ok(pool.clone())).await;
            state.counts.add(Counter::PeerFailures, 1);
            let reason = error.to_string();
            if std::mem::replace(&mut *self.pool.lock(), Err(reason.clone())).err() != Some(reason)
            {
                tracing::warn!(address, %error, "leaving this peer alone for a while");
            }
            drop(pool);
            retry.pause().await;
        }
    }

    async fn keep_following(&self, state: &State, mut offers: OfferReceiver) -> Infallible {
        let mut retry = retry();
        loop {
            let Err(error) = follow::follow(self, state, &mut offers).await;
            tracing::debug!(address = self.address.as_str(), %error, "lost this peer's announcements");
            // A peer that is only silent may still serve one-sided reads.
            if let Some(pool) = self.pool().filter(|_| error.kind() != io::ErrorKind::TimedOut) {
                pool.fail(error);
            }
            retry.pause().await;
        }
    }
}

fn retry() -> Retry {
    Retry::new(Backoff::new(FIRST_PAUSE, LONGEST_PAUSE), 4 * LONGEST_PAUSE)
}
