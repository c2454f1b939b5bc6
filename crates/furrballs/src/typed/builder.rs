//! The public way to a typed cache's settings.

use std::marker::PhantomData;
use std::time::Duration;

use super::codec::view_entry;
use super::{Codec, TypedCache};
use crate::{Builder, Cause, Error, ManualClock, Policy};

/// The settings of a [`TypedCache`] that is yet to be built. Each call is as its namesake on [`Builder`].
/// For the settings that concern nodes, start from a `Builder` and convert it.
///
/// ```
/// use furrballs::TypedCache;
/// use std::time::Duration;
///
/// let sessions = TypedCache::<String, u64>::builder(1 << 20)
///     .time_to_live_with(|_, &seconds| Duration::from_secs(seconds))
///     .removal_listener(|user, _, cause| println!("{user}: {cause:?}"))
///     .build()?;
/// sessions.insert("ada", &60)?;
/// assert!(sessions.time_left("ada")? <= Some(Duration::from_secs(60)));
/// # Ok::<(), furrballs::Error>(())
/// ```
#[must_use]
pub struct TypedBuilder<K, V> {
    builder: Builder,
    codecs: PhantomData<fn() -> (K, V)>,
}

macro_rules! forward {
    ($($setting:ident: $type:ty),*) => {$(
        #[doc = concat!("As [`Builder::", stringify!($setting), "`].")]
        pub fn $setting(self, $setting: $type) -> Self {
            self.builder.$setting($setting).into()
        }
    )*};
}

impl<K: Codec, V: Codec> TypedBuilder<K, V> {
    forward!(
        max_capacity: usize,
        policy: Policy,
        time_to_live: Duration,
        time_to_idle: Duration,
        refresh_ahead: Duration,
        clock: ManualClock,
        seed: u64
    );

    /// As [`Builder::time_to_live_with`]. An entry that cannot be decoded expires at once.
    #[doc(alias = "expire_after")]
    pub fn time_to_live_with(
        self,
        lifetime: impl Fn(&K::Borrowed, &V::Borrowed) -> Duration + Send + Sync + 'static,
    ) -> Self {
        let lifetime = move |key: &[u8], value: &[u8]| {
            view_entry::<K, V, _>((key, value), &lifetime).unwrap_or(Duration::ZERO)
        };
        self.builder.time_to_live_with(lifetime).into()
    }

    /// As [`Builder::removal_listener`]. An entry that cannot be decoded is logged instead.
    #[doc(alias = "eviction_listener")]
    pub fn removal_listener(
        self,
        listener: impl Fn(&K::Borrowed, &V::Borrowed, Cause) + Send + Sync + 'static,
    ) -> Self {
        let listener = move |key: &[u8], value: &[u8], cause| {
            let tell = |key: &_, value: &_| listener(key, value, cause);
            if let Err(error) = view_entry::<K, V, _>((key, value), tell) {
                tracing::error!(%error, ?cause, "an entry could not be decoded for the listener");
            }
        };
        self.builder.removal_listener(listener).into()
    }

    /// Builds the cache.
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`].
    pub fn build(self) -> Result<TypedCache<K, V>, Error> {
        self.builder.build().map(TypedCache::from)
    }
}

impl<K: Codec, V: Codec> From<Builder> for TypedBuilder<K, V> {
    fn from(builder: Builder) -> Self {
        Self { builder, codecs: PhantomData }
    }
}

impl<K, V> Clone for TypedBuilder<K, V> {
    fn clone(&self) -> Self {
        Self { builder: self.builder.clone(), codecs: PhantomData }
    }
}

impl<K, V> std::fmt::Debug for TypedBuilder<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("TypedBuilder").field(&self.builder).finish()
    }
}
