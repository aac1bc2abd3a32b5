//! Packed tables: their size as they grow and change, and their codebooks.

use std::ops::Range;
use std::sync::Arc;

use boundlib::arrow_array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, RecordBatchIterator, StringArray,
};
use boundlib::{
    CompactOptions, Compression, Form, IfExists, Library, Mode, Table, Value, WorkOptions, WriteOptions,
};
use boundlib_io::sim::SimDisk;

use crate::{audit, open};

fn mixed(id: i64) -> usize {
    (id.wrapping_mul(0x2545_f491_4f6c_dd1d) as u64 >> 40) as usize
}

fn orders(ids: Range<i64>) -> RecordBatch {
    let texts =
        |text: fn(i64) -> String| Arc::new(StringArray::from_iter_values(ids.clone().map(text))) as ArrayRef;
    let prices = Float64Array::from_iter_values(ids.clone().map(|id| (mixed(id) % 10_000) as f64 / 100.0));
    let columns = [
        ("id", Arc::new(Int64Array::from_iter_values(ids.clone())) as ArrayRef),
        ("price", Arc::new(prices)),
        ("mode", texts(|id| ["by air", "by rail", "by road", "by sea"][mixed(id) % 4].into())),
        ("note", texts(|id| format!("parcel {} was left with the neighbours", mixed(id)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn column(name: &str, values: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter([(name, values)]).unwrap()
}

fn write(library: &Library, name: &str, rows: RecordBatch, compression: Compression) -> Table {
    let (mut options, schema) = (WriteOptions::default(), rows.schema());
    options.compression = compression;
    library.write(name, RecordBatchIterator::new([Ok(rows)], schema), &options).unwrap()
}

fn all(table: &Table) -> RecordBatch {
    table.take(&Vec::from_iter(0..table.len().unwrap()), None).unwrap()
}

fn blocks(library: &Library, name: &str) -> u64 {
    library.member_info(name).unwrap().blocks
}

fn forms(library: &Library, name: &str) -> Vec<Form> {
    library.member_info(name).unwrap().storage.iter().map(|column| column.form).collect()
}

const FORMS: [Form; 4] = [Form::Bits, Form::Scaled, Form::Dictionary, Form::Fsst];

fn holds(disk: &SimDisk, text: &str) -> bool {
    disk.to_bytes().windows(text.len()).any(|window| window == text.as_bytes())
}

#[test]
fn a_table_on_disk_is_packed_unasked_and_one_in_work_is_not() {
    let (library, work) =
        (open(&SimDisk::new(), Mode::Create), Library::work(&WorkOptions::default()).unwrap());
    let table = library.write_batch("t", &orders(0..20_000)).unwrap();
    work.write_batch("t", &orders(0..20_000)).unwrap();
    assert_eq!(work.member_info("t").unwrap().compression, Compression::None);
    assert_eq!(forms(&library, "t"), FORMS);
    assert!(4 * blocks(&library, "t") < blocks(&work, "t"));
    assert_eq!(all(&table), orders(0..20_000));

    let row = table.row(777).unwrap();
    let note = format!("parcel {} was left with the neighbours", mixed(777));
    assert_eq!((row.get(0).unwrap(), row.get(3).unwrap()), (Value::Int(777), Value::Str(&note)));

    library.copy_member("kept", &work.snapshot().unwrap(), "t", IfExists::Fail).unwrap();
    assert_eq!(forms(&library, "kept"), FORMS);
}

#[test]
fn a_table_that_grew_by_small_appends_ends_up_packed() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create);
    library.write_batch("whole", &orders(0..9000)).unwrap();
    let grown = library.write_batch("grown", &orders(0..0)).unwrap();
    (0..9000).step_by(9).for_each(|id| _ = grown.append_batch(&orders(id..id + 9)).unwrap());
    library.close().unwrap();

    let library = open(&disk, Mode::Read);
    assert_eq!(forms(&library, "grown"), FORMS);
    assert!(4 * blocks(&library, "grown") <= 5 * blocks(&library, "whole"));
    assert_eq!(all(&library.table("grown").unwrap()), orders(0..9000));
}

#[test]
fn corrections_far_outside_a_pages_range_split_no_page() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create);
    let table = library.write_batch("t", &orders(0..50_000)).unwrap();
    let (before, rows) = (blocks(&library, "t"), Vec::from_iter((5..50_000).step_by(700)));
    table.update(&rows, &column("id", Arc::new(Int64Array::from(vec![i64::MIN])))).unwrap();
    table.update(&rows, &column("price", Arc::new(Float64Array::from(vec![std::f64::consts::E])))).unwrap();
    library.close().unwrap();

    let library = open(&disk, Mode::Read);
    assert_eq!(blocks(&library, "t"), before);
    let row = library.table("t").unwrap().row(705).unwrap();
    assert_eq!(
        (row.get(0).unwrap(), row.get(1).unwrap()),
        (Value::Int(i64::MIN), Value::Float(std::f64::consts::E))
    );
}

#[test]
fn values_past_the_dictionarys_cap_take_another_form() {
    let library = open(&SimDisk::new(), Mode::Create);
    let names = |ids: Range<i64>| {
        column("name", Arc::new(StringArray::from_iter_values(ids.map(|id| format!("{:>200}", id / 20)))))
    };
    let table = library.write_batch("t", &names(0..10_000)).unwrap();
    assert_eq!(forms(&library, "t"), [Form::Dictionary]);
    (10_000..60_000).step_by(10_000).for_each(|id| _ = table.append_batch(&names(id..id + 10_000)).unwrap());
    assert_eq!(forms(&library, "t"), [Form::Fsst]);
    assert_eq!(all(&table), names(0..60_000));
}

#[test]
fn an_appended_table_takes_its_targets_compression_and_codes() {
    let library = open(&SimDisk::new(), Mode::Create);
    let other = column(
        "mode",
        Arc::new(StringArray::from_iter_values((0..9000).map(|id| ["on foot", "by sea"][id % 2]))),
    );
    let first = orders(0..9000).project(&[2]).unwrap();
    for (ours, theirs) in [
        (Compression::Packed, Compression::Packed),
        (Compression::Packed, Compression::None),
        (Compression::None, Compression::Packed),
    ] {
        let table = write(&library, "t", first.clone(), ours);
        let before = blocks(&library, "t");
        write(&library, "other", other.clone(), theirs);
        library.copy_member("t", &library.snapshot().unwrap(), "other", IfExists::Append).unwrap();
        assert_eq!(
            (all(&table).slice(0, 9000), all(&table).slice(9000, 9000)),
            (first.clone(), other.clone())
        );
        assert_eq!(blocks(&library, "t") > before + 10, ours == Compression::None);
    }
    audit(&library);
}

#[test]
fn compact_converts_and_erases() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create);
    let table = write(&library, "t", orders(0..9000), Compression::None);
    let mut options = CompactOptions::default();
    options.compression = Some(Compression::Packed);
    library.compact_with(&options).unwrap();
    assert_eq!((forms(&library, "t"), all(&table)), (FORMS.to_vec(), orders(0..9000)));

    let secret = column("mode", Arc::new(StringArray::from(vec!["by submarine"])));
    table.update(&Vec::from_iter(0..8000), &secret).unwrap();
    table.delete_range(0..8000).unwrap();
    library.compact(false).unwrap();
    library.compact(true).unwrap();
    assert!(!holds(&disk, "submarine") && holds(&disk, "by rail"));
    assert_eq!(all(&table), orders(8000..9000));
    audit(&library);
}

