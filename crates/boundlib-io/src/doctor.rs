//! Tries each fast path on a real file, and says how to turn on those that don't work.

use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, FallocateFlags, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags};
use serde::Serialize;

use crate::disk::volume::Volume;
use crate::file::mount::{Mount, check_shared_locks};
use crate::file::{FileVolume, NewFile, sys};
use crate::queue::uring;
use crate::{BLOCK_BYTES, IoBuffer, IoOptions, LockKind};

/// What works in one directory.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The directory or file that was examined, without symbolic links.
    pub path: String,
    /// The kernel's release.
    pub kernel: String,
    /// The file system's type, as `mount` names it.
    pub file_system: Option<String>,
    /// What direct I/O needs of buffers and offsets, where the kernel says.
    pub direct_alignment_bytes: Option<u32>,
    /// One for each fast path, and one for locks.
    pub checks: Vec<Check>,
}

/// The outcome of trying one thing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was tried.
    pub name: &'static str,
    /// `None` if it could not be tried.
    pub works: Option<bool>,
    /// What it gives, or why it does not work and what happens instead.
    pub detail: String,
    /// How to turn it on.
    pub remedy: Option<String>,
}

fn works(name: &'static str, detail: impl Into<String>) -> Check {
    Check { name, works: Some(true), detail: detail.into(), remedy: None }
}

fn fails(name: &'static str, detail: String, remedy: &str) -> Check {
    Check { name, works: Some(false), detail, remedy: Some(remedy.into()) }
}

/// Examines a directory, or the one that holds a file. It writes only to a nameless file of its own.
/// Where it can't make one, it reads the file that it was given.
pub fn diagnose(path: &Path, options: &IoOptions) -> io::Result<Diagnosis> {
    let is_file = path.metadata()?.is_file();
    let path = path.canonicalize()?;
    let directory = if is_file { path.parent().unwrap_or(&path) } else { &path };
    let scratch = NewFile::scratch(directory).and_then(|scratch| {
        fs::write(scratch.temporary_path(), [1; 2 * BLOCK_BYTES])?;
        Ok(scratch)
    });
    let subject = match &scratch {
        Ok(scratch) => scratch.temporary_path(),
        Err(_) if is_file => &path,
        Err(error) => {
            let message =
                format!("cannot make a scratch file there: {error}; name a library, or a writable directory");
            return Err(io::Error::new(error.kind(), message));
        }
    };
    let file = File::options().read(true).write(scratch.is_ok()).open(subject)?;
    let file_system = Mount::of(&file).map(|mount| mount.kind);
    let in_memory = file_system.as_deref() == Some("tmpfs");
    let direct_alignment_bytes = rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        .ok()
        .map(|status| status.stx_dio_mem_align.max(status.stx_dio_offset_align))
        .filter(|bytes| *bytes > 0);
    let checks = vec![
        check_uring(&file),
        check_direct(subject, in_memory, direct_alignment_bytes),
        check_nowait(&file, in_memory),
        check_cachestat(&file),
        check_locks(&file, subject, scratch.is_ok(), options),
        check_allocation(&file, scratch.as_ref().err()),
        check_huge_pages(),
    ];
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    Ok(Diagnosis { path: path.display().to_string(), kernel, file_system, direct_alignment_bytes, checks })
}

fn check_uring(file: &File) -> Check {
    const NAME: &str = "io_uring";
    match uring::probe(file.as_raw_fd()) {
        Ok(()) => works(NAME, "request lists reach the kernel in batches, up to 255 in flight"),
        Err(refusal) => {
            fails(NAME, format!("{}; the thread pool is used instead", refusal.reason), refusal.remedy)
        }
    }
}

