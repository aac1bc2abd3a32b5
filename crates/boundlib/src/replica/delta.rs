//! The sender's side: what a copy lacks, as bytes that can be read in any order.

use std::sync::Arc;

use boundlib_io::{BLOCK_BYTES, Extent, Purpose};
use foldhash::HashMap;

use super::manifest::{self, MemberDelta, Piece, Run, TagDelta, UnitDelta};
use super::unit::{self, Holding, Origin, State, Unit, tag_id};
use super::{Refusal, Request};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::library::Library;
use crate::member::Member;
use crate::member::listing::{Listing, Page, fingerprint};
use crate::state::{Snapshot, Tag};
use crate::store::{History, Pager};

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
    let (state, only) = (snapshot.state(), request.units());
    let (pager, history) = (&*state.pager, History::of(&state.root.extensions)?);
    // A tag is sent as the library was when it was made, without the others.
    let viewed =
        state.view.as_ref().and_then(|view| view.tag.as_ref()).map(|(name, _)| state.tags.get(pager, name));
    let (commit, checkpoint) =
        viewed.transpose()?.map_or((state.commit, state.root.commit), |tag| (tag.commit, tag.commit));
    let (mut units, mut sent) = (Vec::new(), Sent::default());
    for (&only, held) in only.iter().zip(Holding::decode_all(holding, only.len())?) {
        // Each of the small pages that small commits leave would take a block.
        let refilled = |member: Arc<Member>| member.refilled(pager, &mut Vec::new()).map(Arc::new);
        let unit = Unit::read(pager, &state.catalog, only, refilled)?;
        if let Some(name) = only.filter(|_| unit.members.is_empty()) {
            return Err(Error::NoMember(format!("it has no member {name:?}; `boundlib ls` lists them")));
        }
        let fingerprints = unit.members.iter().map(|(name, it)| (name, fingerprint(&it.outline, &it.trees)));
        let (library_id, digest) = (state.root.library_id, unit::digest(fingerprints));
        let origin = Origin {
            library_id,
            commit,
            checkpoint,
            is_whole: only.is_none(),
            digest,
            session: history.mark_at(commit),
        };
        let tags = if only.is_none() && state.view.is_none() { state.tags.all(pager)? } else { Vec::new() };
        let held_tags = held.tags.get(&library_id[..]).cloned().unwrap_or_default();
        let is_current = held_tags == tags.iter().map(tag_id).collect()
            && match held.state {
                State::Absent => false,
                State::Empty => unit.members.is_empty(),
                State::Holds { digest, .. } => digest == origin.digest && !request.resend,
            };
        // A writer of the first release records no sessions, but one checkpoint can't have two contents.
        let descends_from = |old: &Origin| {
            let is_same_checkpoint =
                old.session == 0 && old.checkpoint == commit && old.checkpoint == checkpoint;
            history.may_include(old.commit, old.session) && !(is_same_checkpoint && old.digest != digest)
        };
        let mut delta = UnitDelta { base: held.state, origin, members: None, tags: Vec::new() };
        match held.state.admit(&origin, descends_from, only, request) {
            _ if is_current => {}
            Err(refusal) => return Ok(Plan::Refused(refusal)),
            Ok(old) => {
                let since = old.filter(|_| !request.resend && !request.sends_whole).map(|old| old.checkpoint);
                let since = |name: &str| since.filter(|_| !held.rewritten.contains(name));
                let is_wanted = |tag: &Tag| request.resend || !held_tags.contains(&tag_id(tag));
                sent.places = tags.iter().any(is_wanted).then(HashMap::default);
                delta.members = Some(
                    unit.members.into_iter().map(|(name, it)| sent.member(&name, it, since(&name))).collect(),
                );
                delta.tags = sent.tags(pager, tags, is_wanted, since)?;
            }
        }
        units.push(delta);
    }
    let is_current = units.iter().all(|unit| unit.members.is_none());
    Ok(if is_current { Plan::Current } else { Plan::Send(Delta::new(snapshot, &units)) })
}

/// The pages that are in the delta so far.
#[derive(Default)]
struct Sent {
    count: usize,
    /// Their places in it, by block, if other versions are to follow.
    places: Option<HashMap<u64, usize>>,
}

impl Sent {
    /// A member, for a copy that has the pages born by checkpoint `since`.
    fn member(&mut self, name: &str, listing: Listing, since: Option<u64>) -> MemberDelta {
        let first_new = self.count;
        let trees = listing.trees.iter().map(|pages| self.pieces(pages, since)).collect();
        MemberDelta {
            name: name.to_owned(),
            outline: listing.outline,
            changed: listing.member.changed.clone(),
            trees,
            first_new,
        }
    }

    fn pieces(&mut self, pages: &[Page], since: Option<u64>) -> Vec<Piece> {
        let is_by_then = |commit| since.is_some_and(|since| commit <= since);
        let is_kept = |page: &Page| is_by_then(page.pointer.born);
        let mut pieces = Vec::new();
        // Two old pages that a delete has brought together are apart in the copy.
        for run in pages.chunk_by(|a, b| is_kept(a) && is_kept(b) && is_by_then(b.follows_since)) {
            let page = &run[0];
            let place = self.places.as_ref().and_then(|places| places.get(&page.pointer.block)).copied();
            match (place, pieces.last_mut()) {
                _ if is_kept(page) => pieces.push(Piece::Kept(Run::of(run))),
                (Some(place), Some(Piece::Again(last))) if last.end == place => last.end += 1,
                (Some(place), _) => pieces.push(Piece::Again(place..place + 1)),
                (None, _) => {
                    if let Some(places) = self.places.as_mut().filter(|_| page.fresh.is_none()) {
                        places.insert(page.pointer.block, self.count);
                    }
                    self.count += 1;
                    pieces.push(Piece::New(page.clone()));
                }
            }
        }
        pieces
    }

    fn tags(
        &mut self,
        pager: &Pager,
        tags: Vec<Tag>,
        is_wanted: impl Fn(&Tag) -> bool,
        since: impl Fn(&str) -> Option<u64>,
    ) -> Result<Vec<TagDelta>> {
        let mut last = Catalog::default();
        let describe = |tag: Tag| {
            let mut members = None;
            if is_wanted(&tag) {
                let (before, members) =
                    (std::mem::replace(&mut last, tag.members()), members.insert(Vec::new()));
                for (name, member) in last.members(pager, &mut |_| true, &mut Err)? {
                    let member = member.and_then(|member| member.check_copyable(&name).map(|()| member))?;
                    let is_same = before
                        .get(pager, &name)?
                        .is_some_and(|old| old.is_same(&member) && old.changed == member.changed);
                    let listing = (!is_same)
                        .then(|| Listing::read(pager, member))
                        .transpose()
                        .map_err(|error| error.in_member(&name))?;
                    members.push((
                        name.to_string(),
                        listing.map(|listing| self.member(&name, listing, since(&name))),
                    ));
                }
            }
            Ok(TagDelta { name: tag.name, stamp: tag.stamp, members })
        };
        tags.into_iter().map(describe).collect()
    }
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
