//! Large trees, and space that comes back.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, DictionaryArray, FixedSizeBinaryArray, Int64Array, RecordBatch, StringArray};
use boundlib::{Error, Library, Mode, OpenOptions, Owner, Table};
use boundlib_io::sim::SimDisk;

use crate::{audit, open};

/// Rows of about 1 KiB: four to a page.
fn rows(ids: Range<i64>) -> RecordBatch {
    let padding = FixedSizeBinaryArray::new(1000, vec![7_u8; 1000 * ids.clone().count()].into(), None);
    RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef),
        ("padding", Arc::new(padding)),
    ])
    .unwrap()
}

fn ids(table: &Table) -> Vec<i64> {
    let scan = table.scan(Some(&["id"]), ..).unwrap();
    scan.flat_map(|batch| batch.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
}

#[test]
fn bulk_edits_across_many_nodes_then_compaction_restores_order_and_size() {
    let library = open(&SimDisk::new(), Mode::Append);
    library.write_batch("before", &rows(0..3000)).unwrap();
    let table = library.write_batch("t", &rows(0..20_000)).unwrap();
    let mut model: Vec<i64> = (0..20_000).collect();
    let changed: Vec<u64> = (0..20_000).step_by(7).collect();
    table.update(&changed, &rows(-1..0).project(&[0]).unwrap()).unwrap();
    changed.iter().for_each(|&row| model[row as usize] = -1);
    table.delete_range(1001..9002).unwrap();
    model.drain(1001..9002);
    table.delete(&(0..model.len() as u64).step_by(2).collect::<Vec<_>>()).unwrap();
    model = model.into_iter().skip(1).step_by(2).collect();
    library.remove("before").unwrap();
    assert_eq!(ids(&table), model);
    audit(&library);

    let compaction = library.compact(false).unwrap();
    // A 64th lies between the catalog's copies.
    assert!(compaction.size_after_bytes * 63 / 64 < model.len() as u64 * 1024 * 21 / 20, "{compaction:?}");
    assert!(
        library.block_map().unwrap().iter().filter(|span| span.owner == Owner::Member("t".into())).count()
            <= 2
    );
    assert_eq!(ids(&table), model);
    audit(&library);
}

#[test]
fn replacing_a_member_reuses_its_space_unless_a_reader_holds_it() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Append);
    let replace = |first: i64| library.write_batch("t", &rows(first..first + 5000)).unwrap();
    (0..8).for_each(|round| _ = replace(round));
    let member_blocks = library.member_info("t").unwrap().blocks;
    assert!(library.info().unwrap().total_blocks < member_blocks * 5 / 2);

    let reader = open(&disk, Mode::Read);
    (8..11).for_each(|round| _ = replace(round));
    assert_eq!(ids(&reader.table("t").unwrap()), (7..5007).collect::<Vec<_>>());
    assert_eq!(library.info().unwrap().oldest_reader.unwrap().blocks / member_blocks, 1);
    assert!(matches!(library.compact(true), Err(Error::Locked(_))));
    reader.close().unwrap();
    assert!(library.compact(false).unwrap().size_after_bytes < (member_blocks + 100) * 4096);
    audit(&library);
}

#[test]
fn rows_appended_one_at_a_time_end_in_full_pages() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Append);
    let table = library.write_batch("t", &rows(0..0)).unwrap();
    (0..1500).for_each(|id| _ = table.append_batch(&rows(id..id + 1)).unwrap());
    assert!(library.stats().checkpoints < 12);
    library.close().unwrap();
    let library = open(&disk, Mode::Read);
    assert_eq!(ids(&library.table("t").unwrap()), (0..1500).collect::<Vec<_>>());
    // Four rows to a page, under a root and nodes that are at least half full.
    let pages = 1500 / 4;
    assert!(library.member_info("t").unwrap().blocks <= pages + pages / 112 + 1);
    audit(&library);
}

#[test]
fn a_catalog_of_many_members_grows_and_empties() {
    let library = open(&SimDisk::new(), Mode::Append);
    let mut names: Vec<String> = (0..1500).map(|index| format!("{:0>300}", index * 7919 % 1500)).collect();
    library
        .transaction(|| names.iter().try_for_each(|name| library.write_blob(name, name.as_bytes()).map(drop)))
        .unwrap();
    library.transaction(|| names.drain(..1400).try_for_each(|name| library.remove(&name))).unwrap();
    names.sort();
    assert_eq!(library.names().unwrap(), names);
    assert!(names.iter().all(|name| library.read_blob(name).unwrap() == name.as_bytes()));
    audit(&library);
}

