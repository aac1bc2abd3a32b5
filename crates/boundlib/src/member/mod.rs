//! What the catalog says of a member: a table's design and trees, or a blob's tree.

pub(crate) mod design;
pub(crate) mod dictionary;
pub(crate) mod pages;
pub(crate) mod types;

use std::sync::Arc;

use arrow_array::ArrayRef;
use boundlib_io::Extent;

pub(crate) use design::{Design, Group, Plan};
pub(crate) use dictionary::Dictionary;

use crate::error::Result;
use crate::limits::ROWS_MAX;
use crate::store::root::unknown_features;
use crate::store::{Batch, Pager};
use crate::tree::Tree;
use crate::wire::{Extensions, Put, Reader};

const TABLE: u8 = 0;
const BLOB: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MemberKind {
    Table,
    Blob,
}

impl std::fmt::Display for MemberKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["table", "blob"][*self as usize])
    }
}

#[derive(Clone)]
pub(crate) struct TableState {
    pub design: Arc<Design>,
    pub rows: u64,
    /// One for each group, all of `rows` rows.
    pub trees: Vec<Tree>,
    pub dictionaries: Vec<Arc<Dictionary>>,
}

impl TableState {
    pub fn empty(design: Arc<Design>) -> TableState {
        let trees = vec![Tree::default(); design.groups.len()];
        let dictionaries = design.dictionaries.iter().map(|_| Arc::default()).collect();
        TableState { design, rows: 0, trees, dictionaries }
    }

    pub fn dictionary_values(&self, pager: &Pager, index: usize) -> Result<&ArrayRef> {
        self.dictionaries[index].values(pager, &self.design.dictionaries[index])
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
    /// Features that a release must know to change, move or free this member. This one knows none.
    pub write_features: u64,
    pub extensions: Extensions,
    pub body: Body,
}

impl Member {
    pub fn new(body: Body) -> Member {
        Member { write_features: 0, extensions: Extensions::new(), body }
    }

    pub fn with_body(&self, body: Body) -> Member {
        Member { write_features: self.write_features, extensions: self.extensions.clone(), body }
    }

    pub fn kind(&self) -> MemberKind {
        match self.body {
            Body::Table(_) => MemberKind::Table,
            Body::Blob(_) => MemberKind::Blob,
        }
    }

    /// Each tree, with the group whose pages it holds unless it is a blob's.
    pub fn trees(&self) -> Vec<(&Tree, Option<&Group>)> {
        match &self.body {
            Body::Blob(tree) => vec![(tree, None)],
            Body::Table(table) => {
                let trees =
                    table.trees.iter().chain(table.dictionaries.iter().map(|dictionary| &dictionary.tree));
                let groups = table
                    .design
                    .groups
                    .iter()
                    .chain(table.design.dictionaries.iter().map(|(_, group)| group));
                trees.zip(groups.map(Some)).collect()
            }
        }
    }

    /// The same member with its rows in other trees, made in the order of `trees`.
    pub fn map_trees(
        &self,
        mut convert: impl FnMut(&Tree, Option<&Group>) -> Result<Tree>,
    ) -> Result<Member> {
        let mut trees =
            self.trees().into_iter().map(|(tree, group)| convert(tree, group)).collect::<Result<Vec<_>>>()?;
        Ok(self.with_body(match &self.body {
            Body::Blob(_) => Body::Blob(trees.swap_remove(0)),
            Body::Table(table) => {
                let moved = table.dictionaries.iter().zip(trees.split_off(table.trees.len()));
                let dictionaries = moved.map(|(dictionary, tree)| dictionary.moved_to(tree)).collect();
                Body::Table(Arc::new(TableState {
                    design: table.design.clone(),
                    rows: table.rows,
                    trees,
                    dictionaries,
                }))
            }
        }))
    }

    pub fn blocks(&self) -> u64 {
        self.trees().iter().map(|(tree, _)| tree.blocks).fold(0, u64::saturating_add)
    }

    /// About the size of its catalog entry.
    pub fn entry_bytes(&self) -> usize {
        match &self.body {
            Body::Blob(_) => 32,
            Body::Table(table) => {
                table.design.encoded().len() + 28 * (table.trees.len() + table.dictionaries.len())
            }
        }
    }

    /// The same member with nothing fresh.
    pub fn persist(&self, pager: &Pager, batch: &mut Batch, freed: &mut Vec<Extent>) -> Result<Member> {
        self.map_trees(|tree, group| {
            let mut tree = tree.clone();
            if let Some(group) = group.filter(|_| tree.has_fresh()) {
                pages::repack_fresh(pager, &mut tree, group, freed)?;
            }
            tree.persist(pager, batch, &mut |batch, page, rows| match group {
                Some(group) => group.paging.push(&group.shape, page, rows, batch),
                None => batch.push(page),
            })?;
            Ok(tree)
        })
    }

    /// Only for a member with nothing fresh.
    pub fn encode(&self) -> Vec<u8> {
        let read_features = 0;
        let mut out = Vec::with_capacity(self.entry_bytes() + 16);
        out.put_varint(read_features);
        out.put_varint(self.write_features);
        match &self.body {
            Body::Blob(_) => out.push(BLOB),
            Body::Table(table) => {
                out.push(TABLE);
                out.put_varint(table.rows);
                out.put_bytes(table.design.encoded());
            }
        }
        self.trees().iter().for_each(|(tree, _)| tree.encode(&mut out));
        out.put_extensions(&self.extensions);
        out
    }

    pub fn decode(bytes: &[u8], name: &str) -> Result<Member> {
        let mut reader = Reader::new(bytes, "a catalog entry");
        let (read_features, write_features) = (reader.varint()?, reader.varint()?);
        if read_features != 0 {
            return Err(unknown_features(&format!("member {name:?}"), "read", read_features));
        }
        let body = match reader.u8()? {
            BLOB => Body::Blob(Tree::decode(&mut reader)?),
            TABLE => {
                let (rows, design) = (reader.at_most(ROWS_MAX)?, Design::decode(reader.bytes()?)?);
                let trees: Vec<_> =
                    design.groups.iter().map(|_| Tree::decode(&mut reader)).collect::<Result<_>>()?;
                reader.require(trees.iter().all(|tree| tree.rows == rows))?;
                let dictionaries =
                    design.dictionaries.iter().map(|_| Tree::decode(&mut reader).map(Dictionary::new));
                let dictionaries = dictionaries.collect::<Result<_>>()?;
                Body::Table(Arc::new(TableState { design, rows, trees, dictionaries }))
            }
            _ => return Err(reader.malformed()),
        };
        Ok(Member { write_features, extensions: reader.extensions()?, body })
    }
}
