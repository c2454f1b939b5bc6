//! Which bytes of a pool's arena are free, and where the next extent should lie.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::geometry::FIRST_EXTENT_STRIDE;

/// How many of the longest spare runs an extent tries to grow out of.
const CANDIDATES: usize = 4;

/// Ranges of bytes that neither overlap nor touch, by position and by length.
#[derive(Debug, Default)]
struct Runs {
    ends: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Runs {
    fn add(&mut self, mut run: Range<usize>) {
        if run.is_empty() {
            return;
        }
        if let Some(end) = self.ends.remove(&run.end) {
            self.by_length.remove(&(end - run.end, run.end));
            run.end = end;
        }
        match self.ends.range_mut(..run.start).next_back() {
            Some((&start, end)) if *end == run.start => {
                self.by_length.remove(&(*end - start, start));
                self.by_length.insert((run.end - start, start));
                *end = run.end;
            }
            _ => self.list(run),
        }
    }

    /// Takes the first `bytes` of the shortest run that has them, and returns their start.
    fn take_best_fit(&mut self, bytes: usize) -> Option<usize> {
        let run = self.holding(bytes).next()?;
        self.unlist(run.clone());
        self.list(run.start + bytes..run.end);
        Some(run.start)
    }

    /// Takes out `range`, and returns the parts of it that were not there.
    fn remove(&mut self, range: Range<usize>) -> Vec<Range<usize>> {
        let (mut absent, mut end) = (Vec::new(), range.end);
        while let Some(run) = self.last_within(range.clone()) {
            self.unlist(run.clone());
            self.list(run.start..range.start);
            self.list(range.end..run.end);
            absent.extend((run.end < end).then_some(run.end..end));
            end = run.start;
        }
        absent.extend((range.start < end).then_some(range.start..end));
        absent
    }

    /// The last run that overlaps `range`.
    fn last_within(&self, range: Range<usize>) -> Option<Range<usize>> {
        let (&start, &end) = self.ends.range(..range.end).next_back()?;
        (end > range.start).then_some(start..end)
    }

    /// The runs of at least `bytes`, shortest first.
    fn holding(&self, bytes: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
        self.by_length.range((bytes, 0)..).map(|&(bytes, start)| start..start + bytes)
    }

    fn list(&mut self, run: Range<usize>) {
        if !run.is_empty() {
            self.ends.insert(run.start, run.end);
            self.by_length.insert((run.len(), run.start));
        }
    }

    fn unlist(&mut self, run: Range<usize>) {
        self.ends.remove(&run.start);
        self.by_length.remove(&(run.len(), run.start));
    }
}

/// The place of a new extent.
#[derive(Debug)]
pub struct Carving {
    pub range: Range<usize>,
    /// The parts that are not resident, last first.
    pub holes: Vec<Range<usize>>,
}

/// Extents of many sizes lie side by side here, so that the memory of freed ones can serve any other
/// without a trip through the system, which costs several times as much as writing it.
#[derive(Debug, Default)]
pub struct Arena {
    /// What is free and not resident.
    vacant: Runs,
    /// What is free and resident.
    spare: Runs,
}

impl Arena {
    /// About what an arena takes, with one node in each of its lists.
    pub const OVERHEAD: usize = 1024;
    /// What the lists take for each extent: about a run of each kind, in half-full nodes.
    pub const BYTES_PER_EXTENT: usize = 128;

    pub fn add_vacant(&mut self, range: Range<usize>) {
        self.vacant.add(range);
    }

    pub fn add_spare(&mut self, range: Range<usize>) {
        self.spare.add(range);
    }

    /// Takes `bytes` that are all resident, if there is such a run.
    pub fn carve_spare(&mut self, bytes: usize) -> Option<usize> {
        self.spare.take_best_fit(bytes)
    }

