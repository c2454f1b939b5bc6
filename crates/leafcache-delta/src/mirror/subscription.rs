//! Following the changes under a prefix.
//!
//! Nothing runs in the background: a subscriber who waits does the refreshing, woken by a bump of
//! a gate or by a timer. Refreshes made by other readers fill its inbox too.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::select;
use futures_util::stream::{self, BoxStream, StreamExt};

use super::refresh::Views;
use super::{Core, Mirror};
use crate::clock::{Nanos, nanos};
use crate::inbox::{Changes, Inbox};
use crate::leaf::{Requirement, Tolerance, View};
use crate::rules::Rule;
use crate::summary::KeyStart;
use crate::wait::block_on;
use crate::{Error, Fault, Lru, Payloads};

/// How often a waiting subscriber asks a remote primary, if its handle has no window. It is also
/// the pause after an error.
const POLL_INTERVAL: Nanos = 250_000_000;
/// Keeps a wide window from overflowing the timer.
const LONGEST_SLEEP: Nanos = 3_600_000_000_000;

/// What a [`Subscription`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<K = Bytes, V = Bytes> {
    /// The latest state of each key that has been written since the last event, in key order.
    Changed(Vec<KeyChange<K, V>>),
    /// Changes have been missed, so list the prefix again. Later events follow on from any listing
    /// that begins after this one.
    Lagged,
}

/// A key's new state, in an [`Event`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyChange<K = Bytes, V = Bytes> {
    /// The key.
    pub key: K,
    /// Its value, or `None` if it has been deleted.
    pub value: Option<V>,
    /// When the value expires. No event marks that moment.
    pub expires: Option<SystemTime>,
}

impl<K, V> Event<K, V> {
    /// The same event with its keys and values converted.
    fn try_map<L, W, E>(
        self,
        mut map_key: impl FnMut(K) -> Result<L, E>,
        mut map_value: impl FnMut(V) -> Result<W, E>,
    ) -> Result<Event<L, W>, E> {
        let Self::Changed(changes) = self else { return Ok(Event::Lagged) };
        let map = |KeyChange { key, value, expires }| {
            let (key, value): (_, Option<V>) = (map_key(key)?, value);
            Ok(KeyChange { key, value: value.map(&mut map_value).transpose()?, expires })
        };
        changes.into_iter().map(map).collect::<Result<_, E>>().map(Event::Changed)
    }
}

/// The changes under a prefix, from [`Mirror::subscribe`]. As an [`Iterator`] it blocks and never
/// ends; [`into_stream`](Self::into_stream) is for async tasks.
///
/// An error loses nothing, and neither does a cancelled call: go on receiving.
pub struct Subscription<S: Payloads = Lru, K = Bytes, V = Bytes> {
    follower: Follower<S>,
    decode: Decoder<K, V>,
    /// The last event could not be decoded, so the subscriber has missed it.
    lost_event: bool,
}

type Decoder<K, V> = Box<dyn FnMut(Event) -> Result<Event<K, V>, Error> + Send + Sync>;

impl<S: Payloads> Mirror<S> {
    /// Reports each write under `prefix` that finishes after this call, or says that it cannot. To
    /// keep a copy of the prefix, subscribe, list, and apply the events.
    ///
    /// ```
    /// # use leafcache_delta::{Embedded, Event, Lru, Mirror};
    /// let store = Embedded::new();
    /// let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// let mut users = mirror.subscribe("user:")?;
    /// store.put("user:1", "Ada");
    /// let Event::Changed(changes) = users.recv()? else { panic!("one write fits the buffer") };
    /// assert_eq!((&changes[0].key, &changes[0].value), (&"user:1".into(), &Some("Ada".into())));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn subscribe(&self, prefix: impl AsRef<[u8]>) -> Result<Subscription<S>, Error> {
        block_on(self.subscribe_async(prefix))
    }

    /// [`Mirror::subscribe`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// let mut users = mirror.subscribe_async("user:").await?;
    /// store.put("user:1", "Ada");
    /// assert!(matches!(users.recv_async().await?, Event::Changed(it) if it[0].key == "user:1"));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn subscribe_async(
        &self,
        prefix: impl AsRef<[u8]>,
    ) -> Result<Subscription<S>, Error> {
        let (core, prefix) = (&self.core, Bytes::copy_from_slice(prefix.as_ref()));
        let inbox = core.with_retries(self.tolerance, |it| core.subscribe(&prefix, it)).await?;
        let follower = Follower { mirror: self.clone(), prefix, inbox, retry_at: 0 };
        Ok(Subscription { follower, decode: Box::new(Ok), lost_event: false })
    }
}

