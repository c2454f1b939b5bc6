//! Sharing one call to the primary among its waiters, be they tasks or threads.

use std::cell::Cell;
use std::future::{Future, poll_fn};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use crossbeam_utils::Backoff;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, WeakShared};
use parking_lot::Mutex;

use crate::{Error, Fault};

type Call = BoxFuture<'static, Result<(), Fault>>;

thread_local! {
    static MERGING: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as changing a leaf's rows until it is dropped.
///
/// The payload store is called meanwhile, and may run a user's eviction listener. If that reads a
/// mirror, it must not wait for a refresh: the refresh may be the one beneath it on the stack.
pub(crate) struct Merging {
    was: bool,
}

impl Merging {
    pub(crate) fn enter() -> Self {
        Self { was: MERGING.replace(true) }
    }

    pub(crate) fn on_this_thread() -> bool {
        MERGING.get()
    }
}

impl Drop for Merging {
    fn drop(&mut self) {
        MERGING.set(self.was);
    }
}

/// At most one call in progress. Any waiter drives it, so it outlives the one who began it, and it
/// is dropped with the last.
#[derive(Default)]
pub(crate) struct Flight(Mutex<Option<WeakShared<Call>>>);

impl Flight {
    /// Waits for the call in progress. If there is none, waits for the one that `begin` returns,
    /// which may find that a call has just ended and none is needed.
    pub(crate) async fn join<F>(&self, begin: impl FnOnce() -> Option<F>) -> Result<(), Fault>
    where
        F: Future<Output = Result<(), Fault>> + Send + 'static,
    {
        if Merging::on_this_thread() {
            return Err(Error::Reentrant.into());
        }
        let call = {
            let mut current = self.0.lock();
            match current.as_ref().and_then(WeakShared::upgrade) {
                Some(call) if call.peek().is_none() => call,
                _ => {
                    let Some(call) = begin() else { return Ok(()) };
                    // One panic must not strand or poison the other waiters.
                    let call = AssertUnwindSafe(call).catch_unwind().map(|outcome| {
                        outcome.unwrap_or_else(|_| Err(Error::Protocol("a call panicked").into()))
                    });
                    let call = call.boxed().shared();
                    *current = call.downgrade();
                    call
                }
            }
        };
        call.await
    }
}

/// Lets other tasks run once.
pub(crate) async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs `future` on this thread. It spins before it parks, because a refresh from a primary in
/// this process ends sooner than a parked thread can be woken.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let signal = Arc::new(Signal { woken: AtomicBool::new(false), thread: thread::current() });
    let waker = Waker::from(signal.clone());
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        let backoff = Backoff::new();
        // Pairs with the release in `wake`.
        while !signal.woken.swap(false, Ordering::Acquire) {
            if backoff.is_completed() { thread::park() } else { backoff.snooze() }
        }
    }
}

struct Signal {
    woken: AtomicBool,
    thread: Thread,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.thread.unpark();
    }
}
