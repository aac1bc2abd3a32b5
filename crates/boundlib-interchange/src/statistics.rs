//! A first look at a table's rows: each column's range and mean, and how often values occur.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_ord::ord::make_comparator;
use arrow_row::{RowConverter, SortField};
use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::types::Float64Type;
use boundlib::arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchReader, UInt64Array};
use boundlib::arrow_schema::{ArrowError, DataType, Field, Schema, SortOptions};
use serde::Serialize;

use crate::Result;
use crate::plain::{canonical, plain, plain_type, text_of};

/// What one column holds.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// Its name.
    pub column: String,
    /// The values that are not null.
    pub count: u64,
    /// The nulls.
    pub nulls: u64,
    /// How many of the values are NaN. The figures below leave them out.
    pub nans: u64,
    /// The least value, as text, if the type has an order.
    pub minimum: Option<String>,
    /// The greatest.
    pub maximum: Option<String>,
    /// For numbers.
    pub mean: Option<f64>,
}

/// Ordered categories sort by their positions, and all else by its values.
fn sortable(field: &Field, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match array.as_any_dictionary_opt().filter(|_| field.dict_is_ordered() == Some(true)) {
        Some(coded) => Ok(coded.keys().slice(0, array.len())),
        None => canonical(plain(array)?),
    }
}

#[derive(Default)]
struct Tally {
    count: u64,
    nulls: u64,
    nans: u64,
    /// The sum, and what rounding has taken from it.
    sum: (f64, f64),
    /// The least and the greatest, each in its sortable form and as text.
    ends: [Option<(ArrayRef, Option<String>)>; 2],
}

impl Tally {
    fn add(&mut self, field: &Field, array: &ArrayRef) -> Result<(), ArrowError> {
        let (nulls, kind) = (array.logical_nulls(), plain_type(field.data_type()));
        let mut rows: Vec<usize> =
            nulls.map_or_else(|| (0..array.len()).collect(), |nulls| nulls.valid_indices().collect());
        self.nulls += (array.len() - rows.len()) as u64;
        self.count += rows.len() as u64;
        if kind.is_numeric() {
            let floats = arrow_cast::cast(&plain(array)?, &DataType::Float64)?;
            let (floats, count) = (floats.as_primitive::<Float64Type>().values(), rows.len());
            rows.retain(|&row| !floats[row].is_nan());
            self.nans += (count - rows.len()) as u64;
            rows.iter().for_each(|&row| self.add_to_sum(floats[row]));
        }
        if kind.is_nested() || matches!(kind, DataType::Null | DataType::Interval(_)) {
            return Ok(());
        }
        let values = sortable(field, array)?;
        let compare = make_comparator(&values, &values, SortOptions::default())?;
        for (end, beyond) in self.ends.iter_mut().zip([Ordering::Less, Ordering::Greater]) {
            let further = |best: usize, row: usize| if compare(row, best) == beyond { row } else { best };
            let Some(row) = rows.iter().copied().reduce(further) else { break };
            let is_beyond = |(known, _): &(ArrayRef, _)| {
                make_comparator(&values, known, SortOptions::default())
                    .map(|compare| compare(row, 0) == beyond)
            };
            if end.as_ref().map_or(Ok(true), is_beyond)? {
                // A slice would keep its whole batch alive.
                let alone = arrow_select::take::take(&values, &UInt64Array::from(vec![row as u64]), None)?;
                *end = Some((alone, text_of(array, row)?));
            }
        }
        Ok(())
    }

    /// Neumaier's summation, so that the mean of many rows keeps its digits.
    fn add_to_sum(&mut self, value: f64) {
        let (sum, total) = (self.sum.0, self.sum.0 + value);
        let lost = if sum.abs() >= value.abs() { (sum - total) + value } else { (value - total) + sum };
        self.sum = (total, self.sum.1 + if total.is_finite() { lost } else { 0.0 });
    }
}

/// Describes each column of `rows`, in one pass and in bounded memory.
pub fn describe(rows: impl RecordBatchReader) -> Result<Vec<Description>> {
    let schema = rows.schema();
    let mut tallies: Vec<Tally> = schema.fields().iter().map(|_| Tally::default()).collect();
    for batch in rows {
        for ((tally, field), array) in tallies.iter_mut().zip(schema.fields()).zip(batch?.columns()) {
            tally.add(field, array)?;
        }
    }
    let described = tallies.into_iter().zip(schema.fields()).map(|(tally, field)| {
        let Tally { count, nulls, nans, sum, ends } = tally;
        let [minimum, maximum] = ends.map(|end| end.and_then(|(_, text)| text));
        let has_mean = plain_type(field.data_type()).is_numeric() && count > nans;
        let mean = has_mean.then(|| (sum.0 + sum.1) / (count - nans) as f64);
        Description { column: field.name().clone(), count, nulls, nans, minimum, maximum, mean }
    });
    Ok(described.collect())
}

/// Each distinct row of `rows`, in order with nulls last, and then a column that says how often it occurs.
/// Memory grows with the number of distinct rows.
pub fn frequencies(rows: impl RecordBatchReader) -> Result<RecordBatch> {
    let (schema, order) = (rows.schema(), SortOptions { descending: false, nulls_first: false });
    let sortables = |batch: &RecordBatch| -> Result<Vec<ArrayRef>, ArrowError> {
        schema.fields().iter().zip(batch.columns()).map(|(field, array)| sortable(field, array)).collect()
    };
    let mut last = RecordBatch::new_empty(schema.clone());
    let kinds = sortables(&last)?
        .into_iter()
        .map(|array| SortField::new_with_options(array.data_type().clone(), order));
    let (converter, mut counts) = (RowConverter::new(kinds.collect())?, HashMap::<Box<[u8]>, u64>::new());
    for batch in rows {
        last = batch?;
        for row in &converter.convert_columns(&sortables(&last)?)? {
            match counts.get_mut(row.data()) {
                Some(count) => *count += 1,
                None => drop(counts.insert(row.data().into(), 1)),
            }
        }
    }
    let (mut counts, parser) = (Vec::from_iter(counts), converter.parser());
    counts.sort_unstable();
    let (mut fields, mut columns) =
        (Vec::new(), converter.convert_rows(counts.iter().map(|(row, _)| parser.parse(row)))?);
    for ((field, column), read) in schema.fields().iter().zip(&mut columns).zip(last.columns()) {
        // Every batch of a table has the same categories.
        if let Some(coded) = read.as_any_dictionary_opt().filter(|_| field.dict_is_ordered() == Some(true)) {
            *column = arrow_select::take::take(coded.values(), column, None)?;
        } else if !matches!(field.data_type(), DataType::Dictionary(..) | DataType::RunEndEncoded(..)) {
            *column = arrow_cast::cast(column, field.data_type())?;
        }
        fields.push(
            Field::new(field.name(), column.data_type().clone(), true)
                .with_metadata(field.metadata().clone()),
        );
    }
    let name =
        (0..).map(|marks| format!("count{}", "_".repeat(marks))).find(|name| schema.index_of(name).is_err());
    fields.push(Field::new(name.unwrap_or_default(), DataType::UInt64, false));
    columns.push(Arc::new(UInt64Array::from_iter_values(counts.iter().map(|(_, count)| *count))));
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}
