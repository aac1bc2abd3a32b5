//! The two ways in which a column's type follows its data unasked: a dictionary gets wider keys when its
//! categories outgrow them, and a column that has had only nulls takes the type of its first values.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field, FieldRef, Metadata};

use super::{cast, retype};
use crate::error::Result;
use crate::member::TableState;
use crate::state::Edit;
use crate::types::{self, UNTYPED_KEY, child_fields, is_untyped};

/// Whether this key of a field's metadata goes with its type, and not with the column that has that type.
pub(super) fn describes_type(key: &str) -> bool {
    key.starts_with("ARROW:") || key == UNTYPED_KEY
}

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

fn holds_null_type(data_type: &DataType) -> bool {
    data_type.is_null() || child_fields(data_type).iter().any(|field| holds_null_type(field.data_type()))
}

/// What `field` becomes, if it has waited for a type that these values can give it.
pub(super) fn settled(field: &FieldRef, incoming: &Field, values: &ArrayRef) -> Option<FieldRef> {
    if !(is_untyped(field) || holds_null_type(field.data_type()))
        || values.logical_null_count() == values.len()
    {
        return None;
    }
    if !is_untyped(field) {
        let settled = types::retyped(field, settled_within(field.data_type(), incoming.data_type()));
        return (settled.data_type() != field.data_type()).then_some(settled);
    }
    // Floats stay floats for whole numbers, as they would have in one frame with the nulls.
    let are_numbers = field.data_type().is_floating() && incoming.data_type().is_integer();
    let is_kept = are_numbers
        && incoming.extension_type_name().is_none()
        && cast::lower(values, field, &mut []).is_ok();
    let data_type = types::declared(if is_kept { field.data_type() } else { incoming.data_type() });
    let metadata = incoming.metadata().iter().chain(field.metadata()).filter(|(key, _)| *key != UNTYPED_KEY);
    let settled = incoming.clone().with_data_type(data_type).with_metadata(metadata.collect::<Metadata>());
    Some(Arc::new(settled.with_name(field.name()).with_nullable(true)))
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

/// Gives each column of `needed` its new field, and widens the keys that are outgrown.
pub(super) fn widen(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    needed: &[(usize, FieldRef)],
) -> Result<()> {
    let mut fields = table.definition.schema().fields().to_vec();
    needed.iter().for_each(|(column, field)| fields[*column] = field.clone());
    for (field, column) in fields.iter_mut().zip(&table.definition.columns) {
        let mut counts = table.dictionaries[column.dictionaries.clone()].iter().map(|each| each.tree.rows);
        *field = types::map_dictionaries(field, &mut |field| with_wider_keys(field, counts.next()?));
    }
    retype::retype(edit, name, table, fields)
}
