//! Libraries that every later release must read and change. The files never change, and nor
//! does what `rows` and `contents` say is in them. A new feature gets a new file.

mod additions;
mod contents;
mod coverage;
mod rows;
mod write;

use std::path::{Path, PathBuf};

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use boundlib::replica::Request;
use boundlib::{Layout, LayoutKind, Library, Mode, Table};
use tempfile::TempDir;

use contents::{Contents, Member};

/// Each file's XXH3.
const FILES: &[(&str, u64)] = &[
    ("bounds.blib.zst", 0x0708_5982_498d_0f98),
    ("copy.blib", 0x59d5_dc16_4559_601a),
    ("edited.blib", 0xef5d_39e0_5c15_57c7),
    ("forms.blib.zst", 0xdf05_4856_ae4f_0942),
    ("keys.blib.zst", 0xadb0_2151_7ddd_83e6),
    ("layouts.blib", 0xcdd3_cdcf_4506_0b18),
    ("log.blib.zst", 0x5a7d_6f2e_12b5_fef6),
    ("retyped.blib.zst", 0xcfc2_ddca_8f03_5ae3),
    ("tagged-copy.blib.zst", 0x6a6a_63ae_64b9_9bc3),
    ("tall.blib.zst", 0x8499_1d26_58db_f126),
    ("types.blib", 0x0a2b_b952_03b8_e4d5),
    ("versions.blib.zst", 0x41e0_3517_727a_6c33),
    ("volumes/00", 0xdbe5_38eb_a051_e915),
    ("volumes/01", 0x8240_3bfd_5edd_a9e4),
    ("volumes/02", 0xb023_6275_6617_bd44),
];

const WHOLE: Request = Request { members: &[], replace: false, resend: false, sends_whole: false };

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name)
}

fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// Files that are large and mostly padding are kept compressed.
fn unpacked(name: &str) -> Vec<u8> {
    let bytes = std::fs::read(golden(name)).unwrap();
    if name.ends_with(".zst") { zstd::decode_all(&bytes[..]).unwrap() } else { bytes }
}

/// Copies of the files in a new directory, and the path of the first.
fn copies(names: &[&str]) -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(Path::new(name).file_name().unwrap());
    names.iter().for_each(|name| std::fs::write(path(name), unpacked(name)).unwrap());
    let first = path(names[0]);
    (directory, first)
}

fn print(array: &dyn Array) -> Vec<String> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("∅")).unwrap();
    (0..array.len()).map(|row| formatter.value(row).try_to_string().unwrap()).collect()
}

/// The table's rows are those of `written` at the positions `order`, however they are read.
fn check_table(table: &Table, written: &RecordBatch, order: &[usize]) {
    let name = table.name();
    assert_eq!(
        (table.schema().unwrap(), table.len().unwrap()),
        (written.schema(), order.len() as u64),
        "{name}"
    );
    let scanned: Vec<RecordBatch> = table.scan(None, ..).unwrap().map(Result::unwrap).collect();
    let some: Vec<u64> = (0..order.len() as u64).rev().step_by(order.len() / 8 + 1).collect();
    let taken = table.take(&some, None).unwrap();
    let rows: Vec<_> = some.iter().map(|&row| table.row(row).unwrap()).collect();
    for (column, field) in written.schema_ref().fields().iter().enumerate() {
        assert_eq!(taken.schema_ref().field(column).dict_is_ordered(), field.dict_is_ordered());
        let values = print(written.column(column));
        let all: Vec<String> = order.iter().map(|&row| values[row].clone()).collect();
        let found: Vec<String> = scanned.iter().flat_map(|batch| print(batch.column(column))).collect();
        assert_eq!(found, all, "{name}: {field}");
        let wanted: Vec<String> = some.iter().map(|&row| all[row as usize].clone()).collect();
        assert_eq!(print(taken.column(column)), wanted, "{name}: {field}");
        let found: Vec<String> = rows.iter().flat_map(|row| print(&row.array(column).unwrap())).collect();
        assert_eq!(found, wanted, "{name}: {field}");
        if let Some(dictionary) = written.column(column).as_any_dictionary_opt().filter(|_| !order.is_empty())
        {
            assert_eq!(
                taken.column(column).as_any_dictionary().values(),
                dictionary.values(),
                "{name}: {field}"
            );
        }
    }
}

