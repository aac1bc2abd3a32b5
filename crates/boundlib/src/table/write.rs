//! Making a table from a stream, and appending a stream to one.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};
use boundlib_io::BLOCK_BYTES;
use foldhash::HashMap;

use super::apply::{self, Append};
use super::conform::{Chunk, Conformer, Purpose, have_same_names, used_bytes};
use super::index;
use super::loader::FRESH_BYTES_MAX;
use super::{evolve, reader_of, retype};
use crate::codec::{Encoder, Entry};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::limits::PAGE_BYTES_MAX;
use crate::member::definition::{LayoutKind, check_schema};
use crate::member::{Declaration, Definition, TableState};
use crate::options::{Compression, Layout, Mismatch, WriteOptions};
use crate::state::Edit;
use crate::types;

/// In the row layout, a column of strings or bytes this large on average gets a group of its own.
const APART_BYTES: usize = 2048;

/// A batch that needs casting is cast in pieces of about this size.
const CAST_BYTES: usize = 16 << 20;

/// A temporary table is scanned more often than sampled, and from memory.
pub(super) const TEMPORARY_PAGE_BYTES: usize = 64 << 10;

type Batches<'a> = dyn Iterator<Item = Result<RecordBatch>> + 'a;

fn batches(reader: &mut dyn RecordBatchReader) -> impl Iterator<Item = Result<RecordBatch>> {
    reader.map(|batch| batch.map_err(Error::from_source))
}

/// A new table, not yet in the catalog.
pub(crate) fn build(
    edit: &mut Edit,
    name: &str,
    reader: &mut dyn RecordBatchReader,
    options: &WriteOptions,
) -> Result<TableState> {
    build_beside(edit, name, reader, options, None)
}

/// The same, as more columns for `beside`: they go on from its column ids, and add to its codebook.
pub(super) fn build_beside(
    edit: &mut Edit,
    name: &str,
    reader: &mut dyn RecordBatchReader,
    options: &WriteOptions,
    beside: Option<&TableState>,
) -> Result<TableState> {
    let incoming = reader.schema();
    let schema = declared_schema(&incoming, options)?;
    let compression = chosen(edit, options.compression);
    let is_scratch = edit.pager().is_in_memory() && compression == Compression::None;
    let page_bytes = page_bytes(options)?.or(is_scratch.then_some(TEMPORARY_PAGE_BYTES));
    let mut batches = batches(reader);
    let mut head = Vec::new();
    // An empty batch may still bring a dictionary.
    while head.last().is_none_or(|batch: &RecordBatch| batch.num_rows() == 0) && head.len() < 64 {
        let Some(batch) = batches.next() else { break };
        head.push(batch?);
    }
    let first_id = beside.map_or(0, |table| table.definition.declaration.next_column_id);
    let next_column_id = first_id + schema.fields().len() as u64;
    let (layout, groups) = group_columns(name, &schema, &options.layout, head.last())?;
    let column_ids = (first_id..next_column_id).collect();
    let declaration = Declaration {
        schema,
        column_ids,
        next_column_id,
        groups,
        retired: Vec::new(),
        layout,
        compression,
        page_bytes,
    };
    // The log has no record for a new table.
    edit.require_checkpoint();
    let mut table = TableState::empty(Definition::new(declaration)?);
    if let Some(beside) = beside {
        table.take_codebook(beside);
    }
    index::add_key(edit, name, &mut table, &options.key)?;
    load(edit, name, &mut table, incoming, &mut head.into_iter().map(Ok).chain(batches), options.mismatch)?;
    Ok(table)
}

/// What `compression` means in this library.
pub(super) fn chosen(edit: &Edit, compression: Compression) -> Compression {
    match compression {
        Compression::Auto if edit.pager().is_in_memory() => Compression::None,
        Compression::Auto => Compression::Packed,
        chosen => chosen,
    }
}

/// Appends to a table in the catalog, and returns the number of rows added.
pub(crate) fn append(edit: &mut Edit, name: &str, reader: &mut dyn RecordBatchReader) -> Result<u64> {
    append_with(edit, name, reader, Mismatch::Refuse)
}

