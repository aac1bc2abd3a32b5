//! A set of blocks, kept as merged runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use boundlib_io::Extent;

#[derive(Default)]
pub(crate) struct ExtentSet {
    by_start: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, u64)>,
    blocks: u64,
}

/// The part of `extent` inside `range`.
pub(super) fn clip(extent: Extent, range: &Range<u64>) -> Option<Extent> {
    let (start, end) = (extent.start.max(range.start), extent.end().min(range.end));
    (start < end).then(|| Extent { start, blocks: end - start })
}

/// Adds an extent, as part of the last one if it follows it.
pub(crate) fn push_extent(extents: &mut Vec<Extent>, extent: Extent) {
    match extents.last_mut() {
        Some(last) if last.end() == extent.start => last.blocks += extent.blocks,
        _ => extents.push(extent),
    }
}

impl ExtentSet {
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// Adds blocks that are not in the set.
    pub fn insert(&mut self, mut extent: Extent) {
        if extent.blocks == 0 {
            return;
        }
        if let Some(before) = self.before(extent.start).filter(|before| before.end() == extent.start) {
            self.remove_run(before);
            extent = Extent { start: before.start, blocks: before.blocks + extent.blocks };
        }
        if let Some(&blocks) = self.by_start.get(&extent.end()) {
            self.remove_run(Extent { start: extent.end(), blocks });
            extent.blocks += blocks;
        }
        self.add_run(extent);
    }

    /// Adds blocks that may be in the set already.
    pub fn add(&mut self, extent: Extent) {
        if extent.blocks > 0 {
            self.remove(extent);
            self.insert(extent);
        }
    }

    pub fn contains(&self, block: u64) -> bool {
        self.before(block + 1).is_some_and(|run| run.end() > block)
    }

    pub fn runs(&self) -> impl Iterator<Item = Extent> + '_ {
        self.within(0..u64::MAX)
    }

    /// The parts of `extent` that are in the set.
    pub fn overlap(&self, extent: Extent) -> impl Iterator<Item = Extent> + '_ {
        self.within(extent.start..extent.end())
    }

    /// The parts of `extent` that are not.
    pub fn missing(&self, extent: Extent) -> impl Iterator<Item = Extent> + '_ {
        let present = self.overlap(extent).chain([Extent { start: extent.end(), blocks: 0 }]);
        let gaps = present.scan(extent.start, move |start, run| {
            Some(clip(extent, &(std::mem::replace(start, run.end())..run.start)))
        });
        gaps.flatten()
    }

    /// Takes out whichever of these blocks are in the set.
    pub fn remove(&mut self, extent: Extent) {
        while let Some(run) = self.before(extent.end()).filter(|run| run.end() > extent.start) {
            self.remove_run(run);
            for rest in [run.start..extent.start, extent.end()..run.end()] {
                if let Some(rest) = clip(run, &rest) {
                    self.add_run(rest);
                }
            }
        }
    }

    /// The last run that starts below `block`.
    pub fn before(&self, block: u64) -> Option<Extent> {
        self.by_start.range(..block).next_back().map(|(&start, &blocks)| Extent { start, blocks })
    }

    /// The runs inside `range`, cut to it, in ascending order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Extent> + '_ {
        let first = self.before(range.start).map_or(range.start, |run| run.start);
        let runs = self.by_start.range(first..range.end.max(first));
        runs.filter_map(move |(&start, &blocks)| clip(Extent { start, blocks }, &range))
    }

    /// The smallest run of at least `blocks`.
    pub fn best_fit(&self, blocks: u64) -> Option<Extent> {
        self.by_size.range((blocks, 0)..).next().map(|&(blocks, start)| Extent { start, blocks })
    }

    /// The `blocks` in a row that are nearest to `home`, if there are any within `reach` of it.
    pub fn nearest(&self, home: u64, blocks: u64, reach: u64) -> Option<Extent> {
        let fits = |(&start, &size): (&u64, &u64)| {
            (size >= blocks).then(|| Extent { start: home.clamp(start, start + size - blocks), blocks })
        };
        let first = self.before(home.saturating_sub(reach)).map_or(0, |run| run.start);
        let below = self.by_start.range(first..home).rev().find_map(fits);
        let above = self.by_start.range(home..=home + reach).find_map(fits);
        let distance = |extent: &Extent| extent.start.abs_diff(home);
        below.into_iter().chain(above).min_by_key(distance).filter(|found| distance(found) <= reach)
    }

    pub fn largest(&self) -> Option<Extent> {
        self.best_fit(self.by_size.last()?.0)
    }

    fn add_run(&mut self, run: Extent) {
        self.by_start.insert(run.start, run.blocks);
        self.by_size.insert((run.blocks, run.start));
        self.blocks += run.blocks;
    }

    fn remove_run(&mut self, run: Extent) {
        self.by_start.remove(&run.start);
        self.by_size.remove(&(run.blocks, run.start));
        self.blocks -= run.blocks;
    }
}

impl Extend<Extent> for ExtentSet {
    fn extend<I: IntoIterator<Item = Extent>>(&mut self, extents: I) {
        extents.into_iter().for_each(|extent| self.add(extent));
    }
}

impl FromIterator<Extent> for ExtentSet {
    fn from_iter<I: IntoIterator<Item = Extent>>(extents: I) -> ExtentSet {
        let mut set = ExtentSet::default();
        set.extend(extents);
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_a_bitmap() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut model) = (ExtentSet::default(), [false; 200]);
        for _ in 0..2000 {
            let extent = Extent { start: random.u64(..180), blocks: random.u64(1..20) };
            let present = random.bool();
            set.remove(extent);
            if present {
                set.insert(extent);
            }
            model[extent.start as usize..extent.end() as usize].fill(present);
            let runs: Vec<_> = set.within(0..200).collect();
            assert!(runs.windows(2).all(|pair| pair[0].end() < pair[1].start));
            let blocks: Vec<_> = runs.iter().flat_map(|run| run.start..run.end()).collect();
            assert_eq!(blocks, (0..200).filter(|&block| model[block as usize]).collect::<Vec<_>>());
            assert_eq!(set.blocks(), blocks.len() as u64);
            let missing = set.missing(Extent { start: 50, blocks: 100 }).flat_map(|run| run.start..run.end());
            assert!(missing.eq((50..150).filter(|&block| !set.contains(block))));
        }
    }
}
