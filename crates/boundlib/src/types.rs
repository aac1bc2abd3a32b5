//! The three forms of a column's type: as given, as declared in the table (no views), and as stored
//! (dictionaries replaced by their keys).

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef};

use crate::error::{Error, Result};
use crate::limits::{COLUMN_NAME_BYTES_MAX, NESTING_MAX};

/// The fields within a nested type, in the order of Arrow's child arrays. A dictionary has none.
pub fn child_fields(data_type: &DataType) -> Vec<FieldRef> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => {
            vec![item.clone()]
        }
        Struct(fields) => fields.to_vec(),
        Union(fields, _) => fields.iter().map(|(_, field)| field.clone()).collect(),
        RunEndEncoded(ends, values) => vec![ends.clone(), values.clone()],
        _ => Vec::new(),
    }
}

pub(crate) fn retyped(field: &FieldRef, data_type: DataType) -> FieldRef {
    match field.data_type() == &data_type {
        true => field.clone(),
        false => Arc::new(field.as_ref().clone().with_data_type(data_type)),
    }
}

fn map_children(data_type: &DataType, convert: fn(&DataType) -> DataType) -> DataType {
    map_fields(data_type, |field| retyped(field, convert(field.data_type())))
}

/// Offers `convert` each dictionary field in `field`, depth first, to replace.
pub(crate) fn map_dictionaries(
    field: &FieldRef,
    convert: &mut dyn FnMut(&FieldRef) -> Option<FieldRef>,
) -> FieldRef {
    match field.data_type() {
        DataType::Dictionary(..) => convert(field).unwrap_or_else(|| field.clone()),
        other => retyped(field, map_fields(other, |child| map_dictionaries(child, convert))),
    }
}

pub(crate) fn map_fields(data_type: &DataType, mut child: impl FnMut(&FieldRef) -> FieldRef) -> DataType {
    use DataType::*;
    match data_type {
        List(item) | ListView(item) => List(child(item)),
        LargeList(item) | LargeListView(item) => LargeList(child(item)),
        FixedSizeList(item, length) => FixedSizeList(child(item), *length),
        Map(entries, is_sorted) => Map(child(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        Union(fields, mode) => Union(fields.iter().map(|(id, field)| (id, child(field))).collect(), *mode),
        RunEndEncoded(ends, values) => RunEndEncoded(ends.clone(), child(values)),
        other => other.clone(),
    }
}

/// With view types as their plain kinds.
pub(crate) fn declared(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Timestamp(unit, Some(zone)) if zone.is_empty() => DataType::Timestamp(*unit, None),
        DataType::Dictionary(keys, values) => DataType::Dictionary(keys.clone(), Box::new(declared(values))),
        other => map_children(other, declared),
    }
}

pub(crate) fn storage(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(keys, _) => keys.as_ref().clone(),
        other => map_children(other, storage),
    }
}

/// With dictionaries as their values, which is how a dictionary's own values are stored.
pub(crate) fn unpacked(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => unpacked(values),
        other => map_children(other, unpacked),
    }
}

/// The value types of the dictionaries in a type, depth first.
pub(crate) fn dictionary_types(data_type: &DataType) -> Vec<DataType> {
    match data_type {
        DataType::Dictionary(_, values) => vec![values.as_ref().clone()],
        other => child_fields(other).iter().flat_map(|field| dictionary_types(field.data_type())).collect(),
    }
}

pub(crate) fn holds_bytes(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Binary | LargeBinary | BinaryView | Utf8 | LargeUtf8 | Utf8View)
        || child_fields(data_type).iter().any(|field| holds_bytes(field.data_type()))
}

pub(crate) fn check_limits(field: &Field) -> Result<()> {
    fn fits(data_type: &DataType, levels_left: usize) -> bool {
        let child = |data_type: &DataType| levels_left > 0 && fits(data_type, levels_left - 1);
        match data_type {
            DataType::Dictionary(_, values) => child(values),
            other => child_fields(other).iter().all(|field| child(field.data_type())),
        }
    }
    let name = field.name();
    if name.len() > COLUMN_NAME_BYTES_MAX {
        let start: String = name.chars().take(40).collect();
        return Err(Error::Limit(format!(
            "column {start:?}… has a name of {} bytes, and the limit is {COLUMN_NAME_BYTES_MAX}. Shorten it.",
            name.len()
        )));
    }
    if !fits(field.data_type(), NESTING_MAX) {
        return Err(Error::Limit(format!(
            "column {name:?} is nested more than {NESTING_MAX} deep. Flatten it."
        )));
    }
    Ok(())
}

/// A key of a field's metadata, for a type that was chosen without any value to go by, as pandas chooses floats
/// for an empty column. Like the null type, it gives way to the column's first values, which remove the key.
pub const UNTYPED_KEY: &str = "boundlib:untyped";

pub(crate) fn is_untyped(field: &Field) -> bool {
    field.data_type().is_null() || field.metadata().contains_key(UNTYPED_KEY)
}
