//! What a `Disk` needs of each file, real or simulated, that holds its blocks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::counters::VolumeCounters;
use crate::queue::{Queue, Request};
use crate::{Extent, IoStats, Locks, Naming, Permissions};

/// The answer to a read that must not sleep.
pub(crate) enum Resident {
    Read,
    Absent,
    /// The volume can't tell, and no system call was made.
    Unknown,
}

pub(crate) trait Volume: Send + Sync + Sized + 'static {
    /// A queue for requests that name these volumes by position.
    fn queue(volumes: &[Arc<Self>]) -> Box<dyn Queue + '_>;

    /// One attempt on the calling thread, which may move only some of the bytes.
    fn transfer(&self, request: &Request) -> io::Result<usize>;

    fn read_resident(&self, request: &Request) -> Resident;

    fn is_cached(&self, extent: Extent) -> bool;

    /// A hint that a long run is about to be read through the kernel's cache.
    fn precache(&self, _extent: Extent) {}

    /// Whether this host's cache may hold blocks that another host has changed since.
    fn may_be_stale(&self) -> bool {
        false
    }

    /// Fails if a file server has taken this handle's locks away.
    fn check_locks_held(&self) -> io::Result<()> {
        Ok(())
    }

    fn permissions(&self) -> io::Result<Option<Permissions>> {
        Ok(None)
    }

    fn has_direct(&self) -> bool;

    /// Stops using direct I/O, which has just failed with `error`.
    fn give_up_direct(&self, error: &io::Error);

    /// Asks the kernel to forget its copy of some blocks.
    fn evict(&self, extent: Extent);

    fn flush(&self) -> io::Result<()>;

    /// Flushes every volume, and returns the position of one that failed.
    fn flush_all(volumes: &[Arc<Self>]) -> Option<(usize, io::Error)>;

    fn size_blocks(&self) -> io::Result<u64>;

    fn resize(&self, blocks: u64) -> io::Result<()>;

    fn locks(&self) -> &dyn Locks;

    /// A read-only handle with no locks, made without taking a mutex.
    fn reopen(&self) -> io::Result<Self>;

    fn naming(&self) -> Naming {
        Naming::Kept
    }

    fn is_writable(&self) -> bool;

    fn path(&self) -> &Path;

    /// An absolute path free of symbolic links, for a file that need not exist.
    fn resolve(path: &Path) -> PathBuf;

    fn real_path(&self) -> PathBuf {
        Self::resolve(self.path())
    }

    fn is_directory(path: &Path) -> bool;

    /// Whether two handles are on one file.
    fn is_same(&self, other: &Self) -> bool;

    /// Opens another file, with this one's options.
    fn open_other(&self, path: &Path, writable: bool) -> io::Result<Self>;

    /// Makes an empty file, with this one's permissions, that will appear at `path` when it is published.
    fn create_other(&self, path: &Path) -> io::Result<Self>;

    /// Gives a new file its name, durably, unless the name is taken.
    fn publish(&self) -> io::Result<()>;

    /// Undoes `publish`, as far as it can.
    fn remove(&self);

    fn counters(&self) -> &VolumeCounters;

    /// Fills in the back end and the reasons for any fall-back.
    fn describe(&self, stats: &mut IoStats);
}
