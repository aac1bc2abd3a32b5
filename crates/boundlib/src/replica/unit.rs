//! A unit's members, its digest, and where it came from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use twox_hash::XxHash3_128;

use super::{Refusal, Request};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::library::Library;
use crate::member::Member;
use crate::member::listing::{Listing, ORIGIN};
use crate::state::Tag;
use crate::store::{Pager, checksum};
use crate::wire::{Put, Reader};

/// Starts what a receiver says of its copy. The first release's started with a state, which is less than this.
const HOLDING_VERSION: u8 = 4;

/// The source's commit that a copy was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub library_id: [u8; 16],
    pub commit: u64,
    pub checkpoint: u64,
    pub is_whole: bool,
    pub digest: u128,
    /// The source's `History::mark_at` that commit.
    pub session: u64,
}

impl Origin {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = self.library_id.to_vec();
        out.put_varint(self.commit);
        out.put_varint(self.checkpoint);
        out.push(self.is_whole.into());
        out.extend(self.digest.to_le_bytes());
        out.put_varint(self.session);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Origin> {
        let mut reader = Reader::new(bytes, "a copy's origin");
        Ok(Origin {
            library_id: reader.array()?,
            commit: reader.varint()?,
            checkpoint: reader.varint()?,
            is_whole: reader.at_most(1)? == 1,
            digest: u128::from_le_bytes(reader.array()?),
            session: if reader.is_empty() { 0 } else { reader.varint()? },
        })
    }
}

/// The members of one unit, by name.
pub(super) struct Unit {
    pub members: BTreeMap<String, Listing>,
    is_whole: bool,
}

/// The digest of a unit whose members have these names and fingerprints.
pub(super) fn digest<'a>(members: impl Iterator<Item = (&'a String, Vec<u8>)>) -> u128 {
    let (mut hasher, mut bytes) = (XxHash3_128::new(), Vec::new());
    for (name, fingerprint) in members {
        bytes.clear();
        bytes.put_bytes(name.as_bytes());
        bytes.extend(fingerprint);
        hasher.write(&bytes);
    }
    hasher.finish_128()
}

impl Request<'_> {
    /// Each unit's one member, or none for the whole library.
    pub(super) fn units(&self) -> Vec<Option<&str>> {
        let names: BTreeSet<_> = self.members.iter().map(|name| Some(name.as_str())).collect();
        if names.is_empty() { vec![None] } else { names.into_iter().collect() }
    }
}

impl Unit {
    /// Lists each member as `prepare` makes it.
    pub fn read(
        pager: &Pager,
        catalog: &Catalog,
        only: Option<&str>,
        prepare: impl Fn(Arc<Member>) -> Result<Arc<Member>>,
    ) -> Result<Unit> {
        let mut members = BTreeMap::new();
        for name in only.map_or_else(|| catalog.names(pager), |name| Ok(vec![name.to_owned()]))? {
            let Some(member) = catalog.get(pager, &name)? else { continue };
            member.check_copyable(&name)?;
            let listing = prepare(member).and_then(|member| Listing::read(pager, member));
            let listing = listing.map_err(|error| error.in_member(&name))?;
            members.insert(name, listing);
        }
        Ok(Unit { members, is_whole: only.is_none() })
    }

    pub fn state(&self) -> State {
        if self.members.is_empty() {
            return State::Empty;
        }
        let origin = |listing: &Listing| Origin::decode(listing.member.extensions.get(&ORIGIN)?).ok();
        State::Holds {
            digest: digest(self.members.iter().map(|(name, listing)| (name, listing.fingerprint()))),
            origin: self.members.values().filter_map(origin).find(|origin| origin.is_whole == self.is_whole),
        }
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
                origin.iter().for_each(|origin| out.put_bytes(&origin.encode()));
            }
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<State> {
        Ok(match reader.at_most(3)? {
            0 => State::Absent,
            1 => State::Empty,
            tag => State::Holds {
                digest: u128::from_le_bytes(reader.array()?),
                origin: (tag == 3).then(|| Origin::decode(reader.bytes()?)).transpose()?,
            },
        })
    }

