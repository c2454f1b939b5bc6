//! One temporary slot on one server, from its creation until either of its connections is lost.

mod feed;
mod pace;
mod proof;
mod roster;
mod settler;
mod toast;
mod warden;

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tokio_postgres::types::Type;

use crate::builder::Settings;
use crate::catalog::{Server, refuse_wildcard_standby, require_publication};
use crate::error::{Error, Result};
use crate::table::{History, Table};
use crate::wire::{Endpoint, Spare, Sql, Walsender};
use feed::Feed;
use settler::{Request, Settler};

pub(crate) struct Session {
    pub settings: Arc<Settings>,
    pub endpoint: Endpoint,
    slot: String,
    requests: mpsc::UnboundedSender<Request>,
    /// For reads of rows, which may wait for a table's lock.
    pub lookups: Spare,
    /// For the settler's transactions.
    transactions: Spare,
}

/// A session whose stream has begun, and has yet to be read.
pub(crate) struct Started {
    pub session: Arc<Session>,
    /// Takes no table's lock and opens no transaction, so that nothing holds up a proof.
    sql: Sql,
    walsender: Walsender,
    server: Server,
    requests: mpsc::UnboundedReceiver<Request>,
}

impl Session {
    pub(crate) async fn start(
        settings: &Arc<Settings>,
        endpoint: &Endpoint,
        first_table: &str,
    ) -> Result<Started> {
        let slot = format!("leafcache_{:016x}", leafcache_delta::Epoch::random().0);
        let sign_in = async {
            let sql = Sql::connect(settings, endpoint).await?;
            let server = Server::check(&sql).await?;
            require_publication(&sql, &settings.publication, first_table).await?;
            Ok((sql, server, Walsender::connect(settings, endpoint, &slot).await?))
        };
        let (sql, server, mut walsender) = settings.in_time(sign_in).await?;
        tokio::select! {
            started = walsender.start(settings, &slot) => started?,
            Err(error) = watch_over(&sql, settings, || || Ok(())) => return Err(error),
        }
        let (sender, requests) = mpsc::unbounded_channel();
        let session = Self {
            settings: settings.clone(),
            endpoint: endpoint.clone(),
            slot,
            requests: sender,
            lookups: Spare::default(),
            transactions: Spare::default(),
        };
        settings.in_time(session.check_slot(&sql)).await?;
        Ok(Started { session: Arc::new(session), sql, walsender, server, requests })
    }

    /// The table's history, once it has every commit that finished before this call.
    pub(crate) async fn confirm(&self, table: &Arc<Table>) -> Result<Arc<History>> {
        let (reply, answer) = oneshot::channel();
        // Either way, the answer says that the session has ended.
        let _ = self.requests.send(Request { table: table.clone(), reply });
        answer.await.unwrap_or_else(|_| Err(Error::unavailable("the connection was lost")))
    }

    /// A query on a table can fail because its schema has just changed. Such a call is tried again.
    pub(crate) async fn excuse(
        &self,
        table: &Arc<Table>,
        used: &Arc<History>,
        error: Error,
    ) -> Error {
        match self.confirm(table).await {
            Ok(history) if Arc::ptr_eq(&history, used) => error,
            Ok(_) => Error::unavailable("the table kept changing"),
            Err(error) => error,
        }
    }

    /// Another connection to the server that has the slot. The server ends it if this client freezes.
    pub(crate) async fn connect(&self) -> Result<Sql> {
        let mut sql = self.connect_unguarded().await?;
        if !self.endpoint.is_tcp() {
            sql.warden = Some(Box::new(self.warden_of(&sql).await?));
        }
        Ok(sql)
    }

    async fn connect_unguarded(&self) -> Result<Sql> {
        let sql = Sql::connect(&self.settings, &self.endpoint).await?;
        self.check_slot(&sql).await?;
        Ok(sql)
    }

    /// One name can lead to several servers. A temporary slot is on one, and in no copy of it.
    async fn check_slot(&self, sql: &Sql) -> Result<()> {
        let text = "SELECT FROM pg_replication_slots WHERE slot_name = $1 AND active";
        if sql.query(text, &[(&self.slot, Type::TEXT)]).await?.is_empty() {
            return Err(Error::unavailable("a connection reached a server that lacks the slot"));
        }
        Ok(())
    }
}

impl Started {
    /// Follows the server until the session fails.
    pub(crate) async fn run(self) -> Error {
        let Self { session, sql, walsender, server, requests } = self;
        let feed = &Feed::new(&session.settings);
        let session = &*session;
        // Only what arrived before a check is acknowledged after it. A commit that waits for this
        // walsender, because of a setting that the check would refuse, is thus never released.
        let heartbeat = || {
            let received = feed.position();
            move || {
                session.lookups.note_heartbeat();
                session.transactions.note_heartbeat();
                feed.note_heartbeat(received)
            }
        };
        let Err(error) = tokio::select! {
            biased;
            failure = watch_over(&sql, &session.settings, heartbeat) => failure,
            failure = Settler::new(session, &sql, &server, feed, requests).run() => failure,
            // A stream that the server ends, as for a dropped publication, is no verdict: the next
            // session's checks either pass, or name the cause with its remedy.
            failure = feed.follow(walsender) => failure.map_err(|error| match error {
                Error::Refused(why) => Error::Unavailable(why),
                other => other,
            }),
        };
        error
    }
}

/// Checks the server at each heartbeat until that fails. `before` runs ahead of each check, and what
/// it returns runs once the check has passed.
async fn watch_over<After: FnOnce() -> Result<()>>(
    sql: &Sql,
    settings: &Settings,
    before: impl Fn() -> After,
) -> Result<Infallible> {
    let checks = async {
        loop {
            sleep(settings.heartbeat()).await;
            let after = before();
            settings.in_time(refuse_wildcard_standby(sql)).await?;
            after()?;
        }
    };
    tokio::select! {
        failure = checks => failure,
        error = sql.lost() => Err(error),
    }
}
