//! Blocks for bulk writes. The holder's space lends them, and each bulk write allocates from a space of its
//! own that has only what it borrowed.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use boundlib_io::Extent;

use super::{GOOD_RUN_BLOCKS, Space};
use crate::error::{Error, Result};
use crate::store::extents::{ExtentSet, clip};
use crate::store::free_list::{Run, segments_of};
use crate::store::pointer::BLOCKS_MAX;
use crate::store::{Pager, blocks_for};
use crate::sync::lock;
use crate::workers::cores;

/// Somewhat more than the jobs of one pipeline may hold.
const IN_FLIGHT_BYTES_MAX: usize = 160 << 20;

/// Where a bulk write's blocks come from.
pub(crate) trait Lender: Send + Sync {
    /// About `wanted` blocks, in runs of at least `least`.
    fn lend(&self, least: u64, wanted: u64) -> Result<Vec<Extent>>;

    /// Writes to those blocks, at a pace that leaves the device to other writers too.
    fn write(&self, requests: &[(u64, &[u8])]) -> Result<()>;
}

#[derive(Default)]
pub(super) struct Lending {
    lent: ExtentSet,
    /// Only in a bulk write's own space.
    lender: Option<Arc<dyn Lender>>,
}

impl Space {
    /// A bulk write's own space.
    pub fn borrowing(pager: Arc<Pager>, lender: Arc<dyn Lender>) -> Space {
        let lending = Lending { lender: Some(lender), ..Lending::default() };
        Space { end: BLOCKS_MAX, lending, ..Space::empty(pager) }
    }

    pub fn is_borrowing(&self) -> bool {
        self.lending.lender.is_some()
    }

    pub(in crate::store) fn lender(&self) -> Option<Arc<dyn Lender>> {
        self.lending.lender.clone()
    }

    /// Borrows ahead for a run of batches of `batch_bytes`. Workers place those, and they should not have to wait
    /// for the lease.
    pub fn borrow_ahead(space: &Mutex<Space>, batch_bytes: usize) -> Result<()> {
        // A pipeline has at most a few more jobs than there are cores.
        let blocks = blocks_for((batch_bytes * (cores() + 4)).min(IN_FLIGHT_BYTES_MAX.max(batch_bytes)));
        let lender =
            Some(lock(space)).filter(|space| space.free.blocks() < blocks).and_then(|space| space.lender());
        match lender.map(|lender| lender.lend(GOOD_RUN_BLOCKS.min(blocks), blocks)).transpose() {
            // Less may do.
            Err(error) if error.is_out_of_space() => {}
            runs => runs?.into_iter().flatten().for_each(|run| lock(space).free.insert(run)),
        }
        Ok(())
    }

    pub(super) fn allocate_borrowed(&mut self, least: u64, wanted: u64) -> Result<Extent> {
        loop {
            let hole =
                self.free.best_fit(wanted).or_else(|| self.free.largest().filter(|run| run.blocks >= least));
            if let Some(hole) = hole {
                return Ok(self.take(Extent { start: hole.start, blocks: hole.blocks.min(wanted) }));
            }
            let runs = self.lending.lender.as_ref().ok_or_else(not_reserved)?.lend(least, wanted)?;
            runs.into_iter().for_each(|run| self.free.insert(run));
        }
    }

    /// Lends at least `wanted` blocks, or none, and leaves `room` for more. `shortest` gives the least length of a
    /// run from the number before it.
    pub fn lend(&mut self, wanted: u64, shortest: &dyn Fn(usize) -> u64, room: u64) -> Result<Vec<Extent>> {
        let (mark, written) = (self.mark(), self.written);
        let mut allocate = || {
            let mut left = wanted;
            while left > 0 {
                let least = shortest(self.mark() - mark);
                left = left.saturating_sub(self.allocate(least, left.max(least))?.blocks);
            }
            self.ensure_room(room)
        };
        let outcome = allocate();
        self.written = written;
        outcome.inspect_err(|_| self.roll_back(mark))?;
        let runs = self.taken.split_off(mark);
        for &run in &runs {
            self.changed.extend(segments_of(run));
            self.lending.lent.insert(run);
        }
        Ok(runs)
    }

    /// Keeps clear of exactly these reservations.
    pub fn set_lent(&mut self, reserved: Vec<Extent>) {
        let lent = std::mem::take(&mut self.lending.lent);
        lent.within(0..u64::MAX).for_each(|run| self.free.insert(run));
        // A reservation may lie past the end that the last checkpoint knew.
        self.extend_to(reserved.iter().map(|run| run.end()).max().unwrap_or(0));
        for reserved in reserved {
            self.stop_waiting(reserved);
            for run in self.free.overlap(reserved).collect::<Vec<_>>() {
                self.free.remove(run);
                self.lending.lent.insert(run);
            }
        }
    }

    /// A stored list may be more cautious than its writer was, who knew that no reader reaches what it lent.
    fn stop_waiting(&mut self, reserved: Extent) {
        let before_end = self.waiting.range(..reserved.end()).rev().map(|(_, run)| *run);
        for run in Vec::from_iter(before_end.take_while(|run| run.extent.end() > reserved.start)) {
            self.waiting.remove(&run.extent.start);
            if let Some((starts, blocks)) = self.waiting_by_life.get_mut(&(run.born, run.freed_at)) {
                starts.retain(|&start| start != run.extent.start);
                *blocks -= run.extent.blocks;
            }
            let rests = [0..reserved.start, reserved.end()..u64::MAX].map(|rest| clip(run.extent, &rest));
            rests.into_iter().flatten().for_each(|extent| self.wait(Run { extent, ..run }));
            clip(run.extent, &(reserved.start..reserved.end()))
                .into_iter()
                .for_each(|part| self.free.insert(part));
            self.changed.extend(segments_of(run.extent));
        }
    }

    /// Makes lent blocks the transaction's, as if it had allocated them.
    pub fn adopt(&mut self, extents: &[Extent]) -> Result<()> {
        for &extent in extents.iter().filter(|extent| extent.blocks > 0) {
            if self.lent_within(extent.start..extent.end()).next() != Some(extent) {
                return Err(not_reserved());
            }
            self.lending.lent.remove(extent);
            self.free.insert(extent);
            self.take(extent);
        }
        Ok(())
    }

    pub(super) fn lent_within(&self, range: Range<u64>) -> impl Iterator<Item = Extent> + '_ {
        self.lending.lent.within(range)
    }

    pub(super) fn lent_end(&self) -> u64 {
        self.lending.lent.before(u64::MAX).map_or(0, Extent::end)
    }
}

fn not_reserved() -> Error {
    Error::Conflict(
        "the blocks that a long write had reserved were taken by another writer, so it has been undone. Check that \
         the file system keeps its locks, and run it again."
            .into(),
    )
}
