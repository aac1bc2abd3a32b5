//! Batches as CSV or JSON Lines, formatted on all cores.

use std::fmt::Write as _;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, FieldRef};

use super::json::ENCODING;
use crate::encoding::Charset;
use crate::export::Export;
use crate::parallel::Parallel;
use crate::{Error, Format, Result};

const PLAIN: FormatOptions<'static> = FormatOptions::new().with_display_error(false);
/// About as many as the formatting threads of a small machine hold anyway.
const SLICES_AHEAD: usize = 8;

pub(crate) fn write(format: Format, export: Export<'_>) -> Result<()> {
    let options = export.options;
    let encoding = options.encoding.as_deref().map_or(Ok(Charset::UTF_8), Charset::named)?;
    let default = if format == Format::Tsv { b'\t' } else { b',' };
    let fields = export.schema.fields();
    let never_empty = |data_type: &DataType| data_type.is_primitive() || *data_type == DataType::Boolean;
    let csv = Csv {
        null_row_mark: fields
            .iter()
            .position(|field| never_empty(value_type(field.data_type())))
            .or((options.header == Some(false)).then_some(0)),
        delimiter: options.delimiter.map_or(Ok(default), super::csv::separator)?,
        decimal_comma: match options.decimal {
            None | Some('.') => false,
            Some(',') => true,
            Some(other) => {
                return Err(Error::Invalid(format!("{other:?} is not a decimal mark. Give '.' or ','.")));
            }
        },
        spreadsheet: options.spreadsheet,
        lone_column: fields.len() == 1,
    };
    let is_json = format == Format::JsonLines;

    let (mut start, mut ahead) = (Vec::new(), Vec::new());
    if encoding.is_utf16() || (encoding == Charset::UTF_8 && csv.spreadsheet && !is_json) {
        start.extend_from_slice("\u{feff}".as_bytes());
    }
    if !is_json && options.header != Some(false) {
        let is_plain = |field: &FieldRef| !csv.needs_quotes(field.name().as_bytes());
        let is_marked = csv.null_row_mark.is_none() && may_have_null_row(export.batches, &mut ahead)?;
        let quoted = fields.iter().position(is_plain).filter(|_| is_marked);
        for (index, field) in fields.iter().enumerate() {
            csv.push_text(field.name().as_bytes(), quoted == Some(index), &mut start);
            start.push(csv.delimiter);
        }
        start.pop();
        start.push(b'\n');
    }
    export.output.write_all(&encode(start, encoding)?)?;

    let format_slice = move |batch: RecordBatch| {
        encode(if is_json { json_rows(&batch) } else { csv.rows(&batch) }?, encoding)
    };
    for text in Parallel::new(ahead.into_iter().map(Ok).chain(export.batches), format_slice) {
        export.output.write_all(&text?)?;
    }
    Ok(())
}

/// False if the table ends within a few slices, which are left in `ahead`, and none has a row of nulls.
fn may_have_null_row(
    slices: &mut dyn Iterator<Item = Result<RecordBatch>>,
    ahead: &mut Vec<RecordBatch>,
) -> Result<bool> {
    *ahead = slices.take(SLICES_AHEAD).collect::<Result<_>>()?;
    let has_null_row = |slice: &RecordBatch| {
        let nulls: Option<Vec<_>> = slice.columns().iter().map(|array| array.logical_nulls()).collect();
        nulls.is_some_and(|nulls| {
            (0..slice.num_rows()).any(|row| nulls.iter().all(|nulls| nulls.is_null(row)))
        })
    };
    Ok(ahead.len() == SLICES_AHEAD || ahead.iter().any(has_null_row))
}

fn encode(text: Vec<u8>, encoding: Charset) -> Result<Vec<u8>> {
    if encoding == Charset::UTF_8 {
        return Ok(text);
    }
    let lacking = |c| Error::Unsupported(format!("{} has no {c:?}. Export as UTF-8.", encoding.name()));
    Ok(encoding.encode(&String::from_utf8_lossy(&text)).map_err(lacking)?.into_owned())
}

/// The type of the values, behind any dictionary or runs.
fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        DataType::RunEndEncoded(_, values) => values.data_type(),
        other => other,
    }
}

/// How the values of one column become text.
enum Cells<'a> {
    Json(NullableEncoder<'a>),
    Plain(ArrayFormatter<'a>),
}

struct Column<'a> {
    field: &'a FieldRef,
    nulls: Option<arrow_buffer::NullBuffer>,
    cells: Cells<'a>,
    value_type: &'a DataType,
}

