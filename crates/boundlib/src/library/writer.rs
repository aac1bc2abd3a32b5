//! A handle's right to write: it lets one transaction at a time at the store.
//!
//! 1. Commits are made only with the turn, among threads, and the lease, among handles.
//! 2. A transaction gives up the turn before its commit is flushed, so that the next can share the flush.
//! 3. Whatever a call tells of the rows, an error included, it tells only once those rows are durable.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::checkpoint::{Reclaim, Store};
use super::committer::Committer;
use super::draft::Draft;
use super::levels::{Levels, Scope};
use super::numbering::Numbering;
use super::tenure::Tenure;
use super::turn::Turn;
use super::unused;
use crate::error::{Error, Result};
use crate::state::{Edit, Effects, Snapshot, SnapshotCell, State};
use crate::store::root::Root;
use crate::store::{Lease, Pager, Space, random};
use crate::sync::{lock, thread_number};

/// The members that a change may touch, and so the bulk writes that it waits for.
#[derive(Clone, Copy)]
pub(super) enum Members<'a> {
    Any,
    These(&'a [&'a str]),
}

/// Whether a change is worth making as a bulk write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Length {
    Short,
    Long,
}

/// What is known of a change before it is made.
#[derive(Clone, Copy)]
pub(super) struct Intent<'a> {
    pub members: Members<'a>,
    pub length: Length,
    pub reveals: Reveals,
}

impl<'a> Intent<'a> {
    /// A short change to these members.
    pub fn on(members: &'a [&'a str]) -> Intent<'a> {
        Intent { members: Members::These(members), length: Length::Short, reveals: Reveals::Rows }
    }
}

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
    pub pager: Arc<Pager>,
    pub committer: Arc<Committer>,
    pub turn: Turn,
    /// `None` where no other handle can reach the library.
    pub lease: Option<Lease>,
    pub tenure: Tenure,
    /// The threads that are in `upkeep`, and how many.
    upkeepers: Mutex<Vec<u64>>,
    upkeep_count: AtomicUsize,
    /// `None` once closed.
    store: Mutex<Option<Store>>,
    /// The latest transaction that a caller began.
    transaction: Mutex<Weak<Levels>>,
    /// The members that `Mode::Overwrite` is to remove with the first commit.
    doomed: Mutex<Vec<String>>,
    has_doomed: AtomicBool,
}

/// See [`Writer::upkeep`].
pub(super) struct Upkeep<'a>(&'a Writer);

impl Drop for Upkeep<'_> {
    fn drop(&mut self) {
        lock(&self.0.upkeepers).retain(|&thread| thread != thread_number());
        self.0.upkeep_count.fetch_sub(1, Ordering::AcqRel);
    }
}

pub(super) fn closed(name: &str) -> Error {
    Error::Closed(format!("{name} is closed. Open it again."))
}

impl Writer {
    /// A writer at `checkpoint`, which goes on to the newest commit, and takes the lease if it is free.
    pub fn open(
        checkpoint: State,
        numbering: Arc<Numbering>,
        timeout: Option<Duration>,
    ) -> Result<(Arc<Writer>, Arc<SnapshotCell>)> {
        let (pager, root) = (checkpoint.pager.clone(), Root::clone(&checkpoint.root));
        let lease = checkpoint.origin.policy.lease(&pager);
        // The free list is for whoever has the lease to load.
        let space =
            if lease.is_some() { Space::empty(pager.clone()) } else { unused::space(pager.clone(), &root)? };
        let pins = checkpoint.pin.iter().map(|pin| pin.watch()).collect();
        let head = Snapshot::new(checkpoint);
        let published = Arc::new(SnapshotCell::new(head.clone()));
        let committer = Arc::new(Committer::new(pager.clone(), published.clone(), head.commit_number()));
        let store = Store {
            pager: pager.clone(),
            space: Arc::new(Mutex::new(space)),
            committer: committer.clone(),
            head,
            root,
            pins,
            freed: Vec::new(),
            freed_blocks: 0,
            fresh_bytes: 0,
            writer_id: random()?,
            is_short_of_space: true,
            checkpoints: 0,
            log_commits: 0,
            space_root: None,
            held_since: Instant::now(),
            bulk: Default::default(),
            numbering,
        };
        let writer = Arc::new(Writer {
            turn: Turn::new(pager.name(), timeout),
            pager,
            committer,
            lease,
            tenure: Tenure::default(),
            upkeepers: Mutex::default(),
            upkeep_count: AtomicUsize::new(0),
            store: Mutex::new(Some(store)),
            transaction: Mutex::default(),
            doomed: Mutex::default(),
            has_doomed: AtomicBool::new(false),
        });
        writer.start_keeper()?;
        writer.turn.take()?;
        let caught_up = writer.try_lease().and_then(|_| writer.follow());
        writer.turn.give();
        caught_up.inspect_err(|_| writer.stop_keeper())?;
        Ok((writer, published))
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

    /// Runs `work` on the store. To commit, the caller needs the turn and the lease.
    pub fn with<T>(&self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        self.inspect(work).unwrap_or_else(|| Err(closed(self.name()))).map_err(|error| self.failed(error))
    }

    /// Looks at the store without the turn.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut Store) -> T) -> Option<T> {
        lock(&self.store).as_mut().map(look)
    }

