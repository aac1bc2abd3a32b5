//! Several handles that write one simulated disk: hand-overs, bulk writes, and writers killed at any step.

use std::sync::Arc;
use std::time::Duration;

use boundlib::{Compression, Error, Layout, Library, Mode, Result, Transaction, WriteOptions};
use boundlib_io::LockKind;
use boundlib_io::sim::{Fault, Operation, SimDisk};

use crate::crashes::{Simulation, TAG};
use crate::device::Quirky;
use crate::model::{Content, Model, audit, batch, identify, noise, stream};
use crate::power::{Machine, Moment};
use crate::transactions::{ids, open_patiently};
use crate::workload::{Change, Workload};
use crate::{for_seeds, open, patient};

const STEPS: usize = 30;

/// More than a process makes from asking for the lease to the end of a checkpoint.
const STEPS_TO_KILL_MAX: u64 = 32;

/// Enough that they are stored as they come, and not with the commit.
const BULK_ROWS: i64 = 2500;

struct Process {
    device: Arc<Quirky>,
    library: Library,
}

impl Process {
    fn start(disk: &SimDisk) -> Process {
        let device = Quirky::new(disk, None);
        Process {
            library: Library::on_device(device.clone(), "sim.blib", Mode::Append, &patient()).unwrap(),
            device,
        }
    }
}

/// Begins a bulk write of the table `name`, and stores its pages.
fn stage(library: &Library, name: &str) -> Result<Transaction> {
    let (bulk, mut options) = (library.begin_bulk(&[name])?, WriteOptions::default());
    options.compression = Compression::None;
    bulk.write(name, stream(batch(name, &Vec::from_iter(0..BULK_ROWS))), &options)?;
    Ok(bulk)
}

fn run(seed: u64) -> std::result::Result<u64, String> {
    let (mut this, mut workload, blank) = (Simulation::new(seed, None), Workload::new(seed), SimDisk::new());
    drop(open(&blank, Mode::Create).unwrap());
    let machine = Machine::start(&Moment::of(blank), None);
    // The last makes the bulk writes.
    let mut processes = [(); 4].map(|()| Process::start(&machine.disk));
    let (mut model, mut holder, mut staged) = (Model::new(), 0, None);
    machine.moments();
    for step in 0..STEPS {
        let is_bulk = seed % 2 == 1 && !model.contains_key("bulk") && this.random.u8(..6) == 0;
        let writer = if is_bulk { 3 } else { this.random.usize(..3) };
        let change = match workload.next(&model) {
            _ if model.contains_key("bulk") => Change::Remove("bulk".into()),
            // It would wait for the bulk write.
            Change::Compact { .. } if staged.is_some() => continue,
            change => change,
        };
        let place = format!("step {step}, writer {writer} after {holder}, {change:?}");
        let at = |cause: String| format!("{place}: {cause}");
        let (before, library) = (model.clone(), &processes[writer].library);
        library.refresh().map_err(|error| at(error.to_string()))?;
        identify(library, &[&before]).map_err(|cause| at(format!("once refreshed, {cause}")))?;

        // A tag waits for bulk writes.
        if seed.is_multiple_of(3) && staged.is_none() && this.random.u8(..8) == 0 {
            let dropped = this.tagged.take().map_or(Ok(()), |_| library.drop_tag(TAG));
            dropped.and_then(|()| library.tag(TAG)).map_err(|error| at(error.to_string()))?;
            for moment in machine.moments() {
                this.cut(&moment, &[&before], false, 0).map_err(at)?;
            }
            (this.tagged, holder) = (Some(before), writer);
            continue;
        }

        // The writer dies as it takes over or commits, or the holder as it hands over.
        match this.random.u8(..6) {
            0 => processes[writer].device.kill_after(this.random.u64(..STEPS_TO_KILL_MAX)),
            1 => processes[holder].device.kill_after(this.random.u64(..STEPS_TO_KILL_MAX / 4)),
            _ => {}
        }
        let outcome = match staged.take() {
            None if is_bulk => stage(library, "bulk").map(|bulk| staged = Some(bulk)),
            Some(bulk) if is_bulk => {
                model.insert("bulk".into(), Content::Table(Vec::from_iter(0..BULK_ROWS)));
                bulk.commit()
            }
            other => {
                staged = other;
                change.predict(&mut model);
                change.apply(library)
            }
        };
        processes.iter().for_each(|process| process.device.kill_after(u64::MAX));
        holder = writer;
        let after = model.clone();
        for index in 0..processes.len() {
            if !processes[index].device.is_dead() {
                continue;
            }
            // A survivor finds the commit whole or absent, and whole if it was acknowledged.
            holder = (0..3).find(|&other| !processes[other].device.is_dead()).unwrap();
            let allowed = if outcome.is_ok() { &[&after][..] } else { &[&before, &after] };
            let survivor = processes[holder].library.begin().map_err(|error| at(error.to_string()))?;
            model = allowed
                [identify(&survivor, allowed).map_err(|cause| at(format!("a survivor: {cause}")))?]
            .clone();
            staged = staged.filter(|_| index != 3);
        }
        if let Err(error) = outcome.as_ref()
            && !processes[writer].device.is_dead()
        {
            return Err(at(error.to_string()));
        }
        for process in processes.iter_mut().filter(|process| process.device.is_dead()) {
            *process = Process::start(&machine.disk);
        }
        for moment in machine.moments() {
            this.cut(&moment, &[&before, &after], false, 0).map_err(at)?;
        }
        this.cut(&machine.now(), &[&model], true, 0).map_err(|cause| at(format!("once done, {cause}")))?;
    }
    Ok(this.crash_points)
}

