//! A table's values, as people and as programs read them.

use crate::terminal::printable;

#[derive(Clone, Debug)]
pub(super) enum Cell {
    Text(String),
    Count(u64),
    Bytes(u64),
    Rate(f64),
    Seconds(f64),
    Share(f64),
    Money(f64),
    Missing,
}

impl Cell {
    pub fn text(text: &str) -> Cell {
        Cell::Text(text.to_owned())
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Cell::Text(_))
    }

    pub fn for_people(&self) -> String {
        match *self {
            Cell::Text(ref text) => printable(text).into(),
            Cell::Count(count) => thousands(&count.to_string()),
            Cell::Bytes(count) => bytes(count as f64),
            Cell::Rate(rate) => format!("{}/s", bytes(rate)),
            Cell::Seconds(seconds) if seconds < 10.0 => format!("{seconds:.3} s"),
            Cell::Seconds(seconds) => format!("{} s", thousands(&format!("{seconds:.1}"))),
            Cell::Share(share) => format!("{:.1}%", 100.0 * share),
            Cell::Money(money) if money > 0.0 && money < 0.1 => format!("{money:.4}"),
            Cell::Money(money) => thousands(&format!("{money:.2}")),
            Cell::Missing => "-".to_owned(),
        }
    }

    /// Plain numbers in base units, and text that a spreadsheet won't run as a formula.
    pub fn for_csv(&self) -> String {
        match self {
            Cell::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
                format!("'{}", printable(text))
            }
            Cell::Text(text) => printable(text).into(),
            Cell::Count(count) | Cell::Bytes(count) => count.to_string(),
            Cell::Rate(rate) => format!("{rate:.0}"),
            Cell::Seconds(value) | Cell::Share(value) | Cell::Money(value) => format!("{value:.6}"),
            Cell::Missing => String::new(),
        }
    }
}

/// The size of the binary unit that suits a number of bytes, and its name.
pub(super) fn byte_unit(count: f64) -> (f64, &'static str) {
    let names = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let power = ((count.max(1.0).log2() / 10.0) as usize).min(names.len() - 1);
    (1024f64.powi(power as i32), names[power])
}

pub(super) fn bytes(count: f64) -> String {
    let (unit, name) = byte_unit(count);
    format!("{:.*} {name}", usize::from(unit > 1.0), count / unit)
}

pub(super) fn thousands(number: &str) -> String {
    let mut grouped = number.to_owned();
    let mut place = number.find('.').unwrap_or(number.len());
    while place > 3 {
        place -= 3;
        grouped.insert(place, ',');
    }
    grouped
}
