//! Ending the statements of a frozen client on a Unix socket.
//!
//! A backend that waits to write keeps its snapshot and its locks, and heeds none of the server's
//! time-outs. Over TCP, `tcp_user_timeout` ends that wait. A Unix socket has no such limit. So there
//! each connection that reads rows has a *warden*: a second backend, which ends the first once the
//! walsender has timed out and the slot has gone.

use super::Session;
use crate::error::Result;
use crate::wire::{Sql, column};

/// A condition that holds only for this backend, even if its process id is used again.
const IDENTITY: &str = "
    SELECT format('pid = %s AND extract(epoch FROM backend_start) = %s',
        pid, extract(epoch FROM backend_start))
    FROM pg_stat_activity WHERE pid = pg_backend_pid()";

/// The warden commits this often, as one long wait would keep a snapshot and hold back vacuum.
const PAUSE_MILLISECONDS: u32 = 100;

impl Session {
    /// A connection that has the server end `ward` if the slot is lost.
    pub(super) async fn warden_of(&self, ward: &Sql) -> Result<Sql> {
        let (warden, identity) = (self.connect_unguarded().await?, ward.row(IDENTITY).await?);
        let (identity, slot) = (column::<&str>(&identity, 0)?, &self.slot);
        // The setting ends the loop with its connection. The empty block fails if the role may not
        // use PL/pgSQL, which the loop would do unseen.
        let prepare =
            format!("SET client_connection_check_interval = {PAUSE_MILLISECONDS}; DO 'BEGIN END'");
        warden.run(&prepare).await?;
        warden.start(&format!(
            "DO $$ BEGIN
                WHILE EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{slot}') LOOP
                    PERFORM pg_sleep({PAUSE_MILLISECONDS} / 1000.0);
                    COMMIT;
                END LOOP;
                PERFORM pg_terminate_backend(pid) FROM pg_stat_activity WHERE {identity};
            END $$"
        ));
        Ok(warden)
    }
}
