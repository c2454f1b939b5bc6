//! Going through the entries in the order of their hashes.

use std::ops::Range;

use crate::bucket::{Bucket, Locked};
use crate::index::{Index, Summary, home_among};
use crate::tags::Tag;
use crate::{Candidate, Records};

/// How many buckets ahead a visit starts to load records.
const LEAD: usize = 4;

impl<S: Summary> Index<S> {
    /// Shows `visit` the slot and hash of every entry whose hash has its high half in `range`, once,
    /// with its bucket locked. The slot is current from when that is unlocked until its next write.
    #[inline]
    pub fn visit<'a>(
        &'a self,
        mut range: Range<u64>,
        records: &impl Records,
        mut visit: impl FnMut(Candidate<'a>, u64),
    ) {
        let end_of = |home: usize, homes: usize| ((home as u64 + 1) << 32).div_ceil(homes as u64);
        range.end = range.end.min(1 << 32);
        while !range.is_empty() {
            let hash = range.start << 32;
            let (route, home, _) = self.wait_for_home(hash);
            let mut end = range.end.min(end_of(route.home, route.homes));
            if route.geometry.is_resizing() {
                // A new home can straddle the cursor, and so be only partly filled.
                let old_homes = route.geometry.homes();
                end = end.min(end_of(home_among(old_homes, hash), old_homes));
            }
            if let Some(ahead) = route.table.get(route.home + LEAD) {
                let slots = ahead.matching(Tag::EMPTY).others();
                slots.for_each(|slot| records.prefetch(ahead.location(slot)));
            }
            let mut show = |locked: &Locked<'a>| {
                for slot in locked.occupied() {
                    let hash = records.hash(locked.bucket.location(slot));
                    if (range.start..end).contains(&(hash >> 32)) {
                        visit(self.candidate_once_released(locked, route.geometry, slot), hash);
                    }
                }
            };
            show(&home);
            for locked in
                route.table.after(route.home, home.control().reach()).filter_map(Bucket::lock)
            {
                show(&locked);
                locked.release_unchanged();
            }
            home.release_unchanged();
            range.start = end;
        }
    }
}