pub(crate) fn append_with(
    edit: &mut Edit,
    name: &str,
    reader: &mut dyn RecordBatchReader,
    mismatch: Mismatch,
) -> Result<u64> {
    let before = edit.table(name)?;
    let mut table = TableState::clone(&before);
    load(edit, name, &mut table, reader.schema(), &mut batches(reader), mismatch)?;
    let added = table.rows - before.rows;
    if added > 0 || edit.needs_checkpoint() {
        edit.put_table(name, table)?;
    }
    Ok(added)
}

/// Appends rows that have the table's own schema. A wide row's commit can't afford to match each column again.
pub(crate) fn append_matching(edit: &mut Edit, name: &str, rows: RecordBatch) -> Result<()> {
    let table = edit.table(name)?;
    if !table.definition.is_flat || rows.num_rows() == 0 {
        return append(edit, name, &mut reader_of(&rows)).map(drop);
    }
    let (mut table, (_, columns, rows)) = (TableState::clone(&table), rows.into_parts());
    let mut append = Append::new(edit, name, &mut table);
    append.push(Chunk { columns, rows })?;
    append.finish()?;
    edit.put_table(name, table)
}

/// Appends one row that has the table's own columns.
pub(crate) fn append_row(edit: &mut Edit, name: &str, row: &[Entry]) -> Result<()> {
    let table = edit.table(name)?;
    let schema = table.definition.schema();
    let is_allowed = |(entry, field): (&Entry, &FieldRef)| match entry {
        Entry::Array(array) => field.is_nullable() || array.null_count() == 0,
        Entry::Bytes(_) => true,
    };
    if let [group] = &table.definition.groups[..]
        && table.definition.is_flat
        && group.retired.is_empty()
        && group.columns.is_sorted()
        && row.len() == group.columns.len()
        && row.iter().zip(schema.fields()).all(is_allowed)
        && let encoder = Encoder::of_row(&group.page_schema, row)?
        && encoder.size(&(0..1)) <= FRESH_BYTES_MAX
    {
        let mut table = TableState::clone(&table);
        apply::append_row(edit, name, &mut table, encoder.page(&(0..1)).into())?;
        return edit.put_table(name, table);
    }
    let array = |(position, entry): (usize, &Entry)| match (entry, schema.fields().get(position)) {
        (Entry::Array(array), _) => Ok(array.clone()),
        (Entry::Bytes(bytes), field) => {
            let data = ArrayData::builder(field.map_or(DataType::Null, |field| field.data_type().clone()));
            data.len(1).add_buffer((*bytes).into()).build().map(make_array)
        }
    };
    let arrays = row.iter().enumerate().map(array).collect::<Result<_, _>>()?;
    append_matching(edit, name, RecordBatch::try_new(schema.clone(), arrays)?)
}

fn load(
    edit: &mut Edit,
    name: &str,
    table: &mut TableState,
    mut incoming: SchemaRef,
    batches: &mut Batches,
    mismatch: Mismatch,
) -> Result<()> {
    let conformer_for = |edit: &mut Edit, table: &mut TableState, incoming: &Schema| {
        if mismatch == Mismatch::Evolve {
            evolve::add_new_columns(edit, name, table, incoming)?;
        }
        Conformer::new(edit.pager(), name, table, incoming, Purpose::Append(mismatch))
    };
    let mut conformer = conformer_for(edit, table, &incoming)?;
    let mut append = Append::new(edit, name, table);
    for batch in batches {
        let batch = batch?;
        // A stream that was put together from pieces may order its columns anew, or change them.
        if !have_same_names(batch.schema_ref(), &incoming) {
            finish(append, &mut conformer)?;
            incoming = batch.schema();
            conformer = conformer_for(edit, table, &incoming)?;
            append = Append::new(edit, name, table);
        }
        let batch = conformer.with_absent(batch)?;
        let rows = batch.num_rows();
        let size_bytes = if conformer.converts(&batch) {
            batch.columns().iter().map(|column| used_bytes(column)).sum()
        } else {
            0
        };
        // An empty batch may still bring a dictionary.
        let step = rows.div_ceil(size_bytes.div_ceil(CAST_BYTES).max(1)).max(1);
        for start in (0..rows.max(1)).step_by(step) {
            let piece = (step < rows).then(|| batch.slice(start, step.min(rows - start)));
            let piece = piece.as_ref().unwrap_or(&batch);
            let chunk = loop {
                if let Some(chunk) = conformer.lower(piece)? {
                    break chunk;
                }
                finish(append, &mut conformer)?;
                conformer.widen(edit, table)?;
                append = Append::new(edit, name, table);
            };

            append.push(chunk)?;
        }
        interrupt::check()?;
    }
    finish(append, &mut conformer)
}

