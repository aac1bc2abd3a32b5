//! Text in pieces that hold whole rows, so that each can be parsed alone.

use std::io::Read;

use crate::{Error, Result};

pub(super) const CHUNK_BYTES: usize = 1 << 19;
const ROW_BYTES_MAX: usize = 128 << 20;

pub(super) struct Chunk {
    pub(super) text: Vec<u8>,
    pub(super) first_line: u64,
}

impl Chunk {
    pub(super) fn line_at(&self, offset: usize) -> u64 {
        self.first_line + count_lines(&self.text[..offset.min(self.text.len())])
    }
}

/// Counts LF and CRLF, or CR where there is neither.
pub(super) fn count_lines(text: &[u8]) -> u64 {
    match memchr::memchr_iter(b'\n', text).count() {
        0 => memchr::memchr_iter(b'\r', text).count() as u64,
        count => count as u64,
    }
}

pub(super) struct Chunks<F> {
    reader: Box<dyn Read + Send>,
    /// Given text that starts at a row, the end of its last whole row.
    boundary: F,
    size_bytes: usize,
    /// How much the next chunk is likely to read. It starts at nothing, since most files are small.
    expected_bytes: usize,
    rest: Vec<u8>,
    line: u64,
}

impl<F: Fn(&[u8]) -> Option<usize>> Chunks<F> {
    pub(super) fn new(reader: Box<dyn Read + Send>, first_line: u64, size_bytes: usize, boundary: F) -> Self {
        Self { reader, boundary, size_bytes, expected_bytes: 0, rest: Vec::new(), line: first_line }
    }

    fn read(&mut self) -> Result<Option<Chunk>> {
        let mut text = Vec::with_capacity(self.rest.len() + std::mem::take(&mut self.expected_bytes));
        text.append(&mut self.rest);
        loop {
            // Doubling keeps the search for the end of a long row linear.
            let wanted = self.size_bytes.max(text.len());
            if (&mut self.reader).take(wanted as u64).read_to_end(&mut text)? < wanted {
                break;
            }
            if let Some(end) = (self.boundary)(&text) {
                self.rest.extend_from_slice(&text[end..]);
                text.truncate(end);
                self.expected_bytes = self.size_bytes;
                break;
            }
            if text.len() >= ROW_BYTES_MAX {
                return Err(Error::Malformed(format!(
                    "the row at line {} is longer than the limit of 128 MiB. Look there for a quote or bracket \
                     that is never closed.",
                    self.line
                )));
            }
        }
        let first_line = self.line;
        self.line += count_lines(&text);
        Ok((!text.is_empty()).then_some(Chunk { text, first_line }))
    }
}

impl<F: Fn(&[u8]) -> Option<usize>> Iterator for Chunks<F> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        self.read().transpose()
    }
}
