//! Arrow schemas as they lie in the catalog.

use std::sync::Arc;

use arrow_schema::{
    DataType, Field, FieldRef, IntervalUnit, Metadata, Schema, TimeUnit, UnionFields, UnionMode,
};

use crate::error::{Error, Result};
use crate::limits::{COLUMNS_MAX, NESTING_MAX};
use crate::wire::{Put, Reader};

/// The types with no parameters of their own. A type's position is its tag.
const SIMPLE: [DataType; 30] = [
    DataType::Null,
    DataType::Boolean,
    DataType::Int8,
    DataType::Int16,
    DataType::Int32,
    DataType::Int64,
    DataType::UInt8,
    DataType::UInt16,
    DataType::UInt32,
    DataType::UInt64,
    DataType::Float16,
    DataType::Float32,
    DataType::Float64,
    DataType::Date32,
    DataType::Date64,
    DataType::Time32(TimeUnit::Second),
    DataType::Time32(TimeUnit::Millisecond),
    DataType::Time64(TimeUnit::Microsecond),
    DataType::Time64(TimeUnit::Nanosecond),
    DataType::Duration(TimeUnit::Second),
    DataType::Duration(TimeUnit::Millisecond),
    DataType::Duration(TimeUnit::Microsecond),
    DataType::Duration(TimeUnit::Nanosecond),
    DataType::Interval(IntervalUnit::YearMonth),
    DataType::Interval(IntervalUnit::DayTime),
    DataType::Interval(IntervalUnit::MonthDayNano),
    DataType::Binary,
    DataType::LargeBinary,
    DataType::Utf8,
    DataType::LargeUtf8,
];
const UNITS: [TimeUnit; 4] =
    [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

const TIMESTAMP: u8 = 64;
const FIXED_BINARY: u8 = 65;
const DECIMAL: u8 = 66;
const LIST: u8 = 67;
const LARGE_LIST: u8 = 68;
const FIXED_LIST: u8 = 69;
const STRUCT: u8 = 70;
const MAP: u8 = 71;
const UNION: u8 = 72;
const DICTIONARY: u8 = 73;
const RUN_END: u8 = 74;

const NULLABLE: u8 = 1;
const ORDERED: u8 = 2;

pub(crate) fn encode(schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
    encode_metadata(&schema.metadata, out);
    out.put_varint(schema.fields().len() as u64);
    schema.fields().iter().try_for_each(|field| encode_field(field, out))
}

pub(crate) fn decode(reader: &mut Reader) -> Result<Schema> {
    let metadata = decode_metadata(reader)?;
    let count = reader.at_most(COLUMNS_MAX as u64)?;
    let fields: Vec<_> = (0..count).map(|_| decode_field(reader, 0)).collect::<Result<_>>()?;
    Ok(Schema::new_with_metadata(fields, metadata))
}

fn encode_metadata(metadata: &Metadata, out: &mut Vec<u8>) {
    out.put_varint(metadata.len() as u64);
    for (key, value) in metadata {
        out.put_bytes(key.as_bytes());
        out.put_bytes(value.as_bytes());
    }
}

fn decode_metadata(reader: &mut Reader) -> Result<Metadata> {
    (0..reader.count()?).map(|_| Ok((reader.str()?, reader.str()?))).collect()
}

fn encode_field(field: &Field, out: &mut Vec<u8>) -> Result<()> {
    out.put_bytes(field.name().as_bytes());
    let is_ordered = field.dict_is_ordered() == Some(true);
    out.push(if field.is_nullable() { NULLABLE } else { 0 } | if is_ordered { ORDERED } else { 0 });
    encode_metadata(field.metadata(), out);
    encode_type(field.data_type(), out)
}

fn decode_field(reader: &mut Reader, depth: usize) -> Result<FieldRef> {
    let (name, flags, metadata) = (reader.str()?, reader.u8()?, decode_metadata(reader)?);
    let field = Field::new(name, decode_type(reader, depth)?, flags & NULLABLE != 0);
    Ok(Arc::new(field.with_metadata(metadata).with_dict_is_ordered(flags & ORDERED != 0)))
}

fn encode_type(data_type: &DataType, out: &mut Vec<u8>) -> Result<()> {
    match data_type {
        DataType::Timestamp(unit, zone) => {
            out.extend([TIMESTAMP, UNITS.iter().take_while(|known| *known != unit).count() as u8]);
            out.put_bytes(zone.as_deref().unwrap_or("").as_bytes());
        }
        DataType::FixedSizeBinary(width) => {
            out.push(FIXED_BINARY);
            out.put_varint(*width as u64);
        }
        DataType::Decimal32(precision, scale) => out.extend([DECIMAL, 4, *precision, *scale as u8]),
        DataType::Decimal64(precision, scale) => out.extend([DECIMAL, 8, *precision, *scale as u8]),
        DataType::Decimal128(precision, scale) => out.extend([DECIMAL, 16, *precision, *scale as u8]),
        DataType::Decimal256(precision, scale) => out.extend([DECIMAL, 32, *precision, *scale as u8]),
        DataType::List(_) => out.push(LIST),
        DataType::LargeList(_) => out.push(LARGE_LIST),
        DataType::FixedSizeList(_, length) => {
            out.push(FIXED_LIST);
            out.put_varint(*length as u64);
        }
        DataType::Struct(fields) => {
            out.push(STRUCT);
            out.put_varint(fields.len() as u64);
        }
        DataType::Map(_, is_sorted) => out.extend([MAP, (*is_sorted).into()]),
        DataType::Union(fields, mode) => {
            out.extend([UNION, (*mode == UnionMode::Dense).into()]);
            out.put_bytes(&fields.iter().map(|(id, _)| id as u8).collect::<Vec<_>>());
        }
        DataType::Dictionary(keys, values) => {
            out.push(DICTIONARY);
            encode_type(keys, out)?;
            encode_type(values, out)?;
        }
        DataType::RunEndEncoded(..) => out.push(RUN_END),
        other => {
            let tag = SIMPLE.iter().position(|simple| simple == other);
            out.push(tag.ok_or_else(|| Error::Schema(format!("the type {other} can't be stored")))? as u8);
        }
    }
    crate::types::child_fields(data_type).iter().try_for_each(|field| encode_field(field, out))
}

fn decode_type(reader: &mut Reader, depth: usize) -> Result<DataType> {
    reader.require(depth <= NESTING_MAX)?;
    let child = |reader: &mut Reader| decode_field(reader, depth + 1);
    let size = |reader: &mut Reader| reader.at_most(i32::MAX as u64).map(|size| size as i32);
    Ok(match reader.u8()? {
        TIMESTAMP => {
            let (unit, zone) = (UNITS[reader.at_most(3)? as usize], reader.str()?);
            DataType::Timestamp(unit, (!zone.is_empty()).then(|| zone.into()))
        }
        FIXED_BINARY => DataType::FixedSizeBinary(size(reader)?),
        DECIMAL => match reader.array()? {
            [4, precision, scale] => DataType::Decimal32(precision, scale as i8),
            [8, precision, scale] => DataType::Decimal64(precision, scale as i8),
            [16, precision, scale] => DataType::Decimal128(precision, scale as i8),
            [32, precision, scale] => DataType::Decimal256(precision, scale as i8),
            _ => return Err(reader.malformed()),
        },
        LIST => DataType::List(child(reader)?),
        LARGE_LIST => DataType::LargeList(child(reader)?),
        FIXED_LIST => {
            let length = size(reader)?;
            DataType::FixedSizeList(child(reader)?, length)
        }
        STRUCT => DataType::Struct((0..reader.count()?).map(|_| child(reader)).collect::<Result<_>>()?),
        MAP => {
            let (is_sorted, entries) = (reader.at_most(1)? == 1, child(reader)?);
            reader.require(matches!(entries.data_type(), DataType::Struct(pair) if pair.len() == 2))?;
            DataType::Map(entries, is_sorted)
        }
        UNION => {
            let mode = if reader.at_most(1)? == 1 { UnionMode::Dense } else { UnionMode::Sparse };
            let ids = reader.bytes()?;
            let fields: Vec<_> = ids.iter().map(|_| child(reader)).collect::<Result<_>>()?;
            let fields = UnionFields::try_new(ids.iter().map(|&id| id as i8), fields);
            DataType::Union(fields.map_err(|_| reader.malformed())?, mode)
        }
        DICTIONARY => {
            let (keys, values) = (decode_type(reader, depth + 1)?, decode_type(reader, depth + 1)?);
            reader.require(keys.is_dictionary_key_type())?;
            DataType::Dictionary(Box::new(keys), Box::new(values))
        }
        RUN_END => {
            let (ends, values) = (child(reader)?, child(reader)?);
            reader.require(ends.data_type().is_run_ends_type())?;
            DataType::RunEndEncoded(ends, values)
        }
        tag => SIMPLE.get(usize::from(tag)).cloned().ok_or_else(|| reader.malformed())?,
    })
}
