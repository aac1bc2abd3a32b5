//! An open transaction and its savepoints, as the threads that use it share them.
//!
//! 1. The transaction has the writer's turn from its beginning until its last level is gone.
//! 2. Only the innermost level changes, and one change at a time. Whoever wants an outer one waits.
//! 3. A level that has ended shows no snapshot and takes no change. One that ends during another thread's
//!    change is undone when that change returns, since it may be writing to the level's blocks.
//! 4. Nothing is shown of a commit that isn't durable. The transaction begins on the latest commit all the
//!    same, so that one which only writes shares its flush with others.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use boundlib_io::fork_generation;

use super::draft::Draft;
use super::writer::{Reveals, Writer};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::state::{Edit, Snapshot, SnapshotCell};
use crate::store::locks;
use crate::sync::{lock, thread_number};

struct Level {
    draft: Draft,
    /// The draft's snapshot, for readers that take no lock. Empty once the level has ended.
    view: Arc<SnapshotCell>,
    /// The thread that began it.
    thread: u64,
}

#[derive(Default)]
struct Open {
    /// From the outermost in.
    levels: Vec<Level>,
    /// The thread whose change is running.
    editor: Option<u64>,
    sleepers: usize,
}

pub(super) struct Levels {
    writer: Arc<Writer>,
    /// The commit that the transaction began on.
    base: u64,
    generation: u64,
    open: Mutex<Open>,
    changed: Condvar,
}

/// Names one level.
pub(super) struct Scope {
    levels: Arc<Levels>,
    depth: usize,
    view: Arc<SnapshotCell>,
    outer: Option<Arc<Scope>>,
}

impl Levels {
    fn push(self: &Arc<Self>, open: &mut Open, draft: Draft, outer: Option<Arc<Scope>>) -> Arc<Scope> {
        let (view, depth) = (Arc::new(SnapshotCell::new(draft.snapshot.clone())), open.levels.len());
        open.levels.push(Level { draft, view: view.clone(), thread: thread_number() });
        self.writer.turn.rest();
        Arc::new(Scope { levels: self.clone(), depth, view, outer })
    }

    /// Undoes the levels that have ended, and lets whoever waits go on.
    fn settle(&self, mut open: MutexGuard<'_, Open>) {
        if open.sleepers > 0 {
            self.changed.notify_all();
        }
        while open.editor.is_none()
            && let Some(level) = open.levels.pop_if(|level| level.view.get().is_none())
        {
            match open.levels.last_mut() {
                Some(outer) => outer.draft.forget(level.draft),
                None => {
                    drop(open);
                    return self.writer.roll_back(level.draft);
                }
            }
        }
    }

    fn end_from(&self, depth: usize, open: MutexGuard<'_, Open>) {
        open.levels.iter().skip(depth).for_each(|level| level.view.set(None));
        if depth == 0 && open.editor.is_some_and(|editor| editor != thread_number()) {
            self.writer.turn.disown();
        }
        self.settle(open);
    }

    /// Rolls all of it back, because the library is being closed. Says whether there was anything open.
    pub fn abandon(&self) -> Result<bool> {
        let open = lock(&self.open);
        if open.editor == Some(thread_number()) {
            return Err(self.writer.turn.is_being_written());
        }
        let was_open = !open.levels.is_empty();
        self.end_from(0, open);
        Ok(was_open)
    }
}

impl Scope {
    /// The outermost level of a new transaction, for which `draft` has the turn.
    pub fn outermost(writer: Arc<Writer>, draft: Draft) -> Arc<Scope> {
        let (base, generation) = (draft.snapshot.commit_number(), fork_generation());
        let levels =
            Arc::new(Levels { writer, base, generation, open: Mutex::default(), changed: Condvar::new() });
        levels.writer.note_transaction(&levels);
        levels.push(&mut lock(&levels.open), draft, None)
    }

    pub fn levels(&self) -> &Levels {
        &self.levels
    }

    /// Whether this is `other`, or a savepoint somewhere in it.
    pub fn is_within(&self, other: &Scope) -> bool {
        std::iter::successors(Some(self), |scope| scope.outer.as_deref())
            .any(|scope| std::ptr::eq(scope, other))
    }

    fn is_inherited(&self) -> bool {
        self.levels.generation != fork_generation()
    }

