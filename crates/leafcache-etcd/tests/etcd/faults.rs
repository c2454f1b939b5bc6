//! Members that die, freeze and lose their quorum.

use std::thread;
use std::time::Duration;

use furrballs_cluster::until;
use leafcache_delta::{Error, Lru, Mirror};
use leafcache_etcd::Etcd;

use crate::support::*;
use crate::traffic::Traffic;

#[test]
#[ignore = "needs etcd"]
fn the_leader_is_killed_and_restarted() {
    let cluster = cluster(3);
    Traffic::during(
        &cluster,
        || builder(&cluster),
        |traffic| {
            for _ in 0..2 {
                let leader = cluster.leader();
                cluster.kill(leader);
                traffic.converge();
                cluster.restart([leader]);
            }
        },
    );
}

#[test]
#[ignore = "needs etcd"]
fn the_watched_member_freezes_while_the_others_compact() {
    let cluster = cluster(3);
    Traffic::during(
        &cluster,
        || builder(&cluster),
        |traffic| {
            for reader in &traffic.readers[..2] {
                let member = watched(&cluster, &reader.etcd);
                cluster.freeze(member);
                cluster.put("elsewhere", "later");
                cluster.compact();
                traffic.converge();
                cluster.thaw(member);
                traffic.converge();
            }
        },
    );
}

#[test]
#[ignore = "needs etcd"]
fn the_quorum_is_lost_and_regained() {
    let cluster = cluster(3);
    Traffic::during(
        &cluster,
        || builder(&cluster),
        |traffic| {
            cluster.kill(0);
            cluster.kill(1);
            let error = traffic.readers[0].mirror.get("any").unwrap_err();
            assert!(matches!(error, Error::Unavailable(_)), "{error}");
            assert!(traffic.readers[1].mirror.get("any").is_err(), "its window has passed");
            cluster.restart([0, 1]);
        },
    );
}

#[test]
#[ignore = "needs etcd"]
fn a_user_confined_to_the_prefix_survives_the_same() {
    let (cluster, app) = guarded(3, &[]);
    Traffic::during(
        &cluster,
        || builder(&cluster).options(app.clone()),
        |traffic| {
            cluster.kill(watched(&cluster, &traffic.readers[0].etcd));
            traffic.converge();
            cluster.compact();
        },
    );
}

#[test]
#[ignore = "needs etcd"]
fn fail_over_needs_no_snapshot() {
    let cluster = cluster(3);
    cluster.put("p/old", "0");
    cluster.put("p/key", "1");
    let (etcd, mirror) = connect(&cluster);
    cluster.delete_prefix("p/old");
    assert_eq!(text(&mirror, "key").unwrap(), "1");
    cluster.kill(watched(&cluster, &etcd));
    cluster.put("p/key", "2");
    assert_eq!(text(&mirror, "key").unwrap(), "2");
    assert_eq!(mirror.stats().snapshots, 1);
}

#[test]
#[ignore = "needs etcd"]
fn a_silent_member_is_left_though_nobody_reads() {
    let cluster = cluster(3);
    let etcd = impatient(|| builder(&cluster));
    let mirror = Mirror::new(etcd.clone(), Lru::unbounded()).within(FOR_EVER);
    assert_eq!(first_answer(&mirror, "key"), None);
    cluster.freeze(watched(&cluster, &etcd));
    cluster.put("p/key", "1");
    until("the write to show", || mirror.get("key").ok()?);
}

#[test]
#[ignore = "needs etcd"]
fn a_member_cut_off_from_its_leader_is_not_taken_for_a_quiet_one() {
    let cluster = cluster(3);
    let lone = (cluster.leader() + 1) % 3;
    let others = [(lone + 1) % 3, (lone + 2) % 3];
    cluster.put("p/key", "1");
    let etcd = impatient(|| Etcd::prefix([&cluster.endpoints()[lone]], "p/"));
    let mirror = Mirror::new(etcd.clone(), Lru::unbounded());
    let window = Duration::from_millis(100);
    let (patient, brief) = (mirror.within(FOR_EVER), mirror.within(window));
    assert_eq!(first_answer(&mirror, "key").unwrap(), "1");

    others.into_iter().for_each(|member| cluster.freeze(member));
    thread::sleep(window);
    assert!(brief.get("key").is_err());
    assert_eq!(text(&patient, "key").unwrap(), "1");
    until("the cause to be named", || {
        mirror.get("key").unwrap_err().to_string().contains("has no leader").then_some(())
    });
    let unsent = etcd.put("key", "lost").unwrap_err();
    assert!(matches!(unsent, leafcache_etcd::Error::Timeout { .. }), "{unsent}");

    others.into_iter().for_each(|member| cluster.thaw(member));
    assert_eq!(first_answer(&mirror, "key").unwrap(), "1");
}

#[test]
#[ignore = "needs etcd"]
fn a_write_without_an_answer_says_so() {
    let cluster = cluster(1);
    let etcd = impatient(|| builder(&cluster));
    cluster.freeze(0);
    let error = etcd.put("key", "1").unwrap_err();
    assert!(matches!(error, leafcache_etcd::Error::Unacknowledged(_)), "{error}");
}