#[test]
fn several_writers_lose_nothing_to_a_power_cut_or_a_kill_at_any_step() {
    let count = for_seeds(400, |seed| run(seed).unwrap_or_else(|cause| panic!("{cause}")));
    println!("{count} crash points");
}

/// The holder hands over, and the next writer takes over and commits. One of them dies after `steps`, if it has
/// that many to make, which is what this returns.
fn dies_in_hand_over(victim: usize, steps: u64, change: &Change) -> bool {
    let (mut this, blank) = (Simulation::new(steps, None), SimDisk::new());
    drop(open(&blank, Mode::Create).unwrap());
    let (machine, mut before) = (Machine::start(&Moment::of(blank), None), Model::new());
    let processes = [(); 3].map(|()| Process::start(&machine.disk));
    // The holder leaves commits in the log.
    let write = Change::Write("t".into(), 0..9, Layout::Rows, Compression::Packed);
    for earlier in [write, Change::Append("t".into(), 9..10), Change::Append("t".into(), 10..11)] {
        earlier.predict(&mut before);
        earlier.apply(&processes[0].library).unwrap();
    }
    let mut after = before.clone();
    change.predict(&mut after);
    processes[1].library.refresh().unwrap();
    machine.moments();

    processes[victim].device.kill_after(steps);
    let outcome = change.apply(&processes[1].library);
    processes[victim].device.kill_after(u64::MAX);
    assert!(outcome.is_ok() || processes[1].device.is_dead(), "{outcome:?}");
    let allowed = if outcome.is_ok() { &[&after][..] } else { &[&before, &after] };
    let mut model = allowed[identify(&processes[2].library.begin().unwrap(), allowed).unwrap()].clone();
    machine.moments().iter().for_each(|moment| this.cut(moment, &[&before, &after], false, 0).unwrap());

    let last = Change::Append("t".into(), 20..21);
    last.predict(&mut model);
    last.apply(&processes[2].library).unwrap();
    this.cut(&machine.now(), &[&model], true, 0).unwrap();
    processes[victim].device.is_dead()
}

#[test]
fn a_kill_at_each_step_of_a_hand_over_loses_nothing() {
    for change in [Change::Append("t".into(), 11..12), Change::Blob("blob".into(), 0, 5000)] {
        for victim in [0, 1] {
            let steps = (0..).take_while(|&steps| dies_in_hand_over(victim, steps, &change)).count();
            assert!(steps >= 5, "process {victim} made only {steps} steps for {change:?}");
        }
    }
}

