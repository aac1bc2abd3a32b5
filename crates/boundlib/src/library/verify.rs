//! Checking every checksum, and that every block has exactly one owner, where the library and its tags count as one.

use std::collections::BTreeMap;

use boundlib_io::{BLOCK_BYTES, Extent, Purpose, RESERVED_BLOCKS};
use serde::Serialize;

use super::damage::{DamageScan, Problem, cause_of};
use super::writer::closed;
use super::{Library, recover};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::member::MemberKind;
use crate::state::{Reach, Snapshot, State, Tag, Tags};
use crate::store::free_list::{self, FreeList};
use crate::store::root::{ROOT_A, ROOT_B, Root};
use crate::store::{ExtentSet, Mirrored, Pager};
use crate::table::{bounds, index};

/// What `verify` checked, and what it found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// Whether there are no problems.
    pub ok: bool,
    /// The commit that was checked.
    pub commit: u64,
    /// How many members it has.
    pub members: u64,
    /// The size of the members' pages and nodes.
    pub checked_bytes: u64,
    /// All that is damaged.
    pub problems: Vec<Problem>,
}

impl Library {
    /// Reads the handle's latest commit back from the device, and lists all that is damaged. Damage is not an
    /// error here. A writer can go on meanwhile.
    pub fn verify(&self) -> Result<Verification> {
        let handle = self.handle()?;
        handle.current()?;
        let snapshot = handle.published.get().ok_or_else(|| closed(self.name()))?;
        let (pinned, root) = (snapshot.state(), &snapshot.state().root);
        let pager = Pager::new(pinned.pager.device().clone(), self.name(), pinned.pager.capacity_bytes());
        let is_stored = pinned.origin.policy.is_recorded();
        let start = match is_stored {
            true => recover::at_checkpoint(&pager, &pinned.origin, Root::clone(root), None),
            false => State { pager: pager.clone(), ..pinned.clone() },
        };
        let mut scan = DamageScan::of(start, pinned.commit)?;
        scan.check_tags()?;
        let mut problems = std::mem::take(&mut scan.problems);
        problems.extend(scan.members.iter().flat_map(|member| member.problems()));
        let checked = Snapshot::new(scan.state.clone());
        let own = || scan.members.iter().filter(|member| member.tag.is_none() && member.generation.is_none());
        let members = own().count() as u64;
        for member in own().filter(|member| member.is_intact()) {
            if member.member.kind() == MemberKind::Table {
                let table = checked.table(&member.name)?;
                let faults = index::faults(&table)
                    .and_then(|faults| Ok(faults.into_iter().chain(bounds::fault(&table)?).collect()))
                    .or_else(|error| cause_of(error).map(|cause| vec![cause]))?;
                problems.extend(faults.into_iter().map(|cause| Problem::new(Some(&member.name), cause)));
            }
        }
        if is_stored {
            let is_newer = root.write_features != 0
                || scan.members.iter().any(|checked| checked.member.write_features != 0);
            let audited =
                free_list::load(&pager, root).and_then(|list| match is_newer || !problems.is_empty() {
                    // Damage hides blocks, as unknown features may, and they would seem to have no owner.
                    true => Ok(Vec::new()),
                    false => audit_checkpoint(&pager, root, &list, scan.extents),
                });
            let mut causes = audited.or_else(|error| {
                cause_of(error).map(|cause| vec![format!("the free list can't be read: {cause}. Writers work it out afresh, and `boundlib compact` repairs it")])
            })?;
            causes.extend(check_mirrors(&pager, root)?);
            for block in [ROOT_A, ROOT_B] {
                causes.extend(check_root(&pager, block)?);
            }
            problems.extend(causes.into_iter().map(|cause| Problem::new(None, cause)));
        }
        let checked_bytes = scan.checked_bytes;
        Ok(Verification { ok: problems.is_empty(), commit: pinned.commit, members, checked_bytes, problems })
    }
}