/// `order` gives the positions of a table's rows among those that it was written with.
fn check(path: &Path, contents: &Contents, order: fn(usize) -> Vec<usize>) {
    let library = Library::open(path, Mode::Read).unwrap();
    assert!(library.names().unwrap().iter().eq(contents.keys()));
    for (name, member) in contents {
        match member {
            Member::Blob(bytes) => assert!(&library.read_blob(name).unwrap() == bytes, "{name}"),
            Member::Table(rows, options) => {
                let layout = match options.layout {
                    Layout::Rows => LayoutKind::Rows,
                    Layout::Columns => LayoutKind::Columns,
                    _ => LayoutKind::Groups,
                };
                let info = library.member_info(name).unwrap();
                assert_eq!((info.layout, info.compression), (Some(layout), options.compression), "{name}");
                check_table(&library.table(name).unwrap(), rows, &order(rows.num_rows()));
            }
        }
    }
    let verification = library.verify().unwrap();
    assert!(verification.ok, "{verification:?}");
}

/// Appends each table's first row, gives the middle one the last one's values, and deletes the first.
fn change(library: &Library, contents: &mut Contents) {
    for (name, member) in contents.iter() {
        if let Member::Table(rows, _) = member
            && let Some(last) = rows.num_rows().checked_sub(1)
        {
            let table = library.table(name).unwrap();
            table.append_batch(&rows.slice(0, 1)).unwrap();
            table.update(&[last as u64 / 2], &rows.slice(last, 1)).unwrap();
            table.delete(&[0]).unwrap();
        }
    }
    library.write_blob("new", &rows::bytes(20_000)[..]).unwrap();
    contents.insert("new".into(), Member::Blob(rows::bytes(20_000)));
}

fn as_written(rows: usize) -> Vec<usize> {
    (0..rows).collect()
}

fn as_changed(rows: usize) -> Vec<usize> {
    let Some(last) = rows.checked_sub(1) else { return Vec::new() };
    (1..rows).map(|row| if row == last / 2 { last } else { row }).chain([0]).collect()
}

fn read_and_change(path: &Path, mut contents: Contents) {
    check(path, &contents, as_written);
    let library = Library::open(path, Mode::Append).unwrap();
    change(&library, &mut contents);
    library.close().unwrap();
    check(path, &contents, as_changed);
    Library::open(path, Mode::Append).unwrap().compact(false).unwrap();
    check(path, &contents, as_changed);
}

#[test]
fn the_files_have_not_changed() {
    for &(name, pinned) in FILES {
        assert_eq!(checksum(&std::fs::read(golden(name)).unwrap()), pinned, "{name}");
    }
}

#[test]
fn every_type() {
    let (_directory, path) = copies(&["types.blib"]);
    read_and_change(&path, contents::types());
}

#[test]
fn every_layout_and_codec() {
    let (_directory, path) = copies(&["layouts.blib"]);
    let info = |name: &str| Library::open(&path, Mode::Read).unwrap().member_info(name).unwrap();
    assert_eq!(info("apart").groups, [["length"], ["text"]]);
    for layout in ["rows", "columns", "groups"] {
        let [none, lz4, zstd] =
            ["none", "lz4", "zstd"].map(|codec| info(&format!("{layout}, {codec}")).blocks);
        assert!(lz4 < none && zstd < none, "{layout}: no page is compressed");
    }
    read_and_change(&path, contents::layouts());
}

#[test]
fn a_tall_tree_and_catalog() {
    let (_directory, path) = copies(&["tall.blib.zst"]);
    read_and_change(&path, contents::tall());
}

#[test]
fn an_edited_library_with_a_free_list() {
    let (_directory, path) = copies(&["edited.blib"]);
    let info = Library::open(&path, Mode::Read).unwrap().info().unwrap();
    assert!(info.highest_used_block > info.used_blocks, "there are no holes in {info:?}");
    read_and_change(&path, contents::edited());
}

#[test]
fn a_log_that_was_never_replayed() {
    let (_directory, path) = copies(&["log.blib.zst"]);
    let info = Library::open(&path, Mode::Read).unwrap().info().unwrap();
    assert_eq!(info.commit - info.checkpoint, 5);
    read_and_change(&path, contents::log());
}

#[test]
fn volumes_that_have_moved() {
    let (_directory, path) = copies(&["volumes/00", "volumes/01", "volumes/02"]);
    read_and_change(&path, contents::volumes());
}

/// Without its origin, a copy would be refused as some other library.
#[test]
fn a_movers_copy_still_follows_its_source() {
    let (directory, path) = copies(&["copy.blib", "edited.blib"]);
    let mut contents = contents::edited();
    check(&path, &contents, as_written);
    let source = Library::open(directory.path().join("edited.blib"), Mode::Append).unwrap();
    let copy = Library::open(&path, Mode::Append).unwrap();
    assert!(!write::update_copy(&source, &copy));
    change(&source, &mut contents);
    assert!(write::update_copy(&source, &copy));
    copy.close().unwrap();
    check(&path, &contents, as_changed);
}
