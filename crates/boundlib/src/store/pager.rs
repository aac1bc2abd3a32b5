//! Verified reads, and the pool that keeps their results.
//!
//! 1. Bytes leave this module only after matching their pointer's checksum.
//! 2. The pool is keyed by address and checksum, so a reused block can't be mistaken for its past.
//! 3. Threads that miss on one page share one read, and no lock is held while reading.

use std::any::Any;
use std::borrow::Cow;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use boundlib_io::{Access, BLOCK_BYTES, Device, Extent, IoBuffer, Purpose, SharedBytes, Tier};
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle, GuardResult};

use super::charge::{Charge, Charges};
use super::meter::{Meter, PoolStats, Tiers};
use super::{Pointer, checksum};
use crate::codec::{decompress, is_packed};
use crate::error::{Error, Result};

/// What the pool and the allocator spend on an entry.
const ENTRY_BYTES: u64 = 128;

/// A full pool takes in one in this many lists that miss it.
const LISTS_PER_ADMISSION: u64 = 8;

/// The pool is resized in steps of this share of the cache, as each resizing takes all its locks.
const POOL_STEPS: u64 = 64;

/// A pointer larger than this is checked against the file's size before memory is taken for it.
const TRUSTED_BYTES: usize = 32 << 20;

/// A structure that the pool holds in parsed form.
pub(crate) trait Parsed: Any + Send + Sync + Sized {
    fn parse(bytes: &[u8]) -> Result<Self>;
    fn memory_bytes(&self) -> usize;
    /// Whether it may come to hold a [`Charge`].
    const HOLDS_CHARGES: bool = false;
}

#[derive(Clone)]
enum Entry {
    Page(SharedBytes),
    Parsed { value: Arc<dyn Any + Send + Sync>, size_bytes: usize, holds_charges: bool },
}

impl Entry {
    fn page(pointer: &Pointer, stored: &[u8]) -> Result<Entry> {
        Ok(Entry::Page(SharedBytes::copy_of(&plain(pointer, Cow::Borrowed(stored))?)))
    }

    fn parsed<T: Parsed>(_: &Pointer, stored: &[u8]) -> Result<Entry> {
        T::parse(stored).map(Entry::of)
    }

    fn of<T: Parsed>(parsed: T) -> Entry {
        Entry::Parsed {
            size_bytes: parsed.memory_bytes(),
            value: Arc::new(parsed),
            holds_charges: T::HOLDS_CHARGES,
        }
    }

    fn into_page(self) -> Result<SharedBytes> {
        match self {
            Entry::Page(page) => Ok(page),
            Entry::Parsed { .. } => Err(wrong_kind()),
        }
    }

    fn into_parsed<T: Parsed>(self) -> Result<Arc<T>> {
        match self {
            Entry::Parsed { value, .. } => value.downcast().map_err(|_| wrong_kind()),
            Entry::Page(_) => Err(wrong_kind()),
        }
    }
}

fn wrong_kind() -> Error {
    Error::corrupt("two pointers disagree about what a block holds")
}

pub(super) fn plain<'a>(pointer: &Pointer, stored: Cow<'a, [u8]>) -> Result<Cow<'a, [u8]>> {
    // A packed page is read as it is.
    match pointer.is_compressed() && !is_packed(&stored) {
        true => decompress(&stored, pointer.plain_bytes as usize).map(Cow::Owned),
        false => Ok(stored),
    }
}

type Key = (u64, u64);
type Make = fn(&Pointer, &[u8]) -> Result<Entry>;

fn key(pointer: &Pointer) -> Key {
    (pointer.block, pointer.checksum)
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Entry> for BySize {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        ENTRY_BYTES
            + match entry {
                Entry::Page(page) => page.held_bytes() as u64,
                Entry::Parsed { size_bytes, .. } => *size_bytes as u64,
            }
    }
}

pub(crate) struct Pager {
    device: Arc<dyn Device>,
    name: Arc<str>,
    pool: Cache<Key, Entry, BySize, foldhash::fast::RandomState>,
    capacity_bytes: u64,
    /// The part of the capacity that the pool has now.
    pool_bytes: AtomicU64,
    charges: Charges,
    is_queued: bool,
    is_in_memory: bool,
    uses_kernel_cache: bool,
    bypasses: AtomicU64,
    meter: Meter,
}

/// The pointer's position in its list, and what went wrong with it.
pub(crate) type ListError = (usize, Error);

