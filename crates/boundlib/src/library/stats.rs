//! What a library's handle has done.

use boundlib_io::{IoStats, SpillStats};
use serde::Serialize;

use super::Library;
use super::checkpoint::Reclaim;
use super::handle::Handle;
use crate::store::{Pager, PoolStats, Tiers};

/// What a handle has read and written since it was opened, and how.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Requests to the device.
    pub io: IoStats,
    /// The page pool.
    pub pool: PoolStats,
    /// Where single reads found their pages, and how long they took.
    pub tiers: Tiers,
    /// Pages that failed their checksum and were read again past the cache.
    pub rechecks: u64,
    /// The commits that this handle made as checkpoints.
    pub checkpoints: u64,
    /// Those that it made in the log.
    pub log_commits: u64,
    /// Options that would have served it better.
    pub advice: Vec<String>,
    /// Only for a WORK library. In JSON its fields stand beside the others.
    #[serde(flatten)]
    pub work: Option<SpillStats>,
}

impl Library {
    /// What this handle has done so far, or had done when it was closed.
    pub fn stats(&self) -> Stats {
        let live = self.handle().ok().and_then(|handle| handle.stats());
        live.unwrap_or_else(|| Stats::clone(&self.shared.final_stats.load()))
    }
}

impl Stats {
    pub(super) fn of(pager: &Pager, (checkpoints, log_commits): (u64, u64)) -> Stats {
        let (pool, tiers, advice) = pager.report();
        Stats {
            io: pager.device().stats(),
            pool,
            tiers,
            rechecks: pager.rechecks(),
            checkpoints,
            log_commits,
            advice,
            work: pager.device().spill_stats(),
        }
    }
}

impl Handle {
    pub(super) fn stats(&self) -> Option<Stats> {
        let commits = self.writer.as_ref().and_then(|writer| {
            writer.inspect(|store| {
                // Scans that have ended may have let go of memory that a temporary library can give back.
                if store.policy().reclaims_at_once() {
                    let _ = store.reclaim(Reclaim::All);
                }
                (store.checkpoints, store.log_commits)
            })
        });
        Some(Stats::of(self.published.get()?.pager(), commits.unwrap_or_default()))
    }
}
