//! The leaves of nested types, which are Parquet's columns: retyping them in a schema, and converting their values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::IntervalMonthDayNanoType;
use arrow_array::{
    Array, ArrayRef, FixedSizeBinaryArray, IntervalMonthDayNanoArray, RecordBatch, RecordBatchOptions,
    make_array,
};
use arrow_buffer::IntervalMonthDayNano;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, IntervalUnit, Schema, SchemaRef};
use parquet::basic::{ConvertedType, LogicalType};
use parquet::errors::ParquetError;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::arrays::cast;

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
/// Months, days and milliseconds, each an unsigned 32-bit number. Parquet's Arrow reader drops one or two of them.
pub(super) const STORED_INTERVAL: DataType = DataType::FixedSizeBinary(12);
const NANOSECONDS_PER_MILLISECOND: i64 = 1_000_000;

pub(super) const EXTENSION_NAME_KEY: &str = "ARROW:extension:name";
pub(super) const EXTENSION_METADATA_KEY: &str = "ARROW:extension:metadata";
/// Arrow's extension types for Parquet's logical ones.
pub(super) const EXTENSIONS: [(&str, LogicalType); 2] =
    [("arrow.uuid", LogicalType::Uuid), ("arrow.json", LogicalType::Json)];

/// `change` gets each leaf with its position among Parquet's columns.
pub(super) fn map_schema(schema: &Schema, mut change: impl FnMut(usize, Field) -> Field) -> SchemaRef {
    let mut position = 0;
    let mut next = |leaf| {
        position += 1;
        change(position - 1, leaf)
    };
    let fields: Vec<_> = schema.fields().iter().map(|field| map_field(field, &mut next)).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

fn map_field(field: &FieldRef, change: &mut dyn FnMut(Field) -> Field) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(map_field(item, change)),
        DataType::LargeList(item) => DataType::LargeList(map_field(item, change)),
        DataType::ListView(item) => DataType::ListView(map_field(item, change)),
        DataType::LargeListView(item) => DataType::LargeListView(map_field(item, change)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(map_field(item, change), *size),
        DataType::Map(entries, sorted) => DataType::Map(map_field(entries, change), *sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| map_field(field, change)).collect())
        }
        _ => return Arc::new(change(field.as_ref().clone())),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// How a Parquet column's bytes are to be understood.
pub(super) type Annotation = (Option<LogicalType>, ConvertedType);

/// The schema with another annotation on each column of bytes for whose position `annotation` gives one.
pub(super) fn annotate(
    schema: &SchemaDescriptor,
    annotation: impl Fn(usize) -> Option<Annotation>,
) -> Result<SchemaDescriptor, ParquetError> {
    Ok(SchemaDescriptor::new(annotate_type(&schema.root_schema_ptr(), &mut 0, &annotation)?))
}

fn annotate_type(
    node: &TypePtr,
    position: &mut usize,
    annotation: &dyn Fn(usize) -> Option<Annotation>,
) -> Result<TypePtr, ParquetError> {
    match node.as_ref() {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(|field| annotate_type(field, position, annotation));
            Ok(Arc::new(Type::GroupType {
                basic_info: basic_info.clone(),
                fields: fields.collect::<Result<_, _>>()?,
            }))
        }
        Type::PrimitiveType { basic_info, physical_type, type_length, .. } => {
            *position += 1;
            let Some((logical, converted)) = annotation(*position - 1) else { return Ok(Arc::clone(node)) };
            let leaf = Type::primitive_type_builder(basic_info.name(), *physical_type)
                .with_repetition(basic_info.repetition())
                .with_id(basic_info.has_id().then(|| basic_info.id()))
                .with_length(*type_length)
                .with_logical_type(logical)
                .with_converted_type(converted);
            leaf.build().map(Arc::new)
        }
    }
}

/// The batch in a schema that differs from its own only at the leaves. An error comes with its column's name.
pub(super) fn convert_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, String> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(array, field)| {
        convert(array, field.data_type()).map_err(|error| format!("column {:?}: {error}", field.name()))
    });
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_, _>>()?, &rows)
        .map_err(|error| error.to_string())
}

fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let children: &[FieldRef] = match (array.data_type(), to) {
        (from, to) if from == to => return Ok(Arc::clone(array)),
        (&STORED_INTERVAL, &INTERVAL) => return read_intervals(array.as_fixed_size_binary()),
        (&INTERVAL, &STORED_INTERVAL) => {
            return store_intervals(array.as_primitive::<IntervalMonthDayNanoType>());
        }
        (DataType::RunEndEncoded(..), _) => return cast(array, to),
        (_, DataType::Struct(fields)) => fields,
        (
            _,
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _),
        ) => std::slice::from_ref(item),
        _ => return cast(array, to),
    };
    let data = array.to_data();
    let children = data
        .child_data()
        .iter()
        .zip(children)
        .map(|(child, field)| Ok(convert(&make_array(child.clone()), field.data_type())?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    data.into_builder().data_type(to.clone()).child_data(children).build().map(make_array)
}

fn read_intervals(stored: &FixedSizeBinaryArray) -> Result<ArrayRef, ArrowError> {
    let interval = |bytes: &[u8]| {
        let part = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        IntervalMonthDayNano::new(
            part(0) as i32,
            part(1) as i32,
            i64::from(part(2)) * NANOSECONDS_PER_MILLISECOND,
        )
    };
    Ok(Arc::new(IntervalMonthDayNanoArray::from_unary(stored, interval)))
}

fn store_intervals(intervals: &IntervalMonthDayNanoArray) -> Result<ArrayRef, ArrowError> {
    let store = |interval: IntervalMonthDayNano| {
        let IntervalMonthDayNano { months, days, nanoseconds } = interval;
        let milliseconds = Some(nanoseconds / NANOSECONDS_PER_MILLISECOND)
            .filter(|_| nanoseconds % NANOSECONDS_PER_MILLISECOND == 0)?;
        let parts: [u32; 3] = [months.try_into().ok()?, days.try_into().ok()?, milliseconds.try_into().ok()?];
        Some(parts.map(u32::to_le_bytes).concat())
    };
    let lacking =
        || ArrowError::CastError("Parquet's intervals are whole milliseconds, and never negative".into());
    let stored = intervals
        .iter()
        .map(|interval| interval.map(|interval| store(interval).ok_or_else(lacking)).transpose());
    let stored = stored.collect::<Result<Vec<_>, _>>()?;
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(stored.into_iter(), 12)?))
}
