//! The libraries that use the format's features, and the older ones as they take those features on.

use std::collections::BTreeSet;
use std::path::Path;

use arrow_array::RecordBatch;
use boundlib::{CompactOptions, Compression, Form, IfMissing, IndexKind, Library, Mode, Table, WriteOptions};

use crate::contents::{self, Contents, Member};
use crate::rows::{keyed, measures};
use crate::{as_written, check, check_table, copies, print, read_and_change, write};

fn count(table: &Table, condition: &str) -> (u64, boundlib::Explanation) {
    let matches = table.snapshot().unwrap().matching(&condition.parse().unwrap()).unwrap();
    (matches.count().unwrap(), matches.explain(None).unwrap())
}

#[test]
fn every_packed_form() {
    let (_directory, path) = copies(&["forms.blib.zst"]);
    for name in ["rows", "columns"] {
        let storage = Library::open(&path, Mode::Read).unwrap().member_info(name).unwrap().storage;
        let form = |name: &str| storage.iter().find(|column| column.name == name).unwrap().form;
        assert_eq!(
            ["noise", "slope", "amount", "list", "price", "few numbers", "city", "prose"].map(form),
            [
                Form::Plain,
                Form::Bits,
                Form::Bits,
                Form::Bits,
                Form::Scaled,
                Form::Dictionary,
                Form::Dictionary,
                Form::Fsst
            ]
        );
    }
    read_and_change(&path, contents::forms());
}

#[test]
fn a_retired_slot() {
    let (_directory, path) = copies(&["retyped.blib.zst"]);
    let groups = Library::open(&path, Mode::Read).unwrap().member_info("table").unwrap().groups;
    assert_eq!(groups[1], ["planes"]);
    read_and_change(&path, contents::retyped());
}

#[test]
fn bounds_on_plain_pages() {
    let (_directory, path) = copies(&["bounds.blib.zst"]);
    let library = Library::open(&path, Mode::Read).unwrap();
    for condition in ["key > 50002", "city > 'T'"] {
        let (found, plan) = count(&library.table("table").unwrap(), condition);
        assert_eq!((found, plan.rows_to_read), (0, 0));
    }
    drop(library);
    read_and_change(&path, contents::bounds());
}

/// Each row is found by each unique index, and the others are used and right.
fn check_keys(library: &Library, ids: &[u64]) {
    let (table, rows) = (library.table("table").unwrap(), keyed(ids.iter().copied()));
    for by in ["key", "square"] {
        let found = table
            .snapshot()
            .unwrap()
            .get_many(Some(&[by]), &[rows[by].clone()], None, IfMissing::Error)
            .unwrap();
        let found = Vec::from_iter(found.iter().flat_map(|batch| print(&batch["square"])));
        assert!(found == print(&rows["square"]), "by {by}");
    }
    let (cities, keys) = (print(&rows["city"]), print(&rows["key"]));
    let row = cities.iter().position(|city| city == "Santa Ana").unwrap();
    assert_eq!(count(&table, &format!("city = 'Santa Ana' and key = {}", keys[row])).0, 1);
    let sevens = print(&rows["ratio"]).iter().filter(|ratio| *ratio == "7.0").count();
    assert_eq!(count(&table, "ratio = 7").0, sevens as u64);
    assert_eq!(library.verify().unwrap().problems, []);
}

#[test]
fn indexes_deleted_ids_and_bounds_with_a_log() {
    let (_directory, path) = copies(&["keys.blib.zst"]);
    check(&path, &contents::keys(), as_written);
    let (library, mut ids) = (Library::open(&path, Mode::Append).unwrap(), contents::keyed_ids());
    let (info, table) = (library.info().unwrap(), library.table("table").unwrap());
    assert_eq!(info.commit - info.checkpoint, 3);
    let kinds = Vec::from_iter(table.snapshot().unwrap().indexes().unwrap().iter().map(|index| index.kind));
    assert_eq!(kinds, [IndexKind::Key, IndexKind::Unique, IndexKind::Plain, IndexKind::Plain]);
    check_keys(&library, &ids);

    assert!(table.append_batch(&keyed([0])).is_err());
    table.append_batch(&keyed(100..3000)).and(table.delete(&[1])).unwrap();
    ids.extend(100..3000);
    ids.remove(1);
    check_keys(&library, &ids);
    library.compact(true).unwrap();
    check_keys(&library, &ids);
}

