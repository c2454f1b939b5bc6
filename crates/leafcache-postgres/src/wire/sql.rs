//! Connections that run SQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::HashMap;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, NoTls, Row, Statement};

use super::Endpoint;
use crate::builder::Settings;
use crate::error::{Error, Result, of_sql};

/// Changes of schema leave statements behind. Past this many, a connection forgets them all.
const MOST_STATEMENTS: usize = 1024;
/// A [`Spare`] closes after this many heartbeats without use.
const IDLE_HEARTBEATS: u32 = 30;

/// A connection whose socket closes when this is dropped, even in the middle of an answer.
pub(crate) struct Sql {
    pub client: Client,
    /// A connection that watches over this one, and closes with it.
    pub warden: Option<Box<Sql>>,
    statements: Mutex<HashMap<String, Statement>>,
    failure: watch::Receiver<Option<Error>>,
    driver: AbortHandle,
}

impl Sql {
    pub(crate) async fn connect(settings: &Settings, endpoint: &Endpoint) -> Result<Self> {
        let socket = settings.address.dial(endpoint).await?;
        let connected = settings.address.config.connect_raw(socket, NoTls).await;
        let (client, connection) = connected.map_err(of_sql)?;
        let (failed, failure) = watch::channel(None);
        let driver = tokio::spawn(async move {
            failed.send_replace(connection.await.err().map(of_sql));
        });
        let driver = driver.abort_handle();
        let sql = Self { client, warden: None, statements: Mutex::default(), failure, driver };
        let lock_timeout = settings.lock_timeout().as_millis();
        // The planner would read all of a catalog or a table that was small when it made the plan.
        sql.run(&format!(
            "{}; SET lock_timeout = {lock_timeout}; SET row_security = off; SET jit = off;
            SET plan_cache_mode = force_generic_plan; SET synchronous_commit = local;
            SET enable_seqscan = off; SET default_transaction_isolation = 'read committed'",
            settings.common_sql()
        ))
        .await?;
        Ok(sql)
    }

    pub(crate) async fn run(&self, statements: &str) -> Result<()> {
        self.client.batch_execute(statements).await.map_err(of_sql)
    }

    /// Sends statements, and waits for no answer.
    pub(crate) fn start(&self, statements: &str) {
        self.client.batch_execute(statements).now_or_never();
    }

    /// Runs a statement that is not worth preparing.
    pub(crate) async fn query(
        &self,
        text: &str,
        parameters: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>> {
        self.client.query_typed(text, parameters).await.map_err(of_sql)
    }

    /// The only row of a statement, which stays prepared.
    pub(crate) async fn row(&self, text: &str) -> Result<Row> {
        self.client.query_one(&self.prepared(text).await?, &[]).await.map_err(of_sql)
    }

    pub(crate) async fn prepared(&self, text: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.lock().get(text) {
            return Ok(statement.clone());
        }
        let statement = Box::pin(self.client.prepare(text)).await.map_err(of_sql)?;
        let mut statements = self.statements.lock();
        if statements.len() >= MOST_STATEMENTS {
            statements.clear();
        }
        statements.insert(text.into(), statement.clone());
        Ok(statement)
    }

    /// Waits until the connection ends.
    pub(crate) async fn lost(&self) -> Error {
        let failure = self.failure.clone().wait_for(Option::is_some).await.map(|it| it.clone());
        failure.ok().flatten().unwrap_or_else(|| Error::unavailable("the connection was closed"))
    }
}

impl Drop for Sql {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// A connection that is open only while it is needed.
#[derive(Default)]
pub(crate) struct Spare {
    sql: tokio::sync::Mutex<Option<Arc<Sql>>>,
    idle_heartbeats: AtomicU32,
}

impl Spare {
    pub(crate) async fn get(&self, open: impl Future<Output = Result<Sql>>) -> Result<Arc<Sql>> {
        self.idle_heartbeats.store(0, Relaxed);
        let mut sql = self.sql.lock().await;
        match sql.as_ref().filter(|sql| !sql.client.is_closed()) {
            Some(sql) => Ok(sql.clone()),
            None => Ok(sql.insert(Arc::new(Box::pin(open).await?)).clone()),
        }
    }

    /// As [`Spare::get`], for a transaction: the connection closes unless it is put back.
    pub(crate) async fn take(&self, open: impl Future<Output = Result<Sql>>) -> Result<Arc<Sql>> {
        let sql = self.get(open).await?;
        self.close();
        Ok(sql)
    }

    pub(crate) async fn put_back(&self, sql: Arc<Sql>) {
        *self.sql.lock().await = Some(sql);
    }

    /// Closes the connection once its present users are done.
    pub(crate) fn close(&self) {
        if let Ok(mut sql) = self.sql.try_lock() {
            *sql = None;
        }
    }

    pub(crate) fn note_heartbeat(&self) {
        if self.idle_heartbeats.fetch_add(1, Relaxed) >= IDLE_HEARTBEATS {
            self.close();
        }
    }
}

/// A column of any type, in its binary form.
pub(crate) struct Raw<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

pub(crate) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(of_sql)
}
