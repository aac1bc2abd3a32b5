//! Pairing two tables' rows by key. Keys that would not fit in memory are first dealt into parts, by their hashes.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use arrow_cast::CastOptions;
use arrow_row::{RowConverter, Rows, SortField};
use boundlib::arrow_array::builder::{LargeBinaryBuilder, UInt64Builder};
use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::types::UInt64Type;
use boundlib::arrow_array::{ArrayRef, RecordBatch, RecordBatchIterator};
use boundlib::arrow_schema::DataType;
use boundlib::{IfExists, Library, TableSnapshot, WriteOptions};

use super::values::{common_type, in_common};
use super::{LEFT, RIGHT};
use crate::Result;
use crate::plain::{plain, plain_type};

/// Keys wait in memory until there are this many bytes of them, for all parts together.
const DEALT_BYTES_MAX: usize = 32 << 20;

/// Turns keys of either side into bytes that are equal when the keys are.
pub(super) struct Keys {
    types: Vec<DataType>,
    converter: RowConverter,
}

impl Keys {
    pub fn new(tables: &[TableSnapshot; 2], names: &[&str]) -> Result<Keys> {
        let common = |name: &&str| {
            let kind = |side: usize| {
                tables[side].schema().field_with_name(name).map(|field| plain_type(field.data_type()))
            };
            Ok(common_type(&kind(LEFT)?, &kind(RIGHT)?))
        };
        let types: Vec<DataType> = names.iter().map(common).collect::<Result<_>>()?;
        Ok(Keys { converter: RowConverter::new(types.iter().cloned().map(SortField::new).collect())?, types })
    }

    /// `batch` has just the key's columns.
    pub fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let columns = batch
            .columns()
            .iter()
            .zip(&self.types)
            .map(|(array, common)| in_common(&plain(array)?, common, &strict));
        Ok(self.converter.convert_columns(&columns.collect::<Result<Vec<_>, _>>()?)?)
    }
}

/// The outcome for one part. Each list is by side.
#[derive(Default)]
pub(super) struct Paired {
    /// The same length, and ascending on the left.
    pub rows: [Vec<u64>; 2],
    /// Ascending.
    pub lone: [Vec<u64>; 2],
}

/// Pairs the rows from `start` on, in parts of about `part_rows` rows of each side.
pub(super) fn pair(
    (scratch, part_rows): (&Library, u64),
    keys: &Keys,
    (tables, names): (&[TableSnapshot; 2], &[&str]),
    start: u64,
    visit: &mut dyn FnMut(Paired) -> Result<()>,
) -> Result<()> {
    let (parts, hasher) =
        ((tables[LEFT].len().max(tables[RIGHT].len()) - start).div_ceil(part_rows), RandomState::new());
    for (side, table) in tables.iter().enumerate() {
        let mut dealt: Vec<(LargeBinaryBuilder, UInt64Builder)> =
            (0..parts).map(|_| Default::default()).collect();
        let (mut scan, mut rows, mut dealt_bytes) = (table.scan(Some(names), start..)?, start.., 0);
        while let Some(batch) = scan.next_batch()? {
            for (key, row) in keys.of(&batch)?.iter().zip(rows.by_ref()) {
                let part = &mut dealt[(hasher.hash_one(key.data()) % parts) as usize];
                part.0.append_value(key.data());
                part.1.append_value(row);
                dealt_bytes += key.data().len() + 2 * size_of::<u64>();
            }
            if dealt_bytes >= DEALT_BYTES_MAX {
                dealt_bytes = 0;
                put_away(scratch, side, &mut dealt)?;
            }
        }
        put_away(scratch, side, &mut dealt)?;
    }
    (0..parts as usize).try_for_each(|part| {
        let read = |side| -> Result<Vec<RecordBatch>> {
            Ok(scratch.table(&part_name(side, part))?.scan(None, ..)?.collect::<Result<_, _>>()?)
        };
        visit(pair_part(&read(LEFT)?, &read(RIGHT)?))
    })
}

fn part_name(side: usize, part: usize) -> String {
    format!("keys {side} {part}")
}

fn put_away(scratch: &Library, side: usize, dealt: &mut [(LargeBinaryBuilder, UInt64Builder)]) -> Result<()> {
    let mut options = WriteOptions::default();
    options.if_exists = IfExists::Append;
    for (part, (keys, rows)) in dealt.iter_mut().enumerate() {
        let batch = RecordBatch::try_from_iter([
            ("key", Arc::new(keys.finish()) as ArrayRef),
            ("row", Arc::new(rows.finish())),
        ])?;
        let schema = batch.schema();
        scratch.write(&part_name(side, part), RecordBatchIterator::new([Ok(batch)], schema), &options)?;
    }
    Ok(())
}

fn entries(batches: &[RecordBatch]) -> impl DoubleEndedIterator<Item = (&[u8], u64)> {
    batches.iter().flat_map(|batch| {
        let (keys, rows) = (batch.column(0).as_binary::<i64>(), batch.column(1).as_primitive::<UInt64Type>());
        (0..batch.num_rows()).map(move |at| (keys.value(at), rows.value(at)))
    })
}

fn pair_part(left: &[RecordBatch], right: &[RecordBatch]) -> Paired {
    // Each key leads to its first unpaired row on the right, and each row to the next that has the same key.
    let (mut first, mut chain) = (HashMap::<&[u8], Option<usize>>::new(), Vec::new());
    for (key, row) in entries(right).rev() {
        chain.push((Some(row), first.insert(key, Some(chain.len())).flatten()));
    }
    let mut paired = Paired::default();
    for (key, row) in entries(left) {
        let partner = first.get_mut(key).and_then(|first| {
            let (partner, next) = &mut chain[(*first)?];
            *first = *next;
            partner.take()
        });
        paired.rows[RIGHT].extend(partner);
        let lists = if partner.is_some() { &mut paired.rows } else { &mut paired.lone };
        lists[LEFT].push(row);
    }
    paired.lone[RIGHT].extend(chain.iter().rev().filter_map(|link| link.0));
    paired
}
