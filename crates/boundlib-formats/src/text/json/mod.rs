//! JSON Lines, and a JSON array of objects.
//!
//! `members` sorts the values of a chunk's objects by key, `structure` learns their types, and `target` converts them.

mod members;
mod non_finite;
mod structure;
mod target;
mod values;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use memchr::memrchr_iter;

use self::members::{Members, Refusal};
pub(super) use self::non_finite::ENCODING;
use self::structure::Structure;
use self::target::Rows;
use self::values::Fault;
pub(super) use self::values::{Strings, text};

use super::chunks::{CHUNK_BYTES, Chunk, Chunks};
use super::decode::Text;
use super::excerpt;
use crate::guessing::{self, Basis, Guessed};
use crate::input::Input;
use crate::parallel::Parallel;
use crate::source::Tables;
use crate::{Error, ImportOptions, Result, Table};

/// The memory that one value takes while its chunk is parsed, however short its text.
const VALUE_BYTES: u64 = 64;

pub(crate) fn open(input: Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    Ok(guessing::tables([File {
        text: Text::new(input, options.encoding.as_deref())?,
        options: options.clone(),
    }]))
}

struct File {
    text: Text,
    options: ImportOptions,
}

impl File {
    fn chunks(&self, size_bytes: usize) -> Result<impl Iterator<Item = Result<Chunk>> + Send + use<>> {
        Ok(Chunks::new(self.text.open()?, 1, size_bytes, |text| {
            line_boundary(text).or_else(|| last_object_end(text))
        }))
    }

    /// What `work` makes of a chunk's rows, and how many more arrays it opens around them than it closes.
    fn parse<T>(
        &self,
        mut chunk: Chunk,
        work: impl FnOnce(&Members<'_>) -> Result<T, Fault>,
    ) -> Result<(T, i64)> {
        if chunk.text.len() > 2 * CHUNK_BYTES {
            let mut strings = Strings::default();
            let values = chunk
                .text
                .iter()
                .filter(|&&byte| strings.is_outside(byte) && matches!(byte, b',' | b'[' | b'{'))
                .count();
            let row = format_args!("the row at or after line {}", chunk.first_line);
            self.text.input.piece_limit().check(row, values as u64 * VALUE_BYTES)?;
        }
        values::disguise_non_finite(&mut chunk.text);
        self.text.check(&chunk)?;
        let (rows, open_arrays) = rows(&chunk)?;
        Ok((work(&rows).map_err(|fault| explain(fault, &chunk))?, open_arrays))
    }

    fn structure(&self, chunk: Chunk) -> Result<(Structure, i64)> {
        self.parse(chunk, |rows| Structure::of_objects(rows, 0))
    }
}

impl Guessed for File {
    type Findings = Structure;

    fn guess(&self) -> Result<Option<Structure>> {
        let first = self.chunks(CHUNK_BYTES)?.next().transpose()?;
        let is_enough = |structure: &Structure| {
            (1..=super::COLUMNS_MAX).contains(&structure.key_count())
                && self.options.types.keys().all(|name| structure.keys.names.contains(name))
        };
        Ok(first.and_then(|chunk| Some(self.structure(chunk).ok()?.0)).filter(is_enough))
    }

    fn examine_every_row(self: &Arc<Self>) -> Result<Structure> {
        let (file, mut structure, mut open_arrays) = (Arc::clone(self), Structure::default(), 0);
        for part in Parallel::new(self.chunks(CHUNK_BYTES)?, move |chunk| file.structure(chunk)) {
            let (later, opened) = part?;
            structure.merge(later);
            open_arrays += opened;
            if structure.key_count() > super::COLUMNS_MAX {
                return Err(Error::Unsupported(format!("the objects have {}", values::too_many_keys())));
            }
        }
        check_closed(open_arrays)?;
        if structure.key_count() == 0 {
            return Err(Error::Malformed("the file is empty: it has no object with a key.".into()));
        }
        Ok(structure)
    }

