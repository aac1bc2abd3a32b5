//! Copy-on-write trees of pages, whose entries count rows so that row *n* is found by descent.
//!
//! 1. A stored node's children are all stored, and stored bytes never change.
//! 2. What a commit changed and no checkpoint has written yet hangs in the same tree as fresh pages and
//!    nodes, so readers need no overlay.
//! 3. Every child has at least one row, and all pages are at the same depth.

mod cursor;
mod locate;
mod node;
mod persist;
mod relocate;
mod restamp;
mod splice;

use std::ops::Range;
use std::sync::Arc;

use boundlib_io::{Extent, SharedBytes};

pub(crate) use cursor::Cursor;
pub(crate) use node::Node;
pub(crate) use relocate::Relocation;
pub(crate) use splice::Replacement;

use crate::error::{Error, Result};
use crate::limits::ROWS_MAX;
use crate::store::{Pager, Pointer, push_extent};
use crate::wire::{Put, Reader};

const HEIGHT_MAX: u8 = 16;

#[derive(Clone)]
pub(crate) enum Child {
    Stored(Pointer),
    /// Never compressed.
    FreshPage(Arc<[u8]>),
    FreshNode(Arc<Node>),
}

impl Child {
    pub fn pointer(&self) -> Option<&Pointer> {
        match self {
            Child::Stored(pointer) => Some(pointer),
            _ => None,
        }
    }

    /// A page's size once decompressed.
    pub fn plain_bytes(&self) -> usize {
        match self {
            Child::Stored(pointer) => pointer.plain_bytes as usize,
            Child::FreshPage(page) => page.len(),
            Child::FreshNode(_) => 0,
        }
    }
}

/// A page or a node, and the rows below it.
#[derive(Clone)]
pub(crate) struct Located {
    pub rows: Range<u64>,
    pub child: Child,
}

impl Located {
    pub fn row_count(&self) -> u64 {
        self.rows.end - self.rows.start
    }

    /// The page, plain, through the pool.
    pub fn page(&self, pager: &Pager) -> Result<SharedBytes> {
        match &self.child {
            Child::Stored(pointer) => pager.page(pointer).map_err(|error| error.in_rows(self.rows.clone())),
            Child::FreshPage(page) => Ok(page.clone().into()),
            Child::FreshNode(_) => Err(misshapen()),
        }
    }

    /// The node, which must be of this height.
    pub fn node(&self, pager: &Pager, height: u8) -> Result<Arc<Node>> {
        let node = match &self.child {
            Child::Stored(pointer) => pager.parsed(pointer),
            Child::FreshNode(node) => Ok(node.clone()),
            Child::FreshPage(_) => Err(misshapen()),
        };
        node.and_then(|node| self.check(node, height)).map_err(|error| error.in_rows(self.rows.clone()))
    }

    fn check(&self, node: Arc<Node>, height: u8) -> Result<Arc<Node>> {
        if node.height == height && node.rows() == self.row_count() { Ok(node) } else { Err(misshapen()) }
    }
}

fn misshapen() -> Error {
    Error::corrupt("a tree node disagrees with its parent")
}

/// The pointers of those that are stored.
pub(crate) fn stored(list: &[Located]) -> Vec<Pointer> {
    let mut pointers = Vec::with_capacity(list.len());
    pointers.extend(list.iter().filter_map(|located| located.child.pointer()));
    pointers
}

fn blame(list: &[Located], (position, error): (usize, Error)) -> Error {
    match list.iter().filter(|located| located.child.pointer().is_some()).nth(position) {
        Some(located) => error.in_rows(located.rows.clone()),
        None => error,
    }
}

/// The pages, plain, with all the pool's misses read as one list.
pub(crate) fn load_pages(pager: &Pager, list: &[Located]) -> Result<Vec<SharedBytes>> {
    let mut read = pager.pages(&stored(list)).map_err(|failure| blame(list, failure))?.into_iter();
    list.iter()
        .map(|located| match &located.child {
            Child::Stored(_) => read.next().ok_or_else(misshapen),
            _ => located.page(pager),
        })
        .collect()
}

