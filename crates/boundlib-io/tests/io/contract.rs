//! What every device promises, on every back end and in every access mode.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use boundlib_io::sim::SimDisk;
use boundlib_io::{Access, BLOCK_BYTES, Backend, Device, Extent, IoBuffer, IoOptions, LockKind, Purpose};

use crate::{fill, new_file, pattern, read, scratch};

const BLOCKS: u64 = 1500;

fn on_every_device(check: impl Fn(Arc<dyn Device>)) {
    let directory = scratch();
    let mut variants = Vec::new();
    for backend in [Backend::Auto, Backend::Threads] {
        for access in [Access::Auto, Access::Cached, Access::Direct] {
            variants.push(IoOptions { backend, access, ..IoOptions::default() });
        }
        variants.push(IoOptions {
            backend,
            queue_depth: 3,
            request_bytes: 12 << 10,
            fast_path: false,
            ..IoOptions::default()
        });
        variants.push(IoOptions {
            backend,
            queue_depth: 1,
            spin: Some(Duration::from_micros(50)),
            ..IoOptions::default()
        });
    }
    for (number, options) in variants.iter().enumerate() {
        println!("{options:?}");
        check(new_file(&directory.path().join(number.to_string()), BLOCKS as usize, options));
    }
    let simulated = SimDisk::new().handle();
    fill(&*simulated, BLOCKS as usize);
    check(simulated);
}

#[test]
fn random_work_matches_a_model() {
    on_every_device(|device| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut model = pattern(0, BLOCKS as usize).to_vec();
        let bytes_of =
            |extent: Extent| extent.start as usize * BLOCK_BYTES..extent.end() as usize * BLOCK_BYTES;
        for round in 0..9 {
            let purpose = [Purpose::Random, Purpose::Stream, Purpose::Recheck][round % 3];
            let mut extents: Vec<_> = (0..300)
                .map(|number| {
                    let blocks = if number == 0 { random.u64(1..900) } else { random.u64(1..4) };
                    Extent { start: random.u64(..=BLOCKS - blocks), blocks }
                })
                .collect();
            let mut seen = vec![0; extents.len()];
            let mut sink = |position: usize, bytes: &[u8]| {
                assert!(bytes == &model[bytes_of(extents[position])]);
                seen[position] += 1;
                ControlFlow::Continue(())
            };
            device.read_each(&extents, purpose, &mut sink).unwrap();
            assert!(seen.iter().all(|times| *times == 1));

            // Odd rounds use buffers that direct I/O can't.
            extents.truncate(40);
            let skew = round % 2;
            let mut buffers: Vec<_> =
                extents.iter().map(|at| IoBuffer::for_io(at.size_bytes() + skew).unwrap()).collect();
            let mut list: Vec<_> =
                extents.iter().zip(&mut buffers).map(|(at, to)| (at.start, &mut to[skew..])).collect();
            device.read_into(&mut list, purpose).unwrap();
            for (extent, (start, buffer)) in extents.iter().zip(&mut list) {
                assert!(**buffer == model[bytes_of(*extent)]);
                buffer.fill(0);
                device.read(*start, buffer, purpose).unwrap();
                assert!(**buffer == model[bytes_of(*extent)]);
            }

            let mut start = random.u64(..50);
            let mut writes = Vec::new();
            for buffer in &mut buffers {
                let extent = Extent { start, blocks: (buffer.len() / BLOCK_BYTES) as u64 };
                buffer[skew..].copy_from_slice(&pattern(random.u64(..1 << 40), extent.blocks as usize));
                model[bytes_of(extent)].copy_from_slice(&buffer[skew..]);
                writes.push((start, &buffer[skew..]));
                start = extent.end() + random.u64(..2);
            }
            random.shuffle(&mut writes);
            device.write(&writes[1..]).unwrap();
            device.write_durable(writes[0].0, writes[0].1).unwrap();
        }
        assert!(read(&*device.reopen().unwrap(), 0, BLOCKS as usize) == model);
        assert_eq!(device.stats().errors, 0);
    });
}

#[test]
fn bad_requests_are_errors_and_leave_the_device_usable() {
    on_every_device(|device| {
        let mut buffer = pattern(0, 2);
        for start in [BLOCKS - 1, BLOCKS, 1 << 40, u64::MAX] {
            for purpose in [Purpose::Random, Purpose::Stream, Purpose::Recheck] {
                assert_eq!(
                    device.read(start, &mut buffer, purpose).unwrap_err().kind(),
                    ErrorKind::UnexpectedEof
                );
                let mut extents: Vec<_> = (0..100).map(|at| Extent { start: at * 5, blocks: 1 }).collect();
                extents.push(Extent { start, blocks: 2 });
                let outcome = device.read_each(&extents, purpose, &mut |_, _| ControlFlow::Continue(()));
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::UnexpectedEof);
            }
        }
        assert_eq!(device.write(&[(0, &[0; 100])]).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert!(device.resize(u64::MAX).is_err());
        assert!(device.reopen().unwrap().write(&[(0, &buffer)]).is_err());
        assert_eq!(device.size_blocks().unwrap(), BLOCKS);
        assert!(read(&*device, 0, 600) == *pattern(0, 600));
    });
}

