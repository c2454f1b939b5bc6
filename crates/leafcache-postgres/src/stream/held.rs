//! Transactions that have been streamed, and wait for a snapshot that sees them.
//!
//! The stream gives a transaction once its commit is flushed, which is before queries can see it:
//! long before, if it waits for a synchronous standby.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use leafcache_delta::Change;
use tokio_postgres::types::Oid;

use super::pgoutput::{self, Datum, Event, Relation, Tuples};
use super::{Lsn, Xid};
use crate::catalog::Shape;
use crate::error::{Error, Result};

/// What a write costs beyond its bytes: a little here, and most once it is in a change log.
const WRITE_BYTES: usize = 384;

/// Transactions that concern no mirror are left to the heartbeat, unless there are this many.
const MOST_UNCONCERNING: usize = 4096;

pub(crate) struct Held {
    /// The tables and partitions whose writes are kept.
    pub followed: HashSet<Oid>,
    relations: HashMap<Oid, Arc<Relation>>,
    /// The relation that the last message described, if it described one.
    just_described: Option<Oid>,
    open: Option<Transaction>,
    /// In the order of their commits.
    committed: Vec<Transaction>,
    bytes: usize,
    budget: usize,
}

type Write = (Arc<Relation>, Tuples<Box<[u8]>>);

struct Transaction {
    xid: Xid,
    writes: Vec<Write>,
    /// Relations that it changed in ways which `writes` does not hold.
    unrecorded: Vec<Oid>,
    /// Each partition whose writes it first sent under the name of an ancestor, after that ancestor.
    partitions: Vec<(Oid, Oid)>,
    bytes: usize,
}

/// The end of a transaction in the stream.
pub(crate) struct Commit {
    pub end: Lsn,
    pub needs_settling: bool,
}

/// What some transactions did to a table.
pub(crate) enum Effect {
    Writes(Writes),
    /// The table must be loaded again.
    Unknown,
}

#[derive(Default)]
pub(crate) struct Writes {
    pub changes: Vec<Change>,
    /// Keys whose rows the stream gave only in part. They must be read, and put after `changes`.
    pub incomplete: HashSet<Bytes>,
}

impl Held {
    pub(crate) fn new(budget: usize) -> Self {
        Self {
            followed: HashSet::default(),
            relations: HashMap::default(),
            just_described: None,
            open: None,
            committed: Vec::new(),
            bytes: 0,
            budget,
        }
    }

    pub(crate) fn receive(&mut self, message: &[u8]) -> Result<Option<Commit>> {
        let malformed = || Error::malformed("message of pgoutput");
        let event = pgoutput::parse(message).ok_or_else(malformed)?;
        if let Event::Begin(xid) = event {
            let (writes, unrecorded, partitions) = Default::default();
            self.open = Some(Transaction { xid, writes, unrecorded, partitions, bytes: 0 });
        }
        let open = self.open.as_mut().ok_or_else(malformed)?;
        let described = self.just_described.take();
        match event {
            Event::Begin(_) | Event::Other => self.just_described = described,
            Event::Relation(relation) => {
                open.partitions.extend(described.map(|ancestor| (ancestor, relation.oid)));
                self.just_described = Some(relation.oid);
                self.relations.insert(relation.oid, Arc::new(relation));
            }
            Event::Write(oid, _) if open.unrecorded.contains(&oid) => {}
            Event::Write(oid, Tuples(tuples)) => {
                let bytes = cost(tuples);
                if self.followed.contains(&oid) && self.bytes + bytes <= self.budget {
                    let relation = self.relations.get(&oid).ok_or_else(malformed)?.clone();
                    open.writes.push((relation, Tuples(tuples.into())));
                    open.bytes += bytes;
                    self.bytes += bytes;
                } else {
                    self.bytes -= open.give_up(oid);
                }
            }
            Event::Truncate(oids) => open.unrecorded.extend(oids),
            Event::Commit(end) => {
                let needs_settling =
                    open.concerns(&self.followed) || self.committed.len() >= MOST_UNCONCERNING;
                self.committed.extend(self.open.take());
                return Ok(Some(Commit { end, needs_settling }));
            }
        }
        Ok(None)
    }

