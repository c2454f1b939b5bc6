//! Sweeping one page, a slice at a time.
//!
//! A slice settles the entries that the slice before it found, and then finds the next few and
//! prefetches their buckets, so that a sweep rarely waits for memory.

use gravity::Owner;
use pagealloc::{Location, PageId, Priority, racy};
use policy_remarc::{Queue, Remarc, Score, Swept, Verdict};

use super::expiry::Horizon;
use super::pages::Lane;
use super::queues::Dirt;
use super::record::Stored;
use super::room::Effort;
use super::{Engine, owner_of};
use crate::Cause;
use crate::removal::Removals;

/// A slice takes up to this many entries, or bytes of them, and passes over up to this many others.
const SLICE_ENTRIES: usize = 16;
const SLICE_BYTES: usize = 8192;
const SLICE_SKIPS: usize = 64;

#[derive(Debug)]
pub enum Task {
    /// Keep, move or evict each entry as the policy says, and free the page.
    Evict,
    /// Keep or move every entry, and free the page.
    Compact,
    /// Drop the expired entries and leave the rest in place.
    Expire(Box<Horizon>),
    /// Move the entries that other nodes have won and leave the rest in place.
    Migrate,
}

impl Task {
    fn empties_page(&self) -> bool {
        matches!(self, Self::Evict | Self::Compact)
    }
}

/// A sweep in progress. It has claimed its page, so no other sweep touches that.
#[derive(Debug)]
pub struct Job {
    task: Task,
    page: PageId,
    queue: Queue,
    /// How far the page has been walked, and how far it goes.
    offset: usize,
    filled: usize,
    found: [(Location, u64); SLICE_ENTRIES],
    found_len: usize,
    /// The bytes that this sweep has turned into garbage.
    vacated: usize,
    /// The queue for the page, if an entry that was to be copied had to stay on it.
    stays: Option<Queue>,
    /// The nodes that entries have moved to, by bit.
    targets: u64,
}

/// What is left to do after a job, once no lock is held: tend these nodes' indexes, by bit.
#[must_use]
pub struct Finished(pub u64);

impl Engine {
    pub(super) fn begin(&self, page: PageId, task: Task) -> Job {
        let notes = &self.heap.page(page).notes;
        if let Task::Expire(_) = task {
            notes.clear_deadlines();
        }
        Job {
            task,
            page,
            queue: notes.queue(),
            offset: 0,
            filled: self.heap.page(page).filled(),
            found: Default::default(),
            found_len: 0,
            vacated: 0,
            stays: None,
            targets: 0,
        }
    }

    /// Does one slice of a sweeper's job, if it has one. When that ends, another may take its place.
    pub(super) fn slice(
        &self,
        sweeper: &mut Option<Job>,
        effort: &mut Effort,
        removals: &mut Removals,
    ) -> Option<Finished> {
        let job = sweeper.as_mut()?;
        let owner = owner_of(job.page);
        if job.found_len > 0 {
            let mut lane = self.store(owner).lanes.lock();
            for position in 0..std::mem::take(&mut job.found_len) {
                let (location, hash) = job.found[position];
                self.settle(job, &mut lane, (owner, location, hash), effort, removals);
            }
        }
        let before = job.offset;
        self.find_next(job, owner);
        effort.examined += job.offset - before;
        if job.found_len > 0 || job.offset < job.filled {
            return None;
        }
        let nodes = job.targets | 1 << owner.index();
        *sweeper = sweeper.take().and_then(|job| self.end(job, effort));
        Some(Finished(nodes))
    }

    fn find_next(&self, job: &mut Job, owner: Owner) {
        let (pool, index, ghosts) =
            (self.pool(owner), &self.store(owner).index, self.ghosts.as_slice());
        let (mut bytes, mut skipped) = (0, 0);
        while job.offset < job.filled
            && job.found_len < SLICE_ENTRIES
            && bytes < SLICE_BYTES
            && skipped < SLICE_SKIPS
        {
            let location = pool.location(job.page, job.offset);
            let words = pool.words(location);
            let entry = Stored::at(words);
            let slot_bytes = self.aligned(entry.header.slot_bytes());
            job.offset += slot_bytes;
            // If entries are alike, this is the header that the next slice reads at this point.
            words
                .get(slot_bytes / pagealloc::WORD * SLICE_ENTRIES)
                .into_iter()
                .for_each(racy::prefetch);

            let wanted = !entry.header.is_dead()
                && match &mut job.task {
                    Task::Evict | Task::Compact => true,
                    Task::Expire(horizon) => horizon.has_passed(entry.deadline(), slot_bytes),
                    Task::Migrate => self.wanted_by(owner, &entry).is_some(),
                };
            if !wanted {
                skipped += 1;
                continue;
            }
            let hash = entry.hash(&self.hasher);
            index.prefetch_for_write(hash);
            if let (Task::Evict, Some(ghost)) = (&job.task, Remarc::ghost_line(ghosts, hash)) {
                racy::prefetch_for_write(ghost);
            }
            job.found[job.found_len] = (location, hash);
            job.found_len += 1;
            bytes += slot_bytes;
        }
    }

