//! The `Device` over files, real or simulated: it picks a route for each call and counts the cost.

pub(crate) mod counters;
mod gather;
mod growth;

pub(crate) mod layout;
mod set;
mod transfer;
pub(crate) mod volume;
mod window;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use arc_swap::ArcSwap;

use self::counters::{Counters, Tally, volume_stats};
use self::gather::Gather;
pub(crate) use self::gather::IN_FLIGHT_BYTES_MAX;

use self::layout::{Layout, check_extent, extent_of};
use self::set::SetState;
use self::transfer::is_aligned;
use self::volume::Volume;
use crate::queue::{Direction, Route};
use crate::{
    Access, Device, Extent, IoOptions, IoStats, Locks, Naming, Permissions, Purpose, RESERVED_BLOCKS,
    STORE_HEADER_BLOCKS, Sink, Tier, VolumeInfo, VolumeOptions, invalid_input, lock,
};

/// Under `Access::Auto`, shorter writes stay in the kernel's cache, where readers will find them.
const DIRECT_WRITE_BYTES_MIN: usize = 1 << 20;

/// A shorter run is not worth the huge folios around it.
const PRECACHED_BYTES_MIN: usize = 1 << 20;

/// A request costs about as much as moving this many more blocks.
const GAP_BLOCKS_MAX: u64 = 3;

pub(crate) struct Disk<V> {
    /// Holds the locks, and the label that counts.
    first: Arc<V>,
    layout: ArcSwap<Layout<V>>,
    set: Mutex<SetState>,
    /// Whether this handle has changed anything.
    writing: AtomicBool,
    /// Whether other handles may be changing the labels, so that this one must not.
    paused: AtomicBool,
    options: IoOptions,
    counters: Counters,
    written_blocks: AtomicU64,
}

impl<V: Volume> Disk<V> {
    /// A device on one file, whose label has not been read.
    pub fn new(volume: V, options: &IoOptions) -> Self {
        Self::with_layout(Layout::unlabelled(vec![Arc::new(volume)]), options)
    }

    /// A device striped over scratch files, with no labels.
    pub fn scratch(volumes: Vec<Arc<V>>, options: &IoOptions) -> Self {
        Self { writing: AtomicBool::new(true), ..Self::with_layout(Layout::unlabelled(volumes), options) }
    }

    fn with_layout(layout: Layout<V>, options: &IoOptions) -> Self {
        Self {
            first: layout.volumes[0].clone(),
            layout: ArcSwap::from_pointee(layout),
            set: Mutex::default(),
            writing: AtomicBool::new(false),
            paused: AtomicBool::new(false),
            options: options.clone(),
            counters: Counters::default(),
            written_blocks: AtomicU64::new(0),
        }
    }

