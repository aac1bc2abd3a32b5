//! Values in a filter, and where each lies among the keys of a column.

use std::fmt;
use std::ops::Range;

use arrow_array::timezone::Tz;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::i256;
use arrow_cast::parse;
use arrow_schema::DataType;
use chrono::{DateTime, FixedOffset, NaiveDateTime, TimeZone, Utc};

use super::key::{self, Domain, Half, Key, NANOS_PER_SECOND, Strings, float_key};
use crate::error::{Error, Result};
use crate::types;

/// The most digits of a decimal. A number with more is beyond every key.
const DIGITS_MAX: usize = 76;

/// The digits of a nanosecond.
const FRACTION_DIGITS_MAX: usize = 9;

/// How much of a literal a message shows.
const SHOWN_CHARS: usize = 60;

/// A value in a filter. It takes the type of the column that it is compared with.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Literal {
    /// No comparison with it is true or false.
    Null,
    /// False is less than true.
    Boolean(bool),
    /// A whole number.
    Integer(i128),
    /// A number in digits, such as `504.77` or `-1e-3`.
    Decimal(String),
    /// For a decimal column it stands for the fewest digits that print it.
    Float(f64),
    /// Text. A column of another type reads it as a value of that type.
    Text(String),
    /// Bytes.
    Binary(Vec<u8>),
    /// A date or a timestamp with no zone, in nanoseconds from 1970. A zoned column reads it in its own zone.
    Local(i128),
    /// Nanoseconds from the start of 1970 in UTC.
    Instant(i128),
    /// Nanoseconds from midnight.
    Time(i128),
    /// Nanoseconds.
    Duration(i128),
}

/// Why a literal doesn't fit. The caller adds the column.
pub(super) type Misfit = String;

impl Literal {
    /// The values of an array.
    pub fn from_array(array: &ArrayRef) -> Result<Vec<Literal>> {
        let array = key::spelled_out(array)?;
        let array = arrow_cast::cast(&array, &types::declared(array.data_type()))?;
        let domain = match Domain::of(array.data_type()) {
            Some(domain) => domain,
            None if array.data_type() == &DataType::Null => return Ok(vec![Literal::Null; array.len()]),
            None => {
                return Err(Error::Schema(format!("a filter can't compare values of {}", array.data_type())));
            }
        };
        let (numbers, strings) = (key::numbers(&array).unwrap_or_default(), Strings::of(&array));
        let bytes = |row| strings.map_or(&[][..], |strings| strings.get(row));
        let literal = |row: usize| match &domain {
            _ if array.is_null(row) => Literal::Null,
            Domain::Text => Literal::Text(String::from_utf8_lossy(bytes(row)).into()),
            Domain::Binary => Literal::Binary(bytes(row).into()),
            Domain::Boolean => Literal::Boolean(numbers[row] != i256::ZERO),
            Domain::Exact { scale } => match numbers[row].to_i128() {
                Some(whole) if *scale == 0 => Literal::Integer(whole),
                _ => Literal::Decimal(format!("{}e{}", numbers[row], -i32::from(*scale))),
            },
            Domain::Float { .. } => Literal::Float(key::float_of(numbers[row].as_i128() as i64)),
            Domain::Moment { tick_nanos, zone: None } => Literal::Local(numbers[row].as_i128() * tick_nanos),
            Domain::Moment { tick_nanos, .. } => Literal::Instant(numbers[row].as_i128() * tick_nanos),
            Domain::Time { tick_nanos } => Literal::Time(numbers[row].as_i128() * tick_nanos),
            Domain::Duration { tick_nanos } => Literal::Duration(numbers[row].as_i128() * tick_nanos),
        };
        Ok((0..array.len()).map(literal).collect())
    }

    pub(super) fn moment(text: &str) -> Result<Literal, Misfit> {
        check_fraction(text)?;
        let in_zone = |offset_seconds| {
            let moment =
                parse::string_to_datetime(&FixedOffset::east_opt(offset_seconds)?, text.trim()).ok()?;
            Some(nanos_of(&moment))
        };
        // Text that names its own zone is the same instant wherever it is read.
        match (in_zone(0), in_zone(1)) {
            (Some(here), Some(there)) if here == there => Ok(Literal::Instant(here)),
            (Some(here), _) => Ok(Literal::Local(here)),
            _ => Err("it is not a date or timestamp such as '2026-01-31' or '2026-01-31 13:45:00'".into()),
        }
    }

    pub(super) fn time(text: &str) -> Result<Literal, Misfit> {
        check_fraction(text)?;
        let nanos = parse::string_to_time_nanoseconds(text.trim());
        Ok(Literal::Time(nanos.map_err(|_| "it is not a time such as '13:45:00'")?.into()))
    }

