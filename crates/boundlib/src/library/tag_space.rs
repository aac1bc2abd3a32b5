//! Which blocks the tags hold beyond what the library itself uses.

use crate::catalog::Catalog;
use crate::error::Result;
use crate::state::{Reach, Tag, Tags};
use crate::store::root::Root;
use crate::store::{ExtentSet, Pager};

pub(super) struct TagSpace {
    pub tag: Tag,
    /// The blocks that neither the library nor an older tag has.
    pub first: ExtentSet,
    /// How many of them no other tag has either.
    pub alone_blocks: u64,
}

/// Each tag of a checkpoint, the oldest first. No node is read more than twice.
pub(super) fn of(pager: &Pager, root: &Root) -> Result<Vec<TagSpace>> {
    let tags = Tags::new(root.tags).all(pager)?;
    let mut present = Reach::new(pager);
    if !tags.is_empty() {
        present.add_catalog(&Catalog::new(root.catalog), &ExtentSet::default())?;
    }
    let (mut shared, mut seen, mut all) = (present.blocks, ExtentSet::default(), Vec::new());
    for tag in tags {
        let mut reach = Reach::new(pager);
        reach.add_catalog(&tag.members(), &shared)?;
        shared.extend(reach.blocks.runs().flat_map(|run| seen.overlap(run)));
        let first: ExtentSet = reach.blocks.runs().flat_map(|run| seen.missing(run)).collect();
        seen.extend(first.runs());
        all.push(TagSpace { tag, first, alone_blocks: 0 });
    }
    for space in &mut all {
        space.alone_blocks =
            space.first.runs().flat_map(|run| shared.missing(run)).map(|run| run.blocks).sum();
    }
    Ok(all)
}
