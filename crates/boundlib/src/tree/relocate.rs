//! Copying trees that share pages and nodes, so that the copies share them too.

use boundlib_io::Extent;
use foldhash::HashMap;

use super::{Child, Located, Node, Tree, stored};
use crate::error::Result;
use crate::interrupt;
use crate::store::{Batch, Pager, Pointer};

/// Pages are read in lists of about this size.
const LIST_BYTES: usize = 8 << 20;

/// Copies from one library, into the same or another. Nothing is freed, and what is fresh stays so.
pub(crate) struct Relocation<'a> {
    pub from: &'a Pager,
    should_move: &'a dyn Fn(Extent) -> bool,
    pub batch: Batch,
    /// By old block, what each page or node has become, with the blocks that it and all below it take.
    moved: HashMap<u64, (Pointer, u64)>,
}

impl<'a> Relocation<'a> {
    pub fn new(from: &'a Pager, should_move: &'a dyn Fn(Extent) -> bool, batch: Batch) -> Self {
        Relocation { from, should_move, batch, moved: HashMap::default() }
    }

    /// The copy can be read once `batch` is finished. After damage, other trees can still be copied.
    pub fn tree(&mut self, tree: &Tree) -> Result<Tree> {
        let Some(top) = tree.top() else { return Ok(tree.clone()) };
        let (root, blocks) = self.level(&[top], tree.height)?.swap_remove(0);
        Ok(Tree { root: Some(root), blocks, ..*tree })
    }

    fn level(&mut self, level: &[Located], height: u8) -> Result<Vec<(Child, u64)>> {
        if height == 0 {
            self.copy_pages(level)?;
        }
        let relocate = |located: &Located| match located.child.pointer() {
            Some(old) if self.moved.contains_key(&old.block) || height == 0 => {
                let (pointer, blocks) =
                    self.moved.get(&old.block).copied().unwrap_or((*old, old.extent().blocks));
                Ok((Child::Stored(pointer), blocks))
            }
            None if height == 0 => Ok((located.child.clone(), 0)),
            _ => self.node(located, height),
        };
        level.iter().map(relocate).collect()
    }

    fn node(&mut self, located: &Located, height: u8) -> Result<(Child, u64)> {
        interrupt::check()?;
        let old = located.node(self.from, height)?;
        let below: Vec<_> = old.located(located.rows.start).collect();
        let (children, blocks): (Vec<_>, Vec<_>) = self.level(&below, height - 1)?.into_iter().unzip();
        let is_same = children.iter().zip(&old.children).all(|(new, old)| new.pointer() == old.pointer());
        let (node, blocks) = (Node { height, ends: old.ends.clone(), children }, blocks.iter().sum::<u64>());
        let Some(&old) = located.child.pointer() else { return Ok((Child::FreshNode(node.into()), blocks)) };
        let mut pointer = old;
        if !is_same || (self.should_move)(old.extent()) {
            let mut bytes = Vec::new();
            node.encode(&mut bytes)?;
            pointer = self.batch.put(&bytes)?;
        }
        let blocks = blocks + pointer.extent().blocks;
        self.moved.insert(old.block, (pointer, blocks));
        Ok((Child::Stored(pointer), blocks))
    }

    fn copy_pages(&mut self, pages: &[Located]) -> Result<()> {
        let is_wanted = |pointer: &Pointer| {
            (self.should_move)(pointer.extent()) && !self.moved.contains_key(&pointer.block)
        };
        let pages: Vec<_> =
            pages.iter().filter(|page| page.child.pointer().is_some_and(is_wanted)).cloned().collect();
        let largest = stored(&pages).iter().map(|page| page.extent().size_bytes()).max().unwrap_or(1);
        for list in pages.chunks((LIST_BYTES / largest).max(1)) {
            let pointers = stored(list);
            let fetched = self.from.fetch(&pointers, self.from.is_cached(&pointers))?;
            // All are verified before any is pushed, so that damage leaves nothing waiting in the batch.
            let verify = |(index, page): (usize, &Located)| {
                fetched.stored(index).map_err(|error| error.in_rows(page.rows.clone()))
            };
            for (bytes, pointer) in
                list.iter().enumerate().map(verify).collect::<Result<Vec<_>>>()?.iter().zip(&pointers)
            {
                self.batch.push_copy(bytes, pointer)?;
            }
            for (old, new) in pointers.iter().zip(self.batch.place()?) {
                self.moved.insert(old.block, (new, new.extent().blocks));
            }
        }
        Ok(())
    }
}
