//! The rows of the golden tables. Each is a function of its id alone, so no reader has a say in them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::*;
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{
    DataType, Field, FieldRef, IntervalUnit, Metadata, Schema, TimeUnit, UnionFields, UnionMode,
};

/// Not in the order of their text. The last is never used.
pub const CATEGORIES: [&str; 4] = ["low", "médium", "high", "unused"];

/// Bits that look random, and that no dependency's new release can change.
pub fn mix(id: u64) -> u64 {
    let product = (id + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

pub fn metadata(entries: &[(&str, &str)]) -> Metadata {
    entries.iter().copied().collect()
}

fn field(name: &str, data_type: DataType) -> FieldRef {
    Arc::new(Field::new(name, data_type, true))
}

fn required(name: &str, data_type: DataType) -> FieldRef {
    Arc::new(Field::new(name, data_type, false))
}

fn data_types() -> Vec<DataType> {
    use DataType::*;
    use TimeUnit::*;
    let dictionary = |keys, values| Dictionary(Box::new(keys), Box::new(values));
    let entries = required("entries", Struct(vec![required("key", Int16), field("value", Utf8)].into()));
    let choices = UnionFields::try_new([2, 5], [field("number", Int32), field("text", Utf8)]).unwrap();
    let runs = |ends, values| RunEndEncoded(required("run_ends", ends), field("values", values));
    let point = Struct(vec![required("x", Float32), field("tag", dictionary(UInt8, Utf8))].into());
    let mut types = vec![Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    types.extend([Float16, Float32, Float64, Date32, Date64]);
    types.extend([Time32(Second), Time32(Millisecond), Time64(Microsecond), Time64(Nanosecond)]);
    types.extend([Second, Millisecond, Microsecond, Nanosecond].map(Duration));
    types.extend([IntervalUnit::YearMonth, IntervalUnit::DayTime, IntervalUnit::MonthDayNano].map(Interval));
    types.extend([Binary, LargeBinary, Utf8, LargeUtf8, FixedSizeBinary(5)]);
    types.extend([Timestamp(Second, None), Timestamp(Millisecond, Some("+05:30".into()))]);
    types.extend([Timestamp(Microsecond, Some("UTC".into())), Timestamp(Nanosecond, None)]);
    types.extend([Decimal32(9, 2), Decimal64(18, 0), Decimal128(38, -3), Decimal256(76, 40)]);
    types.extend([List(field("item", Int64)), LargeList(field("element", List(field("item", Boolean))))]);
    types.extend([FixedSizeList(required("item", Float32), 3), point.clone(), List(field("item", point))]);
    types.extend([Map(entries.clone(), false), Map(entries, true)]);
    types.extend([Union(choices.clone(), UnionMode::Sparse), Union(choices, UnionMode::Dense)]);
    types.extend([dictionary(Int32, Int64), dictionary(UInt16, List(field("item", Int8)))]);
    types.extend([runs(Int16, Utf8), runs(Int32, Float64), runs(Int64, Boolean)]);
    types
}

fn array(field: &Field, ids: &[u64]) -> ArrayRef {
    use DataType::*;
    let (data_type, rows) = (field.data_type(), ids.len());
    let nulls = field.is_nullable().then(|| ids.iter().map(|id| id % 7 != 3).collect::<NullBuffer>());
    let data = ArrayData::builder(data_type.clone()).len(rows);
    let child = |field: &FieldRef, ids: &[u64]| array(field, ids).to_data();
    let items = |length: &dyn Fn(u64) -> u64| -> Vec<u64> {
        ids.iter().flat_map(|&id| (0..length(id)).map(move |item| 5 * id + item)).collect()
    };
    let lengths = || ids.iter().map(|id| (id % 4) as usize);
    let data = match data_type {
        Null => data,
        Boolean => return Arc::new(BooleanArray::new(ids.iter().map(|id| id % 3 == 0).collect(), nulls)),
        Binary | LargeBinary | Utf8 | LargeUtf8 => {
            let texts = ids.iter().map(|id| format!("é{id}").repeat((id % 3) as usize));
            let (ends, bytes, _) = StringArray::from_iter_values(texts).into_parts();
            return arrow_cast::cast(&StringArray::new(ends, bytes, nulls), data_type).unwrap();
        }
        List(item) | Map(item, _) => data
            .nulls(nulls)
            .add_buffer(OffsetBuffer::<i32>::from_lengths(lengths()).into_inner().into_inner())
            .add_child_data(child(item, &items(&|id| id % 4))),
        LargeList(item) => data
            .nulls(nulls)
            .add_buffer(OffsetBuffer::<i64>::from_lengths(lengths()).into_inner().into_inner())
            .add_child_data(child(item, &items(&|id| id % 4))),
        FixedSizeList(item, length) => {
            data.nulls(nulls).add_child_data(child(item, &items(&|_| *length as u64)))
        }
        Struct(fields) => {
            let ids: Vec<u64> = ids.iter().map(|id| id + 1).collect();
            data.nulls(nulls).child_data(fields.iter().map(|field| child(field, &ids)).collect())
        }
        Union(fields, mode) => {
            let choices = ids.iter().map(|id| if id % 3 == 0 { 2 } else { 5 }).collect();
            let offsets = (*mode == UnionMode::Dense).then(|| (0..rows as i32).collect());
            let children = fields.iter().map(|(_, field)| array(field, ids)).collect();
            return Arc::new(UnionArray::try_new(fields.clone(), choices, offsets, children).unwrap());
        }
        Dictionary(keys, values) => {
            let values = match values.as_ref() {
                Utf8 => StringArray::from(CATEGORIES.to_vec()).into_data(),
                other => child(&required("", other.clone()), &[1, 2, 3, 5]),
            };
            let numbers = Int8Array::from_iter_values(ids.iter().map(|id| (id % 3) as i8));
            let keys = arrow_cast::cast(&numbers, keys).unwrap().to_data();
            data.nulls(nulls).buffers(keys.buffers().to_vec()).add_child_data(values)
        }
        RunEndEncoded(ends, values) => {
            let runs: Vec<&[u64]> = ids.chunk_by(|a, b| a / 4 == b / 4).collect();
            let run_ends = Int64Array::from_iter_values(runs.iter().scan(0, |end, run| {
                *end += run.len() as i64;
                Some(*end)
            }));
            let run_ends = arrow_cast::cast(&run_ends, ends.data_type()).unwrap().to_data();
            data.child_data(vec![
                run_ends,
                child(values, &runs.iter().map(|run| run[0] / 4).collect::<Vec<_>>()),
            ])
        }
        fixed => {
            let value = |id: u64| match fixed {
                Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => (id as i128 - 40) * 1001,
                Interval(_) => i128::from(id + 1) * 0x0001_0000_0000_0002_0000_0003,
                temporal if temporal.is_temporal() => i128::from(mix(id) % 86_400),
                _ => i128::from(mix(id)),
            };
            let bytes = |id: &u64| [value(*id), value(*id) >> 127].into_iter().flat_map(i128::to_le_bytes);
            let bytes = ids.iter().flat_map(|id| bytes(id).take(fixed.primitive_width().unwrap_or(5)));
            data.nulls(nulls).add_buffer(Buffer::from_vec(bytes.collect::<Vec<u8>>()))
        }
    };
    make_array(data.align_buffers(true).build().unwrap())
}

/// A column for every type tag, with nulls wherever they can be, and metadata.
pub fn every_type(ids: impl IntoIterator<Item = u64>) -> RecordBatch {
    let ids: Vec<u64> = ids.into_iter().collect();
    let numbered = data_types().into_iter().zip(0..).map(|(kind, number)| field(&format!("c{number}"), kind));
    let grade =
        Field::new_dictionary("größe 表", DataType::Int8, DataType::Utf8, true).with_dict_is_ordered(true);
    let json = Field::new("json", DataType::Utf8, false)
        .with_metadata(metadata(&[("ARROW:extension:name", "arrow.json")]));
    let id = Field::new("id", DataType::Int64, false)
        .with_metadata(metadata(&[("label", "Key"), ("length", "8")]));
    let fields: Vec<FieldRef> = [id, grade, json].map(Arc::new).into_iter().chain(numbered).collect();
    let columns = fields.iter().map(|field| array(field, &ids)).collect();
    let schema = Schema::new_with_metadata(fields, metadata(&[("label", "Every type"), ("", "é\n")]));
    RecordBatch::try_new(Arc::new(schema), columns).unwrap()
}

/// A column for each way of encoding a compressed page's streams.
pub fn measures(ids: impl IntoIterator<Item = u64>) -> RecordBatch {
    let ids: Vec<u64> = ids.into_iter().collect();
    let integers = |value: fn(u64) -> u64| {
        Arc::new(Int64Array::from_iter_values(ids.iter().map(|&id| value(id) as i64))) as ArrayRef
    };
    let prices = ids.iter().map(|&id| (id % 11 != 5).then(|| ((mix(id) >> 54) as f64 - 300.0) / 100.0));
    let cities = ids.iter().map(|&id| ["Santa Ana", "Santa Fe", "Oslo"][(mix(id) >> 40) as usize % 3]);
    RecordBatch::try_from_iter_with_nullable([
        ("differences", integers(|id| id * id), false),
        ("offsets", integers(|id| 1000 * (mix(id) >> 52)), false),
        ("few", integers(|id| mix(mix(id) >> 62)), false),
        ("price", Arc::new(Float64Array::from_iter(prices)), true),
        ("planes", Arc::new(Float32Array::from_iter_values(ids.iter().map(|&id| id as f32 / 8.0))), false),
        ("city", Arc::new(StringArray::from_iter_values(cities)), false),
    ])
    .unwrap()
}

/// Texts of `id` bytes, for pages of one row, groups set apart and ends of every width.
pub fn texts(ids: impl IntoIterator<Item = u64>) -> RecordBatch {
    let lengths: ArrayRef = Arc::new(UInt64Array::from_iter_values(ids));
    let text = |&length: &u64| {
        format!("{length:-<width$}", width = 10).chars().cycle().take(length as usize).collect::<String>()
    };
    let texts =
        StringArray::from_iter_values(lengths.as_primitive::<types::UInt64Type>().values().iter().map(text));
    RecordBatch::try_from_iter([("length", lengths), ("text", Arc::new(texts))]).unwrap()
}

pub fn bytes(length: u64) -> Vec<u8> {
    (0..length).map(|position| (position % 251) as u8).collect()
}

/// A column for each form of a packed page, and for each part that a form may have.
pub fn packable(ids: impl IntoIterator<Item = u64>) -> RecordBatch {
    let ids: Vec<u64> = ids.into_iter().collect();
    let integers = |value: fn(u64) -> Option<u64>| {
        Arc::new(Int64Array::from_iter(ids.iter().map(|&id| value(id).map(|value| value as i64)))) as ArrayRef
    };
    let floats =
        |value: fn(u64) -> f64| Arc::new(Float64Array::from_iter_values(ids.iter().map(|&id| value(id))));
    let texts =
        |value: fn(u64) -> String| Arc::new(StringArray::from_iter_values(ids.iter().map(|&id| value(id))));
    let amounts = ids
        .iter()
        .map(|&id| if id % 97 == 5 { i128::from(mix(id)) << 40 } else { i128::from(mix(id) >> 50) - 99 });
    let lists = ids.iter().map(|&id| Some(vec![Some((mix(id) >> 58) as i32); id as usize % 5]));
    let noise =
        ids.iter().map(|&id| (0..id % 9).map(|at| (mix(9 * id + at) >> 56) as u8).collect::<Vec<u8>>());
    let prices = floats(|id| if id % 70 == 1 { f64::NAN } else { (mix(id) >> 50) as f64 / 100.0 });
    RecordBatch::try_from_iter_with_nullable([
        ("slope", integers(|id| Some(7 + 5 * id / 2)), false),
        ("step", integers(|id| (id % 9 > 0).then(|| 3600 * (mix(id) >> 57))), true),
        ("constant", integers(|_| Some(42)), false),
        ("all null", integers(|_| None), true),
        ("few numbers", integers(|id| Some(mix(mix(id) >> 61))), false),
        ("noise", integers(|id| Some(mix(id))), false),
        ("amount", Arc::new(Decimal128Array::from_iter_values(amounts)), false),
        ("single", arrow_cast::cast(&*prices, &DataType::Float32).unwrap(), false),
        ("price", prices, false),
        ("city", texts(|id| ["Santa Ana", "Santa Fé", "Oslo"][(mix(id) >> 40) as usize % 3].into()), false),
        ("prose", texts(|id| format!("the {id}th of {} regular deposits", mix(id) >> 54)), false),
        ("bytes", Arc::new(BinaryArray::from_iter_values(noise)), false),
        ("list", Arc::new(ListArray::from_iter_primitive::<types::Int32Type, _, _>(lists)), false),
    ])
    .unwrap()
}

/// Columns to index: `square` is in order, and `key` is unique and shuffled, for ids below 100,003.
pub fn keyed(ids: impl IntoIterator<Item = u64>) -> RecordBatch {
    let ids: Vec<u64> = ids.into_iter().collect();
    let integers = |value: fn(u64) -> i64| {
        Arc::new(Int64Array::from_iter_values(ids.iter().map(|&id| value(id)))) as ArrayRef
    };
    let cities =
        ids.iter().map(|&id| [Some("Santa Ana"), Some("O\0slo"), Some(""), None][(mix(id) >> 62) as usize]);
    let ratios = ids.iter().map(|&id| [f64::NAN, -0.0, -2.5, 7.0][id as usize / 3000 % 4]);
    RecordBatch::try_from_iter_with_nullable([
        ("square", integers(|id| (id * id) as i64), false),
        ("key", integers(|id| (id * 7919 % 100_003) as i64 - 50_000), false),
        ("city", Arc::new(StringArray::from_iter(cities)), true),
        ("ratio", Arc::new(Float64Array::from_iter_values(ratios)), false),
    ])
    .unwrap()
}
