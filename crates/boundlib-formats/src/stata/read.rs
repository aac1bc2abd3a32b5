//! Import: rows of fixed width as batches.

use std::collections::HashMap;
use std::io::{Seek, SeekFrom};
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Float64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::damaged;
use super::header::{Header, Storage, Variable};
use super::labels::Appendix;
use super::values::{self, Meaning, Number};
use crate::arrays::cast;
use crate::encoding::Charset;
use crate::guessing::{self, Basis, Guessed};
use crate::input::{Input, InputFile};
use crate::limits::PieceLimit;
use crate::metadata::LABEL;
use crate::missing_letters::{self, LetterColumns};
use crate::source::Tables;
use crate::{Error, ImportOptions, Report, Result, Table, value_labels};

const BATCH_BYTES: u64 = 1 << 20;
/// The key of a column's display format, such as `%tm`. SAS's formats have another.
const FORMAT_KEY: &str = "stata_format";

pub(crate) fn open(input: &Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    let (file, limit) = (input.seekable()?, input.piece_limit());
    let header = Header::read(file.clone(), options.encoding.as_deref().map(Charset::named).transpose()?)?;
    let appendix = Appendix::read(file.clone(), &header, limit)?;
    Ok(guessing::tables([DataSet {
        file,
        header,
        appendix,
        limit,
        options: options.clone(),
        report: input.report.clone(),
    }]))
}

struct DataSet {
    file: InputFile,
    header: Header,
    appendix: Appendix,
    limit: PieceLimit,
    options: ImportOptions,
    report: Report,
}

/// What becomes of one variable.
#[derive(Clone, Copy, PartialEq)]
struct Choice {
    meaning: Meaning,
    /// Whether a column of special missing letters follows it.
    has_letters: bool,
}

impl DataSet {
    /// Whole rows, few enough to hold with their long texts.
    fn batches(self: &Arc<Self>) -> impl Iterator<Item = Result<Vec<u8>>> + Send + use<> {
        let (set, mut done) = (Arc::clone(self), 0);
        self.report.start(self.file.size_bytes());
        let mut next = move || {
            let (row_bytes, mut file) = (set.header.row_bytes, set.file.clone());
            file.seek(SeekFrom::Start(set.header.rows_at + done * row_bytes as u64))?;
            let mut rows = file.read_vec(
                (BATCH_BYTES / row_bytes as u64).max(1).min(set.header.rows - done) * row_bytes as u64,
            )?;
            let long: Vec<_> = set
                .header
                .variables
                .iter()
                .filter(|variable| variable.storage == Storage::LongText)
                .collect();
            let (mut text_bytes, mut count) = (0, 0);
            for row in rows.chunks(row_bytes) {
                for variable in &long {
                    text_bytes += set.long_text(cell(variable, row))?.1;
                }
                count += 1;
                if text_bytes > 16 * BATCH_BYTES {
                    break;
                }
            }
            set.limit.check("a row's long texts", text_bytes)?;
            rows.truncate(count * row_bytes);
            done += count as u64;
            Ok((count > 0).then_some(rows))
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// The offset and length of the text that a cell's key stands for.
    fn long_text(&self, cell: &[u8]) -> Result<(u64, u64)> {
        let spelling = self.header.spelling;
        let (variable, row) = cell.split_at(if spelling.release == 119 { 3 } else { spelling.pick(4, 2) });
        match (spelling.number(variable), spelling.number(row)) {
            (0, 0) => Ok((0, 0)),
            key => {
                self.appendix.long_texts.get(&key).copied().ok_or_else(|| damaged("a long text is missing"))
            }
        }
    }

    fn numbers<'a>(&'a self, variable: &'a Variable, rows: &'a [u8]) -> impl Iterator<Item = Number> + 'a {
        let cells = rows.chunks(self.header.row_bytes).map(|row| cell(variable, row));
        cells.map_while(|cell| values::number(self.header.spelling, variable.storage, cell))
    }

    /// Widens the choices until they fit `rows`.
    fn fit(&self, choices: &mut [Choice], rows: &[u8]) {
        for (choice, variable) in choices.iter_mut().zip(&self.header.variables) {
            for number in self.numbers(variable, rows) {
                match number {
                    Number::Value(value) if choice.meaning.convert(value).is_none() => {
                        choice.meaning = Meaning::Number
                    }
                    Number::Missing(Some(_)) => {
                        choice.has_letters |= self.options.special_missing != Some(false)
                    }
                    _ => {}
                }
            }
        }
    }

    fn declared(&self) -> Vec<Choice> {
        let existing = self.options.like.as_deref().map(missing_letters::positions).unwrap_or_default();
        let choice = |variable: &Variable| Choice {
            meaning: if self.options.raw_dates { Meaning::Number } else { Meaning::of(variable) },
            has_letters: existing.contains_key(variable.name.as_str())
                && !matches!(variable.storage, Storage::Text(_) | Storage::LongText),
        };
        self.header.variables.iter().map(choice).collect()
    }

