//! A library's usage record, written where `BOUNDLIB_USAGE_LOG` says.

use std::path::Path;
use std::sync::{Mutex, OnceLock};

use boundlib_io::{BLOCK_BYTES, fork_generation};
use boundlib_usage::{Io, Kind, ProcessMeter, Record, UsageLog, Work};

use super::Stats;
use crate::error::Error;
use crate::sync::lock;

/// An open library's record, until it is written.
pub(super) struct Usage {
    generation: u64,
    open: Mutex<Option<(UsageLog, Record, ProcessMeter)>>,
    /// Why the caller's job failed, if it did.
    failure: OnceLock<String>,
}

impl Usage {
    /// None where no records are kept.
    pub fn start(name: &str, path: Option<&Path>) -> Option<Usage> {
        let log = UsageLog::from_env()?;
        let record = Record::start(Kind::Library, path.map_or(name.into(), Path::to_string_lossy));
        let open = Mutex::new(Some((log, record, ProcessMeter::start(Kind::Library))));
        Some(Usage { generation: fork_generation(), open, failure: OnceLock::new() })
    }

    pub fn note_failure(&self, cause: &str) {
        if self.generation == fork_generation() {
            self.failure.get_or_init(|| cause.to_owned());
        }
    }

    /// Writes the record once, and only in the process that opened the library.
    pub fn finish(&self, stats: Option<&Stats>, error: Option<&Error>) {
        if self.generation != fork_generation() {
            return;
        }
        let Some((log, mut record, meter)) = lock(&self.open).take() else { return };
        let failures = stats.map_or(0, |stats| stats.io.errors);
        let failures = (failures > 0).then(|| format!("{failures} reads, writes or flushes failed"));
        if let Some(stats) = stats {
            describe(&mut record, stats);
        }
        let error = error.map(Error::to_string).or_else(|| self.failure.get().cloned());
        record.finish(meter.finish(), error.or(failures));
        log.append(&record);
    }
}

fn describe(record: &mut Record, stats: &Stats) {
    let (io, bytes) = (&stats.io, |blocks: u64| blocks * BLOCK_BYTES as u64);
    record.bytes_in = bytes(io.first_writes.blocks + io.overwrites.blocks);
    record.bytes_out = bytes(io.reads.blocks);
    record.path.clone_from(&io.backend);
    let reasons: Vec<&str> =
        io.fallback_reason.iter().chain(&io.direct_fallback_reason).map(String::as_str).collect();
    record.fallback = (!reasons.is_empty()).then(|| reasons.join("; "));

    let all_bytes = record.bytes_in + record.bytes_out;
    let file_bytes =
        stats.work.as_ref().map_or(all_bytes, |work| work.spill_written_bytes + work.spill_read_bytes);
    let direct_bytes = bytes(io.direct_blocks);
    let by_path = [("direct", direct_bytes), ("cached", file_bytes.saturating_sub(direct_bytes))];
    let counts = record.io.insert(Io::default());
    counts.reads = io.reads.requests;
    counts.writes = io.first_writes.requests + io.overwrites.requests;
    counts.flushes = io.flushes;
    (counts.pool_hits, counts.pool_misses) = (stats.pool.hits, stats.pool.misses);
    (counts.kernel_cache_hits, counts.device_waits) = (io.kernel_cache_hits, io.device_reads);
    counts.bytes_by_path = by_path
        .into_iter()
        .filter(|&(_, bytes)| bytes > 0)
        .map(|(path, bytes)| (path.into(), bytes))
        .collect();
    if let Some(work) = &stats.work {
        record.kind = Kind::Work;
        let sizes = record.work.insert(Work::default());
        sizes.budget_bytes = work.budget_bytes;
        // Memory is taken in whole steps, so this is the budget that it needed.
        sizes.peak_bytes = work.peak_size_bytes.max(work.peak_resident_bytes);
        sizes.peak_resident_bytes = work.peak_resident_bytes;
        sizes.spill_written_bytes = work.spill_written_bytes;
        sizes.spill_read_bytes = work.spill_read_bytes;
        sizes.spill_wait_seconds = work.spill_wait_seconds;
    }
}