impl<'a> Column<'a> {
    fn all(batch: &'a RecordBatch, as_json: impl Fn(&DataType) -> bool) -> Result<Vec<Self>> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| {
            let value_type = value_type(array.data_type());
            let cells = match as_json(value_type).then(|| make_encoder(field, array, &ENCODING)) {
                Some(Ok(encoder)) => Cells::Json(encoder),
                _ => Cells::Plain(
                    ArrayFormatter::try_new(array, &PLAIN).map_err(|error| unwritable(field, &error))?,
                ),
            };
            Ok(Self { field, nulls: array.logical_nulls(), cells, value_type })
        });
        columns.collect()
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Replaces `cell` with the text of a value.
    fn format(&mut self, row: usize, cell: &mut String) -> Result<()> {
        cell.clear();
        match &mut self.cells {
            Cells::Plain(formatter) => {
                formatter.value(row).write(cell).map_err(|error| unwritable(self.field, &error))
            }
            Cells::Json(encoder) => {
                let mut json = Vec::new();
                encoder.encode(row, &mut json);
                let _ = cell.write_str(&String::from_utf8_lossy(&json));
                Ok(())
            }
        }
    }
}

fn unwritable(field: &Arc<arrow_schema::Field>, error: &ArrowError) -> Error {
    Error::Unsupported(format!(
        "the column {:?} cannot be written as text ({error}). Leave it out with --columns, or export to Arrow.",
        field.name()
    ))
}

#[derive(Clone, Copy)]
struct Csv {
    delimiter: u8,
    decimal_comma: bool,
    spreadsheet: bool,
    lone_column: bool,
    /// Import passes over bare separators, which spreadsheets leave. So a row of nulls has `""` in this column, where
    /// it cannot be an empty text. Failing such a column, needless quotes in the header say that every row counts.
    null_row_mark: Option<usize>,
}

impl Csv {
    fn rows(self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let (mut columns, mut text, mut cell) =
            (Column::all(batch, DataType::is_nested)?, Vec::new(), String::new());
        for row in 0..batch.num_rows() {
            let is_all_null = columns.iter().all(|column| column.is_null(row));
            for (index, column) in columns.iter_mut().enumerate() {
                if !column.is_null(row) {
                    column.format(row, &mut cell)?;
                    if !column.value_type.is_primitive() {
                        self.push_text(cell.as_bytes(), false, &mut text);
                    } else if self.decimal_comma && column.value_type.is_numeric() {
                        self.push(cell.replace('.', ",").as_bytes(), false, &mut text);
                    } else {
                        self.push(cell.as_bytes(), false, &mut text);
                    }
                } else if is_all_null && Some(index) == self.null_row_mark {
                    text.extend_from_slice(b"\"\"");
                }
                text.push(self.delimiter);
            }
            text.pop();
            text.push(b'\n');
        }
        Ok(text)
    }

    fn push_text(self, cell: &[u8], quote: bool, text: &mut Vec<u8>) {
        let is_formula = matches!(cell.trim_ascii_start(), [b'=' | b'+' | b'-' | b'@', ..])
            || matches!(cell, [b'\t' | b'\r', ..]);
        if self.spreadsheet && is_formula {
            return self.push(&[b"'", cell].concat(), true, text);
        }
        // A reader that guesses the separator must not find another one.
        let mistakable = (self.spreadsheet || self.lone_column)
            && cell.iter().any(|byte| b",;\t|".contains(byte))
            || (self.lone_column && cell.contains(&b' '));
        // Nor must it take the text for a comment, or for one in single quotes.
        self.push(
            cell,
            quote || mistakable || matches!(cell, [] | [b' ' | b'#' | b'\'', ..] | [.., b' ']),
            text,
        );
    }

    fn needs_quotes(self, cell: &[u8]) -> bool {
        super::csv::needs_quotes(cell, self.delimiter)
    }

    fn push(self, cell: &[u8], quote: bool, text: &mut Vec<u8>) {
        if !quote && !self.needs_quotes(cell) {
            return text.extend_from_slice(cell);
        }
        for piece in cell.split(|&byte| byte == b'"') {
            text.push(b'"');
            text.extend_from_slice(piece);
            text.push(b'"');
        }
    }
}

fn json_rows(batch: &RecordBatch) -> Result<Vec<u8>> {
    // Arrow's encoder would write its complaint about a date out of range as the value.
    let mut columns = Column::all(batch, |data_type| !data_type.is_temporal())?;
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let keys: Vec<_> = columns.iter().map(|column| quoted(column.field.name()) + ":").collect();

    let (mut text, mut cell) = (Vec::new(), String::new());
    for row in 0..batch.num_rows() {
        text.push(b'{');
        for (index, (column, key)) in columns.iter_mut().zip(&keys).enumerate() {
            text.extend_from_slice(if index > 0 { b"," } else { b"" });
            text.extend_from_slice(key.as_bytes());
            if column.is_null(row) {
                text.extend_from_slice(b"null");
            } else if let Cells::Json(encoder) = &mut column.cells {
                encoder.encode(row, &mut text);
            } else {
                column.format(row, &mut cell)?;
                text.extend_from_slice(quoted(&cell).as_bytes());
            }
        }
        text.extend_from_slice(b"}\n");
    }
    Ok(text)
}
