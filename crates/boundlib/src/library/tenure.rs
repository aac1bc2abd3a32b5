//! One handle's time with the lease: waiting for it, catching up, and handing it over.
//!
//! 1. A handle takes the lease for a transaction and keeps it afterwards, so a lone writer pays nothing.
//! 2. It takes and hands over the lease only with the turn, and hands it over only when all its commits are
//!    durable or it is poisoned. So the store is never between states as the lease moves.
//! 3. All that the next holder needs is on the disk. It trusts nothing that it knew before.
//! 4. A log is added to only under a voucher. Without one its last frame may be in a cache alone, after a
//!    failed flush, or the file may be a copy whose original goes on with other commits of the same numbers.

use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::checkpoint::Store;
use super::committer::LogUse;
use super::recover::{self, Found};
use super::turn::{REST_MAX, TIMEOUT_MIN};
use super::unused;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::state::{Snapshot, State};
use crate::store::root::{Root, Roots, unknown_features};
use crate::store::{Holder, Lease, Stall, locks};
use crate::sync::lock;

/// How long a busy holder keeps others waiting. A hand-over takes 2 to 3 ms, most of it for a flush, reads past the
/// cache and replay, so this keeps it to about a twentieth of the time.
const TERM: Duration = Duration::from_millis(50);

/// How often the next in line replays the holder's commits. Its reads slow the holder's writes.
const CATCH_UP_PERIOD: Duration = Duration::from_millis(12);

/// How often a holder looks for waiters, and a waiter that isn't next looks at the queue.
const TICK: Duration = Duration::from_millis(2);

/// While someone waits, a holder that starts nothing for this long is idle. It is about one small commit.
const IDLE: Duration = Duration::from_micros(250);

/// How often the next in line tries for the lease, at first and when the holder's term should be ending.
const EAGER_POLL: Duration = Duration::from_micros(200);

/// Each look wakes a thread, which slows the holder's commits. So looks grow rarer: this many in the time so far.
const LOOKS: u32 = 8;

/// An idle holder that nobody asks lets go after this long. The first release doesn't ask, and a process that
/// is then stopped can't answer.
const LINGER: Duration = Duration::from_secs(1);

/// A waiter that leaves the lease free for this long loses its place.
const ABSENCE_MAX: Duration = Duration::from_millis(100);

/// What a writer's threads and its keeper share.
#[derive(Default)]
pub(super) struct Tenure {
    /// Changed only with the turn and the store.
    is_held: AtomicBool,
    /// Whether another handle was waiting at the last look.
    is_wanted: AtomicBool,
    /// Rises as transactions begin and end.
    activity: AtomicU64,
    is_closed: AtomicBool,
    /// The thread that hands the lease over when no other is there to do it.
    keeper: Mutex<Option<JoinHandle<()>>>,
}

impl Tenure {
    #[inline]
    pub fn is_held(&self) -> bool {
        self.is_held.load(Acquire)
    }

    #[inline]
    pub fn stir(&self) {
        self.activity.fetch_add(1, Relaxed);
    }
}

/// Takes the lease in its turn. `while_next` runs now and then once no one else is ahead.
pub(super) fn wait_for_lease(
    lease: &Lease,
    library: &str,
    timeout: Option<Duration>,
    mut while_next: impl FnMut(),
) -> Result<()> {
    if !lease.is_wanted()? && lease.try_take()? {
        return Ok(());
    }
    let (ticket, began) = (lease.queue()?, Instant::now());
    let (mut seen_held, mut next_since, mut prepared) = (began, None, began);
    loop {
        let is_next = ticket.is_first()?;
        if is_next && lease.try_take()? {
            return Ok(());
        }
        if is_next || lease.is_held_elsewhere()? {
            seen_held = Instant::now();
        } else if seen_held.elapsed() >= ABSENCE_MAX {
            ticket.pass_others();
            continue;
        }
        interrupt::check()?;
        let is_over = match timeout {
            Some(timeout) => began.elapsed() >= timeout.max(TIMEOUT_MIN),
            // That transaction may be waiting for this very thread.
            None => lease.is_stalled()? && lease.holder()?.is_some_and(|holder| holder.is_this_process()),
        };
        if is_over {
            match lease.holder()? {
                None if lease.try_take()? => return Ok(()),
                holder => return Err(locked(library, holder, began.elapsed())),
            }
        }
        if is_next && prepared.elapsed() >= CATCH_UP_PERIOD {
            while_next();
            prepared = Instant::now();
        }
        thread::sleep(match is_next.then(|| next_since.get_or_insert_with(Instant::now).elapsed()) {
            Some(waited) if (TERM - 2 * TICK..2 * TERM).contains(&waited) => EAGER_POLL,
            Some(waited) => (waited / LOOKS).clamp(EAGER_POLL, TICK),
            None => (began.elapsed() / LOOKS).clamp(TICK, 2 * TICK),
        });
    }
}

