//! The two ways in which a column's type follows its data: a dictionary gets wider keys when its categories
//! outgrow them, and a column of the null type takes the type of its first values.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Metadata, Schema};

use super::alter::reload;
use super::conform::Chunk;
use super::{cast, index};
use crate::error::Result;
use crate::member::{Declaration, Definition, TableState};
use crate::state::Edit;
use crate::types::{self, child_fields};

/// Nulls that took no room may now take much, so old rows are converted a few at a time.
const PIECE_ROWS: usize = 4096;

/// Whether keys of this type can number `count` categories.
pub(super) fn can_number(keys: &DataType, count: u64) -> bool {
    let bits = 8 * keys.primitive_width().unwrap_or(8) as u32 - u32::from(keys.is_signed_integer());
    u128::from(count) <= 1 << bits
}

/// With the narrowest keys that can number `count` categories, if its own can't.
fn with_wider_keys(field: &FieldRef, count: u64) -> Option<FieldRef> {
    use DataType::*;
    let Dictionary(keys, values) = field.data_type() else { return None };
    let wider = if keys.is_signed_integer() { [Int16, Int32, Int64] } else { [UInt16, UInt32, UInt64] };
    let keys = [keys.as_ref().clone()].into_iter().chain(wider).find(|keys| can_number(keys, count))?;
    Some(types::retyped(field, Dictionary(Box::new(keys), values.clone())))
}

pub(super) fn is_unsettled(data_type: &DataType) -> bool {
    data_type.is_null() || child_fields(data_type).iter().any(|field| is_unsettled(field.data_type()))
}

/// `field` with the types of `incoming` in place of its null types.
pub(super) fn settled(field: &FieldRef, incoming: &Field) -> FieldRef {
    if !field.data_type().is_null() {
        return types::retyped(field, settled_within(field.data_type(), incoming.data_type()));
    }
    let metadata: Metadata = incoming.metadata().iter().chain(field.metadata()).collect();
    let settled = incoming.clone().with_data_type(types::declared(incoming.data_type()));
    Arc::new(settled.with_name(field.name()).with_nullable(true).with_metadata(metadata))
}

/// This adds no dictionary, so those that the column has keep their order.
fn settled_within(have: &DataType, incoming: &DataType) -> DataType {
    use DataType::*;
    match (have, incoming) {
        (Null, _) => types::unpacked(&types::declared(incoming)),
        (Struct(_), Struct(theirs)) => types::map_fields(have, |field| match theirs.find(field.name()) {
            Some((_, their)) => types::retyped(field, settled_within(field.data_type(), their.data_type())),
            None => field.clone(),
        }),
        (
            List(_) | LargeList(_) | FixedSizeList(..),
            List(their) | LargeList(their) | ListView(their) | LargeListView(their) | FixedSizeList(their, _),
        )
        | (Map(..), Map(their, _)) => types::map_fields(have, |field| {
            types::retyped(field, settled_within(field.data_type(), their.data_type()))
        }),
        _ => have.clone(),
    }
}

/// Widens the keys that are outgrown, gives each column of `settled` its new field, and rewrites the groups
/// whose stored types that changes.
pub(super) fn widen(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    settled: &[(usize, FieldRef)],
) -> Result<()> {
    let old = Arc::new(table.clone());
    let mut fields = old.definition.schema().fields().to_vec();
    settled.iter().for_each(|(column, field)| fields[*column] = field.clone());
    table.dictionaries.clear();
    for (field, column) in fields.iter_mut().zip(&old.definition.columns) {
        let mut dictionaries = old.dictionaries[column.dictionaries.clone()].iter().cloned();
        *field = types::map_dictionaries(field, &mut |field| {
            let dictionary = dictionaries.next().unwrap_or_default();
            let count = dictionary.tree.rows;
            table.dictionaries.push(dictionary);
            with_wider_keys(field, count)
        });
    }
    let schema = Arc::new(Schema::new_with_metadata(fields, old.definition.schema().metadata.clone()));
    table.definition = Definition::new(Declaration { schema, ..old.definition.declaration.clone() })?;

    let view = edit.view(name, old.clone());
    let definition = table.definition.clone();
    for (index, group) in definition.groups.iter().enumerate() {
        let storage = |column: usize| &definition.columns[column].storage;
        if group.columns.iter().all(|&column| storage(column) == &old.definition.columns[column].storage) {
            continue;
        }
        let targets: Vec<_> =
            group.columns.iter().map(|&column| Field::new("", storage(column).clone(), true)).collect();
        let mut lower = |chunk: Chunk| {
            let columns =
                chunk.columns.iter().zip(&targets).map(|(array, to)| cast::lower(array, to, &mut []));
            Ok(Chunk { columns: columns.collect::<Result<_>>()?, rows: chunk.rows })
        };
        reload(edit, (&view, group.columns.clone()), (table, index), PIECE_ROWS, &mut lower)?;
        edit.free_tree(&old.trees[index])?;
    }
    edit.require_checkpoint();
    index::follow_columns(edit, name, &old, table)
}
