//! The right to write, which handles pass among themselves through locks. docs/commits.md has the protocol.
//!
//! 1. One handle at a time holds `LEASE`, and only it commits, frees or reserves blocks.
//! 2. Any handle that may be writing, under the lease or in reserved blocks, holds `WRITER` shared. Format 1's
//!    first release takes that byte exclusively, so it never writes beside them.
//! 3. A waiter holds a ticket: the byte of the time at which it came. The lowest goes first.
//! 4. A handle vouches for a commit only if it is durable, and in a log that may be added to.
//! 5. Blocks are reserved and members claimed only under the lease, so the next holder finds them all.
//!
//! Every lock dies with its process, so nothing here is ever stale.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use boundlib_io::{Extent, LockKind};

use super::holder::{self, Holder};
use super::locks::{self, CLAIMS, LEASE, RESERVATIONS, STALLED, TICKETS, VOUCHERS, WRITER, byte};
use super::pointer::BLOCKS_MAX;
use super::{Pager, checksum, now_micros};
use crate::error::Result;
use crate::sync::lock;

/// Tickets and claims each have this many bytes: microseconds for 18,000 years, or the hash of a name.
const NUMBERS: u64 = 1 << 59;

/// A waiter that let its turn pass, as a stopped process does, is passed over for this long.
const PASS_OVER: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Held {
    has_lease: bool,
    /// This handle's writes into reserved blocks.
    bulk_writes: usize,
    vouched: Option<u64>,
    /// Tickets below this one don't count, and since when.
    passed_over: Option<(u64, Instant)>,
}

pub(crate) struct Lease {
    pager: Arc<Pager>,
    name: Holder,
    held: Mutex<Held>,
}

/// A place in the queue, which dropping gives up.
pub(crate) struct Ticket<'a> {
    lease: &'a Lease,
    number: u64,
}

impl Ticket<'_> {
    pub fn is_first(&self) -> Result<bool> {
        self.lease.has_waiter(self.number).map(|has_waiter| !has_waiter)
    }

    /// Stops counting the tickets before this one, for a while.
    pub fn pass_others(&self) {
        lock(&self.lease.held).passed_over = Some((self.number, Instant::now()));
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        locks::unlock(&self.lease.pager, byte(TICKETS + self.number));
    }
}

fn claim_of(member: &str) -> Range<u64> {
    byte(CLAIMS + checksum(member.as_bytes()) % NUMBERS)
}

fn reservation_of(extent: Extent) -> Range<u64> {
    RESERVATIONS + extent.start..RESERVATIONS + extent.end()
}

impl Lease {
    pub fn new(pager: Arc<Pager>) -> Lease {
        Lease { pager, name: Holder::this_process(), held: Mutex::default() }
    }

    fn is_locked(&self, range: Range<u64>) -> Result<bool> {
        Ok(locks::conflict(&self.pager, range, LockKind::Exclusive)?.is_some())
    }

    /// Takes the lease if it is free, whoever waits.
    pub fn try_take(&self) -> Result<bool> {
        let (pager, mut held) = (&*self.pager, lock(&self.held));
        debug_assert!(!held.has_lease);
        if !locks::try_lock(pager, byte(LEASE), LockKind::Exclusive)? {
            return Ok(false);
        }
        let is_shared = locks::try_lock(pager, byte(WRITER), LockKind::Shared);
        held.has_lease = matches!(is_shared, Ok(true));
        match held.has_lease {
            true => holder::publish(pager, &self.name),
            false => locks::unlock(pager, byte(LEASE)),
        }
        is_shared
    }

    /// Lets the next writer in, with a voucher for `commit` if there is one.
    pub fn give_up(&self, commit: Option<u64>) {
        let (pager, mut held) = (&*self.pager, lock(&self.held));
        if held.vouched != commit {
            held.vouched.into_iter().for_each(|old| locks::unlock(pager, byte(VOUCHERS + old)));
            let vouch = |&commit: &u64| {
                matches!(locks::try_lock(pager, byte(VOUCHERS + commit), LockKind::Shared), Ok(true))
            };
            held.vouched = commit.filter(vouch);
        }
        holder::withdraw(pager);
        // The next holder takes these at once, so they go before the lease does.
        locks::release_unflushed(pager);
        locks::unlock(pager, byte(STALLED));
        held.has_lease = false;
        if held.bulk_writes == 0 {
            locks::unlock(pager, byte(WRITER));
        }
        locks::unlock(pager, byte(LEASE));
    }

