//! Finding the pages that hold given rows.

use super::{Located, Tree, load_nodes, misshapen};
use crate::error::Result;
use crate::store::Pager;

impl Tree {
    /// The page that holds `row`, which is below `rows`.
    pub fn locate(&self, pager: &Pager, row: u64) -> Result<Located> {
        self.descend(pager, row, 0)
    }

    /// Where each of `pages` would lie in scan order.
    pub fn homes(&self, pager: &Pager, pages: &[Located]) -> Result<Vec<Option<u64>>> {
        let home = |row: u64| {
            let parent = self.descend(pager, row, 1)?;
            if self.height == 0 {
                return Ok(None);
            }
            let node = parent.node(pager, 1)?;
            Ok(node.home(node.find(row - parent.rows.start)))
        };
        pages.iter().map(|page| home(page.rows.start)).collect()
    }

    /// What holds `row` at the height `floor`, or the top of a tree that is lower.
    #[inline]
    fn descend(&self, pager: &Pager, row: u64, floor: u8) -> Result<Located> {
        let mut located = self.top().filter(|top| top.rows.contains(&row)).ok_or_else(misshapen)?;
        for height in (floor + 1..=self.height).rev() {
            let node = located.node(pager, height)?;
            located = node.child(node.find(row - located.rows.start), located.rows.start);
        }
        Ok(located)
    }

    /// The pages that hold `rows`, which are in ascending order and in range. Each page comes once, and
    /// each level of the tree is one request list.
    pub fn locate_all(&self, pager: &Pager, rows: &[u64]) -> Result<Vec<Located>> {
        let mut level: Vec<Located> = self.top().filter(|_| !rows.is_empty()).into_iter().collect();
        for height in (1..=self.height).rev() {
            let nodes = load_nodes(pager, &level, height, true)?;
            let mut below: Vec<Located> =
                Vec::with_capacity(if height == 1 { rows.len().min(1 << 16) } else { 0 });
            let mut rest = rows;
            for (located, node) in level.iter().zip(nodes) {
                while let Some(&row) = rest.first().filter(|row| located.rows.contains(row)) {
                    let child = node.child(node.find(row - located.rows.start), located.rows.start);
                    rest = &rest[leading(rest, child.rows.end)..];
                    below.push(child);
                }
            }
            level = below;
        }
        Ok(level)
    }
}

/// How many of the ascending `rows` are below `end`. There are usually few, so the search starts small.
fn leading(rows: &[u64], end: u64) -> usize {
    let mut reach = 2;
    while rows.get(reach).is_some_and(|&row| row < end) {
        reach *= 4;
    }
    rows[..reach.min(rows.len())].partition_point(|&row| row < end)
}
