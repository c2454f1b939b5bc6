//! Reading a table with `COPY`, into pages of rows.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;
use leafcache_delta::{Change, Cursor, Row, Timestamp};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_postgres::types::Type;

use crate::catalog::Shape;
use crate::error::{Error, Result, of_sql};
use crate::row::{Cell, Layout, take_field};
use crate::session::Session;
use crate::table::History;
use crate::wire::{Sql, column};

const PAGE_ROWS: usize = 1024;
const PAGE_BYTES: usize = 64 << 10;
/// The signature, the flags, and the length of an extension that no server sends.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// The planner's count is as old as the last `ANALYZE`, and that of the statistics is lost in a crash.
const ESTIMATE: &str = "
    SELECT coalesce(sum(greatest(reltuples::int8, pg_stat_get_live_tuples(oid))), 0)::int8
    FROM pg_class WHERE oid = ANY($1) AND relkind = 'r'";

pub(super) struct Page {
    pub history: Arc<History>,
    /// The log's head before the `COPY`.
    pub began: Cursor,
    pub estimated_rows: usize,
    pub number: u64,
    pub is_last: bool,
    /// Each row's key, and then its value.
    bytes: Bytes,
    rows: Vec<RowPlace>,
}

struct RowPlace {
    key_end: usize,
    value_end: usize,
    version: Timestamp,
}

impl Page {
    pub(super) fn changes(&self) -> Vec<Change> {
        let (bytes, mut start) = (&self.bytes, 0);
        let changes = self.rows.iter().map(|&RowPlace { key_end, value_end, version }| {
            let key = bytes.slice(std::mem::replace(&mut start, value_end)..key_end);
            Change::new(key, Some(Row::new(bytes.slice(key_end..value_end), version)))
        });
        changes.collect()
    }
}

pub(super) async fn copy(
    session: &Session,
    history: &Arc<History>,
    began: Cursor,
    pages: &mpsc::Sender<Result<Page>>,
) -> Result<()> {
    let (settings, layout) = (&session.settings, &history.shape.layout);
    let connect = async {
        let sql = session.connect().await?;
        sql.run("SET enable_seqscan = on").await?;
        Ok((estimate_rows(&sql, &history.shape).await?, sql))
    };
    let (estimated_rows, sql) = settings.in_time(connect).await?;
    let text = format!("COPY ({}) TO STDOUT (FORMAT binary)", history.shape.select_sql);
    let mut messages = std::pin::pin!(sql.client.copy_out(&text).await.map_err(of_sql)?);
    let mut has_begun = false;
    for number in 0.. {
        let (mut bytes, mut rows) = (Vec::with_capacity(PAGE_BYTES + PAGE_BYTES / 8), Vec::new());
        let fill = async {
            while rows.len() < PAGE_ROWS && bytes.len() < PAGE_BYTES {
                let Some(message) = messages.try_next().await.map_err(of_sql)? else {
                    return Ok(true);
                };
                let is_first = !std::mem::replace(&mut has_begun, true);
                let tuple =
                    if is_first { message.strip_prefix(COPY_HEADER) } else { Some(&message[..]) };
                let added = tuple.and_then(|tuple| add_row(layout, tuple, &mut bytes, &mut rows));
                added.ok_or_else(|| Error::malformed("row in COPY"))?;
            }
            Ok(false)
        };
        let is_last = settings.in_time(fill).await?;
        let (history, bytes) = (history.clone(), bytes.into());
        let page = Page { history, began, estimated_rows, number, is_last, bytes, rows };
        // A load that nobody takes must not keep its lock and its snapshot.
        if !matches!(timeout(settings.timeout, pages.send(Ok(page))).await, Ok(Ok(()))) || is_last {
            break;
        }
    }
    Ok(())
}

async fn estimate_rows(sql: &Sql, shape: &Shape) -> Result<usize> {
    let relations = Vec::from_iter(&shape.relations);
    let rows = sql.query(ESTIMATE, &[(&relations, Type::OID_ARRAY)]).await?;
    let estimate: i64 = rows.first().map_or(Ok(0), |row| column(row, 0))?;
    Ok(estimate.try_into().unwrap_or(0))
}

fn add_row(
    layout: &Layout,
    mut tuple: &[u8],
    bytes: &mut Vec<u8>,
    rows: &mut Vec<RowPlace>,
) -> Option<()> {
    // The trailer counts -1 columns.
    let Ok(count) = usize::try_from(tuple.try_get_i16().ok()?) else { return Some(()) };
    let mut cells = smallvec::SmallVec::<[Cell; 32]>::new();
    for _ in 0..count {
        cells.push(take_field(&mut tuple)?);
    }
    bytes.extend_from_slice(layout.key(|index| *cells.get(index)?)?.as_ref());
    let (key_end, version) = (bytes.len(), layout.write_value(&cells, bytes));
    rows.push(RowPlace { key_end, value_end: bytes.len(), version });
    Some(())
}
