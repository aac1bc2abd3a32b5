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
    pub access: String,
    /// Why direct I/O is not in use, where it was wanted.
    pub direct_fallback_reason: Option<String>,
    pub queue_depth: u32,
    /// System calls that moved, flushed, allocated or looked for data. Locks are not counted.
    pub system_calls: u64,
    pub reads: Traffic,
    pub overwrites: Traffic,
    pub first_writes: Traffic,
    /// Blocks, read or written, that bypassed the kernel's cache.
    pub direct_blocks: u64,
    /// Batches of requests handed to the kernel.
    pub submissions: u64,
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
    pub errors: u64,
    pub volumes: Vec<VolumeStats>,
}

/// Transfers of one kind. A request is one run of blocks, after merging and splitting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Traffic {
    pub system_calls: u64,
    pub requests: u64,
    pub blocks: u64,
}

/// One volume's share of the work.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct VolumeStats {
    pub path: String,
    pub read_requests: u64,
    pub read_blocks: u64,
    pub write_requests: u64,
    pub write_blocks: u64,
    pub flushes: u64,
}
