//! A disk in memory that loses power, fails and rots on demand, the same way for the same seed.
//!
//! Its handles run the same code as files do, down to single transfers: merging, splitting, the
//! window and the retries.
//!
//! ```
//! use boundlib_io::sim::SimDisk;
//!
//! let disk = SimDisk::new();
//! let device = disk.handle();
//! device.resize(1)?;
//! device.flush()?;
//! device.write(&[(0, &[7; 4096])])?;
//! assert_eq!(disk.to_bytes(), [7; 4096]);
//! assert_eq!(disk.crash_losing_all().to_bytes(), [0; 4096]);
//! # std::io::Result::Ok(())
//! ```

mod image;
mod set;
mod volume;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use self::image::{Change, Image};
pub use self::set::SimVolumes;
use self::volume::SimVolume;
use crate::disk::Disk;
use crate::{BLOCK_BYTES, Device, Extent, IoOptions, LockTable, lock};

/// A kind of operation. Reads and writes are counted as requests, after merging and splitting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// One transfer from the disk.
    Read,
    /// One transfer to it.
    Write,
    /// A flush, or the second half of a durable write.
    Flush,
    /// Growth or shrinking.
    Resize,
}

/// How an operation goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `EIO`. A failed write may have changed some of its blocks. After a failed flush, the writes
    /// that it covered stay visible, but some may never become durable.
    Io,
    /// `ENOSPC`, with the same effects.
    NoSpace,
    /// A transfer moves half of its blocks, or is interrupted. Other operations are unharmed.
    Short,
    /// A write or flush reports success and does nothing. Other operations are unharmed.
    Ignore,
}

/// A moment at which the power may be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A write has been made, and is not yet durable, even if it is a durable write.
    Write(Extent),
    /// A flush has been asked for, and has not yet taken effect.
    Flush,
    /// The size has changed to this many blocks.
    Resize(u64),
}

/// A limit on speed in real time. Requests share the bandwidth, and their latencies overlap.
#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    /// The time that each transfer takes before it moves anything.
    pub latency: Duration,
    /// The disk's bandwidth.
    pub bytes_per_second: u64,
}

type Hook = Arc<dyn Fn(&SimDisk, Event) + Send + Sync>;

#[derive(Default)]
struct State {
    /// What reads see.
    visible: Image,
    /// What any crash keeps.
    durable: Image,
    unflushed: Vec<Change>,
    counts: [u64; 4],
    faults: Vec<(Operation, std::ops::Range<u64>, Fault)>,
    faults_fired: u64,
    capacity_blocks: Option<u64>,
    cached: bool,
    throttle: Option<Throttle>,
    busy_until: Option<Instant>,
    hook: Option<Hook>,
}

/// One simulated file. Clones are the same disk.
#[derive(Clone, Default)]
pub struct SimDisk {
    state: Arc<Mutex<State>>,
    locks: LockTable,
}

impl SimDisk {
    /// An empty disk with no limit on its size.
    pub fn new() -> Self {
        Self::default()
    }

