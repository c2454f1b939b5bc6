//! Keeping a session open with some member, and retrying calls across sessions.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use etcd_client::WatchResponseStream;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::builder::Settings;
use crate::error::Trouble;
use crate::history::History;
use crate::session::Session;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Link {
    pub settings: Arc<Settings>,
    /// Bumped whenever a pull would get something new.
    pub gate: leafcache_delta::Revision,
    /// Writes that were acknowledged without the watch having delivered them, and how many of
    /// those it has delivered since.
    pub unseen_writes: AtomicU64,
    pub seen_writes: AtomicU64,
    history: Mutex<Option<Arc<History>>>,
    state: watch::Sender<State>,
}

#[derive(Clone)]
enum State {
    Open(Arc<Session>),
    /// With the reason that the last session ended.
    Opening(Option<Error>),
    /// Every endpoint has failed in turn. This is the most telling of their errors.
    Failing(Error),
}

impl Link {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings: Arc::new(settings),
            gate: Default::default(),
            unseen_writes: Default::default(),
            seen_writes: Default::default(),
            history: Default::default(),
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
        let endpoints = &self.settings.endpoints;
        let mut pause = FIRST_PAUSE;
        let mut errors = Vec::new();
        // A random start spreads processes over the members.
        for endpoint in endpoints.iter().cycle().skip(fastrand::usize(..endpoints.len())) {
            match self.open(endpoint).await {
                Ok((session, events)) => {
                    let opened = Instant::now();
                    self.serve(Arc::new(session), events).await;
                    errors.clear();
                    if opened.elapsed() > LONGEST_PAUSE {
                        pause = FIRST_PAUSE;
                    }
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot use this member");
                    errors.push(error);
                    if errors.len() < endpoints.len() {
                        continue;
                    }
                    let error = errors.drain(..).max_by_key(tells).expect("one was just added");
                    tracing::warn!(%error, "cannot use any member");
                    self.state.send_replace(State::Failing(error));
                }
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn open(&self, endpoint: &str) -> Result<(Session, WatchResponseStream), Error> {
        loop {
            match Session::open(endpoint, self.settings.clone(), self.history()).await {
                Ok(opened) => return Ok(opened),
                Err(Trouble::Failed(error)) => return Err(error),
                Err(trouble) if self.history().is_some() => self.end_epoch(&trouble),
                Err(trouble) => {
                    let (endpoint, cause) = (endpoint.to_owned(), trouble.to_string());
                    return Err(Error::Unreachable { endpoint, cause });
                }
            }
        }
    }

    async fn serve(&self, session: Arc<Session>, events: WatchResponseStream) {
        self.set_history(Some(session.history.clone()));
        self.state.send_replace(State::Open(session.clone()));
        let error = match session.run(events, &self.gate).await {
            Trouble::Failed(error) => {
                tracing::warn!(%error, "leaving this member");
                Some(error)
            }
            trouble => {
                self.end_epoch(&trouble);
                None
            }
        };
        self.state.send_replace(State::Opening(error));
    }

    fn end_epoch(&self, reason: &Trouble) {
        tracing::info!(%reason, "starting a new epoch");
        self.set_history(None);
    }

    fn set_history(&self, history: Option<Arc<History>>) {
        *self.history.lock() = history;
        self.gate.bump();
    }

    /// Waits for the first session.
    pub(crate) async fn established(&self) -> Result<(), Error> {
        let session = self.session_unless(|error| !matches!(error, Error::NoLeader { .. }));
        self.in_time(session).await.map(drop)
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>, Error> {
        self.session_unless(Error::is_final).await
    }

    async fn session_unless(&self, hopeless: fn(&Error) -> bool) -> Result<Arc<Session>, Error> {
        let mut states = self.state.subscribe();
        loop {
            match &*states.borrow_and_update() {
                State::Open(session) if !session.has_ended() => return Ok(session.clone()),
                State::Failing(error) if hopeless(error) => return Err(error.clone()),
                _ => {}
            }
            states.changed().await.expect("the link holds the sender");
        }
    }

    pub(crate) async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let after = self.settings.timeout;
        timeout(after, call).await.map_err(|_| {
            let last = match self.state.borrow().clone() {
                State::Open(_) => None,
                State::Opening(last) => last,
                State::Failing(last) => Some(last),
            };
            Error::Timeout { after, last: last.map(Box::new) }
        })?
    }

    /// Repeats `read` until it succeeds, is refused or runs out of time.
    pub(crate) async fn read<T, F>(&self, read: impl Fn(Arc<Session>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Trouble>>,
    {
        self.in_time(async {
            loop {
                let session = self.session().await?;
                let attempt = async {
                    let outcome = read(session.clone()).await;
                    if let Err(Trouble::Ahead) = outcome {
                        session.probe().await?;
                    }
                    outcome
                };
                match session.while_open(attempt).await {
                    Some(Ok(answer)) => return Ok(answer),
                    Some(Err(Trouble::Failed(error))) if error.is_final() => return Err(error),
                    None | Some(Err(Trouble::Compacted | Trouble::Ahead)) => {}
                    Some(Err(trouble)) => session.end(trouble),
                }
            }
        })
        .await
    }
}

/// A member that answers says more about the cluster than one that does not.
fn tells(error: &Error) -> (bool, bool) {
    (error.is_final(), matches!(error, Error::NoLeader { .. }))
}
