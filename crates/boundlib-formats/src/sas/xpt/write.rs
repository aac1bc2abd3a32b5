//! Export: a stream of batches as a transport file of one member.
//!
//! The header gives each variable's length, which only the last row settles. So rows go first to a
//! temporary file, with text unpadded, and from there to the output.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use arrow_array::cast::AsArray;
use arrow_array::{Array, LargeStringArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};

use super::header::{self, Limits};
use super::values::{self, Refusal, SasType};
use super::{CARD_BYTES, MEMBER_START, row_count};
use crate::encoding::Charset;
use crate::export::Export;
use crate::metadata::{FORMAT, INFORMAT, LABEL, LENGTH, LETTERS_OF, SAS_UNIT};

use crate::sas::display_format::Meaning;
use crate::sas::{DisplayFormat, Variable, text};
use crate::spool::in_temporary_file;
use crate::{Error, Report, Result, hex_float};

pub(crate) fn write(export: Export<'_>) -> Result<()> {
    let Export { schema, batches, output, options, report } = export;
    let limits = Limits::of(options.xpt_version.unwrap_or(5))?;
    let encoding = options.encoding.as_deref().map_or(Ok(Charset::UTF_8), text::encoding_named)?;
    let name = options.name.as_deref().unwrap_or("DATA");
    limits.check_name(name).map_err(|why| {
        Error::Unsupported(format!("the table's name {name:?} {why}, or give another as --name."))
    })?;
    let label = encode(encoding, schema.metadata().get(LABEL).map_or("", String::as_str))
        .and_then(|label| {
            (label.len() <= header::LABEL_BYTES).then_some(label.into_owned()).ok_or("it is over 40 bytes")
        })
        .map_err(|why| {
            Error::Unsupported(format!("the table's label cannot be written: {why}. Change the label."))
        })?;
    let mut columns = describe(&schema, limits, encoding, report)?;

    let mut spool = BufWriter::with_capacity(1 << 16, tempfile::tempfile().map_err(in_temporary_file)?);
    let (mut rows, mut bytes) = (0, Vec::new());
    for batch in batches {
        let batch = batch?;
        bytes.clear();
        pack(&mut columns, &batch, limits, encoding, &mut bytes).map_err(|(column, (index, why))| {
            let value =
                arrow_cast::display::array_value_to_string(batch.column(column), index).unwrap_or_default();
            let (name, value) = (schema.field(column).name(), value.chars().take(40).collect::<String>());
            Error::Unsupported(format!(
                "row {}, column {name:?}: {value:?} cannot be written: {why}.",
                rows + index as u64
            ))
        })?;
        spool.write_all(&bytes).map_err(in_temporary_file)?;
        rows += batch.num_rows() as u64;
    }
    let mut spool = spool.into_inner().map_err(|error| in_temporary_file(error.into_error()))?;
    spool.rewind()?;

    let variables = lay_out(columns, limits);
    output.write_all(&header::build(limits, name, &label, &variables, rows))?;
    let blanks = unpack(spool, &variables, rows, output)?;
    let row_bytes: u64 = variables.iter().map(|variable| variable.length as u64).sum();
    let size = (rows * row_bytes).next_multiple_of(CARD_BYTES as u64);
    let padding = size - rows * row_bytes;
    if !limits.is_long && row_count(size, blanks + padding, row_bytes) != Some(rows) {
        return Err(Error::Unsupported(
            "the last row is all blank, which version 5 cannot tell from padding. Give --xpt-version 8."
                .into(),
        ));
    }
    Ok(output.write_all(&[b' '; CARD_BYTES][..padding as usize])?)
}

struct Column {
    index: usize,
    /// The column that holds its special missing letters.
    letters: Option<usize>,
    /// `length` is the one that the metadata asks for, or 0.
    variable: Variable,
    /// The most bytes that a value has needed, and for a number the most as an IEEE double.
    needed: usize,
    needed_ieee: usize,
}

fn encode<'a>(encoding: Charset, text: &'a str) -> Result<std::borrow::Cow<'a, [u8]>, &'static str> {
    encoding.encode(text).map_err(|_| "--encoding lacks one of its characters")
}

