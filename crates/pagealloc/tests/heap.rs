//! The heap against a list of the records that it should be holding.
#![cfg(not(loom))]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pagealloc::{Budget, Error, Location, OpenPage, PageId, PoolId, Priority, WORD, racy};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Heap = pagealloc::Heap<()>;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const POOL: PoolId = PoolId::FIRST;

fn heap(limit: usize) -> Heap {
    Heap::new(Budget::new(limit), limit, &[None, None], 16).unwrap()
}

/// A record whose first and last words are a stamp that no other record has.
#[derive(Clone, Copy, Debug)]
struct Record {
    page: PageId,
    location: Location,
    bytes: usize,
    stamp: u64,
}

impl Record {
    fn write(heap: &Heap, page: &mut OpenPage, bytes: usize, stamp: u64) -> Option<Self> {
        let record = Self { page: page.id(), location: page.bump(bytes)?, bytes, stamp };
        record.ends(heap).iter().for_each(|word| word.store(stamp, Relaxed));
        Some(record)
    }

    /// Alone on a sealed page.
    fn alone(heap: &Heap, bytes: usize, stamp: u64) -> Result<Self, Error> {
        let mut page = heap.open(POOL, bytes, Priority::Ordinary)?;
        let record = Self::write(heap, &mut page, bytes, stamp).unwrap();
        heap.seal(page);
        Ok(record)
    }

    fn ends(self, heap: &Heap) -> [&std::sync::atomic::AtomicU64; 2] {
        let words = heap.pool(self.page.pool()).words(self.location);
        [&words[0], &words[racy::words_for(self.bytes) - 1]]
    }

    fn is_intact(self, heap: &Heap) -> bool {
        self.ends(heap).iter().all(|word| word.load(Relaxed) == self.stamp)
            && heap.pool(self.page.pool()).page_of(self.location) == self.page
    }
}

#[derive(Clone, Debug)]
enum Step {
    Allocate { pool: usize, bytes: usize },
    Free(prop::sample::Index),
    Pin(prop::sample::Index),
    Unpin,
    ReleaseSpare,
}

fn step() -> impl Strategy<Value = Step> {
    let bytes = prop_oneof![4 => 1..300usize, 4 => 1..40 * KIB, 2 => 1..600 * KIB, 1 => 1..4 * MIB];
    prop_oneof![
        10 => (0..2usize, bytes).prop_map(|(pool, bytes)| Step::Allocate { pool, bytes }),
        4 => any::<prop::sample::Index>().prop_map(Step::Free),
        2 => any::<prop::sample::Index>().prop_map(Step::Pin),
        1 => Just(Step::Unpin),
        1 => Just(Step::ReleaseSpare),
    ]
}

