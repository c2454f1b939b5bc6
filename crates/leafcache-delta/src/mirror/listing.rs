//! Listing the keys under a prefix, as of one state of the primary.
//!
//! A listing scans its leaves' views once. If they are out of step, or a value has been replaced or
//! evicted, it refreshes and applies the changes, which an inbox has collected meanwhile. So it
//! ends however busy one leaf is. Several busy leaves may never be caught in step, and then the
//! primary is asked to list.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use super::point::Verdict;
use super::refresh::{Views, refresh};
use super::retry::Pauses;
use super::stats::Counter;
use super::{Core, Mirror};
use crate::inbox::Changes;
use crate::leaf::{HeldWrite, Requirement};
use crate::payloads::{Owned, Presence, Take};
use crate::rules::Rule;
use crate::wait::block_on;
use crate::{Cursor, Error, Fault, Payloads, Row};

/// How often a listing catches up before it asks the primary to list.
const CATCH_UP_ROUNDS: usize = 2;
/// The most keys in one read at the primary.
const LOOKUPS_AT_ONCE: usize = 1024;

impl<S: Payloads> Mirror<S> {
    /// The keys that begin with `prefix` and have a value, in byte order. They are those of one
    /// state of the primary, which is as fresh as this handle's other reads.
    ///
    /// ```
    /// # use leafcache_delta::{Embedded, Lru, Mirror};
    /// let store = Embedded::new();
    /// let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// for key in ["user:2", "group:1", "user:1"] {
    ///     store.put(key, "");
    /// }
    /// assert_eq!(mirror.keys("user:")?, ["user:1", "user:2"]);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn keys(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<Bytes>, Error> {
        block_on(self.keys_async(prefix))
    }

    /// [`Mirror::keys`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("user:1", "Ada");
    /// assert_eq!(mirror.keys_async("user:").await?, ["user:1"]);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn keys_async(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<Bytes>, Error> {
        let (core, prefix) = (&self.core, &Bytes::copy_from_slice(prefix.as_ref()));
        let keys = core.with_retries(self.tolerance, |it| core.list(prefix, it, Presence)).await?;
        Ok(keys.into_keys().collect())
    }

    /// As [`Mirror::keys`], with the values. Those that have been evicted come from the primary.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("user:1", "Ada");
    /// store.put("group:1", "admins");
    /// assert_eq!(mirror.entries("user:")?, [("user:1".into(), (*b"Ada").into())]);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn entries(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<(Bytes, S::Value)>, Error> {
        block_on(self.entries_async(prefix))
    }

    /// [`Mirror::entries`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("user:1", "Ada");
    /// assert_eq!(mirror.entries_async("user:").await?, [("user:1".into(), (*b"Ada").into())]);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn entries_async(
        &self,
        prefix: impl AsRef<[u8]>,
    ) -> Result<Vec<(Bytes, S::Value)>, Error> {
        let (core, prefix) = (&self.core, &Bytes::copy_from_slice(prefix.as_ref()));
        let entries = core.with_retries(self.tolerance, |it| core.list(prefix, it, Owned)).await?;
        Ok(entries.into_iter().collect())
    }
}

/// A listing under way.
struct Listing<S: Payloads, T: Take<S>> {
    take: T,
    found: BTreeMap<Bytes, T::Output>,
    /// Keys for which `found` may not agree with the views.
    unsettled: BTreeSet<Bytes>,
    /// What has changed since the scan. It has values that the payload store may have lost.
    changes: Changes,
}

/// A key that the views leave to the primary.
struct DelegatedKey {
    key: Bytes,
    at: Option<Cursor>,
    held: HeldWrite,
}

impl<S: Payloads, T: Take<S>> Listing<S, T> {
    fn set(&mut self, key: Bytes, output: Option<T::Output>) {
        match output {
            Some(output) => self.found.insert(key, output),
            None => self.found.remove(&key),
        };
    }

    fn set_row(&mut self, core: &Core<S>, key: Bytes, row: Option<&Row>) {
        let value = row.and_then(|row| row.value_at(core.context.time.wall()));
        let output = value.and_then(|value| self.take.bytes(value));
        self.set(key, output);
    }

