//! A member with a good certificate that sends bad replies and announcements.

use std::io::{self, Write};
use std::thread::sleep;
use std::time::Duration;

use crate::support::frames::*;
use crate::support::*;

const KEYS: u32 = 1000;
const BYTES: usize = 1000;
/// The test peer claims to keep key `n` at `n` times this many words.
const STRIDE: u32 = 128;
const REGION_WORDS: u32 = KEYS * STRIDE;

/// Sends the answer to a request for a key.
type Reply = fn(&mut Client, u32) -> io::Result<()>;
/// Sends announcements, before the heartbeats begin.
type Announcements = fn(&mut Client) -> io::Result<()>;

fn value_frame(number: u32, value: &[u8]) -> Vec<u8> {
    frame(VALUE, &[&(number * STRIDE).to_le_bytes(), value])
}

fn right_value(number: u32) -> Vec<u8> {
    value(number, 1, BYTES)
}

fn hint(number: u32, offset: u32, bytes: usize) -> Vec<u8> {
    [&key_hash(number)[..], &offset.to_le_bytes(), &(bytes as u32).to_le_bytes()].concat()
}

fn announce_each(client: &mut Client, hint: fn(u32) -> Vec<u8>) -> io::Result<()> {
    let hints = Vec::from_iter((0..KEYS).map(hint));
    hints.chunks(16).try_for_each(|batch| send(client, &frame(ANNOUNCE, &[&batch.concat()])))
}

const HONEST_REPLY: Reply =
    |client, number| send(client, &value_frame(number, &right_value(number)));
const HONEST_HINTS: Announcements =
    |client| announce_each(client, |number| hint(number, number * STRIDE, BYTES));

fn test_peer(announce: Announcements, reply: Reply) -> String {
    let hashes = Vec::from_iter((0..KEYS).map(key_hash));
    serve(identity(), move |mut client| {
        let (kind, hello) = receive(&mut client)?;
        assert_eq!((kind, &hello[..2]), (HELLO, &VERSION[..]));
        send(&mut client, &frame(WELCOME, &[&VERSION, &[9; 8], &REGION_WORDS.to_le_bytes()]))?;
        if hello[2] == FOLLOW {
            announce(&mut client)?;
            loop {
                send(&mut client, &frame(ANNOUNCE, &[]))?;
                sleep(Duration::from_millis(200));
            }
        }
        loop {
            let number = match receive(&mut client)? {
                (READ, fields) => word(&fields) / STRIDE,
                (_, fields) => hashes.iter().position(|it| fields.starts_with(it)).unwrap() as u32,
            };
            reply(&mut client, number)?;
        }
    })
}

/// A reader of the test peer, at version 1 of every key.
fn reader_with(announce: Announcements, reply: Reply, timeout: Duration) -> Member {
    let settings = Settings { keys: KEYS, timeout: Some(timeout), ..settings() };
    let member = reader_of(&test_peer(announce, reply), &settings);
    member.rewrite(0..KEYS);
    member
}

fn patient_reader(announce: Announcements, reply: Reply) -> Member {
    reader_with(announce, reply, Duration::from_secs(30))
}

#[test]
fn the_test_peer_is_believed_when_it_is_honest() {
    let member = patient_reader(HONEST_HINTS, HONEST_REPLY);
    wait_for_hints(&member, KEYS);
    let report = read(&member, Call::Get, 0..KEYS);
    assert_eq!((report.primary_reads, report["rejections"]), (0, 0));
    assert!(report["directed_reads"] > 700 && report["fetches_by_key"] < 5, "{report:?}");
}

#[test]
fn stale_torn_and_forged_values_are_rejected() {
    let lies: [Reply; 5] = [
        |client, number| send(client, &value_frame(number, &value(number, 0, BYTES))),
        |client, number| send(client, &value_frame(number, &right_value(number ^ 1))),
        |client, number| send(client, &value_frame(number, &[0; BYTES])),
        |client, number| {
            let torn = [&right_value(number)[..500], &value(number, 0, BYTES)[500..]].concat();
            send(client, &value_frame(number, &torn))
        },
        |client, number| {
            let mut forged = right_value(number);
            forged[number as usize] ^= 1;
            send(client, &value_frame(number, &forged))
        },
    ];
    for lie in lies {
        let member = patient_reader(HONEST_HINTS, lie);
        wait_for_hints(&member, KEYS);
        for (call, first) in [(Call::Get, 0), (Call::GetAsync, 300), (Call::GetMany, 600)] {
            let report = read(&member, call, first..first + 300);
            assert!(report.primary_reads > 100, "{report:?}");
            assert_eq!(report["fallbacks"], report.primary_reads);
            assert_eq!(report["rejections"], report["directed_reads"] + report["fetches_by_key"]);
            assert_eq!(report["rejected_bytes"], BYTES as u64 * report["rejections"]);
        }
    }
}

#[test]
fn an_oversized_or_malformed_reply_sets_the_peer_aside_at_once() {
    let lies: [(Reply, &str); 9] = [
        (|client, _| send(client, &u32::MAX.to_le_bytes()), "too long"),
        (|client, number| send(client, &value_frame(number, &[1; 100_000])), "too long"),
        (|client, number| send(client, &value_frame(number, &[1; BYTES + 1])), "out of place"),
        (|client, number| send(client, &value_frame(number, &[1; BYTES - 1])), "out of place"),
        (|client, _| send(client, &frame(ANNOUNCE, &[])), "out of place"),
        (|client, _| send(client, &[0; 4]), "malformed"),
        (|client, _| send(client, &frame(99, &[])), "malformed"),
        (|client, _| send(client, &frame(MISSING, &[b"more"])), "malformed"),
        (|client, _| client.sock.write_all(b"this is not TLS"), "corrupt"),
    ];
    for (lie, reason) in lies {
        let member = patient_reader(HONEST_HINTS, lie);
        wait_for_hints(&member, KEYS);
        until(reason, || {
            let report = read(&member, Call::Get, (0..20).map(|_| fastrand::u32(..KEYS)));
            assert!(report.slowest < Duration::from_secs(15), "{reason}: {report:?}");
            member.report().unreachable.iter().any(|(_, why)| why.contains(reason)).then_some(())
        });
    }
}

