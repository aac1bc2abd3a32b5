//! Flags and short codes, handed to a query engine as dictionaries.
//!
//! The engine then groups and joins by each distinct value once, and not once for each row.

use std::sync::Arc;

use boundlib::TableSnapshot;
use boundlib::arrow_array::builder::StringBuilder;
use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::types::Int32Type;
use boundlib::arrow_array::{
    Array, ArrayRef, DictionaryArray, Int32Array, RecordBatch, RecordBatchIterator, RecordBatchOptions,
    RecordBatchReader, StringArray,
};
use boundlib::arrow_schema::{ArrowError, DataType, FieldRef, Schema, SchemaRef};

/// A value of up to this many bytes fits in a word with its length.
const LENGTH_MAX: usize = 7;
const VALUES_MAX: usize = 64;
/// Enough slots that `VALUES_MAX` values seldom share one.
const SLOT_BITS: u32 = 12;
/// No value's word, since its length would be too great.
const UNUSED: u64 = u64::MAX;

/// The names of the columns that are worth coding.
pub fn columns(table: &TableSnapshot) -> boundlib::Result<Vec<String>> {
    let positions = table.few_valued_columns(VALUES_MAX, LENGTH_MAX)?;
    Ok(positions.into_iter().map(|column| table.schema().field(column).name().clone()).collect())
}

/// `schema`, with those of `columns` that are text as dictionaries.
pub fn coded_schema(schema: &Schema, columns: &[String]) -> SchemaRef {
    let coded = |field: &FieldRef| match field.data_type() {
        DataType::Utf8 if columns.contains(field.name()) => {
            let data_type = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
            Arc::new(field.as_ref().clone().with_data_type(data_type))
        }
        _ => field.clone(),
    };
    Arc::new(Schema::new_with_metadata(
        Vec::from_iter(schema.fields().iter().map(coded)),
        schema.metadata.clone(),
    ))
}

/// `rows`, in their [`coded_schema`].
pub fn coded_rows<R: RecordBatchReader>(rows: R, columns: &[String]) -> impl RecordBatchReader + use<R> {
    let schema = coded_schema(&rows.schema(), columns);
    let coded = schema.clone();
    let batches = rows.map(move |batch| {
        let (_, arrays, rows) = batch?.into_parts();
        let arrays =
            arrays.into_iter().zip(coded.fields()).map(|(array, field)| match array.as_string_opt() {
                Some(texts) if field.data_type() != array.data_type() => code(texts),
                _ => Ok(array),
            });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(coded.clone(), arrays.collect::<Result<_, _>>()?, &options)
    });
    RecordBatchIterator::new(batches, schema)
}

/// Arrow's own cast hashes and compares each value, which costs what the engine would save. Here a long value, or one
/// that has lost its slot, is simply listed again.
fn code(texts: &StringArray) -> Result<ArrayRef, ArrowError> {
    if let Some(coded) = code_letters(texts) {
        return Ok(Arc::new(coded?));
    }
    let (mut slots, mut values) = (vec![(UNUSED, 0); 1 << SLOT_BITS], StringBuilder::new());
    let (bytes, mut count) = (texts.value_data(), 0);
    let mut list = |row: usize| {
        values.append_value(texts.value(row));
        count += 1;
        count - 1
    };
    let keys = texts.value_offsets().windows(2).enumerate().map(|(row, ends)| {
        let (start, length) = (ends[0] as usize, (ends[1] - ends[0]) as usize);
        let Some(window) = bytes[start..].first_chunk().filter(|_| length <= LENGTH_MAX) else {
            return list(row);
        };
        let word = u64::from_le_bytes(*window) & !(u64::MAX << (8 * length)) | (length as u64) << 56;
        let slot = &mut slots[(word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize];
        if slot.0 != word {
            *slot = (word, list(row));
        }
        slot.1
    });
    let keys = Int32Array::new(keys.collect(), texts.nulls().cloned());
    Ok(Arc::new(DictionaryArray::try_new(keys, Arc::new(values.finish()))?))
}

/// `None` unless each value is one byte, which is then its own key.
fn code_letters(texts: &StringArray) -> Option<Result<DictionaryArray<Int32Type>, ArrowError>> {
    let ends = texts.value_offsets();
    let are_letters = ends.iter().zip(&ends[1..]).fold(true, |all, (start, end)| all & (end - start == 1));
    let letters = are_letters.then(|| &texts.value_data()[ends[0] as usize..][..texts.len()])?;
    let keys =
        Int32Array::new(letters.iter().map(|&letter| i32::from(letter)).collect(), texts.nulls().cloned());
    let ascii = StringArray::from_iter_values(('\0'..='\x7f').map(String::from));
    Some(DictionaryArray::try_new(keys, Arc::new(ascii)))
}
