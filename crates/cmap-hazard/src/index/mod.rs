//! From hashes to slots, by linear hashing: the table grows by splitting one bucket at a time.

mod bucket;
mod chain;
mod hints;
#[allow(unsafe_code)]
mod rows;
mod walk;

use std::sync::atomic::Ordering::{Acquire, Release};

use pagealloc::Backoff;

use self::bucket::{Link, Tag, Version, WIDTH};
pub use self::chain::Chain;
pub use self::hints::Hint;
use self::hints::{Hints, Window};
use self::rows::{Row, Rows};
pub use self::walk::Walk;
use crate::prefetch::Intent;
use crate::primitive::{AtomicU64, Mutex};
use crate::{KeyHash, Pin, Reader, Slab, Slot, prefetch};

/// The table starts to double when its buckets hold this many entries on average.
const LOAD: u32 = (WIDTH * 3 / 4) as u32;

/// How many homes there are, and the bits of a hash that choose among them.
#[derive(Clone, Copy)]
struct Geometry {
    homes: u32,
    mask: u32,
}

impl Geometry {
    fn new(homes: u32) -> Self {
        Self { homes, mask: homes.next_power_of_two() - 1 }
    }

    fn bits(self) -> u64 {
        u64::from(self.homes) << 32 | u64::from(self.mask)
    }

    #[inline(always)]
    fn home(self, hash: KeyHash) -> u32 {
        let home = hash.0 & self.mask;
        if home < self.homes {
            return home;
        }
        Self::unsplit(home, self.mask)
    }

    /// A branch costs less than a selection, since a table is seldom in the middle of doubling.
    #[cold]
    #[inline(always)]
    fn unsplit(home: u32, mask: u32) -> u32 {
        home & mask >> 1
    }

    /// The bits of a hash that all of one home's entries share.
    fn mask_of(self, home: u32) -> u32 {
        let half = self.mask >> 1;
        if home > half || home + half + 1 < self.homes { self.mask } else { half }
    }
}

/// The buckets that extend chains.
#[derive(Default)]
struct Links {
    made: u32,
    free: Vec<Link>,
}

/// The slots of a [`Slab`]'s live entries, by hash. Its memory is kept until it is dropped.
///
/// An entry is filled and removed only while its [`Chain`] is locked.
pub struct Index<K, V> {
    geometry: AtomicU64,
    homes: Rows<K, V>,
    extensions: Rows<K, V>,
    window: Window,
    links: Mutex<Links>,
    /// Held while splitting. It keeps the space in which a chain's slots are sorted.
    splitter: Mutex<Vec<(Slot, Hint)>>,
}

/// Proof that a key was absent, for as long as its chain stays as it was.
pub struct Absence<'a, K, V> {
    index: &'a Index<K, V>,
    home: Row<'a, K, V>,
    version: Version,
}

impl<'a, K, V> Absence<'a, K, V> {
    /// Whether the key is certain to be absent still.
    #[inline(always)]
    pub fn holds(&self) -> bool {
        self.home.is_still(self.version)
    }

    /// Locks the key's chain, unless that has changed.
    #[inline(always)]
    pub fn lock(&self) -> Option<Chain<'a, K, V>> {
        self.home.try_lock(self.version).then(|| Chain { index: self.index, home: self.home })
    }
}

impl<K, V> Index<K, V> {
    /// An index that need not grow until it has `entries` entries.
    pub fn new(entries: u32) -> Self {
        let geometry = Geometry::new(entries.div_ceil(LOAD).min(1 << 29).next_power_of_two());
        let homes = Rows::default();
        (0..=geometry.homes.ilog2()).for_each(|bit| _ = homes.get_or_make((1 << bit) - 1));
        Self {
            geometry: AtomicU64::new(geometry.bits()),
            homes,
            extensions: Rows::default(),
            window: Window::new(),
            links: Mutex::default(),
            splitter: Mutex::default(),
        }
    }

