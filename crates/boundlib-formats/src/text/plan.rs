//! From evidence and the user's options to a type for each column.

use arrow_schema::{DataType, TimeUnit};

use super::evidence::{self as allows, Evidence};
use super::moment::Order;
use super::number::{Mark, Style};
use crate::{Error, ImportOptions, Result};

/// How to read one column.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Plan {
    pub(super) data_type: DataType,
    pub(super) style: Style,
    pub(super) order: Order,
    /// The cells carry an offset from UTC.
    pub(super) zoned: bool,
    /// The user's `strftime` pattern for a date or time.
    pub(super) pattern: Option<String>,
    /// Text for want of evidence: later cells may yet give it a type.
    pub(super) undecided: bool,
}

/// What holds for all the columns of a file.
pub(super) struct Planner<'a> {
    options: &'a ImportOptions,
    /// The decimal mark of a column that does not show its own.
    mark: Mark,
    /// Whether `1.234` is a fraction unless something says otherwise.
    points_usual: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(options: &'a ImportOptions, columns: &[Evidence], points_usual: bool) -> Result<Self> {
        let shown = |mark| columns.iter().any(|evidence| own_mark(evidence) == mark);
        let mark = match (options.decimal, shown(Mark::Point), shown(Mark::Comma)) {
            (Some('.'), ..) | (None, true, false) => Mark::Point,
            (Some(','), ..) | (None, false, true) => Mark::Comma,
            (None, ..) => Mark::Unknown,
            (Some(other), ..) => {
                return Err(Error::Invalid(format!("{other:?} is not a decimal mark. Give '.' or ','.")));
            }
        };
        Ok(Self { options, mark, points_usual })
    }

    /// Refuses a type given for a column that the file lacks.
    pub(super) fn check_names(&self, names: &[String]) -> Result<()> {
        match self.options.types.keys().find(|name| !names.contains(name)) {
            None => Ok(()),
            Some(name) => Err(Error::Invalid(format!(
                "--type names the column {name:?}, which the file lacks. Its columns begin {:?}.",
                &names[..names.len().min(20)]
            ))),
        }
    }

    /// The type that the user gave for a top-level column, or that it has in the table being appended to.
    pub(super) fn declared(&self, name: &str, evidence: &Evidence) -> Result<Option<Plan>> {
        let existing = self.options.like.as_ref().and_then(|schema| schema.field_with_name(name).ok());
        let (data_type, pattern) = match (self.options.types.get(name), existing) {
            (Some(text), _) => parse_type(text).ok_or_else(|| {
                Error::Invalid(format!(
                    "unknown type {text:?} for the column {name:?}. Types are string, category, bool, int8 to \
                     int64, uint8 to uint64, float32, float64, decimal(12,2), date, time, timestamp, \
                     timestamp[ms,UTC], and date, time or timestamp with a pattern, as in date:%d/%m/%y."
                ))
            })?,
            (None, Some(field)) if is_readable(field.data_type()) => (field.data_type().clone(), None),
            _ => return Ok(None),
        };
        let text = self.text(evidence);
        let zoned =
            pattern.as_ref().map_or(text.zoned, |pattern| pattern.contains("%z") || pattern.contains("%:z"));
        let data_type = match data_type {
            DataType::Timestamp(unit, None) if zoned => DataType::Timestamp(unit, Some("UTC".into())),
            other => other,
        };
        Ok(Some(Plan { data_type, pattern, zoned, style: Style { declared: true, ..text.style }, ..text }))
    }

    /// The narrowest type that holds every cell, and what to tell the user about it.
    pub(super) fn infer(&self, name: &str, evidence: &Evidence) -> (Plan, Option<String>) {
        let text = self.text(evidence);
        let example = evidence.first.as_deref().unwrap_or_default();
        let undecided = |note| (Plan { undecided: true, ..text.clone() }, note);
        let (integer, float) = match text.style.mark {
            Mark::Comma => (allows::INTEGER_COMMA, allows::FLOAT_COMMA),
            _ => (allows::INTEGER_POINT, allows::FLOAT_POINT),
        };
        let in_order = evidence.allows(match text.order {
            Order::DayFirst => allows::DAY_FIRST,
            Order::MonthFirst => allows::MONTH_FIRST,
            Order::Unknown => allows::ANY_ORDER,
        });
        let is_timestamp =
            |unit| in_order && evidence.allows(unit) && (text.zoned || evidence.allows(allows::LOCAL));
        let timestamp = |unit| DataType::Timestamp(unit, text.zoned.then(|| "UTC".into()));
        let data_type = match () {
            () if evidence.filled == 0 => return undecided(None),
            () if text.style.mark == Mark::Unknown
                && evidence.allows(float)
                && !evidence.allows(allows::ANY_MARK) =>
            {
                return undecided(Some(format!(
                    "the column {name:?} stays text: its numbers, such as {example}, could have a decimal point \
                     or a decimal comma; --decimal says which"
                )));
            }
            () if !in_order && self.options.day_first.is_none() && evidence.allows(allows::DAY_FIRST) => {
                return undecided(Some(format!(
                    "the column {name:?} stays text: its dates, such as {example}, are ambiguous; --day-first or \
                     --month-first says which they are"
                )));
            }
            () if evidence.allows(allows::BOOLEAN) => DataType::Boolean,
            () if evidence.allows(integer) => DataType::Int64,
            () if evidence.allows(float) => DataType::Float64,
            () if in_order && evidence.allows(allows::DATE) => DataType::Date32,
            () if is_timestamp(allows::MICROSECONDS) => timestamp(TimeUnit::Microsecond),
            () if is_timestamp(allows::NANOSECONDS) => timestamp(TimeUnit::Nanosecond),
            () if evidence.allows(allows::TIME_MICROSECONDS) => DataType::Time64(TimeUnit::Microsecond),
            () if evidence.allows(allows::TIME_NANOSECONDS) => DataType::Time64(TimeUnit::Nanosecond),
            () => return (text, text_note(name, evidence)),
        };
        (Plan { data_type, ..text }, None)
    }

    fn text(&self, evidence: &Evidence) -> Plan {
        let mark = match (own_mark(evidence), self.mark) {
            _ if self.options.decimal.is_some() => self.mark,
            (Mark::Unknown, Mark::Unknown)
                if self.points_usual
                    && evidence.allows(allows::INTEGER_COMMA)
                    && !evidence.allows(allows::ANY_MARK) =>
            {
                Mark::Point
            }
            (Mark::Unknown, mark) | (mark, _) => mark,
        };
        let order = match (
            self.options.day_first,
            evidence.allows(allows::DAY_FIRST),
            evidence.allows(allows::MONTH_FIRST),
        ) {
            (Some(true), ..) => Order::DayFirst,
            (Some(false), ..) => Order::MonthFirst,
            _ if evidence.allows(allows::ANY_ORDER) => Order::Unknown,
            (None, true, false) => Order::DayFirst,
            (None, false, true) => Order::MonthFirst,
            (None, ..) => Order::Unknown,
        };
        Plan {
            style: Style { mark, declared: false },
            order,
            zoned: evidence.allows(allows::ZONED),
            ..Plan::of(DataType::Utf8)
        }
    }
}

