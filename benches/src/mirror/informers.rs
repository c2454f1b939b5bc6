//! Listings and subscriptions, beside what a program would keep for itself: a sorted map of shared
//! keys and values.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use furrballs::Mirror;
use furrballs::mirror::{Bytes, Embedded, Event};
use furrballs_harness::figures::median;
use furrballs_harness::report::{Table, number};

use super::{Options, all_keys, cache_with_room_for, key};

const WRITES_AN_EVENT: usize = 100;

pub(super) fn run(options: &Options) -> Result<()> {
    let (value, store) = (vec![b'v'; options.value_bytes as usize], Embedded::new());
    let mut map = BTreeMap::new();
    for key in all_keys(options.keys) {
        store.put(key, &value);
        map.insert(Bytes::copy_from_slice(&key), Bytes::copy_from_slice(&value));
    }
    let mirror = Mirror::new(store.clone(), &cache_with_room_for(options.keys, &value)?);
    mirror.refresh()?;

    let first = nanoseconds_each(|| Ok(mirror.keys("")?.len()))?;
    let mut table = Table::new(1, ["Listing, ns a key", "`keys`", "`entries`", "`BTreeMap`"]);
    let zero = key(0);
    for (name, prefix) in [("Every key", &[][..]), ("100 keys", &zero[..zero.len() - 2])] {
        let from_map = || {
            let range = map.range(Bytes::copy_from_slice(prefix)..);
            let under = range.take_while(|(key, _)| key.starts_with(prefix));
            Ok(black_box(Vec::from_iter(under.map(|(key, it)| (key.clone(), it.clone())))).len())
        };
        let listings: [&dyn Fn() -> Result<usize>; 3] =
            [&|| Ok(mirror.keys(prefix)?.len()), &|| Ok(mirror.entries(prefix)?.len()), &from_map];
        let mut cells = vec![name.to_owned()];
        for list in listings {
            let times = (0..options.runs).map(|_| nanoseconds_each(list));
            cells.push(number(median(times.collect::<Result<Vec<_>>>()?), 0));
        }
        table.row(cells);
    }
    options.output.print(&table)?;

    let (mut subscription, keys) = (mirror.subscribe("")?, Vec::from_iter(all_keys(options.keys)));
    let times = keys.chunks(WRITES_AN_EVENT).map(|keys| {
        keys.iter().for_each(|key| _ = store.put(key, &value));
        nanoseconds_each(|| {
            let event = subscription.recv_timeout(Duration::ZERO)?;
            let is_whole = matches!(&event, Some(Event::Changed(it)) if it.len() == keys.len());
            ensure!(is_whole, "an event lacks some of its writes");
            Ok(keys.len())
        })
    });
    let time = number(median(times.collect::<Result<Vec<_>>>()?), 0);
    let mut table = Table::new(1, ["Call", "ns a key"]);
    table.row(["The first listing, which sorts".to_owned(), number(first, 0)]);
    table.row([format!("An event of {WRITES_AN_EVENT} changes, with its refresh"), time]);
    Ok(options.output.print(&table)?)
}

/// The time of `work`, divided by the count that it returns.
fn nanoseconds_each(work: impl FnOnce() -> Result<usize>) -> Result<f64> {
    let start = Instant::now();
    let count = work()?;
    Ok(start.elapsed().as_nanos() as f64 / count as f64)
}