fn finish(mut append: Append, conformer: &mut Conformer) -> Result<()> {
    let (edit, table) = append.parts();
    conformer.add_categories(edit, table)?;
    append.finish()
}

fn page_bytes(options: &WriteOptions) -> Result<Option<usize>> {
    match options.page_bytes {
        Some(size_bytes) if size_bytes == 0 || size_bytes > PAGE_BYTES_MAX => Err(Error::Limit(format!(
            "a page size of {size_bytes} bytes is not possible; choose one from 4 KiB to 16 MiB"
        ))),
        size_bytes => Ok(size_bytes.map(|size_bytes| size_bytes.next_multiple_of(BLOCK_BYTES))),
    }
}

fn declared_schema(incoming: &SchemaRef, options: &WriteOptions) -> Result<SchemaRef> {
    let given = options.schema.as_ref().unwrap_or(incoming);
    check_schema(given)?;
    let donors = options.metadata_from.iter().chain(options.schema.as_ref().map(|_| incoming));
    let mut by_name: HashMap<&str, &FieldRef> = HashMap::default();
    for field in donors.flat_map(|donor| donor.fields()).filter(|field| !field.metadata().is_empty()) {
        by_name.entry(field.name()).or_insert(field);
    }
    let fields = given.fields().iter().map(|field| {
        let field = types::retyped(field, types::declared(field.data_type()));
        let Some(donor) = by_name.get(field.name().as_str()) else { return field };
        let metadata = retype::inherited_metadata(donor, &field);
        Arc::new(field.as_ref().clone().with_metadata(metadata))
    });
    let mut metadata = given.metadata.clone();
    metadata.extend(options.label.iter().map(|label| ("label", label)));
    Ok(Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), metadata)))
}

fn group_columns(
    name: &str,
    schema: &Schema,
    layout: &Layout,
    sample: Option<&RecordBatch>,
) -> Result<(LayoutKind, Vec<Vec<usize>>)> {
    let columns = 0..schema.fields().len();
    let (kind, mut groups): (_, Vec<Vec<usize>>) = match layout {
        Layout::Columns => (LayoutKind::Columns, columns.map(|column| vec![column]).collect()),
        Layout::Rows => {
            let is_large = |&column: &usize| {
                let field = schema.field(column);
                let sampled = sample
                    .filter(|_| types::holds_bytes(field.data_type()))
                    .and_then(|batch| batch.column_by_name(field.name()));
                sampled.is_some_and(|array| used_bytes(array) > APART_BYTES * array.len().max(1))
            };
            let (apart, together): (Vec<usize>, Vec<usize>) = columns.partition(is_large);
            (
                LayoutKind::Rows,
                [together].into_iter().chain(apart.into_iter().map(|column| vec![column])).collect(),
            )
        }
        Layout::Groups(named) => {
            let mut left: HashMap<&str, usize> =
                columns.clone().map(|column| (schema.field(column).name().as_str(), column)).collect();
            let mut is_grouped = vec![false; columns.len()];
            let mut take = |column: &String| {
                let index = left.remove(column.as_str()).ok_or_else(|| {
                    let cause = if schema.index_of(column).is_ok() {
                        "is in two groups"
                    } else {
                        "is not in the data"
                    };
                    Error::Schema(format!(
                        "table {name:?}: column {column:?} of the layout {cause}. Correct the layout."
                    ))
                })?;
                is_grouped[index] = true;
                Ok(index)
            };
            let mut groups: Vec<Vec<usize>> =
                named.iter().map(|group| group.iter().map(&mut take).collect()).collect::<Result<_>>()?;
            groups.push(columns.filter(|&column| !is_grouped[column]).collect());
            (LayoutKind::Groups, groups)
        }
    };
    groups.retain(|group| !group.is_empty());
    groups.iter_mut().for_each(|group| group.sort_unstable());
    Ok((kind, groups))
}
