//! The order of values. Every comparable value is a whole number or a string of bytes: its key.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Int16Type, Int32Type, Int64Type, RunEndIndexType};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RunArray, UInt64Array};
use arrow_buffer::{ArrowNativeType, i256};
use arrow_schema::{DataType, TimeUnit};

use crate::error::Result;

pub(super) type Half = <Float16Type as ArrowPrimitiveType>::Native;

pub(super) const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// All NaNs are one value, just above infinity.
pub(super) const NAN_KEY: i64 = f64::INFINITY.to_bits() as i64 + 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Number(i256),
    Bytes(Vec<u8>),
}

impl Key {
    pub(super) fn number(number: impl Into<i128>) -> Key {
        Key::Number(i256::from_i128(number.into()))
    }

    /// The least key above this one.
    pub(super) fn next(&self) -> Key {
        match self {
            Key::Number(number) => Key::Number(number.checked_add(i256::ONE).unwrap_or(*number)),
            Key::Bytes(bytes) => Key::Bytes([bytes, &[0][..]].concat()),
        }
    }

    pub(super) fn as_number(&self) -> i256 {
        if let Key::Number(number) = self { *number } else { i256::MAX }
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        if let Key::Bytes(bytes) = self { bytes } else { &[] }
    }
}

/// Ascending with the value, and the same for both zeros.
#[inline]
pub(super) fn float_key(value: f64) -> i64 {
    let magnitude = (value.abs().to_bits() as i64).min(NAN_KEY);
    if value < 0.0 { -magnitude } else { magnitude }
}

pub(super) fn float_of(key: i64) -> f64 {
    f64::from_bits(key.unsigned_abs()).copysign(key as f64)
}

/// What a type's keys stand for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Domain {
    Boolean,
    /// Integers and decimals. A key is the value times 10 to the `scale`.
    Exact {
        scale: i8,
    },
    Float {
        width_bytes: usize,
    },
    /// Dates and timestamps.
    Moment {
        tick_nanos: i128,
        zone: Option<Arc<str>>,
    },
    Time {
        tick_nanos: i128,
    },
    Duration {
        tick_nanos: i128,
    },
    Text,
    Binary,
}

impl Domain {
    /// `None` for a type that has no order.
    pub fn of(data_type: &DataType) -> Option<Domain> {
        use DataType::*;
        let tick = |unit: &TimeUnit| match unit {
            TimeUnit::Second => NANOS_PER_SECOND,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        Some(match data_type {
            Boolean => Domain::Boolean,
            integer if integer.is_integer() => Domain::Exact { scale: 0 },
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                Domain::Exact { scale: *scale }
            }
            Float16 | Float32 | Float64 => Domain::Float { width_bytes: data_type.primitive_width()? },
            Date32 => Domain::Moment { tick_nanos: NANOS_PER_DAY, zone: None },
            Date64 => Domain::Moment { tick_nanos: tick(&TimeUnit::Millisecond), zone: None },
            Timestamp(unit, zone) => Domain::Moment { tick_nanos: tick(unit), zone: zone.clone() },
            Time32(unit) | Time64(unit) => Domain::Time { tick_nanos: tick(unit) },
            Duration(unit) => Domain::Duration { tick_nanos: tick(unit) },
            Utf8 | LargeUtf8 => Domain::Text,
            Binary | LargeBinary | FixedSizeBinary(_) => Domain::Binary,
            _ => return None,
        })
    }
}

/// A key in the narrowest integer that holds every key of its column.
pub(super) trait Ordinal: Copy + Ord {
    const LEAST: Self;
    const GREATEST: Self;
    fn widen(self) -> i256;
    /// `number` must be in range.
    fn narrow(number: i256) -> Self;
}

macro_rules! ordinals {
    ($($native:ty),*) => {$(
        impl Ordinal for $native {
            const LEAST: Self = Self::MIN;
            const GREATEST: Self = Self::MAX;
            fn widen(self) -> i256 {
                i256::from_i128(self.into())
            }
            fn narrow(number: i256) -> Self {
                number.as_i128() as Self
            }
        }
    )*};
}
ordinals!(i8, i16, i32, i64, i128, u8, u16, u32, u64);

impl Ordinal for i256 {
    const LEAST: Self = i256::MIN;
    const GREATEST: Self = i256::MAX;
    fn widen(self) -> i256 {
        self
    }
    fn narrow(number: i256) -> Self {
        number
    }
}

/// Work on a column whose keys are numbers, compiled for each width.
pub(super) trait NumberVisitor {
    type Output;
    /// The slots of nulls hold anything.
    fn visit<N: Copy, K: Ordinal>(self, values: &[N], key: impl Fn(N) -> K + Copy) -> Self::Output;
}

