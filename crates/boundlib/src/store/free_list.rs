//! The free list on disk: a directory of segments, each listing the unused runs in its stretch of the
//! library, so that a checkpoint rewrites only the stretches it touched.
//!
//! The list is encoded before its own blocks are chosen, so it may name them as free. Whoever loads it
//! takes them out.

use std::collections::BTreeMap;
use std::ops::Range;

use boundlib_io::{Extent, RESERVED_BLOCKS};

use super::extents::clip;
use super::pointer::BLOCKS_MAX;
use super::root::Root;
use super::{Pager, Pointer};
use crate::error::{Error, Result};
use crate::wire::{Put, Reader};

pub(super) const SEGMENT_BLOCKS: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Run {
    pub extent: Extent,
    /// The first checkpoint that doesn't reach the run. It is free once the horizon gets there.
    pub freed_at: u64,
}

/// Where the free list itself is stored.
#[derive(Clone, Default)]
pub(crate) struct Directory {
    pub pointer: Option<Pointer>,
    pub segments: BTreeMap<u64, Pointer>,
}

pub(super) fn segment_range(segment: u64) -> Range<u64> {
    segment * SEGMENT_BLOCKS..(segment + 1) * SEGMENT_BLOCKS
}

pub(super) fn segments_of(extent: Extent) -> Range<u64> {
    extent.start / SEGMENT_BLOCKS..extent.end().div_ceil(SEGMENT_BLOCKS)
}

impl Directory {
    pub fn extents(&self) -> impl Iterator<Item = Extent> + '_ {
        self.pointer.iter().chain(self.segments.values()).map(Pointer::extent)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varint(self.segments.len() as u64);
        let mut previous = &Pointer::default();
        for (segment, pointer) in &self.segments {
            out.put_varint(*segment);
            pointer.encode_after(previous, &mut out);
            previous = pointer;
        }
        out
    }

    fn decode(pointer: Pointer, bytes: &[u8]) -> Result<Directory> {
        let mut reader = Reader::new(bytes, "the free list");
        let mut segments = BTreeMap::new();
        let mut previous = Pointer::default();
        for _ in 0..reader.count()? {
            let segment = reader.at_most(BLOCKS_MAX / SEGMENT_BLOCKS)?;
            previous = Pointer::decode_after(&previous, &mut reader)?;
            segments.insert(segment, previous);
        }
        Ok(Directory { pointer: Some(pointer), segments })
    }
}

/// Encodes a segment's runs, which are in ascending order. They overlap only if a block that is being freed
/// was on the list already, and then the checkpoint must not be made.
pub(super) fn encode_segment(segment: u64, runs: &[Run]) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(runs.len() * 4);
    let mut end = segment_range(segment).start;
    for run in runs {
        let twice = || Error::corrupt(format!("block {} is both in use and free", run.extent.start));
        out.put_varint(run.extent.start.checked_sub(end).ok_or_else(twice)?);
        out.put_varint(run.extent.blocks);
        out.put_varint(run.freed_at);
        end = run.extent.end();
    }
    Ok(out)
}

fn decode_segment(segment: u64, bytes: &[u8], root: &Root, runs: &mut Vec<Run>) -> Result<()> {
    let mut reader = Reader::new(bytes, "the free list");
    let range = segment_range(segment);
    let mut end = range.start;
    while !reader.is_empty() {
        let extent =
            Extent { start: end + reader.at_most(SEGMENT_BLOCKS)?, blocks: reader.at_most(SEGMENT_BLOCKS)? };
        end = extent.end();
        reader.require(extent.start >= RESERVED_BLOCKS && end <= range.end.min(root.end))?;
        runs.push(Run { extent, freed_at: reader.at_most(root.commit)? });
    }
    Ok(())
}

/// The directory, and every unused run of the checkpoint in ascending order.
pub(crate) fn load(pager: &Pager, root: &Root) -> Result<(Directory, Vec<Run>)> {
    let Some(pointer) = root.free_list else { return Ok(Default::default()) };
    let directory = Directory::decode(pointer, pager.fetch(&[pointer], false)?.stored(0)?.as_ref())?;
    let pointers: Vec<_> = directory.segments.values().copied().collect();
    let fetched = pager.fetch(&pointers, false)?;
    let mut listed = Vec::new();
    for (index, &segment) in directory.segments.keys().enumerate() {
        decode_segment(segment, &fetched.stored(index)?, root, &mut listed)?;
    }
    let mut own: Vec<_> = directory.extents().collect();
    own.sort_unstable();
    if own.windows(2).any(|pair| pair[0].end() > pair[1].start) || own.iter().any(|own| own.end() > root.end)
    {
        return Err(Error::corrupt("the free list is malformed"));
    }
    let mut runs = Vec::with_capacity(listed.len());
    for run in listed {
        let mut from = run.extent.start;
        let first = own.partition_point(|own| own.end() <= from);
        let mut keep = |range| runs.extend(clip(run.extent, &range).map(|extent| Run { extent, ..run }));
        for own in own[first..].iter().take_while(|own| own.start < run.extent.end()) {
            keep(from..own.start);
            from = own.end();
        }
        keep(from..u64::MAX);
    }
    Ok((directory, runs))
}
