//! Lends callers' buffers to a window for the length of one call.
#![allow(unsafe_code)]

use std::io;
use std::time::{Duration, Instant};

use super::Disk;
use super::counters::Tally;
use super::layout::Layout;
use super::volume::{Resident, Volume};
use super::window::{self, Pace};
use crate::queue::{Direction, Request, Route, Span};
use crate::{BLOCK_BYTES, Extent, IoBuffer, Tier};

/// A blocking read that returns within this time did not wait for a device.
const MEMORY_TIME_MAX: Duration = Duration::from_micros(15);

pub(crate) fn is_aligned(buffer: &[u8]) -> bool {
    buffer.as_ptr().addr().is_multiple_of(BLOCK_BYTES)
}

impl<V: Volume> Disk<V> {
    fn pace(&self, requests: &[Request]) -> Pace {
        match requests {
            // A cached write is only a copy, which a queue would hand to another thread.
            [first, ..] if first.direction == Direction::Write && first.route != Route::Direct => {
                Pace::Inline
            }
            [first, ..] if first.direction == Direction::DurableWrite => Pace::Inline,
            [only] if only.direction == Direction::Write => Pace::Inline,
            _ => self.read_pace(requests.len()),
        }
    }

    pub(super) fn read_pace(&self, requests: usize) -> Pace {
        let depth = self.options.queue_depth as usize;
        let spin = self.options.spin.filter(|_| requests == 1).unwrap_or_default();
        if self.options.fast_path && spin.is_zero() && (requests <= 1 || depth == 1) {
            return Pace::Inline;
        }
        Pace::Queued { depth, spin }
    }

    fn run(&self, layout: &Layout<V>, mut requests: Vec<Request>, tally: &mut Tally) -> io::Result<()> {
        let size_bytes = self.options.request_bytes;
        if requests.iter().any(|request| request.len() > size_bytes) {
            requests = requests.into_iter().flat_map(|request| request.pieces(size_bytes)).collect();
        }
        window::run(&layout.volumes, self.pace(&requests), &mut requests.into_iter(), tally)
    }

