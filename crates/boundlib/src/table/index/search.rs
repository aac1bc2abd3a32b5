//! Finding the rows whose keys lie in some ranges: the tree level by level, each level as request lists.

use super::block::{Leaf, Listed, STRETCH_ROWS};
use super::key::Key;
use super::numbers::bisect;
use super::slots::{self, Contents, malformed};
use super::source::Source;
use crate::error::Result;
use crate::interrupt;

/// The blocks held at once: 32 MiB of them.
const LIST_BLOCKS_MAX: usize = 8192;

/// The least and the greatest key wanted.
pub(super) type Probe<K> = (K, K);

/// A probe's position in its list, and a block, id or row that it leads to.
pub(super) type Hit = (usize, u64);

/// The rows in each probe's range, or `None` if there are, or seem to be, more than `rows_max`. Probes that are
/// in order share their reads.
pub(super) fn search<K: Key>(
    source: &Source,
    probes: &[Probe<K>],
    rows_max: usize,
) -> Result<Option<Vec<Hit>>> {
    let Some(root) = source.index.root else { return Ok(Some(Vec::new())) };
    let mut level: Vec<Hit> = (0..probes.len()).map(|probe| (probe, root.slot)).collect();
    for _ in 0..root.height {
        let mut below = Vec::with_capacity(level.len());
        for_each_list(source, &level, |blocks, groups| {
            for (bytes, group) in blocks.iter().zip(groups) {
                let inner = Listed::<K>::read(bytes)?;
                for &(probe, _) in *group {
                    let (least, greatest) = &probes[probe];
                    let first = inner.route(0, least, 0)?;
                    let is_alone = first + 1 == inner.count || &inner.key(first + 1) > greatest;
                    let last = if is_alone { first } else { inner.route(first, greatest, u64::MAX)? };
                    below.extend((first..=last).map(|child| (probe, inner.child(child))));
                }
            }
            Ok(true)
        })?;
        // A sound tree leads a probe to each block once at most.
        if below.len() as u64 > source.index.slots.rows.saturating_mul(probes.len() as u64) {
            return Err(malformed());
        }
        level = below;
    }
    // The leaves at the ends of a range may hold next to nothing of it.
    let whole_leaves = level.len().saturating_sub(2 * probes.len());
    if whole_leaves.saturating_mul((source.table.len() / source.index.slots.rows.max(1)) as usize) > rows_max
    {
        return Ok(None);
    }
    let mut found = Vec::with_capacity(probes.len());
    for_each_list(source, &level, |blocks, groups| {
        search_leaves(source, probes, blocks, groups, &mut found).map(|()| found.len() <= rows_max)
    })?;
    if found.len() > rows_max {
        return Ok(None);
    }
    let mut rows: Vec<u64> = found.iter().map(|hit| hit.1).collect();
    source.ids.to_positions(&mut rows)?;
    for (hit, row) in found.iter_mut().zip(rows) {
        hit.1 = Some(row).filter(|&row| row < source.table.len()).ok_or_else(malformed)?;
    }
    Ok(Some(found))
}

/// Shows `visit` the blocks of a level, a request list at a time and each with its hits, until it returns false.
fn for_each_list(
    source: &Source,
    level: &[Hit],
    mut visit: impl FnMut(&[Contents], &[&[Hit]]) -> Result<bool>,
) -> Result<()> {
    let (pager, table) = (source.table.pager(), &source.index.slots);
    if let [(_, slot)] = level {
        return visit(&[slots::read_one(pager, table, *slot)?], &[level]).map(drop);
    }
    let groups: Vec<&[Hit]> = level.chunk_by(|a, b| a.1 == b.1).collect();
    for list in groups.chunks(LIST_BLOCKS_MAX) {
        let slots: Vec<u64> = list.iter().map(|group| group[0].1).collect();
        if !visit(&slots::read(pager, table, &slots)?, list)? {
            break;
        }
        if list.len() == LIST_BLOCKS_MAX {
            interrupt::check()?;
        }
    }
    Ok(())
}

/// Adds the ids that the probes find in these leaves.
fn search_leaves<K: Key>(
    source: &Source,
    probes: &[Probe<K>],
    blocks: &[Contents],
    groups: &[&[Hit]],
    found: &mut Vec<Hit>,
) -> Result<()> {
    let (mut first_ids, mut stretch_groups) = (Vec::new(), Vec::new());
    for (bytes, &group) in blocks.iter().zip(groups) {
        match Leaf::<K>::read(bytes)? {
            Leaf::Listed(leaf) => {
                for &(probe, _) in group {
                    let within = within(&probes[probe], leaf.count, |index| Ok(leaf.key(index)))?;
                    found.extend(within.map(|index| (probe, leaf.id(index))));
                }
            }
            Leaf::Stretch(first_id) => {
                first_ids.push(first_id);
                stretch_groups.push(group);
            }
        }
    }
    let starts = source.stretch_starts(&first_ids)?;
    if starts.len() > 1 {
        source.prefetch(&starts)?;
    }
    for ((first_id, start), group) in first_ids.into_iter().zip(starts).zip(stretch_groups) {
        for &(probe, _) in group {
            let within = within(&probes[probe], STRETCH_ROWS, |index| source.key(start + index as u64))?;
            found.extend(within.map(|index| (probe, first_id + index as u64)));
        }
    }
    Ok(())
}

/// Which of `count` ascending keys are in the probe's range.
#[inline]
fn within<K: Key>(
    (least, greatest): &Probe<K>,
    count: usize,
    key: impl Fn(usize) -> Result<K>,
) -> Result<std::ops::Range<usize>> {
    let start = bisect(0..count, |index| Ok(&key(index)? < least))?;
    let is_wanted = |index| Ok(&key(index)? <= greatest);
    // Most probes find one entry.
    let near = count.min(start + 2);
    let end = bisect(start..near, is_wanted)?;
    Ok(start..if end == near { bisect(near..count, is_wanted)? } else { end })
}
