//! The loops that put requests to a cache.
//!
//! They are compiled once for each cache, so its calls inline as they would in a user's code. The
//! rest of the harness sees a `dyn Driver` and pays one indirect call for a batch.

use std::hint::black_box;

use tokio::runtime::{Builder, Runtime};

use crate::{Call, Client, Operation, Request, Setup, Subject};

/// Keys in one call of [`Subject::read_many`].
const KEYS_AT_ONCE: usize = 32;

/// Whose cache a contender is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Furrballs, in some configuration.
    Ours,
    /// Another project's.
    Peer,
}

/// A cache that can be named on the command line.
#[derive(Clone, Copy)]
pub struct Contender {
    /// Its name in flags and tables.
    pub name: &'static str,
    /// Whose it is.
    pub side: Side,
    /// Whether it keeps its whole memory within a bound in bytes, rather than summing weights.
    pub bounds_memory: bool,
    /// Builds it, or gives `None` if it lacks something that the set-up asks for.
    pub build: fn(&Setup) -> Option<Box<dyn Driver>>,
}

/// A [`Subject`] with its type erased.
pub trait Driver: Send + Sync {
    /// Serves up to [`Client::BATCH`] requests and counts their reads and hits in `client`.
    fn serve(&self, call: Call, requests: &[Request], client: &mut Client);
    /// Reads a key, inserts it after a miss, and tells whether it was a hit.
    fn access(&self, key: &[u8], value: &[u8]) -> bool;
    /// See [`Subject::write`].
    fn write(&self, key: &[u8], value: &[u8]);
    /// See [`Subject::remove`].
    fn remove(&self, key: &[u8]);
    /// See [`Subject::contains`].
    fn contains(&self, key: &[u8]) -> bool;
    /// See [`Subject::entries`].
    fn entries(&self) -> Option<usize>;
    /// See [`Subject::settle`].
    fn settle(&self);
}

/// Erases the type of `subject`.
pub fn boxed(subject: impl Subject) -> Box<dyn Driver> {
    Box::new(Driven(subject))
}

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().build().expect("it opens nothing");
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.with(|runtime| runtime.block_on(future))
}

#[derive(Default)]
struct Tally {
    reads: u64,
    misses: u64,
    sum: u64,
}

impl Tally {
    #[inline]
    fn read(&mut self, sum: u64, missed: bool) {
        self.reads += 1;
        self.misses += u64::from(missed);
        self.sum ^= sum;
    }
}

struct Driven<S>(S);

impl<S: Subject> Driven<S> {
    #[inline(never)]
    fn singly(
        &self,
        requests: &[Request],
        client: &Client,
        read: impl Fn(&S, &[u8]) -> Option<u64>,
    ) -> Tally {
        let mut tally = Tally::default();
        for (&request, key) in requests.iter().zip(client.keys()) {
            let store = match request.operation() {
                operation @ (Operation::Read | Operation::Probe) => {
                    let found = read(&self.0, key);
                    tally.read(found.unwrap_or(0), found.is_none());
                    found.is_none() && operation == Operation::Read
                }
                Operation::Write => true,
                Operation::Remove => {
                    self.0.remove(key);
                    false
                }
            };
            if store {
                self.0.write(key, client.value(request));
            }
        }
        tally
    }

    fn in_batches(&self, requests: &[Request], client: &Client) -> Tally {
        let mut tally = Tally::default();
        let mut spelled = client.keys();
        for batch in requests.chunks(KEYS_AT_ONCE) {
            let mut keys: [&[u8]; KEYS_AT_ONCE] = [&[]; KEYS_AT_ONCE];
            keys.iter_mut().zip(&mut spelled).for_each(|(slot, key)| *slot = key);
            let mut missing = (1u64 << batch.len()) - 1;
            self.0.read_many(&keys[..batch.len()], |position, sum| {
                missing &= !(1 << position);
                tally.read(sum, false);
            });
            while missing != 0 {
                let position = missing.trailing_zeros() as usize;
                missing &= missing - 1;
                tally.read(0, true);
                self.0.write(keys[position], client.value(batch[position]));
            }
        }
        tally
    }

    fn loading(&self, requests: &[Request], client: &Client) -> Tally {
        let mut tally = Tally::default();
        for (&request, key) in requests.iter().zip(client.keys()) {
            let mut missed = false;
            let sum = self.0.load(key, fetch(client, request, &mut missed));
            tally.read(sum, missed);
        }
        tally
    }

    async fn loading_async(&self, requests: &[Request], client: &Client) -> Tally {
        let mut tally = Tally::default();
        for (&request, key) in requests.iter().zip(client.keys()) {
            let mut missed = false;
            let sum = self.0.load_async(key, fetch(client, request, &mut missed)).await;
            tally.read(sum, missed);
        }
        tally
    }
}

/// A loader that costs nothing and records that it ran.
#[inline]
fn fetch<'v>(client: &'v Client, request: Request, ran: &mut bool) -> impl FnOnce() -> &'v [u8] {
    move || {
        *ran = true;
        client.value(request)
    }
}

impl<S: Subject> Driver for Driven<S> {
    fn serve(&self, call: Call, requests: &[Request], client: &mut Client) {
        client.spell(requests);
        let tally = match call {
            Call::Borrow => self.singly(requests, client, S::read),
            Call::Owned => self.singly(requests, client, S::read_owned),
            Call::Unread => {
                self.singly(requests, client, |cache, key| cache.hold(key).then_some(0))
            }
            Call::Batch => self.in_batches(requests, client),
            Call::Load => self.loading(requests, client),
            Call::LoadAsync => block_on(self.loading_async(requests, client)),
        };
        black_box(tally.sum);
        client.reads += tally.reads;
        client.hits += tally.reads - tally.misses;
    }

    fn access(&self, key: &[u8], value: &[u8]) -> bool {
        let hit = self.0.read(key).is_some();
        if !hit {
            self.0.write(key, value);
        }
        hit
    }

    fn write(&self, key: &[u8], value: &[u8]) {
        self.0.write(key, value);
    }

    fn remove(&self, key: &[u8]) {
        self.0.remove(key);
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.0.contains(key)
    }

    fn entries(&self) -> Option<usize> {
        self.0.entries()
    }

    fn settle(&self) {
        self.0.settle();
    }
}
