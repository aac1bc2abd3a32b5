//! Shared, read-only copies of pages, packed into huge pages.
//!
//! A pool spread over the heap costs a fault for each page that it gains, and a miss in the TLB for each
//! that it serves.
//!
//! 1. A slot is written only by the one who took it from the free list, before anyone else can see it.
//! 2. A chunk lives until every slot is free again. A forked child never frees its parent's slots.
#![allow(unsafe_code)]

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::sync::{Arc, Mutex};

use crate::buffer::HUGE_PAGE_BYTES;
use crate::fork::PerProcess;
use crate::{BLOCK_BYTES, IoBuffer, fork_generation, lock};

const CHUNK_BYTES: usize = HUGE_PAGE_BYTES;
const SLOT_BLOCKS_MAX: usize = 16;

/// A process's first copies go on the heap, so that reading one row doesn't clear a huge page.
const HEAP_FIRST_BYTES: usize = 1 << 20;

static SLABS: PerProcess<Mutex<Slabs>> = PerProcess::new();

struct Chunk {
    /// Reached only through `start`.
    _memory: IoBuffer,
    start: NonNull<u8>,
    slot_blocks: usize,
    references: Box<[AtomicUsize]>,
    generation: u64,
}

// SAFETY: `start` points into memory that the chunk owns, whose slots follow the module's rules.
unsafe impl Send for Chunk {}
// SAFETY: as above.
unsafe impl Sync for Chunk {}

#[derive(Default)]
struct Slabs {
    /// By address, each with its free slots.
    chunks: HashMap<usize, (Arc<Chunk>, Vec<u32>)>,
    /// The slot size and address of each chunk that has a free slot.
    with_room: BTreeSet<(usize, usize)>,
    asked_bytes: usize,
}

impl Slabs {
    fn take(&mut self, slot_blocks: usize) -> Option<(NonNull<Chunk>, u32)> {
        self.asked_bytes = self.asked_bytes.saturating_add(slot_blocks * BLOCK_BYTES);
        if self.asked_bytes <= HEAP_FIRST_BYTES {
            return None;
        }
        let address = match self.with_room.range((slot_blocks, 0)..(slot_blocks + 1, 0)).next() {
            Some(&(_, address)) => address,
            None => self.add_chunk(slot_blocks)?,
        };
        let (chunk, free) = self.chunks.get_mut(&address)?;
        let index = free.pop()?;
        if free.is_empty() {
            self.with_room.remove(&(slot_blocks, address));
        }
        Some((NonNull::from(&**chunk), index))
    }

    fn add_chunk(&mut self, slot_blocks: usize) -> Option<usize> {
        let mut memory = IoBuffer::for_arrow(CHUNK_BYTES).ok()?;
        let (start, slots) = (NonNull::new(memory.as_mut_ptr())?, CHUNK_BYTES / BLOCK_BYTES / slot_blocks);
        let references = (0..slots).map(|_| AtomicUsize::new(0)).collect();
        let chunk = Chunk { _memory: memory, start, slot_blocks, references, generation: fork_generation() };
        let address = start.addr().get();
        self.chunks.insert(address, (Arc::new(chunk), (0..slots as u32).rev().collect()));
        self.with_room.insert((slot_blocks, address));
        Some(address)
    }

    /// Returns a chunk that is now empty, to be dropped outside the lock.
    fn free(&mut self, address: usize, index: u32) -> Option<Arc<Chunk>> {
        let (chunk, free) = self.chunks.get_mut(&address)?;
        free.push(index);
        if free.len() < chunk.references.len() {
            self.with_room.insert((chunk.slot_blocks, address));
            return None;
        }
        self.with_room.remove(&(chunk.slot_blocks, address));
        self.chunks.remove(&address).map(|(chunk, _)| chunk)
    }
}

struct Frame {
    chunk: NonNull<Chunk>,
    start: NonNull<u8>,
    size_bytes: u32,
    index: u32,
}

// SAFETY: a frame only reads its slot, and counts its references atomically.
unsafe impl Send for Frame {}
// SAFETY: as above.
unsafe impl Sync for Frame {}

