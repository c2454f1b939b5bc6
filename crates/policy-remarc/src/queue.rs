//! The two queues of pages.

/// A FIFO of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Entries that have yet to prove themselves. They get one lap.
    Probation,
    /// Entries that were used again, or that arrived while there was space to spare.
    Main,
}

impl Queue {
    /// The number of queues.
    pub const COUNT: usize = 2;
    /// Every queue, in the order of [`index`](Self::index).
    pub const ALL: [Self; Self::COUNT] = [Self::Probation, Self::Main];

    /// The queue's position in arrays of [`COUNT`](Self::COUNT) items.
    #[inline]
    pub const fn index(self) -> usize {
        self as usize
    }
}

/// How full the cache is.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// The bytes in each queue, by [`Queue::index`].
    pub bytes: [usize; Queue::COUNT],
    /// The live entries in all queues.
    pub entries: usize,
}

impl Occupancy {
    /// At least 1, so that it can be divided by.
    pub(crate) fn total_bytes(self) -> f64 {
        self.bytes.iter().map(|&bytes| bytes as f64).sum::<f64>().max(1.0)
    }

    pub(crate) fn mean_bytes(self) -> f64 {
        self.total_bytes() / self.entries.max(1) as f64
    }

    pub(crate) fn probation_share(self) -> f64 {
        self.bytes[Queue::Probation.index()] as f64 / self.total_bytes()
    }
}
