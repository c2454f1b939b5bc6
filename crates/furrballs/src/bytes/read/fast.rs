//! The fast read, of a local entry in the first slot that matches. All else falls back to the general one.
//!
//! The fast read is inlined whole, and each instruction counts: only if a read is short can the
//! processor overlap its two cache misses with those of the next. The calls that are out of line take
//! the key in parts, so that the key stays in registers. Those that run a user's closure are not marked
//! cold, which would have the closure compiled for size.

use std::sync::atomic::Ordering::Relaxed;

use cmap_seqlock::{Candidate, Glance};
use pagealloc::{cold_path, racy};

use crate::Value;
use crate::bytes::Reader;
use crate::bytes::layout::{EMPTY_BUFFER, EntryRef, Key, Namespace, SmallEntry, Validate};
use crate::bytes::pages::PinnedValue;
use crate::core::counters::Counter;

/// Why the fast read fell back. Its tag is word-sized because a one-byte error makes the compiler copy
/// `Result<Value, _>` in unaligned pieces.
#[repr(usize)]
enum Fallback<'a> {
    Absent,
    /// The slot's entry has the key and a large value, or had when it was read.
    ZeroCopy(Candidate<'a>),
    Extent,
    Unsure,
}

impl<'a> Reader<'a> {
    /// Calls `read` on a key's value.
    #[inline(always)]
    pub fn get_with<R>(self, key: Key, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        if self.needs_checked_read(&key) {
            cold_path();
            return self.lend_checked(key.bytes, key.hash, key.namespace, read);
        }
        self.lend::<false, _>(key, read)
    }

    /// As [`get_with`](Self::get_with), copying straight into the result.
    #[inline(always)]
    pub fn get(self, key: Key) -> Option<Value> {
        if self.needs_checked_read(&key) {
            return self.copy_checked(key.bytes, key.hash, key.namespace);
        }
        self.copy::<false>(key)
    }

    /// A hit on a value of `len` bytes, a constant up to 8. The value stays in a register, and no line
    /// beyond its entry is loaded. `None` counts as nothing, and calls for [`get_with`](Self::get_with).
    #[inline(always)]
    pub fn get_word(self, key: Key, len: usize) -> Option<[u8; 8]> {
        if self.needs_checked_read(&key) {
            return None;
        }
        let (word, slot) = self.try_read::<false, _>(&key, |entry| entry.load_word(len)).ok()?;
        self.count_hit::<false>(&slot, key.hash);
        Some(word)
    }

    /// Whether a key has a live entry. This is not an access.
    #[inline(always)]
    pub fn contains(self, key: Key) -> bool {
        match self.try_read::<false, _>(&key, |_| Some(())) {
            Ok(_) => true,
            Err(Fallback::Absent) => false,
            Err(_) => self.contains_slow(key.bytes, key.hash, key.namespace),
        }
    }

    #[cold]
    #[inline(never)]
    fn contains_slow(self, bytes: &[u8], hash: u64, namespace: Namespace) -> bool {
        let key = Key { bytes, hash, namespace };
        self.try_read::<true, _>(&key, |_| Some(())).is_ok() || self.expiration(key).is_some()
    }

    /// Whether one look shows that no entry has this hash. False proves nothing.
    #[inline(always)]
    pub(super) fn is_surely_absent(self, hash: u64) -> bool {
        self.nodes().numa.is_none() && matches!(self.home.index.glance(hash), Glance::Absent)
    }

    /// Whether to read out of line, which leaves the inlined read with no call to make.
    #[inline(always)]
    pub(super) fn needs_checked_read(self, key: &Key) -> bool {
        key.bytes.len() >= racy::LONG || self.store.checked_reads.load(Relaxed)
    }

    #[inline(never)]
    fn lend_checked<R>(
        self,
        bytes: &[u8],
        hash: u64,
        namespace: Namespace,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        self.lend::<true, _>(Key { bytes, hash, namespace }, read)
    }

