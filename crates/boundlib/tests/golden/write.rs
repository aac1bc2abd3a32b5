//! The program that wrote the golden libraries. It writes only those that are missing:
//!
//!     BOUNDLIB_JOB=golden cargo test -p boundlib --test golden -- --ignored --nocapture
//!
//! They are made on simulated disks, so they hold no real path.

use std::io::Write;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::{DataType, Field};
use boundlib::replica::{self, Plan};
use boundlib::{Compression, IndexKind, Layout, Library, MetadataChange, Mode, OpenOptions};
use boundlib_io::sim::{SimDisk, SimVolumes};
use boundlib_io::{BLOCK_BYTES, IoOptions};

use crate::contents::{self, Contents, Member, named, plain, table};
use crate::rows::{bytes, every_type, keyed, measures};
use crate::{WHOLE, checksum, golden, unpacked};

fn open(disk: &SimDisk, mode: Mode) -> Library {
    Library::on_device(disk.handle(), "golden", mode, &OpenOptions::default()).unwrap()
}

fn stream(rows: &RecordBatch) -> impl RecordBatchReader {
    RecordBatchIterator::new([Ok(rows.clone())], rows.schema())
}

fn fill(library: &Library, contents: &Contents) {
    let write = |(name, member): (&String, &Member)| match member {
        Member::Table(rows, options) => library.write(name, stream(rows), options).map(drop),
        Member::Blob(bytes) => library.write_blob(name, &bytes[..]).map(drop),
    };
    library.transaction(|| contents.iter().try_for_each(write)).unwrap();
}

/// The bytes of a new library, once `make` has filled it and it is closed.
fn closed(make: impl FnOnce(&Library, &SimDisk)) -> Vec<u8> {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Append);
    make(&library, &disk);
    library.close().unwrap();
    disk.to_bytes()
}

fn holding(contents: Contents) -> Vec<u8> {
    closed(|library, _| fill(library, &contents))
}

fn edited() -> Vec<u8> {
    closed(|library, disk| {
        let blob = |length| Member::Blob(bytes(length));
        let first = [
            ("a", blob(9000)),
            ("b", blob(5000)),
            ("empty blob", blob(0)),
            ("table", plain(measures(0..400))),
        ];
        fill(library, &named(first));
        let table = library.table("table").unwrap();
        table.append_batch(&measures(400..700)).unwrap();
        table.update(&[50, 250, 450, 650], &measures([1050, 1250, 1450, 1650])).unwrap();
        table.delete_range(100..250).unwrap();
        let few = table.take(&(0..550).collect::<Vec<_>>(), Some(&["few"])).unwrap();
        table.drop_columns(&["few"]).unwrap();
        table.add_columns(stream(&few)).unwrap();
        table.rename_columns(&[("price", "cost")]).unwrap();
        // What is freed from here on is on the free list as waiting.
        std::mem::forget(open(disk, Mode::Read));
        let mut change = MetadataChange::default();
        change.table.push(("label".into(), Some("Edited".into())));
        change.columns.push(("cost".into(), vec![("format".into(), Some("8.2".into()))]));
        table.set_metadata(&change).unwrap();
        library.remove("a").unwrap();
        library.rename("b", "renamed blob", false).unwrap();
    })
}

/// As a writer that was killed leaves it.
fn log() -> Vec<u8> {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Append);
    let columns = table(measures(0..30), Layout::Columns, Compression::Zstd, None);
    fill(&library, &named([("columns", columns), ("rows", plain(every_type(0..30)))]));
    type Rows = fn(Vec<u64>) -> RecordBatch;
    let tables = [("columns", measures as Rows), ("rows", every_type as Rows)];
    let commit = |change: &dyn Fn(boundlib::Table, Rows) -> boundlib::Result<()>| {
        library
            .transaction(|| tables.iter().try_for_each(|&(name, rows)| change(library.table(name)?, rows)))
            .unwrap()
    };
    // The first small commit is a checkpoint, which makes the log.
    commit(&|table, rows| table.append_batch(&rows((30..40).collect())).map(drop));
    commit(&|table, rows| table.append_batch(&rows((40..60).collect())).map(drop));
    commit(&|table, rows| table.append_batch(&rows(vec![60])).map(drop));
    for (first, step) in [(0, 2), (1, 2)] {
        commit(&|table, rows| {
            let values = rows(vec![90, 91]);
            table.update(
                &[2, 5],
                &values.project(&(first..values.num_columns()).step_by(step).collect::<Vec<_>>())?,
            )
        });
    }
    commit(&|table, _| table.delete(&[4, 5, 6, 20]).map(drop));
    disk.to_bytes()
}

fn copy() -> Vec<u8> {
    let source = open(&SimDisk::from_bytes(&std::fs::read(golden("edited.blib")).unwrap()), Mode::Read);
    closed(|library, _| assert!(update_copy(&source, library)))
}

/// Does what the mover does, and says whether there was anything to send.
pub fn update_copy(source: &Library, copy: &Library) -> bool {
    let delta = match replica::plan(source, &replica::holding(Some(copy), &WHOLE).unwrap(), &WHOLE).unwrap() {
        Plan::Send(delta) => delta,
        Plan::Current => return false,
        Plan::Refused(refusal) => panic!("{refusal}"),
    };
    let mut sent = vec![0; (delta.size_bytes() as usize).next_multiple_of(BLOCK_BYTES)];
    delta.read(0, &mut sent).unwrap();
    let read = |offset: u64, mut buffer: &mut [u8]| {
        assert!(buffer.write(&sent[offset as usize..]).is_ok());
        Ok(())
    };
    replica::apply(copy, delta.size_bytes(), &read, &WHOLE).unwrap().unwrap();
    true
}

