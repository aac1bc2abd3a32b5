//! Export. Rows go to temporary files as they come, and the workbook is put together at the end.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use rust_xlsxwriter::{Format, Worksheet, XlsxError};

use super::{COLUMNS_MAX, DAY_MICROS, NULL_ROW_FORMAT, ROWS_MAX};
use crate::arrays::cast;
use crate::spool::in_temporary_file;
use crate::{Error, ExportOptions, Report, Result};

/// Excel shows no more, and drops the others when a cell is edited.
const DIGITS_MAX: usize = 15;
/// The serial number of 1 January 1970.
const EPOCH_SERIAL: f64 = 25_569.0;
/// From 1 March 1900, before which Excel's calendar is wrong, to the year 10000.
const SERIALS: std::ops::Range<f64> = 61.0..2_958_466.0;

#[derive(Default)]
pub(crate) struct Workbook(rust_xlsxwriter::Workbook);

fn refused(error: XlsxError) -> Error {
    match error {
        XlsxError::IoError(source) => source.into(),
        other => Error::Unsupported(other.to_string()),
    }
}

/// The writer panics where its temporary file cannot be written.
fn writing<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    let failed = || in_temporary_file(std::io::Error::other("it could not be written; is the disk full?"));
    catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|_| Err(failed()))
}

impl Workbook {
    pub(crate) fn add_sheet(
        &mut self,
        name: &str,
        schema: &Schema,
        batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
        options: &ExportOptions,
        report: &Report,
    ) -> Result<()> {
        let past_limit = |what: String| {
            Error::Limit(format!("{name:?} has more {what}. Export a part of it, or export to Parquet."))
        };
        if schema.fields().len() > COLUMNS_MAX {
            return Err(past_limit(format!("columns than the {COLUMNS_MAX} of a sheet")));
        }
        let sheet = self.0.add_worksheet_with_constant_memory().map_err(refused)?;
        sheet.set_name(name).map_err(|_| {
            Error::Unsupported(format!("{name:?} cannot name a sheet, which takes 31 characters and none of []:*?/\\. Give --name, or rename the table."))
        })?;
        let formats: Vec<Format> = schema.fields().iter().map(|field| format_of(field.data_type())).collect();
        let mut next_row = u32::from(options.header != Some(false));
        for (field, column) in schema.fields().iter().zip(0..) {
            // A date in too narrow a column shows as ####.
            let width =
                field.name().chars().count().clamp(if field.data_type().is_temporal() { 22 } else { 10 }, 40);
            sheet.set_column_width(column, width as f64 + 2.0).map_err(refused)?;
            if next_row > 0 {
                sheet
                    .write_string_with_format(0, column, field.name(), &Format::new().set_bold())
                    .map_err(refused)?;
            }
        }
        sheet.set_freeze_panes(next_row, 0).map_err(refused)?;
        let first_row = next_row;
        let too_many_rows = || past_limit(format!("rows than the {} of a sheet", ROWS_MAX - first_row));
        if options.rows.is_some_and(|rows| rows > u64::from(ROWS_MAX - first_row)) {
            return Err(too_many_rows());
        }
        for batch in batches {
            let batch = batch?;
            if batch.num_rows() > (ROWS_MAX - next_row) as usize {
                return Err(too_many_rows());
            }
            let plain = batch.columns().iter().map(plain).collect::<Result<Vec<_>>>()?;
            let columns = plain
                .iter()
                .zip(schema.fields())
                .zip(&formats)
                .map(|((array, field), format)| Column::new(array, field, format, report));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                writing(|| write_row(sheet, next_row, &columns, row))
                    .map_err(|error| error.in_file(&format!("row {}", next_row - first_row)))?;
                next_row += 1;
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self, output: &mut (dyn Write + Send)) -> Result<()> {
        writing(|| self.0.save_to_writer(output).map_err(refused))
    }
}

fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        DataType::RunEndEncoded(_, values) => values.data_type(),
        other => other,
    }
}

fn plain(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(cast(array, value_type(array.data_type()))?)
}

fn format_of(data_type: &DataType) -> Format {
    let code = match value_type(data_type) {
        DataType::Date32 | DataType::Date64 => "yyyy-mm-dd".into(),
        DataType::Timestamp(..) => "yyyy-mm-dd hh:mm:ss".into(),
        DataType::Time32(_) | DataType::Time64(_) => "hh:mm:ss".into(),
        DataType::Duration(_) => "[h]:mm:ss".into(),
        &(DataType::Decimal32(_, scale @ 1..=30)
        | DataType::Decimal64(_, scale @ 1..=30)
        | DataType::Decimal128(_, scale @ 1..=30)) => {
            format!("0.{}", "0".repeat(scale as usize))
        }
        // General would show a long identifier as 1.2E+11.
        integer if integer.is_integer() => "0".into(),
        // Text that is edited must not turn into a number or a formula.
        text if text.is_string() => "@".into(),
        _ => String::from("General"),
    };
    Format::new().set_num_format(code)
}

