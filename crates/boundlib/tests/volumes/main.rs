//! Whole libraries over several volumes.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::types::Int64Type;
use boundlib::arrow_array::{ArrayRef, Int64Array, RecordBatch};
use boundlib::{Library, Mode, OpenOptions, VolumeOptions};
use boundlib_io::sim::{Fault, Operation, SimDisk, SimVolumes};
use boundlib_io::{BLOCK_BYTES, IoOptions};

/// Values that no codec shrinks.
fn noise(seed: u64, rows: usize) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..rows).map(|_| random.i64(..)).collect()
}

fn batch(values: &[i64]) -> RecordBatch {
    RecordBatch::try_from_iter([("v", Arc::new(Int64Array::from(values.to_vec())) as ArrayRef)]).unwrap()
}

fn values(library: &Library, name: &str) -> boundlib::Result<Vec<i64>> {
    let mut values = Vec::new();
    for batch in library.table(name)?.scan(None, ..)? {
        values.extend(batch?.column(0).as_primitive::<Int64Type>().values());
    }
    Ok(values)
}

fn open(set: &SimVolumes, mode: Mode) -> boundlib::Result<Library> {
    let device = set.handle(&IoOptions::default()).map_err(|error| boundlib::Error::Source(error.into()))?;
    Library::on_device(device, "simulated", mode, &OpenOptions::default())
}

/// An empty library on simulated volumes.
fn new_set(count: usize, max_bytes: &[u64]) -> SimVolumes {
    let blank = SimDisk::new();
    Library::on_device(blank.handle(), "blank", Mode::Append, &OpenOptions::default())
        .unwrap()
        .close()
        .unwrap();
    let (bytes, set) = (blank.to_bytes(), SimVolumes::striped(count, max_bytes).unwrap());
    let device = set.handle(&IoOptions::default()).unwrap();
    device.resize(blank.size_blocks()).unwrap();
    device.write(&[(0, &bytes[..4 * BLOCK_BYTES]), (16, &bytes[16 * BLOCK_BYTES..])]).unwrap();
    device.flush().unwrap();
    set
}

type Tables = [Vec<i64>; 2];

/// Cuts the power at each step of a workload on two tables, and counts the crashes that are wrong.
fn wrong_crashes(seed: u64, lying_volume: Option<usize>) -> (usize, usize) {
    let set = new_set(3, &[1 << 20, 1 << 20, 2 << 20]);
    let library = open(&set, Mode::Append).unwrap();
    library.add_volume(SimVolumes::path(3), None).unwrap();
    let mut model: Tables = [noise(1, 10), noise(2, 10)];
    library.write_batch("a", &batch(&model[0])).unwrap();
    library.write_batch("b", &batch(&model[1])).unwrap();
    if let Some(volume) = lying_volume {
        set.disks()[volume].inject_from(Operation::Flush, 0, Fault::Ignore);
    }

    let (acknowledged, crashes) = (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(Vec::new())));
    for disk in set.disks() {
        let (set, acknowledged, crashes) = (set.clone(), acknowledged.clone(), crashes.clone());
        disk.set_hook(move |_, _| {
            let mut crashes = crashes.lock().unwrap();
            let crashed = set.crash(seed << 32 | crashes.len() as u64);
            crashes.push((crashed, acknowledged.load(SeqCst)));
        });
    }
    let mut history = vec![model.clone()];
    for step in 0..10 {
        // Every commit changes both tables. The large ones fill volume after volume.
        let rows = noise(seed * 100 + step, if step % 3 == 0 { 150_000 } else { 3 });
        model[0].extend(&rows);
        model[1][step as usize] = rows[0];
        let change = || {
            library.table("a")?.append_batch(&batch(&rows))?;
            library.table("b")?.update(&[step], &batch(&rows[..1]))
        };
        library.transaction(change).unwrap();
        history.push(model.clone());
        acknowledged.fetch_add(1, SeqCst);
    }
    library.close().unwrap();
    set.disks().iter().for_each(|disk| disk.clear_hook());
    assert!(set.disks()[3].size_blocks() > 100, "the workload must reach the added volume");

    let crashes = std::mem::take(&mut *crashes.lock().unwrap());
    let is_right = |number: usize, crashed: &SimVolumes, commit: usize| {
        let library = open(crashed, [Mode::Read, Mode::Append][number % 2])?;
        let found = [values(&library, "a")?, values(&library, "b")?];
        Ok::<_, boundlib::Error>(history[commit..].iter().take(2).any(|expected| *expected == found))
    };
    let stride = if lying_volume.is_some() { 20 } else { 1 };
    let verdicts = crashes
        .iter()
        .enumerate()
        .step_by(stride)
        .map(|(number, (set, commit))| is_right(number, set, *commit));
    (verdicts.filter(|verdict| !matches!(verdict, Ok(true))).count(), crashes.len())
}