fn check_day(table: &Table, day: u64) {
    check_table(table, &measures(100 * day..100 * day + 300), &as_written(300));
}

fn check_versions(path: &Path) {
    check(path, &contents::day(3), as_written);
    let library = Library::open(path, Mode::Read).unwrap();
    let tags = library.tags().unwrap();
    assert_eq!(BTreeSet::from_iter(tags.iter().map(|tag| &tag.name[..])), ["day 1", "day 2"].into());
    for day in [1, 2] {
        check_day(&library.at(&format!("day {day}")).unwrap().table("daily").unwrap(), day);
        check_day(&library.generation("daily", 3 - day as usize).unwrap(), day);
    }
    let info = library.member_info("daily").unwrap();
    assert_eq!((info.keep, info.changed.unwrap().job()), (2, "golden"));
}

#[test]
fn tags_and_generations() {
    let (_directory, path) = copies(&["versions.blib.zst"]);
    check_versions(&path);
    Library::open(&path, Mode::Append).unwrap().compact(false).unwrap();
    check_versions(&path);
    let library = Library::open(&path, Mode::Append).unwrap();
    library.roll_back("daily").unwrap();
    check(&path, &contents::day(2), as_written);
    library.restore("day 1", None).and(library.drop_tag("day 1")).and(library.close()).unwrap();
    read_and_change(&path, contents::day(1));
}

#[test]
fn a_compacted_copy_with_tags_still_follows_its_source() {
    let (directory, path) = copies(&["tagged-copy.blib.zst", "versions.blib.zst"]);
    check_versions(&path);
    let source = Library::open(directory.path().join("versions.blib.zst"), Mode::Append).unwrap();
    let copy = Library::open(&path, Mode::Append).unwrap();
    assert!(!write::update_copy(&source, &copy));
    source.roll_back("daily").unwrap();
    assert!(write::update_copy(&source, &copy));
    check(&path, &contents::day(2), as_written);
}

/// Indexes, bounds, packed pages, a generation and a tag, on each table of a library that had none of them.
fn take_every_feature(files: &[&str], mut contents: Contents) {
    let (_directory, path) = copies(files);
    let library = Library::open(&path, Mode::Append).unwrap();
    library.tag("as found").unwrap();
    let mut options = CompactOptions::default();
    options.compression = Some(Compression::Packed);
    library.compact_with(&options).unwrap();
    for (name, member) in &mut contents {
        let Member::Table(rows, WriteOptions { compression, .. }) = member else { continue };
        *compression = Compression::Packed;
        let (table, column) = (library.table(name).unwrap(), rows.schema_ref().field(0).name());
        library.keep_generations(name, 1).and(table.create_index(&[column], IndexKind::Plain)).unwrap();
        if let Some(first) = print(rows.column(0)).first() {
            assert_eq!(count(&table, &format!("{column} = {first}")).0, 1, "{name}");
        }
        if rows.num_rows() == 6000 {
            table.append_batch(rows).unwrap();
            assert!(count(&table, "offsets < 0").1.rows_to_read < 8192, "{name} has no bounds");
        }
        let none = RecordBatch::new_empty(rows.schema());
        library.write_batch(name, &none).and(library.roll_back(name)).unwrap();
        table.delete_range(rows.num_rows() as u64..table.len().unwrap()).unwrap();
        check_table(
            &library.at("as found").unwrap().table(name).unwrap(),
            rows,
            &as_written(rows.num_rows()),
        );
    }
    library.close().unwrap();
    check(&path, &contents, as_written);
}

#[test]
fn the_first_libraries_take_every_feature() {
    take_every_feature(&["types.blib"], contents::types());
    take_every_feature(&["layouts.blib"], contents::layouts());
    take_every_feature(&["tall.blib.zst"], contents::tall());
    take_every_feature(&["edited.blib"], contents::edited());
    take_every_feature(&["copy.blib"], contents::edited());
    take_every_feature(&["log.blib.zst"], contents::log());
    take_every_feature(&["volumes/00", "volumes/01", "volumes/02"], contents::volumes());
}
