//! Real processes on a real file: killed writers, live and dead readers, and rivals for the lock.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use boundlib::{Error, Library, Mode, OpenOptions};

use crate::child::{Child, Signal, fork};
use crate::model::{Content, audit, batch, contents, noise};
use crate::transactions::ids;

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
fn a_waiter_is_told_who_is_writing_and_goes_on_when_that_is_killed() {
    let directory = tempfile::tempdir().unwrap();
    let (path, begun) = (directory.path().join("w.blib"), Signal::new());
    drop(create(&path));
    let holder = fork(|| {
        let transaction = Library::open(&path, Mode::Append).unwrap().begin().unwrap();
        advance(&transaction, 1);
        begun.send();
        Signal::new().wait();
    });
    begun.wait();
    let (mut options, timeout) = (OpenOptions::default(), Duration::from_millis(150));
    options.timeout = Some(timeout);
    let (hasty, start) = (Library::open_with(&path, Mode::Append, &options).unwrap(), Instant::now());
    let Err(Error::Locked(message)) = hasty.begin() else { panic!("two transactions at once") };
    assert!(
        start.elapsed() >= timeout && message.contains(&format!("process {} on", holder.id())),
        "{message}"
    );
    let told = Library::open(&path, Mode::Read).unwrap().info().unwrap().writer.unwrap();
    assert!(told.process == Some(holder.id()) && told.host.and(told.job).and(told.since).is_some());

    let patient = Library::open(&path, Mode::Append).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| position(&patient.begin().unwrap()));
        holder.kill();
        assert_eq!(waiter.join().unwrap(), 0);
    });
}

/// Each commit reads a counter, raises it, and records its own number at that place in a list.
#[test]
fn eight_writers_killed_at_random_lose_and_double_nothing() {
    const WRITERS: i64 = 8;
    let commits =
        crate::setting("BOUNDLIB_COMMITS").unwrap_or(if cfg!(debug_assertions) { 40 } else { 500 }) as i64;
    let directory = tempfile::tempdir().unwrap();
    let (path, acknowledged) = (directory.path().join("m.blib"), tempfile::tempfile().unwrap());
    let library = Library::open(&path, Mode::Create).unwrap();
    library
        .write_batch("counter", &batch("counter", &[0]))
        .and(library.write_batch("list", &batch("list", &[])))
        .unwrap();
    library.close().unwrap();
    acknowledged.set_len(8 * WRITERS as u64).unwrap();
    let done = |writer: i64| {
        let mut bytes = [0; 8];
        acknowledged.read_exact_at(&mut bytes, 8 * writer as u64).unwrap();
        i64::from_le_bytes(bytes)
    };
    let work = |writer: i64| {
        let library = Library::open(&path, Mode::Append).unwrap();
        // The commit that was in flight when this writer was last killed may have been made.
        let made =
            ids(&library.begin().unwrap(), "list").iter().filter(|&id| id % WRITERS == writer).count() as i64;
        assert!((0..=1).contains(&(made - done(writer))), "{made} made, and {} acknowledged", done(writer));
        for number in made..=commits {
            acknowledged.write_all_at(&number.to_le_bytes(), 8 * writer as u64).unwrap();
            if number == commits {
                Signal::new().wait();
            }
            let transaction = library.begin().unwrap();
            let (count, list) = (ids(&transaction, "counter")[0], transaction.table("list").unwrap());
            assert_eq!(list.len().unwrap(), count as u64);
            transaction.table("counter").unwrap().update(&[0], &batch("counter", &[count + 1])).unwrap();
            list.append_batch(&batch("list", &[number * WRITERS + writer])).unwrap();
            if count % 37 == 0 {
                transaction.write_blob("blob", noise(count as u64, 20_000)).unwrap();
            }
            transaction.commit().unwrap();
        }
    };
    let mut children = Vec::from_iter((0..WRITERS).map(|writer| Some(fork(|| work(writer)))));
    let (mut random, mut kills, mut next_kill) = (fastrand::Rng::with_seed(1), 0, 0);
    let (watcher, start) = (Library::open(&path, Mode::Read).unwrap(), Instant::now());
    loop {
        let total: i64 = (0..WRITERS).map(done).sum();
        if total == WRITERS * commits {
            break;
        }
        assert!(start.elapsed() < Duration::from_secs(500), "stuck at {total} commits");
        sleep(Duration::from_micros(random.u64(..3000)));
        if total >= next_kill {
            // Half of the time, the one that has the lease.
            let holder =
                watcher.info().unwrap().writer.and_then(|holder| holder.process).filter(|_| random.bool());
            let is_holder = |child: &Option<Child>| child.as_ref().map(Child::id) == holder;
            let victim =
                children.iter().position(is_holder).unwrap_or_else(|| random.usize(..children.len()));
            children[victim].take().unwrap().kill();
            children[victim] = Some(fork(|| work(victim as i64)));
            (kills, next_kill) = (kills + 1, total + random.i64(1..25));
            watcher.refresh().unwrap();
        }
    }
    children.into_iter().flatten().for_each(Child::kill);
    let library = Library::open(&path, Mode::Append).unwrap();
    let mut list = ids(&library, "list");
    list.sort_unstable();
    assert_eq!(
        (list, ids(&library, "counter")),
        (Vec::from_iter(0..WRITERS * commits), vec![WRITERS * commits])
    );
    assert_eq!(library.verify().unwrap().problems, []);
    println!("{} commits and {kills} kills", WRITERS * commits);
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