fn describe(schema: &Schema, limits: Limits, encoding: Charset, report: &Report) -> Result<Vec<Column>> {
    let fields = schema.fields();
    let owner = |field: &Field| {
        let (index, owner) = fields.find(field.metadata().get(LETTERS_OF)?)?;
        let fits = SasType::of(field.data_type())? == SasType::Text
            && SasType::of(owner.data_type())? != SasType::Text;
        fits.then_some(index)
    };
    let owners: Vec<Option<usize>> = fields.iter().map(|field| owner(field)).collect();
    let letters_of: HashMap<usize, usize> =
        (0..).zip(&owners).filter_map(|(index, owner)| Some(((*owner)?, index))).collect();
    let (mut columns, mut names) = (Vec::new(), HashSet::new());
    for (index, field) in fields.iter().enumerate().filter(|(index, _)| owners[*index].is_none()) {
        let refuse = |why: String| Error::Unsupported(format!("column {:?}: {why}.", field.name()));
        let variable = variable(field, limits, encoding, report).map_err(refuse)?;
        if !names.insert(field.name().to_ascii_uppercase()) {
            return Err(refuse("SAS ignores case, so another column has the same name. Rename one".into()));
        }
        let letters = letters_of.get(&index).copied();
        columns.push(Column { index, letters, variable, needed: 0, needed_ieee: 0 });
    }
    if !(1..=limits.variables).contains(&columns.len()) {
        return Err(Error::Unsupported(format!(
            "this version holds 1 to {} columns. Choose some with --columns.",
            limits.variables
        )));
    }
    Ok(columns)
}

fn variable(field: &Field, limits: Limits, encoding: Charset, report: &Report) -> Result<Variable, String> {
    let (name, metadata) = (field.name(), |key: &str| field.metadata().get(key).map_or("", String::as_str));
    let sas_type = SasType::of(field.data_type()).ok_or_else(|| {
        format!(
            "SAS has only numbers and text, and this is {}. Leave it out with --columns",
            field.data_type()
        )
    })?;
    limits.check_name(name).map_err(|why| format!("its name {why}, or rename the column"))?;
    let label =
        encode(encoding, metadata(LABEL)).map_err(|why| format!("its label cannot be written: {why}"))?;
    limits
        .check_length(label.len(), limits.label_bytes)
        .map_err(|why| format!("its label {why}, or shorten the label"))?;
    let suits = |format: &DisplayFormat| match sas_type {
        SasType::Text => format.is_empty() || format.name.starts_with('$'),
        SasType::Numeric(Meaning::Number) => !format.name.starts_with('$'),
        SasType::Numeric(meaning) => {
            let counts_days = meaning == Meaning::Timestamp && !metadata(SAS_UNIT).is_empty();
            (counts_days && format.meaning() == Meaning::Date)
                || format.meaning() == meaning
                || (meaning == Meaning::Timestamp && format.takes_datetimes())
        }
    };
    let format = DisplayFormat::parse(metadata(FORMAT)).filter(suits).unwrap_or_else(|| {
        if !metadata(FORMAT).is_empty() {
            report.note(format!(
                "Column {name:?}: {:?} is not a SAS format for its type, and was left out.",
                metadata(FORMAT)
            ));
        }
        match sas_type {
            SasType::Numeric(Meaning::Date) => DisplayFormat::new(b"DATE", 9, 0),
            SasType::Numeric(Meaning::Timestamp) => DisplayFormat::new(b"DATETIME", 20, 0),
            SasType::Numeric(Meaning::Time) => DisplayFormat::new(b"TIME", 8, 0),
            _ => DisplayFormat::default(),
        }
    });
    limits
        .check_length(format.name.len(), limits.name_bytes)
        .map_err(|why| format!("its format's name {why}, or change the format"))?;
    let reads_its_type =
        |informat: &DisplayFormat| informat.name.starts_with('$') == (sas_type == SasType::Text);
    let informat = DisplayFormat::parse(metadata(INFORMAT)).filter(reads_its_type).unwrap_or_default();
    let informat = if informat.name.len() <= limits.name_bytes {
        informat
    } else {
        report.note(format!("Column {name:?}: the name of its informat {informat} is too long for this version, so that was left out."));
        DisplayFormat::default()
    };
    if let DataType::Timestamp(_, Some(_)) = field.data_type() {
        report.note(format!("Column {name:?} was written in UTC, since SAS keeps no time zone."));
    }
    let (is_numeric, length) = (sas_type != SasType::Text, metadata(LENGTH).parse().unwrap_or(0));
    Ok(Variable {
        name: name.clone().into_bytes(),
        label: label.into_owned(),
        format,
        informat,
        is_numeric,
        offset: 0,
        length,
    })
}

enum Cells {
    Numbers(Vec<u64>),
    Text(LargeStringArray),
}

