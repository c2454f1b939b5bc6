//! The two tables, and which of them a hash belongs to.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crossbeam_utils::CachePadded;
use pagealloc::{Budget, Error, NoRoom, Words, cold_path, racy};
use topology::NodeId;

use crate::bucket::{BUCKET_WORDS, Bucket};
use crate::primitive::{AtomicU64, AtomicUsize, Mutex, fence};
use crate::resize::Resizer;

/// Two words for each home bucket, which say cheaply that a hash is absent.
///
/// The index calls `add` and `remove` with the home locked, and rebuilds the words when it resizes.
/// Zero is the empty summary.
pub trait Summary {
    /// Records a hash.
    fn add(words: &[AtomicU64; 2], hash: u64);
    /// Forgets a hash that was added.
    fn remove(words: &[AtomicU64; 2], hash: u64);
    /// False only if the hash is absent. It runs beside writers.
    fn may_contain(words: &[AtomicU64; 2], hash: u64) -> bool;
}

/// No summary: every hash may be present.
impl Summary for () {
    fn add(_: &[AtomicU64; 2], _: u64) {}
    fn remove(_: &[AtomicU64; 2], _: u64) {}
    fn may_contain(_: &[AtomicU64; 2], _: u64) -> bool {
        true
    }
}

/// Which table is current and how large it is, in one word that readers check twice.
///
/// ```text
///  63       32 31      9    8        7
/// |   homes   |  epoch  | side | resizing |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry(pub u64);

impl Geometry {
    const RESIZING: u64 = 1 << 7;

    #[inline]
    pub fn homes(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline]
    pub fn is_resizing(self) -> bool {
        self.0 & Self::RESIZING != 0
    }

    #[inline]
    pub fn side(self) -> usize {
        (self.0 >> 8) as usize % 2
    }

    #[inline]
    pub fn other_side(self) -> usize {
        Self(!self.0).side()
    }

    /// The next state. Counting up starts a resize, then ends it on the other side, and so on.
    pub fn next(self, homes: usize) -> Self {
        Self((homes as u64) << 32 | u64::from((self.0 as u32).wrapping_add(Self::RESIZING as u32)))
    }
}

/// The home of a hash among `homes` buckets. It keeps the order of the hashes' high halves.
#[inline]
pub(crate) fn home_among(homes: usize, hash: u64) -> usize {
    (((hash >> 32) * homes as u64) >> 32) as usize
}

/// One of the index's two tables. Its size, 256, is the value of the geometry's side bit, so
/// masking the geometry gives the table's offset.
#[derive(Debug)]
#[repr(align(256))]
pub(crate) struct Table {
    pub buckets: Words,
    pub summaries: Option<Words>,
    /// Writers may fill buckets before this one: the homes, and a tail for their overflow.
    pub usable: AtomicUsize,
}

impl Table {
    #[inline(always)]
    pub fn get(&self, position: usize) -> Option<Bucket<'_>> {
        self.buckets.reserved().as_chunks().0.get(position).map(Bucket)
    }

    #[inline]
    pub fn bucket(&self, position: usize) -> Bucket<'_> {
        self.get(position).expect("homes are within the reservation")
    }

    #[inline(always)]
    pub fn summary(&self, home: usize) -> Option<&[AtomicU64; 2]> {
        self.summaries.as_ref().map(|words| &words.reserved().as_chunks().0[home])
    }

    #[inline(always)]
    pub fn position(&self, bucket: Bucket) -> usize {
        (bucket.0.as_ptr().addr() - self.buckets.reserved().as_ptr().addr()) / size_of_val(bucket.0)
    }

    /// The live buckets after `home`, up to `reach` of them.
    #[inline(always)]
    pub fn after(&self, home: usize, reach: usize) -> impl Iterator<Item = Bucket<'_>> {
        (0..reach).map_while(move |passed| {
            self.get(home + passed + 1).filter(|bucket| bucket.control().is_live())
        })
    }
}

/// A hash's home under one geometry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route<'a> {
    pub geometry: Geometry,
    pub table: &'a Table,
    pub home: usize,
    pub homes: usize,
}

/// A concurrent multimap from 64-bit hashes to [`Location`](crate::Location)s, each with a score
/// of six bits. Callers keep the keys, and say which location holds the one that they mean.
///
/// Hashes must be well mixed in their high half and their low byte. Poor ones are slow, not wrong.
pub struct Index<S = ()> {
    pub(crate) geometry: AtomicU64,
    pub(crate) tables: [Table; 2],
    pub(crate) max_homes: usize,
    /// While resizing: the new table's homes in the high half, and the old homes moved in the low.
    pub(crate) progress: CachePadded<AtomicU64>,
    pub(crate) resizer: Mutex<Resizer>,
    summary: PhantomData<fn() -> S>,
}

