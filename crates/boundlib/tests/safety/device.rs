//! A simulated disk's handle that notes its reads, and may have a bad sector, pause before it unlocks, or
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
        self.inner.write(requests)
    }

    fn write_durable(&self, block: u64, bytes: &[u8]) -> io::Result<()> {
        self.inner.write_durable(block, bytes)
    }

    fn flush(&self) -> io::Result<()> {
        self.inner.flush()
    }

    fn size_blocks(&self) -> io::Result<u64> {
        self.inner.size_blocks()
    }

    fn resize(&self, blocks: u64) -> io::Result<()> {
        self.inner.resize(blocks)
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
        self.inner.locks().try_lock(range, kind)
    }

    fn unlock(&self, range: Range<u64>) -> io::Result<()> {
        let pause = self.before_unlock.lock().unwrap().take();
        if let Some(pause) = pause {
            pause();
        }
        self.inner.locks().unlock(range)
    }

    fn conflict(&self, range: Range<u64>, kind: LockKind) -> io::Result<Option<Range<u64>>> {
        let found = self.inner.locks().conflict(range.clone(), kind)?;
        Ok(found.map(|found| if self.has_smb_locks { range } else { found }))
    }

    fn are_exact(&self) -> bool {
        !self.has_smb_locks
    }
}
