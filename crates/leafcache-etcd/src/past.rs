//! Proving that a member can continue a history.

use crate::Revision;
use crate::builder::Settings;
use crate::failure::Failure;
use crate::history::History;
use crate::member::{ClusterState, Member, within};
use crate::page::Page;

/// So few revisions are replayed, however small the prefix.
const SHORT_REPLAY: usize = 1000;

/// Checks that `member` has the past of `history`. If that takes a comparison of the whole prefix,
/// gives the revision at which the two were equal, which may be after the history's head.
///
/// Nothing less would do for a member of another lineage. A deployment that is rolled back by a
/// restore and run again can repeat every key and revision, and change a single value.
pub(crate) async fn check_past(
    member: &Member,
    settings: &Settings,
    state: &ClusterState,
    history: &History,
) -> Result<Option<Revision>, Failure> {
    let head = history.head();
    history.check(state, head)?;
    let compacted = member.has_compacted(&history.origin.prefix, head);
    let compacted = within(settings.request_timeout(), &member.endpoint, compacted).await?;

    // To replay, etcd loads every write since the head, to any prefix. A prefix that has had none of
    // them can go straight to the latest revision.
    let keys = history.digests.lock().keys().unwrap_or(usize::MAX);
    let is_far_behind = state.revision.abs_diff(head) > keys.max(SHORT_REPLAY) as u64;
    if (compacted || is_far_behind)
        && is_equal_at(member, settings, history, state.revision).await?
    {
        Ok(Some(state.revision))
    } else if compacted {
        Err(Failure::Diverged("changes to the prefix have been compacted"))
    } else if history.agreement.lock().lineage == member.lineage {
        Ok(None)
    } else if is_equal_at(member, settings, history, head).await? {
        Ok(Some(head))
    } else {
        Err(Failure::Diverged("the cluster has another past"))
    }
}

/// Whether the prefix at `revision` holds just what the history has at its head.
async fn is_equal_at(
    member: &Member,
    settings: &Settings,
    history: &History,
    revision: Revision,
) -> Result<bool, Failure> {
    let keys = history.digests.lock().keys().ok_or(Failure::Diverged("nothing was loaded"))?;
    let prefix = &history.origin.prefix;
    let (mut next, mut compared) = (Some(Page::first(prefix, revision)), 0);
    while let Some(page) = next {
        let read = within(settings.timeout, &member.endpoint, member.read_page(prefix, page));
        let contents = match read.await {
            // Starting again might never end, whereas a snapshot outlasts compactions.
            Err(Failure::Compacted) => return Err(Failure::Diverged("etcd compacted meanwhile")),
            outcome => outcome?,
        };
        if !history.digests.lock().agree_with(&contents.changes) {
            return Ok(false);
        }
        (next, compared) = (contents.next, compared + contents.changes.len());
    }
    Ok(compared == keys)
}
