//! Copying a member's pages, within a library or between two, without decoding them.

use std::sync::Arc;

use super::{apply, extension, widen, write};
use crate::error::Result;
use crate::member::PageSink;
use crate::member::{Member, TableState, pages};
use crate::state::{Edit, Snapshot};
use crate::store::Pager;
use crate::tree::{self, Child, Cursor, Located, Tree};
use crate::workers::Pipeline;

const JOB_BYTES: usize = 8 << 20;

/// Appends copies of the pages of `source`, a tree of `from`, to `tree`. Each is verified on its way.
pub(super) fn copy_tree(edit: &mut Edit, tree: &mut Tree, from: &Arc<Pager>, source: &Tree) -> Result<()> {
    let (mut cursor, mut pipeline) = (Cursor::new(source, 0..source.rows), Pipeline::new());
    let stored_bytes = |page: &Located| {
        page.child.pointer().map_or(page.child.plain_bytes(), |pointer| pointer.extent().size_bytes())
    };
    loop {
        let (mut list, mut size_bytes) = (Vec::new(), 0);
        while size_bytes < JOB_BYTES
            && let Some(page) = cursor.next(from).map_err(|error| error.in_library(from.name()))?
        {
            size_bytes += stored_bytes(&page);
            list.push(page);
        }
        let (is_last, from, batch) = (size_bytes < JOB_BYTES, from.clone(), edit.batch(size_bytes)?);
        let job = move || copy_pages(&from, &list, batch).map_err(|error| error.in_library(from.name()));
        if is_last && pipeline.is_empty() {
            return edit.append_stored(tree, job()?);
        }
        pipeline.submit(2 * size_bytes, job);
        edit.drain_into(tree, &mut pipeline, is_last)?;
        if is_last {
            return Ok(());
        }
    }
}

pub(crate) fn copy_pages(
    from: &Pager,
    list: &[Located],
    mut batch: crate::store::Batch,
) -> Result<Vec<(u64, Child)>> {
    let pointers = tree::stored(list);
    let fetched =
        from.fetch(&pointers, from.is_cached(&pointers)).map_err(|error| pages::in_pages(error, list))?;
    let mut next = 0;
    for page in list {
        if let Child::Stored(pointer) = &page.child {
            batch.push_copy(
                &fetched.stored(next).map_err(|error| error.in_rows(page.rows.clone()))?,
                pointer,
            )?;
            next += 1;
        } else {
            batch.push(&page.page(from)?)?;
        }
    }
    Ok(list.iter().map(Located::row_count).zip(PageSink::Stored(batch).finish()?).collect())
}

/// A member of `from`, with its generations, in pages of its own.
pub(crate) fn copy(edit: &mut Edit, from: &Arc<Pager>, name: &str, source: &Member) -> Result<Member> {
    source.check_copyable(name)?;
    // Each of the small pages that small commits leave would take a block.
    let copy = source.refilled(from, &mut Vec::new()).and_then(|source| {
        source.map_trees(|source, _| {
            let mut tree = Tree::default();
            copy_tree(edit, &mut tree, from, source).map(|()| tree)
        })
    });
    copy.map_err(|error| error.in_member(name))
}

/// The source's generations stay behind: they are its own past, not that of `name`.
pub(crate) fn replace(edit: &mut Edit, name: &str, from: &Snapshot, from_name: &str) -> Result<()> {
    let copy = copy(edit, from.pager(), from_name, &from.member(from_name)?.current())?;
    edit.replace(name, Some(copy))
}

/// Pages are adopted as they are where the two tables store rows alike; otherwise the rows are cast.
pub(crate) fn append(edit: &mut Edit, name: &str, from: &Snapshot, from_name: &str) -> Result<()> {
    let (mut table, source) = (TableState::clone(&*edit.table(name)?), from.table(from_name)?);
    let (ours, theirs) = (table.definition.clone(), &source.state.definition);
    let mut fields = ours.schema().fields().iter().zip(theirs.schema().fields());
    let codebooks = (table.codebook(edit.pager())?, source.state.codebook(from.pager())?);
    let mut is_alike = ours.declaration.groups == theirs.declaration.groups
        && ours.declaration.retired == theirs.declaration.retired
        && ours.declaration.compression == theirs.declaration.compression
        && (codebooks.0.includes(codebooks.1) || codebooks.1.includes(codebooks.0))
        && fields.all(|(a, b)| {
            a.name() == b.name()
                && a.data_type() == b.data_type()
                && (a.is_nullable() || !b.is_nullable())
                && !widen::is_untyped(a)
                && extension::check_same(a, b).is_ok()
        });
    for index in 0..ours.dictionaries.len() {
        is_alike = is_alike
            && table.dictionary_values(edit.pager(), index)?
                == source.state.dictionary_values(from.pager(), index)?;
    }
    if !is_alike {
        return write::append(edit, name, &mut source.scan(None, ..)?).map(drop);
    }
    apply::append_pages(edit, name, &mut table, &source)?;
    edit.put_table(name, table)
}
