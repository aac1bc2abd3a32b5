//! Keeping indexes right as rows and columns change. Keys are read back from the rows, so replay derives the
//! same changes and the log holds none of them.

use std::ops::Range;
use std::sync::Arc;

use super::ids::RowIds;
use super::key::{Key, plain_type};
use super::merge::{Action, merge};
use super::sort::Sorter;
use super::source::Source;
use super::{Index, IndexKind, Progress, by_key_form};
use crate::error::{Error, Result, listing};
use crate::interrupt;
use crate::member::{HiddenKind, TableState};
use crate::state::Edit;
use crate::table::TableSnapshot;

/// A change of more rows is not logged: replay could neither sort them quickly nor build an index afresh.
const LOGGED_ROWS_MAX: u64 = 1 << 16;

/// Building afresh is quicker than removing the entries of more than one row in this many.
const REBUILD_SHARE: u64 = 5;

/// Scattered rows whose keys are read at once.
const TAKEN_ROWS_MAX: usize = 1 << 17;

/// The table as it is before a change, if it has indexes to keep right.
pub(crate) fn before(table: &TableState) -> Option<Arc<TableState>> {
    table.hidden.iter().any(|hidden| hidden.kind == HiddenKind::Index).then(|| Arc::new(table.clone()))
}

fn limit_log(edit: &mut Edit, rows: u64) {
    if rows > LOGGED_ROWS_MAX {
        edit.require_checkpoint();
    }
}

/// `index` with the entries of `rows` added.
fn insert<K: Key>(
    edit: &mut Edit,
    table: &TableSnapshot,
    index: &Index,
    rows: Range<u64>,
    progress: &mut Progress,
) -> Result<Index> {
    let (source, mut sorter, total) = (Source::new(table, index)?, Sorter::<K>::new(), rows.end - rows.start);
    // Reading and merging each count for half.
    let mut report = |halves: u64| progress(halves / 2, total).map_err(Error::Source);
    source.scan(rows, |entries, done| {
        for entry in entries {
            sorter.push(entry)?;
        }
        report(done)
    })?;
    let index = merge(edit, &source, Action::Insert, sorter, &mut |done| report(total + done))?;
    report(2 * total).map(|()| index)
}

/// Builds an index of all the table's rows, and adds it to the table.
pub(super) fn build(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    columns: &[usize],
    kind: IndexKind,
    progress: &mut Progress,
) -> Result<()> {
    let (view, empty) = (edit.view(name, Arc::new(table.clone())), Index::new(name, table, columns, kind)?);
    by_key_form!(empty, table, insert(edit, &view, &empty, 0..table.rows, progress))?.put(table);
    Ok(())
}

/// After rows were added from `first_row` on.
pub(crate) fn appended(edit: &mut Edit, name: &str, table: &mut TableState, first_row: u64) -> Result<()> {
    let Some(after) = before(table).filter(|_| table.rows > first_row) else { return Ok(()) };
    let (view, rows) = (edit.view(name, after), first_row..table.rows);
    limit_log(edit, rows.end - rows.start);
    for index in Index::all(&view.state) {
        let index = index?;
        by_key_form!(index, table, insert(edit, &view, &index, rows.clone(), &mut |_, _| Ok(())))?.put(table);
    }
    Ok(())
}

/// `index` without the entries that `rows` have in `old`, and with those that they have in `new`, if any.
fn replace<K: Key>(
    edit: &mut Edit,
    (old, new): (&TableSnapshot, Option<&TableSnapshot>),
    index: &Index,
    mut rows: impl Iterator<Item = u64>,
) -> Result<Index> {
    let (old, new) = (Source::new(old, index)?, new.map(|new| Source::new(new, index)).transpose()?);
    let (mut removed, mut inserted) = (Sorter::<K>::new(), Sorter::<K>::new());
    loop {
        let mut some: Vec<u64> = rows.by_ref().take(TAKEN_ROWS_MAX).collect();
        if some.is_empty() {
            break;
        }
        let old_keys = old.keys::<K>(&some)?;
        let mut new_keys = new.as_ref().map_or(Ok(Vec::new()), |new| new.keys(&some))?.into_iter();
        old.ids.to_ids(&mut some)?;
        for (old_key, &id) in old_keys.into_iter().zip(&some) {
            let new_key = new_keys.next().flatten();
            if old_key != new_key {
                old_key.map_or(Ok(()), |key| removed.push((key, id)))?;
                new_key.map_or(Ok(()), |key| inserted.push((key, id)))?;
            }
        }
        if some.len() == TAKEN_ROWS_MAX {
            interrupt::check()?;
        }
    }
    // Removal comes first, so that rows can swap their keys.
    let index = merge(edit, &old, Action::Remove, removed, &mut |_| Ok(()))?;
    let Some(new) = new else { return Ok(index) };
    merge(edit, &Source { index: &index, ..new }, Action::Insert, inserted, &mut |_| Ok(()))
}

