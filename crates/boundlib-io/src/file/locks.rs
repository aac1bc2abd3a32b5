//! Open-file-description locks, which the kernel releases when their process dies.
//!
//! They have a descriptor to themselves. A forked child closes it and never unlocks it, so the child
//! can neither keep its parent's locks alive nor release them.

use std::io;
use std::ops::Range;

use super::mount::FileSystem;
use super::sys::lock_command;
use crate::fork::ParentOnlyFd;
use crate::lock_table::check_range;
use crate::{LockKind, Locks};

const EVERYTHING: Range<u64> = 0..i64::MAX as u64;

pub(super) struct FileLocks(pub ParentOnlyFd, pub FileSystem);

impl FileLocks {
    fn command(&self, command: libc::c_int, kind: libc::c_int, range: Range<u64>) -> io::Result<libc::flock> {
        check_range(&range)?;
        let file =
            self.0.get().ok_or_else(|| io::Error::other("a forked child cannot use its parent's locks"))?;
        lock_command(file, command, kind, range).map_err(|error| match error.raw_os_error() {
            Some(libc::ENOLCK | libc::ENOSYS | libc::EOPNOTSUPP | libc::EINVAL) => io::Error::new(
                io::ErrorKind::Unsupported,
                format!(
                    "this file system cannot lock files: {error}; mount it with locking on, or use a local file system"
                ),
            ),
            _ => error,
        })
    }
}

fn lock_type(kind: LockKind) -> libc::c_int {
    match kind {
        LockKind::Shared => libc::F_RDLCK,
        LockKind::Exclusive => libc::F_WRLCK,
    }
}

impl Locks for FileLocks {
    fn try_lock(&self, range: Range<u64>, kind: LockKind) -> io::Result<bool> {
        match self.command(libc::F_OFD_SETLK, lock_type(kind), range) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    fn unlock(&self, range: Range<u64>) -> io::Result<()> {
        if self.0.get().is_none() {
            return Ok(());
        }
        self.command(libc::F_OFD_SETLK, libc::F_UNLCK, range).map(drop)
    }

    fn conflict(&self, range: Range<u64>, kind: LockKind) -> io::Result<Option<Range<u64>>> {
        let found = self.command(libc::F_OFD_GETLK, lock_type(kind), range)?;
        let start = found.l_start as u64;
        let end = if found.l_len == 0 { EVERYTHING.end } else { start + found.l_len as u64 };
        Ok((libc::c_int::from(found.l_type) != libc::F_UNLCK).then_some(start..end))
    }

    fn are_exact(&self) -> bool {
        self.1 != FileSystem::Smb
    }
}

impl Drop for FileLocks {
    fn drop(&mut self) {
        // Closing is not enough: a child that is being spawned shares the descriptor for a moment.
        let _ = self.unlock(EVERYTHING);
    }
}
