//! The one way to change an index: merge sorted entries into its tree, or out of it. A build merges into an
//! empty one.
//!
//! Blocks keep their slots, so a parent changes only when a child splits or empties. In a unique index every
//! fence has the id 0, so a key has one leaf whatever its id, and a repeat meets the entry that it repeats.

use super::block::{self, Blocks, Growth, Leaf, Listed};
use super::key::{Entry, Key};
use super::slots::{Contents, SlotWriter, malformed};
use super::sort::Sorter;
use super::source::Source;
use super::{Index, IndexKind, Root};
use crate::error::Result;
use crate::state::Edit;
use crate::workers;

/// Enough work to be worth handing to another thread.
const LEAVES_PER_JOB: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Insert,
    Remove,
}

/// Some blocks of one level, in order.
#[derive(PartialEq)]
struct Children<K> {
    fences: Vec<Entry<K>>,
    slots: Vec<u64>,
}

/// What takes one block's place, each with its first entry.
type Successors<K> = Vec<(Entry<K>, Vec<u8>)>;

enum OldLeaf<K> {
    Listed(Contents),
    Stretch(Vec<Entry<K>>),
}

/// The id of an entry whose key another has.
struct Repeat(u64);

struct Merge<'a> {
    edit: &'a mut Edit,
    source: &'a Source<'a>,
    action: Action,
    writer: SlotWriter,
    free_slots: Vec<u64>,
}

/// `index` with the sorter's entries inserted or removed. `source` has the rows that the index has or, for an
/// insertion, will have. `report` is told how many entries are done.
pub(super) fn merge<K: Key>(
    edit: &mut Edit,
    source: &Source,
    action: Action,
    sorter: Sorter<K>,
    report: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<Index> {
    let index = source.index;
    let (writer, free_slots) = (SlotWriter::new(&index.slots), index.free_slots()?);
    let (mut merge, mut root, mut done) = (Merge { edit, source, action, writer, free_slots }, index.root, 0);
    sorter.drain(|entries| {
        root = merge.tree(root, entries)?;
        done += entries.len() as u64;
        report(done)
    })?;
    Ok(index.with_tree(merge.writer.finish(merge.edit)?, root, &merge.free_slots))
}

fn successors<K: Key>(entries: &[Entry<K>], blocks: Blocks) -> Successors<K> {
    blocks.into_iter().map(|(first, bytes)| (entries[first].clone(), bytes)).collect()
}

fn merge_leaf<K: Key>(
    old: OldLeaf<K>,
    changes: Vec<Entry<K>>,
    action: Action,
    kind: IndexKind,
) -> Result<Result<Successors<K>, Repeat>> {
    let mut entries = match old {
        OldLeaf::Listed(bytes) => Listed::read(&bytes)?.entries().collect(),
        OldLeaf::Stretch(entries) => entries,
    };
    let growth = if entries.last() < changes.first() { Growth::AtEnd } else { Growth::Within };
    if action == Action::Remove {
        let mut changes = changes.iter().peekable();
        entries.retain(|entry| changes.next_if_eq(&entry).is_none());
        if changes.next().is_some() {
            return Err(malformed());
        }
    } else {
        entries.extend(changes);
        if growth == Growth::Within {
            entries.sort_by(K::order);
        }
        if kind != IndexKind::Plain
            && let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0)
        {
            return Ok(Err(Repeat(pair[1].1)));
        }
    }
    Ok(Ok(successors(&entries, block::cut(&entries, &[], growth))))
}

