//! The queue that carries hints to one node.

use std::{
    sync::Arc,
    sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release},
};

use crossbeam_utils::CachePadded;
use gravity::Owner;
use pagealloc::{Budget, Error, NoRoom, Words};
use topology::NodeId;

use crate::{
    Hint, Place,
    hint::{IGNORED_HASH_BITS, unpack_owner},
    primitive::{
        atomic::{AtomicBool, AtomicU64, AtomicUsize},
        yield_now,
    },
};

pub(crate) const SLOT_WORDS: usize = 2;

const OWNER_SHIFT: u32 = 1;
const HASH_MASK: u64 = u64::MAX << IGNORED_HASH_BITS;
const _: () = assert!(OWNER_SHIFT + Owner::BITS <= IGNORED_HASH_BITS);

/// A bounded queue of hints from any number of producers, which drops what does not fit.
///
/// A producer takes credit for its batch, reserves that many positions with one `fetch_add`, and
/// marks each slot ready as it fills it. It never waits. The consumer is whichever thread gets to
/// [`pop`](Self::pop) first; it reads up to the first slot that is not ready, and returns the credit.
///
/// A slot is two words:
///
/// ```text
/// word 0 | hash: 56 | unused: 1 | owner: 6 | ready: 1 |
/// word 1 | place: 64                                  |
/// ```
///
/// The value that means ready alternates with each lap, so the consumer never writes to a slot.
#[derive(Debug)]
pub struct Ring {
    producers: CachePadded<Producers>,
    consumer: CachePadded<Consumer>,
    /// The length changes only while no credit is out.
    words: Words,
}

#[derive(Debug, Default)]
struct Producers {
    /// Slots that are free and promised to nobody.
    credit: AtomicUsize,
    /// Positions reserved since the last resize.
    tail: AtomicU64,
    dropped: AtomicU64,
}

#[derive(Debug, Default)]
struct Consumer {
    locked: AtomicBool,
    /// A packed [`Cursor`].
    head: AtomicUsize,
}

/// A slot and the parity of a lap.
#[derive(Clone, Copy)]
struct Cursor(usize);

impl Cursor {
    #[inline]
    fn at(position: u64, capacity: usize) -> Self {
        let (lap, slot) = (position / capacity as u64, position % capacity as u64);
        Self((slot * 2 + lap % 2) as usize)
    }

    #[inline]
    fn slot(self) -> usize {
        self.0 / 2
    }

    /// One on the first lap, when the words are still zero.
    #[inline]
    fn ready_flag(self) -> u64 {
        !self.0 as u64 & 1
    }

    #[inline]
    fn is_ready(self, header: u64) -> bool {
        header & 1 == self.ready_flag()
    }

    /// `count` must not reach past the end of the lap.
    #[inline]
    fn advance(self, count: usize, capacity: usize) -> Self {
        Self(if self.slot() + count == capacity { !self.0 & 1 } else { self.0 + 2 * count })
    }
}

/// The right to consume.
struct Turn<'a>(&'a Consumer);

impl Consumer {
    #[inline]
    fn try_take_turn(&self) -> Option<Turn<'_>> {
        // Acquire pairs with the Release that ends a turn.
        let won = !self.locked.load(Relaxed)
            && self.locked.compare_exchange(false, true, Acquire, Relaxed).is_ok();
        won.then(|| Turn(self))
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        // Release pairs with the Acquire in `try_take_turn`.
        self.0.locked.store(false, Release);
    }
}

impl Ring {
    /// A ring of no slots, with address space for `max_slots`, preferably on `node`.
    ///
    /// # Errors
    ///
    /// If the system refuses the address space.
    pub fn reserve(
        max_slots: usize,
        budget: &Arc<Budget>,
        node: Option<NodeId>,
    ) -> Result<Self, Error> {
        let words = Words::reserve(max_slots.saturating_mul(SLOT_WORDS), budget, node)?;
        Ok(Self { producers: Default::default(), consumer: Default::default(), words })
    }

