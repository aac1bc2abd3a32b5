//! Changing a table's columns and metadata, and writing its groups afresh.

use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_schema::{Field, Metadata, Schema};

use super::conform::Chunk;
use super::loader::Loader;
use super::{TableSnapshot, bounds, index, write};
use crate::error::{Error, Result};
use crate::member::definition::LayoutKind;
use crate::member::{Declaration, Definition, Group, TableState};
use crate::options::{Layout, WriteOptions};
use crate::state::Edit;
use crate::tree::Tree;
use crate::types;

/// Keys to set, or with `None` to remove.
pub type MetadataEdits = Vec<(String, Option<String>)>;

/// Edits to a table's own metadata, and to that of columns by name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MetadataChange {
    /// Edits to the schema's own metadata.
    pub table: MetadataEdits,
    /// Each column's name, with the edits to its metadata.
    pub columns: Vec<(String, MetadataEdits)>,
    /// Edits to every field, at any depth, that has the key already.
    pub wherever_set: MetadataEdits,
}

fn fields_of(table: &TableState) -> Vec<Field> {
    table.definition.schema().fields().iter().map(|field| field.as_ref().clone()).collect()
}

/// The table's definition with the same columns under other names or metadata.
fn put_schema(edit: &mut Edit, name: &str, table: &TableState, schema: Schema) -> Result<()> {
    let definition =
        Definition::new(Declaration { schema: Arc::new(schema), ..table.definition.declaration.clone() })?;
    edit.require_checkpoint();
    edit.put_table(name, TableState { definition, ..table.clone() })
}

pub(crate) fn set_metadata(edit: &mut Edit, name: &str, change: &MetadataChange) -> Result<()> {
    fn apply(metadata: &mut Metadata, edits: &[(String, Option<String>)]) {
        for (key, value) in edits {
            match value {
                Some(value) => metadata.insert(key, value),
                None => metadata.remove(key),
            };
        }
    }
    fn apply_within(field: &Field, edits: &MetadataEdits) -> Field {
        let data_type = types::map_fields(field.data_type(), |child| Arc::new(apply_within(child, edits)));
        let mut edited = field.clone().with_data_type(data_type);
        for edit in edits.iter().filter(|(key, _)| field.metadata().contains_key(key)) {
            apply(edited.metadata_mut(), std::slice::from_ref(edit));
        }
        edited
    }
    let table = edit.table(name)?;
    let (schema, mut metadata) = (table.definition.schema(), table.definition.schema().metadata.clone());
    let mut fields: Vec<_> =
        schema.fields().iter().map(|field| apply_within(field, &change.wherever_set)).collect();
    apply(&mut metadata, &change.table);
    for (column, edits) in &change.columns {
        apply(fields[table.definition.column(name, column)?].metadata_mut(), edits);
    }
    put_schema(edit, name, &table, Schema::new_with_metadata(fields, metadata))
}

fn taken(name: &str, column: &str) -> Error {
    Error::Schema(format!(
        "table {name:?} would have two columns named {column:?}. Choose another name, or drop the old one first."
    ))
}

pub(crate) fn rename_columns(edit: &mut Edit, name: &str, renames: &[(&str, &str)]) -> Result<()> {
    let table = edit.table(name)?;
    let mut fields = fields_of(&table);
    for (old, new) in renames {
        fields[table.definition.column(name, old)?].set_name(*new);
    }
    let mut uses = foldhash::HashMap::<&str, usize>::default();
    fields.iter().for_each(|field| *uses.entry(field.name()).or_default() += 1);
    if let Some((_, new)) = renames.iter().find(|(_, new)| uses.get(new).is_some_and(|&count| count > 1)) {
        return Err(taken(name, new));
    }
    put_schema(
        edit,
        name,
        &table,
        Schema::new_with_metadata(fields, table.definition.schema().metadata.clone()),
    )
}

/// New columns are new groups, so nothing is rewritten.
pub(crate) fn add_columns(edit: &mut Edit, name: &str, reader: &mut dyn RecordBatchReader) -> Result<()> {
    let mut table = TableState::clone(&*edit.table(name)?);
    extend(edit, name, &mut table, reader)?;
    edit.put_table(name, table)
}

/// The same for a table that is in the middle of a change.
pub(super) fn extend(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    reader: &mut dyn RecordBatchReader,
) -> Result<()> {
    let mut declaration = table.definition.declaration.clone();
    if let Some(field) =
        reader.schema().fields().iter().find(|field| table.definition.has_column(field.name()))
    {
        return Err(taken(name, field.name()));
    }
    let layout = if declaration.layout == LayoutKind::Columns { Layout::Columns } else { Layout::Rows };
    let options = WriteOptions {
        layout,
        compression: declaration.compression,
        page_bytes: declaration.page_bytes,
        ..WriteOptions::default()
    };
    let mut extra = write::build_beside(edit, name, reader, &options, Some(table))?;
    // Its zones are not the table's.
    bounds::forget(edit, &mut extra)?;
    if extra.rows != table.rows {
        return Err(Error::Invalid(format!(
            "table {name:?} has {} rows, and the new columns have {}. Give a value for every row.",
            table.rows, extra.rows
        )));
    }
    let (first, added) = (declaration.column_ids.len(), &extra.definition.declaration);
    let fields: Vec<_> = declaration.schema.fields().iter().chain(added.schema.fields()).cloned().collect();
    declaration.schema = Arc::new(Schema::new_with_metadata(fields, declaration.schema.metadata.clone()));
    declaration.column_ids.extend(&added.column_ids);
    declaration.next_column_id = added.next_column_id;
    declaration
        .groups
        .extend(added.groups.iter().map(|group| group.iter().map(|column| first + column).collect()));
    table.definition = Definition::new(declaration)?;
    table.take_codebook(&extra);
    table.trees.extend(extra.trees);
    table.dictionaries.extend(extra.dictionaries);
    let new_columns = Vec::from_iter(first..table.definition.columns.len());
    bounds::remeasure(edit, name, table, &new_columns)?;
    edit.require_checkpoint();
    Ok(())
}

