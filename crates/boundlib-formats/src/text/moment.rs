//! Dates and times as people write them.

use arrow_schema::TimeUnit;
use chrono::{Datelike, NaiveDate};

/// Which comes first in `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    DayFirst,
    MonthFirst,
    /// Only dates that say so themselves are read: year first, a month's name, or dots.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) days: i32,
    pub(super) nanoseconds_of_day: Option<i64>,
    pub(super) offset_seconds: Option<i64>,
}

const BILLION: i64 = 1_000_000_000;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

impl Moment {
    pub(super) fn parse(cell: &[u8], order: Order) -> Option<Self> {
        let mut rest = Cursor(cell);
        let days = rest.date(order)?.num_days_from_ce() - 719_163;
        if rest.0.is_empty() {
            return Some(Self { days, nanoseconds_of_day: None, offset_seconds: None });
        }
        // SAS joins the two with a colon.
        rest.one_of(b"T :")?;
        let nanoseconds_of_day = Some(rest.time()?);
        let offset_seconds = if rest.0.is_empty() { None } else { Some(rest.offset()?) };
        rest.0.is_empty().then_some(Self { days, nanoseconds_of_day, offset_seconds })
    }

    /// The count of `unit` since 1970 UTC, if that is exact and in range.
    #[inline]
    pub(super) fn count(self, unit: TimeUnit) -> Option<i64> {
        let seconds = i64::from(self.days) * 86_400 - self.offset_seconds.unwrap_or(0);
        let within_day = count_of(self.nanoseconds_of_day.unwrap_or(0), unit)?;
        seconds.checked_mul(count_of(BILLION, unit)?)?.checked_add(within_day)
    }
}

/// `nanoseconds` in `unit`, if that is exact.
#[inline]
pub(super) fn count_of(nanoseconds: i64, unit: TimeUnit) -> Option<i64> {
    let exactly = |size| (nanoseconds % size == 0).then_some(nanoseconds / size);
    match unit {
        TimeUnit::Second => exactly(BILLION),
        TimeUnit::Millisecond => exactly(1_000_000),
        TimeUnit::Microsecond => exactly(1_000),
        TimeUnit::Nanosecond => Some(nanoseconds),
    }
}

/// Nanoseconds since midnight.
pub(super) fn time_of_day(cell: &[u8]) -> Option<i64> {
    let mut rest = Cursor(cell);
    rest.time().filter(|_| rest.0.is_empty())
}

/// Written like `01/02/24`, whose century and order nothing tells.
pub(super) fn has_short_year(cell: &[u8]) -> bool {
    let mut rest = Cursor(cell);
    let mut parse = || {
        rest.number(1, 2)?;
        let gap = rest.one_of(b"/-")?;
        rest.number(1, 2).or_else(|| rest.month_name())?;
        rest.one_of(&[gap])?;
        rest.number(2, 2)
    };
    parse().is_some() && matches!(rest.0, [] | [b' ', ..])
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline]
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) =
            self.0.split_first().filter(|(first, _)| bytes.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(first)
    }

    #[inline]
    fn number(&mut self, digits_min: usize, digits_max: usize) -> Option<u32> {
        let (mut value, mut length) = (0, 0);
        while let Some(digit @ b'0'..=b'9') = self.0.get(length).filter(|_| length < digits_max) {
            value = value * 10 + u32::from(digit - b'0');
            length += 1;
        }
        (length >= digits_min).then(|| self.0 = &self.0[length..])?;
        Some(value)
    }

    fn month_name(&mut self) -> Option<u32> {
        let (word, rest) =
            self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let is_word = |month: &&str| {
            word.len() >= 3
                && month.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let month = MONTHS.iter().position(is_word)?;
        self.0 = rest;
        Some(month as u32 + 1)
    }

    fn date(&mut self, order: Order) -> Option<NaiveDate> {
        let (year, month, day);
        if let Some(number) = self.number(4, 4) {
            let gap = self.one_of(b"-/.")?;
            // `2024.1.2` is more often a version.
            let digits_min = if gap == b'.' { 2 } else { 1 };
            (year, month) = (number, self.number(digits_min, 2)?);
            self.one_of(&[gap])?;
            day = self.number(digits_min, 2)?;
        } else if let Some(first) = self.number(1, 2) {
            let gap = self.one_of(b"-/. ");
            if let Some(named) = self.month_name() {
                self.one_of(gap.as_slice());
                (day, month) = (first, named);
            } else {
                let (gap, second) = (gap.filter(|&gap| gap != b' ')?, self.number(1, 2)?);
                self.one_of(&[gap])?;
                (day, month) = match order {
                    Order::MonthFirst => (second, first),
                    Order::Unknown if gap != b'.' => return None,
                    _ => (first, second),
                };
            }
            year = self.number(4, 4)?;
        } else {
            month = self.month_name()?;
            self.one_of(b" ")?;
            day = self.number(1, 2)?;
            self.one_of(b",");
            self.one_of(b" ")?;
            year = self.number(4, 4)?;
        }
        NaiveDate::from_ymd_opt(year as i32, month, day)
    }

    fn time(&mut self) -> Option<i64> {
        let mut hour = self.number(1, 2)?;
        self.one_of(b":")?;
        let minute = self.number(2, 2)?;
        let (mut second, mut fraction) = (0, 0);
        if self.one_of(b":").is_some() {
            second = self.number(2, 2)?;
            if self.one_of(b".,").is_some() {
                let before = self.0.len();
                fraction = self.number(1, 9)?;
                fraction *= 10u32.pow(9 - (before - self.0.len()) as u32);
            }
        }
        if let [half @ (b'A' | b'a' | b'P' | b'p'), b'M' | b'm', rest @ ..] = self.0.trim_ascii_start() {
            (1..=12).contains(&hour).then_some(())?;
            hour = hour % 12 + if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 };
            self.0 = rest;
        }
        (hour < 24 && minute < 60 && second < 60)
            .then(|| i64::from(hour * 3600 + minute * 60 + second) * BILLION + i64::from(fraction))
    }

    fn offset(&mut self) -> Option<i64> {
        self.one_of(b" ");
        if let b"Z" | b"UTC" | b"GMT" = self.0 {
            self.0 = &[];
            return Some(0);
        }
        let sign = if self.one_of(b"+-")? == b'-' { -1 } else { 1 };
        let hours = self.number(2, 2)?;
        self.one_of(b":");
        let minutes = self.number(2, 2).unwrap_or(0);
        (hours < 24 && minutes < 60).then(|| sign * i64::from(hours * 3600 + minutes * 60))
    }
}
