//! One rate limit over all the streams of a transfer.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Halt;
use crate::Result;

/// Unused time that may be made up for, so that late wake-ups don't lower the rate.
const CREDIT_MAX: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Throttle {
    bytes_per_second: u64,
    paid_until: Mutex<Instant>,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Throttle {
        Throttle { bytes_per_second: bytes_per_second.max(1), paid_until: Mutex::new(Instant::now()) }
    }

    /// Small enough that every stream gets a turn well within the idle time.
    pub fn slice_bytes(&self) -> usize {
        (self.bytes_per_second / 50).clamp(1, 1 << 20) as usize
    }

    /// Waits until `bytes` more may move.
    pub fn pay(&self, bytes: usize, halt: &Halt) -> Result<()> {
        let now = Instant::now();
        let mut paid_until = self.paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        let cost = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        *paid_until = (*paid_until).max(now.checked_sub(CREDIT_MAX).unwrap_or(now)) + cost;
        let wait = paid_until.saturating_duration_since(now);
        drop(paid_until);
        halt.sleep(wait)
    }
}
