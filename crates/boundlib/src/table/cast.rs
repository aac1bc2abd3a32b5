//! Turning an incoming array into a column's stored form, where nothing is lost.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StructArray, UInt64Array, make_array, new_null_array};
use arrow_buffer::{ArrowNativeType, Buffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef};

use super::under_nulls;
use crate::error::{Error, Result};
use crate::member::dictionary::Unifier;
use crate::types::{self, child_fields, dictionary_types};

/// Why a value can't be stored; the caller adds the column's name.
fn refuse<T>(cause: String) -> Result<T> {
    Err(Error::Schema(cause))
}

fn lossy(cause: ArrowError) -> Error {
    Error::Schema(cause.to_string())
}

pub(super) fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(lossy)
}

/// `array` in the storage type of `target`. `unifiers` are those of the target's dictionaries, depth first.
pub(super) fn lower(array: &ArrayRef, target: &Field, unifiers: &mut [Unifier]) -> Result<ArrayRef> {
    use DataType::*;
    let (from, to) = (array.data_type(), target.data_type());
    if from == to && unifiers.is_empty() {
        return Ok(array.clone());
    }
    let brings_categories = matches!((from, to), (Dictionary(..), Dictionary(..))) || (from == to);
    if !brings_categories
        && !array.is_empty()
        && array.logical_null_count() == array.len()
        && !matches!(to, Union(..))
    {
        return Ok(new_null_array(&types::storage(to), array.len()));
    }
    match (from, to) {
        (Null, _) => Ok(new_null_array(&types::storage(to), array.len())),
        (RunEndEncoded(_, values), to) if !matches!(to, RunEndEncoded(..)) => {
            lower(&strict_cast(array, values.data_type())?, target, unifiers)
        }
        (_, Dictionary(keys, values)) => lower_dictionary(array, target, keys, values, &mut unifiers[0]),
        (Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            check_keys(dictionary.keys(), dictionary.values().len())?;
            let values = arrow_select::take::take(dictionary.values(), dictionary.keys(), None)?;
            lower(&under_nulls::clear(&values, values.data_type())?, target, unifiers)
        }
        (RunEndEncoded(..), RunEndEncoded(..)) | (Map(..), Map(..)) => {
            lower_children(array.to_data(), to, unifiers)
        }
        (_, RunEndEncoded(ends, _)) => {
            let runs = RunEndEncoded(ends.clone(), Arc::new(Field::new("values", from.clone(), true)));
            lower_children(strict_cast(array, &runs)?.to_data(), to, unifiers)
        }
        (Union(have, mode), Union(want, wanted_mode))
            if mode == wanted_mode && have.iter().map(|(id, _)| id).eq(want.iter().map(|(id, _)| id)) =>
        {
            lower_children(array.to_data(), to, unifiers)
        }
        (Struct(_), Struct(fields)) => lower_struct(array.as_struct(), fields, to, unifiers),
        (
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _),
            List(_) | LargeList(_) | FixedSizeList(..),
        ) => {
            let same_kind = match to {
                List(_) => List(item.clone()),
                FixedSizeList(_, length) => FixedSizeList(item.clone(), *length),
                _ => LargeList(item.clone()),
            };
            lower_children(strict_cast(array, &same_kind)?.to_data(), to, unifiers)
        }
        _ if array.is_empty() => Ok(arrow_array::new_empty_array(&types::storage(to))),
        _ => lower_values(array, to),
    }
}

/// The first of `unifiers`, as many as `field` has dictionaries.
fn share<'a>(unifiers: &mut &'a mut [Unifier], field: &FieldRef) -> &'a mut [Unifier] {
    unifiers.split_off_mut(..dictionary_types(field.data_type()).len()).unwrap_or_default()
}

/// For an array whose own buffers already suit `to`.
fn lower_children(data: ArrayData, to: &DataType, mut unifiers: &mut [Unifier]) -> Result<ArrayRef> {
    let data = match to {
        DataType::List(_) | DataType::Map(..) => trim_list::<i32>(data)?,
        DataType::LargeList(_) => trim_list::<i64>(data)?,
        _ => data,
    };
    let children = data.child_data().iter().zip(child_fields(to)).map(|(child, field)| {
        let (child, unifiers) = (make_array(child.clone()), share(&mut unifiers, &field));
        let lowered = match (to, field.data_type()) {
            // A map's keys and values go by position, since writers name them as they like.
            (DataType::Map(..), entries) => lower_children(child.to_data(), entries, unifiers),
            _ => lower(&child, &field, unifiers),
        };
        Ok(lowered?.to_data())
    });
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(
        data.into_builder().data_type(types::storage(to)).child_data(children).build().map_err(lossy)?,
    ))
}

