//! A library's usage record, written where `BOUNDLIB_USAGE_LOG` says.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use boundlib::{OnEnding, Stats};
use boundlib_io::BLOCK_BYTES;
use boundlib_usage::{Cpu, Io, Kind, Outcome, ProcessMeter, Record, UsageLog, Work};

// What this process's own libraries have done. There is no lock, which a fork could leave held.
static FIRST_RECORD: OnceLock<Record> = OnceLock::new();
static OPEN_LIBRARIES: AtomicUsize = AtomicUsize::new(0);
static HAS_LAST_FAILED: AtomicBool = AtomicBool::new(false);
static JOB_FAILURE: OnceLock<String> = OnceLock::new();

thread_local! {
    static HELD: RefCell<Option<Vec<(UsageLog, Record)>>> = const { RefCell::new(None) };
}

/// Has every library that this process opens from now on leave a usage record, where `BOUNDLIB_USAGE_LOG` says.
/// The command and the Python package call this as they start.
pub fn record_usage() {
    boundlib::set_observer(start);
}

/// Says that this process's job is dying of `cause`. The libraries that are still open are recorded as failed. If all
/// have been closed as though nothing were wrong, the job gets a record of its own.
pub fn record_job_failure(cause: &str) {
    JOB_FAILURE.get_or_init(|| cause.to_owned());
    if OPEN_LIBRARIES.load(SeqCst) == 0
        && !HAS_LAST_FAILED.load(SeqCst)
        && let (Some(first), Some(log)) = (FIRST_RECORD.get(), UsageLog::from_env())
    {
        let mut record = Record::start(Kind::Job, "");
        record.start = first.start;
        record.finish(Cpu::default(), Some(cause.to_owned()));
        log.append(&record);
    }
}

/// Until it is dropped, holds back the records of libraries that this thread closes. A command closes them before
/// it knows whether it has failed.
pub struct HeldUsage(PhantomData<*const ()>);

impl HeldUsage {
    /// Starts to hold records back.
    pub fn start() -> HeldUsage {
        HELD.set(Some(Vec::new()));
        HeldUsage(PhantomData)
    }

    /// Writes the records, as failed. One that has a cause of its own keeps it.
    pub fn fail(self, cause: &str) {
        HELD.with_borrow_mut(|held| {
            for (_, record) in held.iter_mut().flatten() {
                record.outcome = Outcome::Failed;
                record.error.get_or_insert_with(|| cause.to_owned());
            }
        });
    }
}

impl Drop for HeldUsage {
    fn drop(&mut self) {
        HELD.take().into_iter().flatten().for_each(|(log, record)| log.append(&record));
    }
}

fn start(name: &str, path: Option<&Path>) -> Option<OnEnding> {
    let log = UsageLog::from_env()?;
    let mut record = Record::start(Kind::Library, path.map_or(name.into(), Path::to_string_lossy));
    let meter = ProcessMeter::start(Kind::Library);
    // A library that a transfer opens is for whoever asked for that.
    let is_own = record.transfer.is_none();
    if is_own {
        FIRST_RECORD.get_or_init(|| record.clone());
        OPEN_LIBRARIES.fetch_add(1, SeqCst);
    }
    Some(Box::new(move |ending| {
        let errors = ending.stats.map_or(0, |stats| stats.io.errors);
        let errors = (errors > 0).then(|| format!("{errors} reads, writes or flushes failed"));
        if let Some(stats) = ending.stats {
            describe(&mut record, stats);
        }
        record.finish(meter.finish(), ending.failure.or(errors).or_else(|| JOB_FAILURE.get().cloned()));
        if is_own {
            OPEN_LIBRARIES.fetch_sub(1, SeqCst);
            HAS_LAST_FAILED.store(record.outcome == Outcome::Failed, SeqCst);
        }
        hold_or_write(log, record);
    }))
}

fn hold_or_write(log: UsageLog, record: Record) {
    let mut entry = Some((log, record));
    // A library may be dropped as its thread ends, when the thread's own values are gone.
    let _ = HELD.try_with(|held| held.borrow_mut().iter_mut().for_each(|held| held.extend(entry.take())));
    entry.inspect(|(log, record)| log.append(record));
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
