//! The peers' share is inside the cache's capacity.

use std::net::TcpListener;

use furrballs::{Cache, Peers};

use crate::support::*;

const MEBIBYTE: usize = 1 << 20;

fn fill(cache: &Cache) -> usize {
    for number in 0..30_000 {
        cache.insert(key(number), [1; 1000]).unwrap();
    }
    let stats = cache.stats();
    assert!(stats.resident_bytes <= stats.capacity_bytes, "{stats:?}");
    1000 * cache.len()
}

#[test]
fn the_share_comes_out_of_the_capacity_and_goes_back_with_the_last_handle() {
    let cache = Cache::new(16 * MEBIBYTE).unwrap();
    assert!(fill(&cache) > 12 * MEBIBYTE);
    let builder = Peers::builder(GROUP, identity().credentials());
    let peers = builder.listen("127.0.0.1:0").start(&cache).unwrap();
    let stats = cache.stats();
    assert_eq!((cache.capacity(), stats.peer_bytes as usize), (16 * MEBIBYTE, 12 * MEBIBYTE));
    assert!(stats.resident_bytes <= stats.capacity_bytes, "{stats:?}");
    assert!((3 * MEBIBYTE..4 * MEBIBYTE).contains(&fill(&cache)));
    assert!(cache.insert("over a quarter of the rest", vec![0; 2 * MEBIBYTE]).is_err());

    assert!(cache.resize(12 * MEBIBYTE).is_err());
    cache.resize(14 * MEBIBYTE).unwrap();
    assert!((MEBIBYTE..2 * MEBIBYTE).contains(&fill(&cache)));

    let address = peers.address().unwrap().to_owned();
    drop(peers);
    until("the share", || (cache.stats().peer_bytes == 0).then_some(()));
    until("the room", || (fill(&cache) > 10 * MEBIBYTE).then_some(()));
    assert_eq!(cache.capacity(), 14 * MEBIBYTE);
    until("the port", || TcpListener::bind(&address).ok());
}

#[test]
fn nothing_listens_unless_asked() {
    let cache = Cache::new(16 * MEBIBYTE).unwrap();
    let peers = Peers::builder(GROUP, identity().credentials()).start(&cache).unwrap();
    assert_eq!((peers.address(), cache.stats().peer_bytes as usize), (None, 3 * MEBIBYTE / 2));
}

#[test]
#[cfg(target_os = "linux")]
fn a_process_that_was_not_asked_to_listen_has_no_listening_socket() {
    use std::fs::{read_dir, read_link, read_to_string};
    let listeners = |process: &Process| {
        let files = read_dir(format!("/proc/{}/fd", process.id())).unwrap();
        let files = Vec::from_iter(files.filter_map(|file| read_link(file.ok()?.path()).ok()));
        let sockets = ["tcp", "tcp6"].map(|it| read_to_string(format!("/proc/net/{it}")));
        let sockets = sockets.iter().flatten().flat_map(|table| table.lines());
        // The fourth field is the state, and the tenth the inode.
        let is_own_listener = |fields: &Vec<&str>| {
            fields[3] == "0A" && files.contains(&format!("socket:[{}]", fields[9]).into())
        };
        sockets.map(|line| line.split_whitespace().collect()).filter(is_own_listener).count()
    };
    let processes = [spawn(&settings()), spawn(&Settings { listen: None, ..settings() })];
    assert_eq!(processes.each_ref().map(listeners), [1, 0]);
}

#[test]
fn a_member_takes_no_more_memory_than_a_mirror_without_peers() {
    let settings =
        Settings { keys: 10_000, value_bytes: 4000, capacity: 16 * MEBIBYTE, ..settings() };
    let growth = |fleet: &mut [Process]| {
        let before = fleet[0].report().resident_bytes;
        join(fleet);
        for _ in 0..2 {
            fleet.iter_mut().for_each(|it| drop(it.run(Command::Read(Call::GetMany, 0..10_000))));
        }
        fleet[0].report().resident_bytes - before
    };
    let alone = growth(&mut [spawn(&Settings { identity: None, ..settings.clone() })]);
    let pooled = growth(&mut [spawn(&settings), spawn(&settings)]);
    // Were the region outside the capacity, the difference would be 12 MiB. The margin is for the
    // queue of offers, the connections' buffers and the code of TLS.
    assert!(alone > 12 * MEBIBYTE && pooled < alone + 7 * MEBIBYTE, "{alone} {pooled}");
}
