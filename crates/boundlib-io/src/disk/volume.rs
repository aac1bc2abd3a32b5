//! What a `Disk` needs of each file, real or simulated, that holds its blocks.

use std::io;
use std::path::Path;

use super::counters::VolumeCounters;
use crate::queue::{Queue, Request};
use crate::{Extent, IoStats, Locks};

/// The answer to a read that must not sleep.
pub(crate) enum Resident {
    Read,
    Absent,
    /// The volume can't tell, and no system call was made.
    Unknown,
}

pub(crate) trait Volume: Send + Sync + Sized + 'static {
    /// A queue for requests that name these volumes by position.
    fn queue(volumes: &[std::sync::Arc<Self>]) -> Box<dyn Queue + '_>;

    /// One attempt on the calling thread, which may move only some of the bytes.
    fn transfer(&self, request: &Request) -> io::Result<usize>;

    fn read_resident(&self, request: &Request) -> Resident;

    fn is_cached(&self, extent: Extent) -> bool;

    fn has_direct(&self) -> bool;

    /// Stops using direct I/O, which has just failed with `error`.
    fn give_up_direct(&self, error: &io::Error);

    /// Asks the kernel to forget its copy of some blocks.
    fn evict(&self, extent: Extent);

    fn flush(&self) -> io::Result<()>;

    fn size_blocks(&self) -> io::Result<u64>;

    fn resize(&self, blocks: u64) -> io::Result<()>;

    fn locks(&self) -> &dyn Locks;

    /// A read-only handle with no locks, made without taking a mutex.
    fn reopen(&self) -> io::Result<Self>;

    fn path(&self) -> &Path;

    fn counters(&self) -> &VolumeCounters;

    /// Fills in the back end and the reasons for any fall-back.
    fn describe(&self, stats: &mut IoStats);
}
