//! Tags and generations: naming, reading and going back to what the library was.

use std::collections::BTreeSet;

use serde::Serialize;

use super::writer::Intent;
use super::{Library, MemberInfo, Table};
use crate::catalog::Catalog;
use crate::error::{Error, Result, listing};
use crate::member::Member;
use crate::options::Refresh;
use crate::state::{Edit, Reach, Tag, check_name};
use crate::store::{ExtentSet, Stamp, push_extent};
use crate::table::adopt;
use crate::tree::Located;

/// A name for the whole library as it once was.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TagInfo {
    /// The name that opens it.
    pub name: String,
    /// When it was made, and by whom.
    pub changed: Stamp,
    /// The commit that made it, or that brought it to this copy.
    pub commit: u64,
    /// The size of the blocks that it alone holds, which dropping it would free. Only `info` gives this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size_bytes: Option<u64>,
}

impl From<Tag> for TagInfo {
    fn from(tag: Tag) -> TagInfo {
        TagInfo { name: tag.name, changed: tag.stamp, commit: tag.commit, size_bytes: None }
    }
}

impl Library {
    /// Names the library as it is now. That takes one checkpoint, and from then on only the pages that change.
    pub fn tag(&self, name: &str) -> Result<()> {
        check_name(name)?;
        // A long write that is under way comes after the tag, and need not be waited for.
        self.edit_as(Intent::on(&[]), |edit| {
            if edit.state.tags.find(edit.pager(), name)?.is_some() {
                let library = self.name();
                return Err(Error::Exists(format!(
                    "{library} already has a tag {name:?}. Choose another name, or drop it first."
                )));
            }
            let (catalog, commit) = (edit.store_catalog()?, edit.state.commit + 1);
            edit.set_tag(
                name,
                Some(&Tag { name: name.to_owned(), stamp: Stamp::now(), commit, catalog, source: None }),
            )
        })
    }

    /// Every tag, the oldest first.
    pub fn tags(&self) -> Result<Vec<TagInfo>> {
        let snapshot = self.snapshot()?;
        let tags =
            snapshot.state().tags.all(snapshot.pager()).map_err(|error| error.in_library(self.name()))?;
        Ok(tags.into_iter().map(TagInfo::from).collect())
    }

    /// Removes a tag, and frees what it alone held.
    pub fn drop_tag(&self, name: &str) -> Result<()> {
        self.edit_as(Intent::on(&[]), |edit| {
            edit.state.tags.get(edit.pager(), name).and_then(|_| edit.set_tag(name, None))
        })
    }

    /// The library as a tag has it, read-only. It stays readable even if the tag is dropped.
    pub fn at(&self, tag: &str) -> Result<Library> {
        Ok(Library::reading(self.snapshot()?.at_tag(tag)?, Refresh::Manual))
    }

    /// Makes the library, or only these members, what they were at a tag, as one change. A restore of the whole
    /// library removes the members that the tag lacks. Tags stay as they are.
    pub fn restore(&self, tag: &str, members: Option<&[&str]>) -> Result<()> {
        self.edit(|edit| {
            let (pager, tagged) = (edit.pager().clone(), edit.state.tags.get(edit.pager(), tag)?.members());
            let names: BTreeSet<String> = match members {
                Some(names) => names.iter().map(|&name| name.to_owned()).collect(),
                None => {
                    [tagged.names(&pager)?, edit.state.catalog.names(&pager)?].concat().into_iter().collect()
                }
            };
            let staying = if members.is_some() {
                blocks_of_others(edit, &tagged, &names)?
            } else {
                ExtentSet::default()
            };
            for name in &names {
                let version = tagged.get(&pager, name)?;
                if version.is_none() && members.is_some() {
                    let known = listing(tagged.first_names(&pager, 16).iter());
                    return Err(Error::NoMember(format!(
                        "tag {tag:?} has no member {name:?}. Its members are: {known}."
                    )));
                }
                restore_member(edit, name, version.as_deref(), &staying)
                    .map_err(|error| error.in_member(name))?;
            }
            Ok(())
        })
    }