impl<S: Payloads> Subscription<S> {
    /// A subscription that converts keys and values. If either function fails, its error takes the
    /// event's place, and the next event is [`Event::Lagged`].
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// let text = |bytes: Bytes| String::from_utf8(bytes.into()).map_err(Error::codec);
    /// let mut users = mirror.subscribe("user:")?.decode(text, text);
    /// store.put("user:1", [0xff]);
    /// assert!(matches!(users.recv(), Err(Error::Codec(_))));
    /// assert_eq!(users.recv()?, Event::Lagged);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn decode<K, V>(
        self,
        mut key: impl FnMut(Bytes) -> Result<K, Error> + Send + Sync + 'static,
        mut value: impl FnMut(Bytes) -> Result<V, Error> + Send + Sync + 'static,
    ) -> Subscription<S, K, V> {
        let decode = Box::new(move |event: Event| event.try_map(&mut key, &mut value));
        Subscription { follower: self.follower, decode, lost_event: false }
    }
}

impl<S: Payloads, K, V> Subscription<S, K, V> {
    /// Waits for the next event.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("user:1", "Ada");
    /// let mut users = mirror.subscribe("user:")?;
    /// std::thread::spawn(move || store.delete("user:1"));
    /// assert!(matches!(users.recv()?, Event::Changed(it) if it[0].value.is_none()));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn recv(&mut self) -> Result<Event<K, V>, Error> {
        block_on(self.recv_async())
    }

    /// [`Subscription::recv`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// let mut users = mirror.subscribe_async("user:").await?;
    /// std::thread::spawn(move || store.put("user:1", "Ada"));
    /// assert!(matches!(users.recv_async().await?, Event::Changed(_)));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn recv_async(&mut self) -> Result<Event<K, V>, Error> {
        loop {
            if let Some(event) = self.recv_timeout_async(Duration::MAX).await? {
                return Ok(event);
            }
        }
    }

    /// As [`Subscription::recv`], or `None` if nothing has changed by the end of `timeout`, to the
    /// handle's freshness. A call to the primary that is under way then is not cut short.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// let mut users = mirror.subscribe("user:")?;
    /// assert_eq!(users.recv_timeout(Duration::ZERO)?, None);
    /// store.put("user:1", "Ada");
    /// assert!(users.recv_timeout(Duration::ZERO)?.is_some());
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Event<K, V>>, Error> {
        block_on(self.recv_timeout_async(timeout))
    }

    /// [`Subscription::recv_timeout`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// let mut users = mirror.subscribe_async("user:").await?;
    /// store.put("group:1", "admins");
    /// assert_eq!(users.recv_timeout_async(std::time::Duration::from_millis(1)).await?, None);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn recv_timeout_async(
        &mut self,
        timeout: Duration,
    ) -> Result<Option<Event<K, V>>, Error> {
        if std::mem::take(&mut self.lost_event) {
            return Ok(Some(Event::Lagged));
        }
        let Some(event) = self.follower.next(nanos(timeout)).await? else { return Ok(None) };
        self.lost_event = true;
        let event = (self.decode)(event)?;
        self.lost_event = false;
        Ok(Some(event))
    }

    /// The events as a `Stream` that never ends, for any executor.
    ///
    /// ```
    /// use futures_util::StreamExt;
    ///
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// let mut users = mirror.subscribe_async("user:").await?.into_stream();
    /// store.put("user:1", "Ada");
    /// assert!(matches!(users.next().await.transpose()?, Some(Event::Changed(_))));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub fn into_stream(self) -> BoxStream<'static, Result<Event<K, V>, Error>>
    where
        K: 'static,
        V: 'static,
    {
        stream::unfold(self, |mut this| async move { Some((this.recv_async().await, this)) })
            .boxed()
    }
}

impl<S: Payloads, K, V> Iterator for Subscription<S, K, V> {
    type Item = Result<Event<K, V>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.recv())
    }
}

impl<S: Payloads, K, V> fmt::Debug for Subscription<S, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = KeyStart(&self.follower.prefix);
        f.debug_struct("Subscription").field("prefix", &prefix).finish_non_exhaustive()
    }
}

