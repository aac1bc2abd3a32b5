//! Adding categories to a table's dictionaries, and dropping those that are not used.

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, UInt64Array, make_array};
use arrow_schema::DataType;

use super::alter::reload;
use super::cast::strict_cast;
use crate::error::{Error, Result};
use crate::member::{Dictionary, TableState, pages};
use crate::state::Edit;
use crate::tree::Tree;
use crate::types::{self, child_fields};

/// Appends to one of the table's dictionaries. The log has no record for that.
pub(super) fn add(edit: &mut Edit, table: &mut TableState, index: usize, added: &ArrayRef) -> Result<()> {
    let mut tree = table.dictionaries[index].tree.clone();
    edit.append_fresh(
        &mut tree,
        pages::encode_fresh(&table.definition.dictionaries[index].1, [added], added.len())?,
    )?;
    table.dictionaries[index] = table.dictionaries[index].extended(edit.pager(), tree, added)?;
    edit.require_checkpoint();
    Ok(())
}

/// Removes the categories that no row uses, since they may be all that is left of deleted values.
pub(crate) fn drop_unused_categories(edit: &mut Edit, name: &str) -> Result<()> {
    for column in 0..edit.table(name)?.definition.columns.len() {
        let old = edit.table(name)?;
        let (place, declared) =
            (&old.definition.columns[column], old.definition.schema().field(column).data_type());
        let view = edit.view(name, old.clone());
        let mut is_used: Vec<Vec<bool>> = Vec::new();
        for index in place.dictionaries.clone() {
            is_used.push(vec![false; old.dictionary_values(edit.pager(), index)?.len()]);
        }
        let mut scan = view.scan_stored(vec![column]);
        while let Some(batch) = if is_used.is_empty() { None } else { scan.next_batch()? } {
            let mut keys = Vec::new();
            stored_keys(batch.column(0), declared, &mut keys)?;
            for (keys, is_used) in keys.iter().zip(&mut is_used) {
                for key in keys.iter().flatten() {
                    *is_used
                        .get_mut(key as usize)
                        .ok_or_else(|| Error::corrupt("a key is past its dictionary"))? = true;
                }
            }
        }
        if is_used.iter().flatten().all(|&is_used| is_used) {
            continue;
        }
        let mut table = TableState::clone(&old);
        let mut new_keys = Vec::new();
        for (index, is_used) in place.dictionaries.clone().zip(is_used) {
            let kind = &old.definition.dictionaries[index];
            let before = is_used
                .iter()
                .scan(0, |count, &is_used| Some(std::mem::replace(count, *count + u64::from(is_used))));
            new_keys.push(UInt64Array::from_iter_values(before));
            let values =
                arrow_cast::cast(old.dictionary_values(edit.pager(), index)?, &types::unpacked(&kind.0))?;
            let values: ArrayRef = arrow_select::filter::filter(&values, &BooleanArray::from(is_used))?;
            let mut tree = Tree::default();
            edit.append_fresh(&mut tree, pages::encode_fresh(&kind.1, [&values], values.len())?)?;
            edit.free_tree(&old.dictionaries[index].tree)?;
            table.dictionaries[index] = Dictionary::new(tree);
        }
        let group = &old.definition.groups[place.group];
        let position = group.columns.partition_point(|&member| member < column);
        reload(
            edit,
            (&view, group.columns.clone()),
            (&mut table, place.group),
            usize::MAX,
            &mut |mut chunk| {
                chunk.columns[position] = rekey(&chunk.columns[position], declared, &mut new_keys.iter())?;
                Ok(chunk)
            },
        )?;
        edit.free_tree(&old.trees[place.group])?;
        super::bounds::remeasure(edit, name, &mut table, &[column])?;
        edit.require_checkpoint();
        edit.put_table(name, table)?;
    }
    Ok(())
}

/// The keys of each dictionary in a stored array, depth first.
fn stored_keys(array: &ArrayRef, declared: &DataType, out: &mut Vec<UInt64Array>) -> Result<()> {
    if let DataType::Dictionary(..) = declared {
        out.push(strict_cast(array, &DataType::UInt64)?.as_primitive::<UInt64Type>().clone());
        return Ok(());
    }
    let data = array.to_data();
    let mut children = data.child_data().iter().zip(child_fields(declared));
    children.try_for_each(|(child, field)| stored_keys(&make_array(child.clone()), field.data_type(), out))
}

/// The same array with each dictionary's keys replaced through its table, depth first.
fn rekey(
    array: &ArrayRef,
    declared: &DataType,
    tables: &mut dyn Iterator<Item = &UInt64Array>,
) -> Result<ArrayRef> {
    if let DataType::Dictionary(keys, _) = declared {
        let Some(table) = tables.next() else { return Ok(array.clone()) };
        return strict_cast(&arrow_select::take::take(table, array, None)?, keys);
    }
    let data = array.to_data();
    let children = data.child_data().iter().zip(child_fields(declared));
    let children = children
        .map(|(child, field)| Ok(rekey(&make_array(child.clone()), field.data_type(), tables)?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}
