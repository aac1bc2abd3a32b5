//! The writer's account of which blocks it may use.
//!
//! 1. Each block below `end` is exactly one of: live, waiting for readers, free, or taken by the
//!    transaction in hand.
//! 2. Only `commit` turns live blocks into waiting ones, so a failed checkpoint is undone by `roll_back`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use boundlib_io::{Extent, RESERVED_BLOCKS};

use super::extents::{ExtentSet, clip};
use super::free_list::{self, Directory, Run, segment_range, segments_of};
use super::root::Root;
use super::{Batch, Pager, Pointer};
use crate::error::Result;
use crate::sync::lock;

/// Holes of this size cost a scan nothing, so they are always reused.
const GOOD_RUN_BLOCKS: u64 = 64;
/// How far from its neighbours a page may lie and still be read with them.
const HOME_REACH_BLOCKS: u64 = 96;
const GROWTH_BLOCKS_MIN: u64 = 64;
const GROWTH_BLOCKS_MAX: u64 = 65_536;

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
    /// The starts of the waiting runs, and their blocks in all, by `freed_at`.
    waiting_by_commit: BTreeMap<u64, (Vec<u64>, u64)>,
    taken: Vec<Extent>,
    directory: Directory,
    /// Segments whose stored form may be out of date.
    changed: BTreeSet<u64>,
    end: u64,
    size: u64,
    written: u64,
    pub placement: Placement,
}

/// A checkpoint's effect on the space, not yet applied.
#[derive(Default)]
pub(crate) struct Staged {
    retired: ExtentSet,
    directory: Directory,
}

impl Staged {
    pub fn pointer(&self) -> Option<Pointer> {
        self.directory.pointer
    }
}

