//! A table that follows the data appended to it: more columns, and types that hold both old and new values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchIterator, StructArray, make_array, new_null_array,
};
use arrow_schema::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, FieldRef, Schema, TimeUnit,
};

use super::{alter, cast, extension};
use crate::error::Result;
use crate::member::TableState;
use crate::member::definition::check_schema;
use crate::state::Edit;
use crate::types;

/// A new column's nulls are written this many at a time.
const NULL_ROWS: u64 = 4096;

/// Adds the columns of `incoming` that the table lacks, null in the rows that it has.
pub(super) fn add_new_columns(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    incoming: &Schema,
) -> Result<()> {
    let new = incoming.fields().iter().filter(|field| !table.definition.has_column(field.name()));
    let schema = Arc::new(Schema::new(new.map(nullable).collect::<Vec<_>>()));
    if schema.fields().is_empty() {
        return Ok(());
    }
    check_schema(&schema)?;
    let (rows, piece_rows) = (table.rows, table.rows.min(NULL_ROWS) as usize);
    let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), piece_rows));
    let nulls = RecordBatch::try_new(schema.clone(), nulls.collect())?;
    let starts = (0..rows).step_by(NULL_ROWS as usize);
    let batches = starts.map(|start| Ok(nulls.slice(0, (rows - start).min(NULL_ROWS) as usize)));
    alter::extend(edit, name, table, &mut RecordBatchIterator::new(batches, schema))
}

/// The field that the column must have to hold `values` too, if there is one.
pub(super) fn to_hold(field: &FieldRef, incoming: &Field, values: &ArrayRef) -> Option<FieldRef> {
    extension::check_same(field, incoming).ok()?;
    let wider = wider(field, incoming);
    let wider = if values.logical_null_count() > 0 { nullable(&wider) } else { wider };
    let plain = types::retyped(&wider, types::unpacked(wider.data_type()));
    let holds = || cast::lower(&with_fields_of(values, plain.data_type())?, &plain, &mut []);
    (wider != *field && holds().is_ok()).then_some(wider)
}

/// `field`, with a type that holds the values of `incoming` too, as far as there is one.
fn wider(field: &FieldRef, incoming: &Field) -> FieldRef {
    if field.extension_type_name().is_some() {
        return field.clone();
    }
    let incoming = match incoming.data_type() {
        DataType::RunEndEncoded(_, values) => values.data_type(),
        other => other,
    };
    types::retyped(field, wider_type(field.data_type(), &types::unpacked(&types::declared(incoming))))
}

fn nullable(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_nullable(true))
}

fn wider_child(field: &FieldRef, incoming: &Field) -> FieldRef {
    let child = wider(field, incoming);
    if incoming.is_nullable() { nullable(&child) } else { child }
}

fn wider_type(have: &DataType, incoming: &DataType) -> DataType {
    use DataType::*;
    match (have, incoming) {
        (Null, _) => incoming.clone(),
        (Dictionary(keys, values), _) => Dictionary(keys.clone(), Box::new(wider_type(values, incoming))),
        (a, b) if a.is_numeric() && b.is_numeric() => wider_number(a, b),
        (Timestamp(a, zone), Timestamp(b, _)) => Timestamp(*a.max(b), zone.clone()),
        (Date32 | Date64, Timestamp(_, None)) => incoming.clone(),
        (Duration(a), Duration(b)) => Duration(*a.max(b)),
        (Time32(a) | Time64(a), Time32(b) | Time64(b)) => match *a.max(b) {
            unit @ (TimeUnit::Second | TimeUnit::Millisecond) => Time32(unit),
            unit => Time64(unit),
        },
        (FixedSizeBinary(_), Binary | LargeBinary | FixedSizeBinary(_)) if have != incoming => Binary,
        (FixedSizeList(ours, a), FixedSizeList(theirs, b)) if a == b => {
            FixedSizeList(wider_child(ours, theirs), *a)
        }
        (LargeList(ours), List(theirs) | LargeList(theirs) | FixedSizeList(theirs, _)) => {
            LargeList(wider_child(ours, theirs))
        }
        (
            List(ours) | FixedSizeList(ours, _),
            List(theirs) | LargeList(theirs) | FixedSizeList(theirs, _),
        ) => List(wider_child(ours, theirs)),
        (Map(..), Map(theirs, _)) => types::map_fields(have, |entries| {
            let mut theirs = types::child_fields(theirs.data_type()).into_iter();
            let pair = types::map_fields(entries.data_type(), |ours| {
                theirs.next().map_or_else(|| ours.clone(), |theirs| wider_child(ours, &theirs))
            });
            types::retyped(entries, pair)
        }),
        (Struct(ours), Struct(theirs)) => {
            let old = ours.iter().map(|field| match theirs.find(field.name()) {
                Some((_, their)) => wider_child(field, their),
                None => nullable(field),
            });
            Struct(
                old.chain(theirs.iter().filter(|field| ours.find(field.name()).is_none()).map(nullable))
                    .collect(),
            )
        }
        _ => have.clone(),
    }
}

