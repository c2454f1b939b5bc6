//! Reading through: one load for all the callers that miss a key.

mod flight;
mod nesting;
mod table;
mod turn;

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;

use self::nesting::Runner;
pub(crate) use self::table::Loads;
use self::turn::{Request, Turn};
use crate::{Cache, Value};

impl Cache {
    /// A key's value, which `load` makes and the cache stores if it is absent.
    ///
    /// - Callers of one key share one load. If it panics, one of those waiting runs its own.
    /// - An insert, a removal or a [`clear`](Self::clear) during the load wins: the loaded value is
    ///   not stored, and no later caller gets it.
    /// - A value that is too large to cache is returned all the same.
    /// - `load` may use the cache. If it asks for a key whose load is waiting for it, such as its
    ///   own, that inner call runs its own loader and stores nothing. The cache cannot see this
    ///   through another thread or task that `load` starts and waits for.
    ///
    /// ```
    /// let cache = furrballs::Cache::new(1 << 20)?;
    /// assert_eq!(cache.get_or_insert_with("page", || "rendered"), "rendered");
    /// assert_eq!(cache.get_or_insert_with("page", || "rendered again"), "rendered");
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn get_or_insert_with<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl FnOnce() -> V,
    ) -> Value {
        let Ok(value) = self.try_get_or_insert_with(key, || Ok::<_, Infallible>(load()));
        value
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for a loader that can fail.
    ///
    /// # Errors
    ///
    /// The error of this call's own `load`. It is neither cached nor shared: a waiter takes over.
    #[inline]
    pub fn try_get_or_insert_with<V: AsRef<[u8]>, E>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<Value, E> {
        let request = Request { cache: self, key: self.key(key.as_ref()), runner: Runner::Thread };
        if let Some(value) = request.hit() {
            return Ok(value);
        }
        let mut turn = request.first_turn();
        loop {
            match turn {
                Turn::Done(value) => return Ok(value),
                Turn::Load(duty) => {
                    let result = duty.id.enclose(load);
                    return duty.finish(result);
                }
                Turn::Wait(waiter) => {
                    let woken = waiter.block();
                    turn = request.turn_after(waiter, woken);
                }
            }
        }
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for any async runtime. `load` is polled
    /// only if this call has to load. If the call is dropped meanwhile, a waiter takes over.
    ///
    /// Blocking and async callers share loads. A blocked thread could be the one that the load needs,
    /// so it takes over after a second, or at once if the load began on that thread.
    pub async fn get_or_insert_async<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl Future<Output = V>,
    ) -> Value {
        let Ok(value) = self.load_async(key, load, Ok::<_, Infallible>).await;
        value
    }

    /// As [`get_or_insert_async`](Self::get_or_insert_async), for a loader that can fail.
    ///
    /// # Errors
    ///
    /// The error of this call's own `load`. It is neither cached nor shared: a waiter takes over.
    #[inline]
    pub fn try_get_or_insert_async<V: AsRef<[u8]>, E>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl Future<Output = Result<V, E>>,
    ) -> impl Future<Output = Result<Value, E>> {
        self.load_async(key, load, |result| result)
    }

    /// `convert` spares callers from wrapping `load` in another future, which would double its size.
    pub(crate) async fn load_async<T, V: AsRef<[u8]>, E>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl Future<Output = T>,
        convert: impl FnOnce(T) -> Result<V, E>,
    ) -> Result<Value, E> {
        let request = Request { cache: self, key: self.key(key.as_ref()), runner: Runner::Task };
        if let Some(value) = request.hit() {
            return Ok(value);
        }
        let mut turn = request.first_turn();
        loop {
            match turn {
                Turn::Done(value) => return Ok(value),
                Turn::Load(duty) => {
                    let (id, mut load) = (duty.id, pin!(load));
                    let output =
                        poll_fn(|context| id.enclose(|| load.as_mut().poll(context))).await;
                    return duty.finish(id.enclose(|| convert(output)));
                }
                Turn::Wait(mut waiter) => {
                    let woken = poll_fn(|context| waiter.poll(context)).await;
                    turn = request.turn_after(waiter, woken);
                }
            }
        }
    }
}