#[test]
fn a_reply_that_never_ends_is_given_up_at_the_time_out() {
    let lies: [Reply; 3] = [
        |_, _| Ok(()),
        |client, number| send(client, &value_frame(number, &right_value(number))[..500]),
        // Each byte comes well within the time-out, and the whole would take 20 s.
        |client, number| {
            let reply = value_frame(number, &right_value(number));
            reply
                .chunks(1)
                .try_for_each(|byte| send(client, byte).map(|()| sleep(Duration::from_millis(20))))
        },
    ];
    let timeout = Duration::from_millis(1500);
    for (lie, call) in lies.into_iter().flat_map(|lie| [(lie, Call::Get), (lie, Call::GetAsync)]) {
        let member = reader_with(HONEST_HINTS, lie, timeout);
        wait_for_hints(&member, KEYS);
        let report = read(&member, call, 0..200);
        assert!((timeout..2 * timeout).contains(&report.slowest), "{report:?}");
        assert_eq!(report["fallbacks"], report.primary_reads);
    }
}

#[test]
fn a_wrong_or_missing_hint_costs_one_fetch_by_key_and_is_then_learnt() {
    let cases: [(Announcements, u32, bool); 3] = [
        (|client| announce_each(client, |it| hint(it, (it ^ 1) * STRIDE, BYTES)), KEYS, true),
        (|client| announce_each(client, |it| hint(it, it * STRIDE, 8)), KEYS, false),
        (|_| Ok(()), 0, false),
    ];
    for (announce, hints, is_followed) in cases {
        let member = patient_reader(announce, HONEST_REPLY);
        wait_for_hints(&member, hints);
        let first = read(&member, Call::GetMany, 0..KEYS);
        assert!(first.primary_reads == 0 && first["fetches_by_key"] > 700, "{first:?}");
        assert_eq!(first["rejections"] > 700, is_followed, "{first:?}");
        let second = read(&member, Call::GetMany, 0..KEYS);
        assert!(second["directed_reads"] > 500 && second["fetches_by_key"] < 260, "{second:?}");
    }
}

#[test]
fn an_oversized_or_malformed_announcement_files_nothing() {
    let lies: [Announcements; 7] = [
        |client| send(client, &u32::MAX.to_le_bytes()),
        |client| send(client, &frame(ANNOUNCE, &[&hint(0, 0, BYTES).repeat(17)])),
        |client| send(client, &frame(ANNOUNCE, &[&hint(0, 0, BYTES)[..15]])),
        |client| send(client, &frame(ANNOUNCE, &[&hint(0, 0, 2 << 20)])),
        |client| send(client, &frame(ANNOUNCE, &[&hint(0, REGION_WORDS - 1, BYTES)])),
        |client| send(client, &frame(ANNOUNCE, &[&hint(0, u32::MAX, BYTES)])),
        |client| send(client, &frame(MISSING, &[])),
    ];
    for member in lies.map(|lie| patient_reader(lie, HONEST_REPLY)) {
        until("the failure", || (member.report()["peer_failures"] > 0).then_some(()));
        read(&member, Call::Get, 0..100);
        assert_eq!(member.report()["hints"], 0);
    }
}

#[test]
fn endless_announcements_and_unread_offers_take_no_more_memory() {
    let flood: Announcements = |client| loop {
        let hints =
            || (0..16).flat_map(|_| [fastrand::u64(..).to_le_bytes(), [0, 0, 0, 0, 8, 0, 0, 0]]);
        let batch = || frame(ANNOUNCE, &[Vec::from_iter(hints()).as_flattened()]);
        send(client, &(0..64).flat_map(|_| batch()).collect::<Vec<_>>())?;
    };
    let address = test_peer(flood, |client, _| send(client, &frame(MISSING, &[])));
    let mut process = spawn(&reader(&Settings { keys: KEYS, value_bytes: 20_000, ..settings() }));
    process.run(Command::Members(vec![address]));
    wait_for(&mut process, "the peer", |report| report.unreachable.is_empty());
    let warm = process.run(Command::Read(Call::GetMany, 0..KEYS));
    // 60 MB of offers that the peer never reads, and 16 MB of hints.
    (0..3).for_each(|_| drop(process.run(Command::Read(Call::GetMany, 0..KEYS))));
    let end =
        wait_for(&mut process, "the flood", |report| report["hints"] > warm["hints"] + 1_000_000);
    assert!(end["fallbacks"] > 3500 && end["peer_failures"] == 0, "{end:?}");
    assert!(end.resident_bytes < warm.resident_bytes + (8 << 20), "{warm:?} {end:?}");
}

#[test]
fn a_peer_of_another_version_is_refused_by_name() {
    let address = serve(identity(), |mut client| {
        receive(&mut client)?;
        send(&mut client, &frame(WELCOME, &[&[2, 0], b"whatever comes later"]))?;
        receive(&mut client).map(drop)
    });
    let member = reader_of(&address, &settings());
    until("the reason", || member.report().unreachable[0].1.contains("version 2").then_some(()));
    assert!(read(&member, Call::Get, 0..200).primary_reads > 0);
}
