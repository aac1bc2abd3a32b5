//! Commits, checkpoints and the horizon: all that the holder of the lease does to the store.
//!
//! 1. Nothing reachable from a root on disk, or from a pinned snapshot, is overwritten.
//! 2. A checkpoint is: new blocks, flush, root A, flush, root B, flush. `store::Durable` says why.
//! 3. Space is reused only once a durable root says that no checkpoint which reaches it may be read.
//! 4. An error before the first flush undoes the commit. One after it poisons the handle.
//! 5. `head` is the root's commit and the log's after it. `freed` and `fresh_bytes` are what those did, so a
//!    handle that replays the log has the same.
//! 6. A logged commit allocates nothing, so the stored free list is right until the next checkpoint.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use boundlib_io::{BLOCK_BYTES, Extent};

use super::bulk::BulkWrites;
use super::committer::{Committer, LogUse};
use super::numbering::Numbering;
use crate::error::{Error, Result};
use crate::state::{Effects, RECORD_BYTES_MAX, Renumbered};
use crate::state::{POSITION_UNKNOWN, Snapshot, State};
use crate::store::locks::{self, Pin, PinWatch};
use crate::store::root::Root;
use crate::store::{
    Batch, CommitPolicy, Exclusion, History, Pager, Readable, Retirement, Space, blocks_for, now_micros,
    random,
};
use crate::sync::lock;

/// A few small commits cost a file 64 KiB. A run of them reaches 1 MiB, which is read in one request, in two steps.
const LOG_BLOCKS_MIN: u64 = 16;
const LOG_BLOCKS_MAX: u64 = 256;
const LOG_GROWTH: u64 = 4;

/// A file keeps this share of its size unused at its end, so that it isn't cut and grown by turns.
const SLACK_DIVISOR: u64 = 128;
/// And this much more: room for the pages of a full log while small commits are coming, or else one growth step.
const SLACK_BLOCKS_LOGGING: u64 = (LOGGED_FRESH_BYTES_MAX / BLOCK_BYTES) as u64;
const SLACK_BLOCKS: u64 = 64;

/// These bound what a reader or a recovery must replay.
const LOGGED_COMMITS_MAX: u64 = 4096;
const LOGGED_FRESH_BYTES_MAX: usize = 8 << 20;

/// Waiting space is worth a root write of its own from 4 MiB on.
const RECLAIM_BLOCKS_MIN: u64 = 1024;

/// How much waiting space is worth freeing before the next checkpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reclaim {
    All,
    IfWorthwhile,
}

pub(super) struct Store {
    pub pager: Arc<Pager>,
    pub space: Arc<Mutex<Space>>,
    pub committer: Arc<Committer>,
    /// The latest commit, which may not be durable yet.
    pub head: Snapshot,
    /// The newest root on the device.
    pub root: Root,
    /// The checkpoints that this process may still be reading.
    pub pins: Vec<PinWatch>,
    /// Blocks that the next checkpoint will free.
    pub freed: Vec<Extent>,
    pub freed_blocks: u64,
    pub fresh_bytes: usize,
    pub writer_id: u64,
    /// Whether the next change should have all the space that can be had.
    pub is_short_of_space: bool,
    pub checkpoints: u64,
    pub log_commits: u64,
    /// The root that `space` was right for when the lease was handed over.
    pub space_root: Option<Root>,
    /// When this handle last took the lease.
    pub held_since: Instant,
    pub bulk: BulkWrites,
    pub numbering: Arc<Numbering>,
}

