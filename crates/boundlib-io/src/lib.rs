//! Block devices for Boundlib: files, volume sets, memory with spill, and a simulated disk.

mod device;
mod stats;

pub use device::{
    BLOCK_BYTES, Device, Extent, LockKind, Locks, Purpose, RESERVED_BLOCKS, STORE_HEADER_BLOCKS, Sink, Tier,
};
pub use stats::IoStats;