/// `None` unless the array's keys are numbers.
pub(super) fn visit_numbers<V: NumberVisitor>(array: &dyn Array, visitor: V) -> Option<V::Output> {
    fn keyed<N: ArrowNativeType, K: Ordinal, V: NumberVisitor>(
        array: &dyn Array,
        visitor: V,
        key: impl Fn(N) -> K + Copy,
    ) -> V::Output {
        visitor.visit(&array.to_data().buffer::<N>(0)[..array.len()], key)
    }
    fn whole<N: ArrowNativeType + Ordinal, V: NumberVisitor>(array: &dyn Array, visitor: V) -> V::Output {
        keyed(array, visitor, |value: N| value)
    }
    use DataType::*;
    Some(match array.data_type() {
        Boolean => whole::<u8, V>(&arrow_cast::cast(array, &UInt8).ok()?, visitor),
        Int8 => whole::<i8, V>(array, visitor),
        Int16 => whole::<i16, V>(array, visitor),
        Int32 | Date32 | Time32(_) | Decimal32(..) => whole::<i32, V>(array, visitor),
        Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..) => {
            whole::<i64, V>(array, visitor)
        }
        Decimal128(..) => whole::<i128, V>(array, visitor),
        Decimal256(..) => whole::<i256, V>(array, visitor),
        UInt8 => whole::<u8, V>(array, visitor),
        UInt16 => whole::<u16, V>(array, visitor),
        UInt32 => whole::<u32, V>(array, visitor),
        UInt64 => whole::<u64, V>(array, visitor),
        Float16 => keyed(array, visitor, |value: Half| float_key(value.to_f64())),
        Float32 => keyed(array, visitor, |value: f32| float_key(value.into())),
        Float64 => keyed(array, visitor, float_key),
        _ => return None,
    })
}

/// The key of each row, or `None` unless those are numbers.
pub(super) fn numbers(array: &dyn Array) -> Option<Vec<i256>> {
    struct Widen;
    impl NumberVisitor for Widen {
        type Output = Vec<i256>;
        fn visit<N: Copy, K: Ordinal>(self, values: &[N], key: impl Fn(N) -> K + Copy) -> Vec<i256> {
            values.iter().map(|&value| key(value).widen()).collect()
        }
    }
    visit_numbers(array, Widen)
}

/// A column whose keys are bytes.
#[derive(Clone, Copy)]
pub(super) struct Strings<'a> {
    pub data: &'a [u8],
    ends: Ends<'a>,
}

#[derive(Clone, Copy)]
enum Ends<'a> {
    Short(&'a [i32]),
    Long(&'a [i64]),
    Every(usize),
}

impl<'a> Strings<'a> {
    pub fn of(array: &'a dyn Array) -> Option<Strings<'a>> {
        let (data, ends) = match array.data_type() {
            DataType::Utf8 => {
                (array.as_string::<i32>().value_data(), Ends::Short(array.as_string().offsets()))
            }
            DataType::Binary => {
                (array.as_binary::<i32>().value_data(), Ends::Short(array.as_binary().offsets()))
            }
            DataType::LargeUtf8 => {
                (array.as_string::<i64>().value_data(), Ends::Long(array.as_string().offsets()))
            }
            DataType::LargeBinary => {
                (array.as_binary::<i64>().value_data(), Ends::Long(array.as_binary().offsets()))
            }
            DataType::FixedSizeBinary(width) => {
                (array.as_fixed_size_binary().value_data(), Ends::Every(*width as usize))
            }
            _ => return None,
        };
        Some(Strings { data, ends })
    }

    /// Where the row lies in `data`.
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        match self.ends {
            Ends::Short(ends) => ends[row] as usize..ends[row + 1] as usize,
            Ends::Long(ends) => ends[row] as usize..ends[row + 1] as usize,
            Ends::Every(width) => row * width..(row + 1) * width,
        }
    }

    /// Folds the spans of `rows`, in a loop of its own for each kind of ends.
    #[inline(always)]
    pub fn fold_spans<T>(&self, rows: Range<usize>, start: T, fold: impl FnMut(T, Range<usize>) -> T) -> T {
        fn spans<E: ArrowNativeType>(ends: &[E], rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
            ends[rows.start..=rows.end].windows(2).map(|pair| pair[0].as_usize()..pair[1].as_usize())
        }
        match self.ends {
            Ends::Short(ends) => spans(ends, rows).fold(start, fold),
            Ends::Long(ends) => spans(ends, rows).fold(start, fold),
            Ends::Every(_) => rows.map(|row| self.span(row)).fold(start, fold),
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> &'a [u8] {
        &self.data[self.span(row)]
    }
}

/// A value for each row, if the array has one for each run.
pub(super) fn without_runs(array: &ArrayRef) -> Result<ArrayRef> {
    fn expand<R: RunEndIndexType>(runs: &RunArray<R>) -> Result<ArrayRef> {
        let (ends, mut positions) = (runs.run_ends(), Vec::with_capacity(runs.len()));
        for run in ends.get_start_physical_index()..ends.values().len() {
            let end = ends.values()[run].as_usize().saturating_sub(ends.offset()).min(runs.len());
            positions.resize(end, run as u64);
            if end == runs.len() {
                break;
            }
        }
        without_runs(&arrow_select::take::take(runs.values(), &UInt64Array::from(positions), None)?)
    }
    match array.data_type() {
        DataType::RunEndEncoded(ends, _) => match ends.data_type() {
            DataType::Int16 => expand(array.as_run::<Int16Type>()),
            DataType::Int32 => expand(array.as_run::<Int32Type>()),
            _ => expand(array.as_run::<Int64Type>()),
        },
        _ => Ok(array.clone()),
    }
}

/// With a dictionary's values in place of its keys, and without runs.
pub(super) fn spelled_out(array: &ArrayRef) -> Result<ArrayRef> {
    let array = without_runs(array)?;
    match array.as_any_dictionary_opt() {
        Some(coded) => spelled_out(&arrow_select::take::take(coded.values(), coded.keys(), None)?),
        None => Ok(array),
    }
}
