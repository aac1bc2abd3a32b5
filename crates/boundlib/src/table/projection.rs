//! Which groups and slots a read needs, and how their arrays become a batch.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, Schema, SchemaRef};
use once_cell::race::OnceBool;

use super::{TableSnapshot, cast};
use crate::error::{Error, Result};
use crate::store::{Fetched, Pointer};
use crate::tree::Located;

pub(super) struct Projection {
    pub table: TableSnapshot,
    pub schema: SchemaRef,
    /// Each group that is needed, with the slots wanted from it.
    pub parts: Vec<(usize, Vec<usize>)>,
    /// For each column of the result: its column in the table, its part, and its position there.
    sources: Vec<(usize, usize, usize)>,
    /// Whether dictionary columns are given as their bare keys.
    is_stored: bool,
    /// Whether its groups fit easily in memory, once that has been asked.
    fits: OnceBool,
}

impl Projection {
    pub fn new(table: TableSnapshot, columns: Vec<usize>, is_stored: bool) -> Arc<Projection> {
        let definition = &table.state.definition;
        let mut part_of = vec![None; definition.groups.len()];
        let mut parts: Vec<(usize, Vec<usize>)> = Vec::new();
        let mut sources = Vec::with_capacity(columns.len());
        for &column in &columns {
            let place = &definition.columns[column];
            let part = *part_of[place.group].get_or_insert_with(|| {
                parts.push((place.group, Vec::new()));
                parts.len() - 1
            });
            sources.push((column, part, parts[part].1.len()));
            parts[part].1.push(place.slot);
        }
        let all = definition.schema();
        let schema = if is_stored {
            let field = |&column: &usize| Field::new("", definition.columns[column].storage.clone(), true);
            Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
        } else if columns.iter().copied().eq(0..all.fields().len()) {
            all.clone()
        } else {
            let fields: Vec<_> = columns.iter().map(|&column| all.fields()[column].clone()).collect();
            Arc::new(Schema::new_with_metadata(fields, all.metadata.clone()))
        };
        Arc::new(Projection { table, schema, parts, sources, fits: OnceBool::new(), is_stored })
    }

    /// The same for a process that has been forked.
    pub fn for_table(&self, table: TableSnapshot) -> Arc<Projection> {
        Projection::new(table, self.sources.iter().map(|source| source.0).collect(), self.is_stored)
    }

    /// The most rows that one batch can hold.
    pub fn rows_max(&self) -> usize {
        let groups = &self.table.state.definition.groups;
        self.parts.iter().map(|(group, _)| groups[*group].page_schema.rows_max()).min().unwrap_or(usize::MAX)
    }

    /// Whether all the pages of its groups would fit easily in the kernel's cache.
    pub fn fits_in_memory(&self) -> bool {
        let blocks = self.parts.iter().map(|(group, _)| self.table.state.trees[*group].blocks);
        self.fits.get_or_init(|| {
            boundlib_io::fits_easily(blocks.sum::<u64>().saturating_mul(boundlib_io::BLOCK_BYTES as u64))
        })
    }

    /// Reads some of its pages that are not in memory. They are left in the kernel's cache if all would fit, so
    /// that the next process finds them, while a huge table leaves the cache to others.
    pub fn fetch_cold<'a>(&'a self, pointers: &'a [Pointer]) -> Result<Fetched<'a>> {
        let pager = self.table.pager();
        if self.fits_in_memory() { pager.fetch_to_keep(pointers) } else { pager.fetch(pointers, false) }
    }

    /// The memory that pages of any of its parts take once they have been read.
    pub fn held_bytes(&self, list: &[Located]) -> usize {
        let groups = &self.table.state.definition.groups;
        groups.first().map_or(0, |group| list.iter().map(|page| group.held_bytes(page)).sum())
    }

    /// `arrays` are those of each part, in their storage types.
    pub fn batch(&self, arrays: &[Vec<ArrayRef>], rows: usize) -> Result<RecordBatch> {
        let columns = self.sources.iter().map(|&(column, part, position)| {
            let array = arrays[part][position].clone();
            if self.is_stored { Ok(array) } else { self.table.raise(column, array) }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_>>()?, &options)
            .map_err(|cause| Error::corrupt(format!("a page doesn't fit the table's schema ({cause})")))
    }
}

impl TableSnapshot {
    /// A stored array of `column` in its declared type.
    pub(super) fn raise(&self, column: usize, array: ArrayRef) -> Result<ArrayRef> {
        let dictionaries = self.state.definition.columns[column].dictionaries.clone();
        if dictionaries.is_empty() {
            return Ok(array);
        }
        let values = dictionaries.map(|index| self.state.dictionary_values(self.pager(), index).cloned());
        let values: Vec<_> = values.collect::<Result<_>>()?;
        cast::raise(array, self.schema().field(column).data_type(), &values)
    }
}
