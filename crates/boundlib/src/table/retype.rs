//! Giving columns other types, and writing no more than those columns.
//!
//! 1. Every stored value is cast by the rules of an append, so a change that would lose one fails.
//! 2. A column keeps its id and its place in the schema. It may move to another group.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use arrow_array::{ArrayRef, new_empty_array};
use arrow_schema::{DataType, Field, FieldRef, Metadata, Schema};

use super::alter::reload;
use super::conform::Chunk;
use super::{TableSnapshot, bounds, cast, categories, evolve, extension, index, widen};
use crate::error::{Error, Result};
use crate::member::dictionary::Unifier;
use crate::member::{Body, Declaration, Definition, Retired, TableState};
use crate::state::Edit;
use crate::tree::Tree;
use crate::types;

/// Nulls that took no room may now take much, so old rows are converted a few at a time.
const PIECE_ROWS: usize = 4096;

/// A group this small is rewritten: a new one would take as much, and a row stays in one read.
const SMALL_GROUP_BLOCKS: u64 = 1;

/// The keys of a field's metadata that say how its values are printed or parsed.
const FORMAT_KEYS: [&str; 5] = ["format", "informat", "pattern", "sas_unit", "stata_format"];

/// Each field names a column, and gives its new type.
pub(crate) fn cast_columns(edit: &mut Edit, name: &str, fields: &[FieldRef]) -> Result<()> {
    let mut table = TableState::clone(&*edit.table(name)?);
    let mut all = table.definition.schema().fields().to_vec();
    for given in fields {
        types::check_limits(given)?;
        let column = table.definition.column(name, given.name())?;
        let old = table.definition.schema().field(column);
        extension::check_same(old, given).map_err(|cause| refusal(name, old, given, cause))?;
        let metadata = inherited_metadata(old, given);
        let field = given.as_ref().clone().with_nullable(old.is_nullable()).with_metadata(metadata);
        all[column] = Arc::new(field.with_data_type(types::declared(given.data_type())));
    }
    retype(edit, name, &mut table, all)?;
    edit.put_table(name, table)
}

/// The metadata of `new`, and what still applies of `old`'s. A date's format means nothing to a number.
pub(super) fn inherited_metadata(old: &Field, new: &Field) -> Metadata {
    let is_alike = kind(old.data_type()) == kind(new.data_type());
    let applies = |key: &str| !widen::describes_type(key) && (is_alike || !FORMAT_KEYS.contains(&key));
    old.metadata().iter().filter(|(key, _)| applies(key)).chain(new.metadata()).collect()
}

/// The same for types whose values one format can print.
fn kind(data_type: &DataType) -> Discriminant<DataType> {
    match data_type {
        DataType::Dictionary(_, values) => kind(values),
        DataType::LargeUtf8 | DataType::Utf8View => discriminant(&DataType::Utf8),
        DataType::Date64 => discriminant(&DataType::Date32),
        DataType::Time32(unit) => discriminant(&DataType::Time64(*unit)),
        number if number.is_numeric() => discriminant(&DataType::Float64),
        other => discriminant(other),
    }
}

fn refusal(name: &str, old: &Field, new: &Field, error: Error) -> Error {
    match error {
        Error::Schema(cause) => Error::Schema(format!(
            "table {name:?}, column {:?} can't change from {} to {}: {cause}. Choose a type that holds its values.",
            old.name(),
            old.data_type(),
            new.data_type()
        )),
        other => other,
    }
}

/// `fields` are all the table's, as they are to be.
pub(super) fn retype(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    fields: Vec<FieldRef>,
) -> Result<()> {
    edit.require_checkpoint();
    let old = edit.view(name, Arc::new(table.clone()));
    let is_cast: Vec<bool> = fields
        .iter()
        .zip(old.schema().fields())
        .map(|(new, old)| new.data_type() != old.data_type())
        .collect();
    let schema = Arc::new(Schema::new_with_metadata(fields, old.schema().metadata.clone()));
    let definition = Definition::new(Declaration { schema, ..regrouped(&old.state, &is_cast) })?;

    table.definition = definition.clone();
    table.trees.resize(definition.groups.len(), Tree::default());
    table.dictionaries.clear();
    for (column, (before, after)) in old.state.definition.columns.iter().zip(&definition.columns).enumerate()
    {
        let dictionaries = &old.state.dictionaries[before.dictionaries.clone()];
        if is_cast[column] {
            dictionaries.iter().try_for_each(|dictionary| edit.free_tree(&dictionary.tree))?;
            table.dictionaries.extend(after.dictionaries.clone().map(|_| Arc::default()));
        } else {
            table.dictionaries.extend_from_slice(dictionaries);
        }
    }
    for (number, group) in definition.groups.iter().enumerate() {
        if group.columns.iter().any(|&column| is_cast[column]) {
            rewrite_group(edit, &old, (table, number), &is_cast)?;
            old.state.trees.get(number).map(|tree| edit.free_tree(tree)).transpose()?;
        }
    }
    let cast_columns = Vec::from_iter((0..is_cast.len()).filter(|&column| is_cast[column]));
    bounds::remeasure(edit, name, table, &cast_columns)?;
    index::follow_columns(edit, name, &old.state, table)
}

