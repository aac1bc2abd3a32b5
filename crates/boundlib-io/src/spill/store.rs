//! Moving blocks into frames and spill files.
//!
//! No thread waits for another to make room: a writer that finds none writes out the coldest chunk itself,
//! and failing that writes its own blocks straight to a file.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError};

use super::FRAME_BYTES;
use super::bits::{by_chunk, in_bytes, in_device};
use super::budget::Budget;
use super::files::{Files, Stored};
use super::map::{Map, SharedFrame};
use super::stats::Meters;
use crate::fork::ForkHold;
use crate::{BLOCK_BYTES, lock};

/// The budget is reviewed each time that this much has been written, as well as by the clock.
const REVIEW_BYTES: u64 = 32 << 20;
/// Once the budget has overflowed, its coldest quarter is kept clean for the next writes to take.
const CLEAN_SHARE: u64 = 4;
/// Deleting a member takes a small write, so with the disk full those may go this far past the budget.
const RESERVE_FRAMES: u64 = 8;
const SMALL_WRITE_BYTES: usize = 128 << 10;

pub(super) struct Store {
    map: Mutex<Map>,
    pub files: Files,
    pub budget: Budget,
    pub meters: Meters,
    has_overflowed: AtomicBool,
    unreviewed_bytes: AtomicU64,
}

impl Store {
    pub fn new(files: Files, budget: Budget) -> Store {
        let (map, meters, has_overflowed, unreviewed_bytes) = Default::default();
        Store { map, files, budget, meters, has_overflowed, unreviewed_bytes }
    }

    /// The caller must not be holding a frame's lock.
    pub fn with_map<T>(&self, work: impl FnOnce(&mut Map) -> T) -> T {
        let hold = ForkHold::new();
        let mut map = lock(&self.map);
        map.forks = hold.forks;
        let result = work(&mut map);
        let (_frames, runs) = (std::mem::take(&mut map.freed_frames), std::mem::take(&mut map.freed_runs));
        drop((map, hold));
        if !runs.is_empty() {
            self.files.free(runs);
        }
        result
    }

    fn frames_max(&self) -> u64 {
        self.budget.bytes() / FRAME_BYTES as u64
    }

    pub fn review_budget(&self) {
        self.budget.review(self.with_map(|map| map.frames()) * FRAME_BYTES as u64);
    }

    /// Returns whether there is now work for `write_behind`.
    pub fn write(&self, start: u64, bytes: &[u8]) -> io::Result<bool> {
        if self.unreviewed_bytes.fetch_add(bytes.len() as u64, Relaxed) >= REVIEW_BYTES {
            self.unreviewed_bytes.store(0, Relaxed);
            self.review_budget();
        }
        match self.place(start, bytes) {
            Err(error) if bytes.len() <= SMALL_WRITE_BYTES => {
                for (number, blocks, part) in parts(start, bytes) {
                    let frames_max = self.frames_max() + RESERVE_FRAMES;
                    let Some(frame) = self.with_map(|map| map.claim(number, frames_max, true)) else {
                        return Err(error);
                    };
                    fill(frame, &blocks, part);
                    self.with_map(|map| map.publish(number, blocks));
                }
                Ok(false)
            }
            placed => placed.map(|()| self.has_overflowed.load(Relaxed)),
        }
    }

    fn place(&self, start: u64, bytes: &[u8]) -> io::Result<()> {
        if self.frames_max() == 0 {
            return self.write_straight(start, bytes);
        } else if self.budget.is_short() {
            self.write_straight(start, bytes)?;
            self.meters.pressure_bytes.fetch_add(bytes.len() as u64, Relaxed);
            return Ok(());
        }
        for (number, blocks, part) in parts(start, bytes) {
            match self.claim(number)? {
                Some(frame) => {
                    fill(frame, &blocks, part);
                    self.with_map(|map| map.publish(number, blocks));
                }
                None => self.write_straight(in_device(number, &blocks).start, part)?,
            }
        }
        Ok(())
    }