    pub(super) fn duration(text: &str) -> Result<Literal, Misfit> {
        check_fraction(text)?;
        // Arrow reads a bare number as months, which have no one length.
        let span = parse::parse_interval_month_day_nano(text).ok().filter(|span| span.months == 0);
        let span = span.ok_or("it is not a duration in weeks or less, such as '2 days 90 minutes'")?;
        Ok(Literal::Duration(
            i128::from(span.days) * 86_400 * NANOS_PER_SECOND + i128::from(span.nanoseconds),
        ))
    }

    /// The keys that equal it. Where none does, the empty range that lies where it would.
    pub(super) fn keys(&self, domain: &Domain) -> Result<Range<Key>, Misfit> {
        use Literal::*;
        Ok(match (self, domain) {
            (Boolean(value), Domain::Boolean) => only(Key::number(*value)),
            (Integer(whole @ 0..=1), Domain::Boolean) | (Integer(whole), Domain::Exact { scale: 0 }) => {
                only(Key::number(*whole))
            }
            (Integer(whole), Domain::Exact { .. } | Domain::Float { .. }) => {
                Decimal(whole.to_string()).keys(domain)?
            }
            (Float(value), Domain::Exact { .. }) if !value.is_finite() => beyond(*value < 0.0),
            // Past 2^53 the fewest digits that print a whole number are not that number.
            (Float(value), Domain::Exact { scale }) if value.fract() == 0.0 => {
                scaled(&format!("{value:.0}"), *scale)?
            }
            (Float(value), Domain::Exact { scale }) => scaled(&format!("{value:e}"), *scale)?,
            (Decimal(digits) | Text(digits), Domain::Exact { scale }) => scaled(digits.trim(), *scale)?,
            (Float(value), Domain::Float { width_bytes }) => nearest(*value, *width_bytes),
            (Decimal(digits) | Text(digits), Domain::Float { width_bytes }) => {
                match digits.trim().parse::<f64>().map_err(|_| not_a_number())? {
                    huge if huge.is_infinite() && digits.contains(|c: char| c.is_ascii_digit()) => {
                        past_finite(huge)
                    }
                    value => nearest(value, *width_bytes),
                }
            }
            (Text(text), Domain::Text | Domain::Binary) => only(Key::Bytes(text.as_bytes().into())),
            (Binary(bytes), Domain::Binary) => only(Key::Bytes(bytes.clone())),
            (Binary(bytes), Domain::Text) if str::from_utf8(bytes).is_ok() => only(Key::Bytes(bytes.clone())),
            (Text(text), Domain::Moment { .. }) => Literal::moment(text)?.keys(domain)?,
            (Text(text), Domain::Time { .. }) => Literal::time(text)?.keys(domain)?,
            (Text(text), Domain::Duration { .. }) => Literal::duration(text)?.keys(domain)?,
            (Local(nanos), Domain::Moment { tick_nanos, zone: Some(zone) }) => {
                ticks(in_zone(*nanos, zone)?, *tick_nanos)
            }
            (Instant(_), Domain::Moment { zone: None, .. }) => {
                return Err("it has a time zone, and the column has none. Leave the zone out".into());
            }
            (Local(nanos) | Instant(nanos), Domain::Moment { tick_nanos, .. })
            | (Time(nanos), Domain::Time { tick_nanos })
            | (Duration(nanos), Domain::Duration { tick_nanos }) => ticks(*nanos, *tick_nanos),
            _ => {
                let example = match domain {
                    Domain::Boolean => "true",
                    Domain::Exact { .. } | Domain::Float { .. } => "12.5",
                    Domain::Moment { .. } => "date '2026-01-31'",
                    Domain::Time { .. } => "time '13:45:00'",
                    Domain::Duration { .. } => "interval '90 minutes'",
                    Domain::Text => "'text'",
                    Domain::Binary => "x'00ff'",
                };
                return Err(format!("they are different kinds of value. Give one such as {example}"));
            }
        })
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start =
            |text: &str| text.chars().take(SHOWN_CHARS).flat_map(char::escape_debug).collect::<String>();
        match self {
            Literal::Null => f.write_str("null"),
            Literal::Boolean(value) => write!(f, "{value}"),
            Literal::Integer(whole) => write!(f, "{whole}"),
            Literal::Decimal(digits) => f.write_str(&start(digits)),
            Literal::Float(value) => write!(f, "{value:?}"),
            Literal::Text(text) => write!(f, "'{}'", start(text)),
            Literal::Binary(bytes) => write!(f, "{} bytes", bytes.len()),
            Literal::Local(nanos) | Literal::Instant(nanos) => {
                let zone = if let Literal::Instant(_) = self { "Z" } else { "" };
                match clock_of(*nanos) {
                    Some(clock) => write!(f, "timestamp '{clock}{zone}'"),
                    None => f.write_str("a timestamp"),
                }
            }
            Literal::Time(nanos) => write!(f, "time '{}'", clock_of(*nanos).unwrap_or_default().time()),
            Literal::Duration(nanos) => write!(f, "interval '{nanos} nanoseconds'"),
        }
    }
}