/// The table's declaration, with each column to be cast in a new group if that spares rewriting its own.
fn regrouped(table: &TableState, is_cast: &[bool]) -> Declaration {
    let mut declaration = table.definition.declaration.clone();
    for (index, (group, tree)) in table.definition.groups.iter().zip(&table.trees).enumerate() {
        let leaving: Vec<_> = group.slots().filter(|&(_, column)| is_cast[column]).collect();
        if leaving.is_empty() {
            continue;
        }
        if leaving.len() == group.columns.len() || tree.blocks <= SMALL_GROUP_BLOCKS {
            declaration.retired.retain(|retired| retired.group != index);
            continue;
        }
        declaration.groups[index].retain(|&column| !is_cast[column]);
        declaration.groups.push(leaving.iter().map(|&(_, column)| column).collect());
        for (slot, column) in leaving {
            let storage = table.definition.columns[column].storage.clone();
            let column_id = declaration.column_ids[column];
            declaration.retired.push(Retired { group: index, slot, column_id, storage });
        }
    }
    declaration.retired.sort_by_key(|retired| (retired.group, retired.slot));
    declaration
}

/// Fills a group of `table` from the rows of `old`. The columns that are cast make their dictionaries anew.
fn rewrite_group(
    edit: &mut Edit,
    old: &TableSnapshot,
    (table, group): (&mut TableState, usize),
    is_cast: &[bool],
) -> Result<()> {
    let definition = table.definition.clone();
    let columns = &definition.groups[group].columns;
    let dictionaries =
        |column: usize| definition.columns[column].dictionaries.clone().filter(move |_| is_cast[column]);
    let unifier = |index: usize| Unifier::new(edit.pager(), Arc::default(), &definition.dictionaries[index]);
    let mut unifiers: Vec<Vec<Unifier>> =
        columns.iter().map(|&column| dictionaries(column).map(unifier).collect()).collect::<Result<_>>()?;
    let mut convert = |chunk: Chunk| {
        let arrays = chunk.columns.into_iter().zip(columns).zip(&mut unifiers);
        let arrays = arrays.map(|((array, &column), unifiers)| {
            let (before, after) = (old.schema().field(column), definition.schema().field(column));
            match is_cast[column] {
                true => cast_values(&old.raise(column, array)?, after, unifiers)
                    .map_err(|cause| refusal(old.name(), before, after, cause)),
                false => Ok(array),
            }
        });
        Ok(Chunk { columns: arrays.collect::<Result<_>>()?, rows: chunk.rows })
    };
    // Even a table without rows has categories to keep.
    let no_rows =
        columns.iter().map(|&column| new_empty_array(&old.state.definition.columns[column].storage));
    convert(Chunk { columns: no_rows.collect(), rows: 0 })?;
    reload(edit, (old, columns.clone()), (table, group), PIECE_ROWS, &mut convert)?;
    for (index, unifier) in
        columns.iter().flat_map(|&column| dictionaries(column)).zip(unifiers.into_iter().flatten())
    {
        if let Some(added) = unifier.into_added()? {
            categories::add(edit, table, index, &added)?;
        }
    }
    Ok(())
}

fn cast_values(array: &ArrayRef, field: &Field, unifiers: &mut [Unifier]) -> Result<ArrayRef> {
    let array = cast::across_kinds(&evolve::with_fields_of(array, field.data_type())?, field.data_type())?;
    let lowered = cast::lower(&array, field, unifiers)?;
    if unifiers.iter().any(|unifier| unifier.is_outgrown) {
        return Err(Error::Schema("it has more categories than those keys can number".into()));
    }
    if !field.is_nullable() && field.data_type().is_null() {
        return Err(Error::Schema("it is not nullable".into()));
    }
    Ok(lowered)
}

/// Brings columns that have changed type back to the groups that they left, and so frees their old values.
pub(crate) fn rejoin(edit: &mut Edit, name: &str) -> Result<()> {
    let Body::Table(old) = edit.member(name)?.body.clone() else { return Ok(()) };
    let mut declaration = old.definition.declaration.clone();
    if declaration.retired.is_empty() {
        return Ok(());
    }
    let mut is_changed = vec![false; declaration.groups.len()];
    // A column that has moved twice goes to its first group, which comes first, so that one is taken last.
    for retired in std::mem::take(&mut declaration.retired).into_iter().rev() {
        is_changed[retired.group] = true;
        let Some(column) = declaration.column_ids.iter().position(|&id| id == retired.column_id) else {
            continue;
        };
        is_changed[old.definition.columns[column].group] = true;
        declaration.groups.iter_mut().for_each(|group| group.retain(|&member| member != column));
        declaration.groups[retired.group].push(column);
        declaration.groups[retired.group].sort_unstable();
    }
    let kept: Vec<usize> =
        (0..is_changed.len()).filter(|&group| !declaration.groups[group].is_empty()).collect();
    declaration.groups.retain(|group| !group.is_empty());
    let trees = kept.iter().map(|&group| old.trees[group].clone()).collect();
    let mut table =
        TableState { definition: Definition::new(declaration)?, trees, ..TableState::clone(&old) };

    edit.require_checkpoint();
    let view = edit.view(name, old.clone());
    for (group, _) in kept.iter().enumerate().filter(|&(_, &before)| is_changed[before]) {
        let columns = table.definition.groups[group].columns.clone();
        reload(edit, (&view, columns), (&mut table, group), usize::MAX, &mut Ok)?;
    }
    for (tree, _) in old.trees.iter().zip(is_changed).filter(|&(_, is_changed)| is_changed) {
        edit.free_tree(tree)?;
    }
    edit.put_table(name, table)
}
