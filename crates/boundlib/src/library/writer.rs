//! Transactions. One thread at a time has the turn; it gives it up before its commit is flushed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::checkpoint::Store;
use super::committer::Committer;
use super::recover;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::state::{Edit, Effects, RECORD_BYTES_MAX};
use crate::state::{Origin, Snapshot, SnapshotCell};
use crate::store::locks::{self, Pin};
use crate::store::root::{Root, Roots, unknown_features};
use crate::store::{Pager, Space, random};
use crate::sync::{lock, thread_number};

/// A transaction that holds more fresh pages than this stores them early.
const FRESH_BYTES_MAX: usize = 32 << 20;

/// A small change gives up the turn within this time, and sleeping for it would take longer.
const TURN_SPIN: Duration = Duration::from_micros(50);

/// A transaction, or one nested in another.
struct Level {
    snapshot: Snapshot,
    effects: Effects,
    space_mark: usize,
    /// Its earlier states that someone may still be reading.
    lent: Vec<Snapshot>,
}

pub(super) struct Inner {
    /// `None` once closed.
    store: Option<Store>,
    levels: Vec<Level>,
    is_editing: bool,
}

pub(super) struct Writer {
    pager: Arc<Pager>,
    committer: Arc<Committer>,
    /// The thread that has the turn, or zero.
    owner: AtomicU64,
    /// How many threads wait for it.
    waiting: Mutex<usize>,
    released: Condvar,
    inner: Mutex<Inner>,
}

pub(super) fn closed(name: &str) -> Error {
    Error::Closed(format!("{name} is closed. Open it again."))
}

impl Level {
    fn absorb(&mut self, snapshot: Snapshot, effects: Effects) {
        self.lent.retain(Snapshot::is_shared);
        self.lent.push(std::mem::replace(&mut self.snapshot, snapshot));
        let all = &mut self.effects;
        all.freed.extend(effects.freed);
        all.record.extend(effects.record);
        all.fresh_bytes += effects.fresh_bytes;
        all.is_changed |= effects.is_changed;
        all.adds |= effects.adds;
        all.needs_checkpoint |= effects.needs_checkpoint || all.record.len() > RECORD_BYTES_MAX;
        if all.needs_checkpoint {
            all.record = Vec::new();
        }
    }

    /// Returns its states that are still being read, which reach the blocks of the levels around it too.
    fn undo(mut self, store: &mut Store) -> Vec<Snapshot> {
        self.lent.push(self.snapshot);
        self.lent.retain(Snapshot::is_shared);
        if self.lent.is_empty() {
            lock(&store.space).roll_back(self.space_mark);
        } else {
            let orphans = lock(&store.space).disown(self.space_mark);
            store.defer_free(orphans);
        }
        self.lent
    }
}