    fn schema(&self, choices: &[Choice]) -> Schema {
        let entry = |key: &str, value: &String| (!value.is_empty()).then(|| (key.to_owned(), value.clone()));
        let (variables, mut fields) = (&self.header.variables, Vec::new());
        let mut letter_columns = LetterColumns::beside(variables.iter().map(|variable| &variable.name));
        for ((variable, choice), number) in variables.iter().zip(choices).zip(1..) {
            let is_binary =
                variable.storage == Storage::LongText && self.appendix.binary_variables.contains(&number);
            let labels =
                self.appendix.label_sets.get(&variable.label_set).and_then(value_labels::metadata_entry);
            let metadata = [entry(LABEL, &variable.label), entry(FORMAT_KEY, &variable.format), labels];
            let data_type =
                if is_binary { DataType::Binary } else { choice.meaning.data_type(variable.storage) };
            fields.push(
                Field::new(&variable.name, data_type, true)
                    .with_metadata(metadata.into_iter().flatten().collect::<HashMap<_, _>>()),
            );
            fields.extend(choice.has_letters.then(|| letter_columns.field(&variable.name)));
        }
        Schema::new_with_metadata(
            fields,
            entry(LABEL, &self.header.label).into_iter().collect::<HashMap<_, _>>(),
        )
    }

    fn convert(&self, rows: &[u8], choices: &[Choice], schema: &SchemaRef) -> Result<RecordBatch> {
        let mut fitting = choices.to_vec();
        self.fit(&mut fitting, rows);
        if fitting != choices {
            return Err(Error::Misjudged);
        }
        let mut arrays = Vec::new();
        for (variable, choice) in self.header.variables.iter().zip(choices) {
            let data_type = schema.field(arrays.len()).data_type();
            arrays.push(match variable.storage {
                Storage::Text(_) | Storage::LongText => self.texts(variable, rows, data_type)?,
                _ => {
                    let value = |number| {
                        if let Number::Value(value) = number { choice.meaning.convert(value) } else { None }
                    };
                    let numbers: Float64Array = self.numbers(variable, rows).map(value).collect();
                    let counts = if data_type.primitive_width() == Some(4) {
                        &DataType::Int32
                    } else {
                        &DataType::Int64
                    };
                    cast(
                        &cast(&numbers, if data_type.is_temporal() { counts } else { data_type })?,
                        data_type,
                    )?
                }
            });
            if choice.has_letters {
                let letter = |number| {
                    if let Number::Missing(letter) = number { letter.map(String::from) } else { None }
                };
                arrays.push(Arc::new(self.numbers(variable, rows).map(letter).collect::<StringArray>()));
            }
        }
        Ok(RecordBatch::try_new(schema.clone(), arrays)?)
    }

    fn texts(&self, variable: &Variable, rows: &[u8], data_type: &DataType) -> Result<ArrayRef> {
        let mut file = self.file.clone();
        let bytes = |row| match variable.storage {
            Storage::LongText => {
                let (offset, length) = self.long_text(cell(variable, row))?;
                file.seek(SeekFrom::Start(offset))?;
                Ok(file.read_vec(length)?)
            }
            _ => Ok(cell(variable, row).to_vec()),
        };
        let values = rows.chunks(self.header.row_bytes).map(bytes).collect::<Result<Vec<_>>>()?;
        if *data_type == DataType::Binary {
            return Ok(Arc::new(BinaryArray::from_iter_values(values)));
        }
        let spelling = self.header.spelling;
        let is_utf8 =
            |bytes: &Vec<u8>| bytes.split(|&byte| byte == 0).take(1).all(|text| str::from_utf8(text).is_ok());
        if spelling.encoding.is_none() && !values.iter().all(is_utf8) {
            self.report.note("Text that is not UTF-8 was read as windows-1252. --encoding sets another.");
        }
        Ok(Arc::new(StringArray::from_iter_values(values.iter().map(|bytes| spelling.text(bytes)))))
    }
}

fn cell<'a>(variable: &Variable, row: &'a [u8]) -> &'a [u8] {
    &row[variable.offset..][..variable.storage.size_bytes()]
}

impl Guessed for DataSet {
    type Findings = Vec<Choice>;

    fn guess(&self) -> Result<Option<Vec<Choice>>> {
        Ok(Some(self.declared()))
    }

    fn examine_every_row(self: &Arc<Self>) -> Result<Vec<Choice>> {
        let mut choices = self.declared();
        for rows in self.batches() {
            self.fit(&mut choices, &rows?);
        }
        for ((variable, declared), choice) in self.header.variables.iter().zip(self.declared()).zip(&choices)
        {
            if declared.meaning != choice.meaning {
                self.report.note(format!("Column {:?} ({}) holds fractions, or values outside the years 1 to 9999, so it stays a number.", variable.name, variable.format));
            }
        }
        Ok(choices)
    }

    fn read(self: &Arc<Self>, choices: Vec<Choice>, _: Basis) -> Result<Table> {
        let (set, schema) = (Arc::clone(self), Arc::new(self.schema(&choices)));
        Ok(Table::new(schema.clone(), self.batches().map(move |rows| set.convert(&rows?, &choices, &schema))))
    }
}
