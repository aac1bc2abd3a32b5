//! One chunk, split into rows of equal width.

use std::ops::Range;

use super::layout::Layout;
use super::sample::line_end;
use super::split::{Cell, Dialect, Fault};
use crate::text::chunks::Chunk;
use crate::text::{COLUMNS_MAX, excerpt};
use crate::{Error, ImportOptions, Reject, Result};

pub(super) struct Grid {
    chunk: Chunk,
    /// Row after row.
    cells: Vec<Cell>,
    width: usize,
    all_quoted: bool,
    /// Rows of bare separators, which were left out.
    pub(super) empty_rows: usize,
    /// Blank values after the last row, which count only if the file has another.
    pub(super) trailing_blanks: usize,
    /// Set if bad rows are to be set aside.
    originals: Option<Originals>,
    pub(super) rejects: Vec<Reject>,
}

/// Splitting undoes escapes in place, and a reject is to show the row as it was.
struct Originals {
    text: Vec<u8>,
    rows: Vec<Range<usize>>,
}

/// What is wrong with a row, and what to do about it.
struct BadRow {
    /// Where in the chunk it shows.
    at: usize,
    cause: String,
    advice: String,
}

impl Grid {
    pub(super) fn split(chunk: Chunk, layout: &Layout, options: &ImportOptions) -> Result<Self> {
        let (width, dialect) = (layout.width, layout.dialect);
        let mut grid = Self {
            cells: Vec::with_capacity(chunk.text.len() / 4),
            originals: options
                .reject
                .is_some()
                .then(|| Originals { text: chunk.text.clone(), rows: Vec::new() }),
            chunk,
            width,
            all_quoted: layout.all_quoted,
            empty_rows: 0,
            trailing_blanks: 0,
            rejects: Vec::new(),
        };
        let (mut position, mut marks) = (0, dialect.marks(&grid.chunk.text));
        while let Some(&first) = grid.chunk.text.get(position) {
            let (text, start, before) = (&mut grid.chunk.text, position, grid.cells.len());
            if matches!(first, b'\n' | b'\r') {
                marks.next(text);
                position += 1;
                grid.trailing_blanks +=
                    usize::from(layout.has_blank_values && text[start..].first_chunk() != Some(b"\r\n"));
                continue;
            }
            if dialect.comments && first == b'#' && is_comment(text, start, layout) {
                position = line_end(text, start).unwrap_or(text.len());
                marks.seek(text, position);
                continue;
            }
            grid.cells.resize(before + width, Cell::default());
            let plain = if dialect.is_unusual() {
                None
            } else {
                dialect.split_plain_row(text, start, &mut marks, &mut grid.cells[before..])
            };
            let bad;
            (position, bad) = match plain {
                Some(next) => (next, None),
                None => grid.split_other_row(start, before, layout, options)?,
            };
            if plain.is_none() {
                marks.seek(&grid.chunk.text, position);
            }
            match bad {
                None => grid.keep_row(before, start..position, layout),
                Some(bad) => grid.refuse_row(before, start..position, bad)?,
            }
        }
        Ok(grid)
    }

    /// Leaves the row's cells after `before`, and returns where the next row starts.
    #[inline(never)]
    fn split_other_row(
        &mut self,
        start: usize,
        before: usize,
        layout: &Layout,
        options: &ImportOptions,
    ) -> Result<(usize, Option<BadRow>)> {
        self.cells.truncate(before);
        let end = match layout.dialect.split_row(&mut self.chunk.text, start, &mut self.cells, COLUMNS_MAX) {
            Ok(end) => end,
            Err(fault) => {
                let bad = self.explain(fault, layout);
                // Nothing tells where such a row ends.
                if let Fault::UnclosedQuote(_) = fault {
                    return Err(self.refusal(&bad));
                }
                return Ok((line_end(&self.chunk.text, bad.at).unwrap_or(self.chunk.text.len()), Some(bad)));
            }
        };
        let (row, width, line) =
            (&self.cells[before..], self.width, self.chunk.text[start..end].trim_ascii());
        let bad = |cause: String, advice: &str| Some(BadRow { at: start, cause, advice: advice.into() });
        let bad = if let Some(spare) = row.iter().skip(width).find(|cell| !cell.is_empty()) {
            Some(self.explain(Fault::TooManyCells(spare.start as usize), layout))
        } else if line == b"\x1a" {
            // DOS ends a file with Ctrl-Z.
            self.cells.truncate(before);
            return Ok((end, None));
        } else if self.is_void(row) || options.pad_rows {
            None
        } else if row.len() > layout.cells_max {
            bad(
                format!(
                    "({}) has a separator more than other rows, which may have moved its values",
                    excerpt(line)
                ),
                "Quote the fields that hold one; --pad-rows passes over spare separators at the end of a row",
            )
        } else if row.len() < width {
            bad(
                format!("({}) has {} of the {width} fields", excerpt(line), row.len()),
                "The file may be cut short or have a footer; --pad-rows takes the absent fields as missing",
            )
        } else {
            None
        };
        if row.len() > 1 || !self.is_void(row) {
            self.cells.resize(before + width, Cell::default());
        }
        Ok((end, bad))
    }