/// What is wrong with the account of a checkpoint's blocks, of which its catalog and members have `extents`.
fn audit_checkpoint(
    pager: &Pager,
    root: &Root,
    list: &FreeList,
    mut extents: Vec<Extent>,
) -> Result<Vec<String>> {
    let mut causes = Vec::new();
    if let Some(untagged) = &list.untagged {
        let (own, mut tagged, tags): (ExtentSet, _, _) =
            (extents.iter().copied().collect(), Reach::new(pager), Tags::new(root.tags));
        tags.all(pager)?
            .iter()
            .try_for_each(|tag| tagged.add_catalog(&tag.members(), &ExtentSet::default()))?;

        if let Some(run) = untagged.runs().flat_map(|run| tagged.blocks.overlap(run)).next() {
            causes.push(format!(
                "block {} is a tag's, and is not known to be; `boundlib compact` repairs that",
                run.start
            ));
        }
        if let Some(run) =
            own.runs().flat_map(|run| tagged.blocks.missing(run)).flat_map(|run| untagged.missing(run)).next()
        {
            causes.push(format!(
                "block {} is kept for a tag, and none has it; `boundlib compact` repairs that",
                run.start
            ));
        }
        tagged.add_catalog(tags.list(), &ExtentSet::default())?;
        extents.extend(tagged.blocks.runs().flat_map(|run| own.missing(run)));
    }
    extents.extend(list.directory.extents().chain(root.log).chain(list.runs.iter().map(|run| run.extent)));
    extents.push(Extent { start: 0, blocks: RESERVED_BLOCKS });
    causes.extend(audit(extents, root.end));
    Ok(causes)
}

/// The catalog's nodes that have one bad copy. The damage scan has told of those that have two.
fn check_mirrors(pager: &Pager, root: &Root) -> Result<Vec<String>> {
    let (mut nodes, mut causes) = (BTreeMap::new(), Vec::new());
    let (tags, mut checked) = (Tags::new(root.tags), |error| cause_of(error).map(drop));
    let tagged = tags.intact(pager, &mut checked).or_else(|error| checked(error).map(|()| Vec::new()))?;
    for catalog in
        [Catalog::new(root.catalog), tags.list().clone()].into_iter().chain(tagged.iter().map(Tag::members))
    {
        let mut enter = |node: &Mirrored| nodes.insert(node.first.block, *node).is_none();
        catalog.members(pager, &mut enter, &mut checked).map(drop).or_else(checked)?;
    }
    for mirrored in nodes.into_values() {
        let copies = mirrored.pointers().map(|copy| pager.fetch_from_device(&[copy])?.stored(0).map(drop));
        if let [Ok(()), Err(error)] | [Err(error), Ok(())] = copies {
            causes.push(format!(
                "one copy of a part of the catalog is damaged: {}. The other is in use, and `boundlib compact` \
                 repairs it",
                cause_of(error)?
            ));
        }
    }
    Ok(causes)
}

fn check_root(pager: &Pager, block: u64) -> Result<Option<String>> {
    let read = || {
        let mut bytes = [0; BLOCK_BYTES];
        pager.read(block, &mut bytes, Purpose::Recheck).and_then(|_| Root::decode(&bytes, pager.name()))
    };
    // A read that meets the writer's can be torn.
    let Err(error) = read().or_else(|_| read()).or_else(|_| read()) else { return Ok(None) };
    cause_of(error)?;
    Ok(Some(format!(
        "the root in block {block} is damaged. The other is in use, and opening the library for writing repairs it"
    )))
}

/// What keeps `extents` from covering each block below `end` exactly once.
fn audit(mut extents: Vec<Extent>, end: u64) -> Vec<String> {
    extents.push(Extent { start: end, blocks: u64::MAX - end });
    extents.sort_unstable();
    let (mut covered, mut lost, mut shared) = (0, Vec::new(), Vec::new());
    for extent in extents {
        if extent.start > covered {
            lost.push(covered..extent.start);
        } else if extent.start < covered && extent.blocks > 0 {
            shared.push(extent.start..covered.min(extent.end()));
        }
        covered = covered.max(extent.end());
    }
    let kinds = [
        (lost, "are neither used nor free; `boundlib compact` gets them back"),
        (shared, "have two owners, or lie past the end; salvage the library before writing to it"),
    ];
    let describe = |(runs, fault): (Vec<std::ops::Range<u64>>, &str)| {
        let blocks = runs.iter().map(|run| run.end - run.start).fold(0, u64::saturating_add);
        Some(format!("{blocks} blocks, from block {} on, {fault}", runs.first()?.start))
    };
    kinds.into_iter().filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_audit_finds_gaps_and_overlaps() {
        let audit = |runs: &[(u64, u64)]| {
            audit(runs.iter().map(|&(start, blocks)| Extent { start, blocks }).collect(), 10)
        };
        assert!(audit(&[(4, 6), (0, 4)]).is_empty());
        assert!(audit(&[(0, 4), (5, 3)])[0].starts_with("3 blocks, from block 4 on, are neither"));
        assert!(audit(&[(0, 6), (4, 6)])[0].starts_with("2 blocks, from block 4 on, have two owners"));
        assert!(audit(&[(0, 11)])[0].starts_with("1 blocks, from block 10 on, have two owners"));
    }
}