/// A list whose child holds only its own items, so that a slice costs what it holds.
pub(super) fn trim_list<O: arrow_array::OffsetSizeTrait>(data: ArrayData) -> Result<ArrayData> {
    let offsets = &data.buffer::<O>(0)[..=data.len()];
    let (first, last) = (offsets[0], offsets[data.len()]);
    let items = make_array(data.child_data()[0].clone()).slice(first.as_usize(), (last - first).as_usize());
    let rebased = Buffer::from_vec(offsets.iter().map(|&offset| offset - first).collect());
    Ok(data.into_builder().offset(0).buffers(vec![rebased]).child_data(vec![items.to_data()]).build()?)
}

fn lower_struct(
    array: &StructArray,
    fields: &[FieldRef],
    to: &DataType,
    mut unifiers: &mut [Unifier],
) -> Result<ArrayRef> {
    let in_order =
        array.fields().iter().map(|field| field.name()).eq(fields.iter().map(|field| field.name()));
    let mismatch =
        || Error::Schema(format!("its fields are {}", crate::error::listing(array.column_names().iter())));
    if array.num_columns() != fields.len() {
        return Err(mismatch());
    }
    let children = fields.iter().enumerate().map(|(position, field)| {
        let child = if in_order {
            array.column(position)
        } else {
            array.column_by_name(field.name()).ok_or_else(mismatch)?
        };
        Ok(lower(child, field, share(&mut unifiers, field))?.to_data())
    });
    let builder = ArrayData::builder(types::storage(to)).len(array.len()).nulls(array.nulls().cloned());
    Ok(make_array(builder.child_data(children.collect::<Result<_>>()?).build().map_err(lossy)?))
}

/// An array from outside may have keys that lead nowhere, which is harmless only under a null.
fn check_keys(keys: &dyn Array, categories: usize) -> Result<()> {
    let stray = arrow_array::downcast_integer_array! {
        keys => {
            let is_stray = |key: &_| ArrowNativeType::as_usize(*key) >= categories;
            // The first test is of every slot, which is quick.
            keys.values().iter().fold(false, |any, key| any | is_stray(key)) && keys.iter().flatten().any(|key| is_stray(&key))
        }
        _ => false,
    };
    if stray { refuse(format!("it has a key past its {categories} categories")) } else { Ok(()) }
}

fn lower_dictionary(
    array: &ArrayRef,
    target: &Field,
    key_type: &DataType,
    value_type: &DataType,
    unifier: &mut Unifier,
) -> Result<ArrayRef> {
    let values_field = Field::new("", types::unpacked(value_type), true);
    let categories_before = unifier.len();
    let (table, positions) = match array.as_any_dictionary_opt() {
        Some(dictionary) => {
            check_keys(dictionary.keys(), dictionary.values().len())?;
            let incoming = dictionary.values().to_data();
            let table = match unifier.cached(&incoming) {
                Some(table) => table,
                None => {
                    let values = under_nulls::clear(dictionary.values(), dictionary.values().data_type())?;
                    unifier.keys(&lower(&values, &values_field, &mut [])?, Some(incoming))?
                }
            };
            (table, Some(dictionary.keys()))
        }
        None => (unifier.keys(&lower(array, &values_field, &mut [])?, None)?, None),
    };
    let is_identity = positions.is_some() && table.iter().zip(0..).all(|(&key, position)| key == position);
    if target.dict_is_ordered() == Some(true)
        && unifier.len() > categories_before
        && !unifier.was_empty()
        && !is_identity
    {
        return refuse("it has a new category, whose place in the column's order is unknown".into());
    }
    unifier.is_outgrown = !super::widen::can_number(key_type, unifier.len());
    let keys: ArrayRef = match positions {
        // These only stand in, so that the other columns are checked before the keys are widened.
        _ if unifier.is_outgrown => Arc::new(UInt64Array::from_value(0, array.len())),
        Some(positions) if is_identity => positions.slice(0, positions.len()),
        Some(positions) => arrow_select::take::take(&UInt64Array::from(table.to_vec()), positions, None)?,
        None => Arc::new(UInt64Array::new(table.to_vec().into(), array.logical_nulls())),
    };
    strict_cast(&keys, key_type)
}