#[test]
fn erasing_leaves_no_trace_in_pages_logs_dictionaries_or_the_catalog() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("people.blib");
    let people = |names: Vec<&str>| {
        let category: DictionaryArray<Int64Type> = names.iter().copied().collect();
        RecordBatch::try_from_iter([
            ("name", Arc::new(StringArray::from(names)) as ArrayRef),
            ("category", Arc::new(category)),
        ])
        .unwrap()
    };
    let library = boundlib::Library::open(&path, Mode::Append).unwrap();
    let table = library.write_batch("people", &people(vec!["secret one", "kept", "secret two"])).unwrap();
    (0..3).for_each(|_| _ = table.append_batch(&people(vec!["secret two"])).unwrap());
    library.write_blob("secret blob", "secret bytes".as_bytes()).unwrap();
    library.remove("secret blob").unwrap();
    table.delete(&[0, 2, 3, 4, 5]).unwrap();
    let has = |text: &str| {
        std::fs::read(&path).unwrap().windows(text.len()).any(|window| window == text.as_bytes())
    };
    assert!(has("secret"));
    library.compact(true).unwrap();
    assert!(!has("secret") && has("kept"));
    assert_eq!(table.take(&[0], None).unwrap(), people(vec!["kept"]));
}

#[test]
fn rows_that_are_only_in_the_log_count_in_a_members_size() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Append);
    let table = library.write_batch("t", &rows(0..0)).unwrap();
    // The first small commit makes the log.
    table.append_batch(&rows(0..1)).unwrap();
    table.delete(&[0]).unwrap();
    table.append_batch(&rows(0..10)).unwrap();
    for handle in [&library, &open(&disk, Mode::Read)] {
        let member = handle.member_info("t").unwrap();
        assert_eq!((member.blocks, member.size_bytes), (0, member.pending_bytes));
        assert!((10 * 1008..11 * 1008).contains(&member.size_bytes), "{member:?}");
    }
    library.close().unwrap();
    let member = open(&disk, Mode::Read).member_info("t").unwrap();
    assert!(member.blocks >= 3 && member.pending_bytes == 0 && member.size_bytes == member.blocks * 4096);
}

#[test]
fn many_commits_of_scattered_updates_leave_a_table_in_scan_order() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Append);
    let table = library.write_batch("t", &rows(0..32_000)).unwrap();
    let (mut model, mut random): (Vec<i64>, _) = ((0..32_000).collect(), fastrand::Rng::with_seed(1));
    for round in 1..=30 {
        let changed: Vec<u64> = (0..700).map(|_| random.u64(..32_000)).collect();
        table.update(&changed, &rows(-round..1 - round).project(&[0]).unwrap()).unwrap();
        changed.iter().for_each(|&row| model[row as usize] = -round);
    }
    audit(&library);
    let mut options = OpenOptions::default();
    options.cache_bytes = Some(0);
    let reader = Library::on_device(disk.handle(), "test.blib", Mode::Read, &options).unwrap();
    assert_eq!(ids(&reader.table("t").unwrap()), model);
    // Nine in ten of the 8,000 pages were rewritten.
    let reads = reader.stats().io.reads;
    assert!(reads.requests < 1600 && reads.blocks < 12_000, "{reads:?}");
}

#[test]
fn a_shuffled_pass_goes_past_a_full_pool_which_still_takes_in_what_is_asked_for_again() {
    let disk = SimDisk::new();
    open(&disk, Mode::Append).write_batch("t", &rows(0..32_000)).unwrap();
    let mut options = OpenOptions::default();
    options.cache_bytes = Some(2 << 20);
    let library = Library::on_device(disk.handle(), "test.blib", Mode::Read, &options).unwrap();
    let (table, mut order) = (library.table("t").unwrap(), (0..32_000).collect::<Vec<u64>>());
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let take = |wanted: &[u64]| {
        let taken = table.take(wanted, None).unwrap();
        assert!(
            taken
                .column(0)
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(|&id| id as u64)
                .eq(wanted.iter().copied())
        );
    };
    order[..8000].chunks(200).for_each(take);
    (0..40).for_each(|_| take(&order[8000..8100]));
    let misses = library.stats().pool.misses;
    take(&order[8000..8100]);
    assert!(library.stats().pool.misses < misses + 10);
}
