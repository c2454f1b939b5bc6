//! What a score has earned when its page is swept. It is a table, since branching on each state in
//! turn is what a processor predicts worst.

use crate::Queue;
use crate::ghost::GhostOrigin;
use crate::score::{MAX_LAPS, SCORES, STAMPED_SCORES, STATES, Score, State, TOP_RANK};

/// The resting scores differ modulo this, so a table of their size limits needs no more places.
pub(crate) const SIZE_LIMITS: usize = 32;
/// No entry starts a further lap with this score. Its size limit is nobody else's, and stays zero.
const NO_CLAIM: Score = Score::from_bits(STAMPED_SCORES as u8 - 1);

static FATES: [[Fate; SCORES]; Queue::COUNT] = {
    let mut fates = [[Fate::compute(STATES[0], Queue::Main); SCORES]; Queue::COUNT];
    let mut index = 0;
    while index < SCORES * Queue::COUNT {
        let (queue, bits) = (index / SCORES, index % SCORES);
        fates[queue][bits] = Fate::compute(STATES[bits], Queue::ALL[queue]);
        index += 1;
    }
    fates
};

#[derive(Clone, Copy, Debug)]
#[repr(align(4))]
pub(crate) struct Fate {
    /// The score with which the entry would start another lap, if it is under that score's size limit,
    /// or [`NO_CLAIM`].
    pub next: Score,
    /// What the entry's ghost records, if the entry is evicted.
    pub origin: GhostOrigin,
}

impl Fate {
    #[inline(always)]
    pub fn of(score: Score, queue: Queue) -> Self {
        FATES[queue.index()][score.index()]
    }

    const fn compute(state: State, queue: Queue) -> Self {
        let next = match (queue, state) {
            (Queue::Main, State::Resting { rank, lap }) if lap < MAX_LAPS[rank as usize] => {
                State::Resting { rank, lap: lap + 1 }
            }
            // Over so long a lap stamps wrap, and a late hit can pass for a burst.
            (Queue::Main, State::Burst { .. }) => State::rested(0),
            (_, State::Fresh { .. } | State::Burst { .. } | State::Resting { .. }) => {
                STATES[NO_CLAIM.index()]
            }
            (Queue::Probation, _) => State::rested(0),
            (Queue::Main, State::Reused { .. }) => State::rested(1),
            (Queue::Main, State::Rescued { rank } | State::Hit { rank }) => {
                State::rested(if rank < TOP_RANK { rank + 1 } else { rank })
            }
        };
        let origin = match (queue, state) {
            (Queue::Probation, State::Fresh { .. } | State::Burst { .. }) => {
                GhostOrigin::ProbationFirst
            }
            (Queue::Probation, _) => GhostOrigin::ProbationAgain,
            (_, State::Fresh { .. } | State::Burst { .. } | State::Resting { rank: 0, .. }) => {
                GhostOrigin::MainCold
            }
            _ => GhostOrigin::MainHot,
        };
        Self { next: next.score(), origin }
    }
}
