//! Reads a second, from the same tasks through a mirror and through a pool.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use deadpool_postgres::{Manager, Pool};
use furrballs::postgres::client::NoTls;
use furrballs::{Cache, Postgres, TableMirror};
use furrballs_harness::figures::median;
use furrballs_harness::report::{Table, number};
use furrballs_harness::stream::scattered;
use furrballs_rig::tasks::{self, beside_a_writer};
use tokio::runtime::Runtime;

use super::{Bench, User};

const WINDOW: Duration = Duration::from_millis(100);
/// Each run counts the faster of these.
const POOL_SIZES: [usize; 2] = [4, 16];
const SMALLEST_CACHE: usize = 64 << 10;

#[derive(Clone)]
enum Reader {
    Mirror(TableMirror<User>),
    Pool(Pool),
}

impl Reader {
    async fn get(&self, id: i64) -> Result<Option<User>> {
        match self {
            Self::Mirror(mirror) => Ok(mirror.get_async(id).await?),
            // Boxed, so that the other arm's future stays as small as in a user's program.
            Self::Pool(pool) => Box::pin(select(pool, id)).await,
        }
    }
}

impl tasks::Reader for Reader {
    type Key = i64;

    async fn finds(&mut self, &id: &i64) -> Result<bool> {
        Ok(self.get(id).await?.is_some_and(|user| user.id == id))
    }
}

async fn select(pool: &Pool, id: i64) -> Result<Option<User>> {
    let client = pool.get().await?;
    let statement = client.prepare_cached("SELECT * FROM users WHERE id = $1").await?;
    client.query_opt(&statement, &[&id]).await?.as_ref().map(User::of).transpose()
}

pub fn run(bench: &Bench) -> Result<()> {
    let (runtime, mirror) = (Runtime::new()?, bench.mirror()?);
    let mut pools = Vec::new();
    for size in POOL_SIZES {
        let manager = Manager::new(bench.url().parse()?, NoTls);
        pools.push(Reader::Pool(Pool::builder(manager).max_size(size).build()?));
    }
    let ids: Arc<[i64]> = (0..bench.rows).map(|it| scattered(it, bench.rows).into()).collect();
    let duration = Duration::from_millis(bench.options.millis);
    let rate = |reader: &Reader, tasks| tasks::rate(&runtime, reader, tasks, &ids, duration);
    for pool in &pools {
        rate(pool, 256)?;
        ensure!(runtime.block_on(pool.get(0))? == mirror.get(0)?, "the two sides disagree");
    }

    let mut table = Table::new(1, ["Typed reads a second", "Tasks", "Mirror", "SELECT", "Ratio"]);
    let mut measure = |name: &str, mirror: &TableMirror<User>, tasks: usize, is_written: bool| {
        let mirror = Reader::Mirror(mirror.clone());
        let runs = beside_a_writer(is_written.then(|| writer(bench)).transpose()?, || {
            let run = |_| {
                Ok([rate(&mirror, tasks)?, rate(&pools[0], tasks)?.max(rate(&pools[1], tasks)?)])
            };
            (0..bench.options.runs).map(run).collect::<Result<Vec<_>>>()
        })?;
        let [ours, theirs] = [0, 1].map(|side| number(median(runs.iter().map(|run| run[side])), 0));
        let ratio = median(runs.iter().map(|[ours, theirs]| ours / theirs));
        table.row([name.to_owned(), tasks.to_string(), ours, theirs, number(ratio, 2)]);
        anyhow::Ok(())
    };
    for (name, mirror, tasks) in [
        ("Within 100 ms", &mirror.within(WINDOW), 256),
        ("Default", &mirror, 256),
        ("Default, alone", &mirror, 1),
    ] {
        measure(name, mirror, tasks, false)?;
        measure(&format!("{name}, beside a writer"), mirror, tasks, true)?;
    }
    drop(mirror);
    let users = Postgres::table(bench.url(), "users").connect()?;
    let evicted = TableMirror::new(&users, &Cache::new(SMALLEST_CACHE)?).within(WINDOW);
    evicted.untyped().refresh()?;
    measure("Evicted rows within 100 ms", &evicted, 256, false)?;
    measure("Evicted rows within 100 ms, alone", &evicted, 1, false)?;
    bench.print(table)
}

/// Each call commits a change to the next row.
fn writer(bench: &Bench) -> Result<impl FnMut() -> Result<()>> {
    let mut client = bench.server.client();
    let update = client.prepare("UPDATE users SET visits = visits + 1 WHERE id = $1")?;
    let (rows, mut position) = (bench.rows, 0);
    Ok(move || {
        client.execute(&update, &[&i64::from(scattered(position, rows))])?;
        position = (position + 1) % rows;
        Ok(())
    })
}
