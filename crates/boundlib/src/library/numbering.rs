//! Keeps row numbers from before another writer's delete from addressing other rows.
//!
//! A handle moves on to others' commits whenever it writes, which its user doesn't see. So it remembers when
//! others last moved each table's rows, and when its user last looked at them.

use std::sync::Mutex;

use foldhash::HashMap;

use crate::error::Error;
use crate::state::{NameHash, Renumbered, State};
use crate::sync::lock;

/// All are commits' numbers.
#[derive(Default)]
struct Commits {
    moved: HashMap<NameHash, u64>,
    /// When the rows of any table may have moved.
    all_moved: u64,
    read: HashMap<NameHash, u64>,
    /// When the user opened the library, or last refreshed it.
    refreshed: u64,
}

impl Commits {
    fn moved(&self, name: NameHash) -> u64 {
        self.moved.get(&name).map_or(self.all_moved, |&commit| commit.max(self.all_moved))
    }
}

#[derive(Default)]
pub(super) struct Numbering(Mutex<Commits>);

/// Where a change by row number is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setting {
    Alone,
    /// Its user has asked for the latest commit, and means that unless the numbers come from an earlier read.
    InTransaction,
}

impl Numbering {
    /// Notes that the handle has moved from commit `from` to `state`, by others' commits alone.
    pub fn follow(&self, from: u64, state: &State) {
        let (renumbered, mut commits) = (Renumbered::of(state), lock(&self.0));
        if renumbered.floor > from {
            commits.all_moved = renumbered.floor;
        }
        commits.moved.extend(renumbered.tables.into_iter().filter(|&(_, commit)| commit > from));
    }

    /// Notes that the handle has moved to another file, whose commits have nothing to do with the last one's.
    pub fn follow_to_other_file(&self, state: &State) {
        *lock(&self.0) = Commits { all_moved: state.commit, ..Commits::default() };
    }

    /// Notes that the user knows a table's rows as of `commit`.
    pub fn read(&self, name: NameHash, commit: u64) {
        let mut commits = lock(&self.0);
        let read = commits.read.entry(name).or_default();
        *read = commit.max(*read);
    }

    /// The same for a table that the user has renumbered, if its rows were ever read or moved.
    pub fn renumbered_here(&self, name: NameHash, commit: u64) {
        let mut commits = lock(&self.0);
        if commits.moved(name) > 0 {
            commits.read.insert(name, commit);
        }
    }

    pub fn refreshed(&self, commit: u64) {
        lock(&self.0).refreshed = commit;
    }

    pub fn has_moved_since(&self, name: &str, commit: u64) -> bool {
        lock(&self.0).moved(NameHash::of(name)) > commit
    }

    /// Whether the row numbers that the user has for a table may be from before others moved its rows.
    pub fn is_stale(&self, name: &str, setting: Setting) -> bool {
        let (name, commits) = (NameHash::of(name), lock(&self.0));
        match commits.read.get(&name) {
            None if setting == Setting::InTransaction => false,
            read => commits.moved(name) > read.map_or(commits.refreshed, |&read| read.max(commits.refreshed)),
        }
    }
}

pub(super) fn stale(library: &str, table: &str) -> Error {
    Error::Conflict(format!(
        "{library}: another writer has deleted or replaced rows of table {table:?} since they were last read here, so \
         these row numbers may address other rows. Find the rows again, in the same transaction as the change."
    ))
}