fn two_writers() -> (SimDisk, Library, Library) {
    let disk = SimDisk::new();
    let one = open_patiently(&disk, Mode::Create);
    one.write_batch("t", &batch("t", &[0, 1, 2])).unwrap();
    let other = open_patiently(&disk, Mode::Append);
    (disk, one, other)
}

fn add(library: &Library, id: i64) -> Result<u64> {
    library.table("t")?.append_batch(&batch("t", &[id]))
}

#[test]
fn writers_share_one_log() {
    let (disk, one, other) = two_writers();
    (3..9).for_each(|id| _ = add([&one, &other][id as usize % 2], id).unwrap());
    // The first small commit made the log.
    assert_eq!(one.stats().log_commits + other.stats().log_commits, 5);
    assert_eq!(ids(&open(&disk.crash_losing_all(), Mode::Read).unwrap(), "t"), Vec::from_iter(0..9));
}

#[test]
fn checkpoints_spare_the_pages_of_a_bulk_write() {
    let (disk, one, other) = two_writers();
    let bulk = stage(&one, "bulk").unwrap();
    // These use up the holes, so that the catalog's second copy goes past the end.
    (0..40).for_each(|n| _ = other.write_blob(&n.to_string(), noise(n, 9000)).unwrap());
    bulk.commit().unwrap();
    assert_eq!(ids(&open(&disk, Mode::Read).unwrap(), "bulk"), Vec::from_iter(0..BULK_ROWS));
}

#[test]
fn nothing_is_logged_after_a_frame_whose_flush_failed() {
    let (disk, one, other) = two_writers();
    add(&other, 3).and(add(&one, 4)).unwrap();
    disk.inject(Operation::Flush, 0, Fault::Io);
    assert!(add(&one, 5).is_err());
    add(&other, 6).unwrap();
    assert_eq!(ids(&open(&disk.crash_losing_all(), Mode::Read).unwrap(), "t"), ids(&other, "t"));
}

/// That release holds this byte exclusively from its opening to its close.
#[test]
fn the_first_release_never_writes_at_the_same_time() {
    let (disk, byte) = (SimDisk::new(), 3 << 60..(3 << 60) + 1);
    let (library, release) = (open(&disk, Mode::Create).unwrap(), disk.handle());
    let try_open = || release.locks().try_lock(byte.clone(), LockKind::Exclusive).unwrap();
    let transaction = library.begin().unwrap();
    assert!(!try_open());
    drop(transaction);
    let bulk = stage(&library, "bulk").unwrap();
    open_patiently(&disk, Mode::Append).write_blob("taken over", noise(0, 1)).unwrap();
    assert!(!try_open());
    drop(bulk);
    assert!(try_open());
    assert!(matches!(library.begin(), Err(Error::Locked(message)) if message.contains("earlier release")));
    drop(release);
    assert_eq!(library.begin().unwrap().names().unwrap(), ["taken over"]);
}

#[test]
fn waiters_are_served_in_the_order_that_they_came() {
    let (disk, one, _) = two_writers();
    let (transaction, tickets) = (one.begin().unwrap(), disk.handle());
    std::thread::scope(|scope| {
        let mut last_ticket = 4 << 60;
        for id in 3..8 {
            let library = open_patiently(&disk, Mode::Append);
            scope.spawn(move || add(&library, id).unwrap());
            last_ticket = loop {
                match tickets.locks().conflict(last_ticket..5 << 60, LockKind::Exclusive).unwrap() {
                    Some(ticket) => break ticket.end,
                    None => std::thread::sleep(Duration::from_millis(1)),
                }
            };
        }
        drop(transaction);
    });
    one.refresh().unwrap();
    assert_eq!(ids(&one, "t"), Vec::from_iter(0..8));
}

#[test]
fn a_waiter_that_has_stopped_is_passed_over() {
    let (disk, one, other) = two_writers();
    let stopped = disk.handle();
    assert!(stopped.locks().try_lock(4 << 60..(4 << 60) + 1, LockKind::Shared).unwrap());
    add(&other, 3).and(add(&one, 4)).unwrap();
    assert_eq!(ids(&one, "t"), Vec::from_iter(0..5));
}

