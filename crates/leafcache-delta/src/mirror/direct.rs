//! Reads that go to the primary: delegated, versioned and optimistic.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Core;
use super::router::Call;
use crate::leaf::{Claim, View};
use crate::rules::Rule;
use crate::{Cursor, Error, Fault, Lookup, Payloads, Reply};

/// How long a leaf that gave no ownership proof is left alone.
const PROOF_BACK_OFF: Duration = Duration::from_secs(30);

impl<S: Payloads> Core<S> {
    pub(super) fn value_of<'a>(&self, reply: &'a Reply) -> Option<&'a Bytes> {
        reply.row.as_ref()?.value_at(self.context.clock.wall())
    }

    /// Reads `keys` at the primary, in one call.
    pub(super) async fn ask(
        self: &Arc<Self>,
        keys: &[(&[u8], Option<Cursor>)],
    ) -> Result<Vec<Reply>, Fault> {
        let routing = self.routing().await?;
        let lookups = keys.iter().map(|&(key, at)| Lookup {
            leaf: routing.leaf_of(key).id,
            key: Bytes::copy_from_slice(key),
            at,
        });
        let lookups = lookups.collect();
        drop(routing);
        let replies = self.context.primary.boxed_read(lookups).await?;
        if replies.len() != keys.len() {
            return Err(Error::Protocol("a read must give one reply for each lookup").into());
        }
        for (&(key, at), reply) in keys.iter().zip(&replies) {
            self.learn(key, reply, at.is_some());
        }
        Ok(replies)
    }

    pub(super) async fn ask_one(
        self: &Arc<Self>,
        key: &[u8],
        at: Option<Cursor>,
    ) -> Result<Reply, Fault> {
        Ok(self.ask(&[(key, at)]).await?.swap_remove(0))
    }

    /// Squares the mirror with a reply that a caller is about to see.
    fn learn(&self, key: &[u8], reply: &Reply, evicted: bool) {
        // By the routes of now, not of the call: these are the ones that later reads will use.
        let routing = self.routing.load();
        let Some(routing) = &*routing else { return };
        let leaf = routing.leaf_of(key);
        let same = |view: &View| view.version(key).matches(reply);
        if !same(&leaf.view.load()) && !Rule::CatchUpWithReplies.is_removed() {
            leaf.distrust();
        }
        if let Some(value) = self.value_of(reply).filter(|_| evicted && !Rule::Refill.is_removed())
        {
            leaf.refill(key, value, |view| same(view) || Rule::RefillOnlySameVersion.is_removed());
        }
    }

    pub(super) async fn read_current(self: &Arc<Self>, key: &[u8]) -> Result<Reply, Error> {
        let mut call = Call::begin(self, Duration::ZERO);
        loop {
            match self.ask_one(key, None).await {
                Ok(reply) => return Ok(reply),
                Err(fault) => call.recover(fault).await?,
            }
        }
    }

    /// The primary's reply, if it carries the proof that its leaf gave before. Otherwise the read
    /// must go through the mirror, and the call has served to ask for a proof.
    pub(super) async fn read_optimistically(
        self: &Arc<Self>,
        key: &[u8],
    ) -> Result<Option<Reply>, Fault> {
        let leaf = self.routing().await?.leaf_of(key).clone();
        let held = match *leaf.claim().lock() {
            Claim::Proved(proof) => Some(proof),
            Claim::Unproved { ask_at } if self.context.clock.elapsed() < ask_at => return Ok(None),
            Claim::Unproved { .. } => None,
        };
        let reply = match self.ask_one(key, None).await {
            Ok(reply) => reply,
            // The mirror may be able to answer without the primary.
            Err(Fault::Failed(Error::Unavailable(_))) => return Ok(None),
            Err(fault) => return Err(fault),
        };
        *leaf.claim().lock() = match reply.proof {
            Some(proof) => Claim::Proved(proof),
            None => Claim::Unproved { ask_at: self.context.clock.elapsed() + PROOF_BACK_OFF },
        };
        Ok((held.is_some() && held == reply.proof).then_some(reply))
    }
}
