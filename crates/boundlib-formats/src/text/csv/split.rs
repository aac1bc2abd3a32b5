//! Rows and cells. A quote opens a quoted cell only at the cell's start, after any spaces.

use memchr::{memchr, memchr3, memrchr2};

use super::marks::Marks;

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    pub(super) quote: Option<u8>,
    /// Spaces around a cell without quotes are part of it.
    pub(super) keep_spaces: bool,
    /// A backslash makes text of a quote, a separator or a line end.
    pub(super) backslashes: bool,
    /// Lines may be comments, which start with `#`.
    pub(super) comments: bool,
    /// In aligned text, the fewest spaces that part two cells.
    pub(super) gap: Option<usize>,
}

/// Where a cell lies in its text, which is under 2 GiB.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cell {
    pub(super) start: u32,
    /// The length, doubled, and one more if the cell was quoted.
    length_and_quoted: u32,
}

impl Cell {
    pub(super) fn new(start: usize, end: usize, quoted: bool) -> Self {
        Self { start: start as u32, length_and_quoted: ((end - start) as u32) << 1 | u32::from(quoted) }
    }

    #[inline]
    pub(super) fn bytes(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..][..(self.length_and_quoted >> 1) as usize]
    }

    pub(super) fn is_quoted(self) -> bool {
        self.length_and_quoted & 1 == 1
    }

    /// Empty, and not even quoted.
    #[inline]
    pub(super) fn is_void(self) -> bool {
        self.length_and_quoted == 0
    }

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.length_and_quoted < 2
    }
}

/// What is wrong with a row, and at which offset.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    UnclosedQuote(usize),
    TextAfterQuote(usize),
    TooManyCells(usize),
}

impl Dialect {
    /// What [`Self::split_plain_row`] needs to know of a text.
    pub(super) fn marks(self, text: &[u8]) -> Marks {
        Marks::new([self.delimiter, b'\n', b'\r', self.quote.unwrap_or(b'\n')], text)
    }

    /// [`Self::split_row`] for the usual row, at several times its speed: one that fills `cells` exactly, and
    /// has no doubled or stray quote and no space beside a quote. After `None`, `marks` must seek.
    #[inline]
    pub(super) fn split_plain_row(
        self,
        text: &[u8],
        mut start: usize,
        marks: &mut Marks,
        cells: &mut [Cell],
    ) -> Option<usize> {
        let mut ending = self.delimiter;
        for cell in cells {
            if ending != self.delimiter {
                return None;
            }
            let mut end = marks.next(text)?;
            if Some(text[end]) == self.quote && end == start {
                let mut close = marks.next(text)?;
                while text[close] != text[start] {
                    close = marks.next(text)?;
                }
                end = marks.next(text).filter(|&end| end == close + 1)?;
                *cell = Cell::new(start + 1, close, true);
            } else if text[start] == b' ' || text[end.saturating_sub(1)] == b' ' {
                *cell = self.bare_cell(text, start, end);
            } else {
                *cell = Cell::new(start, end, false);
            }
            (ending, start) = (text[end], end + 1);
        }
        match ending {
            b'\r' if text.get(start) == Some(&b'\n') => marks.next(text).map(|end| end + 1),
            b'\r' | b'\n' => Some(start),
            _ => None,
        }
    }

    pub(super) fn bare_cell(self, text: &[u8], mut start: usize, mut end: usize) -> Cell {
        if !self.keep_spaces {
            start += text[start..end].iter().take_while(|&&byte| byte == b' ').count();
            end -= text[start..end].iter().rev().take_while(|&&byte| byte == b' ').count();
        }
        Cell::new(start, end, false)
    }

