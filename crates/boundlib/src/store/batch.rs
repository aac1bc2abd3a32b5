//! Gathers pages and nodes into large writes.

use std::sync::{Arc, Mutex};

use boundlib_io::{BLOCK_BYTES, Extent, IoBuffer};

use super::{Pager, Pointer, Space, blocks_for, checksum, push_extent};
use crate::error::{Error, Result};
use crate::sync::lock;

/// Placed bytes are written out once there are this many.
const WRITE_BYTES: usize = 4 << 20;

/// Items are pushed, then placed together, which gives their pointers. They are on the device only after
/// `finish`.
pub(crate) struct Batch {
    pager: Arc<Pager>,
    space: Arc<Mutex<Space>>,
    born: u64,
    buffer: Option<IoBuffer>,
    expected_bytes: usize,
    used_bytes: usize,
    /// Each item with the block that it belongs near, if any.
    unplaced: Vec<(Pointer, Option<u64>)>,
    home: Option<u64>,
    /// Where the start of the buffer goes, run by run.
    runs: Vec<Extent>,
}

impl Batch {
    pub fn new(pager: Arc<Pager>, space: Arc<Mutex<Space>>, born: u64) -> Batch {
        let (unplaced, home, runs) = Default::default();
        Batch { pager, space, born, buffer: None, expected_bytes: 0, used_bytes: 0, unplaced, home, runs }
    }

    /// Another batch of the same transaction, with room for about `expected_bytes`.
    pub fn sibling(&self, expected_bytes: usize) -> Result<Batch> {
        Space::borrow_ahead(&self.space, expected_bytes)?;
        Ok(Batch { expected_bytes, ..Batch::new(self.pager.clone(), self.space.clone(), self.born) })
    }

    pub fn is_for_bulk_write(&self) -> bool {
        lock(&self.space).is_borrowing()
    }

    /// Whether pages should go to holes near their neighbours, and not together to a new place.
    pub fn fills_holes(&self) -> bool {
        lock(&self.space).is_sparse()
    }

    /// The blocks that the transaction has allocated so far.
    pub fn taken(&self) -> Vec<Extent> {
        lock(&self.space).taken_since(0).to_vec()
    }

    /// Whether a block of the last checkpoint is one that no tag holds.
    pub fn is_untagged(&self, block: u64) -> bool {
        lock(&self.space).is_untagged(block)
    }

    /// Says near which block the next items belong, until they are placed.
    pub fn aim(&mut self, home: Option<u64>) {
        self.home = home;
    }

    /// Room for an item of up to `size_bytes`, to be followed by `seal`.
    pub fn room(&mut self, size_bytes: usize) -> Result<&mut [u8]> {
        let needed = self.used_bytes + size_bytes.next_multiple_of(BLOCK_BYTES);
        let buffer = match self.buffer.take() {
            Some(buffer) if buffer.len() >= needed => buffer,
            old => {
                let size = (needed + self.used_bytes).max(self.expected_bytes).max(64 << 10);
                let size = size.next_multiple_of(BLOCK_BYTES);
                let mut new = IoBuffer::for_io(size).map_err(|source| Error::out_of_memory(size, source))?;
                if let Some(old) = old {
                    new[..self.used_bytes].copy_from_slice(&old[..self.used_bytes]);
                }
                new
            }
        };
        Ok(&mut self.buffer.insert(buffer)[self.used_bytes..needed])
    }

    /// Ends the item that was written into `room`. A checksum is given for bytes verified against it.
    fn seal_as(
        &mut self,
        stored_bytes: usize,
        plain_bytes: usize,
        known_checksum: Option<u64>,
    ) -> Result<()> {
        let room = self.room(stored_bytes)?;
        let (item, padding) = room.split_at_mut(stored_bytes);
        padding.fill(0);
        let checksum = known_checksum.unwrap_or_else(|| checksum(item));
        self.used_bytes += room.len();
        let pointer = Pointer {
            block: 0,
            checksum,
            born: self.born,
            stored_bytes: stored_bytes as u32,
            plain_bytes: plain_bytes as u32,
        };
        self.unplaced.push((pointer, self.home));
        Ok(())
    }