    fn is_void(&self, row: &[Cell]) -> bool {
        row.iter().all(|cell| cell.is_void() || (self.all_quoted && cell.is_empty()))
    }

    #[inline]
    fn keep_row(&mut self, before: usize, span: Range<usize>, layout: &Layout) {
        let row = &self.cells[before..];
        if self.is_void(row) && !(layout.keeps_empty_rows && row.len() > 1) {
            self.empty_rows += usize::from(row.len() > 1);
            self.trailing_blanks += usize::from(layout.has_blank_values && !row.is_empty());
            return self.cells.truncate(before);
        }
        if self.trailing_blanks > 0 {
            self.cells
                .splice(before..before, vec![Cell::default(); std::mem::take(&mut self.trailing_blanks)]);
        }
        if let Some(originals) = &mut self.originals {
            originals.rows.resize(self.cells.len() / self.width, span);
        }
    }

    fn refuse_row(&mut self, before: usize, span: Range<usize>, bad: BadRow) -> Result<()> {
        self.cells.truncate(before);
        let reject = self.reject(span, format!("it {}", bad.cause)).ok_or_else(|| self.refusal(&bad))?;
        self.rejects.push(reject);
        Ok(())
    }

    fn reject(&self, span: Range<usize>, cause: String) -> Option<Reject> {
        let data = String::from_utf8_lossy(&self.originals.as_ref()?.text[span.clone()]);
        Some(Reject {
            record: self.chunk.line_at(span.start),
            offset: None,
            cause,
            data: data.trim_end_matches(['\r', '\n']).to_owned(),
        })
    }

    pub(super) fn reject_row(&self, row: usize, cause: String) -> Option<Reject> {
        self.reject(self.originals.as_ref()?.rows[row].clone(), cause)
    }

    fn refusal(&self, bad: &BadRow) -> Error {
        Error::Malformed(format!("line {} {}. {}.", self.chunk.line_at(bad.at), bad.cause, bad.advice))
    }

    fn explain(&self, fault: Fault, layout: &Layout) -> BadRow {
        let (Fault::UnclosedQuote(at) | Fault::TextAfterQuote(at) | Fault::TooManyCells(at)) = fault;
        let rest = excerpt(
            self.chunk.text[at..].split(|byte| matches!(byte, b'\r' | b'\n')).next().unwrap_or_default(),
        );
        let (cause, advice) = match fault {
            Fault::UnclosedQuote(_) => (
                format!("has a quote at {rest} that is never closed"),
                "The file may be cut short; --no-quotes reads quotes as text".into(),
            ),
            Fault::TextAfterQuote(_) => (
                format!("has {rest} after a closing quote"),
                "Double the quotes inside a quoted field, or give --no-quotes to read quotes as text".into(),
            ),
            Fault::TooManyCells(_) => (
                format!("has more than the {} fields of the header, from {rest} on", layout.width),
                format!(
                    "Quote the fields that hold {:?}, or give --delimiter or --skip-lines",
                    layout.dialect.delimiter as char
                ),
            ),
        };
        BadRow { at, cause, advice }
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

/// A line with all the fields of a row is one, unless it starts as no value does.
fn is_comment(text: &[u8], start: usize, layout: &Layout) -> bool {
    let line = &text[start..line_end(text, start).unwrap_or(text.len())];
    let mut cells = Vec::new();
    Dialect::starts_as_comment(line)
        || layout
            .dialect
            .split_row(&mut line.to_vec(), 0, &mut cells, COLUMNS_MAX)
            .is_ok_and(|_| cells.len() < layout.width)
}
