//! The pages that a copy has, from which a delta takes the runs that it keeps.

use std::collections::BTreeMap;

use boundlib_io::Extent;
use foldhash::HashMap;

use super::manifest::{MemberDelta, Piece, Run};
use crate::member::listing::{Listing, Page, digest_pages};
use crate::store::{ExtentSet, push_extent};

/// The pages of one version of the copy.
pub(super) struct ExistingPages {
    /// Those of every tree, one tree after another.
    pages: Vec<Page>,
    /// The sum of the checksums before each page.
    sums: Vec<u64>,
    /// Where the runs that are wanted could start, by their first checksum.
    starts: HashMap<u64, Vec<usize>>,
    /// Where each tree starts, by member and number.
    trees: HashMap<(String, usize), usize>,
}

/// A member's pages, tree by tree, and their blocks.
pub(super) struct Resolved {
    pub trees: Vec<Vec<Page>>,
    pub extents: Vec<Extent>,
}

fn extents_of(pages: &[Page]) -> Vec<Extent> {
    let mut extents = Vec::new();
    pages.iter().for_each(|page| push_extent(&mut extents, page.pointer.extent()));
    extents
}

/// Adds `extents` to `taken` and to `own`, as far as none of their blocks is taken yet.
fn claim(extents: Vec<Extent>, taken: &mut ExtentSet, own: &mut Vec<Extent>) -> Option<()> {
    for extent in extents {
        taken.overlap(extent).next().is_none().then_some(())?;
        taken.insert(extent);
        own.push(extent);
    }
    Some(())
}

impl ExistingPages {
    pub fn new<'a>(
        members: &BTreeMap<String, Listing>,
        wanted: impl Iterator<Item = &'a MemberDelta>,
    ) -> ExistingPages {
        let (mut pages, mut trees) = (Vec::new(), HashMap::default());
        for (name, listing) in members {
            for (index, tree) in listing.trees.iter().enumerate() {
                trees.insert((name.clone(), index), pages.len());
                pages.extend(tree.iter().filter(|page| page.fresh.is_none()).cloned());
            }
        }
        let mut starts: HashMap<u64, Vec<usize>> = HashMap::default();
        for piece in wanted.flat_map(|member| member.trees.iter().flatten()) {
            if let Piece::Kept(run) = piece {
                starts.insert(run.first_checksum, Vec::new());
            }
        }
        let mut sums = vec![0u64];
        for (position, page) in pages.iter().enumerate() {
            sums.push(sums[position].wrapping_add(page.pointer.checksum));
            starts.entry(page.pointer.checksum).and_modify(|starts| starts.push(position));
        }
        ExistingPages { pages, sums, starts, trees }
    }

    /// Finds a member's pages here and among those that `arrived`, and adds their blocks to `taken`: a version has
    /// each block once. `None` if a run is not here.
    pub fn resolve(&self, member: &MemberDelta, arrived: &[Page], taken: &mut ExtentSet) -> Option<Resolved> {
        let (mut extents, mut next_new) = (Vec::new(), member.first_new);
        let mut resolve_tree = |(index, pieces): (usize, &Vec<Piece>)| {
            let (mut pages, mut new) = (Vec::new(), Vec::new());
            let mut cursor = self.trees.get(&(member.name.clone(), index)).copied().unwrap_or(0);
            for piece in pieces {
                let run = match piece {
                    Piece::Kept(run) => {
                        let found = self.find(run, &mut cursor, taken)?;
                        claim(extents_of(found), taken, &mut extents)?;
                        pages.extend_from_slice(found);
                        continue;
                    }
                    Piece::New(_) => {
                        next_new += 1;
                        arrived.get(next_new - 1..next_new)?
                    }
                    Piece::Again(places) => arrived.get(places.clone())?,
                };
                run.iter().for_each(|page| push_extent(&mut new, page.pointer.extent()));
                pages.extend_from_slice(run);
                // No more can be wanted than there are, however often a sender repeats itself.
                (pages.len() <= self.pages.len() + arrived.len()).then_some(())?;
            }
            claim(new, taken, &mut extents).map(|()| pages)
        };
        let trees: Option<Vec<_>> = member.trees.iter().enumerate().map(&mut resolve_tree).collect();
        if trees.is_none() {
            extents.iter().for_each(|&extent| taken.remove(extent));
        }
        trees.map(|trees| Resolved { trees, extents })
    }

    /// The run at its first place from `cursor` on, or else anywhere, and moves the cursor past it.
    /// Equal pages are common, and a tree's runs come in their old order, so the nearest is the right one.
    fn find(&self, run: &Run, cursor: &mut usize, taken: &ExtentSet) -> Option<&[Page]> {
        let starts = self.starts.get(&run.first_checksum)?;
        let (before, after) = starts.split_at(starts.partition_point(|start| start < cursor));
        let is_free = |pages| extents_of(pages).iter().all(|&extent| taken.overlap(extent).next().is_none());
        let place =
            after.iter().chain(before).map(|&start| start..start + run.pages as usize).find(|place| {
                self.sums
                    .get(place.end)
                    .is_some_and(|sum| sum.wrapping_sub(self.sums[place.start]) == run.sum)
                    && is_free(&self.pages[place.clone()])
                    && digest_pages(&self.pages[place.clone()]) == run.digest
            })?;
        *cursor = place.end;
        Some(&self.pages[place])
    }
}
