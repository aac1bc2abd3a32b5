//! The device under a WORK library: memory up to a budget, and nameless files past it.
//!
//! 1. A block that was written stays readable until it is discarded or written again, whatever fails later.
//!    Other blocks read as zeros. Nobody reads a block while it is being written or discarded.
//! 2. The map is locked, and a frame is locked for writing, only under a `ForkHold`. A forked child thus
//!    inherits a whole map and readable frames, as they were at the fork, and it needs no other lock.
//! 3. Only the process that made the device changes it or its files.

mod background;
mod bits;
mod budget;
mod children;
mod files;
mod map;
mod stats;
mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use self::background::Background;
use self::bits::in_bytes;
use self::budget::{Budget, Gauge};
use self::files::{Files, is_in_memory};
use self::map::Source;
pub use self::stats::SpillStats;
use self::store::Store;
use crate::buffer::HUGE_PAGE_BYTES;
use crate::{
    BLOCK_BYTES, Device, Extent, IoBuffer, IoOptions, IoStats, LockTable, Locks, MemoryLocks, Purpose, Sink,
    Tier, Traffic, invalid_input,
};

/// Memory is taken a huge page at a time.
const FRAME_BYTES: usize = HUGE_PAGE_BYTES;
const BLOCK: u64 = BLOCK_BYTES as u64;
/// `read_each` gathers this much at a time: a full queue of small pages, and little enough to stay cached.
const GATHER_BYTES: usize = 1 << 20;

/// How much a [`SpillDevice`] keeps in memory, and where the rest goes.
#[derive(Clone, Debug, Default)]
pub struct SpillOptions {
    /// None follows the memory that is available.
    pub memory_bytes: Option<u64>,
    /// Where the spill files go, taken in turn. If empty, the system's temporary directory.
    pub directories: Vec<PathBuf>,
    /// For the spill files. `Access::Auto` is direct.
    pub io: IoOptions,
}

/// Blocks in memory that spill to disk. Nothing is durable.
pub struct SpillDevice {
    /// None in a read-only handle.
    background: Option<Background>,
    store: Arc<Store>,
    /// This handle's way to read each spill file.
    readers: Vec<Arc<dyn Device>>,
    size_blocks: Arc<AtomicU64>,
    locks: MemoryLocks,
}

/// Where to spill, if nobody says: `/tmp` is memory on many systems, and `/var/tmp` seldom is.
pub fn spill_directory() -> PathBuf {
    let (usual, lasting) = (std::env::temp_dir(), PathBuf::from("/var/tmp"));
    let is_writable = rustix::fs::access(&lasting, rustix::fs::Access::WRITE_OK).is_ok();
    let is_chosen = std::env::var_os("TMPDIR").is_some();
    if !is_chosen && is_in_memory(&usual) && is_writable { lasting } else { usual }
}

impl SpillDevice {
    /// An empty device.
    pub fn new(options: &SpillOptions) -> io::Result<SpillDevice> {
        SpillDevice::with_gauge(options, budget::system_gauge())
    }

    fn with_gauge(options: &SpillOptions, gauge: Gauge) -> io::Result<SpillDevice> {
        let files = match &options.directories[..] {
            [] => Files::create(&[spill_directory()], &options.io)?,
            directories => Files::create(directories, &options.io)?,
        };
        let readers = files.files.iter().map(|file| Arc::clone(&file.device)).collect();
        let store = Arc::new(Store::new(files, Budget::new(options.memory_bytes, gauge)));
        let background = Some(Background::start(&store)?);
        Ok(SpillDevice {
            background,
            store,
            readers,
            size_blocks: Arc::default(),
            locks: LockTable::new().handle(),
        })
    }

