//! The one door for changes to a table's rows. Callers, copies and the log's replay all come through it.
//!
//! 1. What comes in has been checked: its values are in their stored types, and its rows are in range.
//! 2. Each change is applied to the trees, and to all that is derived from the rows, then logged. Replay
//!    logs nothing, and derives the rest again.

use std::ops::Range;
use std::sync::Arc;

use super::bounds::{self, Measurer};
use super::conform::Chunk;
use super::loader::Loader;
use super::rewrite::{self, Update};
use super::{TableSnapshot, adopt, index, record};
use crate::codec::Grower;
use crate::error::Result;
use crate::member::TableState;
use crate::state::Edit;
use crate::tree::Child;

/// Rows on their way to the end of a table.
pub(super) struct Append<'a> {
    edit: &'a mut Edit,
    name: &'a str,
    table: &'a mut TableState,
    loader: Loader,
    measurer: Measurer,
    first_row: u64,
}

impl<'a> Append<'a> {
    pub fn new(edit: &'a mut Edit, name: &'a str, table: &'a mut TableState) -> Self {
        let loader = Loader::new(table.definition.groups.clone());
        let measurer = Measurer::new(table.definition.clone());
        Append { edit, name, first_row: table.rows, table, loader, measurer }
    }

    /// `chunk` has every column.
    pub fn push(&mut self, chunk: Chunk) -> Result<()> {
        self.table.rows += chunk.rows as u64;
        self.measurer.push(self.edit, &chunk)?;
        self.loader.push(self.edit, self.table, chunk)
    }

    /// For adding the categories that its rows refer to, which must be there before `finish`.
    pub fn parts(&mut self) -> (&mut Edit, &mut TableState) {
        (self.edit, self.table)
    }

    pub fn finish(self) -> Result<()> {
        let unwritten = self.loader.finish(self.edit, self.table)?;
        self.measurer.finish(self.edit, self.name, self.table)?;
        index::appended(self.edit, self.name, self.table, self.first_row)?;
        match unwritten {
            Some(chunk) => record::log_append(self.edit, self.name, self.table, &chunk),
            None => Ok(()),
        }
    }
}

/// Appends a plain page of one row to a table of one group. Replay makes the same page of its record.
pub(super) fn append_row(edit: &mut Edit, name: &str, table: &mut TableState, page: Arc<[u8]>) -> Result<()> {
    edit.append_fresh(&mut table.trees[0], vec![(1, Child::FreshPage(page.clone()))])?;
    table.rows += 1;
    Measurer::new(table.definition.clone()).finish(edit, name, table)?;
    index::appended(edit, name, table, table.rows - 1)?;
    record::log_page(edit, name, 1, &page);
    Ok(())
}

/// Appends the rows of `source`, which stores them just as `table` does, without decoding its pages. One's
/// codebook must include the other's.
pub(super) fn append_pages(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    source: &TableSnapshot,
) -> Result<()> {
    edit.require_checkpoint();
    let theirs = source.state.codebook(source.pager())?;
    if !table.codebook(edit.pager())?.includes(theirs) {
        edit.keep_codebook(table, &Grower::frozen(theirs))?;
    }
    for (tree, pages) in table.trees.iter_mut().zip(&source.state.trees) {
        adopt::copy_tree(edit, tree, source.snapshot.pager(), pages).map_err(|error| source.locate(error))?;
    }
    table.rows += source.len();
    bounds::adopted(edit, name, table, source)?;
    index::appended(edit, name, table, table.rows - source.len())
}

pub(super) fn update(edit: &mut Edit, name: &str, table: &mut TableState, update: Update) -> Result<()> {
    let (update, before) = (Arc::new(update), index::before(table));
    rewrite::update(edit, table, &update)?;
    bounds::updated(edit, table, &update)?;
    index::updated(edit, name, (before, table), &update.rows, &update.columns)?;
    record::log_update(edit, name, table, &update)
}

/// `ranges` are ascending, and neither empty nor touching.
pub(super) fn delete(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    ranges: Vec<Range<u64>>,
) -> Result<()> {
    bounds::deleted(edit, table, &ranges)?;
    let (ranges, before) = (ranges.into(), index::before(table));
    rewrite::delete(edit, table, &ranges)?;
    index::deleted(edit, name, (before, table), &ranges)?;
    record::log_delete(edit, name, &ranges);
    Ok(())
}
