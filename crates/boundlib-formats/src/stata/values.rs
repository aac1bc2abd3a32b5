//! Stata's numbers. The 27 largest of each type are `.` and the special missing values `.a` to `.z`.

use arrow_schema::{DataType, TimeUnit};

use super::Spelling;
use super::header::{Storage, Variable};

const MISSING_VALUES: i64 = 27;
/// From 1960, where Stata counts from, to 1970.
const EPOCH_DAYS: f64 = 3653.0;
const DAY_MILLISECONDS: f64 = 86_400_000.0;
/// The years 1 to 9999, in days since 1970.
const DAYS: std::ops::Range<f64> = -719_162.0..2_932_897.0;

#[derive(Clone, Copy)]
pub(super) enum Number {
    Value(f64),
    Missing(Option<char>),
}

fn missing(rank: u64) -> Number {
    Number::Missing((1..MISSING_VALUES as u64).contains(&rank).then(|| char::from(b'a' + rank as u8 - 1)))
}

pub(super) fn integer(bits: u64, size_bytes: usize) -> Number {
    let unused_bits = 64 - 8 * size_bytes;
    let (value, first_missing) =
        ((bits << unused_bits) as i64 >> unused_bits, (i64::MAX >> unused_bits) - (MISSING_VALUES - 1));
    if value < first_missing { Number::Value(value as f64) } else { missing((value - first_missing) as u64) }
}

/// `None` for text.
pub(super) fn number(spelling: Spelling, storage: Storage, cell: &[u8]) -> Option<Number> {
    // Each with the bits of `.`, and the power of two by which the others follow it.
    let (value, first_missing, step) = match storage {
        Storage::Integer(size_bytes) => return Some(integer(spelling.number(cell), size_bytes)),
        Storage::Float => (f32::from_bits(spelling.number(cell) as u32).into(), 0x7F00_0000, 11),
        Storage::Double => (f64::from_bits(spelling.number(cell)), 0x7FE0 << 48, 40),
        Storage::Text(_) | Storage::LongText => return None,
    };
    let rank = spelling.number(cell).checked_sub(first_missing).filter(|_| f64::is_sign_positive(value));
    Some(rank.map_or(Number::Value(value), |rank| missing(rank >> step)))
}

/// What a variable's format says that its numbers count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Number,
    Date,
    Timestamp,
}

impl Meaning {
    /// Weeks, months, quarters and the clock with leap seconds stay numbers.
    pub fn of(variable: &Variable) -> Meaning {
        match variable.format.trim_start_matches(['%', '-']).as_bytes() {
            [b't', b'd', ..] | [b'd', ..] => Meaning::Date,
            [b't', b'c', ..] => Meaning::Timestamp,
            _ => Meaning::Number,
        }
    }

    /// The value as Arrow counts it, if that loses nothing.
    pub fn convert(self, value: f64) -> Option<f64> {
        let per_day = match self {
            Meaning::Number => return Some(value),
            Meaning::Date => 1.0,
            Meaning::Timestamp => DAY_MILLISECONDS,
        };
        Some(value - EPOCH_DAYS * per_day)
            .filter(|count| count.fract() == 0.0 && DAYS.contains(&(count / per_day)))
    }

    pub fn data_type(self, storage: Storage) -> DataType {
        match (self, storage) {
            (_, Storage::Text(_) | Storage::LongText) => DataType::Utf8,
            (Meaning::Date, _) => DataType::Date32,
            (Meaning::Timestamp, _) => DataType::Timestamp(TimeUnit::Millisecond, None),
            (_, Storage::Integer(1)) => DataType::Int8,
            (_, Storage::Integer(2)) => DataType::Int16,
            (_, Storage::Integer(_)) => DataType::Int32,
            (_, Storage::Float) => DataType::Float32,
            (_, Storage::Double) => DataType::Float64,
        }
    }
}
