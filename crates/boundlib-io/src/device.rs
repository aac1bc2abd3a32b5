//! The seam between the store and whatever holds its blocks.
//!
//! Invariants of every device:
//! 1. No request is in flight once a call returns, whether it succeeded or not.
//! 2. A transfer is whole or an error: short transfers, `EINTR` and `EAGAIN` never reach the caller.
//!    Reading past the end is `UnexpectedEof`.
//! 3. A write is visible to every handle when it returns, and durable only after `flush` or
//!    `write_durable`.
//! 4. Buffers are whole blocks long. Those of an `IoBuffer` are never copied to suit direct I/O.

use std::io;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;

use crate::{IoStats, Permissions, SpillStats, VolumeInfo};

/// The unit of addressing.
pub const BLOCK_BYTES: usize = 4096;

/// Blocks at the start of a library that never hold pages: the store's header and roots in the first
/// `STORE_HEADER_BLOCKS`, then the volume labels.
pub const RESERVED_BLOCKS: u64 = 16;

/// The leading blocks that belong to the store.
pub const STORE_HEADER_BLOCKS: u64 = 4;

/// A run of blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Extent {
    /// Its first block.
    pub start: u64,
    /// How many blocks it has.
    pub blocks: u64,
}

impl Extent {
    /// The first block after the run.
    pub fn end(self) -> u64 {
        self.start.saturating_add(self.blocks)
    }

    /// Its size, or the largest that can be told.
    pub fn size_bytes(self) -> usize {
        (self.blocks as usize).saturating_mul(BLOCK_BYTES)
    }
}

/// What a read is for, which decides its way to the device under `access="auto"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Scattered pages that may be wanted again: through the kernel's cache, without read-ahead.
    Random,
    /// Part of a scan of data that `Device::is_cached` did not find in memory: past the kernel's cache.
    Stream,
    /// The same for data that `fits_easily` in memory: through the kernel's cache, for the next process to find.
    Keep,
    /// Scattered pages that are not in memory and won't be wanted again: past the kernel's cache.
    Once,
    /// Blocks that a writer changes in place, as roots and logs are: past a cache that may lag behind other hosts.
    Latest,
    /// A second opinion after a bad checksum: past every cache.
    Recheck,
}

/// Where a single read found its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// In memory, without sleeping.
    KernelCache,
    /// On the disk, so that the read waited.
    Device,
}

/// Whether a file can still be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// It has its name, or has been given another and left that one unused.
    Kept,
    /// It has no name.
    Deleted,
    /// Its name leads to another file.
    Replaced,
}

/// Receives the position of an extent in its request list, and its bytes.
pub type Sink<'a> = dyn FnMut(usize, &[u8]) -> ControlFlow<()> + 'a;

/// A library's blocks, numbered from zero.
pub trait Device: Send + Sync {
    /// One read on the calling thread: the kernel's cache without sleeping, then the device.
    fn read(&self, block: u64, buffer: &mut [u8], purpose: Purpose) -> io::Result<Tier>;

    /// Fills each buffer from its block, as one request list in any order.
    fn read_into(&self, requests: &mut [(u64, &mut [u8])], purpose: Purpose) -> io::Result<()>;

    /// Reads a request list in any order into the device's own buffers, and hands each extent to
    /// `sink`, whole, on the calling thread, while later ones are still in flight.
    fn read_each(&self, extents: &[Extent], purpose: Purpose, sink: &mut Sink<'_>) -> io::Result<()>;

    /// Whether reading `extent` would probably not wait for the device.
    fn is_cached(&self, extent: Extent) -> bool;

    /// How many unwanted blocks between two wanted ones are safe to read, and cheaper than a second request.
    fn gap_blocks_max(&self) -> u64 {
        0
    }

    /// Writes a request list of buffers that don't overlap, below `size_blocks`.
    fn write(&self, requests: &[(u64, &[u8])]) -> io::Result<()>;

    /// One write on the calling thread, durable on return. It promises nothing of other writes.
    fn write_durable(&self, block: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes every finished write, and the size, durable. A read-only handle may call it too, for the
    /// writes that a dead writer left behind.
    fn flush(&self) -> io::Result<()>;

    /// The number of addressable blocks now, which another process may have changed.
    fn size_blocks(&self) -> io::Result<u64>;

    /// Grows, with the space allocated so that writes into it can't run out, or shrinks. Growth that
    /// fails leaves the size as it was.
    fn resize(&self, blocks: u64) -> io::Result<()>;

    /// Says that blocks below this one have been written before, to tell overwrites from first writes.
    fn set_written_blocks(&self, blocks: u64);

    /// Says that a temporary library no longer needs these blocks.
    fn discard(&self, _extent: Extent) {}

    /// This handle's locks, which end when it is dropped or its process dies.
    fn locks(&self) -> &dyn Locks;

    /// A read-only handle on the same blocks that holds no locks. It takes no mutex of this one, so
    /// that a forked child can call it on the handle it inherited.
    fn reopen(&self) -> io::Result<Arc<dyn Device>>;

    /// Says that other handles may now resize and label the files. This one follows them as a reader does, and
    /// writes only to blocks that they have been told to leave alone.
    fn pause_writing(&self) {}

    /// Says that this handle alone may resize and label the files again.
    fn resume_writing(&self) {}

    /// What has become of the names by which its files were opened.
    fn naming(&self) -> Naming {
        Naming::Kept
    }

    /// A read-only handle on the library that has this one's name now.
    fn open_successor(&self) -> io::Result<Arc<dyn Device>> {
        self.reopen()
    }

    /// What this handle has done since it was opened.
    fn stats(&self) -> IoStats;

    /// The sizes and traffic of a device in memory that spills.
    fn spill_stats(&self) -> Option<SpillStats> {
        None
    }

    /// The files that hold the blocks, if any do.
    fn volumes(&self) -> io::Result<Vec<VolumeInfo>> {
        Ok(Vec::new())
    }

    /// Who may use its files, if it has any.
    fn permissions(&self) -> io::Result<Option<Permissions>> {
        Ok(None)
    }

    /// Adds a volume, durably, to which the blocks extend when the others are full. `path` is a new
    /// file, or a directory to hold it.
    fn add_volume(&self, _path: &Path, _max_bytes: Option<u64>) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "only a library in files can have volumes"))
    }
}

/// Whether other handles may lock the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Others may hold shared locks too.
    Shared,
    /// No other handle may hold any lock.
    Exclusive,
}

/// Byte-range locks with the rules of Linux's open-file-description locks: a handle never conflicts
/// with itself, and its ranges merge and split. Ranges are not empty and end at or below `i64::MAX`.
pub trait Locks: Send + Sync {
    /// Takes the lock, or returns false at once if another handle is in the way.
    fn try_lock(&self, range: Range<u64>, kind: LockKind) -> io::Result<bool>;

    /// Gives up whatever this handle holds in the range.
    fn unlock(&self, range: Range<u64>) -> io::Result<()>;

    /// Some lock of another handle, not necessarily the lowest, that would refuse this one.
    fn conflict(&self, range: Range<u64>, kind: LockKind) -> io::Result<Option<Range<u64>>>;

    /// False on SMB, where `conflict` gives back the range that was asked about, and `unlock` frees only the
    /// locks that lie wholly inside its range.
    fn are_exact(&self) -> bool {
        true
    }
}
