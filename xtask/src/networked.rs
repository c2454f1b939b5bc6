//! The one build that the suites for etcd, PostgreSQL and peers share.

use xshell::{Cmd, cmd};

use crate::workspace::{CARGO, Workspace};
use crate::{peers, servers};

const PACKAGES: [&str; 5] =
    ["annex-net", "furrballs-fleet", "furrballs-manual", "leafcache-etcd", "leafcache-postgres"];

/// Makes `cargo test` commands with every such feature that this machine can build. A selection for
/// each suite would compile the cache, Tokio and the ciphers again.
pub fn cargo_test<'a>(workspace: &'a Workspace) -> impl Fn() -> Cmd<'a> {
    let features = [
        ("peers,postgres,leafcache-postgres/sabotage", true),
        ("etcd", servers::has_protoc(workspace).is_ok()),
        ("rdma", peers::has_rdma_tools(workspace).is_ok()),
    ];
    move || {
        let buildable = features.iter().filter(|(_, is_buildable)| *is_buildable);
        cmd!(workspace.shell, "{CARGO} test --no-fail-fast")
            .args(PACKAGES.map(|package| format!("--package={package}")))
            .args(buildable.map(|(feature, _)| format!("--features={feature}")))
    }
}