    /// Settles the keys for which `views` can answer, and returns the others.
    fn settle(&mut self, core: &Core<S>, views: &Views<S>) -> Result<Vec<DelegatedKey>, Fault> {
        let (mut present, mut delegated) = (Vec::with_capacity(self.unsettled.len()), Vec::new());
        for key in std::mem::take(&mut self.unsettled) {
            let view = views.view_of(&key);
            match core.judge(view, &key, &mut self.take) {
                Verdict::Present(output) => present.push((key, output)),
                Verdict::Absent => self.set(key, None),
                Verdict::NotOwned => return Err(Fault::StaleRoute),
                Verdict::Delegate(Some(_)) if self.changes.contains_key(&key) => {
                    let row = self.changes.remove(&key).flatten();
                    self.set_row(core, key, row.as_ref());
                }
                Verdict::Delegate(at) => {
                    delegated.push(DelegatedKey { held: view.held_write(&key), key, at });
                }
            }
        }
        // The keys are in order, so this builds the tree without a search for each.
        self.found.append(&mut present.into_iter().collect());
        Ok(delegated)
    }

    /// Settles the keys for which the primary shows the write that the views hold.
    async fn delegate(&mut self, core: &Arc<Core<S>>, keys: &[DelegatedKey]) -> Result<(), Fault> {
        for keys in keys.chunks(LOOKUPS_AT_ONCE) {
            let asked = Vec::from_iter(keys.iter().map(|it| (&it.key[..], it.at)));
            let replies = core.read_primary(&asked).await?;
            core.count(Counter::Delegated, keys.len());
            for (DelegatedKey { key, held, .. }, reply) in keys.iter().zip(replies) {
                if Rule::ListOnlyMatchingReplies.requires(held.matches(&reply)) {
                    self.set_row(core, key.clone(), reply.row.as_ref());
                } else {
                    self.unsettled.insert(key.clone());
                }
            }
        }
        Ok(())
    }
}

impl<S: Payloads> Core<S> {
    async fn list<T: Take<S>>(
        self: &Arc<Self>,
        prefix: &Bytes,
        mut requirement: Requirement,
        take: T,
    ) -> Result<BTreeMap<Bytes, T::Output>, Fault> {
        let (mut inbox, mut views) = self.open_inbox(prefix, requirement, usize::MAX).await?;
        let unsettled = views.keys_under(prefix).collect();
        let mut listing =
            Listing { take, found: BTreeMap::new(), unsettled, changes: Changes::new() };
        let (mut pauses, mut rounds) = (Pauses::new(self.settings.routing_budget), 0);
        loop {
            let behind = views.out_of_step();
            if Rule::ListOneState.requires(behind.is_empty()) {
                listing.unsettled.extend(views.pending_under(prefix));
                let delegated = listing.settle(self, &views)?;
                listing.delegate(self, &delegated).await?;
                if listing.unsettled.is_empty() {
                    return Ok(listing.found);
                }
            }

            if rounds >= CATCH_UP_ROUNDS {
                if self.list_at_primary(prefix, &mut listing).await? {
                    return Ok(listing.found);
                }
                let budget = self.settings.routing_budget;
                pauses.wait(&self.context.time).await.ok_or(Error::Unsettled { budget })?;
            }
            rounds += 1;
            if behind.is_empty() {
                // The replies that did not match have forced a refresh on reads that begin now.
                requirement.began = Some(self.context.next_tick());
            }
            refresh(behind).await?;
            let routing = self.fresh_views(prefix, requirement).await?.routing;
            if let Some((changes, latest)) =
                self.take_changes(&inbox, &routing, prefix, |_, _| true)
            {
                views = latest;
                listing.unsettled.extend(changes.keys().cloned());
                listing.changes.extend(changes);
            } else {
                (inbox, views) = self.open_inbox(prefix, requirement, usize::MAX).await?;
                listing.unsettled = views.keys_under(prefix).collect();
                (listing.found, listing.changes) = Default::default();
            }
        }
    }

    /// Replaces what `listing` has found by the primary's own listing. False if it offers none.
    async fn list_at_primary<T: Take<S>>(
        self: &Arc<Self>,
        prefix: &Bytes,
        listing: &mut Listing<S, T>,
    ) -> Result<bool, Fault> {
        let Some(rows) = self.context.primary.boxed_list(prefix.clone()).await? else {
            return Ok(false);
        };
        // Later reads must not go back behind these rows.
        let routing = self.routing().await?;
        if Rule::CatchUpWithListings.applies() {
            let positions = routing.table.routes.positions_under(prefix);
            positions.for_each(|position| routing.leaves[position].force_refresh());
        }
        self.count(Counter::Delegated, rows.len());
        listing.found.clear();
        rows.into_iter().for_each(|change| listing.set_row(self, change.key, change.row.as_ref()));
        Ok(true)
    }
}