#[test]
fn a_bulk_write_lets_other_members_be_committed_and_its_own_wait() {
    let (disk, one, other) = two_writers();
    let bulk = stage(&one, "bulk").unwrap();
    (0..4).for_each(|seed| _ = other.write_blob("blob", noise(seed, 900_000)).unwrap());
    add(&other, 3).and(add(&one, 4)).unwrap();
    let hasty = open(&disk, Mode::Append).unwrap();
    assert!(matches!(hasty.write_batch("bulk", &batch("bulk", &[])), Err(Error::Locked(_))));

    // A transaction that has read something else can't wait, and one that hasn't can.
    let late = other.begin().unwrap();
    assert_eq!(ids(&late, "t").len(), 5);
    assert!(matches!(late.write_batch("bulk", &batch("bulk", &[])), Err(Error::Conflict(_))));
    drop(late);
    let early = other.begin().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| early.table("bulk").unwrap().append_batch(&batch("bulk", &[BULK_ROWS])).unwrap());
        bulk.commit().unwrap();
    });
    early.commit().unwrap();
    assert_eq!(ids(&other, "bulk"), Vec::from_iter(0..=BULK_ROWS));
    assert_eq!(other.verify().unwrap().problems, []);
    audit(&other, disk.size_blocks()).unwrap();
}

#[test]
fn a_bulk_write_that_strays_from_its_members_overwrites_nothing() {
    let (disk, one, other) = two_writers();
    let bulk = stage(&one, "bulk").unwrap();
    add(&bulk, 3).and(add(&other, 4)).unwrap();
    assert!(matches!(bulk.commit(), Err(Error::Conflict(_))));
    add(&one, 5).unwrap();
    assert_eq!((one.names().unwrap(), ids(&one, "t")), (vec!["t".to_owned()], vec![0, 1, 2, 4, 5]));
    one.compact(false).and_then(|_| one.verify()).map(|report| assert_eq!(report.problems, [])).unwrap();
    audit(&one, disk.size_blocks()).unwrap();
}

#[test]
fn row_numbers_from_before_another_writers_delete_are_refused() {
    for is_checkpointed in [false, true] {
        let (_disk, one, other) = two_writers();
        let table = one.table("t").unwrap();
        let set = |id| table.update(&[1], &batch("t", &[id]));
        table.row(1).unwrap();
        // Appends, updates and compaction move no row.
        add(&other, 3).and(other.compact(false)).unwrap();
        set(10).unwrap();

        other.table("t").unwrap().delete(&[0]).and(add(&other, 4)).unwrap();
        if is_checkpointed {
            other.write_blob("blob", noise(0, 1)).unwrap();
        }
        add(&one, 5).unwrap();
        assert!(matches!(set(11), Err(Error::Conflict(_))));
        assert!(matches!(one.transaction(|| table.delete(&[1])), Err(Error::Conflict(_))));
        one.transaction(|| table.row(1).and_then(|_| set(12))).unwrap();
        table.delete(&[0]).and_then(|_| set(13)).unwrap();
        assert_eq!(ids(&one, "t"), [12, 13, 4, 5]);
    }
}

#[test]
fn a_later_read_does_not_make_earlier_row_numbers_good() {
    for in_transaction in [false, true] {
        let (_disk, one, other) = two_writers();
        let table = one.table("t").unwrap();
        let update = || table.update(&[1], &batch("t", &[10]));
        let set = || if in_transaction { one.transaction(update) } else { update() };
        table.row(1).unwrap();
        other.table("t").unwrap().delete(&[0]).and(add(&one, 3)).unwrap();
        table.row(0).unwrap();
        assert!(matches!(set(), Err(Error::Conflict(_))));
        // Its user has been told, and looks again.
        table.row(1).and_then(|_| set()).unwrap();
        assert_eq!(ids(&one, "t"), [1, 10, 3]);
    }
}