    fn read(self: &Arc<Self>, structure: Structure, basis: Basis) -> Result<Table> {
        let (target, notes) = Rows::plan(&structure, &self.options, basis)?;
        let schema = Arc::new(Schema::new(target.fields()));
        // Each key costs a cell in every row, however short the rows.
        let chunks = self.chunks(CHUNK_BYTES.min(16 * CHUNK_BYTES / structure.key_count()))?;
        let (file, report, mut open_arrays) = (Arc::clone(self), self.text.input.report.clone(), 0);
        let mut parts = Parallel::new(chunks, move |chunk| file.parse(chunk, |rows| target.build(rows)));
        let mut next_batch = move || {
            if let Some((rows, opened)) = parts.next().transpose()? {
                open_arrays += opened;
                return Ok(Some(RecordBatch::from(rows)));
            }
            check_closed(open_arrays)?;
            notes.iter().for_each(|note| report.note(note));
            Ok(None)
        };
        Ok(Table::from_fn(schema, move || next_batch().map_err(|error| basis.doubting(error))))
    }
}

fn check_closed(open_arrays: i64) -> Result<()> {
    match open_arrays {
        0 => Ok(()),
        _ => Err(Error::Malformed("the array of rows is never closed: the file was cut short.".into())),
    }
}

/// Only between rows can a `{` follow a `}` and a line end: no string holds a line end, and inside an array
/// there would be a comma.
fn line_boundary(text: &[u8]) -> Option<usize> {
    memrchr_iter(b'\n', text)
        .map(|at| at + 1)
        .find(|&at| text.get(at) == Some(&b'{') && text[..at].trim_ascii_end().ends_with(b"}"))
}

fn last_object_end(text: &[u8]) -> Option<usize> {
    let (mut depth, mut strings, mut end) = (0usize, Strings::default(), None);
    for (at, &byte) in text.iter().enumerate().filter(|(_, byte)| strings.is_outside(**byte)) {
        if byte == b'{' {
            depth += 1;
        } else if byte == b'}' {
            depth = depth.saturating_sub(1);
            end = if depth == 0 { Some(at + 1) } else { end };
        }
    }
    end
}

/// The objects of a chunk, and how many more arrays it opens around them than it closes.
fn rows(chunk: &Chunk) -> Result<(Members<'_>, i64)> {
    let text = std::str::from_utf8(&chunk.text).map_err(|error| Error::Malformed(error.to_string()))?;
    let (mut rows, mut open_arrays, mut position) = (Members::default(), 0, 0);
    while let Some(&byte) = chunk.text.get(position) {
        let rest = &text[position..];
        let line = || excerpt(rest.lines().next().unwrap_or_default().as_bytes());
        match byte {
            b'{' => match rows.push(rest) {
                Ok(length) => position += length - 1,
                Err(Refusal::Fault(fault)) => return Err(explain(fault, chunk)),
                Err(Refusal::Syntax(error)) => {
                    return Err(Error::Malformed(format!(
                        "the row at line {} ({}) is not valid JSON: {}. Correct or remove it.",
                        chunk.line_at(position),
                        line(),
                        values::cause(&error)
                    )));
                }
            },
            b'[' => open_arrays += 1,
            b']' => open_arrays -= 1,
            b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
            _ => {
                return Err(Error::Malformed(format!(
                    "line {}: {} is not a JSON object. Each row must be one, such as {{\"id\": 1}}.",
                    chunk.line_at(position),
                    line()
                )));
            }
        }
        position += 1;
    }
    Ok((rows, open_arrays))
}

fn explain(fault: Fault, chunk: &Chunk) -> Error {
    let offset = fault.address.saturating_sub(chunk.text.as_ptr().addr());
    Error::Malformed(format!("line {}: {}", chunk.line_at(offset), fault.cause))
}