impl Frame {
    /// `None` for bytes that would fill a slot badly, or if there is no memory for a chunk.
    fn copy_of(bytes: &[u8]) -> Option<Frame> {
        let slot_blocks = bytes.len().div_ceil(BLOCK_BYTES);
        if !(1..=SLOT_BLOCKS_MAX).contains(&slot_blocks) || bytes.len() * 3 < slot_blocks * BLOCK_BYTES * 2 {
            return None;
        }
        let (chunk, index) = lock(SLABS.get()).take(slot_blocks)?;
        // SAFETY: the slot is taken, so the chunk is alive and nobody else uses the slot, which is inside
        // the chunk and at least as long as `bytes`.
        let start = unsafe {
            let start = chunk.as_ref().start.add(index as usize * slot_blocks * BLOCK_BYTES);
            start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            start
        };
        let frame = Frame { chunk, start, size_bytes: bytes.len() as u32, index };
        frame.references().store(1, Ordering::Relaxed);
        Some(frame)
    }

    #[inline]
    fn chunk(&self) -> &Chunk {
        // SAFETY: this frame's slot is not free, so the chunk is alive.
        unsafe { self.chunk.as_ref() }
    }

    #[inline]
    fn references(&self) -> &AtomicUsize {
        &self.chunk().references[self.index as usize]
    }

    #[cold]
    fn free(&mut self) {
        fence(Ordering::Acquire);
        if self.chunk().generation == fork_generation() {
            let address = self.chunk().start.addr().get();
            let emptied = lock(SLABS.get()).free(address, self.index);
            drop(emptied);
        }
    }
}

impl Clone for Frame {
    #[inline]
    fn clone(&self) -> Frame {
        self.references().fetch_add(1, Ordering::Relaxed);
        Frame { ..*self }
    }
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        if self.references().fetch_sub(1, Ordering::Release) == 1 {
            self.free();
        }
    }
}

#[derive(Clone)]
enum Memory {
    Heap(Arc<[u8]>),
    Frame(Frame),
}

/// Bytes that are cheap to clone, and quick to reach at random among many others.
#[derive(Clone)]
pub struct SharedBytes(Memory);

impl SharedBytes {
    /// A copy of `bytes`, in a frame of the pool's.
    pub fn copy_of(bytes: &[u8]) -> SharedBytes {
        SharedBytes(Frame::copy_of(bytes).map_or_else(|| Memory::Heap(bytes.into()), Memory::Frame))
    }

    /// The memory that they take.
    pub fn held_bytes(&self) -> usize {
        match &self.0 {
            Memory::Heap(bytes) => bytes.len(),
            Memory::Frame(frame) => (frame.size_bytes as usize).next_multiple_of(BLOCK_BYTES),
        }
    }
}

impl From<Arc<[u8]>> for SharedBytes {
    fn from(bytes: Arc<[u8]>) -> SharedBytes {
        SharedBytes(Memory::Heap(bytes))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Memory::Heap(bytes) => bytes,
            // SAFETY: the bytes were written before the frame was made, and don't change while it lives.
            Memory::Frame(frame) => unsafe {
                std::slice::from_raw_parts(frame.start.as_ptr(), frame.size_bytes as usize)
            },
        }
    }
}

impl AsRef<[u8]> for SharedBytes {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_keep_their_bytes_while_slots_are_reused_and_chunks_go_when_empty() {
        let churn = |seed| {
            let (mut random, mut held) = (fastrand::Rng::with_seed(seed), Vec::new());
            for _ in 0..4000 {
                let (byte, size_bytes) = (random.u8(..), random.usize(1..4 * BLOCK_BYTES));
                held.push((byte, size_bytes, SharedBytes::copy_of(&vec![byte; size_bytes])));
                held.push(held[random.usize(..held.len())].clone());
                let (byte, size_bytes, copy) = held.swap_remove(random.usize(..held.len()));
                assert!(*copy == vec![byte; size_bytes]);
            }
            assert!(held.iter().any(|(.., copy)| matches!(copy.0, Memory::Frame(_))));
        };
        std::thread::scope(|scope| (0..3).for_each(|seed| drop(scope.spawn(move || churn(seed)))));
        let slabs = lock(SLABS.get());
        assert!(slabs.chunks.is_empty() && slabs.with_room.is_empty());
    }
}
