//! The hidden table of zones. It has a row for each: its number of rows, and its bounds.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt16Type;
use arrow_array::{ArrayRef, LargeBinaryArray, UInt16Array};
use arrow_buffer::ScalarBuffer;
use arrow_schema::{DataType, Field, Schema};
use boundlib_io::BLOCK_BYTES;

use super::ZONES_AT_ONCE;
use super::zone::{Encoded, Zone};
use crate::codec::Codebook;
use crate::error::{Error, Result};
use crate::member::definition::LayoutKind;
use crate::member::{Declaration, Definition, Hidden, HiddenKind, TableState, pages};
use crate::options::Compression;
use crate::state::Edit;
use crate::store::Pager;
use crate::table::change::ranges_of;
use crate::table::conform::Chunk;
use crate::table::loader::Loader;
use crate::table::rewrite::{self, Update};
use crate::wire::{Put, Reader};

/// The columns, each a group of its own, so that finding a row's zone reads two bytes for each.
const SIZES: usize = 0;
const SUMMARIES: usize = 1;
const TYPES: [DataType; 2] = [DataType::UInt16, DataType::LargeBinary];

pub(in crate::table) struct Bounds {
    /// The sum of the zones' rows.
    pub(super) covered_rows: u64,
    /// Whether they may tell of values that are gone.
    pub(super) is_loose: bool,
    zones: Arc<TableState>,
}

fn position(table: &TableState) -> Option<usize> {
    table.hidden.iter().position(|hidden| hidden.kind == HiddenKind::Bounds)
}

pub(super) fn is_in(table: &TableState) -> bool {
    position(table).is_some()
}

pub(super) fn covered_rows(table: &TableState) -> Option<u64> {
    Reader::new(&table.hidden[position(table)?].parameters, "").varint().ok()
}

pub(super) fn take_from(table: &mut TableState) -> Option<Arc<TableState>> {
    position(table).map(|position| table.hidden.remove(position).table)
}

impl Bounds {
    pub(super) fn empty() -> Result<Bounds> {
        let fields =
            ["rows", "bounds"].into_iter().zip(TYPES).map(|(name, kind)| Field::new(name, kind, false));
        let definition = Definition::new(Declaration {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            column_ids: vec![0, 1],
            next_column_id: 2,
            groups: vec![vec![SIZES], vec![SUMMARIES]],
            retired: Vec::new(),
            layout: LayoutKind::Columns,
            compression: Compression::None,
            page_bytes: Some(BLOCK_BYTES),
        })?;
        Ok(Bounds { covered_rows: 0, is_loose: false, zones: Arc::new(TableState::empty(definition)) })
    }

    pub fn of(table: &TableState) -> Result<Option<Bounds>> {
        let Some(hidden) = position(table).map(|position| &table.hidden[position]) else { return Ok(None) };
        let (mut reader, definition) =
            (Reader::new(&hidden.parameters, "a table's bounds"), &hidden.table.definition);
        let (covered_rows, is_loose) = (reader.at_most(table.rows)?, reader.u8()? != 0);
        let stored = definition.columns.iter().map(|column| (column.group, &column.storage));
        reader.require(stored.eq(TYPES.iter().enumerate()))?;
        Ok(Some(Bounds { covered_rows, is_loose, zones: hidden.table.clone() }))
    }

    pub(super) fn put_in(self, table: &mut TableState) {
        let mut parameters = Vec::new();
        parameters.put_varint(self.covered_rows);
        parameters.push(self.is_loose.into());
        let hidden = Hidden { kind: HiddenKind::Bounds, parameters: parameters.into(), table: self.zones };
        match position(table) {
            Some(position) => table.hidden[position] = hidden,
            None => table.hidden.push(hidden),
        }
    }

    /// The number of rows in each zone.
    pub fn sizes(&self, pager: &Pager) -> Result<ScalarBuffer<u16>> {
        let sizes =
            pages::decode_tree(pager, &self.zones.definition.groups[SIZES], &self.zones.trees[SIZES])?;
        let sizes = sizes.as_primitive::<UInt16Type>().values();
        match sizes.iter().map(|&rows| u64::from(rows)).sum::<u64>() == self.covered_rows {
            true => Ok(sizes.clone()),
            false => Err(Error::corrupt("a table's bounds disagree with its rows")),
        }
    }

