//! The memory under the lists.

/// A [`Storage`] is always asked for a multiple of this many words, one step more or less than it
/// has.
pub const STEP_WORDS: usize = 512;

/// The storage would not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no room to track another hash: the storage refused to grow or holds 2^32 already")]
pub struct NoRoom;

/// A resizable run of words, empty at first.
///
/// `Vec<u64>` is the default. It copies itself now and then; a cache that must bound each call
/// reserves address space instead and commits it step by step.
pub trait Storage {
    /// The words, at least as many as were last asked for.
    fn words(&self) -> &[u64];

    /// The same words, to change.
    fn words_mut(&mut self) -> &mut [u64];

    /// Lengthens the run to `words`, keeping its contents. New words may hold anything.
    ///
    /// # Errors
    ///
    /// If there is no memory to spare. The run is then unchanged.
    fn grow(&mut self, words: usize) -> Result<(), NoRoom>;

    /// Gives back everything past the first `words`.
    fn shrink(&mut self, words: usize);
}

impl Storage for Vec<u64> {
    #[inline]
    fn words(&self) -> &[u64] {
        self
    }

    #[inline]
    fn words_mut(&mut self) -> &mut [u64] {
        self
    }

    fn grow(&mut self, words: usize) -> Result<(), NoRoom> {
        self.try_reserve(words.saturating_sub(self.len())).map_err(|_| NoRoom)?;
        self.resize(words, 0);
        Ok(())
    }

    fn shrink(&mut self, words: usize) {
        self.truncate(words);
        if words < self.capacity() / 4 {
            self.shrink_to(2 * words);
        }
    }
}
