//! A handle's right to write: it lets one transaction at a time at the store.
//!
//! 1. The store changes only under the turn.
//! 2. A transaction gives up the turn before its commit is flushed, so that the next can share the flush.
//! 3. Whatever a call tells of the rows, an error included, it tells only once those rows are durable.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::checkpoint::Store;
use super::committer::Committer;
use super::draft::Draft;
use super::levels::{Levels, Scope};
use super::recover;
use super::turn::{REST_MAX, Turn};
use crate::error::{Error, Result};
use crate::state::{Edit, Effects, Origin, Snapshot, SnapshotCell};
use crate::store::locks::{self, Pin};
use crate::store::root::{Root, Roots, unknown_features};
use crate::store::{Pager, Space, random};
use crate::sync::lock;

/// What a caller can learn from a read or a change that succeeds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reveals {
    Rows,
    /// At most names and schemas. Only checkpoints change those, and the next transaction waits for a checkpoint.
    Nothing,
}

/// Why a handle is being closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Closing {
    /// Its job is done, and says so.
    Done,
    /// Its job has failed, or has just let go of it.
    Unfinished,
}

pub(super) struct Writer {
    pager: Arc<Pager>,
    pub committer: Arc<Committer>,
    pub turn: Turn,
    /// `None` once closed.
    store: Mutex<Option<Store>>,
    /// The latest transaction that a caller began.
    transaction: Mutex<Weak<Levels>>,
    /// The members that `Mode::Overwrite` is to remove with the first commit.
    doomed: Mutex<Vec<String>>,
    has_doomed: AtomicBool,
}

pub(super) fn closed(name: &str) -> Error {
    Error::Closed(format!("{name} is closed. Open it again."))
}

impl Writer {
    /// Takes the writer's lock and recovers. A temporary library starts from `blank`, with no lock.
    pub fn open(
        pager: &Arc<Pager>,
        origin: &Arc<Origin>,
        blank: Option<Root>,
        timeout: Option<Duration>,
    ) -> Result<(Arc<Writer>, Arc<SnapshotCell>)> {
        let root = match blank {
            Some(root) => root,
            None => Writer::recover_root(pager, timeout.unwrap_or(REST_MAX))?,
        };
        let mut state = recover::at_checkpoint(pager, origin, root.clone(), Pin::take(pager, root.commit)?);
        let replayed = recover::replay_log(&mut state, u64::MAX)?;
        locks::hold_unflushed(pager, state.commit)?;
        let space = Arc::new(Mutex::new(Space::load(pager.clone(), &root)?));
        let (pins, head) = (state.pin.iter().map(|pin| pin.watch()).collect(), Snapshot::new(state));
        let published = Arc::new(SnapshotCell::new(head.clone()));
        let committer = Arc::new(Committer::new(pager.clone(), published.clone(), head.commit_number()));
        let mut store = Store {
            pager: pager.clone(),
            space,
            committer: committer.clone(),
            head,
            root,
            pins,
            freed: Vec::new(),
            freed_blocks: 0,
            fresh_bytes: replayed.fresh_bytes,
            writer_id: random()?,
            is_short_of_space: true,
            checkpoints: 0,
            log_commits: 0,
        };
        store.defer_free(replayed.freed);
        let (turn, store) = (Turn::new(pager.name(), timeout), Mutex::new(Some(store)));
        let (transaction, doomed, has_doomed) = Default::default();
        let writer = Writer { pager: pager.clone(), committer, turn, store, transaction, doomed, has_doomed };
        Ok((Arc::new(writer), published))
    }

    fn recover_root(pager: &Pager, timeout: Duration) -> Result<Root> {
        // A file that is no library is refused without waiting for its lock.
        Roots::read(pager)?;
        locks::lock_writer(pager, timeout)?;
        let Roots { newest, lagging_block, .. } = Roots::read(pager)?;
        if newest.write_features != 0 {
            return Err(unknown_features(pager.name(), "write to", newest.write_features));
        }
        recover::check_size(pager, &newest)?;
        // What a dead writer left in a cache must be durable before anything is built on it.
        pager.flush()?;
        if let Some(block) = lagging_block {
            newest.store(pager, block)?;
        }
        Ok(newest)
    }

    pub fn name(&self) -> &str {
        self.pager.name()
    }

    /// Has the first commit, or a clean close, remove these members.
    pub fn doom(&self, members: Vec<String>) {
        self.has_doomed.store(!members.is_empty(), Ordering::Release);
        *lock(&self.doomed) = members;
    }

    #[inline]
    pub fn has_doomed(&self) -> bool {
        self.has_doomed.load(Ordering::Acquire)
    }

    pub fn note_transaction(&self, levels: &Arc<Levels>) {
        *lock(&self.transaction) = Arc::downgrade(levels);
    }

    /// Notes what an error says of the space, and names the library in it.
    pub fn failed(&self, error: Error) -> Error {
        if error.is_out_of_space() {
            self.inspect(|store| store.is_short_of_space = true);
        }
        error.in_library(self.name())
    }

