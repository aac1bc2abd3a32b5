//! Memory in frames of one huge page, each given back to the kernel when it is dropped.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{ptr, slice};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

pub(super) const FRAME_BYTES: usize = 2 << 20;
/// One frame more than an arena holds, so that they can all be aligned.
const MAPPING_BYTES: usize = (u32::BITS as usize + 1) * FRAME_BYTES;

/// Address space for 32 frames: a process may hold too few mappings to have one for each.
struct Arena {
    mapping: *mut u8,
    taken: AtomicU32,
}

// SAFETY: the mapping is plain memory, reached only through frames that don't overlap.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    fn map() -> Option<Arena> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, and the advice changes no contents.
        let mapping = unsafe {
            let mapping =
                mm::mmap_anonymous(ptr::null_mut(), MAPPING_BYTES, protection, MapFlags::PRIVATE).ok()?;
            let _ = mm::madvise(mapping, MAPPING_BYTES, Advice::LinuxHugepage);
            mapping
        };
        Some(Arena { mapping: mapping.cast(), taken: AtomicU32::new(0) })
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: every frame keeps its arena alive, so none is left.
        let _ = unsafe { mm::munmap(self.mapping.cast(), MAPPING_BYTES) };
    }
}

#[derive(Default)]
pub(super) struct Arenas(Vec<Arc<Arena>>);

impl Arenas {
    /// A frame that takes memory once it is touched, or None if the kernel refuses.
    pub fn frame(&mut self) -> Option<Frame> {
        let has_room = |arena: &Arc<Arena>| arena.taken.load(Ordering::Acquire) != u32::MAX;
        let arena = match self.0.iter().rfind(|arena| has_room(arena)) {
            Some(arena) => Arc::clone(arena),
            None => {
                let arena = Arc::new(Arena::map()?);
                self.0.push(Arc::clone(&arena));
                arena
            }
        };
        // Other threads only clear bits, so this one stays clear until it is set here.
        let index = arena.taken.load(Ordering::Acquire).trailing_ones();
        arena.taken.fetch_or(1 << index, Ordering::AcqRel);
        Some(Frame { arena, index })
    }
}

pub(super) struct Frame {
    arena: Arc<Arena>,
    index: u32,
}

impl Frame {
    fn start(&self) -> *mut u8 {
        let offset = self.index as usize * FRAME_BYTES;
        self.arena.mapping.map_addr(|address| address.next_multiple_of(FRAME_BYTES) + offset)
    }
}

impl Deref for Frame {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped and initialised, and no other frame has them.
        unsafe { slice::from_raw_parts(self.start(), FRAME_BYTES) }
    }
}

impl DerefMut for Frame {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start(), FRAME_BYTES) }
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the bytes, which become zeros.
        let _ = unsafe { mm::madvise(self.start().cast(), FRAME_BYTES, Advice::LinuxDontNeed) };
        self.arena.taken.fetch_and(!(1 << self.index), Ordering::AcqRel);
    }
}