    /// A disk that durably holds the whole blocks of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let blocks = bytes.as_chunks::<BLOCK_BYTES>().0;
        let mut image = Image::default();
        image.resize(blocks.len() as u64);
        (0..).zip(blocks).for_each(|(block, bytes)| image.put(block, Arc::new(*bytes)));
        Self::holding(image)
    }

    fn holding(image: Image) -> Self {
        let state = State { visible: image.clone(), durable: image, ..State::default() };
        Self { state: Arc::new(Mutex::new(state)), locks: LockTable::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// A writable handle, as another process would have, with locks of its own.
    pub fn handle(&self) -> Arc<dyn Device> {
        self.handle_with(&IoOptions::default())
    }

    /// A new handle, with locks of its own, that uses these options.
    pub fn handle_with(&self, options: &IoOptions) -> Arc<dyn Device> {
        let options = IoOptions {
            queue_depth: options.queue_depth.clamp(1, crate::QUEUE_DEPTH_MAX),
            ..options.clone()
        };
        Arc::new(Disk::new(SimVolume::new(self, &SimVolumes::default(), SimVolumes::path(0), true), &options))
    }

    /// A new disk as a power cut might leave this one, which carries on unharmed. Each unflushed
    /// write is kept, dropped, torn between sectors or reordered, and each resize is kept or lost.
    pub fn crash(&self, seed: u64) -> Self {
        let state = self.state();
        let mut image = state.durable.clone();
        image.apply_some(&state.unflushed, &mut fastrand::Rng::with_seed(seed));
        Self::holding(image)
    }

    /// A new disk with only what is durable.
    pub fn crash_losing_all(&self) -> Self {
        Self::holding(self.state().durable.clone())
    }

    /// A new disk as the death of every process would leave this one: the unflushed writes are
    /// visible, and a later crash may still lose them.
    pub fn duplicate(&self) -> Self {
        let state = self.state();
        let copy = Self::holding(state.durable.clone());
        copy.state().visible = state.visible.clone();
        copy.state().unflushed = state.unflushed.clone();
        copy
    }

    /// Calls `hook` at each write, flush and resize, on the thread that made it. It may call `crash`.
    pub fn set_hook(&self, hook: impl Fn(&SimDisk, Event) + Send + Sync + 'static) {
        self.state().hook = Some(Arc::new(hook));
    }

    /// Stops calling the hook.
    pub fn clear_hook(&self) {
        let hook = self.state().hook.take();
        drop(hook);
    }

    /// How many operations of a kind have been tried.
    pub fn count(&self, operation: Operation) -> u64 {
        self.state().counts[operation as usize]
    }

    /// Makes the `nth` operation of a kind from now go wrong. Zero is the next.
    pub fn inject(&self, operation: Operation, nth: u64, fault: Fault) {
        let at = self.count(operation).saturating_add(nth);
        self.state().faults.push((operation, at..at.saturating_add(1), fault));
    }

    /// Makes the `nth` operation of a kind from now go wrong, and every later one.
    pub fn inject_from(&self, operation: Operation, nth: u64, fault: Fault) {
        let at = self.count(operation).saturating_add(nth);
        self.state().faults.push((operation, at..u64::MAX, fault));
    }

    /// Forgets the faults that were injected and have not struck yet.
    pub fn clear_faults(&self) {
        self.state().faults.clear();
    }

    /// How many operations have met an injected fault.
    pub fn faults_fired(&self) -> u64 {
        self.state().faults_fired
    }

    /// Makes growth past `blocks` fail with `ENOSPC`.
    pub fn set_capacity(&self, blocks: Option<u64>) {
        self.state().capacity_blocks = blocks;
    }

    /// Slows the disk down, in real time, or with `None` lets it run at the speed of memory.
    pub fn set_throttle(&self, throttle: Option<Throttle>) {
        self.state().throttle = throttle;
    }

    /// Whether the blocks pass for being in the kernel's cache. At first they don't.
    pub fn set_cached(&self, cached: bool) {
        self.state().cached = cached;
    }

    /// Rot: inverts the bits of `mask` in one byte, visibly and durably.
    pub fn flip(&self, offset: u64, mask: u8) {
        let block = offset / BLOCK_BYTES as u64;
        let state = &mut *self.state();
        for image in [&mut state.visible, &mut state.durable] {
            let mut bytes = *image.get(block);
            bytes[offset as usize % BLOCK_BYTES] ^= mask;
            image.put(block, Arc::new(bytes));
        }
    }

    /// Cuts the disk to `blocks`, visibly and durably.
    pub fn truncate(&self, blocks: u64) {
        let state = &mut *self.state();
        state.visible.resize(blocks.min(state.visible.size_blocks));
        state.durable = state.visible.clone();
        state.unflushed.clear();
    }

    /// Its size now, whether or not that is durable.
    pub fn size_blocks(&self) -> u64 {
        self.state().visible.size_blocks
    }

    /// How many writes and resizes a crash could lose.
    pub fn unflushed(&self) -> usize {
        self.state().unflushed.len()
    }

    /// Everything that reads would see.
    pub fn to_bytes(&self) -> Vec<u8> {
        let state = self.state();
        (0..state.visible.size_blocks).map(|block| &state.visible.get(block)[..]).collect::<Vec<_>>().concat()
    }
}
