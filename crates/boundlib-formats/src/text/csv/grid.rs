//! One chunk, split into rows of equal width.

use super::layout::Layout;
use super::split::{Cell, Fault};
use crate::text::chunks::Chunk;
use crate::text::excerpt;
use crate::{Error, Result};

pub(super) struct Grid {
    chunk: Chunk,
    /// Row after row.
    cells: Vec<Cell>,
    width: usize,
    all_quoted: bool,
    /// Rows of bare separators, which were left out.
    pub(super) empty_rows: usize,
}

impl Grid {
    pub(super) fn split(mut chunk: Chunk, layout: &Layout, pad_rows: bool) -> Result<Self> {
        let (width, all_quoted) = (layout.width, layout.all_quoted);
        let mut cells = Vec::with_capacity(chunk.text.len() / 4);
        let (mut position, mut empty_rows) = (0, 0);
        let mut marks = layout.dialect.marks(&chunk.text);
        while position < chunk.text.len() {
            if matches!(chunk.text[position], b'\n' | b'\r') {
                marks.next(&chunk.text);
                position += 1;
                continue;
            }
            let (start, before) = (position, cells.len());
            cells.resize(before + width, Cell::default());
            position =
                match layout.dialect.split_plain_row(&chunk.text, start, &mut marks, &mut cells[before..]) {
                    Some(next) => next,
                    None => {
                        cells.truncate(before);
                        let next = layout.dialect.split_row(&mut chunk.text, start, &mut cells, width);
                        let next = next.map_err(|fault| explain(fault, &chunk, layout))?;
                        marks.seek(&chunk.text, next);
                        next
                    }
                };
            let row = &cells[before..];
            if row.iter().all(|cell| cell.is_void() || (all_quoted && cell.is_empty())) {
                empty_rows += usize::from(row.len() > 1);
                cells.truncate(before);
            } else if row.len() < width {
                // DOS ends a file with Ctrl-Z.
                if let b"" | b"\x1a" = chunk.text[start..position].trim_ascii() {
                    cells.truncate(before);
                } else if pad_rows {
                    cells.resize(before + width, Cell::default());
                } else {
                    return Err(Error::Malformed(format!(
                        "line {} ({}) has {} of the {width} fields. The file may be cut short or have a footer; \
                         --pad-rows takes the absent fields as missing.",
                        chunk.line_at(start),
                        excerpt(chunk.text[start..position].trim_ascii()),
                        row.len()
                    )));
                }
            }
        }
        Ok(Self { chunk, cells, width, all_quoted, empty_rows })
    }

    pub(super) fn text(&self) -> &[u8] {
        &self.chunk.text
    }

    pub(super) fn rows(&self) -> usize {
        self.cells.len() / self.width
    }

    pub(super) fn column(&self, index: usize) -> impl ExactSizeIterator<Item = Option<&[u8]>> + Clone {
        let (text, all_quoted) = (self.chunk.text.as_slice(), self.all_quoted);
        self.cells.chunks_exact(self.width).map(move |row| {
            let cell = row[index];
            (!(cell.is_void() || (all_quoted && cell.is_empty()))).then(|| cell.bytes(text))
        })
    }

    pub(super) fn line_of(&self, row: usize) -> u64 {
        self.chunk.line_at(self.cells[row * self.width].start as usize)
    }

    /// The line of the last row, if it starts like a row of totals.
    pub(super) fn totals_line(&self) -> Option<u64> {
        let row = self.rows().checked_sub(1)?;
        let is_total = |cell: &Cell| {
            let word = cell.bytes(&self.chunk.text);
            let word = word.strip_suffix(b":").unwrap_or(word);
            ["total", "totals", "grand total", "sum"]
                .iter()
                .any(|total| word.eq_ignore_ascii_case(total.as_bytes()))
        };
        self.cells[row * self.width..].iter().take(2).any(is_total).then(|| self.line_of(row))
    }
}

fn explain(fault: Fault, chunk: &Chunk, layout: &Layout) -> Error {
    let (Fault::UnclosedQuote(offset) | Fault::TextAfterQuote(offset) | Fault::TooManyCells(offset)) = fault;
    let rest = chunk.text[offset..].split(|byte| matches!(byte, b'\r' | b'\n')).next().unwrap_or_default();
    let (line, rest) = (chunk.line_at(offset), excerpt(rest));
    Error::Malformed(match fault {
        Fault::UnclosedQuote(_) => format!(
            "line {line}: the quote at {rest} is never closed. The file may be cut short; --no-quotes reads \
             quotes as text."
        ),
        Fault::TextAfterQuote(_) => format!(
            "line {line}: {rest} follows a closing quote. Double the quotes inside a quoted field, or give \
             --no-quotes to read quotes as text."
        ),
        Fault::TooManyCells(_) => format!(
            "line {line} has more than the {} fields of the header, from {rest} on. Quote the fields that hold \
             {:?}, or give --delimiter or --skip-lines.",
            layout.width, layout.dialect.delimiter as char
        ),
    })
}
