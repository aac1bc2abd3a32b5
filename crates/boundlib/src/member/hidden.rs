//! Tables that a table keeps for itself. They are stored, moved, copied and checked as its own trees are.

use std::sync::Arc;

use super::TableState;
use crate::error::Result;
use crate::wire::{Put, Reader};

/// The tag of the member's extension that lists them.
pub(super) const EXTENSION: u64 = 2;
/// A hidden table may have hidden tables, and those may not.
const DEPTH_MAX: u8 = 2;

/// What a hidden table is for. Its number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HiddenKind {
    /// The values or symbols that a column's packed pages refer to.
    Codebook = 1,
    /// What each column holds in each zone of rows.
    Bounds = 2,
    /// The blocks of an index.
    Index = 3,
    /// The ids of deleted rows, through which indexes find the others.
    DeletedIds = 4,
}

impl HiddenKind {
    const ALL: &[HiddenKind] =
        &[HiddenKind::Codebook, HiddenKind::Bounds, HiddenKind::Index, HiddenKind::DeletedIds];

    /// What a release must know to change a table that has one.
    pub(super) fn write_feature(self) -> u64 {
        match self {
            // A packed table needs a feature even to be read.
            HiddenKind::Codebook => 0,
            HiddenKind::Bounds => 1,
            HiddenKind::Index | HiddenKind::DeletedIds => 2,
        }
    }

    pub(super) fn known_write_features() -> u64 {
        HiddenKind::ALL.iter().fold(0, |features, kind| features | kind.write_feature())
    }
}

#[derive(Clone)]
pub(crate) struct Hidden {
    pub kind: HiddenKind,
    /// What its kind needs beside its rows, such as the ids of the columns that it describes.
    pub parameters: Arc<[u8]>,
    pub table: Arc<TableState>,
}

pub(super) fn encode(list: &[Hidden], out: &mut Vec<u8>) {
    out.put_varint(list.len() as u64);
    for hidden in list {
        let mut body = Vec::new();
        body.put_bytes(&hidden.parameters);
        hidden.table.encode(&mut body);
        encode(&hidden.table.hidden, &mut body);
        out.put_varint(hidden.kind as u64);
        out.put_bytes(&body);
    }
}

/// A kind from a later release is left out. It comes with a write feature, so the list is never stored again.
pub(super) fn decode(reader: &mut Reader, depth: u8) -> Result<Vec<Hidden>> {
    let mut list = Vec::new();
    for _ in 0..reader.count()? {
        let (number, mut body) = (reader.varint()?, Reader::new(reader.bytes()?, "a catalog entry"));
        reader.require(depth < DEPTH_MAX)?;
        if let Some(&kind) = HiddenKind::ALL.iter().find(|&&kind| kind as u64 == number) {
            let (parameters, mut table) = (body.bytes()?.into(), TableState::decode(&mut body)?);
            table.hidden = decode(&mut body, depth + 1)?;
            list.push(Hidden { kind, parameters, table: Arc::new(table) });
        }
    }
    Ok(list)
}
