//! Keeping a session open for one prefix, and retrying calls across sessions.

use std::sync::Arc;

use leafcache_delta::Epoch;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::Error;
use crate::builder::Settings;
use crate::connection::{ActiveMember, Connection, State, retry};
use crate::failure::Failure;
use crate::history::History;
use crate::own_writes::OwnWrites;
use crate::prefix::Source;
use crate::session::{Session, Start};
use crate::watch::Delivery;

pub(crate) struct Follower {
    pub connection: Arc<Connection>,
    pub settings: Arc<Settings>,
    pub source: Arc<Source>,
    /// Bumped whenever a pull would get something new.
    pub gate: leafcache_delta::Revision,
    pub own_writes: OwnWrites,
    first_epoch: Epoch,
    history: Mutex<Option<Arc<History>>>,
    state: watch::Sender<State<Session>>,
}

impl Follower {
    pub(crate) fn new(connection: Arc<Connection>, source: Source) -> Self {
        let first_epoch = Epoch::random();
        Self {
            settings: connection.settings.clone(),
            connection,
            source: Arc::new(source),
            gate: Default::default(),
            own_writes: OwnWrites::new(first_epoch),
            first_epoch,
            history: Mutex::default(),
            state: watch::Sender::new(State::Opening(None)),
        }
    }

    pub(crate) fn history(&self) -> Option<Arc<History>> {
        self.history.lock().clone()
    }

    pub(crate) fn endpoint(&self) -> Option<String> {
        match &*self.state.borrow() {
            State::Open(session) => Some(session.member.endpoint.clone()),
            _ => None,
        }
    }

    /// Opens one session after another, for ever.
    pub(crate) async fn maintain(self: Arc<Self>) {
        let (mut epoch, mut delivery, mut retry) = (self.first_epoch, Delivery::Whole, retry());
        loop {
            let active = self.active_member().await;
            let start = self.history().map_or(Start::New(epoch), Start::Resume);
            let state = match self.run_session(&active, start, delivery).await {
                // The other prefixes go on using the member.
                Failure::Failed(error) if error.is_final() && !active.member.is_broken() => {
                    tracing::debug!(%error, source = ?self.source, "cannot follow this prefix");
                    State::Failing(error)
                }
                Failure::Failed(error) => {
                    active.left.set(error.clone());
                    State::Opening(Some(error))
                }
                Failure::Compacted | Failure::Ahead => State::Opening(None),
                Failure::CaughtUp => {
                    delivery = Delivery::Whole;
                    State::Opening(None)
                }
                Failure::Oversized if delivery == Delivery::Whole => {
                    delivery = Delivery::Fragments;
                    State::Opening(None)
                }
                reason @ (Failure::Oversized | Failure::Diverged(_)) => {
                    tracing::info!(%reason, source = ?self.source, "starting a new epoch");
                    *self.history.lock() = None;
                    (epoch, delivery) = (Epoch(epoch.0.wrapping_add(1)), Delivery::Whole);
                    State::Opening(None)
                }
            };
            self.state.send_replace(state);
            retry.pause().await;
        }
    }

    /// Waits for the connection to have a member, and meanwhile passes its errors on.
    async fn active_member(&self) -> Arc<ActiveMember> {
        let mut states = self.connection.state.subscribe();
        loop {
            match &*states.borrow_and_update() {
                State::Open(active) if !active.left.is_set() => return active.clone(),
                State::Open(_) => {}
                State::Opening(last) => _ = self.state.send_replace(State::Opening(last.clone())),
                State::Failing(last) => _ = self.state.send_replace(State::Failing(last.clone())),
            }
            states.changed().await.expect("the connection holds the sender");
        }
    }

    /// Returns why the session could not open, or why it ended.
    async fn run_session(
        &self,
        active: &ActiveMember,
        start: Start,
        delivery: Delivery,
    ) -> Failure {
        let (member, settings) = (active.member.clone(), self.settings.clone());
        let open = Session::open(member, settings, self.source.clone(), start, delivery);
        let (session, events) = match active.left.race(open).await {
            Ok(Ok((session, events))) => (Arc::new(session), events),
            Ok(Err(failure)) => return failure,
            Err(error) => return error.into(),
        };
        *self.history.lock() = Some(session.history.clone());
        self.state.send_replace(State::Open(session.clone()));
        self.gate.bump();
        let outcome = active.left.race(session.run(events, &self.gate)).await;
        let failure = outcome.unwrap_or_else(Failure::from);
        session.end(failure.clone());
        failure
    }

    /// Waits for the first session.
    pub(crate) async fn established(&self) -> Result<(), Error> {
        let session = self.session_unless(|error| !matches!(error, Error::NoLeader { .. }));
        self.with_timeout(session).await.map(drop)
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>, Error> {
        self.session_unless(Error::is_final).await
    }

    async fn session_unless(&self, gives_up: fn(&Error) -> bool) -> Result<Arc<Session>, Error> {
        let mut states = self.state.subscribe();
        loop {
            match &*states.borrow_and_update() {
                State::Open(session) if !session.has_ended() => return Ok(session.clone()),
                State::Failing(error) if gives_up(error) => return Err(error.clone()),
                _ => {}
            }
            states.changed().await.expect("the follower holds the sender");
        }
    }

    /// Returns once no session is open.
    pub(crate) async fn disconnected(&self) {
        _ = self.state.subscribe().wait_for(|state| !matches!(state, State::Open(_))).await;
    }

    pub(crate) async fn with_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let after = self.settings.timeout;
        timeout(after, call).await.map_err(|_| {
            let last = match &*self.state.borrow() {
                State::Open(_) => None,
                State::Opening(last) => last.clone(),
                State::Failing(last) => Some(last.clone()),
            };
            Error::Timeout { after, last: last.map(Box::new) }
        })?
    }

    /// Repeats `read` until it succeeds, is refused or runs out of time.
    pub(crate) async fn read<T, F>(&self, read: impl Fn(Arc<Session>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        self.with_timeout(async {
            loop {
                let session = self.session().await?;
                let attempt = async {
                    let outcome = read(session.clone()).await;
                    if let Err(Failure::Ahead) = outcome {
                        session.cluster_revision().await?;
                    }
                    outcome
                };
                match session.while_open(attempt).await {
                    Some(Ok(answer)) => return Ok(answer),
                    Some(Err(Failure::Failed(error))) if error.is_final() => return Err(error),
                    None | Some(Err(Failure::Compacted | Failure::Ahead)) => {}
                    Some(Err(failure)) => session.end(failure),
                }
            }
        })
        .await
    }
}
