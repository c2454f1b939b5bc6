//! Keeping a session open, and running calls on whichever is current.

use std::sync::{Arc, Weak};

use leafcache_feed::Backoff;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::builder::Settings;
use crate::error::{Error, Result};
use crate::session::{Session, Started};
use crate::table::Table;

/// The first pause before a retry is this fraction of the longest.
const FIRST_PAUSE_DIVISOR: u32 = 128;

pub(crate) struct Connection {
    pub settings: Arc<Settings>,
    /// Named in the statement that makes a missing publication.
    first_table: String,
    tables: Mutex<Vec<Weak<Table>>>,
    /// The session, or why the last one ended or could not begin. `None` before the first attempt.
    status: watch::Sender<Option<Result<Arc<Session>>>>,
}

impl Connection {
    pub(crate) fn new(settings: Settings, first_table: String) -> Self {
        let (tables, status) = Default::default();
        Self { settings: Arc::new(settings), first_table, tables, status }
    }

    pub(crate) fn add_table(&self, name: String) -> Arc<Table> {
        let (table, mut tables) = (Arc::new(Table::new(name)), self.tables.lock());
        tables.retain(|table| table.strong_count() > 0);
        tables.push(Arc::downgrade(&table));
        table
    }

    /// Opens one session after another.
    pub(crate) async fn maintain(self: Arc<Self>) {
        let (mut backoff, mut last_failure) = (self.backoff(), None);
        loop {
            let failure = match self.start_session().await {
                Ok(started) => {
                    // What was committed between the two slots is unknown, and this may be another
                    // server or a restored one.
                    let tables =
                        Vec::from_iter(self.tables.lock().iter().filter_map(Weak::upgrade));
                    tables.into_iter().for_each(|table| table.replace_history(None));
                    tracing::info!(endpoint = %started.session.endpoint, "following PostgreSQL");
                    self.status.send_replace(Some(Ok(started.session.clone())));
                    let began = tokio::time::Instant::now();
                    let failure = started.run().await;
                    if began.elapsed() > self.settings.heartbeat() {
                        backoff.reset();
                        last_failure = None;
                    }
                    failure
                }
                Err(failure) => failure,
            };
            if last_failure.replace(failure.clone()).as_ref() != Some(&failure) {
                tracing::warn!(error = ?failure, "not following PostgreSQL");
            }
            self.status.send_replace(Some(Err(failure)));
            sleep(backoff.pause()).await;
        }
    }

    /// Tries each server in turn. A refusal is the more telling failure.
    async fn start_session(&self) -> Result<Started> {
        let mut failure: Option<Error> = None;
        for endpoint in &self.settings.address.endpoints {
            match Session::start(&self.settings, endpoint, &self.first_table).await {
                Ok(started) => return Ok(started),
                Err(error) => failure = failure.filter(|it| !it.is_unavailable()).or(Some(error)),
            }
        }
        Err(failure.expect("an address has an endpoint"))
    }

    /// Waits for the outcome of the first attempt to connect.
    pub(crate) async fn established(&self) -> Result<()> {
        let mut status = self.status.subscribe();
        let status = status.wait_for(Option::is_some).await.expect("`self` has the sender");
        status.clone().transpose().map(drop)
    }

    /// Runs `work`, and again for as long as it finds the server unavailable and time remains.
    pub(crate) async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Arc<Session>) -> F,
    ) -> Result<T> {
        let mut last_failure = None;
        let attempts = async {
            let (mut status, mut backoff) = (self.status.subscribe(), self.backoff());
            loop {
                let (is_new, current) = {
                    let status = status.borrow_and_update();
                    (status.has_changed(), status.clone())
                };
                match current {
                    Some(Ok(session)) => match work(session).await {
                        Err(error) if error.is_unavailable() => last_failure = Some(error),
                        outcome => return outcome,
                    },
                    // An earlier refusal may have been mended since.
                    Some(Err(error)) if is_new && !error.is_unavailable() => return Err(error),
                    other => last_failure = other.and_then(Result::err),
                }
                sleep(backoff.pause()).await;
            }
        };
        let outcome = tokio::time::timeout(self.settings.timeout, attempts).await;
        outcome.unwrap_or_else(|_| {
            // The connection for look-ups has no heartbeat, and may be what has gone silent.
            if let Some(Ok(session)) = &*self.status.borrow() {
                session.lookups.close();
            }
            Err(last_failure.unwrap_or_else(|| self.settings.timed_out()))
        })
    }

    fn backoff(&self) -> Backoff {
        let longest = self.settings.heartbeat();
        Backoff::new(longest / FIRST_PAUSE_DIVISOR, longest)
    }
}
