//! What the catalog says of a member: a table's definition and trees, or a blob's tree.

mod codebook;
mod cutter;
pub(crate) mod definition;
pub(crate) mod dictionary;
mod generations;
mod hidden;
pub(crate) mod listing;
pub(crate) mod pages;
mod paging;
mod refill;
mod retired;
mod table;

use std::sync::Arc;

use boundlib_io::Extent;

pub(crate) use cutter::Cutter;
pub(crate) use definition::{Declaration, Definition, Group};
pub(crate) use dictionary::Dictionary;
pub(crate) use generations::Generations;
pub(crate) use hidden::{Hidden, HiddenKind};
pub(crate) use paging::{PageSink, Paging};
pub(crate) use retired::Retired;
pub(crate) use table::{TableState, TreeRole};

use crate::error::Result;

use crate::store::root::unknown_features;
use crate::store::{Batch, Pager, Stamp};
use crate::tree::Tree;
use crate::wire::{Extensions, Put, Reader};

const TABLE: u8 = 0;
const BLOB: u8 = 1;
/// The feature that a release must know to read packed pages.
const PACKED: u64 = 1;
/// The tag of the extension that says who last changed the member, and when.
const STAMP: u64 = 5;
const KNOWN_READ_FEATURES: u64 = PACKED | retired::READ_FEATURE;

/// What a member holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MemberKind {
    /// Rows of Arrow columns.
    Table,
    /// Plain bytes.
    Blob,
}

impl std::fmt::Display for MemberKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["table", "blob"][*self as usize])
    }
}

#[derive(Clone)]
pub(crate) enum Body {
    Table(Arc<TableState>),
    /// A tree whose rows are bytes.
    Blob(Tree),
}

#[derive(Clone)]
pub(crate) struct Member {
    /// Features that a release must know to change, move or free this member, and that this one doesn't.
    pub write_features: u64,
    pub extensions: Extensions,
    pub body: Body,
    /// `None` if a release that doesn't say made the last change.
    pub changed: Option<Stamp>,
    pub generations: Generations,
}

impl Member {
    pub fn new(body: Body) -> Member {
        Member {
            write_features: 0,
            extensions: Extensions::new(),
            body,
            changed: None,
            generations: Generations::default(),
        }
    }

    pub fn with_body(&self, body: Body) -> Member {
        Member { body, ..self.clone() }
    }

    pub fn kind(&self) -> MemberKind {
        match self.body {
            Body::Table(_) => MemberKind::Table,
            Body::Blob(_) => MemberKind::Blob,
        }
    }

    /// Each tree, with the group whose pages it holds unless it is a blob's. Those of its generations come last.
    pub fn trees(&self) -> Vec<(&Tree, Option<&Group>)> {
        let mut trees = self.own_trees();
        trees.extend(self.generations.earlier.iter().flat_map(Member::own_trees));
        trees
    }

    fn own_trees(&self) -> Vec<(&Tree, Option<&Group>)> {
        match &self.body {
            Body::Blob(tree) => vec![(tree, None)],
            Body::Table(table) => {
                table.all_trees().into_iter().map(|(tree, group, _)| (tree, Some(group))).collect()
            }
        }
    }

    /// The same member with its rows in other trees, made in the order of `trees`.
    pub fn map_trees(
        &self,
        mut convert: impl FnMut(&Tree, Option<&Group>) -> Result<Tree>,
    ) -> Result<Member> {
        self.map_bodies(|body| {
            Ok(match body {
                Body::Blob(tree) => Body::Blob(convert(tree, None)?),
                Body::Table(table) => {
                    Body::Table(Arc::new(table.map_trees(&mut |tree, group| convert(tree, Some(group)))?))
                }
            })
        })
    }

    /// Converts its own body, then those of its generations.
    fn map_bodies(&self, mut convert: impl FnMut(&Body) -> Result<Body>) -> Result<Member> {
        let member = self.with_body(convert(&self.body)?);
        let generations = self.generations.map(|earlier| Ok(earlier.with_body(convert(&earlier.body)?)))?;
        Ok(Member { generations, ..member })
    }

    /// Whether both are the same stored pages under the same definitions, whoever last changed them.
    pub fn is_same(&self, other: &Member) -> bool {
        let entry = |member: &Member| {
            let is_stored = member.trees().iter().all(|(tree, _)| !tree.has_fresh());
            is_stored.then(|| member.without_provenance().encode())
        };
        std::ptr::eq(self, other) || entry(self).is_some_and(|own| Some(own) == entry(other))
    }

    /// Fails if a later release has given it blocks that this one can't find.
    pub fn check_copyable(&self, name: &str) -> Result<()> {
        match self.write_features {
            0 => Ok(()),
            features => Err(unknown_features(&format!("member {name:?}"), "copy", features)),
        }
    }

    /// Without those of its generations.
    pub fn blocks(&self) -> u64 {
        self.own_trees().iter().map(|(tree, _)| tree.blocks).fold(0, u64::saturating_add)
    }

