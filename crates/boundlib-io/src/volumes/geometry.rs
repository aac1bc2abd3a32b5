//! Where each block of a library lies.
//!
//! The library's blocks are cut into bands. A band is striped over some of the volumes, and takes the
//! next free blocks of each. The last band has no end.

use crate::disk::layout::BLOCKS_MAX;
use crate::{Extent, RESERVED_BLOCKS};

/// 256 KiB: a transfer of a few megabytes keeps eight volumes busy, and most pages lie on one.
pub(crate) const STRIPE_BLOCKS: u64 = 64;
pub(crate) const BANDS_MAX: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Band {
    start: u64,
    /// Each volume, ascending, with its block at which this band begins.
    members: Vec<(usize, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    stripe_blocks: u64,
    bands: Vec<Band>,
}

/// Every volume but the first begins with blocks that only hold its label.
fn label_blocks(volume: usize) -> u64 {
    if volume == 0 { 0 } else { RESERVED_BLOCKS }
}

impl Geometry {
    /// One band over the first `count` volumes.
    pub fn striped(count: usize) -> Self {
        let members = (0..count).map(|volume| (volume, label_blocks(volume))).collect();
        Self { stripe_blocks: STRIPE_BLOCKS, bands: vec![Band { start: 0, members }] }
    }

    /// Checks and rebuilds what `bands` returned.
    pub fn from_bands(stripe_blocks: u64, bands: &[(u64, u64)], volumes: usize) -> Option<Self> {
        let is_sound = (RESERVED_BLOCKS..=1 << 20).contains(&stripe_blocks)
            && bands.len() <= BANDS_MAX
            && bands.first().is_some_and(|(start, mask)| *start == 0 && mask & 1 == 1)
            && bands
                .windows(2)
                .all(|pair| (pair[0].0 + 1).max(RESERVED_BLOCKS) <= pair[1].0 && pair[1].0 < BLOCKS_MAX)
            && bands.iter().all(|(_, mask)| *mask != 0 && (mask.ilog2() as usize) < volumes);
        is_sound.then(|| {
            let mut geometry = Self { stripe_blocks, bands: Vec::new() };
            for (start, mask) in bands {
                geometry.push(*start, (0..volumes).filter(|volume| mask >> volume & 1 == 1));
            }
            geometry
        })
    }

    pub fn stripe_blocks(&self) -> u64 {
        self.stripe_blocks
    }

    /// The start of each band, and its volumes as a mask.
    pub fn bands(&self) -> impl ExactSizeIterator<Item = (u64, u64)> {
        self.bands.iter().map(|band| (band.start, band.members.iter().map(|(volume, _)| 1 << volume).sum()))
    }

    fn push(&mut self, start: u64, volumes: impl Iterator<Item = usize>) {
        let members = volumes.map(|volume| (volume, self.volume_blocks(volume, start))).collect();
        self.bands.retain(|band| band.start < start);
        self.bands.push(Band { start, members });
    }

    fn position_of(&self, block: u64) -> usize {
        self.bands.partition_point(|band| band.start <= block) - 1
    }

    fn end_of(&self, position: usize) -> u64 {
        self.bands.get(position + 1).map_or(u64::MAX, |next| next.start)
    }

    /// The volume that holds `block`, and the run there that continues from it.
    #[inline]
    pub fn locate(&self, block: u64) -> (usize, Extent) {
        let position = self.position_of(block);
        let band = &self.bands[position];
        let (offset, rest) = (block - band.start, self.end_of(position) - block);
        if let [(volume, base)] = band.members[..] {
            return (volume, Extent { start: base + offset, blocks: rest });
        }
        let width = band.members.len() as u64;
        let (stripe, within) = (offset / self.stripe_blocks, offset % self.stripe_blocks);
        let (volume, base) = band.members[(stripe % width) as usize];
        let start = base + stripe / width * self.stripe_blocks + within;
        (volume, Extent { start, blocks: rest.min(self.stripe_blocks - within) })
    }

    /// The size of `volume` in a library of `blocks`.
    pub fn volume_blocks(&self, volume: usize, blocks: u64) -> u64 {
        let used = self.bands.iter().enumerate().rev().filter(|(_, band)| band.start <= blocks).find_map(
            |(at, band)| {
                let rank = band.members.iter().position(|(member, _)| *member == volume)?;
                let len = blocks.min(self.end_of(at)) - band.start;
                let row = self.stripe_blocks * band.members.len() as u64;
                let partial =
                    (len % row).saturating_sub(rank as u64 * self.stripe_blocks).min(self.stripe_blocks);
                Some(band.members[rank].1 + len / row * self.stripe_blocks + partial)
            },
        );
        used.unwrap_or(label_blocks(volume))
    }

    /// The first block that does not fit on volumes of these sizes.
    pub fn library_blocks(&self, sizes: &[u64]) -> u64 {
        let ends = self.bands.iter().enumerate().filter_map(|(position, band)| {
            let row = self.stripe_blocks * band.members.len() as u64;
            let ends = (0..).zip(&band.members).map(|(rank, (volume, base)): (u64, _)| {
                let room = sizes[*volume].min(BLOCKS_MAX).saturating_sub(*base);
                band.start
                    + room / self.stripe_blocks * row
                    + rank * self.stripe_blocks
                    + room % self.stripe_blocks
            });
            ends.min().filter(|end| *end < self.end_of(position))
        });
        ends.min().unwrap_or(0)
    }

    /// The volumes of the band that holds `block`.
    pub fn volumes_at(&self, block: u64) -> impl Iterator<Item = usize> {
        self.bands[self.position_of(block)].members.iter().map(|(volume, _)| *volume)
    }

    /// A geometry that leaves the first `kept` blocks where they are, and holds `wanted` blocks on
    /// volumes no larger than `limits`. As volumes fill, the others of their band carry on; when all
    /// of those are full, every volume with room takes over.
    pub fn grown(&self, kept: u64, wanted: u64, limits: &[u64]) -> Option<Self> {
        let mut grown = self.clone();
        grown.bands.retain(|band| band.start < kept.max(1));
        loop {
            let end = grown.library_blocks(limits);
            if end >= wanted {
                return Some(grown);
            }
            let has_room =
                |volume: &usize| grown.volume_blocks(*volume, end) + self.stripe_blocks <= limits[*volume];
            let mut members: Vec<_> = grown.volumes_at(end).filter(has_room).collect();
            if members.is_empty() {
                members.extend((0..limits.len()).filter(has_room));
            }
            if members.is_empty() || end < kept.max(RESERVED_BLOCKS) || grown.bands.len() == BANDS_MAX {
                return None;
            }
            grown.push(end, members.into_iter());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_fills_volumes_densely_and_moves_nothing() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let limits: Vec<_> = (0..random.usize(1..7)).map(|_| random.u64(256..900)).collect();
            let mut geometry = Geometry::striped(random.usize(1..=limits.len()));
            let mut places = Vec::new();
            let mut size = 0;
            while let wanted = size + random.u64(1..400)
                && let Some(grown) = geometry.grown(size, wanted, &limits)
            {
                geometry =
                    Geometry::from_bands(STRIPE_BLOCKS, &grown.bands().collect::<Vec<_>>(), limits.len())
                        .unwrap();
                assert_eq!(geometry, grown);
                places.extend(
                    (size..wanted).map(|block| geometry.locate(block)).map(|(at, run)| (at, run.start)),
                );
                let mut sizes: Vec<_> = (0..limits.len()).map(label_blocks).collect();
                for (block, &(volume, start)) in (0..).zip(&places) {
                    let (now, run) = geometry.locate(block);
                    assert_eq!((now, run.start, sizes[volume]), (volume, start, start), "seed {seed}");
                    assert!(run.blocks == 1 || geometry.locate(block + 1).1.start == start + 1);
                    sizes[volume] += 1;
                }
                assert!(
                    (0..limits.len())
                        .all(|at| sizes[at] == geometry.volume_blocks(at, wanted) && sizes[at] <= limits[at])
                );
                assert_eq!(geometry.library_blocks(&sizes), wanted);
                size = if random.u8(..4) == 0 { random.u64(..=wanted) } else { wanted };
                places.truncate(size as usize);
            }
            let waste = 400 + (STRIPE_BLOCKS + RESERVED_BLOCKS) * limits.len() as u64;
            assert!(size + waste >= limits.iter().sum(), "seed {seed}");
        }
    }
}
