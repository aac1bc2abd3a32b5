use std::io::{Read, Write};
use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::budget::Reading;
use super::*;

const MIB: u64 = 1 << 20;
const MIB_BLOCKS: u64 = MIB / BLOCK;

/// A machine whose memory the test controls.
#[derive(Clone)]
struct Machine(Arc<std::sync::Mutex<Reading>>);

impl Machine {
    fn new() -> Machine {
        Machine(Arc::new(Reading { available_bytes: 8192 * MIB, stalled_percent: 0.0 }.into()))
    }

    fn set(&self, available_bytes: u64, stalled_percent: f64, device: &SpillDevice) {
        *self.0.lock().unwrap() = Reading { available_bytes, stalled_percent };
        device.store.review_budget();
    }

    fn device(&self, memory_bytes: Option<u64>, directories: usize) -> SpillDevice {
        let options = SpillOptions {
            memory_bytes,
            directories: vec![std::env::temp_dir(); directories],
            ..Default::default()
        };
        let machine = self.clone();
        let device = SpillDevice::with_gauge(&options, Box::new(move || *machine.0.lock().unwrap())).unwrap();
        device.resize(1024 * MIB_BLOCKS).unwrap();
        device
    }
}

fn device(memory_bytes: u64) -> SpillDevice {
    Machine::new().device(Some(memory_bytes), 1)
}

fn mebibytes(range: Range<u64>) -> Extent {
    Extent { start: range.start * MIB_BLOCKS, blocks: (range.end - range.start) * MIB_BLOCKS }
}

/// Stamps both ends of each block with its number and a version.
fn put(device: &dyn Device, extent: Extent, version: u64) {
    let mut buffer = IoBuffer::for_io(extent.size_bytes()).unwrap();
    for (number, block) in (extent.start..).zip(buffer.chunks_mut(BLOCK_BYTES)) {
        let stamp = (version << 32 | number).to_le_bytes();
        block[..8].copy_from_slice(&stamp);
        block[BLOCK_BYTES - 8..].copy_from_slice(&stamp);
    }
    device.write(&[(extent.start, &buffer)]).unwrap();
}

/// The version of each block, with 0 for zeros.
fn versions(start: u64, bytes: &[u8]) -> Vec<u64> {
    let version = |(number, block): (u64, &[u8])| {
        let stamp = u64::from_le_bytes(block[..8].try_into().unwrap());
        assert!(block.ends_with(&block[..8]) && (stamp == 0 || stamp as u32 == number as u32));
        stamp >> 32
    };
    (start..).zip(bytes.chunks(BLOCK_BYTES)).map(version).collect()
}

fn get(device: &dyn Device, extent: Extent) -> Vec<u64> {
    let mut buffer = IoBuffer::for_io(extent.size_bytes()).unwrap();
    device.read(extent.start, &mut buffer, Purpose::Stream).unwrap();
    versions(extent.start, &buffer)
}

fn holds(device: &dyn Device, extent: Extent, version: u64) -> bool {
    get(device, extent).iter().all(|&found| found == version)
}

fn eventually(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(30));
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn file_blocks(device: &SpillDevice) -> u64 {
    device.readers.iter().map(|file| file.size_blocks().unwrap().saturating_sub(crate::RESERVED_BLOCKS)).sum()
}

/// Random writes, discards and reads in a region that shares its first and last chunks with others.
fn churn(device: &SpillDevice, seed: u64) -> u64 {
    const REGION_BLOCKS: u64 = 1500;
    let (mut random, base) = (fastrand::Rng::with_seed(seed), seed * REGION_BLOCKS);
    let mut model = vec![0; REGION_BLOCKS as usize];
    for version in 1..150 {
        let longest = random.choice([3, 40, 700]).unwrap();
        let blocks = random.u64(1..longest);
        let offset = random.u64(..=REGION_BLOCKS - blocks);
        let extent = Extent { start: base + offset, blocks };
        let expected = &mut model[offset as usize..][..blocks as usize];
        match random.u8(..6) {
            0 | 1 => {
                put(device, extent, version);
                expected.fill(version);
            }
            2 => {
                device.discard(extent);
                expected.fill(0);
            }
            _ => assert_eq!(get(device, extent), expected, "seed {seed}, step {version}"),
        }
    }
    let extents: Vec<_> =
        (0..REGION_BLOCKS / 3).map(|index| Extent { start: base + 3 * index, blocks: 3 }).collect();
    let mut found = vec![u64::MAX; model.len()];
    let mut sink = |position: usize, bytes: &[u8]| {
        found[3 * position..][..3].copy_from_slice(&versions(extents[position].start, bytes));
        ControlFlow::Continue(())
    };
    device.read_each(&extents, Purpose::Random, &mut sink).unwrap();
    assert_eq!(found, model);
    model.iter().filter(|&&version| version > 0).count() as u64
}

