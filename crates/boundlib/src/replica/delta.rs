//! The sender's side: what a copy lacks, as bytes that can be read in any order.

use std::sync::Arc;

use boundlib_io::{BLOCK_BYTES, Extent, Purpose};

use super::manifest::{self, MemberDelta, Piece, Run, UnitDelta};
use super::unit::{self, Holding, Origin, State, Unit};
use super::{Refusal, Request};
use crate::error::{Error, Result};
use crate::library::Library;
use crate::member::Member;
use crate::member::listing::{Listing, Page, fingerprint};
use crate::state::Snapshot;
use crate::store::History;

/// A shorter run is not worth reading past the kernel's cache.
const STREAM_BLOCKS_MIN: u64 = 64;

pub enum Plan {
    /// The copy lacks nothing.
    Current,
    Send(Delta),
    Refused(Refusal),
}

enum Segment {
    Zeros,
    Stored(Extent),
    /// Followed by zeros up to the next segment.
    Memory(Arc<[u8]>),
}

/// The same snapshot and the same copy give the same bytes, so a transfer of them can resume.
pub struct Delta {
    /// Keeps the stored pages from being reused.
    snapshot: Snapshot,
    /// Each with its offset, which is a whole number of blocks.
    segments: Vec<(u64, Segment)>,
    size_bytes: u64,
}

/// Compares the source as it is now with what [`holding`](super::holding) said of the copy.
pub fn plan(source: &Library, holding: &[u8], request: &Request) -> Result<Plan> {
    let snapshot = source.snapshot()?;
    let (pager, root, only) = (snapshot.pager(), &snapshot.state().root, request.units());
    let history = History::of(&root.extensions)?;
    let mut units = Vec::new();
    for (&only, Holding { state: base, rewritten }) in
        only.iter().zip(Holding::decode_all(holding, only.len())?)
    {
        // Each of the small pages that small commits leave would take a block.
        let refilled = |member: Arc<Member>| member.refilled(pager, &mut Vec::new()).map(Arc::new);
        let unit = Unit::read(pager, &snapshot.state().catalog, only, refilled)?;
        if let Some(name) = only.filter(|_| unit.members.is_empty()) {
            return Err(Error::NoMember(format!("it has no member {name:?}; `boundlib ls` lists them")));
        }
        let fingerprints = unit.members.iter().map(|(name, it)| (name, fingerprint(&it.outline, &it.trees)));
        let origin = Origin {
            library_id: root.library_id,
            commit: snapshot.commit_number(),
            checkpoint: root.commit,
            is_whole: only.is_none(),
            digest: unit::digest(fingerprints),
            session: history.mark(),
        };
        let is_current = match base {
            State::Absent => false,
            State::Empty => unit.members.is_empty(),
            State::Holds { digest, .. } => digest == origin.digest && !request.resend,
        };
        // A writer of the first release records no sessions, but one checkpoint can't have two contents.
        let descends_from = |old: &Origin| {
            let is_same_checkpoint = old.checkpoint == origin.commit && old.checkpoint == origin.checkpoint;
            history.may_include(old.commit, old.session)
                && !(is_same_checkpoint && old.digest != origin.digest)
        };
        let members = match base.admit(&origin, descends_from, only, request) {
            _ if is_current => None,
            Ok(old) => {
                let since = old.filter(|_| !request.resend && !request.sends_whole).map(|old| old.checkpoint);
                let changes = |(name, listing): (String, Listing)| {
                    let since = since.filter(|_| !rewritten.contains(&name));
                    let trees = listing.trees.iter().map(|pages| pieces(pages, since)).collect();
                    MemberDelta { name, outline: listing.outline, trees }
                };
                Some(unit.members.into_iter().map(changes).collect())
            }
            Err(refusal) => return Ok(Plan::Refused(refusal)),
        };
        units.push(UnitDelta { base, origin, members });
    }
    let is_current = units.iter().all(|unit| unit.members.is_none());
    Ok(if is_current { Plan::Current } else { Plan::Send(Delta::new(snapshot, &units)) })
}

/// A tree's pages, for a copy that has those born by checkpoint `since`.
fn pieces(pages: &[Page], since: Option<u64>) -> Vec<Piece> {
    let is_by_then = |commit| since.is_some_and(|since| commit <= since);
    let is_kept = |page: &Page| is_by_then(page.pointer.born);
    // Two old pages that a delete has brought together are apart in the copy.
    let runs = pages.chunk_by(|a, b| is_kept(a) && is_kept(b) && is_by_then(b.follows_since));
    runs.map(|run| if is_kept(&run[0]) { Piece::Kept(Run::of(run)) } else { Piece::New(run[0].clone()) })
        .collect()
}

impl Delta {
    fn new(snapshot: Snapshot, units: &[UnitDelta]) -> Delta {
        let (mut segments, mut offset) = (vec![(0, Segment::Zeros)], manifest::header_bytes(units));
        for (_, page) in manifest::new_pages(units) {
            let extent = page.pointer.extent();
            match (&page.fresh, segments.last_mut()) {
                (Some(bytes), _) => segments.push((offset, Segment::Memory(bytes.clone()))),
                (None, Some((_, Segment::Stored(run)))) if run.end() == extent.start => {
                    run.blocks += extent.blocks
                }
                (None, _) => segments.push((offset, Segment::Stored(extent))),
            }
            offset += extent.size_bytes() as u64;
        }
        let manifest = manifest::encode(units);
        let size_bytes = offset + manifest.len() as u64;
        segments.push((offset, Segment::Memory(manifest.into())));
        Delta { snapshot, segments, size_bytes }
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Fills `buffer`, which like `offset` is whole blocks, with zeros past the end. The pages are not
    /// verified here: they travel with the library's own checksums, which the receiver holds them to.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let device = self.snapshot.pager().device();
        let first = self.segments.partition_point(|(start, _)| *start <= offset).saturating_sub(1);
        let (mut rest, mut position, mut requests) = (buffer, offset, Vec::new());
        let mut purpose = Purpose::Random;
        for (index, (start, segment)) in self.segments.iter().enumerate().skip(first) {
            let end = self.segments.get(index + 1).map_or(u64::MAX, |(next, _)| *next);
            let length = (end - position).min(rest.len() as u64) as usize;
            let Some(part) = rest.split_off_mut(..length).filter(|part| !part.is_empty()) else { break };
            let skipped = (position - start) as usize;
            position += length as u64;
            match segment {
                Segment::Zeros => part.fill(0),
                Segment::Memory(bytes) => {
                    let bytes = bytes.get(skipped..).unwrap_or_default();
                    let (filled, padding) = part.split_at_mut(bytes.len().min(length));
                    filled.copy_from_slice(&bytes[..filled.len()]);
                    padding.fill(0);
                }
                Segment::Stored(run) => {
                    let start = run.start + (skipped / BLOCK_BYTES) as u64;
                    let extent = Extent { start, blocks: (length / BLOCK_BYTES) as u64 };
                    if extent.blocks >= STREAM_BLOCKS_MIN && !device.is_cached(extent) {
                        purpose = Purpose::Stream;
                    }
                    requests.push((start, part));
                }
            }
        }
        device.read_into(&mut requests, purpose).map_err(|source| Error::io("can't read it", source))
    }
}
