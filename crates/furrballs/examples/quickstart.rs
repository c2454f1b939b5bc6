//! Serves requests from several threads, and prints what the cache made of them.
//!
//! ```sh
//! cargo run --release --example quickstart                  # a skewed workload
//! cargo run --release --example quickstart -- requests.txt  # a key on each line
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use furrballs::Cache;

const CAPACITY: usize = 16 << 20;
const VALUE: [u8; 100] = [0; 100];
/// Threads take requests in runs of this many, so that their order is nearly kept.
const RUN: usize = 256;

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("quickstart: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<(), Box<dyn Error>> {
    let text = match std::env::args_os().nth(1) {
        Some(path) => {
            std::fs::read_to_string(&path).map_err(|error| format!("{path:?}: {error}"))?
        }
        None => skewed_requests(4_000_000, 2_000_000),
    };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let keys: Vec<&str> = lines.filter(|key| !key.is_empty()).collect();
    if keys.is_empty() {
        return Err("the file has no keys".into());
    }

    let cache = Cache::new(CAPACITY)?;
    let threads = std::thread::available_parallelism()?.get().clamp(2, 16);
    let (next, start) = (AtomicUsize::new(0), Instant::now());
    let serve = || -> Result<(), furrballs::Error> {
        while let Some(run) = keys.chunks(RUN).nth(next.fetch_add(1, Relaxed)) {
            for key in run {
                if cache.get_with(key, |value| value.len()).is_none() {
                    cache.insert(key, VALUE)?;
                }
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let servers: Vec<_> = (0..threads).map(|_| scope.spawn(serve)).collect();
        servers.into_iter().try_for_each(|server| server.join().expect("a server panicked"))
    })?;
    let (seconds, stats) = (start.elapsed().as_secs_f64(), cache.stats());

    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    println!("{}\n", cache.topology());
    println!(
        "requests    {} from {threads} threads; a miss stores {} bytes",
        keys.len(),
        VALUE.len()
    );
    println!("hit ratio   {:.1}%", 100.0 * stats.hits as f64 / keys.len() as f64);
    println!("throughput  {:.1} million requests a second", keys.len() as f64 / seconds / 1e6);
    println!("entries     {} held, {} evicted", stats.entries, stats.evictions);
    println!(
        "memory      {:.2} MiB of a bound of {:.2} MiB",
        mib(stats.resident_bytes),
        mib(stats.capacity_bytes)
    );
    Ok(())
}

/// A key on each line. Ranks are even on a logarithmic scale, which is Zipf's law with exponent 1.
fn skewed_requests(count: usize, keys: u32) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..count).map(|_| format!("user:{}\n", f64::from(keys).powf(rng.f64()) as u32)).collect()
}
