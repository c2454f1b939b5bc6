//! Look-ups that take no lock.

use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::Relaxed;

use pagealloc::{Backoff, Location, racy};

use crate::bucket::{Bucket, Control, Locked, Slot};
use crate::index::{Geometry, Index, Summary, home_among};
use crate::primitive::AtomicU64;
use crate::tags::Tag;

/// A read of one bucket without its lock: the versions that must not have changed when it ends.
#[derive(Clone, Copy, Debug)]
struct OptimisticRead<'a> {
    bucket: Bucket<'a>,
    control: Control,
    geometry: Geometry,
    current_geometry: &'a AtomicU64,
}

impl<'a> OptimisticRead<'a> {
    #[inline(always)]
    fn search(self, tag: Tag, is_key: &mut impl FnMut(Location) -> bool) -> Option<Candidate<'a>> {
        let mut slots = self.bucket.matching(tag);
        loop {
            let candidate = Candidate::new(self, slots.next()?);
            if is_key(candidate.location) {
                return Some(candidate);
            }
        }
    }

    /// The geometry is checked too, because a table's memory is reused and its sequences restart.
    #[inline]
    fn validate(&self) -> bool {
        self.bucket.is_unchanged(self.control)
            && self.current_geometry.load(Relaxed) == self.geometry.0
    }
}

/// A slot as a reader saw it. Whatever is read from its location means nothing until
/// [`is_current`](Self::is_current) has been checked afterwards.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    read: OptimisticRead<'a>,
    slot: Slot,
    location: Location,
}

impl<'a> Candidate<'a> {
    #[inline]
    fn new(read: OptimisticRead<'a>, slot: Slot) -> Self {
        Self { read, slot, location: read.bucket.location(slot) }
    }

    /// Where the slot pointed.
    #[inline(always)]
    pub fn location(&self) -> Location {
        self.location
    }

    /// Whether the slot has been unlocked and unchanged from the look-up until now.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.read.validate()
    }

    /// The slot's score, which is only a hint.
    #[inline(always)]
    pub fn score(&self) -> u8 {
        self.read.bucket.score(self.slot)
    }

    /// Sets the low six bits of `score` as the slot's. A change that races with another in the bucket
    /// may be lost.
    #[inline(always)]
    pub fn set_score(&self, score: u8) {
        self.read.bucket.set_score(self.slot, score);
    }
}

/// What one look at a hash's home bucket shows.
#[derive(Clone, Copy, Debug)]
pub enum Glance<'a> {
    /// The first slot that may be the hash's. If it is not, others still may.
    Maybe(Candidate<'a>),
    /// No entry has the hash.
    Absent,
    /// Only [`Index::find`] can tell.
    Unsure,
}

/// The score of a slot that was found without a lock. The slot may be another key's by now.
#[derive(Clone, Copy, Debug)]
pub struct ScoreCell<'a> {
    bucket: Bucket<'a>,
    slot: Slot,
}

impl ScoreCell<'_> {
    /// As [`Candidate::score`].
    #[inline(always)]
    pub fn get(self) -> u8 {
        self.bucket.score(self.slot)
    }

    /// As [`Candidate::set_score`].
    #[inline(always)]
    pub fn set(self, score: u8) {
        self.bucket.set_score(self.slot, score);
    }
}