impl Plan {
    pub(super) fn of(data_type: DataType) -> Self {
        let style = Style { mark: Mark::Point, declared: false };
        Self { data_type, style, order: Order::Unknown, zoned: false, pattern: None, undecided: false }
    }
}

/// The mark that a column's own cells prove.
fn own_mark(evidence: &Evidence) -> Mark {
    match (evidence.allows(allows::FLOAT_POINT), evidence.allows(allows::FLOAT_COMMA)) {
        (true, false) => Mark::Point,
        (false, true) => Mark::Comma,
        _ => Mark::Unknown,
    }
}

/// Says why a column that is mostly numbers or dates is text.
fn text_note(name: &str, evidence: &Evidence) -> Option<String> {
    let cause = match &evidence.odd {
        Some(odd) if 2 * evidence.typed >= evidence.filled => format!("because of the cell {odd}"),
        None if evidence.typed == evidence.filled => "because its cells are not all written alike".into(),
        _ => return None,
    };
    Some(format!(
        "the column {name:?} stays text {cause}; --type gives it a type, and --null names missing values"
    ))
}

fn is_readable(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => values.is_string(),
        DataType::Boolean | DataType::Date32 | DataType::Date64 => true,
        DataType::Time32(_) | DataType::Time64(_) | DataType::Timestamp(..) => true,
        other => other.is_string() || other.is_numeric(),
    }
}

