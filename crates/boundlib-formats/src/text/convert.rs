//! Cells to an Arrow array, by a plan.

use std::sync::Arc;

use arrow_array::types::{self as types, DecimalType};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};

use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use super::evidence::{Missing, boolean};
use super::excerpt;
use super::moment::{Moment, count_of, time_of_day};
use super::number::short_integer;
use super::plan::Plan;
use crate::arrays::Nulls;

/// A cell that its column's type cannot hold.
pub(crate) struct Misfit {
    /// Unknown where the whole array was refused.
    pub(crate) row: Option<usize>,
    pub(crate) cause: String,
}

/// Cells that lie in `text` are read faster. Given `misfits`, cells that don't fit are null and listed there.
pub(super) fn convert<'a>(
    cells: impl ExactSizeIterator<Item = Option<&'a [u8]>> + Clone,
    text: &[u8],
    plan: &Plan,
    missing: &Missing,
    misfits: Option<&mut Vec<Misfit>>,
) -> Result<ArrayRef, Misfit> {
    let column = Column { cells, plan, missing, misfits };
    let style = plan.style;
    let array = match plan.data_type {
        DataType::Boolean => column.booleans(),
        DataType::Int64 => column.primitive::<types::Int64Type>(
            #[inline(always)]
            |cell| short_integer(cell, text).or_else(|| style.integer(cell)),
        ),
        DataType::Int32 => column.primitive::<types::Int32Type>(|cell| style.integer(cell)?.try_into().ok()),
        DataType::Int16 => column.primitive::<types::Int16Type>(|cell| style.integer(cell)?.try_into().ok()),
        DataType::Int8 => column.primitive::<types::Int8Type>(|cell| style.integer(cell)?.try_into().ok()),
        DataType::UInt64 => column.primitive::<types::UInt64Type>(|cell| style.whole(cell)),
        DataType::UInt32 => {
            column.primitive::<types::UInt32Type>(|cell| style.integer(cell)?.try_into().ok())
        }
        DataType::UInt16 => {
            column.primitive::<types::UInt16Type>(|cell| style.integer(cell)?.try_into().ok())
        }
        DataType::UInt8 => column.primitive::<types::UInt8Type>(|cell| style.integer(cell)?.try_into().ok()),
        DataType::Float64 | DataType::Float16 => {
            column.primitive::<types::Float64Type>(|cell| style.float(cell))
        }
        DataType::Float32 => column.primitive::<types::Float32Type>(|cell| {
            style
                .float(cell)
                .filter(|&wide| (wide as f32).is_finite() || !wide.is_finite())
                .map(|wide| wide as f32)
        }),
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale) => column.decimal::<types::Decimal128Type>(precision, scale),
        DataType::Decimal256(precision, scale) => column.decimal::<types::Decimal256Type>(precision, scale),
        DataType::Date32 | DataType::Date64 => column.primitive::<types::Date32Type>(|cell| {
            moment(cell, plan)
                .filter(|moment| moment.nanoseconds_of_day.unwrap_or(0) == 0)
                .map(|moment| moment.days)
        }),
        DataType::Time32(unit) => {
            column.primitive::<types::Int32Type>(|cell| count_of(time(cell, plan)?, unit)?.try_into().ok())
        }
        DataType::Time64(unit) => {
            column.primitive::<types::Int64Type>(|cell| count_of(time(cell, plan)?, unit))
        }
        DataType::Timestamp(unit, _) => column.timestamps(unit),
        _ => column.strings(),
    }?;
    cast(&array, &plan.data_type)
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    if array.data_type() == to {
        return Ok(Arc::clone(array));
    }
    crate::arrays::cast(array, to).map_err(refused)
}

fn refused(error: arrow_schema::ArrowError) -> Misfit {
    Misfit { row: None, cause: error.to_string() }
}

struct Column<'a, I> {
    cells: I,
    plan: &'a Plan,
    missing: &'a Missing,
    misfits: Option<&'a mut Vec<Misfit>>,
}

