//! Indexes: for each, a B-tree of (key, row id) in the slots of a hidden table.
//!
//! 1. An index changes in the same edit as its rows, so every snapshot's indexes agree with its rows.
//! 2. It has an entry for every row whose first indexed column is not null. A unique index leaves out rows with
//!    a null in any, and the table's key refuses them.
//! 3. It can be built again from the rows alone.

mod block;
mod check;
mod ids;
mod key;
mod lookup;
mod merge;
mod narrow;
mod numbers;
mod search;
mod slots;
mod sort;
mod source;
mod upkeep;

use std::sync::Arc;

use arrow_array::ArrayRef;
use boundlib_io::BLOCK_BYTES;

pub(crate) use check::faults;
pub(super) use key::{canonical, plain_type};
pub(super) use narrow::{FEW_ROWS, candidates};
pub(crate) use upkeep::{appended, before, deleted, follow_columns, updated};

use super::TableSnapshot;
use crate::error::{BoxError, Error, Result, listing};
use crate::limits::INDEX_COLUMNS_MAX;
use crate::member::{Hidden, HiddenKind, TableState};
use crate::state::{Edit, as_table};
use crate::wire::{Put, Reader};
use key::Class;
use source::Few;

/// Taller than a tree of the most rows, with two entries to a block.
const HEIGHT_MAX: u64 = 64;

/// The most of a value that a message shows.
const SHOWN_CHARACTERS_MAX: usize = 80;

/// Is told how many rows of how many a build has done. Its error ends the build as [`Error::Source`].
pub type Progress<'a> = dyn FnMut(u64, u64) -> Result<(), BoxError> + 'a;

/// What an index allows. Its number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum IndexKind {
    /// Any values.
    Plain = 0,
    /// No two rows with the same values, unless one of those is null. On a table without a key it becomes the key.
    Unique = 1,
    /// No two rows with the same values, and no nulls. A table has one at most.
    Key = 2,
}

/// One of a table's indexes.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct IndexInfo {
    /// Its columns, in the order that it sorts by.
    pub columns: Vec<String>,
    /// What it allows.
    pub kind: IndexKind,
    /// What it takes in the library.
    pub size_bytes: u64,
}

#[derive(Clone, Copy)]
struct Root {
    slot: u64,
    /// Levels above the leaves.
    height: u8,
}

pub(crate) struct Index {
    pub columns: Few<usize>,
    pub kind: IndexKind,
    root: Option<Root>,
    slots: Arc<TableState>,
    /// Its kind and its columns' ids, then its root, then its free slots.
    parameters: Arc<[u8]>,
    root_at: usize,
    free_slots_at: usize,
}

/// Calls a function that is generic over [`key::Key`] with the form that an index's keys have.
macro_rules! by_key_form {
    ($index:expr, $table:expr, $function:ident($($argument:expr),*)) => {
        match $index.has_word_keys($table) {
            true => $function::<$crate::table::index::key::Word>($($argument),*),
            false => $function::<$crate::table::index::key::Long>($($argument),*),
        }
    };
}
use by_key_form;

impl Index {
    /// With no entries.
    fn new(name: &str, table: &TableState, columns: &[usize], kind: IndexKind) -> Result<Index> {
        let mut parameters = vec![kind as u8];
        parameters.put_varint(columns.len() as u64);
        for &column in columns {
            let field = table.definition.schema().field(column);
            if Class::of(field.data_type()).is_none() {
                return Err(Error::Schema(format!(
                    "table {name:?}: column {:?} is of type {}, which can't be indexed. Choose columns of numbers, \
                     text, bytes, dates or times.",
                    field.name(),
                    field.data_type()
                )));
            }
            parameters.put_varint(table.definition.declaration.column_ids[column]);
        }
        let (columns, slots, root_at) = (columns.into(), slots::empty()?, parameters.len());
        let parameters = parameters.into();
        let bare = Index { columns, kind, root: None, slots, parameters, root_at, free_slots_at: root_at };
        Ok(bare.with_tree(bare.slots.clone(), None, &[]))
    }

    fn with_tree(&self, slots: Arc<TableState>, root: Option<Root>, free_slots: &[u64]) -> Index {
        let mut parameters = self.parameters[..self.root_at].to_vec();
        parameters.put_varint(root.map_or(0, |root| u64::from(root.height) + 1));
        parameters.put_varint(root.map_or(0, |root| root.slot));
        let free_slots_at = parameters.len();
        parameters.put_varint(free_slots.len() as u64);
        free_slots.iter().for_each(|&slot| parameters.put_varint(slot));
        Index {
            columns: self.columns.clone(),
            root,
            slots,
            parameters: parameters.into(),
            free_slots_at,
            ..*self
        }
    }

