//! A file on its way in.
//!
//! Nothing records which of its chunks are good. An attempt that finds a part checksums what is in it,
//! and the sender compares that with its source, so no crash at either end can make a part lie.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags, SeekFrom, Timespec, Timestamps};
use rustix::io::Errno;

use super::disk::STAT_BLOCK_BYTES;
use super::{Directory, Disk};
use crate::error::Context;
use crate::net::Halt;
use crate::protocol::{CHUNK_BYTES, FileEntry, checksum};
use crate::{Access, Error, ErrorKind, Result};

const PREFIX: &str = ".boundlib-";
const SUFFIX: &str = ".part";
/// Time for an attempt that has just been ended to let go.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// The same in every attempt, and short enough however long `name` is.
pub(super) fn part_name(name: &OsStr, purpose: &str) -> OsString {
    format!("{PREFIX}{:032x}{purpose}{SUFFIX}", checksum(0, name.as_bytes())).into()
}

pub(crate) fn is_part_name(name: &OsStr) -> bool {
    name.as_bytes().starts_with(PREFIX.as_bytes()) && name.as_bytes().ends_with(SUFFIX.as_bytes())
}

/// Locks the part that `file` is open on. False if it has lost its name meanwhile.
pub(super) fn claim(directory: &Directory, name: &OsStr, file: &File, halt: &Halt) -> Result<bool> {
    let started = Instant::now();
    // Any other error is a file system without locks, where the checksums are the only guard.
    while let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
        if started.elapsed() > LOCK_TIMEOUT {
            return Err(Error::new(
                ErrorKind::Busy,
                "another copy is writing it; try again when that has ended",
            ));
        }
        halt.sleep(Duration::from_millis(10))?;
    }
    let inode = file.metadata().context("can't look it up")?.ino();
    Ok(directory.status(name)?.is_some_and(|status| status.st_ino == inode))
}

/// In a directory like /tmp, someone could plant a part to read or change what arrives in it.
pub(super) fn check_owner(directory: &Directory, name: &OsStr, file: &File) -> Result<()> {
    let status = file.metadata().context("can't look it up")?;
    let is_public = rustix::fs::fstat(directory).context("can't look it up")?.st_mode & 0o002 != 0;
    if (is_public && status.uid() != rustix::process::geteuid().as_raw())
        || (status.is_file() && status.nlink() > 1)
    {
        return Err(Error::denied(format_args!(
            "{} beside it is not this user's own; remove it",
            name.display()
        )));
    }
    Ok(())
}

pub(crate) struct Part {
    pub disk: Disk,
    directory: Arc<Directory>,
    name: OsString,
    size_bytes: u64,
    /// How far an earlier attempt's data may reach.
    earlier_bytes: u64,
    /// Otherwise it is removed when dropped.
    keep: AtomicBool,
}

