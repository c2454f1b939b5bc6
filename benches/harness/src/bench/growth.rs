//! Latency of reads while an empty cache fills and its index grows.

use std::sync::atomic::{AtomicU32, Ordering};

use furrballs_peers::{Call, Client, Contender, KeyId, Operation, Request, Setup};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::job::Job;
use super::prepare::write_all;
use crate::figures::Figures;
use crate::timing::{Latencies, in_threads};

/// Keys written between two announcements to the readers.
const STEP: u32 = 256;

/// One thread writes every key once, and the others read keys already written until it is done.
/// A lone thread takes turns.
pub(super) fn measure(job: &Job, contender: &Contender) -> Option<Figures> {
    let workload = &job.workload;
    let cache = (contender.build)(&Setup { presize: false, ..workload.setup(job.threads) })?;
    let written = AtomicU32::new(0);
    let threads = in_threads(0..job.threads, |thread| {
        let mut client = Client::new(workload.key_bytes, &workload.value_sizes);
        let mut latencies = Latencies::default();
        let mut random = SmallRng::seed_from_u64(thread as u64);
        let mut known = 0;
        while known < workload.keys {
            if thread == 0 {
                let end = (known + STEP).min(workload.keys);
                write_all(&*cache, known..end, &mut client);
                // Release pairs with the Acquire below: a key is asked for only once it is stored.
                written.store(end, Ordering::Release);
            }
            known = written.load(Ordering::Acquire);
            if known > 0 && (thread > 0 || job.threads == 1) {
                for _ in 0..STEP {
                    let request =
                        Request::new(Operation::Probe, KeyId::new(random.random_range(0..known)));
                    latencies.time(|| cache.serve(Call::Borrow, &[request], &mut client));
                }
            }
        }
        (client, latencies)
    });

    let (reads, hits) = threads
        .iter()
        .fold((0, 0), |(reads, hits), (client, _)| (reads + client.reads, hits + client.hits));
    let mut latencies: Latencies = threads.into_iter().map(|(_, latencies)| latencies).collect();
    let mut figures = Figures::default();
    figures.set("hit_percent", 100.0 * hits as f64 / reads as f64);
    figures.set_latencies(&mut latencies);
    figures.set("longest_ns", latencies.quantile(1.0));
    Some(figures)
}