/// A group that keeps some of its columns is rewritten, so that the space comes back.
pub(crate) fn drop_columns(edit: &mut Edit, name: &str, columns: &[&str]) -> Result<()> {
    let old = edit.table(name)?;
    let mut is_kept = vec![true; old.definition.columns.len()];
    old.definition.select(name, Some(columns))?.into_iter().for_each(|column| is_kept[column] = false);
    let kept: Vec<usize> = (0..is_kept.len()).filter(|&column| is_kept[column]).collect();
    if kept.is_empty() && !columns.is_empty() {
        return Err(Error::Invalid(format!(
            "table {name:?} would have no columns left. Remove the table instead."
        )));
    }
    let mut declaration = old.definition.declaration.clone();
    declaration.schema = Arc::new(declaration.schema.project(&kept)?);
    declaration.column_ids = kept.iter().map(|&column| declaration.column_ids[column]).collect();
    let renumbered =
        |group: &Vec<usize>| group.iter().filter_map(|column| kept.binary_search(column).ok()).collect();
    declaration.groups =
        declaration.groups.iter().map(renumbered).filter(|group: &Vec<usize>| !group.is_empty()).collect();
    // Only a group that loses no column keeps its pages, and so its retired slots.
    declaration.retired.retain_mut(|retired| {
        let groups = &old.definition.declaration.groups;
        let is_untouched = groups[retired.group].iter().all(|&column| is_kept[column]);
        let is_left = |group: &&Vec<usize>| group.iter().any(|&column| is_kept[column]);
        retired.group = groups[..retired.group].iter().filter(is_left).count();
        is_untouched
    });
    let definition = Definition::new(declaration)?;

    let view = edit.view(name, old.clone());
    let mut table =
        TableState { definition, trees: Vec::new(), dictionaries: Vec::new(), ..TableState::clone(&old) };
    for (group, tree) in old.definition.groups.iter().zip(&old.trees) {
        let remaining: Vec<usize> = group.columns.iter().copied().filter(|&column| is_kept[column]).collect();
        if remaining.len() == group.columns.len() {
            table.trees.push(tree.clone());
            continue;
        }
        if !remaining.is_empty() {
            let group = table.trees.len();
            table.trees.push(Tree::default());
            reload(edit, (&view, remaining), (&mut table, group), usize::MAX, &mut Ok)?;
        }
        edit.free_tree(tree)?;
    }
    for (column, is_kept) in old.definition.columns.iter().zip(is_kept) {
        for dictionary in &old.dictionaries[column.dictionaries.clone()] {
            if is_kept {
                table.dictionaries.push(dictionary.clone())
            } else {
                edit.free_tree(&dictionary.tree)?
            }
        }
    }
    edit.require_checkpoint();
    bounds::loosen(edit, &mut table)?;
    index::follow_columns(edit, name, &old, &mut table)?;
    edit.put_table(name, table)
}

/// Makes group `group` of `into` afresh, in full pages, from these columns of `table`, each chunk of no more
/// than `piece_rows` rows passed through `convert`. The tree that was there is not freed.
pub(crate) fn reload(
    edit: &mut Edit,
    (table, columns): (&TableSnapshot, Vec<usize>),
    (into, group): (&mut TableState, usize),
    piece_rows: usize,
    convert: &mut dyn FnMut(Chunk) -> Result<Chunk>,
) -> Result<()> {
    let alone = Group { columns: (0..columns.len()).collect(), ..into.definition.groups[group].clone() };
    let mut loaded = TableState { trees: vec![Tree::default()], ..into.clone() };
    let mut loader = Loader::new([alone].into());
    let mut scan = table.scan_stored(columns);
    while let Some(batch) = scan.next_batch()? {
        for start in (0..batch.num_rows()).step_by(piece_rows) {
            let piece = batch.slice(start, piece_rows.min(batch.num_rows() - start));
            loader.push(
                edit,
                &mut loaded,
                convert(Chunk { rows: piece.num_rows(), columns: piece.columns().to_vec() })?,
            )?;
        }
    }
    loader.finish(edit, &mut loaded)?;
    into.take_codebook(&loaded);
    into.trees[group] = loaded.trees.swap_remove(0);
    Ok(())
}
