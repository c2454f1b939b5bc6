//! Keys and values, as pure functions of a key's number and a write's version.

use std::sync::LazyLock;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Every value is a slice of this noise, so one that is torn or shifted matches no write.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; STARTS + MIB];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});
const STARTS: usize = 2 * MIB;

/// A key's place in its ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyId(pub usize);

impl KeyId {
    /// One of `keys`. Low numbers are hot, so that threads meet on them.
    pub fn random(keys: usize) -> Self {
        Self(fastrand::usize(..keys >> fastrand::u32(..keys.ilog2()).saturating_sub(2)))
    }

    /// The number, with padding that makes a few keys as long as is allowed.
    pub fn bytes(self) -> Vec<u8> {
        let len = match self.0 {
            id if id % 1021 == 70 => 64 * KIB,
            id if id % 61 == 9 => 4 + id % 2000,
            id => 4 + id % 37,
        };
        [&(self.0 as u32).to_be_bytes(), &NOISE[..len - 4]].concat()
    }

    /// Undoes [`bytes`](Self::bytes).
    pub fn of(key: &[u8]) -> Self {
        let id = Self(u32::from_be_bytes(*key.first_chunk().expect("a key is cut short")) as usize);
        assert!(id.bytes() == key, "the bytes of {id:?} are wrong");
        id
    }

    /// What write number `version` stores: from nothing up to `longest` bytes. Only a few keys ever
    /// have large values, which bounds the total.
    pub fn value(self, version: u64, longest: usize) -> &'static [u8] {
        let mut rng = fastrand::Rng::with_seed((self.0 as u64) << 40 | version);
        let ceiling = match (self.0, rng.u8(..16)) {
            (_, 0) => 8,
            (_, 1..4) => 200,
            (id, _) if id % 256 == 100 => MIB,
            (id, _) if id % 32 == 20 => 48 * KIB,
            (id, _) if id % 4 == 2 => 3 * KIB,
            _ => 200,
        };
        &NOISE[rng.usize(..STARTS)..][..rng.usize(..=ceiling.min(longest))]
    }
}