/// A subscription before decoding.
struct Follower<S: Payloads> {
    mirror: Mirror<S>,
    prefix: Bytes,
    inbox: Arc<Inbox>,
    /// Keeps a subscriber that loops on errors from spinning.
    retry_at: Nanos,
}

/// What a look at the leaves found.
enum Found {
    Changes(Changes),
    /// The inbox has missed changes. This one replaces it.
    Lagged(Arc<Inbox>),
    /// No change. If a leaf is remote, the oldest was confirmed at this time.
    Nothing(Option<Nanos>),
}

impl<S: Payloads> Follower<S> {
    async fn next(&mut self, timeout: Nanos) -> Result<Option<Event>, Error> {
        let Mirror { core, tolerance } = &self.mirror;
        let time = &core.context.time;
        let period = if tolerance.window > 0 { tolerance.window } else { POLL_INTERVAL };
        let deadline = time.now().saturating_add(timeout);
        if let pause @ 1.. = self.retry_at.min(deadline).saturating_sub(time.now()) {
            time.sleep(pause).await;
        }
        loop {
            // Only "nothing has changed" has to be as fresh as the handle.
            let is_last = time.now() >= deadline;
            let tolerance =
                if is_last { *tolerance } else { Tolerance { window: period, ..*tolerance } };
            self.inbox.signal.clear();
            let found = core.with_retries(tolerance, |it| core.look(&self.inbox, &self.prefix, it));
            let confirmed_at = match found.await {
                Ok(Found::Changes(changes)) => return Ok(Some(event_of(changes))),
                Ok(Found::Lagged(inbox)) => {
                    self.inbox = inbox;
                    return Ok(Some(Event::Lagged));
                }
                Ok(Found::Nothing(_)) if is_last => return Ok(None),
                Ok(Found::Nothing(confirmed_at)) => confirmed_at,
                Err(error) => {
                    self.retry_at = time.now().saturating_add(POLL_INTERVAL);
                    return Err(error);
                }
            };

            let now = time.now();
            let next_look = confirmed_at.map_or(Nanos::MAX, |at| match at.saturating_add(period) {
                due if due > now => due,
                // The primary is down, or slower than the period.
                _ => now.saturating_add(period.min(POLL_INTERVAL)),
            });
            let signal = pin!(self.inbox.signal.raised());
            match next_look.min(deadline) {
                Nanos::MAX => signal.await,
                until => {
                    let timer = pin!(time.sleep(until.saturating_sub(now).min(LONGEST_SLEEP)));
                    select(signal, timer).await;
                }
            }
        }
    }
}

fn event_of(changes: Changes) -> Event {
    let changes = changes.into_iter().map(|(key, row)| match row {
        Some(row) => KeyChange { key, value: row.value, expires: row.expires },
        None => KeyChange { key, value: None, expires: None },
    });
    Event::Changed(changes.collect())
}

impl<S: Payloads> Core<S> {
    async fn subscribe(
        self: &Arc<Self>,
        prefix: &Bytes,
        requirement: Requirement,
    ) -> Result<Arc<Inbox>, Fault> {
        let budget = self.settings.subscription_buffer;
        let (inbox, _) = self.open_inbox(prefix, requirement, budget).await?;
        for counter in inbox.leaves().filter_map(|leaf| leaf.gate.counter()) {
            counter.raise_on_bumps(&inbox.signal);
        }
        Ok(inbox)
    }

    async fn look(
        self: &Arc<Self>,
        inbox: &Inbox,
        prefix: &Bytes,
        requirement: Requirement,
    ) -> Result<Found, Fault> {
        let routing = self.fresh_views(prefix, requirement).await?.routing;
        // Reads of a pending key may have shown a later value than the inbox has.
        let ready =
            |view: &_, key: &_| Rule::HoldBackPending.requires(!View::is_pending(view, key));
        Ok(match self.take_changes(inbox, &routing, prefix, ready) {
            Some((changes, views)) if changes.is_empty() => Found::Nothing(oldest_remote(&views)),
            Some((changes, _)) => Found::Changes(changes),
            None => Found::Lagged(self.subscribe(prefix, requirement).await?),
        })
    }
}

fn oldest_remote<S: Payloads>(views: &Views<S>) -> Option<Nanos> {
    let remote = views.iter().filter(|(leaf, _)| !leaf.published.gate.is_local());
    remote.map(|(_, view)| view.freshness.confirmed_at).min()
}
