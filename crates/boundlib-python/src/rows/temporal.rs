//! Arrow's counts of days and ticks, to and from the `datetime` module's objects.
//!
//! `None` means that the value needs more care (nanoseconds, a year past 9999, a subclass), and
//! sends the caller to pyarrow.

use boundlib::arrow_schema::TimeUnit;
use chrono::{Datelike, NaiveDate};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDate, PyDateTime, PyDelta, PyTime, PyTzInfo};

use super::plan::Kind;

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// The ordinal of 1970-01-01, where 0001-01-01 is 1.
const EPOCH_ORDINAL: i64 = 719_163;

pub struct Zone {
    tzinfo: Py<PyAny>,
    is_utc: bool,
}

impl Zone {
    pub fn named(py: Python<'_>, name: &str) -> PyResult<Zone> {
        let tzinfo = py.import("pyarrow.lib")?.call_method1("string_to_tzinfo", (name,))?;
        Ok(Zone { tzinfo: tzinfo.unbind(), is_utc: name == "UTC" })
    }
}

pub fn to_python<'py>(py: Python<'py>, kind: &Kind, count: i64) -> PyResult<Option<Bound<'py, PyAny>>> {
    // The constructors take the packed bytes of their pickles, which skips parsing seven numbers.
    let packed = |bytes: &[u8]| PyBytes::new(py, bytes);
    match kind {
        Kind::Date(per_day) => {
            pack_date(count.div_euclid(*per_day)).map(|date| py.get_type::<PyDate>().call1((packed(&date),)))
        }
        Kind::Time(unit) => to_micros(count, *unit)
            .filter(|micros| (0..MICROS_PER_DAY).contains(micros))
            .map(|micros| py.get_type::<PyTime>().call1((packed(&pack_time(micros)),))),
        Kind::Timestamp(unit, zone) => to_micros(count, *unit).and_then(pack_datetime).map(|bytes| {
            let class = py.get_type::<PyDateTime>();
            let Some(zone) = zone else { return class.call1((packed(&bytes),)) };
            let tzinfo = zone.tzinfo.bind(py);
            let utc = class.call1((packed(&bytes), tzinfo))?;
            if zone.is_utc { Ok(utc) } else { tzinfo.call_method1(intern!(py, "fromutc"), (utc,)) }
        }),
        Kind::Duration(unit) => {
            to_micros(count, *unit).map(|micros| py.get_type::<PyDelta>().call1((0, 0, micros)))
        }
        _ => None,
    }
    .transpose()
}

pub fn from_python(kind: &Kind, value: &Bound<'_, PyAny>) -> Option<i64> {
    let py = value.py();
    match kind {
        Kind::Date(per_day) if value.is_exact_instance_of::<PyDate>() => {
            let ordinal: i64 = value.call_method0(intern!(py, "toordinal")).ok()?.extract().ok()?;
            Some((ordinal - EPOCH_ORDINAL) * per_day)
        }
        // Subtracting fails where one side has a time zone and the other has none.
        Kind::Timestamp(unit, zone) if value.is_exact_instance_of::<PyDateTime>() => {
            ticks(&value.sub(epoch(py, zone.is_some()).ok()?).ok()?, *unit)
        }
        Kind::Duration(unit) if value.is_exact_instance_of::<PyDelta>() => ticks(value, *unit),
        _ => None,
    }
}

fn epoch(py: Python<'_>, aware: bool) -> PyResult<&Py<PyDateTime>> {
    static EPOCHS: [PyOnceLock<Py<PyDateTime>>; 2] = [PyOnceLock::new(), PyOnceLock::new()];
    EPOCHS[usize::from(aware)].get_or_try_init(py, || {
        let zone = aware.then(|| PyTzInfo::utc(py)).transpose()?;
        Ok(PyDateTime::new(py, 1970, 1, 1, 0, 0, 0, 0, zone.as_deref())?.unbind())
    })
}

fn ticks(delta: &Bound<'_, PyAny>, unit: TimeUnit) -> Option<i64> {
    let py = delta.py();
    let part = |name| delta.getattr(name).ok()?.extract::<i64>().ok();
    let seconds = part(intern!(py, "days"))? * 86_400 + part(intern!(py, "seconds"))?;
    let micros = seconds.checked_mul(MICROS_PER_SECOND)?.checked_add(part(intern!(py, "microseconds"))?)?;
    match unit {
        TimeUnit::Second => divide_exactly(micros, MICROS_PER_SECOND),
        TimeUnit::Millisecond => divide_exactly(micros, 1000),
        TimeUnit::Microsecond => Some(micros),
        TimeUnit::Nanosecond => micros.checked_mul(1000),
    }
}

fn to_micros(count: i64, unit: TimeUnit) -> Option<i64> {
    match unit {
        TimeUnit::Second => count.checked_mul(MICROS_PER_SECOND),
        TimeUnit::Millisecond => count.checked_mul(1000),
        TimeUnit::Microsecond => Some(count),
        TimeUnit::Nanosecond => divide_exactly(count, 1000),
    }
}

fn divide_exactly(count: i64, divisor: i64) -> Option<i64> {
    (count % divisor == 0).then_some(count / divisor)
}

fn pack_date(days: i64) -> Option<[u8; 4]> {
    let date = NaiveDate::from_num_days_from_ce_opt(days.checked_add(EPOCH_ORDINAL)?.try_into().ok()?)?;
    let [_, _, high, low] = date.year().to_be_bytes();
    (1..=9999).contains(&date.year()).then_some([high, low, date.month() as u8, date.day() as u8])
}

fn pack_time(micros: i64) -> [u8; 6] {
    let seconds = micros / MICROS_PER_SECOND;
    let [.., high, middle, low] = (micros % MICROS_PER_SECOND).to_be_bytes();
    [(seconds / 3600) as u8, (seconds / 60 % 60) as u8, (seconds % 60) as u8, high, middle, low]
}

fn pack_datetime(micros: i64) -> Option<[u8; 10]> {
    let mut bytes = [0; 10];
    bytes[..4].copy_from_slice(&pack_date(micros.div_euclid(MICROS_PER_DAY))?);
    bytes[4..].copy_from_slice(&pack_time(micros.rem_euclid(MICROS_PER_DAY)));
    Some(bytes)
}