    /// Whether a live handle that held the lease at `commit` left it in order.
    pub fn is_vouched(&self, commit: u64) -> Result<bool> {
        Ok(lock(&self.held).vouched == Some(commit) || self.is_locked(byte(VOUCHERS + commit))?)
    }

    pub fn queue(&self) -> Result<Ticket<'_>> {
        let number = now_micros() % NUMBERS;
        // Shared, so two that come in one microsecond are both first.
        locks::try_lock(&self.pager, byte(TICKETS + number), LockKind::Shared)?;
        Ok(Ticket { lease: self, number })
    }

    fn has_waiter(&self, below: u64) -> Result<bool> {
        let passed_over = lock(&self.held).passed_over.filter(|(_, since)| since.elapsed() < PASS_OVER);
        let first = passed_over.map_or(0, |(first, _)| first);
        Ok(first < below && self.is_locked(TICKETS + first..TICKETS + below)?)
    }

    /// Whether another handle waits for the lease.
    pub fn is_wanted(&self) -> Result<bool> {
        self.has_waiter(NUMBERS)
    }

    pub fn is_held_elsewhere(&self) -> Result<bool> {
        self.is_locked(byte(LEASE))
    }

    /// The other handle that is in the way, if any.
    pub fn holder(&self) -> Result<Option<Holder>> {
        holder::of(&self.pager)
    }

    /// Tells waiters whether the holder's transaction has long been doing nothing.
    pub fn show_stalled(&self, stall: Stall) {
        let held = lock(&self.held);
        match stall {
            Stall::Stalled if held.has_lease => {
                drop(locks::try_lock(&self.pager, byte(STALLED), LockKind::Shared))
            }
            _ => locks::unlock(&self.pager, byte(STALLED)),
        }
    }

    pub fn is_stalled(&self) -> Result<bool> {
        self.is_locked(byte(STALLED))
    }

    /// Keeps other handles off `members` until `end_bulk_write`.
    pub fn begin_bulk_write(&self, members: &[String]) -> Result<()> {
        let mut held = lock(&self.held);
        debug_assert!(held.has_lease);
        held.bulk_writes += 1;
        members.iter().try_for_each(|member| locks::must_lock(&self.pager, claim_of(member)))
    }

    /// Keeps other handles off `extent`, which is free on the disk, until `end_bulk_write`.
    pub fn reserve(&self, extent: Extent) -> Result<()> {
        debug_assert!(lock(&self.held).has_lease);
        locks::must_lock(&self.pager, reservation_of(extent))
    }

    pub fn end_bulk_write(&self, members: &[String], reserved: &[Extent]) {
        let mut held = lock(&self.held);
        reserved.iter().for_each(|&extent| locks::unlock(&self.pager, reservation_of(extent)));
        members.iter().for_each(|member| locks::unlock(&self.pager, claim_of(member)));
        held.bulk_writes -= 1;
        if held.bulk_writes == 0 && !held.has_lease {
            locks::unlock(&self.pager, byte(WRITER));
        }
    }

    /// For the holder: whether another handle is in a bulk write.
    pub fn has_bulk_writers(&self) -> Result<bool> {
        self.is_locked(byte(WRITER))
    }

    /// Whether another handle's bulk write has claimed the member.
    pub fn is_claimed(&self, member: &str) -> Result<bool> {
        self.is_locked(claim_of(member))
    }

    /// The blocks that other handles have reserved.
    pub fn reservations(&self) -> Result<Vec<Extent>> {
        let mut found = Vec::new();
        let mut unsearched = Vec::from_iter(std::iter::once(RESERVATIONS..RESERVATIONS + BLOCKS_MAX));
        // The kernel reports some lock in the way, not the lowest.
        while let Some(range) = unsearched.pop() {
            let Some(held) = locks::conflict(&self.pager, range.clone(), LockKind::Exclusive)? else {
                continue;
            };
            let (start, end) = (held.start.max(range.start), held.end.min(range.end));
            found.push(Extent { start: start - RESERVATIONS, blocks: end - start });
            unsearched
                .extend([range.start..start, end..range.end].into_iter().filter(|rest| !rest.is_empty()));
        }
        Ok(found)
    }
}

/// Whether the holder's transaction is getting anywhere.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stall {
    Moving,
    Stalled,
}
