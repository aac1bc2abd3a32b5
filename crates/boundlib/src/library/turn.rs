//! Whose turn it is to write, among the threads that share a handle.
//!
//! 1. Whoever has the turn may give it up from any thread.
//! 2. A running thread may take a free turn ahead of sleeping ones, which keeps small commits fast. Once in
//!    each `FAIR_PERIOD` the turn goes straight to the longest sleeper, so that none starves.
//! 3. No thread waits for itself.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::interrupt;
use crate::sync::{lock, thread_number};

/// A small change gives up the turn within this time, even after waiting for a core, and sleeping for it costs more.
const SPIN: Duration = Duration::from_micros(500);

/// Waking a sleeper leaves the turn unused for some tens of microseconds: a few percent of this.
const FAIR_PERIOD: Duration = Duration::from_millis(1);

/// Even with a timeout of zero, a small commit or an idle writer is waited for.
pub(super) const TIMEOUT_MIN: Duration = Duration::from_millis(100);

/// With no timeout given, how long a transaction of this process may make no change while another thread
/// waits for it. It may well be waiting for that thread.
pub(super) const REST_MAX: Duration = Duration::from_secs(10);

const NOBODY: u64 = 0;
/// Stands for a holder that is tied to no thread.
const UNKNOWN: u64 = u64::MAX;

struct Queue {
    sleepers: VecDeque<(u64, Thread)>,
    handed_at: Instant,
}

pub(super) struct Turn {
    name: String,
    timeout: Option<Duration>,
    /// The number of the thread that took it.
    holder: AtomicU64,
    /// Rises whenever a transaction goes back to its caller or gets to work again. Odd in between.
    phase: AtomicU64,
    queue: Mutex<Queue>,
}

/// One thread's wait for others of this process.
pub(super) struct Wait<'a> {
    turn: &'a Turn,
    timeout: Option<Duration>,
    began: Instant,
    /// The turn's phase, and when it was first seen.
    phase: (u64, Instant),
}

impl Wait<'_> {
    /// Fails once the wait has been too long, or is interrupted.
    pub fn check(&mut self) -> Result<()> {
        interrupt::check()?;
        let phase = self.turn.phase.load(Relaxed);
        if phase != self.phase.0 {
            self.phase = (phase, Instant::now());
        }
        let is_over = match self.timeout {
            Some(timeout) => self.began.elapsed() >= timeout.max(TIMEOUT_MIN),
            None => self.turn.is_resting() && self.phase.1.elapsed() >= REST_MAX,
        };
        if !is_over {
            return Ok(());
        }
        Err(Error::Locked(format!(
            "{} was still being changed by another thread after {:.1?}. If that thread's transaction is waiting \
             for this one, make the change through it, as in `with lib.transaction() as tx`. If not, raise the timeout.",
            self.turn.name,
            self.began.elapsed()
        )))
    }
}

impl Turn {
    pub fn new(name: &str, timeout: Option<Duration>) -> Turn {
        let queue = Mutex::new(Queue { sleepers: VecDeque::new(), handed_at: Instant::now() });
        Turn { name: name.to_owned(), timeout, holder: NOBODY.into(), phase: 0.into(), queue }
    }

    pub fn is_mine(&self) -> bool {
        self.holder.load(Acquire) == thread_number()
    }

    pub fn try_take(&self) -> bool {
        self.holder.compare_exchange(NOBODY, thread_number(), AcqRel, Acquire).is_ok()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    pub fn take(&self) -> Result<()> {
        self.take_within(self.timeout)
    }

    /// For a thread that the holder may be waiting for, even in the middle of a change.
    pub fn take_briefly(&self) -> Result<()> {
        self.take_within(self.timeout.or(Some(REST_MAX)))
    }

    fn take_within(&self, timeout: Option<Duration>) -> Result<()> {
        if self.try_take() {
            return Ok(());
        }
        if self.is_mine() {
            return Err(self.is_held_here());
        }
        let mut wait = Wait { timeout, ..self.wait() };
        while wait.began.elapsed() < SPIN {
            thread::yield_now();
            if self.try_take() {
                return Ok(());
            }
        }
        let this = thread_number();
        // Listed before the next try, so that a holder that leaves after it wakes someone.
        lock(&self.queue).sleepers.push_back((this, thread::current()));
        let mut outcome = Ok(());
        while !(self.try_take() || self.is_mine()) {
            outcome = wait.check();
            if outcome.is_err() {
                break;
            }
            thread::park_timeout(interrupt::POLL);
        }
        lock(&self.queue).sleepers.retain(|(sleeper, _)| *sleeper != this);
        // The turn, or the wake-up that offers it, may have come as this thread gave up.
        if outcome.is_err() && (self.is_mine() || self.try_take()) {
            self.give();
        }
        outcome
    }

    pub fn give(&self) {
        self.work();
        let mut queue = lock(&self.queue);
        let Some((number, sleeper)) = queue.sleepers.front().cloned() else {
            return self.holder.store(NOBODY, Release);
        };
        let is_due = queue.handed_at.elapsed() >= FAIR_PERIOD;
        if is_due {
            queue.handed_at = Instant::now();
            queue.sleepers.pop_front();
        }
        self.holder.store(if is_due { number } else { NOBODY }, Release);
        drop(queue);
        sleeper.unpark();
    }

    /// The holder is now some other thread, so the one that took the turn may wait for it.
    pub fn disown(&self) {
        self.holder.store(UNKNOWN, Release);
    }

    /// The holder's transaction has gone back to its caller.
    pub fn rest(&self) {
        self.phase.store((self.phase.load(Relaxed) + 1) | 1, Relaxed);
    }

    pub fn work(&self) {
        self.phase.store(self.phase.load(Relaxed).next_multiple_of(2), Relaxed);
    }

    pub fn phase(&self) -> u64 {
        self.phase.load(Relaxed)
    }

    pub fn is_resting(&self) -> bool {
        self.phase.load(Relaxed) % 2 == 1
    }

    pub fn wait(&self) -> Wait<'_> {
        let now = Instant::now();
        Wait { turn: self, timeout: self.timeout, began: now, phase: (self.phase.load(Relaxed), now) }
    }

    fn is_held_here(&self) -> Error {
        if self.is_resting() { self.has_other_transaction() } else { self.is_being_written() }
    }

    pub fn has_other_transaction(&self) -> Error {
        Error::Locked(format!(
            "{} has a transaction open in another task or generator of this thread, which can't end while this \
             change waits. Make the change through it, as in `with lib.transaction() as tx`, or after it has ended.",
            self.name
        ))
    }

    pub fn is_being_written(&self) -> Error {
        Error::Invalid(format!(
            "{} can't be changed by the source of a write to it. Make the change before or after.",
            self.name
        ))
    }
}
