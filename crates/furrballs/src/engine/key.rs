//! Keys with their hashes.

use std::hash::{BuildHasher, Hasher as _};

use foldhash::SharedSeed;
use foldhash::quality::{FoldHasher, RandomState};

use crate::Builder;

/// A namespace of keys. Equal bytes in different spaces are different keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space(
    /// Its bit in a header.
    pub(super) u32,
);

impl Space {
    pub const USER: Self = Self(0);
    pub const PRIVATE: Self = Self(1 << 19);
}

#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub hash: u64,
    pub space: Space,
}

/// Foldhash's quality variant: the fast one clusters sequential keys under some seeds.
#[derive(Debug)]
pub struct Hasher {
    seed: u64,
    shared: SharedSeed,
    #[cfg(test)]
    fixed: Option<u64>,
}

impl Hasher {
    pub fn new(settings: &Builder) -> Self {
        let seed = settings.seed.unwrap_or_else(|| RandomState::default().hash_one(0u8));
        let shared = SharedSeed::from_u64(seed);
        Self {
            // Mixed, so that a small seed is as good as any.
            seed: FoldHasher::with_seed(!seed, &shared).finish(),
            shared,
            #[cfg(test)]
            fixed: settings.fixed_hash,
        }
    }

    #[inline(always)]
    pub fn key<'a>(&self, bytes: &'a [u8], space: Space) -> Key<'a> {
        let mut hasher = FoldHasher::with_seed(self.seed ^ u64::from(space.0), &self.shared);
        hasher.write(bytes);
        let hash = hasher.finish();
        #[cfg(test)]
        let hash = self.fixed.unwrap_or(hash);
        Key { bytes, hash, space }
    }
}
