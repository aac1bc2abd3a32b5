//! Real files: creation, refusals, routes and buffers.

use std::io::{self, ErrorKind};

use boundlib_io::{BLOCK_BYTES, Extent, IoBuffer, IoOptions, Purpose, Tier, create, open};

use crate::{new_file, pattern, scratch};

#[test]
fn creation_is_all_or_nothing() {
    let directory = scratch();
    let (path, options) = (directory.path().join("a.blib"), IoOptions::default());
    let failed = create(&path, &options, &mut |device| device.resize(4).and(Err(io::Error::other("no"))));
    assert_eq!(failed.unwrap_err().to_string(), "no");
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);

    let beaten = create(&path, &options, &mut |_| std::fs::write(&path, "first"));
    assert_eq!(beaten.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(std::fs::read(&path).unwrap(), b"first");
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn only_regular_files_open() {
    let directory = scratch();
    let pipe = directory.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let refusal = |path: &std::path::Path| open(path, false, &IoOptions::default()).err().unwrap().kind();
    assert_eq!(refusal(&pipe), ErrorKind::InvalidInput);
    assert_eq!(refusal(directory.path()), ErrorKind::IsADirectory);
    assert_eq!(refusal(&directory.path().join("absent")), ErrorKind::NotFound);
    let shallow = open(&pipe, false, &IoOptions { queue_depth: 0, ..IoOptions::default() });
    assert!(shallow.err().unwrap().to_string().contains("1 to 255"));
}

#[test]
fn a_scan_is_direct_unless_it_is_to_be_kept() {
    let directory = scratch();
    let device = new_file(&directory.path().join("a"), 1024, &IoOptions::default());
    if let Some(reason) = device.stats().direct_fallback_reason {
        return eprintln!("skipped: {reason}");
    }
    let mut buffer = IoBuffer::for_io(1024 * BLOCK_BYTES).unwrap();
    let mut direct_blocks_of_a_scan = |purpose| {
        let before = device.stats().direct_blocks;
        device.read_into(&mut [(0, &mut buffer)], purpose).unwrap();
        device.stats().direct_blocks - before
    };
    assert_eq!(direct_blocks_of_a_scan(Purpose::Stream), 1024);
    assert!(!device.is_cached(Extent { start: 0, blocks: 1024 }));
    assert_eq!(direct_blocks_of_a_scan(Purpose::Keep), 0);
    assert!(device.is_cached(Extent { start: 0, blocks: 1024 }));
    assert_eq!(device.read(5, &mut pattern(0, 1), Purpose::Random).unwrap(), Tier::KernelCache);
    assert_eq!(device.read(5, &mut pattern(0, 1), Purpose::Recheck).unwrap(), Tier::Device);
}

#[test]
fn buffers_are_aligned_and_refused_when_too_large() {
    for size in [0, 1, 4096, 100_000, 200_000, (2 << 20) + 1] {
        for mut buffer in [IoBuffer::for_io(size).unwrap(), IoBuffer::for_arrow(size).unwrap()] {
            buffer.fill(1);
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % BLOCK_BYTES), (size, 0));
        }
    }
    for size in [1 << 60, usize::MAX] {
        assert_eq!(IoBuffer::for_io(size).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}