    /// Takes `bytes` where the most of them are resident. `None` if no gap that long is found.
    pub fn carve(&mut self, bytes: usize) -> Option<Carving> {
        if let Some(start) = self.carve_spare(bytes) {
            return Some(Carving { range: start..start + bytes, holes: Vec::new() });
        }
        let mut longest_first = self.spare.holding(0).rev();
        let around = |run| self.gap_around(run, bytes);
        let start = (longest_first.by_ref().take(CANDIDATES).find_map(around))
            .or_else(|| self.vacant.holding(bytes).next().map(|gap| gap.start))
            // A longer extent can have a slot instead, which spares it the search of every run.
            .or_else(|| {
                (bytes <= FIRST_EXTENT_STRIDE).then(|| longest_first.find_map(around))?
            })?;
        drop(longest_first);
        self.vacant.remove(start..start + bytes);
        let holes = self.spare.remove(start..start + bytes);
        Some(Carving { range: start..start + bytes, holes })
    }

    /// The start of `bytes` that are free and include a shorter run, if its neighbours allow.
    fn gap_around(&self, mut gap: Range<usize>, bytes: usize) -> Option<usize> {
        let free_at = |byte: usize| {
            [&self.vacant, &self.spare].into_iter().find_map(|it| it.last_within(byte..byte + 1))
        };
        while gap.len() < bytes {
            if let Some(after) = free_at(gap.end) {
                gap.end = after.end.min(gap.start + bytes);
            } else {
                let before = free_at(gap.start.checked_sub(1)?)?;
                gap.start = before.start.max(gap.end.saturating_sub(bytes));
            }
        }
        Some(gap.start)
    }

    /// Undoes [`carve`](Self::carve).
    pub fn restore(&mut self, carving: Carving) {
        self.add_spare(carving.range);
        for hole in carving.holes {
            self.spare.remove(hole.clone());
            self.add_vacant(hole);
        }
    }

    /// Takes `range`, if it is all free, none of it is resident and `agree` then says so.
    pub fn take_vacant(&mut self, range: Range<usize>, agree: impl FnOnce() -> bool) -> bool {
        let covers = |gap: Range<usize>| gap.start <= range.start && range.end <= gap.end;
        let taken = self.vacant.last_within(range.clone()).is_some_and(covers) && agree();
        if taken {
            self.vacant.remove(range);
        }
        taken
    }

    /// Takes up to `bytes` from the end of the shortest spare run, which is the least likely to be used.
    pub fn take_spare(&mut self, bytes: usize) -> Option<Range<usize>> {
        let run = self.spare.holding(0).next()?;
        let part = run.end - bytes.min(run.len())..run.end;
        self.spare.remove(part.clone());
        Some(part)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Byte {
        Vacant,
        Spare,
        Used,
    }

    fn longest(bytes: &[Byte], is_part: fn(&Byte) -> bool) -> usize {
        bytes.split(|byte| !is_part(byte)).map(<[_]>::len).max().unwrap_or(0)
    }

    #[test]
    fn an_arena_agrees_with_a_map_of_its_bytes() {
        let (mut arena, mut bytes, mut used) = (Arena::default(), [Byte::Vacant; 200], Vec::new());
        arena.add_vacant(0..bytes.len());
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (wanted, step) = (rng.usize(1..30), rng.u8(..8));
            if step < 3 && !used.is_empty() {
                let range: Range<usize> = used.swap_remove(rng.usize(..used.len()));
                bytes[range.clone()].fill(Byte::Spare);
                arena.add_spare(range);
            } else if step == 3 {
                let part = arena.take_spare(wanted).unwrap_or_default();
                assert!(part.len() <= wanted && part.is_empty() != bytes.contains(&Byte::Spare));
                assert!(bytes[part.clone()].iter().all(|&byte| byte == Byte::Spare));
                bytes[part.clone()].fill(Byte::Vacant);
                arena.add_vacant(part);
            } else if let Some(carving) = arena.carve(wanted) {
                for at in carving.range.clone() {
                    let is_hole = carving.holes.iter().any(|hole| hole.contains(&at));
                    assert_eq!(bytes[at], if is_hole { Byte::Vacant } else { Byte::Spare });
                }
                let fits_a_spare = longest(&bytes, |&byte| byte == Byte::Spare) >= wanted;
                assert!(carving.range.len() == wanted && carving.holes.is_empty() == fits_a_spare);
                if step == 4 {
                    arena.restore(carving);
                } else {
                    bytes[carving.range.clone()].fill(Byte::Used);
                    used.push(carving.range);
                }
            } else {
                assert!(longest(&bytes, |&byte| byte != Byte::Used) < wanted);
            }
        }
    }
}
