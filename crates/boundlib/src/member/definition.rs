//! What stays the same as a table's rows change: its schema, and how its columns are grouped and paged.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
use boundlib_io::BLOCK_BYTES;
use foldhash::HashMap;

use super::Paging;
use super::retired::{self, Retired};
use crate::codec::{PageSchema, schema};
use crate::error::{Error, Result};
use crate::limits::{COLUMNS_MAX, PAGE_BYTES_MAX, SCHEMA_BYTES_MAX};
use crate::options::Compression;
use crate::types;
use crate::wire::{Put, Reader};

const COMPRESSIONS: [Compression; 4] =
    [Compression::None, Compression::Lz4, Compression::Zstd, Compression::Packed];
const LAYOUTS: [LayoutKind; 3] = [LayoutKind::Rows, LayoutKind::Columns, LayoutKind::Groups];

/// The layout that was asked for, which columns added later follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LayoutKind {
    /// One group, and others for large values.
    Rows,
    /// A group for each column.
    Columns,
    /// The groups that were named.
    Groups,
}

impl std::fmt::Display for LayoutKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["rows", "columns", "groups"][*self as usize])
    }
}

/// The stored part of a definition, from which the rest is derived.
#[derive(Clone)]
pub(crate) struct Declaration {
    pub schema: SchemaRef,
    /// Never reused, so that later features can refer to a column through renames and drops.
    pub column_ids: Vec<u64>,
    pub next_column_id: u64,
    /// Each column is in exactly one.
    pub groups: Vec<Vec<usize>>,
    /// In order of group and slot.
    pub retired: Vec<Retired>,
    pub layout: LayoutKind,
    pub compression: Compression,
    pub page_bytes: Option<usize>,
}

/// Columns that share pages.
#[derive(Clone)]
pub(crate) struct Group {
    /// In the order of their slots, which are their positions here only if none is `retired`.
    pub columns: Vec<usize>,
    pub retired: Vec<Retired>,
    /// For each slot, the id by which its column finds its books in the codebook.
    pub column_ids: Vec<u64>,
    pub page_schema: Arc<PageSchema>,
    pub paging: Paging,
}

pub(crate) struct Column {
    pub group: usize,
    pub slot: usize,
    pub storage: DataType,
    /// Which of the table's dictionaries are this column's, depth first.
    pub dictionaries: Range<usize>,
}

pub(crate) struct Definition {
    pub declaration: Declaration,
    pub groups: Arc<[Group]>,
    pub columns: Vec<Column>,
    /// The value type of each dictionary, and the one-column group that stores its values.
    pub dictionaries: Vec<(DataType, Group)>,
    /// Whether rows of its schema are stored just as they come: no column is nested, has categories or waits for a type.
    pub is_flat: bool,
    /// `None` for a name that several columns have.
    by_name: HashMap<String, Option<usize>>,
    encoded: Vec<u8>,
}

pub(crate) fn check_schema(schema: &Schema) -> Result<()> {
    let count = schema.fields().len();
    if count > COLUMNS_MAX {
        return Err(Error::Limit(format!(
            "the table has {count} columns, and the limit is {COLUMNS_MAX}. Split it, or put runs of like \
             columns in fixed-size lists."
        )));
    }
    schema.fields().iter().try_for_each(|field| types::check_limits(field))
}

