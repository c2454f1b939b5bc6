//! Changes that depend on what a key holds.

use std::time::Duration;

use crossbeam_utils::Backoff;

use crate::engine::{Key, Stored};
use crate::{Cache, Error, Value};

/// What [`Cache::compute`] should do to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update<V> {
    /// Store a value, as [`Cache::insert`] does.
    Insert(V),
    /// Store a value, as [`Cache::insert_with_ttl`] does.
    InsertWithTtl(V, Duration),
    /// Remove the key.
    Remove,
    /// Leave the key and its deadline as they are.
    Keep,
}

impl<V> Update<V> {
    /// The value to store, if there is one.
    pub(crate) fn value(&self) -> Option<&V> {
        match self {
            Self::Insert(value) | Self::InsertWithTtl(value, _) => Some(value),
            Self::Remove | Self::Keep => None,
        }
    }

    pub(crate) fn try_map<T, E>(self, map: impl FnOnce(V) -> Result<T, E>) -> Result<Update<T>, E> {
        Ok(match self {
            Self::Insert(value) => Update::Insert(map(value)?),
            Self::InsertWithTtl(value, ttl) => Update::InsertWithTtl(map(value)?, ttl),
            Self::Remove => Update::Remove,
            Self::Keep => Update::Keep,
        })
    }
}

impl Cache {
    /// Stores a value unless the key is present, and says whether it did.
    ///
    /// # Errors
    ///
    /// As for [`insert`](Self::insert), except that a value that is present stays.
    pub fn insert_if_absent(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<bool, Error> {
        let (key, value) = (self.key(key.as_ref()), value.as_ref());
        self.engine.check_limits(&key, value)?;
        // A key that is present then costs no lock.
        Ok(!self.engine.contains(self.home_store(), key) && self.replace(key, None, value, None)?)
    }

    /// Reads a key and then writes, removes or keeps it, as one atomic step. Gives the value that
    /// the key was left with.
    ///
    /// `decide` runs under no lock. If the key's value changes meanwhile, its answer is discarded and
    /// it runs again, so it should have no other effect, and must not itself keep changing the key.
    ///
    /// ```
    /// use furrballs::{Cache, Update};
    ///
    /// let cache = Cache::new(1 << 20)?;
    /// let append = |log: Option<&[u8]>| Update::Insert([log.unwrap_or_default(), b"x"].concat());
    /// cache.compute("log", append)?;
    /// assert_eq!(cache.compute("log", append)?.unwrap(), "xx");
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`insert`](Self::insert). If it is the memory for a copy that is refused, the key is left
    /// as it is.
    pub fn compute<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        mut decide: impl FnMut(Option<&[u8]>) -> Update<V>,
    ) -> Result<Option<Value>, Error> {
        self.try_compute(key.as_ref(), |current| Ok(decide(current)))
    }

    /// An error from `decide` leaves the key as it is.
    pub(crate) fn try_compute<V: AsRef<[u8]>>(
        &self,
        bytes: &[u8],
        mut decide: impl FnMut(Option<&[u8]>) -> Result<Update<V>, Error>,
    ) -> Result<Option<Value>, Error> {
        let (key, backoff) = (self.key(bytes), Backoff::new());
        let mut current = self.engine.get_owned(self.home_store(), key);
        loop {
            let seen = current.as_deref();
            let update = decide(seen)?;
            let ttl = match &update {
                Update::Keep => return Ok(current),
                Update::InsertWithTtl(_, ttl) => Some(ttl),
                Update::Insert(_) | Update::Remove => None,
            };
            let value = update.value().map(V::as_ref);
            let left = value.map(Value::try_copy).transpose()?;
            let applied = match value {
                Some(value) => self.replace(key, seen, value, ttl)?,
                None => self.engine.remove_if(self.home(), key, holds(seen)).is_some(),
            };
            if applied {
                return Ok(left);
            }
            backoff.spin();
            current = self.engine.peek_value(self.home(), key)?;
        }
    }

    /// Compares and swaps.
    fn replace(
        &self,
        key: Key,
        expected: Option<&[u8]>,
        value: &[u8],
        ttl: Option<&Duration>,
    ) -> Result<bool, Error> {
        self.engine.insert_if(self.home_store(), key, value, ttl, holds(expected))
    }
}

/// The condition that a key has this value, or is absent.
pub(crate) fn holds(expected: Option<&[u8]>) -> impl Fn(Option<&Stored>) -> bool {
    move |entry| match (entry, expected) {
        (Some(entry), Some(expected)) => entry.has_value(expected),
        (entry, expected) => entry.is_none() && expected.is_none(),
    }
}
