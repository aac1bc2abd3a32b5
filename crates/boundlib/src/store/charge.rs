//! Memory that is kept outside the pool, such as a decoded dictionary, and counts against the cache all the same.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Counts until it is dropped. It takes no lock, so it may be dropped anywhere, even in a forked child.
pub(crate) struct Charge {
    total_bytes: Arc<AtomicU64>,
    size_bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.size_bytes, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Charges {
    total_bytes: Arc<AtomicU64>,
    /// What was still charged after the last shedding, and so is in use.
    needed_bytes: AtomicU64,
}

impl Charges {
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes.load(Relaxed)
    }

    pub fn add(&self, size_bytes: usize) -> Charge {
        self.total_bytes.fetch_add(size_bytes as u64, Relaxed);
        Charge { total_bytes: self.total_bytes.clone(), size_bytes: size_bytes as u64 }
    }

    /// Calls `release` if the charges are past `budget_bytes`, and twice what is in use. Without the second
    /// condition, a table that needs more than the budget would be loaded again for each row.
    pub fn shed(&self, budget_bytes: u64, release: impl FnOnce()) {
        if self.total_bytes() > budget_bytes.max(2 * self.needed_bytes.load(Relaxed)) {
            release();
            self.needed_bytes.store(self.total_bytes(), Relaxed);
        }
    }
}
