//! What one process has of an open library, from its opening or a fork to its close.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arc_swap::{ArcSwap, ArcSwapOption};
use boundlib_io::{Naming, fork_generation};

use super::levels::Scope;
use super::numbering::Numbering;
use super::observer::Observed;
use super::writer::{Closing, Writer, closed};
use super::{Library, Stats, recover};
use crate::error::{Error, Result};
use crate::options::Refresh;
use crate::state::{Origin, Snapshot, SnapshotCell};
use crate::store::Pager;
use crate::sync::lock;

pub(super) struct Handle {
    pub generation: u64,
    /// The newest durable commit that this handle knows.
    pub published: Arc<SnapshotCell>,
    pub writer: Option<Arc<Writer>>,
    pub refreshes: Refresh,
    pub refreshing: Mutex<()>,
    pub numbering: Arc<Numbering>,
}

/// What a library's clones share.
pub(super) struct Shared {
    pub name: String,
    pub origin: Arc<Origin>,
    /// `None` once closed.
    pub handle: ArcSwapOption<Handle>,
    pub final_stats: ArcSwap<Stats>,
    pub observed: Option<Observed>,
    /// Whether the job that uses it is known to have stopped early.
    pub is_unfinished: AtomicBool,
}

impl Handle {
    pub fn reading(snapshot: Snapshot, refreshes: Refresh) -> Handle {
        let published = Arc::new(SnapshotCell::new(snapshot));
        Handle {
            generation: fork_generation(),
            published,
            writer: None,
            refreshes,
            refreshing: Mutex::new(()),
            numbering: Arc::default(),
        }
    }

    /// The commit that reads outside transactions see.
    #[inline]
    pub fn current(&self) -> Result<Option<Snapshot>> {
        if self.refreshes == Refresh::Auto {
            self.refresh()?;
        }
        // Asked first: once it is false, the commit that removed them is published.
        let is_emptied = self.writer.as_ref().is_some_and(|writer| writer.has_doomed());
        Ok(self.published.get().map(|snapshot| if is_emptied { snapshot.emptied() } else { snapshot }))
    }

    /// Moves to the newest durable commit, and says whether there was a newer one.
    pub fn refresh(&self) -> Result<bool> {
        let _one_at_a_time = self.writer.is_none().then(|| lock(&self.refreshing));
        let is_followable = |current: &Snapshot| {
            current.state().origin.policy.is_recorded() && current.state().view.is_none()
        };
        let Some(current) = self.published.get().filter(is_followable) else { return Ok(false) };
        let state = current.state();
        let newer = match &self.writer {
            Some(writer) => return state.check_named().and_then(|()| writer.follow()),
            None if state.naming() == Naming::Replaced => recover::successor(state)
                .inspect(|newer| self.numbering.follow_to_other_file(newer))
                .map(Some),
            None => state
                .check_named()
                .and_then(|()| recover::newest(&state.pager, &state.origin, Some(state)))
                .inspect(|newer| newer.iter().for_each(|newer| self.numbering.follow(state.commit, newer))),
        };
        let newer = newer.map_err(|error| error.in_library(state.pager.name()))?;
        Ok(newer.map(|newer| self.published.set(Some(Snapshot::new(newer)))).is_some())
    }
}

impl Shared {
    /// Closes the handle, and rolls back `own` transaction if it is open.
    pub fn close(&self, closing: Closing, own: Option<&Scope>) -> Result<()> {
        let Some(handle) = self.handle.load_full() else { return Ok(()) };
        if handle.generation != fork_generation() {
            self.handle.store(None);
            // The parent's locks, threads and mutexes are not this process's to touch.
            std::mem::forget(handle);
            return Ok(());
        }
        let stats = handle.stats();
        let closing = if self.is_unfinished.load(Ordering::Acquire) { Closing::Unfinished } else { closing };
        let result = handle.writer.as_ref().map_or(Ok(Ok(())), |writer| writer.close(closing, own))?;
        if let Some((stats, last)) = stats.zip(handle.published.get()) {
            self.final_stats.store(Arc::new(Stats::of(last.pager(), (stats.checkpoints, stats.log_commits))));
        }
        self.handle.store(None);
        handle.published.set(None);
        if let Some(observed) = &self.observed {
            observed.finish(Some(&self.final_stats.load()), result.as_ref().err());
        }
        result
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(observed) = self.observed.as_ref().filter(|_| std::thread::panicking()) {
            observed.note_failure("the program panicked");
        }
        // Every acknowledged commit is durable already.
        let _ = self.close(Closing::Unfinished, None);
    }
}

impl Library {
    pub(super) fn new(pager: &Pager, origin: Arc<Origin>, handle: Handle) -> Library {
        // Row numbers may come from a handle that was open before this one.
        if let Some(opened) = handle.published.get().filter(|opened| opened.state().view.is_none()) {
            handle.numbering.follow(0, opened.state());
        }
        let (handle, final_stats) =
            (ArcSwapOption::from_pointee(handle), ArcSwap::from_pointee(Stats::of(pager, (0, 0))));
        let observed = Observed::start(pager.name(), origin.path.as_deref());
        let (name, is_unfinished) = (pager.name().to_owned(), AtomicBool::new(false));
        let shared = Arc::new(Shared { name, origin, handle, final_stats, observed, is_unfinished });
        Library { shared, binding: None }
    }

    pub(super) fn handle(&self) -> Result<Arc<Handle>> {
        self.handle_for(Refresh::Manual).map(|(handle, _)| handle)
    }

    /// This process's handle, and whether it had to move to the newest commit: a forked child whose `call` is about to
    /// refresh can do without its parent's snapshot.
    pub(super) fn handle_for(&self, call: Refresh) -> Result<(Arc<Handle>, bool)> {
        let handle = self.shared.handle.load_full().ok_or_else(|| closed(self.name()))?;
        if handle.generation == fork_generation() {
            return Ok((handle, false));
        }
        let parents = handle.published.get().ok_or_else(|| closed(self.name()))?;
        let (snapshot, has_moved) = match parents.here() {
            Err(Error::SnapshotExpired(_)) if call == Refresh::Auto || handle.refreshes == Refresh::Auto => {
                (Snapshot::new(recover::inherit_newest(parents.state())?), true)
            }
            snapshot => (snapshot?, false),
        };
        let own = Arc::new(Handle::reading(snapshot, handle.refreshes));
        self.shared.handle.store(Some(own.clone()));
        std::mem::forget(handle);
        Ok((own, has_moved))
    }

    pub(super) fn writer_of<'a>(&self, handle: &'a Handle) -> Result<&'a Arc<Writer>> {
        handle.writer.as_ref().ok_or_else(|| {
            Error::ReadOnly(format!(
                "{} is read-only here: it was opened for reading, or came from another process. Open it with \
                 mode \"a\" to change it.",
                self.name()
            ))
        })
    }
}
