//! The growable arrays against a vector.
#![cfg(not(loom))]

use std::sync::atomic::Ordering::Relaxed;

use pagealloc::{Budget, Error, PlainWords, WORD, Words, os_page_bytes};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MAX_WORDS: usize = 1 << 15;

fn charge_for(words: usize) -> usize {
    (words * WORD).next_multiple_of(os_page_bytes())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn resizing_keeps_the_contents_and_the_accounts(
        limit in 0..2 * MAX_WORDS * WORD,
        steps in prop::collection::vec((0..MAX_WORDS * 5 / 4, any::<bool>()), 1..20),
    ) {
        let budget = Budget::new(limit);
        let (words, mut model) = (Words::reserve(MAX_WORDS, &budget, None)?, Vec::new());
        for (stamp, (len, only_grow)) in (1u64..).zip(steps) {
            let fits = len <= MAX_WORDS && charge_for(len) <= limit;
            let result =
                if only_grow { words.grow_toward(len, MAX_WORDS) } else { words.resize(len) };
            prop_assert_eq!(result.is_ok(), fits);
            if fits {
                let len = if only_grow { len.max(model.len()) } else { len };
                model.truncate(len);
                words.as_slice()[model.len()..].iter().for_each(|word| word.store(stamp, Relaxed));
                model.resize(len, stamp);
            }
            let contents = words.as_slice().iter().map(|word| word.load(Relaxed));
            prop_assert!(contents.eq(model.iter().copied()));
            let charged = charge_for(model.len());
            prop_assert_eq!([words.charged(), budget.in_use(), budget.resident()], [charged; 3]);
            let released = &words.reserved()[charged / WORD..];
            prop_assert!(released.iter().all(|word| word.load(Relaxed) == 0));
        }
        drop(words);
        prop_assert_eq!((budget.in_use(), budget.resident()), (0, 0));
    }
}

#[test]
fn the_front_is_released_by_whole_pages() {
    let (budget, page) = (Budget::new(1 << 20), os_page_bytes() / WORD);
    let words = Words::reserve(4 * page, &budget, None).unwrap();
    for _ in 0..2 {
        words.resize(4 * page).unwrap();
        words.as_slice().iter().for_each(|word| word.store(1, Relaxed));
        for (first_kept, released) in [(page - 1, 0), (2 * page + 1, 2), (page, 2), (usize::MAX, 4)]
        {
            words.release_front(first_kept);
            let zeros = words.as_slice().iter().take_while(|word| word.load(Relaxed) == 0).count();
            assert_eq!(zeros, released * page);
            assert_eq!(budget.resident(), (4 - released) * page * WORD);
        }
        words.resize(0).unwrap();
        assert_eq!(budget.in_use(), 0);
    }
}

#[test]
fn growth_goes_ahead_only_within_the_plan_and_the_budget() {
    const MIB: usize = 1 << 20;
    for (limit, planned, charged) in
        [(8 * MIB, MIB, 2 * MIB), (MIB, MIB, charge_for(1)), (8 * MIB, 1000, charge_for(1))]
    {
        let words = Words::reserve(MIB, &Budget::new(limit), None).unwrap();
        words.grow_toward(1, planned).unwrap();
        assert_eq!((words.as_slice().len(), words.charged()), (1, charged));
    }
}

#[test]
fn a_plan_beyond_the_address_space_refuses_nothing_that_fits() {
    let words = Words::reserve(1000, &Budget::new(1 << 20), None).unwrap();
    assert_eq!(words.grow_toward(1000, usize::MAX), Ok(()));
}

#[test]
fn sizes_that_cannot_be_mapped_are_errors() {
    let budget = Budget::new(usize::MAX);
    assert!(matches!(Words::reserve(usize::MAX, &budget, None), Err(Error::Limit { .. })));
    assert!(matches!(Words::reserve(1 << 58, &budget, None), Err(Error::Map { .. })));
    let words = Words::reserve(0, &budget, None).unwrap();
    assert!(words.resize(usize::MAX).is_err() && words.grow_toward(usize::MAX, 0).is_err());
    assert_eq!(budget.resident(), 0);
}

#[test]
fn plain_words_keep_their_contents_as_they_grow() {
    let budget = Budget::new(1 << 20);
    let mut words = PlainWords::reserve(MAX_WORDS, &budget).unwrap();
    words.resize(3).unwrap();
    words.copy_from_slice(&[1, 2, 3]);
    words.resize(MAX_WORDS).unwrap();
    assert_eq!((&words[..4], words.len()), (&[1, 2, 3, 0][..], MAX_WORDS));
    assert_eq!(words.charged(), budget.resident());
}
