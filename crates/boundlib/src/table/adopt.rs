//! Copying a member's pages, within a library or between two, without decoding them.

use std::sync::Arc;

use super::alter::reload;
use super::{apply, extension, write};
use crate::error::Result;
use crate::member::{Body, Declaration, Definition, Member, PageSink, TableState, pages};
use crate::options::Compression;
use crate::state::{Edit, Snapshot, as_table};
use crate::store::Pager;
use crate::tree::{self, Child, Cursor, Located, Tree};
use crate::types;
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
    let source = from.member(from_name)?.current();
    let copy = match &source.body {
        Body::Table(table) if leaves_work(edit, from, table) => {
            let old = from.table(from_name)?;
            let declaration = Declaration {
                compression: Compression::Packed,
                page_bytes: None,
                ..table.definition.declaration.clone()
            };
            let (definition, trees) =
                (Definition::new(declaration)?, vec![Tree::default(); table.trees.len()]);
            let rest = source.with_body(Body::Table(Arc::new(TableState {
                definition,
                trees,
                ..TableState::clone(table)
            })));
            let mut packed =
                Arc::unwrap_or_clone(as_table(&copy(edit, from.pager(), from_name, &rest)?, name)?);
            for (index, group) in table.definition.groups.iter().enumerate() {
                reload(edit, (&old, group.columns.clone()), (&mut packed, index), usize::MAX, &mut Ok)?;
            }
            source.with_body(Body::Table(Arc::new(packed)))
        }
        _ => copy(edit, from.pager(), from_name, &source)?,
    };
    edit.replace(name, Some(copy))
}

/// Whether `table` has WORK's large plain pages, and is going to a library whose tables are packed by default.
fn leaves_work(edit: &Edit, from: &Snapshot, table: &TableState) -> bool {
    let declaration = &table.definition.declaration;
    from.pager().is_in_memory()
        && write::chosen(edit, Compression::Auto) == Compression::Packed
        && (declaration.compression, declaration.page_bytes)
            == (Compression::None, Some(write::TEMPORARY_PAGE_BYTES))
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
                && !types::is_untyped(a)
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
