//! What a commit leaves on the device. WORK differs from any other library in this, and in its device.

use std::sync::Arc;

use boundlib_io::Extent;

use super::locks;
use super::root::{ROOT_A, ROOT_B, Root};
use super::{Lease, Pager};
use crate::error::Result;

pub(crate) trait CommitPolicy: Send + Sync {
    /// Whether the device has roots, a log and a free list, by which other handles find the commits. If not, the
    /// writer's memory is the only account of them.
    fn is_recorded(&self) -> bool;

    /// The right to write, if other handles may want it.
    fn lease(&self, pager: &Arc<Pager>) -> Option<Lease>;

    /// Makes a checkpoint durable, once its blocks have been written.
    fn store_checkpoint(&self, pager: &Pager, root: &Root) -> Result<()>;

    /// Makes it durable that fewer checkpoints may be read. Nothing else differs from the stored root.
    fn store_readable(&self, pager: &Pager, root: &Root) -> Result<()>;

    /// Leaves no trace of what these unused blocks held, once `flush` has returned.
    fn erase(&self, pager: &Pager, unused: &[Extent]) -> Result<()>;

    /// Whether freed blocks are given back as soon as nothing reads them, since that costs no write.
    fn reclaims_at_once(&self) -> bool;
}

/// Every acknowledged commit survives a crash.
pub(crate) struct Durable;

/// The library ends with its handle.
pub(crate) struct Volatile;

impl CommitPolicy for Durable {
    fn is_recorded(&self) -> bool {
        true
    }

    fn lease(&self, pager: &Arc<Pager>) -> Option<Lease> {
        Some(Lease::new(pager.clone()))
    }

    fn store_checkpoint(&self, pager: &Pager, root: &Root) -> Result<()> {
        // The root must not reach the disk before the pages it points to. A crash until here leaves the old
        // roots, whose free list has the new blocks as free.
        pager.flush()?;
        // A crash may tear root A, and then root B still has the last commit. Each store ends with a flush.
        root.store(pager, ROOT_A)?;
        // Only now may root B be torn. Once it is whole, the commit outlives the loss of either.
        root.store(pager, ROOT_B)?;
        // Readers wait for this, so none sees a commit that a crash could take back.
        locks::announce_durable(pager, root.commit)
    }

    fn store_readable(&self, pager: &Pager, root: &Root) -> Result<()> {
        // Root A has the same commit, so a crash that tears this one loses nothing. Of two whole roots at one
        // commit, B counts.
        root.store(pager, ROOT_B)
    }

    fn erase(&self, pager: &Pager, unused: &[Extent]) -> Result<()> {
        pager.erase(unused.iter().copied())
    }

    fn reclaims_at_once(&self) -> bool {
        false
    }
}

impl CommitPolicy for Volatile {
    fn is_recorded(&self) -> bool {
        false
    }

    fn lease(&self, _: &Arc<Pager>) -> Option<Lease> {
        None
    }

    fn store_checkpoint(&self, _: &Pager, _: &Root) -> Result<()> {
        Ok(())
    }

    fn store_readable(&self, _: &Pager, _: &Root) -> Result<()> {
        Ok(())
    }

    /// The device has discarded them already, and writing would bring them back into memory.
    fn erase(&self, _: &Pager, _: &[Extent]) -> Result<()> {
        Ok(())
    }

    fn reclaims_at_once(&self) -> bool {
        true
    }
}
