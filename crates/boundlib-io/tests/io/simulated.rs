//! The simulated disk loses what a real one may, and nothing else.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use boundlib_io::sim::{Event, Fault, Operation, SimDisk, Throttle};
use boundlib_io::{BLOCK_BYTES, Extent, Purpose};

use crate::{fill, pattern, read};

#[test]
fn a_crash_keeps_drops_tears_and_reorders_only_what_is_unflushed() {
    let disk = SimDisk::new();
    let device = disk.handle();
    fill(&*device, 3);
    for (block, value) in [(1, 20), (1, 30), (2, 40)] {
        device.write(&[(block, &[value; BLOCK_BYTES])]).unwrap();
    }
    device.write_durable(2, &[50; BLOCK_BYTES]).unwrap();
    device.resize(4).unwrap();
    let (mut sizes, mut outcomes) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..300 {
        let bytes = disk.crash(seed).to_bytes();
        assert!(bytes == disk.crash(seed).to_bytes());
        assert!(
            bytes[..BLOCK_BYTES] == *pattern(0, 1)
                && bytes[2 * BLOCK_BYTES..][..BLOCK_BYTES] == [50; BLOCK_BYTES]
        );
        sizes.insert(bytes.len() / BLOCK_BYTES);
        outcomes
            .insert((0..8).map(|sector| bytes[BLOCK_BYTES + sector * 512 + 100]).collect::<BTreeSet<_>>());
    }
    assert_eq!(sizes, [3, 4].into());
    assert!(
        [[1].into(), [20].into(), [30].into(), [1, 30].into()]
            .iter()
            .all(|outcome| outcomes.contains(outcome))
    );
    device.flush().unwrap();
    assert!(disk.crash(0).to_bytes() == disk.to_bytes());
}

#[test]
fn the_hook_sees_each_step_before_it_is_durable() {
    let disk = SimDisk::new();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    disk.set_hook(move |disk, event| record.lock().unwrap().push((event, disk.unflushed())));
    fill(&*disk.handle(), 2);
    disk.handle().write_durable(1, &pattern(5, 1)).unwrap();
    let write = |start, blocks| Event::Write(Extent { start, blocks });
    assert_eq!(
        *seen.lock().unwrap(),
        [(Event::Resize(2), 1), (write(0, 2), 2), (Event::Flush, 2), (write(1, 1), 1)]
    );
}

#[test]
fn short_transfers_never_reach_the_caller() {
    for nth in 0..3 {
        let disk = SimDisk::new();
        let device = disk.handle();
        device.resize(600).unwrap();
        for operation in [Operation::Read, Operation::Write] {
            (nth..nth + 5).for_each(|nth| disk.inject(operation, nth, Fault::Short));
        }
        let parts =
            [(0, 3), (3, 2), (5, 594), (599, 1)].map(|(start, blocks)| (start, pattern(start, blocks)));
        device.write(&parts.each_ref().map(|(start, bytes)| (*start, &bytes[..]))).unwrap();
        assert!(read(&*device, 0, 600) == *pattern(0, 600));
        assert_eq!(device.stats().retries, disk.faults_fired());
        assert!(disk.faults_fired() > 0);
    }
}

#[test]
fn faults_capacity_and_rot_take_effect() {
    let disk = SimDisk::new();
    let device = disk.handle();
    fill(&*device, 4);
    disk.inject(Operation::Read, 1, Fault::Io);
    let outcomes = [0; 3].map(|block| device.read(block, &mut pattern(0, 1), Purpose::Random).is_ok());
    assert_eq!(outcomes, [true, false, true]);

    disk.set_capacity(Some(5));
    assert_eq!(device.resize(6).unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(device.size_blocks().unwrap(), 4);

    disk.inject(Operation::Flush, 0, Fault::Ignore);
    device.write(&[(0, &pattern(9, 1))]).and_then(|()| device.flush()).unwrap();
    assert!(disk.crash_losing_all().to_bytes() == *pattern(0, 4));
    disk.inject(Operation::Flush, 0, Fault::Io);
    assert!(device.flush().is_err());
    assert_eq!(disk.unflushed(), 0);

    disk.flip(BLOCK_BYTES as u64 + 100, 0x80);
    assert_eq!(read(&*device, 1, 1)[100], 0x81);
}

#[test]
fn a_throttle_takes_real_time() {
    let disk = SimDisk::new();
    fill(&*disk.handle(), 512);
    disk.set_throttle(Some(Throttle { latency: Duration::from_millis(10), bytes_per_second: 100 << 20 }));
    let began = Instant::now();
    read(&*disk.handle(), 0, 512);
    assert!(began.elapsed() >= Duration::from_millis(30));
}
