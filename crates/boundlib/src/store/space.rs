//! The writer's account of which blocks it may use.
//!
//! 1. Each block below `end` is exactly one of: live (a tag's blocks are too), waiting for readers, free, lent to
//!    a bulk write, or taken by the transaction in hand.
//! 2. Only `commit` turns live blocks into waiting ones, so a failed checkpoint is undone by `roll_back`.
//! 3. Lent blocks are stored as free, so they come back by themselves if their borrower dies.
//! 4. Only free blocks, and those from `end` on, are taken. No root on the disk reaches them, so a crash while they
//!    are being written harms nothing.

mod lending;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use boundlib_io::{Extent, RESERVED_BLOCKS};

pub(crate) use self::lending::Lender;
use self::lending::Lending;
use super::extents::{ExtentSet, clip};
use super::free_list::{self, Directory, FreeList, Run, segment_range, segments_of};
use super::holds::{Holds, HoldsChange, Tagging};
use super::root::Root;
use super::{Batch, Pager, Pointer, Readable};
use crate::error::Result;
use crate::sync::lock;

/// Holes of this size cost a scan nothing, so they are always reused.
const GOOD_RUN_BLOCKS: u64 = 64;
/// How far from its neighbours a page may lie and still be read with them.
const HOME_REACH_BLOCKS: u64 = 96;
/// The file grows by a quarter, from 256 KiB to 256 MiB at a time, since each growth costs a journal commit.
const GROWTH_DIVISOR: u64 = 4;
const GROWTH_BLOCKS_MIN: u64 = 64;
const GROWTH_BLOCKS_MAX: u64 = 65_536;
/// Small holes are filled once a fifth of the file is free, which bounds a library at 1.25 times its contents.
const SPARSE_DIVISOR: u64 = 5;
/// Two copies of a structure lie this share of the library apart, from 64 KiB to 1 MiB. The gap is free space.
const MIRROR_GAP_DIVISOR: u64 = 64;
const MIRROR_GAP_BLOCKS_MIN: u64 = 16;
const MIRROR_GAP_BLOCKS_MAX: u64 = 256;
/// The catalog's root in two copies, and the free list's directory and a segment, with room to spare.
const RESERVE_BLOCKS_MIN: u64 = 16;
/// A free list takes a few bytes for each run, so this allows for a run in every other block.
const BLOCKS_PER_LIST_BLOCK: u64 = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Long runs, unless that would leave much of the file empty.
    Together,
    /// The lowest holes from this block on, in order.
    Ascending(u64),
}

pub(crate) struct Space {
    pager: Arc<Pager>,
    free: ExtentSet,
    waiting: BTreeMap<u64, Run>,
    /// The starts of the waiting runs, and their blocks in all, by `born` and `freed_at`.
    waiting_by_life: BTreeMap<(u64, u64), (Vec<u64>, u64)>,
    holds: Holds,
    taken: Vec<Extent>,
    directory: Directory,
    /// Segments whose stored form may be out of date.
    changed: BTreeSet<u64>,
    end: u64,
    size: u64,
    written: u64,
    lending: Lending,
    pub placement: Placement,
}

/// A checkpoint's effect on the space, not yet applied.
pub(crate) struct Staged {
    change: HoldsChange,
    /// The free list's own blocks that it replaces.
    own: Vec<Run>,
    directory: Directory,
    commit: u64,
}

/// What stops being live at a checkpoint.
pub(crate) struct Retirement<'a> {
    pub commit: u64,
    /// Blocks of members and of the catalog, which stay if a tag holds them.
    pub freed: &'a [Extent],
    /// Blocks that no tag can hold.
    pub system: &'a [Extent],
    pub tagging: Tagging,
    /// The birth of the blocks that the transaction allocated.
    pub born: u64,
    /// Whether births are worth storing, because a reader may stay behind.
    pub stores_births: bool,
}

impl Staged {
    pub fn pointer(&self) -> Option<Pointer> {
        self.directory.pointer
    }
}

