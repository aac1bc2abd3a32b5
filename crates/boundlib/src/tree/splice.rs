//! The one way to change a tree: replace runs of pages with other pages.

use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;
use std::vec::IntoIter;

use boundlib_io::Extent;

use super::node::FANOUT;
use super::{Child, Located, Node, Tree, load_nodes};
use crate::error::{Error, Result};
use crate::limits::ROWS_MAX;
use crate::store::{Pager, push_extent};

/// A child and the number of rows below it.
type Entry = (u64, Child);

pub(crate) struct Replacement {
    /// The rows of whole pages, or an empty range at the end of the tree.
    pub rows: Range<u64>,
    pub pages: Vec<Entry>,
}

struct Splice<'a> {
    pager: &'a Pager,
    replacements: Peekable<IntoIter<Replacement>>,
    freed: &'a mut Vec<Extent>,
    freed_blocks: u64,
    total_rows: u64,
}

impl Tree {
    pub fn append(&mut self, pager: &Pager, pages: Vec<Entry>, freed: &mut Vec<Extent>) -> Result<()> {
        self.splice(pager, vec![Replacement { rows: self.rows..self.rows, pages }], freed)
    }

    /// Applies replacements that are in ascending order and don't overlap, and adds the stored pages and
    /// nodes that they displace to `freed`.
    pub fn splice(
        &mut self,
        pager: &Pager,
        mut replacements: Vec<Replacement>,
        freed: &mut Vec<Extent>,
    ) -> Result<()> {
        replacements.retain(|replacement| !replacement.rows.is_empty() || !replacement.pages.is_empty());
        if replacements.is_empty() {
            return Ok(());
        }
        let pages = replacements.iter().flat_map(|replacement| &replacement.pages);
        let added_blocks: u64 =
            pages.filter_map(|(_, page)| page.pointer()).map(|page| page.extent().blocks).sum();
        if let [Replacement { rows, pages }] = &replacements[..]
            && let [(count, page)] = &pages[..]
            && rows.is_empty()
            && self.rows + count <= ROWS_MAX
            && let Some(root) = self.root.as_ref().and_then(|root| with_last_page(root, *count, page))
        {
            (self.root, self.rows, self.blocks) = (Some(root), self.rows + count, self.blocks + added_blocks);
            return Ok(());
        }
        let replacements = replacements.into_iter().peekable();
        let mut splice = Splice { pager, replacements, freed, freed_blocks: 0, total_rows: self.rows };
        let mut height = if self.root.is_some() { self.height } else { 0 };
        let mut level = Vec::new();
        splice.rebuild(self.top().into_iter(), height, &mut level)?;
        while level.len() > 1 {
            height += 1;
            let entries = std::mem::take(&mut level);
            group(entries, height, true, &mut level);
        }
        let (rows, mut root) = level.pop().map_or((0, None), |(rows, child)| (rows, Some(child)));
        if rows > ROWS_MAX {
            return Err(Error::Limit(format!("a member holds at most {ROWS_MAX} rows")));
        }
        while let Some(Child::FreshNode(node)) = &root
            && let [only] = &node.children[..]
        {
            root = Some(only.clone());
            height -= 1;
        }
        let blocks = (self.blocks + added_blocks).saturating_sub(splice.freed_blocks);
        *self = Tree { rows, height: if root.is_some() { height } else { 0 }, root, blocks };
        Ok(())
    }
}

/// A small append's short cut: one more page under a path that is already fresh and has room.
fn with_last_page(child: &Child, rows: u64, page: &Child) -> Option<Child> {
    let Child::FreshNode(node) = child else { return None };
    let (kept, last) = match node.height {
        1 if node.children.len() >= FANOUT => return None,
        1 => (node.children.len(), page.clone()),
        _ => (node.children.len() - 1, with_last_page(node.children.last()?, rows, page)?),
    };
    let ends = node.ends[..kept].iter().copied().chain([node.rows() + rows]).collect();
    let children = node.children[..kept].iter().cloned().chain([last]).collect();
    Some(Child::FreshNode(Arc::new(Node { height: node.height, ends, children })))
}

impl Splice<'_> {
    /// Adds to `out` what becomes of some siblings of this height.
    fn rebuild(
        &mut self,
        siblings: impl Iterator<Item = Located>,
        height: u8,
        out: &mut Vec<Entry>,
    ) -> Result<()> {
        if height == 0 {
            self.rebuild_pages(siblings, out);
            return Ok(());
        }
        let siblings: Vec<_> = siblings.collect();
        for (index, located) in siblings.iter().enumerate() {
            let is_last = located.rows.end == self.total_rows;
            let next = self.replacements.peek().map(|next| next.rows.clone());
            let Some(next) = next.filter(|next| next.start < located.rows.end || is_last) else {
                out.push((located.row_count(), located.child.clone()));
                continue;
            };
            if next.start <= located.rows.start || index == 0 {
                // A long replacement takes every node in its way, so they are read as one list.
                let covered =
                    siblings[index..].iter().take_while(|sibling| sibling.rows.start < next.end).count();
                if covered > 1 && (index == 0 || siblings[index - 1].rows.start < next.start) {
                    load_nodes(self.pager, &siblings[index..index + covered], height, true)?;
                }
            }
            let node = located.node(self.pager, height)?;
            let reaches_end = is_last || next.end == self.total_rows;
            self.free(&located.child);
            let mut children = Vec::with_capacity(node.children.len() + 1);
            self.rebuild(node.located(located.rows.start), height - 1, &mut children)?;
            group(children, height, reaches_end, out);
        }
        Ok(())
    }

    fn rebuild_pages(&mut self, pages: impl Iterator<Item = Located>, out: &mut Vec<Entry>) {
        let mut end = 0;
        for page in pages {
            end = page.rows.end;
            match self.replacements.peek_mut().filter(|next| next.rows.contains(&page.rows.start)) {
                Some(replacement) => {
                    out.append(&mut replacement.pages);
                    self.replacements.next_if(|done| done.rows.end <= end);
                    self.free(&page.child);
                }
                None => out.push((page.row_count(), page.child)),
            }
        }
        if end == self.total_rows {
            out.extend(self.replacements.by_ref().flat_map(|appended| appended.pages));
        }
    }

    fn free(&mut self, child: &Child) {
        if let Some(pointer) = child.pointer() {
            self.freed_blocks += pointer.extent().blocks;
            push_extent(self.freed, pointer.extent());
        }
    }
}

/// Puts entries under new nodes. At the tree's end, where appends go, those are filled in turn; elsewhere
/// they share evenly, to leave room.
fn group(entries: Vec<Entry>, height: u8, is_last: bool, out: &mut Vec<Entry>) {
    let nodes = entries.len().div_ceil(FANOUT).max(1);
    let size = if is_last { FANOUT } else { entries.len().div_ceil(nodes) };
    let mut entries = entries.into_iter();
    while entries.len() > 0 {
        let node = Node::new(height, entries.by_ref().take(size));
        out.push((node.rows(), Child::FreshNode(Arc::new(node))));
    }
}
