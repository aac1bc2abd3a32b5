//! Finds how a file separates and quotes its fields, from its first rows.

use super::header::names_the_rows_below;
use super::sample::{Row, sample, unhashed, usual_width};
use super::split::Dialect;
use crate::text::evidence::readings_of;
use crate::{Error, Format, ImportOptions, Result};

pub(super) fn is_separator(byte: u8) -> bool {
    byte.is_ascii() && !matches!(byte, b'"' | b'\r' | b'\n')
}

pub(crate) fn separator(given: char) -> Result<u8> {
    u8::try_from(given).ok().filter(|&byte| is_separator(byte)).ok_or_else(|| {
        Error::Invalid(format!(
            "{given:?} cannot separate fields. Give an ASCII character other than a quote."
        ))
    })
}

impl Dialect {
    /// What the user should be told of the choices that `given` left open.
    pub(super) fn notes(self, given: &ImportOptions) -> impl Iterator<Item = &'static str> + use<> {
        let notes = [
            (
                self.backslashes && given.backslashes.is_none(),
                "a backslash was read as escaping the quote or separator after it",
            ),
            (
                self.quote.is_none() && given.quotes.is_none(),
                "quotes were read as text, since they do not enclose whole fields",
            ),
            (
                self.quote == Some(b'\'') && given.quote.is_none(),
                "fields were taken out of their single quotes; --no-quotes keeps them",
            ),
            (
                self.comments && given.comments.is_none(),
                "lines that start with # were skipped as comments; --no-comments reads them",
            ),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))
    }
}

/// The dialect, and the first rows as it reads them, without comments.
pub(super) fn choose(
    head: &[u8],
    start: usize,
    hint: Option<u8>,
    format: Format,
    options: &ImportOptions,
) -> Result<(Dialect, Vec<Row>)> {
    let given = options.delimiter.map(separator).transpose()?.or(hint);
    let given = given.or((format == Format::Tsv && head.contains(&b'\t')).then_some(b'\t'));
    let quote = match options.quote {
        None => b'"',
        Some(quote @ ('"' | '\'')) => quote as u8,
        Some(other) => return Err(Error::Invalid(format!("{other:?} cannot quote fields. Give \" or '."))),
    };
    let usual = Dialect {
        delimiter: b',',
        quote: (options.quotes != Some(false)).then_some(quote),
        keep_spaces: options.keep_spaces,
        backslashes: options.backslashes == Some(true),
        comments: false,
        gap: None,
    };
    let read = |dialect| unhashed(&sample(head, start, dialect));
    let mut dialect = best_separator(usual, given, read);
    if options.quote.is_none() && usual.quote.is_some() && head.contains(&b'\'') {
        let single = best_separator(Dialect { quote: Some(b'\''), ..usual }, given, read);
        if has_single_quotes(&read(dialect), &read(single)) {
            dialect = single;
        }
    }
    if options.aligned.unwrap_or(given.is_none() && !is_regular(&read(dialect))) {
        let gaps = [1, 2].map(|gap| Dialect { delimiter: b' ', gap: Some(gap), ..dialect });
        let found = gaps.into_iter().find(|&aligned| is_aligned(head, &read(aligned)));
        dialect = found.or(options.aligned.map(|_| gaps[0])).unwrap_or(dialect);
    }
    let (comments, rows) = without_comments(head, sample(head, start, dialect), options);
    Ok((Dialect { comments, ..dialect }, rows))
}

