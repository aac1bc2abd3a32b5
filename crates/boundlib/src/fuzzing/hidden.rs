//! The target for indexes, deleted row ids and bounds. An input is the number of a hidden table, the number of a
//! part of it, and the bytes for that part: 0 is its parameters, and the others are the only page of one of its trees.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use super::{Forgery, SAMPLE};
use crate::member::{Body, Hidden, HiddenKind, Member};
use crate::table::reader_of;
use crate::tree::{Child, Tree};
use crate::{Compression, IfMissing, IndexKind, Library, Result, Table, Value, WriteOptions};

fn rows(keys: Vec<i64>) -> Result<RecordBatch> {
    let texts = StringArray::from_iter_values(
        keys.iter().map(|key| ["a", "é", "long enough to differ"][*key as usize % 3]),
    );
    Ok(RecordBatch::try_from_iter([
        ("key", Arc::new(Int64Array::from(keys)) as ArrayRef),
        ("text", Arc::new(texts)),
    ])?)
}

/// Keys of both forms with deleted ids; stretches under an inner node; and bounds, which come last.
pub(super) fn write_tables(library: &Library) -> Result<Vec<Arc<Member>>> {
    let tables: [(Vec<i64>, Compression); 3] = [
        ((0..90).map(|row| row * 37 % 101).collect(), Compression::None),
        ((0..2100).map(|row| row * row).collect(), Compression::Packed),
        ((0..8200).collect(), Compression::Packed),
    ];
    let write = |(number, (keys, compression)): (usize, (Vec<i64>, Compression))| {
        let name = format!("kept keyed {number}");
        let table = library.write(
            &name,
            reader_of(&rows(keys)?),
            &WriteOptions { compression, ..WriteOptions::default() },
        )?;
        if number < 2 {
            table.create_index(&["key"], IndexKind::Key)?;
        }
        if number == 0 {
            table.create_index(&["text", "key"], IndexKind::Plain)?;
            table.delete(&[3, 4, 50])?;
        }
        // Only a checkpoint stores the pages.
        library.write_blob("kept blob", &b""[..])?;
        library.snapshot()?.member(&name)
    };
    tables.into_iter().enumerate().map(write).collect()
}

/// Each hidden table of the sample, after its member and its position there.
fn all() -> Vec<(&'static Member, usize, &'static Hidden)> {
    let of = |member: &'static Arc<Member>| {
        let hidden = if let Body::Table(table) = &member.body { &table.hidden[..] } else { &[] };
        hidden.iter().enumerate().map(move |(position, hidden)| (&**member, position, hidden))
    };
    SAMPLE.keyed.iter().flat_map(of).filter(|(.., hidden)| hidden.kind != HiddenKind::Codebook).collect()
}

pub(super) fn plant(forgery: &mut Forgery, (which, part): (u8, u8), bytes: &[u8]) -> Result<()> {
    let all = all();
    let (member, position, _) = all[usize::from(which) % all.len()];
    let mut member = member.clone();
    if let Body::Table(table) = &mut member.body {
        let hidden = &mut Arc::make_mut(table).hidden[position];
        let table = Arc::make_mut(&mut hidden.table);
        match usize::from(part)
            .checked_sub(1)
            .and_then(|tree| table.trees.get_mut(tree))
            .filter(|_| !bytes.is_empty())
        {
            Some(tree) => {
                *tree = Tree {
                    rows: table.rows,
                    height: 0,
                    root: Some(Child::Stored(forgery.plant(bytes)?)),
                    blocks: 1,
                }
            }
            None => hidden.parameters = bytes.into(),
        }
    }
    // It has the member's other blocks as unused, so a change would write over them.
    forgery.root.free_list = None;
    forgery.plant_member(&member)
}

pub(super) fn seeds() -> Result<Vec<Vec<u8>>> {
    let mut seeds = Vec::new();
    for (which, (.., hidden)) in (0..).zip(all()) {
        seeds.push([&[which, 0], &hidden.parameters[..]].concat());
        for (part, tree) in (1..).zip(&hidden.table.trees).filter(|(_, tree)| tree.height == 0) {
            if let Some(page) = tree.root.as_ref().and_then(Child::pointer) {
                seeds.push([&[which, part], &SAMPLE.stored(page)?[..]].concat());
            }
        }
    }
    Ok(seeds)
}

/// Uses the bounds and the indexes of one of these tables.
pub(super) fn look_up(table: &Table) -> Result<()> {
    let snapshot = table.snapshot()?;
    if snapshot.schema().index_of("key").is_err() {
        return Ok(());
    }
    let count = |text: &str| snapshot.matching(&text.parse()?)?.count().map(drop);
    let counted = count("key between 9 and 36").and(count("text = 'é' and key = 37"));
    if snapshot.indexes()?.is_empty() {
        return counted;
    }
    let keys: ArrayRef = Arc::new(Int64Array::from(vec![1, 64, 1_000_000, 7]));
    let many = snapshot.get_many(None, &[keys], None, IfMissing::Ignore).map(drop);
    counted.and(many).and(table.get(&[Value::Int(81)]).map(drop))
}
