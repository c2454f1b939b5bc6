//! How an entry lies in a page.
//!
//! ```text
//! | header | deadline? | end of time to live? | renewal? | key, padded | shares? | value, padded |
//!
//! header:  63    48      47       46      34 33   22 21   20    19     18     17   16      0
//!         | length | overwritten | capacity | votes | times | mirror | huge | dead | key len |
//! ```
//!
//! Keys and values are padded to whole words. A value of 4 KiB or more follows a count of its shares,
//! which `length` and `capacity` include. `capacity` is the words allocated for the value. A value may be overwritten in place, within that
//! capacity, while its bucket is locked and no one has borrowed it. A *huge* value is never written
//! again, and the three fields together hold its length less 32 KiB. Keys and capacities never change, so a
//! sweep can walk a page without locks.
//!
//! On several nodes, `overwritten` is set for good before the first write in place. Until then a
//! directed read needs no sequence, since the header alone shows that nothing has changed.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gravity::Votes;
use pagealloc::{Shareable, WORD, racy};

use super::{Hasher, Header, Hole, Key};
use crate::Value;
use crate::core::clock::{Clock, Time};
use crate::core::expiry::{Expiration, Renewal};
use crate::primitive::{AtomicU64, fence};
use crate::value::MIN_SHARED;

pub const MAX_KEY: usize = 64 << 10;
pub const MAX_ENTRY: usize = 1 << 30;
/// The longest value that is copied to readers rather than lent.
pub const MAX_SMALL: usize = 1024;
/// The longest stored length that is not huge.
pub const MAX_OVERWRITABLE: usize = 32 << 10;
/// The longest key that the fast paths handle.
pub const MAX_SMALL_KEY: usize = 1024;

/// Enough words for any [`SmallEntry`](super::SmallEntry).
pub type Window = [AtomicU64; 4 + (MAX_SMALL_KEY + MAX_SMALL) / WORD];
/// Room on the stack for a small value.
pub type Buffer = [MaybeUninit<u64>; MAX_SMALL / WORD];
pub const EMPTY_BUFFER: Buffer = [MaybeUninit::uninit(); MAX_SMALL / WORD];

/// The length of a value with its count of shares, if it has one.
#[inline(always)]
pub(super) fn stored_len(value_len: usize) -> usize {
    if value_len >= MIN_SHARED { value_len + WORD } else { value_len }
}

/// An entry that is to be written.
pub struct NewEntry<'a> {
    pub key: Key<'a>,
    pub value: &'a [u8],
    pub expiration: Expiration,
    pub header: Header,
    /// As the header says, but in a form that the compiler can see through.
    pub bytes: usize,
}

impl<'a> NewEntry<'a> {
    /// The lengths are within the limits.
    #[inline(always)]
    pub fn new(key: Key<'a>, value: &'a [u8], expiration: Expiration) -> Self {
        let words = 1
            + expiration.words()
            + racy::words_for(key.bytes.len())
            + racy::words_for(stored_len(value.len()));
        Self {
            key,
            value,
            expiration,
            header: Header::new(&key, value.len(), &expiration),
            bytes: words * WORD,
        }
    }
}

/// A view of the entry at some location. Unless its bucket is locked or its page is being swept,
/// it may be anything at all until validated, so the calls that readers use check their bounds.
#[derive(Clone, Copy, Debug)]
pub struct EntryRef<'a> {
    pub header: Header,
    words: &'a [AtomicU64],
}

impl<'a> EntryRef<'a> {
    #[inline(always)]
    pub fn at(words: &'a [AtomicU64]) -> Self {
        // Pairs with the release in `mark_dead`: whoever sees the mark may free the page.
        Self {
            header: Header(words.first().map_or(Header::DEAD, |word| word.load(Acquire))),
            words,
        }
    }

    /// The entry `offset` bytes into a page that is being swept.
    #[inline(always)]
    pub fn on(page: &'a [AtomicU64], offset: usize) -> Self {
        // As in `at`.
        Self { header: Header(page[offset / WORD].load(Acquire)), words: &page[offset / WORD..] }
    }

    /// Writes a new entry into freshly allocated words.
    #[inline(always)]
    pub fn create(words: &'a [AtomicU64], new: &NewEntry) -> Self {
        let NewEntry { key, value, ref expiration, header, .. } = *new;
        // Pairs with the fence that ends each optimistic read: a stale reader that sees these words
        // also sees that what it followed here has changed.
        fence(Release);
        let entry = Self { header, words };
        words[0].store(header.0, Relaxed);
        if expiration.words() > 0 {
            entry.set_expiration(expiration);
        }
        let (key_words, value_words) =
            words[1 + expiration.words()..].split_at(racy::words_for(key.bytes.len()));
        racy::store(key_words, key.bytes);
        if value.len() < MIN_SHARED {
            racy::store(value_words, value);
        } else {
            entry.shareable().into_iter().for_each(Shareable::reset);
            racy::store(&value_words[1..], value);
        }
        entry
    }