    fn read(table: &TableState, hidden: &Hidden) -> Result<Index> {
        let mut reader = Reader::new(&hidden.parameters, "an index");
        let kind = [IndexKind::Plain, IndexKind::Unique, IndexKind::Key][reader.at_most(2)? as usize];
        let (ids, mut columns) = (&table.definition.declaration.column_ids, Few::new());
        for _ in 0..reader.at_most(INDEX_COLUMNS_MAX as u64)? {
            let id = reader.varint()?;
            columns.push(ids.iter().position(|&other| other == id).ok_or_else(|| reader.malformed())?);
        }
        reader.require(!columns.is_empty())?;
        let root_at = hidden.parameters.len() - reader.rest().len();
        let (levels, slot) = (reader.at_most(HEIGHT_MAX)?, reader.varint()?);
        let root = levels.checked_sub(1).map(|height| Root { slot, height: height as u8 });
        let (slots, parameters) = (hidden.table.clone(), hidden.parameters.clone());
        let free_slots_at = parameters.len() - reader.rest().len();
        Ok(Index { columns, kind, root, slots, parameters, root_at, free_slots_at })
    }

    fn free_slots(&self) -> Result<Vec<u64>> {
        let mut reader = Reader::new(&self.parameters[self.free_slots_at..], "an index");
        (0..reader.count()?).map(|_| reader.varint()).collect()
    }

    /// The table's indexes, oldest first.
    pub fn all(table: &TableState) -> impl Iterator<Item = Result<Index>> {
        table
            .hidden
            .iter()
            .filter(|hidden| hidden.kind == HiddenKind::Index)
            .map(|hidden| Index::read(table, hidden))
    }

    fn first(table: &TableState, is_wanted: impl Fn(&Index) -> bool) -> Result<Option<Index>> {
        Index::all(table).find(|index| index.as_ref().map_or(true, &is_wanted)).transpose()
    }

    pub fn key_of(table: &TableState) -> Result<Option<Index>> {
        Index::first(table, |index| index.kind == IndexKind::Key)
    }

    /// Where this index, in any state, is among the table's hidden tables.
    fn position_in(&self, table: &TableState) -> Option<usize> {
        let is_this = |hidden: &Hidden| hidden.parameters.starts_with(&self.parameters[..self.root_at]);
        table.hidden.iter().position(|hidden| hidden.kind == HiddenKind::Index && is_this(hidden))
    }

    /// Makes this the index's state in `table`.
    fn put(self, table: &mut TableState) {
        let position = self.position_in(table);
        let hidden = Hidden { kind: HiddenKind::Index, parameters: self.parameters, table: self.slots };
        match position {
            Some(position) => table.hidden[position] = hidden,
            None => table.hidden.push(hidden),
        }
    }

    fn has_word_keys(&self, table: &TableState) -> bool {
        let class = |column: usize| Class::of(table.definition.schema().field(column).data_type());
        matches!(self.columns[..], [column] if matches!(class(column), Some(Class::Signed | Class::Unsigned | Class::Float)))
    }

    pub fn names<'a>(&self, table: &'a TableState) -> Vec<&'a str> {
        self.columns.iter().map(|&column| table.definition.schema().field(column).name().as_str()).collect()
    }
}

impl TableSnapshot {
    /// The table's indexes, oldest first.
    pub fn indexes(&self) -> Result<Vec<IndexInfo>> {
        let info = |index: Index| {
            let trees = index.slots.trees.iter();
            let fresh =
                trees.clone().flat_map(|tree| tree.fresh_pages()).map(|page| page.child.plain_bytes() as u64);
            IndexInfo {
                columns: index.names(&self.state).into_iter().map(str::to_owned).collect(),
                kind: index.kind,
                size_bytes: trees.map(|tree| tree.blocks * BLOCK_BYTES as u64).chain(fresh).sum(),
            }
        };
        Index::all(&self.state).map(|index| index.map(info)).collect()
    }
}

/// A row of `values` with its columns' names, for a message.
pub(super) fn describe(names: &[&str], values: &[ArrayRef], row: usize) -> String {
    let part = |(name, column): (&&str, &ArrayRef)| {
        let text = arrow_cast::display::array_value_to_string(column, row).unwrap_or_default();
        let mut shown: String = text.chars().take(SHOWN_CHARACTERS_MAX).collect();
        shown.extend((shown.len() < text.len()).then_some('…'));
        match plain_type(column.data_type()).is_string() {
            _ if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => format!("{name:?} = null"),
            true => format!("{name:?} = {shown:?}"),
            false => format!("{name:?} = {shown}"),
        }
    };
    names.iter().zip(values).map(part).collect::<Vec<_>>().join(", ")
}

