//! Writing a table's pages afresh, with the same rows: to fill them, to convert them, or to erase.

use boundlib_io::BLOCK_BYTES;

use super::alter::reload;
use super::retype::rejoin;
use crate::error::Result;
use crate::member::{Body, Declaration, Definition, Group, TableState};
use crate::options::Compression;
use crate::state::Edit;
use crate::store::Pager;
use crate::tree::{Located, Tree};

/// A group whose pages are on average emptier than this is written afresh.
const FILL_MIN: f64 = 0.85;

/// Rewrites the groups that deletes and updates have left with part-empty pages.
pub(crate) fn refill(edit: &mut Edit, name: &str) -> Result<()> {
    rejoin(edit, name)?;
    let Body::Table(table) = &edit.member(name)?.body.clone() else { return Ok(()) };
    let mut sparse = Vec::new();
    for (index, (tree, group)) in table.trees.iter().zip(table.definition.groups.iter()).enumerate() {
        sparse.extend(is_sparse(edit.pager(), tree, group)?.then_some(index));
    }
    if sparse.is_empty() { Ok(()) } else { rewrite(edit, name, TableState::clone(table), &sparse) }
}

/// Replaces a damaged copy of a table's codebook.
pub(crate) fn mend(edit: &mut Edit, name: &str) -> Result<()> {
    let Body::Table(old) = &edit.member(name)?.body.clone() else { return Ok(()) };
    let mut table = TableState::clone(old);
    if table.mend_codebook(&edit.state.pager, &mut edit.effects.freed)? {
        edit.require_checkpoint();
        edit.put_table(name, table)?;
    }
    Ok(())
}

/// Gives a table another compression.
pub(crate) fn convert(edit: &mut Edit, name: &str, compression: Compression) -> Result<()> {
    let Body::Table(old) = &edit.member(name)?.body.clone() else { return Ok(()) };
    let declaration = Declaration {
        compression: super::write::chosen(edit, compression),
        ..old.definition.declaration.clone()
    };
    if declaration.compression == old.definition.declaration.compression {
        return Ok(());
    }
    let table = TableState { definition: Definition::new(declaration)?, ..TableState::clone(old) };
    rewrite(edit, name, table, &Vec::from_iter(0..old.trees.len()))
}

/// Packs a packed table anew. Its codebook, and the base of a page's offsets, may be all that is left of a
/// deleted value.
pub(crate) fn erase(edit: &mut Edit, name: &str) -> Result<()> {
    // A retired slot has values that updates have since replaced.
    rejoin(edit, name)?;
    let table = edit.table(name)?;
    if table.definition.declaration.compression != Compression::Packed {
        return Ok(());
    }
    rewrite(edit, name, TableState::clone(&table), &Vec::from_iter(0..table.trees.len()))
}

/// Puts `table` in the place of `name`, with these groups made afresh from the rows that it has now.
fn rewrite(edit: &mut Edit, name: &str, mut table: TableState, groups: &[usize]) -> Result<()> {
    let old = edit.view(name, edit.table(name)?);
    edit.require_checkpoint();
    if groups.len() == table.trees.len() {
        table.drop_codebook(&edit.state.pager, &mut edit.effects.freed)?;
    }
    for &group in groups {
        let columns = table.definition.groups[group].columns.clone();
        reload(edit, (&old, columns), (&mut table, group), usize::MAX, &mut Ok)?;
        edit.free_tree(&old.state.trees[group])?;
    }
    edit.put_table(name, table)
}

fn is_sparse(pager: &Pager, tree: &Tree, group: &Group) -> Result<bool> {
    let (mut pages, mut fill, mut used_blocks, mut last) = (0.0, 0.0, 0.0, (0.0, 0.0));
    let mut visit = |page: &Located, height| {
        if let Some(pointer) = page.child.pointer().filter(|_| height == 0) {
            // More rows would not fill the blocks of a page that is compressed, or that has all it may stand for.
            let is_exact = group.paging.compression.is_whole_page() || group.is_at_expansion_limit(page);
            let size_bytes = pointer.stored_bytes as usize;
            let used = if is_exact {
                1.0
            } else {
                size_bytes as f64 / size_bytes.next_multiple_of(BLOCK_BYTES) as f64
            };
            // The last page is left out, since it is seldom full.
            (pages, fill, used_blocks) = (pages + 1.0, fill + last.0, used_blocks + last.1);
            last = (group.fill(page).min(1.0), used);
        }
    };
    tree.walk(pager, &mut visit, &mut |_, error| Err(error))?;
    Ok(fill < FILL_MIN * FILL_MIN * (pages - 1.0) || used_blocks < FILL_MIN * (pages - 1.0))
}
