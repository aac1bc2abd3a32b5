//! What `erase` does about tags and generations, which exist to keep what the library no longer has.

use crate::error::{Error, Result, listing};
use crate::state::{Edit, Tag};

/// Whether the library has every member of the tag, unchanged.
fn is_current(edit: &Edit, tag: &Tag) -> Result<bool> {
    for (name, tagged) in tag.members().members(edit.pager(), &mut |_| true, &mut Err)? {
        let tagged = tagged?;
        if !edit.find(&name)?.is_some_and(|own| own.is_same(&tagged)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Fails, naming them, if any tag or generation has a member as it no longer is.
pub(super) fn check_versions(edit: &Edit) -> Result<()> {
    let (mut tags, mut members) = (Vec::new(), Vec::new());
    for tag in edit.state.tags.all(edit.pager())? {
        if !is_current(edit, &tag)? {
            tags.push(tag.name);
        }
    }
    for (name, member) in edit.state.catalog.members(edit.pager(), &mut |_| true, &mut Err)? {
        members.extend((!member?.generations.earlier.is_empty()).then_some(name));
    }
    let holders = [
        (!tags.is_empty()).then(|| format!("tags {}", listing(tags.iter()))),
        (!members.is_empty()).then(|| format!("the generations of {}", listing(members.iter()))),
    ];
    match holders.into_iter().flatten().collect::<Vec<_>>().join(" and ") {
        none if none.is_empty() => Ok(()),
        holders => Err(Error::Invalid(format!(
            "{}: {holders} hold data that has been deleted or replaced, so it can't be erased. Drop them first.",
            edit.pager().name()
        ))),
    }
}