    /// Takes the turn and the lease for a transaction on the latest commit, once no bulk write has claimed
    /// `members`. `commit` or `roll_back` must follow.
    pub fn begin(&self, members: Members) -> Result<Draft> {
        let (members, mut began) = (if self.has_doomed() { Members::Any } else { members }, None);
        loop {
            self.turn.take()?;
            let begun = self.hold_lease().and_then(|()| {
                self.with(|store| {
                    self.committer.check()?;
                    if let Some(lease) = self.lease.as_ref().filter(|_| store.bulk.needs_survey()) {
                        store.find_bulk_writes(lease)?;
                    }
                    if self.is_claimed(store, members)? { Ok(None) } else { self.draft(store).map(Some) }
                })
            });
            if let Ok(Some(draft)) = begun {
                return Ok(draft);
            }
            // That write needs both in order to end.
            self.turn.give();
            begun?;
            self.wait_for_bulk_write(members, *began.get_or_insert_with(Instant::now))?;
        }
    }

    pub fn begin_as(self: &Arc<Self>, intent: Intent) -> Result<Draft> {
        match intent.members {
            Members::These(members) if intent.length == Length::Long => self.begin_bulk(members),
            members => self.begin(members),
        }
    }

    /// The caller has the turn and the lease.
    pub fn draft(&self, store: &mut Store) -> Result<Draft> {
        debug_assert!(self.tenure.is_held() && lock(&store.space).mark() == 0);
        store.reclaim(Reclaim::IfWorthwhile)?;
        let mut draft = Draft::new(store.head.state().clone(), store.space.clone());
        draft.is_beside_bulk = self.lease.is_some() && store.bulk.has_any();
        if self.has_doomed() {
            draft.edit(|edit| lock(&self.doomed).iter().try_for_each(|name| edit.replace(name, None)))?;
        }
        Ok(draft)
    }

    /// Gives up the turn, and returns once the draft, and all that it was built on, is durable.
    pub fn commit(&self, mut draft: Draft) -> Result<()> {
        if let Some(bulk) = draft.bulk.take() {
            return bulk.commit(draft);
        }
        debug_assert!(self.tenure.is_held());
        self.turn.work();
        let commit = self.with(|store| {
            let mut effects = std::mem::take(&mut draft.effects);
            effects.is_lent |= draft.is_lent();
            if self.is_in_upkeep() && lock(&self.upkeepers).contains(&thread_number()) && !self.has_doomed() {
                effects.renumbered.clear();
            }
            if effects.is_changed
                && let Err(error) = store.commit(draft.snapshot.state().clone(), effects)
            {
                self.undo(store, draft);
                return Err(error);
            }
            // It pins the checkpoint before.
            drop(draft);
            self.has_doomed.store(false, Ordering::Release);
            if store.policy().reclaims_at_once() {
                store.reclaim(Reclaim::All)?;
            }
            Ok(store.head.commit_number())
        });
        self.turn.give();
        // The keeper counts idleness from here.
        self.committer.wait(commit?).inspect(|()| self.tenure.stir())
    }

    pub fn roll_back(&self, draft: Draft) {
        if draft.bulk.is_some() {
            return;
        }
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
        if !orphans.is_empty() {
            // If even that fails, their reader may meet a bad checksum, and never wrong data.
            let _ = store.checkpoint_or_undo(store.head.state().clone(), Effects::freeing(orphans), 0);
        }
    }

    /// Makes one change as a transaction of its own.
    pub fn edit_as<T>(
        self: &Arc<Self>,
        intent: Intent,
        change: impl FnOnce(&mut Edit) -> Result<T>,
    ) -> Result<T> {
        self.edit_in(self.begin_as(intent)?, change)
    }

    /// The same for a change to any member.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        self.edit_in(self.begin(Members::Any)?, change)
    }

    fn edit_in<T>(&self, draft: Draft, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        /// Gives up the turn even if the caller's stream panics.
        struct Begun<'a>(&'a Writer, Option<Draft>);
        impl Drop for Begun<'_> {
            fn drop(&mut self) {
                self.1.take().into_iter().for_each(|draft| self.0.roll_back(draft));
            }
        }
        let mut begun = Begun(self, None);
        let draft = begun.1.insert(draft);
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

    /// Keeps the lease, and lets no bulk write go on, until the guard is dropped. The calling thread's commits
    /// meanwhile must leave each row where it is.
    pub fn upkeep(&self, what: &str) -> Result<Upkeep<'_>> {
        self.alone(what, |_| {
            lock(&self.upkeepers).push(thread_number());
            self.upkeep_count.fetch_add(1, Ordering::AcqRel);
            Ok(Upkeep(self))
        })
    }

    #[inline]
    pub fn is_in_upkeep(&self) -> bool {
        self.upkeep_count.load(Ordering::Acquire) > 0
    }

    /// Runs `work` on the store with the turn and the lease, outside any transaction and beside no bulk write.
    pub fn alone<T>(&self, what: &str, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        if self.turn.is_mine() {
            return Err(Error::Invalid(format!("{what} can't be part of a transaction. Commit first.")));
        }
        self.remove_doomed()?;
        drop(self.begin(Members::Any)?);
        let result = self.with(|store| {
            self.lease.iter().try_for_each(|lease| store.find_bulk_writes(lease))?;
            work(store)
        });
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
        self.take_turn_after_own_bulk_writes()?;
        // Every commit is durable already, so it is no error if the log is left for another writer to fold.
        let has_lease =
            self.tenure.is_held() || (self.committer.check().is_ok() && self.try_lease().unwrap_or(false));
        // The store goes before the turn does, so that no other thread starts writing as the lease is given up.
        let store = lock(&self.store).take();
        let result = store.filter(|_| has_lease).map_or(Ok(()), |mut store| {
            let result = store.close();
            self.give_up_lease(&mut store);
            result
        });
        self.turn.give();
        self.stop_keeper();
        Ok(emptied.and(result).map_err(|error| error.in_library(self.name())))
    }
}