fn locked(library: &str, holder: Option<Holder>, waited: Duration) -> Error {
    let holder = holder.map_or("other writers".into(), |holder| holder.to_string());
    Error::Locked(format!(
        "{library} was still being written after {waited:.1?}, by {holder}. Wait for its transaction to end, or \
         raise the timeout."
    ))
}

impl Store {
    /// Moves on to what other handles have committed.
    fn adopt(&mut self, found: Found) {
        let Found { state, effects } = found;
        if !Arc::ptr_eq(&state.root, &self.head.state().root) {
            (self.root, self.freed, self.freed_blocks, self.fresh_bytes) =
                (Root::clone(&state.root), Vec::new(), 0, 0);
            self.pins.retain(|pin| pin.is_held());
            self.pins.extend(state.pin.iter().map(|pin| pin.watch()));
        }
        self.defer_free(effects.freed);
        self.fresh_bytes += effects.fresh_bytes;
        self.numbering.follow(self.head.commit_number(), &state);
        self.head = Snapshot::new(state);
        self.committer.publish(&self.head, LogUse::Closed);
    }

    /// Follows other writers as a reader does, and says whether there was a newer commit.
    fn follow(&mut self) -> Result<bool> {
        // A failed flush may have lost what a bulk write of this handle has stored.
        let flush = || self.committer.or_poison(self.pager.flush());
        let state = self.head.state();
        let found = recover::newest_with(&self.pager, &state.origin, Some(state), &flush)?;
        Ok(found.map(|found| self.adopt(found)).is_some())
    }

    /// Catches up, now that this handle has the lease.
    fn take_over(&mut self, lease: &Lease) -> Result<()> {
        let pager = self.pager.clone();
        pager.device().resume_writing();
        // What a dead writer left in a cache must be durable before anything is built on it.
        self.committer.or_poison(pager.flush())?;
        let Roots { newest, lagging_block, .. } = Roots::read_past_cache(&pager)?;
        if newest.write_features != 0 {
            return Err(unknown_features(pager.name(), "write to", newest.write_features));
        }
        recover::check_size(&pager, &newest)?;
        let found = recover::under_lease(self.head.state(), &newest)?;
        // With both roots whole again, the next checkpoint may put either at risk.
        if let Some(block) = lagging_block {
            self.committer.or_poison(newest.store(&pager, block))?;
        }
        // Readers learn from this lock what is durable, so it comes after the flush and before any commit.
        locks::hold_unflushed(&pager, found.state.commit)?;
        let is_vouched = lease.is_vouched(found.state.commit)?;
        self.adopt(found);
        self.committer.publish(&self.head, if is_vouched { LogUse::Open } else { LogUse::Closed });

        let space_root = self.space_root.take();
        if space_root.as_ref() != Some(&newest) || !lock(&self.space).matches(&newest, pager.size_blocks()?) {
            *lock(&self.space) = unused::space(pager, &newest)?;
        }
        (self.root, self.held_since) = (newest, Instant::now());
        self.find_bulk_writes(lease)
    }

    /// Leaves the store as the next holder will find it, and returns the commit to vouch for.
    fn hand_over(&mut self) -> Option<u64> {
        debug_assert!(
            self.committer.check().is_err() || self.committer.is_durable(self.head.commit_number())
        );
        let position = self.committer.close_log();
        if let Some(log_position) = position {
            self.head = Snapshot::new(State { log_position, ..self.head.state().clone() });
        }
        self.space_root = Some(self.root.clone());
        position.map(|_| self.head.commit_number())
    }
}

impl Writer {
    /// Has the lease when it returns, after letting others go first if they are due. The caller has the turn.
    #[inline]
    pub(super) fn hold_lease(&self) -> Result<()> {
        self.tenure.stir();
        if self.tenure.is_held() && !self.tenure.is_wanted.load(Relaxed) {
            Ok(())
        } else {
            self.renew_lease()
        }
    }

    #[cold]
    fn renew_lease(&self) -> Result<()> {
        let (commit, held_since) = self.with(|store| Ok((store.head.commit_number(), store.held_since)))?;
        let Some(lease) = &self.lease else { return Ok(()) };
        self.committer.check()?;
        if self.tenure.is_held() {
            if held_since.elapsed() < TERM || self.is_in_upkeep() {
                return Ok(());
            }
            self.committer.wait(commit)?;
            self.inspect(|store| self.give_up_lease(store));
        }
        // Replaying the holder's commits meanwhile leaves few for the time when nobody is writing.
        wait_for_lease(lease, self.name(), self.turn.timeout(), || drop(self.follow()))?;
        self.start_tenure(lease)
    }

