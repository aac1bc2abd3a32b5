//! Failed and short transfers, failed flushes and full disks.

use boundlib::{Error, Library, Mode};
use boundlib_io::sim::{Fault, Operation, SimDisk};

use crate::model::{Content, Model, audit, batch, identify, noise};
use crate::workload::Workload;
use crate::{for_seeds, open};

const OPERATIONS: [Operation; 4] = [Operation::Read, Operation::Write, Operation::Flush, Operation::Resize];

fn check_durable(disk: &SimDisk, allowed: &[&Model]) {
    for crashed in [disk.crash_losing_all(), disk.crash(disk.count(Operation::Write))] {
        let library = open(&crashed, Mode::Read).unwrap();
        identify(&library, allowed).and_then(|_| audit(&library, crashed.size_blocks())).unwrap();
    }
}

fn is_poisoned(library: &Library) -> bool {
    matches!(library.transaction(|| Ok(())), Err(Error::Poisoned(_)))
}

/// Runs a short workload with one fault in it. A change that fails must leave no trace, unless it poisons the
/// handle, and then it must be whole or absent.
fn run(seed: u64, fault: Option<(Operation, u64, Fault)>) -> SimDisk {
    let (blank, mut workload, mut model) = (SimDisk::new(), Workload::new(seed), Model::new());
    drop(open(&blank, Mode::Create).unwrap());
    let disk = blank.duplicate();
    fault.inspect(|&(operation, nth, fault)| disk.inject(operation, nth, fault));
    let excuse = |error: Error| {
        let is_expected = fault.is_some_and(|fault| fault.2 != Fault::Short)
            && matches!(error, Error::Io { .. } | Error::Poisoned(_));
        assert!(is_expected, "{fault:?}: {error}");
    };
    let reopen =
        || open(&disk, Mode::Append).map_err(excuse).or_else(|()| open(&disk, Mode::Append)).unwrap();
    let mut library = reopen();
    // What a crash may leave: a commit that failed can be visible and yet never reach the disk.
    let mut in_doubt = None;
    for step in 0..7 {
        let (change, mut after) = (workload.next(&model), model.clone());
        change.predict(&mut after);
        if let Err(error) = change.apply(&library) {
            excuse(error);
            if is_poisoned(&library) {
                identify(&library, &[&model]).unwrap();
                library.close().unwrap();
                library = reopen();
                check_durable(&disk, &[&model, &after]);
                in_doubt = Some([model.clone(), after.clone()]);
            }
            let allowed = if in_doubt.is_some() { &[&model, &after][..] } else { &[&model] };
            let found =
                identify(&library, allowed).unwrap_or_else(|cause| panic!("{fault:?}, {change:?}: {cause}"));
            if found == 0 {
                continue;
            }
        } else if after != model {
            in_doubt = None;
        }
        model = after;
        if step == 4 {
            library.close().unwrap_or_else(excuse);
            library = reopen();
        }
    }
    library.close().unwrap_or_else(excuse);
    disk.clear_faults();
    if fault.is_some() {
        check_durable(&disk, &in_doubt.iter().flatten().chain([&model]).collect::<Vec<_>>());
    }
    disk
}

#[test]
fn a_fault_at_any_position_loses_nothing() {
    let count = for_seeds(50, |seed| {
        let (clean, mut count) = (run(seed, None), 0);
        for operation in OPERATIONS {
            let faults: &[Fault] = match operation {
                Operation::Read => &[Fault::Io, Fault::Short],
                Operation::Write => &[Fault::Io, Fault::NoSpace, Fault::Short],
                Operation::Flush | Operation::Resize => &[Fault::Io, Fault::NoSpace],
            };
            for nth in 0..clean.count(operation) {
                for &fault in faults {
                    count += run(seed, Some((operation, nth, fault))).faults_fired();
                }
            }
        }
        count
    });
    println!("{count} faults");
}

#[test]
fn a_failed_flush_poisons_the_handle_and_reading_goes_on() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create).unwrap();
    let table = library.write_batch("t", &batch("t", &[1])).unwrap();
    table.append_batch(&batch("t", &[2])).unwrap();
    disk.inject(Operation::Flush, 0, Fault::Io);
    assert!(matches!(table.append_batch(&batch("t", &[3])), Err(Error::Io { .. })));
    assert!(matches!(table.append_batch(&batch("t", &[4])), Err(Error::Poisoned(_))));
    let acknowledged = Model::from([("t".into(), Content::Table(vec![1, 2]))]);
    identify(&library, &[&acknowledged]).unwrap();
    identify(&open(&disk, Mode::Read).unwrap(), &[&acknowledged]).unwrap();
    library.close().unwrap();
    open(&disk, Mode::Append).unwrap().remove("t").unwrap();
}

#[test]
fn on_a_full_disk_changes_roll_back_and_every_member_can_be_removed() {
    for_seeds(5, |seed| {
        let (disk, mut workload, mut model) = (SimDisk::new(), Workload::new(seed), Model::new());
        let capacity = workload.random.u64(50..110);
        disk.set_capacity(Some(capacity));
        let mut library = open(&disk, Mode::Create).unwrap();
        for step in 0..40 {
            let change = workload.next(&model);
            match change.apply(&library) {
                Ok(()) => change.predict(&mut model),
                Err(error) => assert!(is_full(&error), "{change:?}: {error}"),
            }
            let (name, bytes) = (format!("filler {step}"), noise(step, 4096 * (step as usize % 3)));
            match library.write_blob(&name, bytes) {
                Ok(_) => _ = model.insert(name, Content::Blob(bytes.into())),
                Err(error) => assert!(is_full(&error), "{error}"),
            }
        }
        assert!(is_full(&library.write_blob("large", noise(0, 500_000)).unwrap_err()));
        identify(&library, &[&model]).unwrap();
        check_durable(&disk, &[&model]);
        if seed % 2 == 0 {
            library.close().unwrap();
            library = open(&disk, Mode::Append).unwrap();
        }
        model.keys().for_each(|name| library.remove(name).unwrap());
        // The reserve is one run of 26 blocks, and on a smaller disk the free list may leave none with room to spare.
        let fits = library.write_blob("fits", noise(0, 4000));
        assert!(fits.as_ref().is_ok() || (capacity < 80 && fits.as_ref().is_err_and(is_full)), "{fits:?}");
        audit(&library, disk.size_blocks()).unwrap();
        1
    });
}

pub fn is_full(error: &Error) -> bool {
    matches!(error, Error::Io { source, .. } if source.kind() == std::io::ErrorKind::StorageFull)
}
