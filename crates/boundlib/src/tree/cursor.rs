//! Going through a tree's pages in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Located, Node, Tree, load_nodes};
use crate::error::Result;
use crate::store::Pager;

/// Nodes read as one list, at most.
const NODES_AHEAD_MAX: usize = 64;

/// Yields the pages that overlap a range of rows.
pub(crate) struct Cursor {
    rows: Range<u64>,
    /// At each height, what has been found and not yet visited.
    found: Vec<VecDeque<Located>>,
    /// Lowest nodes already read, with their first rows.
    leaves: VecDeque<(u64, Arc<Node>)>,
    nodes_ahead: usize,
}

impl Cursor {
    pub fn new(tree: &Tree, rows: Range<u64>) -> Cursor {
        let mut found = vec![VecDeque::new(); usize::from(tree.height) + 1];
        found[usize::from(tree.height)].extend(tree.top().filter(|top| overlaps(&top.rows, &rows)));
        Cursor { rows, found, leaves: VecDeque::new(), nodes_ahead: 4 }
    }

    pub fn next(&mut self, pager: &Pager) -> Result<Option<Located>> {
        loop {
            if let Some(page) = self.found[0].pop_front() {
                return Ok(Some(page));
            }
            if let Some((first_row, leaf)) = self.leaves.pop_front() {
                self.descend(first_row, &leaf);
                continue;
            }
            let Some(height) = self.found.iter().position(|level| !level.is_empty()) else { return Ok(None) };
            let level = &mut self.found[height];
            let count = if height == 1 { level.len().min(self.nodes_ahead) } else { 1 };
            let list: Vec<_> = level.drain(..count).collect();
            // The few upper nodes, and the lone leaf of a short slice, are worth a place in the pool.
            let nodes = load_nodes(pager, &list, height as u8, count == 1)?;
            for (located, node) in list.iter().zip(nodes) {
                match height {
                    1 => self.leaves.push_back((located.rows.start, node)),
                    _ => self.descend(located.rows.start, &node),
                }
            }
            self.nodes_ahead = (self.nodes_ahead + count).min(NODES_AHEAD_MAX);
        }
    }

    fn descend(&mut self, first_row: u64, node: &Node) {
        let first = node.find(self.rows.start.saturating_sub(first_row));
        let children = (first..node.children.len()).map(|index| node.child(index, first_row));
        let end = self.rows.end;
        self.found[usize::from(node.height) - 1].extend(children.take_while(|child| child.rows.start < end));
    }
}

fn overlaps(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
