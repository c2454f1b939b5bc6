//! Reads a second, from the same tasks through a mirror and through the client.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use furrballs::Mirror;
use furrballs::etcd::client::{Client, GetOptions, KvClient};
use furrballs_harness::figures::median;
use furrballs_harness::report::{Table, number};
use furrballs_rig::tasks::{self, beside_a_writer};
use tokio::runtime::Runtime;

use super::{Bench, Key, full_key};

const WINDOW: Duration = Duration::from_millis(100);

#[derive(Clone)]
enum Reader {
    Mirror(Mirror),
    Client(Box<(KvClient, GetOptions)>),
}

impl tasks::Reader for Reader {
    type Key = Key;

    async fn finds(&mut self, key: &Key) -> Result<bool> {
        Ok(match self {
            Self::Mirror(mirror) => mirror.get_async(key).await?.is_some(),
            Self::Client(client) => {
                client.0.get(full_key(key), Some(client.1.clone())).await?.count() == 1
            }
        })
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    // The leader answers soonest.
    let leader = bench.endpoint(0);
    let (runtime, keys) = (Runtime::new()?, Arc::from(bench.scattered_keys()));
    let (_, mirror) = bench.mirror(vec![leader.clone()])?;
    let client = runtime.block_on(Client::connect([leader], None))?.kv_client();
    let pair = |mirror, options| {
        [Reader::Mirror(mirror), Reader::Client(Box::new((client.clone(), options)))]
    };
    let local = pair(mirror.within(WINDOW), GetOptions::new().with_serializable());
    let strict = pair(mirror, GetOptions::new());
    let rows = [
        ("Within 100 ms, against serializable", &local, 256, None),
        ("Within 100 ms, beside a writer", &local, 256, Some(full_key(b"written"))),
        ("Linearizable", &strict, 256, None),
        ("Linearizable, beside a writer", &strict, 256, Some(full_key(b"written"))),
        ("Linearizable, beside a writer of another prefix", &strict, 256, Some("other".into())),
        ("Linearizable, alone", &strict, 1, None),
    ];

    let mut table = Table::new(1, ["Reads a second", "Tasks", "Mirror", "Client", "Ratio"]);
    let duration = Duration::from_millis(bench.options.millis);
    for (name, readers, tasks, written) in rows {
        let rate = |reader| tasks::rate(&runtime, reader, tasks, &keys, duration);
        let write = written.map(|key| {
            move || {
                bench.cluster.put(&key, "value");
                Ok(())
            }
        });
        let runs = beside_a_writer(write, || {
            let runs =
                (0..bench.options.runs).map(|_| Ok([rate(&readers[0])?, rate(&readers[1])?]));
            runs.collect::<Result<Vec<_>>>()
        })?;
        let [ours, theirs] = [0, 1].map(|side| median(runs.iter().map(|run| run[side])));
        let ratio = median(runs.iter().map(|[ours, theirs]| ours / theirs));
        let cells = [tasks.to_string(), number(ours, 0), number(theirs, 0), number(ratio, 1)];
        table.row([name.to_owned()].into_iter().chain(cells));
    }
    bench.print(table)
}