impl Space {
    pub fn load(pager: Arc<Pager>, root: &Root) -> Result<Space> {
        let (directory, runs) = free_list::load(&pager, root)?;
        let size = pager.size_blocks()?;
        let written = root.written.min(size);
        pager.device().set_written_blocks(written);
        let mut space = Space {
            pager,
            free: ExtentSet::default(),
            waiting: BTreeMap::new(),
            waiting_by_commit: BTreeMap::new(),
            taken: Vec::new(),
            changed: BTreeSet::new(),
            directory,
            end: root.end,
            size,
            written,
            placement: Placement::Together,
        };
        for run in runs {
            if run.freed_at <= root.horizon { space.free.insert(run.extent) } else { space.wait(run) }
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
        self.placement == Placement::Together && self.free.blocks() > self.end / 5
    }

    /// A hole for a page close to `home`, so that filling holes keeps a table in scan order.
    pub fn allocate_near(&mut self, home: u64, blocks: u64) -> Option<Extent> {
        self.free.nearest(home, blocks, HOME_REACH_BLOCKS).map(|hole| self.take(hole))
    }

    fn take(&mut self, extent: Extent) -> Extent {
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
        16 + 2 * u64::from(self.end.max(1).ilog2()) + self.end / 2048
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
            let generous = blocks + (self.size / 4).clamp(GROWTH_BLOCKS_MIN, GROWTH_BLOCKS_MAX);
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
        self.end = end;
        self.shrink(0)
    }

    /// A point that `roll_back` can return to.
    pub fn mark(&self) -> usize {
        self.taken.len()
    }

    /// Frees what was allocated since `mark`, to which nothing may refer.
    pub fn roll_back(&mut self, mark: usize) {
        for extent in self.disown(mark) {
            self.free.insert(extent);
            self.changed.extend(segments_of(extent));
            self.pager.device().discard(extent);
        }
    }

    pub fn taken_since(&self, mark: usize) -> &[Extent] {
        self.taken.get(mark..).unwrap_or_default()
    }

    /// Hands what was allocated since `mark` to the caller, to be freed by a checkpoint.
    pub fn disown(&mut self, mark: usize) -> Vec<Extent> {
        self.taken.split_off(mark.min(self.taken.len()))
    }

    /// The blocks that a horizon at `horizon` would free.
    pub fn waiting_blocks(&self, horizon: u64) -> u64 {
        self.waiting_by_commit.range(..=horizon).map(|(_, (_, blocks))| blocks).sum()
    }

    /// Frees what waited for the horizon, which must be in a durable root.
    pub fn release(&mut self, horizon: u64) {
        while let Some(entry) = self.waiting_by_commit.first_entry().filter(|entry| *entry.key() <= horizon) {
            for run in entry.remove().0.iter().filter_map(|start| self.waiting.remove(start)) {
                self.free.insert(run.extent);
                self.pager.device().discard(run.extent);
            }
        }
    }

    fn wait(&mut self, run: Run) {
        self.waiting.insert(run.extent.start, run);
        let (starts, blocks) = self.waiting_by_commit.entry(run.freed_at).or_default();
        starts.push(run.extent.start);
        *blocks += run.extent.blocks;
    }

    /// Every unused run below `end`, and the free list's own blocks.
    pub fn unused_runs(&self) -> (Vec<Run>, Vec<Extent>) {
        let free = self.free.within(0..self.end).map(|extent| Run { extent, freed_at: 0 });
        (free.chain(self.waiting.values().copied()).collect(), self.directory.extents().collect())
    }

    /// Has the next checkpoint store the whole free list afresh.
    pub fn loosen(&mut self) {
        self.changed.extend(self.directory.segments.keys());
    }

    /// Writes the free list of checkpoint `commit`, at which `freed` stops being live. A temporary library
    /// keeps no list.
    pub fn stage(
        space: &Mutex<Space>,
        freed: &[Extent],
        commit: u64,
        batch: Option<&mut Batch>,
    ) -> Result<Staged> {
        let mut this = lock(space);
        let mut staged = Staged { retired: ExtentSet::default(), directory: this.directory.clone() };
        for &extent in freed {
            staged.retired.remove(extent);
            staged.retired.insert(extent);
        }
        if let Some(last) = this.free.before(this.end).filter(|last| last.end() == this.end) {
            this.free.remove(last);
            this.changed.extend(segments_of(last));
            this.end = last.start.max(RESERVED_BLOCKS);
        }
        let Some(batch) = batch else { return Ok(staged) };

        // Replacing a segment frees its old blocks, which changes the segment that they lie in.
        if let Some(old) = staged.directory.pointer.take() {
            staged.retired.insert(old.extent());
        }
        let mut pending: Vec<u64> = this.changed.iter().copied().collect();
        pending.extend(staged.retired.within(0..u64::MAX).flat_map(segments_of));
        let mut rewritten = BTreeSet::new();
        while let Some(segment) = pending.pop() {
            if rewritten.insert(segment)
                && let Some(old) = staged.directory.segments.remove(&segment)
            {
                staged.retired.insert(old.extent());
                pending.extend(segments_of(old.extent()));
            }
        }
        let mut listed = Vec::new();
        for segment in rewritten {
            let runs = this.runs_of(segment, &staged.retired, commit);
            if !runs.is_empty() {
                batch.push(&free_list::encode_segment(segment, &runs)?)?;
                listed.push(segment);
            }
        }
        drop(this);
        staged.directory.segments.extend(listed.into_iter().zip(batch.place()?));
        if !staged.directory.segments.is_empty() {
            staged.directory.pointer = Some(batch.put(&staged.directory.encode())?);
        }
        Ok(staged)
    }

    fn runs_of(&self, segment: u64, retired: &ExtentSet, commit: u64) -> Vec<Run> {
        let range = segment_range(segment);
        let first = self.waiting.range(..range.start).next_back().map_or(range.start, |(&start, _)| start);
        let waiting = self.waiting.range(first..range.end);
        let mut runs: Vec<Run> = waiting
            .filter_map(|(_, run)| clip(run.extent, &range).map(|extent| Run { extent, ..*run }))
            .chain(self.free.within(range.clone()).map(|extent| Run { extent, freed_at: 0 }))
            .chain(retired.within(range.clone()).map(|extent| Run { extent, freed_at: commit }))
            .collect();
        runs.sort();
        runs
    }

    /// Applies a staged checkpoint, now that its root is durable.
    pub fn commit(&mut self, staged: Staged, commit: u64) {
        for extent in staged.retired.within(0..u64::MAX) {
            self.wait(Run { extent, freed_at: commit });
        }
        self.changed.clear();
        self.directory = staged.directory;
        self.taken.clear();
    }
}
