//! A short list of row dicts as a batch, for appends that must cost little more than their flush.
//!
//! Only values that plainly fit their column are taken. Anything else gives `None`, and the general
//! path then casts it or words the error, so the two cannot disagree.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{Buffer, MutableBuffer, NullBuffer, NullBufferBuilder, ScalarBuffer};
use boundlib::Entry;
use boundlib::arrow_array::builder::GenericByteBuilder;
use boundlib::arrow_array::types::*;
use boundlib::arrow_array::{ArrayRef, BooleanArray, PrimitiveArray, RecordBatch, new_null_array};
use boundlib::arrow_schema::{DataType, SchemaRef, TimeUnit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString};

use super::plan::{Kind, Plan, decimal_class};
use super::temporal;
use crate::arrow::import_matching_batch;

/// Longer lists go to pyarrow, which is as quick by then.
const ROWS_MAX: usize = 1024;
/// With `ROWS_MAX`, this keeps a column within 32-bit offsets.
const VALUE_BYTES_MAX: usize = 1 << 20;

/// One column's values; a missing key and Python's None are both `None`.
type Cells<'a, 'py> = &'a [Option<Bound<'py, PyAny>>];

/// Rows in their table's own types.
pub enum Converted<'a> {
    Batch(RecordBatch),
    Row(Columns<'a>),
}

impl Converted<'_> {
    /// False if the table no longer has the `schema` that they were converted for.
    pub fn append_to(self, table: &boundlib::Table, schema: &SchemaRef) -> boundlib::Result<bool> {
        match self {
            Converted::Batch(batch) => table.append_if_same_schema(batch),
            Converted::Row(row) => table.append_row_if_same_schema(schema, &row.entries()),
        }
    }
}

/// A `pyarrow.RecordBatch` of the table's own types is taken too.
pub fn small_rows<'a>(data: &Bound<'_, PyAny>, schema: &'a SchemaRef) -> PyResult<Option<Converted<'a>>> {
    let Some(list) = data.cast::<PyList>().ok().filter(|list| (1..=ROWS_MAX).contains(&list.len())) else {
        // pyarrow's comparison of schemas passes over the parameters of an extension type that it doesn't know.
        if schema.fields().iter().any(|field| field.extension_type_name().is_some()) {
            return Ok(None);
        }
        let exported = Plan::of(data.py(), schema)?.pyarrow_schema(data.py())?;
        return Ok(import_matching_batch(data, schema, &exported)?.map(Converted::Batch));
    };
    let Ok(rows) = list.iter().map(Bound::cast_into_exact::<PyDict>).collect::<Result<Vec<_>, _>>() else {
        return Ok(None);
    };
    let plan = Plan::of(data.py(), schema)?;
    if plan.blank_row.bind(data.py()).len() != plan.columns.len() {
        return Ok(None);
    }
    let mut columns = Columns::new(plan.columns.len(), rows.len());
    let mut cells = Vec::with_capacity(rows.len());
    let mut keys_found = 0;
    for (column, field) in plan.columns.iter().zip(schema.fields()) {
        cells.clear();
        for row in &rows {
            let value = row.get_item(&column.key)?;
            keys_found += usize::from(value.is_some());
            cells.push(value.filter(|value| !value.is_none()));
        }
        let lacks_value = !field.is_nullable() && cells.iter().any(Option::is_none);
        if lacks_value || columns.add(&cells, field.data_type(), &column.kind).is_none() {
            return Ok(None);
        }
    }
    let has_unknown_key = keys_found != rows.iter().map(|row| row.len()).sum::<usize>();
    Ok(match rows.len() {
        _ if has_unknown_key => None,
        1 => Some(Converted::Row(columns)),
        _ => RecordBatch::try_new(schema.clone(), columns.finish()).ok().map(Converted::Batch),
    })
}

/// The same for new values of some columns: one dict of scalars, or a list of dicts that have the same keys.
pub fn small_changes(data: &Bound<'_, PyAny>, schema: &SchemaRef) -> PyResult<Option<RecordBatch>> {
    let rows = match data.cast::<PyList>() {
        Ok(list) if (1..=ROWS_MAX).contains(&list.len()) => list.iter().collect(),
        _ => vec![data.clone()],
    };
    let Ok(rows) = rows.into_iter().map(Bound::cast_into_exact::<PyDict>).collect::<Result<Vec<_>, _>>()
    else {
        return Ok(None);
    };
    let plan = Plan::of(data.py(), schema)?;
    let mut columns = Columns::new(rows[0].len(), rows.len());
    let column = |name: Bound<'_, PyAny>| {
        let (position, field) = schema.column_with_name(name.cast::<PyString>().ok()?.to_str().ok()?)?;
        let cell = |row: &Bound<'_, PyDict>| row.get_item(&name).ok()?.map(Bound::unbind);
        let cells = rows
            .iter()
            .map(|row| Some(Some(cell(row)?.into_bound(data.py())).filter(|value| !value.is_none())));
        columns.add(&cells.collect::<Option<Vec<_>>>()?, field.data_type(), &plan.columns[position].kind)?;
        Some(field.name())
    };
    let names = rows[0].keys().iter().map(column).collect::<Option<Vec<_>>>();
    let names = names.filter(|names| rows.iter().all(|row| row.len() == names.len()));
    Ok(names.and_then(|names| RecordBatch::try_from_iter(names.into_iter().zip(columns.finish())).ok()))
}