    #[inline(always)]
    fn geometry(&self) -> Geometry {
        // Pairs with the release in `split`.
        let bits = self.geometry.load(Acquire);
        Geometry { homes: (bits >> 32) as u32, mask: bits as u32 }
    }

    #[inline(always)]
    fn home(&self, number: u32) -> Row<'_, K, V> {
        self.homes.get(number).expect("a home is made before the geometry has it")
    }

    /// The bucket after another. A reader without the lock may be led astray, or to none.
    #[inline(always)]
    fn after(&self, bucket: Row<'_, K, V>) -> Option<Row<'_, K, V>> {
        self.extensions.get(bucket.next()?.get() - 1)
    }

    /// As [`find`](Self::find) for the commonest hit, of a hot entry by a thread, and otherwise `None`.
    ///
    /// Instructions that wait for one look-up's cache misses keep the processor from starting the next
    /// look-up's, so this has as few as it can. `is_key` may be shown a key with another hash.
    #[inline(always)]
    pub fn glance<'a>(
        &'a self,
        slab: &'a Slab<K, V>,
        hash: KeyHash,
        thread: usize,
        is_key: impl Fn(&K) -> bool,
    ) -> Option<Pin<'a, K, V>> {
        slab.try_guard(self.guess(hash)?, thread).filter(|pin| is_key(&pin.entry().0))
    }

    /// Pins the entry with this hash for whose key `is_key` holds. No lock is held while that runs.
    ///
    /// # Errors
    ///
    /// If there is none.
    #[inline(always)]
    pub fn find<'a>(
        &'a self,
        slab: &'a Slab<K, V>,
        hash: KeyHash,
        reader: Reader,
        is_key: impl Fn(&K) -> bool,
    ) -> Result<Pin<'a, K, V>, Absence<'a, K, V>> {
        let geometry = self.geometry();
        let home = self.home(geometry.home(hash));
        let intent = if reader == Reader::Rare { Intent::Write } else { Intent::Read };
        home.prefetch_hints();
        let absence = Absence { index: self, home, version: home.version() };
        if let Some(position) = home.matching(Tag::of(hash)).next() {
            self.follow(home, position, intent);
            if let Some(pin) = slab.try_pin(home.slot(position), hash, reader)
                && is_key(&pin.entry().0)
            {
                return Ok(pin);
            }
        } else if home.next().is_none()
            && absence.holds()
            && self.geometry().homes == geometry.homes
        {
            return Err(absence);
        }
        self.search(slab, hash, reader, is_key)
    }

    /// A hit needs no check, since an entry is live only while it is in the index. A miss stands if the
    /// chain has not changed meanwhile, and was the hash's chain.
    #[inline(never)]
    fn search<'a>(
        &'a self,
        slab: &'a Slab<K, V>,
        hash: KeyHash,
        reader: Reader,
        is_key: impl Fn(&K) -> bool,
    ) -> Result<Pin<'a, K, V>, Absence<'a, K, V>> {
        let backoff = Backoff::new();
        loop {
            let number = self.geometry().home(hash);
            let home = self.home(number);
            let absence = Absence { index: self, home, version: home.version() };
            let mut next = Some(home);
            while let Some(bucket) = next {
                for position in bucket.matching(Tag::of(hash)) {
                    self.follow(bucket, position, Intent::Read);
                    if let Some(pin) = slab.pin(bucket.slot(position), hash, reader)
                        && is_key(&pin.entry().0)
                    {
                        return Ok(pin);
                    }
                }
                next = self.after(bucket).filter(|_| absence.holds());
            }
            if absence.holds() && self.geometry().home(hash) == number {
                return Err(absence);
            }
            backoff.snooze();
        }
    }

    /// Locks the chain in which a hash belongs.
    #[inline(always)]
    pub fn lock(&self, hash: KeyHash) -> Chain<'_, K, V> {
        loop {
            let number = self.geometry().home(hash);
            let chain = self.lock_home(number);
            if self.geometry().home(hash) == number {
                return chain;
            }
        }
    }

    /// As [`lock`](Self::lock), unless that would wait.
    #[inline(always)]
    pub fn try_lock(&self, hash: KeyHash) -> Option<Chain<'_, K, V>> {
        let geometry = self.geometry();
        let home = self.home(geometry.home(hash));
        Absence { index: self, home, version: home.version() }
            .lock()
            .filter(|_| self.geometry().homes == geometry.homes)
    }

    #[inline(always)]
    fn lock_home(&self, number: u32) -> Chain<'_, K, V> {
        let (home, backoff) = (self.home(number), Backoff::new());
        while !home.try_lock(home.version()) {
            backoff.snooze();
        }
        Chain { index: self, home }
    }

    /// Starts to load a hash's home.
    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        let home = self.home(self.geometry().home(hash));
        prefetch::line(home.bucket());
        home.prefetch_hints();
    }

    /// What lets look-ups of an entry start early to load the memory that its key and value own.
    #[inline(always)]
    pub fn hint(&self, hash: KeyHash, entry: &mut (K, V)) -> Hint {
        self.window.hint(hash, entry)
    }

    /// Changes the hint of an entry that was replaced in its slot. This takes no lock.
    #[inline(always)]
    pub fn set_hint(&self, hash: KeyHash, slot: Slot, hint: Hint) {
        if Hints::<K, V>::ARE_KEPT
            && let Some(home) = self.homes.get(self.geometry().home(hash))
            && let Some(position) = home.matching(Tag::of(hash)).find(|&at| home.slot(at) == slot)
        {
            home.set_hint(position, hint);
        }
    }

    #[inline(always)]
    fn follow(&self, row: Row<'_, K, V>, position: usize, intent: Intent) {
        row.hints().into_iter().for_each(|hints| hints.follow(position, &self.window, intent));
    }

    /// The slot that a look-up would try first. What its entry points to starts to load.
    #[inline(always)]
    pub fn guess(&self, hash: KeyHash) -> Option<Slot> {
        let home = self.homes.get(self.geometry().home(hash))?;
        home.prefetch_hints();
        let position = home.guess(Tag::of(hash))?;
        self.follow(home, position, Intent::Read);
        Some(home.slot(position))
    }

    /// Splits up to `most` buckets, if the slab has outgrown the table. Call it with the number of slots
    /// that were just reserved, holding no chain. A doubling then ends before the entries grow by an eighth.
    pub fn grow(&self, slab: &Slab<K, V>, most: u32) {
        let is_due = |Geometry { homes, mask }| homes <= mask || slab.extent() / LOAD > homes;
        if is_due(self.geometry())
            && let Ok(mut moved) = self.splitter.try_lock()
        {
            for _ in (0..most).take_while(|_| is_due(self.geometry())) {
                self.split(slab, &mut moved);
            }
        }
    }

    fn split(&self, slab: &Slab<K, V>, moved: &mut Vec<(Slot, Hint)>) {
        let younger = self.geometry().homes;
        let grown = Geometry::new(younger + 1);
        let older = younger & grown.mask >> 1;
        self.homes.get_or_make(younger);
        self.prefetch_entries(slab, older + 2);
        let chains = [self.lock_home(older), self.lock_home(younger)];
        chains[0].drain(|slot, hint| moved.push((slot, hint)));
        for (slot, hint) in moved.drain(..).rev() {
            let hash = slab.hash(slot);
            chains[usize::from(grown.home(hash) == younger)].insert(hash, slot, hint);
        }
        // Pairs with the acquire in `geometry`. Whoever sees either chain unlocked again sees this too.
        self.geometry.store(grown.bits(), Release);
    }

    #[inline]
    fn prefetch_entries(&self, slab: &Slab<K, V>, home: u32) {
        self.slots_at(home).for_each(|slot| slab.prefetch(slot));
    }

    /// Some of a home's slots, or stale ones.
    #[inline(always)]
    fn slots_at(&self, home: u32) -> impl Iterator<Item = Slot> {
        self.homes.get(home).into_iter().flat_map(|row| row.bucket().slots())
    }
}
