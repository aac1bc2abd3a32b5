//! System calls that `rustix` does not wrap.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;

/// The same on every architecture; Linux has had it since 6.5.
const SYS_CACHESTAT: libc::c_long = 451;

/// A path that opens the same file afresh, even if it was renamed or has no name.
pub(super) fn descriptor_path(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// How many bytes of a range, which must not be empty, are in the kernel's cache.
pub(crate) fn cached_bytes(file: BorrowedFd<'_>, offset: u64, len: u64) -> io::Result<u64> {
    let (range, mut counts) = ([offset, len], [0u64; 5]);
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`.
    match unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0) } {
        0 => Ok(counts[0] * rustix::param::page_size() as u64),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Runs one of the `F_OFD_*` commands that don't wait.
pub(super) fn lock_command(
    file: BorrowedFd<'_>,
    command: libc::c_int,
    kind: libc::c_int,
    range: Range<u64>,
) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: range.start as libc::off_t,
        l_len: (range.end - range.start) as libc::off_t,
        l_pid: 0,
    };
    // SAFETY: these commands take a pointer to a `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(lock)
}