    /// About the memory that it takes, without its dictionaries' values.
    pub fn memory_bytes(&self) -> usize {
        /// A field, its place in a page, and its name in a map.
        const COLUMN_BYTES: usize = 600;
        let columns: usize =
            self.trees().iter().filter_map(|(_, group)| *group).map(|group| group.columns.len()).sum();
        // Its schema is there both encoded and parsed.
        2 * self.entry_bytes() + COLUMN_BYTES * (1 + columns)
    }

    /// About the size of its catalog entry.
    pub fn entry_bytes(&self) -> usize {
        /// A blob's tree, or a stamp.
        const PART_BYTES: usize = 32;
        let body_bytes = if let Body::Table(table) = &self.body { table.entry_bytes() } else { PART_BYTES };
        body_bytes + PART_BYTES + self.generations.earlier.iter().map(Member::entry_bytes).sum::<usize>()
    }

    /// The same member with the small pages that small commits left joined, as a checkpoint would store them.
    pub fn refilled(&self, pager: &Pager, freed: &mut Vec<Extent>) -> Result<Member> {
        self.map_bodies(|body| {
            Ok(match body {
                Body::Table(table) => Body::Table(Arc::new(refill::fresh_pages(pager, table, freed)?)),
                blob => blob.clone(),
            })
        })
    }

    /// The same member with nothing fresh.
    pub fn persist(&self, pager: &Pager, batch: &mut Batch, freed: &mut Vec<Extent>) -> Result<Member> {
        self.refilled(pager, freed)?.map_trees(|tree, group| {
            let mut tree = tree.clone();
            tree.persist(pager, batch, &mut |batch, page, rows| match group {
                Some(group) => group.paging.push(&group.page_schema, page, rows, batch),
                None => batch.push(page),
            })?;
            Ok(tree)
        })
    }

    /// Only for a member with nothing fresh.
    pub fn encode(&self) -> Vec<u8> {
        let is_packed = |(_, group): &(&Tree, Option<&Group>)| group.is_some_and(Group::is_packed);
        let has_retired = |(_, group): &(&Tree, Option<&Group>)| group.is_some_and(|g| !g.retired.is_empty());
        let read_features = if self.own_trees().iter().any(is_packed) { PACKED } else { 0 }
            | if self.trees().iter().any(has_retired) { retired::READ_FEATURE } else { 0 };
        let mut extensions = self.extensions.clone();
        let hidden = if let Body::Table(table) = &self.body { &table.hidden[..] } else { &[] };
        let mut out = Vec::with_capacity(self.entry_bytes() + 16);
        out.put_varint(read_features);
        let mut write_features =
            hidden.iter().fold(self.write_features, |all, hidden| all | hidden.kind.write_feature());
        if self.generations.keep > 0 {
            write_features |= generations::WRITE_FEATURE;
            extensions.insert(generations::EXTENSION, self.generations.encode());
        }
        extensions.extend(self.changed.iter().map(|stamp| (STAMP, stamp.encode())));
        out.put_varint(write_features);
        match &self.body {
            Body::Blob(tree) => {
                out.push(BLOB);
                tree.encode(&mut out);
            }
            Body::Table(table) => {
                out.push(TABLE);
                table.encode(&mut out);
            }
        }
        if !hidden.is_empty() {
            hidden::encode(hidden, extensions.entry(hidden::EXTENSION).or_default());
        }
        out.put_extensions(&extensions);
        out
    }

    pub fn decode(bytes: &[u8], name: &str) -> Result<Member> {
        let mut member = Member::decode_version(bytes, name)?;
        if let Some(list) = member.extensions.remove(&generations::EXTENSION) {
            member.generations = Generations::decode(&list, name)?;
            let earlier =
                member.generations.earlier.iter().fold(0, |all, earlier| all | earlier.write_features);
            member.write_features = (member.write_features | earlier) & !generations::WRITE_FEATURE;
        }
        Ok(member)
    }

    /// Leaves any generations among the extensions.
    fn decode_version(bytes: &[u8], name: &str) -> Result<Member> {
        let mut reader = Reader::new(bytes, "a catalog entry");
        let (read_features, write_features) = (reader.varint()?, reader.varint()?);
        if read_features & !KNOWN_READ_FEATURES != 0 {
            return Err(unknown_features(
                &format!("member {name:?}"),
                "read",
                read_features & !KNOWN_READ_FEATURES,
            ));
        }
        let mut body = match reader.u8()? {
            BLOB => Body::Blob(Tree::decode(&mut reader)?),
            TABLE => Body::Table(Arc::new(TableState::decode(&mut reader)?)),
            _ => return Err(reader.malformed()),
        };
        let mut extensions = reader.extensions()?;
        if let Body::Table(table) = &mut body
            && let Some(list) = extensions.remove(&hidden::EXTENSION)
        {
            Arc::make_mut(table).hidden = hidden::decode(&mut Reader::new(&list, "a catalog entry"), 0)?;
        }
        let changed = extensions.remove(&STAMP).map(|stamp| Stamp::decode(&stamp)).transpose()?;
        let write_features = write_features & !HiddenKind::known_write_features();
        Ok(Member { write_features, extensions, changed, ..Member::new(body) })
    }
}
