//! Writers and mirrors that run while a test does its worst, every read checked against the
//! history of acknowledged writes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use furrballs_cluster::{Cluster, until};
use leafcache_delta::{Error, Lru, Mirror};
use leafcache_etcd::client::{Compare, CompareOp, Txn, TxnOp};
use leafcache_etcd::{Builder, Etcd};

use crate::support::impatient;

const WRITERS: usize = 2;
const WINDOW: Duration = Duration::from_millis(200);
const PACE: Duration = Duration::from_millis(3);

pub struct Traffic {
    pub readers: Vec<Reader>,
    /// When each writer's n-th write was acknowledged.
    acknowledged: [Mutex<Vec<Instant>>; WRITERS],
    stopped: AtomicBool,
}

pub struct Reader {
    pub etcd: Etcd,
    pub mirror: Mirror,
    window: Duration,
    /// How many of each writer's writes the last read showed.
    seen: [AtomicUsize; WRITERS],
}

/// A write sets the first two to its number, and the third exists after every other write.
fn keys(writer: usize) -> [String; 3] {
    ["left", "right", "odd"].map(|name| format!("{writer}/{name}"))
}

impl Traffic {
    pub fn during(cluster: &Cluster, builder: impl Fn() -> Builder, faults: impl FnOnce(&Self)) {
        let kinds = [(Duration::ZERO, usize::MAX), (WINDOW, usize::MAX), (WINDOW, 20)];
        let readers = kinds.map(|(window, budget)| {
            let etcd = impatient(&builder);
            let mirror = Mirror::new(etcd.clone(), Lru::with_budget(budget)).within(window);
            Reader { etcd, mirror, window, seen: Default::default() }
        });
        let traffic = &Self {
            readers: readers.into(),
            acknowledged: Default::default(),
            stopped: false.into(),
        };
        thread::scope(|scope| {
            let _stop = StopOnDrop(traffic);
            for writer in 0..WRITERS {
                scope.spawn(move || traffic.repeat(|| traffic.write(cluster, writer)));
            }
            scope.spawn(|| traffic.repeat(|| _ = cluster.put("elsewhere", "noise")));
            for reader in &traffic.readers {
                scope.spawn(|| traffic.repeat(|| _ = traffic.check(reader)));
            }
            traffic.converge();
            faults(traffic);
            traffic.converge();
        });
        // The prefix is now quiet, and the last revision is not in it.
        cluster.put("elsewhere", "last");
        thread::sleep(WINDOW);
        for reader in &traffic.readers {
            until("a last read", || traffic.check(reader));
        }
    }

    /// Waits until every mirror has shown writes made after this call.
    pub fn converge(&self) {
        let written = self.written();
        until("the mirrors to converge", || {
            assert!(!self.stopped.load(SeqCst), "a reader or writer has failed");
            let mut seen = self.readers.iter().flat_map(|reader| reader.seen.iter().zip(written));
            seen.all(|(seen, written)| seen.load(SeqCst) > written + 10).then_some(())
        });
    }

    fn written(&self) -> [usize; WRITERS] {
        self.acknowledged.each_ref().map(|times| times.lock().unwrap().len())
    }

    fn repeat(&self, step: impl Fn()) {
        let _stop = StopOnDrop(self);
        while !self.stopped.load(SeqCst) {
            step();
            thread::sleep(PACE);
        }
    }

    fn write(&self, cluster: &Cluster, writer: usize) {
        let number = self.written()[writer] + 1;
        let [left, right, odd] = keys(writer).map(|key| format!("p/{key}"));
        let put = |key: &str| TxnOp::put(key, number.to_string(), None);
        let third = if number % 2 == 1 { put(&odd) } else { TxnOp::delete(odd, None) };
        // The condition makes it harmless for an attempt that was given up to arrive late.
        let txn = Txn::new()
            .when([Compare::version(&*left, CompareOp::Equal, number as i64 - 1)])
            .and_then([put(&left), put(&right), third]);
        cluster.call(async |client| client.txn(txn.clone()).await);
        self.acknowledged[writer].lock().unwrap().push(Instant::now());
    }

    /// `None` if etcd was unavailable.
    fn check(&self, reader: &Reader) -> Option<()> {
        let all: Vec<_> = (0..WRITERS).flat_map(keys).collect();
        let horizon = Instant::now() - reader.window;
        let values = match reader.mirror.get_many(&all) {
            Err(Error::Unavailable(_)) => return None,
            outcome => outcome.unwrap(),
        };
        for (writer, values) in values.chunks(3).enumerate() {
            let number = |index: usize| -> Option<usize> {
                values[index].as_ref().map(|it| str::from_utf8(it).unwrap().parse().unwrap())
            };
            let shown = number(0).unwrap_or(0);
            assert_eq!(number(1), number(0), "half a transaction");
            assert_eq!(number(2), number(0).filter(|it| it % 2 == 1), "a deleted key lingers");
            let due = self.acknowledged[writer].lock().unwrap().partition_point(|&at| at < horizon);
            assert!(shown >= due, "staler than {:?}: {shown} for {due}", reader.window);
            assert!(shown >= reader.seen[writer].swap(shown, SeqCst), "a read went backwards");
        }
        Some(())
    }
}

/// So that one thread's panic ends the others.
struct StopOnDrop<'a>(&'a Traffic);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, SeqCst);
    }
}