    fn claim(&self, number: u64) -> io::Result<Option<SharedFrame>> {
        loop {
            let (frame, is_full) = self.with_map(|map| {
                let frames = map.frames();
                (map.claim(number, self.frames_max(), true), frames >= self.frames_max())
            });
            if frame.is_some() {
                return Ok(frame);
            }
            self.has_overflowed.fetch_or(is_full, Relaxed);
            if !is_full || !self.meters.spill_wait.during(|| self.write_out())? {
                return Ok(None);
            }
        }
    }

    fn spill(&self, parts: &[&[u8]]) -> io::Result<Stored> {
        let stored = self.meters.spill_written.time.during(|| self.files.write(parts))?;
        self.meters.spill_written.count(stored.blocks as usize * BLOCK_BYTES);
        Ok(stored)
    }

    /// Tries a failed write again after releasing the freed space that the background hasn't got to.
    fn with_room(&self, write: impl Fn() -> io::Result<Stored>) -> io::Result<Stored> {
        write().or_else(|_| {
            self.files.release_waiting();
            write()
        })
    }

    fn write_straight(&self, start: u64, bytes: &[u8]) -> io::Result<()> {
        let stored = self.meters.spill_wait.during(|| self.with_room(|| self.spill(&[bytes])))?;
        self.with_map(|map| map.publish_stored(start, stored));
        Ok(())
    }

    /// Makes the coldest dirty chunk clean, if there is one. On failure it stays in memory.
    fn write_out(&self) -> io::Result<bool> {
        let Some((number, frame, dirty)) = self.with_map(Map::begin_write_out) else { return Ok(false) };
        let stored = self.with_room(|| {
            let frame = frame.read().unwrap_or_else(PoisonError::into_inner);
            self.spill(&dirty.runs().map(|run| &frame[in_bytes(&run)]).collect::<Vec<_>>())
        });
        drop(frame);
        self.with_map(|map| map.end_write_out(number, dirty, stored.as_ref().ok().copied()));
        stored.map(|_| true)
    }

    /// One step of the background's work. Returns whether there may be more; a writer will meet any error.
    pub fn write_behind(&self) -> bool {
        let frames_max = self.frames_max();
        let (has_evicted, frames, dirty_frames) = self.with_map(|map| {
            let evicted = (map.frames() > frames_max).then(|| map.evict()).flatten();
            let has_evicted = evicted.is_some();
            map.freed_frames.extend(evicted);
            (has_evicted, map.frames(), map.dirty_frames())
        });
        let dirty_max = frames_max - frames_max / CLEAN_SHARE;
        if frames < dirty_max {
            self.has_overflowed.store(false, Relaxed);
        }
        let is_behind = frames > frames_max || self.has_overflowed.load(Relaxed) && dirty_frames > dirty_max;
        has_evicted || is_behind && self.write_out().unwrap_or(false)
    }

    /// Keeps blocks that were just read from a file, if they are being read again and there is room to
    /// spare. A read never evicts anything, so scanning more than fits can't thrash.
    pub fn keep_if_hot(&self, start: u64, bytes: &[u8]) {
        for (number, blocks, part) in parts(start, bytes) {
            let is_hot = |map: &Map| map.is_read_again(number) && !self.budget.is_short();
            let claim = |map: &mut Map| is_hot(map).then(|| map.claim(number, self.frames_max(), false))?;
            if let Some(frame) = self.with_map(claim) {
                fill(frame, &blocks, part);
                self.with_map(|map| map.publish_clean(number, blocks));
            }
        }
    }
}

/// Cuts a buffer where chunks meet: each chunk's number, the blocks within it, and their bytes.
fn parts(start: u64, mut bytes: &[u8]) -> impl Iterator<Item = (u64, Range<u64>, &[u8])> {
    by_chunk(start..start + (bytes.len() / BLOCK_BYTES) as u64).map(move |(number, blocks)| {
        let part = bytes.split_off(..in_bytes(&blocks).len()).unwrap_or_default();
        (number, blocks, part)
    })
}

fn fill(frame: SharedFrame, blocks: &Range<u64>, bytes: &[u8]) {
    let _hold = ForkHold::new();
    frame.write().unwrap_or_else(PoisonError::into_inner)[in_bytes(blocks)].copy_from_slice(bytes);
}
