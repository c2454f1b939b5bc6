//! The connections to one peer that fetches take in turn, from its recovery to its next failure.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use crate::state::State;
use crate::transport::{Connection, Deadline};

/// The most connections for fetches that a process has to one peer.
const CONNECTIONS: usize = 8;

pub(crate) struct Pool {
    /// The last to be given back goes out first, as its buffers are still in the processor's cache.
    #[allow(clippy::vec_box, reason = "a connection is large, and every fetch moves one twice")]
    idle: Mutex<Vec<Box<Connection>>>,
    /// A permit for each idle connection. Closed once the peer has failed.
    available: Semaphore,
    /// Notified by a fetch that finds none idle.
    shortage: Notify,
    failure: Mutex<Option<io::Error>>,
    failed: Notify,
}

impl Pool {
    pub(super) fn new() -> Self {
        let (idle, shortage, failure, failed) = Default::default();
        Self { idle, available: Semaphore::new(0), shortage, failure, failed }
    }

    /// A connection, unless the peer fails or the deadline passes first. Dropping it closes it.
    pub(crate) async fn take(&self, deadline: Deadline<'_>) -> Option<Box<Connection>> {
        let permit = match self.available.try_acquire() {
            Ok(permit) => permit,
            Err(_) => {
                self.shortage.notify_one();
                deadline.limit(self.available.acquire()).await?.ok()?
            }
        };
        permit.forget();
        self.idle.lock().pop()
    }

    pub(crate) fn give_back(&self, connection: Box<Connection>) {
        if !connection.is_due_for_renewal() {
            self.idle.lock().push(connection);
            self.available.add_permits(1);
        }
    }

    /// Sends the fetches that are waiting, and all later ones, to the primary.
    pub(crate) fn fail(&self, error: io::Error) {
        self.failure.lock().get_or_insert(error);
        self.available.close();
        self.failed.notify_one();
    }

    /// Opens one connection, and another at each shortage, until the peer fails. Calls `opened` after each.
    pub(super) async fn supply(
        &self,
        state: &State,
        address: &str,
        opened: impl Fn(),
    ) -> io::Error {
        let slots = Arc::new(Semaphore::new(CONNECTIONS));
        let grow = async {
            loop {
                let slot = slots.clone().acquire_owned().await.map_err(io::Error::other)?;
                self.give_back(Box::new(Connection::open(state, address, slot).await?));
                opened();
                self.shortage.notified().await;
            }
        };
        tokio::select! {
            Err::<Infallible, _>(error) = grow => self.fail(error),
            () = self.failed.notified() => {}
        }
        self.failure.lock().take().expect("`fail` has been called")
    }
}
