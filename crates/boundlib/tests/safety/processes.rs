//! Real processes on a real file: killed writers, live and dead readers, and rivals for the lock.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use boundlib::{Error, Library, Mode, OpenOptions};

use crate::child::{Signal, fork};
use crate::model::{Content, audit, batch, contents, noise};

const WINDOW: i64 = 12;

/// Commit `n` leaves the last `WINDOW` numbers in two tables, and in a blob the last multiple of five.
fn advance(library: &Library, n: i64) {
    let change = || {
        for name in ["a", "b"] {
            let table = library.table(name)?;
            table.append_batch(&batch(name, &[n]))?;
            table.delete(&[0])?;
        }
        if n % 5 == 0 { library.write_blob("blob", noise(n as u64, 5000)).map(drop) } else { Ok(()) }
    };
    library.transaction(change).unwrap();
}

fn create(path: &Path) -> Library {
    let (library, ids) = (Library::open(path, Mode::Create).unwrap(), Vec::from_iter(1 - WINDOW..=0));
    library.write_batch("a", &batch("a", &ids)).and(library.write_batch("b", &batch("b", &ids))).unwrap();
    library.write_blob("blob", noise(0, 5000)).unwrap();
    library
}

/// The `n` of the snapshot, which must be whole.
fn position(library: &Library) -> i64 {
    let found = contents(&library.snapshot().unwrap()).unwrap();
    let Content::Table(ids) = &found["a"] else { panic!("a is not a table") };
    let n = *ids.last().unwrap();
    assert_eq!(*ids, Vec::from_iter(n + 1 - WINDOW..=n));
    assert!(
        found["b"] == found["a"] && found["blob"] == Content::Blob(noise((n - n % 5) as u64, 5000).into())
    );
    n
}

#[test]
fn a_writer_killed_200_times_loses_nothing_and_its_readers_see_whole_snapshots() {
    let directory = tempfile::tempdir().unwrap();
    let (path, stop) = (directory.path().join("k.blib"), directory.path().join("stop"));
    drop(create(&path));
    let readers = [true, false].map(|stays_open| {
        fork(|| {
            let (mut library, mut seen, mut changes) = (Library::open(&path, Mode::Read).unwrap(), 0, 0);
            while !stop.exists() {
                sleep(Duration::from_millis(if cfg!(debug_assertions) { 30 } else { 1 }));
                // The writer has been reusing space meanwhile.
                assert!(changes == 0 || position(&library) == seen);
                match stays_open {
                    true => _ = library.refresh().unwrap(),
                    false => library = Library::open(&path, Mode::Read).unwrap(),
                }
                let n = position(&library);
                assert!(n >= seen, "a reader went back from {seen} to {n}");
                (seen, changes) = (n, changes + u32::from(n > seen));
            }
            assert!(changes > 5, "a reader saw only {changes} commits");
        })
    });
    let (acknowledged, mut random, mut known) =
        (tempfile::tempfile().unwrap(), fastrand::Rng::with_seed(1), 0);
    acknowledged.set_len(8).unwrap();
    for round in 0..200 {
        let started = Signal::new();
        let writer = fork(|| {
            let library = Library::open(&path, Mode::Append).unwrap();
            for n in known + 1.. {
                advance(&library, n);
                acknowledged.write_all_at(&n.to_le_bytes(), 0).unwrap();
                if n == known + 1 {
                    started.send();
                }
            }
        });
        // The others die as they recover.
        if round % 4 > 0 {
            started.wait();
        }
        sleep(Duration::from_micros(random.u64(..5000)));
        writer.kill();
        let mut bytes = [0; 8];
        acknowledged.read_exact_at(&mut bytes, 0).unwrap();
        let least = known.max(i64::from_le_bytes(bytes));
        known = position(&Library::open(&path, Mode::Read).unwrap());
        assert!(known == least || known == least + 1, "round {round}: at {known}, with {least} acknowledged");
    }
    std::fs::write(&stop, "").unwrap();
    readers.into_iter().for_each(|reader| reader.expect_success());
    let library = Library::open(&path, Mode::Append).unwrap();
    audit(&library, library.info().unwrap().total_blocks).unwrap();
    assert_eq!(library.verify().unwrap().problems, []);
}

#[test]
fn a_reader_holds_space_until_it_dies() {
    let directory = tempfile::tempdir().unwrap();
    let (path, ready) = (directory.path().join("r.blib"), Signal::new());
    let library = create(&path);
    library.write_blob("churn", noise(99, 100_000)).unwrap();
    let reader = fork(|| {
        let _library = Library::open(&path, Mode::Read).unwrap();
        ready.send();
        Signal::new().wait();
    });
    ready.wait();
    let churn = || {
        (0..12).for_each(|seed| _ = library.write_blob("churn", noise(seed, 100_000)).unwrap());
        library.info().unwrap()
    };
    let held = churn();
    // The one version of the blob that it can see.
    assert!(held.oldest_reader.is_some() && (25..40).contains(&held.waiting_blocks), "{held:?}");
    reader.kill();
    let freed = churn();
    assert!(freed.oldest_reader.is_none() && freed.total_blocks <= held.total_blocks, "{freed:?}");
}

#[test]
fn a_second_writer_waits_and_then_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let (path, refused) = (directory.path().join("w.blib"), Signal::new());
    let library = create(&path);
    let open = |timeout| {
        let mut options = OpenOptions::default();
        options.timeout = Some(timeout);
        Library::open_with(&path, Mode::Append, &options)
    };
    let rival = fork(|| {
        let (start, timeout) = (Instant::now(), Duration::from_millis(100));
        assert!(matches!(open(timeout), Err(Error::Locked(_))) && start.elapsed() >= timeout);
        refused.send();
        assert_eq!(position(&open(Duration::from_secs(100)).unwrap()), 1);
    });
    refused.wait();
    assert!(matches!(open(Duration::ZERO), Err(Error::Locked(_))), "nor may one process write twice");
    advance(&library, 1);
    library.close().unwrap();
    rival.expect_success();
}

#[test]
fn threads_that_commit_while_the_library_closes_keep_what_was_acknowledged() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("t.blib");
    for _ in 0..5 {
        let library = Library::open(&path, Mode::Overwrite).unwrap();
        let table = library.write_batch("t", &batch("t", &[])).unwrap();
        let append = |id: &i64| match table.append_batch(&batch("t", &[*id])) {
            Err(Error::Closed(_)) => false,
            result => result.unwrap() == 1,
        };
        let mut acknowledged: Vec<i64> = std::thread::scope(|scope| {
            let threads = [0, 1, 2, 3]
                .map(|first| scope.spawn(move || Vec::from_iter((first..).step_by(4).take_while(append))));
            while table.len().unwrap() < 20 {
                sleep(Duration::from_millis(1));
            }
            library.close().unwrap();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        let library = Library::open(&path, Mode::Read).unwrap();
        let Some(Content::Table(mut ids)) = contents(&library.snapshot().unwrap()).unwrap().remove("t")
        else {
            panic!("t is not a table")
        };
        ids.sort_unstable();
        acknowledged.sort_unstable();
        assert_eq!(ids, acknowledged);
        assert_eq!(library.verify().unwrap().problems, []);
    }
}
