//! The first word of an entry.

use gravity::Votes;
use pagealloc::{WORD, cold_path, racy};

use super::entry::{MAX_OVERWRITABLE, MAX_SMALL, stored_len};
use super::{Hole, Key, MAX_ENTRY, MAX_KEY, Namespace};
use crate::core::expiry::Expiration;
use crate::value::MIN_SHARED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header(pub(super) u64);

impl Header {
    const KEY_LEN: u64 = (1 << 17) - 1;
    pub(super) const DEAD: u64 = 1 << 17;
    const HUGE: u64 = 1 << 18;
    const MIRROR: u64 = Namespace::MIRROR.0 as u64;
    pub(super) const TIMES_SHIFT: u32 = 20;
    pub(super) const VOTES_SHIFT: u32 = 22;
    pub(super) const VOTES: u64 = ((1 << Votes::BITS) - 1) << Self::VOTES_SHIFT;
    const SIZES_SHIFT: u32 = Self::VOTES_SHIFT + Votes::BITS;
    const CAPACITY: u64 = 0x1fff << Self::SIZES_SHIFT;
    pub(super) const OVERWRITTEN: u64 = 1 << 47;
    pub(super) const LENGTH_SHIFT: u32 = 48;

    /// The header of a new entry, whose lengths are within the limits.
    #[inline(always)]
    pub fn new(key: &Key, value_len: usize, expiration: &Expiration) -> Self {
        const { assert!(MAX_ENTRY <= 1 << (64 - Self::SIZES_SHIFT) && MAX_KEY as u64 <= Self::KEY_LEN) };
        let len = stored_len(value_len);
        let sizes = if len > MAX_OVERWRITABLE {
            Self::HUGE | ((len - MAX_OVERWRITABLE) as u64) << Self::SIZES_SHIFT
        } else {
            (len as u64) << Self::LENGTH_SHIFT | (racy::words_for(len) as u64) << Self::SIZES_SHIFT
        };
        Self(Self::identity(key) | (expiration.words() as u64) << Self::TIMES_SHIFT | sizes)
    }

    #[inline(always)]
    pub(super) fn identity(key: &Key) -> u64 {
        key.bytes.len() as u64 | u64::from(key.namespace.0)
    }

    #[inline(always)]
    pub(super) fn may_be(self, key: &Key) -> bool {
        self.key_len() == key.bytes.len() && self.namespace() == key.namespace
    }

    #[inline(always)]
    pub fn key_len(self) -> usize {
        (self.0 & Self::KEY_LEN) as usize
    }

    #[inline(always)]
    pub fn namespace(self) -> Namespace {
        Namespace((self.0 & Self::MIRROR) as u32)
    }

    #[inline(always)]
    pub fn is_dead(self) -> bool {
        self.0 & Self::DEAD != 0
    }

    #[inline(always)]
    pub fn is_huge(self) -> bool {
        self.0 & Self::HUGE != 0
    }

    /// Whether the entry is live, and has no deadline and no vote to attend to.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        const LEAD: u64 = ((1 << Votes::LEAD_BITS) - 1) << Header::VOTES_SHIFT;
        self.0 & (Self::DEAD | 3 << Self::TIMES_SHIFT | LEAD) == 0
    }

    /// Whether the value is still the one that the entry was made with.
    #[inline(always)]
    pub fn is_original(self) -> bool {
        self.is_huge() || self.0 & Self::OVERWRITTEN == 0
    }

    /// Whether readers borrow the value in place.
    #[inline(always)]
    pub fn is_zero_copy(self) -> bool {
        self.stored_len() > MAX_SMALL
    }

    /// Whether the value follows a count of its shares.
    #[inline(always)]
    pub fn is_shareable(self) -> bool {
        self.stored_len() >= MIN_SHARED + WORD
    }

    #[inline(always)]
    pub fn time_words(self) -> usize {
        (self.0 >> Self::TIMES_SHIFT & 3) as usize
    }

    #[inline(always)]
    pub fn votes(self) -> Votes {
        Votes::from_bits((self.0 >> Self::VOTES_SHIFT) as u16)
    }

    pub fn with_votes(self, votes: Votes) -> Self {
        Self(self.0 & !Self::VOTES | u64::from(votes.bits()) << Self::VOTES_SHIFT)
    }

    #[inline(always)]
    pub fn value_len(self) -> usize {
        self.stored_len() - usize::from(self.is_shareable()) * WORD
    }

    /// The length of the value with its count of shares.
    #[inline(always)]
    pub(super) fn stored_len(self) -> usize {
        // With a branch, the compiler works out each length that follows from this one twice.
        let huge_len = (self.0 >> Self::SIZES_SHIFT) as usize + MAX_OVERWRITABLE;
        std::hint::select_unpredictable(self.is_huge(), huge_len, self.short_len())
    }

    /// The stored length of a value that is not huge.
    #[inline(always)]
    pub(super) fn short_len(self) -> usize {
        (self.0 >> Self::LENGTH_SHIFT) as usize
    }

    /// The words that were allocated for the value.
    #[inline(always)]
    pub(super) fn value_capacity(self) -> usize {
        ((self.0 & Self::CAPACITY) >> Self::SIZES_SHIFT) as usize
    }

    #[inline(always)]
    pub(super) fn key_end(self) -> usize {
        1 + self.time_words() + racy::words_for(self.key_len())
    }

    #[inline(always)]
    pub(super) fn value_start(self) -> usize {
        self.key_end() + usize::from(self.is_shareable())
    }

    /// The bytes that the entry needs.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        (self.key_end() + racy::words_for(self.stored_len())) * WORD
    }

    /// The bytes that were allocated for the entry, which are more if a shorter value has replaced the first.
    #[inline(always)]
    pub fn slot_bytes(self) -> usize {
        if self.is_huge() {
            cold_path();
            self.huge_bytes()
        } else {
            (self.key_end() + self.value_capacity()) * WORD
        }
    }

    #[inline(never)]
    fn huge_bytes(self) -> usize {
        Hole::of(self).map_or_else(|| self.bytes(), |hole| hole.bytes)
    }

    /// The header of a copy with no spare capacity.
    #[inline]
    pub(super) fn tight(self) -> Self {
        if self.is_huge() {
            return self;
        }
        let capacity = racy::words_for(self.stored_len()) as u64;
        Self(self.0 & !(Self::CAPACITY | Self::OVERWRITTEN) | capacity << Self::SIZES_SHIFT)
    }
}
