mod contract;
mod files;
mod forks;
mod simulated;
mod tools;
mod volume_crashes;
mod volumes;

use std::path::Path;
use std::sync::Arc;

use boundlib_io::{BLOCK_BYTES, Device, IoBuffer, IoOptions, Purpose};

/// Blocks that each differ from every other, in every sector.
fn pattern(start: u64, blocks: usize) -> IoBuffer {
    let mut buffer = IoBuffer::for_io(blocks * BLOCK_BYTES).unwrap();
    for (block, bytes) in (start..).zip(buffer.chunks_mut(BLOCK_BYTES)) {
        bytes.fill(block as u8 | 1);
        bytes[..8].copy_from_slice(&block.to_le_bytes());
    }
    buffer
}

fn fill(device: &dyn Device, blocks: usize) {
    device.resize(blocks as u64).unwrap();
    device.write(&[(0, &pattern(0, blocks))]).unwrap();
    device.flush().unwrap();
}

fn read(device: &dyn Device, start: u64, blocks: usize) -> Vec<u8> {
    let mut bytes = vec![0; blocks * BLOCK_BYTES];
    device.read_into(&mut [(start, &mut bytes)], Purpose::Random).unwrap();
    bytes
}

fn new_file(path: &Path, blocks: usize, options: &IoOptions) -> Arc<dyn Device> {
    boundlib_io::create(path, options, &mut |_| Ok(())).unwrap();
    let device = boundlib_io::open(path, true, options).unwrap();
    fill(&*device, blocks);
    device
}

/// A directory on a disk, where the system's own may be in memory.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).or_else(|_| tempfile::tempdir()).unwrap()
}
