//! Finds the dialect, the header and the start of the data from a file's first rows.

use std::io::Read;

use super::dialect::{self, is_separator};
use super::header::{self, name_columns};
use super::sample::{HEAD_BYTES, Row, line_end};
use super::split::Dialect;
use crate::text::chunks::count_lines;
use crate::text::decode::Text;
use crate::text::evidence::Missing;
use crate::text::{COLUMNS_MAX, excerpt};
use crate::{Error, Format, ImportOptions, Result};

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) dialect: Dialect,
    pub(super) names: Vec<String>,
    /// The cells that a row needs, unless rows are padded.
    pub(super) width: usize,
    /// The same, with the empty ones that separators at the end of every row make.
    pub(super) cells_max: usize,
    /// Every cell is quoted, so `""` is how the file says "missing".
    pub(super) all_quoted: bool,
    /// With one column, a blank line is a missing value.
    pub(super) has_blank_values: bool,
    /// A program wrote the file, so bare separators, or a lone column's last blank lines, are rows of nulls.
    pub(super) keeps_empty_rows: bool,
    /// Where the data starts in the decoded text.
    pub(super) start: usize,
    pub(super) first_line: u64,
    pub(super) notes: Vec<String>,
}

impl Layout {
    pub(super) fn find(
        text: &Text,
        format: Format,
        options: &ImportOptions,
        missing: &Missing,
    ) -> Result<Self> {
        let mut head = Vec::new();
        text.open()?.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        let (start, hint) = separator_line(&head, skip_lines(&head, options.skip_lines.unwrap_or(0))?);
        let (dialect, mut rows) = dialect::choose(&head, start, hint, format, options)?;
        if rows.is_empty() {
            return Err(no_rows(&head, start));
        }
        let mut notes: Vec<String> = dialect.notes(options).map(String::from).collect();
        let has_row_names = options.header != Some(false) && header::lacks_name_of_row_names(&rows, dialect);
        if has_row_names {
            rows[0].cells.insert(0, Vec::new());
            notes.push(
                "the header is one name short, so the first column was taken for the names of the rows"
                    .into(),
            );
        }
        let is_first = has_row_names || options.skip_lines.is_some() || options.header == Some(false);
        let index = if is_first { 0 } else { header::header_index(&rows) };
        let (top, below) = (&rows[index], &rows[index + 1..]);
        let like = options.like.as_deref();
        let has_header = options
            .header
            .unwrap_or_else(|| has_row_names || !header::looks_like_data(top, below, like, missing));
        if index > 0 {
            notes.push(skip_title(&head, &rows[..index], has_header.then_some(top), dialect)?);
        }

        // A separator at the end of every row makes no column.
        let sampled_width = rows[index..].iter().map(Row::width_without_empty_end).max().unwrap_or(0);
        let existing = like
            .filter(|table| !has_header && (sampled_width..=top.cells.len()).contains(&table.fields().len()));
        let names: Vec<String> = match existing {
            Some(table) => table.fields().iter().map(|field| field.name().clone()).collect(),
            None if has_header => name_columns(&top.cells, sampled_width.min(top.cells.len()), &mut notes),
            None => name_columns(&[], top.cells.len(), &mut notes),
        };
        if !has_header && options.header.is_none() {
            let named = if existing.is_some() { "are the table's, in order" } else { "are numbered" };
            notes.push(format!(
                "the first row looks like data, so the columns {named}; --header makes it their names"
            ));
        }
        let (width, data) = (names.len(), if has_header { below } else { &rows[index..] });
        let start = if has_header { top.end } else { top.start };
        let is_double_spaced =
            below.len() > 2 && rows[index..].windows(2).all(|pair| pair[0].end < pair[1].start);
        let all_quoted = width > 1 && rows[index..].iter().all(Row::is_all_quoted);
        // A lone column of quoted words may as well be any list, with a stray blank line at its end.
        let is_word = |cell: &[u8]| cell.iter().all(u8::is_ascii_alphanumeric);
        let quotes_words = width == 1 && data.iter().any(|row| row.quoted_cells().any(is_word));
        let keeps_empty_rows = has_header && !all_quoted && !quotes_words && is_from_a_program(top, dialect);
        Ok(Self {
            dialect,
            names,
            width,
            cells_max: data
                .iter()
                .map(|row| row.cells.len())
                .filter(|&cells| cells >= width)
                .min()
                .unwrap_or(width),
            all_quoted,
            has_blank_values: width == 1 && (keeps_empty_rows || !is_double_spaced),
            keeps_empty_rows,
            start,
            first_line: 1 + count_lines(&head[..start]),
            notes,
        })
    }

    /// Tabs need no quotes, and many writers of them use none. One that does also quotes its names.
    pub(super) fn may_have_bare_quotes(&self) -> bool {
        self.dialect.delimiter == b'\t' && !self.names.iter().any(|name| name.starts_with('"'))
    }
}

/// A spreadsheet quotes only the names that need it. R and Arrow quote them all, and our export at least one.
fn is_from_a_program(header: &Row, dialect: Dialect) -> bool {
    header.is_all_quoted() || header.quoted_cells().any(|name| !super::needs_quotes(name, dialect.delimiter))
}

/// The note on the rows above `header`, or why they cannot be skipped.
fn skip_title(head: &[u8], above: &[Row], header: Option<&Row>, dialect: Dialect) -> Result<String> {
    let line = |row: &Row| 1 + count_lines(&head[..row.start]);
    let (first, title) = (line(&above[0]), excerpt(head[above[0].start..above[0].end].trim_ascii()));
    match header.map(line) {
        None => Err(Error::Invalid(format!(
            "line {first} ({title}) does not have the fields of the rows below it, and they have no header. Give \
             --skip-lines if it is a title, or --delimiter if the separator is not {:?}.",
            dialect.delimiter as char
        ))),
        Some(header) if header::holds_a_table(above) => Err(Error::Malformed(format!(
            "it holds two tables, from line {first} ({title}) and from line {header}. Split the file, or give \
             --skip-lines {} for the second alone.",
            header - 1
        ))),
        Some(header) => Ok(format!(
            "the header is line {header}, and what stands above it ({title}) was skipped; --skip-lines sets this"
        )),
    }
}

fn no_rows(head: &[u8], start: usize) -> Error {
    Error::Malformed(if head[start..].iter().all(|byte| b" \t\r\n,;|".contains(byte)) {
        "the file is empty: it has no header and no rows.".into()
    } else {
        format!(
            "the first row cannot be read: it has a stray quote (--no-quotes reads quotes as text), more than \
             {COLUMNS_MAX} columns, or more than 2 MiB."
        )
    })
}

fn skip_lines(head: &[u8], count: u64) -> Result<usize> {
    (0..count).try_fold(0, |start, _| line_end(head, start)).ok_or_else(|| {
        Error::Invalid(format!("--skip-lines {count} goes past the end of the file, or of its first 2 MiB."))
    })
}

/// Excel's `sep=;` line.
fn separator_line(head: &[u8], start: usize) -> (usize, Option<u8>) {
    match (&head[start..], line_end(head, start)) {
        ([b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..], Some(end)) if is_separator(*separator) => {
            (end, Some(*separator))
        }
        _ => (start, None),
    }
}
