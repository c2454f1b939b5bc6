//! Every feature at once on four simulated nodes, with each answer checked: `cargo xtask soak`.
//!
//! Six caches, one roomy and one tight for each policy, live through the whole run, and each holds
//! a mirror of one store. An object cache for each policy lives as long. New threads call them at random
//! in every round. Between rounds the caches are audited and the process's memory is measured. The seed
//! fixes the settings and each thread's choices, but not how the threads interleave.

mod counter;
mod data;
mod hostile_closures;
mod ledger;
mod memory;
mod mirrored;
mod objects;
mod subject;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, panic, process, thread};

use furrballs::{Cache, Policy, Stats};

use counter::Counters;
use data::KeyId;
use memory::Usage;
use mirrored::Mirrored;
use objects::Objects;
use subject::{Fit, Subject};

const NODES: usize = 4;
const POLICIES: [Policy; 3] = [Policy::Remarc, Policy::Arc, Policy::Lru];
const WORKERS: usize = 6;
const STEPS_A_WORKER: usize = 12_000;
/// Each worker hands some of its steps to this many threads, which end at once.
const VISITORS: usize = 8;
/// Counted in work rather than time, so a starved run warms up as fully as any other.
const WARM_UP_ROUNDS: usize = 8;
const REPORT_EVERY: Duration = Duration::from_secs(15);

static STEPS: AtomicU64 = AtomicU64::new(0);
static ROUND: AtomicUsize = AtomicUsize::new(0);

struct World {
    subjects: Vec<Subject>,
    counters: Counters,
    mirrored: Mirrored,
    objects: [Objects; 3],
}

/// Global, so that listeners and other closures can call back into anything.
fn world() -> &'static World {
    static WORLD: LazyLock<World> = LazyLock::new(|| {
        let pair = |policy| {
            let timed = fastrand::bool();
            [Subject::new(policy, Fit::Roomy, timed), Subject::new(policy, Fit::Tight, !timed)]
        };
        let subjects: Vec<_> = POLICIES.into_iter().flat_map(pair).collect();
        let mirrored = Mirrored::new(subjects.iter().map(|subject| &subject.cache));
        World { subjects, counters: Counters::new(), mirrored, objects: POLICIES.map(Objects::new) }
    });
    &WORLD
}

impl World {
    fn step(&self) {
        match fastrand::u32(..19) {
            0 => self.counters.step(),
            1..4 => self.mirrored.step(),
            4 => fastrand::choice(&self.subjects).unwrap().step(),
            16.. => self.objects[(STEPS.load(Relaxed) / 2000) as usize % POLICIES.len()].step(),
            // The threads crowd into one cache at a time, or few of their calls would race.
            _ => self.subjects[(STEPS.load(Relaxed) / 2000) as usize % self.subjects.len()].step(),
        }
    }

    /// Call it between rounds.
    fn audit(&self) -> Usage {
        self.counters.audit();
        self.objects.iter().for_each(Objects::audit);
        self.mirrored.settle(WORKERS * (1 + VISITORS));
        self.subjects.iter().for_each(Subject::audit);
        let caches = self.subjects.iter().map(|it| &it.cache).chain([&self.counters.cache]);
        Usage::measure(caches.map(|cache| cache.stats().resident_bytes as usize).sum())
    }

    /// Prints what each cache has been through, and fails if a mechanism was never used.
    fn sum_up(&self) {
        self.objects.iter().for_each(Objects::sum_up);
        for (subject, mirror) in self.subjects.iter().zip(&self.mirrored.mirrors) {
            let Stats { hits, directed_hits, migrations, evictions, expirations, .. } =
                subject.cache.stats();
            let mirrored = mirror.stats();
            println!(
                "{}: {hits} hits, {directed_hits} directed, {migrations} migrations, {evictions} \
                 evictions, {expirations} expirations; its mirror: {} hits, {} delegated",
                subject.name, mirrored.hits, mirrored.delegated
            );
            let counts =
                [directed_hits, migrations, expirations, mirrored.hits, mirrored.delegated];
            let idle = counts.contains(&0) || (subject.fit == Fit::Tight && evictions == 0);
            assert!(!idle, "a mechanism was never used");
        }
    }
}

/// Mostly the node that is the key's main reader for this round, so that keys keep migrating.
fn handle_for(cache: &Cache, id: KeyId) -> Cache {
    match fastrand::u32(..32) {
        0 => cache.clone(),
        _ => cache.on_node((id.0 + ROUND.load(Relaxed)) % NODES).unwrap(),
    }
}

/// Runs `work` on new threads, each with a seed that follows from the caller's.
fn in_threads(count: usize, work: fn()) {
    let spawn = |seed| {
        thread::spawn(move || {
            fastrand::seed(seed);
            work();
        })
    };
    let threads: Vec<_> = (0..count).map(|_| spawn(fastrand::u64(..))).collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn take_steps(count: usize) {
    for _ in 0..count {
        world().step();
        STEPS.fetch_add(1, Relaxed);
    }
}

/// A thread that is stuck holds up its round, and so in the end all steps. The wait is counted in
/// naps, which a pause of the process does not add to.
fn watch_for_a_hang() {
    let (mut seen, mut naps) = (0, 0);
    loop {
        thread::sleep(Duration::from_millis(100));
        let steps = STEPS.load(Relaxed);
        (seen, naps) = (steps, if steps == seen { naps + 1 } else { 0 });
        assert!(naps < 600, "a hang: no call has returned for a minute");
    }
}

fn setting(name: &str) -> Option<u64> {
    Some(env::var(name).ok()?.parse().expect("a setting is a whole number"))
}

#[test]
#[ignore = "needs a process to itself: cargo xtask soak"]
fn all_features_at_once() {
    let length = Duration::from_secs(setting("FURRBALLS_SOAK_SECONDS").unwrap_or(0));
    let seed = setting("FURRBALLS_SOAK_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("soaking for {length:?} with --seed {seed}");
    // The cache would swallow a listener's panic, and other threads would run on.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        println!("the soak failed in round {} with --seed {seed}", ROUND.load(Relaxed));
        process::exit(1);
    }));
    memory::restrain_the_allocator();
    thread::spawn(watch_for_a_hang);
    fastrand::seed(seed);

    let (world, start) = (world(), Instant::now());
    let (mut warm, mut reported) = (Usage::default(), start);
    for round in 1.. {
        ROUND.store(round, Relaxed);
        in_threads(WORKERS, || {
            take_steps(STEPS_A_WORKER / 2);
            in_threads(VISITORS, || take_steps(50));
            take_steps(STEPS_A_WORKER / 2);
        });
        let usage = world.audit();
        if round <= WARM_UP_ROUNDS {
            warm = warm.max(usage);
        }
        usage.check_against(warm);
        let done = round >= 2 * WARM_UP_ROUNDS && start.elapsed() >= length;
        if done || round == WARM_UP_ROUNDS || reported.elapsed() >= REPORT_EVERY {
            reported = Instant::now();
            let (seconds, steps) = (start.elapsed().as_secs(), STEPS.load(Relaxed));
            println!("{seconds} s, {round} rounds, {steps} steps: {usage}");
        }
        if done {
            break;
        }
    }
    world.sum_up();
}
