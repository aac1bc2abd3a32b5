//! Arrow values as SAS's two types, a double or text, with nothing rounded or cut.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, TimeUnit};

use crate::sas::calendar::{DAY_MICROS, from_unix_days, from_unix_micros, micros_to_days, to_seconds};
use crate::sas::display_format::Meaning;

/// Why a value cannot be written, with its index in its array.
pub(super) type Refusal = (usize, &'static str);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SasType {
    Text,
    Numeric(Meaning),
}

impl SasType {
    pub fn of(data_type: &DataType) -> Option<SasType> {
        Some(SasType::Numeric(match data_type {
            DataType::Dictionary(_, values) => return SasType::of(values),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => return Some(SasType::Text),
            DataType::Date32 | DataType::Date64 => Meaning::Date,
            DataType::Timestamp(..) => Meaning::Timestamp,
            DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) => Meaning::Time,
            DataType::Null | DataType::Boolean => Meaning::Number,
            other if other.is_numeric() => Meaning::Number,
            _ => return None,
        }))
    }
}

pub(super) fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, Refusal> {
    crate::arrays::cast(array, to).map_err(|_| (0, "it or a later value of its batch is too large"))
}

/// The doubles that SAS stores for the values, when they count `meaning`. Nulls are NaN.
pub(super) fn doubles(array: &dyn Array, meaning: Meaning) -> Result<Vec<f64>, Refusal> {
    const INEXACT: &str = "it has more digits than a SAS number holds. Round it, or make the column text";
    const NO_DATE: &str = "SAS's calendar has no such day";
    const TOO_FINE: &str =
        "a SAS number cannot hold so fine a time. Round it to microseconds or, after 2200, milliseconds";
    let counts = |convert: &dyn Fn(i64) -> Result<f64, &'static str>| {
        let counts = match array.data_type() {
            DataType::Date32 | DataType::Time32(_) => {
                cast(&cast(array, &DataType::Int32)?, &DataType::Int64)?
            }
            _ => cast(array, &DataType::Int64)?,
        };
        each(counts.as_primitive::<Int64Type>().iter(), convert)
    };
    let micros = |count: i64, unit: &TimeUnit| match unit {
        TimeUnit::Second => count.checked_mul(1_000_000).ok_or(NO_DATE),
        TimeUnit::Millisecond => count.checked_mul(1000).ok_or(NO_DATE),
        TimeUnit::Microsecond => Ok(count),
        TimeUnit::Nanosecond => (count % 1000 == 0).then_some(count / 1000).ok_or(TOO_FINE),
    };
    let date = |days: i64| from_unix_days(days).map(|days| days as f64).ok_or(NO_DATE);
    let exact = |scale: i8| {
        let decimals = cast(array, &DataType::Decimal128(38, scale))?;
        each(decimals.as_primitive::<Decimal128Type>().iter(), &|digits| {
            decimal(digits, scale.into()).ok_or(INEXACT)
        })
    };
    match array.data_type() {
        DataType::Dictionary(_, values) => doubles(&cast(array, values)?, meaning),
        DataType::Date32 => counts(&date),
        DataType::Date64 => counts(&|millis| date(millis.div_euclid(DAY_MICROS / 1000))),
        DataType::Timestamp(unit, _) if meaning == Meaning::Date => {
            counts(&|count| Ok(micros_to_days(from_unix_micros(micros(count, unit)?).ok_or(NO_DATE)?)))
        }
        DataType::Timestamp(unit, _) => counts(&|count| {
            to_seconds(from_unix_micros(micros(count, unit)?).ok_or(NO_DATE)?).ok_or(TOO_FINE)
        }),
        DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
            counts(&|count| to_seconds(micros(count, unit)?).ok_or(TOO_FINE))
        }
        &(DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale)) => exact(scale),
        DataType::Int64 | DataType::UInt64 => exact(0),
        _ => each(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().iter(), &Ok),
    }
}

fn each<T>(
    values: impl Iterator<Item = Option<T>>,
    convert: &dyn Fn(T) -> Result<f64, &'static str>,
) -> Result<Vec<f64>, Refusal> {
    values
        .enumerate()
        .map(|(index, value)| value.map_or(Ok(f64::NAN), convert).map_err(|why| (index, why)))
        .collect()
}

/// The double nearest to `digits` over 10^`scale`, if printing it gives the same digits.
fn decimal(digits: i128, scale: i32) -> Option<f64> {
    // Both operands are exact, so the quotient is the nearest double; and 15 digits always survive.
    if digits.unsigned_abs() < 10u128.pow(15) && (0..=18).contains(&scale) {
        return Some(digits as i64 as f64 / 10i64.pow(scale as u32) as f64);
    }
    let value: f64 = format!("{digits}e{}", -scale).parse().ok()?;
    if scale == 0 {
        return (value as i128 == digits).then_some(value);
    }
    let significant =
        |text: &str| text.split('e').next().unwrap_or(text).replace('.', "").trim_end_matches('0').to_owned();
    (significant(&format!("{value:e}")) == significant(&digits.to_string())).then_some(value)
}
