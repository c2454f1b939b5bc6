//! A growable array for one owner, who needs no atomics.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::{Budget, Error, NoRoom, Words};

/// As [`Words`], but of ordinary integers, and so changed only through `&mut`.
#[derive(Debug)]
pub struct PlainWords(Words);

impl PlainWords {
    /// An empty array with address space for `max_words`.
    pub fn reserve(max_words: usize, budget: &Arc<Budget>) -> Result<Self, Error> {
        Words::reserve(max_words, budget, None).map(Self)
    }

    /// As [`Words::resize`].
    pub fn resize(&mut self, words: usize) -> Result<(), NoRoom> {
        self.0.resize(words)
    }

    /// The bytes that are charged for this array.
    pub fn charged(&self) -> usize {
        self.0.charged()
    }
}

impl Deref for PlainWords {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        let words = self.0.as_slice();
        // SAFETY: the two word types have one layout. The atomics are never handed out, so every
        // write needs `&mut self`.
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), words.len()) }
    }
}

impl DerefMut for PlainWords {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u64] {
        let words = self.0.as_slice();
        // SAFETY: as above. Atomics may be written through a shared borrow's pointer, and
        // `&mut self` excludes every other access.
        unsafe { std::slice::from_raw_parts_mut(words.as_ptr().cast_mut().cast(), words.len()) }
    }
}
