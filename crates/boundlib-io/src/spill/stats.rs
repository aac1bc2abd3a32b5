//! What a spill device holds and has moved. Nothing here takes a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

/// Rates from less traffic than this say little.
const TELLING_BYTES_MIN: u64 = 64 << 20;

/// A WORK library's sizes now, and its traffic so far. Rates are over the time that any thread was at it.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SpillStats {
    /// The most that it keeps in memory.
    pub budget_bytes: u64,
    /// In memory and on disk together.
    pub size_bytes: u64,
    /// The most that it has held, in memory and on disk together.
    pub peak_size_bytes: u64,
    /// Memory taken, in steps of 2 MiB.
    pub resident_bytes: u64,
    /// The most that it has held in memory.
    pub peak_resident_bytes: u64,
    /// What is on disk only.
    pub spilled_bytes: u64,
    /// All that was written to the device.
    pub written_bytes: u64,
    /// All that was read from it.
    pub read_bytes: u64,
    /// The speed of those writes.
    pub write_bytes_per_second: f64,
    /// The speed of those reads.
    pub read_bytes_per_second: f64,
    /// What went from memory to the spill files.
    pub spill_written_bytes: u64,
    /// What came back from them.
    pub spill_read_bytes: u64,
    /// The speed of the writes to the spill files.
    pub spill_write_bytes_per_second: f64,
    /// The speed of the reads from them.
    pub spill_read_bytes_per_second: f64,
    /// Time during which a read or write was waiting for a spill file.
    pub spill_wait_seconds: f64,
    /// Whether it is keeping less than its budget, because the machine is short of memory.
    pub under_pressure: bool,
    /// What went straight to disk because the system was short of memory.
    pub pressure_bytes: u64,
    /// Where the spill files go.
    pub directories: Vec<String>,
    /// What didn't go as asked, such as a directory that could not be used.
    pub warnings: Vec<String>,
}

/// Adds up the time during which at least one thread is inside `during`.
///
/// The top 16 bits count those threads. The others hold the microseconds so far, less the time at which
/// the present stretch began.
#[derive(Default)]
pub(super) struct Stopwatch(AtomicU64);

const ONE_THREAD: u64 = 1 << 48;
const MICROS: u64 = ONE_THREAD - 1;

fn now_micros() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
}

impl Stopwatch {
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |state| {
            let state = if state < ONE_THREAD { state.wrapping_sub(now_micros()) & MICROS } else { state };
            Some(state.wrapping_add(ONE_THREAD))
        });
        let result = work();
        let _ = self.0.fetch_update(Relaxed, Relaxed, |state| {
            let state = state.wrapping_sub(ONE_THREAD);
            Some(if state < ONE_THREAD { (state + now_micros()) & MICROS } else { state })
        });
        result
    }

    pub fn seconds(&self) -> f64 {
        let state = self.0.load(Relaxed);
        (if state < ONE_THREAD { state } else { state.wrapping_add(now_micros()) & MICROS }) as f64 / 1e6
    }
}

/// Bytes moved one way, and the time that it took.
#[derive(Default)]
pub(super) struct Flow {
    pub bytes: AtomicU64,
    pub requests: AtomicU64,
    pub time: Stopwatch,
}

impl Flow {
    pub fn count(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Relaxed);
        self.requests.fetch_add(1, Relaxed);
    }

    fn rate(&self) -> f64 {
        (self.bytes.load(Relaxed) as f64 / self.time.seconds().max(1e-6)).round()
    }
}

#[derive(Default)]
pub(super) struct Meters {
    pub written: Flow,
    pub read: Flow,
    pub spill_written: Flow,
    pub spill_read: Flow,
    pub spill_wait: Stopwatch,
    pub pressure_bytes: AtomicU64,
}

impl Meters {
    pub fn stats(&self) -> SpillStats {
        SpillStats {
            written_bytes: self.written.bytes.load(Relaxed),
            read_bytes: self.read.bytes.load(Relaxed),
            write_bytes_per_second: self.written.rate(),
            read_bytes_per_second: self.read.rate(),
            spill_written_bytes: self.spill_written.bytes.load(Relaxed),
            spill_read_bytes: self.spill_read.bytes.load(Relaxed),
            spill_write_bytes_per_second: self.spill_written.rate(),
            spill_read_bytes_per_second: self.spill_read.rate(),
            spill_wait_seconds: self.spill_wait.seconds(),
            pressure_bytes: self.pressure_bytes.load(Relaxed),
            ..SpillStats::default()
        }
    }
}

impl SpillStats {
    /// A warning if the traffic took longer than all of it would have at the spill files' own rates.
    pub(super) fn costly_spill(&self) -> Option<String> {
        // Unless most of the data spills, a slow job has some other cause.
        let telling_bytes = TELLING_BYTES_MIN.max(self.written_bytes / 4 * 3);
        if self.budget_bytes == 0 || self.spill_written_bytes < telling_bytes {
            return None;
        }
        let seconds = |write_rate: f64, read_rate: f64| {
            self.written_bytes as f64 / write_rate.max(1.0) + self.read_bytes as f64 / read_rate.max(1.0)
        };
        let disk_read_rate = match self.spill_read_bytes {
            TELLING_BYTES_MIN.. => self.spill_read_bytes_per_second,
            _ => self.spill_write_bytes_per_second,
        };
        let taken = seconds(self.write_bytes_per_second, self.read_bytes_per_second);
        let on_disk = seconds(self.spill_write_bytes_per_second, disk_read_rate);
        (taken > on_disk).then(|| {
            format!(
                "spilling has cost more than plain disk would have ({taken:.2} s against {on_disk:.2} s); \
                 raise the memory budget toward the peak size, {} MiB, or set it to 0",
                self.peak_size_bytes.div_ceil(1 << 20)
            )
        })
    }
}