/// Appends rows of 8-byte numbers and counted text. An error comes with its column's index.
fn pack(
    columns: &mut [Column],
    batch: &RecordBatch,
    limits: Limits,
    encoding: Charset,
    out: &mut Vec<u8>,
) -> Result<(), (usize, Refusal)> {
    let cells =
        columns.iter_mut().map(|column| column.cells(batch).map_err(|refusal| (column.index, refusal)));
    let cells: Vec<Cells> = cells.collect::<Result<_, _>>()?;
    let header_finder = memchr::memmem::Finder::new(MEMBER_START);
    for row in 0..batch.num_rows() {
        for (column, cells) in columns.iter_mut().zip(&cells) {
            match cells {
                Cells::Numbers(words) => out.extend(words[row].to_be_bytes()),
                Cells::Text(array) => {
                    let refuse = |why| (column.index, (row, why));
                    let text = if array.is_null(row) { "" } else { array.value(row).trim_end_matches(' ') };
                    let bytes = encode(encoding, text).map_err(refuse)?;
                    if bytes.len() > limits.text_bytes {
                        return Err(refuse(limits.text_too_long));
                    } else if bytes.len() >= MEMBER_START.len() && header_finder.find(&bytes).is_some() {
                        return Err(refuse("readers would take it for the start of another member"));
                    }
                    out.extend((bytes.len() as u16).to_be_bytes());
                    out.extend_from_slice(&bytes);
                    column.needed = column.needed.max(bytes.len());
                }
            }
        }
    }
    Ok(())
}

impl Column {
    fn cells(&mut self, batch: &RecordBatch) -> Result<Cells, Refusal> {
        let text = |index| {
            values::cast(batch.column(index), &DataType::LargeUtf8)
                .map(|text| text.as_string::<i64>().clone())
        };
        if !self.variable.is_numeric {
            return text(self.index).map(Cells::Text);
        }
        let letters = self.letters.map(text).transpose()?;
        let significant_bytes = |word: u64| 8 - word.trailing_zeros() as usize / 8;
        let words = values::doubles(batch.column(self.index), self.variable.format.meaning())?
            .into_iter()
            .enumerate()
            .map(|(row, value)| {
                if value.is_nan() {
                    let letter = letters
                        .as_ref()
                        .filter(|letters| letters.is_valid(row))
                        .map(|letters| letters.value(row));
                    return match letter.unwrap_or("").as_bytes() {
                        [] => Ok(u64::from(b'.') << 56),
                        &[tag @ (b'_' | b'A'..=b'Z' | b'a'..=b'z')] => {
                            Ok(u64::from(tag.to_ascii_uppercase()) << 56)
                        }
                        _ => Err((row, "its special missing letter is not one of A to Z and _")),
                    };
                }
                // Adding zero turns -0 into 0.
                let word = hex_float::from_f64(value + 0.0)
                    .ok_or((row, "the format holds sizes from 5.4e-79 to 7.2e75"))?;
                self.needed = self.needed.max(significant_bytes(word));
                self.needed_ieee = self.needed_ieee.max(significant_bytes(value.to_bits()));
                Ok(word)
            });
        words.collect::<Result<_, _>>().map(Cells::Numbers)
    }
}

/// Keeps each length that the metadata gives, unless a value needs more.
fn lay_out(columns: Vec<Column>, limits: Limits) -> Vec<Variable> {
    let mut offset = 0;
    let variables = columns.into_iter().map(|Column { variable, needed, needed_ieee, .. }| {
        let length = match variable.length {
            wanted if !variable.is_numeric => wanted.clamp(1, limits.text_bytes).max(needed),
            // SAS will keep only this many bytes of the double.
            wanted @ 3..8 if needed_ieee <= wanted => wanted.max(needed),
            _ => 8,
        };
        offset += length;
        Variable { offset: offset - length, length, ..variable }
    });
    variables.collect()
}

/// Writes the rows at their final widths, and returns the number of blanks that they end in.
fn unpack(spool: File, variables: &[Variable], rows: u64, output: &mut dyn Write) -> io::Result<u64> {
    let mut spool = BufReader::with_capacity(1 << 16, spool);
    let mut row = vec![0; variables.iter().map(|variable| variable.length).sum()];
    let mut blanks = 0;
    for _ in 0..rows {
        row.fill(b' ');
        for variable in variables {
            let cell = &mut row[variable.offset..][..variable.length];
            let mut word = [0; 8];
            if variable.is_numeric {
                spool.read_exact(&mut word)?;
                cell.copy_from_slice(&word[..variable.length]);
            } else {
                spool.read_exact(&mut word[6..])?;
                spool.read_exact(&mut cell[..u64::from_be_bytes(word) as usize])?;
            }
        }
        let own = row.iter().rev().take(CARD_BYTES).take_while(|&&byte| byte == b' ').count();
        blanks = own as u64 + if own == row.len() { blanks } else { 0 };
        output.write_all(&row)?;
    }
    Ok(blanks)
}
