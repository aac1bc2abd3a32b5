//! Text in aligned columns.

use std::io::{self, Write};

use boundlib_usage::terminal::{aligned, printable};
use comfy_table::{ColumnConstraint, Width};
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

/// Columns that keep their widths over many pages of rows.
pub(crate) struct Columns {
    pub(crate) widths: Vec<usize>,
    right_aligned: Vec<bool>,
}

impl Columns {
    pub(crate) fn fitting(rows: &[Vec<String>], right_aligned: &[bool]) -> Self {
        let widths = aligned(rows, right_aligned).column_max_content_widths();
        Self { widths: widths.into_iter().map(usize::from).collect(), right_aligned: right_aligned.to_vec() }
    }

    pub(crate) fn print(&self, rows: &[Vec<String>]) -> Result {
        let mut table = aligned(rows, &self.right_aligned[..self.widths.len()]);
        for (column, &width) in table.column_iter_mut().zip(&self.widths) {
            let padded = column.padding_width().saturating_add(width as u16);
            column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(padded)));
        }
        print(&table)
    }
}

/// Prints rows in line, each column as wide as its widest cell.
pub(crate) fn table(rows: &[Vec<String>], right_aligned: &[bool]) -> Result {
    print(&aligned(rows, right_aligned))
}

fn print(table: &comfy_table::Table) -> Result {
    if table.is_empty() { Ok(()) } else { Ok(writeln!(io::stdout(), "{}", table.trim_fmt())?) }
}
