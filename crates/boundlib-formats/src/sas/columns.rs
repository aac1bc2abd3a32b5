//! Rows of fixed width to Arrow arrays, one column at a time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::types::{
    Date32Type, DurationMicrosecondType, Float64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow_array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, TimeUnit::Microsecond};

use super::choices::{Choices, Doubt};
use super::display_format::Meaning;
use super::sas7bdat::catalog;
use super::text::{self, Decoded, Evidence};
use super::{Floats, Member, Variable, padding};
use crate::metadata::{FORMAT, INFORMAT, LABEL, LENGTH, SAS_UNIT};
use crate::missing_letters::LetterColumns;
use crate::value_labels;

pub(super) fn schema(
    member: &Member,
    choices: &Choices,
    formats: &HashMap<String, catalog::Format>,
) -> Schema {
    let decode = |bytes: &[u8]| text::decode(choices.encoding, bytes);
    let label = |bytes: &[u8]| Some((LABEL.to_owned(), decode(bytes))).filter(|(_, label)| !label.is_empty());
    let names: Vec<String> = member.variables.iter().map(|variable| decode(&variable.name)).collect();
    let mut letter_columns = LetterColumns::beside(names.iter());
    let mut fields = Vec::new();
    for (index, (variable, name)) in member.variables.iter().zip(names).enumerate() {
        let data_type = match choices.meanings[index] {
            _ if !variable.is_numeric => DataType::Utf8,
            Meaning::Number => DataType::Float64,
            Meaning::Date => DataType::Date32,
            Meaning::Timestamp | Meaning::FractionalDate => DataType::Timestamp(Microsecond, None),
            Meaning::Time => DataType::Time64(Microsecond),
            Meaning::Duration => DataType::Duration(Microsecond),
        };
        let mut metadata = HashMap::from([(LENGTH.to_owned(), variable.length.to_string())]);
        metadata.extend(label(&variable.label));
        for (key, format) in [(FORMAT, &variable.format), (INFORMAT, &variable.informat)] {
            metadata.extend((!format.is_empty()).then(|| (key.to_owned(), format.to_string())));
        }
        metadata.extend(
            (choices.meanings[index] == Meaning::FractionalDate)
                .then(|| (SAS_UNIT.to_owned(), "days".to_owned())),
        );
        let format = formats.get(&variable.format.name.to_uppercase());
        metadata.extend(format.and_then(|format| value_labels::metadata_entry(&format.labels)));
        fields.push(Field::new(&name, data_type, true).with_metadata(metadata));
        if choices.letters[index] {
            fields.push(letter_columns.field(&name));
        }
    }
    Schema::new_with_metadata(fields, label(&member.label).into_iter().collect::<HashMap<_, _>>())
}

/// Values that did not arrive exactly as they were stored.
#[derive(Default)]
pub(super) struct Tally {
    /// Those whose letter has no column.
    pub special_missing: u64,
    pub cut: u64,
    pub replaced: u64,
    /// Whether text that is not decoded as UTF-8 would have been sound as that.
    pub as_utf8: Evidence,
}

/// Decodes one batch. Its methods return `None` where a value proves the choices wrong.
pub(super) struct Decoder<'a> {
    pub member: &'a Member,
    pub choices: &'a Choices,
    pub rows: &'a [u8],
    pub tally: &'a mut Tally,
}

impl<'a> Decoder<'a> {
    pub fn arrays(&mut self) -> Option<Vec<ArrayRef>> {
        let mut arrays = Vec::with_capacity(self.member.variables.len());
        for (index, variable) in self.member.variables.iter().enumerate() {
            let special_before = self.tally.special_missing;
            arrays.push(match self.choices.meanings[index] {
                _ if !variable.is_numeric => self.text(variable)?,
                Meaning::Number => self.numbers::<Float64Type>(variable, Some)?,
                Meaning::Date => self
                    .numbers::<Date32Type>(variable, |v| Meaning::Date.convert(v).map(|days| days as i32))?,
                Meaning::FractionalDate => self
                    .numbers::<TimestampMicrosecondType>(variable, |v| Meaning::FractionalDate.convert(v))?,
                Meaning::Timestamp => {
                    self.numbers::<TimestampMicrosecondType>(variable, |v| Meaning::Timestamp.convert(v))?
                }
                Meaning::Time => {
                    self.numbers::<Time64MicrosecondType>(variable, |v| Meaning::Time.convert(v))?
                }
                Meaning::Duration => {
                    self.numbers::<DurationMicrosecondType>(variable, |v| Meaning::Duration.convert(v))?
                }
            });
            if self.choices.letters[index] {
                self.tally.special_missing = special_before;
                let letters = self
                    .cells(variable)
                    .map(|cell| self.member.floats.letter(cell).map(char::from).map(String::from));
                arrays.push(Arc::new(letters.collect::<StringArray>()));
            }
        }
        Some(arrays)
    }