    pub fn seal(&mut self, size_bytes: usize) -> Result<()> {
        self.seal_as(size_bytes, size_bytes, None)
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.push_compressed(bytes, bytes.len())
    }

    pub fn push_compressed(&mut self, bytes: &[u8], plain_bytes: usize) -> Result<()> {
        self.room(bytes.len())?[..bytes.len()].copy_from_slice(bytes);
        self.seal_as(bytes.len(), plain_bytes, None)
    }

    /// Pushes a copy of what `original` points to, here or in another library.
    pub fn push_copy(&mut self, verified: &[u8], original: &Pointer) -> Result<()> {
        self.room(verified.len())?[..verified.len()].copy_from_slice(verified);
        self.seal_as(verified.len(), original.plain_bytes as usize, Some(original.checksum))
    }

    /// Pushes and places one item, when nothing else is waiting for a place.
    pub fn put(&mut self, bytes: &[u8]) -> Result<Pointer> {
        self.push(bytes)?;
        Ok(self.place()?.pop().unwrap_or_default())
    }

    /// The same for a second copy of what lies in `first`.
    pub fn put_away_from(&mut self, bytes: &[u8], first: Extent) -> Result<Pointer> {
        self.push(bytes)?;
        let Some(far) = lock(&self.space).allocate_away_from(first) else {
            return Ok(self.place()?.pop().unwrap_or_default());
        };
        push_extent(&mut self.runs, far);
        Ok(Pointer { block: far.start, ..self.unplaced.pop().unwrap_or_default().0 })
    }

    /// Finds blocks for all that was pushed since the last call: near their homes, or in as few runs as it can.
    pub fn place(&mut self) -> Result<Vec<Pointer>> {
        let (mut pointers, homes): (Vec<_>, Vec<_>) = std::mem::take(&mut self.unplaced).into_iter().unzip();
        self.home = None;
        let size = |pointer: &Pointer| blocks_for(pointer.stored_bytes as usize);
        let mut space = lock(&self.space);
        let mut homeless = Vec::new();
        for (pointer, home) in pointers.iter_mut().zip(homes) {
            match home.and_then(|home| space.allocate_near(home, size(pointer))) {
                Some(hole) => pointer.block = hole.start,
                None => homeless.push(pointer),
            }
        }
        let mut left: u64 = homeless.iter().map(|pointer| size(pointer)).sum();
        let mut rest = homeless.into_iter().peekable();
        while let Some(first) = rest.peek() {
            let room = space.allocate(size(first), left)?;
            let mut run = Extent { start: room.start, blocks: 0 };
            while let Some(pointer) = rest.next_if(|pointer| run.blocks + size(pointer) <= room.blocks) {
                pointer.block = run.end();
                run.blocks += size(pointer);
            }
            space.shorten_latest(run.blocks);
            left -= run.blocks;
        }
        drop(space);
        pointers.iter().for_each(|pointer| push_extent(&mut self.runs, pointer.extent()));
        if self.used_bytes >= WRITE_BYTES {
            self.finish()?;
        }
        Ok(pointers)
    }

    /// Writes out all that was placed. Nothing may be waiting for a place.
    pub fn finish(&mut self) -> Result<()> {
        let runs = std::mem::take(&mut self.runs);
        self.used_bytes = 0;
        let Some(buffer) = self.buffer.as_ref().filter(|_| !runs.is_empty()) else { return Ok(()) };
        let mut rest = &buffer[..];
        let requests: Vec<_> = runs
            .iter()
            .map(|run| {
                let (bytes, after) = rest.split_at(run.size_bytes());
                rest = after;
                (run.start, bytes)
            })
            .collect();
        let lender = lock(&self.space).lender();
        lender.map_or_else(|| self.pager.write(&requests), |lender| lender.write(&requests))
    }
}
