//! A handle on a simulated disk: its transfers, faults and timing.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::image::{Block, Change};
use super::{Event, Fault, Operation, SimDisk, SimVolumes, State};
use crate::disk::counters::VolumeCounters;
use crate::disk::volume::{Resident, Volume};
use crate::queue::{Completion, Direction, Queue, Request};
use crate::{BLOCK_BYTES, Extent, IoStats, Locks, MemoryLocks, invalid_input, lock};

impl Fault {
    fn error(self) -> Option<io::Error> {
        match self {
            Self::Io => Some(io::Error::from_raw_os_error(libc::EIO)),
            Self::NoSpace => Some(io::Error::from_raw_os_error(libc::ENOSPC)),
            Self::Short | Self::Ignore => None,
        }
    }
}

impl State {
    /// Counts an operation, and returns the fault that it meets.
    fn begin(&mut self, operation: Operation) -> Option<Fault> {
        let number = self.counts[operation as usize];
        self.counts[operation as usize] += 1;
        let fault =
            self.faults.iter().find(|(kind, when, _)| *kind == operation && when.contains(&number))?.2;
        self.faults_fired += 1;
        Some(fault)
    }

    /// When a transfer that starts now will end, on a throttled disk.
    fn schedule(&mut self, size_bytes: usize) -> Option<Instant> {
        let throttle = self.throttle?;
        let now = Instant::now();
        let busy = Duration::from_secs_f64(size_bytes as f64 / throttle.bytes_per_second.max(1) as f64);
        let end = self.busy_until.map_or(now, |until| until.max(now)) + busy;
        self.busy_until = Some(end);
        Some(end + throttle.latency)
    }

    fn change(&mut self, change: Change) {
        self.visible.apply(&change);
        self.unflushed.push(change);
    }

    fn read(&mut self, request: &Request) -> io::Result<usize> {
        let fault = self.begin(Operation::Read);
        let start = request.offset / BLOCK_BYTES as u64;
        let blocks = match fault {
            Some(Fault::Short) => shortened(request)?,
            _ => fault.and_then(Fault::error).map_or(Ok(request.blocks()), Err)?,
        };
        let mut blocks = start..(start + blocks).min(self.visible.size_blocks).max(start);
        let moved = (blocks.end - start) as usize * BLOCK_BYTES;
        request.fill(|span| {
            for (target, block) in span.chunks_exact_mut(BLOCK_BYTES).zip(&mut blocks) {
                target.copy_from_slice(self.visible.get(block));
            }
        });
        Ok(moved)
    }

    /// Makes some blocks durable, and so the growth that holds them.
    fn persist(&mut self, blocks: &[(u64, Block)]) {
        let (Some((first, _)), Some((last, _))) = (blocks.first(), blocks.last()) else { return };
        let is_resize = |change: &mut Change| matches!(change, Change::Resize(_));
        let may_be_cut = |change: &Change| matches!(change, Change::Resize(size) if size <= last);
        if *last >= self.durable.size_blocks || self.unflushed.iter().any(may_be_cut) {
            self.unflushed.extract_if(.., is_resize).for_each(|resize| self.durable.apply(&resize));
        }
        blocks.iter().for_each(|(block, bytes)| self.durable.put(*block, bytes.clone()));
        self.unflushed.retain_mut(|change| match change {
            Change::Write(older) => {
                older.retain(|(block, _)| !(first..=last).contains(&block));
                !older.is_empty()
            }
            Change::Resize(_) => true,
        });
    }
}

fn shortened(request: &Request) -> io::Result<u64> {
    Some(request.blocks() / 2)
        .filter(|half| *half > 0)
        .ok_or_else(|| io::Error::from_raw_os_error(libc::EINTR))
}

fn sleep_until(moment: Option<Instant>) {
    if let Some(moment) = moment {
        std::thread::sleep(moment.saturating_duration_since(Instant::now()));
    }
}

pub(crate) struct SimVolume {
    disk: SimDisk,
    neighbours: SimVolumes,
    path: PathBuf,
    writable: bool,
    locks: MemoryLocks,
    counters: VolumeCounters,
}