fn parse_type(text: &str) -> Option<(DataType, Option<String>)> {
    let (name, pattern) = match text.split_once(':') {
        Some((name, pattern)) if pattern.contains('%') => (name.trim(), Some(pattern.to_owned())),
        _ => (text.trim(), None),
    };
    let (word, arguments) = name.split_once(['(', '[']).unwrap_or((name, ""));
    let arguments: Vec<&str> = arguments.trim_end_matches([')', ']']).split(',').map(str::trim).collect();
    let unit = |name: &str| match name {
        "s" => Some(TimeUnit::Second),
        "ms" => Some(TimeUnit::Millisecond),
        "us" | "" => Some(TimeUnit::Microsecond),
        "ns" => Some(TimeUnit::Nanosecond),
        _ => None,
    };
    let data_type = match (word.to_ascii_lowercase().as_str(), arguments.as_slice()) {
        ("string" | "text" | "str" | "utf8", [""]) => DataType::Utf8,
        ("large_string", [""]) => DataType::LargeUtf8,
        ("category", [""]) => DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)),
        ("bool" | "boolean", [""]) => DataType::Boolean,
        ("int8", [""]) => DataType::Int8,
        ("int16", [""]) => DataType::Int16,
        ("int32", [""]) => DataType::Int32,
        ("int64" | "int" | "integer", [""]) => DataType::Int64,
        ("uint8", [""]) => DataType::UInt8,
        ("uint16", [""]) => DataType::UInt16,
        ("uint32", [""]) => DataType::UInt32,
        ("uint64", [""]) => DataType::UInt64,
        ("float32", [""]) => DataType::Float32,
        ("float64" | "float" | "double", [""]) => DataType::Float64,
        ("decimal" | "decimal128" | "decimal256", [precision, scale]) => {
            match (precision.parse::<u8>().ok()?, scale.parse::<i8>().ok()?) {
                (precision, scale) if !(0..=precision).contains(&u8::try_from(scale).ok()?) => return None,
                (precision @ 1..=38, scale) => DataType::Decimal128(precision, scale),
                (precision @ 39..=76, scale) => DataType::Decimal256(precision, scale),
                _ => return None,
            }
        }
        ("date" | "date32", ["" | "day"]) => DataType::Date32,
        ("time" | "time32" | "time64", [name]) => match unit(name)? {
            unit @ (TimeUnit::Second | TimeUnit::Millisecond) => DataType::Time32(unit),
            unit => DataType::Time64(unit),
        },
        ("timestamp" | "datetime", [name]) => DataType::Timestamp(unit(name)?, None),
        ("timestamp" | "datetime", [name, zone]) => {
            let zone = zone.trim_start_matches("tz=");
            zone.parse::<arrow_array::timezone::Tz>().ok()?;
            DataType::Timestamp(unit(name)?, Some(zone.into()))
        }
        _ => return None,
    };
    (pattern.is_none() || data_type.is_temporal()).then_some((data_type, pattern))
}
