//! A unit's members and pages, its digest, and where it came from.

use std::sync::Arc;

use boundlib_io::{Extent, RESERVED_BLOCKS};
use twox_hash::XxHash3_128;

use super::{Refusal, Request};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::library::Library;
use crate::member::Member;
use crate::store::root::unknown_features;
use crate::store::{Pager, Pointer, checksum, push_extent};
use crate::tree::{Child, Located, Tree};
use crate::wire::{Put, Reader};

/// The tag of a member's extension that holds its `Origin`.
pub(super) const ORIGIN: u64 = 1;

#[derive(Clone)]
pub(super) struct Page {
    pub rows: u64,
    /// Its block is zero while the page is only in memory.
    pub pointer: Pointer,
    pub fresh: Option<Arc<[u8]>>,
}

impl Page {
    /// What the page is, wherever it lies.
    pub fn identity(&self) -> [u8; 24] {
        let Pointer { checksum, stored_bytes, plain_bytes, .. } = self.pointer;
        let words = [checksum, self.rows, u64::from(stored_bytes) << 32 | u64::from(plain_bytes)];
        std::array::from_fn(|byte| words[byte / 8].to_le_bytes()[byte % 8])
    }
}

pub(super) fn digest_pages(pages: &[Page]) -> u128 {
    let mut hasher = XxHash3_128::new();
    for some in pages.chunks(1024) {
        hasher.write(some.iter().map(Page::identity).collect::<Vec<_>>().as_flattened());
    }
    hasher.finish_128()
}

/// The source's commit that a copy was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub library_id: [u8; 16],
    pub commit: u64,
    pub checkpoint: u64,
    pub is_whole: bool,
    pub digest: u128,
}

impl Origin {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.library_id);
        out.put_varint(self.commit);
        out.put_varint(self.checkpoint);
        out.push(self.is_whole.into());
        out.extend(self.digest.to_le_bytes());
    }

    pub fn decode(reader: &mut Reader) -> Result<Origin> {
        Ok(Origin {
            library_id: reader.array()?,
            commit: reader.varint()?,
            checkpoint: reader.varint()?,
            is_whole: reader.at_most(1)? == 1,
            digest: u128::from_le_bytes(reader.array()?),
        })
    }
}

/// A member with the pages of each of its trees.
pub(super) struct Listed {
    pub name: String,
    pub member: Arc<Member>,
    /// Its catalog entry, without addresses or origin.
    pub outline: Vec<u8>,
    pub trees: Vec<Vec<Page>>,
    /// For each tree, its stored nodes.
    pub nodes: Vec<Vec<Extent>>,
}

pub(super) fn outline(member: &Member) -> Result<Vec<u8>> {
    let nowhere = Pointer { block: RESERVED_BLOCKS, stored_bytes: 1, plain_bytes: 1, ..Pointer::default() };
    let mut outline = member.map_trees(|tree, _| {
        Ok(Tree {
            rows: tree.rows,
            root: (tree.rows > 0).then_some(Child::Stored(nowhere)),
            ..Tree::default()
        })
    })?;
    outline.extensions.remove(&ORIGIN);
    Ok(outline.encode())
}

impl Listed {
    fn read(pager: &Pager, name: String, member: Arc<Member>) -> Result<Listed> {
        if member.write_features != 0 {
            return Err(unknown_features(&format!("member {name:?}"), "copy", member.write_features));
        }
        let list = |(tree, _): (&Tree, _)| {
            interrupt::check()?;
            let (mut pages, mut nodes) = (Vec::new(), Vec::new());
            let mut visit = |located: &Located, height| match &located.child {
                Child::Stored(pointer) if height == 0 => {
                    pages.push(Page { rows: located.row_count(), pointer: *pointer, fresh: None });
                }
                Child::FreshPage(page) => {
                    let (stored_bytes, checksum) = (page.len() as u32, checksum(page));
                    let pointer = Pointer {
                        block: 0,
                        checksum,
                        born: u64::MAX,
                        stored_bytes,
                        plain_bytes: stored_bytes,
                    };
                    pages.push(Page { rows: located.row_count(), pointer, fresh: Some(page.clone()) });
                }
                Child::Stored(pointer) => push_extent(&mut nodes, pointer.extent()),
                Child::FreshNode(_) => {}
            };
            tree.walk(pager, &mut visit, &mut |_, error| Err(error.in_member(&name)))?;
            Ok::<_, Error>((pages, nodes))
        };
        let (trees, nodes) = member.trees().into_iter().map(list).collect::<Result<_>>()?;
        Ok(Listed { outline: outline(&member)?, name, member, trees, nodes })
    }
}

/// The members of one unit, in the order of their names.
pub(super) struct Unit {
    pub members: Vec<Listed>,
    is_whole: bool,
}

