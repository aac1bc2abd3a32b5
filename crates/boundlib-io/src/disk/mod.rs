//! The `Device` over files, real or simulated: it picks a route for each call and counts the cost.

pub(crate) mod counters;
mod gather;
mod history;
mod layout;
mod transfer;
pub(crate) mod volume;
mod window;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use self::counters::{Counters, Tally, volume_stats};
use self::gather::Gather;
use self::history::{StreamHistory, fits_easily};
use self::layout::{BLOCKS_MAX, Layout, check_extent, extent_of};
use self::transfer::is_aligned;
use self::volume::Volume;
use crate::queue::{Direction, Route};
use crate::{Access, Device, Extent, IoOptions, IoStats, Locks, Purpose, Sink, Tier, invalid_input, lock};

/// Under `Access::Auto`, shorter writes stay in the kernel's cache, where readers will find them.
const DIRECT_WRITE_BYTES_MIN: usize = 1 << 20;

pub(crate) struct Disk<V> {
    layout: Layout<V>,
    options: IoOptions,
    counters: Counters,
    written_blocks: AtomicU64,
    history: Mutex<StreamHistory>,
}

impl<V: Volume> Disk<V> {
    pub fn new(volume: V, options: &IoOptions) -> Self {
        Self {
            layout: Layout { volumes: vec![Arc::new(volume)] },
            options: options.clone(),
            counters: Counters::default(),
            written_blocks: AtomicU64::new(0),
            history: Mutex::default(),
        }
    }

    fn counted<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        work().inspect_err(|_| self.counters.errors.add(1))
    }

    /// Does work that moves no data, counting its time and system calls.
    fn waited(&self, system_calls: u64, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let began = Instant::now();
        let outcome = self.counted(work);
        let tally = Tally { system_calls, waited: began.elapsed(), ..Tally::default() };
        self.counters.add(&tally, &self.counters.other_calls);
        outcome
    }

    fn read_route(&self, purpose: Purpose, aligned: bool, extents: impl Iterator<Item = Extent>) -> Route {
        let has_direct = self.layout.volumes.iter().any(|volume| volume.has_direct());
        match (purpose, self.options.access) {
            (Purpose::Recheck, _) => {
                // Also drops the suspect copy, which would fail the next reader too.
                for extent in extents {
                    let (volume, run) = self.layout.locate(extent.start);
                    self.layout.volumes[volume]
                        .evict(Extent { blocks: run.blocks.min(extent.blocks), ..run });
                }
                Route::Direct
            }
            (_, Access::Direct) if has_direct => Route::Direct,
            (Purpose::Random, _) => Route::Cached,
            (Purpose::Stream, Access::Auto) if has_direct && aligned => {
                let repeated_bytes = lock(&self.history).note(extents);
                if repeated_bytes.is_some_and(fits_easily) { Route::Sequential } else { Route::Direct }
            }
            (Purpose::Stream, _) => Route::Sequential,
        }
    }
}

impl<V: Volume> Device for Disk<V> {
    fn read(&self, block: u64, buffer: &mut [u8], purpose: Purpose) -> io::Result<Tier> {
        self.counted(|| {
            let extent = extent_of(block, buffer.len())?;
            let purpose = if purpose == Purpose::Stream { Purpose::Random } else { purpose };
            let route = self.read_route(purpose, is_aligned(buffer), std::iter::once(extent));
            if route == Route::Cached && self.options.fast_path {
                return self.read_cached(&self.layout, block, buffer);
            }
            self.counters.device_reads.add(1);
            self.read_list(&self.layout, &mut [(block, buffer)], route).map(|()| Tier::Device)
        })
    }

    fn read_into(&self, requests: &mut [(u64, &mut [u8])], purpose: Purpose) -> io::Result<()> {
        self.counted(|| {
            let extents = requests.iter().map(|(block, buffer)| extent_of(*block, buffer.len()));
            let extents = extents.collect::<io::Result<Vec<_>>>()?;
            let aligned = requests.iter().all(|(_, buffer)| is_aligned(buffer));
            let route = self.read_route(purpose, aligned, extents.into_iter());
            self.read_list(&self.layout, requests, route)
        })
    }

