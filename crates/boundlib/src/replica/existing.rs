//! The pages that a copy has, from which a delta takes the runs that it keeps.

use std::ops::Range;

use boundlib_io::Extent;
use foldhash::HashMap;

use super::manifest::{MemberDelta, Piece, Run};
use super::unit::Unit;
use crate::member::listing::{Page, digest_pages};
use crate::store::{Pointer, push_extent};
use crate::tree::Tree;

pub(super) struct ExistingPages<'a> {
    /// Those of every tree, one tree after another.
    pages: Vec<Page>,
    /// A page is taken once, so that no block has two owners.
    is_taken: Vec<bool>,
    /// The sum of the checksums before each page.
    sums: Vec<u64>,
    /// Where the runs that are wanted could start, by their first checksum.
    starts: HashMap<u64, Vec<usize>>,
    /// By member and number. Those that are reused as they are leave it.
    trees: HashMap<(String, usize), OldTree<'a>>,
}

struct OldTree<'a> {
    tree: &'a Tree,
    nodes: &'a [Extent],
    pages: Range<usize>,
}

impl<'a> ExistingPages<'a> {
    pub fn new(unit: &'a Unit, wanted: &[MemberDelta]) -> ExistingPages<'a> {
        let (mut pages, mut trees) = (Vec::new(), HashMap::default());
        for (name, listed) in &unit.members {
            for (index, (tree, _)) in listed.member.trees().into_iter().enumerate() {
                let start = pages.len();
                pages.extend(listed.trees[index].iter().cloned());
                let old = OldTree { tree, nodes: &listed.nodes[index], pages: start..pages.len() };
                trees.insert((name.clone(), index), old);
            }
        }
        let mut starts: HashMap<u64, Vec<usize>> = HashMap::default();
        for piece in wanted.iter().flat_map(|member| member.trees.iter().flatten()) {
            if let Piece::Kept(run) = piece {
                starts.insert(run.first_checksum, Vec::new());
            }
        }
        let mut sums = vec![0u64];
        for (position, page) in pages.iter().enumerate() {
            sums.push(sums[position].wrapping_add(page.pointer.checksum));
            starts.entry(page.pointer.checksum).and_modify(|starts| starts.push(position));
        }
        ExistingPages { is_taken: vec![false; pages.len()], pages, sums, starts, trees }
    }

    /// The pages of each tree of each member, with the new ones at the places given. None if a run is not here.
    pub fn resolve(
        &mut self,
        members: &[MemberDelta],
        placed: &mut impl Iterator<Item = Pointer>,
    ) -> Option<Vec<Vec<Vec<Page>>>> {
        let mut resolve_tree = |name: &str, index: usize, pieces: &[Piece]| {
            let (mut pages, mut cursor) =
                (Vec::new(), self.trees.get(&(name.to_owned(), index)).map_or(0, |old| old.pages.start));
            for piece in pieces {
                match piece {
                    Piece::New(page) => pages.push(Page::stored(page.rows, placed.next()?)),
                    Piece::Kept(run) => pages.extend_from_slice(self.take(run, &mut cursor)?),
                }
            }
            Some(pages)
        };
        let resolve_member = |member: &MemberDelta| {
            member
                .trees
                .iter()
                .enumerate()
                .map(|(index, pieces)| resolve_tree(&member.name, index, pieces))
                .collect()
        };
        members.iter().map(resolve_member).collect()
    }

    /// The copy's tree of this name and number, if it has exactly these pages.
    pub fn reuse(&mut self, name: &str, index: usize, pages: &[Page]) -> Option<Tree> {
        let key = (name.to_owned(), index);
        let old = self.trees.get(&key)?;
        let is_same = self.pages[old.pages.clone()]
            .iter()
            .map(|page| page.pointer)
            .eq(pages.iter().map(|page| page.pointer));
        if is_same { self.trees.remove(&key).map(|old| old.tree.clone()) } else { None }
    }

    /// The pages that no run took, and the nodes of the trees that were not reused.
    pub fn into_unused(self) -> Vec<Extent> {
        let mut unused: Vec<_> = self.trees.values().flat_map(|old| old.nodes).copied().collect();
        for (page, is_taken) in self.pages.iter().zip(self.is_taken) {
            if !is_taken && page.fresh.is_none() {
                push_extent(&mut unused, page.pointer.extent());
            }
        }
        unused
    }

    /// Takes the run at its first place from `cursor` on, or else anywhere, and moves the cursor past it.
    /// Equal pages are common, and a tree's runs come in their old order, so the nearest is the right one.
    fn take(&mut self, run: &Run, cursor: &mut usize) -> Option<&[Page]> {
        let starts = self.starts.get(&run.first_checksum)?;
        let (before, after) = starts.split_at(starts.partition_point(|start| start < cursor));
        let place =
            after.iter().chain(before).map(|&start| start..start + run.pages as usize).find(|place| {
                self.sums
                    .get(place.end)
                    .is_some_and(|sum| sum.wrapping_sub(self.sums[place.start]) == run.sum)
                    && !self.is_taken[place.clone()].contains(&true)
                    && digest_pages(&self.pages[place.clone()]) == run.digest
            })?;
        self.is_taken[place.clone()].fill(true);
        *cursor = place.end;
        Some(&self.pages[place])
    }
}
