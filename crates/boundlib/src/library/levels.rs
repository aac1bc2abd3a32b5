//! An open transaction and its savepoints, as the threads that use it share them.
//!
//! 1. The transaction has the writer's turn from its beginning until its last level is gone, unless it is a bulk
//!    write. It may step aside for one, but only before it has seen or changed anything.
//! 2. Only the innermost level changes, and one change at a time. Whoever wants an outer one waits.
//! 3. A level that has ended shows no snapshot and takes no change. One that ends during another thread's
//!    change is undone when that change returns, since it may be writing to the level's blocks.
//! 4. Nothing is shown of a commit that isn't durable. The transaction begins on the latest commit all the
//!    same, so that one which only writes shares its flush with others.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use boundlib_io::fork_generation;

use super::draft::Draft;
use super::writer::{Intent, Members, Reveals, Writer};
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
    has_turn: bool,
}

pub(super) struct Levels {
    writer: Arc<Writer>,
    /// The commit that the transaction began on.
    base: AtomicU64,
    /// Whether it is beside a bulk write, and has yet to see or change anything.
    may_step_aside: AtomicBool,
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
        if open.has_turn {
            self.writer.turn.rest();
        }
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
        if depth == 0 && open.has_turn && open.editor.is_some_and(|editor| editor != thread_number()) {
            self.writer.turn.disown();
        }
        self.settle(open);
    }

    fn sleep(&self, mut open: MutexGuard<'_, Open>) {
        open.sleepers += 1;
        let woken = self.changed.wait_timeout(open, interrupt::POLL);
        woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
    }

    /// Comes before each read or change. If the first is of a member that a bulk write has claimed, the
    /// transaction lets that finish, and begins again on its commit.
    #[inline]
    fn approach(self: &Arc<Self>, members: &[&str]) -> Result<()> {
        if self.may_step_aside.load(Ordering::Acquire) { self.step_aside(members) } else { Ok(()) }
    }

    #[cold]
    fn step_aside(self: &Arc<Self>, members: &[&str]) -> Result<()> {
        let (writer, members) = (&self.writer, Members::These(members));
        let mut open = loop {
            let open = lock(&self.open);
            if !self.may_step_aside.load(Ordering::Acquire) || open.levels.is_empty() {
                return Ok(());
            }
            if open.editor.is_none() {
                break open;
            }
            self.sleep(open);
            interrupt::check()?;
        };
        // The caller's own bulk write can't end first, and a change that meets it will say so.
        if !writer.with(|store| writer.is_claimed(store, members)).unwrap_or(false) {
            self.may_step_aside.store(false, Ordering::Release);
            return Ok(());
        }
        (open.editor, open.has_turn) = (Some(thread_number()), false);
        drop(open);
        writer.turn.give();
        let begun = writer.begin(members);

        let mut open = lock(&self.open);
        open.editor = None;
        let outcome = begun.map(|mut draft| {
            self.base.store(draft.snapshot.commit_number(), Ordering::Release);
            for level in &mut open.levels {
                let inner = draft.savepoint();
                level.draft = std::mem::replace(&mut draft, inner);
                level.view.set(level.view.get().map(|_| level.draft.snapshot.clone()));
            }
            open.has_turn = true;
            writer.note_transaction(self);
            writer.turn.rest();
        });
        if outcome.is_err() {
            open.levels.drain(..).for_each(|level| level.view.set(None));
        }
        self.may_step_aside.store(false, Ordering::Release);
        self.settle(open);
        outcome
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
        let open = Open { has_turn: draft.bulk.is_none(), ..Open::default() };
        let (has_turn, changed) = (open.has_turn, Condvar::new());
        let (base, may_step_aside) = (draft.snapshot.commit_number().into(), draft.is_beside_bulk.into());
        let (generation, open) = (fork_generation(), Mutex::new(open));
        let levels = Arc::new(Levels { writer, base, may_step_aside, generation, open, changed });
        if has_turn {
            levels.writer.note_transaction(&levels);
        }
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

    /// This level or, once it has ended, the nearest around it that has not.
    pub fn nearest_open(self: &Arc<Self>) -> Option<&Arc<Scope>> {
        std::iter::successors(Some(self), |scope| scope.outer.as_ref())
            .find(|scope| scope.view.get().is_some())
    }

    fn is_inherited(&self) -> bool {
        self.levels.generation != fork_generation()
    }

    /// The state of this level or, once it has ended, of the nearest around it. `None` when all have ended.
    pub fn snapshot(&self, member: Option<&str>, reveals: Reveals) -> Result<Option<Snapshot>> {
        if !self.is_inherited() {
            self.levels.approach(member.as_slice())?;
        }
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer.as_deref());
        let Some(snapshot) = scopes.find_map(|scope| scope.view.get()) else { return Ok(None) };
        if !self.is_inherited() {
            return self.wait_for_base(reveals).map(|()| Some(snapshot));
        }
        // A forked child can't flush for its parent, whose threads will.
        let (snapshot, base) = (snapshot.here()?, self.levels.base.load(Ordering::Acquire));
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
            Reveals::Rows => self.levels.writer.committer.wait(self.levels.base.load(Ordering::Acquire)),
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
            let open = lock(&levels.open);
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
            levels.sleep(open);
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

    pub fn edit<T>(&self, intent: Intent, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        /// Lets the next change in, even if the caller's stream panics.
        struct Editing<'a>(&'a Levels);
        impl Drop for Editing<'_> {
            fn drop(&mut self) {
                let mut open = lock(&self.0.open);
                open.editor = None;
                if open.has_turn {
                    self.0.writer.turn.rest();
                }
                self.0.settle(open);
            }
        }
        let writer = &self.levels.writer;
        if !self.is_inherited() {
            self.levels.approach(if let Members::These(names) = intent.members { names } else { &[] })?;
        }
        let mut open = self.innermost()?;
        writer.committer.check()?;
        open.editor = Some(thread_number());
        if open.has_turn {
            writer.turn.work();
        }
        let is_beside_bulk = open.levels[0].draft.is_beside_bulk;
        let (pending, editing) = (open.levels[self.depth].draft.change(), Editing(&self.levels));
        drop(open);
        let checked = |edit: &mut Edit| {
            let value = change(edit)?;
            if is_beside_bulk { writer.check_unclaimed(&edit.effects) } else { Ok(()) }.map(|()| value)
        };
        let outcome = pending.make(checked).and_then(|(value, changed)| {
            let mut open = lock(&self.levels.open);
            self.view.get().ok_or_else(|| self.ended())?;
            let draft = &mut open.levels[self.depth].draft;
            draft.absorb(changed);
            self.view.set(Some(draft.snapshot.clone()));
            Ok(value)
        });
        drop(editing);
        // An error, too, can tell of the rows.
        self.wait_for_base(if outcome.is_ok() { intent.reveals } else { Reveals::Rows })?;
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
