//! Furrballs' side of `bench calls`.

use std::time::Duration;

use furrballs::{Cache, Policy, Update};
use furrballs_peers::all_calls::{AllCalls, Entry, Step, at_once, count, each, found};
use furrballs_peers::touch;

pub const ENTRY: Entry = ("furrballs", |setup| {
    let capacity = crate::ours::capacity(setup, Policy::default());
    Box::new(Ours(Cache::new(capacity).expect("the system has the address space")))
});

struct Ours(Cache);

/// Runs a step whose calls are spelled alike on `Cache` and `ObjectCache`. `$batch` is the keys as
/// `get_many` takes them.
macro_rules! common_step {
    ($cache:expr, $step:expr, $keys:expr, $batch:expr) => {{
        use furrballs_peers::all_calls::{Step, count, each, found};
        use furrballs_peers::touch;
        use std::hint::black_box;

        let (cache, step, keys, mut seen) = ($cache, $step, $keys, 0);
        match step {
            Step::Borrow => count(keys, |key| found(cache.get_with(key, |value| touch(value)))),
            Step::Get | Step::GetAbsent => count(keys, |key| {
                found(cache.get(key).map(|value| touch(&value))) == (step == Step::Get)
            }),
            Step::GetMany => {
                cache.get_many($batch, |_, value| seen += usize::from(found(Some(touch(value)))));
                seen
            }
            Step::Contains | Step::ContainsAbsent => {
                count(keys, |key| cache.contains_key(key) == (step == Step::Contains))
            }
            Step::TimeLeft => count(keys, |key| found(cache.time_left(key))),
            Step::Iterate => cache.iter().filter(|(_, value)| found(Some(touch(value)))).count(),
            Step::RetainAll | Step::RetainNone => {
                cache.retain(|_, value| {
                    seen += 1;
                    found(Some(touch(value))) && step == Step::RetainAll
                });
                seen
            }
            Step::Len => count(keys, |_| black_box(cache).len() == keys.len()),
            Step::Stats => count(keys, |_| black_box(cache.stats()).hits > 0),
            Step::Maintain => each(keys, |_| cache.maintain()),
            Step::Clear => {
                cache.clear();
                keys.len() - cache.len()
            }
            _ => unreachable!("each front has its own {step:?}"),
        }
    }};
}
pub(crate) use common_step;

impl AllCalls for Ours {
    fn run_step(&self, step: Step, keys: &[&[u8]], value: &[u8]) -> Option<usize> {
        let (cache, hour) = (&self.0, Duration::from_secs(3600));
        Some(match step {
            Step::InsertNew | Step::Overwrite | Step::Lengthen => {
                count(keys, |key| cache.insert(key, value).is_ok())
            }
            Step::InsertWithTtl => {
                count(keys, |key| cache.insert_with_ttl(key, value, hour).is_ok())
            }
            Step::LoadPresent | Step::LoadAbsent => {
                each(keys, |key| touch(&cache.get_or_insert_with(key, || value)))
            }
            Step::LoadPresentAsync => count(keys, |key| {
                let load = cache.get_or_insert_async(key, async { value });
                found(at_once(load).map(|value| touch(&value)))
            }),
            Step::InsertIfAbsentHit | Step::InsertIfAbsentMiss => count(keys, |key| {
                cache.insert_if_absent(key, value).ok() == Some(step == Step::InsertIfAbsentMiss)
            }),
            Step::Compute => count(keys, |key| {
                let replace = |old: Option<&[u8]>| match found(old.map(touch)) {
                    true => Update::Insert(value),
                    false => Update::Keep,
                };
                matches!(cache.compute(key, replace), Ok(Some(_)))
            }),
            Step::Remove | Step::RemoveAbsent => {
                count(keys, |key| cache.remove(key) == (step == Step::Remove))
            }
            Step::Shrink => {
                // A cache's fixed structures keep it from shrinking all the way to the least capacity.
                let least = cache.capacity().min(128 << 10);
                cache.resize((cache.capacity() / 4).max(least)).map_or(0, |()| keys.len())
            }
            _ => common_step!(cache, step, keys, keys),
        })
    }
}
