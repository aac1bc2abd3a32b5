//! Updates and deletes as callers ask for them: by row number, in any order, or by key.

use std::ops::Range;

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchIterator, UInt64Array};
use arrow_select::take::{take_arrays, take_record_batch};
use foldhash::HashMap;

use super::conform::{Chunk, Conformer};
use super::rewrite::Update;
use super::{TableSnapshot, apply, cast, out_of_range, write};
use crate::error::{Error, Result};
use crate::member::TableState;
use crate::member::dictionary::comparable;
use crate::state::Edit;
use crate::types;

/// What `update_by` does with a key that the table lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missing {
    #[default]
    Error,
    Ignore,
    Append,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct UpdateCounts {
    /// Rows of the table that had one of the keys.
    pub updated: u64,
    pub appended: u64,
    pub ignored: u64,
}

pub(crate) fn update(edit: &mut Edit, name: &str, rows: &[u64], values: &RecordBatch) -> Result<()> {
    let given = values.num_rows();
    if given != rows.len() && given != 1 {
        return Err(Error::Invalid(format!(
            "table {name:?}: {given} rows of values were given for {} rows. Give one for each, or one for all.",
            rows.len()
        )));
    }
    let sources = (0..rows.len() as u64).map(|position| if given == 1 { 0 } else { position });
    update_from(edit, name, rows.iter().copied().zip(sources).collect(), values)
}

/// `pairs` are a row of the table and the row of `values` for it.
fn update_from(edit: &mut Edit, name: &str, mut pairs: Vec<(u64, u64)>, values: &RecordBatch) -> Result<()> {
    let mut table = TableState::clone(&*edit.table(name)?);
    let mut conformer = Conformer::new(edit.pager(), name, &table, values.schema_ref(), false)?;
    let (columns, mut lowered) = (conformer.columns(), conformer.lower(values)?);
    pairs.sort_unstable_by_key(|&(row, source)| (row, std::cmp::Reverse(source)));
    pairs.dedup_by_key(|pair| pair.0);
    match pairs.last() {
        Some(&(row, _)) if row >= table.rows => return Err(out_of_range(name, row, table.rows)),
        Some(_) if !columns.is_empty() => {}
        _ => return Ok(()),
    }
    let values = loop {
        if let Some(values) = lowered {
            break values;
        }
        conformer.widen(edit, &mut table, values)?;
        lowered = conformer.lower(values)?;
    };
    let (rows, sources): (Vec<u64>, Vec<u64>) = pairs.into_iter().unzip();
    let values = match sources.iter().copied().eq(0..values.rows as u64) {
        true => values,
        false => Chunk {
            columns: take_arrays(&values.columns, &UInt64Array::from(sources), None)?,
            rows: rows.len(),
        },
    };
    apply::update(edit, name, &mut table, Update { rows, columns, values })?;
    conformer.finish(edit, &mut table)?;
    edit.put_table(name, table)
}

/// Sorted row numbers as ranges that don't touch.
pub(crate) fn ranges_of(rows: &[u64]) -> Vec<Range<u64>> {
    let mut rows = rows.to_vec();
    rows.sort_unstable();
    let runs = rows.chunk_by(|a, b| b - a <= 1);
    runs.map(|run| run[0]..run[run.len() - 1].saturating_add(1)).collect()
}

/// Returns the number of rows deleted.
pub(crate) fn delete(edit: &mut Edit, name: &str, ranges: Vec<Range<u64>>) -> Result<u64> {
    let mut table = TableState::clone(&*edit.table(name)?);
    let rows_before = table.rows;
    match ranges.last() {
        Some(last) if last.end > table.rows => {
            return Err(out_of_range(name, last.start.max(table.rows), table.rows));
        }
        Some(_) => {}
        None => return Ok(0),
    }
    apply::delete(edit, name, &mut table, ranges)?;
    let deleted = rows_before - table.rows;
    edit.put_table(name, table).map(|()| deleted)
}