impl Writer {
    /// Takes the writer's lock and recovers. A temporary library starts from `blank`, with no lock.
    pub fn open(
        pager: &Arc<Pager>,
        origin: &Arc<Origin>,
        blank: Option<Root>,
        timeout: Duration,
    ) -> Result<(Writer, Arc<SnapshotCell>)> {
        let root = match blank {
            Some(root) => root,
            None => Writer::recover_root(pager, timeout)?,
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
            locked_horizon: root.horizon,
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
        let inner = Mutex::new(Inner { store: Some(store), levels: Vec::new(), is_editing: false });
        let (owner, waiting, released) = Default::default();
        Ok((Writer { pager: pager.clone(), committer, owner, waiting, released, inner }, published))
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

    fn has_turn(&self) -> bool {
        let owner = self.owner.load(Ordering::Acquire);
        owner != 0 && owner == thread_number()
    }

    fn take_turn(&self) -> Result<()> {
        let take =
            || self.owner.compare_exchange(0, thread_number(), Ordering::AcqRel, Ordering::Acquire).is_ok();
        let mut began = None;
        while !take() {
            if began.get_or_insert_with(Instant::now).elapsed() < TURN_SPIN {
                std::thread::yield_now();
                continue;
            }
            let mut waiting = lock(&self.waiting);
            if take() {
                break;
            }
            *waiting += 1;
            let (mut waiting, outcome) =
                self.released.wait_timeout(waiting, interrupt::POLL).unwrap_or_else(PoisonError::into_inner);
            *waiting -= 1;
            drop(waiting);
            if outcome.timed_out() {
                interrupt::check()?;
            }
        }
        Ok(())
    }

    fn give_turn(&self) {
        self.owner.store(0, Ordering::Release);
        if *lock(&self.waiting) > 0 {
            self.released.notify_one();
        }
    }

    /// Runs `work` on the store and the calling thread's transactions, and gives up the turn once there are none.
    fn with<T>(&self, work: impl FnOnce(&mut Store, &mut Vec<Level>) -> Result<T>) -> Result<T> {
        let mut inner = lock(&self.inner);
        let Inner { store, levels, is_editing } = &mut *inner;
        let result = match store {
            _ if *is_editing => Err(self.is_being_written()),
            Some(store) => {
                work(store, levels).inspect_err(|error| store.is_short_of_space |= error.is_out_of_space())
            }
            None => Err(closed(self.pager.name())),
        };
        if levels.is_empty() {
            drop(inner);
            self.give_turn();
        }
        result.map_err(|error| error.in_library(self.pager.name()))
    }

    /// The calling thread's own state, if it is in a transaction.
    #[inline]
    pub fn own_snapshot(&self) -> Option<Snapshot> {
        self.has_turn().then(|| lock(&self.inner).levels.last().map(|level| level.snapshot.clone())).flatten()
    }

    pub fn begin(&self) -> Result<()> {
        if !self.has_turn() {
            self.take_turn()?;
        }
        self.with(|store, levels| {
            self.committer.check()?;
            if levels.is_empty() {
                store.reclaim(false)?;
            }
            let state = levels.last().map_or(&store.head, |level| &level.snapshot).state().clone();
            let space_mark = lock(&store.space).mark();
            levels.push(Level {
                snapshot: Snapshot::new(state),
                effects: Effects::default(),
                space_mark,
                lent: Vec::new(),
            });
            Ok(())
        })
    }

    fn end<T>(&self, finish: impl FnOnce(&mut Store, Level, Option<&mut Level>) -> Result<T>) -> Result<T> {
        let none = || Error::Invalid(format!("this thread has no transaction open on {}", self.pager.name()));
        if !self.has_turn() {
            return Err(none());
        }
        self.with(|store, levels| {
            let level = levels.pop().ok_or_else(none)?;
            finish(store, level, levels.last_mut())
        })
    }

    pub fn rollback(&self) -> Result<()> {
        self.end(|store, level, outer| {
            let lent = level.undo(store);
            if let Some(outer) = outer {
                outer.lent.extend(lent);
            }
            Ok(())
        })
    }

    pub fn commit(&self) -> Result<()> {
        let commit = self.end(|store, mut level, outer| {
            if let Some(outer) = outer {
                outer.lent.append(&mut level.lent);
                outer.absorb(level.snapshot, level.effects);
                return Ok(0);
            }
            let effects = std::mem::take(&mut level.effects);
            let result = if effects.is_changed {
                store.commit(level.snapshot.state().clone(), effects)
            } else {
                Ok(())
            };
            match result {
                Ok(()) => drop(level),
                Err(_) if self.committer.check().is_ok() => drop(level.undo(store)),
                Err(_) => {}
            }
            result?;
            if store.is_temporary() {
                store.reclaim(true)?;
            }
            Ok(store.head.commit_number())
        })?;
        self.committer.wait(commit)
    }

    /// Makes one change, as a transaction of its own or a part of the thread's. No lock is held while
    /// `change` runs, since it may pull from the caller's stream, which may read this library.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        /// Undoes the change unless it is committed, even if the caller's stream panics.
        struct Undo<'a>(&'a Writer);
        impl Drop for Undo<'_> {
            fn drop(&mut self) {
                lock(&self.0.inner).is_editing = false;
                let _ = self.0.rollback();
            }
        }
        self.begin()?;
        let undo = Undo(self);
        let (mut edit, fresh_bytes) = self.with(|store, levels| {
            let state = levels.last().map_or(&store.head, |level| &level.snapshot).state().clone();
            Ok((
                Edit::new(state, Some(store.batch())),
                levels.iter().map(|level| level.effects.fresh_bytes).sum::<usize>(),
            ))
        })?;
        lock(&self.inner).is_editing = true;
        let result = change(&mut edit).and_then(|value| {
            if fresh_bytes > FRESH_BYTES_MAX {
                let mut batch = edit.batch(0)?;
                edit.state.catalog.persist(&self.pager, &mut batch, &mut edit.effects.freed)?;
                batch.finish()?;
            }
            Ok(value)
        });
        lock(&self.inner).is_editing = false;
        let value = self.with(|_, levels| {
            let value = result?;
            let (state, effects) = edit.finish();
            if let Some(level) = levels.last_mut() {
                level.absorb(Snapshot::new(state), effects);
            }
            if fresh_bytes > FRESH_BYTES_MAX {
                levels.iter_mut().for_each(|level| level.effects.fresh_bytes = 0);
            }
            Ok(value)
        })?;
        std::mem::forget(undo);
        self.commit().map(|()| value)
    }

    /// Runs `work` on the store with the turn, outside any transaction.
    pub fn alone<T>(&self, what: &str, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        if self.has_turn() {
            return Err(Error::Invalid(format!("{what} can't be part of a transaction. Commit first.")));
        }
        self.take_turn()?;
        self.with(|store, _| self.committer.check().and_then(|()| work(store)))
    }

    /// Looks at the store without the turn.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut Store) -> T) -> Option<T> {
        lock(&self.inner).store.as_mut().map(look)
    }

    /// Rolls back what is open, and lets another process write. It waits for other threads' transactions
    /// unless this is the last reference, when none of them can go on.
    pub fn close(&self, is_last: bool) -> Result<()> {
        if !is_last && !self.has_turn() {
            self.take_turn()?;
        }
        let mut inner = lock(&self.inner);
        if inner.is_editing {
            return Err(self.is_being_written());
        }
        // The store goes before the turn does, so that no other thread starts writing as the lock is given up.
        let (store, levels) = (inner.store.take(), std::mem::take(&mut inner.levels));
        drop(inner);
        let result = store.map_or(Ok(()), |mut store| {
            levels.into_iter().rev().for_each(|level| drop(level.undo(&mut store)));
            let result = store.close();
            locks::unlock_writer(&self.pager, store.locked_horizon);
            result
        });
        self.give_turn();
        result.map_err(|error| error.in_library(self.pager.name()))
    }

    fn is_being_written(&self) -> Error {
        Error::Invalid(format!(
            "{} can't be changed by the source of a write to it. Make the change before or after.",
            self.pager.name()
        ))
    }
}