    /// The number of slots.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.slots().len()
    }

    /// How many hints would fit just now.
    #[inline]
    pub fn room(&self) -> usize {
        self.producers.credit.load(Relaxed)
    }

    /// Appends as many of `hints` as fit, in order and together, and returns how many.
    #[inline]
    pub fn push(&self, hints: &[Hint]) -> usize {
        let Producers { credit, tail, dropped } = &*self.producers;
        // Acquire pairs with the Release in `pop` and `resize`: the slots have been read, or cleared.
        let take = |free: usize| (free > 0).then(|| free.saturating_sub(hints.len()));
        let count = credit.fetch_update(Acquire, Relaxed, take).unwrap_or(0).min(hints.len());
        if count < hints.len() {
            dropped.fetch_add((hints.len() - count) as u64, Relaxed);
        }
        if count == 0 {
            return 0;
        }
        let slots = self.slots();
        // A producer that took its credit later can reserve earlier, and leave this one slots that
        // only it knows to be free. AcqRel passes that knowledge from each producer to the next.
        let mut cursor = Cursor::at(tail.fetch_add(count as u64, AcqRel), slots.len());
        let mut rest = &hints[..count];
        while !rest.is_empty() {
            let lap = &slots[cursor.slot()..];
            for ([header, place], hint) in lap.iter().zip(rest) {
                let owner = (hint.owner.index() as u64) << OWNER_SHIFT;
                place.store(hint.place.bits(), Relaxed);
                // Release pairs with the Acquire in `read_lap`.
                header.store(hint.hash & HASH_MASK | owner | cursor.ready_flag(), Release);
            }
            rest = rest.get(lap.len()..).unwrap_or_default();
            cursor = cursor.advance(lap.len(), slots.len());
        }
        count
    }

    /// Whether a hint seems to be waiting. This writes nothing, so any number of threads can poll.
    #[inline]
    pub fn has_ready(&self) -> bool {
        let head = Cursor(self.consumer.head.load(Relaxed));
        self.slots().get(head.slot()).is_some_and(|[header, _]| head.is_ready(header.load(Relaxed)))
    }

    /// Moves the oldest hints into `buffer`, up to the first gap, and returns how many. Their
    /// hashes have the low 8 bits clear. It returns zero at once if another thread is consuming.
    #[inline]
    pub fn pop(&self, buffer: &mut [Hint]) -> usize {
        let Some(turn) = self.consumer.try_take_turn() else { return 0 };
        let mut count = self.read_lap(&turn, buffer);
        if count < buffer.len() && Cursor(turn.0.head.load(Relaxed)).slot() == 0 {
            count += self.read_lap(&turn, &mut buffer[count..]);
        }
        if count > 0 {
            // Release pairs with the Acquire in `push`.
            self.producers.credit.fetch_add(count, Release);
        }
        count
    }

    /// How many hints were lost to a full ring or a resize.
    pub fn dropped(&self) -> u64 {
        self.producers.dropped.load(Relaxed)
    }

    /// Sets the number of slots. Unless it stays the same, the hints in the ring are dropped.
    ///
    /// This waits for producers that are in mid-batch. Those that arrive meanwhile drop their hints.
    ///
    /// # Errors
    ///
    /// If growing passes the budget or the address space. The ring keeps its size.
    pub fn resize(&self, slots: usize) -> Result<(), NoRoom> {
        let turn = loop {
            match self.consumer.try_take_turn() {
                Some(turn) => break turn,
                None => yield_now(),
            }
        };
        if slots == self.capacity() {
            return Ok(());
        }
        self.close(&turn);
        let result = self.words.resize(slots.saturating_mul(SLOT_WORDS));
        // Release pairs with the Acquire in `push`.
        self.producers.credit.swap(self.capacity(), Release);
        result
    }

    /// Collects all credit, so that no producer is left, and returns to the zeroed state.
    fn close(&self, turn: &Turn<'_>) {
        let Producers { credit, tail, dropped } = &*self.producers;
        let mut out = self.capacity() - credit.swap(0, Relaxed);
        dropped.fetch_add(out as u64, Relaxed);
        while out > 0 {
            match self.read_lap(turn, &mut [Hint::BLANK; 32]) {
                0 => yield_now(),
                count => out -= count,
            }
        }
        // Slots that were never reached stay untouched, and so out of resident memory.
        let reached = tail.swap(0, Relaxed).min(self.capacity() as u64) as usize;
        self.slots()[..reached].iter().for_each(|[header, _]| header.store(0, Relaxed));
        self.consumer.head.store(0, Relaxed);
    }

    /// Reads up to the first gap or the end of the lap.
    #[inline]
    fn read_lap(&self, turn: &Turn<'_>, buffer: &mut [Hint]) -> usize {
        let (slots, head) = (self.slots(), Cursor(turn.0.head.load(Relaxed)));
        let mut count = 0;
        for ([header, place], hint) in slots[head.slot()..].iter().zip(buffer) {
            // Acquire pairs with the Release in `push`.
            let header = header.load(Acquire);
            if !head.is_ready(header) {
                break;
            }
            *hint = Hint {
                hash: header & HASH_MASK,
                owner: unpack_owner(header >> OWNER_SHIFT),
                place: Place::from_bits(place.load(Relaxed)),
            };
            count += 1;
        }
        if count > 0 {
            turn.0.head.store(head.advance(count, slots.len()).0, Relaxed);
        }
        count
    }

    #[inline]
    fn slots(&self) -> &[[AtomicU64; SLOT_WORDS]] {
        self.words.as_slice().as_chunks().0
    }
}
