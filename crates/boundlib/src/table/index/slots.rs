//! Numbered byte strings, kept as the rows of a hidden table. However its pages are cut or moved, a slot keeps
//! its number, so slots can refer to each other.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow_array::BinaryArray;
use arrow_schema::{DataType, Field, Schema};
use boundlib_io::{BLOCK_BYTES, SharedBytes};

use crate::codec::{Cell, Codebook, PageView};
use crate::error::{Error, Result};
use crate::member::definition::LayoutKind;
use crate::member::{Declaration, Definition, TableState};
use crate::options::Compression;
use crate::state::Edit;
use crate::store::Pager;
use crate::table::conform::Chunk;
use crate::table::loader::Loader;
use crate::table::rewrite::{self, Update};
use crate::tree::{self, Located};

/// The most that fits in a page of one block, beside its order, directory, null flag and end.
pub(super) const SLOT_BYTES_MAX: usize = BLOCK_BYTES - 9;

/// Enough for one long write.
const PENDING_BYTES_MAX: usize = 8 << 20;

/// What a slot holds.
#[derive(Clone)]
pub(super) struct Contents {
    page: SharedBytes,
    within: Range<usize>,
}

impl Deref for Contents {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.page[self.within.clone()]
    }
}

#[cold]
pub(super) fn malformed() -> Error {
    Error::corrupt("an index is malformed")
}

/// The rows of a hidden table would be taken for those of its owner.
#[cold]
fn in_index(mut error: Error) -> Error {
    if let Error::Corrupt(damage) = &mut error {
        damage.rows = None;
        damage.cause = format!("{} in an index, which `boundlib compact` builds again", damage.cause);
    }
    error
}

pub(super) fn empty() -> Result<Arc<TableState>> {
    Ok(Arc::new(TableState::empty(Definition::new(Declaration {
        schema: Arc::new(Schema::new(vec![Field::new("", DataType::Binary, false)])),
        column_ids: vec![0],
        next_column_id: 1,
        groups: vec![vec![0]],
        retired: Vec::new(),
        layout: LayoutKind::Rows,
        compression: Compression::None,
        page_bytes: Some(BLOCK_BYTES),
    })?)))
}

fn contents(table: &TableState, located: &Located, page: SharedBytes, slot: u64) -> Result<Contents> {
    let page_schema = &table.definition.groups[0].page_schema;
    let view = PageView::new(page_schema, &page, located.row_count())?;
    let Cell::Bytes(bytes) =
        view.cell(page_schema, 0, (slot - located.rows.start) as usize, Codebook::empty())?
    else {
        return Err(malformed());
    };
    let start = bytes.as_ptr().addr().checked_sub(page.as_ptr().addr());
    let within = start.map(|start| start..start + bytes.len()).filter(|within| within.end <= page.len());
    Ok(Contents { within: within.ok_or_else(malformed)?, page })
}

pub(super) fn read_one(pager: &Pager, table: &TableState, slot: u64) -> Result<Contents> {
    let located = table.trees.first().ok_or_else(malformed)?.locate(pager, slot).map_err(in_index)?;
    contents(table, &located, located.page(pager).map_err(in_index)?, slot)
}

/// Slots in any order, with all the pool's misses as one request list.
pub(super) fn read(pager: &Pager, table: &TableState, slots: &[u64]) -> Result<Vec<Contents>> {
    if let [slot] = slots {
        return Ok(vec![read_one(pager, table, *slot)?]);
    }
    let mut sorted = slots.to_vec();
    sorted.sort_unstable();
    let tree = table.trees.first().filter(|tree| sorted.last() < Some(&tree.rows)).ok_or_else(malformed)?;
    let list = tree.locate_all(pager, &sorted).map_err(in_index)?;
    let pages = tree::load_pages(pager, &list).map_err(in_index)?;
    let find = |&slot: &u64| {
        let page = list.partition_point(|page| page.rows.end <= slot);
        contents(table, &list[page], pages[page].clone(), slot)
    };
    slots.iter().map(find).collect()
}

/// Slots being changed. Each new one is the next in number.
pub(super) struct SlotWriter {
    table: TableState,
    pending: BTreeMap<u64, Arc<[u8]>>,
    pending_bytes: usize,
}

impl SlotWriter {
    pub fn new(table: &TableState) -> SlotWriter {
        SlotWriter { table: table.clone(), pending: BTreeMap::new(), pending_bytes: 0 }
    }

    pub fn len(&self) -> u64 {
        self.pending.last_key_value().map_or(0, |(slot, _)| slot + 1).max(self.table.rows)
    }

    pub fn read(&self, pager: &Pager, slots: &[u64]) -> Result<Vec<Contents>> {
        let stored: Vec<u64> =
            slots.iter().copied().filter(|slot| !self.pending.contains_key(slot)).collect();
        let mut stored = read(pager, &self.table, &stored)?.into_iter();
        let find = |slot| match self.pending.get(slot) {
            Some(bytes) => Ok(Contents { within: 0..bytes.len(), page: bytes.clone().into() }),
            None => stored.next().ok_or_else(malformed),
        };
        slots.iter().map(find).collect()
    }

    pub fn write(&mut self, edit: &mut Edit, slot: u64, bytes: &[u8]) -> Result<()> {
        if slot > self.len() {
            return Err(malformed());
        }
        self.pending_bytes += bytes.len() + size_of::<(u64, Arc<[u8]>)>();
        self.pending.insert(slot, bytes.into());
        if self.pending_bytes >= PENDING_BYTES_MAX { self.flush(edit).map_err(in_index) } else { Ok(()) }
    }

    pub fn finish(mut self, edit: &mut Edit) -> Result<Arc<TableState>> {
        self.flush(edit).map_err(in_index).map(|()| Arc::new(self.table))
    }

    fn flush(&mut self, edit: &mut Edit) -> Result<()> {
        let chunk = |slots: &BTreeMap<u64, Arc<[u8]>>| Chunk {
            columns: vec![Arc::new(BinaryArray::from_iter_values(slots.values()))],
            rows: slots.len(),
        };
        let mut changed = std::mem::take(&mut self.pending);
        let added = changed.split_off(&self.table.rows);
        self.pending_bytes = 0;
        if !changed.is_empty() {
            let update =
                Update { rows: changed.keys().copied().collect(), columns: vec![0], values: chunk(&changed) };
            rewrite::update(edit, &mut self.table, &Arc::new(update))?;
        }
        if !added.is_empty() {
            let mut loader = Loader::new(self.table.definition.groups.clone());
            loader.push(edit, &mut self.table, chunk(&added))?;
            loader.finish(edit, &mut self.table)?;
            self.table.rows += added.len() as u64;
        }
        Ok(())
    }
}