impl Part {
    /// Opens or creates the part for `name`, with room for all of it unless it is sparse.
    pub fn open(
        directory: &Arc<Directory>,
        name: &OsStr,
        &FileEntry { size: size_bytes, sparse, .. }: &FileEntry,
        access: Access,
        halt: &Halt,
    ) -> Result<Part> {
        let name = part_name(name, "");
        let file = loop {
            halt.check()?;
            let create = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = match rustix::fs::openat(directory, &name, create, Mode::RUSR | Mode::WUSR) {
                Err(Errno::EXIST) => match directory.open_file(&name, OFlags::RDWR) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    opened => {
                        let file = opened.map_err(|error| error.about(name.display()))?;
                        check_owner(directory, &name, &file)?;
                        file
                    }
                },
                created => created.context("can't create it")?.into(),
            };
            if claim(directory, &name, &file, halt)? {
                break file;
            }
        };
        let earlier = file.metadata().context("can't look it up")?;
        let mut part = Part {
            disk: Disk::for_writing(file, size_bytes, access),
            directory: directory.clone(),
            name,
            size_bytes,
            earlier_bytes: earlier.len().min(size_bytes),
            keep: (earlier.len() > CHUNK_BYTES as u64).into(),
        };
        part.disk.is_sparse = sparse;
        part.reserve(size_bytes.saturating_sub(earlier.blocks() * STAT_BLOCK_BYTES))?;
        Ok(part)
    }

    /// A disk that is too small fails now, not at the end. Allocated space also takes parallel direct writes.
    fn reserve(&self, missing_bytes: u64) -> Result<()> {
        let file = &self.disk.file;
        if self.size_bytes > CHUNK_BYTES as u64 && !self.disk.is_sparse {
            let no_room = format!("no room for its {} bytes", self.size_bytes);
            if rustix::fs::fstatvfs(file).is_ok_and(|system| {
                system.f_blocks > 0 && system.f_bavail.saturating_mul(system.f_frsize) < missing_bytes
            }) {
                return Err(Errno::NOSPC).context(no_room);
            }
            match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, self.size_bytes) {
                Err(Errno::OPNOTSUPP | Errno::INVAL | Errno::NOSYS | Errno::INTR) => {}
                allocated => allocated.context(no_room)?,
            }
        }
        file.set_len(self.size_bytes).context("can't size it")
    }

    /// The first chunk from `index` on that an earlier attempt may have written.
    pub fn next_earlier_chunk(&self, index: u32) -> Option<u32> {
        let offset = u64::from(index) * CHUNK_BYTES as u64;
        if offset >= self.earlier_bytes {
            return None;
        }
        let data = match rustix::fs::seek(&self.disk.file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => return None,
            found => found.unwrap_or(offset),
        };
        (data < self.earlier_bytes).then_some((data / CHUNK_BYTES as u64) as u32)
    }

    /// Notes that there is now something to resume from.
    pub fn note_progress(&self) {
        self.keep.store(self.size_bytes > CHUNK_BYTES as u64, Ordering::Relaxed);
    }

    /// Has it removed when dropped.
    pub fn abandon(&self) {
        self.keep.store(false, Ordering::Relaxed);
    }

    /// Lets the other end write it through shared storage, as a member of the group.
    pub fn share(&self) -> Result<()> {
        rustix::fs::fchmod(&self.disk.file, Mode::from_raw_mode(0o660)).context("can't share it")
    }

    /// Cuts off what a direct write added to fill the last block.
    pub fn trim(&self) -> Result<()> {
        self.disk.file.set_len(self.size_bytes).context("can't size it")
    }

    /// Gives it its mode and time, and makes it durable. Until it has its name, its owner can still reopen it.
    pub fn settle(&self, mode: u32, modified: Option<(i64, u32)>) -> Result<()> {
        let file = &self.disk.file;
        // Some file systems have no modes, or let only the mount's owner set them and the times.
        let _ = rustix::fs::fchmod(file, Mode::from_raw_mode(mode & 0o777 | 0o600));
        if let Some((seconds, nanoseconds)) = modified {
            let last_modification =
                Timespec { tv_sec: seconds, tv_nsec: nanoseconds.min(999_999_999).into() };
            let last_access = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT };
            let _ = rustix::fs::futimens(file, &Timestamps { last_access, last_modification });
        }
        self.disk.flush()
    }

    /// The caller flushes the directory.
    pub fn publish(&self, name: &OsStr, mode: u32, replace: bool) -> Result<()> {
        self.abandon();
        self.directory.rename(&self.name, name, replace)?;
        // The part's name may soon be another copy's.
        self.keep.store(true, Ordering::Relaxed);
        if mode & 0o600 != 0o600 {
            let _ = rustix::fs::fchmod(&self.disk.file, Mode::from_raw_mode(mode & 0o777));
        }
        Ok(())
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        if !*self.keep.get_mut() {
            let _ = rustix::fs::unlinkat(&self.directory, &self.name, AtFlags::empty());
        }
    }
}
