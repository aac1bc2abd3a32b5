//! How much memory WORK libraries wanted, and what it cost them to go without.

use std::io;

use serde::Serialize;

use super::demand::{Demand, Timeline};
use super::histogram::Histogram;
use super::{add, end};
use crate::Record;

/// A job is one WORK library, from opening to closing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Sizing {
    /// The WORK libraries that were recorded.
    pub jobs: u64,
    /// Those of them that spilled to disk.
    pub spilled_jobs: u64,
    /// The median time of them all.
    pub median_job_seconds: f64,
    /// The median time of those that stayed in memory.
    pub median_in_memory_job_seconds: Option<f64>,
    /// The median time of those that spilled.
    pub median_spilled_job_seconds: Option<f64>,
    /// Bytes that went to disk for want of memory.
    pub spill_written_bytes: u64,
    /// Bytes read back from there.
    pub spill_read_bytes: u64,
    /// Over the running time of the jobs that spilled.
    pub spill_written_bytes_per_second: f64,
    /// The rate of reading them back.
    pub spill_read_bytes_per_second: f64,
    /// Time spent waiting for the disk.
    pub spill_wait_seconds: f64,
    /// Each job counts at its peak size for as long as it was open.
    pub demand: Demand,
    /// For the share that was asked for.
    pub budget: Budget,
    /// For each whole percent.
    pub budgets: Vec<Budget>,
}

/// The `memory=` that would have kept a share of the jobs wholly in memory.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Budget {
    /// The share of the jobs that is to stay in memory.
    pub share: f64,
    /// The smallest budget that would have kept them there.
    pub budget_bytes: u64,
}

#[derive(Default)]
pub(super) struct Sizer {
    timeline: Timeline,
    peaks: Histogram,
    seconds: Histogram,
    /// These two are for the jobs that stayed in memory, then those that spilled.
    jobs: [u64; 2],
    seconds_by_fate: [Histogram; 2],
    spilled_job_seconds: f64,
    written_bytes: u64,
    read_bytes: u64,
    wait_seconds: f64,
    first_host: Option<String>,
    several_hosts: bool,
}

impl Sizer {
    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        let Some(work) = &record.work else { return Ok(()) };
        let spilled = work.spill_written_bytes > 0;
        self.jobs[usize::from(spilled)] += 1;
        self.seconds_by_fate[usize::from(spilled)].add(record.seconds, 1);
        self.seconds.add(record.seconds, 1);
        self.peaks.add(work.peak_bytes as f64, 1);
        self.spilled_job_seconds += if spilled { record.seconds } else { 0.0 };
        add(&mut self.written_bytes, work.spill_written_bytes);
        add(&mut self.read_bytes, work.spill_read_bytes);
        self.wait_seconds += work.spill_wait_seconds;
        self.several_hosts |= *self.first_host.get_or_insert_with(|| record.host.clone()) != record.host;
        self.timeline.add(record.start.timestamp_micros(), end(record).timestamp_micros(), work.peak_bytes)
    }

    pub fn finish(self, share: f64, notes: &mut Vec<String>) -> io::Result<Option<Sizing>> {
        if self.jobs == [0, 0] {
            return Ok(None);
        }
        if self.several_hosts {
            notes.push("WORK demand is added up over several hosts; --host sizes one.".to_owned());
        }
        let median = |fate: usize| (self.jobs[fate] > 0).then(|| self.seconds_by_fate[fate].percentile(0.5));
        let budget = |share| Budget { share, budget_bytes: self.peaks.percentile(share) as u64 };
        let rate = |bytes| {
            if self.spilled_job_seconds > 0.0 { bytes as f64 / self.spilled_job_seconds } else { 0.0 }
        };
        Ok(Some(Sizing {
            jobs: self.jobs[0] + self.jobs[1],
            spilled_jobs: self.jobs[1],
            median_job_seconds: self.seconds.percentile(0.5),
            median_in_memory_job_seconds: median(0),
            median_spilled_job_seconds: median(1),
            spill_written_bytes: self.written_bytes,
            spill_read_bytes: self.read_bytes,
            spill_written_bytes_per_second: rate(self.written_bytes),
            spill_read_bytes_per_second: rate(self.read_bytes),
            spill_wait_seconds: self.wait_seconds,
            budget: budget(share),
            budgets: (1..=100).map(|percent| budget(f64::from(percent) / 100.0)).collect(),
            demand: self.timeline.finish()?,
        }))
    }
}
