//! How much memory may be used now.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::free_memory_bytes;

/// Memory is short when tasks have stalled on it for this percentage of the last ten seconds.
const STALLED_PERCENT_MAX: f64 = 10.0;
/// Or when less is available than an eighth of what was at first, kept within these bounds.
const RESERVE_BYTES: (u64, u64) = (64 << 20, 1 << 30);

/// The state of the system's memory.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub available_bytes: u64,
    pub stalled_percent: f64,
}

pub(super) type Gauge = Box<dyn Fn() -> Reading + Send + Sync>;

pub(super) fn system_gauge() -> Gauge {
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = membership.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
    let paths = ["/proc/pressure/memory".to_owned(), format!("/sys/fs/cgroup{group}/memory.pressure")];
    Box::new(move || {
        let stalls = paths.iter().filter_map(|path| stalled_percent(&std::fs::read_to_string(path).ok()?));
        Reading { available_bytes: free_memory_bytes(), stalled_percent: stalls.fold(0.0, f64::max) }
    })
}

pub(super) fn stalled_percent(pressure: &str) -> Option<f64> {
    pressure.strip_prefix("some avg10=")?.split(' ').next()?.parse().ok()
}

pub(super) struct Budget {
    fixed_bytes: Option<u64>,
    reserve_bytes: u64,
    gauge: Gauge,
    bytes: AtomicU64,
    is_short: AtomicBool,
}

impl Budget {
    pub fn new(fixed_bytes: Option<u64>, gauge: Gauge) -> Budget {
        let reserve_bytes = (gauge().available_bytes / 8).clamp(RESERVE_BYTES.0, RESERVE_BYTES.1);
        let budget = Budget { fixed_bytes, reserve_bytes, gauge, bytes: 0.into(), is_short: false.into() };
        budget.review(0);
        budget
    }

    /// Reads the gauge. The default budget is half of what would be available if this device held
    /// nothing, so that any number of jobs settle on equal shares and leave one share free.
    pub fn review(&self, resident_bytes: u64) {
        let Reading { available_bytes, stalled_percent } = (self.gauge)();
        self.bytes
            .store(self.fixed_bytes.unwrap_or(available_bytes.saturating_add(resident_bytes) / 2), Relaxed);
        self.is_short
            .store(available_bytes < self.reserve_bytes || stalled_percent >= STALLED_PERCENT_MAX, Relaxed);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn is_short(&self) -> bool {
        self.is_short.load(Relaxed)
    }
}