impl Definition {
    pub fn new(declaration: Declaration) -> Result<Arc<Definition>> {
        check_schema(&declaration.schema)?;
        let encoded = declaration.encode()?;
        if encoded.len() > SCHEMA_BYTES_MAX {
            return Err(Error::Limit(format!(
                "the schema and its metadata take {} bytes, and the limit is {SCHEMA_BYTES_MAX}. Keep large \
                 metadata in a blob.",
                encoded.len()
            )));
        }
        let paging = |is_column| Paging {
            compression: declaration.compression,
            page_bytes: declaration.page_bytes,
            is_column,
        };
        let (mut columns, mut dictionaries, mut by_name) = (Vec::new(), Vec::new(), HashMap::default());
        for (index, field) in declaration.schema.fields().iter().enumerate() {
            let first = dictionaries.len();
            for values in types::dictionary_types(field.data_type()) {
                let page_schema = Arc::new(PageSchema::new([types::unpacked(&values)])?);
                // Categories are read whole, once, so packing them would gain little.
                let compression = if declaration.compression.is_whole_page() {
                    declaration.compression
                } else {
                    Compression::None
                };
                let paging = Paging { compression, ..paging(true) };
                dictionaries.push((
                    values,
                    Group { columns: vec![0], retired: Vec::new(), column_ids: vec![0], page_schema, paging },
                ));
            }
            let storage = types::storage(field.data_type());
            columns.push(Column { group: 0, slot: 0, storage, dictionaries: first..dictionaries.len() });
            by_name.entry(field.name().clone()).and_modify(|found| *found = None).or_insert(Some(index));
        }
        let mut groups = Vec::with_capacity(declaration.groups.len());
        for (group, members) in declaration.groups.iter().enumerate() {
            let retired: Vec<_> =
                declaration.retired.iter().filter(|each| each.group == group).cloned().collect();
            let describe =
                |&column: &usize| (declaration.column_ids[column], columns[column].storage.clone());
            let mut slots: Vec<_> = members.iter().map(describe).collect();
            retired.iter().for_each(|each| slots.insert(each.slot, (each.column_id, each.storage.clone())));
            let is_column = slots.len() == 1 && declaration.layout != LayoutKind::Rows;
            let (column_ids, storage): (Vec<_>, Vec<_>) = slots.into_iter().unzip();
            let (page_schema, paging) = (Arc::new(PageSchema::new(storage)?), paging(is_column));
            groups.push(Group { columns: members.clone(), retired, column_ids, page_schema, paging });
            for (slot, column) in groups[group].slots() {
                (columns[column].group, columns[column].slot) = (group, slot);
            }
        }
        let is_flat = |(field, column): (&FieldRef, &Column)| {
            *field.data_type() == column.storage
                && types::child_fields(field.data_type()).is_empty()
                && !types::is_untyped(field)
        };
        Ok(Arc::new(Definition {
            is_flat: declaration.schema.fields().iter().zip(&columns).all(is_flat),
            declaration,
            groups: groups.into(),
            columns,
            dictionaries,
            by_name,
            encoded,
        }))
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.declaration.schema
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn column(&self, table: &str, name: &str) -> Result<usize> {
        match self.by_name.get(name) {
            Some(Some(column)) => Ok(*column),
            Some(None) => Err(Error::Schema(format!(
                "table {table:?} has several columns named {name:?}. Read them all, or write it again with \
                 distinct names."
            ))),
            None => {
                let names = crate::error::listing(self.schema().fields().iter().map(|field| field.name()));
                Err(Error::NoColumn(format!(
                    "table {table:?} has no column {name:?}. Its columns are: {names}."
                )))
            }
        }
    }

    /// The columns named, or all.
    pub fn select(&self, table: &str, names: Option<&[&str]>) -> Result<Vec<usize>> {
        match names {
            Some(names) => names.iter().map(|name| self.column(table, name)).collect(),
            None => Ok((0..self.columns.len()).collect()),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Arc<Definition>> {
        let mut reader = Reader::new(bytes, "a table's schema");
        let schema = Arc::new(schema::decode(&mut reader)?);
        let layout = LAYOUTS[reader.at_most(2)? as usize];
        let compression = COMPRESSIONS[reader.at_most(3)? as usize];
        let page_blocks = reader.at_most((PAGE_BYTES_MAX / BLOCK_BYTES) as u64)? as usize;
        let next_column_id = reader.at_most(u64::MAX / 2)?;
        let mut groups = vec![Vec::new(); reader.at_most(schema.fields().len() as u64)? as usize];
        let mut column_ids = Vec::new();
        for column in 0..schema.fields().len() {
            column_ids.push(reader.varint()?);
            groups.get_mut(reader.varint()? as usize).ok_or_else(|| reader.malformed())?.push(column);
        }
        reader.require(groups.iter().all(|group| !group.is_empty()))?;
        let retired = retired::decode(&mut reader, &groups)?;
        let page_bytes = (page_blocks > 0).then_some(page_blocks * BLOCK_BYTES);
        Definition::new(Declaration {
            schema,
            column_ids,
            next_column_id,
            groups,
            retired,
            layout,
            compression,
            page_bytes,
        })
        .map_err(|_| reader.malformed())
    }
}

impl Declaration {
    /// A group's columns lie in its pages in the schema's order.
    fn encode(&self) -> Result<Vec<u8>> {
        debug_assert!(self.groups.iter().all(|group| group.is_sorted()));
        debug_assert!(self.compression != Compression::Auto);
        let mut out = Vec::new();
        schema::encode(&self.schema, &mut out)?;
        out.extend([self.layout as u8, self.compression as u8]);
        out.put_varint((self.page_bytes.unwrap_or(0) / BLOCK_BYTES) as u64);
        out.put_varint(self.next_column_id);
        out.put_varint(self.groups.len() as u64);
        let mut group_of = vec![0; self.column_ids.len()];
        for (group, columns) in self.groups.iter().enumerate() {
            columns.iter().for_each(|&column| group_of[column] = group as u64);
        }
        for (id, group) in self.column_ids.iter().zip(group_of) {
            out.put_varint(*id);
            out.put_varint(group);
        }
        retired::encode(&self.retired, &mut out)?;
        Ok(out)
    }
}
