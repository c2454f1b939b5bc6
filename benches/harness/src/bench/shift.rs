//! Resident memory and fill while short-lived threads write values of changing size.

use std::ops::Range;

use anyhow::Result;
use furrballs_peers::{Client, Contender, Driver, Room, Setup};

use super::job::Job;
use super::prepare::{count_held, write_all};
use crate::figures::Figures;
use crate::process::resident_bytes;
use crate::timing::in_threads;

const CAPACITY: usize = 64 << 20;
const REHEARSAL_CAPACITY: usize = 10 << 20;
/// What a careful user's weigher would add for the bookkeeping of an entry.
const WEIGHER_OVERHEAD: usize = 64;
/// The sizes go up this list and down again. Each has the name of its figure.
const SIZES: [(usize, &str); 5] = [
    (8, "fill_percent_8"),
    (100, "fill_percent_100"),
    (1 << 10, "fill_percent_1k"),
    (30 << 10, "fill_percent_30k"),
    (2 << 20, "fill_percent_2m"),
];
/// How many times the threads are replaced while one size is written.
const WAVES: u32 = 8;

pub(super) fn measure(job: &Job, contender: &Contender) -> Result<Option<Figures>> {
    let key_bytes = job.workload.key_bytes;
    let build = |capacity| {
        let room = Room::Bytes { capacity, overhead: WEIGHER_OVERHEAD };
        (contender.build)(&Setup {
            largest_value: SIZES[SIZES.len() - 1].0,
            threads: job.threads,
            presize: false,
            ..Setup::new(room, key_bytes, 100)
        })
    };
    let mut clients = SIZES.map(|(size, _)| -> Vec<Client> {
        (0..job.threads).map(|_| Client::new(key_bytes, &[size])).collect()
    });
    // A rehearsal makes the code and the threads' stacks resident before the baseline is taken.
    let Some(rehearsal) = build(REHEARSAL_CAPACITY) else { return Ok(None) };
    for ((size, _), clients) in SIZES.iter().zip(&mut clients) {
        wave(&*rehearsal, 0..(REHEARSAL_CAPACITY / (key_bytes + size)) as u32, clients);
    }
    drop(rehearsal);

    let before = resident_bytes()?;
    let Some(cache) = build(CAPACITY) else { return Ok(None) };
    let mut figures = Figures::default();
    let mut peak = 0.0f64;
    let mut next_key = 0;
    // Each wave that may still have entries in the cache, with the bytes of one.
    let mut waves: Vec<(Range<u32>, usize)> = Vec::new();
    for step in (0..SIZES.len()).chain((0..SIZES.len() - 1).rev()) {
        let (size, name) = SIZES[step];
        let payload = key_bytes + size;
        let count = (2 * CAPACITY / (payload + 16)).div_ceil(WAVES as usize) as u32;
        for _ in 0..WAVES {
            let keys = next_key..next_key + count;
            next_key = keys.end;
            wave(&*cache, keys.clone(), &mut clients[step]);
            waves.push((keys, payload));
            peak = peak.max(resident_bytes()? - before);
        }
        cache.settle();
        let mut held = 0;
        waves.retain(|(keys, payload)| {
            let survivors = count_held(&*cache, keys.clone(), key_bytes);
            held += survivors * payload;
            survivors > 0
        });
        let fill = 100.0 * held as f64 / CAPACITY as f64;
        figures.set(name, fill.min(figures.get(name).unwrap_or(fill)));
    }
    figures.set("peak_percent", 100.0 * peak / CAPACITY as f64);
    Ok(Some(figures))
}

/// Starts a thread for each client, and has them write `keys` between them.
fn wave(cache: &dyn Driver, keys: Range<u32>, clients: &mut [Client]) {
    let threads = clients.len();
    in_threads(clients.iter_mut().enumerate(), |(thread, client)| {
        write_all(cache, keys.clone().skip(thread).step_by(threads), client);
    });
}