    fn counted<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        work().inspect_err(|_| self.counters.errors.add(1))
    }

    /// Does work that moves no data, counting its time and system calls.
    fn waited<T>(&self, system_calls: u64, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let outcome = work();
        let tally = Tally { system_calls, waited: began.elapsed(), ..Tally::default() };
        self.counters.add(&tally, &self.counters.other_calls);
        outcome
    }

    /// Reads, keeping up with a writer in another process that extends the library to other volumes.
    /// A reader learns of new blocks only from a root, so the label is checked after one is read. One
    /// file is spared that: its new blocks are past its end.
    fn reading<T>(
        &self,
        lowest: u64,
        purpose: Purpose,
        mut read: impl FnMut(&Layout<V>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.counted(|| {
            if purpose == Purpose::Recheck {
                self.follow_label()?;
            }
            let layout = self.layout.load();
            let outcome = read(&layout);
            match &outcome {
                Ok(_) if lowest < STORE_HEADER_BLOCKS && layout.label.is_some() => {
                    self.follow_label().and(outcome)
                }
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.follow_label()?;
                    let newer = self.layout.load();
                    if newer.geometry == layout.geometry { outcome } else { read(&newer) }
                }
                _ => outcome,
            }
        })
    }

    fn read_route(
        &self,
        layout: &Layout<V>,
        purpose: Purpose,
        aligned: bool,
        extents: impl Iterator<Item = Extent>,
    ) -> Route {
        match (purpose, self.options.access) {
            (Purpose::Recheck, _) => {
                // Also drops the suspect copy, which would fail the next reader too.
                for extent in extents {
                    layout.runs(extent).for_each(|(volume, run)| layout.volumes[volume].evict(run));
                }
                Route::Direct
            }
            (Purpose::Latest, _) if self.first.may_be_stale() && layout.has_direct() => Route::Direct,
            (_, Access::Direct) if layout.has_direct() => Route::Direct,
            (Purpose::Once, Access::Auto) if aligned && layout.has_direct() => Route::Direct,
            (Purpose::Random | Purpose::Once | Purpose::Latest, _) => Route::Cached,
            (Purpose::Stream, Access::Auto) if aligned && layout.has_direct() => Route::Direct,
            (Purpose::Stream | Purpose::Keep, _) => Route::Sequential,
        }
    }

    /// It waits for each run in turn, which would leave all but one of several volumes idle.
    fn precache(&self, layout: &Layout<V>, extents: &[Extent]) {
        let [volume] = &layout.volumes[..] else { return };
        let is_long =
            |extent: &&Extent| extent.size_bytes().min(self.options.request_bytes) >= PRECACHED_BYTES_MIN;
        for extent in extents.iter().filter(is_long) {
            let (_, run) = layout.locate(extent.start);
            self.waited(5, || volume.precache(Extent { blocks: run.blocks.min(extent.blocks), ..run }));
        }
    }

    fn write_checked(&self, requests: &[(u64, &[u8])], direction: Direction, direct: bool) -> io::Result<()> {
        self.counted(|| {
            self.begin_writing()?;
            let layout = self.layout.load();
            for (block, bytes) in requests {
                let extent = extent_of(*block, bytes.len())?;
                if layout.label.is_some()
                    && extent.start < RESERVED_BLOCKS
                    && extent.end() > STORE_HEADER_BLOCKS
                {
                    return Err(invalid_input(format!(
                        "a write at block {block} would destroy the volume label"
                    )));
                }
            }
            let route = if direct && layout.has_direct() { Route::Direct } else { Route::Cached };
            self.write_list(&layout, requests, direction, route)
        })
    }
}

impl<V: Volume> Device for Disk<V> {
    fn read(&self, block: u64, buffer: &mut [u8], purpose: Purpose) -> io::Result<Tier> {
        let purpose =
            if matches!(purpose, Purpose::Stream | Purpose::Keep) { Purpose::Random } else { purpose };
        self.reading(block, purpose, |layout| {
            let extent = extent_of(block, buffer.len())?;
            let route = self.read_route(layout, purpose, is_aligned(buffer), std::iter::once(extent));
            if route == Route::Cached && self.options.fast_path {
                return self.read_cached(layout, block, buffer);
            }
            self.counters.device_reads.add(1);
            self.read_list(layout, &mut [(block, buffer)], route).map(|()| Tier::Device)
        })
    }

    fn read_into(&self, requests: &mut [(u64, &mut [u8])], purpose: Purpose) -> io::Result<()> {
        let lowest = requests.iter().map(|(block, _)| *block).min().unwrap_or(u64::MAX);
        self.reading(lowest, purpose, |layout| {
            let extents = requests.iter().map(|(block, buffer)| extent_of(*block, buffer.len()));
            let extents = extents.collect::<io::Result<Vec<_>>>()?;
            let aligned = requests.iter().all(|(_, buffer)| is_aligned(buffer));
            let route = self.read_route(layout, purpose, aligned, extents.iter().copied());
            if route == Route::Sequential {
                self.precache(layout, &extents);
            }
            self.read_list(layout, requests, route)
        })
    }

    fn read_each(&self, extents: &[Extent], purpose: Purpose, sink: &mut Sink<'_>) -> io::Result<()> {
        // A second attempt must not hand over an extent again.
        let mut delivered = vec![false; extents.len()];
        let mut sink = |position: usize, bytes: &[u8]| match std::mem::replace(&mut delivered[position], true)
        {
            true => std::ops::ControlFlow::Continue(()),
            false => sink(position, bytes),
        };
        let lowest = extents.iter().map(|extent| extent.start).min().unwrap_or(u64::MAX);
        self.reading(lowest, purpose, |layout| {
            for &extent in extents {
                if check_extent(extent)?.blocks == 0 {
                    return Err(invalid_input(format!("the extent at block {} is empty", extent.start)));
                }
            }
            let route = self.read_route(layout, purpose, true, extents.iter().copied());
            let pace = self.read_pace(extents.iter().flat_map(|extent| layout.runs(*extent)).take(2).count());
            let mut gather = Gather::new(layout, extents, route, self.options.request_bytes, &mut sink);
            let mut tally = Tally::default();
            let outcome = window::run(&layout.volumes, pace, &mut gather, &mut tally);
            self.counters.add(&tally, &self.counters.read_calls);
            outcome
        })
    }

