//! CPU meters. Whatever runs at once in a process, each CPU second is charged to one record at most.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::{Cpu, CpuScope, Kind, Record};

fn clock_nanos(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn seconds(nanos: u64) -> f64 {
    (nanos / 1000) as f64 / 1e6
}

thread_local! {
    static ATTACHED: Cell<bool> = const { Cell::new(false) };
    static PAYER: RefCell<Option<Arc<Record>>> = const { RefCell::new(None) };
}

/// The record that the calling thread works for.
pub(crate) fn payer() -> Option<Arc<Record>> {
    PAYER.try_with(|payer| payer.borrow().clone()).ok().flatten()
}

/// Adds up the CPU time of the threads that do one piece of work, in a process that does several.
#[derive(Clone, Debug)]
pub struct ThreadMeter {
    nanos: Arc<AtomicU64>,
    process_start_nanos: u64,
    payer: Option<Arc<Record>>,
}

impl Default for ThreadMeter {
    fn default() -> ThreadMeter {
        ThreadMeter::new()
    }
}

impl ThreadMeter {
    /// A meter to which no thread is attached yet.
    pub fn new() -> ThreadMeter {
        ThreadMeter {
            nanos: Arc::default(),
            process_start_nanos: clock_nanos(ClockId::ProcessCPUTime),
            payer: None,
        }
    }

    /// The same for the work of `record`, whose user and job then pay for any record that an attached thread starts.
    pub fn for_record(record: &Record) -> ThreadMeter {
        ThreadMeter { payer: Some(Arc::new(record.clone())), ..ThreadMeter::new() }
    }

    /// Charges the calling thread's CPU time to this meter until the guard is dropped. On a thread that
    /// is being charged already, it does nothing.
    #[must_use = "the thread is charged only while the guard lives"]
    pub fn attach(&self) -> Attached {
        let start_nanos = (!ATTACHED.replace(true)).then(|| clock_nanos(ClockId::ThreadCPUTime));
        if start_nanos.is_some() {
            PAYER.set(self.payer.clone());
        }
        Attached { nanos: Arc::clone(&self.nanos), start_nanos, on_one_thread: PhantomData }
    }

    /// The time of the guards dropped so far.
    pub fn cpu(&self) -> Cpu {
        let process_nanos = clock_nanos(ClockId::ProcessCPUTime).saturating_sub(self.process_start_nanos);
        Cpu {
            seconds: seconds(self.nanos.load(Ordering::Relaxed)),
            process_seconds: seconds(process_nanos),
            scope: CpuScope::Threads,
        }
    }
}

/// A thread's tie to a [`ThreadMeter`].
#[derive(Debug)]
pub struct Attached {
    nanos: Arc<AtomicU64>,
    start_nanos: Option<u64>,
    on_one_thread: PhantomData<*const ()>,
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let Some(start_nanos) = self.start_nanos {
            let used = clock_nanos(ClockId::ThreadCPUTime).saturating_sub(start_nanos);
            self.nanos.fetch_add(used, Ordering::Relaxed);
            ATTACHED.set(false);
            PAYER.set(None);
        }
    }
}

/// The process's CPU time, dealt out equally among its running transfers, or among its open libraries
/// while there is no transfer.
struct Ledger {
    pid: u32,
    settled_nanos: u64,
    /// For libraries, then transfers: how many are open, and what one open from the start would have had.
    open: [u64; 2],
    share_nanos: [u64; 2],
}

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger::EMPTY);

impl Ledger {
    const EMPTY: Ledger = Ledger { pid: 0, settled_nanos: 0, open: [0; 2], share_nanos: [0; 2] };

    /// The ledger, brought up to now. The wait is bounded because a fork can leave it locked for good.
    fn settled() -> Option<MutexGuard<'static, Ledger>> {
        let mut ledger = (0..500).find_map(|_| match LEDGER.try_lock() {
            Ok(ledger) => Some(ledger),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(Duration::from_micros(100));
                None
            }
        })?;
        if ledger.pid != std::process::id() {
            *ledger = Ledger { pid: std::process::id(), ..Ledger::EMPTY };
        }
        let now_nanos = clock_nanos(ClockId::ProcessCPUTime);
        if let Some(rank) = ledger.open.iter().rposition(|&open| open > 0) {
            ledger.share_nanos[rank] += now_nanos.saturating_sub(ledger.settled_nanos) / ledger.open[rank];
        }
        ledger.settled_nanos = now_nanos;
        Some(ledger)
    }
}

/// Measures the whole process's CPU time, and one record's share of it.
#[derive(Debug)]
pub struct ProcessMeter {
    pid: u32,
    start_nanos: u64,
    rank: usize,
    /// None for a meter that takes no share.
    start_share_nanos: Option<u64>,
}

impl ProcessMeter {
    /// A meter started on a thread that a [`ThreadMeter`] is charging takes no share: the time is that
    /// meter's.
    pub fn start(kind: Kind) -> ProcessMeter {
        let rank = usize::from(kind == Kind::Transfer);
        let start_nanos = clock_nanos(ClockId::ProcessCPUTime);
        let start_share_nanos = (!ATTACHED.get()).then(Ledger::settled).flatten().map(|mut ledger| {
            ledger.open[rank] += 1;
            ledger.share_nanos[rank]
        });
        ProcessMeter { pid: std::process::id(), start_nanos, rank, start_share_nanos }
    }

    /// Stops the meter, and gives the time charged to it.
    pub fn finish(mut self) -> Cpu {
        let share_nanos = self.leave().unwrap_or(0);
        let process_nanos = clock_nanos(ClockId::ProcessCPUTime).saturating_sub(self.start_nanos);
        Cpu {
            seconds: seconds(share_nanos),
            process_seconds: seconds(process_nanos),
            scope: CpuScope::Process,
        }
    }

    fn leave(&mut self) -> Option<u64> {
        let start_share_nanos = self.start_share_nanos.take().filter(|_| self.pid == std::process::id())?;
        let mut ledger = Ledger::settled()?;
        ledger.open[self.rank] = ledger.open[self.rank].saturating_sub(1);
        Some(ledger.share_nanos[self.rank].saturating_sub(start_share_nanos))
    }
}

impl Drop for ProcessMeter {
    fn drop(&mut self) {
        self.leave();
    }
}
