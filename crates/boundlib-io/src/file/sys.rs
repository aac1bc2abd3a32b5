//! System calls that `rustix` does not wrap, or cannot make safe.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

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

/// The same, through a mapping, which unlike `cachestat` reaches the file that an overlay stands for. For a
/// file that the user may not write, the kernel says that all is cached.
pub(crate) fn mapped_bytes(file: BorrowedFd<'_>, offset: u64, len: u64) -> io::Result<u64> {
    let page_bytes = rustix::param::page_size();
    let start = offset - offset % page_bytes as u64;
    let size_bytes = (offset + len - start) as usize;
    let mut pages = vec![0u8; size_bytes.div_ceil(page_bytes)];
    // SAFETY: the mapping is new and is never read, and `pages` has a byte for each of its pages.
    unsafe {
        let mapping =
            mm::mmap(std::ptr::null_mut(), size_bytes, ProtFlags::READ, MapFlags::SHARED, file, start)?;
        let failure =
            (libc::mincore(mapping, size_bytes, pages.as_mut_ptr()) != 0).then(io::Error::last_os_error);
        mm::munmap(mapping, size_bytes)?;
        failure.map_or(Ok(()), Err)?;
    }
    Ok((pages.iter().filter(|&&page| page & 1 == 1).count() * page_bytes) as u64)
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

/// Whether a fault in a mapping that asks for huge pages reads a whole one. Where it doesn't, `MADV_RANDOM`
/// makes it read a single small page. Linux has done so since 5.18, unless huge pages are too large for the
/// cache, as they are with 64 KiB pages.
pub(super) fn reads_huge_folios(release: &str, page_bytes: usize) -> bool {
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0u32));
    page_bytes == crate::BLOCK_BYTES && (numbers.next(), numbers.next()) >= (Some(5), Some(18))
}

/// Brings a range into the kernel's cache as huge folios, which are several times quicker to fill, and
/// quicker to copy from, than the small ones that reads out of order get. Only a mapping can ask for them.
pub(crate) fn cache_in_huge_folios(file: BorrowedFd<'_>, offset: u64, size_bytes: u64) -> io::Result<()> {
    let start = offset - offset % crate::buffer::HUGE_PAGE_BYTES as u64;
    let size_bytes = (offset + size_bytes - start) as usize;
    // SAFETY: the mapping is new and is never read, so a failed read is an error and not a signal.
    unsafe {
        let mapping =
            mm::mmap(std::ptr::null_mut(), size_bytes, ProtFlags::READ, MapFlags::SHARED, file, start)?;
        let advice = [Advice::LinuxHugepage, Advice::Random, Advice::LinuxPopulateRead];
        let outcome = advice.into_iter().try_for_each(|advice| mm::madvise(mapping, size_bytes, advice));
        Ok(mm::munmap(mapping, size_bytes).and(outcome)?)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn huge_folios_need_linux_5_18_and_small_pages() {
        let reads = super::reads_huge_folios;
        assert!(reads("5.18.0", 4096) && reads("6.1.0-13-amd64", 4096) && reads("10.0", 4096));
        assert!(!reads("5.14.0-427.el9.x86_64", 4096) && !reads("5.17.15", 4096) && !reads("4.19.1", 4096));
        assert!(!reads("6.8.0-64k", 65_536));
    }
}