    fn read_each(&self, extents: &[Extent], purpose: Purpose, sink: &mut Sink<'_>) -> io::Result<()> {
        self.counted(|| {
            for &extent in extents {
                if check_extent(extent)?.blocks == 0 {
                    return Err(invalid_input(format!("the extent at block {} is empty", extent.start)));
                }
            }
            let route = self.read_route(purpose, true, extents.iter().copied());
            let is_large =
                |extent: &Extent| extent.blocks > self.layout.locate(extent.start).1.blocks.min(256);
            let pace = self.read_pace(extents.len() + usize::from(extents.first().is_some_and(is_large)));
            let mut gather = Gather::new(&self.layout, extents, route, sink);
            let mut tally = Tally::default();
            let outcome = window::run(&self.layout.volumes, pace, &mut gather, &mut tally);
            self.counters.add(&tally, &self.counters.read_calls);
            outcome
        })
    }

    fn is_cached(&self, extent: Extent) -> bool {
        let (volume, run) = self.layout.locate(extent.start);
        let volume = &self.layout.volumes[volume];
        if check_extent(extent).is_err() || self.options.access == Access::Direct && volume.has_direct() {
            return false;
        }
        self.counters.other_calls.add(1);
        volume.is_cached(Extent { blocks: run.blocks.min(extent.blocks), ..run })
    }

    fn write(&self, requests: &[(u64, &[u8])]) -> io::Result<()> {
        self.counted(|| {
            requests.iter().try_for_each(|(block, bytes)| extent_of(*block, bytes.len()).map(drop))?;
            let size_bytes: usize = requests.iter().map(|(_, bytes)| bytes.len()).sum();
            let direct = match self.options.access {
                Access::Auto => {
                    size_bytes >= DIRECT_WRITE_BYTES_MIN
                        && requests.iter().all(|(_, bytes)| is_aligned(bytes))
                }
                access => access == Access::Direct,
            };
            let direct = direct && self.layout.volumes.iter().any(|volume| volume.has_direct());
            self.write_list(
                &self.layout,
                requests,
                Direction::Write,
                if direct { Route::Direct } else { Route::Cached },
            )
        })
    }

    fn write_durable(&self, block: u64, bytes: &[u8]) -> io::Result<()> {
        self.counted(|| {
            extent_of(block, bytes.len())?;
            self.counters.flushes.add(1);
            let route = if self.options.access == Access::Cached { Route::Cached } else { Route::Direct };
            self.write_list(&self.layout, &[(block, bytes)], Direction::DurableWrite, route)
        })
    }

    fn flush(&self) -> io::Result<()> {
        self.counters.flushes.add(1);
        let volume = &self.layout.volumes[0];
        volume.counters().flushes.add(1);
        self.waited(1, || volume.flush())
    }

    fn size_blocks(&self) -> io::Result<u64> {
        self.counted(|| self.layout.volumes[0].size_blocks())
    }

    fn resize(&self, blocks: u64) -> io::Result<()> {
        self.waited(1, || match blocks {
            ..=BLOCKS_MAX => self.layout.volumes[0].resize(blocks),
            _ => Err(io::Error::from_raw_os_error(libc::EFBIG)),
        })
    }

    fn set_written_blocks(&self, blocks: u64) {
        self.written_blocks.store(blocks, Ordering::Relaxed);
    }

    fn locks(&self) -> &dyn Locks {
        self.layout.volumes[0].locks()
    }

    fn reopen(&self) -> io::Result<Arc<dyn Device>> {
        Ok(Arc::new(Self::new(self.layout.volumes[0].reopen()?, &self.options)))
    }

    fn stats(&self) -> IoStats {
        let mut stats =
            self.counters.report(self.layout.volumes.iter().map(|volume| volume_stats(&**volume)).collect());
        stats.access = self.options.access.to_string();
        stats.queue_depth = self.options.queue_depth;
        self.layout.volumes.iter().rev().for_each(|volume| volume.describe(&mut stats));
        stats
    }
}
