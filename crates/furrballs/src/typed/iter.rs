//! Calls that go through every entry.

use super::codec::view_entry;
use super::{Codec, TypedCache, decode, decode_value};
use crate::Error;

impl<K: Codec, V: Codec> TypedCache<K, V> {
    /// Goes through the entries, with an error in place of each that cannot be decoded.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// assert_eq!(ages.iter().collect::<Result<Vec<_>, _>>()?, [("ada".to_owned(), 36)]);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn iter(&self) -> impl Iterator<Item = Result<(K::Owned, V::Owned), Error>> {
        self.cache.iter().map(|(key, value)| Ok((decode::<K>(&key)?, decode_value::<V>(value)?)))
    }

    /// Removes the entries for which `keep` returns false. Those that cannot be decoded stay, and
    /// the first such error is returned once all the others have been judged.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// ages.insert("grace", &85)?;
    /// ages.retain(|_, &age| age > 50)?;
    /// assert!(!ages.contains_key("ada")? && ages.contains_key("grace")?);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "invalidate_entries_if")]
    pub fn retain(
        &self,
        mut keep: impl FnMut(&K::Borrowed, &V::Borrowed) -> bool,
    ) -> Result<(), Error> {
        let mut failure = None;
        self.cache.retain(|key, value| {
            view_entry::<K, V, _>((key, value), &mut keep).unwrap_or_else(|error| {
                failure.get_or_insert(Error::Codec(error));
                true
            })
        });
        failure.map_or(Ok(()), Err)
    }

    /// Removes every entry.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// ages.clear();
    /// assert!(ages.is_empty());
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "invalidate_all")]
    pub fn clear(&self) {
        self.cache.clear();
    }
}
