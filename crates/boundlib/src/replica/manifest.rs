//! The bytes of a delta, which docs/mover-protocol.md describes.

use boundlib_io::{BLOCK_BYTES, RESERVED_BLOCKS};

use super::unit::{Origin, State, other_release};
use crate::error::Result;
use crate::limits::ROWS_MAX;
use crate::member::listing::{Page, digest_pages};
use crate::store::Pointer;
use crate::wire::{Put, Reader};

pub(super) const WHAT: &str = "what the other end sent of the library";
const VERSION: u64 = 2;

/// The manifest's length ends the delta.
pub(super) const TRAILER_BYTES: usize = 8;

/// A delta for a library that doesn't exist yet starts with room for that library's roots.
pub(super) fn header_bytes(units: &[UnitDelta]) -> u64 {
    if units.iter().any(|unit| unit.base == State::Absent) { RESERVED_BLOCKS * BLOCK_BYTES as u64 } else { 0 }
}

pub(super) struct UnitDelta {
    /// What the sender was told that the destination holds.
    pub base: State,
    pub origin: Origin,
    /// None to leave the unit as it is.
    pub members: Option<Vec<MemberDelta>>,
}

pub(super) struct MemberDelta {
    pub name: String,
    pub outline: Vec<u8>,
    pub trees: Vec<Vec<Piece>>,
}

pub(super) enum Piece {
    /// The next page in the delta.
    New(Page),
    Kept(Run),
}

/// Pages that the copy has, next to each other in one of its trees.
pub(super) struct Run {
    pub pages: u64,
    pub first_checksum: u64,
    /// Of the checksums. It rules out most places without hashing them.
    pub sum: u64,
    pub digest: u128,
}

impl Run {
    pub fn of(pages: &[Page]) -> Run {
        Run {
            pages: pages.len() as u64,
            first_checksum: pages.first().map_or(0, |page| page.pointer.checksum),
            sum: pages.iter().fold(0, |sum, page| page.pointer.checksum.wrapping_add(sum)),
            digest: digest_pages(pages),
        }
    }
}

/// The pages that the delta carries, in their order there.
pub(super) fn new_pages(units: &[UnitDelta]) -> impl Iterator<Item = (&str, &Page)> {
    units.iter().flat_map(|unit| unit.members.iter().flatten()).flat_map(|member| {
        member.trees.iter().flatten().filter_map(|piece| match piece {
            Piece::New(page) => Some((&*member.name, page)),
            Piece::Kept(_) => None,
        })
    })
}

pub(super) fn encode(units: &[UnitDelta]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_varint(VERSION);
    for unit in units {
        unit.base.encode(&mut out);
        out.put_bytes(&unit.origin.encode());
        out.put_varint(unit.members.as_ref().map_or(0, |members| members.len() as u64 + 1));
        for member in unit.members.iter().flatten() {
            out.put_bytes(member.name.as_bytes());
            out.put_bytes(&member.outline);
            out.put_varint(member.trees.len() as u64);
            for pieces in &member.trees {
                out.put_varint(pieces.len() as u64);
                pieces.iter().for_each(|piece| encode_piece(piece, &mut out));
            }
        }
    }
    out.put_u64(out.len() as u64);
    out
}

fn encode_piece(piece: &Piece, out: &mut Vec<u8>) {
    match piece {
        Piece::New(Page { rows, pointer, .. }) => {
            out.put_varint(*rows);
            out.put_varint(pointer.stored_bytes.into());
            out.put_varint((pointer.plain_bytes - pointer.stored_bytes).into());
            out.put_u64(pointer.checksum);
        }
        Piece::Kept(run) => {
            out.put_varint(0);
            out.put_varint(run.pages);
            out.put_u64(run.first_checksum);
            out.put_u64(run.sum);
            out.extend(run.digest.to_le_bytes());
        }
    }
}

fn list<T>(
    reader: &mut Reader,
    count: usize,
    mut item: impl FnMut(&mut Reader) -> Result<T>,
) -> Result<Vec<T>> {
    (0..count).map(|_| item(reader)).collect()
}

pub(super) fn decode(bytes: &[u8], unit_count: usize) -> Result<Vec<UnitDelta>> {
    let mut reader = Reader::new(bytes, WHAT);
    if reader.varint()? != VERSION {
        return Err(other_release());
    }
    let units = list(&mut reader, unit_count, |reader| {
        let (base, origin, count) =
            (State::decode(reader)?, Origin::decode(reader.bytes()?)?, reader.varint()?);
        let members =
            count.checked_sub(1).map(|count| list(reader, count as usize, decode_member)).transpose()?;
        reader.require(members.iter().all(|members| members.is_sorted_by(|a, b| a.name < b.name)))?;
        Ok(UnitDelta { base, origin, members })
    })?;
    reader.require(reader.is_empty()).map(|()| units)
}

fn decode_member(reader: &mut Reader) -> Result<MemberDelta> {
    let (name, outline, count) = (reader.str()?.to_owned(), reader.bytes()?.to_vec(), reader.count()?);
    reader.require(count <= outline.len())?;
    let trees =
        list(reader, count, |reader| reader.count().and_then(|count| list(reader, count, decode_piece)))?;
    Ok(MemberDelta { name, outline, trees })
}

fn decode_piece(reader: &mut Reader) -> Result<Piece> {
    let rows = reader.at_most(ROWS_MAX)?;
    if rows == 0 {
        let (pages, first_checksum, sum) = (reader.at_most(ROWS_MAX)?, reader.u64()?, reader.u64()?);
        reader.require(pages > 0)?;
        return Ok(Piece::Kept(Run {
            pages,
            first_checksum,
            sum,
            digest: u128::from_le_bytes(reader.array()?),
        }));
    }
    let stored_bytes = reader.at_most(i32::MAX as u64)? as u32;
    let plain_bytes = stored_bytes + reader.at_most((i32::MAX as u32 - stored_bytes).into())? as u32;
    reader.require(stored_bytes > 0)?;
    let pointer = Pointer { block: 0, checksum: reader.u64()?, born: 0, stored_bytes, plain_bytes };
    Ok(Piece::New(Page::stored(rows, pointer)))
}
