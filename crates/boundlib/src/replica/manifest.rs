//! The bytes of a delta, which docs/mover-protocol.md describes.

use std::ops::Range;

use boundlib_io::{BLOCK_BYTES, RESERVED_BLOCKS};

use super::unit::{Origin, State, other_release};
use crate::error::Result;
use crate::limits::ROWS_MAX;
use crate::member::listing::{Page, digest_pages};
use crate::store::{Pointer, Stamp};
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
    /// All that the source has, the oldest first.
    pub tags: Vec<TagDelta>,
}

pub(super) struct TagDelta {
    pub name: String,
    pub stamp: Stamp,
    /// `None` if the copy has the tag. A member has no delta if it is as in the last tag that was sent.
    pub members: Option<Vec<(String, Option<MemberDelta>)>>,
}

impl UnitDelta {
    /// The library's own come first, so that its pages lie in order.
    pub fn all_members(&self) -> impl Iterator<Item = &MemberDelta> {
        let tagged = self.tags.iter().flat_map(|tag| tag.members.iter().flatten());
        self.members.iter().flatten().chain(tagged.filter_map(|(_, member)| member.as_ref()))
    }
}

pub(super) struct MemberDelta {
    pub name: String,
    pub outline: Vec<u8>,
    pub changed: Option<Stamp>,
    pub trees: Vec<Vec<Piece>>,
    /// The number of new pages before its own in the delta.
    pub first_new: usize,
}

pub(super) enum Piece {
    /// The next page in the delta.
    New(Page),
    /// Pages that are in the delta for another version, by their places there.
    Again(Range<usize>),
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
    units.iter().flat_map(UnitDelta::all_members).flat_map(|member| {
        member.trees.iter().flatten().filter_map(|piece| match piece {
            Piece::New(page) => Some((&*member.name, page)),
            Piece::Again(_) | Piece::Kept(_) => None,
        })
    })
}

pub(super) fn encode(units: &[UnitDelta]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_varint(VERSION);
    for unit in units {
        unit.base.encode(&mut out);
        out.put_bytes(&unit.origin.encode());
        put_optional_list(&mut out, unit.members.as_deref(), |out, member| {
            out.put_bytes(member.name.as_bytes());
            encode_member(member, out);
        });
        out.put_varint(unit.tags.len() as u64);
        for tag in &unit.tags {
            out.put_bytes(tag.name.as_bytes());
            out.put_bytes(&tag.stamp.encode());
            put_optional_list(&mut out, tag.members.as_deref(), |out, (name, member)| {
                out.put_bytes(name.as_bytes());
                out.push(member.is_some().into());
                member.iter().for_each(|member| encode_member(member, out));
            });
        }
    }
    out.put_u64(out.len() as u64);
    out
}

fn put_optional_list<T>(out: &mut Vec<u8>, items: Option<&[T]>, put: impl Fn(&mut Vec<u8>, &T)) {
    out.put_varint(items.map_or(0, |items| items.len() as u64 + 1));
    items.into_iter().flatten().for_each(|item| put(out, item));
}

fn encode_member(member: &MemberDelta, out: &mut Vec<u8>) {
    out.put_bytes(&member.outline);
    out.put_bytes(&member.changed.as_ref().map(Stamp::encode).unwrap_or_default());
    out.put_varint(member.trees.len() as u64);
    for pieces in &member.trees {
        out.put_varint(pieces.len() as u64);
        pieces.iter().for_each(|piece| encode_piece(piece, out));
    }
}

fn encode_piece(piece: &Piece, out: &mut Vec<u8>) {
    match piece {
        Piece::New(Page { rows, pointer, .. }) => {
            out.put_varint(*rows);
            out.put_varint(pointer.stored_bytes.into());
            out.put_varint((pointer.plain_bytes - pointer.stored_bytes).into());
            out.put_u64(pointer.checksum);
        }
        Piece::Again(places) => {
            [0, 0, places.start, places.len()].into_iter().for_each(|number| out.put_varint(number as u64))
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
    let mut new_pages = 0;
    let units = list(&mut reader, unit_count, |reader| {
        let (base, origin) = (State::decode(reader)?, Origin::decode(reader.bytes()?)?);
        let members = named_list(reader, |reader, name| decode_member(reader, name, &mut new_pages))?;
        let members = members.map(|members| members.into_iter().map(|(_, member)| member).collect());
        let count = reader.count()?;
        let tags = list(reader, count, |reader| {
            let (name, stamp) = (reader.str()?.to_owned(), Stamp::decode(reader.bytes()?)?);
            let members = named_list(reader, |reader, name| {
                (reader.at_most(1)? == 1).then(|| decode_member(reader, name, &mut new_pages)).transpose()
            })?;
            Ok(TagDelta { name, stamp, members })
        })?;
        Ok(UnitDelta { base, origin, members, tags })
    })?;
    reader.require(reader.is_empty()).map(|()| units)
}

/// A list that may be absent, of items that each start with a name, ascending.
fn named_list<T>(
    reader: &mut Reader,
    mut item: impl FnMut(&mut Reader, &str) -> Result<T>,
) -> Result<Option<Vec<(String, T)>>> {
    let Some(count) = reader.varint()?.checked_sub(1) else { return Ok(None) };
    let items = list(reader, count as usize, |reader| {
        let name = reader.str()?;
        Ok((name.to_owned(), item(reader, name)?))
    })?;
    reader.require(items.is_sorted_by(|a, b| a.0 < b.0)).map(|()| Some(items))
}

fn decode_member(reader: &mut Reader, name: &str, new_pages: &mut usize) -> Result<MemberDelta> {
    let (outline, stamp, count) = (reader.bytes()?.to_vec(), reader.bytes()?, reader.count()?);
    reader.require(count <= outline.len())?;
    let changed = (!stamp.is_empty()).then(|| Stamp::decode(stamp)).transpose()?;
    let trees =
        list(reader, count, |reader| reader.count().and_then(|count| list(reader, count, decode_piece)))?;
    let first_new = *new_pages;
    *new_pages += trees.iter().flatten().filter(|piece| matches!(piece, Piece::New(_))).count();
    Ok(MemberDelta { name: name.to_owned(), outline, changed, trees, first_new })
}

fn decode_piece(reader: &mut Reader) -> Result<Piece> {
    let rows = reader.at_most(ROWS_MAX)?;
    if rows == 0 {
        let pages = reader.at_most(ROWS_MAX)?;
        if pages == 0 {
            let (start, count) = (reader.at_most(ROWS_MAX)? as usize, reader.at_most(ROWS_MAX)? as usize);
            return Ok(Piece::Again(start..start + count));
        }
        let (first_checksum, sum) = (reader.u64()?, reader.u64()?);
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
