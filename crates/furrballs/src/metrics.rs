//! Statistics for the `metrics` crate.

use ::metrics::{counter, gauge};

use crate::{Cache, ObjectCache};

/// The counters that every front has, in the order of their fields.
const COUNTERS: [&str; 4] = [
    "furrballs_hits_total",
    "furrballs_misses_total",
    "furrballs_evictions_total",
    "furrballs_expirations_total",
];

impl<K, V, S> ObjectCache<K, V, S> {
    /// As [`Cache::record_metrics`].
    ///
    /// | Name | Kind |
    /// |---|---|
    /// | `furrballs_{hits, misses, evictions, expirations}_total` | counter |
    /// | `furrballs_entries`, `furrballs_weight`, `furrballs_capacity_weight` | gauge |
    ///
    /// ```no_run
    /// # use furrballs::ObjectCache;
    /// # use std::time::Duration;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// std::thread::spawn(move || loop {
    ///     ages.record_metrics("ages");
    ///     std::thread::sleep(Duration::from_secs(10));
    /// });
    /// ```
    pub fn record_metrics(&self, name: &str) {
        let (stats, labels) = (self.stats(), [("cache", name.to_owned())]);
        let counts = [stats.hits, stats.misses, stats.evictions, stats.expirations];
        for (metric, count) in COUNTERS.into_iter().zip(counts) {
            counter!(metric, &labels).absolute(count);
        }
        for (metric, level) in [
            ("furrballs_entries", stats.entries),
            ("furrballs_weight", stats.weight),
            ("furrballs_capacity_weight", stats.capacity),
        ] {
            gauge!(metric, &labels).set(level as f64);
        }
    }
}

impl Cache {
    /// Hands the current [`stats`](Self::stats) to the installed `metrics` recorder, with the label
    /// `cache` set to `name`. Call it before each scrape or from a timer; reads and writes never
    /// touch the recorder.
    ///
    /// | Name | Kind |
    /// |---|---|
    /// | `furrballs_{hits, misses, evictions, expirations}_total` | counter |
    /// | `furrballs_{remote_hits, directed_hits, migrations}_total` | counter |
    /// | `furrballs_entries`, `furrballs_mirrored_entries`, `furrballs_{capacity, garbage}_bytes` | gauge |
    /// | `furrballs_resident_bytes`, by `part`: pages, index, policy, numa, bookkeeping, spare, peers | gauge |
    ///
    /// ```no_run
    /// # use furrballs::Cache;
    /// # use std::time::Duration;
    /// # let cache = Cache::new(1 << 20)?;
    /// std::thread::spawn(move || loop {
    ///     cache.record_metrics("pages");
    ///     std::thread::sleep(Duration::from_secs(10));
    /// });
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn record_metrics(&self, name: &str) {
        let (stats, cache) = (self.stats(), ("cache", name.to_owned()));
        let labels = [cache.clone()];
        let counts = [stats.hits, stats.misses, stats.evictions, stats.expirations];
        for (metric, count) in COUNTERS.into_iter().zip(counts).chain([
            ("furrballs_remote_hits_total", stats.remote_hits),
            ("furrballs_directed_hits_total", stats.directed_hits),
            ("furrballs_migrations_total", stats.migrations),
        ]) {
            counter!(metric, &labels).absolute(count);
        }
        for (metric, level) in [
            ("furrballs_entries", stats.entries),
            ("furrballs_mirrored_entries", stats.mirrored_entries),
            ("furrballs_capacity_bytes", stats.capacity_bytes),
            ("furrballs_garbage_bytes", stats.garbage_bytes),
        ] {
            gauge!(metric, &labels).set(level as f64);
        }
        for (part, bytes) in [
            ("pages", stats.page_bytes),
            ("index", stats.index_bytes),
            ("policy", stats.policy_bytes),
            ("numa", stats.numa_bytes),
            ("bookkeeping", stats.bookkeeping_bytes),
            ("spare", stats.spare_bytes),
            ("peers", stats.peer_bytes),
        ] {
            let labels = [cache.clone(), ("part", part.to_owned())];
            gauge!("furrballs_resident_bytes", &labels).set(bytes as f64);
        }
    }
}