    fn is_cached(&self, extent: Extent) -> bool {
        let layout = self.layout.load();
        if check_extent(extent).is_err() || self.options.access == Access::Direct && layout.has_direct() {
            return false;
        }
        let (volume, run) = layout.locate(extent.start);
        self.counters.other_calls.add(1);
        layout.volumes[volume].is_cached(Extent { blocks: run.blocks.min(extent.blocks), ..run })
    }

    fn gap_blocks_max(&self) -> u64 {
        GAP_BLOCKS_MAX.min((self.options.request_bytes / crate::BLOCK_BYTES) as u64 / 8)
    }

    fn write(&self, requests: &[(u64, &[u8])]) -> io::Result<()> {
        let size_bytes: usize = requests.iter().map(|(_, bytes)| bytes.len()).sum();
        let direct = match self.options.access {
            Access::Auto => {
                size_bytes >= DIRECT_WRITE_BYTES_MIN && requests.iter().all(|(_, bytes)| is_aligned(bytes))
            }
            access => access == Access::Direct,
        };
        self.write_checked(requests, Direction::Write, direct)
    }

    fn write_durable(&self, block: u64, bytes: &[u8]) -> io::Result<()> {
        self.counters.flushes.add(1);
        self.write_checked(&[(block, bytes)], Direction::DurableWrite, self.options.access != Access::Cached)
    }

    fn flush(&self) -> io::Result<()> {
        self.counters.flushes.add(1);
        self.counted(|| self.flush_set())
    }

    fn size_blocks(&self) -> io::Result<u64> {
        self.counted(|| {
            self.follow_label()?;
            let layout = self.layout.load();
            Ok(layout.geometry.library_blocks(&layout.sizes()?))
        })
    }

    fn resize(&self, blocks: u64) -> io::Result<()> {
        self.counted(|| self.begin_writing().and_then(|()| self.resize_set(blocks)))
    }

    fn set_written_blocks(&self, blocks: u64) {
        self.written_blocks.store(blocks, Ordering::Relaxed);
    }

    fn locks(&self) -> &dyn Locks {
        self.first.locks()
    }

    fn reopen(&self) -> io::Result<Arc<dyn Device>> {
        let layout = self.layout.load();
        let volumes =
            layout.volumes.iter().map(|volume| volume.reopen().map(Arc::new)).collect::<io::Result<_>>()?;
        let layout = Layout { volumes, geometry: layout.geometry.clone(), label: layout.label.clone() };
        Ok(Arc::new(Self::with_layout(layout, &self.options)))
    }

    fn pause_writing(&self) {
        // Waits for a thread that is mending the labels.
        let _state = lock(&self.set);
        self.paused.store(true, Ordering::Release);
        self.writing.store(false, Ordering::Release);
    }

    fn resume_writing(&self) {
        self.paused.store(false, Ordering::Release);
    }

    fn naming(&self) -> Naming {
        let layout = self.layout.load();
        let mut namings = layout.volumes.iter().map(|volume| volume.naming());
        namings.find(|naming| *naming != Naming::Kept).unwrap_or(Naming::Kept)
    }

    fn open_successor(&self) -> io::Result<Arc<dyn Device>> {
        let first = self.first.open_other(self.first.path(), false)?;
        Ok(Arc::new(Self::open(first, &self.options, &VolumeOptions::default())?))
    }

    fn stats(&self) -> IoStats {
        let layout = self.layout.load();
        let mut stats =
            self.counters.report(layout.volumes.iter().map(|volume| volume_stats(&**volume)).collect());
        stats.access = self.options.access.to_string();
        stats.queue_depth = self.options.queue_depth;
        layout.volumes.iter().rev().for_each(|volume| volume.describe(&mut stats));
        stats
    }

    fn volumes(&self) -> io::Result<Vec<VolumeInfo>> {
        self.follow_label()?;
        self.layout.load().describe()
    }

    fn permissions(&self) -> io::Result<Option<Permissions>> {
        self.first.permissions()
    }

    fn add_volume(&self, path: &Path, max_bytes: Option<u64>) -> io::Result<()> {
        self.counted(|| self.begin_writing().and_then(|()| self.add_spare(path, max_bytes)))
    }
}