    fn report(&self) -> SpillStats {
        let mut stats = self.store.meters.stats();
        stats.budget_bytes = self.store.budget.bytes();
        stats.under_pressure = self.store.budget.is_short();
        self.store.with_map(|map| {
            stats.size_bytes = map.blocks() * BLOCK;
            stats.peak_size_bytes = map.peak_blocks * BLOCK;
            stats.resident_bytes = map.frames() * FRAME_BYTES as u64;
            stats.peak_resident_bytes = map.peak_frames * FRAME_BYTES as u64;
            stats.spilled_bytes = map.blocks().saturating_sub(map.held_blocks) * BLOCK;
        });
        for file in &self.store.files.files {
            let directory = file.directory.display();
            if file.is_in_memory {
                stats.warnings.push(format!(
                    "the spill directory {directory} is itself in memory, so spilling frees none; choose one on a disk"
                ));
            }
            stats.directories.push(directory.to_string());
        }
        stats.warnings.extend(stats.costly_spill());
        stats
    }

    fn writer(&self) -> io::Result<&Background> {
        self.background.as_ref().filter(|background| background.is_in_this_process()).ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::PermissionDenied,
                "only the process that made a WORK library can change it",
            )
        })
    }

    fn blocks_of(&self, start: u64, size_bytes: usize) -> io::Result<Range<u64>> {
        if !size_bytes.is_multiple_of(BLOCK_BYTES) {
            return Err(invalid_input(format!("a buffer of {size_bytes} bytes is not whole blocks")));
        }
        let end =
            start.checked_add(size_bytes as u64 / BLOCK).filter(|&end| end <= self.size_blocks.load(Relaxed));
        Ok(start..end.ok_or(io::ErrorKind::UnexpectedEof)?)
    }

    /// Returns whether a file had to be read.
    fn gather(&self, requests: &mut [(u64, &mut [u8])], purpose: Purpose) -> io::Result<bool> {
        let meters = &self.store.meters;
        let mut from_files: Vec<Vec<(u64, &mut [u8])>> = self.readers.iter().map(|_| Vec::new()).collect();
        let mut from_frames = Vec::new();
        // For each part read from a file: the file, its place in that file's list, and its first block here.
        let mut spilled = Vec::new();
        for (start, buffer) in requests {
            let blocks = self.blocks_of(*start, buffer.len())?;
            meters.read.count(buffer.len());
            let (mut next, mut rest) = (*start, &mut **buffer);
            let found = |length: u64, source| {
                let part = rest.split_off_mut(..length as usize * BLOCK_BYTES).unwrap_or_default();
                match source {
                    Source::Frame(frame, blocks) => from_frames.push((frame, blocks, part)),
                    Source::File(run) => {
                        spilled.push((run.file, from_files[run.file].len(), next));
                        from_files[run.file].push((run.start, part));
                    }
                    Source::Nowhere => part.fill(0),
                }
                next += length;
            };
            self.store.with_map(|map| map.locate(blocks, found));
        }
        for (frame, blocks, part) in from_frames {
            part.copy_from_slice(&frame.read().unwrap_or_else(PoisonError::into_inner)[in_bytes(&blocks)]);
        }
        for (reader, list) in self.readers.iter().zip(&mut from_files).filter(|(_, list)| !list.is_empty()) {
            meters.spill_wait.during(|| meters.spill_read.time.during(|| reader.read_into(list, purpose)))?;
        }
        for &(file, place, start) in &spilled {
            let bytes = &*from_files[file][place].1;
            meters.spill_read.count(bytes.len());
            if self.writer().is_ok() {
                self.store.keep_if_hot(start, bytes);
            }
        }
        Ok(!spilled.is_empty())
    }
}

impl Device for SpillDevice {
    fn read(&self, block: u64, buffer: &mut [u8], purpose: Purpose) -> io::Result<Tier> {
        let was_spilled =
            self.store.meters.read.time.during(|| self.gather(&mut [(block, buffer)], purpose))?;
        Ok(if was_spilled { Tier::Device } else { Tier::KernelCache })
    }

    fn read_into(&self, requests: &mut [(u64, &mut [u8])], purpose: Purpose) -> io::Result<()> {
        self.store.meters.read.time.during(|| self.gather(requests, purpose)).map(drop)
    }

