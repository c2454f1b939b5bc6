//! Ending the `COPY` of a frozen client on a Unix socket.
//!
//! A backend that waits to write keeps its snapshot and its lock, and heeds none of the server's
//! time-outs. Over TCP, `tcp_user_timeout` ends that wait. A Unix socket has no such limit. So there
//! the walsender holds an advisory lock, which goes when the walsender times out, and a second backend
//! waits for that lock and then ends the first.

use super::Session;
use crate::error::Result;
use crate::wire::{Sql, column};

/// A condition that holds only for this backend, even if its process id is used again.
const IDENTITY: &str = "
    SELECT format('pid = %s AND extract(epoch FROM backend_start) = %s',
        pid, extract(epoch FROM backend_start))
    FROM pg_stat_activity WHERE pid = pg_backend_pid()";

/// The advisory lock of one session.
#[derive(Clone, Copy)]
pub(super) struct Lifeline(i64);

impl Lifeline {
    pub(super) fn random() -> Self {
        Self(fastrand::i64(0..))
    }

    /// For the walsender to run.
    pub(super) fn hold_sql(self) -> String {
        format!("SELECT pg_advisory_lock({})", self.0)
    }
}

impl Session {
    /// Has the server end `ward` if the slot is lost while the result is kept.
    pub(crate) async fn warden_of(&self, ward: &Sql) -> Result<Option<Sql>> {
        let Some(Lifeline(lock)) = self.lifeline else { return Ok(None) };
        let (warden, identity) = (self.connect().await?, ward.row(IDENTITY).await?);
        let (identity, interval) = (column::<&str>(&identity, 0)?, self.settings.heartbeat());
        // A backend that waits for a lock would not otherwise notice that its client has gone.
        warden.start(&format!(
            "SET client_connection_check_interval = {}; SET lock_timeout = 0;
            SELECT pg_advisory_xact_lock_shared({lock});
            SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {identity}",
            interval.as_millis()
        ));
        Ok(Some(warden))
    }
}