pub(super) fn digest<'a>(members: impl Iterator<Item = (&'a str, &'a [u8], &'a [Vec<Page>])>) -> u128 {
    let (mut hasher, mut bytes) = (XxHash3_128::new(), Vec::new());
    for (name, outline, trees) in members {
        bytes.clear();
        bytes.put_bytes(name.as_bytes());
        bytes.put_bytes(outline);
        bytes.extend(trees.iter().flat_map(|pages| digest_pages(pages).to_le_bytes()));
        hasher.write(&bytes);
    }
    hasher.finish_128()
}

impl Request<'_> {
    /// Each unit's one member, or none for the whole library.
    pub(super) fn units(&self) -> Vec<Option<&str>> {
        let names: std::collections::BTreeSet<_> =
            self.members.iter().map(|name| Some(name.as_str())).collect();
        if names.is_empty() { vec![None] } else { names.into_iter().collect() }
    }
}

impl Unit {
    pub fn read(pager: &Pager, catalog: &Catalog, only: Option<&str>) -> Result<Unit> {
        let names = only.map_or_else(|| catalog.names(pager), |name| Ok(vec![name.to_owned()]))?;
        let mut members = Vec::with_capacity(names.len());
        for name in names {
            if let Some(member) = catalog.get(pager, &name)? {
                members.push(Listed::read(pager, name, member)?);
            }
        }
        Ok(Unit { members, is_whole: only.is_none() })
    }

    pub fn digest(&self) -> u128 {
        digest(self.members.iter().map(|listed| (&*listed.name, &*listed.outline, &*listed.trees)))
    }

    pub fn state(&self) -> State {
        let origin = |listed: &Listed| {
            Origin::decode(&mut Reader::new(listed.member.extensions.get(&ORIGIN)?, "")).ok()
        };
        let origin = self.members.iter().filter_map(origin).find(|origin| origin.is_whole == self.is_whole);
        if self.members.is_empty() { State::Empty } else { State::Holds { digest: self.digest(), origin } }
    }
}

/// What a destination holds of a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// There is no library.
    Absent,
    Empty,
    Holds {
        digest: u128,
        origin: Option<Origin>,
    },
}

impl State {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            State::Absent => out.push(0),
            State::Empty => out.push(1),
            State::Holds { digest, origin } => {
                out.push(2 + u8::from(origin.is_some()));
                out.extend(digest.to_le_bytes());
                origin.iter().for_each(|origin| origin.encode(out));
            }
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<State> {
        Ok(match reader.at_most(3)? {
            0 => State::Absent,
            1 => State::Empty,
            tag => State::Holds {
                digest: u128::from_le_bytes(reader.array()?),
                origin: (tag == 3).then(|| Origin::decode(reader)).transpose()?,
            },
        })
    }

    /// Whether `source` may be written over this, and if it is an update, the checkpoint that it builds on.
    pub fn admit(
        &self,
        source: &Origin,
        only: Option<&str>,
        request: &Request,
    ) -> Result<Option<u64>, Refusal> {
        let State::Holds { digest, origin } = *self else { return Ok(None) };
        let refusal = match origin.filter(|origin| origin.library_id == source.library_id) {
            None => Refusal::Exists(match only {
                Some(name) => format!("the destination has another member {name:?}; --replace overwrites it"),
                None => "the destination is another library; --replace overwrites it".into(),
            }),
            Some(origin) if origin.digest != digest => {
                diverged(only, "it has been written to since it was made")
            }
            Some(origin) if origin.commit > source.commit => diverged(only, "it is newer than the source"),
            Some(origin)
                if origin.commit == source.commit
                    && origin.checkpoint == source.checkpoint
                    && digest != source.digest =>
            {
                diverged(only, OTHER_HISTORY)
            }
            Some(origin) => return Ok((!request.resend).then_some(origin.checkpoint)),
        };
        if request.replace { Ok(None) } else { Err(refusal) }
    }
}

pub(super) const OTHER_HISTORY: &str = "the source no longer has the history that it was made from";

pub(super) fn diverged(only: Option<&str>, cause: &str) -> Refusal {
    let copy = only.map_or_else(|| "the copy".to_owned(), |name| format!("the copy of member {name:?}"));
    Refusal::Diverged(format!("{copy} has diverged: {cause}. --replace discards what it holds"))
}

/// What `copy` holds of the request's units, for [`plan`](super::plan).
pub fn holding(copy: Option<&Library>, request: &Request) -> Result<Vec<u8>> {
    let (snapshot, mut out) = (copy.map(Library::snapshot).transpose()?, Vec::new());
    for only in request.units() {
        match &snapshot {
            Some(snapshot) => {
                Unit::read(snapshot.pager(), &snapshot.state().catalog, only)?.state().encode(&mut out)
            }
            None => State::Absent.encode(&mut out),
        }
    }
    Ok(out)
}
