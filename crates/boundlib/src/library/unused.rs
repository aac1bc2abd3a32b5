//! Which blocks a checkpoint leaves unused: from its free list or, if that is damaged, from its trees.

use std::sync::Arc;

use boundlib_io::{Extent, RESERVED_BLOCKS};

use super::damage::cause_of;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::state::{Reach, Tags};
use crate::store::free_list::{self, FreeList};
use crate::store::root::Root;
use crate::store::{ExtentSet, Pager, Space};

pub(super) fn list(pager: &Pager, root: &Root) -> Result<FreeList> {
    free_list::load(pager, root).or_else(|error| cause_of(error).and_then(|_| rebuild(pager, root)))
}

pub(super) fn space(pager: Arc<Pager>, root: &Root) -> Result<Space> {
    list(&pager, root).and_then(|list| Space::new(pager, root, list))
}

fn rebuild(pager: &Pager, root: &Root) -> Result<FreeList> {
    let (mut tagged, mut untagged) = (Reach::new(pager), Reach::new(pager));
    tagged.add_tags(&Tags::new(root.tags), &ExtentSet::default())?;
    untagged.add_catalog(&Catalog::new(root.catalog), &tagged.blocks)?;
    // Damage hides blocks that salvage may want. Nothing is free until the library is compacted.
    if tagged.is_damaged || untagged.is_damaged {
        return Ok(FreeList::rebuilt(root, std::iter::empty(), ExtentSet::default()));
    }
    let mut used = tagged.blocks;
    used.extend(untagged.blocks.runs().chain(root.log));
    let all = Extent { start: RESERVED_BLOCKS, blocks: root.end.saturating_sub(RESERVED_BLOCKS) };
    Ok(FreeList::rebuilt(root, used.missing(all), untagged.blocks))
}