impl Store {
    pub fn policy(&self) -> &'static dyn CommitPolicy {
        self.head.state().origin.policy
    }

    /// A batch for the next commit.
    pub fn batch(&self) -> Batch {
        Batch::new(self.pager.clone(), self.space.clone(), self.head.commit_number() + 1)
    }

    pub fn defer_free(&mut self, extents: Vec<Extent>) {
        self.freed_blocks += extents.iter().map(|extent| extent.blocks).sum::<u64>();
        self.freed.extend(extents);
    }

    /// At most what a checkpoint needs for `fresh_bytes` of pages, once `freed` is freed too.
    pub fn checkpoint_blocks(&self, fresh_bytes: usize, freed: &[Extent]) -> u64 {
        // Fresh pages are packed together with their neighbours, and each replaced node is written again.
        2 * blocks_for(fresh_bytes)
            + self.freed_blocks
            + freed.iter().map(|extent| extent.blocks).sum::<u64>()
    }

    /// Commits `state`. It is durable once the committer has waited for the new head.
    pub fn commit(&mut self, mut state: State, effects: Effects) -> Result<()> {
        debug_assert_eq!(state.commit, self.head.commit_number());
        let (logged, commit) = (state.commit - self.root.commit, state.commit + 1);
        Renumbered::note(&mut state, &effects.renumbered, commit);
        effects.renumbered.iter().for_each(|&name| self.numbering.renumbered_here(name, commit));
        let is_small = !effects.needs_checkpoint && effects.record.len() <= RECORD_BYTES_MAX;
        let fresh_bytes = self.fresh_bytes + effects.fresh_bytes;
        if is_small && logged < LOGGED_COMMITS_MAX && fresh_bytes <= LOGGED_FRESH_BYTES_MAX {
            let snapshot = Snapshot::new(State { commit, log_position: POSITION_UNKNOWN, ..state.clone() });
            let is_queued = if self.policy().is_recorded() {
                // A commit is acknowledged only when its checkpoint is sure of room.
                lock(&self.space).ensure_room(self.checkpoint_blocks(fresh_bytes, &effects.freed))?;
                self.committer.enqueue(&effects.record, &snapshot)
            } else {
                self.committer.publish(&snapshot, LogUse::Closed);
                true
            };
            if is_queued {
                debug_assert_eq!(lock(&self.space).mark(), 0, "a logged commit has allocated blocks");
                self.head = snapshot;
                self.fresh_bytes = fresh_bytes;
                self.log_commits += 1;
                self.defer_free(effects.freed);
                return Ok(());
            }
        }
        // The log grows while small commits keep coming, and goes when they stop.
        let old_blocks = self.root.log.map_or(0, |log| log.blocks);
        let log_blocks = match is_small {
            true => (LOG_GROWTH * old_blocks).clamp(LOG_BLOCKS_MIN, LOG_BLOCKS_MAX),
            false if logged > 0 && effects.adds => old_blocks,
            false => 0,
        };
        self.checkpoint(state, effects, log_blocks)
    }

    /// Commits `state` by storing all of it, with a new log of `log_blocks`.
    pub fn checkpoint(&mut self, mut state: State, effects: Effects, log_blocks: u64) -> Result<()> {
        debug_assert_eq!(state.commit, self.head.commit_number());
        // A frame that is still on its way would land in the old log's blocks after they were freed.
        self.committer.wait(state.commit)?;
        let (commit, is_durable) = (state.commit + 1, self.policy().is_recorded());
        if is_durable && self.root.writer_id != self.writer_id {
            History::begin_session(&mut state.extensions, commit, now_micros())?;
        }
        state.check_named()?;
        Renumbered::of(&state).keep(&mut state, commit);
        // Until the root is stored all goes to blocks that are free on the disk, so a crash or an error leaves no trace.
        let mut freed = effects.freed;
        freed.extend(&self.freed);
        let mut batch = self.batch();
        let catalog = state.catalog.persist(&self.pager, &mut batch, &mut freed)?;
        let mut tags = state.store_tags(catalog, &mut batch, &mut freed)?;
        tags.freed.extend(self.root.log);
        let log = if is_durable && log_blocks > 0 { self.new_log(log_blocks)? } else { None };
        let (readable, exclusion) = self.narrow_readable()?;
        let retirement = Retirement {
            commit,
            freed: &freed,
            system: &tags.freed,
            tagging: tags.tagging,
            // Whoever reads a state of the transaction has only an older checkpoint pinned.
            born: if effects.is_lent { 0 } else { commit },
            stores_births: readable.horizon() < self.root.commit
                || locks::oldest_pin(&self.pager, self.root.commit..commit)?.is_some(),
        };
        // The free list comes last, since it must know every other block that this checkpoint takes or frees.
        let staged = Space::stage(&self.space, retirement, is_durable.then_some(&mut batch))?;
        batch.finish()?;
        // Whatever is added, there must still be room to remove something.
        if effects.adds && is_durable {
            lock(&self.space).ensure_room(0)?;
        }
        let (pin, log_salt) = (Pin::take(&self.pager, commit)?.map(Arc::new), random()?);
        let (end, written) = {
            let space = lock(&self.space);
            (space.end(), space.written())
        };
        let (writer_id, free_list, extensions) = (self.writer_id, staged.pointer(), state.extensions.clone());
        let root = Root {
            commit,
            writer_id,
            readable,
            end,
            written,
            catalog,
            tags: tags.root,
            free_list,
            log,
            log_salt,
            extensions,
            ..self.root
        };
        debug_assert!(root.commit > self.root.commit && root.readable.includes(self.root.commit));
        self.committer.or_poison(self.policy().store_checkpoint(&self.pager, &root))?;
        // From here on a reader that pins an excluded checkpoint finds so in the root.
        drop(exclusion);

        // Only now may freed blocks be reused, or the file cut: no root on the disk leads to them.
        let mut space = lock(&self.space);
        space.commit(staged);
        space.release(&root.readable);
        // The commit stands whether or not the file can be cut down.
        let slack = if log.is_some() { SLACK_BLOCKS_LOGGING } else { SLACK_BLOCKS };
        let _ = space.shrink(end / SLACK_DIVISOR + slack + 2 * Space::mirror_gap(end));
        drop(space);
        self.pins.extend(pin.iter().map(|pin| pin.watch()));
        self.head =
            Snapshot::new(State { root: Arc::new(root.clone()), pin, commit, log_position: 0, ..state });
        self.committer.publish(&self.head, LogUse::Open);
        (self.root, self.freed, self.freed_blocks, self.fresh_bytes) = (root, Vec::new(), 0, 0);
        self.is_short_of_space = !effects.adds;
        self.checkpoints += 1;
        Ok(())
    }

    /// A checkpoint outside any transaction, which gives back all the blocks that are taken if it fails.
    pub fn checkpoint_or_undo(&mut self, state: State, effects: Effects, log_blocks: u64) -> Result<()> {
        self.checkpoint(state, effects, log_blocks).inspect_err(|_| {
            // A commit that poisoned the handle may be on the disk, so its blocks must stay as they are.
            if self.committer.check().is_ok() {
                lock(&self.space).roll_back(0);
            }
        })
    }

    /// Blocks that have been written before, so that a commit's flush carries no file-system metadata.
    fn new_log(&self, blocks: u64) -> Result<Option<Extent>> {
        let mut space = lock(&self.space);
        let written = space.written();
        let extent = match space.allocate(blocks, blocks) {
            Err(error) if error.is_out_of_space() => return Ok(None),
            extent => extent?,
        };
        drop(space);
        if extent.end() > written {
            self.pager.erase([extent])?;
        }
        Ok(Some(extent))
    }

    /// The checkpoints that this process still reads.
    pub fn own_pins(&mut self) -> Vec<u64> {
        self.pins.retain(PinWatch::is_held);
        self.pins.iter().map(|pin| pin.checkpoint).collect()
    }

    /// The checkpoints that the next root must leave readable.
    fn narrow_readable(&mut self) -> Result<(Readable, Exclusion)> {
        let own = self.own_pins();
        self.root.readable.narrowed(&self.pager, &own, self.root.commit)
    }

    /// Frees the space that no reader holds any more, without waiting for the next checkpoint.
    pub fn reclaim(&mut self, amount: Reclaim) -> Result<()> {
        let wants_all = amount == Reclaim::All || self.is_short_of_space || self.policy().reclaims_at_once();
        let least = if wants_all { 1 } else { RECLAIM_BLOCKS_MIN };
        if lock(&self.space).releasable_blocks(&Readable::new(Vec::new(), self.root.commit)) < least {
            return Ok(());
        }
        let (readable, _exclusion) = self.narrow_readable()?;
        if lock(&self.space).releasable_blocks(&readable) >= least {
            // The kernel reports a lost write to one flush only, so a commit's must not race this one.
            self.committer.wait(self.head.commit_number())?;
            self.root.readable = readable;
            // The root comes first, or after a crash a token could open a checkpoint whose blocks were reused.
            self.committer.or_poison(self.policy().store_readable(&self.pager, &self.root))?;
            lock(&self.space).release(&self.root.readable);
            self.is_short_of_space = false;
        }
        Ok(())
    }

    /// Folds the log into a checkpoint, so that the next reader has nothing to replay.
    pub fn close(&mut self) -> Result<()> {
        // Whoever poisoned the handle has been told, and closing is the way out.
        if !self.policy().is_recorded() || self.committer.check().is_err() {
            return Ok(());
        }
        self.committer.wait(self.head.commit_number())?;
        if self.root.log.is_some() && self.head.state().catalog.check_storable().is_ok() {
            match self.checkpoint(self.head.state().clone(), Effects::default(), 0) {
                // Every commit is safe in the log.
                Err(error)
                    if error.is_out_of_space() || matches!(error, Error::Format(_) | Error::Replaced(_)) =>
                {
                    return Ok(());
                }
                result => result?,
            }
        }
        lock(&self.space).shrink_beyond(self.root.end)
    }
}
