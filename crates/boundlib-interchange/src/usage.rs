//! A library's usage record, written where `BOUNDLIB_USAGE_LOG` says.

use std::path::Path;

use boundlib::{OnEnding, Stats};
use boundlib_io::BLOCK_BYTES;
use boundlib_usage::{Io, Kind, ProcessMeter, Record, UsageLog, Work};

/// Has every library that this process opens from now on leave a usage record, where `BOUNDLIB_USAGE_LOG` says.
/// The command and the Python package call this as they start.
pub fn record_usage() {
    boundlib::set_observer(start);
}

fn start(name: &str, path: Option<&Path>) -> Option<OnEnding> {
    let log = UsageLog::from_env()?;
    let mut record = Record::start(Kind::Library, path.map_or(name.into(), Path::to_string_lossy));
    let meter = ProcessMeter::start(Kind::Library);
    Some(Box::new(move |ending| {
        let errors = ending.stats.map_or(0, |stats| stats.io.errors);
        let errors = (errors > 0).then(|| format!("{errors} reads, writes or flushes failed"));
        if let Some(stats) = ending.stats {
            describe(&mut record, stats);
        }
        record.finish(meter.finish(), ending.failure.or(errors));
        log.append(&record);
    }))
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