/// The digits of a decimal or an integer type, before the point and after it.
fn digits(data_type: &DataType) -> (i16, i16) {
    use DataType::*;
    match data_type {
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i16::from(*precision) - i16::from(*scale), i16::from(*scale)),
        // Those of `u64::MAX`.
        _ => (20, 0),
    }
}

/// Where no type holds all that both could, this is one that holds what they are likely to. The casts check.
fn wider_number(have: &DataType, incoming: &DataType) -> DataType {
    use DataType::*;
    let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(0);
    let widest = || if width(incoming) > width(have) { incoming.clone() } else { have.clone() };
    match (have, incoming) {
        (a, b) if a.is_floating() && b.is_floating() => widest(),
        (a, b) if (a.is_floating() && b.is_integer()) || (a.is_integer() && b.is_floating()) => Float64,
        (a, b) if a.is_floating() || b.is_floating() => have.clone(),
        (a, b) if a.is_integer() && b.is_integer() && a.is_signed_integer() == b.is_signed_integer() => {
            widest()
        }
        (a, UInt64) if a.is_integer() => UInt64,
        (a, b) if a.is_integer() && b.is_integer() => {
            let signed_width = |of: &DataType| width(of) * if of.is_signed_integer() { 1 } else { 2 };
            [Int16, Int32]
                .into_iter()
                .find(|to| width(to) >= signed_width(a).max(signed_width(b)))
                .unwrap_or(Int64)
        }
        (a, b) => {
            let (a_digits, b_digits) = (digits(a), digits(b));
            let scale = a_digits.1.max(b_digits.1);
            let precision = |max: u8| (a_digits.0.max(b_digits.0) + scale).clamp(1, max.into()) as u8;
            match matches!(a, Decimal256(..)) || matches!(b, Decimal256(..)) {
                true => Decimal256(precision(DECIMAL256_MAX_PRECISION), scale as i8),
                false => Decimal128(precision(DECIMAL128_MAX_PRECISION), scale as i8),
            }
        }
    }
}

/// `array`, with nulls for the fields that its structs lack and those of `target` have.
pub(super) fn with_fields_of(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    match (array.data_type(), target) {
        (have, _) if have == target => Ok(array.clone()),
        (Struct(have), Struct(wanted)) => {
            let (mut fields, mut columns) = (Vec::new(), Vec::new());
            for (field, column) in have.iter().zip(array.as_struct().columns()) {
                let target = wanted.find(field.name()).map_or(field, |(_, target)| target);
                columns.push(with_fields_of(column, target.data_type())?);
                fields.push(types::retyped(field, columns[columns.len() - 1].data_type().clone()));
            }
            for field in wanted.iter().filter(|field| have.find(field.name()).is_none()) {
                columns.push(new_null_array(&Null, array.len()));
                fields.push(Arc::new(Field::new(field.name(), Null, true)));
            }
            let nulls = array.nulls().cloned();
            Ok(Arc::new(StructArray::try_new_with_length(fields.into(), columns, nulls, array.len())?))
        }
        (
            have @ (List(_) | LargeList(_) | FixedSizeList(..)),
            List(item) | LargeList(item) | FixedSizeList(item, _),
        ) => {
            let data = array.to_data();
            let items = with_fields_of(&make_array(data.child_data()[0].clone()), item.data_type())?;
            let data_type = types::map_fields(have, |field| types::retyped(field, items.data_type().clone()));
            if &data_type == have {
                return Ok(array.clone());
            }
            Ok(make_array(
                data.into_builder().data_type(data_type).child_data(vec![items.to_data()]).build()?,
            ))
        }
        _ => Ok(array.clone()),
    }
}
