//! The calls that a cache answers in a benchmark.

/// Reads a word of each cache line of `value`: the work that every hit does.
#[inline]
pub fn touch(value: &[u8]) -> u64 {
    value.chunks(64).fold(0, |sum: u64, line| {
        sum.wrapping_add(
            line.first_chunk().map_or(line[0].into(), |word| u64::from_le_bytes(*word)),
        )
    })
}

/// A cache under test. Reads return the [`touch`] of the value, so that no work is optimised away.
pub trait Subject: Send + Sync + 'static {
    /// Looks at a value in the cheapest way.
    fn read(&self, key: &[u8]) -> Option<u64>;

    /// Inserts or overwrites. A refusal shows as a later miss.
    fn write(&self, key: &[u8], value: &[u8]);

    /// Removes a key.
    fn remove(&self, key: &[u8]);

    /// The entries held, if the cache can tell.
    fn entries(&self) -> Option<usize>;

    /// Looks a value up in a form that the caller could keep.
    #[inline]
    fn read_owned(&self, key: &[u8]) -> Option<u64> {
        self.read(key)
    }

    /// Gets a value that the caller could keep, and drops the value unread. The default suits a cache
    /// whose `contains` is such a look-up.
    #[inline]
    fn hold(&self, key: &[u8]) -> bool {
        self.contains(key)
    }

    /// Calls `hit` with the position and the touch of each key found.
    #[inline]
    fn read_many(&self, keys: &[&[u8]], mut hit: impl FnMut(usize, u64)) {
        for (position, key) in keys.iter().enumerate() {
            if let Some(sum) = self.read(key) {
                hit(position, sum);
            }
        }
    }

    /// The cache's own get-or-insert. Only a cache built for [`Call::Load`](crate::Call) is asked.
    fn load<'v>(&self, _key: &[u8], _fetch: impl FnOnce() -> &'v [u8]) -> u64 {
        unreachable!("built for a call that this cache lacks")
    }

    /// The same for [`Call::LoadAsync`](crate::Call).
    fn load_async<'v>(
        &self,
        _key: &[u8],
        _fetch: impl FnOnce() -> &'v [u8],
    ) -> impl Future<Output = u64> {
        async { unreachable!("built for a call that this cache lacks") }
    }

    /// Whether the key is held, without counting as an access where the cache allows that.
    fn contains(&self, key: &[u8]) -> bool {
        self.read(key).is_some()
    }

    /// Finishes deferred work, so that the cache is within its bound.
    fn settle(&self) {}
}
