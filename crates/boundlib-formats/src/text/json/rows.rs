//! A chunk as rows, less the lines that are set aside.

use std::ops::Range;

use super::members::{Members, Refusal};
use super::values::{self, Fault};
use crate::text::chunks::Chunk;
use crate::text::excerpt;
use crate::{Error, Reject, Result};

pub(super) struct Split<'a> {
    pub(super) objects: Members<'a>,
    /// Where each object lies in the chunk.
    pub(super) spans: Vec<Range<usize>>,
    /// How many more arrays the chunk opens around its objects than it closes.
    pub(super) open_arrays: i64,
    pub(super) rejects: Vec<Reject>,
}

/// What there was as a line began, to go back to if it proves bad.
#[derive(Default)]
struct LineStart {
    position: usize,
    objects: usize,
    keys: usize,
    open_arrays: i64,
}

impl<'a> Split<'a> {
    /// Without `rejects_max` a bad line is an error. With it, the chunk is left once it has more bad lines than that.
    pub(super) fn of(chunk: &'a Chunk, rejects_max: Option<usize>) -> Result<Self> {
        let text = std::str::from_utf8(&chunk.text).map_err(|error| Error::Malformed(error.to_string()))?;
        let mut split =
            Self { objects: Members::default(), spans: Vec::new(), open_arrays: 0, rejects: Vec::new() };
        let (mut position, mut line) = (0, LineStart::default());
        while position < text.len() && split.rejects.len() <= rejects_max.unwrap_or(0) {
            if text[..position].ends_with('\n') {
                let (objects, keys) = (split.spans.len(), split.objects.keys.names.len());
                line = LineStart { position, objects, keys, open_arrays: split.open_arrays };
            }
            position = match split.step(text, position) {
                Ok(next) => next,
                Err(fault) if rejects_max.is_some() && starts_a_row(chunk, line.position) => {
                    let end = next_row(text, position);
                    split.objects.truncate(line.objects, line.keys);
                    split.spans.truncate(line.objects);
                    split.open_arrays = line.open_arrays;
                    split.rejects.push(reject(chunk, line.position..end, fault.cause));
                    end
                }
                Err(fault) => return Err(explain(fault, chunk)),
            };
        }
        Ok(split)
    }

    /// Takes in what starts at `position`, and returns where that ends.
    fn step(&mut self, text: &'a str, position: usize) -> Result<usize, Fault> {
        let rest = &text[position..];
        let line = || excerpt(rest.lines().next().unwrap_or_default().as_bytes());
        match text.as_bytes()[position] {
            b'{' => {
                let length = self.objects.push(rest).map_err(|refusal| match refusal {
                    Refusal::Fault(fault) => fault,
                    Refusal::Syntax(error) => {
                        let cause = values::cause(&error);
                        Fault::at(
                            rest,
                            format!("{} is not valid JSON: {cause}. Correct or remove it.", line()),
                        )
                    }
                })?;
                self.spans.push(position..position + length);
                return Ok(position + length);
            }
            b'[' => self.open_arrays += 1,
            b']' => self.open_arrays -= 1,
            b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
            _ => {
                let cause =
                    format!("{} is not a JSON object. Each row must be one, such as {{\"id\": 1}}.", line());
                return Err(Fault::at(rest, cause));
            }
        }
        Ok(position + 1)
    }

    /// Where the object with this fault lies.
    pub(super) fn span_of(&self, fault: &Fault, chunk: &Chunk) -> Option<Range<usize>> {
        let offset = fault.address.checked_sub(chunk.text.as_ptr().addr())?;
        self.spans.iter().find(|span| span.contains(&offset)).cloned()
    }
}

/// Inside an array of rows, indented or on one line, nothing tells where a broken row ends.
fn starts_a_row(chunk: &Chunk, position: usize) -> bool {
    match chunk.text[position] {
        b'[' => (chunk.first_line, position) != (1, 0),
        byte => byte != b',' && !byte.is_ascii_whitespace(),
    }
}

/// The next line that doesn't go on with an indented object, or else the end.
fn next_row(text: &str, position: usize) -> usize {
    let mut starts = text[position..].match_indices('\n').map(|(at, _)| position + at + 1);
    starts.find(|&start| !text[start..].starts_with([' ', '\t', '\r', '\n', '}'])).unwrap_or(text.len())
}

pub(super) fn reject(chunk: &Chunk, span: Range<usize>, cause: String) -> Reject {
    let record = chunk.line_at(span.start);
    let data = values::undisguised(String::from_utf8_lossy(&chunk.text[span]).trim_end()).into_owned();
    Reject { record, offset: None, cause: cause.trim_end_matches('.').to_owned(), data }
}

pub(super) fn explain(fault: Fault, chunk: &Chunk) -> Error {
    let offset = fault.address.saturating_sub(chunk.text.as_ptr().addr());
    Error::Malformed(format!("line {}: {}", chunk.line_at(offset), fault.cause))
}
