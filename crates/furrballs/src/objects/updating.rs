//! Changes that depend on what a key holds.

use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use cmap_hazard::Disposed;
use equivalent::Equivalent;

use super::ObjectCache;
use super::store::Cargo;
use crate::Update;
use crate::core::load::WriteKind;
use crate::core::update;

#[inline(always)]
fn wrap<V>(update: Update<V>) -> Result<Update<Disposed<V>>, Infallible> {
    update.try_map(|value| Ok(Disposed::new(value)))
}

impl<K: Hash + Eq, V, S: BuildHasher> ObjectCache<K, V, S> {
    /// Stores a value unless the key is present, and says whether it was absent.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// assert!(ages.insert_if_absent("ada".to_owned(), 36));
    /// assert!(!ages.insert_if_absent("ada".to_owned(), 37));
    /// ```
    #[doc(alias = "or_insert")]
    #[inline]
    pub fn insert_if_absent(&self, key: K, value: V) -> bool {
        let (hash, _) = self.hashed(&key);
        // A read takes no lock, and leaves a popular entry's cache line shared.
        self.store.read((hash, &key), false, |_| ()).is_none()
            && self.write(
                hash,
                &mut Cargo::new(key, value),
                None,
                WriteKind::Conditional,
                |is_present| !is_present,
            )
    }

    /// Gives an entry `ttl` to live from now, and says whether the key was present. `Duration::MAX` is
    /// for ever. The value stays, so the listener is not called; a load of the key stores nothing.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # use std::time::Duration;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// assert!(ages.set_ttl("ada", Duration::from_secs(60)));
    /// assert!(ages.time_left("ada") <= Some(Duration::from_secs(60)));
    /// ```
    pub fn set_ttl<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q, ttl: Duration) -> bool {
        let (hash, key) = self.hashed(key);
        while let Ok(pin) = self.store.find(hash, key) {
            if let Ok(is_present) = self.store.set_ttl(pin, ttl) {
                return is_present;
            }
        }
        false
    }

    /// Reads a key and then writes, removes or keeps it, as one atomic step. Gives the value that the
    /// key was left with. `decide` runs under no lock and may run again, as for
    /// [`Cache::compute`](crate::Cache::compute). Since [`remove`](Self::remove) reveals a value, it makes
    /// `decide` run again however often it comes; [`invalidate`](Self::invalidate) does not.
    ///
    /// ```
    /// use furrballs::{ObjectCache, Update};
    ///
    /// let visits = ObjectCache::<String, u64>::new(1000);
    /// let count = |old: Option<&u64>| Update::Insert(old.unwrap_or(&0) + 1);
    /// visits.compute("/home", count);
    /// assert_eq!(visits.compute("/home", count), Some(2));
    /// ```
    #[doc(alias("entry", "and_compute_with", "and_upsert_with"))]
    #[inline]
    pub fn compute<Q>(&self, key: &Q, mut decide: impl FnMut(Option<&V>) -> Update<V>) -> Option<V>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
        V: Clone,
    {
        let Ok(left) =
            update::compute(&self.bind(key), |current| wrap(decide(current.map(|value| &**value))));
        left.map(Disposed::into_inner)
    }

    /// As [`compute`](Self::compute), for any async runtime. Rival updates of the key wait while `decide`
    /// runs, so it runs again only if a plain write comes between.
    ///
    /// ```
    /// # use furrballs::{ObjectCache, Update};
    /// # pollster::block_on(async {
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// # async fn years_passed() -> u32 { 1 }
    /// ages.insert("ada".to_owned(), 36);
    /// let older = |age: Option<u32>| async move { Update::Insert(age.unwrap_or(0) + years_passed().await) };
    /// assert_eq!(ages.compute_async("ada", older).await, Some(37));
    /// # });
    /// ```
    pub async fn compute_async<Q, F>(
        &self,
        key: &Q,
        mut decide: impl FnMut(Option<V>) -> F,
    ) -> Option<V>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
        V: Clone,
        F: Future<Output = Update<V>>,
    {
        let decide = |current: Option<&Disposed<V>>| {
            let deciding = decide(current.map(|value| V::clone(value)));
            async { wrap(deciding.await) }
        };
        let Ok(left) = update::compute_async(&self.bind(key), decide).await;
        left.map(Disposed::into_inner)
    }
}
