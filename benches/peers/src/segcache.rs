//! segcache: Pelikan's segment store, the one peer that also keeps bytes in its own memory.

use std::time::Duration;

use segcache::{Policy, Segcache, Value};

use crate::{Driver, Room, Setup, Subject, Types, boxed, touch};

const ITEM_HEADER: usize = 12;
const INDEX_SLOT: usize = 8;
const LONGEST_KEY: usize = 255;
/// Enough segments that the open and spare ones are a small share of the heap.
const SEGMENTS: usize = 256;
const FEWEST_SEGMENTS: usize = 8;
const USUAL_SEGMENT: usize = 1 << 20;
/// Its offsets have 20 bits, in units of eight bytes.
const LARGEST_SEGMENT: usize = 8 << 20;

pub(crate) fn build(setup: &Setup) -> Option<Box<dyn Driver>> {
    if setup.types != Types::Bytes
        || setup.loads()
        || setup.listens
        || setup.key_bytes > LONGEST_KEY
    {
        return None;
    }
    let item =
        |value_bytes: usize| (ITEM_HEADER + setup.key_bytes + value_bytes + 1).next_multiple_of(8);
    let usual = item(setup.value_bytes);
    // A fuller table than this refuses inserts.
    let slots = |entries: usize| (entries + entries / 4).next_power_of_two().max(128);
    let (slots, heap) = match setup.room {
        Room::Entries(entries) => (slots(entries), entries * usual),
        Room::Bytes { capacity, .. } => {
            let slots = slots(capacity / (usual + 2 * INDEX_SLOT));
            (slots, capacity.saturating_sub(slots * INDEX_SLOT))
        }
    };
    // An item must fit in a segment, but a rare giant is better refused than made the measure.
    let largest = item(setup.largest_value).min(heap / FEWEST_SEGMENTS / 2);
    let segment =
        (heap / SEGMENTS).min(USUAL_SEGMENT).max(largest).max(usual).next_multiple_of(usual);
    if heap / segment < FEWEST_SEGMENTS || segment > LARGEST_SEGMENT {
        return None;
    }
    // Dropping the oldest segment is its fastest policy; merging, Pelikan's default, hits more. With
    // one time to live `RandomFifo` is `Fifo` without the sort, which panics beside another writer.
    let policy = if setup.timed {
        Policy::RandomFifo
    } else {
        Policy::Merge { max: 8, merge: 4, compact: 2 }
    };
    let cache = Segcache::builder()
        .hash_power(slots.ilog2() as u8)
        .heap_size(heap / segment * segment)
        .segment_size(segment.try_into().ok()?)
        .eviction(policy)
        .build()
        .expect("the heap is a whole number of aligned segments");
    Some(boxed(Segments { cache, time_to_live: setup.time_to_live.unwrap_or(Duration::ZERO) }))
}

struct Segments {
    cache: Segcache,
    /// Zero means for ever.
    time_to_live: Duration,
}

impl Subject for Segments {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<u64> {
        self.cache.get(key).map(|item| match item.value() {
            Value::Bytes(bytes) => touch(bytes),
            Value::U64(word) => word,
        })
    }

    #[inline]
    fn write(&self, key: &[u8], value: &[u8]) {
        let _ = self.cache.insert(key, value, None, self.time_to_live);
    }

    #[inline]
    fn remove(&self, key: &[u8]) {
        self.cache.delete(key);
    }

    fn entries(&self) -> Option<usize> {
        None
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.cache.get_no_freq_incr(key).is_some()
    }
}
