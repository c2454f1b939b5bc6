//! Choosing the member that all of a connection's prefixes use, and keeping a standby.
//!
//! etcd hashes a password for about 50 ms, and goes on hashing if the client gives up. A crowd of
//! clients that gave up and tried again would keep it busy for ever. So a sign-in is left to run
//! while other members are tried, and a member that was only slow is used again without one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use leafcache_feed::{Backoff, Retry};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::builder::Settings;
use crate::failure::Failure;
use crate::latch::Latch;
use crate::member::{Member, within};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A sign-in may take this many times the time-out of a call.
const SIGN_IN_TIMEOUTS: u32 = 6;
/// A silent member gets this many times its last sign-in to answer, before another is begun.
const SIGN_INS_OF_GRACE: u32 = 20;

pub(crate) struct Connection {
    pub settings: Arc<Settings>,
    pub state: watch::Sender<State<ActiveMember>>,
    standby: Mutex<Option<Arc<Member>>>,
}

/// Of a connection, whose `T` is its member, or of a follower, whose `T` is its session.
pub(crate) enum State<T> {
    Open(Arc<T>),
    /// With the latest reason for not being open.
    Opening(Option<Error>),
    /// Everything has been tried at least once. This is the most telling of the errors.
    Failing(Error),
}

/// A member, from when it is chosen until a follower finds fault with it.
pub(crate) struct ActiveMember {
    pub member: Arc<Member>,
    pub left: Latch<Error>,
}

/// An endpoint, during one search for a member.
struct Candidate<'a> {
    endpoint: &'a str,
    /// The standby or the member last used, if it is at this endpoint.
    known: Option<Arc<Member>>,
    pause: Duration,
    backoff: Backoff,
    /// A wrong password costs etcd as much as a right one, so these pauses grow longer.
    after_refusal: Backoff,
}

/// The pauses between attempts that cost etcd little.
pub(crate) fn retry() -> Retry {
    Retry::new(Backoff::new(FIRST_PAUSE, LONGEST_PAUSE), LONGEST_PAUSE)
}

impl Connection {
    pub(crate) fn new(settings: Settings) -> Self {
        let state = watch::Sender::new(State::Opening(None));
        Self { settings: Arc::new(settings), state, standby: Mutex::default() }
    }

    pub(crate) fn standby(&self) -> Option<String> {
        self.standby.lock().as_ref().map(|member| member.endpoint.clone())
    }

    /// Uses one member after another, for ever.
    pub(crate) async fn maintain(self: Arc<Self>) {
        let mut endpoints = Vec::from_iter(self.settings.endpoints.iter().map(String::as_str));
        endpoints.sort_unstable();
        endpoints.dedup();
        // This spreads processes over the members.
        fastrand::shuffle(&mut endpoints);
        let (mut known, mut retry) = (Vec::new(), retry());
        loop {
            let member = self.choose(&endpoints, &known).await;
            *self.standby.lock() = known.into_iter().find(|it| {
                it.endpoint != member.endpoint && it.lineage == member.lineage && !it.is_broken()
            });
            let active = Arc::new(ActiveMember { member: member.clone(), left: Latch::new() });
            self.state.send_replace(State::Open(active.clone()));

            let Err(error) = active.left.race(self.keep_standby(&endpoints, &member)).await;
            tracing::warn!(%error, "leaving this member");
            self.state.send_replace(State::Opening(Some(error)));
            known = self.standby.lock().take().into_iter().chain([member]).collect();
            retry.pause().await;
        }
    }

    /// The first member to answer. The `known` ones go first, as they need no sign-in and keep their
    /// lineage. Each further endpoint joins in when the one before has failed or is slow.
    async fn choose(&self, endpoints: &[&str], known: &[Arc<Member>]) -> Arc<Member> {
        let rank = |endpoint: &str| known.iter().position(|member| member.endpoint == endpoint);
        let mut order = endpoints.to_vec();
        order.sort_by_key(|endpoint| rank(endpoint).unwrap_or(usize::MAX));
        let mut waiting = order.into_iter().map(|endpoint| Candidate {
            endpoint,
            known: rank(endpoint).map(|index| known[index].clone()).filter(|it| !it.is_broken()),
            pause: Duration::ZERO,
            backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
            after_refusal: Backoff::new(LONGEST_PAUSE, self.settings.timeout),
        });
        let (mut running, mut errors) = (FuturesUnordered::new(), HashMap::new());
        let mut next_start = pin!(sleep(Duration::ZERO));
        loop {
            tokio::select! {
                () = &mut next_start, if waiting.len() > 0 => {
                    let candidate = waiting.next().expect("one is waiting");
                    if errors.is_empty() && known.is_empty() {
                        let silence = Error::unreachable(candidate.endpoint, "no answer");
                        self.state.send_replace(State::Opening(Some(silence)));
                    }
                    running.push(self.attempt(candidate));
                    next_start.set(sleep(self.settings.request_timeout()));
                }
                Some((candidate, outcome)) = running.next() => {
                    let error = match outcome {
                        Ok(member) => return member,
                        Err(failure) => failure.into_error(candidate.endpoint),
                    };
                    tracing::debug!(%error, "cannot use this member");
                    let is_first = errors.insert(candidate.endpoint, error).is_none();
                    // A known member that is waiting for an election keeps its lead.
                    if is_first && candidate.known.is_none() {
                        next_start.set(sleep(Duration::ZERO));
                    }
                    self.report(&errors, endpoints.len(), is_first);
                    running.push(self.attempt(candidate));
                }
            }
        }
    }

