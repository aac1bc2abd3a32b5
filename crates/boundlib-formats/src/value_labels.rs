//! Value labels: the words that a column's codes stand for, as a SAS format or a Stata label set gives them.
//!
//! They are the column's `value_labels` metadata: a JSON object from each value, as text, to its label. A number
//! has the fewest digits that spell it. `.` is the missing value, and `.A` a special one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type};
use arrow_array::{Array, ArrayRef, DictionaryArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use crate::arrays::cast;
use crate::metadata::{FORMAT, INFORMAT, LENGTH, VALUE_LABELS};
use crate::{Error, Result, missing_letters};

/// Each value's label.
pub(crate) type Labels = BTreeMap<String, String>;

pub(crate) fn number_key(value: f64) -> String {
    // Adding zero turns -0 into 0.
    (value + 0.0).to_string()
}

pub(crate) fn metadata_entry(labels: &Labels) -> Option<(String, String)> {
    Some((VALUE_LABELS.to_owned(), serde_json::to_string(labels).ok().filter(|_| !labels.is_empty())?))
}

/// Puts labels in place of codes. A value that has no label is spelled as it is.
pub struct ValueLabels {
    schema: SchemaRef,
    /// By position.
    columns: HashMap<usize, Labelled>,
}

struct Labelled {
    labels: Labels,
    /// The position of the column of its special missing letters.
    letters: Option<usize>,
}

impl ValueLabels {
    /// For batches with this schema.
    pub fn new(schema: &Schema) -> Result<Self> {
        let (letters, mut columns, mut fields) =
            (missing_letters::positions(schema), HashMap::new(), Vec::new());
        for (position, field) in schema.fields().iter().enumerate() {
            let mut field = Field::clone(field);
            if let Some(json) = field.metadata().get(VALUE_LABELS) {
                let labels = serde_json::from_str(json).map_err(|error| {
                    Error::Invalid(format!(
                        "the value_labels of {:?} are not a JSON object of texts: {error}.",
                        field.name()
                    ))
                })?;
                columns.insert(
                    position,
                    Labelled { labels, letters: letters.get(field.name().as_str()).copied() },
                );
                let kept = field
                    .metadata()
                    .iter()
                    .filter(|(key, _)| ![VALUE_LABELS, FORMAT, INFORMAT, LENGTH].contains(&key.as_str()));
                let metadata: HashMap<_, _> = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
                field = Field::new_dictionary(field.name(), DataType::Int32, DataType::Utf8, true)
                    .with_metadata(metadata);
            }
            fields.push(field);
        }
        Ok(Self { schema: Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())), columns })
    }

    /// The schema of decoded batches, in which each labelled column is a category.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// The batch with its labels.
    pub fn decode(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let arrays =
            batch.columns().iter().enumerate().map(|(position, array)| match self.columns.get(&position) {
                Some(column) => column.decode(array, column.letters.map(|letters| batch.column(letters))),
                None => Ok(Arc::clone(array)),
            });
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema(), arrays.collect::<Result<_>>()?, &rows)?)
    }
}

impl Labelled {
    fn decode(&self, codes: &dyn Array, letters: Option<&ArrayRef>) -> Result<ArrayRef> {
        let text =
            |array: &dyn Array| Ok::<_, Error>(cast(array, &DataType::LargeUtf8)?.as_string::<i64>().clone());
        let keys: Vec<Option<String>> = match codes.data_type() {
            DataType::Float64 => {
                codes.as_primitive::<Float64Type>().iter().map(|code| code.map(number_key)).collect()
            }
            DataType::Float32 => text(codes)?
                .iter()
                .map(|code| code.map(|code| code.trim_end_matches(".0").to_owned()))
                .collect(),
            _ => text(codes)?.iter().map(|code| code.map(String::from)).collect(),
        };
        let letters = letters.map(|letters| text(letters)).transpose()?;
        let missing = |row: usize| {
            let letter = letters
                .as_ref()
                .filter(|letters| letters.is_valid(row))
                .map_or("", |letters| letters.value(row));
            self.labels.get(&format!(".{letter}")).filter(|_| codes.data_type().is_numeric())
        };
        let words = keys.iter().enumerate().map(|(row, key)| match key {
            Some(key) => Some(self.labels.get(key).unwrap_or(key).as_str()),
            None => missing(row).map(String::as_str),
        });
        Ok(Arc::new(words.collect::<DictionaryArray<Int32Type>>()))
    }
}