    /// Decides one entry's fate under its lock, and carries it out.
    #[inline(always)]
    fn settle(
        &self,
        job: &mut Job,
        lane: &mut Lane,
        found: (Owner, Location, u64),
        effort: &mut Effort,
        removals: &mut Removals,
    ) {
        let (owner, location, hash) = found;
        let mut slot = self.store(owner).index.lock(hash, |candidate| candidate == location);
        if slot.location().is_none() {
            return;
        }
        let (entry, score) = (self.entry_at(owner, location), Score::from_bits(slot.score()));
        let (is_live, target) = (self.expiry.is_live(&entry), self.wanted_by(owner, &entry));
        let verdict = match job.task {
            _ if !is_live => Verdict::Evict,
            Task::Evict if self.exact.is_some() => Verdict::Evict,
            Task::Evict => {
                let (bytes, queue, may_keep) = (entry.header.bytes(), job.queue, effort.may_keep());
                let swept = Swept {
                    hash,
                    bytes,
                    queue,
                    score,
                    may_keep,
                    wanted_elsewhere: target.is_some(),
                };
                self.remarc.verdict(&mut lane.tally, self.ghosts.as_slice(), swept)
            }
            Task::Compact | Task::Migrate if target.is_some() => Verdict::Migrate(job.queue, score),
            Task::Compact => Verdict::Keep(job.queue, score),
            Task::Migrate => return,
            // It was given a later deadline just now.
            Task::Expire(_) => return self.note_deadline(owner, location, entry.deadline()),
        };
        let (Verdict::Keep(queue, score) | Verdict::Migrate(queue, score)) = verdict else {
            self.exact.iter().for_each(|exact| exact.forget(hash));
            self.unlink(
                owner,
                &mut slot,
                &entry,
                if is_live { Cause::Evicted } else { Cause::Expired },
                removals,
            );
            entry.mark_dead();
            job.vacated += self.live_bytes(entry.header);
            return;
        };
        effort.kept += entry.header.bytes().min(self.heap.max_shared());
        if let Verdict::Keep(..) = verdict
            && !job.page.is_extent()
            && lane.has_room(queue, entry.header.bytes())
        {
            return self.relocate(job, lane, (owner, &mut slot, &entry), queue, score);
        }
        slot.set_score(score.bits());
        drop(slot);
        self.settle_slowly(
            job,
            lane,
            found,
            target.filter(|_| verdict != Verdict::Keep(queue, score)),
            queue,
            score,
        );
    }

    /// Moves or keeps an entry when that needs other locks or a new page, and so the key unlocked.
    #[inline(never)]
    fn settle_slowly(
        &self,
        job: &mut Job,
        lane: &mut Lane,
        found: (Owner, Location, u64),
        target: Option<Owner>,
        queue: Queue,
        score: Score,
    ) {
        let (owner, location, hash) = found;
        if let (Some(numa), Some(target)) = (&self.numa, target)
            && let Some(entry) = self.migrate(numa, found, (target, queue, score))
        {
            job.vacated += self.live_bytes(entry.header);
            job.targets |= 1 << target.index();
            return;
        }
        if !job.task.empties_page() {
            return;
        }
        // An extent is kept by relinking it. So is any page, when not even the reserve has room.
        let bytes = self.entry_at(owner, location).header.slot_bytes();
        let copy = !job.page.is_extent()
            && self.ensure_room(lane, queue, bytes, Priority::Reclaiming).is_ok();
        let mut slot = self.store(owner).index.lock(hash, |candidate| candidate == location);
        match slot.location() {
            None => {}
            Some(_) if copy => self.relocate(
                job,
                lane,
                (owner, &mut slot, &self.entry_at(owner, location)),
                queue,
                score,
            ),
            Some(_) => job.stays = Some(queue),
        }
    }

    /// Copies an entry under its bucket's lock, so that no write in place can land on the old copy.
    #[inline(always)]
    fn relocate(
        &self,
        job: &mut Job,
        lane: &mut Lane,
        locked: (Owner, &mut super::Slot, &Stored),
        queue: Queue,
        score: Score,
    ) {
        let (owner, slot, entry) = locked;
        let location = lane.bump(queue, entry.header.bytes()).expect("the lane has room");
        entry.copy_to(self.pool(owner).words(location), entry.header.votes());
        self.note_deadline(owner, location, entry.deadline());
        slot.set(location, score.bits());
        entry.mark_dead();
        job.vacated += self.live_bytes(entry.header);
    }

    /// Frees a job's page or puts it back. Returns the job that should follow at once, if any.
    fn end(&self, job: Job, effort: &mut Effort) -> Option<Job> {
        let (heap, page) = (&self.heap, job.page);
        if job.task.empties_page() && job.stays.is_none() {
            self.free(page);
            return None;
        }
        let notes = &heap.page(page).notes;
        notes.add_garbage(job.vacated as i32);
        let dirt = Dirt::of(notes.garbage(), job.filled);
        let mut queues = self.queues();
        match (&job.task, job.stays) {
            (Task::Evict, Some(queue)) => {
                queues.dequeue(heap, page);
                notes.set_queue(queue);
                queues.enqueue(heap, page);
            }
            (Task::Compact, _) => effort.failed_compactions += 1,
            (Task::Expire(horizon), _) => {
                notes.add_deadline(horizon.next_visit(if effort.thorough {
                    0
                } else {
                    job.filled / 16
                }));
                // Expired entries make room before live ones, even at the price of much copying.
                if job.vacated > 0
                    && dirt >= Dirt::SIXTEENTH
                    && (effort.urgent || self.is_pressed())
                {
                    return Some(self.begin(page, Task::Compact));
                }
            }
            _ => {}
        }
        queues.file(heap, page, Dirt::NONE);
        None
    }
}
