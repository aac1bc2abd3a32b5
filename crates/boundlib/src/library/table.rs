//! A table by name, through which it is read and changed.

use std::ops::{Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{FieldRef, SchemaRef};

use super::numbering::{self, Setting};
use super::writer::{Intent, Length, Reveals};
use super::{Library, bulk};
use crate::codec::Entry;
use crate::error::Result;
use crate::member::TableState;
use crate::options::Mismatch;
use crate::predicate::Filter;
use crate::state::{Edit, NameHash};
use crate::table::{IndexKind, Progress, Value, alter, change, index, reader_of, retype, upsert, write};
use crate::table::{MetadataChange, Missing, Row, Scan, TableSnapshot, UpdateCounts};

/// A table by name. It follows its library from commit to commit, and keeps it alive.
///
/// Outside a transaction each change is one of its own, durable when the call returns. A change that
/// fails leaves the table as it was.
#[derive(Clone)]
pub struct Table {
    library: Library,
    name: Arc<str>,
    /// The table as last looked up, with the version of the library that it was found in.
    found: Arc<ArcSwapOption<(u64, Arc<TableState>)>>,
    /// Stands for the commit and the setting of the last read through this, or is zero.
    read: Arc<AtomicU64>,
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Table").field("library", &self.library.name()).field("name", &self.name).finish()
    }
}

impl TableSnapshot {
    /// The commit that this is of or, in a transaction, that it began on.
    pub fn commit_number(&self) -> u64 {
        self.snapshot.commit_number()
    }
}

impl Table {
    pub(crate) fn new(library: Library, name: &str) -> Table {
        Table { library, name: name.into(), found: Arc::default(), read: Arc::default() }
    }

    /// Its name in the library.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The library, or the transaction, that it came from.
    pub fn library(&self) -> &Library {
        &self.library
    }

    /// The table as it is now, for reads that must agree with each other.
    pub fn snapshot(&self) -> Result<TableSnapshot> {
        let table = self.view(Reveals::Rows)?;
        let (commit, setting) = (table.snapshot.commit_number(), self.setting());
        let read = 2 * commit + 1 + u64::from(setting == Setting::InTransaction);
        if self.read.load(Ordering::Relaxed) != read {
            self.library.handle()?.numbering.read(NameHash::of(&self.name), commit, setting);
            self.read.store(read, Ordering::Relaxed);
        }
        Ok(table)
    }

    /// Whether this handle has followed another writer's change, after `commit`, that deleted or replaced rows.
    /// Row numbers from that commit may then address other rows.
    pub fn is_renumbered_since(&self, commit: u64) -> Result<bool> {
        Ok(self.library.handle()?.numbering.has_moved_since(&self.name, commit))
    }

    #[inline]
    fn view(&self, reveals: Reveals) -> Result<TableSnapshot> {
        let snapshot = self.library.view(Some(&self.name), reveals)?;
        if let Some((version, state)) = self.found.load().as_deref()
            && *version == snapshot.version()
        {
            return Ok(TableSnapshot { snapshot, name: self.name.clone(), state: state.clone() });
        }
        let table = snapshot.table(&self.name)?;
        self.found.store(Some(Arc::new((snapshot.version(), table.state.clone()))));
        Ok(table)
    }

