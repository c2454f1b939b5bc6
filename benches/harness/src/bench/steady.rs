//! Speed and memory of a warm cache.

use std::time::Duration;

use anyhow::Result;
use furrballs_peers::{Call, Client, Contender, Driver, Request};

use super::Workload;
use super::job::{Experiment, Job};
use super::prepare::{calibrated, count_held, warm};
use crate::figures::Figures;
use crate::process::{cores, resident_bytes};
use crate::timing::{Latencies, in_threads, race};

/// Below this, the allocator's huge pages hide what an entry costs.
const LEAST_WEIGHABLE_BYTES: f64 = 8e6;
/// The most requests that all threads together hold in memory.
const LONGEST_STREAM: usize = 1 << 28;

pub(super) fn measure(job: &Job, contender: &Contender) -> Result<Option<Figures>> {
    let workload = &job.workload;
    let Some(setup) = calibrated(contender, workload, job.threads) else { return Ok(None) };
    let clients = |count| -> Vec<Client> {
        let client = || Client::new(workload.key_bytes, &workload.value_sizes);
        (0..count).map(|_| client().with_varying_sizes(workload.sizes_vary)).collect()
    };
    let mut loaders = clients(job.threads.min(cores()));
    // What the allocator and the system set aside for threads is no part of the cache.
    in_threads(&mut loaders, |_| std::hint::black_box(Box::new(0)));

    let before = resident_bytes()?;
    let Some(cache) = (contender.build)(&setup) else { return Ok(None) };
    warm(&*cache, workload, &mut loaders);
    let resident = resident_bytes()? - before;

    let mut figures = Figures::default();
    let exact = job.experiment == Experiment::Footprint;
    let entries = cache.entries().unwrap_or_else(|| probe(&*cache, workload, exact)) as f64;
    let payload = workload.payload() as f64;
    figures.set("entries", entries);
    // With several sizes, those that are held need not have the mean of all.
    if exact || (workload.value_sizes.len() == 1 && entries * payload >= LEAST_WEIGHABLE_BYTES) {
        figures.set("overhead_bytes", resident / entries - payload);
    }
    if job.experiment == Experiment::Speed {
        time(&*cache, job, clients(job.threads), &mut figures);
    }
    // The process is about to end, and freeing a million entries takes as long as the run.
    std::mem::forget(cache);
    Ok(Some(figures))
}

/// The entries of a cache that cannot count them, from all keys or from a sample.
fn probe(cache: &dyn Driver, workload: &Workload, exact: bool) -> usize {
    let expected = workload.room.unwrap_or(workload.keys) as usize;
    let stride = if exact { 1 } else { (expected / 4000).max(1) };
    stride * count_held(cache, (0..workload.keys).step_by(stride), workload.key_bytes)
}

struct Worker {
    client: Client,
    stream: Vec<Request>,
    served: usize,
    /// Only where nothing is evicted: a policy could learn a stream that repeats.
    repeats: bool,
    latencies: Latencies,
}

impl Worker {
    /// Serves up to `count` requests, timed or not, and returns how many there were.
    #[inline]
    fn step(
        &mut self,
        count: usize,
        serve: impl FnOnce(&[Request], &mut Client, &mut Latencies),
    ) -> usize {
        if self.repeats && self.served == self.stream.len() {
            self.served = 0;
        }
        let rest = &self.stream[self.served..];
        let batch = &rest[..count.min(rest.len())];
        serve(batch, &mut self.client, &mut self.latencies);
        self.served += batch.len();
        batch.len()
    }
}

/// Gives each worker a new stream of `length` requests.
fn deal(workers: &mut [Worker], workload: &Workload, length: usize, seed: usize) {
    in_threads(workers.iter_mut().enumerate(), |(thread, worker)| {
        let requests =
            workload.mix.requests(workload.keys, workload.skew, (seed << 20 | thread) as u64);
        worker.stream = requests.take(length).collect();
        worker.served = 0;
    });
}

fn time(cache: &dyn Driver, job: &Job, clients: Vec<Client>, figures: &mut Figures) {
    let Job { workload, duration, threads, .. } = job;
    let repeats = workload.room.is_none();
    let worker = |client| Worker {
        client,
        stream: Vec::new(),
        served: 0,
        repeats,
        latencies: Latencies::default(),
    };
    let mut workers: Vec<Worker> = clients.into_iter().map(worker).collect();
    let in_batches = |worker: &mut Worker| {
        worker.step(Client::BATCH, |batch, client, _| cache.serve(workload.call, batch, client))
    };

    // A stream that repeats is long enough that its keys do not stay in the processor's caches.
    let first_length = if repeats { (2 * workload.keys as usize).max(1 << 18) } else { 1 << 18 };
    deal(&mut workers, workload, first_length.div_ceil(threads.div_ceil(2)), 0);
    let pace = race(&mut workers, *duration / 8, in_batches);
    if !repeats {
        let length =
            ((1.2 * pace * duration.as_secs_f64()) as usize).clamp(1 << 16, LONGEST_STREAM);
        deal(&mut workers, workload, length.div_ceil(*threads), 1);
    }

    for worker in &mut workers {
        (worker.client.reads, worker.client.hits) = (0, 0);
    }
    figures.set("mops", race(&mut workers, *duration, in_batches) / 1e6);
    let total = |count: fn(&Client) -> u64| {
        workers.iter().map(|worker| count(&worker.client)).sum::<u64>() as f64
    };
    figures.set("hit_percent", 100.0 * total(|client| client.hits) / total(|client| client.reads));

    if workload.call == Call::Batch {
        return;
    }
    if !repeats {
        deal(&mut workers, workload, (1usize << 20).div_ceil(*threads), 2);
    }
    race(&mut workers, (*duration / 4).min(Duration::from_millis(250)), |worker| {
        let singly = |_| {
            worker.step(1, |request, client, latencies| {
                latencies.time(|| cache.serve(workload.call, request, client));
            })
        };
        (0..64).map(singly).sum()
    });
    figures.set_latencies(&mut workers.into_iter().map(|worker| worker.latencies).collect());
}
