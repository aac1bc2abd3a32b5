//! Chunk-sized reads and writes of an ordinary file, past the kernel's cache where that is cheaper.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicBool, Ordering};

use boundlib_io::BLOCK_BYTES;
use rustix::fs::{Advice, FallocateFlags, OFlags, SeekFrom};
use rustix::io::{Errno, ReadWriteFlags};

use crate::error::Context;
use crate::protocol::CHUNK_BYTES;
use crate::{Access, Error, ErrorKind, Result};

const DIRECT_BYTES_MIN: u64 = 4 << 20;
/// The unit of `st_blocks`, from stat(2).
pub(super) const STAT_BLOCK_BYTES: u64 = 512;
const CACHE_SAMPLES: u64 = 4;
/// NFS, SMB and Ceph, whose servers copy a file without sending it here and back.
const COPYING_SERVERS: [u32; 4] = [0x6969, 0xfe53_4d42, 0xff53_4d42, 0x00c3_6400];

/// What changes when a file does. Nobody can set the change time back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub size_bytes: u64,
    pub mode: u32,
    pub modified: (i64, u32),
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(file: &File) -> Result<Stamp> {
        let status = file.metadata().context("can't look it up")?;
        Ok(Stamp {
            size_bytes: status.len(),
            mode: status.mode() & 0o777,
            modified: (status.mtime(), status.mtime_nsec() as u32),
            changed: (status.ctime(), status.ctime_nsec()),
        })
    }

    pub fn check(&self, file: &File) -> Result<()> {
        let has_hidden_data = self.size_bytes == 0 && file.read_at(&mut [0], 0).is_ok_and(|read| read > 0);
        match Stamp::of(file)? == *self {
            true if has_hidden_data => {
                Err(Error::invalid("it has data but no size, as files in /proc do; use cat"))
            }
            true => Ok(()),
            false => Err(changed()),
        }
    }
}

/// Space that was allocated and never written looks like a hole too, but takes room.
pub(crate) fn has_hole(file: &File, size_bytes: u64) -> bool {
    file.metadata().is_ok_and(|status| status.blocks() * STAT_BLOCK_BYTES < size_bytes)
        && rustix::fs::seek(file, SeekFrom::Hole(0)).is_ok_and(|hole| hole < size_bytes)
}

fn changed() -> Error {
    Error::new(ErrorKind::Changed, "it changed while it was being read; copy it when nothing is writing it")
}

/// The buffers given to it are whole blocks, aligned for direct I/O.
#[derive(Debug)]
pub(crate) struct Disk {
    pub file: File,
    /// Whether blocks of zeros are written as holes.
    pub is_sparse: bool,
    direct: AtomicBool,
}

impl Disk {
    /// Direct, unless the file is small or in the kernel's cache already.
    pub fn for_reading(file: File, size_bytes: u64, access: Access) -> Disk {
        let is_cached = |sample: u64| {
            let offset = size_bytes / (2 * CACHE_SAMPLES) * (2 * sample + 1);
            rustix::io::preadv2(&file, &mut [IoSliceMut::new(&mut [0])], offset, ReadWriteFlags::NOWAIT)
                == Ok(1)
        };
        let worthwhile = || size_bytes >= DIRECT_BYTES_MIN && !(0..CACHE_SAMPLES).all(is_cached);
        let direct = access == Access::Direct || (access == Access::Auto && worthwhile());
        Disk::new(file, direct)
    }

    pub fn for_writing(file: File, size_bytes: u64, access: Access) -> Disk {
        Disk::new(
            file,
            access == Access::Direct || (access == Access::Auto && size_bytes >= DIRECT_BYTES_MIN),
        )
    }

    fn new(file: File, direct: bool) -> Disk {
        let disk = Disk { file, is_sparse: false, direct: false.into() };
        if direct {
            disk.bypass_cache();
        }
        disk
    }

    /// Where the file system allows it.
    pub fn bypass_cache(&self) {
        self.direct.store(rustix::fs::fcntl_setfl(&self.file, OFlags::DIRECT).is_ok(), Ordering::Relaxed);
    }

    pub fn is_direct(&self) -> bool {
        self.direct.load(Ordering::Relaxed)
    }