impl<'a, I: ExactSizeIterator<Item = Option<&'a [u8]>> + Clone> Column<'_, I> {
    #[inline]
    fn values<T: Default + Clone>(
        mut self,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<(Vec<T>, Option<NullBuffer>), Misfit> {
        let mut values = vec![T::default(); self.cells.len()];
        let mut nulls = Nulls::new(values.len());
        // The usual words for "missing" never parse, but the user's may, as -999 does.
        let given = self.missing.given.is_some();
        for (row, (cell, value)) in self.cells.zip(&mut values).enumerate() {
            let cell = cell.unwrap_or_default();
            if !given && let Some(parsed) = parse(cell) {
                *value = parsed;
                continue;
            }
            let cell = cell.trim_ascii();
            if cell.is_empty() || self.missing.matches(cell) {
                nulls.set(row);
                continue;
            }
            let Some(parsed) = parse(cell) else {
                let misfit = Misfit {
                    row: Some(row),
                    cause: format!("{} cannot be read as {}", excerpt(cell), self.plan.data_type),
                };
                match &mut self.misfits {
                    Some(misfits) => misfits.push(misfit),
                    None => return Err(misfit),
                }
                nulls.set(row);
                continue;
            };
            *value = parsed;
        }
        Ok((values, nulls.finish()))
    }

    fn primitive<T: ArrowPrimitiveType>(
        self,
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Result<ArrayRef, Misfit> {
        let (values, nulls) = self.values(parse)?;
        Ok(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls)))
    }

    fn booleans(self) -> Result<ArrayRef, Misfit> {
        let declared = self.plan.style.declared;
        let (values, nulls) = self.values(|cell| {
            let word = || match cell.to_ascii_lowercase().as_slice() {
                b"1" | b"t" | b"y" | b"yes" => Some(true),
                b"0" | b"f" | b"n" | b"no" => Some(false),
                _ => None,
            };
            boolean(cell).or_else(|| word().filter(|_| declared))
        })?;
        Ok(Arc::new(BooleanArray::new(BooleanBuffer::from(values), nulls)))
    }

    fn decimal<T: DecimalType>(self, precision: u8, scale: i8) -> Result<ArrayRef, Misfit> {
        let style = self.plan.style;
        let (values, nulls) = self.values(|cell| {
            let plain = style.normalise(cell)?;
            let (mantissa, exponent) = plain.split_once('e').unwrap_or((&plain, "0"));
            let places =
                mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
            // Arrow would round the digits past the scale.
            (places as i64 - i64::from(exponent.parse::<i8>().ok()?) <= i64::from(scale)).then_some(())?;
            arrow_cast::parse::parse_decimal::<T>(&plain, precision, scale).ok()
        })?;
        let array = PrimitiveArray::<T>::new(values.into(), nulls).with_precision_and_scale(precision, scale);
        Ok(Arc::new(array.map_err(refused)?))
    }

    fn timestamps(self, unit: TimeUnit) -> Result<ArrayRef, Misfit> {
        let plan = self.plan;
        let counts = self.primitive::<types::Int64Type>(|cell| {
            moment(cell, plan).filter(|moment| moment.offset_seconds.is_some() == plan.zoned)?.count(unit)
        })?;
        // From here a cast to a zone moves local times and leaves instants alone.
        cast(&counts, &DataType::Timestamp(unit, plan.zoned.then(|| "UTC".into())))
    }

    fn strings(self) -> Result<ArrayRef, Misfit> {
        let mut bytes = Vec::with_capacity(self.cells.clone().flatten().map(<[u8]>::len).sum());
        let mut offsets = Vec::with_capacity(self.cells.len() + 1);
        let mut nulls = Nulls::new(self.cells.len());
        let given = self.missing.given.is_some();
        offsets.push(0);
        for (row, cell) in self.cells.enumerate() {
            let cell = cell.filter(|cell| !(given && self.missing.matches(cell)));
            bytes.extend_from_slice(cell.unwrap_or_default());
            // A chunk is far below 2 GiB.
            offsets.push(bytes.len() as i32);
            if cell.is_none() {
                nulls.set(row);
            }
        }
        let array = StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls.finish());
        Ok(Arc::new(array.map_err(refused)?))
    }
}

#[inline]
fn moment(cell: &[u8], plan: &Plan) -> Option<Moment> {
    let Some(pattern) = &plan.pattern else { return Moment::parse(cell, plan.order) };
    let text = std::str::from_utf8(cell).ok()?;
    let at = if plan.zoned {
        DateTime::parse_from_str(text, pattern).ok()?.naive_utc()
    } else {
        let midnight = |_| NaiveDate::parse_from_str(text, pattern).map(NaiveDateTime::from);
        NaiveDateTime::parse_from_str(text, pattern).or_else(midnight).ok()?
    };
    Some(Moment {
        days: types::Date32Type::from_naive_date(at.date()),
        nanoseconds_of_day: Some(since_midnight(at.time())),
        offset_seconds: plan.zoned.then_some(0),
    })
}

fn time(cell: &[u8], plan: &Plan) -> Option<i64> {
    let Some(pattern) = &plan.pattern else { return time_of_day(cell) };
    NaiveTime::parse_from_str(std::str::from_utf8(cell).ok()?, pattern).ok().map(since_midnight)
}

fn since_midnight(time: NaiveTime) -> i64 {
    i64::from(time.num_seconds_from_midnight()) * 1_000_000_000 + i64::from(time.nanosecond())
}
