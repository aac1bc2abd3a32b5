//! What a checkpoint makes of the pages that small commits leave in memory.
//!
//! They are joined with each other, and with a partly filled page before those at the end, and packed. So a
//! table built row by row is as compact as one written at once.

use std::sync::Arc;

use boundlib_io::{BLOCK_BYTES, Extent};

use super::{Cutter, Group, PageSink, TableState, pages};
use crate::codec::{Codebook, Grower, is_packed, unpacked_bytes};
use crate::error::Result;
use crate::store::Pager;
use crate::tree::{Child, Located, Replacement, Tree};

/// The same rows, in its hidden tables too, with their fresh pages as they are to be stored.
pub(super) fn fresh_pages(pager: &Pager, old: &TableState, freed: &mut Vec<Extent>) -> Result<TableState> {
    let mut table = old.clone();
    // With a damaged codebook the pages are stored as they are, so that it doesn't hold up every later commit.
    if old.trees.iter().any(Tree::has_fresh)
        && let Ok(codebook) = old.codebook(pager)
    {
        let grower = Grower::new(codebook);
        for (tree, group) in table.trees.iter_mut().zip(old.definition.groups.iter()) {
            refill(pager, tree, group, (codebook, &grower), freed)?;
        }
        table.keep_codebook(pager, grower.codebook(), freed)?;
    }
    for (dictionary, (_, group)) in table.dictionaries.iter_mut().zip(&old.definition.dictionaries) {
        if dictionary.tree.has_fresh() {
            let (mut tree, none) = (dictionary.tree.clone(), Codebook::empty());
            refill(pager, &mut tree, group, (none, &Grower::frozen(none)), freed)?;
            *dictionary = dictionary.moved_to(tree);
        }
    }
    for hidden in &mut table.hidden {
        hidden.table = Arc::new(fresh_pages(pager, &hidden.table, freed)?);
    }
    Ok(table)
}

fn refill(
    pager: &Pager,
    tree: &mut Tree,
    group: &Group,
    (codebook, grower): (&Codebook, &Grower),
    freed: &mut Vec<Extent>,
) -> Result<()> {
    let is_plain = |page: &Located| matches!(&page.child, Child::FreshPage(bytes) if !is_packed(bytes));
    // A packed page that stands for more than a few plain ones is full in all but size.
    let is_loose = |page: &Located| match &page.child {
        Child::FreshPage(bytes) if is_packed(bytes) => {
            bytes.len().max(unpacked_bytes(bytes) / 8) < BLOCK_BYTES / 2
        }
        _ => group.fill(page) < 0.5,
    };
    let mut replacements = Vec::new();
    for run in tree.fresh_pages().chunk_by(|a, b| a.rows.end == b.rows.start) {
        let mut run = run.to_vec();
        let mut rows = run[0].rows.start..run[run.len() - 1].rows.end;
        let is_at_end = rows.end == tree.rows;
        if is_at_end && rows.start > 0 {
            let before = tree.locate(pager, rows.start - 1)?;
            // A lone plain page, though full, may have room once packed. A damaged one is left as it is.
            let may_shrink = group.is_packed()
                && rows.start == before.row_count()
                && before.child.plain_bytes() <= BLOCK_BYTES;
            if (may_shrink || group.fill(&before) <= 1.0) && before.page(pager).is_ok() {
                rows.start = before.rows.start;
                run.insert(0, before);
            }
        }
        let count = (rows.end - rows.start) as usize;
        let should_join = run.len() > 1 && (is_at_end || run.iter().any(is_loose));
        let should_pack =
            group.is_packed() && pages::plain_bytes(&run) > BLOCK_BYTES && run.iter().any(is_plain);
        if (should_join || should_pack) && count <= group.page_schema.rows_max() {
            let (columns, mut sink) =
                (pages::decode_all(pager, &group.page_schema, codebook, &run)?, PageSink::Fresh(Vec::new()));
            let replaced_bytes = (group.is_packed() && !is_at_end).then_some(BLOCK_BYTES);
            let counts = Cutter::with(group, &Vec::from_iter(&columns), Some(grower), |cutter| {
                cutter.cut(0..count, replaced_bytes, &mut sink)
            })?;
            replacements.push(Replacement { rows, pages: counts.into_iter().zip(sink.finish()?).collect() });
        }
    }
    tree.splice(pager, replacements, freed)
}
