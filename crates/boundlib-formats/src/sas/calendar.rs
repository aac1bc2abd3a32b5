//! SAS days and seconds, counted from 1960, to and from Arrow's, counted from 1970.
//!
//! SAS has no 29 February in the years 4000 and 8000, so its counts fall behind after each. Without that,
//! the common "end of time" 9999-12-31 would arrive as the 29th.

pub(super) const DAY_MICROS: i64 = 86_400_000_000;
const EPOCH_DAYS: i64 = 3653;
/// 4000-02-29 and 8000-02-29, in days since 1970.
const SKIPPED_DAYS: [i64; 2] = [741_501, 2_202_471];
/// 0001-01-01 to 9999-12-31, in days since 1970.
const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

#[inline]
pub(super) fn to_unix_days(sas_days: i64) -> Option<i64> {
    let days = SKIPPED_DAYS.iter().fold(sas_days.checked_sub(EPOCH_DAYS)?, |days, &skipped| {
        days.saturating_add(i64::from(days >= skipped))
    });
    DAYS.contains(&days).then_some(days)
}

pub(super) fn from_unix_days(days: i64) -> Option<i64> {
    let skipped = SKIPPED_DAYS.iter().filter(|&&skipped| days > skipped).count() as i64;
    (DAYS.contains(&days) && !SKIPPED_DAYS.contains(&days)).then(|| days + EPOCH_DAYS - skipped)
}

#[inline]
pub(super) fn to_unix_micros(sas_micros: i64) -> Option<i64> {
    Some(to_unix_days(sas_micros.div_euclid(DAY_MICROS))? * DAY_MICROS + sas_micros.rem_euclid(DAY_MICROS))
}

pub(super) fn from_unix_micros(micros: i64) -> Option<i64> {
    Some(from_unix_days(micros.div_euclid(DAY_MICROS))? * DAY_MICROS + micros.rem_euclid(DAY_MICROS))
}

/// The nearest microsecond, or the millisecond that is the same double: far from 1960 a double is coarser
/// than a microsecond, and 23:59:59.999 must not turn into .998993.
#[inline]
pub(super) fn to_micros(seconds: f64) -> Option<i64> {
    if !(-9e12..9e12).contains(&seconds) {
        return None;
    }
    let whole = seconds as i64;
    if whole as f64 == seconds {
        return Some(whole * 1_000_000);
    }
    let millis = (seconds * 1e3).round();
    Some(if millis / 1e3 == seconds {
        millis as i64 * 1000
    } else {
        whole * 1_000_000 + (seconds.fract() * 1e6).round() as i64
    })
}

/// The nearest millisecond if that is the same double, or else the nearest microsecond.
pub(super) fn days_to_micros(days: f64) -> Option<i64> {
    let (whole, fraction) =
        (Some(days.floor()).filter(|whole| whole.abs() < 1e8)? as i64, days - days.floor());
    let at = |unit: i64| whole * DAY_MICROS + (fraction * (DAY_MICROS / unit) as f64).round() as i64 * unit;
    Some(if micros_to_days(at(1000)) == days { at(1000) } else { at(1) })
}

pub(super) fn micros_to_days(micros: i64) -> f64 {
    micros.div_euclid(DAY_MICROS) as f64 + micros.rem_euclid(DAY_MICROS) as f64 / DAY_MICROS as f64
}

/// `None` if no double reads back as this microsecond.
pub(super) fn to_seconds(micros: i64) -> Option<f64> {
    let seconds = match micros {
        _ if micros % 1000 == 0 => (micros / 1000) as f64 / 1e3,
        _ if micros.unsigned_abs() < 1 << 53 => micros as f64 / 1e6,
        _ => (micros / 1_000_000) as f64 + (micros % 1_000_000) as f64 / 1e6,
    };
    (to_micros(seconds) == Some(micros)).then_some(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn days(year: i32, month: u32, day: u32) -> i64 {
        let date = chrono::NaiveDate::from_ymd_opt(year, month, day).unwrap();
        (date - chrono::NaiveDate::default()).num_days()
    }

    #[test]
    fn the_calendar_skips_two_leap_days() {
        assert_eq!(SKIPPED_DAYS, [days(4000, 2, 29), days(8000, 2, 29)]);
        assert_eq!(DAYS, days(1, 1, 1)..=days(9999, 12, 31));
        assert_eq!(to_unix_days(2_936_547), Some(days(9999, 12, 31)));
        assert_eq!(to_unix_days(2_936_548), None);
        for skipped in SKIPPED_DAYS {
            assert_eq!(from_unix_days(skipped), None);
            assert_eq!(to_unix_days(from_unix_days(skipped - 1).unwrap() + 1), Some(skipped + 1));
            assert_eq!(from_unix_days(skipped + 1).and_then(to_unix_days), Some(skipped + 1));
        }
    }
}
