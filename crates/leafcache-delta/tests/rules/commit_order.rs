//! A store whose cursors come from a sequence, as with SQL's `nextval()`.

use std::collections::HashMap;
use std::future::poll_fn;
use std::mem::replace;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use leafcache_delta::conformance::{BoxError, Subject, check, check_blocking};
use leafcache_delta::*;
use parking_lot::Mutex;

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum Writers {
    Await,
    Block,
    /// They await, and hold a lock from their first number to their commit, which is right.
    TakeTurns,
}

struct Table {
    writers: Writers,
    sequence: AtomicU64,
    turn: futures_util::lock::Mutex<()>,
    rows: Mutex<HashMap<Bytes, Row>>,
}

#[derive(Clone)]
struct Database(Arc<Table>);

impl Database {
    fn new(writers: Writers) -> Self {
        let (sequence, turn, rows) = Default::default();
        Self(Arc::new(Table { writers, sequence, turn, rows }))
    }

    /// Numbers the rows of a transaction.
    fn begin(&self, writes: &[(Bytes, Option<Bytes>)]) -> Vec<(Bytes, Row)> {
        let row = |(key, value): &(Bytes, Option<Bytes>)| {
            let mut row = Row::tombstone(Timestamp(self.0.sequence.fetch_add(1, SeqCst) + 1));
            row.value = value.clone();
            (key.clone(), row)
        };
        writes.iter().map(row).collect()
    }

    fn begin_one(&self, key: &'static str, value: Option<&'static str>) -> Vec<(Bytes, Row)> {
        self.begin(&[(key.into(), value.map(Bytes::from))])
    }

    fn commit(&self, rows: Vec<(Bytes, Row)>) {
        self.0.rows.lock().extend(rows);
    }
}

fn head(rows: &HashMap<Bytes, Row>) -> Cursor {
    Cursor::new(Epoch(1), rows.values().map(|row| row.timestamp.0).max().unwrap_or(0))
}

impl Primary for Database {
    async fn delta(&self, _: LeafId, pull: Pull) -> Result<Delta, Fault> {
        let rows = self.0.rows.lock();
        let head = head(&rows);
        let since = pull.since.filter(|it| it.epoch == head.epoch && it.sequence <= head.sequence);
        let later =
            rows.iter().filter(|(_, row)| since.is_none_or(|it| row.timestamp.0 > it.sequence));
        let changes = later.map(|(key, row)| Change::new(key.clone(), Some(row.clone()))).collect();
        Ok(if since.is_some() { Delta::new(head, changes) } else { Delta::snapshot(head, changes) })
    }

    async fn read(&self, lookups: Vec<Lookup>) -> Result<Vec<Reply>, Fault> {
        let rows = self.0.rows.lock();
        Ok(lookups.iter().map(|it| Reply::new(rows.get(&it.key).cloned(), head(&rows))).collect())
    }
}

impl Subject for Database {
    type Primary = Self;

    async fn primary(&self) -> Result<Self, BoxError> {
        Ok(self.clone())
    }

    async fn write(&self, writes: &[(Bytes, Option<Bytes>)]) -> Result<(), BoxError> {
        let writers = self.0.writers;
        let _turn =
            if writers == Writers::TakeTurns { Some(self.0.turn.lock().await) } else { None };
        let rows = self.begin(writes);
        if writers == Writers::Block {
            std::thread::sleep(Duration::from_micros(200) * writes.len() as u32);
        } else {
            // Not a timer, which on a slow machine can end before it is first polled.
            let mut has_waited = false;
            let wait_once = poll_fn(|context| {
                context.waker().wake_by_ref();
                if replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
            });
            wait_once.await;
        }
        self.commit(rows);
        Ok(())
    }
}

#[test]
fn the_suite_catches_cursors_that_do_not_follow_commit_order() {
    let awaiting = pollster::block_on(check(&Database::new(Writers::Await)));
    for outcome in [awaiting, check_blocking(&Database::new(Writers::Block))] {
        let failure = outcome.unwrap_err();
        assert!(failure.rule.contains("commit order"), "{failure}");
    }
}

#[test]
fn the_suite_accepts_writers_who_take_turns() {
    check_blocking(&Database::new(Writers::TakeTurns)).unwrap();
}

#[test]
fn a_write_that_a_read_shows_and_no_delta_brings_is_reported_and_then_reloaded() {
    for (old, new) in [(Some("old"), Some("new")), (None, Some("new")), (Some("old"), None)] {
        for later_writes in [0, 1] {
            let database = Database::new(Writers::Block);
            let mirror = Mirror::new(database.clone(), Lru::unbounded()).within(Duration::MAX);
            old.inspect(|_| database.commit(database.begin_one("key", old)));
            let slow = database.begin_one("key", new);
            database.commit(database.begin_one("fast", Some("")));
            assert_eq!(text(mirror.get("key").unwrap()).as_deref(), old);
            database.commit(slow);
            (0..later_writes).for_each(|_| database.commit(database.begin_one("later", Some(""))));

            assert_eq!(
                text(mirror.get_versioned("key").unwrap().map(|it| it.value)).as_deref(),
                new
            );
            let error = mirror.get("key").unwrap_err();
            assert!(matches!(error, Error::Protocol(rule) if rule.contains("commit order")));
            assert_eq!(text(mirror.get("key").unwrap()).as_deref(), new);
        }
    }
}

#[test]
fn a_key_that_came_and_went_unmentioned_is_no_contradiction() {
    let rig = Rig::remote();
    assert_eq!(rig.get("key"), None);
    rig.store.put("key", "1");
    assert!(rig.mirror.get_versioned("key").unwrap().is_some());
    rig.store.delete("key");
    rig.link.line().edit_delta = Some(|delta| delta.changes.clear());
    assert_eq!((rig.get("key"), rig.reads(), rig.mirror.stats().snapshots), (None, 2, 1));
}

#[test]
fn a_versioned_read_forces_a_refresh_unless_the_mirror_is_at_its_cursor() {
    let rig = Rig::remote().within(SECOND);
    rig.store.put("key", "1");
    rig.get("key");
    for pulls in [1, 2] {
        rig.mirror.get_versioned("key").unwrap();
        assert_eq!((rig.get("key"), rig.pulls()), (some("1"), pulls));
        rig.store.put("other", "");
    }
}
