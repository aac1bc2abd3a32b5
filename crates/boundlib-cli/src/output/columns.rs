//! Text in aligned columns.

use std::io::{self, Write};

use boundlib_usage::terminal::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::Result;

/// Safe text of at most `width_max` cells.
pub(crate) fn shorten(text: &str, width_max: usize) -> String {
    let text = printable(text);
    if text.width() <= width_max {
        return text.into_owned();
    }
    let mut width = 0;
    let fits = |character: &char| {
        width += character.width().unwrap_or(0);
        width < width_max
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// Columns of text in line.
pub(crate) struct Columns {
    pub(crate) widths: Vec<usize>,
    right_aligned: Vec<bool>,
}

impl Columns {
    pub(crate) fn fitting(rows: &[Vec<String>], right_aligned: &[bool]) -> Self {
        let width = |index| {
            rows.iter().filter_map(|row| row.get(index)).map(|cell: &String| printable(cell).width()).max()
        };
        let widths = (0..right_aligned.len()).map(|index| width(index).unwrap_or(0)).collect();
        Self { widths, right_aligned: right_aligned.to_vec() }
    }

    pub(crate) fn print(&self, rows: &[Vec<String>]) -> Result {
        let mut text = String::new();
        for row in rows {
            for ((cell, width), &right) in row.iter().zip(&self.widths).zip(&self.right_aligned) {
                let cell = printable(cell);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                text.extend(if right { [&padding, &*cell, "  "] } else { [&*cell, &padding, "  "] });
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

/// Prints rows in line, each column as wide as its widest cell.
pub(crate) fn table(rows: &[Vec<String>], right_aligned: &[bool]) -> Result {
    Columns::fitting(rows, right_aligned).print(rows)
}