impl Pager {
    pub fn new(device: Arc<dyn Device>, name: &str, capacity_bytes: u64) -> Arc<Pager> {
        let items = (capacity_bytes / BLOCK_BYTES as u64).clamp(1, 1 << 24) as usize;
        let pool =
            Cache::with(items, capacity_bytes, BySize, Default::default(), DefaultLifecycle::default());
        let stats = device.stats();
        let (is_queued, uses_kernel_cache) =
            (stats.queue_depth != 1, stats.access != Access::Direct.to_string());
        let (bypasses, meter) = Default::default();
        Arc::new(Pager {
            is_in_memory: device.spill_stats().is_some(),
            device,
            name: name.into(),
            pool,
            capacity_bytes,
            pool_bytes: capacity_bytes.into(),
            charges: Charges::default(),
            is_queued,
            uses_kernel_cache,
            bypasses,
            meter,
        })
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    /// Whether the device may be given more than one request at a time.
    pub fn is_queued(&self) -> bool {
        self.is_queued
    }

    /// Whether the device is memory, within a budget, so that reading costs less than unpacking.
    pub fn is_in_memory(&self) -> bool {
        self.is_in_memory
    }

    pub fn is_pooled(&self, pointer: &Pointer) -> bool {
        self.pool.contains_key(&key(pointer))
    }

    /// Whether the kernel's cache, which would remember a recent read, lacks the page.
    pub fn is_unseen(&self, pointer: &Pointer) -> bool {
        self.uses_kernel_cache && !self.device.is_cached(pointer.extent())
    }

    /// Whether a list of misses may go past the pool. Some may not, so that a full pool follows its users.
    pub fn may_bypass(&self) -> bool {
        self.fit_pool();
        let pool_bytes = self.pool_bytes.load(Relaxed);
        self.pool.weight() >= pool_bytes - pool_bytes / 8
            && !self.bypasses.fetch_add(1, Relaxed).is_multiple_of(LISTS_PER_ADMISSION)
    }

    pub(super) fn count_miss(&self, pointer: &Pointer) {
        self.fit_pool();
        self.meter.miss(pointer.checksum, pointer.plain_bytes, self.capacity_bytes);
    }

    pub fn report(&self) -> (PoolStats, Tiers, Vec<String>) {
        self.meter.report(self.capacity_bytes, self.pool.weight() + self.charges.total_bytes())
    }

    pub fn rechecks(&self) -> u64 {
        self.meter.rechecks.load(Relaxed)
    }

    pub(super) fn failed(&self, verb: &str, source: io::Error) -> Error {
        if source.kind() == io::ErrorKind::UnexpectedEof {
            return Error::corrupt("the file is truncated").in_library(&self.name);
        }
        Error::io(format!("{}: can't {verb}", self.name), source)
    }

    /// Reads blocks that carry their own checksum, or that the caller will verify.
    pub fn read(&self, block: u64, buffer: &mut [u8], purpose: Purpose) -> Result<Tier> {
        self.device.read(block, buffer, purpose).map_err(|source| self.failed("read", source))
    }

    pub fn write(&self, requests: &[(u64, &[u8])]) -> Result<()> {
        self.device.write(requests).map_err(|source| self.failed("write", source))
    }

    pub fn write_durable(&self, block: u64, bytes: &[u8]) -> Result<()> {
        self.device.write_durable(block, bytes).map_err(|source| self.failed("write the log", source))
    }

    /// Overwrites `extents` with zeros.
    pub fn erase(&self, extents: impl IntoIterator<Item = Extent>) -> Result<()> {
        const STEP_BLOCKS: u64 = 256;
        let mut zeros = buffer(STEP_BLOCKS as usize * BLOCK_BYTES)?;
        zeros.fill(0);
        let requests: Vec<_> = extents
            .into_iter()
            .flat_map(|extent| {
                let starts = (extent.start..extent.end()).step_by(STEP_BLOCKS as usize);
                starts.map(move |start| Extent { start, blocks: STEP_BLOCKS.min(extent.end() - start) })
            })
            .map(|piece| (piece.start, &zeros[..piece.size_bytes()]))
            .collect();
        self.write(&requests)
    }

    pub fn flush(&self) -> Result<()> {
        self.device.flush().map_err(|source| self.failed("flush", source))
    }

    pub fn size_blocks(&self) -> Result<u64> {
        self.device.size_blocks().map_err(|source| self.failed("get the size", source))
    }

    /// Returns the new size, which a device may keep larger than asked.
    pub fn resize(&self, blocks: u64) -> Result<u64> {
        self.device.resize(blocks).map_err(|source| self.failed("resize the file", source))?;
        self.size_blocks()
    }

    /// The pointer's bytes out of the blocks read for it. Blocks are reused and processes mix cached and
    /// direct I/O, so a mismatch is read once more, past the cache, before it counts as damage.
    pub(super) fn verify<'a>(&self, pointer: &Pointer, blocks: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let length = pointer.stored_bytes as usize;
        if checksum(&blocks[..length]) == pointer.checksum {
            return Ok(Cow::Borrowed(&blocks[..length]));
        }
        self.meter.rechecks.fetch_add(1, Relaxed);
        let mut again = buffer(blocks.len())?;
        self.read(pointer.block, &mut again, Purpose::Recheck)?;
        if checksum(&again[..length]) == pointer.checksum {
            return Ok(Cow::Owned(again[..length].to_vec()));
        }
        Err(Error::corrupt(format!("block {} fails its checksum", pointer.block)).in_library(&self.name))
    }