/// The bytes that pairs of hexadecimal digits spell.
pub(super) fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else { return None };
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

fn only(key: Key) -> Range<Key> {
    let next = key.next();
    key..next
}

fn just_below(key: Key) -> Range<Key> {
    key.clone()..key
}

fn beyond(is_negative: bool) -> Range<Key> {
    just_below(Key::Number(if is_negative { i256::MIN } else { i256::MAX }))
}

fn not_a_number() -> Misfit {
    "it is not a number".into()
}

fn ticks(nanos: i128, tick_nanos: i128) -> Range<Key> {
    let below = Key::number(nanos.div_euclid(tick_nanos));
    if nanos % tick_nanos == 0 { only(below) } else { just_below(below.next()) }
}

/// Where a number in digits lies among the multiples of 10 to the minus `scale`.
fn scaled(text: &str, scale: i8) -> Result<Range<Key>, Misfit> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (is_negative, unsigned) =
        (mantissa.starts_with('-'), mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (digits, exponent) =
        ([whole, fraction].concat(), exponent.parse::<i32>().map_err(|_| not_a_number())?);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(not_a_number());
    }
    let digits = digits.trim_start_matches('0');
    if digits.is_empty() {
        return Ok(only(Key::number(0)));
    }
    let shift = i64::from(exponent) + i64::from(scale) - fraction.len() as i64;
    let length = (digits.len() as i64 + shift).max(0) as usize;
    if length > DIGITS_MAX {
        return Ok(beyond(is_negative));
    }
    let (kept, dropped) = digits.split_at(length.min(digits.len()));
    let magnitude = i256::from_string(&format!("0{kept:0<length$}")).ok_or_else(not_a_number)?;
    let truncated = Key::Number(if is_negative { magnitude.wrapping_neg() } else { magnitude });
    Ok(match dropped.bytes().all(|digit| digit == b'0') {
        true => only(truncated),
        false if is_negative => just_below(truncated),
        false => just_below(truncated.next()),
    })
}

/// The float of this width that a value would be stored as.
fn nearest(value: f64, width_bytes: usize) -> Range<Key> {
    let stored = match width_bytes {
        2 => Half::from_f64(value).to_f64(),
        4 => f64::from(value as f32),
        _ => value,
    };
    if stored.is_infinite() && value.is_finite() {
        past_finite(stored)
    } else {
        only(Key::number(float_key(stored)))
    }
}

/// A number too large for its column's type lies between the finite values and this infinity.
fn past_finite(infinity: f64) -> Range<Key> {
    just_below(Key::number(float_key(infinity) + i64::from(infinity < 0.0)))
}

/// Arrow's parsers drop digits past the nanosecond.
fn check_fraction(text: &str) -> Result<(), Misfit> {
    let fraction = text.split_once('.').map_or("", |parts| parts.1);
    match fraction.bytes().take_while(u8::is_ascii_digit).skip(FRACTION_DIGITS_MAX).all(|digit| digit == b'0')
    {
        true => Ok(()),
        false => Err("it is finer than a nanosecond".into()),
    }
}

fn nanos_of(moment: &DateTime<impl TimeZone>) -> i128 {
    i128::from(moment.timestamp()) * NANOS_PER_SECOND + i128::from(moment.timestamp_subsec_nanos())
}

fn clock_of(nanos: i128) -> Option<NaiveDateTime> {
    let seconds = nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?;
    Some(DateTime::<Utc>::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32)?.naive_utc())
}

/// The instant at which the clocks of `zone` show this.
fn in_zone(nanos: i128, zone: &str) -> Result<i128, Misfit> {
    let way_out = "Add an offset, as in '2026-10-25 02:30:00+02:00'";
    let clocks: Tz = zone.parse().map_err(|_| format!("the zone {zone:?} is unknown. {way_out}"))?;
    let instant = clock_of(nanos).and_then(|clock| clocks.from_local_datetime(&clock).single());
    Ok(nanos_of(&instant.ok_or_else(|| format!("the clocks of {zone} skip or repeat that time. {way_out}"))?))
}