    fn report(&self, errors: &HashMap<&str, Error>, endpoints: usize, is_news: bool) {
        let error = errors.values().max_by_key(|error| how_telling(error)).cloned();
        self.state.send_replace(match error {
            Some(error) if errors.len() == endpoints => {
                if is_news {
                    tracing::warn!(%error, "cannot use any member");
                }
                State::Failing(error)
            }
            error => State::Opening(error),
        });
    }

    async fn attempt<'a>(
        &self,
        mut candidate: Candidate<'a>,
    ) -> (Candidate<'a>, Result<Arc<Member>, Failure>) {
        sleep(candidate.pause).await;
        candidate.pause = candidate.backoff.pause();
        let outcome = match &candidate.known {
            Some(member) => self.revive(member).await,
            None => {
                let began = Instant::now();
                let outcome = self.connect(candidate.endpoint).await;
                // A member that is slow to fail is busy, so the crowd spreads out further.
                let cost = began.elapsed().min(self.settings.timeout);
                candidate.pause += cost.mul_f64(fastrand::f64());
                if let Err(Failure::Failed(Error::Refused { .. })) = outcome {
                    candidate.pause = candidate.pause.max(candidate.after_refusal.pause());
                }
                outcome.map(Arc::new)
            }
        };
        candidate.known.take_if(|member| member.is_broken());
        (candidate, outcome)
    }

    async fn connect(&self, endpoint: &str) -> Result<Member, Failure> {
        let limit = self.settings.timeout.saturating_mul(SIGN_IN_TIMEOUTS);
        within(limit, endpoint, Member::connect(endpoint, &self.settings)).await
    }

    /// `member` if it answers, or a new connection to its endpoint if the old one is a black hole.
    async fn revive(&self, member: &Arc<Member>) -> Result<Arc<Member>, Failure> {
        let replacement = async {
            let grace = (member.sign_in_time * SIGN_INS_OF_GRACE).min(self.settings.timeout);
            sleep(grace.max(self.settings.request_timeout())).await;
            let replacement = self.connect(&member.endpoint).await?;
            // A member that has just thawed answers both, and only the old one has the lineage.
            sleep(self.settings.heartbeat()).await;
            Ok(Arc::new(replacement))
        };
        tokio::select! {
            outcome = member.check() => outcome.map(|()| member.clone()),
            outcome = replacement => outcome,
        }
    }

    /// Keeps a second member signed in, in the lineage of `active`.
    async fn keep_standby(&self, endpoints: &[&str], active: &Member) -> Infallible {
        let others = endpoints.iter().filter(|&&endpoint| endpoint != active.endpoint);
        let mut backoff = Backoff::new(FIRST_PAUSE, self.settings.timeout);
        for endpoint in others.cycle() {
            self.outlast_standby().await;
            sleep(backoff.pause().saturating_add(active.sign_in_time)).await;
            let enlist = async {
                let mut standby = self.connect(endpoint).await?;
                let limit = self.settings.stall_timeout();
                within(limit, &active.endpoint, standby.join_lineage(active)).await?;
                Ok::<_, Failure>(standby)
            };
            match enlist.await {
                Ok(standby) => *self.standby.lock() = Some(Arc::new(standby)),
                Err(error) => tracing::debug!(%error, "cannot use this member as the standby"),
            }
        }
        pending().await
    }

    /// Returns once there is no standby, having dropped one that stopped answering.
    async fn outlast_standby(&self) {
        let Some(standby) = self.standby.lock().clone() else { return };
        while within(self.settings.stall_timeout(), &standby.endpoint, standby.ping()).await.is_ok()
        {
            sleep(self.settings.heartbeat()).await;
        }
        *self.standby.lock() = None;
    }
}

/// A member that answers says more about the cluster than one that does not.
fn how_telling(error: &Error) -> u8 {
    match error {
        _ if error.is_final() => 3,
        Error::NoLeader { .. } => 2,
        Error::Unsupported { .. } => 1,
        _ => 0,
    }
}