    pub(super) fn check_size(&self, size_bytes: usize) -> Result<()> {
        if size_bytes > TRUSTED_BYTES && (size_bytes / BLOCK_BYTES) as u64 > self.size_blocks()? {
            return Err(self.failed("read", io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(())
    }

    fn load(&self, pointer: &Pointer, make: Make) -> Result<(Entry, Tier)> {
        let size_bytes = pointer.extent().size_bytes();
        self.check_size(size_bytes)?;
        let (mut small, mut large) = ([0; 2 * BLOCK_BYTES], None);
        let blocks = match small.get_mut(..size_bytes) {
            Some(blocks) => blocks,
            None => &mut large.insert(buffer(size_bytes)?)[..],
        };
        let tier = self.read(pointer.block, blocks, Purpose::Random)?;
        Ok((make(pointer, &self.verify(pointer, blocks)?)?, tier))
    }

    /// One page, plain: from the pool, else the kernel's cache, else the device.
    pub fn page(&self, pointer: &Pointer) -> Result<SharedBytes> {
        let sample = self.meter.start_single().then(Instant::now);
        if let Some(entry) = self.pool.get(&key(pointer)) {
            if let Some(start) = sample {
                self.meter.timed_hit(start.elapsed());
            }
            return entry.into_page();
        }
        let (start, mut tier) = (Instant::now(), None);
        let entry = self.pool.get_or_insert_with(&key(pointer), || {
            let (entry, found_in) = self.load(pointer, Entry::page)?;
            tier = Some(found_in);
            Ok::<_, Error>(entry)
        })?;
        match tier {
            Some(tier) => {
                self.count_miss(pointer);
                self.meter.single_miss(tier, start.elapsed());
            }
            None => self.meter.shared_read(),
        }
        entry.into_page()
    }

    pub fn parsed<T: Parsed>(&self, pointer: &Pointer) -> Result<Arc<T>> {
        match self.pool.get(&key(pointer)) {
            Some(entry) => entry.into_parsed(),
            None => self.get_or_load(pointer, Entry::parsed::<T>)?.into_parsed(),
        }
    }

    fn get_or_load(&self, pointer: &Pointer, make: Make) -> Result<Entry> {
        self.pool.get_or_insert_with(&key(pointer), || self.load(pointer, make).map(|(entry, _)| entry))
    }

    /// Gives the pool a structure just written, which is likely to be wanted next.
    pub fn remember<T: Parsed>(&self, pointer: &Pointer, parsed: T) {
        self.pool.insert(key(pointer), Entry::of(parsed));
    }

    /// Drops a structure that has been superseded. Whoever still needs it reads it again.
    pub fn forget(&self, pointer: &Pointer) {
        self.pool.remove(&key(pointer));
    }

    /// Counts memory that is held outside the pool against the cache, for as long as the guard lives.
    pub fn charge(&self, size_bytes: usize) -> Charge {
        // The pool can't weigh what its entries have come to hold, so they go when that has grown too large.
        self.charges.shed(self.capacity_bytes / 2, || {
            self.pool.retain(|_, entry| !matches!(entry, Entry::Parsed { holds_charges: true, .. }));
        });
        let charge = self.charges.add(size_bytes);
        self.fit_pool();
        charge
    }

    /// Gives the pool what the charges leave. A guard can't do so as it is dropped, which may be under the pool's lock.
    fn fit_pool(&self) {
        let room =
            self.capacity_bytes.saturating_sub(self.charges.total_bytes()).max(self.capacity_bytes / 4);
        if room.abs_diff(self.pool_bytes.load(Relaxed)) > self.capacity_bytes / POOL_STEPS {
            self.pool_bytes.store(room, Relaxed);
            self.pool.set_capacity(room);
        }
    }

    /// Many pages, plain: the pool's hits at once, and all the misses as one request list.
    pub fn pages(&self, pointers: &[Pointer]) -> Result<Vec<SharedBytes>, ListError> {
        if let [pointer] = pointers {
            return self.page(pointer).map(|page| vec![page]).map_err(|error| (0, error));
        }
        let (entries, missed) = self.list(pointers, Entry::page, true)?;
        self.meter.list_hits(pointers.len() - missed.len());
        for pointer in missed.into_iter().map(|index| &pointers[index]) {
            self.count_miss(pointer);
        }
        entries.into_iter().map(Entry::into_page).collect::<Result<_>>().map_err(|error| (0, error))
    }

    /// Many structures. A scan passes `admit` as false, so that it doesn't flush the pool.
    pub fn parsed_list<T: Parsed>(
        &self,
        pointers: &[Pointer],
        admit: bool,
    ) -> Result<Vec<Arc<T>>, ListError> {
        let (entries, _) = self.list(pointers, Entry::parsed::<T>, admit)?;
        entries.into_iter().map(Entry::into_parsed).collect::<Result<_>>().map_err(|error| (0, error))
    }

    /// The entries, and the positions of those that this call read.
    fn list(
        &self,
        pointers: &[Pointer],
        make: Make,
        admit: bool,
    ) -> Result<(Vec<Entry>, Vec<usize>), ListError> {
        let mut entries: Vec<_> = pointers.iter().map(|pointer| self.pool.get(&key(pointer))).collect();
        let (mut missed, mut guards) = (Vec::new(), Vec::new());
        for (index, entry) in entries.iter_mut().enumerate().filter(|(_, entry)| entry.is_none()) {
            let claim =
                admit.then(|| self.pool.get_value_or_guard(&key(&pointers[index]), Some(Duration::ZERO)));
            match claim {
                Some(GuardResult::Value(found)) => *entry = Some(found),
                // Another thread is reading it. Waiting now, with guards in hand, could deadlock.
                Some(GuardResult::Timeout) => {}
                Some(GuardResult::Guard(guard)) => {
                    missed.push(index);
                    guards.push(Some(guard));
                }
                None => missed.push(index),
            }
        }
        let mut arrive = |position: usize, entry: Entry| {
            if let Some(guard) = guards.get_mut(position).and_then(Option::take) {
                let _ = guard.insert(entry.clone());
            }
            entries[missed[position]] = Some(entry);
        };
        match missed[..] {
            [] => {}
            [index] => arrive(0, self.load(&pointers[index], make).map_err(|error| (index, error))?.0),
            _ => {
                let extents: Vec<_> = missed.iter().map(|&index| pointers[index].extent()).collect();
                let largest = extents.iter().map(|extent| extent.size_bytes()).max().unwrap_or(0);
                self.check_size(largest).map_err(|error| (missed[0], error))?;
                // A recheck is I/O of its own, so whatever fails here is read again below, alone.
                let read = self.device.read_each(&extents, Purpose::Random, &mut |position, blocks| {
                    let pointer = &pointers[missed[position]];
                    let stored = &blocks[..pointer.stored_bytes as usize];
                    if checksum(stored) == pointer.checksum
                        && let Ok(entry) = make(pointer, stored)
                    {
                        arrive(position, entry);
                    }
                    ControlFlow::Continue(())
                });
                match read {
                    Err(source) if source.kind() != io::ErrorKind::UnexpectedEof => {
                        return Err((missed[0], self.failed("read", source)));
                    }
                    _ => {}
                }
            }
        }
        drop(guards);
        let entries = entries.into_iter().enumerate().map(|(index, entry)| match entry {
            Some(entry) => Ok(entry),
            None => self.get_or_load(&pointers[index], make).map_err(|error| (index, error)),
        });
        Ok((entries.collect::<Result<_, _>>()?, missed))
    }
}

pub(super) fn buffer(size_bytes: usize) -> Result<IoBuffer> {
    IoBuffer::for_io(size_bytes).map_err(|source| Error::out_of_memory(size_bytes, source))
}
