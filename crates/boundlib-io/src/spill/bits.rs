//! Sets of the blocks of one chunk.

use std::ops::{BitAnd, BitOr, Not, Range};

use super::FRAME_BYTES;
use crate::BLOCK_BYTES;

/// A chunk is the run of blocks that one frame can hold.
pub(super) const CHUNK_BLOCKS: u64 = (FRAME_BYTES / BLOCK_BYTES) as u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Bits([u64; CHUNK_BLOCKS as usize / 64]);

impl Bits {
    pub fn of(range: Range<u64>) -> Bits {
        let below =
            |end: u64, word: usize| ((1u128 << end.saturating_sub(64 * word as u64).min(64)) - 1) as u64;
        Bits(std::array::from_fn(|word| below(range.end, word) & !below(range.start, word)))
    }

    pub fn is_empty(self) -> bool {
        self == Bits::default()
    }

    pub fn count(self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    fn first(self) -> Option<u64> {
        let word = self.0.iter().position(|&word| word != 0)?;
        Some(64 * word as u64 + u64::from(self.0[word].trailing_zeros()))
    }

    pub fn runs(mut self) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let start = self.first()?;
            let end = (!self & Bits::of(start..CHUNK_BLOCKS)).first().unwrap_or(CHUNK_BLOCKS);
            self = self & Bits::of(end..CHUNK_BLOCKS);
            Some(start..end)
        })
    }
}

impl BitAnd for Bits {
    type Output = Bits;

    fn bitand(self, other: Bits) -> Bits {
        Bits(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }
}

impl BitOr for Bits {
    type Output = Bits;

    fn bitor(self, other: Bits) -> Bits {
        Bits(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl Not for Bits {
    type Output = Bits;

    fn not(self) -> Bits {
        Bits(self.0.map(|word| !word))
    }
}

/// Cuts a run of blocks where chunks meet: each chunk's number, and the blocks within it.
pub(super) fn by_chunk(blocks: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
    let parts = (blocks.start / CHUNK_BLOCKS..blocks.end.div_ceil(CHUNK_BLOCKS)).map(move |chunk| {
        let first = chunk * CHUNK_BLOCKS;
        (chunk, blocks.start.saturating_sub(first)..(blocks.end - first).min(CHUNK_BLOCKS))
    });
    parts.filter(|(_, part)| !part.is_empty())
}

/// The device's numbers for some blocks of a chunk.
pub(super) fn in_device(chunk: u64, blocks: &Range<u64>) -> Range<u64> {
    chunk * CHUNK_BLOCKS + blocks.start..chunk * CHUNK_BLOCKS + blocks.end
}

pub(super) fn in_bytes(blocks: &Range<u64>) -> Range<usize> {
    blocks.start as usize * BLOCK_BYTES..blocks.end as usize * BLOCK_BYTES
}