impl Merge<'_> {
    /// `changes` are in order, and there are some.
    fn tree<K: Key>(&mut self, root: Option<Root>, changes: &[Entry<K>]) -> Result<Option<Root>> {
        let (mut level, mut height) = (Children { fences: Vec::new(), slots: Vec::new() }, 0);
        match root {
            Some(root) => {
                let above = Children { fences: vec![changes[0].clone()], slots: vec![root.slot] };
                (level, height) = (self.level(&above, root.height, changes)?, root.height);
            }
            None => {
                for leaves in self.merge_leaves(vec![(OldLeaf::Stretch(Vec::new()), changes.to_vec())])? {
                    self.place(None, leaves, &mut level)?;
                }
            }
        }
        while level.slots.len() > 1 {
            let parents = successors(&level.fences, block::cut(&level.fences, &level.slots, Growth::AtEnd));
            (level, height) = (Children { fences: Vec::new(), slots: Vec::new() }, height + 1);
            self.place(None, parents, &mut level)?;
        }
        Ok(level.slots.first().map(|&slot| Root { slot, height }))
    }

    /// What becomes of some siblings of this height, among which `changes` all belong.
    fn level<K: Key>(
        &mut self,
        old: &Children<K>,
        height: u8,
        mut changes: &[Entry<K>],
    ) -> Result<Children<K>> {
        let mut touched = Vec::new();
        while let Some(first) = changes.first() {
            let child = old.fences[1..].partition_point(|fence| fence <= first);
            let end = old.fences.get(child + 1);
            let count = changes.partition_point(|entry| end.is_none_or(|end| entry < end));
            touched.push((child, changes.split_off(..count.max(1)).unwrap_or_default()));
        }
        let slots: Vec<u64> = touched.iter().map(|&(child, _)| old.slots[child]).collect();
        let blocks = self.writer.read(self.source.table.pager(), &slots)?;
        let shares = touched.iter().map(|&(_, changes)| changes);
        let results = match height {
            0 => self.leaves(blocks, shares)?.into_iter().map(Some).collect(),
            _ => {
                let inner =
                    blocks.iter().zip(shares).map(|(bytes, changes)| self.inner(bytes, height, changes));
                inner.collect::<Result<Vec<_>>>()?
            }
        };
        let mut results = touched.iter().map(|&(child, _)| child).zip(results).peekable();
        let mut new = Children { fences: Vec::with_capacity(old.slots.len()), slots: Vec::new() };
        for (child, (fence, &slot)) in old.fences.iter().zip(&old.slots).enumerate() {
            match results.next_if(|result| result.0 == child).and_then(|result| result.1) {
                Some(blocks) => self.place(Some((fence, slot)), blocks, &mut new)?,
                None => {
                    new.fences.push(fence.clone());
                    new.slots.push(slot);
                }
            }
        }
        Ok(new)
    }

    /// `None` if the block stays as it is.
    fn inner<K: Key>(
        &mut self,
        bytes: &[u8],
        height: u8,
        changes: &[Entry<K>],
    ) -> Result<Option<Successors<K>>> {
        let listed = Listed::<K>::read(bytes)?;
        let slots = (0..listed.count).map(|child| listed.child(child)).collect();
        let old = Children { fences: listed.entries().collect(), slots };
        let new = self.level(&old, height - 1, changes)?;
        let growth = if new.slots.starts_with(&old.slots) { Growth::AtEnd } else { Growth::Within };
        Ok((new != old).then(|| successors(&new.fences, block::cut(&new.fences, &new.slots, growth))))
    }

    fn leaves<'c, K: Key>(
        &self,
        blocks: Vec<Contents>,
        shares: impl Iterator<Item = &'c [Entry<K>]>,
    ) -> Result<Vec<Successors<K>>> {
        let stretch = |bytes: &Contents| match Leaf::<K>::read(bytes)? {
            Leaf::Stretch(first_id) => Ok(Some(first_id)),
            Leaf::Listed(_) => Ok(None),
        };
        let first_ids: Vec<Option<u64>> = blocks.iter().map(stretch).collect::<Result<_>>()?;
        // Reading rows takes workers of its own, so it can't be left to the jobs.
        let mut stretches =
            self.source.stretches(&first_ids.iter().flatten().copied().collect::<Vec<_>>())?.into_iter();
        let old = blocks.into_iter().zip(first_ids).map(|(bytes, first_id)| match first_id {
            Some(_) => OldLeaf::Stretch(stretches.next().unwrap_or_default()),
            None => OldLeaf::Listed(bytes),
        });
        self.merge_leaves(old.zip(shares.map(<[_]>::to_vec)).collect())
    }

    fn merge_leaves<K: Key>(&self, leaves: Vec<(OldLeaf<K>, Vec<Entry<K>>)>) -> Result<Vec<Successors<K>>> {
        let (action, kind, mut leaves) = (self.action, self.source.index.kind, leaves.into_iter());
        let share =
            || (leaves.len() > 0).then(|| (0, leaves.by_ref().take(LEAVES_PER_JOB).collect::<Vec<_>>()));
        let merged = workers::map(std::iter::from_fn(share).collect(), move |leaves| {
            let merged = leaves.into_iter().map(|(old, changes)| merge_leaf(old, changes, action, kind));
            merged.collect::<Result<Vec<_>>>()
        })?;
        merged.into_iter().flatten().map(|leaf| leaf.map_err(|Repeat(id)| self.source.repeated(id))).collect()
    }

    /// Stores `blocks` and adds them to `level`. The first takes the fence and slot of the one that they replace.
    fn place<K: Key>(
        &mut self,
        mut replaced: Option<(&Entry<K>, u64)>,
        blocks: Successors<K>,
        level: &mut Children<K>,
    ) -> Result<()> {
        for ((key, id), bytes) in blocks {
            let (fence, slot) = match replaced.take() {
                Some((fence, slot)) => (fence.clone(), slot),
                None => (
                    (key, if self.source.index.kind == IndexKind::Plain { id } else { 0 }),
                    self.free_slots.pop().unwrap_or(self.writer.len()),
                ),
            };
            self.writer.write(self.edit, slot, &bytes)?;
            level.fences.push(fence);
            level.slots.push(slot);
        }
        if let Some((_, emptied)) = replaced {
            self.writer.write(self.edit, emptied, &[])?;
            self.free_slots.push(emptied);
        }
        Ok(())
    }
}
