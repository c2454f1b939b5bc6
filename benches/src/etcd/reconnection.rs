//! What a reconnection costs when no standby vouches for the member's past.

use std::time::Instant;

use anyhow::Result;
use furrballs_cluster::Relay;
use furrballs_harness::report::{Table, number};

use super::{Bench, MIB, key};

const WRITES_ELSEWHERE: u32 = 400_000;

pub fn run(bench: &Bench) -> Result<()> {
    let (cluster, relay) = (bench.cluster, Relay::to(&bench.endpoint(0)));
    let (_, mirror) = bench.mirror(vec![relay.endpoint().to_owned()])?;
    cluster.load((0..WRITES_ELSEWHERE).map(|it| (format!("other/{}", it % 2000), [7; 64])));
    let resident = || cluster.metric(0, "process_resident_memory_bytes") / MIB;

    let headings = ["History", "Next read, s", "Sent, MiB", "etcd grew, MiB", "New snapshots"];
    let mut table = Table::new(1, headings);
    for history in ["kept", "compacted"] {
        if history == "compacted" {
            cluster.compact();
        }
        for _ in 0..bench.options.runs {
            mirror.refresh()?;
            let (bytes, memory, snapshots) = (relay.bytes(), resident(), mirror.stats().snapshots);
            let began = relay.unplugged(Instant::now);
            mirror.get(key(0))?;
            table.row([
                history.to_owned(),
                number(began.elapsed().as_secs_f64(), 2),
                number((relay.bytes() - bytes) as f64 / MIB, 1),
                number(resident() - memory, 0),
                (mirror.stats().snapshots - snapshots).to_string(),
            ]);
        }
    }
    bench.print(table)
}
