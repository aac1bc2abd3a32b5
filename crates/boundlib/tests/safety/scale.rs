//! Numbers that don't fit in 32 bits.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::types::{Int32Type, Int64Type};
use boundlib::arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, RunArray};
use boundlib::{Library, Mode, Owner};
use boundlib_io::BLOCK_BYTES;
use boundlib_io::sim::SimDisk;
use twox_hash::XxHash3_64;

use crate::model::{Model, identify};
use crate::open;
use crate::workload::Workload;

/// Both roots of an empty library, changed to say that the blocks below `end` are taken. Nothing need be
/// written there, so the file stays sparse.
fn roots_that_end_at(end: u64) -> Vec<u8> {
    let disk = SimDisk::new();
    drop(open(&disk, Mode::Create).unwrap());
    let mut root = disk.to_bytes()[..BLOCK_BYTES].to_vec();
    root[80..88].copy_from_slice(&end.to_le_bytes());
    let body_bytes = u32::from_le_bytes(root[20..24].try_into().unwrap()) as usize;
    let sum = XxHash3_64::oneshot(&root[16..24 + body_bytes]);
    root[8..16].copy_from_slice(&sum.to_le_bytes());
    root.repeat(2)
}

fn work_above(end: u64, open: impl Fn(Mode) -> Library) -> Model {
    let (library, mut workload, mut model) = (open(Mode::Append), Workload::new(7), Model::new());
    for _ in 0..30 {
        let change = workload.next(&model);
        if !matches!(change, crate::workload::Change::Compact { .. }) {
            change.predict(&mut model);
            change.apply(&library).unwrap();
        }
    }
    identify(&open(Mode::Read), &[&model]).unwrap();
    let spans = library.block_map().unwrap();
    let first = spans.iter().find(|span| matches!(span.owner, Owner::Member(_)));
    assert!(first.unwrap().start >= end);
    model
}

#[test]
fn pages_lie_past_4_gib_in_a_file() {
    let (file, end) = (tempfile::NamedTempFile::new().unwrap(), (1 << 20) + 16);
    file.as_file().write_all_at(&roots_that_end_at(end), 0).unwrap();
    file.as_file().set_len(end * BLOCK_BYTES as u64).unwrap();
    let model = work_above(end, |mode| Library::open(file.path(), mode).unwrap());

    // The blocks below have no owner, which verify reports and compaction mends.
    let library = Library::open(file.path(), Mode::Append).unwrap();
    let problems = library.verify().unwrap().problems;
    assert!(problems[0].cause.starts_with("1048576 blocks, from block 16 on, are neither"), "{problems:?}");
    assert!(library.compact(false).unwrap().size_after_bytes < 1 << 20);
    assert!(library.verify().unwrap().ok);
    identify(&library, &[&model]).unwrap();
}

#[test]
fn block_numbers_pass_two_to_the_32() {
    let end = (1 << 32) + 16;
    let disk = SimDisk::from_bytes(&roots_that_end_at(end));
    disk.handle().resize(end).unwrap();
    work_above(end, |mode| open(&disk, mode).unwrap());
}

#[test]
fn a_table_has_more_than_two_to_the_32_rows() {
    const STEP: u64 = 1 << 30;
    let run = |rows: u64, value: i64| {
        let run = RunArray::<Int32Type>::try_new(
            &Int32Array::from(vec![rows as i32]),
            &Int64Array::from(vec![value]),
        );
        RecordBatch::try_from_iter([("n", Arc::new(run.unwrap()) as ArrayRef)]).unwrap()
    };
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create).unwrap();
    let table = library.write_batch("t", &run(STEP, 0)).unwrap();
    (1..4).for_each(|value| _ = table.append_batch(&run(STEP, value)).unwrap());
    (4..8).for_each(|value| _ = table.append_batch(&run(10, value)).unwrap());
    table.update(&[4 * STEP + 35], &run(1, 99)).unwrap();
    table.delete(&[4 * STEP + 12]).unwrap();

    let table = open(&disk.crash(0), Mode::Read).unwrap().table("t").unwrap();
    let value =
        |batch: RecordBatch| batch["n"].as_run::<Int32Type>().values().as_primitive::<Int64Type>().value(0);
    assert_eq!(table.len().unwrap(), 4 * STEP + 39);
    for (row, expected) in
        [(34, 0), (4 * STEP - 1, 3), (4 * STEP, 4), (4 * STEP + 19, 6), (4 * STEP + 34, 99)]
    {
        assert_eq!(value(table.take(&[row], None).unwrap()), expected, "row {row}");
        assert_eq!(value(table.scan(None, row..=row).unwrap().next().unwrap().unwrap()), expected);
    }
}