    /// Shows `visit` the encoded bounds of the zones with these numbers, which ascend.
    pub fn read(
        &self,
        pager: &Pager,
        mut numbers: impl Iterator<Item = u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (group, tree) = (&self.zones.definition.groups[SUMMARIES], &self.zones.trees[SUMMARIES]);
        loop {
            let some: Vec<u64> = numbers.by_ref().take(2 * ZONES_AT_ONCE).collect();
            if some.is_empty() {
                return Ok(());
            }
            let list = tree.locate_all(pager, &some)?;
            let decoded = pages::decode_all(pager, &group.page_schema, Codebook::empty(), &list)?;
            let listed = list.iter().flat_map(|page| page.rows.clone()).zip(decoded[0].as_binary::<i64>());
            let mut wanted = some.into_iter().peekable();
            for (number, bytes) in listed.filter(|(number, _)| wanted.next_if_eq(number).is_some()) {
                visit(number, bytes.unwrap_or_default())?;
            }
        }
    }

    /// The zones from number `first` on, which have these sizes.
    pub(super) fn zones(&self, pager: &Pager, first: u64, sizes: &[u16]) -> Result<Vec<Zone>> {
        let mut zones = Vec::new();
        self.read(pager, first..first + sizes.len() as u64, |number, bytes| {
            Zone::decode(sizes[(number - first) as usize], bytes).map(|zone| zones.push(zone))
        })?;
        Ok(zones)
    }

    pub(super) fn append(&mut self, edit: &mut Edit, zones: &[Encoded]) -> Result<()> {
        let (table, sizes) = (Arc::make_mut(&mut self.zones), zones.iter().map(|zone| zone.rows));
        let columns = vec![Arc::new(UInt16Array::from_iter_values(sizes.clone())), summaries(zones.iter())];
        self.covered_rows += sizes.map(u64::from).sum::<u64>();
        table.rows += zones.len() as u64;
        let mut loader = Loader::new(table.definition.groups.clone());
        loader.push(edit, table, Chunk { columns, rows: zones.len() })?;
        loader.finish(edit, table).map(drop)
    }

    /// Gives zones, in ascending order, other bounds.
    pub(super) fn replace(&mut self, edit: &mut Edit, zones: &[(u64, Encoded)]) -> Result<()> {
        let values = summaries(zones.iter().map(|zone| &zone.1));
        self.set(edit, zones.iter().map(|zone| zone.0).collect(), SUMMARIES, values)
    }

    /// Gives zones, in ascending order, other numbers of rows, and removes those that have none.
    pub(super) fn resize(&mut self, edit: &mut Edit, zones: &[(u64, u16)]) -> Result<()> {
        let (emptied, kept): (Vec<(u64, u16)>, Vec<_>) = zones.iter().partition(|zone| zone.1 == 0);
        let (numbers, sizes): (Vec<u64>, Vec<u16>) = kept.into_iter().unzip();
        self.set(edit, numbers, SIZES, Arc::new(UInt16Array::from(sizes)))?;
        let emptied = ranges_of(&emptied.iter().map(|zone| zone.0).collect::<Vec<_>>());
        if emptied.is_empty() {
            Ok(())
        } else {
            rewrite::delete(edit, Arc::make_mut(&mut self.zones), &emptied.into())
        }
    }

    fn set(&mut self, edit: &mut Edit, rows: Vec<u64>, column: usize, values: ArrayRef) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let update =
            Update { values: Chunk { columns: vec![values], rows: rows.len() }, rows, columns: vec![column] };
        rewrite::update(edit, Arc::make_mut(&mut self.zones), &Arc::new(update))
    }
}

fn summaries<'a>(zones: impl Iterator<Item = &'a Encoded>) -> ArrayRef {
    Arc::new(LargeBinaryArray::from_iter_values(zones.map(|zone| &zone.bytes)))
}
