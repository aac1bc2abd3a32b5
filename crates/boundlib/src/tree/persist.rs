//! Storing a tree's fresh pages and nodes.

use std::sync::Arc;

use boundlib_io::Extent;

use super::{Child, Located, Node, Tree, misshapen};
use crate::error::Result;
use crate::store::{Batch, Pager, Pointer};

/// Nodes just written go to the pool when there are no more of them than this. More would flush it.
const REMEMBERED_NODES_MAX: usize = 16;

/// Pushes one page, given plain with its number of rows, in its stored form.
pub(crate) type PushPage<'a> = dyn FnMut(&mut Batch, &[u8], u64) -> Result<()> + 'a;

impl Tree {
    /// The fresh pages, in order.
    pub fn fresh_pages(&self) -> Vec<Located> {
        fn collect(located: Located, pages: &mut Vec<Located>) {
            match &located.child {
                Child::Stored(_) => {}
                Child::FreshPage(_) => pages.push(located),
                Child::FreshNode(node) => {
                    node.located(located.rows.start).for_each(|child| collect(child, pages))
                }
            }
        }
        let mut pages = Vec::new();
        if let Some(top) = self.top() {
            collect(top, &mut pages);
        }
        pages
    }

    /// Makes fresh the nodes that `should_move`, and those above them, so that they are stored again.
    pub fn loosen(
        &mut self,
        pager: &Pager,
        should_move: &dyn Fn(Extent) -> bool,
        freed: &mut Vec<Extent>,
    ) -> Result<()> {
        let mut extents = Vec::new();
        if let Some(top) = self.top() {
            self.root = Some(loosened(pager, top, self.height, should_move, &mut extents)?);
        }
        self.blocks = self.blocks.saturating_sub(extents.iter().map(|extent| extent.blocks).sum());
        freed.extend(extents);
        Ok(())
    }

    /// Stores all that is fresh, level by level, so that pages lie together and so do nodes.
    pub fn persist(&mut self, pager: &Pager, batch: &mut Batch, push_page: &mut PushPage) -> Result<()> {
        if !self.has_fresh() {
            return Ok(());
        }
        let homes = if batch.fills_holes() { self.homes(pager, &self.fresh_pages())? } else { Vec::new() };
        let ends_fresh = self.locate(pager, self.rows - 1).is_ok_and(|last| last.child.pointer().is_none());
        let Some(root) = &mut self.root else { return Ok(()) };
        let (mut bytes, mut homes) = (Vec::new(), homes.into_iter());
        for height in 0..=self.height {
            let (mut fresh, mut pointers) = (Vec::new(), Vec::<Pointer>::new());
            collect_fresh(root, self.rows, self.height - height, &mut fresh);
            for (position, (rows, child)) in fresh.iter().enumerate() {
                batch.aim(homes.next().flatten());
                if height == 0 && ends_fresh && position + 1 == fresh.len() {
                    // The next append replaces the last page, which would leave a hole among the others.
                    pointers = batch.place()?;
                }
                match child {
                    Child::FreshPage(page) => push_page(batch, page, *rows)?,
                    Child::FreshNode(node) => {
                        bytes.clear();
                        node.encode(&mut bytes)?;
                        batch.push(&bytes)?;
                    }
                    Child::Stored(_) => return Err(misshapen()),
                }
            }
            let remember = fresh.len() <= REMEMBERED_NODES_MAX;
            pointers.extend(batch.place()?);
            for ((_, child), pointer) in fresh.into_iter().zip(pointers) {
                self.blocks += pointer.extent().blocks;
                if let Child::FreshNode(node) = std::mem::replace(child, Child::Stored(pointer))
                    && remember
                {
                    pager.remember::<Node>(&pointer, Arc::unwrap_or_clone(node));
                }
            }
        }
        Ok(())
    }
}

/// Collects the fresh children `depth` levels below `child`, with their numbers of rows.
fn collect_fresh<'a>(child: &'a mut Child, rows: u64, depth: u8, out: &mut Vec<(u64, &'a mut Child)>) {
    match child {
        Child::Stored(_) => {}
        _ if depth == 0 => out.push((rows, child)),
        Child::FreshPage(_) => {}
        Child::FreshNode(node) => {
            let Node { ends, children, .. } = Arc::make_mut(node);
            let mut start = 0;
            for (child, &end) in children.iter_mut().zip(ends.iter()) {
                collect_fresh(child, end - start, depth - 1, out);
                start = end;
            }
        }
    }
}

fn loosened(
    pager: &Pager,
    located: Located,
    height: u8,
    should_move: &dyn Fn(Extent) -> bool,
    freed: &mut Vec<Extent>,
) -> Result<Child> {
    if height == 0 {
        return Ok(located.child);
    }
    let node = located.node(pager, height)?;
    let children =
        node.located(located.rows.start).map(|child| loosened(pager, child, height - 1, should_move, freed));
    let children: Vec<Child> = children.collect::<Result<_>>()?;
    if let Some(extent) = located.child.pointer().map(Pointer::extent) {
        if !should_move(extent) && children.iter().all(|child| child.pointer().is_some()) {
            return Ok(located.child);
        }
        freed.push(extent);
    }
    Ok(Child::FreshNode(Arc::new(Node { height, ends: node.ends.clone(), children })))
}
