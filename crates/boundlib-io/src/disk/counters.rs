//! Counters that cost a few relaxed additions for each call.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::volume::Volume;
use crate::queue::{Direction, Request};
use crate::{IoStats, Traffic, VolumeStats};

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        if amount > 0 {
            self.0.fetch_add(amount, Relaxed);
        }
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct VolumeCounters {
    read_requests: Counter,
    read_blocks: Counter,
    write_requests: Counter,
    write_blocks: Counter,
    pub flushes: Counter,
}

impl VolumeCounters {
    #[inline]
    pub fn count(&self, request: &Request) {
        let (requests, blocks) = match request.direction {
            Direction::Read => (&self.read_requests, &self.read_blocks),
            _ => (&self.write_requests, &self.write_blocks),
        };
        requests.add(1);
        blocks.add(request.blocks());
    }
}

pub(crate) fn volume_stats(volume: &impl Volume) -> VolumeStats {
    let counters = volume.counters();
    VolumeStats {
        path: volume.path().display().to_string(),
        read_requests: counters.read_requests.get(),
        read_blocks: counters.read_blocks.get(),
        write_requests: counters.write_requests.get(),
        write_blocks: counters.write_blocks.get(),
        flushes: counters.flushes.get(),
    }
}

/// The cost of one call, gathered without atomics.
#[derive(Default)]
pub(crate) struct Tally {
    pub system_calls: u64,
    pub requests: u64,
    pub submissions: u64,
    pub direct_blocks: u64,
    pub deepest_queue: u64,
    pub retries: u64,
    pub waited: Duration,
}

/// What the volumes' own counters don't tell.
#[derive(Default)]
pub(crate) struct Counters {
    pub read_calls: Counter,
    pub overwrite_calls: Counter,
    pub first_write_calls: Counter,
    pub other_calls: Counter,
    pub first_write_requests: Counter,
    pub first_write_blocks: Counter,
    pub flushes: Counter,
    /// Each is also a system call and a submission, which are not counted again.
    pub kernel_cache_hits: Counter,
    pub device_reads: Counter,
    pub errors: Counter,
    submissions: Counter,
    direct_blocks: Counter,
    deepest_queue: AtomicU64,
    retries: Counter,
    wait_nanoseconds: Counter,
}

impl Counters {
    pub fn add(&self, tally: &Tally, calls: &Counter) {
        calls.add(tally.system_calls);
        self.submissions.add(tally.submissions);
        self.direct_blocks.add(tally.direct_blocks);
        self.retries.add(tally.retries);
        self.wait_nanoseconds.add(tally.waited.as_nanos() as u64);
        self.deepest_queue.fetch_max(tally.deepest_queue, Relaxed);
    }

    pub fn report(&self, volumes: Vec<VolumeStats>) -> IoStats {
        let sum = |field: fn(&VolumeStats) -> u64| volumes.iter().map(field).sum::<u64>();
        let hits = self.kernel_cache_hits.get();
        let reads = Traffic {
            system_calls: self.read_calls.get() + hits,
            requests: sum(|volume| volume.read_requests),
            blocks: sum(|volume| volume.read_blocks),
        };
        let first_writes = Traffic {
            system_calls: self.first_write_calls.get(),
            requests: self.first_write_requests.get(),
            blocks: self.first_write_blocks.get(),
        };
        let overwrites = Traffic {
            system_calls: self.overwrite_calls.get(),
            requests: sum(|volume| volume.write_requests).saturating_sub(first_writes.requests),
            blocks: sum(|volume| volume.write_blocks).saturating_sub(first_writes.blocks),
        };
        let submissions = self.submissions.get() + hits;
        let blocks = reads.blocks + overwrites.blocks + first_writes.blocks;
        IoStats {
            system_calls: reads.system_calls
                + overwrites.system_calls
                + first_writes.system_calls
                + self.other_calls.get(),
            reads,
            overwrites,
            first_writes,
            direct_blocks: self.direct_blocks.get(),
            submissions,
            blocks_per_submission: blocks as f64 / submissions.max(1) as f64,
            deepest_queue: self.deepest_queue.load(Relaxed).max(hits.min(1)),
            flushes: self.flushes.get(),
            kernel_cache_hits: hits,
            device_reads: self.device_reads.get(),
            wait_seconds: self.wait_nanoseconds.get() as f64 / 1e9,
            retries: self.retries.get(),
            errors: self.errors.get(),
            volumes,
            ..IoStats::default()
        }
    }
}