    /// Moves blocks of one volume, by their place on it. Labels are small and seldom used, so they go
    /// one at a time through the kernel's cache.
    fn transfer_volume(&self, volume: &V, block: u64, span: Span, direction: Direction) -> io::Result<()> {
        let mut request = Request::new(0, block * BLOCK_BYTES as u64, direction, Route::Cached, span);
        volume.counters().count(&request);
        let calls = if direction == Direction::Read {
            &self.counters.read_calls
        } else {
            &self.counters.overwrite_calls
        };
        let mut stalls = 0;
        while request.len() > 0 {
            self.counters.add(&Tally { system_calls: 1, submissions: 1, ..Tally::default() }, calls);
            match volume.transfer(&request) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(moved) => request.advance(moved),
                Err(error) if error.kind() == io::ErrorKind::Interrupted && stalls < window::STALLS_MAX => {
                    stalls += 1
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn read_volume(&self, volume: &V, block: u64, buffer: &mut [u8]) -> io::Result<()> {
        if volume.may_be_stale() {
            volume.evict(Extent { start: block, blocks: (buffer.len() / BLOCK_BYTES) as u64 });
        }
        // SAFETY: the buffer is borrowed until the transfer has ended.
        self.transfer_volume(
            volume,
            block,
            unsafe { Span::new(buffer.as_mut_ptr(), buffer.len()) },
            Direction::Read,
        )
    }

    pub(super) fn write_volume(&self, volume: &V, block: u64, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: the bytes are borrowed until the transfer has ended, and a write only reads them.
        let span = unsafe { Span::new(bytes.as_ptr().cast_mut(), bytes.len()) };
        self.transfer_volume(volume, block, span, Direction::Write)
            .map_err(|error| self.layout.load().name_in(volume, error))
    }

    /// The tiered read through the kernel's cache.
    pub(super) fn read_cached(&self, layout: &Layout<V>, block: u64, buffer: &mut [u8]) -> io::Result<Tier> {
        // SAFETY: the buffer is borrowed for this call, and no request outlives it.
        let span = unsafe { Span::new(buffer.as_mut_ptr(), buffer.len()) };
        let mut parts = layout.split(block, span, Direction::Read, Route::Cached);
        let (missed, resident) = loop {
            let Some(part) = parts.next() else { return Ok(Tier::KernelCache) };
            let volume = &layout.volumes[part.volume];
            match volume.read_resident(&part) {
                Resident::Read => {
                    volume.counters().count(&part);
                    self.counters.kernel_cache_hits.add(1);
                }
                resident => break (part, resident),
            }
        };
        let began = Instant::now();
        let mut tally =
            Tally { system_calls: u64::from(matches!(resident, Resident::Absent)), ..Tally::default() };
        let outcome = self.run(layout, std::iter::once(missed).chain(parts).collect(), &mut tally);
        if outcome.is_ok() && matches!(resident, Resident::Unknown) && began.elapsed() < MEMORY_TIME_MAX {
            self.counters.kernel_cache_hits.add(1);
            return Ok(Tier::KernelCache);
        }
        self.counters.add(&tally, &self.counters.read_calls);
        self.counters.device_reads.add(1);
        outcome.map(|()| Tier::Device)
    }

    pub(super) fn read_list(
        &self,
        layout: &Layout<V>,
        list: &mut [(u64, &mut [u8])],
        route: Route,
    ) -> io::Result<()> {
        let mut copies = Vec::new();
        let mut transfers = Vec::with_capacity(list.len());
        for (position, (block, buffer)) in list.iter_mut().enumerate() {
            let mut start = buffer.as_mut_ptr();
            if route == Route::Direct && !is_aligned(buffer) {
                let mut copy = IoBuffer::for_io(buffer.len())?;
                start = copy.as_mut_ptr();
                copies.push((position, copy));
            }
            // SAFETY: the buffer or its copy is left alone until the window has closed.
            transfers.push((*block, unsafe { Span::new(start, buffer.len()) }));
        }
        let mut tally = Tally::default();
        let outcome = self.run(layout, layout.plan(transfers, Direction::Read, route), &mut tally);
        self.counters.add(&tally, &self.counters.read_calls);
        outcome?;
        for (position, copy) in copies {
            list[position].1.copy_from_slice(&copy);
        }
        Ok(())
    }

    pub(super) fn write_list(
        &self,
        layout: &Layout<V>,
        list: &[(u64, &[u8])],
        direction: Direction,
        route: Route,
    ) -> io::Result<()> {
        let written = self.written_blocks.load(std::sync::atomic::Ordering::Relaxed);
        let (mut blocks, mut first_blocks) = (0, 0);
        let mut copies = Vec::new();
        let mut transfers = Vec::with_capacity(list.len());
        for &(block, bytes) in list {
            let mut start = bytes.as_ptr();
            if route == Route::Direct && !is_aligned(bytes) {
                let mut copy = IoBuffer::for_io(bytes.len())?;
                copy.copy_from_slice(bytes);
                start = copy.as_ptr();
                copies.push(copy);
            }
            let end = block + (bytes.len() / BLOCK_BYTES) as u64;
            blocks += end - block;
            first_blocks += end.saturating_sub(written.max(block));
            // SAFETY: the bytes or their copy outlive the window, and a write only reads them.
            transfers.push((block, unsafe { Span::new(start.cast_mut(), bytes.len()) }));
        }
        let mut tally = Tally::default();
        let outcome = self.run(layout, layout.plan(transfers, direction, route), &mut tally);

        // A list of both kinds shares out its requests and system calls by blocks.
        let first_share = |count: u64| (count * first_blocks + blocks / 2) / blocks.max(1);
        let first_calls = first_share(tally.system_calls);
        tally.system_calls -= first_calls;
        self.counters.first_write_calls.add(first_calls);
        self.counters.first_write_requests.add(first_share(tally.requests));
        self.counters.first_write_blocks.add(if outcome.is_ok() { first_blocks } else { 0 });
        self.counters.add(&tally, &self.counters.overwrite_calls);
        outcome
    }
}