    pub(crate) fn xids(&self) -> impl Iterator<Item = Xid> {
        self.committed.iter().map(|transaction| transaction.xid)
    }

    pub(crate) fn concerns_followed(&self) -> bool {
        self.committed.iter().any(|transaction| transaction.concerns(&self.followed))
    }

    /// What the transactions that are `visible` did to a table.
    ///
    /// One that is not yet visible still holds its row locks, so no later one has written its rows.
    pub(crate) fn effect(&self, shape: &Shape, visible: impl Fn(Xid) -> bool) -> Effect {
        let mut writes = Writes::default();
        let mut transactions = self.committed.iter().filter(|it| visible(it.xid));
        match transactions.try_for_each(|transaction| transaction.apply(shape, &mut writes)) {
            Some(()) => Effect::Writes(writes),
            None => Effect::Unknown,
        }
    }

    /// Drops the transactions that are `visible`, and returns how many those were.
    pub(crate) fn release(&mut self, visible: impl Fn(Xid) -> bool) -> usize {
        let released = self.committed.extract_if(.., |it| visible(it.xid));
        released.inspect(|transaction| self.bytes -= transaction.bytes).count()
    }
}

fn cost(tuples: &[u8]) -> usize {
    WRITE_BYTES + tuples.len()
}

impl Transaction {
    /// Stops recording a relation, and leaves its room to other tables. Returns the bytes freed.
    fn give_up(&mut self, oid: Oid) -> usize {
        self.unrecorded.push(oid);
        let writes = self.writes.extract_if(.., |(relation, _)| relation.oid == oid);
        let freed = writes.map(|(_, Tuples(tuples))| cost(&tuples)).sum();
        self.bytes -= freed;
        freed
    }

    fn concerns(&self, followed: &HashSet<Oid>) -> bool {
        !self.writes.is_empty() || self.unrecorded.iter().any(|oid| followed.contains(oid))
    }

    /// `None` if the stream does not say what became of the table.
    fn apply(&self, shape: &Shape, into: &mut Writes) -> Option<()> {
        let is_part = |oid: &Oid| shape.relations.contains(oid);
        // A partition can come, be written and go between two looks at the catalog.
        let has_stranger = self.partitions.iter().any(|(root, it)| is_part(root) && !is_part(it));
        if has_stranger || self.unrecorded.iter().any(is_part) {
            return None;
        }
        let (layout, mut old, mut new) = (&shape.layout, Vec::new(), Vec::new());
        for run in self.writes.chunk_by(|left, right| Arc::ptr_eq(&left.0, &right.0)) {
            let relation = &run[0].0;
            if !is_part(&relation.oid) {
                continue;
            }
            // By name, since a partition's columns may be in any order.
            let places = layout.columns.iter().map(|column| {
                let wanted = (column.name.as_bytes(), column.declared_type);
                relation
                    .columns
                    .iter()
                    .position(|(name, type_oid)| (&name[..], *type_oid) == wanted)
            });
            let places: Vec<_> = places.collect::<Option<_>>()?;
            for (_, tuples) in run {
                tuples.read(&mut old, &mut new)?;
                // Outside the replica identity, an old row has nulls in place of its values.
                let of_old = |column: usize| match old.get(places[column]) {
                    Some(Datum::Binary(value)) => Some(*value),
                    _ => None,
                };
                let of_new = |column: usize| match new.get(places[column])? {
                    Datum::Null => Some(None),
                    Datum::Binary(value) => Some(Some(*value)),
                    Datum::Unchanged => of_old(column).map(Some),
                    Datum::Text => None,
                };
                let old_key = if old.is_empty() { None } else { Some(layout.key(of_old)?) };
                let new_key =
                    if new.is_empty() { None } else { Some(layout.key(|it| of_new(it)?)?) };
                if let Some(key) = old_key.filter(|key| Some(key) != new_key.as_ref()) {
                    into.changes.push(Change::new(key.to_bytes(), None));
                }
                let Some(key) = new_key.map(|key| key.to_bytes()) else { continue };
                match (0..places.len()).map(of_new).collect::<Option<Vec<_>>>() {
                    Some(cells) => into.changes.push(Change::new(key, Some(layout.row(&cells)))),
                    None => drop(into.incomplete.insert(key)),
                }
            }
        }
        Some(())
    }
}
