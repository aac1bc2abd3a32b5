//! The free list on disk: a directory of segments, each listing the unused runs in its stretch of the
//! library, so that a checkpoint rewrites only the stretches it touched. Births and untagged blocks, which
//! `holds` describes, are kept by the same stretches.
//!
//! The list is encoded before its own blocks are chosen, so it may name them as free. Whoever loads it
//! takes them out.

use std::collections::BTreeMap;
use std::ops::Range;

use boundlib_io::{Extent, RESERVED_BLOCKS};

use super::pointer::BLOCKS_MAX;
use super::root::Root;
use super::{ExtentSet, Pager, Pointer};
use crate::error::{Error, Result};
use crate::wire::{Put, Reader};

pub(super) const SEGMENT_BLOCKS: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Run {
    pub extent: Extent,
    /// No checkpoint before this one reaches the run.
    pub born: u64,
    /// Nor does this one, or any after it. The run is free once none between them is readable.
    pub freed_at: u64,
}

impl Run {
    pub(super) fn free(extent: Extent) -> Run {
        Run { extent, born: 0, freed_at: 0 }
    }
}

/// Where the free list itself is stored.
#[derive(Clone, Default)]
pub(crate) struct Directory {
    pub pointer: Option<Pointer>,
    pub segments: BTreeMap<u64, Pointer>,
    pub untagged: BTreeMap<u64, Pointer>,
}

#[derive(Default)]
pub(crate) struct FreeList {
    pub directory: Directory,
    /// Every unused run of the checkpoint, in ascending order.
    pub runs: Vec<Run>,
    /// Blocks in use, by birth.
    pub(super) births: BTreeMap<u64, ExtentSet>,
    /// `None` if there are no tags.
    pub untagged: Option<ExtentSet>,
    /// Whether it was worked out from the trees, so that none of it is stored.
    pub(super) is_rebuilt: bool,
}

impl FreeList {
    /// The list of a checkpoint that doesn't use these blocks. Any older one may.
    pub fn rebuilt(root: &Root, unused: impl Iterator<Item = Extent>, untagged: ExtentSet) -> FreeList {
        let runs = unused.map(|extent| Run { extent, born: 0, freed_at: root.commit }).collect();
        FreeList { runs, untagged: root.tags.map(|_| untagged), is_rebuilt: true, ..FreeList::default() }
    }
}

pub(super) fn segment_range(segment: u64) -> Range<u64> {
    segment * SEGMENT_BLOCKS..(segment + 1) * SEGMENT_BLOCKS
}

pub(super) fn segments_of(extent: Extent) -> Range<u64> {
    extent.start / SEGMENT_BLOCKS..extent.end().div_ceil(SEGMENT_BLOCKS)
}

impl Directory {
    pub fn extents(&self) -> impl Iterator<Item = Extent> + '_ {
        self.pointers().map(Pointer::extent)
    }

    pub(super) fn pointers(&self) -> impl Iterator<Item = &Pointer> {
        self.pointer.iter().chain(self.segments.values()).chain(self.untagged.values())
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for segments in
            [&self.segments].into_iter().chain(Some(&self.untagged).filter(|list| !list.is_empty()))
        {
            out.put_varint(segments.len() as u64);
            let mut previous = &Pointer::default();
            for (segment, pointer) in segments {
                out.put_varint(*segment);
                pointer.encode_after(previous, &mut out);
                previous = pointer;
            }
        }
        out
    }

    fn decode(pointer: Pointer, bytes: &[u8]) -> Result<Directory> {
        let mut reader = Reader::new(bytes, "the free list");
        let list = |reader: &mut Reader| {
            let (mut segments, mut previous) = (BTreeMap::new(), Pointer::default());
            for _ in 0..reader.count()? {
                let segment = reader.at_most(BLOCKS_MAX / SEGMENT_BLOCKS)?;
                previous = Pointer::decode_after(&previous, reader)?;
                segments.insert(segment, previous);
            }
            Ok::<_, Error>(segments)
        };
        let segments = list(&mut reader)?;
        let untagged = if reader.is_empty() { BTreeMap::new() } else { list(&mut reader)? };
        Ok(Directory { pointer: Some(pointer), segments, untagged })
    }
}

/// A segment in the making: extents in ascending order, each with a commit.
struct SegmentWriter {
    out: Vec<u8>,
    end: u64,
}

impl SegmentWriter {
    fn new(segment: u64) -> SegmentWriter {
        SegmentWriter { out: Vec::new(), end: segment_range(segment).start }
    }