/// Two stripes on disks that fill up, and a third volume to which the library then extends.
fn volumes() -> Vec<Vec<u8>> {
    let set = SimVolumes::striped(2, &[64 << 20]).unwrap();
    set.disks().iter().for_each(|disk| disk.set_capacity(Some(88)));
    let device = set.handle(&IoOptions::default()).unwrap();
    let blank = closed(|_, _| {});
    device.resize((blank.len() / BLOCK_BYTES) as u64).unwrap();
    device.write(&[(0, &blank[..2 * BLOCK_BYTES])]).unwrap();
    let library = Library::on_device(device, "golden", Mode::Append, &OpenOptions::default()).unwrap();
    library.add_volume(SimVolumes::path(2), None).unwrap();
    fill(&library, &contents::volumes());
    library.close().unwrap();
    set.disks().iter().map(SimDisk::to_bytes).collect()
}

fn retyped() -> Vec<u8> {
    closed(|library, _| {
        fill(library, &named([("table", plain(measures(0..600)))]));
        let table = library.table("table").unwrap();
        table.cast_columns(&[Field::new("planes", DataType::Float64, false).into()]).unwrap();
        table.append_batch(&measures(600..700)).unwrap();
    })
}

/// As a writer that was killed leaves it.
fn keys() -> Vec<u8> {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Append);
    let table = library.write_batch("table", &keyed(0..12_000)).unwrap();
    table.create_index(&["key"], IndexKind::Key).unwrap();
    table.create_index(&["square"], IndexKind::Unique).unwrap();
    table.create_index(&["city", "key"], IndexKind::Plain).unwrap();
    table.create_index(&["ratio"], IndexKind::Plain).unwrap();
    table.update(&[50], &keyed([20_050])).unwrap();
    table.delete(&[9000]).and(table.delete_range(100..3000)).and(table.delete(&[7])).unwrap();
    library.close().unwrap();
    let library = open(&disk, Mode::Append);
    let table = library.table("table").unwrap();
    // The first small commit is a checkpoint, which makes the log.
    table.append_batch(&keyed([12_000])).and(table.append_batch(&keyed(12_001..12_003))).unwrap();
    table.update(&[8500 - 2901], &keyed([28_500])).unwrap();
    table.delete(&[8300 - 2901]).unwrap();
    disk.to_bytes()
}

fn versions() -> Vec<u8> {
    closed(|library, disk| {
        fill(library, &contents::day(1));
        library.keep_generations("daily", 2).unwrap();
        for day in [1, 2] {
            library.tag(&format!("day {day}")).unwrap();
            // A reader that stays behind has births and the readable checkpoints stored.
            if day == 1 {
                std::mem::forget(open(disk, Mode::Read));
            }
            fill(library, &contents::day(day + 1).split_off("daily"));
        }
        library.write_blob("passing", &bytes(9000)[..]).and_then(|_| library.remove("passing")).unwrap();
    })
}

/// A mover's copy with tags, which has been compacted since.
fn tagged_copy() -> Vec<u8> {
    let source = open(&SimDisk::from_bytes(&unpacked("versions.blib.zst")), Mode::Read);
    closed(|library, _| {
        assert!(update_copy(&source, library));
        library.compact(false).unwrap();
    })
}

fn write_new(names: &[&str], make: impl FnOnce() -> Vec<Vec<u8>>) {
    if names.iter().any(|name| golden(name).exists()) {
        return println!("{names:?}: there already, and left alone");
    }
    for (name, bytes) in names.iter().zip(make()) {
        std::fs::File::create_new(golden(name)).unwrap().write_all(&bytes).unwrap();
        println!("({name:?}, {:#018x}),", checksum(&bytes));
    }
}

#[test]
#[ignore = "writes into the source tree"]
fn write_the_missing_files() {
    write_new(&["types.blib"], || vec![holding(contents::types())]);
    write_new(&["layouts.blib"], || vec![holding(contents::layouts())]);
    write_new(&["tall.blib.zst"], || vec![zstd::encode_all(&holding(contents::tall())[..], 9).unwrap()]);
    write_new(&["edited.blib"], || vec![edited()]);
    write_new(&["log.blib.zst"], || vec![zstd::encode_all(&log()[..], 9).unwrap()]);
    write_new(&["copy.blib"], || vec![copy()]);
    type Make = fn() -> Vec<u8>;
    let later: [(&str, Make); 6] = [
        ("forms.blib.zst", || holding(contents::forms())),
        ("retyped.blib.zst", retyped),
        ("bounds.blib.zst", || holding(contents::bounds())),
        ("keys.blib.zst", keys),
        ("versions.blib.zst", versions),
        ("tagged-copy.blib.zst", tagged_copy),
    ];
    for (name, make) in later {
        write_new(&[name], || vec![zstd::encode_all(&make()[..], 9).unwrap()]);
    }
    std::fs::create_dir_all(golden("volumes")).unwrap();
    write_new(&["volumes/00", "volumes/01", "volumes/02"], volumes);
}