    /// The state of this level or, once it has ended, of the nearest around it. `None` when all have ended.
    pub fn snapshot(&self, reveals: Reveals) -> Result<Option<Snapshot>> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer.as_deref());
        let Some(snapshot) = scopes.find_map(|scope| scope.view.get()) else { return Ok(None) };
        if !self.is_inherited() {
            return self.wait_for_base(reveals).map(|()| Some(snapshot));
        }
        // A forked child can't flush for its parent, whose threads will.
        let (snapshot, base) = (snapshot.here()?, self.levels.base);
        while !self.levels.writer.committer.is_durable(base)
            && locks::durable_commit(snapshot.pager())?.is_some_and(|durable| durable < base)
        {
            interrupt::check()?;
            std::thread::sleep(interrupt::POLL);
        }
        Ok(Some(snapshot))
    }

    fn wait_for_base(&self, reveals: Reveals) -> Result<()> {
        match reveals {
            Reveals::Rows => self.levels.writer.committer.wait(self.levels.base),
            Reveals::Nothing => Ok(()),
        }
    }

    /// Whether the transaction, as this level sees it, has changed the member.
    pub fn has_changed(&self, member: &str) -> bool {
        if self.is_inherited() {
            return self.view.get().is_some_and(|snapshot| snapshot.is_uncommitted());
        }
        let open = lock(&self.levels.open);
        open.levels.iter().take(self.depth + 1).any(|level| level.draft.effects.members.contains(member))
    }

    /// Waits until this level is the innermost, and no change is running.
    fn innermost(&self) -> Result<MutexGuard<'_, Open>> {
        let (levels, mut wait) = (&*self.levels, None);
        let (name, turn) = (levels.writer.name(), &levels.writer.turn);
        if self.is_inherited() {
            return Err(Error::ReadOnly(format!(
                "this transaction on {name} belongs to the process that began it. Make the change there."
            )));
        }
        loop {
            let mut open = lock(&levels.open);
            if self.view.get().is_none() {
                return Err(self.ended());
            }
            let is_open_here = |level: &Level| level.thread == thread_number() && level.view.get().is_some();
            match (open.editor, &open.levels[self.depth + 1..]) {
                (None, []) => return Ok(open),
                (Some(editor), _) if editor == thread_number() => return Err(turn.is_being_written()),
                (_, inner) if inner.iter().any(is_open_here) => return Err(turn.has_other_transaction()),
                _ => {}
            }
            open.sleepers += 1;
            let woken = levels.changed.wait_timeout(open, interrupt::POLL);
            woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
            wait.get_or_insert_with(|| turn.wait()).check()?;
        }
    }

    fn ended(&self) -> Error {
        Error::Closed(format!(
            "this transaction on {} has ended, or the library was closed. Finish its changes before it ends, or \
             make them through the library.",
            self.levels.writer.name()
        ))
    }

    pub fn savepoint(self: &Arc<Self>) -> Result<Arc<Scope>> {
        let mut open = self.innermost()?;
        let draft = open.levels[self.depth].draft.savepoint();
        Ok(self.levels.push(&mut open, draft, Some(self.clone())))
    }

    pub fn edit<T>(&self, reveals: Reveals, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        /// Lets the next change in, even if the caller's stream panics.
        struct Editing<'a>(&'a Levels);
        impl Drop for Editing<'_> {
            fn drop(&mut self) {
                let mut open = lock(&self.0.open);
                open.editor = None;
                self.0.writer.turn.rest();
                self.0.settle(open);
            }
        }
        let writer = &self.levels.writer;
        let mut open = self.innermost()?;
        writer.committer.check()?;
        open.editor = Some(thread_number());
        writer.turn.work();
        let (pending, editing) = (open.levels[self.depth].draft.change(), Editing(&self.levels));
        drop(open);
        let outcome = pending.make(change).and_then(|(value, changed)| {
            let mut open = lock(&self.levels.open);
            self.view.get().ok_or_else(|| self.ended())?;
            let draft = &mut open.levels[self.depth].draft;
            draft.absorb(changed);
            self.view.set(Some(draft.snapshot.clone()));
            Ok(value)
        });
        drop(editing);
        // An error, too, can tell of the rows.
        self.wait_for_base(if outcome.is_ok() { reveals } else { Reveals::Rows })?;
        outcome.map_err(|error| writer.failed(error))
    }

    /// Ends this level, and keeps its changes. If it can't, they are undone.
    pub fn commit(&self) -> Result<()> {
        let mut open = self.innermost().inspect_err(|_| self.roll_back())?;
        self.view.set(None);
        let level = open.levels.pop().ok_or_else(|| self.ended())?;
        match open.levels.last_mut() {
            Some(outer) => {
                outer.draft.keep(level.draft);
                outer.view.set(Some(outer.draft.snapshot.clone()));
                self.levels.settle(open);
                Ok(())
            }
            None => {
                self.levels.settle(open);
                self.levels.writer.commit(level.draft)
            }
        }
    }

    /// Ends this level and those in it, and undoes their changes. Once it has ended, this does nothing.
    pub fn roll_back(&self) {
        if self.is_inherited() {
            return;
        }
        let open = lock(&self.levels.open);
        if self.view.get().is_some() {
            self.levels.end_from(self.depth, open);
        }
    }
}