/// The nodes, with all the pool's misses read as one list.
fn load_nodes(pager: &Pager, list: &[Located], height: u8, admit: bool) -> Result<Vec<Arc<Node>>> {
    let mut read =
        pager.parsed_list(&stored(list), admit).map_err(|failure| blame(list, failure))?.into_iter();
    list.iter()
        .map(|located| match &located.child {
            Child::Stored(_) => located
                .check(read.next().ok_or_else(misshapen)?, height)
                .map_err(|error| error.in_rows(located.rows.clone())),
            _ => located.node(pager, height),
        })
        .collect()
}

#[derive(Clone, Default)]
pub(crate) struct Tree {
    pub rows: u64,
    /// Levels of nodes above the pages. At zero the root is itself the only page.
    pub height: u8,
    pub root: Option<Child>,
    /// The blocks of all its stored pages and nodes.
    pub blocks: u64,
}

impl Tree {
    pub fn top(&self) -> Option<Located> {
        self.root.clone().map(|child| Located { rows: 0..self.rows, child })
    }

    pub fn has_fresh(&self) -> bool {
        self.root.as_ref().is_some_and(|root| root.pointer().is_none())
    }

    /// Only for a tree with nothing fresh.
    pub fn encode(&self, out: &mut Vec<u8>) {
        debug_assert!(!self.has_fresh());
        out.put_varint(self.rows);
        out.put_varint(self.blocks);
        out.push(self.height);
        Pointer::encode_optional(self.root.as_ref().and_then(Child::pointer), out);
    }

    pub fn decode(reader: &mut Reader) -> Result<Tree> {
        let (rows, blocks, height) = (reader.at_most(ROWS_MAX)?, reader.at_most(ROWS_MAX)?, reader.u8()?);
        let root = Pointer::decode_optional(reader)?.map(Child::Stored);
        reader.require(height <= HEIGHT_MAX && root.is_some() == (rows > 0))?;
        Ok(Tree { rows, height, root, blocks })
    }

    /// Shows `visit` every page and node with its height, parents first and pages in order. A node that
    /// can't be read goes to `damaged`, and the walk goes on without its children if that returns `Ok`.
    pub fn walk(
        &self,
        pager: &Pager,
        visit: &mut dyn FnMut(&Located, u8),
        damaged: &mut dyn FnMut(&Located, Error) -> Result<()>,
    ) -> Result<()> {
        let mut enter = |located: &Located, height| {
            visit(located, height);
            true
        };
        self.walk_where(pager, &mut enter, damaged)
    }

    /// The same, going below a node only if `enter` returns true for it.
    pub fn walk_where(
        &self,
        pager: &Pager,
        enter: &mut dyn FnMut(&Located, u8) -> bool,
        damaged: &mut dyn FnMut(&Located, Error) -> Result<()>,
    ) -> Result<()> {
        walk_level(pager, Vec::from_iter(self.top()), self.height, enter, damaged)
    }

    /// Adds the extents of all its stored pages and nodes. Those under a damaged node can't be found, and
    /// stay lost until the library is compacted.
    pub fn collect_extents(&self, pager: &Pager, extents: &mut Vec<Extent>) -> Result<()> {
        let mut visit = |located: &Located, _| {
            if let Some(extent) = located.child.pointer().map(Pointer::extent) {
                push_extent(extents, extent);
            }
        };
        self.walk(pager, &mut visit, &mut |_, error| {
            if let Error::Corrupt(_) = error { Ok(()) } else { Err(error) }
        })
    }
}

fn walk_level(
    pager: &Pager,
    mut level: Vec<Located>,
    height: u8,
    enter: &mut dyn FnMut(&Located, u8) -> bool,
    damaged: &mut dyn FnMut(&Located, Error) -> Result<()>,
) -> Result<()> {
    level.retain(|located| enter(located, height));
    if height == 0 {
        return Ok(());
    }
    let nodes: Vec<Result<Arc<Node>>> = match load_nodes(pager, &level, height, false) {
        Ok(nodes) => nodes.into_iter().map(Ok).collect(),
        Err(_) => level.iter().map(|located| located.node(pager, height)).collect(),
    };
    for (located, node) in level.iter().zip(nodes) {
        match node {
            Ok(node) => {
                let children: Vec<_> = node.located(located.rows.start).collect();
                walk_level(pager, children, height - 1, enter, damaged)?;
            }
            Err(error) => damaged(located, error)?,
        }
    }
    Ok(())
}
