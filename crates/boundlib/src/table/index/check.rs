//! Checking an index against its table's rows.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use super::block::{Leaf, Listed};
use super::key::{Entry, Key};
use super::slots::{self, malformed};
use super::source::Source;
use super::{Index, IndexKind, by_key_form};
use crate::error::{Error, Result, listing};
use crate::interrupt;
use crate::table::TableSnapshot;

/// What is wrong with each of the table's indexes that doesn't hold just its rows' keys, in order.
pub(crate) fn faults(table: &TableSnapshot) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for index in Index::all(&table.state) {
        let index = index?;
        match by_key_form!(index, &table.state, agrees(table, &index)) {
            Ok(true) => {}
            Ok(false) | Err(Error::Corrupt(_) | Error::Schema(_) | Error::Limit(_)) => faults.push(format!(
                "the index on {} disagrees with the rows; `boundlib compact` builds it again",
                listing(index.names(&table.state).iter())
            )),
            Err(other) => return Err(other),
        }
    }
    Ok(faults)
}

/// Sums of hashes are equal for the same entries in any order, so nothing needs sorting.
fn agrees<K: Key>(table: &TableSnapshot, index: &Index) -> Result<bool> {
    let source = Source::new(table, index)?;
    let mut walk = Walk::<K> { source: &source, hasher: RandomState::default(), sum: 0, last: None };
    if let Some(root) = index.root {
        walk.level(&[root.slot], &[None], root.height)?;
    }
    source.scan::<K>(0..table.len(), |entries, _| {
        walk.sum = entries.fold(walk.sum, |sum, entry| sum.wrapping_sub(walk.hasher.hash_one(entry)));
        Ok(())
    })?;
    Ok(walk.sum == 0)
}

struct Walk<'a, K> {
    source: &'a Source<'a>,
    hasher: RandomState,
    sum: u64,
    last: Option<Entry<K>>,
}

impl<K: Key> Walk<'_, K> {
    /// Visits some siblings, each with the fence that must lie between its entries and all before them.
    fn level(&mut self, slots: &[u64], fences: &[Option<Entry<K>>], height: u8) -> Result<()> {
        interrupt::check()?;
        for (bytes, fence) in
            slots::read(self.source.table.pager(), &self.source.index.slots, slots)?.iter().zip(fences)
        {
            if height == 0 {
                let entries = match Leaf::<K>::read(bytes)? {
                    Leaf::Listed(leaf) => leaf.entries().collect(),
                    Leaf::Stretch(first_id) => self.source.stretches(&[first_id])?.concat(),
                };
                self.leaf(fence.as_ref(), entries)?;
            } else {
                let inner = Listed::<K>::read(bytes)?;
                let children: Vec<u64> = (0..inner.count).map(|child| inner.child(child)).collect();
                let fences: Vec<_> =
                    [fence.clone()].into_iter().chain(inner.entries().skip(1).map(Some)).collect();
                self.level(&children, &fences, height - 1)?;
            }
        }
        Ok(())
    }

    fn leaf(&mut self, fence: Option<&Entry<K>>, entries: Vec<Entry<K>>) -> Result<()> {
        let mut is_sound = fence.is_none() || (self.last.as_ref() < fence && fence <= entries.first());
        for entry in entries {
            let may_repeat = self.source.index.kind == IndexKind::Plain;
            is_sound &=
                self.last.as_ref().is_none_or(|last| *last < entry && (may_repeat || last.0 != entry.0));
            self.sum = self.sum.wrapping_add(self.hasher.hash_one(&entry));
            self.last = Some(entry);
        }
        if is_sound { Ok(()) } else { Err(malformed()) }
    }
}
