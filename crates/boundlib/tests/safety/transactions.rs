//! Transactions as values: savepoints, other threads, and commits that are not durable yet.

use std::io::Read;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use boundlib::{Error, Library, Mode};
use boundlib_io::sim::{Event, Fault, Operation, SimDisk};

use crate::model::{Content, audit, batch, content, noise};
use crate::open;

pub fn open_patiently(disk: &SimDisk, mode: Mode) -> Library {
    Library::on_device(disk.handle(), "sim.blib", mode, &crate::patient()).unwrap()
}

pub fn ids(library: &Library, name: &str) -> Vec<i64> {
    match content(&library.snapshot().unwrap(), name).unwrap() {
        Content::Table(ids) => ids,
        Content::Blob(_) => panic!("{name} is not a table"),
    }
}

/// Pauses the next write until the sender is dropped. The receiver tells when it has begun.
fn pause_next_write(disk: &SimDisk) -> (mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((announce, paused), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let pause = Mutex::new(Some(resumed));
    disk.set_hook(move |_, event| {
        if let Event::Write(_) = event {
            let pause = pause.lock().unwrap().take();
            pause.inspect(|resumed| _ = (announce.send(()), resumed.recv()));
        }
    });
    (paused, resume)
}

#[test]
fn a_transaction_writes_on_a_commit_in_flight_and_never_reads_one_that_fails() {
    let disk = SimDisk::new();
    let library = open_patiently(&disk, Mode::Create);
    let table = library.write_batch("t", &batch("t", &[1])).unwrap();
    table.append_batch(&batch("t", &[2])).unwrap();
    let (paused, resume) = pause_next_write(&disk);
    std::thread::scope(|scope| {
        let in_flight = scope.spawn(|| table.append_batch(&batch("t", &[3])));
        paused.recv().unwrap();
        let transaction = library.begin().unwrap();
        let own = transaction.table("t").unwrap();
        own.append_batch(&batch("t", &[4])).unwrap();
        let read = scope.spawn(move || own.len());
        std::thread::sleep(Duration::from_millis(50));
        assert!(!read.is_finished());
        disk.inject(Operation::Flush, 0, Fault::Io);
        drop(resume);
        assert!(in_flight.join().unwrap().is_err());
        assert!(matches!(read.join().unwrap(), Err(Error::Poisoned(_))));
        assert!(transaction.commit().is_err());
    });
    assert_eq!(ids(&library, "t"), [1, 2]);
}

/// Past 32 MiB of pages in memory, a transaction stores them at its next change.
#[test]
fn pages_that_a_savepoint_stored_early_are_stored_again_after_its_rollback() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create).unwrap();
    let transaction = library.begin().unwrap();
    for number in 0..9 {
        transaction.write_blob(&number.to_string(), std::io::repeat(7).take(4_000_000)).unwrap();
    }
    let stored_blocks = |library: &Library| library.member_info("0").unwrap().blocks;
    let savepoint = transaction.begin().unwrap();
    savepoint.remove("8").unwrap();
    assert!(stored_blocks(&savepoint) > 0);
    savepoint.rollback();
    assert_eq!(stored_blocks(&transaction), 0);
    transaction.remove("7").unwrap();
    assert!(stored_blocks(&transaction) > 0);
    transaction.commit().unwrap();
    audit(&library, disk.size_blocks()).unwrap();
}

#[test]
fn a_rollback_during_another_threads_change_undoes_that_too() {
    let disk = SimDisk::new();
    let library = open_patiently(&disk, Mode::Create);
    let transaction = library.begin().unwrap();
    let (shared, (paused, resume)) = (transaction.clone(), pause_next_write(&disk));
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| shared.write_blob("late", std::io::repeat(7).take(5 << 20)));
        paused.recv().unwrap();
        transaction.rollback();
        drop(resume);
        library.write_blob("kept", noise(0, 9000)).unwrap();
        assert!(matches!(writing.join().unwrap(), Err(Error::Closed(_))));
    });
    assert_eq!(library.names().unwrap(), ["kept"]);
    audit(&library, disk.size_blocks()).unwrap();
}

#[test]
fn a_commit_out_of_order_fails_and_undoes_both_levels() {
    let library = open(&SimDisk::new(), Mode::Create).unwrap();
    let outer = library.begin().unwrap();
    let inner = outer.begin().unwrap();
    inner.write_blob("blob", noise(0, 10)).unwrap();
    assert!(matches!(library.begin(), Err(Error::Locked(_))));
    assert!(matches!(outer.commit(), Err(Error::Locked(_))));
    assert!(matches!(inner.commit(), Err(Error::Closed(_))));
    library.write_blob("other", noise(0, 10)).unwrap();
    assert_eq!(library.names().unwrap(), ["other"]);
}