impl SimVolume {
    pub fn new(disk: &SimDisk, neighbours: &SimVolumes, path: PathBuf, writable: bool) -> Self {
        Self {
            disk: disk.clone(),
            neighbours: neighbours.clone(),
            path,
            writable,
            locks: disk.locks.handle(),
            counters: VolumeCounters::default(),
        }
    }

    fn announce(&self, event: Event) {
        let hook = self.disk.state().hook.clone();
        if let Some(hook) = hook {
            hook(&self.disk, event);
        }
    }

    fn check_writable(&self) -> io::Result<()> {
        if self.writable { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EBADF)) }
    }

    fn write(&self, request: &Request) -> io::Result<usize> {
        self.check_writable()?;
        let mut state = self.disk.state();
        let start = request.offset / BLOCK_BYTES as u64;
        if start + request.blocks() > state.visible.size_blocks {
            return Err(invalid_input(format!(
                "a write at block {start} passes the end of the simulated disk"
            )));
        }
        let fault = state.begin(Operation::Write);
        let count = match fault {
            None => request.blocks(),
            Some(Fault::Ignore) => return Ok(request.len()),
            Some(Fault::Short) => shortened(request)?,
            Some(Fault::Io | Fault::NoSpace) => request.blocks() / 2,
        };
        let contents = request.contents().flat_map(|span| span.as_chunks::<BLOCK_BYTES>().0);
        let blocks: Vec<_> = (start..start + count).zip(contents.map(|bytes| Arc::new(*bytes))).collect();
        let durable = (request.direction == Direction::DurableWrite).then(|| blocks.clone());
        state.change(Change::Write(blocks));
        drop(state);
        self.announce(Event::Write(Extent { start, blocks: count }));
        fault.and_then(Fault::error).map_or(Ok(()), Err)?;

        if let Some(blocks) = durable {
            let mut state = self.disk.state();
            match state.begin(Operation::Flush) {
                Some(Fault::Ignore) => {}
                fault => match fault.and_then(Fault::error) {
                    Some(error) => return Err(error),
                    None => state.persist(&blocks),
                },
            }
        }
        Ok(count as usize * BLOCK_BYTES)
    }

    fn flush_now(&self) -> io::Result<()> {
        self.announce(Event::Flush);
        let state = &mut *self.disk.state();
        let fault = state.begin(Operation::Flush);
        if let Some(error) = fault.and_then(Fault::error) {
            // Like Linux, forget that the pages were dirty: another flush will not write them.
            let is_write = |change: &mut Change| matches!(change, Change::Write(_));
            let writes: Vec<_> = state.unflushed.extract_if(.., is_write).collect();
            state.durable.apply_some(&writes, &mut fastrand::Rng::with_seed(state.counts.iter().sum()));
            return Err(error);
        }
        if fault != Some(Fault::Ignore) {
            state.unflushed.drain(..).for_each(|change| state.durable.apply(&change));
        }
        Ok(())
    }

    fn perform(&self, request: &Request) -> io::Result<usize> {
        match request.direction {
            Direction::Read => self.disk.state().read(request),
            _ => self.write(request),
        }
    }
}

