//! Clearing the values that no reader can see: those under a null list or struct, and the unchosen ones of a union.
//!
//! Left in place they would outlive `erase`, and a dictionary key there need not lead anywhere. Values become zero
//! or empty rather than null, as their fields may not be nullable. Only keys, which have no zero, become null.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, UInt64Array, make_array};
use arrow_buffer::{Buffer, MutableBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::alter::reload;
use super::cast::{strict_cast, trim_list};
use crate::error::{Error, Result};
use crate::member::{Dictionary, TableState, pages};
use crate::state::Edit;
use crate::tree::Tree;
use crate::types::{self, child_fields, dictionary_types};

/// `array`, which is of the type `declared` or of its storage type, with nothing that can't be seen. It is the very
/// same array if there was nothing to clear.
pub(super) fn clear(array: &ArrayRef, declared: &DataType) -> Result<ArrayRef> {
    // Pages keep nothing under a flat column's own nulls.
    let cleared = if child_fields(declared).is_empty() { None } else { cleared(array, declared, None)? };
    Ok(cleared.unwrap_or_else(|| array.clone()))
}

fn has_nulls(nulls: &&NullBuffer) -> bool {
    nulls.null_count() > 0
}

/// `None` if nothing changes. `seen` has nulls where a parent hides a value.
fn cleared(array: &ArrayRef, declared: &DataType, seen: Option<&NullBuffer>) -> Result<Option<ArrayRef>> {
    use DataType::*;
    let (seen, fields) = (seen.filter(has_nulls), child_fields(declared));
    if array.is_empty() || (seen.is_none() && fields.is_empty()) {
        return Ok(None);
    }
    let visible = NullBuffer::union(seen, array.nulls().filter(has_nulls));
    // A key that becomes null must have a null parent, or its field would have to be nullable.
    let becomes_null =
        !dictionary_types(declared).is_empty() && !matches!(declared, Union(..) | RunEndEncoded(..));
    let nulls = if becomes_null { visible.clone() } else { array.nulls().cloned() };
    let is_renulled = nulls.as_ref().map_or(0, NullBuffer::null_count) > array.null_count();
    let rebuilt =
        |data: ArrayData| Ok::<_, Error>(make_array(data.into_builder().nulls(nulls.clone()).build()?));

    let (data, masks): (ArrayData, Vec<Option<NullBuffer>>) = match array.data_type() {
        Struct(_) => (array.to_data(), vec![visible; fields.len()]),
        FixedSizeList(_, length) => {
            (array.to_data(), vec![visible.map(|rows| rows.expand(*length as usize))])
        }
        Union(kinds, _) => {
            let union = array.as_union();
            let used = |id: i8| {
                let rows = (0..union.len())
                    .filter(|&row| union.type_id(row) == id && seen.is_none_or(|seen| seen.is_valid(row)));
                mask(union.child(id).len(), rows.map(|row| union.value_offset(row)))
            };
            (array.to_data(), kinds.iter().map(|(id, _)| used(id)).collect())
        }
        RunEndEncoded(..) => {
            let data = array.to_data();
            let ends = strict_cast(&make_array(data.child_data()[0].clone()), &UInt64)?;
            let ends = ends.as_primitive::<arrow_array::types::UInt64Type>().values();
            let run_of = |row: usize| ends.partition_point(|&end| end as usize <= data.offset() + row);
            let runs = seen.and_then(|seen| mask(ends.len(), seen.valid_indices().map(run_of)));
            (data, vec![None, runs])
        }
        ListView(_) | LargeListView(_) => {
            let list = strict_cast(array, &LargeList(fields[0].clone()))?;
            let list = cleared(&list, list.data_type(), seen)?.unwrap_or(list);
            return strict_cast(&list, array.data_type()).map(Some);
        }
        List(_) | LargeList(_) | Map(..) => {
            if let Some(visible) = visible.filter(|visible| hides_items(&array.to_data(), visible)) {
                let emptied = rebuilt(taken(array, visible)?)?;
                return Ok(Some(cleared(&emptied, declared, None)?.unwrap_or(emptied)));
            }
            if child_fields(fields[0].data_type()).is_empty() && !is_renulled {
                return Ok(None);
            }
            let trim = if matches!(declared, LargeList(_)) { trim_list::<i64> } else { trim_list::<i32> };
            (trim(array.to_data())?, vec![None])
        }
        _ if becomes_null => {
            // Building it would check the keys that can be seen, which is the caller's to do and report.
            let hidden = seen.filter(|_| is_renulled).map(|seen| BooleanArray::from(!seen.inner()));
            return Ok(hidden.map(|hidden| arrow_select::nullif::nullif(array, &hidden)).transpose()?);
        }
        Null => return Ok(None),
        _ => return visible.map_or(Ok(None), |visible| blanked(array, visible))?.map(rebuilt).transpose(),
    };
    let (mut children, mut is_changed) = (data.child_data().to_vec(), is_renulled);
    for ((child, field), mask) in children.iter_mut().zip(&fields).zip(&masks) {
        if let Some(cleared) = cleared(&make_array(child.clone()), field.data_type(), mask.as_ref())? {
            (*child, is_changed) = (cleared.to_data(), true);
        }
    }
    if !is_changed {
        return Ok(None);
    }
    Ok(Some(make_array(data.into_builder().child_data(children).nulls(nulls).build()?)))
}

/// Nulls everywhere but at `used`.
fn mask(length: usize, used: impl Iterator<Item = usize>) -> Option<NullBuffer> {
    let mut is_used = vec![false; length];
    used.filter(|&slot| slot < length).for_each(|slot| is_used[slot] = true);
    Some(is_used.into())
}

/// For an array with offsets: whether any slot that can't be seen has items or bytes.
fn hides_items(data: &ArrayData, visible: &NullBuffer) -> bool {
    let is_large =
        matches!(data.data_type(), DataType::LargeList(_) | DataType::LargeUtf8 | DataType::LargeBinary);
    let offset =
        |row: usize| if is_large { data.buffer::<i64>(0)[row] } else { data.buffer::<i32>(0)[row].into() };
    (!visible.inner()).set_indices().any(|row| offset(row) != offset(row + 1))
}

/// Taking every visible row leaves the others empty.
fn taken(array: &ArrayRef, visible: NullBuffer) -> Result<ArrayData> {
    let rows = UInt64Array::new((0..array.len() as u64).collect(), Some(visible));
    Ok(arrow_select::take::take(array, &rows, None)?.to_data())
}

/// A flat array with zeros or empty values where it can't be seen, unless it has them already.
fn blanked(array: &ArrayRef, visible: NullBuffer) -> Result<Option<ArrayData>> {
    use DataType::*;
    let (data, hidden) = (array.to_data(), !visible.inner());
    let with_values = |values: Buffer| {
        Ok(Some(ArrayData::builder(data.data_type().clone()).len(data.len()).add_buffer(values).build()?))
    };
    let width = match data.data_type() {
        Boolean => {
            let values = array.as_boolean().values();
            let is_blank = (values & &hidden).count_set_bits() == 0;
            return if is_blank { Ok(None) } else { with_values((values & visible.inner()).sliced()) };
        }
        Utf8 | LargeUtf8 | Binary | LargeBinary => {
            return hides_items(&data, &visible).then(|| taken(array, visible)).transpose();
        }
        Utf8View | BinaryView => {
            let mut views = data.buffer::<u128>(0)[..data.len()].to_vec();
            hidden.set_indices().for_each(|row| views[row] = 0);
            let buffers =
                [Buffer::from_vec(views)].into_iter().chain(data.buffers()[1..].iter().cloned()).collect();
            return Ok(Some(data.into_builder().offset(0).buffers(buffers).build()?));
        }
        FixedSizeBinary(width) => *width as usize,
        other => other.primitive_width().unwrap_or(0),
    };
    let bytes = &data.buffers()[0][data.offset() * width..][..data.len() * width];
    if hidden.set_indices().all(|row| bytes[row * width..][..width].iter().all(|&byte| byte == 0)) {
        return Ok(None);
    }
    let mut copy = MutableBuffer::from_len_zeroed(bytes.len());
    copy.copy_from_slice(bytes);
    hidden.set_indices().for_each(|row| copy[row * width..][..width].fill(0));
    with_values(copy.into())
}

/// Rewrites the groups and dictionaries in which the first release left values under nulls.
pub(crate) fn erase(edit: &mut Edit, name: &str) -> Result<()> {
    let old = edit.table(name)?;
    let (view, mut table, mut is_changed) = (edit.view(name, old.clone()), TableState::clone(&old), false);
    let declared = |column: usize| old.definition.schema().field(column).data_type();
    for (index, group) in old.definition.groups.iter().enumerate() {
        let nested: Vec<usize> = group
            .columns
            .iter()
            .copied()
            .filter(|&column| !child_fields(declared(column)).is_empty())
            .collect();
        let (mut scan, mut hides_values) = (view.scan_stored(nested.clone()), false);
        while !nested.is_empty()
            && !hides_values
            && let Some(batch) = scan.next_batch()?
        {
            for (array, &column) in batch.columns().iter().zip(&nested) {
                hides_values |= cleared(array, declared(column), None)?.is_some();
            }
        }
        if hides_values {
            reload(
                edit,
                (&view, group.columns.clone()),
                (&mut table, index),
                usize::MAX,
                &mut |mut chunk| {
                    for (array, &column) in chunk.columns.iter_mut().zip(&group.columns) {
                        *array = clear(array, declared(column))?;
                    }
                    Ok(chunk)
                },
            )?;
            edit.free_tree(&old.trees[index])?;
            is_changed = true;
        }
    }
    for (index, (value_type, group)) in old.definition.dictionaries.iter().enumerate() {
        let stored_type = types::unpacked(value_type);
        if child_fields(&stored_type).is_empty() {
            continue;
        }
        let values = arrow_cast::cast(old.dictionary_values(edit.pager(), index)?, &stored_type)?;
        if let Some(values) = cleared(&values, &stored_type, None)? {
            let mut tree = Tree::default();
            edit.append_fresh(&mut tree, pages::encode_fresh(group, [&values], values.len())?)?;
            edit.free_tree(&old.dictionaries[index].tree)?;
            (table.dictionaries[index], is_changed) = (Dictionary::new(tree), true);
        }
    }
    if is_changed {
        edit.require_checkpoint();
        edit.put_table(name, table)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Int8Array, RecordBatch, StringArray, StructArray};
    use arrow_schema::{Field, Schema};
    use boundlib_io::sim::SimDisk;

    use super::*;
    use crate::table::apply::Append;
    use crate::table::conform::Chunk;
    use crate::{Library, Mode, OpenOptions};

    /// A table of one struct, stored unchecked as the first release did, from a child in its storage type.
    fn stored_as_it_is(disk: &SimDisk, declared: DataType, child: ArrayRef, is_valid: bool) -> Library {
        let library =
            Library::on_device(disk.handle(), "test", Mode::Append, &OpenOptions::default()).unwrap();
        let fields = |data_type| vec![Field::new("x", data_type, true)].into();
        let schema = Schema::new(vec![Field::new("s", DataType::Struct(fields(declared)), true)]);
        library.write_batch("t", &RecordBatch::new_empty(schema.into())).unwrap();
        let column =
            StructArray::new(fields(child.data_type().clone()), vec![child], Some(vec![is_valid].into()));
        let store = |edit: &mut Edit| {
            let mut table = TableState::clone(&*edit.table("t")?);
            let mut append = Append::new(edit, "t", &mut table);
            append.push(Chunk { columns: vec![Arc::new(column)], rows: 1 })?;
            append.finish()?;
            edit.put_table("t", table)
        };
        library.edit(store).unwrap();
        library
    }

    #[test]
    fn erase_clears_what_was_stored_under_a_null() {
        let disk = SimDisk::new();
        let library =
            stored_as_it_is(&disk, DataType::Utf8, Arc::new(StringArray::from(vec!["SECRET"])), false);
        let is_there = || disk.to_bytes().windows(6).any(|bytes| bytes == b"SECRET");
        library.compact(false).unwrap();
        assert!(is_there());
        library.compact(true).unwrap();
        assert!(!is_there());
    }

    #[test]
    fn a_key_that_leads_nowhere_is_read_under_a_null_and_is_damage_elsewhere() {
        for is_valid in [false, true] {
            let declared = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
            let library =
                stored_as_it_is(&SimDisk::new(), declared, Arc::new(Int8Array::from(vec![0])), is_valid);
            assert_eq!(library.table("t").unwrap().take(&[0], None).is_err(), is_valid);
            assert_eq!(library.verify().unwrap().problems.len(), usize::from(is_valid));
        }
    }
}
