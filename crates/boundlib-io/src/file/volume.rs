//! One real file, with a descriptor for each route.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use rustix::fs::{Advice, FallocateFlags, Mode, OFlags, fadvise};
use rustix::io::{Errno, ReadWriteFlags, retry_on_intr};

use super::create::{NewFile, Permissions};
use super::locks::FileLocks;
use super::mount::{self, FileSystem};
use super::sys;
use crate::disk::counters::VolumeCounters;
use crate::disk::volume::{Resident, Volume};
use crate::fork::ParentOnlyFd;
use crate::queue::threads::ThreadQueue;
use crate::queue::uring::{self, UringQueue};
use crate::queue::{Direction, Queue, Request, Route};
use crate::{Access, BLOCK_BYTES, Backend, Extent, IoOptions, IoStats, Locks, Naming, invalid_input};

const BLOCK: u64 = BLOCK_BYTES as u64;

pub(crate) struct FileVolume {
    path: PathBuf,
    options: IoOptions,
    writable: bool,
    unpublished: Option<NewFile>,
    cached: File,
    sequential: File,
    direct: Option<File>,
    locks: FileLocks,
    file_system: FileSystem,
    uring_refusal: OnceLock<String>,
    direct_refusal: OnceLock<String>,
    has_nowait: AtomicBool,
    has_cachestat: AtomicBool,
    counters: VolumeCounters,
}

fn open_file(path: &Path, flags: OFlags) -> io::Result<File> {
    Ok(retry_on_intr(|| rustix::fs::open(path, flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty()))?
        .into())
}

fn check_regular(status: &std::fs::Metadata) -> io::Result<()> {
    match status.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(invalid_input("not a regular file; a library cannot be a pipe, socket or device")),
    }
}

fn is_same_file(one: &File, other: &File) -> io::Result<bool> {
    let (one, other) = (one.metadata()?, other.metadata()?);
    Ok((one.dev(), one.ino()) == (other.dev(), other.ino()))
}

/// Opens the very file that `file` is, with offsets, advice and locks of its own.
fn open_again(file: &File, path: &Path, flags: OFlags) -> io::Result<File> {
    open_file(&sys::descriptor_path(file), flags).or_else(|_| {
        let again = open_file(path, flags)?;
        if !is_same_file(file, &again)? {
            return Err(io::Error::other("the file was replaced while it was open; open it again"));
        }
        Ok(again)
    })
}

impl FileVolume {
    pub fn open(path: &Path, writable: bool, options: &IoOptions) -> io::Result<Self> {
        let mode = if writable { OFlags::RDWR } else { OFlags::RDONLY };
        // A label can name any path, and merely opening a device can start or rewind it.
        check_regular(&path.metadata()?)?;
        // The name may lead to a pipe by now, which would wait for its other end.
        let file = open_file(path, mode | OFlags::NONBLOCK)?;
        check_regular(&file.metadata()?)?;
        rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
        Self::around(FileSystem::of(&file), file, std::path::absolute(path)?, mode, options)
    }

    /// Opens a file that does not yet have its name.
    pub fn open_new(file: &NewFile, options: &IoOptions) -> io::Result<Self> {
        Ok(Self {
            path: std::path::absolute(file.target())?,
            ..Self::open(file.temporary_path(), true, options)?
        })
    }

    fn around(
        file_system: FileSystem,
        cached: File,
        path: PathBuf,
        mode: OFlags,
        options: &IoOptions,
    ) -> io::Result<Self> {
        let _ = fadvise(&cached, 0, None, Advice::Random);
        let direct = match file_system == FileSystem::Memory {
            true => Err("the file system is in memory, so there is no cache to bypass".to_string()),
            false => open_again(&cached, &path, mode | OFlags::DIRECT)
                .map_err(|error| format!("the file system refuses O_DIRECT: {error}")),
        };
        let uring_refusal = match options.backend {
            Backend::Threads => None,
            Backend::Auto => uring::probe(cached.as_raw_fd()).err().map(|refusal| refusal.reason),
            Backend::Uring => uring::probe(cached.as_raw_fd()).map(|()| None).map_err(
                |uring::Refusal { reason, .. }| {
                    io::Error::new(
                        io::ErrorKind::Unsupported,
                        format!("{reason}; use the \"auto\" or \"threads\" back end"),
                    )
                },
            )?,
        };
        // On NFS it carries the writes too, which must reach the server at once to be refused at once.
        let locking =
            if file_system == FileSystem::Nfs && direct.is_ok() { mode | OFlags::DIRECT } else { mode };
        let locks = ParentOnlyFd::open(|| open_again(&cached, &path, locking).map(Into::into))?;
        Ok(Self {
            options: options.clone(),
            writable: mode == OFlags::RDWR,
            unpublished: None,
            sequential: open_again(&cached, &path, OFlags::RDONLY)?,
            locks: FileLocks(locks, file_system),
            file_system,
            uring_refusal: uring_refusal.map_or_else(OnceLock::new, OnceLock::from),
            direct_refusal: direct.as_ref().err().cloned().map_or_else(OnceLock::new, OnceLock::from),
            direct: direct.ok(),
            has_nowait: AtomicBool::new(true),
            has_cachestat: AtomicBool::new(true),
            counters: VolumeCounters::default(),
            cached,
            path,
        })
    }