    fn cells(&self, variable: &Variable) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let (offset, length) = (variable.offset, variable.length);
        self.rows.chunks_exact(self.member.row_bytes).map(move |row| &row[offset..][..length])
    }

    fn numbers<T: ArrowPrimitiveType>(
        &mut self,
        variable: &Variable,
        mut convert: impl FnMut(f64) -> Option<T::Native>,
    ) -> Option<ArrayRef> {
        let cells = self.cells(variable);
        // One loop for each kind keeps the choice out of the loop.
        let doubles: Vec<f64> = match self.member.floats {
            Floats::Ibm => cells.map(|cell| Floats::Ibm.value(cell)).collect(),
            Floats::BigEndian => cells.map(|cell| Floats::BigEndian.value(cell)).collect(),
            Floats::LittleEndian => cells.map(|cell| Floats::LittleEndian.value(cell)).collect(),
        };
        let missing = BooleanBuffer::collect_bool(doubles.len(), |row| doubles[row].is_nan());
        let cell =
            |row: usize| &self.rows[row * self.member.row_bytes + variable.offset..][..variable.length];
        let special = missing.set_indices().filter(|&row| self.member.floats.letter(cell(row)).is_some());
        self.tally.special_missing += special.count() as u64;
        let nulls = Some(NullBuffer::new(!&missing)).filter(|nulls| nulls.null_count() > 0);
        let mut fits = true;
        let values = doubles.into_iter().map(|value| {
            let converted = convert(if value.is_nan() { 0.0 } else { value });
            fits &= converted.is_some();
            converted.unwrap_or_default()
        });
        let values: Vec<T::Native> = values.collect();
        fits.then(|| Arc::new(PrimitiveArray::<T>::new(values.into(), nulls)) as ArrayRef)
    }

    fn text(&mut self, variable: &Variable) -> Option<ArrayRef> {
        let cells = self.cells(variable);
        let mut bytes = vec![0; cells.len() * variable.length];
        let mut offsets = vec![0; cells.len() + 1];
        let mut end = 0;
        for (cell, offset) in cells.zip(&mut offsets[1..]) {
            end += padding::copy_trimmed(cell, b' ', &mut bytes[end..]);
            *offset = end as i32;
        }
        bytes.truncate(end);
        if bytes.is_ascii() && self.choices.encoding.is_ascii_compatible() {
            bytes.shrink_to_fit();
        } else {
            bytes = self.transcode(&bytes, &mut offsets)?;
        }
        Some(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None).ok()?))
    }

    /// A column of text as UTF-8. `offsets` mark its values, and are moved to fit.
    fn transcode(&mut self, bytes: &[u8], offsets: &mut [i32]) -> Option<Vec<u8>> {
        let Choices { encoding, doubt, .. } = *self.choices;
        let (mut text, mut start) = (Vec::with_capacity(bytes.len()), 0);
        for offset in offsets {
            let cell = &bytes[std::mem::replace(&mut start, *offset as usize)..*offset as usize];
            if cell.is_ascii() && encoding.is_ascii_compatible() {
                text.extend_from_slice(cell);
            } else {
                match (text::decode_into(encoding, cell, &mut text), doubt) {
                    (_, Doubt::NotAscii) | (Decoded::Cut, Doubt::Flawed) => return None,
                    (Decoded::Replaced, Doubt::Broken | Doubt::Flawed) => return None,
                    (Decoded::Replaced, _) => self.tally.replaced += 1,
                    (Decoded::Cut, _) => self.tally.cut += 1,
                    (Decoded::Whole, _) => {}
                }
                if encoding.is_single_byte() && self.tally.as_utf8.broken == 0 {
                    self.tally.as_utf8.add(cell);
                }
            }
            *offset = text.len() as i32;
        }
        Some(text)
    }
}