#[test]
fn a_sink_may_stop_panic_or_read() {
    on_every_device(|device| {
        let extents: Vec<_> = (0..400).map(|at| Extent { start: at * 3, blocks: 1 }).collect();
        let mut calls = 0;
        let mut sink = |_: usize, _: &[u8]| {
            assert!(read(&*device, 7, 300) == *pattern(7, 300));
            calls += 1;
            if calls == 3 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        device.read_each(&extents, Purpose::Random, &mut sink).unwrap();
        assert_eq!(calls, 3);
        let panicking = || {
            device.read_each(&extents, Purpose::Stream, &mut |_, _| std::panic::resume_unwind(Box::new(())))
        };
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());
        assert!(read(&*device, 0, 600) == *pattern(0, 600));
    });
}

#[test]
fn another_handle_sees_growth_past_4_gib_and_shrinking() {
    let directory = scratch();
    let path = directory.path().join("sparse");
    let far = (5 << 30) / BLOCK_BYTES as u64;
    std::fs::File::create(&path).unwrap().set_len(far * BLOCK_BYTES as u64).unwrap();
    for device in [boundlib_io::open(&path, true, &IoOptions::default()).unwrap(), SimDisk::new().handle()] {
        let reader = device.reopen().unwrap();
        device.resize(far + 2).unwrap();
        device.write(&[(far, &pattern(far, 2))]).unwrap();
        assert_eq!(reader.size_blocks().unwrap(), far + 2);
        assert!(read(&*reader, far, 2) == *pattern(far, 2));
        device.resize(far + 1).unwrap();
        assert_eq!(reader.size_blocks().unwrap(), far + 1);
        assert!(reader.read(far + 1, &mut pattern(0, 1), Purpose::Random).is_err());
    }
}

#[test]
fn locks_in_memory_behave_as_the_kernels_do() {
    let directory = scratch();
    let path = directory.path().join("locks");
    std::fs::write(&path, "").unwrap();
    let disk = SimDisk::new();
    let open = || [boundlib_io::open(&path, true, &IoOptions::default()).unwrap(), disk.handle()];
    let mut owners = [open(), open()];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let owner = random.usize(..2);
        let start = random.u64(..30);
        let range = start..start + random.u64(1..8);
        let kind = if random.bool() { LockKind::Shared } else { LockKind::Exclusive };
        let [real, simulated] = owners[owner].each_ref().map(|device| device.locks());
        match random.u8(..40) {
            0 => owners[owner] = open(),
            1..12 => [real, simulated].iter().for_each(|locks| locks.unlock(range.clone()).unwrap()),
            12..28 => assert_eq!(
                real.try_lock(range.clone(), kind).unwrap(),
                simulated.try_lock(range, kind).unwrap()
            ),
            _ => assert_eq!(
                real.conflict(start..start + 1, kind).unwrap(),
                simulated.conflict(start..start + 1, kind).unwrap()
            ),
        }
    }
}

#[test]
fn counters_tell_merging_depth_and_kinds_of_write() {
    let device = SimDisk::new().handle_with(&IoOptions { queue_depth: 10, ..IoOptions::default() });
    device.resize(1000).unwrap();
    let block = pattern(0, 1);
    device.write(&[(2, &block), (0, &block), (1, &block), (9, &block)]).unwrap();
    device.set_written_blocks(10);
    device.write(&[(3, &block)]).unwrap();
    let extents: Vec<_> =
        (0..100).map(|at| at * 10).chain([1, 3]).map(|start| Extent { start, blocks: 1 }).collect();
    let before = device.stats().reads;
    device.read_each(&extents, Purpose::Random, &mut |_, _| ControlFlow::Continue(())).unwrap();
    let stats = device.stats();
    assert_eq!((stats.first_writes.requests, stats.first_writes.blocks), (2, 4));
    assert_eq!((stats.overwrites.requests, stats.overwrites.blocks), (1, 1));
    assert_eq!((stats.reads.requests - before.requests, stats.reads.blocks - before.blocks), (100, 103));
    assert_eq!(stats.reads.system_calls - before.system_calls, 10);
    assert_eq!(stats.deepest_queue, 10);
}
