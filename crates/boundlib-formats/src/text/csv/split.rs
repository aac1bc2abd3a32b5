//! Rows and cells. A quote opens a quoted cell only at the cell's start, after any spaces.

use memchr::{memchr, memrchr2};

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    pub(super) quotes: bool,
    /// Spaces around a cell without quotes are part of it.
    pub(super) keep_spaces: bool,
}

/// Where a cell lies in its text, which is under 2 GiB.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cell {
    pub(super) start: u32,
    /// The length, doubled, and one more if the cell was quoted.
    length_and_quoted: u32,
}

impl Cell {
    fn new(start: usize, end: usize, quoted: bool) -> Self {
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
    /// Appends the cells of the row at `position` and returns where the next row starts. Doubled quotes are
    /// undone in place. Empty cells past `cells_max` are dropped.
    #[inline]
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
            if self.quotes && text.get(start) == Some(&b'"') {
                (cell, position) = unquote(text, start)?;
                position = self.skip_spaces(text, position);
                if text.get(position).is_some_and(|&byte| !self.ends_cell(byte)) {
                    return Err(Fault::TextAfterQuote(position));
                }
            } else {
                let start = if self.keep_spaces { position } else { start };
                position = self.cell_end(text, start);
                let mut end = position;
                while end > start && text[end - 1] == b' ' && !self.keep_spaces {
                    end -= 1;
                }
                cell = Cell::new(start, end, false);
            }
            if cells.len() < full {
                cells.push(cell);
            } else if !cell.is_empty() {
                return Err(Fault::TooManyCells(cell.start as usize));
            }
            match text.get(position) {
                Some(&byte) if byte == self.delimiter => position += 1,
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
        let line_end =
            |from: usize, to: usize| memrchr2(b'\n', b'\r', &text[from..to]).map(|at| from + at + 1);
        let (mut quoted, mut open, mut last_quote) = (Vec::new(), None, None);
        for quote in memchr::memchr_iter(b'"', if self.quotes { text } else { &[] }) {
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

    fn starts_cell(self, before: &[u8]) -> bool {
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
        while text.get(position) == Some(&b' ') && self.delimiter != b' ' {
            position += 1;
        }
        position
    }

    /// Searches eight bytes at a time: cells are too short for `memchr` to pay for its call.
    #[inline]
    fn cell_end(self, text: &[u8], mut position: usize) -> usize {
        const ONES: u64 = u64::MAX / 255;
        while let Some(word) = text[position..].first_chunk() {
            let word = u64::from_le_bytes(*word);
            // The lowest set high bit marks the first byte equal to `byte`.
            let find = |byte: u8| {
                let difference = word ^ (ONES * u64::from(byte));
                difference.wrapping_sub(ONES) & !difference
            };
            let found = (find(self.delimiter) | find(b'\n') | find(b'\r')) & (ONES << 7);
            if found != 0 {
                return position + found.trailing_zeros() as usize / 8;
            }
            position += 8;
        }
        position + text[position..].iter().take_while(|&&byte| !self.ends_cell(byte)).count()
    }
}

/// The cell whose opening quote is at `open`, and the position after its closing quote.
fn unquote(text: &mut [u8], open: usize) -> Result<(Cell, usize), Fault> {
    let (mut read, mut written) = (open + 1, open + 1);
    loop {
        let quote = read + memchr(b'"', &text[read..]).ok_or(Fault::UnclosedQuote(open))?;
        let doubled = text.get(quote + 1) == Some(&b'"');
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
