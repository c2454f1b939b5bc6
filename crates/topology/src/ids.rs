//! The kernel's two notations for a set of ids: the list `0-3,8` and the mask `00000000,0000010f`.

use std::{collections::BTreeSet, fmt};

use crate::CpuId;

/// Far above any kernel's limit. It keeps a damaged range from exhausting memory.
const MAX_ID: usize = 1 << 16;

pub(crate) type IdSet = BTreeSet<usize>;

pub(crate) fn parse_list(text: &str) -> Option<IdSet> {
    let mut ids = IdSet::new();
    for range in text.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        if first > last || last > MAX_ID {
            return None;
        }
        ids.extend(first..=last);
    }
    Some(ids)
}

pub(crate) fn parse_mask(text: &str) -> Option<IdSet> {
    let mut ids = IdSet::new();
    for (index, word) in text.rsplit(',').enumerate() {
        let word = u32::from_str_radix(word, 16).ok()?;
        ids.extend((0..32).filter(|bit| word >> bit & 1 == 1).map(|bit| index * 32 + bit));
    }
    Some(ids)
}

/// Shows ascending CPUs as a list.
pub(crate) struct Ranges<'a>(pub &'a [CpuId]);

impl fmt::Display for Ranges<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("none");
        }
        for (index, run) in self.0.chunk_by(|a, b| a.get() + 1 == b.get()).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_notations_name_the_same_set() {
        let ids = IdSet::from([0, 1, 2, 3, 8, 33]);
        assert_eq!(parse_list("0-3,8,33").as_ref(), Some(&ids));
        assert_eq!(parse_mask("2,0000010f").as_ref(), Some(&ids));
        let cpus: Vec<_> = ids.into_iter().map(CpuId::from).collect();
        assert_eq!(Ranges(&cpus).to_string(), "0-3,8,33");
        assert_eq!(parse_list(""), Some(IdSet::new()));
    }

    #[test]
    fn damaged_text_is_refused() {
        for list in ["3-1", "a", "1,,2", "-1", "0-99999999999"] {
            assert_eq!(parse_list(list), None, "{list}");
        }
        assert_eq!(parse_mask("xyz"), None);
    }
}
