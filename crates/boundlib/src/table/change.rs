//! Updates and deletes as callers ask for them: by row number, in any order.

use std::ops::Range;

use arrow_array::{RecordBatch, UInt64Array};
use arrow_select::take::take_arrays;

use super::conform::{Chunk, Conformer, Purpose};
use super::rewrite::Update;
use super::{apply, out_of_range};
use crate::error::{Error, Result};
use crate::member::TableState;
use crate::state::Edit;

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
pub(super) fn update_from(
    edit: &mut Edit,
    name: &str,
    mut pairs: Vec<(u64, u64)>,
    values: &RecordBatch,
) -> Result<()> {
    let mut table = TableState::clone(&*edit.table(name)?);
    let mut conformer = Conformer::new(edit.pager(), name, &table, values.schema_ref(), Purpose::Update)?;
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
        conformer.widen(edit, &mut table)?;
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
    conformer.finish(edit, &mut table)?;
    apply::update(edit, name, &mut table, Update { rows, columns, values })?;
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
