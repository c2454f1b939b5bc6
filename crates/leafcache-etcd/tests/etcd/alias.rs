//! Switching from one data set to another.

use std::thread;

use furrballs_cluster::until;
use leafcache_delta::{Lru, Mirror};
use leafcache_etcd::client::{DeleteOptions, Txn, TxnOp};
use leafcache_etcd::{Error, Etcd};

use crate::support::*;

#[test]
#[ignore = "needs etcd"]
fn every_mirror_switches_without_an_error_or_a_mix() {
    const SETS: u8 = 6;
    let cluster = cluster(3);
    let keys: Vec<_> = (0..40).map(|number| format!("key-{number}")).collect();
    let load = |set: u8| cluster.load(keys.iter().map(|key| (format!("set-{set}/{key}"), [set])));
    load(0);
    cluster.put("live", "set-0/");
    let connect = || Etcd::alias(cluster.endpoints(), "live").timeout(GENEROUS).connect().unwrap();
    let strict = Mirror::new(connect(), Lru::unbounded());
    let others =
        [usize::MAX, 10].map(|it| Mirror::new(connect(), Lru::with_budget(it)).within(FOR_EVER));
    let shown = |mirror: &Mirror| {
        let values = mirror.get_many(&keys).unwrap();
        assert!(values.iter().all(|value| value.is_some() && *value == values[0]), "{values:?}");
        values[0].as_ref().unwrap()[0]
    };

    thread::scope(|scope| {
        for mirror in others.iter().chain([&strict]) {
            scope.spawn(|| {
                let mut last = 0;
                until("the last set", || {
                    let set = shown(mirror);
                    assert!(set >= std::mem::replace(&mut last, set), "it switched back");
                    (set == SETS).then_some(())
                });
            });
        }
        for set in 1..=SETS {
            load(set);
            let switch = TxnOp::put("live", format!("set-{set}/"), None);
            let all = Some(DeleteOptions::new().with_prefix());
            let discard = TxnOp::delete(format!("set-{}/", set - 1), all);
            let steps = match set % 2 {
                0 => vec![vec![switch, discard]],
                _ => vec![vec![switch], vec![discard]],
            };
            for step in steps {
                cluster.call(async |client| client.txn(Txn::new().and_then(step.clone())).await);
            }
            assert_eq!(shown(&strict), set);
            others.iter().for_each(|it| until("a switch", || (shown(it) == set).then_some(())));
        }
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_write_follows_the_alias() {
    let cluster = cluster(1);
    cluster.put("live", "0/");
    let (etcd, mirror) = mirrored(Etcd::alias(cluster.endpoints(), "live").timeout(GENEROUS));
    for set in 1..5 {
        mirror.refresh().unwrap();
        cluster.put("live", format!("{set}/"));
        etcd.put("key", set.to_string()).unwrap();
        assert_eq!(text(&mirror.within(FOR_EVER), "key"), Some(set.to_string()));
        let stored = cluster.call(async |client| client.get(format!("{set}/key"), None).await);
        assert_eq!(stored.count(), 1);
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_alias_that_names_nothing_is_an_error_until_it_does() {
    let cluster = cluster(1);
    let alias = || Etcd::alias(cluster.endpoints(), "live").timeout(GENEROUS);
    assert!(matches!(alias().connect(), Err(Error::NoAlias(_))));
    cluster.put("p/key", "v");
    cluster.put("live", "p/");
    let (_, mirror) = mirrored(alias());
    // Taken as a prefix, this would expose every key.
    cluster.put("live", "");
    assert!(matches!(cause(&mirror.get("key").unwrap_err()), Error::NoAlias(_)));
    cluster.put("live", "p/");
    assert_eq!(first_answer(&mirror, "key").unwrap(), "v");
}
