//! Where each block is: in its chunk's frame, in a spill file, or both. It does no I/O.
//!
//! 1. A block in a frame is dirty, or else is in a spill file too.
//! 2. A chunk keeps its frame while anyone is using it, and otherwise only while it holds a block.
//! 3. A frame goes to another chunk only when no block in it is dirty and nobody is reading it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, RwLock};

use super::FRAME_BYTES;
use super::bits::{Bits, CHUNK_BLOCKS, by_chunk, in_device};
use super::files::{Freed, Stored};
use crate::IoBuffer;

pub(super) type SharedFrame = Arc<RwLock<IoBuffer>>;

struct Chunk {
    frame: SharedFrame,
    held: Bits,
    dirty: Bits,
    /// The dirty blocks being written out, less those that have changed since.
    leaving: Option<Bits>,
    /// Threads that are filling the frame or writing it out.
    users: u32,
    used_at: u64,
}

/// Where to find a run of blocks.
pub(super) enum Source {
    Frame(SharedFrame, Range<u64>),
    File(Stored),
    Nowhere,
}

#[derive(Default)]
pub(super) struct Map {
    chunks: HashMap<u64, Chunk>,
    /// The numbers of the chunks that have nothing dirty, then of those that have, by `used_at`.
    by_age: [BTreeMap<u64, u64>; 2],
    clock: u64,
    stored: BTreeMap<u64, Stored>,
    /// Blocks that were read from a file, by chunk, since one of the chunk's was last written or discarded.
    file_reads: HashMap<u64, u64>,
    /// The number of forks so far, which whoever locks the map sets.
    pub forks: u64,
    /// What is no longer needed, for whoever locked the map to give back after unlocking it.
    pub freed_frames: Vec<SharedFrame>,
    pub freed_runs: Vec<Freed>,
    pub held_blocks: u64,
    pub dirty_blocks: u64,
    pub stored_blocks: u64,
    pub peak_blocks: u64,
    pub peak_frames: u64,
}

impl Map {
    pub fn frames(&self) -> u64 {
        self.chunks.len() as u64
    }

    pub fn dirty_frames(&self) -> u64 {
        self.by_age[1].len() as u64
    }

    pub fn blocks(&self) -> u64 {
        self.dirty_blocks + self.stored_blocks
    }

    /// Changes a chunk that has a frame, keeping the totals and the order of age.
    fn edit(&mut self, number: u64, change: impl FnOnce(&mut Chunk)) {
        let Some(chunk) = self.chunks.get_mut(&number) else { return };
        self.by_age[usize::from(!chunk.dirty.is_empty())].remove(&chunk.used_at);
        self.held_blocks -= chunk.held.count();
        self.dirty_blocks -= chunk.dirty.count();
        change(chunk);
        self.held_blocks += chunk.held.count();
        self.dirty_blocks += chunk.dirty.count();
        if chunk.users > 0 || !chunk.held.is_empty() {
            self.by_age[usize::from(!chunk.dirty.is_empty())].insert(chunk.used_at, number);
        } else if let Some(Chunk { frame, .. }) = self.chunks.remove(&number) {
            self.freed_frames.push(frame);
        }
    }

    fn touch(&mut self, number: u64, users: u32) {
        self.clock += 1;
        let now = self.clock;
        self.edit(number, |chunk| (chunk.used_at, chunk.users) = (now, chunk.users + users));
    }

    /// The chunk's frame, to be filled and then published. A chunk without one gets a new one while there
    /// are fewer than `frames_max`, and after that the coldest clean one if it `may_evict`.
    pub fn claim(&mut self, number: u64, frames_max: u64, may_evict: bool) -> Option<SharedFrame> {
        if !self.chunks.contains_key(&number) {
            let frame = if self.frames() < frames_max {
                Arc::new(RwLock::new(IoBuffer::for_arrow(FRAME_BYTES).ok()?))
            } else {
                may_evict.then(|| self.evict())??
            };
            let (held, dirty) = Default::default();
            self.chunks.insert(number, Chunk { frame, held, dirty, leaving: None, users: 0, used_at: 0 });
            self.peak_frames = self.peak_frames.max(self.frames());
        }
        self.touch(number, 1);
        self.chunks.get(&number).map(|chunk| Arc::clone(&chunk.frame))
    }

    /// Takes the frame of the coldest clean chunk.
    pub fn evict(&mut self) -> Option<SharedFrame> {
        let is_idle = |chunk: &Chunk| chunk.users == 0 && Arc::strong_count(&chunk.frame) == 1;
        let number = *self.by_age[0].values().find(|number| self.chunks.get(number).is_some_and(is_idle))?;
        let chunk = self.chunks.remove(&number)?;
        self.by_age[0].remove(&chunk.used_at);
        self.held_blocks -= chunk.held.count();
        Some(chunk.frame)
    }

    /// Ends a claim, during which new contents were copied into `blocks`.
    pub fn publish(&mut self, number: u64, blocks: Range<u64>) {
        self.forget(in_device(number, &blocks));
        let bits = Bits::of(blocks);
        self.edit(number, |chunk| {
            (chunk.held, chunk.dirty) = (chunk.held | bits, chunk.dirty | bits);
            chunk.users -= 1;
        });
        self.peak_blocks = self.peak_blocks.max(self.blocks());
    }

    /// Ends a claim, during which `blocks` were copied in from a file.
    pub fn publish_clean(&mut self, number: u64, blocks: Range<u64>) {
        self.edit(number, |chunk| {
            (chunk.held, chunk.users) = (chunk.held | Bits::of(blocks), chunk.users - 1)
        });
    }

