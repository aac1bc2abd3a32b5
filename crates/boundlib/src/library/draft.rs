//! What a transaction, or a savepoint in it, has made so far: its catalog, log records and blocks.
//!
//! 1. A change works on a copy of the draft's state, and only a whole change is taken in.
//! 2. Blocks are allocated in order, so those of a change or a savepoint are the ones after its mark.
//! 3. Blocks that a snapshot may still read are never rolled back. A checkpoint frees them, as it does any
//!    that have been live.

use std::sync::{Arc, Mutex};

use boundlib_io::{Extent, forks_of_thread};

use super::bulk::Bulk;
use crate::error::Result;
use crate::state::{Edit, Effects, Snapshot, State};
use crate::store::{Batch, Space};
use crate::sync::{lock, thread_number};

/// A transaction that holds more fresh pages than this stores them early.
const FRESH_BYTES_MAX: usize = 32 << 20;

pub(super) struct Draft {
    pub snapshot: Snapshot,
    /// Of this level's changes alone.
    pub effects: Effects,
    pub space: Arc<Mutex<Space>>,
    space_mark: usize,
    /// The fresh pages in `snapshot`, those of the levels around it included.
    unstored_bytes: usize,
    /// Its earlier states that someone may still be reading.
    lent: Vec<Snapshot>,
    /// The thread that began it, and how often that had forked by then. A child has the state of its moment.
    forks: (u64, u64),
    /// For the outermost level of a bulk write, which has neither the turn nor the lease.
    pub bulk: Option<Bulk>,
    /// Whether bulk writes of others may be going on. None can begin while this has the turn.
    pub is_beside_bulk: bool,
}

/// A change about to be made to a draft. It holds no lock, since it may pull from the caller's stream,
/// which may read the library.
pub(super) struct Change {
    state: State,
    space: Arc<Mutex<Space>>,
    unstored_bytes: usize,
}

/// A whole change, for [`Draft::absorb`].
pub(super) struct Changed {
    state: State,
    effects: Effects,
    unstored_bytes: usize,
}

impl Change {
    pub fn make<T>(self, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<(T, Changed)> {
        /// Gives back the blocks of a change that fails, even if the caller's stream panics.
        struct Undo<'a>(&'a Mutex<Space>, usize);
        impl Drop for Undo<'_> {
            fn drop(&mut self) {
                lock(self.0).roll_back(self.1);
            }
        }
        let mark = lock(&self.space).mark();
        let undo = Undo(&self.space, mark);
        let pager = self.state.pager.clone();
        let batch = Batch::new(pager.clone(), self.space.clone(), self.state.commit + 1);
        let mut edit = Edit::new(self.state, Some(batch));
        let value = change(&mut edit)?;
        let mut unstored_bytes = self.unstored_bytes + edit.effects.fresh_bytes;
        if self.unstored_bytes > FRESH_BYTES_MAX {
            let mut batch = edit.batch(0)?;
            if batch.is_for_bulk_write() {
                // The other members' fresh pages are for the holder to store. From here on each change stores its own.
                for name in edit.effects.members.clone() {
                    let Some(member) = edit.find_listed(&name)? else { continue };
                    let member = member.persist(&pager, &mut batch, &mut edit.effects.freed)?;
                    edit.set_keeping_rows(&name, Some(member))?;
                }
            } else {
                edit.state.catalog.persist(&pager, &mut batch, &mut edit.effects.freed)?;
                unstored_bytes = 0;
            }
            batch.finish()?;
        }
        std::mem::forget(undo);
        let (state, effects) = edit.finish();
        Ok((value, Changed { state, effects, unstored_bytes }))
    }
}

impl Draft {
    pub fn new(state: State, space: Arc<Mutex<Space>>) -> Draft {
        let space_mark = lock(&space).mark();
        let (effects, unstored_bytes, lent, bulk, is_beside_bulk) = Default::default();
        Draft {
            snapshot: Snapshot::new(state),
            effects,
            space,
            space_mark,
            unstored_bytes,
            lent,
            forks: (thread_number(), forks_of_thread()),
            bulk,
            is_beside_bulk,
        }
    }

    pub fn savepoint(&self) -> Draft {
        let draft = Draft::new(self.snapshot.state().clone(), self.space.clone());
        Draft { snapshot: self.snapshot.unshared(), unstored_bytes: self.unstored_bytes, ..draft }
    }

    pub fn change(&self) -> Change {
        let (state, space) = (self.snapshot.state().clone(), self.space.clone());
        Change { state, space, unstored_bytes: self.unstored_bytes }
    }

    /// Makes a change, where no other thread can reach the draft.
    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        let (value, changed) = self.change().make(change)?;
        self.absorb(changed);
        Ok(value)
    }

    pub fn absorb(&mut self, changed: Changed) {
        if changed.effects.is_changed {
            self.move_to(Snapshot::uncommitted(changed.state));
        }
        self.effects.extend(changed.effects);
        self.unstored_bytes = changed.unstored_bytes;
    }

    fn move_to(&mut self, snapshot: Snapshot) {
        self.lent.push(std::mem::replace(&mut self.snapshot, snapshot));
        self.lent.retain(Snapshot::is_shared);
    }

    /// Keeps a savepoint's changes.
    pub fn keep(&mut self, mut savepoint: Draft) {
        self.lent.append(&mut savepoint.lent);
        self.move_to(savepoint.snapshot);
        self.effects.extend(savepoint.effects);
        self.unstored_bytes = savepoint.unstored_bytes;
    }

    /// Drops a savepoint's changes.
    pub fn forget(&mut self, mut savepoint: Draft) {
        let orphans = savepoint.undo();
        if !orphans.is_empty() {
            self.effects.extend(Effects::freeing(orphans));
        }
        // Those states reach this level's blocks too.
        self.lent.append(&mut savepoint.lent);
        self.lent.extend(savepoint.snapshot.is_shared().then_some(savepoint.snapshot));
    }

    /// Whether someone may still be reading one of its states.
    pub fn is_lent(&self) -> bool {
        let has_forked = self.forks.0 == thread_number() && self.forks.1 != forks_of_thread();
        has_forked || self.snapshot.is_shared() || self.lent.iter().any(Snapshot::is_shared)
    }

    /// Gives back its blocks, or returns them, still allocated, if someone may be reading them.
    pub fn undo(&self) -> Vec<Extent> {
        let mut space = lock(&self.space);
        if !self.is_lent() {
            space.roll_back(self.space_mark);
        }
        space.taken_since(self.space_mark).to_vec()
    }
}