    /// For a library's first volume, which has its locks.
    pub(super) fn check_shared_locks(&self) -> io::Result<()> {
        if self.writable && !self.options.single_host {
            mount::check_shared_locks(&self.cached)
        } else {
            Ok(())
        }
    }

    /// The descriptor that all changes go through, if there is one. Once an NFSv4 lease has lapsed, another
    /// host may hold the locks, and the kernel fails I/O with `EIO` only on the descriptor that lost them.
    fn fenced(&self) -> Option<BorrowedFd<'_>> {
        self.locks.0.get().filter(|_| self.writable && self.file_system == FileSystem::Nfs)
    }

    fn set_len(&self, size_bytes: u64) -> io::Result<()> {
        Ok(retry_on_intr(|| rustix::fs::ftruncate(self.fenced().unwrap_or(self.cached.as_fd()), size_bytes))?)
    }

    /// One whose size the kernel checks with the server, where there is one.
    fn current(&self) -> &File {
        self.direct.as_ref().filter(|_| self.may_be_stale()).unwrap_or(&self.cached)
    }

    fn descriptor(&self, request: &Request) -> BorrowedFd<'_> {
        if request.direction != Direction::Read
            && let Some(fenced) = self.fenced()
        {
            return fenced;
        }
        match (request.route, &self.direct) {
            (Route::Direct, Some(direct)) => direct.as_fd(),
            (Route::Sequential, _) => self.sequential.as_fd(),
            _ => self.cached.as_fd(),
        }
    }

    fn uses_uring(&self) -> bool {
        self.options.backend != Backend::Threads && self.uring_refusal.get().is_none()
    }
}

