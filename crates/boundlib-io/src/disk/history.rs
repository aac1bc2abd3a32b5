//! Tells a first scan, which should leave the kernel's cache alone, from one that repeats.

use std::collections::HashMap;

use crate::{BLOCK_BYTES, Extent, free_memory_bytes};

/// One block in this many is remembered.
const SAMPLE_BLOCKS: u64 = 64;
/// Streamed data is worth caching while free memory is this many times its size.
const HEADROOM: u64 = 3;
/// Bounds the memory used here, at 1 TiB or less of streamed data.
const WORDS_MAX: usize = 1 << 16;

/// A sparse bitmap of the sampled blocks that a handle has streamed.
#[derive(Default)]
pub(crate) struct StreamHistory {
    words: HashMap<u64, u64>,
    samples: u64,
}

impl StreamHistory {
    /// Notes a read. If most of it was read before, returns the size of all that has been streamed.
    pub fn note(&mut self, extents: impl Iterator<Item = Extent>) -> Option<u64> {
        let (mut new, mut repeated) = (0, 0);
        for sample in extents
            .flat_map(|extent| extent.start.div_ceil(SAMPLE_BLOCKS)..extent.end().div_ceil(SAMPLE_BLOCKS))
        {
            if self.words.len() >= WORDS_MAX {
                return None;
            }
            let (word, bit) = (self.words.entry(sample / 64).or_default(), 1 << (sample % 64));
            *(if *word & bit == 0 { &mut new } else { &mut repeated }) += 1;
            *word |= bit;
        }
        self.samples += new;
        (repeated >= new).then_some(self.samples * SAMPLE_BLOCKS * BLOCK_BYTES as u64)
    }
}

pub(crate) fn fits_easily(size_bytes: u64) -> bool {
    // Asking costs more than reading a few blocks.
    size_bytes <= 1 << 20 || size_bytes <= free_memory_bytes() / HEADROOM
}
