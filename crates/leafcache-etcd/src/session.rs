//! A connection to one member, from proving that it continues the history until it fails.

use std::convert::Infallible;
use std::sync::Arc;

use etcd_client::{KeyValue, WatchResponseStream};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Revision;
use crate::builder::Settings;
use crate::error::Trouble;
use crate::history::{Head, History};
use crate::member::{Member, Standing, within};
use crate::watch::Watch;

pub(crate) struct Session {
    pub member: Member,
    pub history: Arc<History>,
    pub settings: Arc<Settings>,
    pub watch: Watch,
    ended: watch::Sender<Option<Trouble>>,
}

impl Session {
    /// Continues `previous` if the member has the same past, and otherwise begins a new history.
    pub(crate) async fn open(
        endpoint: &str,
        settings: Arc<Settings>,
        previous: Option<Arc<History>>,
    ) -> Result<(Self, WatchResponseStream), Trouble> {
        let (member, standing) = within(settings.patience(), endpoint, async {
            let member = Member::connect(endpoint, &settings).await?;
            let standing = member.standing(&settings.source).await?;
            Ok((member, standing))
        })
        .await?;
        let (history, (watch, events)) = within(settings.stall(), endpoint, async {
            let (history, start) = match previous {
                Some(history) => (history.clone(), recognise(&member, &standing, &history).await?),
                None => {
                    let Standing { origin, revision } = standing;
                    let keys = member.count_at(&origin.prefix, revision).await?;
                    let history = History::new(origin, Head { revision, keys }, settings.backlog);
                    (Arc::new(history), revision)
                }
            };
            let watch = Watch::open(&member, &history.origin.prefix, start).await?;
            Ok((history, watch))
        })
        .await?;
        Ok((Self { member, history, settings, watch, ended: watch::Sender::new(None) }, events))
    }

    /// Feeds the history until something goes wrong.
    pub(crate) async fn run(
        &self,
        events: WatchResponseStream,
        gate: &leafcache_delta::Revision,
    ) -> Trouble {
        let work = async {
            tokio::try_join!(self.follow(events, gate), self.check_member(), self.check_watch())
        };
        if let Some(Err(trouble)) = self.while_open(work).await {
            self.end(trouble);
        }
        self.ended.borrow().clone().expect("the work ends only with the session")
    }

    /// Notices a dead connection or a member without a quorum.
    async fn check_member(&self) -> Result<Infallible, Trouble> {
        loop {
            sleep(self.settings.heartbeat()).await;
            self.probe().await?;
        }
    }

    /// Notices a watch that has fallen silent on a member that is well.
    async fn check_watch(&self) -> Result<Infallible, Trouble> {
        loop {
            sleep(self.settings.heartbeat()).await;
            if self.watch.proves_cheaply() {
                self.confirm().await?;
            }
        }
    }

    /// Waits until the history has every write that was acknowledged before this call.
    pub(crate) async fn confirm(&self) -> Result<(), Trouble> {
        self.reach(self.probe().await?).await
    }

    /// The cluster's revision. The client reconnects silently, so each answer is checked for
    /// coming from the same cluster.
    pub(crate) async fn probe(&self) -> Result<Revision, Trouble> {
        let known = self.history.head().revision;
        let standing = self.member.standing(&self.settings.source);
        let standing = within(self.settings.patience(), &self.member.endpoint, standing).await?;
        compare(&standing, &self.history, known).map(|()| standing.revision)
    }

    /// Only the first reason counts.
    pub(crate) fn end(&self, trouble: Trouble) {
        self.ended.send_modify(|ended| _ = ended.get_or_insert(trouble));
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.borrow().is_some()
    }

    pub(crate) async fn while_open<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut ended = self.ended.subscribe();
        tokio::select! {
            biased;
            _ = ended.wait_for(Option::is_some) => None,
            outcome = work => Some(outcome),
        }
    }
}

fn compare(standing: &Standing, history: &History, known: Revision) -> Result<(), Trouble> {
    if standing.origin.cluster != history.origin.cluster {
        Err(Trouble::Diverged("this is another cluster"))
    } else if standing.origin != history.origin {
        Err(Trouble::Diverged("the alias has changed"))
    } else if standing.revision < known {
        Err(Trouble::Diverged("the revision went backwards"))
    } else {
        Ok(())
    }
}

/// Checks that the cluster's past is `history`, and gives the revision from which to watch.
///
/// A restored cluster can keep its id and be past the old revision before anyone looks. If the
/// backup is older than the witness, the witness is missing. If not, the two pasts differ only by
/// deletions, which change the count, or by puts after the witness, which the watch will replay.
async fn recognise(
    member: &Member,
    standing: &Standing,
    history: &History,
) -> Result<Revision, Trouble> {
    let head = history.head();
    compare(standing, history, head.revision)?;
    let witness = history.witness().ok_or(Trouble::Diverged("no write has been seen yet"))?;
    let found = member.get_at(witness.key().to_vec(), witness.mod_revision()).await?;
    let same = |found: KeyValue| {
        (found.mod_revision(), found.version(), found.value())
            == (witness.mod_revision(), witness.version(), witness.value())
    };
    if found.is_some_and(same)
        && member.count_at(&history.origin.prefix, head.revision).await? == head.keys
    {
        Ok(witness.mod_revision())
    } else {
        Err(Trouble::Diverged("the cluster has another past"))
    }
}