fn write_row(sheet: &mut Worksheet, at: u32, columns: &[Column<'_>], row: usize) -> Result<()> {
    let mut is_empty = true;
    for (column, position) in columns.iter().zip(0..) {
        let unwritable = |why: &dyn std::fmt::Display| {
            Error::Unsupported(format!(
                "column {:?}: {why}. Leave it out with --columns.",
                column.field.name()
            ))
        };
        if column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            continue;
        }
        let text = || column.texts.value(row).try_to_string().map_err(|error| unwritable(&error));
        let number = match &column.values {
            Values::Booleans(values) => {
                is_empty = false;
                sheet.write_boolean(at, position, values.value(row)).map_err(refused)?;
                continue;
            }
            Values::Numbers(numbers) => numbers[row].filter(|number| number.is_finite()),
            Values::Digits => Some(text()?)
                .filter(|text| significant_digits(text) <= DIGITS_MAX)
                .and_then(|text| text.parse().ok()),
            Values::Text => None,
        };
        let written = match number {
            Some(number) => sheet.write_number_with_format(at, position, number, column.format),
            None => match text()? {
                text if text.is_empty() => continue,
                text => {
                    if !matches!(column.values, Values::Text) {
                        column.report.note(format!("Column {:?} has values that Excel cannot hold as they are, which were written as text.", column.field.name()));
                    }
                    sheet.write_string_with_format(at, position, text, column.format)
                }
            },
        };
        is_empty = false;
        written.map_err(|error| match error {
            XlsxError::MaxStringLengthExceeded => {
                unwritable(&"its text is longer than the 32,767 characters of a cell")
            }
            other => refused(other),
        })?;
    }
    if is_empty {
        sheet.write_blank(at, 0, &Format::new().set_num_format(NULL_ROW_FORMAT)).map_err(refused)?;
    }
    Ok(())
}

/// Zeros at the end of a whole number count: they are part of an identifier.
fn significant_digits(number: &str) -> usize {
    let number = if number.contains('.') { number.trim_end_matches('0') } else { number };
    number.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

enum Values {
    Booleans(arrow_array::BooleanArray),
    /// `None` where Excel has no such number.
    Numbers(Vec<Option<f64>>),
    /// Exact numbers, which are written as such only if Excel keeps their digits.
    Digits,
    Text,
}

struct Column<'a> {
    field: &'a Field,
    format: &'a Format,
    report: &'a Report,
    nulls: Option<arrow_buffer::NullBuffer>,
    texts: ArrayFormatter<'a>,
    values: Values,
}

impl<'a> Column<'a> {
    fn new(array: &'a ArrayRef, field: &'a Field, format: &'a Format, report: &'a Report) -> Result<Self> {
        let note = |note: &str| report.note(format!("Column {:?} {note}.", field.name()));
        let days = |per_day: i64, epoch: f64, allowed: std::ops::Range<f64>| {
            let is_narrow = array.data_type().primitive_width() == Some(4);
            let counts = cast(
                &if is_narrow { cast(array, &DataType::Int32)? } else { array.clone() },
                &DataType::Int64,
            )?;
            let counts = counts.as_primitive::<Int64Type>();
            if counts.iter().flatten().any(|count| count % (per_day / (DAY_MICROS / 1000)).max(1) != 0) {
                note("has times finer than the millisecond to which Excel rounds them");
            }
            let serial = |count: i64| {
                (epoch + count.div_euclid(per_day) as f64) + count.rem_euclid(per_day) as f64 / per_day as f64
            };
            Ok::<_, Error>(Values::Numbers(
                counts
                    .values()
                    .iter()
                    .map(|&count| Some(serial(count)).filter(|serial| allowed.contains(serial)))
                    .collect(),
            ))
        };
        let per_day = |unit: &TimeUnit| match unit {
            TimeUnit::Second => DAY_MICROS / 1_000_000,
            TimeUnit::Millisecond => DAY_MICROS / 1000,
            TimeUnit::Microsecond => DAY_MICROS,
            TimeUnit::Nanosecond => DAY_MICROS * 1000,
        };
        let values = match array.data_type() {
            DataType::Boolean => Values::Booleans(array.as_boolean().clone()),
            DataType::Date32 => days(1, EPOCH_SERIAL, SERIALS)?,
            DataType::Date64 => days(DAY_MICROS / 1000, EPOCH_SERIAL, SERIALS)?,
            DataType::Timestamp(unit, zone) => {
                zone.iter().for_each(|_| note("was written in UTC, since Excel keeps no time zone"));
                days(per_day(unit), EPOCH_SERIAL, SERIALS)?
            }
            DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
                days(per_day(unit), 0.0, 0.0..SERIALS.end)?
            }
            // Widening a short float would show digits that it never had.
            DataType::Float16 | DataType::Float32 => Values::Numbers(
                cast(&cast(array, &DataType::Utf8)?, &DataType::Float64)?
                    .as_primitive::<Float64Type>()
                    .iter()
                    .collect(),
            ),
            DataType::Float64 => Values::Numbers(array.as_primitive::<Float64Type>().iter().collect()),
            exact if exact.is_numeric() => Values::Digits,
            _ => Values::Text,
        };
        let texts =
            ArrayFormatter::try_new(array, &const { FormatOptions::new().with_display_error(false) })?;
        Ok(Self { field, format, report, nulls: array.logical_nulls(), texts, values })
    }
}
