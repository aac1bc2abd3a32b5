//! Byte-range locks for devices that are not files.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::{LockKind, Locks, lock};

/// The locks of every handle on one device.
#[derive(Clone, Default)]
pub struct LockTable(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    held: Vec<Held>,
    owners: u64,
}

struct Held {
    owner: u64,
    range: Range<u64>,
    kind: LockKind,
}

impl LockTable {
    /// A table in which nothing is locked.
    pub fn new() -> Self {
        Self::default()
    }

    /// A new owner of locks, which conflict with those of every other.
    pub fn handle(&self) -> MemoryLocks {
        let mut table = lock(&self.0);
        table.owners += 1;
        MemoryLocks { table: self.clone(), owner: table.owners }
    }
}

impl Table {
    fn conflict(&self, owner: u64, range: &Range<u64>, kind: LockKind) -> Option<Range<u64>> {
        let refuses = |held: &&Held| {
            held.owner != owner
                && held.range.start < range.end
                && range.start < held.range.end
                && (kind == LockKind::Exclusive || held.kind == LockKind::Exclusive)
        };
        self.held.iter().find(refuses).map(|held| held.range.clone())
    }

    fn release(&mut self, owner: u64, range: &Range<u64>) {
        let overlaps = |held: &mut Held| {
            held.owner == owner && held.range.start < range.end && range.start < held.range.end
        };
        let cut: Vec<Held> = self.held.extract_if(.., overlaps).collect();
        for held in cut {
            let rests = [held.range.start..range.start, range.end..held.range.end];
            let rests = rests.into_iter().filter(|rest| !rest.is_empty());
            self.held.extend(rests.map(|range| Held { owner, range, kind: held.kind }));
        }
    }
}

/// One handle's locks in a `LockTable`. Dropping it releases them.
pub struct MemoryLocks {
    table: LockTable,
    owner: u64,
}

pub(crate) fn check_range(range: &Range<u64>) -> io::Result<()> {
    if range.is_empty() || range.end > i64::MAX as u64 {
        return Err(crate::invalid_input(format!("cannot lock the byte range {range:?}")));
    }
    Ok(())
}

impl Locks for MemoryLocks {
    fn try_lock(&self, mut range: Range<u64>, kind: LockKind) -> io::Result<bool> {
        check_range(&range)?;
        let mut table = lock(&self.table.0);
        if table.conflict(self.owner, &range, kind).is_some() {
            return Ok(false);
        }
        table.release(self.owner, &range);
        table.held.retain(|held| {
            let touches = held.range.end == range.start || held.range.start == range.end;
            let merges = touches && held.owner == self.owner && held.kind == kind;
            if merges {
                range = range.start.min(held.range.start)..range.end.max(held.range.end);
            }
            !merges
        });
        table.held.push(Held { owner: self.owner, range, kind });
        Ok(true)
    }

    fn unlock(&self, range: Range<u64>) -> io::Result<()> {
        check_range(&range)?;
        lock(&self.table.0).release(self.owner, &range);
        Ok(())
    }

    fn conflict(&self, range: Range<u64>, kind: LockKind) -> io::Result<Option<Range<u64>>> {
        check_range(&range)?;
        Ok(lock(&self.table.0).conflict(self.owner, &range, kind))
    }
}

impl Drop for MemoryLocks {
    fn drop(&mut self) {
        lock(&self.table.0).held.retain(|held| held.owner != self.owner);
    }
}
