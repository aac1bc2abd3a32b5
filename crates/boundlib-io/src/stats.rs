//! What a device has done.

use serde::Serialize;

/// A device's counters at one moment, since its handle was opened.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct IoStats {
    /// `uring`, `threads`, or the name of a device that is not a file.
    pub backend: String,
    /// Why io_uring is not in use, where it was wanted.
    pub fallback_reason: Option<String>,
    /// `auto`, `cached` or `direct`.
    pub access: String,
    /// Why direct I/O is not in use, where it was wanted.
    pub direct_fallback_reason: Option<String>,
    /// The most requests that one call keeps in flight.
    pub queue_depth: u32,
    /// System calls that moved, flushed, allocated or looked for data. Locks are not counted.
    pub system_calls: u64,
    /// All that was read.
    pub reads: Traffic,
    /// Writes to blocks that had been written before.
    pub overwrites: Traffic,
    /// Writes to new blocks, which cost a file system more.
    pub first_writes: Traffic,
    /// Blocks, read or written, that bypassed the kernel's cache.
    pub direct_blocks: u64,
    /// Batches of requests handed to the kernel.
    pub submissions: u64,
    /// How well requests were batched.
    pub blocks_per_submission: f64,
    /// The most requests that one call had in flight.
    pub deepest_queue: u64,
    /// Flushes and durable writes.
    pub flushes: u64,
    /// Single reads answered by the kernel's cache.
    pub kernel_cache_hits: u64,
    /// Single reads that went on to the device.
    pub device_reads: u64,
    /// Time spent waiting for the device, summed over threads.
    pub wait_seconds: f64,
    /// Short or interrupted transfers that were resumed.
    pub retries: u64,
    /// Calls that failed.
    pub errors: u64,
    /// Each volume's share, from the first.
    pub volumes: Vec<VolumeStats>,
}

/// Transfers of one kind. A request is one run of blocks, after merging and splitting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    /// The calls that carried the requests.
    pub system_calls: u64,
    /// After neighbours were merged and long ones split.
    pub requests: u64,
    /// The blocks moved.
    pub blocks: u64,
}

/// One volume's share of the work.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct VolumeStats {
    /// Its file.
    pub path: String,
    /// The reads that it was asked for.
    pub read_requests: u64,
    /// The blocks of those reads.
    pub read_blocks: u64,
    /// The writes that it was asked for.
    pub write_requests: u64,
    /// The blocks of those writes.
    pub write_blocks: u64,
    /// How often it was flushed.
    pub flushes: u64,
}