/// Types between which a cast keeps a value's meaning, if it keeps the value.
fn family(data_type: &DataType) -> Option<u8> {
    use DataType::*;
    Some(match data_type {
        numeric if numeric.is_numeric() => 0,
        Utf8 | LargeUtf8 | Utf8View => 1,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => 2,
        Timestamp(_, Some(zone)) if !zone.is_empty() => 3,
        Timestamp(..) | Date32 | Date64 => 4,
        Time32(_) | Time64(_) => 5,
        Duration(_) => 6,
        _ => return None,
    })
}

fn lower_values(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    match (family(from), family(to)) {
        (Some(3), Some(4)) => return refuse("the column has no time zone".into()),
        (Some(4), Some(3)) => return refuse("the values have no time zone".into()),
        (Some(a), Some(b)) if a == b => {}
        _ => return refuse("they are different kinds of value".into()),
    }
    if matches!(family(to), Some(1 | 2)) { strict_cast(array, to) } else { exactly(array, to) }
}

/// For a cast that was asked for by name: values to text, text to the values that print as it, and Booleans to
/// and from numbers. Any other array is left to `lower`.
pub(super) fn across_kinds(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let (from, to) = (array.data_type(), &types::unpacked(to));
    let is_value = |data_type: &DataType| data_type.is_primitive() || data_type == &DataType::Boolean;
    match (from, to) {
        _ if array.logical_null_count() == array.len() => Ok(array.clone()),
        _ if is_value(from) && to.is_string() => strict_cast(array, to),
        _ if from.is_string() && is_value(to) => exactly(array, to),
        (DataType::Boolean, number) | (number, DataType::Boolean) if number.is_numeric() => {
            exactly(array, to)
        }
        _ => Ok(array.clone()),
    }
}

/// Fails unless every value survives the trip back.
fn exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let (from, cast) = (array.data_type(), strict_cast(array, to)?);
    let back = cast_with_options(&cast, from, &CastOptions::default()).map_err(lossy)?;
    if back.to_data() == array.to_data() {
        return Ok(cast);
    }
    // Bits differ, but NaNs and zeros of either sign may still be the same values.
    let as_floats =
        |array: &ArrayRef| from.is_floating().then(|| strict_cast(array, &DataType::Float64)).transpose();
    let floats = as_floats(array)?.zip(as_floats(&back)?);
    let is_kept = |row: usize| match &floats {
        _ if array.is_null(row) || back.is_null(row) => array.is_null(row),
        Some((a, b)) => {
            let value =
                |floats: &ArrayRef| floats.as_primitive::<arrow_array::types::Float64Type>().value(row);
            value(a) == value(b) || (value(a).is_nan() && value(b).is_nan())
        }
        None => array.slice(row, 1).to_data() == back.slice(row, 1).to_data(),
    };
    match (0..array.len()).find(|&row| !is_kept(row)) {
        Some(row) => refuse(format!(
            "the value {} would change",
            arrow_cast::display::array_value_to_string(array, row)?
        )),
        None => Ok(cast),
    }
}

/// The inverse of `lower`: a stored array with its dictionaries' values, depth first, put back.
pub(super) fn raise(array: ArrayRef, to: &DataType, values: &[ArrayRef]) -> Result<ArrayRef> {
    // The first release stored whatever keys lay under a null.
    raise_keys(array.clone(), to, &mut values.iter().cloned())
        .or_else(|_| raise_keys(under_nulls::clear(&array, to)?, to, &mut values.iter().cloned()))
}

fn raise_keys(
    array: ArrayRef,
    to: &DataType,
    values: &mut dyn Iterator<Item = ArrayRef>,
) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array);
    }
    let data = array.to_data();
    let children = match to {
        DataType::Dictionary(..) => values.next().map(|values| values.to_data()).into_iter().collect(),
        _ => {
            let children = data.child_data().iter().zip(child_fields(to));
            let raised = children.map(|(child, field)| {
                Ok(raise_keys(make_array(child.clone()), field.data_type(), values)?.to_data())
            });
            raised.collect::<Result<_>>()?
        }
    };
    let built = data.into_builder().data_type(to.clone()).child_data(children).build();
    built
        .map(make_array)
        .map_err(|cause| Error::corrupt(format!("a page's keys don't fit their dictionary ({cause})")))
}
