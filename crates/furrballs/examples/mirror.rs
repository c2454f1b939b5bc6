//! Readers follow a store through a mirror while a writer moves money between accounts in atomic
//! batches, and the store splits, moves slots and is resized. Every audit must add up.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use furrballs::mirror::{self, Embedded, ReshapeError, Slot};
use furrballs::{Cache, Mirror};

const ACCOUNTS: usize = 20_000;
const RUN: Duration = Duration::from_secs(1);

fn main() -> Result<(), Box<dyn Error>> {
    let store = Embedded::with_leaf_rows(4096);
    let cache = Cache::new(16 << 20)?;
    let mirror = Mirror::new(store.clone(), &cache);

    store.put("greeting", "hello");
    let greeting = mirror.get("greeting")?.ok_or("the write is missing")?;
    println!("A read sees the write before it: {}", str::from_utf8(&greeting)?);

    let accounts: Vec<_> = (0..ACCOUNTS).map(|number| format!("account:{number}")).collect();
    for account in &accounts {
        store.put(account, 0_i64.to_le_bytes());
    }
    // Each pair has an account in either half of the keys, so batches span leaves.
    let (debtors, creditors) = accounts.split_at(ACCOUNTS / 2);
    let pairs: Vec<_> = debtors.iter().zip(creditors).map(<[_; 2]>::from).collect();

    let done = AtomicBool::new(false);
    let (transfers, audits) = thread::scope(|scope| {
        let auditors = [(); 2].map(|()| scope.spawn(|| audit(&mirror, &pairs, &done)));
        let transfers = transfer(&store, &pairs);
        done.store(true, Relaxed);
        let audits = auditors.map(|auditor| auditor.join().expect("an audit did not add up"));
        (transfers, audits.into_iter().sum::<Result<u64, _>>())
    });

    let stats = mirror.stats();
    println!("{} transfers, {} audits, and every audit added up", transfers?, audits?);
    println!("{} hits, {} keys left to the store", stats.hits, stats.delegated);
    println!("{} refreshes, of which {} began a snapshot", stats.refreshes, stats.snapshots);
    println!("{} rows of {} leaves in {} KiB", stats.rows, stats.leaves, stats.row_bytes >> 10);
    Ok(())
}

fn transfer(store: &Embedded, pairs: &[[&String; 2]]) -> Result<i64, ReshapeError> {
    let (start, mut transfers) = (Instant::now(), 0_i64);
    for [debtor, creditor] in pairs.iter().cycle().take_while(|_| start.elapsed() < RUN) {
        transfers += 1;
        let (debit, credit) = ((-transfers).to_le_bytes(), transfers.to_le_bytes());
        store.prepare([(debtor, Some(debit)), (creditor, Some(credit))]).commit();
        match transfers {
            500 => store.resize(2)?,
            1000 => drop(store.move_slots(Slot::all().take(16), 0, 1)?),
            _ => thread::sleep(Duration::from_micros(100)),
        }
    }
    Ok(transfers)
}

fn audit(mirror: &Mirror, pairs: &[[&String; 2]], done: &AtomicBool) -> Result<u64, mirror::Error> {
    let mut audits = 0;
    for pair in pairs.iter().cycle().take_while(|_| !done.load(Relaxed)) {
        let balances = mirror.get_many(pair)?.into_iter().map(|value| {
            let bytes = value.and_then(|value| value.first_chunk().copied());
            i64::from_le_bytes(bytes.expect("every account has a balance"))
        });
        assert_eq!(balances.sum::<i64>(), 0);
        audits += 1;
    }
    Ok(audits)
}