    /// Whether `source` may be written over this, and if it is an update, the origin that it builds on.
    /// `descends_from` says whether the source has that origin in its past.
    pub fn admit(
        &self,
        source: &Origin,
        descends_from: impl FnOnce(&Origin) -> bool,
        only: Option<&str>,
        request: &Request,
    ) -> Result<Option<Origin>, Refusal> {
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
            Some(origin) if descends_from(&origin) => return Ok(Some(origin)),
            Some(_) => diverged(only, OTHER_HISTORY),
        };
        if request.replace { Ok(None) } else { Err(refusal) }
    }
}

pub(super) const OTHER_HISTORY: &str = "the source no longer has the history that it was made from";

pub(super) fn diverged(only: Option<&str>, cause: &str) -> Refusal {
    let copy = only.map_or_else(|| "the copy".to_owned(), |name| format!("the copy of member {name:?}"));
    Refusal::Diverged(format!("{copy} has diverged: {cause}. --replace discards what it holds"))
}

/// What a receiver says of one unit.
pub(super) struct Holding {
    pub state: State,
    /// The members whose pages compaction has rewritten, so that none of them can be kept.
    pub rewritten: BTreeSet<String>,
    /// The `tag_id` of each tag that the mover brought, by the id of the library that it came from.
    pub tags: BTreeMap<Vec<u8>, BTreeSet<u64>>,
}

/// Tells a tag from any other of its library, even one that has had its name.
pub(super) fn tag_id(tag: &Tag) -> u64 {
    checksum(&[tag.name.as_bytes(), &tag.stamp.encode()].concat())
}

impl Holding {
    pub fn decode_all(bytes: &[u8], units: usize) -> Result<Vec<Holding>> {
        let mut reader = Reader::new(bytes, "what the other end said of its copy");
        if reader.u8()? != HOLDING_VERSION {
            return Err(other_release());
        }
        let mut decode = || {
            let state = State::decode(&mut reader)?;
            let rewritten = (0..reader.count()?).map(|_| reader.str().map(str::to_owned));
            let (rewritten, mut tags) = (rewritten.collect::<Result<_>>()?, BTreeMap::new());
            for _ in 0..reader.count()? {
                let source = reader.bytes()?.to_vec();
                tags.insert(source, (0..reader.count()?).map(|_| reader.u64()).collect::<Result<_>>()?);
            }
            Ok(Holding { state, rewritten, tags })
        };
        (0..units).map(|_| decode()).collect()
    }
}

pub(super) fn other_release() -> Error {
    Error::Format("the two ends run releases that copy libraries differently. Upgrade the older one.".into())
}

/// What `copy` holds of the request's units, for [`plan`](super::plan).
pub fn holding(copy: Option<&Library>, request: &Request) -> Result<Vec<u8>> {
    /// It must fit in one of the mover's messages. Any that are left out only cost a second attempt.
    const REWRITTEN_BYTES_MAX: usize = 64 << 10;
    let (snapshot, mut out) = (copy.map(Library::snapshot).transpose()?, vec![HOLDING_VERSION]);
    for only in request.units() {
        let read = |snapshot: &crate::state::Snapshot| {
            Unit::read(snapshot.pager(), &snapshot.state().catalog, only, Ok)
        };
        let unit = snapshot.as_ref().map(read).transpose()?;
        unit.as_ref().map_or(State::Absent, Unit::state).encode(&mut out);
        let (mut names, mut count) = (Vec::new(), 0);
        for (name, listing) in unit.iter().flat_map(|unit| &unit.members) {
            if listing.member.is_rewritten() && out.len() + names.len() < REWRITTEN_BYTES_MAX {
                names.put_bytes(name.as_bytes());
                count += 1;
            }
        }
        out.put_varint(count);
        out.extend(names);
        let mut tags: BTreeMap<Vec<u8>, Vec<u64>> = BTreeMap::new();
        if let Some(snapshot) = snapshot.as_ref().filter(|_| only.is_none()) {
            for tag in snapshot.state().tags.all(snapshot.pager())? {
                tag.source
                    .iter()
                    .for_each(|source| tags.entry(source.clone()).or_default().push(tag_id(&tag)));
            }
        }
        out.put_varint(tags.len() as u64);
        for (source, ids) in tags {
            out.put_bytes(&source);
            out.put_varint(ids.len() as u64);
            ids.into_iter().for_each(|id| out.put_u64(id));
        }
    }
    Ok(out)
}