    #[inline(always)]
    fn lend<const CHECKED: bool, R>(self, key: Key, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let buffer = &mut { EMPTY_BUFFER };
        match self.try_read::<CHECKED, _>(
            &key,
            #[inline(always)]
            move |entry| entry.load_value(buffer),
        ) {
            Ok((bytes, slot)) => {
                self.count_hit::<CHECKED>(&slot, key.hash);
                Some(read(bytes))
            }
            Err(Fallback::Absent) => self.count_miss(),
            Err(Fallback::ZeroCopy(slot)) => {
                cold_path();
                self.lend_pinned(Some(slot), (key.bytes, key.hash, key.namespace), read)
            }
            Err(Fallback::Extent) => {
                cold_path();
                self.lend_pinned(None, (key.bytes, key.hash, key.namespace), read)
            }
            Err(Fallback::Unsure) => {
                cold_path();
                self.lend_slow(key.bytes, key.hash, key.namespace, read)
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn copy_checked(self, bytes: &[u8], hash: u64, namespace: Namespace) -> Option<Value> {
        self.copy::<true>(Key { bytes, hash, namespace })
    }

    #[inline(always)]
    fn copy<const CHECKED: bool>(self, key: Key) -> Option<Value> {
        match self.try_read::<CHECKED, _>(
            &key,
            #[inline(always)]
            |entry| entry.value(),
        ) {
            Ok((value, slot)) => {
                self.count_hit::<CHECKED>(&slot, key.hash);
                Some(value)
            }
            Err(Fallback::Absent) => self.count_miss(),
            Err(Fallback::ZeroCopy(slot)) => {
                cold_path();
                self.get_large(Some(slot), (key.bytes, key.hash, key.namespace))
            }
            Err(Fallback::Extent) => {
                cold_path();
                self.get_large(None, (key.bytes, key.hash, key.namespace))
            }
            Err(Fallback::Unsure) => self.get_slow(key.bytes, key.hash, key.namespace),
        }
    }

    /// What `copy` takes from the key's entry, validated. `copy` gives `None` for a value that is too
    /// large to copy. Only a `CHECKED` read allows for deadlines.
    #[inline(always)]
    fn try_read<const CHECKED: bool, T>(
        self,
        key: &Key,
        copy: impl FnOnce(SmallEntry) -> Option<T>,
    ) -> Result<(T, Candidate<'a>), Fallback<'a>> {
        let slot = match self.home.index.glance(key.hash) {
            Glance::Maybe(slot) => slot,
            Glance::Absent if self.nodes().numa.is_none() => return Err(Fallback::Absent),
            _ => return Err(Fallback::Unsure),
        };
        let window = self.home.pool.window(slot.location()).ok_or(Fallback::Extent)?;
        let (is_live, mut is_large) =
            (|| EntryRef::at(window).is_live(self.entries().clock()), false);
        let needs_extension =
            || self.entries().core.expiry.extension(&EntryRef::at(window).expiration()).is_some();
        // Branching on the header, not indexing by it, lets the value's load start before it arrives.
        let copied = slot.read(
            #[inline(always)]
            || {
                if let Some(entry) = SmallEntry::match_key::<0>(window, key) {
                    let copied = copy(entry);
                    is_large = copied.is_none();
                    copied
                } else if !CHECKED {
                    None
                } else if let Some(entry) = SmallEntry::match_key::<1>(window, key) {
                    copy(entry).filter(|_| is_live())
                } else {
                    let entry = SmallEntry::match_key::<2>(window, key)
                        .or_else(|| SmallEntry::match_key::<3>(window, key));
                    copy(entry?).filter(|_| is_live() && !needs_extension())
                }
            },
        );
        match copied {
            Some(copied) => Ok((copied, slot)),
            None if is_large => Err(Fallback::ZeroCopy(slot)),
            None => Err(Fallback::Unsure),
        }
    }

    /// Only a `CHECKED` read allows for the list policies.
    #[inline(always)]
    fn count_hit<const CHECKED: bool>(self, slot: &Candidate, hash: u64) {
        match CHECKED {
            true => self.nodes().record_hit::<false>(slot, hash),
            false => self.nodes().record_hit::<true>(slot, hash),
        }
        self.home.counters.add(Counter::LocalHits, 1);
    }

    #[inline(always)]
    fn count_miss<R>(self) -> Option<R> {
        self.home.counters.add(Counter::Misses, 1);
        None
    }

    /// A key's plain local entry, unvalidated. `matched` is its slot, if the key has been compared there.
    #[inline(always)]
    fn find_large(
        self,
        matched: Option<Candidate<'a>>,
        key: &Key,
    ) -> Option<(EntryRef<'a>, Candidate<'a>)> {
        let glance = || self.home.index.glance(key.hash);
        let Glance::Maybe(slot) = matched.map_or_else(glance, Glance::Maybe) else { return None };
        let entry = self.home.entry_at(slot.location());
        (entry.header.is_plain() && (matched.is_some() || entry.has_key(key)))
            .then_some((entry, slot))
    }

    /// Lends a large local value in place.
    #[inline(never)]
    fn lend_pinned<R>(
        self,
        matched: Option<Candidate<'a>>,
        (bytes, hash, namespace): (&[u8], u64, Namespace),
        read: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        if let Some((entry, slot)) = self.find_large(matched, &Key { bytes, hash, namespace })
            && let Some(pin) = self.pin(self.home.owner, slot.location(), &entry)
            && let Some(value) = PinnedValue::new(&entry, pin, &slot)
        {
            self.count_hit::<true>(&slot, hash);
            return Some(read(value.bytes()));
        }
        self.lend_slow(bytes, hash, namespace, read)
    }

    #[inline(never)]
    pub(super) fn lend_slow<R>(
        self,
        bytes: &[u8],
        hash: u64,
        namespace: Namespace,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        // A value that cannot be copied is a miss.
        self.fetch(&Key { bytes, hash, namespace }, true, |bytes, _| read(bytes)).ok()?
    }

    /// Shares a large local value, or copies one that is too short for that.
    #[inline(never)]
    fn get_large(
        self,
        matched: Option<Candidate<'a>>,
        key @ (bytes, hash, namespace): (&[u8], u64, Namespace),
    ) -> Option<Value> {
        if let Some((entry, slot)) = self.find_large(matched, &Key { bytes, hash, namespace }) {
            if !entry.header.is_shareable() {
                return self.lend_pinned(Some(slot), key, |bytes| Value::try_copy(bytes).ok())?;
            }
            let placed = (self.home.owner, slot.location(), &entry);
            if let Some(share) = self.pages().share(placed, &slot) {
                self.count_hit::<true>(&slot, hash);
                return Some(Value::shared(share));
            }
        }
        self.get_slow(bytes, hash, namespace)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn get_slow(self, bytes: &[u8], hash: u64, namespace: Namespace) -> Option<Value> {
        Some(self.find(&Key { bytes, hash, namespace }, true).ok()??.0)
    }
}
