//! A simulated disk's handle that notes its reads, and may have a bad sector, pause before it unlocks, be killed, or
//! act as a network file system's client does.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use boundlib::{Library, Mode, Result};
use boundlib_io::sim::SimDisk;
use boundlib_io::{BLOCK_BYTES, Device, Extent, IoStats, LockKind, Locks, Purpose, Sink, Tier};

/// Bytes, by their first block and their length.
type Cache = HashMap<(u64, usize), Vec<u8>>;

pub struct Quirky {
    inner: Arc<dyn Device>,
    bad_block: Option<u64>,
    /// What single reads through the cache gave, which they then give for ever.
    stale_cache: Option<Mutex<Cache>>,
    /// Whether a lock query gives back the range that it was asked about.
    has_smb_locks: bool,
    /// How many more writes, flushes, resizes, locks and unlocks its process lives to make.
    steps_left: Mutex<Option<u64>>,
    /// The first block of each read.
    pub reads: Mutex<Vec<u64>>,
    /// Runs once, on the thread that next unlocks anything, before it does.
    pub before_unlock: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Quirky {
    pub fn new(disk: &SimDisk, bad_block: Option<u64>) -> Arc<Quirky> {
        let (reads, before_unlock) = Default::default();
        Arc::new(Quirky {
            inner: disk.handle(),
            bad_block,
            stale_cache: None,
            has_smb_locks: false,
            steps_left: Mutex::new(Some(u64::MAX)),
            reads,
            before_unlock,
        })
    }

    pub fn on_nfs(disk: &SimDisk) -> Arc<Quirky> {
        Arc::new(Quirky {
            stale_cache: Some(Mutex::default()),
            ..Arc::into_inner(Quirky::new(disk, None)).unwrap()
        })
    }

    pub fn on_smb(disk: &SimDisk) -> Arc<Quirky> {
        Arc::new(Quirky { has_smb_locks: true, ..Arc::into_inner(Quirky::on_nfs(disk)).unwrap() })
    }

    pub fn open(self: &Arc<Self>, mode: Mode) -> Result<Library> {
        Library::on_device(self.clone(), "sim.blib", mode, &crate::options())
    }

    /// Has the process die, and its locks with it, in place of the step after this many more.
    pub fn kill_after(&self, steps: u64) {
        self.steps_left.lock().unwrap().iter_mut().for_each(|left| *left = steps);
    }

    pub fn is_dead(&self) -> bool {
        self.steps_left.lock().unwrap().is_none()
    }

    /// Makes a step that others can see, unless the process is dead. `counts` says whether it did anything.
    fn step<T>(&self, work: impl FnOnce() -> io::Result<T>, counts: fn(&T) -> bool) -> io::Result<T> {
        let mut steps_left = self.steps_left.lock().unwrap();
        let Some(left @ 1..) = &mut *steps_left else {
            *steps_left = None;
            self.inner.locks().unlock(0..i64::MAX as u64)?;
            return Err(io::Error::other("the process was killed"));
        };
        work().inspect(|outcome| *left -= u64::from(counts(outcome)))
    }

    fn check(&self, start: u64, size_bytes: usize) -> io::Result<()> {
        self.reads.lock().unwrap().push(start);
        let blocks = start..start + (size_bytes / BLOCK_BYTES) as u64;
        match self.bad_block.is_some_and(|bad| blocks.contains(&bad)) {
            true => Err(io::Error::from_raw_os_error(libc::EIO)),
            false => Ok(()),
        }
    }
}

impl Device for Quirky {
    fn read(&self, block: u64, buffer: &mut [u8], purpose: Purpose) -> io::Result<Tier> {
        self.check(block, buffer.len())?;
        let tier = self.inner.read(block, buffer, purpose)?;
        if let Some(cache) = self.stale_cache.as_ref().filter(|_| purpose == Purpose::Random) {
            let mut cache = cache.lock().unwrap();
            let cached = cache.entry((block, buffer.len())).or_insert_with(|| buffer.to_vec());
            buffer.copy_from_slice(cached);
        }
        Ok(tier)
    }

    fn read_into(&self, requests: &mut [(u64, &mut [u8])], purpose: Purpose) -> io::Result<()> {
        requests.iter().try_for_each(|(block, buffer)| self.check(*block, buffer.len()))?;
        self.inner.read_into(requests, purpose)
    }

    fn read_each(&self, extents: &[Extent], purpose: Purpose, sink: &mut Sink<'_>) -> io::Result<()> {
        extents.iter().try_for_each(|extent| self.check(extent.start, extent.size_bytes()))?;
        self.inner.read_each(extents, purpose, sink)
    }

    fn is_cached(&self, extent: Extent) -> bool {
        self.inner.is_cached(extent)
    }

    fn gap_blocks_max(&self) -> u64 {
        self.inner.gap_blocks_max()
    }

    fn write(&self, requests: &[(u64, &[u8])]) -> io::Result<()> {
        self.step(|| self.inner.write(requests), |()| true)
    }

    fn write_durable(&self, block: u64, bytes: &[u8]) -> io::Result<()> {
        // A process can die between the write and its flush.
        if self.steps_left.lock().unwrap().is_some_and(|left| left == 1) {
            return self.write(&[(block, bytes)]).and_then(|()| self.flush());
        }
        self.step(|| self.inner.write_durable(block, bytes), |()| true)
    }

    fn flush(&self) -> io::Result<()> {
        self.step(|| self.inner.flush(), |()| true)
    }

    fn size_blocks(&self) -> io::Result<u64> {
        self.inner.size_blocks()
    }

    fn resize(&self, blocks: u64) -> io::Result<()> {
        self.step(|| self.inner.resize(blocks), |()| true)
    }

    fn set_written_blocks(&self, blocks: u64) {
        self.inner.set_written_blocks(blocks);
    }

    fn locks(&self) -> &dyn Locks {
        self
    }

    fn reopen(&self) -> io::Result<Arc<dyn Device>> {
        self.inner.reopen()
    }

    fn stats(&self) -> IoStats {
        self.inner.stats()
    }
}

impl Locks for Quirky {
    fn try_lock(&self, range: Range<u64>, kind: LockKind) -> io::Result<bool> {
        self.step(|| self.inner.locks().try_lock(range, kind), |&is_taken| is_taken)
    }

    fn unlock(&self, range: Range<u64>) -> io::Result<()> {
        let pause = self.before_unlock.lock().unwrap().take();
        if let Some(pause) = pause {
            pause();
        }
        self.step(|| self.inner.locks().unlock(range), |()| true)
    }

    fn conflict(&self, range: Range<u64>, kind: LockKind) -> io::Result<Option<Range<u64>>> {
        let found = self.inner.locks().conflict(range.clone(), kind)?;
        Ok(found.map(|found| if self.has_smb_locks { range } else { found }))
    }

    fn are_exact(&self) -> bool {
        !self.has_smb_locks
    }
}
