//! How processes tell each other things: locks on byte numbers far past the end of the file.
//!
//! 1. The writer, which is whoever has the lease, holds the numbers of all commits that are not yet durable.
//! 2. Whoever reads a checkpoint holds a shared lock on its number: a pin.
//! 3. While the writer stores a root that makes checkpoints unreadable, it holds their pins exclusively.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use boundlib_io::{Device, LockKind, fork_generation};

use super::Pager;
use crate::error::{Error, Result};

/// Each kind of lock has a stretch of 2^60 bytes, and no file is as long as the first is far.
pub(crate) const COMMITS_MAX: u64 = 1 << 59;
const PINS: u64 = 1 << 60;
const UNFLUSHED: u64 = 2 << 60;
// The rest are the lease's.
pub(super) const WRITER: u64 = 3 << 60;
pub(super) const LEASE: u64 = WRITER + 1;
pub(super) const STALLED: u64 = WRITER + 2;
pub(super) const HOLDER: u64 = WRITER + (1 << 59);
pub(super) const TICKETS: u64 = 4 << 60;
pub(super) const VOUCHERS: u64 = 5 << 60;
pub(super) const RESERVATIONS: u64 = 6 << 60;
pub(super) const CLAIMS: u64 = 7 << 60;

pub(super) fn byte(number: u64) -> Range<u64> {
    number..number + 1
}

fn failed(pager: &Pager, source: io::Error) -> Error {
    Error::io(
        format!("{}: can't lock the file; use a file system that has byte-range locks", pager.name()),
        source,
    )
}

pub(super) fn try_lock(pager: &Pager, range: Range<u64>, kind: LockKind) -> Result<bool> {
    pager.device().locks().try_lock(range, kind).map_err(|source| failed(pager, source))
}

/// Takes a lock that no handle which keeps to the protocol can be holding.
pub(super) fn must_lock(pager: &Pager, range: Range<u64>) -> Result<()> {
    match try_lock(pager, range, LockKind::Exclusive)? {
        true => Ok(()),
        false => Err(held_by_stranger(pager)),
    }
}

pub(crate) fn held_by_stranger(pager: &Pager) -> Error {
    Error::Locked(format!("{} is locked by another program; stop it first", pager.name()))
}

/// If this fails the lock ends with the handle, and nothing else can be done.
pub(super) fn unlock(pager: &Pager, range: Range<u64>) {
    if !range.is_empty() {
        let _ = pager.device().locks().unlock(range);
    }
}

/// Where a file system has no locks there is no writer either, so reading needs none.
fn is_unsupported(error: &io::Error) -> bool {
    const ENOLCK: i32 = 37;
    error.kind() == io::ErrorKind::Unsupported || error.raw_os_error() == Some(ENOLCK)
}

pub(super) fn conflict(pager: &Pager, range: Range<u64>, kind: LockKind) -> Result<Option<Range<u64>>> {
    match pager.device().locks().conflict(range, kind) {
        Err(error) if is_unsupported(&error) => Ok(None),
        result => result.map_err(|source| failed(pager, source)),
    }
}

/// Keeps the blocks of one checkpoint from being reused.
pub(crate) struct Pin {
    device: Arc<dyn Device>,
    checkpoint: u64,
    generation: u64,
    /// Outlives the lock, since fields are dropped after `drop` has run.
    alive: Arc<()>,
}

/// Tells whether a pin's lock is still held. A writer that took that byte for its horizon any sooner would
/// have it unlocked by the pin.
pub(crate) struct PinWatch {
    pub checkpoint: u64,
    alive: Weak<()>,
}

impl PinWatch {
    pub fn is_held(&self) -> bool {
        self.alive.strong_count() > 0
    }
}