/// After `columns` of `rows` were set.
pub(crate) fn updated(
    edit: &mut Edit,
    name: &str,
    (before, table): (Option<Arc<TableState>>, &mut TableState),
    rows: &[u64],
    columns: &[usize],
) -> Result<()> {
    let Some(before) = before else { return Ok(()) };
    for index in Index::all(&before) {
        let index = index?;
        if index.columns.iter().any(|column| columns.contains(column)) {
            limit_log(edit, rows.len() as u64);
            let (old, new) = (edit.view(name, before.clone()), edit.view(name, Arc::new(table.clone())));
            by_key_form!(index, table, replace(edit, (&old, Some(&new)), &index, rows.iter().copied()))?
                .put(table);
        }
    }
    Ok(())
}

/// After the rows in `ranges` were deleted.
pub(crate) fn deleted(
    edit: &mut Edit,
    name: &str,
    (before, table): (Option<Arc<TableState>>, &mut TableState),
    ranges: &[Range<u64>],
) -> Result<()> {
    let Some(before) = before else { return Ok(()) };
    let count = before.rows - table.rows;
    limit_log(edit, count);
    if table.rows == 0 || count > LOGGED_ROWS_MAX.max(before.rows / REBUILD_SHARE) {
        return rebuild(edit, name, table);
    }
    let old = edit.view(name, before);
    for index in Index::all(&old.state) {
        let (index, rows) = (index?, ranges.iter().cloned().flatten());
        by_key_form!(index, table, replace(edit, (&old, None), &index, rows))?.put(table);
    }
    RowIds::of(old.pager(), &old.state)?.delete(edit, table, ranges)
}

/// Removes the hidden tables at the positions that `is_unwanted`, and the deleted ids with the last index.
pub(super) fn remove(
    edit: &mut Edit,
    table: &mut TableState,
    is_unwanted: impl Fn(usize) -> bool,
) -> Result<()> {
    let is_index = |position: usize| table.hidden[position].kind == HiddenKind::Index;
    let has_index = (0..table.hidden.len()).any(|position| is_index(position) && !is_unwanted(position));
    for (position, hidden) in std::mem::take(&mut table.hidden).into_iter().enumerate() {
        match hidden.kind {
            HiddenKind::Index if is_unwanted(position) => {}
            HiddenKind::DeletedIds if !has_index => {}
            _ => {
                table.hidden.push(hidden);
                continue;
            }
        }
        hidden.table.trees.iter().try_for_each(|tree| edit.free_tree(tree))?;
    }
    Ok(())
}

/// Builds every index afresh from the rows, whose ids become their positions. Nothing of the old ones is read,
/// and nothing of a deleted key is left in the new.
pub(super) fn rebuild(edit: &mut Edit, name: &str, table: &mut TableState) -> Result<()> {
    let indexes: Vec<Index> = Index::all(table).collect::<Result<_>>()?;
    remove(edit, table, |_| true)?;
    indexes
        .iter()
        .try_for_each(|index| build(edit, name, table, &index.columns, index.kind, &mut |_, _| Ok(())))
}

/// After `table` got other columns or types than `old` has. An index goes with any of its columns, except for
/// the key, which must be dropped first if it has others.
pub(crate) fn follow_columns(
    edit: &mut Edit,
    name: &str,
    old: &TableState,
    table: &mut TableState,
) -> Result<()> {
    let (mut dropped, mut is_retyped) = (Vec::new(), false);
    for index in Index::all(old) {
        let index = index?;
        let find = |&column: &usize| {
            let id = old.definition.declaration.column_ids[column];
            let new = table.definition.declaration.column_ids.iter().position(|&other| other == id)?;
            let plain = |table: &TableState, column| {
                plain_type(table.definition.schema().field(column).data_type()).clone()
            };
            Some(plain(old, column) != plain(table, new))
        };
        let changes: Vec<bool> = index.columns.iter().filter_map(find).collect();
        if changes.len() == index.columns.len() {
            is_retyped |= changes.contains(&true);
        } else if index.kind == IndexKind::Key && !changes.is_empty() {
            return Err(Error::Invalid(format!(
                "table {name:?} would be left with a part of its key, {}. Drop that index first.",
                listing(index.names(old).iter())
            )));
        } else {
            dropped.push(index.parameters);
        }
    }
    let is_dropped: Vec<bool> =
        table.hidden.iter().map(|hidden| dropped.contains(&hidden.parameters)).collect();
    remove(edit, table, |position| is_dropped[position])?;
    if is_retyped { rebuild(edit, name, table) } else { Ok(()) }
}
