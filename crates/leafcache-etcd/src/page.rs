//! Reading a whole prefix, a page at a time.

use leafcache_delta::{Bytes, Change};

use crate::failure::{Failure, is_oversized};
use crate::member::{Member, at};
use crate::prefix::{Prefix, end_of};
use crate::{MESSAGE_BYTES, Revision};

/// etcd limits a page by keys, so the limit follows the sizes on the page before.
const PAGE_BYTES: usize = 1 << 20;
/// What a key costs in a page beyond its bytes.
const KEY_OVERHEAD: usize = 128;
const FIRST_LIMIT: usize = 16;
const LIMIT_GROWTH: usize = 8;

/// The next page to read.
#[derive(Clone)]
pub(crate) struct Page {
    pub revision: Revision,
    limit: usize,
    /// The page keeps to the keys that share this many bytes with `from`. etcd walks the whole
    /// range of a request whatever its limit, so open ranges would make a snapshot quadratic.
    shared: usize,
    from: Vec<u8>,
}

impl Page {
    pub(crate) fn first(prefix: &Prefix, revision: Revision) -> Self {
        Self { revision, limit: FIRST_LIMIT, shared: prefix.0.len(), from: prefix.start() }
    }

    pub(crate) fn encode(&self) -> Bytes {
        let numbers = [self.revision.cast_unsigned(), self.limit as u64, self.shared as u64];
        [numbers.map(u64::to_le_bytes).as_flattened(), &self.from].concat().into()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (numbers, from) = bytes.split_at_checked(24)?;
        let numbers: [[u8; 8]; 3] = numbers.as_chunks().0.try_into().ok()?;
        let [revision, limit, shared] = numbers.map(u64::from_le_bytes);
        let (limit, shared) = (limit as usize, shared as usize);
        Some(Self { revision: revision.cast_signed(), limit, shared, from: from.to_vec() })
    }

    fn end(&self) -> Vec<u8> {
        end_of(&self.from[..self.shared.min(self.from.len())])
    }

    /// After a page that reached its limit, the next keys probably share what its own did.
    fn after_full(self, first: &[u8], last: &[u8], bytes: usize) -> Self {
        let shared = first.iter().zip(last).take_while(|(left, right)| left == right).count();
        let limit = (self.limit * PAGE_BYTES / bytes).clamp(1, self.limit * LIMIT_GROWTH);
        Self { limit, shared: shared.min(self.shared + 1), from: [last, &[0]].concat(), ..self }
    }

    /// After a page that exhausted its range, a wider one, unless that was all of the prefix.
    fn after_range(self, prefix: &Prefix) -> Option<Self> {
        let from = self.end();
        let shared = prefix.0.len().max(from.len() - 1);
        (from != prefix.end()).then_some(Self { from, shared, ..self })
    }
}

/// What a page held.
pub(crate) struct Contents {
    pub changes: Vec<Change>,
    /// The keys in the page's range, beyond its limit too. The first page's range is the prefix.
    pub keys_in_range: usize,
    pub next: Option<Page>,
}

impl Member {
    pub(crate) async fn read_page(
        &self,
        prefix: &Prefix,
        mut page: Page,
    ) -> Result<Contents, Failure> {
        let response = loop {
            let options = at(page.revision).with_range(page.end()).with_limit(page.limit as i64);
            let most = if page.limit > 1 { MESSAGE_BYTES } else { usize::MAX };
            let mut client = self.kv().max_decoding_message_size(most);
            match client.get(page.from.clone(), Some(options)).await {
                Ok(response) => break response.0,
                // The values are far larger than those on the page before.
                Err(error) if is_oversized(&error) && page.limit > 1 => {
                    page.limit = FIRST_LIMIT.min(page.limit / 2);
                }
                Err(error) => return Err(self.failure(error)),
            }
        };
        let entries = response.kvs;
        let next = match (entries.first(), entries.last()) {
            (Some(first), Some(last)) if response.more => {
                let sizes = entries.iter().map(|it| KEY_OVERHEAD + it.key.len() + it.value.len());
                Some(page.after_full(&first.key, &last.key, sizes.sum()))
            }
            _ => page.after_range(prefix),
        };
        let changes = entries.into_iter().filter_map(|entry| prefix.change(entry, true)).collect();
        Ok(Contents { changes, keys_in_range: response.count.try_into().unwrap_or(0), next })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Pages through `keys` as etcd would. Gives the keys read, and the number that etcd walked.
    fn read(keys: &BTreeSet<Vec<u8>>, prefix: &Prefix, limit: usize) -> (Vec<Vec<u8>>, usize) {
        let (mut read, mut walked) = (Vec::new(), 0);
        let mut next = Some(Page { limit, ..Page::first(prefix, 1) });
        while let Some(page) = next {
            let (page, end) = (Page::decode(&page.encode()).unwrap(), page.end());
            let range = keys.range(page.from.clone()..).take_while(|key| end == [0] || **key < end);
            let range: Vec<_> = range.collect();
            walked += range.len();
            read.extend(range.iter().take(limit).map(|&key| key.clone()));
            next = match range.len() > limit {
                true => Some(page.after_full(range[0], range[limit - 1], PAGE_BYTES)),
                false => page.after_range(prefix),
            };
        }
        (read, walked)
    }

    #[test]
    fn pages_cover_the_prefix_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = |lengths| -> Vec<u8> {
            (0..random.usize(lengths)).map(|_| [0, 1, 254, 255][random.usize(..4)]).collect()
        };
        for round in 0..2000 {
            let keys: BTreeSet<_> = (0..100).map(|_| bytes(1..7)).collect();
            let prefix = Prefix(bytes(0..3).into());
            let expected = keys.iter().filter(|key| prefix.strip(key).is_some());
            assert_eq!(read(&keys, &prefix, 1 + round % 5).0, Vec::from_iter(expected.cloned()));
        }
    }

    #[test]
    fn etcd_walks_far_fewer_keys_than_with_open_ranges() {
        let keys = (0..100_000).map(|number| format!("p/user-{number:08}").into_bytes()).collect();
        let (_, walked) = read(&keys, &Prefix("p/".into()), 200);
        // Open ranges would walk each key 250 times.
        assert!(walked < 40 * keys.len(), "{walked}");
    }
}
