//! Dictionary columns whose categories outgrow their keys.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch, RecordBatchIterator, StringArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use boundlib::{Compression, Error, Layout, Missing, Mode, Table, WriteOptions};
use boundlib_io::sim::SimDisk;

use crate::{audit, open};

fn category(keys: DataType) -> DataType {
    DataType::Dictionary(Box::new(keys), Box::new(DataType::Utf8))
}

fn names(ids: impl IntoIterator<Item = i64>) -> StringArray {
    ids.into_iter().map(|id| (id % 10 != 3).then(|| format!("n{id}"))).collect()
}

/// An id, its name as `kind`, and the same name in a list of one.
fn rows(ids: Range<i64>, kind: &DataType) -> RecordBatch {
    let name = arrow_cast::cast(&names(ids.clone()), kind).unwrap();
    let item = Arc::new(Field::new("item", kind.clone(), true));
    let list = ListArray::new(item, OffsetBuffer::from_lengths(vec![1; name.len()]), name.clone(), None);
    RecordBatch::try_from_iter_with_nullable([
        ("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef, false),
        ("name", name, true),
        ("list", Arc::new(list), true),
    ])
    .unwrap()
}

#[track_caller]
fn expect(table: &Table, keys: DataType, ids: impl IntoIterator<Item = i64>) {
    let wanted = names(ids);
    let found = table.take(&(0..table.len().unwrap()).collect::<Vec<_>>(), None).unwrap();
    for array in [found.column(1), found.column(2).as_list::<i32>().values()] {
        assert_eq!(array.data_type(), &category(keys.clone()));
        assert_eq!(arrow_cast::cast(array, &DataType::Utf8).unwrap().as_string::<i32>(), &wanted);
    }
}

#[test]
fn an_append_widens_the_keys_as_often_as_its_stream_needs() {
    for (layout, compression) in [(Layout::Rows, Compression::None), (Layout::Columns, Compression::Lz4)] {
        let disk = SimDisk::new();
        let library = open(&disk, Mode::Append);
        let mut options = WriteOptions::default();
        (options.layout, options.compression) = (layout, compression);
        let first = rows(0..100, &category(DataType::Int8));
        let table = library
            .write("t", RecordBatchIterator::new([Ok(first.clone())], first.schema()), &options)
            .unwrap();
        let earlier = open(&disk, Mode::Read);

        let more =
            [100..120, 120..500, 500..30_000, 30_000..38_000].map(|ids| Ok(rows(ids, &DataType::Utf8)));
        table.append(RecordBatchIterator::new(more, rows(0..0, &DataType::Utf8).schema())).unwrap();
        expect(&open(&disk.crash(0), Mode::Read).table("t").unwrap(), DataType::Int32, 0..38_000);
        expect(&earlier.table("t").unwrap(), DataType::Int8, 0..100);
        audit(&library);
    }
}

#[test]
fn keys_widen_only_once_they_are_all_taken_and_keep_their_sign() {
    for (keys, wider, most) in
        [(DataType::Int8, DataType::Int16, 128), (DataType::UInt8, DataType::UInt16, 256)]
    {
        let library = open(&SimDisk::new(), Mode::Append);
        let table = library.write_batch("t", &rows(0..0, &category(keys.clone()))).unwrap();
        let next = (0..).filter(|id| id % 10 != 3).nth(most).unwrap();
        table.append_batch(&rows(0..next, &DataType::Utf8)).unwrap();
        expect(&table, keys, 0..next);
        table.update(&[0], &rows(next..next + 1, &category(DataType::Int8))).unwrap();
        expect(&table, wider, [next].into_iter().chain(1..next));
        audit(&library);
    }
}

#[test]
fn a_change_that_fails_or_touches_no_row_leaves_the_keys_narrow() {
    let library = open(&SimDisk::new(), Mode::Append);
    let table = library.write_batch("t", &rows(0..140, &category(DataType::Int8))).unwrap();
    let more = rows(140..300, &DataType::Utf8);
    let undone = library.transaction(|| {
        table.update_by(&["id"], &more, Missing::Append)?;
        expect(&table, DataType::Int16, 0..300);
        Err::<(), _>(Error::Invalid("undo".into()))
    });
    assert!(matches!(undone, Err(Error::Invalid(_))));
    assert!(matches!(table.update(&(100..260).collect::<Vec<_>>(), &more), Err(Error::OutOfRange(_))));
    assert_eq!(table.update_by(&["id"], &more, Missing::Ignore).unwrap().ignored, 160);
    expect(&table, DataType::Int8, 0..140);
    audit(&library);
}
