//! Who else may need a block when the library has done with it: a reader, or a tag.
//!
//! 1. A block's *birth* is at or before the first checkpoint whose readers can see it. Zero, which is what is
//!    assumed of a block that is not listed, is always safe: it only makes the block wait for older readers.
//! 2. While there are tags, the *untagged* blocks are the ones in use that no tag reaches, and no other is ever
//!    freed. A block that is missing from them is only lost until the library is compacted.
//! 3. So a tag costs nothing to make or to keep. Making one empties the set, and dropping one has it counted again.

use std::collections::BTreeMap;
use std::ops::Range;

use boundlib_io::Extent;

use super::{ExtentSet, Readable};

/// What a checkpoint does to the blocks that tags hold.
#[derive(Default)]
pub(crate) enum Tagging {
    #[default]
    Unchanged,
    /// A new tag holds all that the checkpoint has.
    Everything,
    /// The trees have been walked. What is to be freed is exact, and these are the untagged blocks, if there are tags.
    Counted(Option<ExtentSet>),
}

#[derive(Default)]
pub(super) struct Holds {
    /// The blocks in use, by birth, that some readable checkpoint is older than.
    pub births: BTreeMap<u64, ExtentSet>,
    /// `None` while there are no tags.
    pub untagged: Option<ExtentSet>,
}

/// A checkpoint's effect on the [`Holds`], not yet applied.
#[derive(Default)]
pub(super) struct HoldsChange {
    /// The blocks that it starts to use, and their birth.
    pub added: ExtentSet,
    pub born: u64,
    /// Those that nothing in it reaches any more.
    pub retired: ExtentSet,
    pub tagging: Tagging,
}

impl Holds {
    /// Retires those of `freed` that no tag holds.
    pub fn retire(&self, freed: &[Extent], change: &mut HoldsChange) {
        for &extent in freed {
            match (&self.untagged, &change.tagging) {
                (None, _) | (_, Tagging::Counted(_)) => change.retired.add(extent),
                (Some(untagged), _) => {
                    let parts = untagged.overlap(extent).chain(change.added.overlap(extent));
                    parts.for_each(|part| change.retired.add(part));
                }
            }
        }
    }

    fn eras<'a>(&'a self, change: &'a HoldsChange) -> impl Iterator<Item = (u64, &'a ExtentSet)> {
        self.births.iter().map(|(&born, blocks)| (born, blocks)).chain([(change.born, &change.added)])
    }

    /// The retired blocks in `range`, in pieces that each have one birth.
    pub fn retired_in(&self, change: &HoldsChange, range: Range<u64>) -> Vec<(Extent, u64)> {
        let mut pieces = Vec::new();
        for retired in change.retired.within(range) {
            let mut known: Vec<_> = self
                .eras(change)
                .flat_map(|(born, blocks)| blocks.overlap(retired).map(move |part| (part, born)))
                .collect();
            known.sort_unstable();
            let mut start = retired.start;
            for (part, born) in known.into_iter().chain([(Extent { start: retired.end(), blocks: 0 }, 0)]) {
                debug_assert!(part.start >= start, "block {} has two births", part.start);
                pieces.extend([(Extent { start, blocks: part.start - start }, 0), (part, born)]);
                start = part.end();
            }
        }
        pieces.retain(|(extent, _)| extent.blocks > 0);
        pieces
    }

    /// The births, as `change` leaves them, of the blocks in use in `range`.
    pub fn births_in(&self, change: &HoldsChange, range: Range<u64>) -> Vec<(Extent, u64)> {
        let kept = |(born, blocks): (u64, &ExtentSet)| {
            let parts = blocks.within(range.clone()).flat_map(|run| change.retired.missing(run));
            parts.map(|part| (part, born)).collect::<Vec<_>>()
        };
        self.eras(change).flat_map(kept).collect()
    }

    /// The untagged blocks in `range`, as `change` leaves them.
    pub fn untagged_in(&self, change: &HoldsChange, range: Range<u64>) -> Vec<Extent> {
        let sets = match (&change.tagging, &self.untagged) {
            (Tagging::Unchanged, Some(untagged)) => vec![untagged, &change.added],
            (Tagging::Counted(Some(untagged)), _) => vec![untagged],
            _ => Vec::new(),
        };
        let runs = sets.into_iter().flat_map(|set| set.within(range.clone()));
        let mut runs: Vec<_> = runs.flat_map(|run| change.retired.missing(run)).collect();
        runs.sort_unstable();
        runs
    }

    pub fn apply(&mut self, change: HoldsChange) {
        let HoldsChange { added, born, retired, tagging } = change;
        match tagging {
            Tagging::Unchanged => self.untagged.iter_mut().for_each(|untagged| untagged.extend(added.runs())),
            Tagging::Everything => self.untagged = Some(ExtentSet::default()),
            Tagging::Counted(untagged) => self.untagged = untagged,
        }
        self.births.entry(born).or_default().extend(added.runs());
        for blocks in self.births.values_mut().chain(&mut self.untagged) {
            retired.runs().for_each(|run| blocks.remove(run));
        }
    }

    /// Joins the births that no readable checkpoint lies between, and drops those that none lies before.
    pub fn simplify(&mut self, readable: &Readable) {
        for (born, blocks) in std::mem::take(&mut self.births) {
            match readable.earliest_like(born) {
                0 => {}
                born => match self.births.get_mut(&born) {
                    Some(older) => older.extend(blocks.runs()),
                    None => _ = self.births.insert(born, blocks),
                },
            }
        }
    }
}