impl<S: Summary> Index<S> {
    /// An empty index of one OS page, with address space to grow to `max_entries`. It keeps
    /// summaries only if `summarised`.
    pub fn new(
        max_entries: usize,
        summarised: bool,
        budget: &Arc<Budget>,
        node: Option<NodeId>,
    ) -> Result<Self, Error> {
        let max_homes = Self::homes_for(max_entries.min(u32::MAX as usize));
        let table = || {
            // With one hash for all keys, the tail can be as long as the homes.
            let buckets = Words::reserve(3 * max_homes * BUCKET_WORDS, budget, node)?;
            let summaries = summarised.then(|| Words::reserve(2 * max_homes, budget, node));
            Ok::<_, Error>(Table {
                buckets,
                summaries: summaries.transpose()?,
                usable: AtomicUsize::new(0),
            })
        };
        let homes = Self::homes_for(0);
        let index = Self {
            geometry: AtomicU64::new((homes as u64) << 32),
            tables: [table()?, table()?],
            max_homes,
            progress: AtomicU64::new(0).into(),
            resizer: Mutex::default(),
            summary: PhantomData,
        };
        index.tables[0].commit(homes, homes, homes)?;
        index.tables[0].usable.store(homes, Relaxed);
        Ok(index)
    }

    /// The number of home buckets, of ten slots each, before any resize in progress.
    #[inline]
    pub fn homes(&self) -> usize {
        self.geometry().homes()
    }

    /// Whether a resize is in progress.
    #[inline]
    pub fn is_resizing(&self) -> bool {
        self.geometry().is_resizing()
    }

    /// The memory of the buckets, and of the summaries.
    pub fn bytes(&self) -> (usize, usize) {
        let summaries = self.tables.iter().flat_map(|table| &table.summaries);
        (
            self.tables.iter().map(|table| table.buckets.charged()).sum(),
            summaries.map(Words::charged).sum(),
        )
    }

    /// Pairs with the release of the resizer's stores to the geometry.
    #[inline]
    pub(crate) fn geometry(&self) -> Geometry {
        Geometry(self.geometry.load(Acquire))
    }

    #[inline(always)]
    pub(crate) fn route(&self, hash: u64) -> Route<'_> {
        let geometry = self.geometry();
        let (mut table, mut homes) = (&self.tables[geometry.side()], geometry.homes());
        if geometry.is_resizing() {
            cold_path();
            // Pairs with the release in `move_homes`, after which the moved homes are in place.
            let progress = self.progress.load(Acquire);
            if home_among(homes, hash) < progress as u32 as usize {
                (table, homes) = (&self.tables[geometry.other_side()], (progress >> 32) as usize);
            }
        }
        Route { geometry, table, home: home_among(homes, hash), homes }
    }

    /// Starts to load a hash's home bucket.
    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        let route = self.route(hash);
        route.table.get(route.home).into_iter().for_each(|bucket| racy::prefetch(&bucket.0[0]));
    }

    /// Starts to load a hash's home bucket in order to lock it.
    #[inline(always)]
    pub fn prefetch_for_write(&self, hash: u64) {
        let route = self.route(hash);
        route
            .table
            .get(route.home)
            .into_iter()
            .for_each(|bucket| racy::prefetch_for_write(&bucket.0[0]));
    }

    /// A cheaper [`prefetch_for_write`](Self::prefetch_for_write) for many hashes in a row. During a
    /// resize it may load the wrong buckets.
    #[inline(always)]
    pub fn prefetcher(&self) -> impl Fn(u64) {
        let geometry = self.geometry();
        let buckets = self.buckets_of(geometry);
        move |hash| {
            if let Some([first, ..]) = buckets.get(home_among(geometry.homes(), hash)) {
                racy::prefetch_for_write(first);
            }
        }
    }

    /// The whole address space of the table that is in use, or that is being moved from.
    #[inline(always)]
    pub(crate) fn buckets_of(&self, geometry: Geometry) -> &[[AtomicU64; BUCKET_WORDS]] {
        self.tables[geometry.side()].buckets.reserved().as_chunks().0
    }

    /// Asks the summaries. False only if no entry has this hash.
    #[inline]
    pub fn may_contain(&self, hash: u64) -> bool {
        let route = self.route(hash);
        if route.table.summary(route.home).is_none_or(|words| S::may_contain(words, hash)) {
            return true;
        }
        // A summary that a resize has left behind is zeroed only after the route changed.
        fence(Acquire);
        let again = self.route(hash);
        again.geometry != route.geometry || !std::ptr::eq(again.table, route.table)
    }
}

impl<S> fmt::Debug for Index<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index")
            .field("homes", &Geometry(self.geometry.load(Relaxed)).homes())
            .finish_non_exhaustive()
    }
}

impl Table {
    /// Makes the first `buckets` buckets live, in a table that will have `homes` homes of which the
    /// first `summarised` are needed now. The caller is the only resizer.
    pub fn commit(&self, buckets: usize, summarised: usize, homes: usize) -> Result<(), NoRoom> {
        if let Some(summaries) = &self.summaries {
            summaries.grow_toward(2 * summarised, 2 * homes)?;
        }
        let live = self.live();
        self.buckets.grow_toward(buckets * BUCKET_WORDS, homes * BUCKET_WORDS)?;
        (live..buckets).for_each(|position| self.bucket(position).make_live());
        Ok(())
    }

    /// The end of the buckets that were made live.
    pub fn live(&self) -> usize {
        self.buckets.as_slice().len() / BUCKET_WORDS
    }
}
