//! Random types, and random arrays of them.

use std::sync::Arc;

use arrow_array::types::{Int16Type, Int32Type};
use arrow_array::*;
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef, IntervalUnit, TimeUnit, UnionFields, UnionMode};
use fastrand::Rng;

pub fn data_type(random: &mut Rng, depth: usize) -> DataType {
    use DataType::*;
    let mut child = |name: &str| Arc::new(Field::new(name, data_type(&mut random.fork(), depth + 1), true));
    let (a, b) = if depth < 2 {
        (child("a"), child("b"))
    } else {
        (Arc::new(Field::new("a", Null, true)), Arc::new(Field::new("b", Null, true)))
    };
    match random.usize(..if depth < 2 { 24 } else { 16 }) {
        0 => Null,
        1 => Boolean,
        2 => Int8,
        3 => UInt16,
        4 => Int32,
        5 => Int64,
        6 => Float32,
        7 => Float64,
        8 => Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        9 => Decimal128(30, 2),
        10 => Interval(IntervalUnit::MonthDayNano),
        11 => FixedSizeBinary(3),
        12 | 13 => Utf8,
        14 => LargeBinary,
        15 => Dictionary(Box::new(Int16), Box::new(Utf8)),
        16 => List(a),
        17 => LargeList(a),
        18 => FixedSizeList(a, 3),
        19 => Struct(vec![a, b].into()),
        20 => Map(
            Arc::new(Field::new(
                "entries",
                Struct(vec![Arc::new(Field::new("key", Int32, false)), b].into()),
                false,
            )),
            false,
        ),
        21 | 22 => {
            let mode = if random.bool() { UnionMode::Dense } else { UnionMode::Sparse };
            Union(UnionFields::try_new([2, 5], [a, b]).unwrap(), mode)
        }
        _ => RunEndEncoded(
            Arc::new(Field::new("run_ends", Int32, false)),
            Arc::new(Field::new("values", Utf8, true)),
        ),
    }
}

/// An array that is a slice of a longer one.
pub fn array(random: &mut Rng, field: &FieldRef, rows: usize) -> ArrayRef {
    let before = random.usize(..10);
    whole(random, field, before + rows + 2).slice(before, rows)
}

fn whole(random: &mut Rng, field: &FieldRef, rows: usize) -> ArrayRef {
    use DataType::*;
    let null_share = [0, 0, 2, 50][random.usize(..4)] * u8::from(field.is_nullable());
    let nulls =
        (null_share > 0).then(|| (0..rows).map(|_| random.u8(..100) >= null_share).collect::<NullBuffer>());
    let (variety, longest) = ([3, 300, u64::MAX][random.usize(..3)], [2, 8, 40][random.usize(..3)]);
    let lengths = |random: &mut Rng, most: usize| (0..rows).map(|_| random.usize(..most)).collect::<Vec<_>>();
    match field.data_type() {
        Null => Arc::new(NullArray::new(rows)),
        Boolean => Arc::new(BooleanArray::new((0..rows).map(|_| random.bool()).collect(), nulls)),
        Float64 => Arc::new(Float64Array::new(
            (0..rows).map(|_| random.u64(..variety) as f64 / 100.0).collect(),
            nulls,
        )),
        Timestamp(..) => {
            let times = (0..rows as i64)
                .map(|row| 1_700_000_000_000_000 + 1000 * (row + random.i64(..5).rem_euclid(5)));
            Arc::new(TimestampMicrosecondArray::new(times.collect(), nulls).with_timezone("UTC"))
        }
        Utf8 | LargeBinary => {
            let text = |random: &mut Rng| match random.u16(..1500) {
                0 => "long".repeat(3000),
                _ => format!("é{}", random.u64(..variety)).repeat(random.usize(..longest) / 4),
            };
            let strings = StringArray::from_iter_values((0..rows).map(|_| text(random)));
            let (offsets, bytes, _) = strings.into_parts();
            arrow_cast::cast(&StringArray::new(offsets, bytes, nulls), field.data_type()).unwrap()
        }
        Dictionary(..) => {
            let first = random.usize(..5);
            let values =
                StringArray::from_iter_values((first..first + 7).map(|code| format!("category {code}")));
            Arc::new(DictionaryArray::<Int16Type>::new(
                Int16Array::new((0..rows).map(|_| random.i16(0..7)).collect(), nulls),
                Arc::new(values),
            ))
        }
        List(item) | Map(item, _) => {
            let offsets = OffsetBuffer::from_lengths(lengths(random, 4));
            let items = array(random, item, offsets[rows] as usize);
            match field.data_type() {
                List(_) => Arc::new(ListArray::new(item.clone(), offsets, items, nulls)),
                _ => Arc::new(MapArray::new(
                    item.clone(),
                    offsets,
                    cast::as_struct_array(&items).clone(),
                    nulls,
                    false,
                )),
            }
        }
        LargeList(item) => {
            let offsets = OffsetBuffer::from_lengths(lengths(random, 4));
            let items = array(random, item, offsets[rows] as usize);
            Arc::new(LargeListArray::new(item.clone(), offsets, items, nulls))
        }
        FixedSizeList(item, 3) => {
            Arc::new(FixedSizeListArray::new(item.clone(), 3, array(random, item, 3 * rows), nulls))
        }
        Struct(fields) => Arc::new(StructArray::new(
            fields.clone(),
            fields.iter().map(|field| array(random, field, rows)).collect(),
            nulls,
        )),
        Union(fields, mode) => {
            let ids = (0..rows).map(|_| if random.bool() { 2 } else { 5 }).collect();
            let offsets = (*mode == UnionMode::Dense).then(|| (0..rows as i32).collect());
            let children = fields.iter().map(|(_, field)| array(random, field, rows)).collect();
            Arc::new(UnionArray::try_new(fields.clone(), ids, offsets, children).unwrap())
        }
        RunEndEncoded(_, values) => {
            let ends = Int32Array::from_iter_values(
                (1..=rows as i32).filter(|&end| end == rows as i32 || random.u8(..4) == 0),
            );
            Arc::new(RunArray::<Int32Type>::try_new(&ends, &array(random, values, ends.len())).unwrap())
        }
        fixed => {
            let width = fixed.primitive_width().unwrap_or(3);
            let bytes: Vec<u8> = (0..rows)
                .flat_map(|_| u128::from(random.u64(..variety)).to_le_bytes().into_iter().take(width))
                .collect();
            let data = arrow_data::ArrayData::builder(fixed.clone())
                .len(rows)
                .nulls(nulls)
                .add_buffer(Buffer::from_vec(bytes));
            make_array(data.align_buffers(true).build().unwrap())
        }
    }
}
