//! Rows as bytes.
//!
//! A value is the id of its layout, and then each column's length and binary form. So a value that
//! was read before a change of schema is never decoded by the later layout. The id is a hash, so that
//! a row is the same bytes in every process, and peers can share the row.

use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use foldhash::quality::RandomState;
use leafcache_delta::{Row, Timestamp};
use tokio_postgres::types::{Kind, Oid, Type};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{EncodedKey, KeyKind, Part};

/// In place of a length.
const NULL: u8 = 0xff;
/// Ahead of a length that takes four bytes.
const LONG: u8 = 0xfe;

/// A column's binary form, or `None` for null.
pub(crate) type Cell<'a> = Option<&'a [u8]>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LayoutId([u8; 4]);

#[derive(Debug, PartialEq)]
pub(crate) struct Column {
    pub name: String,
    pub declared_type: Oid,
    pub base_type: Type,
}

pub(crate) struct Layout {
    pub id: LayoutId,
    pub columns: Vec<Column>,
    /// The place in `columns` of each column of the primary key.
    pub key: Vec<(usize, KeyKind)>,
    /// The columns that are left out.
    pub generated: Vec<String>,
    digests: RandomState,
}

/// Each layout that a table has had, which readers look up without a lock.
#[derive(Default)]
pub(crate) struct Layouts {
    all: boxcar::Vec<Arc<Layout>>,
    digests: RandomState,
}

impl Layouts {
    /// Makes this the latest layout. Only one thread may call it.
    pub(crate) fn intern(
        &self,
        columns: Vec<Column>,
        key: Vec<(usize, KeyKind)>,
        generated: Vec<String>,
    ) -> Arc<Layout> {
        let is_same = |it: &&Arc<Layout>| {
            (&it.columns, &it.key, &it.generated) == (&columns, &key, &generated)
        };
        if let Some(latest) = self.latest().filter(is_same) {
            return latest.clone();
        }
        let layout = self.newest_first().find(is_same).cloned().unwrap_or_else(|| {
            let id = self.unused_id(&format!("{columns:?} {key:?} {generated:?}"));
            Arc::new(Layout { id, columns, key, generated, digests: self.digests.clone() })
        });
        self.all.push(layout.clone());
        layout
    }

    pub(crate) fn latest(&self) -> Option<&Arc<Layout>> {
        self.newest_first().next()
    }

    /// A value's layout and its columns.
    #[inline]
    pub(crate) fn open<'a>(&self, value: &'a [u8]) -> Option<(&Arc<Layout>, Cells<'a>)> {
        let (id, cells) = value.split_first_chunk()?;
        Some((self.with_id(LayoutId(*id))?, Cells(cells)))
    }

    #[inline]
    fn newest_first(&self) -> impl Iterator<Item = &Arc<Layout>> {
        (0..self.all.count()).rev().filter_map(|index| self.all.get(index))
    }

    #[inline]
    fn with_id(&self, id: LayoutId) -> Option<&Arc<Layout>> {
        self.newest_first().find(|layout| layout.id == id)
    }

    fn unused_id(&self, description: &str) -> LayoutId {
        let hash = |seed| xxh3_64_with_seed(description.as_bytes(), seed) as u32;
        let mut ids = (0..).map(|seed| LayoutId(hash(seed).to_le_bytes()));
        ids.find(|&id| self.with_id(id).is_none()).expect("the seeds never end")
    }
}

impl Layout {
    /// The key of a row, given its columns by their places. `None` if one is missing.
    pub(crate) fn key<'a>(&self, column: impl Fn(usize) -> Cell<'a>) -> Option<EncodedKey> {
        let mut key = EncodedKey::default();
        self.key.iter().try_for_each(|&(index, kind)| key.push_column(kind, column(index)?))?;
        Some(key)
    }

    /// How many of the key's leading columns `key` has. `None` if it has anything else.
    pub(crate) fn columns_in(&self, mut key: &[u8]) -> Option<usize> {
        let mut count = 0;
        while !key.is_empty() {
            (Part::take(&mut key)?.kind() == self.key.get(count)?.1).then(|| count += 1)?;
        }
        Some(count)
    }

    pub(crate) fn row(&self, cells: &[Cell]) -> Row {
        let bytes = cells.iter().map(|cell| cell.map_or(1, |it| length_bytes(it.len()) + it.len()));
        let mut value = Vec::with_capacity(size_of::<LayoutId>() + bytes.sum::<usize>());
        let digest = self.write_value(cells, &mut value);
        Row::new(value, digest)
    }

    /// Appends a row's value, and returns its version. That is a digest: `xmin` will not do, as it
    /// is a subtransaction's id where the stream gives the transaction's.
    pub(crate) fn write_value(&self, cells: &[Cell], into: &mut Vec<u8>) -> Timestamp {
        let start = into.len();
        into.extend_from_slice(&self.id.0);
        for cell in cells {
            match cell {
                None => into.push(NULL),
                Some(bytes) => {
                    put_length(into, bytes.len());
                    into.extend_from_slice(bytes);
                }
            }
        }
        Timestamp(self.digests.hash_one(&into[start..]))
    }
}

/// The columns of a value.
#[derive(Clone, Copy)]
pub(crate) struct Cells<'a>(pub(super) &'a [u8]);

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        if let [NULL, rest @ ..] = self.0 {
            self.0 = rest;
            return Some(None);
        }
        let length = take_length(&mut self.0)?;
        self.0.split_off(..length).map(Some)
    }
}

/// A column as PostgreSQL puts it in `COPY`, an array or a record.
#[inline]
pub(crate) fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
    match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// The type beneath any domains.
pub(crate) fn base_of(mut declared: &Type) -> &Type {
    while let Kind::Domain(base) = declared.kind() {
        declared = base;
    }
    declared
}

fn length_bytes(length: usize) -> usize {
    if length < LONG.into() { 1 } else { 5 }
}

#[inline]
fn put_length(into: &mut Vec<u8>, length: usize) {
    if length < LONG.into() {
        into.push(length as u8);
    } else {
        into.push(LONG);
        into.put_u32(length as u32);
    }
}

#[inline]
fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    match *bytes.split_off_first()? {
        LONG => Some(bytes.try_get_u32().ok()? as usize),
        short => Some(short.into()),
    }
}