    /// How many rows it has now.
    pub fn len(&self) -> Result<u64> {
        Ok(self.view(Reveals::Rows)?.len())
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Its columns, their types and all metadata.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.view(Reveals::Nothing)?.schema().clone())
    }

    /// See [`TableSnapshot::row`].
    pub fn row(&self, number: u64) -> Result<Row> {
        Row::read(self.snapshot()?, number)
    }

    /// See [`TableSnapshot::take`].
    pub fn take(&self, rows: &[u64], columns: Option<&[&str]>) -> Result<RecordBatch> {
        self.snapshot()?.take(rows, columns)
    }

    /// See [`TableSnapshot::scan`].
    pub fn scan(&self, columns: Option<&[&str]>, rows: impl RangeBounds<u64>) -> Result<Scan> {
        self.snapshot()?.scan(columns, rows)
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Edit, &str) -> Result<T>) -> Result<T> {
        self.edit_as(Length::Short, Reveals::Rows, change)
    }

    fn edit_as<T>(
        &self,
        length: Length,
        reveals: Reveals,
        change: impl FnOnce(&mut Edit, &str) -> Result<T>,
    ) -> Result<T> {
        let change = |edit: &mut Edit| change(edit, &self.name).map_err(|error| error.in_member(&self.name));
        self.library.edit_as(Intent { length, reveals, ..Intent::on(&[&self.name]) }, change)
    }

    /// A change that takes a stream.
    fn edit_with<T>(
        &self,
        rows: &mut dyn RecordBatchReader,
        reveals: Reveals,
        change: impl FnOnce(&mut Edit, &str, &mut dyn RecordBatchReader) -> Result<T>,
    ) -> Result<T> {
        let (length, mut rows) = bulk::measure_rows(rows, self.library.bulk_bytes()?)?;
        self.edit_as(length, reveals, |edit, name| change(edit, name, &mut rows))
    }

    /// A change that takes as long as the table is large.
    fn edit_whole<T>(&self, change: impl FnOnce(&mut Edit, &str) -> Result<T>) -> Result<T> {
        let length = bulk::length_of(&self.library.view(Some(&self.name), Reveals::Nothing)?, &self.name);
        self.edit_as(length, Reveals::Rows, change)
    }

    fn setting(&self) -> Setting {
        if self.library.changing_scope().is_some() { Setting::InTransaction } else { Setting::Alone }
    }

    /// Fails if row numbers that the user has may be from before another writer moved the rows.
    fn check_numbers(&self) -> Result<()> {
        match self.library.handle()?.numbering.refuses(&self.name, self.setting()) {
            true => Err(numbering::stale(self.library.name(), &self.name)),
            false => Ok(()),
        }
    }

    /// Adds rows at the end, and returns how many. Columns match by name, and are cast where nothing is lost.
    pub fn append(&self, mut rows: impl RecordBatchReader) -> Result<u64> {
        self.edit_with(&mut rows, Reveals::Nothing, |edit, name, rows| write::append(edit, name, rows))
    }

    /// The same, with a choice of what to do if the rows don't fit the table's columns.
    pub fn append_with(&self, mut rows: impl RecordBatchReader, mismatch: Mismatch) -> Result<u64> {
        self.edit_with(&mut rows, Reveals::Nothing, |edit, name, rows| {
            write::append_with(edit, name, rows, mismatch)
        })
    }

    /// [`append`](Table::append) for one batch.
    pub fn append_batch(&self, rows: &RecordBatch) -> Result<u64> {
        self.append(reader_of(rows))
    }

    /// The same for a few rows whose values were converted to the table's types. If another writer has changed its
    /// schema since, this adds nothing and returns false.
    pub fn append_if_same_schema(&self, rows: RecordBatch) -> Result<bool> {
        self.edit_as(Length::Short, Reveals::Nothing, |edit, name| {
            let is_same = edit.table(name)?.definition.schema() == rows.schema_ref();
            Ok(is_same && write::append_matching(edit, name, rows).map(|()| true)?)
        })
    }

    /// The same for one row, with an entry for each column of `schema`.
    pub fn append_row_if_same_schema(&self, schema: &SchemaRef, row: &[Entry]) -> Result<bool> {
        self.edit_as(Length::Short, Reveals::Nothing, |edit, name| {
            let is_same = edit.table(name)?.definition.schema() == schema;
            Ok(is_same && write::append_row(edit, name, row).map(|()| true)?)
        })
    }

    /// Sets any of the columns of `rows`, from a row of `values` for each or one for all. Where a row is
    /// named twice, the last wins.
    pub fn update(&self, rows: &[u64], values: &RecordBatch) -> Result<()> {
        self.edit(|edit, name| self.check_numbers().and_then(|()| change::update(edit, name, rows, values)))
    }

    /// Sets the other columns of the row whose `keys` match each row of `values`, found through an index on those
    /// or else by a scan. It is an error if several rows match one.
    pub fn update_by(&self, keys: &[&str], values: &RecordBatch, missing: Missing) -> Result<UpdateCounts> {
        self.edit(|edit, name| upsert::update_by(edit, name, keys, values, missing))
    }

    /// Changes the rows whose keys the table has and adds the others, in bounded memory.
    pub fn upsert(&self, mut rows: impl RecordBatchReader) -> Result<UpdateCounts> {
        self.edit_with(&mut rows, Reveals::Rows, |edit, name, rows| upsert::upsert(edit, name, rows))
    }

    /// See [`TableSnapshot::get`].
    pub fn get(&self, key: &[Value]) -> Result<Option<Row>> {
        self.snapshot()?.get(key)
    }

    /// Indexes some columns, in bounded memory, unless they have an index that is as strict. Every later change
    /// keeps it right, and lookups and filters use it.
    pub fn create_index(&self, columns: &[&str], kind: IndexKind) -> Result<()> {
        self.create_index_with(columns, kind, &mut |_, _| Ok(()))
    }

    /// The same, telling `progress` how far it is.
    pub fn create_index_with(
        &self,
        columns: &[&str],
        kind: IndexKind,
        progress: &mut Progress,
    ) -> Result<()> {
        self.edit_whole(|edit, name| index::create(edit, name, columns, kind, progress))
    }

    /// Removes the index on these columns, which may be the key.
    pub fn drop_index(&self, columns: &[&str]) -> Result<()> {
        self.edit(|edit, name| index::drop(edit, name, columns))
    }

    /// Deletes rows, and returns how many. Later rows move up.
    pub fn delete(&self, rows: &[u64]) -> Result<u64> {
        self.edit(|edit, name| {
            self.check_numbers().and_then(|()| change::delete(edit, name, change::ranges_of(rows)))
        })
    }

    /// The same for a run of rows.
    pub fn delete_range(&self, rows: Range<u64>) -> Result<u64> {
        self.edit(|edit, name| {
            if rows != (0..edit.table(name)?.rows) {
                self.check_numbers()?;
            }
            change::delete(edit, name, Some(rows).filter(|rows| !rows.is_empty()).into_iter().collect())
        })
    }

    /// Deletes the rows that match, and returns how many.
    pub fn delete_where(&self, filter: &Filter) -> Result<u64> {
        self.edit(|edit, name| {
            let ranges = edit.view(name, edit.table(name)?).matching(filter)?.ranges()?;
            change::delete(edit, name, ranges)
        })
    }

    /// As [`Table::update`] for the rows that match, and returns how many there were.
    pub fn update_where(&self, filter: &Filter, values: &RecordBatch) -> Result<u64> {
        self.edit(|edit, name| {
            let ranges = edit.view(name, edit.table(name)?).matching(filter)?.ranges()?;
            let rows: Vec<u64> = ranges.into_iter().flatten().collect();
            change::update(edit, name, &rows, values).map(|()| rows.len() as u64)
        })
    }

    /// Adds columns that have a value for every row. Nothing is rewritten.
    pub fn add_columns(&self, mut columns: impl RecordBatchReader) -> Result<()> {
        self.edit_whole(|edit, name| alter::add_columns(edit, name, &mut columns))
    }

    /// Gives the column that each field names that field's type. It fails if a value would change. Only those
    /// columns are written.
    pub fn cast_columns(&self, fields: &[FieldRef]) -> Result<()> {
        self.edit_whole(|edit, name| retype::cast_columns(edit, name, fields))
    }

    /// Drops columns, and rewrites any group that keeps others.
    pub fn drop_columns(&self, columns: &[&str]) -> Result<()> {
        self.edit_whole(|edit, name| alter::drop_columns(edit, name, columns))
    }

    /// Renames each pair's first to its second, all at once.
    pub fn rename_columns(&self, renames: &[(&str, &str)]) -> Result<()> {
        self.edit(|edit, name| alter::rename_columns(edit, name, renames))
    }

    /// Sets and removes entries of the table's metadata, and of its columns'.
    pub fn set_metadata(&self, change: &MetadataChange) -> Result<()> {
        self.edit(|edit, name| alter::set_metadata(edit, name, change))
    }
}