#[test]
fn threads_agree_with_a_model_at_every_budget() {
    for budget in [0, 2 * MIB, 9 * MIB, 64 * MIB] {
        let device = &Machine::new().device(Some(budget), 2);
        let live_blocks: u64 = std::thread::scope(|scope| {
            let threads = [0, 1, 2, 3].map(|seed| scope.spawn(move || churn(device, seed)));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        let stats = device.report();
        assert_eq!(stats.size_bytes, live_blocks * BLOCK);
        assert!(stats.peak_resident_bytes <= budget);
        assert!(device.stats().volumes.iter().all(|file| (file.write_blocks > 0) == (budget < 64 * MIB)));

        device.discard(mebibytes(0..1024));
        eventually(|| file_blocks(device) == 0 && device.report().resident_bytes == 0);
    }
}

#[test]
fn cold_data_leaves_and_scans_do_not_thrash() {
    let device = device(16 * MIB);
    let (hot, table) = (mebibytes(0..2), mebibytes(2..40));
    put(&device, hot, 1);
    for start in (2..40).step_by(2) {
        put(&device, mebibytes(start..start + 2), 2);
        assert!(holds(&device, hot, 1));
    }
    let before = device.report();
    assert_eq!((before.spill_read_bytes, before.spilled_bytes), (0, 24 * MIB));
    for _ in 0..3 {
        assert!(holds(&device, table, 2));
    }
    let after = device.report();
    assert_eq!(after.spill_read_bytes, 3 * 24 * MIB);
    assert!(after.spill_written_bytes <= 28 * MIB && after.spill_wait_seconds > 0.0);

    // With room again, what is read again comes back for good.
    device.discard(mebibytes(10..40));
    assert!(holds(&device, mebibytes(2..10), 2) && device.is_cached(mebibytes(0..10)));
}

#[test]
fn pressure_sends_new_data_straight_to_disk() {
    let machine = Machine::new();
    let device = machine.device(Some(64 * MIB), 1);
    for (start, available_bytes, stalled_percent, is_resident) in [
        (0, 8192 * MIB, 0.0, true),
        (2, 500 * MIB, 0.0, false),
        (4, 8192 * MIB, 25.0, false),
        (6, 8192 * MIB, 1.0, true),
    ] {
        machine.set(available_bytes, stalled_percent, &device);
        put(&device, mebibytes(start..start + 2), 1);
        assert_eq!(device.is_cached(mebibytes(start..start + 2)), is_resident);
    }
    assert!(holds(&device, mebibytes(0..8), 1) && device.report().pressure_bytes == 4 * MIB);
    assert_eq!(budget::stalled_percent("some avg10=12.50 avg60=1.00 avg300=0.00 total=9\nfull"), Some(12.5));
}

#[test]
fn the_default_budget_follows_the_machine() {
    let machine = Machine::new();
    let device = machine.device(None, 1);
    assert_eq!(device.report().budget_bytes, 4096 * MIB);
    put(&device, mebibytes(0..16), 1);
    machine.set(0, 0.0, &device);
    eventually(|| device.report().resident_bytes <= 8 * MIB);
    assert!(holds(&device, mebibytes(0..16), 1));
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_reads_what_the_parent_has_since_replaced() {
    let (device, is_done) = (device(4 * MIB), AtomicBool::new(false));
    let table = mebibytes(0..12);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                put(&device, Extent { start: table.end(), blocks: 8 }, 9);
            }
        });
        let mut statuses = Vec::new();
        for version in 1..5 {
            put(&device, table, version);
            let (mut go, mut say_go) = io::pipe().unwrap();
            // SAFETY: the child only reads the device, and leaves without unwinding.
            let child = unsafe { libc::fork() };
            if child == 0 {
                let checks = std::panic::AssertUnwindSafe(|| {
                    go.read_exact(&mut [0]).unwrap();
                    device.discard(table);
                    holds(&*device.reopen().unwrap(), table, version) && device.resize(0).is_err()
                });
                // SAFETY: ends the child at once.
                unsafe { libc::_exit(i32::from(!std::panic::catch_unwind(checks).unwrap_or(false))) };
            }
            device.discard(table);
            device.store.files.release_waiting();
            put(&device, table, 100);
            say_go.write_all(&[0]).unwrap();
            let mut status = -1;
            // SAFETY: `status` outlives the call.
            unsafe { libc::waitpid(child, &mut status, 0) };
            statuses.push(status);
        }
        is_done.store(true, Relaxed);
        assert_eq!(statuses, [0; 4]);
    });
    device.discard(mebibytes(0..1024));
    eventually(|| file_blocks(&device) == 0);
}

#[test]
fn spilling_that_costs_more_than_disk_is_told() {
    let stats = |write_bytes_per_second| SpillStats {
        budget_bytes: MIB,
        written_bytes: 1000 * MIB,
        spill_written_bytes: 990 * MIB,
        write_bytes_per_second,
        spill_write_bytes_per_second: (1000 * MIB) as f64,
        ..SpillStats::default()
    };
    assert!(stats((800 * MIB) as f64).costly_spill().unwrap().contains("1.25 s against 1.00 s"));
    assert_eq!(stats((1100 * MIB) as f64).costly_spill(), None);
}

#[test]
fn bad_requests_and_directories_are_errors() {
    let device = device(4 * MIB);
    let error = device.read(u64::MAX, &mut [0; BLOCK_BYTES], Purpose::Random).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
    assert!(device.write(&[(0, &[0; 100])]).is_err() && device.reopen().unwrap().resize(1).is_err());

    let options = SpillOptions { directories: vec!["/no/such/directory".into()], ..SpillOptions::default() };
    let error = SpillDevice::new(&options).err().unwrap();
    assert!(error.kind() == io::ErrorKind::NotFound && error.to_string().contains("/no/such/directory"));
}
