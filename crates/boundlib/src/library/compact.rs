//! Compaction in place: put each tree's pages in order from the start of the file, and cut off the rest.
//!
//! Every step is an ordinary checkpoint, so a crash loses nothing. Pages first move out of the way, above
//! where the library will end, and then back in order. Without room for that, or while readers hold the
//! old pages, those above only move down into holes.

use std::collections::BTreeSet;
use std::sync::Arc;

use boundlib_io::{Extent, RESERVED_BLOCKS};

use super::checkpoint::{Reclaim, Store};
use super::writer::Writer;
use super::{Library, carry, erasing};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::member::listing::ORIGIN;
use crate::options::Compression;
use crate::state::{Edit, Effects, Reach, Stamping};
use crate::store::{ExtentSet, Placement, Space, locks};
use crate::sync::lock;
use crate::table::adopt::copy_pages;
use crate::table::{bounds, categories, index, repack, under_nulls};
use crate::tree::{Cursor, Located, Relocation, Replacement, Tree};

const STEP_BYTES: usize = 16 << 20;

/// What compaction does beyond restoring order.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompactOptions {
    /// Overwrite every trace of deleted values, which needs all readers to be closed, and no tag or generation to hold earlier data.
    pub erase: bool,
    /// Convert each table that has another compression to this one.
    pub compression: Option<Compression>,
}

/// What a compaction achieved.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Compaction {
    /// The library's size at the start.
    pub size_before_bytes: u64,
    /// Its size at the end.
    pub size_after_bytes: u64,
    /// Blocks that readers still hold, which come back once they close or refresh.
    pub held_blocks: u64,
}

/// Moves the pages of `tree` that `should_move`, in order, and all its nodes above them.
fn move_pages(edit: &mut Edit, tree: &Tree, should_move: &dyn Fn(Extent) -> bool) -> Result<Tree> {
    let (pager, mut moved) = (edit.pager().clone(), tree.clone());
    let mut cursor = Cursor::new(tree, 0..tree.rows);
    loop {
        let (mut list, mut size_bytes): (Vec<Located>, _) = (Vec::new(), 0);
        while size_bytes < STEP_BYTES
            && let Some(page) = cursor.next(&pager)?
        {
            if let Some(extent) =
                page.child.pointer().map(|pointer| pointer.extent()).filter(|&extent| should_move(extent))
            {
                size_bytes += extent.size_bytes();
                list.push(page);
            }
        }
        if list.is_empty() {
            return moved.loosen(&pager, should_move, &mut edit.effects.freed).map(|()| moved);
        }
        let copies = copy_pages(&pager, &list, edit.batch(size_bytes)?)?;
        let replacements = list
            .into_iter()
            .zip(copies)
            .map(|(page, copy)| Replacement { rows: page.rows, pages: vec![copy] });
        edit.splice(&mut moved, replacements.collect())?;
        interrupt::check()?;
    }
}

/// Lets `change` put a member's rows in other pages, which is no change to it: the mover's copy doesn't come to
/// differ from its source, nor a tag from the library.
pub(super) fn rewriting(
    edit: &mut Edit,
    name: &str,
    change: impl FnOnce(&mut Edit) -> Result<()>,
) -> Result<()> {
    let rewrite = |edit: &mut Edit| {
        let before = edit.member(name)?;
        edit.stamping = Stamping::Kept;
        change(edit)?;
        let after = edit.member(name)?;
        let is_copy = before.extensions.contains_key(&ORIGIN);
        if Arc::ptr_eq(&before, &after) || (!is_copy && edit.state.tags.is_empty()) {
            return Ok(());
        }
        // Its pages are final only once they are stored.
        let (pager, mut batch) = (edit.pager().clone(), edit.batch(0)?);
        let mut stored = after.persist(&pager, &mut batch, &mut edit.effects.freed)?;
        batch.finish()?;
        if is_copy {
            stored.note_rewritten(&pager, before.clone())?;
        }
        carry::follow(edit, name, &before, &stored)?;
        edit.set_keeping_rows(name, Some(stored))
    };
    rewrite(edit).map_err(|error| error.in_member(name))
}

