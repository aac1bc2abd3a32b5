//! The changes that the log can hold: small appends, updates and deletes.
//!
//! Replay calls the functions that made each change, so there is one way to apply one.

use std::ops::Range;

use super::apply::{self, Append};
use super::conform::Chunk;
use super::rewrite;
use crate::codec::{Encoder, PAGE_ROWS_MAX, PageSchema, decode_page};
use crate::error::{Error, Result};
use crate::member::TableState;
use crate::state::Edit;
use crate::tree::Child;
use crate::wire::{Put, Reader};

const APPEND: u8 = 1;
const UPDATE: u8 = 2;
const DELETE: u8 = 3;

/// Runs `work` on the page schema of a page of just these columns.
fn with_page_schema<T>(
    table: &TableState,
    columns: &[usize],
    work: impl FnOnce(&PageSchema) -> Result<T>,
) -> Result<T> {
    match &table.definition.groups[..] {
        [group] if group.columns == columns && group.retired.is_empty() => work(&group.page_schema),
        _ => work(&PageSchema::new(
            columns.iter().map(|&column| table.definition.columns[column].storage.clone()),
        )?),
    }
}

fn all_columns(table: &TableState) -> Vec<usize> {
    (0..table.definition.columns.len()).collect()
}

/// The record so far, to which the rest of a change is to be added. `None` if it won't be logged.
fn start<'a>(edit: &'a mut Edit, kind: u8, name: &str, count: usize) -> Option<&'a mut Vec<u8>> {
    if count > PAGE_ROWS_MAX {
        edit.require_checkpoint();
    }
    let out = edit.record()?;
    out.push(kind);
    out.put_bytes(name.as_bytes());
    out.put_varint(count as u64);
    Some(out)
}

fn put_values(out: &mut Vec<u8>, table: &TableState, columns: &[usize], chunk: &Chunk) -> Result<()> {
    with_page_schema(table, columns, |page_schema| {
        out.put_bytes(&Encoder::new(page_schema, &chunk.columns)?.page(&(0..chunk.rows)));
        Ok(())
    })
}

fn read_values(reader: &mut Reader, table: &TableState, columns: &[usize], rows: usize) -> Result<Chunk> {
    let page = reader.bytes()?;
    Ok(Chunk {
        columns: with_page_schema(table, columns, |page_schema| decode_page(page_schema, page, rows as u64))?,
        rows,
    })
}

pub(super) fn log_append(edit: &mut Edit, name: &str, table: &TableState, chunk: &Chunk) -> Result<()> {
    if edit.record().is_none() {
        return Ok(());
    }
    // Rows that became one page of one group are already encoded as the record needs them.
    let last = match &table.trees[..] {
        [tree] => Some(tree.locate(edit.pager(), tree.rows - 1)?)
            .filter(|page| page.row_count() == chunk.rows as u64),
        _ => None,
    };
    if let Some(Child::FreshPage(page)) = last.map(|last| last.child) {
        log_page(edit, name, chunk.rows, &page);
        return Ok(());
    }
    let Some(out) = start(edit, APPEND, name, chunk.rows) else { return Ok(()) };
    put_values(out, table, &all_columns(table), chunk)
}

/// Logs an append whose rows are this plain page of all the table's columns.
pub(super) fn log_page(edit: &mut Edit, name: &str, rows: usize, page: &[u8]) {
    if let Some(out) = start(edit, APPEND, name, rows) {
        out.put_bytes(page);
    }
}

pub(super) fn log_update(
    edit: &mut Edit,
    name: &str,
    table: &TableState,
    change: &rewrite::Update,
) -> Result<()> {
    let Some(out) = start(edit, UPDATE, name, change.rows.len()) else { return Ok(()) };
    put_ascending(out, change.rows.iter().copied());
    out.put_varint(change.columns.len() as u64);
    put_ascending(out, change.columns.iter().map(|&column| column as u64));
    put_values(out, table, &change.columns, &change.values)
}