/// The columns named, which are some and all different.
pub(super) fn select(name: &str, table: &TableState, names: &[&str]) -> Result<Vec<usize>> {
    let columns = table.definition.select(name, Some(names))?;
    let mut seen = foldhash::HashSet::default();
    match columns.iter().position(|column| !seen.insert(column)) {
        _ if names.is_empty() => Err(Error::Invalid(format!("table {name:?}: name at least one key column"))),
        Some(again) => {
            Err(Error::Invalid(format!("table {name:?}: column {:?} is named twice", names[again])))
        }
        None => Ok(columns),
    }
}

/// Gives `table` an index, unless it has one on these columns that is as strict. Says whether it was changed.
fn add(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    (names, kind): (&[&str], IndexKind),
    progress: &mut Progress,
) -> Result<bool> {
    let columns = select(name, table, names)?;
    if columns.len() > INDEX_COLUMNS_MAX {
        return Err(Error::Limit(format!(
            "table {name:?}: the index has {} columns, and the limit is {INDEX_COLUMNS_MAX}. Leave some out.",
            columns.len()
        )));
    }
    let kind = match (kind, Index::key_of(table)?) {
        (IndexKind::Unique, None) => IndexKind::Key,
        (IndexKind::Key, Some(key)) if key.columns[..] != columns => {
            return Err(Error::Invalid(format!(
                "table {name:?} has the key {}, not {}. Use that key, or drop its index first.",
                listing(key.names(table).iter()),
                listing(names.iter())
            )));
        }
        _ => kind,
    };
    if let Some(old) = Index::first(table, |index| index.columns[..] == columns)? {
        if old.kind as u8 >= kind as u8 {
            return Ok(false);
        }
        let position = old.position_in(table);
        upkeep::remove(edit, table, |other| Some(other) == position)?;
    }
    // The log has no record for a new index.
    edit.require_checkpoint();
    upkeep::build(edit, name, table, &columns, kind, progress).map(|()| true)
}

pub(crate) fn create(
    edit: &mut Edit,
    name: &str,
    names: &[&str],
    kind: IndexKind,
    progress: &mut Progress,
) -> Result<()> {
    let mut table = TableState::clone(&*edit.table(name)?);
    if add(edit, name, &mut table, (names, kind), progress)? { edit.put_table(name, table) } else { Ok(()) }
}

/// Gives `table` this key, if one is named and it has none. Says whether it was changed.
pub(crate) fn add_key(edit: &mut Edit, name: &str, table: &mut TableState, key: &[String]) -> Result<bool> {
    let names: Vec<&str> = key.iter().map(String::as_str).collect();
    Ok(!key.is_empty() && add(edit, name, table, (&names, IndexKind::Key), &mut |_, _| Ok(()))?)
}

/// The same for a table in the catalog.
pub(crate) fn require_key(edit: &mut Edit, name: &str, key: &[String]) -> Result<()> {
    let mut table = TableState::clone(&*edit.table(name)?);
    if add_key(edit, name, &mut table, key)? { edit.put_table(name, table) } else { Ok(()) }
}

/// Builds afresh the indexes of a member, if it has any.
pub(crate) fn rebuild(edit: &mut Edit, name: &str) -> Result<()> {
    let Some(old) = as_table(&*edit.member(name)?, name).ok().and_then(|table| before(&table)) else {
        return Ok(());
    };
    let mut table = Arc::unwrap_or_clone(old);
    edit.require_checkpoint();
    upkeep::rebuild(edit, name, &mut table)?;
    edit.put_table(name, table)
}

/// Takes a member's indexes away without reading them or freeing their blocks, and says what they were.
pub(crate) fn forget(edit: &mut Edit, name: &str) -> Result<Vec<IndexInfo>> {
    let Some(old) = as_table(&*edit.member(name)?, name).ok().and_then(|table| before(&table)) else {
        return Ok(Vec::new());
    };
    let (indexes, mut table) = (edit.view(name, old.clone()).indexes()?, Arc::unwrap_or_clone(old));
    table.hidden.retain(|hidden| !matches!(hidden.kind, HiddenKind::Index | HiddenKind::DeletedIds));
    edit.put_table(name, table).map(|()| indexes)
}

pub(crate) fn drop(edit: &mut Edit, name: &str, names: &[&str]) -> Result<()> {
    let mut table = TableState::clone(&*edit.table(name)?);
    let columns = select(name, &table, names)?;
    let Some(index) = Index::first(&table, |index| index.columns[..] == columns)? else {
        let all = Index::all(&table).map(|index| Ok(index?.names(&table).join(", ")));
        return Err(Error::Invalid(format!(
            "table {name:?} has no index on {}. Its indexes are on: {}.",
            listing(names.iter()),
            listing(all.collect::<Result<Vec<_>>>()?.iter())
        )));
    };
    let position = index.position_in(&table);
    upkeep::remove(edit, &mut table, |other| Some(other) == position)?;
    edit.require_checkpoint();
    edit.put_table(name, table)
}
