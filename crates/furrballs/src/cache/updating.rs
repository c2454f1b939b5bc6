//! Changes that depend on what a key holds.

use std::time::Duration;

use crate::core::update;
use crate::{Cache, Error, Update, Value};

impl Cache {
    /// Stores a value unless the key is present, and says whether it did.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// assert!(cache.insert_if_absent("leader", "Ada")?);
    /// assert!(!cache.insert_if_absent("leader", "Grace")?);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`insert`](Self::insert), except that a value that is present stays.
    #[doc(alias = "or_insert")]
    pub fn insert_if_absent(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<bool, Error> {
        self.bind(key.as_ref()).insert_if_absent(value.as_ref())
    }

    /// Reads a key and then writes, removes or keeps it, as one atomic step. Gives the value that
    /// the key was left with.
    ///
    /// `decide` runs under no lock. If the key's value changes meanwhile, its answer is discarded and
    /// it runs again, so it should have no other effect. Rival updates of a key take turns, so a slow
    /// one is not starved. Plain inserts and removals never wait: an update that they keep beating takes
    /// effect just before one of them, and its value is replaced at once.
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
    #[doc(alias("entry", "and_compute_with", "and_upsert_with"))]
    pub fn compute<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        mut decide: impl FnMut(Option<&[u8]>) -> Update<V>,
    ) -> Result<Option<Value>, Error> {
        self.try_compute(key.as_ref(), |current| {
            decide(current).try_map(|value| Value::try_copy(value.as_ref()))
        })
    }

    /// Gives an entry `ttl` to live from now, and says whether the key was present. `Duration::MAX` is
    /// for ever. The value stays, so the listener is not called; a load of the key stores nothing.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let cache = furrballs::Cache::new(1 << 20)?;
    /// cache.insert_with_ttl("session", "Ada", Duration::from_secs(60))?;
    /// assert!(cache.set_ttl("session", Duration::MAX)?);
    /// assert_eq!(cache.time_left("session"), Some(Duration::MAX));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`insert`](Self::insert): an entry that has had no deadline is written again to hold one.
    pub fn set_ttl(&self, key: impl AsRef<[u8]>, ttl: Duration) -> Result<bool, Error> {
        self.bind(key.as_ref()).set_ttl(ttl)
    }

    /// As [`compute`](Self::compute), for any async runtime. Rival updates of the key wait while `decide`
    /// runs, so it runs again only if a plain write comes between.
    ///
    /// ```
    /// use furrballs::{Cache, Error, Update, Value};
    /// # async fn next_page(_: Option<Value>) -> String { String::new() }
    ///
    /// async fn advance(cache: &Cache) -> Result<Option<Value>, Error> {
    ///     cache.compute_async("page", |page| async { Update::Insert(next_page(page).await) }).await
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`compute`](Self::compute).
    pub async fn compute_async<V: AsRef<[u8]>, F: Future<Output = Update<V>>>(
        &self,
        key: impl AsRef<[u8]>,
        mut decide: impl FnMut(Option<Value>) -> F,
    ) -> Result<Option<Value>, Error> {
        let decide = |current: Option<&Value>| {
            let deciding = current.map(|value| Value::try_copy(value)).transpose().map(&mut decide);
            async { deciding?.await.try_map(|value| Value::try_copy(value.as_ref())) }
        };
        self.try_compute_async(key.as_ref(), decide).await
    }

    /// An error from `decide` leaves the key as it is.
    #[inline]
    pub(crate) fn try_compute(
        &self,
        key: &[u8],
        mut decide: impl FnMut(Option<&[u8]>) -> Result<Update<Value>, Error>,
    ) -> Result<Option<Value>, Error> {
        update::compute(&self.bind(key), |current| decide(current.map(|value| &**value)))
    }

    pub(crate) async fn try_compute_async<F: Future<Output = Result<Update<Value>, Error>>>(
        &self,
        key: &[u8],
        decide: impl FnMut(Option<&Value>) -> F,
    ) -> Result<Option<Value>, Error> {
        update::compute_async(&self.bind(key), decide).await
    }
}