    /// Takes the lease if nobody has it or wants it, and says whether this handle has it. The caller has the turn.
    pub(super) fn try_lease(&self) -> Result<bool> {
        match &self.lease {
            Some(lease) if !self.tenure.is_held() && !lease.is_wanted()? && lease.try_take()? => {
                self.start_tenure(lease).map(|()| true)
            }
            _ => Ok(self.tenure.is_held()),
        }
    }

    fn start_tenure(&self, lease: &Lease) -> Result<()> {
        let taken =
            self.with(|store| store.take_over(lease).map(|()| self.tenure.is_held.store(true, Release)));
        taken.inspect_err(|_| self.release_locks(lease, None))?;
        self.tenure.stir();
        self.tenure.is_wanted.store(false, Relaxed);
        lock(&self.tenure.keeper).iter().for_each(|keeper| keeper.thread().unpark());
        Ok(())
    }

    /// The caller has the turn.
    pub(super) fn give_up_lease(&self, store: &mut Store) {
        if let Some(lease) = self.lease.as_ref().filter(|_| self.tenure.is_held()) {
            let vouched = store.hand_over();
            self.tenure.is_held.store(false, Release);
            self.release_locks(lease, vouched);
        }
    }

    fn release_locks(&self, lease: &Lease, vouched: Option<u64>) {
        self.pager.device().pause_writing();
        lease.give_up(vouched);
    }

    /// Moves to the newest durable commit, and says whether there was a newer one.
    pub(super) fn follow(&self) -> Result<bool> {
        if self.tenure.is_held() {
            return Ok(false);
        }
        // A poisoned handle has commits in memory that the disk may not, so it stays where it is.
        self.with(|store| match self.tenure.is_held() || self.committer.check().is_err() {
            true => Ok(false),
            false => store.follow(),
        })
    }

    /// Starts the keeper or, for a library that no other handle can reach, the tenure that never ends.
    pub(super) fn start_keeper(self: &Arc<Self>) -> Result<()> {
        if self.lease.is_none() {
            self.tenure.is_held.store(true, Release);
            return Ok(());
        }
        let writer = self.clone();
        let keeper = thread::Builder::new().name("boundlib lease".into()).spawn(move || writer.keep_lease());
        let keeper = keeper
            .map_err(|source| Error::io(format!("can't start a thread for {}", self.name()), source))?;
        *lock(&self.tenure.keeper) = Some(keeper);
        Ok(())
    }

    pub(super) fn stop_keeper(&self) {
        self.tenure.is_closed.store(true, Release);
        let keeper = lock(&self.tenure.keeper).take();
        if let Some(keeper) = keeper {
            keeper.thread().unpark();
            let _ = keeper.join();
        }
    }

    /// The keeper's life. It makes no I/O, so what reaches the disk never depends on its timing.
    fn keep_lease(&self) {
        let (Some(lease), tenure) = (&self.lease, &self.tenure) else { return };
        let (mut last, mut since, mut stall) = ((0, 0), Instant::now(), Stall::Moving);
        let mut wanted_since = None;
        while !tenure.is_closed.load(Acquire) {
            if !tenure.is_held() {
                wanted_since = None;
                thread::park();
                continue;
            }
            let now = (tenure.activity.load(Relaxed), self.turn.phase());
            if now != last {
                (last, since) = (now, Instant::now());
            }
            let (is_wanted, quiet) = (lease.is_wanted().unwrap_or(false), since.elapsed());
            tenure.is_wanted.store(is_wanted, Relaxed);
            // Once a poisoned handle lets go, readers may see the commit that failed. So it waits to be asked.
            let is_due =
                if is_wanted { quiet >= IDLE } else { quiet >= LINGER && self.committer.check().is_ok() };
            if is_due && !self.is_in_upkeep() && self.turn.try_take() {
                self.inspect(|store| {
                    let is_settled = self.committer.is_durable(store.head.commit_number())
                        || self.committer.check().is_err();
                    if is_settled && !self.is_in_upkeep() {
                        self.give_up_lease(store);
                    }
                });
                self.turn.give();
            }
            let found =
                if self.turn.is_resting() && quiet >= REST_MAX { Stall::Stalled } else { Stall::Moving };
            if found != std::mem::replace(&mut stall, found) {
                lease.show_stalled(stall);
            }
            wanted_since = is_wanted.then(|| wanted_since.unwrap_or_else(Instant::now));
            thread::park_timeout(match wanted_since.filter(|_| quiet < TERM) {
                Some(wanted_since) => (wanted_since.elapsed() / LOOKS).clamp(IDLE, TICK),
                None => TICK,
            });
        }
    }
}
