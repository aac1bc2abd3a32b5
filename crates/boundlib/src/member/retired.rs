//! The places that columns leave in their group's pages when they change type.
//!
//! A column of another type moves to a group of its own, so that its old group need not be rewritten. That
//! group's pages keep a slot of the old type, which is never read, and which new pages fill with nulls.

use arrow_array::{ArrayRef, new_null_array};
use arrow_schema::{DataType, Field, Schema};

use super::Group;
use crate::codec::schema;
use crate::error::Result;
use crate::types;
use crate::wire::{Put, Reader};

/// The feature that a release must know to read a table that has any.
pub(super) const READ_FEATURE: u64 = 2;

/// A slot that no column uses any more.
#[derive(Clone, PartialEq)]
pub(crate) struct Retired {
    pub group: usize,
    /// Its place among all the slots of the group's pages.
    pub slot: usize,
    /// The column that left it, which compaction brings back.
    pub column_id: u64,
    pub storage: DataType,
}

impl Group {
    /// An array for each slot of a page, from one for each of `columns`.
    pub fn with_retired(&self, columns: impl IntoIterator<Item = ArrayRef>, rows: usize) -> Vec<ArrayRef> {
        let mut arrays: Vec<ArrayRef> = columns.into_iter().collect();
        self.retired.iter().for_each(|each| arrays.insert(each.slot, new_null_array(&each.storage, rows)));
        arrays
    }

    /// Each of `columns`, after its slot.
    pub fn slots(&self) -> impl Iterator<Item = (usize, usize)> {
        let is_used = |slot: &usize| self.retired.binary_search_by_key(slot, |each| each.slot).is_err();
        (0..).filter(is_used).zip(self.columns.iter().copied())
    }
}

/// Nothing at all, if there are none.
pub(super) fn encode(list: &[Retired], out: &mut Vec<u8>) -> Result<()> {
    debug_assert!(list.is_sorted_by_key(|each| (each.group, each.slot)));
    if !list.is_empty() {
        let fields: Vec<_> = list.iter().map(|each| Field::new("", each.storage.clone(), true)).collect();
        schema::encode(&Schema::new(fields), out)?;
    }
    for each in list {
        [each.group as u64, each.slot as u64, each.column_id].into_iter().for_each(|n| out.put_varint(n));
    }
    Ok(())
}

/// `groups` have the columns of each group.
pub(super) fn decode(reader: &mut Reader, groups: &[Vec<usize>]) -> Result<Vec<Retired>> {
    let mut list: Vec<Retired> = Vec::new();
    if reader.is_empty() {
        return Ok(list);
    }
    let mut slot_counts: Vec<usize> = groups.iter().map(Vec::len).collect();
    for field in schema::decode(reader)?.fields() {
        let (group, slot) = (reader.varint()? as usize, reader.varint()? as usize);
        let count = slot_counts.get_mut(group).ok_or_else(|| reader.malformed())?;
        let is_in_order = list.last().is_none_or(|last| (last.group, last.slot) < (group, slot));
        reader.require(is_in_order && slot <= *count && types::check_limits(field).is_ok())?;
        *count += 1;
        list.push(Retired { group, slot, column_id: reader.varint()?, storage: field.data_type().clone() });
    }
    Ok(list)
}