    /// Copies a locked entry into freshly allocated words.
    #[inline(always)]
    pub fn copy_to<'b>(&self, words: &'b [AtomicU64], votes: Votes) -> EntryRef<'b> {
        // As in `create`.
        fence(Release);
        let header = self.header.tight().with_votes(votes);
        words[0].store(header.0, Relaxed);
        racy::copy(&self.words[1..self.header.bytes() / WORD], &words[1..]);
        let copy = EntryRef { header, words };
        copy.shareable().into_iter().for_each(Shareable::reset);
        copy
    }

    /// Whether a value can be written in place. It never can over a huge one, nor behind a key so
    /// long that the entry has an extent, which could not be compacted.
    #[inline(always)]
    pub fn has_room_for(&self, value: &[u8], expiration: &Expiration) -> bool {
        !self.header.is_huge()
            && racy::words_for(stored_len(value.len())) <= self.header.value_capacity()
            && self.header.is_shareable() == (value.len() >= MIN_SHARED)
            && expiration.words() <= self.header.time_words()
            && self.header.key_len() <= MAX_KEY / 4
    }

    /// Replaces a locked entry's value in place, and returns the bytes by which the entry has shrunk. The
    /// entry must have the capacity, and be neither pinned nor shared.
    #[inline(always)]
    pub fn overwrite(&mut self, value: &[u8]) -> i32 {
        let words = [self.header.value_len(), value.len()].map(|len| racy::words_for(len) as i32);
        if value.len() != self.header.value_len() {
            let others = self.header.0 & !(u64::MAX << Header::LENGTH_SHIFT);
            self.set_header(Header(
                others | (stored_len(value.len()) as u64) << Header::LENGTH_SHIFT,
            ));
        }
        racy::store(&self.words[self.header.value_start()..], value);
        (words[0] - words[1]) * WORD as i32
    }

    /// Sends directed readers to the bucket from now on. It must precede a write in place, and the
    /// look for pins before one. The entry must be locked.
    #[inline(always)]
    pub fn mark_overwritten(&mut self) {
        if self.header.is_original() {
            self.set_header(Header(self.header.0 | Header::OVERWRITTEN));
            // Pairs with the fence in `HintValidator::validate`: a reader that sees new bytes sees the mark.
            fence(Release);
        }
    }

    /// Whether the header is as it was, but for the votes.
    #[inline(always)]
    pub fn is_unchanged(&self) -> bool {
        (self.reread().header.0 ^ self.header.0) & !Header::VOTES == 0
    }

    /// The entry must be locked or unpublished.
    #[inline(always)]
    pub fn set_expiration(&self, expiration: &Expiration) {
        if self.header.time_words() > 0 {
            self.set_deadline(expiration.expires_at);
        }
        if self.header.time_words() > 1 {
            self.words[2].store(expiration.ttl_end.0, Relaxed);
        }
        if self.header.time_words() > 2 {
            self.words[3].store(expiration.renewal.0, Relaxed);
        }
    }

    /// The entry must be locked, and have a deadline.
    #[inline(always)]
    pub fn set_deadline(&self, deadline: Time) {
        self.words[1].store(deadline.0, Relaxed);
    }

    /// The entry must be locked.
    #[inline(always)]
    pub fn set_header(&mut self, header: Header) {
        self.header = header;
        self.words[0].store(header.0, Relaxed);
    }

    /// The last step of `Pages::mark_dead`.
    #[inline(always)]
    pub fn mark_dead(&self) {
        // Pairs with the acquire in `at`.
        self.words[0].store(self.header.0 | Header::DEAD, Release);
    }

    /// The value with its count, if it has one.
    #[inline(always)]
    pub fn shareable(&self) -> Option<Shareable<'a>> {
        let words = self.words.get(self.header.key_end()..).filter(|_| self.header.is_shareable());
        Shareable::new(words?, self.header.value_len())
    }

    /// Whether an entry on a page that is being swept is dead, and no share of it is left.
    #[inline(always)]
    pub fn is_reusable(&self) -> bool {
        self.header.is_dead()
            && (!self.header.is_shareable()
                || Hole::of(self.header).is_some()
                || self.shareable().is_some_and(Shareable::is_unshared))
    }

    /// The same entry, with its header read again.
    #[inline(always)]
    pub fn reread(&self) -> Self {
        Self::at(self.words)
    }

    #[inline(always)]
    fn span(&self, start: usize, bytes: usize) -> Option<&'a [AtomicU64]> {
        self.words.get(start..start + racy::words_for(bytes))
    }

    #[inline(always)]
    pub fn has_key(&self, key: &Key) -> bool {
        let words = self.span(1 + self.header.time_words(), key.bytes.len());
        self.header.may_be(key) && matches!(words, Some(words) if racy::equals(words, key.bytes))
    }

    pub fn has_value(&self, value: &[u8]) -> bool {
        self.header.value_len() == value.len()
            && self.value_words().is_some_and(|words| racy::equals(words, value))
    }

    #[inline(always)]
    fn time(&self, word: usize) -> Time {
        self.words.get(word).map_or(Time(0), |word| Time(word.load(Relaxed)))
    }

    #[inline(always)]
    pub fn deadline(&self) -> Time {
        if self.header.time_words() == 0 { Time::NEVER } else { self.time(1) }
    }

    #[inline(always)]
    pub fn expiration(&self) -> Expiration {
        let (words, mut expiration) = (self.header.time_words(), Expiration::at(self.deadline()));
        if words > 1 {
            expiration.ttl_end = self.time(2);
        }
        if words > 2 {
            expiration.renewal = Renewal(self.time(3).0);
        }
        expiration
    }

    #[inline(always)]
    pub fn is_live(&self, clock: &Clock) -> bool {
        self.header.time_words() == 0 || clock.is_before(self.deadline())
    }

    #[inline(always)]
    pub fn value_words(&self) -> Option<&'a [AtomicU64]> {
        self.span(self.header.value_start(), self.header.value_len())
    }

    /// Copies the value, if it is small.
    #[inline(always)]
    pub fn load_value<'b>(&self, buffer: &'b mut Buffer) -> Option<&'b [u8]> {
        let len = self.header.stored_len();
        if len > MAX_SMALL {
            return None;
        }
        Some(racy::load(self.span(self.header.key_end(), len)?, len, buffer))
    }

    /// Starts to load the end of a short entry, whose start is loaded.
    #[inline(always)]
    pub fn prefetch_end(&self) {
        let last = (self.header.bytes() / WORD - 1).min(16);
        self.words.get(last).into_iter().for_each(racy::prefetch);
    }

    /// Starts to load a lent value, up to where the processor's own prefetching does as well. The
    /// first lines do not wait for the header to arrive.
    #[inline(always)]
    pub fn prefetch_value(&self) {
        const GROUP: usize = 512;
        let Some((first, rest)) =
            self.words.as_chunks().0.split_first_chunk::<{ MAX_SMALL / GROUP }>()
        else {
            return;
        };
        for lines in first {
            racy::prefetch_lines(lines);
        }
        let more = self.header.stored_len().min(4096).saturating_sub(MAX_SMALL) / GROUP;
        for lines in &rest[..more.min(rest.len())] {
            racy::prefetch_lines(lines);
        }
    }

    /// A copy of the value. The length is trusted, so validate the header first.
    #[inline(always)]
    pub fn value(self) -> Value {
        self.copy_of(self.header.value_start(), self.header.value_len())
    }

    /// Copies the value onto the end of `bytes`, trusting the length.
    pub fn append_value(self, bytes: &mut Vec<u8>) {
        racy::append(&self.words[self.header.value_start()..], self.header.value_len(), bytes);
    }

    /// Copies the key of a settled entry onto the end of `bytes`.
    pub fn append_key(self, bytes: &mut Vec<u8>) {
        racy::append(&self.words[1 + self.header.time_words()..], self.header.key_len(), bytes);
    }

    /// A copy of the key of a settled entry.
    #[inline(always)]
    pub fn key(self) -> Value {
        self.copy_of(1 + self.header.time_words(), self.header.key_len())
    }

    #[inline(always)]
    fn copy_of(self, start: usize, len: usize) -> Value {
        let words = self.words.get(start..).unwrap_or_default();
        Value::loaded(words, len.min(size_of_val(words)))
    }

    /// The hash of the key of a settled entry.
    #[inline(always)]
    pub fn hash(&self, hasher: &Hasher) -> u64 {
        let (len, namespace, mut buffer) =
            (self.header.key_len(), self.header.namespace(), EMPTY_BUFFER);
        let window: Option<&Window> = self.words.first_chunk();
        let words = window.and_then(|window| window[1 + self.header.time_words()..].first_chunk());
        match words.and_then(|words| racy::load_blocks(words, len, &mut buffer)) {
            Some(key) => hasher.key(key, namespace).hash,
            None => self.hash_long(hasher),
        }
    }

    #[cold]
    fn hash_long(self, hasher: &Hasher) -> u64 {
        hasher.key(&self.key(), self.header.namespace()).hash
    }
}
