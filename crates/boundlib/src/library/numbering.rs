//! Keeps row numbers from before another writer's delete from addressing other rows.
//!
//! A handle moves on to others' commits whenever it writes, which its user doesn't see. So it remembers when
//! others last moved each table's rows, and when its user looked at them. A user who looked both before and after
//! may have numbers of either time, and is refused once.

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
    read: HashMap<NameHash, Reads>,
    /// When the user opened the library, or last refreshed it.
    refreshed: u64,
}

#[derive(Clone, Copy)]
struct Reads {
    first: u64,
    last: u64,
    last_setting: Setting,
    /// The latest move that the user has been refused for.
    refused: u64,
}

impl Commits {
    fn moved(&self, name: NameHash) -> u64 {
        self.moved.get(&name).map_or(self.all_moved, |&commit| commit.max(self.all_moved))
    }
}

#[derive(Default)]
pub(super) struct Numbering(Mutex<Commits>);

/// Where rows are read, or changed by number.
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
    pub fn read(&self, name: NameHash, commit: u64, setting: Setting) {
        let mut commits = lock(&self.0);
        let fresh = Reads { first: commit, last: commit, last_setting: setting, refused: 0 };
        let reads = commits.read.entry(name).or_insert(fresh);
        (reads.last, reads.last_setting) = (commit.max(reads.last), setting);
    }

    /// The same for a table that the user has renumbered, if its rows were ever read or moved.
    pub fn renumbered_here(&self, name: NameHash, commit: u64) {
        if lock(&self.0).moved(name) > 0 {
            self.read(name, commit, Setting::Alone);
        }
    }

    pub fn refreshed(&self, commit: u64) {
        lock(&self.0).refreshed = commit;
    }

    pub fn has_moved_since(&self, name: &str, commit: u64) -> bool {
        lock(&self.0).moved(NameHash::of(name)) > commit
    }

    /// Whether to refuse the user's row numbers for a table, since they may be from before others moved its rows.
    pub fn refuses(&self, name: &str, setting: Setting) -> bool {
        let (name, mut commits) = (NameHash::of(name), lock(&self.0));
        let moved = commits.moved(name);
        if moved <= commits.refreshed {
            return false;
        }
        let Some(reads) = commits.read.get_mut(&name) else { return setting == Setting::Alone };
        let is_read_with_it = setting == Setting::InTransaction && reads.last_setting == setting;
        let is_stale = reads.last < moved || (reads.first.max(reads.refused) < moved && !is_read_with_it);
        if is_stale {
            reads.refused = moved;
        }
        is_stale
    }
}

pub(super) fn stale(library: &str, table: &str) -> Error {
    Error::Conflict(format!(
        "{library}: another writer has deleted or replaced rows of table {table:?} since they were read here, so \
         these row numbers may address other rows. Find the rows again, in the same transaction as the change."
    ))
}