fn check_direct(path: &Path, in_memory: bool, alignment: Option<u32>) -> Check {
    const NAME: &str = "direct I/O";
    const REMEDY: &str =
        "use ext4 or XFS on a disk with sectors of 4 KiB or less; in a container, use a volume or bind mount";
    if in_memory {
        return fails(
            NAME,
            "this file system is memory, which needs no direct I/O and keeps nothing past a restart".into(),
            REMEDY,
        );
    }
    let trial = File::options().read(true).custom_flags(libc::O_DIRECT).open(path);
    match (
        trial.and_then(|file| file.read_at(&mut IoBuffer::for_io(BLOCK_BYTES)?, BLOCK_BYTES as u64)),
        alignment,
    ) {
        (Ok(_), Some(bytes)) => {
            works(NAME, format!("aligned to {bytes} bytes; first scans and bulk writes bypass the cache"))
        }
        (Ok(_), None) => {
            works(NAME, "aligned to 4096 bytes or less; first scans and bulk writes bypass the cache")
        }
        (Err(error), _) => fails(
            NAME,
            format!("a trial read failed: {error}; everything goes through the kernel's cache"),
            REMEDY,
        ),
    }
}

fn check_nowait(file: &File, in_memory: bool) -> Check {
    const NAME: &str = "non-blocking reads";
    match rustix::io::preadv2(file, &mut [IoSliceMut::new(&mut [0])], 0, ReadWriteFlags::NOWAIT) {
        Ok(_) | Err(Errno::AGAIN) => {
            works(NAME, "a cached page is read on the calling thread, without sleeping")
        }
        Err(_) if in_memory => works(NAME, "every read of this file system is answered from memory"),
        Err(error) => fails(
            NAME,
            format!("RWF_NOWAIT is refused: {error}; single reads block, and hits are told by their speed"),
            "use ext4, XFS or Btrfs, and a seccomp profile that allows preadv2",
        ),
    }
}

fn check_cachestat(file: &File) -> Check {
    const NAME: &str = "cache queries";
    match sys::cached_bytes(file.as_fd(), 0, BLOCK_BYTES as u64) {
        Ok(_) => works(NAME, "a scan asks the kernel what is in its cache"),
        Err(error) => fails(
            NAME,
            format!("cachestat is refused: {error}; a scan samples the cache instead"),
            "use Linux 6.5 or later, as a user who may write to the file, with a seccomp profile that allows cachestat",
        ),
    }
}

fn check_locks(file: &File, path: &Path, writable: bool, options: &IoOptions) -> Check {
    const NAME: &str = "locks";
    const REMEDY: &str =
        "use a local file system, or mount with locking on (NFS: no `nolock`; Lustre: `flock`)";
    // A trial on one host can't show this.
    if let Some(refusal) = check_shared_locks(file).err().filter(|_| !options.single_host) {
        return fails(NAME, refusal.to_string(), REMEDY);
    }
    let trial = || {
        let [holder, rival] = [(); 2].map(|()| FileVolume::open(path, writable, &IoOptions::default()));
        // Far above the bytes that a library locks.
        let byte = i64::MAX as u64 - 1..i64::MAX as u64;
        let holder = holder?;
        let taken = holder.locks().try_lock(byte.clone(), LockKind::Shared)?;
        io::Result::Ok(taken && rival?.locks().conflict(byte, LockKind::Exclusive)?.is_some())
    };
    let cause = match trial() {
        Ok(true) => return works(NAME, "one writer and any number of readers can share a library"),
        Ok(false) => "one handle's lock is not seen by another".to_string(),
        Err(error) => error.to_string(),
    };
    fails(NAME, format!("{cause}; libraries here cannot be written safely"), REMEDY)
}

fn check_allocation(file: &File, no_scratch: Option<&io::Error>) -> Check {
    const NAME: &str = "allocation ahead";
    if let Some(error) = no_scratch {
        return Check {
            name: NAME,
            works: None,
            detail: format!("cannot make a scratch file: {error}"),
            remedy: None,
        };
    }
    match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, 16 * BLOCK_BYTES as u64) {
        Ok(()) => works(NAME, "space is reserved before it is written"),
        Err(error) => fails(
            NAME,
            format!("fallocate failed: {error}; a full disk is found only when it is written"),
            if error == Errno::OPNOTSUPP { "use ext4, XFS or NFS 4.2" } else { "free some space" },
        ),
    }
}

fn check_huge_pages() -> Check {
    const NAME: &str = "huge pages";
    const SETTING: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
    match fs::read_to_string(SETTING) {
        Ok(setting) if !setting.contains("[never]") => works(NAME, "large buffers take few page faults"),
        _ => fails(
            NAME,
            "transparent huge pages are off; the first use of each large buffer is slower".into(),
            &format!("as root: echo madvise > {SETTING}"),
        ),
    }
}