    /// Has a member keep this many of the versions that are replaced from now on, and drops any more that it has.
    pub fn keep_generations(&self, name: &str, keep: usize) -> Result<()> {
        self.edit_as(Intent::on(&[name]), |edit| edit.keep_generations(name, keep))
    }

    /// A member's generations, the newest first.
    pub fn generations(&self, name: &str) -> Result<Vec<MemberInfo>> {
        Ok(self.snapshot()?.member_info(name)?.generations)
    }

    /// A read-only library of just this member, as it was `back` replacements ago. The newest generation is 1.
    pub fn at_generation(&self, name: &str, back: usize) -> Result<Library> {
        Ok(Library::reading(self.snapshot()?.at_generation(name, back)?, Refresh::Manual))
    }

    /// The table in [`at_generation`](Library::at_generation).
    pub fn generation(&self, name: &str, back: usize) -> Result<Table> {
        self.at_generation(name, back)?.table(name)
    }

    /// Discards a member's current version, and puts its newest generation in its place.
    pub fn roll_back(&self, name: &str) -> Result<()> {
        self.edit_as(Intent::on(&[name]), |edit| edit.roll_back(name))
    }
}

/// The blocks of the members that are not being restored and that differ from the tag's. Through a rename, these
/// may have pages of one that is.
fn blocks_of_others(edit: &Edit, tagged: &Catalog, restored: &BTreeSet<String>) -> Result<ExtentSet> {
    let (pager, catalog) = (edit.pager(), &edit.state.catalog);
    let mut reach = Reach::new(pager);
    for name in catalog.names(pager)?.iter().filter(|name| !restored.contains(*name)) {
        if let Some(member) = catalog.listed(pager, name)?
            && tagged.get(pager, name)?.is_none_or(|version| !version.is_same(&member))
        {
            reach.add_member(&member, &ExtentSet::default())?;
        }
    }
    Ok(reach.blocks)
}

fn restore_member(edit: &mut Edit, name: &str, version: Option<&Member>, staying: &ExtentSet) -> Result<()> {
    let (pager, old) = (edit.pager().clone(), edit.find_listed(name)?);
    if old.as_deref().zip(version).is_some_and(|(old, version)| old.is_same(version))
        && !edit.state.catalog.is_stranded(name)
    {
        return Ok(());
    }
    edit.require_checkpoint();
    let mut version = version.cloned();
    if let Some(member) = version.as_mut().filter(|_| staying.blocks() > 0) {
        let mut reach = Reach::new(&pager);
        reach.add_member(member, &ExtentSet::default())?;
        // No two members may share a block.
        if reach.blocks.runs().any(|run| staying.overlap(run).next().is_some()) {
            *member = adopt::copy(edit, &pager, name, member)?;
        }
    }
    old.iter().try_for_each(|old| free_untagged(edit, old))?;
    edit.set(name, version.map(|version| edit.stamped(version)))
}

/// Frees a member without going through the parts of it that a tag holds, which are often nearly all.
fn free_untagged(edit: &mut Edit, member: &Member) -> Result<()> {
    if !edit.state.tags.are_unchanged() {
        edit.count_blocks();
        return Ok(());
    }
    let (batch, checkpoint) = (edit.batch(0)?, edit.state.root.commit);
    let mut enter = |located: &Located, _| {
        let Some(pointer) = located.child.pointer() else { return true };
        let is_untagged = pointer.born > checkpoint || batch.is_untagged(pointer.block);
        if is_untagged {
            push_extent(&mut edit.effects.freed, pointer.extent());
        }
        is_untagged
    };
    // Blocks under a damaged node stay lost until the library is compacted.
    let mut damaged = |_: &Located, error| if let Error::Corrupt(_) = error { Ok(()) } else { Err(error) };
    member
        .trees()
        .iter()
        .try_for_each(|(tree, _)| tree.walk_where(&edit.state.pager, &mut enter, &mut damaged))
}