/// Makes one change with its blocks placed from `from` upwards, and frees what it leaves.
fn step(writer: &Writer, from: u64, change: impl FnOnce(&mut Edit) -> Result<()>) -> Result<()> {
    let place = |placement| {
        writer.alone("compaction", |store| {
            store.reclaim(Reclaim::All).map(|()| lock(&store.space).placement = placement)
        })
    };
    place(Placement::Ascending(from))?;
    let result = writer.edit(|edit| change(edit).map(|()| edit.effects.adds = false));
    result.and(place(Placement::Together))
}

fn move_all(writer: &Writer, from: u64, should_move: &dyn Fn(Extent) -> bool) -> Result<()> {
    writer.inspect(|store| lock(&store.space).loosen());
    step(writer, from, |edit| {
        edit.require_checkpoint();
        if !edit.state.tags.is_empty() {
            let (pager, catalog) = (edit.pager().clone(), edit.state.catalog.clone());
            let (tags, relocation) =
                (edit.state.tags.all(&pager)?, Relocation::new(&pager, should_move, edit.batch(0)?));
            return carry::all(edit, relocation, &catalog, &tags);
        }
        for name in edit.state.catalog.names(edit.pager())? {
            let moved = edit.member(&name)?.map_trees(|tree, _| move_pages(edit, tree, should_move));
            edit.set_keeping_rows(&name, Some(moved.map_err(|error| error.in_member(&name))?))?;
        }
        Ok(())
    })
}

fn plain_checkpoint(store: &mut Store) -> Result<()> {
    store.reclaim(Reclaim::All)?;
    let mut space = lock(&store.space);
    space.loosen();
    space.placement = Placement::Ascending(0);
    let mark = space.mark();
    drop(space);
    let result = store.checkpoint(store.head.state().clone(), Effects::default(), 0);
    let mut space = lock(&store.space);
    space.placement = Placement::Together;
    if result.is_err() {
        space.roll_back(mark);
    }
    drop(space);
    result.and_then(|()| store.reclaim(Reclaim::All))
}

/// The members that have pages which a tag has too.
fn members_in_tags(edit: &Edit) -> Result<BTreeSet<String>> {
    let (mut names, mut tagged) = (BTreeSet::new(), Reach::new(edit.pager()));
    tagged.add_tags(&edit.state.tags, &ExtentSet::default())?;
    for name in
        if edit.state.tags.is_empty() { Vec::new() } else { edit.state.catalog.names(edit.pager())? }
    {
        let (member, mut own) = (edit.member(&name)?.current(), Reach::new(edit.pager()));
        own.add_member(&member, &tagged.blocks)?;
        names.extend((own.blocks.blocks() < member.blocks()).then_some(name));
    }
    Ok(names)
}

fn has_readers(store: &mut Store) -> Result<bool> {
    Ok(store.own_pins().iter().any(|&pin| pin < store.root.commit)
        || locks::oldest_pin(&store.pager, 0..store.root.commit)?.is_some())
}

impl Library {
    /// Restores scan order and shrinks the file. With `erase`, also overwrites every trace of deleted
    /// values, which needs all readers to be closed.
    pub fn compact(&self, erase: bool) -> Result<Compaction> {
        self.compact_with(&CompactOptions { erase, ..CompactOptions::default() })
    }

