//! Members that die, freeze, return, join and leave. `Process::run` checks every read.

use std::time::Duration;

use crate::support::*;

const KEYS: u32 = 4000;
const TIMEOUT: Duration = Duration::from_millis(300);
/// What a loaded machine may add to a wait. The next longer wait that a read could meet is 5 s.
const SLACK: Duration = Duration::from_secs(3);

fn fleet(size: usize, settings: &Settings) -> Vec<Process> {
    let mut fleet = Vec::from_iter((0..size).map(|_| spawn(settings)));
    join(&mut fleet);
    fleet
}

/// The counts of one read of every key.
fn read_all(process: &mut Process, call: Call) -> Report {
    let before = process.report();
    since(&before, process.run(Command::Read(call, 0..KEYS)))
}

/// Waits until the peers spare the primary nearly every read again.
#[track_caller]
fn recovers(process: &mut Process) {
    until("the peers to serve", || {
        (read_all(process, Call::GetMany).primary_reads < 80).then_some(())
    });
}

/// Waits until every process has made some more reads.
fn let_load_run(fleet: &mut [Process]) {
    for process in fleet {
        let reads = process.report().reads;
        wait_for(process, "more reads", |report| report.reads > reads + 1000);
    }
}

#[test]
fn four_processes_with_room_for_two_fifths_each_spare_the_primary() {
    let mut alone = spawn(&Settings { identity: None, ..settings() });
    alone.run(Command::Rewrite(0..0));
    let without = alone.run(Command::ReadAny(KEYS)).primary_reads;
    assert!(without > u64::from(KEYS) / 2, "{without}");

    let mut fleet = fleet(4, &settings());
    let placed: u64 = fleet.iter_mut().map(|process| process.report()["region_values"]).sum();
    for process in &mut fleet {
        wait_for(process, "the hints", |it| it["hints"] >= placed - it["region_values"]);
        let report = process.run(Command::ReadAny(KEYS));
        assert!(report.primary_reads <= without / 10, "{report:?}");
        assert_eq!(report.primary_reads, report["fallbacks"]);
        assert!(report["directed_reads"] >= 9 * report["fetches_by_key"].max(200), "{report:?}");
        assert!(report["own_reads"] > 500, "{report:?}");
    }
}

#[test]
fn a_killed_peer_costs_only_its_own_keys_and_serves_again_after_a_restart() {
    let mut fleet = fleet(4, &settings());
    recovers(&mut fleet[0]);
    fleet[0].run(Command::BeginLoad(0..KEYS, 0..0));
    let_load_run(&mut fleet[..1]);
    let address = fleet.pop().unwrap().address.clone();
    wait_for(&mut fleet[0], "the failure", |it| it.unreachable.iter().any(|it| it.0 == address));
    fleet[0].run(Command::EndLoad);
    let report = read_all(&mut fleet[0], Call::Get);
    assert!((600..1300).contains(&report.primary_reads), "{report:?}");
    // The time-out is 30 s, and a dead peer is not waited for.
    assert!(report.slowest < Duration::from_secs(15), "{report:?}");

    fleet.push(spawn(&Settings { listen: Some(address), ..settings() }));
    join(&mut fleet);
    recovers(&mut fleet[0]);
    let report = read_all(&mut fleet[0], Call::Get);
    assert!(report["directed_reads"] > 2000 && report["rejections"] < 10, "{report:?}");
}

#[test]
fn a_frozen_peer_is_waited_for_once_and_no_longer_than_the_time_out() {
    // Long enough that a loaded machine cannot pass for a second wait.
    let timeout = Duration::from_secs(2);
    for call in [Call::Get, Call::GetAsync, Call::GetMany] {
        let mut fleet = fleet(4, &Settings { timeout: Some(timeout), ..settings() });
        recovers(&mut fleet[0]);
        fleet[3].freeze();
        // Were each of the frozen peer's keys waited for, this would take minutes.
        let report = read_all(&mut fleet[0], call);
        assert!((timeout..2 * timeout).contains(&report.slowest), "{call:?} {report:?}");
        assert!(report.primary_reads > 600 && report["directed_reads"] > 0, "{report:?}");
        assert!((1..10).contains(&report["peer_failures"]), "{report:?}");
        assert!(report.unreachable.iter().any(|(address, _)| *address == fleet[3].address));
        fleet[3].thaw();
        recovers(&mut fleet[0]);
    }
}

#[test]
fn members_join_and_leave_amid_reads_and_writes() {
    let settings = Settings { timeout: Some(TIMEOUT), capacity: 3 << 20, ..settings() };
    let load = Command::BeginLoad(0..KEYS, 0..40);
    let mut fleet = fleet(3, &settings);
    fleet.iter_mut().for_each(|process| drop(process.run(load.clone())));
    for _ in 0..3 {
        fleet.push(spawn(&settings));
        join(&mut fleet);
        fleet[3].run(load.clone());
        let_load_run(&mut fleet);
        // The one that leaves is dropped from the lists first, and goes on reading until it is killed.
        let mut leaving = fleet.remove(0);
        join(&mut fleet);
        let_load_run(&mut fleet);
        assert!(leaving.run(Command::EndLoad).slowest < TIMEOUT + SLACK);
    }
    for process in &mut fleet {
        let report = process.run(Command::EndLoad);
        assert!(report.slowest < TIMEOUT + SLACK && report["directed_reads"] > 0, "{report:?}");
    }
    // The last to leave took its keys with it, and their new owners have them from offers.
    fleet.iter_mut().for_each(recovers);
    assert!(fleet.iter_mut().any(|process| process.report()["offers_received"] > 0));
}

#[test]
fn a_region_wraps_under_its_readers() {
    let small = Settings { share: Some(128 << 10), ..settings() };
    let mut fleet = [spawn(&small), spawn(&reader(&settings()))];
    join(&mut fleet);
    // The keys that are read never change, so only the region's laps can spoil their bytes.
    fleet[0].run(Command::BeginLoad(0..0, 1000..1200));
    fleet[1].run(Command::BeginLoad(0..300, 0..0));
    wait_for(&mut fleet[1], "overwritten places", |report| {
        report["rejections"] > 500 && report["directed_reads"] > report["rejections"] + 200
    });
    let report = fleet[1].run(Command::EndLoad);
    assert_eq!(
        (report["rejected_bytes"], report["peer_failures"]),
        (1000 * report["rejections"], 0)
    );
}

#[test]
fn a_peer_that_is_behind_or_ahead_supplies_nothing_and_learns_from_offers() {
    let mut fleet = [spawn(&owner(&settings())), spawn(&reader(&settings()))];
    join(&mut fleet);
    wait_for(&mut fleet[1], "the hints", |report| report["hints"] == u64::from(KEYS));
    fleet[0].run(Command::Rewrite(0..500));
    fleet[1].run(Command::Rewrite(500..2000));
    let report = fleet[1].run(Command::Read(Call::Get, 0..1000));
    assert!(report.primary_reads > 850 && report["rejections"] > 850, "{report:?}");
    recovers(&mut fleet[1]);
}
