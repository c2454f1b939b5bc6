//! Watches that fail on a member that is well. A real one cannot be made to, so these tests stand
//! between the stream and the session and keep events back.

use furrballs_cluster::{Cluster, QUICK, until};
use tokio::runtime::{Builder, Runtime};

use super::*;
use crate::Etcd;

struct Rig {
    session: Session,
    events: WatchResponseStream,
    cluster: Cluster,
    runtime: Runtime,
}

impl Rig {
    /// A session whose watch covers the whole cluster, whatever the release.
    fn new() -> Self {
        let cluster = Cluster::start(1, QUICK);
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let builder = || Etcd::prefix(cluster.endpoints(), "p/").timeout(Duration::from_secs(4));
        let settings = until("a connection", || builder().connect().ok()).link.settings.clone();
        let open = async || {
            let (mut session, _) =
                Session::open(&settings.endpoints[0], settings.clone(), None).await?;
            let (everything, start) = (Prefix(Bytes::new()), session.watch.reached());
            let (watch, events) =
                Watch::create(&session.member, &everything, start, Proof::EveryRevision).await?;
            session.watch = watch;
            Ok::<_, Trouble>((session, events))
        };
        let (session, events) = until("a session", || runtime.block_on(open()).ok());
        Self { session, events, cluster, runtime }
    }

    /// Writes `key`, and returns what the watch sends without showing it to the session.
    fn put(&mut self, key: &str) -> WatchResponse {
        self.cluster.call(async |client| client.put(key, "value", None).await);
        self.runtime.block_on(next(&self.session.member, &mut self.events)).unwrap()
    }

    fn deliver(&self, response: &WatchResponse) -> Result<(), Trouble> {
        self.runtime.block_on(self.session.take(response, &Default::default()))
    }

    /// Tries again if a loaded machine has made the member seem dead.
    fn confirm(&self) -> Result<(), Trouble> {
        until("a verdict", || match self.runtime.block_on(self.session.confirm()) {
            Err(Trouble::Failed(_)) => None,
            verdict => Some(verdict),
        })
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_watch_that_skips_a_revision_ends_the_epoch() {
    let mut rig = Rig::new();
    let [first, lost, last] = ["p/first", "elsewhere", "p/last"].map(|key| rig.put(key));
    rig.deliver(&first).unwrap();
    assert!(matches!(rig.deliver(&last), Err(Trouble::Diverged("the watch skipped a revision"))));
    assert_eq!(rig.session.history.head().keys, 1);

    [lost, last].iter().try_for_each(|response| rig.deliver(response)).unwrap();
    assert_eq!(rig.session.history.head().keys, 2);
}

#[test]
#[ignore = "needs etcd"]
fn a_watch_that_stalls_confirms_nothing_and_ends_the_epoch() {
    let mut rig = Rig::new();
    let withheld = rig.put("p/key");
    assert!(matches!(rig.confirm(), Err(Trouble::Diverged("the watch has stalled"))));

    rig.deliver(&withheld).unwrap();
    rig.confirm().unwrap();
}