pub(super) fn log_delete(edit: &mut Edit, name: &str, ranges: &[Range<u64>]) {
    if let Some(out) = start(edit, DELETE, name, ranges.len()) {
        put_ascending(out, ranges.iter().flat_map(|range| [range.start, range.end]));
    }
}

/// Each number as its distance from the least that could follow the one before.
fn put_ascending(out: &mut Vec<u8>, numbers: impl Iterator<Item = u64>) {
    let mut least = 0;
    for number in numbers {
        out.put_varint(number - least);
        least = number + 1;
    }
}

fn read_ascending(reader: &mut Reader, count: usize, below: u64) -> Result<Vec<u64>> {
    let mut least = 0;
    let read = |_| {
        let number = least + reader.at_most(below)?;
        least = number + 1;
        reader.require(number < below).map(|()| number)
    };
    (0..count).map(read).collect()
}

/// Applies one commit's changes.
pub(crate) fn replay(edit: &mut Edit, record: &[u8]) -> Result<()> {
    let mut reader = Reader::new(record, "a log record");
    while !reader.is_empty() {
        let (kind, name) = (reader.u8()?, reader.str()?);
        let count = reader.at_most(PAGE_ROWS_MAX as u64)? as usize;
        let mut table = match edit.table(name) {
            Err(Error::NoMember(_) | Error::Invalid(_)) => return Err(reader.malformed()),
            table => TableState::clone(&*table?),
        };
        replay_change(edit, name, &mut reader, kind, count, &mut table)
            .map_err(|error| error.in_member(name))?;
        edit.put_table(name, table)?;
    }
    Ok(())
}

/// One commit's changes, each with its table's name, so that salvage can replay some and not others.
pub(crate) fn changes(record: &[u8]) -> Result<Vec<(&str, &[u8])>> {
    let (mut reader, mut changes) = (Reader::new(record, "a log record"), Vec::new());
    let skip = |reader: &mut Reader, numbers| (0..numbers).try_for_each(|_| reader.varint().map(drop));
    while !reader.is_empty() {
        let start = reader.rest();
        let (kind, name, count) = (reader.u8()?, reader.str()?, reader.at_most(PAGE_ROWS_MAX as u64)?);
        match kind {
            APPEND => reader.bytes().map(drop),
            UPDATE => {
                let columns = skip(&mut reader, count).and_then(|()| reader.varint())?;
                skip(&mut reader, columns).and_then(|()| reader.bytes().map(drop))
            }
            DELETE => skip(&mut reader, 2 * count),
            _ => Err(reader.malformed()),
        }?;
        changes.push((name, &start[..start.len() - reader.rest().len()]));
    }
    Ok(changes)
}

fn replay_change(
    edit: &mut Edit,
    name: &str,
    reader: &mut Reader,
    kind: u8,
    count: usize,
    table: &mut TableState,
) -> Result<()> {
    match kind {
        APPEND => {
            let chunk = read_values(reader, table, &all_columns(table), count)?;
            let mut append = Append::new(edit, name, table);
            append.push(chunk)?;
            append.finish()
        }
        UPDATE => {
            let rows = read_ascending(reader, count, table.rows)?;
            let column_count = reader.count()?;
            let columns = read_ascending(reader, column_count, table.definition.columns.len() as u64)?;
            let columns: Vec<usize> = columns.into_iter().map(|column| column as usize).collect();
            let values = read_values(reader, table, &columns, count)?;
            apply::update(edit, name, table, rewrite::Update { rows, columns, values })
        }
        DELETE => {
            let bounds = read_ascending(reader, 2 * count, table.rows + 1)?;
            let ranges: Vec<_> = bounds.as_chunks().0.iter().map(|&[start, end]| start..end).collect();
            apply::delete(edit, name, table, ranges)
        }
        _ => Err(reader.malformed()),
    }
}
