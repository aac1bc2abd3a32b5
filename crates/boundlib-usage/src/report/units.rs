//! A table's values, as people and as programs read them.

use bytesize::ByteSize;
use thousands::Separable;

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
            Cell::Count(count) => count.separate_with_commas(),
            Cell::Bytes(count) => ByteSize(count).to_string(),
            Cell::Rate(rate) => format!("{}/s", ByteSize(rate as u64)),
            Cell::Seconds(seconds) if seconds < 10.0 => format!("{seconds:.3} s"),
            Cell::Seconds(seconds) => format!("{} s", format!("{seconds:.1}").separate_with_commas()),
            Cell::Share(share) => format!("{:.1}%", 100.0 * share),
            Cell::Money(money) if money > 0.0 && money < 0.1 => format!("{money:.4}"),
            Cell::Money(money) => format!("{money:.2}").separate_with_commas(),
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

/// The unit for a plot's axis that reaches `count` bytes: its size and its name.
pub(super) fn byte_unit(count: f64) -> (f64, &'static str) {
    let names = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let power = ((count.max(1.0).log2() / 10.0) as usize).min(names.len() - 1);
    (1024f64.powi(power as i32), names[power])
}
