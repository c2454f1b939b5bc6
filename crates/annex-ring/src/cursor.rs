//! Positions in a ring.

/// A lap in the high half and a slot in the low.
///
/// Laps go on counting through a resize, so a stale cursor never equals a current one. A resize
/// takes the cursors through laps that are too far apart to leave any room:
///
/// ```text
/// lap of the old tail     + 0   the head, until the ring is empty; then parked, at no slot
///                         + 2   the tail, closed
///                         + 4   both, reopened; + 5 if that makes the lap even
/// ```
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor(pub u64);

impl Cursor {
    pub const MAX_SLOTS: usize = 1 << 31;

    #[inline]
    pub fn slot(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline]
    fn lap(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// One on even laps, such as the first, when the words are still zero.
    #[inline]
    pub fn ready_flag(self) -> u64 {
        u64::from(!self.lap() & 1)
    }

    #[inline]
    pub fn is_ready(self, header: u64) -> bool {
        header & 1 == self.ready_flag()
    }

    /// The start of a later lap.
    #[inline]
    pub fn laps_later(self, laps: u32) -> Self {
        Self(u64::from(self.lap().wrapping_add(laps)) << 32)
    }

    /// The position `count` slots on, within the lap.
    #[inline]
    pub fn plus(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count as u64))
    }

    /// Whether `limit` is in the same lap, and more than `count` slots on.
    #[inline]
    pub fn is_short_of(self, limit: Self, count: usize) -> bool {
        let distance = limit.0.wrapping_sub(self.0);
        distance > count as u64 && distance < Self::MAX_SLOTS as u64
    }

    /// The position `count` slots on, which is at most a lap.
    #[inline]
    pub fn after(self, count: usize, capacity: usize) -> Self {
        match (self.slot() + count).checked_sub(capacity) {
            Some(slot) if count > 0 => self.laps_later(1).plus(slot),
            _ => self.plus(count),
        }
    }

    /// The free slots from this tail on, which an earlier head understates.
    #[inline]
    pub fn room_before(self, head: Self, capacity: usize) -> usize {
        match self.lap().wrapping_sub(head.lap()) {
            0 => (capacity + head.slot()).saturating_sub(self.slot()),
            1 => head.slot().saturating_sub(self.slot()),
            _ => 0,
        }
    }

    pub fn parked(self) -> Self {
        Self(self.0 | u64::from(u32::MAX))
    }

    pub fn closed(self) -> Self {
        self.laps_later(2)
    }

    pub fn reopened(self) -> Self {
        self.laps_later(4 + self.lap() % 2)
    }
}