#[test]
fn commits_are_atomic_over_volumes_that_lose_different_writes() {
    let seeds = std::env::var("BOUNDLIB_VOLUME_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (wrong, points) = wrong_crashes(seed, None);
        println!("seed {seed}: {points} crash points");
        assert_eq!(wrong, 0, "seed {seed}");
    }
}

#[test]
fn the_simulation_notices_one_volume_that_ignores_flushes() {
    assert!(wrong_crashes(0, Some(2)).0 > 0);
}

#[test]
fn a_one_file_library_on_a_full_disk_extends_and_its_reader_follows() {
    let set = SimVolumes::striped(1, &[]).unwrap();
    set.disks()[0].set_capacity(Some(1000));
    let library = open(&set, Mode::Append).unwrap();
    let (small, large) = (noise(1, 1000), noise(2, 600_000));
    library.write_batch("small", &batch(&small)).unwrap();
    let reader = open(&set, Mode::Read).unwrap();
    assert!(library.write_batch("large", &batch(&large)).is_err());

    library.add_volume(SimVolumes::path(1), None).unwrap();
    library.write_batch("large", &batch(&large)).unwrap();
    assert!(reader.refresh().unwrap());
    assert!(values(&reader, "large").unwrap() == large && values(&reader, "small").unwrap() == small);
    assert_eq!((reader.info().unwrap().volumes.len(), reader.stats().io.volumes.len()), (2, 2));
    assert_eq!(reader.stats().rechecks, 0);
}

#[test]
fn a_copy_changes_the_volumes_either_way_and_is_one_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    let with = |volumes| {
        let mut options = OpenOptions::default();
        options.volumes = volumes;
        options
    };
    let rows = noise(1, 300_000);
    let one = Library::open(path("one"), Mode::Create).unwrap();
    one.write_batch("t", &batch(&rows)).unwrap();
    one.write_blob("note", &b"hello"[..]).unwrap();

    let transaction = one.begin().unwrap();
    transaction.remove("note").unwrap();
    let reader = Library::open(path("one"), Mode::Read).unwrap();
    let striped = with(volumes(vec![directory.path().into(); 3], Vec::new()));
    reader.copy_to(path("four"), &striped).unwrap();
    transaction.commit().unwrap();

    let four = Library::open(path("four"), Mode::Read).unwrap();
    assert!(four.volumes().unwrap().iter().all(|volume| volume.size_bytes > 500_000));
    four.copy_to(path("back"), &OpenOptions::default()).unwrap();
    let back = Library::open(path("back"), Mode::Read).unwrap();
    assert!(values(&back, "t").unwrap() == rows && back.read_blob("note").unwrap() == b"hello");
    assert_eq!((four.volumes().unwrap().len(), back.volumes().unwrap().len()), (4, 1));

    let cramped = with(volumes(vec![path("spill")], vec![1 << 20]));
    assert!(four.copy_to(path("small"), &cramped).unwrap_err().to_string().contains("capped"));
    assert!(four.copy_to(path("back"), &OpenOptions::default()).is_err());
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 6);
}

fn volumes(paths: Vec<std::path::PathBuf>, max_bytes: Vec<u64>) -> VolumeOptions {
    let mut options = VolumeOptions::default();
    (options.paths, options.max_bytes) = (paths, max_bytes);
    options
}