impl Pin {
    /// `None` if the writer has put the checkpoint below its horizon. A handle's locks don't count, so it
    /// must hold at most one pin for each checkpoint.
    pub fn take(pager: &Pager, checkpoint: u64) -> Result<Option<Pin>> {
        let taken = match pager.device().locks().try_lock(Pin::range(checkpoint), LockKind::Shared) {
            Err(error) if is_unsupported(&error) => true,
            result => result.map_err(|source| failed(pager, source))?,
        };
        let (device, generation) = (pager.device().clone(), fork_generation());
        Ok(taken.then(|| Pin { device, checkpoint, generation, alive: Arc::default() }))
    }

    pub fn watch(&self) -> PinWatch {
        PinWatch { checkpoint: self.checkpoint, alive: Arc::downgrade(&self.alive) }
    }

    fn range(checkpoint: u64) -> Range<u64> {
        PINS + checkpoint..PINS + checkpoint + 1
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.generation == fork_generation() {
            let _ = self.device.locks().unlock(Pin::range(self.checkpoint));
        }
    }
}

/// The lowest checkpoint in `checkpoints` that another handle has pinned.
pub(crate) fn oldest_pin(pager: &Pager, mut checkpoints: Range<u64>) -> Result<Option<u64>> {
    let mut oldest = None;
    // The kernel reports some lock in the way, not the lowest.
    while !checkpoints.is_empty() {
        let range = PINS + checkpoints.start..PINS + checkpoints.end;
        let Some(held) = conflict(pager, range, LockKind::Exclusive)? else { break };
        checkpoints.end = held.start.saturating_sub(PINS).max(checkpoints.start);
        oldest = Some(checkpoints.end);
    }
    Ok(oldest)
}

/// The oldest checkpoints before `end` that other handles have pinned.
pub(crate) fn pins_before(pager: &Pager, end: u64, count_max: usize) -> Result<Vec<u64>> {
    let mut pins: Vec<u64> = Vec::new();
    while pins.len() < count_max
        && let Some(pin) = oldest_pin(pager, pins.last().map_or(0, |last| last + 1)..end)?
    {
        pins.push(pin);
    }
    Ok(pins)
}

/// Undoes `raise_horizon`.
pub(super) fn unlock_pins(pager: &Pager, checkpoints: Range<u64>) {
    let _ = pager.device().locks().unlock(PINS + checkpoints.start..PINS + checkpoints.end);
}

/// Moves the horizon as far towards `wanted` as other handles' pins allow, and returns it.
pub(crate) fn raise_horizon(pager: &Pager, horizon: u64, mut wanted: u64) -> Result<u64> {
    while wanted > horizon {
        if try_lock(pager, PINS + horizon..PINS + wanted, LockKind::Exclusive)? {
            return Ok(wanted);
        }
        wanted = oldest_pin(pager, horizon..wanted)?.unwrap_or(wanted);
    }
    Ok(horizon)
}

/// The newest durable commit, if another handle is writing and its lock can tell. Otherwise a reader must flush
/// what it finds.
pub(crate) fn durable_commit(pager: &Pager) -> Result<Option<u64>> {
    if !pager.device().locks().are_exact() {
        return Ok(None);
    }
    let held = conflict(pager, UNFLUSHED..UNFLUSHED + COMMITS_MAX, LockKind::Shared)?;
    Ok(held.map(|held| held.start.saturating_sub(UNFLUSHED + 1)))
}

/// Tells readers that nothing after `durable` is safe to adopt.
pub(crate) fn hold_unflushed(pager: &Pager, durable: u64) -> Result<()> {
    must_lock(pager, UNFLUSHED + durable + 1..UNFLUSHED + COMMITS_MAX + 1)
}

pub(crate) fn announce_durable(pager: &Pager, commit: u64) -> Result<()> {
    pager.device().locks().unlock(UNFLUSHED..UNFLUSHED + commit + 1).map_err(|source| failed(pager, source))
}

pub(super) fn release_unflushed(pager: &Pager) {
    unlock(pager, UNFLUSHED..UNFLUSHED + COMMITS_MAX + 1);
}
