//! A set of slots in which the next member is found in a few steps, however far off it is.

use super::Slot;

const BITS: u32 = u64::BITS;

/// A bit for each slot, and above those a bit for each word that is not zero, up to a single word.
#[derive(Default)]
pub struct SlotSet {
    levels: [Vec<u64>; u32::BITS.div_ceil(BITS.ilog2()) as usize],
}

fn place(position: u32) -> (usize, u64) {
    ((position / BITS) as usize, 1 << (position % BITS))
}

impl SlotSet {
    #[inline]
    pub fn insert(&mut self, Slot(mut position): Slot) {
        for words in &mut self.levels {
            let (word, bit) = place(position);
            if words.len() <= word {
                words.resize(word + 1, 0);
            }
            let before = words[word];
            words[word] |= bit;
            if before != 0 {
                return;
            }
            position /= BITS;
        }
    }

    #[inline]
    pub fn remove(&mut self, Slot(mut position): Slot) {
        for words in &mut self.levels {
            let (word, bit) = place(position);
            let Some(word) = words.get_mut(word) else { return };
            *word &= !bit;
            if *word != 0 {
                return;
            }
            position /= BITS;
        }
    }

    /// The lowest member that is not under `from`.
    #[inline]
    pub fn next(&self, Slot(mut from): Slot) -> Option<Slot> {
        for (level, words) in self.levels.iter().enumerate() {
            let (word, bit) = place(from);
            let later = words.get(word)? & bit.wrapping_neg();
            if later != 0 {
                let found = word as u32 * BITS + later.trailing_zeros();
                let descend =
                    |at, words: &Vec<u64>| at * BITS + words[at as usize].trailing_zeros();
                return Some(Slot(self.levels[..level].iter().rev().fold(found, descend)));
            }
            from = from / BITS + 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_tree_whether_dense_or_sparse() {
        let mut rng = fastrand::Rng::with_seed(1);
        for extent in [70, 5000, 1 << 20] {
            let (mut set, mut model) = (SlotSet::default(), BTreeSet::new());
            for _ in 0..20_000 {
                let slot = Slot(rng.u32(..extent));
                let next = model.range(slot..).next().copied();
                assert_eq!(set.next(slot), next);
                if rng.bool() {
                    set.insert(slot);
                    model.insert(slot);
                } else {
                    set.remove(next.unwrap_or(slot));
                    model.remove(&next.unwrap_or(slot));
                }
            }
        }
    }
}