/// The key columns of `batch` in the table's types, with no dictionaries.
fn plain_keys(table: &TableSnapshot, keys: &[&str], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let name = table.name();
    keys.iter()
        .map(|key| {
            let field = &table.schema().fields()[table.state.definition.column(name, key)?];
            let missing =
                || Error::Schema(format!("table {name:?}: the data lacks the key column {key:?}. Add it."));
            let plain = types::retyped(field, types::unpacked(field.data_type()));
            cast::lower(batch.column_by_name(key).ok_or_else(missing)?, &plain, &mut []).map_err(|cause| {
                Error::Schema(format!(
                    "table {name:?}: the keys can't be compared with column {key:?}: {cause}. Cast them."
                ))
            })
        })
        .collect()
}

pub(crate) fn update_by(
    edit: &mut Edit,
    name: &str,
    keys: &[&str],
    values: &RecordBatch,
    missing: Missing,
) -> Result<UpdateCounts> {
    if keys.is_empty() {
        return Err(Error::Invalid(format!("table {name:?}: update_by needs at least one key column")));
    }
    let table = edit.view(name, edit.table(name)?);
    let given = plain_keys(&table, keys, values)?;
    let describe = |row: usize| {
        let parts = given.iter().map(|column| match column.is_null(row) {
            true => "null".into(),
            false => arrow_cast::display::array_value_to_string(column, row).unwrap_or_default(),
        });
        format!("{:?}", parts.collect::<Vec<String>>().join(", "))
    };
    let given_rows = comparable(&given)?;
    let mut sources = HashMap::default();
    for (source, key) in given_rows.iter().enumerate() {
        if sources.insert(key.data(), source).is_some() {
            let key = describe(source);
            return Err(Error::Invalid(format!(
                "table {name:?}: the key {key} is repeated in the data. Keep one row for each key."
            )));
        }
    }

    let (mut pairs, mut is_found, mut first_row) = (Vec::new(), vec![false; values.num_rows()], 0);
    let mut scan = table.scan(Some(keys), ..)?;
    while let Some(batch) = scan.next_batch()? {
        for (key, row) in comparable(&plain_keys(&table, keys, &batch)?)?.iter().zip(first_row..) {
            if let Some(&source) = sources.get(key.data()) {
                is_found[source] = true;
                pairs.push((row, source as u64));
            }
        }
        first_row += batch.num_rows() as u64;
    }
    let absent = UInt64Array::from_iter_values((0..).zip(is_found).filter(|pair| !pair.1).map(|pair| pair.0));
    if missing == Missing::Error && !absent.is_empty() {
        return Err(Error::NoKey(format!(
            "table {name:?} has no row with the key {} ({} of the keys are missing). Pass missing=\"ignore\" or \"append\".",
            describe(absent.value(0) as usize),
            absent.len()
        )));
    }

    let mut counts = UpdateCounts { updated: pairs.len() as u64, ..UpdateCounts::default() };
    let others = (0..values.num_columns())
        .filter(|&column| !keys.contains(&values.schema_ref().field(column).name().as_str()));
    // Only the rows that are used are cast, so that ignored ones add no categories.
    let used = UInt64Array::from_iter_values(pairs.iter().map(|pair| pair.1));
    let others = values.project(&others.collect::<Vec<_>>())?;
    if others.num_columns() > 0 {
        update_from(
            edit,
            name,
            pairs.iter().map(|pair| pair.0).zip(0..).collect(),
            &take_record_batch(&others, &used)?,
        )?;
    }
    if missing == Missing::Append && !absent.is_empty() {
        let batch = take_record_batch(values, &absent)?;
        counts.appended =
            write::append(edit, name, &mut RecordBatchIterator::new([Ok(batch)], values.schema()))?;
    } else {
        counts.ignored = absent.len() as u64;
    }
    Ok(counts)
}
