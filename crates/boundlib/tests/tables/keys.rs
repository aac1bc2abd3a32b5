//! Keys and indexes, case by case.

use std::sync::Arc;

use arrow_array::*;
use boundlib::{Error, IfExists, IfMissing, IndexKind, Library, Missing, Mode, Table, Value, WriteOptions};
use boundlib_io::sim::SimDisk;

use crate::{audit, open};

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap()
}

fn keyed(library: &Library, rows: RecordBatch) -> boundlib::Result<Table> {
    let (schema, mut options) = (rows.schema(), WriteOptions::default());
    options.key = vec![schema.field(0).name().clone()];
    library.write("t", RecordBatchIterator::new([Ok(rows)], schema), &options)
}

fn position_of(table: &Table, key: i64) -> Option<i64> {
    let Value::Int(position) = table.get(&[Value::Int(key)]).unwrap()?.get(1).unwrap() else { panic!() };
    Some(position)
}

#[test]
fn a_repeat_is_named_and_changes_nothing_by_any_way_in() {
    let library = open(&SimDisk::new(), Mode::Append);
    let table = keyed(&library, batch([("id", numbers([5, 7]))])).unwrap();
    library.write_batch("part", &batch([("id", numbers([8, 7]))])).unwrap();
    let before = library.info().unwrap().commit;
    for refused in [
        keyed(&library, batch([("id", numbers([7, 1, 7]))])).map(drop),
        table.append_batch(&batch([("id", numbers([7]))])).map(drop),
        table.update(&[0], &batch([("id", numbers([7]))])),
        library.copy_member("t", &library.snapshot().unwrap(), "part", IfExists::Append),
    ] {
        let Err(Error::DuplicateKey(message)) = refused else { panic!("{refused:?}") };
        assert!(message.starts_with("table \"t\": more than one row would have \"id\" = 7"), "{message}");
    }
    let null = batch([("id", Arc::new(Int64Array::from(vec![None])) as ArrayRef)]);
    assert!(matches!(table.append_batch(&null), Err(Error::Schema(_))));
    assert_eq!(library.info().unwrap().commit, before);
    audit(&library);
}

#[test]
fn zeros_of_either_sign_are_one_key() {
    let library = open(&SimDisk::new(), Mode::Append);
    let floats = |values: Vec<f64>| batch([("id", Arc::new(Float64Array::from(values)) as ArrayRef)]);
    assert!(matches!(keyed(&library, floats(vec![0.0, -0.0])), Err(Error::DuplicateKey(_))));
    let table = keyed(&library, floats(vec![-0.0, 1.0])).unwrap();
    assert!(table.get(&[Value::Float(0.0)]).unwrap().is_some());
    table.drop_index(&["id"]).unwrap();
    assert_eq!(table.update_by(&["id"], &floats(vec![0.0]), Missing::Error).unwrap().updated, 1);
}

#[test]
fn a_second_unique_index_allows_nulls_but_no_repeats() {
    let library = open(&SimDisk::new(), Mode::Append);
    let rows = |ids: std::ops::Range<i64>, mail: Vec<Option<&str>>| {
        batch([("id", numbers(ids)), ("mail", Arc::new(StringArray::from(mail)))])
    };
    let table = keyed(&library, rows(0..3, vec![None, Some("a"), None])).unwrap();
    table.create_index(&["mail"], IndexKind::Unique).unwrap();
    let kinds: Vec<_> = table.snapshot().unwrap().indexes().unwrap().iter().map(|index| index.kind).collect();
    assert_eq!(kinds, [IndexKind::Key, IndexKind::Unique]);
    table.append_batch(&rows(3..5, vec![None, Some("b")])).unwrap();
    assert!(matches!(table.append_batch(&rows(5..6, vec![Some("a")])), Err(Error::DuplicateKey(_))));
    let long = "x".repeat(5000);
    assert!(matches!(table.append_batch(&rows(5..6, vec![Some(&long)])), Err(Error::Limit(_))));
}