impl Volume for SimVolume {
    fn queue(volumes: &[Arc<Self>]) -> Box<dyn Queue + '_> {
        Box::new(TimedQueue { volumes, submitted: Vec::new(), pending: BTreeMap::new(), calls: 0 })
    }

    fn transfer(&self, request: &Request) -> io::Result<usize> {
        let end = self.disk.state().schedule(request.len());
        let outcome = self.perform(request);
        sleep_until(end);
        outcome
    }

    fn read_resident(&self, request: &Request) -> Resident {
        let mut state = self.disk.state();
        // Faults are met on the blocking path, where an error is believed.
        let hit = state.cached
            && state.faults.is_empty()
            && state.read(request).is_ok_and(|moved| moved == request.len());
        if hit { Resident::Read } else { Resident::Absent }
    }

    fn is_cached(&self, _extent: Extent) -> bool {
        self.disk.state().cached
    }

    fn has_direct(&self) -> bool {
        true
    }

    fn give_up_direct(&self, _error: &io::Error) {}

    fn evict(&self, _extent: Extent) {}

    fn flush(&self) -> io::Result<()> {
        let end = self.disk.state().schedule(0);
        sleep_until(end);
        self.flush_now()
    }

    fn flush_all(volumes: &[Arc<Self>]) -> Option<(usize, io::Error)> {
        // The waits overlap, as real ones do. The flushes take effect in order, so that a seed repeats.
        sleep_until(volumes.iter().filter_map(|volume| volume.disk.state().schedule(0)).max());
        volumes.iter().enumerate().find_map(|(index, volume)| Some((index, volume.flush_now().err()?)))
    }

    fn size_blocks(&self) -> io::Result<u64> {
        Ok(self.disk.size_blocks())
    }

    fn resize(&self, blocks: u64) -> io::Result<()> {
        self.check_writable()?;
        let mut state = self.disk.state();
        if blocks == state.visible.size_blocks {
            return Ok(());
        }
        state.begin(Operation::Resize).and_then(Fault::error).map_or(Ok(()), Err)?;
        if blocks > state.visible.size_blocks
            && state.capacity_blocks.is_some_and(|capacity| blocks > capacity)
        {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        state.change(Change::Resize(blocks));
        drop(state);
        self.announce(Event::Resize(blocks));
        Ok(())
    }

    fn locks(&self) -> &dyn Locks {
        &self.locks
    }

    fn reopen(&self) -> io::Result<Self> {
        Ok(Self::new(&self.disk, &self.neighbours, self.path.clone(), false))
    }

    fn path(&self) -> &Path {
        &self.path
    }

    fn is_writable(&self) -> bool {
        self.writable
    }

    fn resolve(path: &Path) -> PathBuf {
        path.into()
    }

    fn is_directory(_path: &Path) -> bool {
        false
    }

    fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.disk.state, &other.disk.state)
    }

    fn open_other(&self, path: &Path, writable: bool) -> io::Result<Self> {
        self.neighbours.open(path, writable)
    }

    fn create_other(&self, path: &Path) -> io::Result<Self> {
        Ok(Self::new(&SimDisk::new(), &self.neighbours, path.into(), true))
    }

    fn publish(&self) -> io::Result<()> {
        let mut disks = lock(&self.neighbours.disks);
        if disks.contains_key(&self.path) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        disks.insert(self.path.clone(), self.disk.clone());
        Ok(())
    }

    fn remove(&self) {
        lock(&self.neighbours.disks).remove(&self.path);
    }

    fn counters(&self) -> &VolumeCounters {
        &self.counters
    }

    fn describe(&self, stats: &mut IoStats) {
        stats.backend = "simulated".into();
    }
}

/// Holds each completion back until its disk would have finished it.
struct TimedQueue<'a> {
    volumes: &'a [Arc<SimVolume>],
    /// Timed before any is copied: a real device does not wait for this thread to move the bytes.
    submitted: Vec<(Option<Instant>, usize, Request)>,
    pending: BTreeMap<(Option<Instant>, usize), io::Result<usize>>,
    calls: u64,
}

impl Queue for TimedQueue<'_> {
    fn push(&mut self, slot: usize, request: &Request) {
        let end = self.volumes[request.volume].disk.state().schedule(request.len());
        self.submitted.push((end, slot, request.clone()));
    }

    fn reap(&mut self, wanted: usize, completions: &mut Vec<Completion>) -> io::Result<()> {
        self.calls += 1;
        for (end, slot, request) in self.submitted.drain(..) {
            self.pending.insert((end, slot), self.volumes[request.volume].perform(&request));
        }
        sleep_until(self.pending.keys().take(wanted).next_back().and_then(|(end, _)| *end));
        let now = Some(Instant::now());
        while let Some(first) = self.pending.first_entry().filter(|first| first.key().0 <= now) {
            completions.push((first.key().1, first.remove()));
        }
        Ok(())
    }

    fn system_calls(&self) -> u64 {
        self.calls
    }
}
