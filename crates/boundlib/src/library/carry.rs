//! Carrying members and tags to other blocks, in this library or a new one, with what they share still shared.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::member::Member;
use crate::state::{Edit, Tag};
use crate::tree::Relocation;

/// Makes the catalogs of a series of tags anew, each from the one before so that they share nodes.
#[derive(Default)]
pub(super) struct TagCarrier {
    catalog: Catalog,
    /// The last tag's members as they were, each with the damage that kept it out, if any did.
    members: BTreeMap<Arc<str>, (Arc<Member>, Option<String>)>,
}

/// What damage kept out of a tag: a member or else part of its catalog, and why.
pub(super) type Losses = Vec<(Option<Arc<str>>, String)>;

impl TagCarrier {
    /// The tag with its members relocated. `cause_of` says which errors cost only a member.
    pub fn carry(
        &mut self,
        edit: &mut Edit,
        relocation: &mut Relocation,
        tag: &Tag,
        cause_of: fn(Error) -> Result<String>,
    ) -> Result<(Tag, Losses)> {
        // The checkpoint finds what this displaces, and what a member that fails leaves behind.
        edit.count_blocks();
        let (pager, mut unused, mut losses) = (edit.pager().clone(), Vec::new(), Losses::new());
        let mut before = std::mem::take(&mut self.members);
        let listed = tag.members().members(relocation.from, &mut |_| true, &mut |error| {
            cause_of(error).map(|cause| losses.push((None, cause)))
        })?;
        for (name, member) in listed {
            let member = match member {
                Ok(member) => member,
                Err(error) => {
                    losses.push((Some(name), cause_of(error)?));
                    continue;
                }
            };
            let damage = match before.remove(&name) {
                Some((last, damage)) if last.is_same(&member) && last.changed == member.changed => damage,
                _ => {
                    let (converted, damage) = match self::member(relocation, &name, &member) {
                        Ok(converted) => (Some(converted), None),
                        Err(error) => (None, Some(cause_of(error)?)),
                    };
                    self.catalog.set(&pager, &name, converted, &mut unused)?;
                    damage
                }
            };
            losses.extend(damage.clone().map(|cause| (Some(name.clone()), cause)));
            self.members.insert(name, (member, damage));
        }
        before.keys().try_for_each(|gone| self.catalog.set(&pager, gone, None, &mut unused))?;
        let mut batch = edit.batch(0)?;
        let catalog = self.catalog.persist(&pager, &mut batch, &mut unused)?;
        batch.finish()?;
        Ok((Tag { catalog, ..tag.clone() }, losses))
    }
}

pub(super) fn member(relocation: &mut Relocation, name: &str, member: &Member) -> Result<Member> {
    member.check_copyable(name)?;
    member.map_trees(|tree, _| relocation.tree(tree)).map_err(|error| error.in_member(name))
}

/// Puts every member of `catalog`, and then `tags`, in the library.
pub(super) fn all(
    edit: &mut Edit,
    mut relocation: Relocation,
    catalog: &Catalog,
    tags: &[Tag],
) -> Result<()> {
    let from = relocation.from;
    // The members go first, so that their pages lie in order.
    for name in catalog.names(from)? {
        if let Some(old) = catalog.get(from, &name)? {
            edit.set_keeping_rows(&name, Some(member(&mut relocation, &name, &old)?))?;
        }
    }
    let mut carrier = TagCarrier::default();
    for tag in tags {
        let (tag, _) = carrier.carry(edit, &mut relocation, tag, Err)?;
        edit.set_tag(&tag.name, Some(&tag))?;
    }
    relocation.batch.finish()
}

/// Gives the tags that have a member just as it was `before` the stored pages that it has been rewritten into.
pub(super) fn follow(edit: &mut Edit, name: &str, before: &Member, after: &Member) -> Result<()> {
    let pager = edit.pager().clone();
    for tag in edit.state.tags.all(&pager)? {
        let mut members = tag.members();
        if let Some(tagged) = members.get(&pager, name)?.filter(|tagged| tagged.is_same(before)) {
            // Setting a tag again has the checkpoint find what this displaces.
            let (mut batch, unused) = (edit.batch(0)?, &mut Vec::new());
            members.set(
                &pager,
                name,
                Some(Member { changed: tagged.changed.clone(), ..after.clone() }),
                unused,
            )?;
            let catalog = members.persist(&pager, &mut batch, unused)?;
            batch.finish()?;
            edit.set_tag(&tag.name, Some(&Tag { catalog, ..tag.clone() }))?;
        }
    }
    Ok(())
}
