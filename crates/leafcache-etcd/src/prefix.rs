//! Between a mirror's keys and etcd's.

use etcd_client::KeyValue;
use leafcache_delta::{Bytes, Row, Timestamp};

/// The part of etcd's keys that is mirrored. Empty, it is all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Prefix(pub Bytes);

impl Prefix {
    pub(crate) fn join(&self, key: &[u8]) -> Vec<u8> {
        [&self.0, key].concat()
    }

    pub(crate) fn strip<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        key.strip_prefix(&self.0[..])
    }

    /// The lowest key in the prefix. etcd has no empty key.
    pub(crate) fn start(&self) -> Vec<u8> {
        if self.0.is_empty() { vec![0] } else { self.0.to_vec() }
    }

    pub(crate) fn end(&self) -> Vec<u8> {
        end_of(&self.0)
    }
}

/// The first key beyond all that begin with `prefix`, or etcd's mark for "no end".
pub(crate) fn end_of(prefix: &[u8]) -> Vec<u8> {
    match prefix.iter().rposition(|&byte| byte < u8::MAX) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
        None => vec![0],
    }
}

pub(crate) fn row_of(entry: KeyValue) -> Row {
    let timestamp = Timestamp(entry.mod_revision().cast_unsigned());
    Row::new(entry.into_key_value().1, timestamp)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_carries_past_the_highest_byte() {
        assert_eq!(end_of(b"a/"), b"a0");
        assert_eq!(end_of(b"a\xff\xff"), b"b");
        assert_eq!(end_of(b"\xff"), [0]);
        assert_eq!(end_of(b""), [0]);
    }
}