    /// Runs `work` on the store. The caller has the turn.
    fn with<T>(&self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        self.inspect(work).unwrap_or_else(|| Err(closed(self.name()))).map_err(|error| self.failed(error))
    }

    /// Looks at the store without the turn.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut Store) -> T) -> Option<T> {
        lock(&self.store).as_mut().map(look)
    }

    /// Takes the turn for a transaction on the latest commit. `commit` or `roll_back` must follow.
    pub fn begin(&self) -> Result<Draft> {
        self.turn.take()?;
        let begun = self.with(|store| {
            self.committer.check()?;
            store.reclaim(false)?;
            let mut draft = Draft::new(store.head.state().clone(), store.space.clone());
            if self.has_doomed() {
                draft.edit(|edit| lock(&self.doomed).iter().try_for_each(|name| edit.replace(name, None)))?;
            }
            Ok(draft)
        });
        begun.inspect_err(|_| self.turn.give())
    }

    /// Gives up the turn, and returns once the draft, and all that it was built on, is durable.
    pub fn commit(&self, mut draft: Draft) -> Result<()> {
        self.turn.work();
        let commit = self.with(|store| {
            let effects = Effects { is_lent: draft.is_lent(), ..std::mem::take(&mut draft.effects) };
            if effects.is_changed
                && let Err(error) = store.commit(draft.snapshot.state().clone(), effects)
            {
                self.undo(store, draft);
                return Err(error);
            }
            // It pins the checkpoint before.
            drop(draft);
            self.has_doomed.store(false, Ordering::Release);
            if store.is_temporary() {
                store.reclaim(true)?;
            }
            Ok(store.head.commit_number())
        });
        self.turn.give();
        self.committer.wait(commit?)
    }

    pub fn roll_back(&self, draft: Draft) {
        self.turn.work();
        self.inspect(|store| self.undo(store, draft));
        self.turn.give();
    }

    fn undo(&self, store: &mut Store, draft: Draft) {
        // The commit that failed may be on the disk, so its blocks must stay as they are.
        if self.committer.check().is_err() {
            return;
        }
        let orphans = draft.undo();
        // On the disk they are free, so only a checkpoint can keep other writers off them.
        if !orphans.is_empty()
            && store.checkpoint(store.head.state().clone(), Effects::freeing(orphans), 0).is_err()
        {
            let orphans = lock(&store.space).disown(0);
            store.defer_free(orphans);
        }
    }

    /// Makes one change as a transaction of its own.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        /// Gives up the turn even if the caller's stream panics.
        struct Begun<'a>(&'a Writer, Option<Draft>);
        impl Drop for Begun<'_> {
            fn drop(&mut self) {
                self.1.take().into_iter().for_each(|draft| self.0.roll_back(draft));
            }
        }
        let mut begun = Begun(self, None);
        let draft = begun.1.insert(self.begin()?);
        let base = draft.snapshot.commit_number();
        match draft.edit(change) {
            Ok(value) => begun.1.take().map_or(Ok(()), |draft| self.commit(draft)).map(|()| value),
            Err(error) => {
                let error = self.failed(error);
                drop(begun);
                self.committer.wait(base).and(Err(error))
            }
        }
    }

    /// Runs `work` on the store with the turn, outside any transaction.
    pub fn alone<T>(&self, what: &str, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        if self.turn.is_mine() {
            return Err(Error::Invalid(format!("{what} can't be part of a transaction. Commit first.")));
        }
        self.remove_doomed()?;
        self.turn.take()?;
        let result = self.with(|store| self.committer.check().and_then(|()| work(store)));
        self.turn.give();
        result
    }

    fn remove_doomed(&self) -> Result<()> {
        if self.has_doomed() { self.edit(|_| Ok(())) } else { Ok(()) }
    }

    /// Rolls back `own` transaction, or one that this thread began, and waits for any other. The outer
    /// error means that the handle is still open.
    pub fn close(&self, closing: Closing, own: Option<&Scope>) -> Result<Result<()>> {
        let begun_here = lock(&self.transaction).upgrade().filter(|_| self.turn.is_mine());
        let mut was_open = false;
        for levels in own.map(Scope::levels).into_iter().chain(begun_here.as_deref()) {
            was_open |= levels.abandon()?;
        }
        let is_done = closing == Closing::Done && !was_open && self.committer.check().is_ok();
        let emptied = if is_done { self.remove_doomed() } else { Ok(()) };
        self.turn.take()?;
        // The store goes before the turn does, so that no other thread starts writing as the lock is given up.
        let store = lock(&self.store).take();
        let result = store.map_or(Ok(()), |mut store| {
            let result = store.close();
            locks::unlock_writer(&self.pager);
            result
        });
        self.turn.give();
        Ok(emptied.and(result).map_err(|error| error.in_library(self.name())))
    }
}
