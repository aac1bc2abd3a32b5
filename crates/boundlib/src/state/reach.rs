//! Finding the blocks that catalogs reach, without going twice through what they share.

use super::Tags;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::member::Member;
use crate::store::root::unknown_features;
use crate::store::{ExtentSet, Mirrored, Pager, push_extent};
use crate::tree::Located;

/// Each `add` takes the blocks that are `known`, and leaves them out. All that lies below a known node must be known.
pub(crate) struct Reach<'a> {
    pager: &'a Pager,
    pub blocks: ExtentSet,
    /// Whether something could not be read, so that what lies below it is missing.
    pub is_damaged: bool,
}

impl<'a> Reach<'a> {
    pub fn new(pager: &'a Pager) -> Self {
        Reach { pager, blocks: ExtentSet::default(), is_damaged: false }
    }

    /// Every tag's catalog, and the list itself.
    pub fn add_tags(&mut self, tags: &Tags, known: &ExtentSet) -> Result<()> {
        self.add_catalog(tags.list(), known)?;
        let all = tags.intact(self.pager, &mut |error| note(error, &mut self.is_damaged))?;
        all.iter().try_for_each(|tag| self.add_catalog(&tag.members(), known))
    }

    pub fn add_catalog(&mut self, catalog: &Catalog, known: &ExtentSet) -> Result<()> {
        let Reach { pager, blocks, is_damaged } = self;
        let mut enter = |node: &Mirrored| {
            let is_new = !known.contains(node.first.block) && !blocks.contains(node.first.block);
            blocks.extend(node.extents().into_iter().filter(|_| is_new));
            is_new
        };
        for (name, member) in catalog.members(pager, &mut enter, &mut |error| note(error, is_damaged))? {
            match member {
                Ok(member) if member.write_features != 0 => {
                    return Err(unknown_features(
                        &format!("member {name:?}"),
                        "find all the blocks of",
                        member.write_features,
                    ));
                }
                Ok(member) => self.add_member(&member, known)?,
                Err(error) => note(error, &mut self.is_damaged)?,
            }
        }
        Ok(())
    }

    pub fn add_member(&mut self, member: &Member, known: &ExtentSet) -> Result<()> {
        for (tree, _) in member.trees() {
            interrupt::check()?;
            let mut found = Vec::new();
            let mut enter = |located: &Located, _| {
                let Some(pointer) = located.child.pointer() else { return true };
                let is_new = !known.contains(pointer.block) && !self.blocks.contains(pointer.block);
                if is_new {
                    push_extent(&mut found, pointer.extent());
                }
                is_new
            };
            tree.walk_where(self.pager, &mut enter, &mut |_, error| note(error, &mut self.is_damaged))?;
            self.blocks.extend(found);
        }
        Ok(())
    }
}

fn note(error: Error, is_damaged: &mut bool) -> Result<()> {
    *is_damaged |= matches!(error, Error::Corrupt(_));
    if let Error::Corrupt(_) = error { Ok(()) } else { Err(error) }
}