/// Arrays in the making. Those of fixed width share one buffer, since a wide row's time goes to allocations.
pub struct Columns<'a> {
    columns: Vec<Column<'a>>,
    values: MutableBuffer,
    rows: usize,
}

enum Column<'a> {
    Done(ArrayRef),
    /// Its values start at value `first` of the shared buffer.
    Fixed {
        first: usize,
        nulls: Option<NullBuffer>,
        data_type: &'a DataType,
        finish: Finish,
    },
}

type Finish = fn(Buffer, Range<usize>, Option<NullBuffer>, &DataType) -> ArrayRef;

impl<'a> Columns<'a> {
    fn new(columns: usize, rows: usize) -> Self {
        Columns { columns: Vec::with_capacity(columns), values: MutableBuffer::new(8 * columns * rows), rows }
    }

    fn add(&mut self, cells: Cells, data_type: &'a DataType, kind: &Kind) -> Option<()> {
        use TimeUnit::*;
        let count = |value: &Bound<'_, PyAny>| temporal::from_python(kind, value);
        let column = match data_type {
            _ if matches!(kind, Kind::Other) => None,
            DataType::Float64 => self.primitive::<Float64Type>(cells, data_type, float),
            DataType::Float32 => self.primitive::<Float32Type>(cells, data_type, |value| {
                let wide = value.cast::<PyFloat>().ok()?.value();
                Some(wide as f32).filter(|narrow| narrow.is_finite() == wide.is_finite())
            }),
            DataType::Int8 => self.primitive::<Int8Type>(cells, data_type, integer),
            DataType::Int16 => self.primitive::<Int16Type>(cells, data_type, integer),
            DataType::Int32 => self.primitive::<Int32Type>(cells, data_type, integer),
            DataType::Int64 => self.primitive::<Int64Type>(cells, data_type, integer),
            DataType::UInt8 => self.primitive::<UInt8Type>(cells, data_type, integer),
            DataType::UInt16 => self.primitive::<UInt16Type>(cells, data_type, integer),
            DataType::UInt32 => self.primitive::<UInt32Type>(cells, data_type, integer),
            DataType::UInt64 => self.primitive::<UInt64Type>(cells, data_type, integer),
            &DataType::Decimal128(precision, scale) => {
                self.primitive::<Decimal128Type>(cells, data_type, |value| decimal(value, precision, scale))
            }
            DataType::Date32 => {
                self.primitive::<Date32Type>(cells, data_type, |value| count(value)?.try_into().ok())
            }
            DataType::Date64 => self.primitive::<Date64Type>(cells, data_type, count),
            DataType::Timestamp(Second, _) => self.primitive::<TimestampSecondType>(cells, data_type, count),
            DataType::Timestamp(Millisecond, _) => {
                self.primitive::<TimestampMillisecondType>(cells, data_type, count)
            }
            DataType::Timestamp(Microsecond, _) => {
                self.primitive::<TimestampMicrosecondType>(cells, data_type, count)
            }
            DataType::Timestamp(Nanosecond, _) => {
                self.primitive::<TimestampNanosecondType>(cells, data_type, count)
            }
            DataType::Duration(Microsecond) => {
                self.primitive::<DurationMicrosecondType>(cells, data_type, count)
            }
            DataType::Duration(Nanosecond) => {
                self.primitive::<DurationNanosecondType>(cells, data_type, count)
            }
            DataType::Utf8 => variable::<Utf8Type>(cells, text),
            DataType::LargeUtf8 => variable::<LargeUtf8Type>(cells, text),
            DataType::Binary => variable::<BinaryType>(cells, bytes),
            DataType::LargeBinary => variable::<LargeBinaryType>(cells, bytes),
            DataType::Boolean => {
                let flags = cells
                    .iter()
                    .map(|cell| optional(cell, |value| Some(value.cast::<PyBool>().ok()?.is_true())));
                Some(Column::Done(Arc::new(flags.collect::<Option<BooleanArray>>()?)))
            }
            _ => None,
        };
        column.map(|column| self.columns.push(column))
    }

    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        cells: Cells,
        data_type: &'a DataType,
        convert: impl Fn(&Bound<'_, PyAny>) -> Option<T::Native>,
    ) -> Option<Column<'a>> {
        let (width, mut nulls) = (size_of::<T::Native>(), NullBufferBuilder::new(cells.len()));
        let first = self.values.len().div_ceil(width);
        self.values.resize(first * width, 0);
        for cell in cells {
            self.values.push(optional(cell, &convert)?.unwrap_or_default());
            nulls.append(cell.is_some());
        }
        let finish: Finish = |values, rows, nulls, data_type| {
            let array = PrimitiveArray::<T>::new(ScalarBuffer::new(values, rows.start, rows.len()), nulls);
            Arc::new(if *data_type == T::DATA_TYPE { array } else { array.with_data_type(data_type.clone()) })
        };
        Some(Column::Fixed { first, nulls: nulls.finish(), data_type, finish })
    }

    /// The values of its only row.
    fn entries(&self) -> Vec<Entry<'_>> {
        let entry = |column: &Column| match *column {
            Column::Done(ref array) => Entry::Array(array.clone()),
            Column::Fixed { nulls: Some(_), data_type, .. } => Entry::Array(new_null_array(data_type, 1)),
            Column::Fixed { first, data_type, .. } => {
                let width = data_type.primitive_width().unwrap_or(0);
                Entry::Bytes(&self.values[first * width..][..width])
            }
        };
        self.columns.iter().map(entry).collect()
    }

    fn finish(self) -> Vec<ArrayRef> {
        let values = Buffer::from(self.values);
        let array = |column| match column {
            Column::Done(array) => array,
            Column::Fixed { first, nulls, data_type, finish } => {
                finish(values.clone(), first..first + self.rows, nulls, data_type)
            }
        };
        self.columns.into_iter().map(array).collect()
    }
}

