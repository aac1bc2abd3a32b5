//! Giving a bulk write's pointers the number of the commit that it turned out to be.

use std::sync::Arc;

use boundlib_io::Extent;

use super::{Child, Located, Node, Tree};
use crate::error::Result;
use crate::store::{Batch, Pager, Pointer};

struct Restamp<'a> {
    pager: &'a Pager,
    batch: &'a mut Batch,
    /// Pointers born after this commit are the bulk write's.
    after: u64,
    born: u64,
    /// The blocks of the nodes that were replaced, and of those that replace them.
    old: Vec<Extent>,
    new_blocks: u64,
}

impl Restamp<'_> {
    /// The same pages or nodes of this height. Stored nodes are stored again, together.
    fn level(&mut self, level: Vec<Located>, height: u8) -> Result<Vec<Child>> {
        let mut children = Vec::with_capacity(level.len());
        let mut rewritten = Vec::new();
        for located in level {
            children.push(match &located.child {
                Child::Stored(pointer) if pointer.born <= self.after => located.child,
                Child::Stored(pointer) if height == 0 => {
                    Child::Stored(Pointer { born: self.born, ..*pointer })
                }
                Child::FreshPage(_) => located.child,
                child => {
                    let node = located.node(self.pager, height)?;
                    let below = self.level(node.located(located.rows.start).collect(), height - 1)?;
                    let node = Node { height, ends: node.ends.clone(), children: below };
                    match child.pointer() {
                        None => Child::FreshNode(Arc::new(node)),
                        Some(pointer) => {
                            let mut bytes = Vec::new();
                            node.encode(&mut bytes)?;
                            self.old.push(pointer.extent());
                            rewritten.push((children.len(), bytes));
                            located.child
                        }
                    }
                }
            });
        }
        rewritten.iter().try_for_each(|(_, bytes)| self.batch.push(bytes))?;
        for ((index, _), pointer) in rewritten.iter().zip(self.batch.place()?) {
            self.new_blocks += pointer.extent().blocks;
            children[*index] = Child::Stored(pointer);
        }
        Ok(children)
    }
}

impl Tree {
    /// The same tree, in which all that was born after commit `after` is born at `born`. No page moves.
    pub fn restamped(
        &self,
        pager: &Pager,
        (after, born): (u64, u64),
        batch: &mut Batch,
        freed: &mut Vec<Extent>,
    ) -> Result<Tree> {
        let mut restamp = Restamp { pager, batch, after, born, old: Vec::new(), new_blocks: 0 };
        let root = restamp.level(self.top().into_iter().collect(), self.height)?.pop();
        let old_blocks: u64 = restamp.old.iter().map(|extent| extent.blocks).sum();
        freed.extend(restamp.old);
        Ok(Tree {
            root,
            blocks: (self.blocks + restamp.new_blocks).saturating_sub(old_blocks),
            ..self.clone()
        })
    }
}
