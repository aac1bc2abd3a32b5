//! Labels and stamps under power cuts, rot and full disks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use boundlib_io::sim::{Fault, Operation, SimVolumes};
use boundlib_io::{Device, IoOptions};

use crate::{pattern, read};

fn extend(device: &dyn Device, from: u64, to: u64) -> std::io::Result<()> {
    device.resize(to)?;
    device.write(&[(from, &pattern(from, (to - from) as usize))])?;
    device.flush()
}

fn open_holding(set: &SimVolumes, blocks: u64) -> Arc<dyn Device> {
    let device = set.handle(&IoOptions::default()).unwrap();
    assert!(device.size_blocks().unwrap() >= blocks);
    assert!(read(&*device, 16, blocks as usize - 16) == *pattern(16, blocks as usize - 16));
    device
}

/// Runs `work`, and returns a crash at each of its steps with the size that was durable then.
fn crashes(
    set: &SimVolumes,
    durable: &Arc<AtomicU64>,
    seed: u64,
    work: impl FnOnce(),
) -> Vec<(SimVolumes, u64)> {
    let found = Arc::new(Mutex::new(Vec::new()));
    for disk in set.disks() {
        let (set, found, durable) = (set.clone(), found.clone(), durable.clone());
        disk.set_hook(move |_, _| {
            let mut found = found.lock().unwrap();
            let crashed = set.crash(seed << 32 | found.len() as u64);
            found.push((crashed, durable.load(Relaxed)));
        });
    }
    work();
    set.disks().iter().for_each(|disk| disk.clear_hook());
    std::mem::take(&mut found.lock().unwrap())
}

#[test]
fn no_crash_loses_a_flushed_block_or_makes_a_volume_stale() {
    for seed in 0..4 {
        let set = SimVolumes::striped(1 + seed as usize % 2, &[]).unwrap();
        let device = set.handle(&IoOptions::default()).unwrap();
        extend(&*device, 16, 100).unwrap();
        set.disks().iter().for_each(|disk| disk.set_capacity(Some(120)));
        let durable = Arc::new(AtomicU64::new(100));
        let spare = SimVolumes::path(set.disks().len());
        let mut points = crashes(&set, &durable, seed, || device.add_volume(&spare, None).unwrap());
        points.extend(crashes(&set, &durable, seed, || {
            for size in [170, 240, 310] {
                extend(&*device, durable.load(Relaxed), size).unwrap();
                durable.store(size, Relaxed);
            }
        }));
        assert!(set.disks().last().unwrap().size_blocks() > 50);

        for (number, (crashed, size)) in (0..).zip(points) {
            let device = open_holding(&crashed, size);
            let durable = Arc::new(AtomicU64::new(size));
            let again = crashes(&crashed, &durable, number, || extend(&*device, size, size + 10).unwrap());
            again
                .iter()
                .skip(number as usize % 3)
                .step_by(3)
                .for_each(|(crashed, size)| drop(open_holding(crashed, *size)));
            open_holding(&crashed.crash(0), size + 10);
        }
    }
}

#[test]
fn a_failure_while_extending_leaves_the_set_usable() {
    for operation in [Operation::Read, Operation::Write, Operation::Resize] {
        for (victim, nth) in (0..2).flat_map(|victim| (0..5).map(move |nth| (victim, nth))) {
            let set = SimVolumes::striped(2, &[1 << 20, 8 << 20]).unwrap();
            let device = set.handle(&IoOptions::default()).unwrap();
            extend(&*device, 16, 100).unwrap();
            let disk = &set.disks()[victim];
            disk.inject(operation, nth, Fault::Io);
            assert_eq!(extend(&*device, 100, 700).is_err(), disk.faults_fired() > 0);
            disk.clear_faults();
            extend(&*device, 100, 700).unwrap();
            open_holding(&set.crash(nth), 700);
        }
    }
}

#[test]
fn one_rotten_block_of_a_label_or_stamp_loses_nothing() {
    let set = SimVolumes::striped(2, &[]).unwrap();
    extend(&*set.handle(&IoOptions::default()).unwrap(), 16, 200).unwrap();
    let rotten = |victim: usize, blocks: &[u64]| {
        let copy = set.map(|_, disk| disk.duplicate());
        blocks.iter().for_each(|block| copy.disks()[victim].flip(block * 4096 + 30, 1));
        copy
    };
    for victim in 0..2 {
        for block in 4..16 {
            let copy = rotten(victim, &[block]);
            extend(&*open_holding(&copy, 200), 200, 210).unwrap();
            // The writer mended it, so the other copy may now rot.
            copy.disks()[victim].flip(if block == 4 { 9 } else { 4 } * 4096 + 30, 1);
            open_holding(&copy, 210);
        }
        let message = rotten(victim, &[4, 9]).handle(&IoOptions::default()).err().unwrap().to_string();
        assert!(
            message.starts_with(&format!("volume {victim}")) && message.contains("both copies"),
            "{message}"
        );
    }
}

#[test]
fn an_error_that_names_its_volume_keeps_its_number() {
    let cases = [
        (Operation::Write, Fault::NoSpace, libc::ENOSPC),
        (Operation::Flush, Fault::Io, libc::EIO),
        (Operation::Resize, Fault::Io, libc::EIO),
    ];
    for (operation, fault, number) in cases {
        let set = SimVolumes::striped(2, &[]).unwrap();
        let device = set.handle(&IoOptions::default()).unwrap();
        extend(&*device, 16, 200).unwrap();
        set.disks()[1].inject(operation, 0, fault);
        let error = extend(&*device, 200, 400).unwrap_err();
        assert!(error.to_string().contains("/simulated/01"), "{error}");
        assert_eq!(boundlib_io::errno(&error), Some(number), "{error}");
        assert_eq!(error.kind(), std::io::Error::from_raw_os_error(number).kind());
    }
    let capped = SimVolumes::striped(2, &[1 << 20]).unwrap().handle(&IoOptions::default()).unwrap();
    assert_eq!(boundlib_io::errno(&capped.resize(1000).unwrap_err()), Some(libc::ENOSPC));
}