/// `Some(None)` for a null, and `None` for a value that `convert` declines.
fn optional<'a, 'py, T>(
    cell: &'a Option<Bound<'py, PyAny>>,
    convert: impl Fn(&'a Bound<'py, PyAny>) -> Option<T>,
) -> Option<Option<T>> {
    cell.as_ref().map_or(Some(None), |value| convert(value).map(Some))
}

fn variable<T: ByteArrayType>(
    cells: Cells,
    convert: impl for<'a> Fn(&'a Bound<'_, PyAny>) -> Option<&'a T::Native>,
) -> Option<Column<'static>> {
    let mut builder = GenericByteBuilder::<T>::with_capacity(cells.len(), 0);
    for cell in cells {
        builder.append_option(optional(cell, &convert)?);
    }
    Some(Column::Done(Arc::new(builder.finish())))
}

fn integer<T: TryFrom<i64>>(value: &Bound<'_, PyAny>) -> Option<T> {
    value.cast_exact::<PyInt>().ok()?.extract::<i64>().ok()?.try_into().ok()
}

fn float(value: &Bound<'_, PyAny>) -> Option<f64> {
    value.cast::<PyFloat>().map(|float| float.value()).ok().or_else(|| integer::<i32>(value).map(f64::from))
}

fn decimal(value: &Bound<'_, PyAny>, precision: u8, scale: i8) -> Option<i128> {
    let py = value.py();
    let is_decimal = value.get_type().is(decimal_class(py).ok()?);
    // The ratio of a number such as 1E+999999999 would take minutes to work out.
    let size = is_decimal.then(|| value.call_method0(intern!(py, "adjusted")).ok()?.extract::<i8>().ok())?;
    let ratio = size.and_then(|_| value.call_method0(intern!(py, "as_integer_ratio")).ok())?;
    let (numerator, denominator): (i64, i64) = ratio.extract().ok()?;
    let unit =
        10_i128.checked_pow(scale.try_into().ok()?).filter(|unit| unit % i128::from(denominator) == 0)?;
    let digits = (unit / i128::from(denominator)).checked_mul(numerator.into())?;
    Decimal128Type::is_valid_decimal_precision(digits, precision).then_some(digits)
}

fn text<'a>(value: &'a Bound<'_, PyAny>) -> Option<&'a str> {
    value.cast::<PyString>().ok()?.to_str().ok().filter(|text| text.len() <= VALUE_BYTES_MAX)
}

fn bytes<'a>(value: &'a Bound<'_, PyAny>) -> Option<&'a [u8]> {
    Some(value.cast::<PyBytes>().ok()?.as_bytes()).filter(|bytes| bytes.len() <= VALUE_BYTES_MAX)
}