    /// The same with more choices.
    pub fn compact_with(&self, options: &CompactOptions) -> Result<Compaction> {
        let erase = options.erase;
        let handle = self.handle()?;
        let writer = self.writer_of(&handle)?;
        let _upkeep = writer.upkeep("compaction")?;
        let size_before_bytes = self.info()?.size_bytes;
        let held = || {
            Error::Locked(format!(
                "{}: readers still hold deleted values, so they can't be erased. Close them and try again.",
                self.name()
            ))
        };
        let is_held =
            writer.alone("compaction", |store| plain_checkpoint(store).and_then(|()| has_readers(store)))?;
        if erase && is_held {
            return Err(held());
        }
        if erase {
            writer.edit(|edit| erasing::check_versions(edit))?;
        }
        self.free_lost_blocks(writer)?;
        let tagged = if erase { BTreeSet::new() } else { writer.edit(|edit| members_in_tags(edit))? };
        let unless_full = |result: Result<()>| match result {
            Err(error) if error.is_out_of_space() => Ok(false),
            result => result.map(|()| true),
        };
        if let Some(compression) = options.compression {
            for name in self.names()? {
                writer
                    .edit(|edit| rewriting(edit, &name, |edit| repack::convert(edit, &name, compression)))?;
            }
        }
        for name in self.names()? {
            writer.edit(|edit| rewriting(edit, &name, |edit| repack::mend(edit, &name)))?;
        }
        for name in if is_held { Vec::new() } else { self.names()? } {
            // Its tags would keep the old pages, and the library would only grow.
            if tagged.contains(&name) {
                continue;
            }
            if erase && self.kind(&name)? == Some(crate::member::MemberKind::Table) {
                writer.edit(|edit| {
                    rewriting(edit, &name, |edit| {
                        under_nulls::erase(edit, &name)?;
                        categories::drop_unused_categories(edit, &name)?;
                        bounds::rebuild(edit, &name)?;
                        repack::erase(edit, &name)
                    })
                })?;
            }
            // Fences may be all that is left of deleted keys, so erasing can't do without this.
            let rebuilt = writer.edit(|edit| rewriting(edit, &name, |edit| index::rebuild(edit, &name)));
            if erase {
                rebuilt?
            } else {
                _ = unless_full(rebuilt)?
            }
            unless_full(writer.edit(|edit| rewriting(edit, &name, |edit| bounds::tighten(edit, &name))))?;
            unless_full(writer.edit(|edit| rewriting(edit, &name, |edit| repack::refill(edit, &name))))?;
        }

        let info = self.info()?;
        // The catalog's second copy must fit below it too.
        let boundary = info.used_blocks + info.used_blocks / 256 + Space::mirror_gap(info.used_blocks) + 1;
        let is_clear =
            !is_held && unless_full(move_all(writer, boundary, &|extent| extent.start < boundary))?;
        if is_clear {
            move_all(writer, RESERVED_BLOCKS, &|_| true)?;
        } else if info.highest_used_block > boundary && info.free_blocks > info.waiting_blocks {
            unless_full(move_all(writer, RESERVED_BLOCKS, &|extent| extent.start >= boundary))?;
        } else {
            // No page moves, but the catalog is written afresh, which repairs a damaged copy.
            unless_full(move_all(writer, RESERVED_BLOCKS, &|_| false))?;
        }
        writer.alone("compaction", |store| {
            if erase {
                // Another writer may have made a tag or a generation meanwhile.
                erasing::check_versions(&Edit::new(store.head.state().clone(), None))?;
                store.reclaim(Reclaim::All)?;
                if has_readers(store)? || store.root.log.is_some() {
                    return Err(held());
                }
                let runs = lock(&store.space).unused_runs().0;
                let end = lock(&store.space).end();
                let tail = Extent { start: end, blocks: store.pager.size_blocks()?.saturating_sub(end) };
                let unused = Vec::from_iter(runs.iter().map(|run| run.extent).chain([tail]));
                store.policy().erase(&store.pager, &unused)?;
                store.committer.or_poison(store.pager.flush())?;
            }
            // The first moves the free list down, and the second cuts off where it was.
            plain_checkpoint(store)?;
            plain_checkpoint(store)?;
            lock(&store.space).shrink(0)
        })?;
        let info = self.info()?;
        Ok(Compaction {
            size_before_bytes,
            size_after_bytes: info.size_bytes,
            held_blocks: info.waiting_blocks,
        })
    }

    /// Frees blocks that nothing accounts for, as removing a damaged member leaves.
    fn free_lost_blocks(&self, writer: &Writer) -> Result<()> {
        writer.edit(|edit| {
            let is_settled = writer.inspect(|store| store.freed.is_empty()) == Some(true)
                && edit.state.commit == edit.state.root.commit;
            let mut end = 0;
            for span in if is_settled && edit.state.origin.policy.is_recorded() {
                self.block_map()?
            } else {
                Vec::new()
            } {
                if span.start > end {
                    edit.effects.freed.push(Extent { start: end, blocks: span.start - end });
                }
                end = end.max(span.start + span.blocks);
            }
            if !edit.state.tags.is_empty() {
                edit.count_blocks();
            } else if !edit.effects.freed.is_empty() {
                // Blocks under a damaged node only seem lost.
                for name in edit.state.catalog.names(edit.pager())? {
                    for (tree, _) in edit.member(&name)?.trees() {
                        tree.walk(edit.pager(), &mut |_, _| {}, &mut |_, error| Err(error.in_member(&name)))?;
                    }
                }
                edit.require_checkpoint();
            }
            Ok(())
        })
    }
}
