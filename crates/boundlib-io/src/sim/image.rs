//! The contents of a simulated disk, and what a power cut does to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use crate::BLOCK_BYTES;

const SECTOR_BYTES: usize = 512;
const CHUNK_BLOCKS: u64 = 32;

pub(super) type Block = Arc<[u8; BLOCK_BYTES]>;
pub(super) static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

/// Sparse and copy-on-write, so that a clone costs one pointer for each chunk in use.
#[derive(Clone, Default)]
pub(super) struct Image {
    chunks: BTreeMap<u64, Arc<[Option<Block>; CHUNK_BLOCKS as usize]>>,
    pub size_blocks: u64,
}

/// Something done since the last flush.
#[derive(Clone)]
pub(super) enum Change {
    Write(Vec<(u64, Block)>),
    Resize(u64),
}

impl Image {
    pub fn get(&self, block: u64) -> &[u8; BLOCK_BYTES] {
        let chunk = self.chunks.get(&(block / CHUNK_BLOCKS));
        chunk.and_then(|chunk| chunk[(block % CHUNK_BLOCKS) as usize].as_deref()).unwrap_or(&ZEROS)
    }

    /// A block past the end is lost, as the growth that made room for it was.
    pub fn put(&mut self, block: u64, bytes: Block) {
        if block < self.size_blocks {
            let chunk = Arc::make_mut(self.chunks.entry(block / CHUNK_BLOCKS).or_default());
            chunk[(block % CHUNK_BLOCKS) as usize] = Some(bytes);
        }
    }

    pub fn resize(&mut self, blocks: u64) {
        if blocks < self.size_blocks {
            self.chunks.split_off(&blocks.div_ceil(CHUNK_BLOCKS));
            if let Some(chunk) = self.chunks.get_mut(&(blocks / CHUNK_BLOCKS)) {
                Arc::make_mut(chunk)[(blocks % CHUNK_BLOCKS) as usize..].fill(None);
            }
        }
        self.size_blocks = blocks;
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(blocks) => blocks.iter().for_each(|(block, bytes)| self.put(*block, bytes.clone())),
            Change::Resize(blocks) => self.resize(*blocks),
        }
    }

    /// Applies some of `changes`. Between resizes, writes land in any order.
    pub fn apply_some(&mut self, changes: &[Change], random: &mut Rng) {
        // Faults hide where nearly all or nearly none survive, so the odds differ from crash to crash.
        let survival = [0.1, 0.5, 0.5, 0.9, 0.9, 1.0][random.usize(..6)];
        let tearing = [0.0, 0.1, 0.5][random.usize(..3)];
        for stretch in changes.split_inclusive(|change| matches!(change, Change::Resize(_))) {
            let mut stretch: Vec<_> = stretch.iter().collect();
            let writes = stretch.iter().filter(|change| matches!(change, Change::Write(_))).count();
            random.shuffle(&mut stretch[..writes]);
            for change in stretch {
                match change {
                    _ if random.f64() >= survival => {}
                    Change::Write(blocks) if random.f64() < tearing => self.tear(blocks, random),
                    _ => self.apply(change),
                }
            }
        }
    }

    fn tear(&mut self, blocks: &[(u64, Block)], random: &mut Rng) {
        for (block, bytes) in blocks {
            let sectors_kept = match random.u8(..4) {
                0 if blocks.len() > 1 => 0,
                1 | 2 if blocks.len() > 1 => u8::MAX,
                _ => random.u8(..),
            };
            let mut torn = *self.get(*block);
            for sector in (0..BLOCK_BYTES / SECTOR_BYTES).filter(|sector| sectors_kept >> sector & 1 == 1) {
                let range = sector * SECTOR_BYTES..(sector + 1) * SECTOR_BYTES;
                torn[range.clone()].copy_from_slice(&bytes[range]);
            }
            self.put(*block, Arc::new(torn));
        }
    }
}
