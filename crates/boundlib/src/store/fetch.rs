//! Reading many pages into one buffer, past the pool.

use std::borrow::Cow;

use boundlib_io::{BLOCK_BYTES, Extent, IoBuffer, Purpose, Tier};

use super::pager::{buffer, plain};
use super::{Pager, Pointer};
use crate::error::{Error, Result};

impl Pager {
    /// Whether the pages are probably in memory, judging by the middle one.
    pub fn is_cached(&self, pointers: &[Pointer]) -> bool {
        pointers.get(pointers.len() / 2).is_none_or(|pointer| self.device().is_cached(pointer.extent()))
    }

    /// Reads pages that lie mostly together. `cached` ones are read on the calling thread.
    pub fn fetch<'a>(&'a self, pointers: &'a [Pointer], cached: bool) -> Result<Fetched<'a>> {
        self.fetch_for(pointers, cached, Purpose::Stream)
    }

    /// Reads pages that lie mostly together, and are not in memory, into the kernel's cache too.
    pub fn fetch_to_keep<'a>(&'a self, pointers: &'a [Pointer]) -> Result<Fetched<'a>> {
        self.fetch_for(pointers, false, Purpose::Keep)
    }

    /// Reads pages that lie far apart and are about to be replaced.
    pub fn fetch_replaced<'a>(&'a self, pointers: &'a [Pointer]) -> Result<Fetched<'a>> {
        let purpose = if self.is_cached(pointers) { Purpose::Random } else { Purpose::Once };
        self.fetch_for(pointers, false, purpose)
    }

    /// Reads pages that lie far apart, and that the pool lacks and is not to have.
    pub fn fetch_missed<'a>(&'a self, pointers: &'a [Pointer]) -> Result<Fetched<'a>> {
        pointers.iter().for_each(|pointer| self.count_miss(pointer));
        self.fetch_for(pointers, false, Purpose::Random)
    }

    /// Reads past the kernel's cache where it can, since that may hold what the device has lost.
    pub fn fetch_from_device<'a>(&'a self, pointers: &'a [Pointer]) -> Result<Fetched<'a>> {
        self.fetch_for(pointers, false, Purpose::Once)
    }

    fn fetch_for<'a>(
        &'a self,
        pointers: &'a [Pointer],
        cached: bool,
        purpose: Purpose,
    ) -> Result<Fetched<'a>> {
        let read = |plan| self.fetch_planned(pointers, plan, cached, purpose);
        let gap_blocks_max = self.device().gap_blocks_max();
        match read(plan(pointers, gap_blocks_max)) {
            // A bad sector between the pages is no damage to them.
            Err(Error::Io { .. }) if plan(pointers, 0) != plan(pointers, gap_blocks_max) => {
                read(plan(pointers, 0))
            }
            result => result,
        }
    }

    fn fetch_planned<'a>(
        &'a self,
        pointers: &'a [Pointer],
        (runs, offsets): (Vec<Extent>, Vec<usize>),
        cached: bool,
        purpose: Purpose,
    ) -> Result<Fetched<'a>> {
        let size_bytes: usize = runs.iter().map(|run| run.size_bytes()).sum();
        self.check_size(size_bytes)?;
        let mut bytes = buffer(size_bytes.max(BLOCK_BYTES))?;
        let mut rest = &mut bytes[..];
        let mut requests: Vec<(u64, &mut [u8])> = runs
            .iter()
            .filter_map(|run| rest.split_off_mut(..run.size_bytes()).map(|part| (run.start, part)))
            .collect();
        let mut done = 0;
        while cached && let Some((block, part)) = requests.get_mut(done) {
            done += 1;
            if self.read(*block, part, Purpose::Random)? == Tier::Device {
                break;
            }
        }
        if done < requests.len() {
            let read = self.device().read_into(&mut requests[done..], purpose);
            read.map_err(|source| self.failed("read", source))?;
        }
        Ok(Fetched { pager: self, pointers, offsets, bytes })
    }
}

/// The runs to read, and where each pointer's blocks are when those are laid end to end.
fn plan(pointers: &[Pointer], gap_blocks_max: u64) -> (Vec<Extent>, Vec<usize>) {
    let mut order: Vec<usize> = (0..pointers.len()).collect();
    order.sort_by_key(|&index| pointers[index].block);
    let (mut runs, mut offsets) = (Vec::<Extent>::new(), vec![0; pointers.len()]);
    let mut run_offset = 0;
    for index in order {
        let extent = pointers[index].extent();
        match runs.last_mut() {
            Some(run) if (run.end()..=run.end() + gap_blocks_max).contains(&extent.start) => {
                offsets[index] = run_offset + (extent.start - run.start) as usize * BLOCK_BYTES;
                run.blocks = extent.end() - run.start;
            }
            last => {
                run_offset += last.map_or(0, |run| run.size_bytes());
                offsets[index] = run_offset;
                runs.push(extent);
            }
        }
    }
    (runs, offsets)
}

/// Blocks read for a list of pointers. Each item is verified as it is asked for, while it is in the
/// processor's cache.
pub(crate) struct Fetched<'a> {
    pager: &'a Pager,
    pointers: &'a [Pointer],
    offsets: Vec<usize>,
    bytes: IoBuffer,
}

impl Fetched<'_> {
    pub fn stored(&self, index: usize) -> Result<Cow<'_, [u8]>> {
        let pointer = &self.pointers[index];
        self.pager.verify(pointer, &self.bytes[self.offsets[index]..][..pointer.extent().size_bytes()])
    }

    pub fn plain(&self, index: usize) -> Result<Cow<'_, [u8]>> {
        plain(&self.pointers[index], self.stored(index)?)
    }
}
