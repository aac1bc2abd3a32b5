//! Rows and cells, byte by byte, for the dialects with backslashes, comments or gaps of spaces.

use super::split::{Cell, Dialect, Fault};

impl Dialect {
    pub(super) fn is_unusual(self) -> bool {
        self.backslashes || self.gap.is_some()
    }

    /// `#` and then a blank, another `#` or nothing, as no value starts.
    pub(super) fn starts_as_comment(line: &[u8]) -> bool {
        matches!(line, [b'#'] | [b'#', b' ' | b'#' | b'\r' | b'\n', ..])
    }

    /// Whether the backslash at `at` stands for the byte after it. Any other is text, as in `\N` and `C:\temp`.
    fn escapes(self, text: &[u8], at: usize) -> bool {
        let is_special =
            |&next: &u8| next == b'\\' || next == b'\n' || next == self.delimiter || Some(next) == self.quote;
        self.backslashes && text[at] == b'\\' && text.get(at + 1).is_some_and(is_special)
    }

    fn ends_bare_cell(self, rest: &[u8]) -> bool {
        match (rest, self.gap) {
            ([] | [b'\n' | b'\r', ..], _) => true,
            (_, Some(gap)) => rest.iter().take(gap).all(|&byte| byte == b' ') || rest[0] == b'\t',
            ([first, ..], None) => *first == self.delimiter,
        }
    }

    /// The cell at `start`, with its escapes undone in place, and the position after it.
    pub(super) fn unusual_cell(self, text: &mut [u8], start: usize) -> Result<(Cell, usize), Fault> {
        let quote = self.quote.filter(|quote| text.get(start) == Some(quote));
        let first = start + usize::from(quote.is_some());
        let (mut read, mut written) = (first, first);
        loop {
            let is_quote = quote.is_some() && text.get(read).copied() == quote;
            match quote {
                None if self.ends_bare_cell(&text[read..]) => break,
                Some(_) if read == text.len() => return Err(Fault::UnclosedQuote(start)),
                Some(_) if is_quote && text.get(read + 1).copied() != quote => break,
                _ => read += usize::from(is_quote || self.escapes(text, read)),
            }
            // What is left behind must hold no line end, which would spoil the line numbers in messages.
            text[written] = std::mem::replace(&mut text[read], b' ');
            (read, written) = (read + 1, written + 1);
        }
        Ok(match quote {
            Some(_) => (Cell::new(first, written, true), read + 1),
            None => (self.bare_cell(text, first, written), read),
        })
    }

    pub(super) fn last_row_end_slowly(self, text: &[u8]) -> Option<usize> {
        let (mut at, mut row_start, mut is_quoted, mut closed_at) = (0, None, false, None);
        while let Some(&byte) = text.get(at) {
            if self.escapes(text, at) {
                at += 1;
            } else if Some(byte) == self.quote {
                let is_comment = self.comments && Self::starts_as_comment(&text[row_start.unwrap_or(0)..]);
                if is_quoted {
                    (is_quoted, closed_at) = (false, Some(at + 1));
                } else {
                    is_quoted = !is_comment && (closed_at == Some(at) || self.starts_cell(&text[..at]));
                }
            } else if !is_quoted && matches!(byte, b'\n' | b'\r') {
                row_start = Some(at + 1);
            }
            at += 1;
        }
        row_start
    }
}