fn run(heap: &Heap, steps: Vec<Step>) {
    let budget = heap.budget();
    let (mut open, mut sealed) = ([None, None], Vec::new());
    let (mut records, mut pinned) = (Vec::new(), Vec::new());
    for (stamp, step) in (1..).zip(steps) {
        match step {
            Step::Allocate { pool, bytes } => {
                let open = &mut open[pool];
                if !open.as_mut().is_some_and(|page| heap.stretch(page, bytes, Priority::Ordinary))
                {
                    sealed.extend(open.take().map(|page| heap.seal(page)));
                    *open = heap.open(PoolId::new(pool), bytes, Priority::Ordinary).ok();
                }
                match open {
                    Some(page) => records.push(Record::write(heap, page, bytes, stamp).unwrap()),
                    // A first page of its kind needs some bookkeeping too.
                    None => assert!(budget.available() < heap.cost_of_opening(bytes) + 16 * KIB),
                }
            }
            Step::Free(which) if !sealed.is_empty() => {
                let page = sealed.swap_remove(which.index(sealed.len()));
                records.retain(|record| record.page != page);
                heap.free(page);
                assert_eq!(heap.page(page).generation(), None);
            }
            Step::Pin(which) if !records.is_empty() => {
                let record = *which.get(&records);
                let pin = heap.pin(stamp as usize, record.page.pool(), record.location);
                pinned.extend(pin.map(|pin| (record, pin)));
            }
            Step::Unpin => _ = pinned.pop(),
            _ => _ = heap.release_spare(),
        }
        heap.unpark();
        let kept = || records.iter().chain(pinned.iter().map(|(record, _)| record));
        assert!(kept().all(|record| record.is_intact(heap)));
        let pages: std::collections::BTreeSet<_> = kept().map(|record| record.page).collect();
        let page_bytes: usize = pages.into_iter().map(|page| heap.page(page).bytes()).sum();
        assert_eq!(budget.in_use(), page_bytes + heap.bookkeeping_bytes());
        assert!((budget.in_use()..=budget.limit()).contains(&budget.resident()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn records_stay_intact_and_the_accounts_balance(
        limit in prop::sample::select(vec![64 * KIB, MIB, 5 * MIB, 20 * MIB]),
        steps in prop::collection::vec(step(), 1..250),
    ) {
        let heap = heap(limit);
        let budget = heap.budget().clone();
        run(&heap, steps);
        drop(heap);
        prop_assert_eq!((budget.in_use(), budget.resident()), (0, 0));
    }
}

#[test]
fn any_one_size_can_take_the_whole_budget_after_any_other() {
    let heap = heap(16 * MIB);
    for bytes in [32 * KIB, 32 * KIB + 1, 128 * KIB + 1, 4 * MIB, 64 * KIB, 24 * KIB] {
        let records: Vec<_> = (1..).map_while(|n| Record::alone(&heap, bytes, n).ok()).collect();
        let refused = heap.cost_of_opening(bytes) + KIB;
        assert!(heap.budget().available() < refused || bytes < heap.max_shared(), "{bytes}");
        assert!(records.len() * bytes > 11 * MIB, "{bytes}");
        assert!(records.iter().all(|record| record.is_intact(&heap)));
        records.iter().for_each(|record| heap.free(record.page));
    }
    while heap.release_spare() {}
    assert_eq!(heap.budget().resident(), heap.bookkeeping_bytes());
}

#[test]
fn the_memory_of_freed_extents_serves_any_other_size() {
    let heap = heap(16 * MIB);
    let small: Vec<_> = (1..=12).map(|n| Record::alone(&heap, 128 * KIB, n).unwrap()).collect();
    let resident = heap.budget().resident();
    small.iter().for_each(|record| heap.free(record.page));
    let large = [MIB, 300 * KIB, 200 * KIB].map(|bytes| Record::alone(&heap, bytes, 99).unwrap());
    assert!(large.iter().all(|record| record.is_intact(&heap)));
    assert_eq!(heap.budget().resident(), resident);
}

#[test]
fn a_large_extent_takes_the_spare_that_is_nearest_its_size() {
    let heap = heap(32 * MIB);
    let records = [5, 6, 7].map(|size| Record::alone(&heap, size * MIB, 1).unwrap());
    records.iter().for_each(|record| heap.free(record.page));
    for (size, record) in [(6, records[1]), (5, records[0]), (7, records[2])] {
        assert_eq!(Record::alone(&heap, size * MIB, 2).unwrap().page, record.page);
    }
}

/// Each round leaves three stubs, with gaps between them that are just too short for the next.
#[test]
fn extents_that_are_left_all_over_the_address_space_keep_out_no_other() {
    let (heap, mut kept) = (heap(8 * MIB), Vec::new());
    for _ in 0..14 {
        let pages = [(); 3].map(|()| heap.open(POOL, 1536 * KIB, Priority::Ordinary).unwrap());
        for mut page in pages {
            kept.push(Record::write(&heap, &mut page, WORD, 1 + kept.len() as u64).unwrap());
            heap.seal(page);
        }
    }
    assert!(kept.iter().all(|record| record.is_intact(&heap)));
    let class = |record: &Record| record.location.bits() >> 22;
    assert!(kept.iter().any(|record| class(record) != class(&kept[0])), "the arena had room");
    kept.iter().for_each(|record| heap.free(record.page));
    while heap.release_spare() {}
    assert_eq!(heap.budget().resident(), heap.bookkeeping_bytes());
}

#[test]
fn a_larger_spare_is_not_trimmed_while_the_reserve_would_have_room_for_another() {
    for (free_pages, opened_pages) in [(4, 2), (3, 1)] {
        let heap = heap(MIB);
        let (budget, page) = (heap.budget(), heap.page_bytes());
        heap.free(Record::alone(&heap, 2 * page, 1).unwrap().page);
        budget.claim(budget.available() - free_pages * page, Priority::Ordinary).unwrap();
        budget.set_reserve((free_pages - 1) * page);
        let opened = heap.open(POOL, WORD, Priority::Ordinary).unwrap();
        assert_eq!(opened.remaining(), opened_pages * page);
    }
}

#[test]
fn only_reclaiming_may_use_the_reserve() {
    let heap = heap(MIB);
    heap.budget().set_reserve(MIB);
    assert!(matches!(heap.open(POOL, WORD, Priority::Ordinary), Err(Error::NoRoom(_))));
    assert!(heap.open(POOL, WORD, Priority::Reclaiming).is_ok());
}

#[test]
fn records_are_handed_over_with_no_more_room_than_the_floor() {
    let (heap, unit) = (heap(MIB), pagealloc::os_page_bytes());
    let (budget, bytes) = (heap.budget(), unit + WORD);
    let sources = [1, 2, 3].map(|stamp| Record::alone(&heap, bytes, stamp).unwrap().page);
    budget.set_reserve(unit);
    budget.set_floor(unit);
    budget.charge(budget.available()).unwrap();
    assert!(heap.open(POOL, 1, Priority::Reclaiming).is_err());
    let (before, mut target) = (budget.in_use(), heap.open_empty(POOL).unwrap());
    // Cutting a word from a page frees nothing, so this much would need two OS pages.
    assert_eq!(heap.hand_over((sources[0], unit + 1), (&mut target, bytes), || panic!()), None);
    for source in sources {
        assert!(heap.hand_over((source, 0), (&mut target, bytes), || ()).is_some());
        assert!(budget.resident() <= budget.limit());
        heap.free(source);
    }
    assert_eq!(heap.page(heap.seal_packed(target)).bytes(), 4 * unit);
    assert_eq!(budget.in_use(), before - 2 * unit);
}

#[test]
fn a_bar_refuses_lasting_pins_and_other_bars() {
    let heap = heap(MIB);
    let Record { location, .. } = Record::alone(&heap, 100, 1).unwrap();
    let bar = heap.bar_pins().unwrap();
    assert!(heap.pin(0, POOL, location).is_none() && heap.bar_pins().is_none());
    assert!(heap.pin_briefly(0, POOL, location).is_some());
    drop(bar);
    assert!(heap.pin(0, POOL, location).is_some() && heap.bar_pins().is_some());
}

#[test]
fn pins_never_hold_more_than_an_eighth() {
    for bytes in [2 * KIB, 30 * KIB, 100 * KIB, MIB] {
        let heap = heap(8 * MIB);
        let records: Vec<_> = (1..).map_while(|n| Record::alone(&heap, bytes, n).ok()).collect();
        let pins: Vec<_> = (records.iter().enumerate())
            .filter_map(|(reader, record)| heap.pin(reader, POOL, record.location))
            .collect();
        records.iter().for_each(|record| heap.free(record.page));
        let held = heap.budget().in_use() - heap.bookkeeping_bytes();
        assert!(held <= MIB && held >= pins.len() * bytes, "{held} for records of {bytes}");
        assert_eq!(pins.is_empty(), bytes == MIB);
    }
}

#[test]
fn a_limit_on_pins_refuses_new_ones_and_the_old_are_counted_by_page() {
    let heap = heap(64 * MIB);
    let [large, small] = [MIB, 100 * KIB].map(|bytes| Record::alone(&heap, bytes, 1).unwrap());
    let pin = |reader, record: Record| heap.pin(reader, POOL, record.location);
    let twice = [pin(0, large).unwrap(), pin(1, large).unwrap()];
    heap.limit_pins(8 * MIB);
    assert_eq!(heap.pinned_bytes(), MIB);
    drop(twice);
    assert!(pin(0, large).is_none() && pin(0, small).is_some());
    assert_eq!(heap.pinned_bytes(), 0);
    heap.limit_pins(usize::MAX);
    assert!(pin(0, large).is_some());
}

#[test]
fn a_page_that_is_no_longer_pinned_can_be_released() {
    let heap = heap(8 * MIB);
    let record = Record::alone(&heap, 100 * KIB, 1).unwrap();
    let pin = heap.pin(0, POOL, record.location).unwrap();
    heap.free(record.page);
    assert!(!heap.release_spare() && record.is_intact(&heap));
    drop(pin);
    assert!(heap.release_spare());
    assert_eq!(heap.budget().resident(), heap.bookkeeping_bytes());
}

#[test]
fn each_use_of_a_page_has_its_own_generation_and_ends_once() {
    let heap = heap(MIB);
    let first = heap.open(POOL, WORD, Priority::Ordinary).unwrap();
    let (id, generation) = (first.id(), first.generation());
    assert_eq!(heap.page(id).generation(), Some(generation));
    heap.free(heap.seal(first));
    heap.free(id);
    let [again, other] = [(); 2].map(|()| heap.open(POOL, WORD, Priority::Ordinary).unwrap());
    assert!(again.id() == id && again.generation() != generation && other.id() != id);
}

#[test]
fn any_location_is_safe_to_read_and_to_pin() {
    let (heap, mut rng) = (heap(8 * MIB), fastrand::Rng::with_seed(1));
    Record::alone(&heap, 100 * KIB, 0).unwrap();
    for _ in 0..100_000 {
        let near_an_end = rng.u32(..) >> rng.u32(..32);
        let location = Location::from_bits(if rng.bool() { near_an_end } else { !near_an_end });
        let words = heap.pool(POOL).words(location);
        assert!(words.first().into_iter().chain(words.last()).all(|word| word.load(Relaxed) == 0));
        drop(heap.pin(rng.usize(..), POOL, location));
    }
}

#[test]
fn records_of_a_huge_heap_are_aligned_to_its_granule() {
    let heap = Heap::new(Budget::new(MIB), 1 << 40, &[None], 1).unwrap();
    let mut page = heap.open(POOL, 1, Priority::Ordinary).unwrap();
    let records: Vec<_> = (1..).map_while(|n| Record::write(&heap, &mut page, 1, n)).collect();
    assert!(heap.granule() > WORD && records.len() == heap.page_bytes() / heap.granule());
    for (position, record) in records.into_iter().enumerate() {
        assert!(record.is_intact(&heap));
        assert_eq!(
            heap.pool(POOL).walk(page.id()).location(position * heap.granule()),
            record.location
        );
    }
}

#[test]
fn a_budget_may_be_far_larger_than_one_heap() {
    for (limit, max_limit) in [(usize::MAX, 8 * MIB), (1 << 40, 0), (1 << 30, 12 * MIB)] {
        let budget = Budget::new(limit);
        let heap = Heap::new(Arc::clone(&budget), max_limit, &[None], 4).unwrap();
        let pages: Vec<_> =
            std::iter::from_fn(|| heap.open(POOL, WORD, Priority::Ordinary).ok()).collect();
        let held: usize = pages.iter().map(OpenPage::remaining).sum();
        assert!(held >= max_limit && budget.resident() == held + heap.bookkeeping_bytes());
        drop(heap);
        assert_eq!((budget.in_use(), budget.resident()), (0, 0));
    }
}

/// Pages are smaller under a smaller limit, and those of every earlier limit stay.
#[test]
fn a_heap_that_is_filled_as_it_grows_has_slots_for_the_whole_budget() {
    let (budget, mut pages) = (Budget::new(MIB), Vec::new());
    let heap = Heap::new(budget.clone(), 128 * MIB, &[None], 1).unwrap();
    for limit in 1..=128 {
        budget.set_limit(limit * MIB);
        pages.extend(std::iter::from_fn(|| heap.open(POOL, WORD, Priority::Ordinary).ok()));
        assert!(budget.available() < heap.page_bytes() + 8 * KIB, "at {limit} MiB");
    }
}

#[test]
fn a_small_heap_keeps_no_books_for_the_size_that_it_may_reach() {
    for max_limit in [MIB, 1 << 30, 1 << 40] {
        let heap = Heap::new(Budget::new(256 * KIB), max_limit, &[None], 1).unwrap();
        for bytes in [WORD, 64 * KIB] {
            Record::alone(&heap, bytes, 1).unwrap();
        }
        assert!(heap.bookkeeping_bytes() < 6 * KIB, "{}", heap.bookkeeping_bytes());
    }
}

#[test]
fn debug_output_is_short_and_shows_no_records() {
    let heap = heap(16 * MIB);
    let records =
        Vec::from_iter((0..).map_while(|_| Record::alone(&heap, KIB, 7_777_777_777).ok()));
    let (pool, Record { page, location, .. }) = (heap.pool(POOL), records[0]);
    let text = format!("{:?}", (&heap, pool, pool.walk(page), heap.pin(0, POOL, location)));
    assert!(text.len() < 1000 && !text.contains("7777777777"), "{} bytes", text.len());
}

#[test]
fn requests_beyond_the_limits_are_errors() {
    let new =
        |limit, max_limit, pools| Heap::new(Budget::new(limit), max_limit, &vec![None; pools], 1);
    assert!(matches!(new(MIB, usize::MAX, 1), Err(Error::Limit { limit: Heap::MAX_LIMIT, .. })));
    assert!(matches!(new(MIB, MIB, 65), Err(Error::Limit { limit: PoolId::LIMIT, .. })));
    assert!(matches!(new(0, MIB, 1), Err(Error::NoRoom(_))));
    let heap = heap(MIB);
    assert!(matches!(heap.open(POOL, usize::MAX, Priority::Ordinary), Err(Error::Limit { .. })));
    assert!(heap.cost_of_opening(usize::MAX) > Heap::MAX_LIMIT);
    let mut page = heap.open(POOL, 0, Priority::Ordinary).unwrap();
    assert!(page.bump(usize::MAX).is_none());
    assert!(!heap.stretch(&mut page, usize::MAX, Priority::Ordinary));
}

/// Each thread's next page needs the memory of spare ones, which others may be giving back.
#[test]
fn threads_within_the_budget_are_never_refused() {
    let heap = heap(9 * MIB);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (heap, mut rng) = (&heap, fastrand::Rng::with_seed(thread));
            scope.spawn(move || {
                for round in 0..400 {
                    let bytes = (2 * MIB) >> rng.usize(..3) >> rng.usize(..2);
                    let record = Record::alone(heap, bytes, thread << 32 | round).unwrap();
                    assert!(heap.budget().resident() <= 9 * MIB && record.is_intact(heap));
                    heap.free(record.page);
                }
            });
        }
    });
    assert_eq!(heap.budget().in_use(), heap.bookkeeping_bytes());
}
