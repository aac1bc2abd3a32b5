//! Changing rows by their keys, and adding those that are new.

use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader, UInt64Array};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use foldhash::HashMap;

use super::conform::used_bytes;
use super::find::Wanted;
use super::{change, reader_of, write};
use crate::error::{Error, Result};
use crate::state::Edit;
use crate::{interrupt, types};

/// A stream is merged in pieces of about this size, since each piece may rewrite any of the table's pages.
const PIECE_BYTES: usize = 64 << 20;

/// What `update_by` does with a key that the table lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missing {
    /// Fails with [`Error::NoKey`].
    #[default]
    Error,
    /// Leaves its row out.
    Ignore,
    /// Adds its row to the table.
    Append,
}

/// What became of the rows given to `update_by` or `upsert`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct UpdateCounts {
    /// Those whose keys the table had.
    pub updated: u64,
    /// Those that were added to it.
    pub appended: u64,
    /// Those that were left out.
    pub ignored: u64,
}

struct Merge<'a> {
    name: &'a str,
    keys: &'a [&'a str],
    missing: Missing,
    rows_before: u64,
    /// A bit for each row that has been set, in words of 64, by which a key that two pieces have is noticed.
    updated: HashMap<u64, u64>,
    counts: UpdateCounts,
}

pub(crate) fn update_by(
    edit: &mut Edit,
    name: &str,
    keys: &[&str],
    values: &RecordBatch,
    missing: Missing,
) -> Result<UpdateCounts> {
    let mut merge = Merge::new(edit, name, keys, missing)?;
    merge.piece(edit, values).map(|()| merge.counts)
}

/// Merges a stream into the table by its key, in bounded memory.
pub(crate) fn upsert(
    edit: &mut Edit,
    name: &str,
    reader: &mut dyn RecordBatchReader,
) -> Result<UpdateCounts> {
    let (table, schema) = (edit.view(name, edit.table(name)?), reader.schema());
    let keys = table.names_of(&table.key_columns(None)?);
    let mut merge = Merge::new(edit, name, &keys, Missing::Append)?;
    // Joining batches would join their dictionaries, which loses the order of categories.
    let may_join = schema.fields().iter().all(|field| types::dictionary_types(field.data_type()).is_empty());
    let (mut waiting, mut waiting_bytes) = (Vec::new(), 0);
    for batch in reader {
        let batch = batch.map_err(Error::from_source)?;
        let size_bytes = batch.columns().iter().map(|column| used_bytes(column)).sum::<usize>();
        if !waiting.is_empty() && (waiting_bytes + size_bytes > PIECE_BYTES || !may_join) {
            merge.piece(edit, &concat_batches(&schema, &std::mem::take(&mut waiting))?)?;
            waiting_bytes = 0;
        }
        waiting_bytes += size_bytes;
        waiting.push(batch);
        interrupt::check()?;
    }
    merge.piece(edit, &concat_batches(&schema, &waiting)?).map(|()| merge.counts)
}

impl<'a> Merge<'a> {
    fn new(edit: &Edit, name: &'a str, keys: &'a [&'a str], missing: Missing) -> Result<Merge<'a>> {
        let (rows_before, (updated, counts)) = (edit.table(name)?.rows, Default::default());
        Ok(Merge { name, keys, missing, rows_before, updated, counts })
    }

    fn piece(&mut self, edit: &mut Edit, values: &RecordBatch) -> Result<()> {
        let (name, table) = (self.name, edit.view(self.name, edit.table(self.name)?));
        let key_column = |key: &&str| {
            table.state.definition.column(name, key)?;
            let lacks =
                || Error::Schema(format!("table {name:?}: the data lacks the key column {key:?}. Add it."));
            values.column_by_name(key).cloned().ok_or_else(lacks)
        };
        let keys: Vec<ArrayRef> = self.keys.iter().map(key_column).collect::<Result<_>>()?;
        let wanted = Wanted::new(&table, Some(self.keys), &keys)?;
        let matches = self.matches(&wanted)?;
        let absent = wanted.absent(&matches);
        if self.missing == Missing::Error {
            wanted.require_all(&absent, "\"ignore\" or \"append\"")?;
        }

        let is_other =
            |&column: &usize| !self.keys.contains(&values.schema_ref().field(column).name().as_str());
        let others = values.project(&(0..values.num_columns()).filter(is_other).collect::<Vec<_>>())?;
        if others.num_columns() > 0 {
            // Only the rows that are used are cast, so that ignored ones add no categories.
            let used = rows_of(&others, matches.iter().map(|pair| pair.0 as u64).collect())?;
            change::update_from(edit, name, matches.iter().map(|pair| pair.1).zip(0..).collect(), &used)?;
        }
        self.counts.updated += matches.len() as u64;
        if self.missing == Missing::Append && !absent.is_empty() {
            self.counts.appended += write::append(edit, name, &mut reader_of(&rows_of(values, absent)?))?;
        } else {
            self.counts.ignored += absent.len() as u64;
        }
        Ok(())
    }

    /// Each key that the table has with its one row, in the order of the rows.
    fn matches(&mut self, wanted: &Wanted) -> Result<Vec<(usize, u64)>> {
        let name = self.name;
        let repeated = |key| {
            let key = wanted.describe(key);
            Error::DuplicateKey(format!(
                "table {name:?}: {key} is repeated in the data. Keep one row for each key."
            ))
        };
        if let Some(key) = wanted.first_repeat()? {
            return Err(repeated(key));
        }
        let mut matches = wanted.matches()?;
        if let Some(rows) = matches.chunk_by(|a, b| a.0 == b.0).find(|rows| rows.len() > 1) {
            return Err(Error::DuplicateKey(format!(
                "table {name:?}: {} rows have {}, so it doesn't say which to change. Go by more columns, or use \
                 update with a filter to change them all.",
                rows.len(),
                wanted.describe(rows[0].0)
            )));
        }
        for &(key, row) in &matches {
            let (word, bit) = (self.updated.entry(row / 64).or_default(), 1 << (row % 64));
            if row >= self.rows_before || *word & bit != 0 {
                return Err(repeated(key));
            }
            *word |= bit;
        }
        matches.sort_unstable_by_key(|pair| pair.1);
        Ok(matches)
    }
}

fn rows_of(batch: &RecordBatch, rows: Vec<u64>) -> Result<RecordBatch> {
    if rows.iter().copied().eq(0..batch.num_rows() as u64) {
        return Ok(batch.clone());
    }
    Ok(take_record_batch(batch, &UInt64Array::from(rows))?)
}
