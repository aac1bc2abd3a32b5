//! Forked children of a process with open libraries and running scans.

use std::sync::atomic::{AtomicBool, Ordering};

use boundlib::arrow_array::RecordBatchIterator;
use boundlib::{Error, Library, Mode, Scan, WriteOptions};

use crate::child::{Signal, fork};
use crate::model::{batch, ids_of, noise};
use crate::options;

/// Enough for a scan of several batches.
const ROWS: i64 = 80_000;

fn rest_of(scan: &mut Scan) -> Vec<i64> {
    scan.flat_map(|batch| ids_of(&batch.unwrap())).collect()
}

#[test]
fn scans_carry_on_in_a_child_and_on_another_thread() {
    let directory = tempfile::tempdir().unwrap();
    let library = Library::open(directory.path().join("f.blib"), Mode::Create).unwrap();
    let rows = batch("t", &Vec::from_iter(0..ROWS));
    let rows = RecordBatchIterator::new([Ok(rows.clone())], rows.schema());
    let table = library.write("t", rows, &WriteOptions::default()).unwrap();
    let start = || {
        let mut scan = table.scan(None, ..).unwrap();
        (scan.next_batch().unwrap().unwrap().num_rows() as i64, scan)
    };
    // The thread that started the scan is gone, with its requests still wanted.
    let (first, mut scan) = std::thread::scope(|scope| scope.spawn(start).join().unwrap());
    assert!(first < ROWS);
    let child = fork(|| assert!(rest_of(&mut scan) == Vec::from_iter(first..ROWS)));
    assert!(rest_of(&mut scan) == Vec::from_iter(first..ROWS));
    child.expect_success();
}

#[test]
fn a_child_of_busy_threads_reads_and_never_hangs() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("f.blib");
    let library = Library::open_with(&path, Mode::Create, &options()).unwrap();
    let table = library.write_batch("t", &batch("t", &Vec::from_iter(0..6000))).unwrap();
    let log = library.write_batch("log", &batch("log", &[])).unwrap();
    // A child's snapshot lasts only as long as someone holds it.
    let _held = library.snapshot().unwrap();
    let is_done = AtomicBool::new(false);
    let repeat = |work: &dyn Fn(u64)| (0..).take_while(|_| !is_done.load(Ordering::Relaxed)).for_each(work);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| repeat(&|n| _ = log.append_batch(&batch("log", &[n as i64])).unwrap()));
        scope.spawn(|| repeat(&|n| _ = table.take(&[n * 37 % 6000, n * 101 % 6000], None).unwrap()));
        let forking = scope.spawn(|| {
            for _ in 0..12 {
                fork(|| {
                    assert_eq!(ids_of(&table.take(&[5999, 7, 3000], None).unwrap()), [5999, 7, 3000]);
                    let ids = rest_of(&mut log.scan(None, ..).unwrap());
                    assert!(ids.iter().copied().eq(0..ids.len() as i64));
                    assert!(matches!(table.delete(&[0]), Err(Error::ReadOnly(_))));
                })
                .expect_success();
            }
        });
        let outcome = forking.join();
        is_done.store(true, Ordering::Relaxed);
        outcome
    });
    outcome.unwrap();
}

#[test]
fn a_child_neither_releases_nor_keeps_its_parents_locks() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("f.blib");
    let open = |mode| Library::open_with(&path, mode, &options());
    let writer = open(Mode::Create).unwrap();
    writer.write_blob("blob", noise(0, 100)).unwrap();
    let reader = open(Mode::Read).unwrap();
    writer.write_blob("blob", noise(1, 100)).unwrap();

    let transaction = writer.begin().unwrap();
    fork(|| writer.close().and(reader.close()).unwrap()).expect_success();
    assert!(matches!(open(Mode::Append).unwrap().begin(), Err(Error::Locked(_))));
    assert!(writer.info().unwrap().oldest_reader.is_some());

    let started = Signal::new();
    let idler = fork(|| {
        started.send();
        Signal::new().wait();
    });
    started.wait();
    drop((transaction, writer, reader));
    // With the default timeout, since another test's child may be just starting.
    assert!(
        Library::open(&path, Mode::Append).unwrap().begin().unwrap().info().unwrap().oldest_reader.is_none()
    );
    idler.kill();
}

#[test]
fn a_writers_child_refreshes_past_the_log_and_past_an_expired_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    let library = Library::open(directory.path().join("f.blib"), Mode::Create).unwrap();
    let table = library.write_batch("t", &batch("t", &[0])).unwrap();
    let append = |id| _ = table.append_batch(&batch("t", &[id])).unwrap();
    (1..4).for_each(append);
    for expires in [false, true] {
        let (changed, rows) = (Signal::new(), table.len().unwrap());
        let child = fork(|| {
            changed.wait();
            match table.len() {
                Ok(found) => assert!(!expires && found == rows),
                Err(error) => assert!(expires && matches!(error, Error::SnapshotExpired(_)), "{error}"),
            }
            assert!(library.refresh().unwrap());
            assert_eq!(rest_of(&mut table.scan(None, ..).unwrap()), Vec::from_iter(0..=rows as i64));
        });
        append(rows as i64);
        (0..if expires { 3 } else { 0 }).for_each(|_| _ = library.write_blob("blob", noise(0, 10)).unwrap());
        changed.send();
        child.expect_success();
    }
}
