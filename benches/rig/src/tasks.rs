//! Reads a second from many tasks, with or without a writer beside them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::runtime::Runtime;

const WRITER_PAUSE: Duration = Duration::from_millis(2);

/// A mirror or a client, of which each task gets a clone.
pub trait Reader: Clone + Send + 'static {
    /// What it reads by.
    type Key: Send + Sync;

    /// Whether `key` has its value.
    fn finds(&mut self, key: &Self::Key) -> impl Future<Output = Result<bool>> + Send;
}

/// The reads a second of `tasks` tasks, each of which goes round `keys` from a place of its own.
pub fn rate<R: Reader>(
    runtime: &Runtime,
    reader: &R,
    tasks: usize,
    keys: &Arc<[R::Key]>,
    duration: Duration,
) -> Result<f64> {
    let (start, done) = (Instant::now(), Arc::new(AtomicBool::new(false)));
    let readers = Vec::from_iter((0..tasks).map(|task| {
        let (mut reader, keys, done) = (reader.clone(), keys.clone(), done.clone());
        runtime.spawn(async move {
            let (mut reads, mut next) = (0_u64, task * keys.len() / tasks);
            while !done.load(Relaxed) {
                ensure!(reader.finds(&keys[next]).await?, "a key is missing");
                next = if next + 1 < keys.len() { next + 1 } else { 0 };
                reads += 1;
                // A read within a window never waits, and the other tasks must get their turn.
                if reads % 1024 == 0 {
                    tokio::task::yield_now().await;
                }
            }
            Ok(reads)
        })
    }));
    thread::sleep(duration);
    done.store(true, Relaxed);
    let reads = readers.into_iter().map(|task| runtime.block_on(task)?).sum::<Result<u64>>()?;
    Ok(reads as f64 / start.elapsed().as_secs_f64())
}

/// Runs `work` while another thread calls `write`, if there is one, with a pause after each call.
pub fn beside_a_writer<T>(
    write: Option<impl FnMut() -> Result<()> + Send>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (Some(mut write), done) = (write, &AtomicBool::new(false)) else { return work() };
    thread::scope(|scope| {
        let writer = scope.spawn(move || {
            while !done.load(Relaxed) {
                write()?;
                thread::sleep(WRITER_PAUSE);
            }
            anyhow::Ok(())
        });
        let outcome = work();
        done.store(true, Relaxed);
        writer.join().expect("the writer panicked").and(outcome)
    })
}
