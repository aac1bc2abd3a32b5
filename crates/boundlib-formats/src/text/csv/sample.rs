//! A file's first rows, as one dialect reads them.

use super::split::Dialect;
use crate::text::COLUMNS_MAX;
use crate::text::evidence::readings_of;

pub(super) const HEAD_BYTES: usize = 2 << 20;
/// Lines that start with `#` don't count.
const SAMPLE_ROWS: usize = 100;
const HASH_ROWS_MAX: usize = 10_000;

#[derive(Clone)]
pub(super) struct Row {
    pub start: usize,
    pub end: usize,
    pub cells: Vec<Vec<u8>>,
    /// By cell.
    pub quoted: Vec<bool>,
    /// Whether it starts with `#`, and so may be a comment.
    pub is_hashed: bool,
}

impl Row {
    pub fn width_without_empty_end(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn is_all_quoted(&self) -> bool {
        !self.quoted.contains(&false)
    }

    pub fn quoted_cells(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().zip(&self.quoted).filter(|(_, quoted)| **quoted).map(|(cell, _)| &cell[..])
    }

    /// Whether it has a number, a date or the like in this column.
    pub fn is_typed(&self, column: usize) -> bool {
        self.cells.get(column).is_some_and(|cell| readings_of(cell) != 0)
    }
}

pub(super) fn line_end(text: &[u8], start: usize) -> Option<usize> {
    let end = start + memchr::memchr2(b'\n', b'\r', &text[start..])?;
    Some(end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

/// The first rows that are not blank, up to the first that cannot be read.
pub(super) fn sample(head: &[u8], mut start: usize, dialect: Dialect) -> Vec<Row> {
    let (mut text, mut cells, mut rows, mut hashed) = (head.to_vec(), Vec::new(), Vec::new(), 0);
    while start < text.len() && rows.len() - hashed < SAMPLE_ROWS && hashed < HASH_ROWS_MAX {
        cells.clear();
        let is_hashed = head[start] == b'#';
        // A quote in a comment opens nothing.
        let quote = dialect.quote.filter(|_| !Dialect::starts_as_comment(&head[start..]));
        let Ok(end) = Dialect { quote, ..dialect }.split_row(&mut text, start, &mut cells, COLUMNS_MAX)
        else {
            break;
        };
        if end == HEAD_BYTES {
            break;
        }
        let row = Row {
            start,
            end,
            cells: cells.iter().map(|cell| cell.bytes(&text).trim_ascii().to_vec()).collect(),
            quoted: cells.iter().map(|cell| cell.is_quoted()).collect(),
            is_hashed,
        };
        if row.width_without_empty_end() > 0 {
            hashed += usize::from(is_hashed);
            rows.push(row);
        }
        start = end;
    }
    rows
}

/// The rows that cannot be comments, or all if most may be, since `#` then starts the values themselves.
pub(super) fn unhashed(rows: &[Row]) -> Vec<Row> {
    let below_preamble = &rows[rows.iter().take_while(|row| row.is_hashed).count()..];
    let plain: Vec<Row> = below_preamble.iter().filter(|row| !row.is_hashed).cloned().collect();
    if plain.is_empty() || 3 * plain.len() < below_preamble.len() { rows.to_vec() } else { plain }
}

/// The commonest width, and how many rows have it.
pub(super) fn usual_width(rows: &[Row]) -> (usize, usize) {
    let mut counts = std::collections::BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(row.cells.len()).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(width, count)| (count, width)).unwrap_or((0, 0))
}