impl<S: Summary> Index<S> {
    /// Finds the score and the location in the first slot that may be a hash's, for a short run of
    /// hashes. It waits for no lock and validates nothing, and during a resize it finds nothing.
    #[inline(always)]
    pub fn score_finder<'a>(&'a self) -> impl Fn(u64) -> Option<(ScoreCell<'a>, Location)> {
        let geometry = self.geometry();
        let buckets = if geometry.is_resizing() { &[] } else { self.buckets_of(geometry) };
        #[inline(always)]
        move |hash| {
            let bucket = Bucket(buckets.get(home_among(geometry.homes(), hash))?);
            let slot = bucket.matching(Tag::of(hash)).next()?;
            Some((ScoreCell { bucket, slot }, bucket.location(slot)))
        }
    }

    #[inline]
    fn begin_read<'a>(&'a self, bucket: Bucket<'a>, geometry: Geometry) -> OptimisticRead<'a> {
        OptimisticRead {
            bucket,
            control: bucket.control(),
            geometry,
            current_geometry: &self.geometry,
        }
    }

    /// A slot of a bucket that is about to be released unchanged.
    #[inline(always)]
    pub(crate) fn candidate_once_released<'a>(
        &'a self,
        locked: &Locked<'a>,
        geometry: Geometry,
        slot: Slot,
    ) -> Candidate<'a> {
        let (bucket, control) = (locked.bucket, locked.control_before());
        Candidate::new(
            OptimisticRead { bucket, control, geometry, current_geometry: &self.geometry },
            slot,
        )
    }

    /// The fast path of [`find`](Self::find), which settles most look-ups without a loop.
    #[inline(always)]
    pub fn glance(&self, hash: u64) -> Glance<'_> {
        let (route, tag) = (self.route(hash), Tag::of(hash));
        let Some(bucket) = route.table.get(route.home) else { return Glance::Unsure };
        let home = self.begin_read(bucket, route.geometry);
        if !home.control.is_ready() {
            return Glance::Unsure;
        }
        match bucket.matching(tag).next() {
            Some(slot) => Glance::Maybe(Candidate::new(home, slot)),
            None if !home.control.may_have_displaced(tag) && home.validate() => Glance::Absent,
            None => Glance::Unsure,
        }
    }

    /// The first slot that may be a hash's, here or else in `other`, and whether it is in `other`. Both
    /// buckets load at once, and no branch depends on which has the slot. `None` proves nothing.
    #[inline(always)]
    pub fn glance_with<'a>(&'a self, other: &'a Self, hash: u64) -> Option<(Candidate<'a>, bool)> {
        let (own, others, tag) = (self.route(hash), other.route(hash), Tag::of(hash));
        let (own_bucket, others_bucket) =
            (own.table.get(own.home)?, others.table.get(others.home)?);
        racy::prefetch(&others_bucket.0[0]);
        let is_other = own_bucket.matching(tag).is_empty();
        let index = select_unpredictable(is_other, other, self);
        let bucket = select_unpredictable(is_other, others_bucket, own_bucket);
        let geometry = select_unpredictable(is_other, others.geometry, own.geometry);
        let read = index.begin_read(bucket, geometry);
        let slot = bucket.matching(tag).next().filter(|_| read.control.is_ready())?;
        Some((Candidate::new(read, slot), is_other))
    }

    /// Finds the slot whose location satisfies `is_key`. `None` is final: the key was absent at
    /// some moment of the call. A candidate is not, so look again if it turns out not to be current.
    ///
    /// `is_key` may be shown locations that are stale or being written.
    #[inline]
    pub fn find<'a>(
        &'a self,
        hash: u64,
        mut is_key: impl FnMut(Location) -> bool,
    ) -> Option<Candidate<'a>> {
        let (tag, backoff) = (Tag::of(hash), Backoff::new());

        loop {
            let route = self.route(hash);
            let home = self.begin_read(route.table.bucket(route.home), route.geometry);
            if home.control.is_ready() {
                let mut found = home.search(tag, &mut is_key);
                if found.is_none() && home.control.may_have_displaced(tag) {
                    // A locked bucket is searched too: our key cannot change in it unless the home
                    // does, and a match there is retried.
                    found =
                        (route.table.after(route.home, home.control.reach())).find_map(|bucket| {
                            self.begin_read(bucket, route.geometry).search(tag, &mut is_key)
                        });
                }
                match found {
                    Some(candidate) if candidate.read.control.is_ready() => return found,
                    None if home.validate() => return None,
                    _ => {}
                }
            }
            backoff.snooze();
        }
    }
}