#[test]
fn one_bad_block_of_the_codebook_loses_nothing_and_compact_mends_it() {
    let (disk, directory) = (SimDisk::new(), tempfile::tempdir().unwrap());
    let library = open(&disk, Mode::Create);
    library.write_batch("t", &orders(0..9000)).unwrap();
    library.close().unwrap();
    let bytes = disk.to_bytes();
    let places: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"by road")).collect();
    assert!(places.len() >= 2);
    for (number, at) in places.into_iter().enumerate() {
        let (path, rescued) =
            (directory.path().join(format!("{number}")), directory.path().join(format!("{number}.new")));
        let mut rotten = bytes.clone();
        rotten[at] ^= 1;
        std::fs::write(&path, rotten).unwrap();
        let report = Library::salvage(&path, &rescued).unwrap();
        assert_eq!((report.intact, report.lost), (vec!["t".to_owned()], vec![]));
        assert_eq!(all(&Library::open(&rescued, Mode::Read).unwrap().table("t").unwrap()), orders(0..9000));

        let library = Library::open(&path, Mode::Append).unwrap();
        assert_eq!(all(&library.table("t").unwrap()), orders(0..9000));
        let problems = library.verify().unwrap().problems;
        assert!(matches!(&problems[..], [problem] if problem.cause.contains("codebook")), "{problems:?}");
        library.compact(false).unwrap();
        assert_eq!(library.verify().unwrap().problems, []);
    }
}