#[test]
fn rows_are_found_after_deletes_small_and_large() {
    const ROWS: i64 = 100_000;
    let (disk, key) = (SimDisk::new(), |row: i64| row * 7919 % ROWS);
    let library = open(&disk, Mode::Append);
    let table =
        keyed(&library, batch([("id", numbers((0..ROWS).map(key))), ("n", numbers(0..ROWS))])).unwrap();
    let mut live: Vec<i64> = (0..ROWS).collect();
    // The second spans chunks of ids, and the last has the index built afresh.
    for rows in [90_000..90_001, 32_000..34_000, 0..3, 31_990..32_010, 10..70_000] {
        table.delete_range(rows.start as u64..rows.end as u64).unwrap();
        let (start, gone) = (rows.start, live.drain(rows).next().unwrap());
        let table = open(&disk, Mode::Read).table("t").unwrap();
        assert_eq!(position_of(&table, key(gone)), None);
        for &row in live.iter().step_by(997).chain(&live[start.saturating_sub(1)..][..2]) {
            assert_eq!(position_of(&table, key(row)), Some(row));
        }
    }
    assert_eq!(library.verify().unwrap().problems, []);
    audit(&library);
}

#[test]
fn an_index_is_small_and_next_to_nothing_for_rows_in_key_order() {
    const ROWS: usize = 40_000;
    let (library, mut random) = (open(&SimDisk::new(), Mode::Append), fastrand::Rng::with_seed(3));
    let mut keys: Vec<i64> = (0..ROWS).map(|_| random.i64(..)).collect();
    for bytes_per_row_max in [10.0, 0.35] {
        let table =
            keyed(&library, batch([("id", numbers(keys.clone())), ("n", numbers(0..ROWS as i64))])).unwrap();
        let size_bytes = table.snapshot().unwrap().indexes().unwrap()[0].size_bytes;
        assert!((size_bytes as f64) < bytes_per_row_max * ROWS as f64, "{size_bytes}");
        assert_eq!(position_of(&table, keys[12_345]), Some(12_345));
        keys.sort_unstable();
    }
}

#[test]
fn indexes_follow_their_columns() {
    let library = open(&SimDisk::new(), Mode::Append);
    let rows = batch([
        ("a", numbers([1, 1])),
        ("b", numbers([1, 2])),
        ("c", numbers([3, 4])),
        ("d", numbers([5, 6])),
    ]);
    let table = library.write_batch("t", &rows).unwrap();
    table.create_index(&["b", "c"], IndexKind::Unique).unwrap();
    table.create_index(&["a", "d"], IndexKind::Plain).unwrap();
    table.rename_columns(&[("b", "x")]).unwrap();
    assert!(matches!(table.drop_columns(&["c"]), Err(Error::Invalid(_))));
    table.drop_columns(&["a"]).unwrap();
    let indexes = table.snapshot().unwrap().indexes().unwrap();
    assert_eq!(indexes.iter().map(|index| &index.columns).collect::<Vec<_>>(), [&["x", "c"]]);
    assert_eq!(table.get(&[Value::Int(2), Value::Int(4)]).unwrap().unwrap().get(2).unwrap(), Value::Int(6));
    let keys = [numbers([3]), numbers([1])];
    let found = table.snapshot().unwrap().get_many(Some(&["c", "x"]), &keys, Some(&["d"]), IfMissing::Error);
    assert_eq!(found.unwrap(), [batch([("d", numbers([5]))])]);
    assert_eq!(library.verify().unwrap().problems, []);
    audit(&library);
}

#[test]
fn a_build_that_is_stopped_leaves_nothing() {
    let library = open(&SimDisk::new(), Mode::Append);
    let table = library.write_batch("t", &batch([("id", numbers((0..1000).rev()))])).unwrap();
    let mut stop = |done, total| if done == total { Err("stop".into()) } else { Ok(()) };
    assert!(matches!(table.create_index_with(&["id"], IndexKind::Key, &mut stop), Err(Error::Source(_))));
    assert_eq!(table.snapshot().unwrap().indexes().unwrap(), []);
    audit(&library);
}

#[test]
fn an_upsert_notices_a_key_that_two_batches_have() {
    let library = open(&SimDisk::new(), Mode::Append);
    // Batches with categories are merged one by one.
    let row = |id: i64| {
        let tag: DictionaryArray<types::Int8Type> = ["a"].into_iter().collect();
        batch([("id", numbers([id])), ("tag", Arc::new(tag))])
    };
    let table = keyed(&library, row(1)).unwrap();
    let upsert =
        |ids: [i64; 2]| table.upsert(RecordBatchIterator::new(ids.map(|id| Ok(row(id))), row(0).schema()));
    assert!(matches!(upsert([1, 1]), Err(Error::DuplicateKey(_))));
    assert!(matches!(upsert([2, 2]), Err(Error::DuplicateKey(_))));
    assert_eq!(upsert([2, 1]).map(|counts| (counts.updated, counts.appended)).unwrap(), (1, 1));
}
