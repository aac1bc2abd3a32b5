//! Reading a table as it was at one commit.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::projection::Projection;
use super::{Row, Scan, take};
use crate::error::{Error, Result};
use crate::member::TableState;
use crate::state::{Edit, Snapshot, as_table};
use crate::store::Pager;

/// A table at one commit. Its space is not reused while this, or a scan or row of it, is alive.
#[derive(Clone)]
pub struct TableSnapshot {
    pub(crate) snapshot: Snapshot,
    pub(crate) name: Arc<str>,
    pub(crate) state: Arc<TableState>,
}

impl Snapshot {
    /// The table `name` at this commit.
    pub fn table(&self, name: &str) -> Result<TableSnapshot> {
        let state = as_table(&*self.member(name)?, name)?;
        Ok(TableSnapshot { snapshot: self.clone(), name: name.into(), state })
    }
}

impl Edit {
    /// For reading `table` during this change.
    pub fn view(&self, name: &str, table: Arc<TableState>) -> TableSnapshot {
        TableSnapshot { snapshot: Snapshot::new(self.state.clone()), name: name.into(), state: table }
    }
}

impl TableSnapshot {
    /// The table's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of rows.
    pub fn len(&self) -> u64 {
        self.state.rows
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The table's schema.
    pub fn schema(&self) -> &SchemaRef {
        self.state.definition.schema()
    }

    /// Where the columns of these names are in the schema.
    pub fn positions(&self, names: &[&str]) -> Result<Vec<usize>> {
        self.state.definition.select(&self.name, Some(names))
    }

    /// One row. When its page is in the pool this makes no system call and builds no Arrow array.
    pub fn row(&self, number: u64) -> Result<Row> {
        Row::read(self.here()?, number)
    }

    /// The rows given, in that order, as one batch.
    pub fn take(&self, rows: &[u64], columns: Option<&[&str]>) -> Result<RecordBatch> {
        let mut batches = self.take_batches(rows, columns)?;
        if batches.len() == 1 {
            return Ok(batches.swap_remove(0));
        }
        arrow_select::concat::concat_batches(batches[0].schema_ref(), &batches).map_err(|cause| {
            Error::Limit(format!(
                "table {:?}: the rows don't fit in one batch ({cause}). Use take_batches.",
                self.name
            ))
        })
    }

    /// The same in one or more batches, which saves a copy and has no limit on size.
    pub fn take_batches(&self, rows: &[u64], columns: Option<&[&str]>) -> Result<Vec<RecordBatch>> {
        take::take(&self.project(columns)?, rows).map_err(|error| self.locate(error))
    }

    /// The rows in `rows` that the table has.
    pub fn scan(&self, columns: Option<&[&str]>, rows: impl RangeBounds<u64>) -> Result<Scan> {
        Ok(Scan::new(self.project(columns)?, self.clamp(rows)))
    }

    /// Every row of some columns, in their storage types.
    pub(crate) fn scan_stored(&self, columns: Vec<usize>) -> Scan {
        self.scan_stored_rows(columns, 0..self.len())
    }

    pub(super) fn scan_stored_rows(&self, columns: Vec<usize>, rows: Range<u64>) -> Scan {
        Scan::new(Projection::new(self.clone(), columns, true), rows)
    }

    pub(super) fn project(&self, columns: Option<&[&str]>) -> Result<Arc<Projection>> {
        Ok(Projection::new(self.here()?, self.state.definition.select(&self.name, columns)?, false))
    }

    pub(super) fn clamp(&self, rows: impl RangeBounds<u64>) -> Range<u64> {
        let start = match rows.start_bound() {
            Bound::Included(&row) => row,
            Bound::Excluded(row) => row.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match rows.end_bound() {
            Bound::Included(row) => row.saturating_add(1),
            Bound::Excluded(&row) => row,
            Bound::Unbounded => u64::MAX,
        };
        start.min(self.len())..end.max(start).min(self.len())
    }

    pub(crate) fn pager(&self) -> &Pager {
        self.snapshot.pager()
    }

    #[cold]
    pub(crate) fn locate(&self, error: Error) -> Error {
        error.in_member(&self.name).in_library(self.pager().name())
    }

    fn on(&self, snapshot: Snapshot) -> TableSnapshot {
        TableSnapshot { snapshot, name: self.name.clone(), state: self.state.clone() }
    }

    /// This table for a forked child, if that is where it is.
    pub(super) fn after_fork(&self) -> Result<Option<TableSnapshot>> {
        Ok(self.snapshot.after_fork()?.map(|snapshot| self.on(snapshot)))
    }

    pub(super) fn here(&self) -> Result<TableSnapshot> {
        Ok(self.after_fork()?.unwrap_or_else(|| self.clone()))
    }

    /// The same description, holding no space. It must not be read.
    pub(super) fn unpinned(&self) -> TableSnapshot {
        self.on(self.snapshot.unpinned())
    }
}
