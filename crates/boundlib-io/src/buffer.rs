//! Block-aligned memory, recycled because the first touch of a fresh page costs far more than a copy.
#![allow(unsafe_code)]

mod recycler;

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::{fmt, io, slice};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::{BLOCK_BYTES, fork_generation};

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Arrow buffers below this come from the heap: a process may hold only so many mappings.
const MAPPED_BYTES_MIN: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Heap,
    Mapped,
    /// Absent from a forked child, so that a fork never copies pages under a direct transfer.
    Unforked,
}

struct Region {
    start: NonNull<u8>,
    capacity: usize,
    kind: Kind,
    generation: u64,
}

// SAFETY: a region is plain memory with one owner.
unsafe impl Send for Region {}
// SAFETY: shared access only reads.
unsafe impl Sync for Region {}

impl Region {
    fn allocate(capacity: usize, kind: Kind) -> Option<Self> {
        let generation = fork_generation();
        let start = match kind {
            // SAFETY: a capacity is never zero.
            Kind::Heap => unsafe {
                alloc::alloc_zeroed(Layout::from_size_align(capacity, BLOCK_BYTES).ok()?)
            },
            Kind::Mapped | Kind::Unforked => map(capacity, kind)?,
        };
        Some(Self { start: NonNull::new(start)?, capacity, kind, generation })
    }

    #[inline]
    fn is_present(&self) -> bool {
        self.kind != Kind::Unforked || self.generation == fork_generation()
    }
}

fn map(capacity: usize, kind: Kind) -> Option<*mut u8> {
    let slack = if capacity >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { 0 };
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new, and only its own ends are unmapped. Advice changes no contents.
    unsafe {
        let base =
            mm::mmap_anonymous(ptr::null_mut(), capacity.checked_add(slack)?, protection, MapFlags::PRIVATE);
        let mut start = base.ok()?;
        if slack > 0 {
            // Mappings grow downwards, so the highest place adjoins the last one, and the kernel merges them.
            let tail = start.addr() % slack;
            let _ = mm::munmap(start, slack - tail);
            start = start.byte_add(slack - tail);
            if tail > 0 {
                let _ = mm::munmap(start.byte_add(capacity), tail);
            }
            let _ = mm::madvise(start, capacity, Advice::LinuxHugepage);
        }
        if kind == Kind::Unforked {
            let _ = mm::madvise(start, capacity, Advice::LinuxDontFork);
        }
        Some(start.cast())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region is released as it was allocated. One that a fork left behind is not
        // unmapped, since its addresses may now belong to something else.
        unsafe {
            if self.kind == Kind::Heap {
                alloc::dealloc(
                    self.start.as_ptr(),
                    Layout::from_size_align_unchecked(self.capacity, BLOCK_BYTES),
                );
            } else if self.is_present() {
                let _ = mm::munmap(self.start.as_ptr().cast(), self.capacity);
            }
        }
    }
}

/// Initialised memory that starts on a block boundary. Its first contents are arbitrary.
pub struct IoBuffer {
    region: Option<Region>,
    len: usize,
}

impl IoBuffer {
    /// Memory for transfers. It does not survive a fork: a child sees it as empty.
    pub fn for_io(bytes: usize) -> io::Result<Self> {
        Self::new(bytes, Kind::Unforked)
    }

    /// Memory that may be handed to Arrow, and so to a forked child.
    pub fn for_arrow(bytes: usize) -> io::Result<Self> {
        Self::new(bytes, if bytes < MAPPED_BYTES_MIN { Kind::Heap } else { Kind::Mapped })
    }

    fn new(len: usize, kind: Kind) -> io::Result<Self> {
        if len == 0 {
            return Ok(Self { region: None, len });
        }
        // Eight sizes to each doubling, so that buffers of nearly one size serve for each other.
        let unit = if kind == Kind::Heap { BLOCK_BYTES } else { rustix::param::page_size() };
        let mut step = ((1 << len.ilog2()) / 8).max(unit);
        // A whole huge page is much quicker to touch than most of one in small pages.
        if (HUGE_PAGE_BYTES * 2 / 3..2 * HUGE_PAGE_BYTES).contains(&len)
            && len % HUGE_PAGE_BYTES > HUGE_PAGE_BYTES / 2
        {
            step = HUGE_PAGE_BYTES;
        }
        let region = len
            .checked_next_multiple_of(step)
            .and_then(|capacity| recycler::take(capacity, kind).or_else(|| Region::allocate(capacity, kind)));
        match region {
            Some(_) => Ok(Self { region, len }),
            None => Err(io::Error::new(
                io::ErrorKind::OutOfMemory,
                format!("no memory for a buffer of {len} bytes"),
            )),
        }
    }

    #[inline]
    fn raw_parts(&self) -> (*mut u8, usize) {
        match &self.region {
            Some(region) if region.is_present() => (region.start.as_ptr(), self.len),
            _ => (ptr::without_provenance_mut(BLOCK_BYTES), 0),
        }
    }
}

impl Drop for IoBuffer {
    fn drop(&mut self) {
        if let Some(region) = self.region.take().filter(Region::is_present) {
            recycler::put(region);
        }
    }
}

impl Deref for IoBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let (start, len) = self.raw_parts();
        // SAFETY: the region is mapped, initialised and at least `len` long.
        unsafe { slice::from_raw_parts(start, len) }
    }
}

impl DerefMut for IoBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let (start, len) = self.raw_parts();
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }
}

impl AsRef<[u8]> for IoBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for IoBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for IoBuffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "IoBuffer({} bytes)", self.len)
    }
}