impl Volume for FileVolume {
    fn queue(volumes: &[Arc<Self>]) -> Box<dyn Queue + '_> {
        let descriptor_of = move |request: &Request| volumes[request.volume].descriptor(request);
        if volumes.iter().all(|volume| volume.uses_uring()) {
            match UringQueue::new(move |request: &Request| descriptor_of(request).as_raw_fd()) {
                Ok(queue) => return Box::new(queue),
                Err(error) => drop(volumes[0].uring_refusal.set(uring::explain(&error).reason)),
            }
        }
        Box::new(ThreadQueue::new(descriptor_of))
    }

    fn transfer(&self, request: &Request) -> io::Result<usize> {
        let descriptor = self.descriptor(request).as_raw_fd();
        if request.direction != Direction::DurableWrite {
            return request.attempt(descriptor, 0);
        }
        match request.attempt(descriptor, libc::RWF_DSYNC) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EOPNOTSUPP)) => {
                let moved = request.attempt(descriptor, 0)?;
                self.flush().map(|()| moved)
            }
            outcome => outcome,
        }
    }

    fn read_resident(&self, request: &Request) -> Resident {
        let flags = match self.file_system == FileSystem::Memory {
            true => 0,
            false if self.has_nowait.load(Relaxed) => libc::RWF_NOWAIT,
            false => return Resident::Unknown,
        };
        // Only a whole read is believed: this call can return a part, or a false end of file.
        match request.attempt(self.cached.as_raw_fd(), flags) {
            Ok(moved) if moved == request.len() => return Resident::Read,
            Err(error) if !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR | libc::EIO)) => {
                self.has_nowait.store(false, Relaxed);
            }
            _ => {}
        }
        Resident::Absent
    }

    fn is_cached(&self, extent: Extent) -> bool {
        if self.file_system == FileSystem::Memory || extent.blocks == 0 {
            return true;
        }
        if self.has_cachestat.load(Relaxed) {
            let size_bytes = extent.blocks * BLOCK;
            let count =
                if self.file_system == FileSystem::Overlay { sys::mapped_bytes } else { sys::cached_bytes };
            match count(self.cached.as_fd(), extent.start * BLOCK, size_bytes) {
                Ok(cached_bytes) => return cached_bytes >= size_bytes - size_bytes / 8,
                Err(_) => self.has_cachestat.store(false, Relaxed),
            }
        }
        // A failed try brings its block in, so each sample is of different ones.
        (0..2).all(|_| {
            let offset = (extent.start + fastrand::u64(..extent.blocks)) * BLOCK;
            let mut byte = [0];
            let sample = &mut [io::IoSliceMut::new(&mut byte)];
            rustix::io::preadv2(&self.cached, sample, offset, ReadWriteFlags::NOWAIT) == Ok(1)
        })
    }

    fn precache(&self, extent: Extent) {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        if self.file_system != FileSystem::Memory
            && sys::reads_huge_folios(&release, rustix::param::page_size())
        {
            let _ = sys::cache_in_huge_folios(
                self.sequential.as_fd(),
                extent.start * BLOCK,
                extent.blocks * BLOCK,
            );
        }
    }

    fn may_be_stale(&self) -> bool {
        self.file_system.may_be_stale()
    }

    fn check_locks_held(&self) -> io::Result<()> {
        let Some(fenced) = self.fenced() else { return Ok(()) };
        let mut block = crate::IoBuffer::for_io(BLOCK_BYTES)?;
        Ok(retry_on_intr(|| rustix::io::pread(fenced, &mut block[..], 0)).map(drop)?)
    }

    fn permissions(&self) -> io::Result<Option<Permissions>> {
        Permissions::of(&self.cached).map(Some)
    }

    fn has_direct(&self) -> bool {
        self.direct_refusal.get().is_none()
    }

    fn give_up_direct(&self, error: &io::Error) {
        let _ = self.direct_refusal.set(format!("the file system refused a direct transfer: {error}"));
    }

    fn evict(&self, extent: Extent) {
        if let Some(len) = NonZeroU64::new(extent.blocks * BLOCK) {
            let _ = fadvise(&self.cached, extent.start * BLOCK, Some(len), Advice::DontNeed);
        }
    }

    fn flush(&self) -> io::Result<()> {
        match self.cached.sync_data() {
            // A file system that can't be written, such as squashfs, has no flush and needs none.
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EROFS))
                    && rustix::fs::fcntl_getfl(&self.cached)
                        .is_ok_and(|flags| !flags.contains(OFlags::RDWR)) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn flush_all(volumes: &[Arc<Self>]) -> Option<(usize, io::Error)> {
        // Each device flushes at its own pace, so none should wait for another.
        std::thread::scope(|scope| {
            let spawn = |index: usize| {
                std::thread::Builder::new().spawn_scoped(scope, move || volumes[index].flush())
            };
            let threads: Vec<_> =
                (0..volumes.len()).map(|index| (index > 0).then(|| spawn(index).ok()).flatten()).collect();
            let outcomes = volumes.iter().zip(threads).map(|(volume, thread)| match thread {
                Some(thread) => {
                    thread.join().unwrap_or_else(|_| Err(io::Error::other("the flush did not finish")))
                }
                None => volume.flush(),
            });
            outcomes
                .enumerate()
                .filter_map(|(index, outcome)| Some((index, outcome.err()?)))
                .reduce(|first, _| first)
        })
    }

    fn size_blocks(&self) -> io::Result<u64> {
        // Unlike `fstat`, this does not make the kernel record the time of the next write exactly,
        // which would add a journal entry to a small commit.
        Ok(rustix::fs::seek(self.current(), rustix::fs::SeekFrom::End(0))? / BLOCK)
    }

    fn resize(&self, blocks: u64) -> io::Result<()> {
        let (old, new) = (self.cached.metadata()?.len(), blocks * BLOCK);
        if new <= old {
            return if new == old { Ok(()) } else { self.set_len(new) };
        }
        // A `fallocate` that can't succeed takes all the free space first, from other programs too.
        let is_hopeless = |space: rustix::fs::StatVfs| {
            space.f_blocks > 0 && new - old > space.f_bfree.saturating_mul(space.f_frsize)
        };
        if rustix::fs::fstatvfs(&self.cached).is_ok_and(is_hopeless) {
            return Err(Errno::NOSPC.into());
        }
        match retry_on_intr(|| rustix::fs::fallocate(&self.cached, FallocateFlags::empty(), old, new - old)) {
            Ok(()) => Ok(()),
            // Such a file system can't promise space, so a later write may find it full.
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => self.set_len(new),
            Err(error) => {
                let _ = self.set_len(old);
                Err(error.into())
            }
        }
    }

    fn locks(&self) -> &dyn Locks {
        &self.locks
    }

    fn reopen(&self) -> io::Result<Self> {
        let file = open_again(&self.cached, &self.path, OFlags::RDONLY)?;
        Self::around(self.file_system, file, self.path.clone(), OFlags::RDONLY, &self.options)
    }

    fn naming(&self) -> Naming {
        super::naming::of(&self.cached, &self.path)
    }

    fn path(&self) -> &Path {
        &self.path
    }

    fn is_writable(&self) -> bool {
        self.writable
    }

    fn resolve(path: &Path) -> PathBuf {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let through_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(through_parent).unwrap_or(path)
    }

    fn is_directory(path: &Path) -> bool {
        path.is_dir()
    }

    fn is_same(&self, other: &Self) -> bool {
        is_same_file(&self.cached, &other.cached).unwrap_or(false)
    }

    fn open_other(&self, path: &Path, writable: bool) -> io::Result<Self> {
        // The path comes from a label, and merely opening a device can have effects.
        if !path.metadata()?.is_file() {
            return Err(invalid_input("not a regular file"));
        }
        Self::open(path, writable, &self.options)
    }

    fn create_other(&self, path: &Path) -> io::Result<Self> {
        let file = NewFile::beside(path, self.permissions()?)?;
        let volume = Self::open_new(&file, &self.options)?;
        Ok(Self { unpublished: Some(file), ..volume })
    }

    fn publish(&self) -> io::Result<()> {
        let Some(file) = &self.unpublished else { return Ok(()) };
        file.name()?;
        file.flush_name().inspect_err(|_| self.remove())
    }

    fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    fn counters(&self) -> &VolumeCounters {
        &self.counters
    }

    fn describe(&self, stats: &mut IoStats) {
        stats.fallback_reason = self.uring_refusal.get().cloned().or(stats.fallback_reason.take());
        let uses_uring = self.uses_uring() && stats.fallback_reason.is_none();
        stats.backend = if uses_uring { Backend::Uring } else { Backend::Threads }.to_string();
        if self.options.access != Access::Cached {
            stats.direct_fallback_reason =
                self.direct_refusal.get().cloned().or(stats.direct_fallback_reason.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::Disk;
    use crate::{Device, IoBuffer, Purpose};

    /// A local file, treated as if it were on `file_system`.
    fn posing_as(file_system: FileSystem) -> (tempfile::TempDir, FileVolume) {
        let directory = tempfile::tempdir_in(env!("CARGO_MANIFEST_DIR")).unwrap();
        let path = directory.path().join("a");
        std::fs::write(&path, [7; 32 * BLOCK_BYTES]).unwrap();
        let file = open_file(&path, OFlags::RDWR).unwrap();
        (directory, FileVolume::around(file_system, file, path, OFlags::RDWR, &IoOptions::default()).unwrap())
    }

    #[test]
    fn on_nfs_nothing_is_changed_once_the_descriptor_with_the_locks_fails() {
        let (directory, mut volume) = posing_as(FileSystem::Nfs);
        let refusing = || open_file(&volume.path, OFlags::PATH).map(Into::into);
        volume.locks.0 = ParentOnlyFd::open(refusing).unwrap();
        assert!(volume.check_locks_held().is_err());
        let (disk, block) =
            (Disk::new(volume, &IoOptions::default()), IoBuffer::for_io(BLOCK_BYTES).unwrap());
        assert!(disk.write(&[(0, &block)]).is_err());
        assert!(disk.write_durable(20, &block).is_err());
        assert!(disk.resize(16).is_err());
        assert_eq!(std::fs::read(directory.path().join("a")).unwrap(), [7; 32 * BLOCK_BYTES]);
    }

    #[test]
    fn blocks_that_change_in_place_are_read_past_a_cache_that_may_be_stale() {
        for (file_system, blocks) in [(FileSystem::Local, 0), (FileSystem::Nfs, 1), (FileSystem::Smb, 1)] {
            let (_directory, volume) = posing_as(file_system);
            let blocks = blocks * u64::from(volume.has_direct());
            let disk = Disk::new(volume, &IoOptions::default());
            for purpose in [Purpose::Random, Purpose::Latest] {
                disk.read(20, &mut [0; BLOCK_BYTES], purpose).unwrap();
            }
            assert_eq!(disk.stats().direct_blocks, blocks, "{file_system:?}");
        }
    }

    #[test]
    fn on_an_overlay_the_cache_is_found_through_a_mapping() {
        let (_directory, volume) = posing_as(FileSystem::Overlay);
        assert!(volume.is_cached(Extent { start: 1, blocks: 30 }));
        volume.set_len(4096 * BLOCK).unwrap();
        assert!(!volume.is_cached(Extent { start: 2048, blocks: 30 }));
        assert!(volume.has_cachestat.load(Relaxed));
    }
}
