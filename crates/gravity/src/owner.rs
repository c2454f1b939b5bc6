//! The nodes that hold data, and the order in which to ask them.

/// A node that holds data, numbered densely from zero whatever its operating-system id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner(u8);

impl Owner {
    /// The bits that an index needs.
    pub const BITS: u32 = 6;

    /// How many owners there can be.
    pub const LIMIT: usize = 1 << Self::BITS;

    /// The owner with this index.
    ///
    /// # Panics
    ///
    /// If `index` is not below [`LIMIT`](Self::LIMIT).
    #[inline]
    pub const fn new(index: usize) -> Self {
        assert!(index < Self::LIMIT, "at most 64 nodes can hold data");
        Self(index as u8)
    }

    /// The index, below [`LIMIT`](Self::LIMIT).
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The owners `0..owners` other than `home`, by ascending `distance` from it.
///
/// Equally distant ones follow on from `home` in a circle, so that no node is everyone's first.
///
/// # Panics
///
/// If `owners` exceeds [`Owner::LIMIT`].
pub fn probe_order(home: Owner, owners: usize, distance: impl Fn(Owner) -> u32) -> Vec<Owner> {
    let mut order: Vec<_> = (0..owners).map(Owner::new).filter(|&owner| owner != home).collect();
    order.sort_by_key(|&owner| (distance(owner), owner < home));
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearest_come_first_and_ties_rotate() {
        let order = probe_order(Owner::new(2), 6, |owner| [21, 32, 10, 21, 21, 12][owner.index()]);
        assert_eq!(order, [5, 3, 4, 0, 1].map(Owner::new));
        assert_eq!(probe_order(Owner::new(0), 1, |_| 10), []);
    }
}
