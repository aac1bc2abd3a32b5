//! JSON Lines, and a JSON array of objects. One pass learns the keys and types, and a second converts.

mod shape;
mod values;

use std::sync::Arc;

use arrow_array::{RecordBatch, StructArray};
use arrow_schema::Schema;
use memchr::memrchr_iter;
use serde_json::value::RawValue;

use self::shape::{Shape, Target};
use self::values::{Fault, Strings};
use super::chunks::{CHUNK_BYTES, Chunk, Chunks};
use super::decode::Text;
use super::excerpt;
use super::parallel::Parallel;
use crate::input::Input;
use crate::source::Tables;
use crate::{Error, ImportOptions, Result, Table};

pub(crate) fn open(input: Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    let mut text = Text::new(input, options.encoding.as_deref())?;
    let shape = match survey(&text) {
        Err(_) if text.fall_back()? => survey(&text)?,
        shape => shape?,
    };
    if shape.key_count() == 0 {
        return Err(Error::Malformed("the file is empty: it has no object with a key.".into()));
    }
    // Each key costs a cell in every row, however short the rows.
    let size_bytes = CHUNK_BYTES.min(16 * CHUNK_BYTES / shape.key_count());
    let target = Target::for_rows(&shape, options, &text.input.report)?;
    let schema = Arc::new(Schema::new(target.fields()));
    let batches = Parallel::new(chunks(&text, size_bytes)?, move |mut chunk: Chunk| {
        values::disguise_non_finite(&mut chunk.text);
        let (rows, _) = rows(&chunk)?;
        let rows: Vec<_> = rows.into_iter().map(Some).collect();
        let array = target.build(&rows).map_err(|fault| explain(fault, &chunk))?;
        Ok(RecordBatch::from(StructArray::from(array.to_data())))
    });
    Ok(Box::new(Some(Table::new(schema, batches))))
}

fn survey(text: &Text) -> Result<Shape> {
    let checker = text.clone();
    let parts = Parallel::new(chunks(text, CHUNK_BYTES)?, move |mut chunk: Chunk| {
        values::disguise_non_finite(&mut chunk.text);
        checker.check(&chunk)?;
        let (rows, open_arrays) = rows(&chunk)?;
        Ok((Shape::of(&rows, 0).map_err(|fault| explain(fault, &chunk))?, open_arrays))
    });
    let (mut shape, mut open_arrays) = (Shape::default(), 0);
    for part in parts {
        let (later, opened) = part?;
        shape.merge(later);
        open_arrays += opened;
        if shape.key_count() > super::COLUMNS_MAX {
            return Err(Error::Unsupported(format!("the objects have {}", values::too_many_keys())));
        }
    }
    if open_arrays != 0 {
        return Err(Error::Malformed("the array of rows is never closed: the file was cut short.".into()));
    }
    Ok(shape)
}

fn chunks(text: &Text, size_bytes: usize) -> Result<impl Iterator<Item = Result<Chunk>> + Send + use<>> {
    Ok(Chunks::new(text.open()?, 1, size_bytes, |text| line_boundary(text).or_else(|| last_object_end(text))))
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
fn rows(chunk: &Chunk) -> Result<(Vec<&str>, i64)> {
    let text = std::str::from_utf8(&chunk.text).map_err(|error| Error::Malformed(error.to_string()))?;
    let (mut rows, mut open_arrays, mut position) = (Vec::new(), 0, 0);
    while let Some(&byte) = chunk.text.get(position) {
        let rest = &text[position..];
        let line = || excerpt(rest.lines().next().unwrap_or_default().as_bytes());
        match byte {
            b'{' => match serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>().next() {
                Some(Ok(row)) => {
                    rows.push(row.get());
                    position += row.get().len() - 1;
                }
                Some(Err(error)) => {
                    return Err(Error::Malformed(format!(
                        "the row at line {} ({}) is not valid JSON: {}. Correct or remove it.",
                        chunk.line_at(position),
                        line(),
                        values::cause(&error)
                    )));
                }
                None => break,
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