/// The best separator gives most rows one width. Commas come last, since they also mark decimals.
fn best_separator(usual: Dialect, given: Option<u8>, read: impl Fn(Dialect) -> Vec<Row>) -> Dialect {
    let with = |delimiter| Dialect { delimiter, ..usual };
    if let Some(delimiter) = given {
        return with(delimiter);
    }
    let score = |rows: &[Row]| {
        let (width, count) = usual_width(rows);
        let split = rows.iter().filter(|row| row.cells.len() > 1).count();
        let top_split = rows.first().is_some_and(|row| row.cells.len() > 1);
        if width > 1 { (count + split, top_split) } else { (usize::from(top_split), top_split) }
    };
    let mut best = (b',', read(with(b',')));
    for delimiter in [b'|', b';', b'\t'] {
        let rows = read(with(delimiter));
        let (new, old) = (score(&rows), score(&best.1));
        let decimals = || {
            let cells = rows.iter().flat_map(|row| &row.cells);
            cells.filter(|cell| cell.contains(&b',')).all(|cell| readings_of(cell) != 0)
        };
        if new.0 > 0
            && (new > old || (new == old && (usual_width(&rows) >= usual_width(&best.1) || decimals())))
        {
            best = (delimiter, rows);
        }
    }
    with(best.0)
}

/// Whether the rows have several fields, and most of them as many as the first or as each other.
fn is_regular(rows: &[Row]) -> bool {
    let (width, count) = usual_width(rows);
    width > 1
        && 2 * count >= rows.len()
        && rows.iter().any(|row| row.cells.len() == width && !row.is_typed(0) || width > 2)
}

/// An apostrophe here and there is text. Quoting shows in the whole header, or in a whole column.
fn has_single_quotes(double: &[Row], single: &[Row]) -> bool {
    let [header, below @ ..] = single else { return false };
    let is_quoted = |column| below.len() > 1 && below.iter().all(|row| row.quoted.get(column) == Some(&true));
    let splits_value = |row: &Row| row.cells.len() != header.cells.len();
    !double.iter().any(|row| row.quoted.contains(&true))
        && single.len() >= double.len()
        && !single.iter().any(splits_value)
        && (header.is_all_quoted()
            || (0..header.cells.len()).any(is_quoted)
            || (double.iter().any(splits_value) && header.cells.len() > 1))
}

/// Words alone are more likely one column of text, so it takes a column of numbers, quotes or wide gaps.
fn is_aligned(head: &[u8], rows: &[Row]) -> bool {
    let [top, below @ ..] = rows else { return false };
    let Some(width) = below.first().map(|row| row.cells.len()) else { return false };
    let line = |row: &Row| head[row.start..row.end].trim_ascii();
    let is_typed = |column| below.iter().all(|row| row.is_typed(column));
    let has_gaps =
        rows.iter().filter(|row| line(row).windows(2).any(|pair| pair == b"  ")).count() > rows.len() / 2;
    top.cells.len() > 1
        && below.iter().all(|row| row.cells.len() == width)
        && (top.cells.len() == width || top.cells.len() + 1 == width)
        && !below.iter().all(|row| readings_of(line(row)) != 0)
        && (has_gaps || top.is_all_quoted() || (top.cells.len() == width && (0..width).any(is_typed)))
}

/// Whether the file has comments, and the rows that are none.
fn without_comments(head: &[u8], mut rows: Vec<Row>, options: &ImportOptions) -> (bool, Vec<Row>) {
    let plain = unhashed(&rows);
    if options.comments == Some(false) || (plain.len() == rows.len() && options.comments.is_none()) {
        return (false, rows);
    }
    let (width, _) = usual_width(&plain);
    let preamble = rows.iter().take_while(|row| row.is_hashed).count();
    // `# x,y` may be the header, unless the next row surely is.
    let header = preamble.checked_sub(1).filter(|&last| {
        rows[last].cells.len() == width && options.header != Some(false) && !names_the_rows_below(&plain)
    });
    let header = header.filter(|_| options.comments.is_none()).map(|index| rows[index].start);
    let is_comment = |row: &Row| {
        row.is_hashed
            && Some(row.start) != header
            && (Dialect::starts_as_comment(&head[row.start..]) || row.cells.len() != width)
    };
    // Among the data, a line with all of its fields proves nothing.
    let proves =
        |(index, row): (usize, &Row)| is_comment(row) && (index < preamble || row.cells.len() != width);
    let comments = options.comments.unwrap_or_else(|| rows.iter().enumerate().any(proves));
    rows.retain(|row| !(comments && is_comment(row)));
    (comments, rows)
}
