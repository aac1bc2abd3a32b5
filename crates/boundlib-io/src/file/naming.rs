//! Whether an open file still has its name.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags};
use rustix::io::Errno;

use super::sys::descriptor_path;
use crate::Naming;

/// A file's device and inode, and how many names it has.
fn identify(directory: BorrowedFd, path: &Path) -> Result<((u64, u64), u64), Errno> {
    // Asking for a file's times, as `stat` does, makes the kernel record its next write's exactly, which would
    // add a journal entry to each small commit.
    match rustix::fs::statx(directory, path, AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::NLINK) {
        Ok(status) => {
            let device = rustix::fs::makedev(status.stx_dev_major, status.stx_dev_minor);
            Ok(((device, status.stx_ino), status.stx_nlink.into()))
        }
        Err(Errno::NOSYS) => rustix::fs::statat(directory, path, AtFlags::EMPTY_PATH)
            .map(|status| ((status.st_dev, status.st_ino), status.st_nlink as _)),
        Err(error) => Err(error),
    }
}

/// NFS and FUSE keep a deleted file that is still open under a hidden name.
fn is_hidden(file: &File) -> bool {
    let path = std::fs::read_link(descriptor_path(file)).unwrap_or_default();
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.starts_with(b".nfs") || name.starts_with(b".fuse_hidden")
}

/// What can't be found out, as when the directory may no longer be searched, counts as unchanged.
pub(super) fn of(file: &File, path: &Path) -> Naming {
    match (identify(file.as_fd(), Path::new("")), identify(CWD, path)) {
        (Ok((own, _)), Ok((named, _))) if own == named => Naming::Kept,
        (Ok(_) | Err(Errno::STALE), Ok(_)) => Naming::Replaced,
        (Ok((_, 0)) | Err(Errno::STALE), Err(_)) => Naming::Deleted,
        (Ok(_), Err(_)) if is_hidden(file) => Naming::Deleted,
        _ => Naming::Kept,
    }
}
