//! Which checkpoints may still be read, and so which freed blocks must wait.
//!
//! 1. A checkpoint that has stopped being readable never is again. Only a durable root makes it so.
//! 2. A reader pins a checkpoint, then reads the roots to see that it is still readable. The writer locks those
//!    that it is about to exclude, then writes the root, then unlocks. So one of them always sees the other.
//! 3. The root's horizon is the oldest readable checkpoint, which is all that the first release looks at.

use std::ops::Range;
use std::sync::Arc;

use super::{Pager, locks};
use crate::error::Result;
use crate::wire::{Put, Reader};

/// With more readers than this on old checkpoints, the newest of them hold all that is freed after them.
const SPARED_MAX: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Readable {
    /// The pinned checkpoints below `fence`, ascending.
    spared: Vec<u64>,
    /// Every checkpoint from this one on.
    fence: u64,
}

/// Keeps readers from pinning the checkpoints that a root is about to exclude.
pub(crate) struct Exclusion {
    pager: Arc<Pager>,
    checkpoints: Vec<Range<u64>>,
}

impl Drop for Exclusion {
    fn drop(&mut self) {
        self.checkpoints.drain(..).for_each(|checkpoints| locks::unlock_pins(&self.pager, checkpoints));
    }
}

impl Readable {
    /// `spared` is ascending, and below `fence`.
    pub fn new(spared: Vec<u64>, fence: u64) -> Readable {
        debug_assert!(spared.is_sorted() && spared.last().is_none_or(|&last| last < fence));
        Readable { spared, fence }
    }

    /// From a root's horizon and its extension, which a writer of the first release may have left out of date.
    pub(super) fn decode(horizon: u64, commit: u64, extension: Option<Vec<u8>>) -> Result<Readable> {
        let Some(extension) = extension else { return Ok(Readable::new(Vec::new(), horizon)) };
        let mut reader = Reader::new(&extension, "a root");
        let (fence, mut spared) = (reader.at_most(commit)?, Vec::new());
        while !reader.is_empty() {
            let checkpoint = reader.varint()?;
            reader.require(checkpoint < fence && spared.last() < Some(&checkpoint))?;
            spared.push(checkpoint);
        }
        spared.retain(|&checkpoint| checkpoint >= horizon);
        Ok(Readable::new(spared, fence.max(horizon)))
    }

    /// `None` if the horizon says it all.
    pub(super) fn encode(&self) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        [self.fence].iter().chain(&self.spared).for_each(|&checkpoint| out.put_varint(checkpoint));
        self.has_spared().then_some(out)
    }

    pub fn horizon(&self) -> u64 {
        self.spared.first().copied().unwrap_or(self.fence)
    }

    pub fn has_spared(&self) -> bool {
        !self.spared.is_empty()
    }

    pub fn includes(&self, checkpoint: u64) -> bool {
        checkpoint >= self.fence || self.spared.contains(&checkpoint)
    }

    /// Whether any of them may reach a block that was in use for these checkpoints.
    pub fn reaches(&self, life: Range<u64>) -> bool {
        life.end > self.fence || self.spared.iter().any(|checkpoint| life.contains(checkpoint))
    }

    /// The earliest birth that the same checkpoints come before, so that births need not all be kept apart.
    pub(super) fn earliest_like(&self, born: u64) -> u64 {
        let before = self.spared.iter().rev().find(|&&checkpoint| checkpoint < born);
        if born > self.fence { born } else { before.map_or(0, |checkpoint| checkpoint + 1) }
    }

    /// Leaves out the checkpoints before `newest` that are not pinned, by other handles or in `own`.
    pub fn narrowed(&self, pager: &Arc<Pager>, own: &[u64], newest: u64) -> Result<(Readable, Exclusion)> {
        let (mut spared, mut exclusion) =
            (Vec::new(), Exclusion { pager: pager.clone(), checkpoints: Vec::new() });
        let candidates = self.spared.iter().map(|&checkpoint| checkpoint..checkpoint + 1);
        for mut left in candidates.chain(std::iter::once(self.fence..newest)) {
            while !left.is_empty() {
                if spared.len() >= SPARED_MAX && left.start >= self.fence {
                    return Ok((Readable::new(spared, left.start), exclusion));
                }
                // A handle's own locks are not in its way, and locking over one would replace it.
                let own = own.iter().copied().filter(|pin| left.contains(pin)).min().unwrap_or(left.end);
                let pinned = locks::raise_horizon(pager, left.start, own)?;
                exclusion.checkpoints.extend(Some(left.start..pinned).filter(|locked| !locked.is_empty()));
                spared.extend(Some(pinned).filter(|pinned| left.contains(pinned)));
                left.start = pinned + 1;
            }
        }
        Ok((Readable::new(spared, newest.max(self.fence)), exclusion))
    }
}