    /// Appends the cells of the row at `position` and returns where the next row starts. Doubled quotes are
    /// undone in place. Empty cells past `cells_max` are dropped.
    pub(super) fn split_row(
        self,
        text: &mut [u8],
        mut position: usize,
        cells: &mut Vec<Cell>,
        cells_max: usize,
    ) -> Result<usize, Fault> {
        let full = cells.len() + cells_max;
        loop {
            let start = self.skip_spaces(text, position);
            let cell;
            if self.is_unusual() {
                let is_quoted = self.quote.is_some() && text.get(start).copied() == self.quote;
                let end;
                (cell, end) =
                    self.unusual_cell(text, if is_quoted || self.gap.is_some() { start } else { position })?;
                position = self.skip_spaces(text, end);
                match text.get(position) {
                    // The gap itself was the separator.
                    Some(&byte) if self.gap.is_some() && position > end && !matches!(byte, b'\n' | b'\r') => {
                        position -= 1
                    }
                    Some(&byte) if !self.ends_cell(byte) => return Err(Fault::TextAfterQuote(position)),
                    _ => {}
                }
            } else if self.quote.is_some() && text.get(start).copied() == self.quote {
                (cell, position) = unquote(text, start)?;
                position = self.skip_spaces(text, position);
                if text.get(position).is_some_and(|&byte| !self.ends_cell(byte)) {
                    return Err(Fault::TextAfterQuote(position));
                }
            } else {
                let end =
                    memchr3(self.delimiter, b'\n', b'\r', &text[start..]).map_or(text.len(), |at| start + at);
                (cell, position) = (self.bare_cell(text, position, end), end);
            }
            if cells.len() < full {
                cells.push(cell);
            } else if !cell.is_empty() {
                return Err(Fault::TooManyCells(cell.start as usize));
            }
            match text.get(position) {
                Some(&byte) if byte == self.delimiter || (self.gap.is_some() && byte == b'\t') => {
                    position += 1
                }
                Some(b'\r') if text.get(position + 1) == Some(&b'\n') => return Ok(position + 2),
                Some(_) => return Ok(position + 1),
                None => return Ok(position),
            }
        }
    }

    /// The end of the last whole row of `text`, which starts at a row.
    pub(super) fn last_row_end(self, text: &[u8]) -> Option<usize> {
        // A final CR may be half of a CRLF.
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if self.is_unusual() || self.comments {
            return self.last_row_end_slowly(text);
        }
        let line_end =
            |from: usize, to: usize| memrchr2(b'\n', b'\r', &text[from..to]).map(|at| from + at + 1);
        let (mut quoted, mut open, mut last_quote) = (Vec::new(), None, None);
        let first_quote = self.quote.and_then(|quote| memchr(quote, text));
        let mut quotes = Marks::new([self.quote.unwrap_or(b'"'); 4], text);
        while let Some(quote) = first_quote.and_then(|_| quotes.next(text)) {
            if let Some(start) = open.take() {
                quoted.push(start..quote);
                last_quote = Some(quote);
            } else if last_quote.is_some_and(|last| last + 1 == quote) || self.starts_cell(&text[..quote]) {
                open = Some(quote);
            }
        }
        let mut to = open.unwrap_or(text.len());
        for span in quoted.iter().rev() {
            if let Some(end) = line_end(span.end, to) {
                return Some(end);
            }
            to = span.start;
        }
        line_end(0, to)
    }

    pub(super) fn starts_cell(self, before: &[u8]) -> bool {
        before
            .iter()
            .rfind(|&&byte| byte != b' ' || byte == self.delimiter)
            .is_none_or(|&byte| self.ends_cell(byte))
    }

    #[inline]
    fn ends_cell(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    #[inline]
    fn skip_spaces(self, text: &[u8], mut position: usize) -> usize {
        let is_space = |&byte: &u8| {
            if self.gap.is_some() {
                matches!(byte, b' ' | b'\t')
            } else {
                byte == b' ' && byte != self.delimiter
            }
        };
        while text.get(position).is_some_and(is_space) {
            position += 1;
        }
        position
    }
}

/// The cell whose opening quote is at `open`, and the position after its closing quote.
fn unquote(text: &mut [u8], open: usize) -> Result<(Cell, usize), Fault> {
    let (mut read, mut written) = (open + 1, open + 1);
    loop {
        let quote = read + memchr(text[open], &text[read..]).ok_or(Fault::UnclosedQuote(open))?;
        let doubled = text.get(quote + 1) == Some(&text[open]);
        let end = quote + usize::from(doubled);
        if written < read {
            text.copy_within(read..end, written);
            // Stale copies of line ends would spoil the line numbers in messages.
            text[(written + end - read).max(read)..end].fill(b' ');
        }
        written += end - read;
        if !doubled {
            return Ok((Cell::new(open + 1, written, true), quote + 1));
        }
        read = quote + 2;
    }
}
