//! Giving a mirror the whole prefix.

use leafcache_delta::{Delta, Pull};
use leafcache_feed::Reader;

use crate::Revision;
use crate::failure::Failure;
use crate::page::Page;
use crate::session::Session;

impl Session {
    /// The next page of the snapshot that `pull` is part of, or else the first of a new one.
    pub(crate) async fn snapshot(&self, reader: &Reader, pull: &Pull) -> Result<Delta, Failure> {
        let begun = self.history.revision_of(pull.since);
        if let Some((begun, page)) = begun.zip(pull.resume.as_deref().and_then(Page::decode))
            && page.revision >= self.history.agreement.lock().since
            && let Some(delta) = self.snapshot_page(reader, begun, page).await?
        {
            return Ok(delta);
        }
        self.confirm().await?;
        let revision = self.history.head();
        self.history.log.hold(reader, self.history.cursor(revision));
        self.history.digests.lock().begin_snapshot();
        let page = Page::first(&self.history.origin.prefix, revision);
        let delta = self.snapshot_page(reader, revision, page).await?;
        let mut delta = delta.ok_or(Failure::Compacted)?;
        delta.snapshot = true;
        Ok(delta)
    }

    /// `None` if the snapshot that began at the revision `begun` cannot be finished.
    async fn snapshot_page(
        &self,
        reader: &Reader,
        begun: Revision,
        mut page: Page,
    ) -> Result<Option<Delta>, Failure> {
        let contents = loop {
            match self.member.read_page(&self.history.origin.prefix, page.clone()).await {
                // Starting again might never end, if compactions come faster than snapshots.
                Err(Failure::Compacted) => {
                    self.confirm().await?;
                    page.revision = self.history.head();
                }
                outcome => break outcome?,
            }
        };
        let is_last = contents.next.is_none();
        self.history.digests.lock().add_page(&contents.changes, contents.keys_in_range, is_last);

        let mut delta = Delta::new(self.history.cursor(begun), contents.changes);
        delta.resume = contents.next.as_ref().map(Page::encode);
        // Pages of several revisions make one state once every change since the first is added.
        if is_last && page.revision != begun {
            let Some(since) = self.history.log.delta(reader, delta.cursor) else { return Ok(None) };
            delta.changes.extend(since.changes);
            delta.cursor = since.cursor;
        }
        Ok(Some(delta))
    }
}
