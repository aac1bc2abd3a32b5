//! What a column's cells allow its type to be. Evidence from parts of a file merges in any grouping.

use arrow_schema::TimeUnit;

use super::excerpt;
use super::moment::{self, Moment, Order};
use super::number::{self, Mark, Style};

/// A set of ways to read a cell.
pub(super) type Readings = u16;

pub(super) const BOOLEAN: Readings = 1;
pub(super) const INTEGER_POINT: Readings = 1 << 1;
pub(super) const INTEGER_COMMA: Readings = 1 << 2;
pub(super) const FLOAT_POINT: Readings = 1 << 3;
pub(super) const FLOAT_COMMA: Readings = 1 << 4;
pub(super) const TIME_MICROSECONDS: Readings = 1 << 5;
pub(super) const TIME_NANOSECONDS: Readings = 1 << 6;
// A date needs one of the three orders; a timestamp also a unit, and to be local or zoned.
pub(super) const ANY_ORDER: Readings = 1 << 7;
pub(super) const DAY_FIRST: Readings = 1 << 8;
pub(super) const MONTH_FIRST: Readings = 1 << 9;
pub(super) const DATE: Readings = 1 << 10;
pub(super) const MICROSECONDS: Readings = 1 << 11;
pub(super) const NANOSECONDS: Readings = 1 << 12;
pub(super) const LOCAL: Readings = 1 << 13;
pub(super) const ZONED: Readings = 1 << 14;
/// Means the same with either decimal mark.
pub(super) const ANY_MARK: Readings = 1 << 15;
pub(super) const NUMBER: Readings = INTEGER_POINT | INTEGER_COMMA | FLOAT_POINT | FLOAT_COMMA | ANY_MARK;

/// Once a column can only be text, this many cells are enough to word a note.
const CELLS_FOR_A_NOTE: u64 = 200;

/// The cells that mean "missing" in a column of numbers, dates or booleans.
#[derive(Clone, Debug, Default)]
pub(super) struct Missing {
    /// The user's own, which hold in text columns too.
    pub(super) given: Option<Vec<String>>,
}

impl Missing {
    pub(super) fn matches(&self, cell: &[u8]) -> bool {
        match &self.given {
            Some(given) => given.iter().any(|word| word.as_bytes() == cell),
            None => matches!(
                cell,
                b"NA"
                    | b"N/A"
                    | b"n/a"
                    | b"#N/A"
                    | b"<NA>"
                    | b"NULL"
                    | b"null"
                    | b"None"
                    | b"NaT"
                    | b"\\N"
                    | b"."
            ),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Evidence {
    /// The readings that every cell allows.
    pub(super) readings: Readings,
    /// Cells that are not missing.
    pub(super) filled: u64,
    /// Cells that are, or look like, something other than text.
    pub(super) typed: u64,
    pub(super) first: Option<String>,
    /// The first cell that can only be text.
    pub(super) odd: Option<String>,
}

impl Default for Evidence {
    fn default() -> Self {
        Self { readings: Readings::MAX, filled: 0, typed: 0, first: None, odd: None }
    }
}

impl Evidence {
    pub(super) fn of<'a>(cells: impl Iterator<Item = Option<&'a [u8]>>, missing: &Missing) -> Self {
        let mut evidence = Self::default();
        for cell in
            cells.flatten().map(<[u8]>::trim_ascii).filter(|cell| !cell.is_empty() && !missing.matches(cell))
        {
            let readings = readings_of(cell);
            if evidence.filled == 0 {
                evidence.first = Some(excerpt(cell));
            }
            // Nobody needs telling that `00123` is text.
            if readings == 0 && evidence.odd.is_none() && !cell.iter().all(u8::is_ascii_digit) {
                evidence.odd = Some(excerpt(cell));
            }
            evidence.readings &= readings;
            evidence.filled += 1;
            evidence.typed +=
                u64::from(readings != 0 || number::is_decorated(cell) || moment::has_short_year(cell));
            if evidence.readings == 0 && evidence.filled >= CELLS_FOR_A_NOTE {
                break;
            }
        }
        evidence
    }

    /// Adds the evidence of later cells.
    pub(super) fn merge(&mut self, later: Self) {
        self.readings &= later.readings;
        self.filled += later.filled;
        self.typed += later.typed;
        self.first = self.first.take().or(later.first);
        self.odd = self.odd.take().or(later.odd);
    }

    pub(super) fn allows(&self, readings: Readings) -> bool {
        self.filled > 0 && self.readings & readings == readings
    }
}

pub(super) fn boolean(cell: &[u8]) -> Option<bool> {
    cell.eq_ignore_ascii_case(b"true")
        .then_some(true)
        .or(cell.eq_ignore_ascii_case(b"false").then_some(false))
}

fn when(condition: bool, readings: Readings) -> Readings {
    if condition { readings } else { 0 }
}

pub(super) fn readings_of(cell: &[u8]) -> Readings {
    if cell.len() < 16 && number::plain_integer(cell).is_some() {
        return NUMBER;
    }
    // A shortcut for most floats: with other than three digits after it, a point cannot group thousands.
    if let Some(point) = memchr::memchr(b'.', cell)
        && cell.len() - point != 4
        && cell[point + 1..].iter().all(u8::is_ascii_digit)
        && (Style { mark: Mark::Point, declared: false }).float(cell).is_some()
    {
        return FLOAT_POINT;
    }
    match moment_readings(cell) {
        0 if boolean(cell).is_some() => BOOLEAN,
        0 => match moment::time_of_day(cell) {
            // `12:30` may be a duration or a score.
            Some(time) if cell.len() > 5 => TIME_NANOSECONDS | when(time % 1000 == 0, TIME_MICROSECONDS),
            _ => number_readings(cell),
        },
        readings => readings,
    }
}

fn number_readings(cell: &[u8]) -> Readings {
    let [point, comma] = [Mark::Point, Mark::Comma].map(|mark| {
        let style = Style { mark, declared: false };
        (style.integer(cell), style.float(cell).map(f64::to_bits))
    });
    when(point.0.is_some(), INTEGER_POINT)
        | when(comma.0.is_some(), INTEGER_COMMA)
        | when(point.1.is_some(), FLOAT_POINT)
        | when(comma.1.is_some(), FLOAT_COMMA)
        | when(point == comma && point != (None, None), ANY_MARK)
}

fn moment_readings(cell: &[u8]) -> Readings {
    let readings_of_moment = |moment: Moment| {
        when(moment.nanoseconds_of_day.is_none(), DATE)
            | when(moment.count(TimeUnit::Microsecond).is_some(), MICROSECONDS)
            | when(moment.count(TimeUnit::Nanosecond).is_some(), NANOSECONDS)
            | if moment.offset_seconds.is_some() { ZONED } else { LOCAL }
    };
    let read =
        |order, reading| Moment::parse(cell, order).map_or(0, |moment| readings_of_moment(moment) | reading);
    match read(Order::Unknown, ANY_ORDER | DAY_FIRST) {
        0 => read(Order::DayFirst, DAY_FIRST) | read(Order::MonthFirst, MONTH_FIRST),
        readings if cell.get(4) == Some(&b'-') => readings | MONTH_FIRST,
        readings => readings | read(Order::MonthFirst, MONTH_FIRST),
    }
}
