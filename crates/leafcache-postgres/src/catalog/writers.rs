//! Who is writing to a table, by the server's locks.

use tokio_postgres::types::Type;

use super::Shape;
use crate::error::Result;
use crate::stream::Xid;
use crate::wire::{Sql, column};

/// A transaction holds a lock on its own id, and on those of its subtransactions, which are younger.
const OPEN_WRITERS: &str = "
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
    SELECT DISTINCT ON (virtualtransaction) own.transactionid::text::oid
    FROM locks own JOIN locks written USING (virtualtransaction)
    WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
        AND written.relation = ANY($1) AND written.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
        AND written.database = (SELECT oid FROM pg_database WHERE datname = current_database())
    ORDER BY virtualtransaction, age(own.transactionid) DESC";

/// The transactions that have written to a table and have yet to end.
pub(crate) async fn open_writers(sql: &Sql, shape: &Shape) -> Result<Vec<Xid>> {
    let relations = Vec::from_iter(&shape.relations);
    let rows = sql.query(OPEN_WRITERS, &[(&relations, Type::OID_ARRAY)]).await?;
    rows.iter().map(|row| column(row, 0).map(Xid)).collect()
}