    /// Notes that new contents of the blocks from `start` on were written straight to a file.
    pub fn publish_stored(&mut self, start: u64, stored: Stored) {
        self.forget(start..start + stored.blocks);
        self.insert_stored(start, stored);
        self.peak_blocks = self.peak_blocks.max(self.blocks());
    }

    fn insert_stored(&mut self, start: u64, stored: Stored) {
        self.stored_blocks += stored.blocks;
        self.stored.insert(start, Stored { born: self.forks, ..stored });
    }

    /// The coldest dirty chunk that nobody is using: its number, frame and dirty blocks.
    pub fn begin_write_out(&mut self) -> Option<(u64, SharedFrame, Bits)> {
        let is_idle = |number: &&u64| self.chunks.get(number).is_some_and(|chunk| chunk.users == 0);
        let number = *self.by_age[1].values().find(is_idle)?;
        self.edit(number, |chunk| (chunk.leaving, chunk.users) = (Some(chunk.dirty), 1));
        self.chunks.get(&number).map(|chunk| (number, Arc::clone(&chunk.frame), chunk.dirty))
    }

    /// `stored` holds the `written` blocks end to end, or is None if the write failed.
    pub fn end_write_out(&mut self, number: u64, written: Bits, stored: Option<Stored>) {
        let leaving = self.chunks.get(&number).and_then(|chunk| chunk.leaving);
        let cleaned = stored.and(leaving).unwrap_or_default();
        if let Some(stored) = stored {
            let part = |run: &Range<u64>| {
                let offset = (written & Bits::of(0..run.start)).count();
                stored.part(offset..offset + (run.end - run.start))
            };
            for run in cleaned.runs() {
                self.insert_stored(in_device(number, &run).start, part(&run));
            }
            self.freed_runs.extend((written & !cleaned).runs().map(|run| part(&run).never_used()));
        }
        self.edit(number, |chunk| {
            (chunk.dirty, chunk.leaving) = (chunk.dirty & !cleaned, None);
            chunk.users -= 1;
        });
    }

    /// The stored runs that overlap `blocks`, whole, with their first blocks.
    fn stored_in(&self, blocks: &Range<u64>) -> impl Iterator<Item = (u64, Stored)> {
        let before = self.stored.range(..blocks.start).next_back();
        let before = before.filter(|&(start, run)| start + run.blocks > blocks.start && !blocks.is_empty());
        before.into_iter().chain(self.stored.range(blocks.clone())).map(|(&start, &run)| (start, run))
    }

    pub fn forget(&mut self, blocks: Range<u64>) {
        for (number, part) in by_chunk(blocks.clone()) {
            let kept = !Bits::of(part);
            self.file_reads.remove(&number);
            self.edit(number, |chunk| {
                (chunk.held, chunk.dirty) = (chunk.held & kept, chunk.dirty & kept);
                chunk.leaving = chunk.leaving.map(|leaving| leaving & kept);
            });
        }
        for (start, run) in self.stored_in(&blocks).collect::<Vec<_>>() {
            let cut = blocks.start.saturating_sub(start)..(blocks.end - start).min(run.blocks);
            self.stored.remove(&start);
            for kept in [0..cut.start, cut.end..run.blocks].into_iter().filter(|kept| !kept.is_empty()) {
                self.stored.insert(start + kept.start, run.part(kept));
            }
            self.stored_blocks -= cut.end - cut.start;
            self.freed_runs.push(Freed { run: run.part(cut), died: self.forks });
        }
    }

    fn held(&self, number: u64) -> Bits {
        self.chunks.get(&number).map_or(Bits::default(), |chunk| chunk.held)
    }

    pub fn is_resident(&self, blocks: Range<u64>) -> bool {
        by_chunk(blocks).all(|(number, part)| (Bits::of(part) & !self.held(number)).is_empty())
    }

    /// Calls `found` with the length and source of each part of `blocks`, in order, and counts them as used.
    pub fn locate(&mut self, blocks: Range<u64>, mut found: impl FnMut(u64, Source)) {
        for (number, part) in by_chunk(blocks) {
            let held = self.held(number) & Bits::of(part.clone());
            let mut next = part.start;
            for run in held.runs().chain(std::iter::once(part.end..part.end)) {
                if next < run.start {
                    self.locate_stored(in_device(number, &(next..run.start)), &mut found);
                    *self.file_reads.entry(number).or_default() += run.start - next;
                }
                next = run.end;
                if let Some(chunk) = self.chunks.get(&number).filter(|_| !run.is_empty()) {
                    found(run.end - run.start, Source::Frame(Arc::clone(&chunk.frame), run));
                    self.touch(number, 0);
                }
            }
        }
    }

    fn locate_stored(&self, blocks: Range<u64>, found: &mut impl FnMut(u64, Source)) {
        let mut next = blocks.start;
        for (start, run) in self.stored_in(&blocks) {
            let (from, to) = (start.max(next), (start + run.blocks).min(blocks.end));
            if next < from {
                found(from - next, Source::Nowhere);
            }
            found(to - from, Source::File(run.part(from - start..to - start)));
            next = to;
        }
        if next < blocks.end {
            found(blocks.end - next, Source::Nowhere);
        }
    }

    /// Whether more of the chunk has been read from files than it holds.
    pub fn is_read_again(&self, number: u64) -> bool {
        self.file_reads.get(&number).is_some_and(|&blocks| blocks > CHUNK_BLOCKS)
    }
}
