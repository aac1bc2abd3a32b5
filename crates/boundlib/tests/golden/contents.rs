//! What each golden library holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema};
use boundlib::{Compression, Layout, WriteOptions};

use crate::rows::{bytes, every_type, keyed, measures, metadata, packable, texts};

#[derive(Clone)]
pub enum Member {
    Table(RecordBatch, WriteOptions),
    Blob(Vec<u8>),
}

pub type Contents = BTreeMap<String, Member>;

pub fn table(
    rows: RecordBatch,
    layout: Layout,
    compression: Compression,
    page_bytes: Option<usize>,
) -> Member {
    let mut options = WriteOptions::default();
    (options.layout, options.compression, options.page_bytes) = (layout, compression, page_bytes);
    Member::Table(rows, options)
}

pub fn plain(rows: RecordBatch) -> Member {
    table(rows, Layout::Rows, Compression::None, None)
}

pub fn named<const COUNT: usize>(members: [(&str, Member); COUNT]) -> Contents {
    members.into_iter().map(|(name, member)| (name.to_owned(), member)).collect()
}

pub fn groups(first: &[&str]) -> Layout {
    Layout::Groups(vec![first.iter().map(|&name| name.to_owned()).collect()])
}

pub fn types() -> Contents {
    named([
        ("by column", table(every_type(0..60), Layout::Rows, Compression::None, Some(64 << 10))),
        ("by row", table(every_type(0..30), Layout::Rows, Compression::None, Some(4096))),
        ("by row, lz4", table(every_type(0..12), Layout::Rows, Compression::Lz4, None)),
        ("lz4", table(every_type(0..60), Layout::Rows, Compression::Lz4, None)),
        ("zstd", table(every_type(0..60), groups(&["id", "c28"]), Compression::Zstd, None)),
        ("no rows", plain(every_type(0..0))),
    ])
}

pub fn layouts() -> Contents {
    let mut contents = named([
        ("apart", table(texts([0, 70_000, 300, 5]), Layout::Rows, Compression::Zstd, None)),
        ("one large row", plain(texts([9000]))),
    ]);
    for (name, layout) in
        [("rows", Layout::Rows), ("columns", Layout::Columns), ("groups", groups(&["few", "city"]))]
    {
        for compression in [Compression::None, Compression::Lz4, Compression::Zstd] {
            contents.insert(
                format!("{name}, {compression}"),
                table(measures(0..600), layout.clone(), compression, None),
            );
        }
    }
    contents
}

/// A tree and a catalog of height 2, and a blob of several pages.
pub fn tall() -> Contents {
    let mut contents = named([
        ("tree", table(texts(2100..2400), groups(&["length", "text"]), Compression::None, Some(4096))),
        ("blob", Member::Blob(bytes(600_000))),
    ]);
    contents.extend((0..60).map(|number| (format!("{number:_>1024}"), Member::Blob(bytes(number % 20)))));
    contents
}

/// After changes of every kind, which left a free list. The mover's copy is of this.
pub fn edited() -> Contents {
    let ids = (0..100).chain(250..700).map(|id| if id % 200 == 50 { id + 1000 } else { id });
    let rows = measures(ids).project(&[0, 1, 3, 4, 5, 2]).unwrap();
    let mut fields = rows.schema_ref().fields().to_vec();
    fields[2] =
        Arc::new(fields[2].as_ref().clone().with_name("cost").with_metadata(metadata(&[("format", "8.2")])));
    let schema = Schema::new_with_metadata(fields, metadata(&[("label", "Edited")]));
    named([
        ("empty blob", Member::Blob(Vec::new())),
        ("renamed blob", Member::Blob(bytes(5000))),
        ("table", plain(RecordBatch::try_new(Arc::new(schema), rows.columns().to_vec()).unwrap())),
    ])
}

/// After commits that are only in the log.
pub fn log() -> Contents {
    let ids = || [0, 1, 90, 3].into_iter().chain(7..20).chain(21..61);
    named([
        ("columns", table(measures(ids()), Layout::Columns, Compression::Zstd, None)),
        ("rows", plain(every_type(ids()))),
    ])
}

pub fn volumes() -> Contents {
    named([("blob", Member::Blob(bytes(400_000))), ("table", plain(measures(0..6000)))])
}

fn packed(rows: RecordBatch) -> Member {
    table(rows, Layout::Rows, Compression::Packed, None)
}

pub fn forms() -> Contents {
    named([
        ("columns", table(packable(0..1500), Layout::Columns, Compression::Packed, None)),
        ("every type", packed(every_type(0..400))),
        ("rows", packed(packable(0..1500))),
    ])
}

/// `planes` was written as `float32`, which left a retired slot.
pub fn retyped() -> Contents {
    let (schema, mut columns, _) = measures(0..700).into_parts();
    let mut fields = schema.fields().to_vec();
    fields[4] = Arc::new(Field::new("planes", DataType::Float64, false));
    columns[4] = arrow_cast::cast(&columns[4], &DataType::Float64).unwrap();
    named([("table", plain(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap()))])
}

/// The ids of the rows that have indexes and bounds, after deletes and updates of which the last are only in the log.
pub fn keyed_ids() -> Vec<u64> {
    let ids = (0..100).chain(3000..9000).chain(9001..12_003).filter(|id| ![7, 8300].contains(id));
    ids.map(|id| if [50, 8500].contains(&id) { id + 20_000 } else { id }).collect()
}

pub fn keys() -> Contents {
    named([("table", packed(keyed(keyed_ids())))])
}

/// Bounds alone, on plain pages, which release 0.1 reads but may not change.
pub fn bounds() -> Contents {
    named([("table", plain(keyed(0..8300).project(&[1, 2]).unwrap()))])
}

/// What the library of versions held on a day from 1 to 3. The first two are its tags, and its table's generations.
pub fn day(day: u64) -> Contents {
    named([("blob", Member::Blob(bytes(5000))), ("daily", packed(measures(100 * day..100 * day + 300)))])
}
