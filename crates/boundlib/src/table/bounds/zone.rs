//! One zone's bounds, and their bytes.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::predicate::Summary;
use crate::wire::{Put, Reader};

pub(super) struct Zone {
    pub rows: usize,
    /// By column id. Nothing is known of a column that is not here.
    pub summaries: BTreeMap<u64, Summary>,
}

pub(super) struct Encoded {
    pub rows: u16,
    pub bytes: Vec<u8>,
}

/// Each column's id, with the bytes of its summary.
fn entries(bytes: &[u8]) -> impl Iterator<Item = Result<(u64, &[u8])>> {
    let mut reader = Reader::new(bytes, "a zone's bounds");
    std::iter::from_fn(move || (!reader.is_empty()).then(|| Ok((reader.varint()?, reader.bytes()?))))
}

fn summary(bytes: &[u8]) -> Result<Summary> {
    Summary::decode(&mut Reader::new(bytes, "a zone's bounds"))
}

/// What an encoded zone says of the columns with these ids.
pub(in crate::table) fn summaries_of(bytes: &[u8], ids: &[u64]) -> Result<Vec<Option<Summary>>> {
    let (mut found, mut left) = (vec![None; ids.len()], ids.len());
    let mut entries = entries(bytes);
    while left > 0
        && let Some((id, bytes)) = entries.next().transpose()?
    {
        if let Some(position) = ids.iter().position(|&wanted| wanted == id) {
            found[position] = Some(summary(bytes)?);
            left -= 1;
        }
    }
    Ok(found)
}

impl Zone {
    pub fn new(rows: usize) -> Zone {
        Zone { rows, summaries: BTreeMap::new() }
    }

    pub fn decode(rows: u16, bytes: &[u8]) -> Result<Zone> {
        let summaries = entries(bytes).map(|entry| entry.and_then(|(id, bytes)| Ok((id, summary(bytes)?))));
        Ok(Zone { rows: rows.into(), summaries: summaries.collect::<Result<_>>()? })
    }

    pub fn encode(&self) -> Encoded {
        debug_assert!((1..=usize::from(u16::MAX)).contains(&self.rows));
        let (mut bytes, mut entry) = (Vec::new(), Vec::new());
        for (&id, summary) in &self.summaries {
            entry.clear();
            summary.encode(&mut entry);
            bytes.put_varint(id);
            bytes.put_bytes(&entry);
        }
        Encoded { rows: self.rows as u16, bytes }
    }

    /// Makes a column's bounds true of more values, and says whether that changed them.
    pub fn widen(&mut self, id: u64, summary: Summary) -> bool {
        self.summaries.get_mut(&id).is_some_and(|known| {
            let before = known.clone();
            known.include(summary);
            *known != before
        })
    }

    /// For a table whose columns have the ids `to` where this one's have `from`.
    pub fn renumbered(mut self, from: &[u64], to: &[u64]) -> Zone {
        let summaries =
            from.iter().zip(to).filter_map(|(from, to)| Some((*to, self.summaries.remove(from)?)));
        Zone { rows: self.rows, summaries: summaries.collect() }
    }
}
