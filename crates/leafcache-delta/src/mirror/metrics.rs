//! Statistics for the `metrics` crate.

use metrics::{counter, gauge};

use crate::{Mirror, Payloads};

impl<S: Payloads> Mirror<S> {
    /// Hands the current [`stats`](Self::stats) and [`age`](Self::age) to the installed `metrics`
    /// recorder, with the label `mirror` set to `name`. Call it before each scrape or from a timer;
    /// reads never touch the recorder.
    ///
    /// | Name | Kind |
    /// |---|---|
    /// | `furrballs_mirror_{hits, misses, delegated, stale_reads}_total` | counter |
    /// | `furrballs_mirror_{refreshes, failed_refreshes, snapshots}_total` | counter |
    /// | `furrballs_mirror_{leaves, rows, row_bytes}` | gauge |
    /// | `furrballs_mirror_age_seconds`, which is NaN while no leaf is loaded | gauge |
    ///
    /// ```no_run
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// std::thread::spawn(move || loop {
    ///     mirror.record_metrics("users");
    ///     std::thread::sleep(std::time::Duration::from_secs(10));
    /// });
    /// ```
    pub fn record_metrics(&self, name: &str) {
        let (stats, labels) = (self.stats(), [("mirror", name.to_owned())]);
        for (metric, count) in [
            ("furrballs_mirror_hits_total", stats.hits),
            ("furrballs_mirror_misses_total", stats.misses),
            ("furrballs_mirror_delegated_total", stats.delegated),
            ("furrballs_mirror_stale_reads_total", stats.stale_reads),
            ("furrballs_mirror_refreshes_total", stats.refreshes),
            ("furrballs_mirror_failed_refreshes_total", stats.failed_refreshes),
            ("furrballs_mirror_snapshots_total", stats.snapshots),
        ] {
            counter!(metric, &labels).absolute(count);
        }
        for (metric, level) in [
            ("furrballs_mirror_leaves", stats.leaves as f64),
            ("furrballs_mirror_rows", stats.rows as f64),
            ("furrballs_mirror_row_bytes", stats.row_bytes as f64),
            ("furrballs_mirror_age_seconds", self.age().map_or(f64::NAN, |age| age.as_secs_f64())),
        ] {
            gauge!(metric, &labels).set(level);
        }
    }
}