impl Space {
    /// No blocks at all.
    pub fn empty(pager: Arc<Pager>) -> Space {
        Space {
            pager,
            free: ExtentSet::default(),
            waiting: BTreeMap::new(),
            waiting_by_life: BTreeMap::new(),
            holds: Holds::default(),
            taken: Vec::new(),
            changed: BTreeSet::new(),
            directory: Directory::default(),
            end: 0,
            size: 0,
            written: 0,
            lending: Lending::default(),
            placement: Placement::Together,
        }
    }

    /// Whether this, which was right for `root` once, is so still.
    pub fn matches(&self, root: &Root, size_blocks: u64) -> bool {
        (self.end, self.size) == (root.end, size_blocks)
    }

    pub fn new(pager: Arc<Pager>, root: &Root, list: FreeList) -> Result<Space> {
        let FreeList { directory, runs, births, untagged, is_rebuilt } = list;
        let holds = Holds { births, untagged };
        let size = pager.size_blocks()?;
        let written = root.written.min(size);
        pager.device().set_written_blocks(written);
        let mut space = Space { holds, directory, end: root.end, size, written, ..Space::empty(pager) };
        if is_rebuilt {
            space.changed.extend(segments_of(Extent { start: 0, blocks: root.end }));
        }
        for run in runs {
            if root.readable.reaches(run.born..run.freed_at) {
                space.wait(run)
            } else {
                space.free.insert(run.extent)
            }
        }
        Ok(space)
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Between `least` and `wanted` blocks in one run.
    pub fn allocate(&mut self, least: u64, wanted: u64) -> Result<Extent> {
        if self.is_borrowing() {
            return self.allocate_borrowed(least, wanted);
        }
        let hole = match self.placement {
            Placement::Together => self.free.best_fit(wanted).or_else(|| {
                self.free
                    .largest()
                    .filter(|run| run.blocks >= least && (self.is_sparse() || run.blocks >= GOOD_RUN_BLOCKS))
            }),
            Placement::Ascending(from) => self.free.within(from..self.end).find(|run| run.blocks >= least),
        };
        let hole = match hole {
            Some(hole) => hole,
            None => match self.grow_to(self.end + wanted) {
                Ok(()) => Extent { start: self.end, blocks: wanted },
                Err(error) => {
                    let tail = Extent { start: self.end, blocks: self.size.saturating_sub(self.end) };
                    self.free
                        .largest()
                        .into_iter()
                        .chain([tail])
                        .find(|run| run.blocks >= least)
                        .ok_or(error)?
                }
            },
        };
        Ok(self.take(Extent { start: hole.start, blocks: hole.blocks.min(wanted) }))
    }

    /// Whether so much is free that small holes are filled, though scattered writes are slower.
    pub fn is_sparse(&self) -> bool {
        self.placement == Placement::Together && self.free.blocks() > self.end / SPARSE_DIVISOR
    }

    /// A hole for a page close to `home`, so that filling holes keeps a table in scan order.
    pub fn allocate_near(&mut self, home: u64, blocks: u64) -> Option<Extent> {
        self.free.nearest(home, blocks, HOME_REACH_BLOCKS).map(|hole| self.take(hole))
    }

    /// The blocks between two copies of a structure, in a library that uses this many.
    pub fn mirror_gap(used_blocks: u64) -> u64 {
        (used_blocks / MIRROR_GAP_DIVISOR).clamp(MIRROR_GAP_BLOCKS_MIN, MIRROR_GAP_BLOCKS_MAX)
    }

    /// The lowest place for a copy of `first` that one bad stretch of the disk is unlikely to share with it. `None`
    /// if only the reserve could make room for that.
    pub fn allocate_away_from(&mut self, first: Extent) -> Option<Extent> {
        if self.is_borrowing() || self.pager.is_in_memory() {
            return None;
        }
        // What a transaction has taken may replace the rest, as in compaction, so only the larger counts.
        let taken_blocks: u64 = self.taken.iter().map(|extent| extent.blocks).sum();
        let gap =
            Space::mirror_gap((self.end - self.free.blocks()).saturating_sub(taken_blocks).max(taken_blocks));
        // The copy may cut a run in two, and the reserve must still fit in what lies past it.
        self.ensure_room(gap + first.blocks).ok()?;
        let (placement, beyond) = (self.placement, first.end() + gap);
        let from = if let Placement::Ascending(from) = placement { from } else { 0 };
        let holes =
            self.free.within(from..first.start.saturating_sub(gap)).chain(self.free.within(beyond..self.end));
        let hole = holes.map(|hole| (hole.start, hole.blocks)).find(|&(_, blocks)| blocks >= first.blocks);
        let start = hole.map_or(beyond.max(self.end), |(start, _)| start);
        if start >= self.end {
            self.grow_to(start + first.blocks + self.reserve_blocks()).ok()?;
            // A log may come to lie in the gap, and needs blocks that have been written. Unwritten ones below the end may
            // be a bulk write's by now.
            let unwritten = self.written.max(self.end);
            self.pager.erase([Extent { start: unwritten, blocks: start.saturating_sub(unwritten) }]).ok()?;
            self.extend_to(start);
        }
        let far = self.take(Extent { start, blocks: first.blocks });
        // What comes next fills the gap.
        self.placement = placement;
        Some(far)
    }

    /// Moves the end up, over blocks that are free.
    fn extend_to(&mut self, end: u64) {
        if end > self.end {
            let unlisted = Extent { start: self.end, blocks: end - self.end };
            self.changed.extend(segments_of(unlisted));
            self.free.insert(unlisted);
            self.end = end;
        }
    }

    fn take(&mut self, extent: Extent) -> Extent {
        debug_assert!(
            extent.start >= self.end || self.free.overlap(extent).next() == Some(extent),
            "{extent:?} is not free"
        );
        self.free.remove(extent);
        if extent.start < self.end {
            self.changed.extend(segments_of(extent));
        }
        self.end = self.end.max(extent.end());
        self.written = self.written.max(extent.end());
        self.taken.push(extent);
        if let Placement::Ascending(from) = &mut self.placement {
            *from = extent.start;
        }
        extent
    }

    /// Keeps only the first `blocks` of the latest allocation.
    pub fn shorten_latest(&mut self, blocks: u64) {
        if let Some(latest) = self.taken.last_mut().filter(|latest| latest.blocks > blocks) {
            let rest = Extent { start: latest.start + blocks, blocks: latest.blocks - blocks };
            latest.blocks = blocks;
            self.changed.extend(segments_of(rest));
            if rest.end() == self.end { self.end = rest.start } else { self.free.insert(rest) }
        }
    }

    /// Room for the checkpoint that deletes a member: both copies of a path of the catalog, and the free
    /// list. A level of the path takes four blocks, and has at least four times the nodes of the one above.
    pub fn reserve_blocks(&self) -> u64 {
        RESERVE_BLOCKS_MIN + 2 * u64::from(self.end.max(1).ilog2()) + self.end / BLOCKS_PER_LIST_BLOCK
    }

    /// Makes sure that `blocks` more can be allocated, and the reserve after them, without the file growing.
    pub fn ensure_room(&mut self, blocks: u64) -> Result<()> {
        let blocks = blocks + self.reserve_blocks();
        match self.free.best_fit(blocks) {
            Some(_) => Ok(()),
            None => self.grow_to(self.end + blocks),
        }
    }

    fn grow_to(&mut self, blocks: u64) -> Result<()> {
        if blocks > self.size {
            let generous = blocks + (self.size / GROWTH_DIVISOR).clamp(GROWTH_BLOCKS_MIN, GROWTH_BLOCKS_MAX);
            self.size = match self.pager.resize(generous) {
                Err(error) if error.is_out_of_space() => self.pager.resize(blocks),
                result => result,
            }?;
        }
        Ok(())
    }

    /// Cuts the file down to the blocks in use, the reserve and `slack`. The durable root must agree.
    pub fn shrink(&mut self, slack: u64) -> Result<()> {
        let blocks = self.end + self.reserve_blocks();
        if self.size > blocks + slack {
            self.size = self.pager.resize(blocks + slack / 2)?;
            self.written = self.written.min(self.size);
        }
        Ok(())
    }

    /// Gives back all that lies past the durable root's `end` and the reserve. Nothing may be allocated after.
    pub fn shrink_beyond(&mut self, end: u64) -> Result<()> {
        self.end = end.max(self.lent_end());
        self.shrink(0)
    }

    /// A point that `roll_back` can return to.
    pub fn mark(&self) -> usize {
        self.taken.len()
    }

    /// Frees what was allocated since `mark`, to which nothing may refer.
    pub fn roll_back(&mut self, mark: usize) {
        for extent in self.taken.split_off(mark.min(self.taken.len())) {
            self.free.insert(extent);
            self.changed.extend(segments_of(extent));
            self.pager.device().discard(extent);
        }
    }

    pub fn taken_since(&self, mark: usize) -> &[Extent] {
        self.taken.get(mark..).unwrap_or_default()
    }

    pub(super) fn is_untagged(&self, block: u64) -> bool {
        self.holds.untagged.as_ref().is_none_or(|untagged| untagged.contains(block))
    }

    /// The blocks that would be free if only these checkpoints were readable.
    pub fn releasable_blocks(&self, readable: &Readable) -> u64 {
        let unreached =
            self.waiting_by_life.iter().filter(|&(&(born, freed_at), _)| !readable.reaches(born..freed_at));
        unreached.map(|(_, (_, blocks))| blocks).sum()
    }

    /// Frees what no readable checkpoint reaches. A durable root must say which those are.
    pub fn release(&mut self, readable: &Readable) {
        self.waiting_by_life.retain(|&(born, freed_at), (starts, _)| {
            let is_reached = readable.reaches(born..freed_at);
            for run in starts.iter().filter(|_| !is_reached).filter_map(|start| self.waiting.remove(start)) {
                self.free.insert(run.extent);
                self.pager.device().discard(run.extent);
            }
            is_reached
        });
        self.holds.simplify(readable);
    }

    fn wait(&mut self, run: Run) {
        self.waiting.insert(run.extent.start, run);
        let (starts, blocks) = self.waiting_by_life.entry((run.born, run.freed_at)).or_default();
        starts.push(run.extent.start);
        *blocks += run.extent.blocks;
    }

    /// Every unused run below `end`, and the free list's own blocks.
    pub fn unused_runs(&self) -> (Vec<Run>, Vec<Extent>) {
        let free = self.free.within(0..self.end).map(Run::free);
        (free.chain(self.waiting.values().copied()).collect(), self.directory.extents().collect())
    }

    /// Has the next checkpoint store the whole free list afresh.
    pub fn loosen(&mut self) {
        self.changed.extend(self.directory.segments.keys().chain(self.directory.untagged.keys()));
    }

    /// Writes the free list of a checkpoint. A temporary library keeps no list.
    pub fn stage(space: &Mutex<Space>, retirement: Retirement, batch: Option<&mut Batch>) -> Result<Staged> {
        let Retirement { commit, freed, system, tagging, born, stores_births } = retirement;
        let mut this = lock(space);
        debug_assert!(!this.is_borrowing());
        let (added, retired) = (this.taken.iter().copied().collect(), system.iter().copied().collect());
        let mut change = HoldsChange { added, born, retired, tagging };
        this.holds.retire(freed, &mut change);
        let mut staged = Staged { change, own: Vec::new(), directory: this.directory.clone(), commit };
        if let Some(last) = this.free.before(this.end).filter(|last| last.end() == this.end) {
            this.free.remove(last);
            this.changed.extend(segments_of(last));
            this.end = last.start.max(RESERVED_BLOCKS);
        }
        let Some(batch) = batch else { return Ok(staged) };

        let mut pending: Vec<u64> = this.changed.iter().copied().collect();
        pending.extend(staged.change.retired.runs().flat_map(segments_of));
        if stores_births || this.holds.untagged.is_some() {
            pending.extend(staged.change.added.runs().flat_map(segments_of));
        }
        if !matches!(staged.change.tagging, Tagging::Unchanged) {
            pending.extend(staged.directory.untagged.keys());
        }
        if let Tagging::Counted(Some(untagged)) = &staged.change.tagging {
            pending.extend(untagged.runs().flat_map(segments_of));
        }
        // Replacing a segment frees its old blocks, which changes the segment that they lie in.
        let (mut replaced, mut rewritten) =
            (Vec::from_iter(staged.directory.pointer.take()), BTreeSet::new());
        loop {
            for old in replaced.drain(..) {
                staged.own.push(Run { extent: old.extent(), born: old.born, freed_at: commit });
                pending.extend(segments_of(old.extent()));
            }
            let Some(segment) = pending.pop() else { break };
            if rewritten.insert(segment) {
                let lists = [&mut staged.directory.segments, &mut staged.directory.untagged];
                replaced.extend(lists.into_iter().filter_map(|list| list.remove(&segment)));
            }
        }
        let (mut unused, mut untagged) = (Vec::new(), Vec::new());
        for &segment in &rewritten {
            let (mut runs, mut births) = (this.runs_of(segment, &staged), Vec::new());
            match stores_births {
                true => births = this.holds.births_in(&staged.change, segment_range(segment)),
                false => runs.iter_mut().for_each(|run| run.born = 0),
            }
            unused.push(free_list::encode_segment(segment, &runs, &births)?);
            let extents = this.holds.untagged_in(&staged.change, segment_range(segment));
            untagged.push(free_list::encode_untagged(segment, &extents)?);
        }
        drop(this);
        for (list, encoded) in
            [(&mut staged.directory.segments, unused), (&mut staged.directory.untagged, untagged)]
        {
            let filled = || rewritten.iter().zip(&encoded).filter(|(_, bytes)| !bytes.is_empty());
            filled().try_for_each(|(_, bytes)| batch.push(bytes))?;
            list.extend(filled().map(|(&segment, _)| segment).zip(batch.place()?));
        }
        if staged.directory.pointers().next().is_some() {
            staged.directory.pointer = Some(batch.put(&staged.directory.encode())?);
        }
        Ok(staged)
    }

    /// The runs in `range` that start to wait at a staged checkpoint.
    fn retired_runs(&self, staged: &Staged, range: Range<u64>) -> Vec<Run> {
        let own =
            staged.own.iter().filter_map(|run| clip(run.extent, &range).map(|extent| Run { extent, ..*run }));
        let others = self.holds.retired_in(&staged.change, range.clone()).into_iter();
        others.map(|(extent, born)| Run { extent, born, freed_at: staged.commit }).chain(own).collect()
    }

    fn runs_of(&self, segment: u64, staged: &Staged) -> Vec<Run> {
        let range = segment_range(segment);
        let first = self.waiting.range(..range.start).next_back().map_or(range.start, |(&start, _)| start);
        let waiting = self.waiting.range(first..range.end);
        waiting
            .filter_map(|(_, run)| clip(run.extent, &range).map(|extent| Run { extent, ..*run }))
            .chain(self.free.within(range.clone()).chain(self.lent_within(range.clone())).map(Run::free))
            .chain(self.retired_runs(staged, range.clone()))
            .collect()
    }

    /// Applies a staged checkpoint, now that its root is durable.
    pub fn commit(&mut self, staged: Staged) {
        self.retired_runs(&staged, 0..u64::MAX).into_iter().for_each(|run| self.wait(run));
        self.holds.apply(staged.change);
        self.changed.clear();
        self.directory = staged.directory;
        self.taken.clear();
    }
}
