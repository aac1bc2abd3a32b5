//! Interleavings that threads seldom meet by chance, each brought about on purpose.

use std::io::Read;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use boundlib::Mode;
use boundlib_io::LockKind;
use boundlib_io::sim::{Event, SimDisk};

use crate::device::Quirky;
use crate::model::{Content, audit, batch, content, noise};
use crate::open;

#[test]
fn a_snapshot_taken_in_a_savepoint_outlives_the_rollback_of_its_transaction() {
    let ids: Vec<i64> = (0..2500).collect();
    for (depth, keeps_savepoints) in [(1, false), (2, false), (1, true), (2, true)] {
        let disk = SimDisk::new();
        let library = open(&disk, Mode::Create).unwrap();
        let mut levels = vec![library.begin().unwrap()];
        // A blob's pages go to the disk before the commit, whatever its size.
        levels[0].write_blob("blob", noise(1, 600_000)).unwrap();
        levels[0].write_batch("t", &batch("t", &ids)).unwrap();
        (0..depth).for_each(|outer| levels.push(levels[outer].begin().unwrap()));
        let snapshot = levels[depth].snapshot().unwrap();
        for savepoint in levels.drain(1..).rev() {
            if keeps_savepoints { savepoint.commit().unwrap() } else { savepoint.rollback() }
        }
        drop(levels);
        // Several checkpoints, each of which would reuse the blocks if it could.
        (0..3).for_each(|seed| _ = library.write_blob("over", noise(seed, 800_000)).unwrap());
        assert!(content(&snapshot, "t").unwrap() == Content::Table(ids.clone()));
        assert!(content(&snapshot, "blob").unwrap() == Content::Blob(noise(1, 600_000).into()));
        audit(&library, disk.size_blocks()).unwrap();
    }
}

#[test]
fn a_checkpoint_cannot_be_pinned_while_the_root_that_excludes_it_is_written() {
    let disk = SimDisk::new();
    let device = Quirky::new(&disk, None);
    let library = device.open(Mode::Create).unwrap();
    let checkpoint = {
        let library = library.clone();
        move || _ = library.write_blob("blob", noise(0, 10)).unwrap()
    };
    checkpoint();
    let snapshot = library.snapshot().unwrap();
    let pin = (1 << 60) + snapshot.commit_number();
    checkpoint();

    // The writer makes a checkpoint when the snapshot is gone and its byte is still locked.
    *device.before_unlock.lock().unwrap() = Some(Box::new(checkpoint.clone()));
    drop(snapshot);
    assert!(device.before_unlock.lock().unwrap().is_none());
    let (tell, pinned) = mpsc::channel();
    disk.set_hook(move |disk, event| {
        if matches!(event, Event::Write(extent) if extent.start < 2) {
            tell.send(disk.handle().locks().try_lock(pin..pin + 1, LockKind::Shared).unwrap()).unwrap();
        }
    });
    checkpoint();
    let pinned: Vec<bool> = pinned.try_iter().collect();
    assert!(!pinned.is_empty() && !pinned.contains(&true), "{pinned:?}");
}

/// The kernel tells only one flush of a lost write, so the root's could swallow the error of a commit's.
#[test]
fn reclaiming_space_waits_for_a_commit_that_is_being_flushed() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create).unwrap();
    let table = library.write_batch("t", &batch("t", &[1])).unwrap();
    library.write_blob("large", std::io::repeat(7).take(5 << 20)).unwrap();
    let reader = open(&disk, Mode::Read).unwrap();
    library.remove("large").unwrap();
    table.append_batch(&batch("t", &[2])).unwrap();

    let ((announce, writes), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let pause = Mutex::new(Some(resumed));
    disk.set_hook(move |_, event| {
        if let Event::Write(extent) = event {
            let pause = pause.lock().unwrap().take();
            let _ = announce.send(extent.start);
            pause.inspect(|resumed| _ = resumed.recv());
        }
    });
    std::thread::scope(|scope| {
        scope.spawn(|| table.append_batch(&batch("t", &[3])).unwrap());
        writes.recv().unwrap();
        // The frame is written and not durable. With the reader gone, the next transaction reclaims.
        reader.close().unwrap();
        scope.spawn(|| library.transaction(|| Ok(())).unwrap());
        let early = writes.recv_timeout(Duration::from_millis(300));
        drop(resume);
        assert!(early.is_err(), "block {early:?} was written meanwhile");
    });
    disk.clear_hook();
    assert_eq!(writes.try_iter().collect::<Vec<_>>(), [1], "root B should have been written afterwards");
}
