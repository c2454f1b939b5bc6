//! A clock and a payload store that do what the simulation says.

use std::collections::BTreeMap;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::flight::yield_now;
use crate::{Clock, PayloadId, Payloads};

#[derive(Clone, Default)]
pub(super) struct ManualClock(Arc<Mutex<Duration>>);

impl ManualClock {
    pub(super) fn advance(&self, by: Duration) {
        *self.0.lock() += by;
    }
}

impl Clock for ManualClock {
    fn elapsed(&self) -> Duration {
        *self.0.lock()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.elapsed()
    }

    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let (clock, until) = (self.clone(), self.elapsed() + duration);
        Box::pin(async move {
            while clock.elapsed() < until {
                yield_now().await;
            }
        })
    }
}

#[derive(Clone, Default)]
pub(super) struct OpenStore(pub Arc<Mutex<BTreeMap<PayloadId, Vec<u8>>>>);

impl Payloads for OpenStore {
    type Value = Vec<u8>;

    fn get(&self, id: PayloadId) -> Option<Vec<u8>> {
        self.0.lock().get(&id).cloned()
    }

    fn get_with<R>(&self, id: PayloadId, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.get(id).map(|bytes| read(&bytes))
    }

    fn insert(&self, id: PayloadId, bytes: &[u8]) {
        self.0.lock().insert(id, bytes.to_vec());
    }

    fn remove(&self, id: PayloadId) {
        self.0.lock().remove(&id);
    }
}
