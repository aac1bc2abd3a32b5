//! Which tables' rows have lately moved or been replaced, and at what commit. By this a handle that follows
//! other writers knows whose row numbers have gone stale.
//!
//! 1. Every such change after commit `floor` is listed, or a later one to the same table is.
//! 2. A release that doesn't know the list keeps it unchanged, so it counts only in the root that it names.

use super::State;
use crate::error::Result;
use crate::store::checksum;
use crate::wire::{Put, Reader};

/// The tag of the root's extension.
const EXTENSION: u64 = 2;
/// At some 8 bytes each, these add little to a root, which every pickle carries.
const TABLES_MAX: usize = 32;

/// Stands for a table's name. Two that share one can only cause a false alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NameHash(u32);

impl NameHash {
    pub fn of(name: &str) -> NameHash {
        NameHash(checksum(name.as_bytes()) as u32)
    }
}

pub(crate) struct Renumbered {
    pub floor: u64,
    /// Oldest first.
    pub tables: Vec<(NameHash, u64)>,
}

impl Renumbered {
    pub fn of(state: &State) -> Renumbered {
        let decode = |bytes: &[u8]| -> Result<Renumbered> {
            let mut reader = Reader::new(bytes, "a root");
            let (checkpoint, floor, mut tables) = (reader.varint()?, reader.varint()?, Vec::new());
            reader.require(checkpoint == state.root.commit)?;
            while !reader.is_empty() {
                tables.push((NameHash(reader.u32()?), reader.varint()?));
            }
            Ok(Renumbered { floor, tables })
        };
        let known = state.extensions.get(&EXTENSION).and_then(|bytes| decode(bytes).ok());
        known.unwrap_or(Renumbered { floor: state.root.commit, tables: Vec::new() })
    }

    /// Puts the list in `state`, for the root of `checkpoint`.
    pub fn keep(self, state: &mut State, checkpoint: u64) {
        let mut out = Vec::new();
        out.put_varint(checkpoint);
        out.put_varint(self.floor);
        for (name, commit) in self.tables {
            out.extend(name.0.to_le_bytes());
            out.put_varint(commit);
        }
        state.extensions.insert(EXTENSION, out);
    }

    /// Records in `state` that `commit` renumbers these tables.
    pub fn note(state: &mut State, tables: &[NameHash], commit: u64) {
        if tables.is_empty() {
            return;
        }
        let mut list = Renumbered::of(state);
        for &name in tables {
            list.tables.retain(|(other, _)| *other != name);
            list.tables.push((name, commit));
            if list.tables.len() > TABLES_MAX {
                list.floor = list.tables.remove(0).1;
            }
        }
        list.keep(state, state.root.commit);
    }
}
