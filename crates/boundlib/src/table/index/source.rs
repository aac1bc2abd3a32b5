//! An index's keys, as the table's rows have them.

use std::ops::Range;

use arrow_array::{Array, ArrayRef, RecordBatch};
use smallvec::SmallVec;

use super::block::STRETCH_ROWS;
use super::ids::RowIds;
use super::key::{Entry, Key, Part, Parts};
use super::slots::malformed;
use super::{Index, IndexKind, describe};
use crate::error::{Error, Result};
use crate::limits::KEY_BYTES_MAX;
use crate::table::TableSnapshot;
use crate::tree;

/// The columns that most keys have, at most.
pub(super) type Few<T> = SmallVec<[T; 4]>;

pub(super) struct Source<'a> {
    pub table: &'a TableSnapshot,
    pub index: &'a Index,
    pub ids: RowIds<'a>,
}

impl<'a> Source<'a> {
    pub fn new(table: &'a TableSnapshot, index: &'a Index) -> Result<Source<'a>> {
        Ok(Source { table, index, ids: RowIds::of(table.pager(), &table.state)? })
    }

    fn names(&self) -> Vec<&'a str> {
        self.index.names(&self.table.state)
    }

    /// Adds the key of each row of `batch` to `keys`, or `None` for a row that the index leaves out.
    fn add_keys<K: Key>(&self, batch: &RecordBatch, keys: &mut Vec<Option<K>>) -> Result<()> {
        let columns: Vec<Parts> = batch.columns().iter().map(Parts::new).collect::<Result<_>>()?;
        if let [column] = &columns[..]
            && self.index.has_word_keys(&self.table.state)
            && batch.column(0).logical_null_count() == 0
        {
            keys.extend((0..batch.num_rows()).map(|row| Some(K::new(&[column.get(row)], 1))));
            return Ok(());
        }
        let mut parts = vec![Part::Null; columns.len()];
        keys.reserve(batch.num_rows());
        for row in 0..batch.num_rows() {
            parts.iter_mut().zip(&columns).for_each(|(part, column)| *part = column.get(row));
            keys.push(match (parts.iter().position(Part::is_null), self.index.kind) {
                (Some(column), IndexKind::Key) => return Err(self.null_key(column)),
                (Some(0), _) | (Some(_), IndexKind::Unique) => None,
                _ => Some(self.within_limit(K::new(&parts, parts.len()))?),
            });
        }
        Ok(())
    }

    /// The keys of the rows at these positions.
    pub fn keys<K: Key>(&self, rows: &[u64]) -> Result<Vec<Option<K>>> {
        let mut keys = Vec::new();
        for batch in self.table.take_batches(rows, Some(&self.names()))? {
            self.add_keys(&batch, &mut keys)?;
        }
        Ok(keys)
    }

    /// Shows `visit` the entries of `rows`, a batch at a time, with the number of rows read so far.
    pub fn scan<K: Key>(
        &self,
        rows: Range<u64>,
        mut visit: impl FnMut(&mut dyn Iterator<Item = Entry<K>>, u64) -> Result<()>,
    ) -> Result<()> {
        let (mut scan, mut next, mut keys) =
            (self.table.scan(Some(&self.names()), rows.clone())?, rows.start, vec![]);
        while let Some(batch) = scan.next_batch()? {
            let mut ids: Vec<u64> = (next..next + batch.num_rows() as u64).collect();
            next += batch.num_rows() as u64;
            self.ids.to_ids(&mut ids)?;
            self.add_keys(&batch, &mut keys)?;
            visit(&mut keys.drain(..).zip(ids).filter_map(|(key, id)| Some((key?, id))), next - rows.start)?;
        }
        Ok(())
    }

    /// Where the stretches that start with these ids start in the table.
    pub fn stretch_starts(&self, first_ids: &[u64]) -> Result<Vec<u64>> {
        let mut starts = first_ids.to_vec();
        self.ids.to_positions(&mut starts)?;
        let is_whole = starts.iter().all(|start| start + STRETCH_ROWS as u64 <= self.table.len());
        if is_whole { Ok(starts) } else { Err(malformed()) }
    }

    /// The entries of each of those stretches.
    pub fn stretches<K: Key>(&self, first_ids: &[u64]) -> Result<Vec<Vec<Entry<K>>>> {
        if first_ids.is_empty() {
            return Ok(Vec::new());
        }
        let span = |first: u64| first..first + STRETCH_ROWS as u64;
        let rows: Vec<u64> = self.stretch_starts(first_ids)?.into_iter().flat_map(span).collect();
        let mut keys = self.keys(&rows)?.into_iter();
        let mut entry = |id| Ok((keys.next().flatten().ok_or_else(malformed)?, id));
        first_ids.iter().map(|&first| span(first).map(&mut entry).collect()).collect()
    }

    /// Brings into the pool, as one request list, the pages that a search of these stretches starts with.
    pub fn prefetch(&self, starts: &[u64]) -> Result<()> {
        let offsets = [0, STRETCH_ROWS as u64 / 2, STRETCH_ROWS as u64 - 1];
        let mut rows: Vec<u64> =
            starts.iter().flat_map(|start| offsets.map(|offset| start + offset)).collect();
        rows.sort_unstable();
        let (pager, state) = (self.table.pager(), &self.table.state);
        for &column in &self.index.columns {
            let pages = state.trees[state.definition.columns[column].group].locate_all(pager, &rows)?;
            tree::load_pages(pager, &pages)?;
        }
        Ok(())
    }

    /// The key of one row that is in the index, read without Arrow where its types allow.
    pub fn key<K: Key>(&self, position: u64) -> Result<K> {
        let (row, mut parts) = (self.table.row(position)?, Few::new());
        for &column in &self.index.columns {
            match Part::of(row.get(column)?, self.table.schema().field(column).data_type()) {
                Some(Part::Null) if parts.is_empty() => return Err(malformed()),
                Some(part) => parts.push(part),
                None => return self.keys(&[position])?.pop().flatten().ok_or_else(malformed),
            }
        }
        Ok(K::new(&parts, parts.len()))
    }

    #[inline]
    fn within_limit<K: Key>(&self, key: K) -> Result<K> {
        if key.size_bytes() <= KEY_BYTES_MAX {
            return Ok(key);
        }
        Err(Error::Limit(format!(
            "table {:?}: a value of the index on {} takes {} bytes, and the limit is {KEY_BYTES_MAX}. Shorten it, \
             or do without the index.",
            self.table.name(),
            crate::error::listing(self.names().iter()),
            key.size_bytes()
        )))
    }

    #[cold]
    fn null_key(&self, column: usize) -> Error {
        Error::Schema(format!(
            "table {:?}: column {:?} is in the table's key, so it can't have nulls. Fill them, or choose another \
             key.",
            self.table.name(),
            self.names()[column]
        ))
    }

    /// The error for a row whose key another has.
    #[cold]
    pub fn repeated(&self, id: u64) -> Error {
        let (mut rows, names) = ([id], self.names());
        let values = self.ids.to_positions(&mut rows).and_then(|()| self.table.take(&rows, Some(&names)));
        let message = |values: &[ArrayRef]| {
            format!(
                "table {:?}: more than one row would have {}, which must be unique. Keep one row for each value, \
                 or use upsert to change the rows that are there.",
                self.table.name(),
                describe(&names, values, 0)
            )
        };
        values.map_or_else(|error| error, |values| Error::DuplicateKey(message(values.columns())))
    }
}
