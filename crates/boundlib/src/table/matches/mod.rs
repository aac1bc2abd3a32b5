//! The rows of a table that match a filter.

mod read;
mod scan;

use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, new_empty_array};

pub use scan::{MatchScan, Matched};

use super::TableSnapshot;
use super::plan::{Plan, Stretch};
use crate::error::{Error, Result};
use crate::predicate::{Columns, Filter, Predicate};
use crate::tree::{Cursor, Tree};

/// A filter on a table at one commit. Nothing is read until it is asked for rows.
#[derive(Clone)]
pub struct Matches {
    table: TableSnapshot,
    predicate: Arc<Predicate>,
}

/// What a filtered read will do.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The columns of the index that finds the rows, if one does.
    pub index: Option<Vec<String>>,
    /// The columns that the filter tests.
    pub columns_tested: Vec<String>,
    /// The rows that neither bounds nor an index rule out.
    pub rows_to_read: u64,
    /// The table's rows.
    pub rows: u64,
    /// The most pages that will be read. Those of columns that are not tested are read only if they hold a match.
    pub pages_to_read: u64,
    /// The pages that hold the table's rows.
    pub pages: u64,
}

impl TableSnapshot {
    /// Binds a filter to the table. A column that it lacks, or a literal that doesn't fit, is an error here.
    pub fn matching(&self, filter: &Filter) -> Result<Matches> {
        let table = self.here()?;
        let empty = |column| table.without_rows(column);
        let predicate =
            Predicate::bind(filter, &Columns { table: self.name(), schema: self.schema(), empty: &empty });
        Ok(Matches { predicate: Arc::new(predicate.map_err(|error| self.locate(error))?), table })
    }

    /// A column with its dictionaries' values, and no rows.
    pub(super) fn without_rows(&self, column: usize) -> Result<ArrayRef> {
        self.raise(column, new_empty_array(&self.state.definition.columns[column].storage))
    }
}

impl Matches {
    /// The table that is filtered.
    pub fn table(&self) -> &TableSnapshot {
        &self.table
    }

    /// The names of the columns that the filter tests.
    pub fn columns_tested(&self) -> Vec<String> {
        self.predicate
            .columns()
            .into_iter()
            .map(|column| self.table.schema().field(column).name().clone())
            .collect()
    }

    /// The matches among `rows`, in order.
    pub fn scan(&self, columns: Option<&[&str]>, rows: impl RangeBounds<u64>) -> Result<MatchScan> {
        let columns = self.table.state.definition.select(self.table.name(), columns)?;
        let (table, plan) = self.plan(self.table.clamp(rows))?;
        Ok(MatchScan::new(table, self.predicate.clone(), columns, plan.stretches))
    }

    /// How many there are. Rows whose bounds show that they all match are not read.
    pub fn count(&self) -> Result<u64> {
        let mut count = 0;
        self.for_each_range(|rows| count += rows.end - rows.start).map(|()| count)
    }

    /// Their row numbers, as ascending ranges that don't touch.
    pub fn ranges(&self) -> Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        self.for_each_range(|rows| ranges.push(rows))?;
        ranges.sort_by_key(|rows| rows.start);
        ranges.dedup_by(|next, last| {
            let touches = last.end == next.start;
            last.end = if touches { next.end } else { last.end };
            touches
        });
        Ok(ranges)
    }

    /// In no order.
    fn for_each_range(&self, mut visit: impl FnMut(Range<u64>)) -> Result<()> {
        let (table, plan) = self.plan(0..self.table.len())?;
        let (certain, uncertain): (Vec<_>, _) =
            plan.stretches.into_iter().partition(|stretch| stretch.is_certain);
        certain.into_iter().for_each(|stretch| visit(stretch.rows));
        let mut scan = MatchScan::new(table, self.predicate.clone(), Vec::new(), uncertain);
        while let Some(matched) = scan.next_matched()? {
            matched.ranges().for_each(&mut visit);
        }
        Ok(())
    }

    /// Which rows of `batch` match. It must have been read from this snapshot, with the columns tested.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let column = |column: usize| {
            let field = self.table.schema().field(column);
            let found =
                batch.column_by_name(field.name()).filter(|array| array.data_type() == field.data_type());
            found.cloned().ok_or_else(|| {
                Error::Schema(format!(
                    "the batch lacks column {:?} of table {:?}",
                    field.name(),
                    self.table.name()
                ))
            })
        };
        Ok(self.predicate.test(batch.num_rows(), &column)?.into())
    }

    /// What a scan of these columns would read. This reads the table's bounds and trees, and none of its rows.
    pub fn explain(&self, columns: Option<&[&str]>) -> Result<Explanation> {
        let (table, plan) = self.plan(0..self.table.len())?;
        let (definition, whole) = (&table.state.definition, [0..table.len(); 1]);
        let groups_of = |columns: Vec<usize>| {
            Vec::from_iter(columns.into_iter().map(|column| definition.columns[column].group))
        };
        let (wanted, tested) =
            (groups_of(definition.select(table.name(), columns)?), groups_of(self.predicate.columns()));
        let (mut pages_to_read, mut pages) = (0, 0);
        for (group, tree) in table.state.trees.iter().enumerate() {
            let is_read = |stretch: &&Stretch| {
                wanted.contains(&group) || (tested.contains(&group) && !stretch.is_certain)
            };
            let ranges: Vec<_> =
                plan.stretches.iter().filter(is_read).map(|stretch| stretch.rows.clone()).collect();
            pages_to_read += count_pages(&table, tree, &ranges)?;
            pages += count_pages(&table, tree, &whole)?;
        }
        let (rows_to_read, columns_tested) =
            (plan.stretches.iter().map(Stretch::len).sum(), self.columns_tested());
        Ok(Explanation {
            index: plan.index,
            columns_tested,
            rows_to_read,
            rows: table.len(),
            pages_to_read,
            pages,
        })
    }

    fn plan(&self, rows: Range<u64>) -> Result<(TableSnapshot, Plan)> {
        let table = self.table.here()?;
        let plan = Plan::new(&table, &self.predicate, rows).map_err(|error| table.locate(error))?;
        Ok((table, plan))
    }
}

/// The pages that hold any row of `ranges`, which ascend.
fn count_pages(table: &TableSnapshot, tree: &Tree, ranges: &[Range<u64>]) -> Result<u64> {
    let (mut count, mut end) = (0, 0);
    for rows in ranges {
        let mut cursor = Cursor::new(tree, rows.start.max(end)..rows.end);
        while let Some(page) = cursor.next(table.pager()).map_err(|error| table.locate(error))? {
            (count, end) = (count + 1, page.rows.end);
        }
    }
    Ok(count)
}
