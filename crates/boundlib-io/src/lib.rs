//! Block devices for Boundlib: files, volume sets, memory with spill, and a simulated disk.

#![warn(missing_docs)]

#[cfg(target_endian = "big")]
compile_error!("Boundlib stores values as they lie in memory, and its files are little-endian");

mod buffer;
mod device;
mod disk;
pub mod doctor;
mod error;
mod file;
mod fork;
mod frames;
mod lock_table;
mod memory;
mod options;
pub mod process;
mod queue;
pub mod sim;
mod spill;
mod stats;
pub mod tune;
mod volumes;

pub use buffer::IoBuffer;
pub use device::{
    BLOCK_BYTES, Device, Extent, LockKind, Locks, Naming, Purpose, RESERVED_BLOCKS, STORE_HEADER_BLOCKS,
    Sink, Tier,
};
pub use error::errno;
pub(crate) use error::{invalid_input, reworded};
pub use file::{Permissions, create, create_set, open, open_set};
pub use fork::{fork_generation, forks_of_thread};
pub use frames::SharedBytes;
pub use lock_table::{LockTable, MemoryLocks};
pub use memory::{fits_easily, free_memory_bytes};
pub use options::{Access, Backend, IoOptions, QUEUE_DEPTH_MAX, REQUEST_BYTES_MAX, is_request_size};
pub use spill::{SpillDevice, SpillOptions, SpillStats, spill_directory};
pub use stats::{IoStats, Traffic, VolumeStats};
pub use volumes::{VOLUMES_MAX, VolumeInfo, VolumeOptions};

/// Locks a mutex whose contents stay consistent even if a holder panicked.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