    pub fn use_cache(&self) -> io::Result<()> {
        rustix::fs::fcntl_setfl(&self.file, OFlags::empty())?;
        self.direct.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Runs `transfer` with the length to ask for. A file system may accept direct I/O and then refuse it.
    fn attempt(&self, length: usize, mut transfer: impl FnMut(usize) -> io::Result<()>) -> io::Result<()> {
        if self.is_direct() {
            match transfer(length.next_multiple_of(BLOCK_BYTES)) {
                Err(cause) if Errno::from_io_error(&cause) == Some(Errno::INVAL) => self.use_cache()?,
                done => return done,
            }
        }
        transfer(length)
    }

    /// Fills the first `length` bytes of `buffer`.
    pub fn read(&self, offset: u64, buffer: &mut [u8], length: usize) -> Result<()> {
        let read = self.attempt(length, |wanted| {
            let mut done = 0;
            while done < length {
                match self.file.read_at(&mut buffer[done..wanted], offset + done as u64) {
                    Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                    Ok(moved) => done += moved,
                    Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                    Err(cause) => return Err(cause),
                }
            }
            Ok(())
        });
        match read {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(changed()),
            read => read.context("can't read it"),
        }
    }

    /// Writes the first `length` bytes of `buffer`, and perhaps zeros up to the end of the last block.
    pub fn write(&self, offset: u64, buffer: &mut [u8], length: usize) -> Result<()> {
        self.attempt(length, |wanted| {
            buffer[length..wanted].fill(0);
            if self.is_sparse {
                self.write_around_zeros(offset, &buffer[..wanted])
            } else {
                self.file.write_all_at(&buffer[..wanted], offset)
            }
        })
        .context("can't write it")
    }

    fn write_around_zeros(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        let is_zeros = |block: &[u8]| block == &[0; BLOCK_BYTES][..block.len()];
        while let Some(kind) = bytes.chunks(BLOCK_BYTES).next().map(is_zeros) {
            let length =
                bytes.chunks(BLOCK_BYTES).take_while(|block| is_zeros(block) == kind).map(<[u8]>::len).sum();
            if !(kind && self.make_hole(offset, length)) {
                self.file.write_all_at(&bytes[..length], offset)?;
            }
            (offset, bytes) = (offset + length as u64, &bytes[length..]);
        }
        Ok(())
    }

    /// False too where the file system can't tell.
    pub fn is_hole(&self, offset: u64, length: usize) -> bool {
        match rustix::fs::seek(&self.file, SeekFrom::Data(offset)) {
            Ok(data) => data >= offset + length as u64,
            Err(cause) => cause == Errno::NXIO,
        }
    }

    /// Takes out whatever an earlier attempt wrote there. False if zeros must be written instead.
    pub fn make_hole(&self, offset: u64, length: usize) -> bool {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        self.is_hole(offset, length)
            || rustix::fs::fallocate(&self.file, punch, offset, length as u64).is_ok()
    }

    /// Starts writing a whole chunk out of the kernel's cache, so that the last flush finds little to do.
    pub fn write_behind(&self, offset: u64, length: usize) {
        if length == CHUNK_BYTES && !self.is_direct() {
            let _ = rustix::fs::fadvise(
                &self.file,
                offset,
                std::num::NonZero::new(length as u64),
                Advice::DontNeed,
            );
        }
    }

    /// Makes this file share `source`'s blocks, where the file system can.
    pub fn clone_from(&self, source: &Disk) -> bool {
        rustix::fs::ioctl_ficlone(&self.file, &source.file).is_ok()
    }

    pub fn is_remote(&self) -> bool {
        rustix::fs::fstatfs(&self.file).is_ok_and(|system| COPYING_SERVERS.contains(&(system.f_type as u32)))
    }

    /// Has the kernel or the file server copy a chunk, where that beats reading and writing it here.
    pub fn copy_from(&self, source: &Disk, offset: u64, length: usize) -> bool {
        let copy = || {
            let (mut from, mut to) = (offset, offset);
            rustix::fs::copy_file_range(&source.file, Some(&mut from), &self.file, Some(&mut to), length)
        };
        !self.is_sparse && (!self.is_direct() || self.is_remote()) && copy() == Ok(length)
    }

    pub fn flush(&self) -> Result<()> {
        self.file.sync_all().context("can't flush it")
    }
}