    /// Extents overlap only if a block that is being freed was on the list already, and then the checkpoint must
    /// not be made.
    fn put(&mut self, extent: Extent, commit: u64) -> Result<()> {
        let twice = || Error::corrupt(format!("block {} is both in use and free", extent.start));
        self.out.put_varint(extent.start.checked_sub(self.end).ok_or_else(twice)?);
        self.out.put_varint(extent.blocks);
        self.out.put_varint(commit);
        self.end = extent.end();
        Ok(())
    }

    /// An extent of no blocks gives the birth of all from there to the next.
    fn put_birth(&mut self, start: u64, born: u64) -> Result<()> {
        self.put(Extent { start, blocks: 0 }, born)
    }
}

/// Encodes a segment's unused runs, and the births of those and of some blocks in use.
pub(super) fn encode_segment(segment: u64, runs: &[Run], births: &[(Extent, u64)]) -> Result<Vec<u8>> {
    let unused = runs.iter().map(|run| (run.extent, run.born, Some(run.freed_at)));
    let mut pieces: Vec<_> =
        unused.chain(births.iter().map(|&(extent, born)| (extent, born, None))).collect();
    pieces.sort_unstable();
    let (mut writer, mut last_born, mut last_end) = (SegmentWriter::new(segment), 0, 0);
    for (extent, born, freed_at) in pieces {
        if last_born != 0 && extent.start != last_end {
            writer.put_birth(last_end, 0)?;
            last_born = 0;
        }
        if born != last_born {
            writer.put_birth(extent.start, born)?;
        }
        freed_at.map_or(Ok(()), |freed_at| writer.put(extent, freed_at))?;
        (last_born, last_end) = (born, extent.end());
    }
    if last_born != 0 {
        writer.put_birth(last_end, 0)?;
    }
    Ok(writer.out)
}

pub(super) fn encode_untagged(segment: u64, extents: &[Extent]) -> Result<Vec<u8>> {
    let mut writer = SegmentWriter::new(segment);
    extents.iter().try_for_each(|&extent| writer.put(extent, 0))?;
    Ok(writer.out)
}

/// The extents of all the segments, in ascending order, each with its commit.
fn load_segments(
    pager: &Pager,
    segments: &BTreeMap<u64, Pointer>,
    root: &Root,
) -> Result<Vec<(Extent, u64)>> {
    let (pointers, mut listed): (Vec<_>, _) = (segments.values().copied().collect(), Vec::new());
    if pointers.is_empty() {
        return Ok(listed);
    }
    let fetched = pager.fetch(&pointers, false)?;
    for (index, &segment) in segments.keys().enumerate() {
        let (bytes, range) = (fetched.stored(index)?, segment_range(segment));
        let (mut reader, mut end) = (Reader::new(&bytes, "the free list"), range.start);
        while !reader.is_empty() {
            let extent = Extent {
                start: end + reader.at_most(SEGMENT_BLOCKS)?,
                blocks: reader.at_most(SEGMENT_BLOCKS)?,
            };
            end = extent.end();
            reader.require(extent.start >= RESERVED_BLOCKS && end <= range.end.min(root.end))?;
            listed.push((extent, reader.at_most(root.commit)?));
        }
    }
    Ok(listed)
}

pub(crate) fn load(pager: &Pager, root: &Root) -> Result<FreeList> {
    let decode = |pointer| Directory::decode(pointer, pager.fetch(&[pointer], false)?.stored(0)?.as_ref());
    let directory = root.free_list.map(decode).transpose()?.unwrap_or_default();
    let own: ExtentSet = directory.extents().collect();
    let own_blocks: u64 = directory.extents().map(|extent| extent.blocks).sum();
    if own.blocks() != own_blocks || directory.extents().any(|own| own.end() > root.end) {
        return Err(Error::corrupt("the free list is malformed"));
    }
    let (mut list, mut born, mut end) = (FreeList::default(), 0, 0);
    for (extent, commit) in load_segments(pager, &directory.segments, root)? {
        if born != 0 && extent.start > end {
            list.births.entry(born).or_default().add(Extent { start: end, blocks: extent.start - end });
        }
        if extent.blocks == 0 {
            born = commit;
        }
        list.runs.extend(own.missing(extent).map(|extent| Run { extent, born, freed_at: commit }));
        end = extent.end();
    }
    let untagged = root.tags.map(|_| load_segments(pager, &directory.untagged, root)).transpose()?;
    let untagged = untagged.map(|listed| listed.into_iter().map(|(extent, _)| extent).collect());
    Ok(FreeList { directory, untagged, ..list })
}
