//! JSON Lines, and a JSON array of objects.
//!
//! `rows` finds a chunk's objects, `members` sorts their values by key, `structure` learns their types, and `target`
//! converts them.

mod members;
mod non_finite;
mod rows;
mod structure;
mod target;
mod values;

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::Schema;
use memchr::memrchr_iter;

use self::members::Members;
pub(super) use self::non_finite::ENCODING;
use self::rows::Split;
use self::structure::Structure;
use self::target::{Misfits, Rows};
use self::values::Fault;
pub(super) use self::values::{Strings, text};

use super::chunks::{CHUNK_BYTES, Chunk, Chunks};
use super::decode::Text;
use crate::guessing::{self, Basis, Guessed};
use crate::input::Input;
use crate::parallel::Parallel;
use crate::source::Tables;
use crate::{Error, ImportOptions, Reject, Result, Table};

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

/// What was made of a chunk's rows.
struct Part<T> {
    made: T,
    open_arrays: i64,
    rejects: Vec<Reject>,
}

impl File {
    fn chunks(&self, size_bytes: usize) -> Result<impl Iterator<Item = Result<Chunk>> + Send + use<>> {
        Ok(Chunks::new(self.text.open()?, 1, size_bytes, |text| {
            line_boundary(text).or_else(|| last_object_end(text))
        }))
    }

    /// `work` may list rows that are to be set aside, which it has left out.
    fn parse<T>(
        &self,
        mut chunk: Chunk,
        basis: Basis,
        work: impl Fn(&Members<'_>, &mut Misfits) -> Result<T, Fault>,
    ) -> Result<Part<T>> {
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
        let report = &self.text.input.report;
        let rejects_max = report.takes_rejects().then(|| report.rejects_max());
        let mut rejects = Vec::new();
        loop {
            let (mut split, mut misfits) = (Split::of(&chunk, rejects_max)?, Misfits::new());
            let fault = match work(&split.objects, &mut misfits) {
                Ok(made) => {
                    let reject =
                        |(row, cause): (usize, _)| rows::reject(&chunk, split.spans[row].clone(), cause);
                    rejects
                        .extend(misfits.into_iter().take(report.rejects_max().saturating_add(1)).map(reject));
                    rejects.append(&mut split.rejects);
                    rejects.sort_by_key(|reject| reject.record);
                    return Ok(Part { made, open_arrays: split.open_arrays, rejects });
                }
                Err(fault) => fault,
            };
            // A fault deep inside a row is rare, so the row is blanked and the chunk read again. On a guess, the fault
            // may be the guess's.
            let may_reject = basis == Basis::EveryRow && rejects.len() < report.rejects_max();
            let Some(span) = split.span_of(&fault, &chunk).filter(|_| may_reject) else {
                return Err(rows::explain(fault, &chunk));
            };
            rejects.push(rows::reject(&chunk, span.clone(), fault.cause));
            chunk.text[span].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        }
    }

    fn structure(&self, chunk: Chunk, basis: Basis) -> Result<Part<Structure>> {
        self.parse(chunk, basis, |rows, _| Structure::of_objects(rows, 0))
    }

    fn batch(&self, chunk: Chunk, basis: Basis, target: &Rows) -> Result<Part<RecordBatch>> {
        self.parse(chunk, basis, |objects, misfits| {
            let takes_rejects = self.text.input.report.takes_rejects();
            let batch = RecordBatch::from(target.build(objects, takes_rejects.then_some(misfits))?);
            if misfits.is_empty() {
                return Ok(batch);
            }
            let is_good: BooleanArray =
                (0..batch.num_rows()).map(|row| Some(!misfits.contains_key(&row))).collect();
            arrow_select::filter::filter_record_batch(&batch, &is_good)
                .map_err(|error| target::refused(None, &error))
        })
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
        Ok(first.and_then(|chunk| Some(self.structure(chunk, Basis::Guess).ok()?.made)).filter(is_enough))
    }

    fn examine_every_row(self: &Arc<Self>) -> Result<Structure> {
        let (file, mut structure, mut open_arrays) = (Arc::clone(self), Structure::default(), 0);
        let report = &self.text.input.report;
        for part in
            Parallel::new(self.chunks(CHUNK_BYTES)?, move |chunk| file.structure(chunk, Basis::EveryRow))
        {
            let part = part?;
            // Too many bad rows end the import here, since they hide the rest of their chunk.
            part.rejects.into_iter().try_for_each(|reject| report.reject(reject, String::new()))?;
            structure.merge(part.made);
            open_arrays += part.open_arrays;
            if structure.key_count() > super::COLUMNS_MAX {
                return Err(Error::Unsupported(format!("the objects have {}", values::too_many_keys())));
            }
        }
        report.forget_rejects_after(0);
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
        let mut parts = Parallel::new(chunks, move |chunk| file.batch(chunk, basis, &target));
        let mut next_batch = move || {
            if let Some(part) = parts.next().transpose()? {
                part.rejects.into_iter().try_for_each(|reject| report.reject(reject, String::new()))?;
                open_arrays += part.open_arrays;
                return Ok(Some(part.made));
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
