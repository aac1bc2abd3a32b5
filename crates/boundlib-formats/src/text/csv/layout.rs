//! Finds the separator, the header and the start of the data from a file's first rows.

use std::collections::HashSet;
use std::io::Read;

use super::split::Dialect;
use crate::text::chunks::count_lines;
use crate::text::decode::Text;
use crate::text::evidence::{Evidence, Missing, readings_of};
use crate::text::number::plain_integer;
use crate::text::{COLUMNS_MAX, excerpt};
use crate::{Error, Format, ImportOptions, Result};

const HEAD_BYTES: usize = 2 << 20;
const SAMPLE_ROWS: usize = 100;

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) dialect: Dialect,
    pub(super) names: Vec<String>,
    /// The cells that a row needs, unless rows are padded.
    pub(super) width: usize,
    /// Every cell is quoted, so `""` is how the file says "missing".
    pub(super) all_quoted: bool,
    /// Where the data starts in the decoded text.
    pub(super) start: usize,
    pub(super) first_line: u64,
    pub(super) notes: Vec<String>,
}

struct Row {
    start: usize,
    end: usize,
    cells: Vec<Vec<u8>>,
    all_quoted: bool,
}

impl Row {
    fn width_without_empty_end(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether the row has names enough for `width` columns. The first may lack one, as an index does.
    fn could_name(&self, width: usize) -> bool {
        2 * (1 + self.cells.iter().skip(1).filter(|cell| !cell.is_empty()).count()) > width
    }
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
        let (dialect, rows) = choose_dialect(&head, start, hint, format, options)?;
        let line = |row: &Row| 1 + count_lines(&head[..row.start]);
        let Some(first) = rows.first() else {
            return Err(no_rows(&head, start));
        };

        let index = if options.skip_lines.is_some() || options.header == Some(false) {
            0
        } else {
            header_index(&rows)
        };
        let (top, below) = (&rows[index], &rows[index + 1..]);
        let has_header = options.header.unwrap_or_else(|| !looks_like_data(top, below, missing));
        let mut notes = Vec::new();
        if index > 0 {
            let title = excerpt(head[first.start..first.end].trim_ascii());
            if !has_header {
                return Err(Error::Invalid(format!(
                    "line {} ({title}) does not have the fields of the rows below it, and they have no header. \
                     Give --skip-lines if it is a title, or --delimiter if the separator is not {:?}.",
                    line(first),
                    dialect.delimiter as char
                )));
            }
            notes.push(format!(
                "the header is line {}, and what stands above it ({title}) was skipped; --skip-lines sets this",
                line(top)
            ));
        } else if !has_header && options.header.is_none() {
            notes.push(
                "the first row looks like data, so the columns are numbered; --header makes it their names"
                    .into(),
            );
        }

        // A separator at the end of every row makes no column.
        let sampled_width = rows[index..].iter().map(Row::width_without_empty_end).max().unwrap_or(0);
        let width = if has_header { sampled_width.min(top.cells.len()) } else { top.cells.len() };
        let names = name_columns(if has_header { &top.cells } else { &[] }, width, &mut notes);
        let start = if has_header { top.end } else { top.start };
        let all_quoted = width > 1 && rows[index..].iter().all(|row| row.all_quoted);
        Ok(Self {
            dialect,
            names,
            width,
            all_quoted,
            start,
            first_line: 1 + count_lines(&head[..start]),
            notes,
        })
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

fn line_end(head: &[u8], start: usize) -> Option<usize> {
    let end = start + memchr::memchr2(b'\n', b'\r', &head[start..])?;
    Some(end + if head[end..].starts_with(b"\r\n") { 2 } else { 1 })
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

pub(crate) fn is_separator(byte: u8) -> bool {
    byte.is_ascii() && !matches!(byte, b'"' | b'\r' | b'\n')
}

pub(crate) fn separator(given: char) -> Result<u8> {
    u8::try_from(given).ok().filter(|&byte| is_separator(byte)).ok_or_else(|| {
        Error::Invalid(format!(
            "{given:?} cannot separate fields. Give an ASCII character other than a quote."
        ))
    })
}

fn choose_dialect(
    head: &[u8],
    start: usize,
    hint: Option<u8>,
    format: Format,
    options: &ImportOptions,
) -> Result<(Dialect, Vec<Row>)> {
    let given = options.delimiter.map(separator).transpose()?.or(hint);
    let given = given.or((format == Format::Tsv && head.contains(&b'\t')).then_some(b'\t'));
    let read = |delimiter| {
        let dialect =
            Dialect { delimiter, quotes: options.quotes.unwrap_or(true), keep_spaces: options.keep_spaces };
        (dialect, sample(head, start, dialect))
    };
    // The best separator gives most rows one width. Commas come last, since they also mark decimals.
    let score = |rows: &[Row]| {
        let (width, count) = usual_width(rows);
        let split = rows.iter().filter(|row| row.cells.len() > 1).count();
        let top_split = rows.first().is_some_and(|row| row.cells.len() > 1);
        if width > 1 { (count + split, top_split) } else { (usize::from(top_split), top_split) }
    };
    let mut best = read(given.unwrap_or(b','));
    for delimiter in [b'|', b';', b'\t'].into_iter().filter(|_| given.is_none()) {
        let other = read(delimiter);
        let (new, old) = (score(&other.1), score(&best.1));
        let decimals = || {
            other
                .1
                .iter()
                .flat_map(|row| &row.cells)
                .filter(|cell| cell.contains(&b','))
                .all(|cell| readings_of(cell) != 0)
        };
        if new.0 > 0
            && (new > old || (new == old && (usual_width(&other.1) >= usual_width(&best.1) || decimals())))
        {
            best = other;
        }
    }
    Ok(best)
}

/// The first rows that are not blank, up to the first that cannot be read.
fn sample(head: &[u8], mut start: usize, dialect: Dialect) -> Vec<Row> {
    let (mut text, mut cells, mut rows) = (head.to_vec(), Vec::new(), Vec::new());
    while start < text.len() && rows.len() < SAMPLE_ROWS {
        cells.clear();
        let Ok(end) = dialect.split_row(&mut text, start, &mut cells, COLUMNS_MAX) else { break };
        if end == HEAD_BYTES {
            break;
        }
        let row = Row {
            start,
            end,
            cells: cells.iter().map(|cell| cell.bytes(&text).trim_ascii().to_vec()).collect(),
            all_quoted: cells.iter().all(|cell| cell.is_quoted()),
        };
        if row.width_without_empty_end() > 0 {
            rows.push(row);
        }
        start = end;
    }
    rows
}

/// The commonest width, and how many rows have it.
fn usual_width(rows: &[Row]) -> (usize, usize) {
    let count = |width| rows.iter().filter(|row| row.cells.len() == width).count();
    let (count, width) =
        rows.iter().map(|row| (count(row.cells.len()), row.cells.len())).max().unwrap_or((0, 0));
    (width, count)
}

/// The first row that is as wide as the data and mostly filled. Titles and group names are neither.
fn header_index(rows: &[Row]) -> usize {
    let (usual, _) = usual_width(rows);
    let data = rows.iter().filter(|row| row.cells.len() == usual);
    let width = data.map(Row::width_without_empty_end).max().unwrap_or(0);
    // A first row just one short is a header that lacks a name, and the rows will say so.
    let one_short = |row: &Row| {
        width > 2
            && row.cells.len() + 1 == width
            && rows.get(1).is_some_and(|next| {
                next.start == row.end
                    && next.cells.len() == usual
                    && row.cells.iter().all(|cell| readings_of(cell) == 0)
            })
    };
    let found = rows.iter().position(|row| row.cells.len() >= width && row.could_name(width));
    found.filter(|_| !rows.first().is_some_and(one_short)).unwrap_or(0)
}

/// Whether `top` has numbers or dates wherever the rows below do, other than years or column numbers.
fn looks_like_data(top: &Row, below: &[Row], missing: &Missing) -> bool {
    let mut unlike_a_name = false;
    for (index, cell) in top.cells.iter().enumerate() {
        let column = Evidence::of(below.iter().map(|row| row.cells.get(index).map(Vec::as_slice)), missing);
        if column.readings == 0 || cell.is_empty() || missing.matches(cell) {
            continue;
        }
        if column.readings & readings_of(cell) == 0 {
            if column.filled > 0 || below.is_empty() && readings_of(cell) == 0 {
                return false;
            }
            continue;
        }
        unlike_a_name |= plain_integer(cell).is_none_or(|number| !(1900..2100).contains(&number));
    }
    let numbered = top
        .cells
        .iter()
        .filter(|cell| !cell.is_empty())
        .zip(0..)
        .all(|(cell, number)| plain_integer(cell) == Some(number));
    unlike_a_name && !numbered
}

fn name_columns(header: &[Vec<u8>], width: usize, notes: &mut Vec<String>) -> Vec<String> {
    let given: Vec<_> = header.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect();
    let (reserved, mut seen): (HashSet<_>, _) = (given.iter().collect(), HashSet::new());
    let mut renamed = None;
    let names = (0..width).map(|index| {
        let stem = given.get(index).filter(|name| !name.is_empty());
        if let Some(name) = stem.filter(|name| seen.insert(*name)) {
            return name.clone();
        }
        let mut name = format!("{}_{}", stem.map_or("column", String::as_str), index + 1);
        while reserved.contains(&name) {
            name.push('_');
        }
        if stem.is_some() {
            renamed.get_or_insert(name.clone());
        }
        name
    });
    let names = names.collect();
    notes.extend(
        renamed.map(|name| format!("columns that repeat a name got their position added, as in {name:?}")),
    );
    names
}