    fn read_each(&self, extents: &[Extent], purpose: Purpose, sink: &mut Sink<'_>) -> io::Result<()> {
        let mut first = 0;
        while first < extents.len() {
            let (mut end, mut size_bytes) = (first, 0);
            while end < extents.len() && size_bytes < GATHER_BYTES {
                size_bytes += in_bytes(&self.blocks_of(extents[end].start, extents[end].size_bytes())?).len();
                end += 1;
            }
            let mut buffer = IoBuffer::for_io(size_bytes)?;
            let mut rest = &mut buffer[..];
            let place = |extent: &Extent| Some((extent.start, rest.split_off_mut(..extent.size_bytes())?));
            let mut requests: Vec<_> = extents[first..end].iter().filter_map(place).collect();
            self.read_into(&mut requests, purpose)?;
            if (first..).zip(requests).any(|(position, (_, bytes))| sink(position, bytes).is_break()) {
                break;
            }
            first = end;
        }
        Ok(())
    }

    fn is_cached(&self, extent: Extent) -> bool {
        self.store.with_map(|map| map.is_resident(extent.start..extent.end()))
    }

    fn write(&self, requests: &[(u64, &[u8])]) -> io::Result<()> {
        let (background, written) = (self.writer()?, &self.store.meters.written);
        for &(start, bytes) in requests.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            self.blocks_of(start, bytes.len())?;
            if written.time.during(|| self.store.write(start, bytes))? {
                background.wake();
            }
            written.count(bytes.len());
        }
        Ok(())
    }

    fn write_durable(&self, block: u64, bytes: &[u8]) -> io::Result<()> {
        self.write(&[(block, bytes)])
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn size_blocks(&self) -> io::Result<u64> {
        Ok(self.size_blocks.load(Relaxed))
    }

    /// Growth takes no room, so a later write may find the spill disk full.
    fn resize(&self, blocks: u64) -> io::Result<()> {
        self.writer()?;
        let before = self.size_blocks.swap(blocks, Relaxed);
        if blocks < before {
            self.store.with_map(|map| map.forget(blocks..before));
        }
        Ok(())
    }

    fn set_written_blocks(&self, _blocks: u64) {}

    fn discard(&self, extent: Extent) {
        let end = extent.end().min(self.size_blocks.load(Relaxed));
        if self.writer().is_ok() && extent.start < end {
            self.store.with_map(|map| map.forget(extent.start..end));
        }
    }

    fn locks(&self) -> &dyn Locks {
        &self.locks
    }

    fn reopen(&self) -> io::Result<Arc<dyn Device>> {
        Ok(Arc::new(SpillDevice {
            background: None,
            store: Arc::clone(&self.store),
            readers: self.readers.iter().map(|reader| reader.reopen()).collect::<io::Result<_>>()?,
            size_blocks: Arc::clone(&self.size_blocks),
            locks: LockTable::new().handle(),
        }))
    }

    fn spill_stats(&self) -> Option<SpillStats> {
        Some(self.report())
    }

    fn stats(&self) -> IoStats {
        let meters = &self.store.meters;
        let traffic = |flow: &stats::Flow| Traffic {
            requests: flow.requests.load(Relaxed),
            blocks: flow.bytes.load(Relaxed) / BLOCK,
            system_calls: 0,
        };
        let mut stats = IoStats {
            backend: "memory".to_owned(),
            reads: traffic(&meters.read),
            first_writes: traffic(&meters.written),
            wait_seconds: meters.spill_wait.seconds(),
            ..IoStats::default()
        };
        for (reader, file) in self.readers.iter().zip(&self.store.files.files) {
            let mut spill = reader.stats();
            (stats.access, stats.queue_depth) = (spill.access, spill.queue_depth);
            stats.fallback_reason = stats.fallback_reason.or(spill.fallback_reason);
            stats.direct_fallback_reason = stats.direct_fallback_reason.or(spill.direct_fallback_reason);
            stats.system_calls += spill.system_calls;
            stats.direct_blocks += spill.direct_blocks;
            stats.errors += spill.errors;
            spill.volumes.iter_mut().for_each(|volume| volume.path = file.directory.display().to_string());
            stats.volumes.extend(spill.volumes);
        }
        stats
    }
}
