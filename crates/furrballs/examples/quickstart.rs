//! Serves requests through each of the three fronts from several threads, and prints what came of them.
//!
//! ```sh
//! cargo run --release --example quickstart                  # a skewed workload
//! cargo run --release --example quickstart -- requests.txt  # a key on each line
//! ```

use std::collections::HashSet;
use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use furrballs::mirror::Embedded;
use furrballs::{Cache, Mirror, ObjectCache};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const CAPACITY: usize = 16 << 20;
const OBJECTS: u64 = 100_000;
const ROWS: usize = 20_000;
const VALUE: [u8; 100] = [0; 100];
/// Threads take requests in runs of this many, so that their order is nearly kept.
const RUN: usize = 256;
/// The most of a file that is read.
const FILE_BYTES: usize = 128 << 20;
/// The requests by which a file is judged to have repeats.
const SAMPLE: usize = 1 << 20;

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("quickstart: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let file = std::env::args_os().nth(1);
    let text = match &file {
        Some(path) => {
            File::open(path).and_then(read).map_err(|error| format!("{path:?}: {error}"))?
        }
        None => skewed_requests(4_000_000, 2_000_000),
    };
    let lines = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let lines = lines.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let keys: Vec<&[u8]> = lines.filter(|key| !key.is_empty()).collect();
    if keys.is_empty() {
        return Err("the file has no keys".into());
    }
    if file.is_some() && hardly_repeats(&keys[..keys.len().min(SAMPLE)]) {
        eprintln!(
            "quickstart: almost no line comes twice. Each whole line is a key here; \
             `cargo xtask sim` reads files with columns."
        );
    }

    println!(
        "{} requests from {} threads; a miss stores {} bytes",
        keys.len(),
        threads(),
        VALUE.len()
    );
    objects(&keys)?;
    bytes(&keys)?;
    mirror()
}

fn objects(keys: &[&[u8]]) -> Result<()> {
    let cache = ObjectCache::<Box<[u8]>, Arc<[u8; 100]>>::new(OBJECTS);
    let rate = serve(keys, |&key| {
        if cache.get_with(key, |value| value.len()).is_none() {
            cache.insert(key.into(), Arc::new(VALUE));
        }
        Ok(())
    })?;
    let stats = cache.stats();
    println!("\nObjectCache: any Rust values, bounded by a count");
    println!("  hit ratio   {:.1}%", 100.0 * stats.hits as f64 / keys.len() as f64);
    println!("  throughput  {rate:.1} million requests a second");
    println!(
        "  entries     {} of a bound of {OBJECTS}, {} evicted",
        stats.entries, stats.evictions
    );
    Ok(())
}

fn bytes(keys: &[&[u8]]) -> Result<()> {
    let cache = Cache::new(CAPACITY)?;
    let rate = serve(keys, |key| {
        if cache.get_with(key, |value| value.len()).is_none() {
            cache.insert(key, VALUE)?;
        }
        Ok(())
    })?;
    let stats = cache.stats();
    let [resident, bound] =
        [stats.resident_bytes, stats.capacity_bytes].map(|bytes| bytes as f64 / f64::from(1 << 20));
    println!("\nCache: bytes, bounded by resident memory");
    println!("  hit ratio   {:.1}%", 100.0 * stats.hits as f64 / keys.len() as f64);
    println!("  throughput  {rate:.1} million requests a second");
    println!("  entries     {} held, {} evicted", stats.entries, stats.evictions);
    println!("  memory      {resident:.2} MiB of a bound of {bound:.2} MiB");
    println!("  machine     {}", cache.topology().to_string().replace('\n', "\n              "));
    Ok(())
}

/// A mirror has no misses to fill: it follows a store, here one in this process.
fn mirror() -> Result<()> {
    let (store, cache) = (Embedded::new(), Cache::new(CAPACITY)?);
    let rows: Vec<String> = (0..ROWS).map(|row| format!("price:{row}")).collect();
    for row in &rows {
        store.put(row, "old");
    }
    let mirror = Mirror::new(store.clone(), &cache);
    let reads: Vec<&String> = rows.iter().cycle().take(100 * ROWS).collect();
    let rate = serve(&reads, |row| Ok(mirror.get_with(row, |value| value.len()).map(drop)?))?;
    store.put(&rows[0], "new");
    let seen = mirror.get(&rows[0])?.ok_or("the row is missing")?;
    println!("\nMirror: a copy of a store of {ROWS} rows, with no invalidation code");
    println!("  throughput  {rate:.1} million reads a second");
    println!(
        "  freshness   after the store's write of \"new\", a read gives {:?}",
        str::from_utf8(&seen)?
    );
    Ok(())
}

fn threads() -> usize {
    std::thread::available_parallelism().map_or(2, |cpus| cpus.get().clamp(2, 16))
}

/// Shares the requests among the threads, and gives the millions that were served in a second.
fn serve<T: Sync>(requests: &[T], handle: impl Fn(&T) -> Result<()> + Sync) -> Result<f64> {
    let (next, start) = (AtomicUsize::new(0), Instant::now());
    let runs = || std::iter::from_fn(|| requests.chunks(RUN).nth(next.fetch_add(1, Relaxed)));
    std::thread::scope(|scope| {
        let server = |_| scope.spawn(|| runs().flatten().try_for_each(&handle));
        let servers: Vec<_> = (0..threads()).map(server).collect();
        servers.into_iter().try_for_each(|server| server.join().expect("a server panicked"))
    })?;
    Ok(requests.len() as f64 / start.elapsed().as_secs_f64() / 1e6)
}

fn read(file: File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    if file.take(FILE_BYTES as u64).read_to_end(&mut text)? == FILE_BYTES {
        eprintln!("quickstart: only the first {} MiB are used", FILE_BYTES >> 20);
        text.truncate(text.iter().rposition(|byte| b"\r\n".contains(byte)).unwrap_or(0));
    }
    Ok(text)
}

fn hardly_repeats(keys: &[&[u8]]) -> bool {
    keys.len() - keys.iter().collect::<HashSet<_>>().len() <= keys.len() / 100
}

/// A key on each line. Ranks are even on a logarithmic scale, which is Zipf's law with exponent 1.
fn skewed_requests(count: usize, keys: u32) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    let line = |_| format!("user:{}\n", f64::from(keys).powf(rng.f64()) as u32);
    (0..count).map(line).collect::<String>().into_bytes()
}
