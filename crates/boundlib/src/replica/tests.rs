//! Deltas that lie, and crashes while one is applied. The mover's tests have the honest cases.

use boundlib_io::BLOCK_BYTES;
use boundlib_io::sim::{Fault, Operation, SimDisk};

use super::*;
use crate::{Library, Mode, OpenOptions, Result};

const WHOLE: Request = Request { members: &[], replace: false, resend: false, sends_whole: false };

fn open(disk: &SimDisk) -> Library {
    Library::on_device(disk.handle(), "test", Mode::Append, &OpenOptions::default()).unwrap()
}

fn delta(source: &Library, copy: &Library, request: &Request) -> Vec<u8> {
    let Ok(Plan::Send(delta)) = plan(source, &holding(Some(copy), request).unwrap(), request) else {
        panic!("there is something to send");
    };
    let mut bytes = vec![0; (delta.size_bytes() as usize).next_multiple_of(BLOCK_BYTES)];
    delta.read(0, &mut bytes).unwrap();
    bytes[..delta.size_bytes() as usize].to_vec()
}

fn receive(copy: &Library, delta: &[u8], request: &Request) -> Result<Result<(), Refusal>> {
    let read = |offset: u64, buffer: &mut [u8]| {
        let rest = &delta[offset as usize..];
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(())
    };
    apply(copy, delta.len() as u64, &read, request)
}

fn blobs(library: &Library) -> Vec<(Vec<u8>, String)> {
    library.names().unwrap().into_iter().map(|name| (library.read_blob(&name).unwrap(), name)).collect()
}

/// A source, the disk of its copy, and the delta of a change that keeps, adds and drops a member.
fn changed() -> (Library, SimDisk, Vec<u8>) {
    let (source, disk) = (open(&SimDisk::new()), SimDisk::new());
    source.write_blob("kept", &[1; 5000][..]).unwrap();
    source.write_blob("dropped", &[2; 100][..]).unwrap();
    let copy = open(&disk);
    receive(&copy, &delta(&source, &copy, &WHOLE), &WHOLE).unwrap().unwrap();
    source.remove("dropped").unwrap();
    source.write_blob("added", &[3; 100][..]).unwrap();
    let delta = delta(&source, &copy, &WHOLE);
    (source, disk, delta)
}

#[test]
fn a_damaged_delta_changes_nothing_or_is_harmless() {
    let (source, disk, delta) = changed();
    let mut copy = open(&disk.duplicate());
    let before = blobs(&copy);
    let mut random = fastrand::Rng::with_seed(3);
    for position in (BLOCK_BYTES..delta.len()).chain([0]) {
        let mut flipped = delta.clone();
        flipped[position] ^= 1 << random.u8(..8);
        for damaged in [&delta[..position], &flipped] {
            if let Ok(Ok(())) = receive(&copy, damaged, &WHOLE) {
                assert_eq!(blobs(&copy), blobs(&source), "byte {position}");
                copy = open(&disk.duplicate());
            }
            assert_eq!(blobs(&copy), before, "byte {position}");
        }
    }
}

#[test]
fn the_receiver_holds_the_sender_to_the_request() {
    let (source, disk, stale) = changed();
    let copy = open(&disk);
    copy.write_blob("own", &b"x"[..]).unwrap();
    assert_eq!(receive(&copy, &stale, &WHOLE).unwrap(), Err(Refusal::Changed));
    let forced = delta(&source, &copy, &Request { replace: true, ..WHOLE });
    assert!(matches!(receive(&copy, &forced, &WHOLE).unwrap(), Err(Refusal::Diverged(_))));
    let unasked = delta(&source, &copy, &Request { members: &["added".into()], ..WHOLE });
    assert!(receive(&copy, &unasked, &Request { members: &["asked".into()], ..WHOLE }).is_err());
    assert_eq!(copy.names().unwrap(), ["dropped", "kept", "own"]);
}

#[test]
fn a_crash_leaves_the_old_copy_or_the_new() {
    let (source, disk, delta) = changed();
    let before = blobs(&open(&disk.duplicate()));
    let mut were_applied = Vec::new();
    for (operation, nth) in
        [Operation::Write, Operation::Flush].into_iter().flat_map(|kind| (0..6).map(move |nth| (kind, nth)))
    {
        let disk = disk.duplicate();
        let copy = open(&disk);
        disk.inject(operation, nth, Fault::Io);
        let is_acknowledged = receive(&copy, &delta, &WHOLE).is_ok();
        let after = blobs(&open(&disk.crash(nth)));
        assert!(after == blobs(&source) || (after == before && !is_acknowledged), "{operation:?} {nth}");
        were_applied.push(after != before);
    }
    assert!(were_applied.contains(&true) && were_applied.contains(&false));
}
