//! Making a copy's members and tags what a delta says. Each version is made by changing the one before, so that
//! they share nodes as they do in the source.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::apply::{malformed, refuse};
use super::existing::{ExistingPages, Resolved};
use super::manifest::{MemberDelta, TagDelta, UnitDelta};
use super::unit::{self, Unit};
use super::{Refusal, Request};
use crate::error::Result;
use crate::member::Member;
use crate::member::listing::{ORIGIN, Page, fingerprint};
use crate::state::{Edit, Tag, check_name};
use crate::store::ExtentSet;
use crate::tree::{Child, Replacement, Tree};

pub(super) struct Rebuild<'a> {
    edit: &'a mut Edit,
    delta: &'a UnitDelta,
    /// The delta's new pages, where they have been stored.
    arrived: &'a [Page],
    if_lacking: Refusal,
    existing: ExistingPages,
    /// The copy's tags as they were, which have the pages that a restore in the source has brought back.
    old_tags: Vec<Tag>,
    /// The pages of the unit's members as the catalog has them now.
    built: BTreeMap<String, Resolved>,
}

impl<'a> Rebuild<'a> {
    pub fn new(
        edit: &'a mut Edit,
        delta: &'a UnitDelta,
        old: Unit,
        arrived: &'a [Page],
        if_lacking: Refusal,
    ) -> Result<Self> {
        let existing = ExistingPages::new(&old.members, delta.all_members());
        let old_tags = if delta.origin.is_whole { edit.state.tags.all(edit.pager())? } else { Vec::new() };
        let built = old
            .members
            .into_iter()
            .map(|(name, old)| (name, Resolved { trees: old.trees, extents: Vec::new() }));
        Ok(Rebuild { edit, delta, arrived, if_lacking, existing, old_tags, built: built.collect() })
    }

    pub fn run(mut self, only: Option<&str>, request: &Request) -> Result<()> {
        let (origin, members) = (&self.delta.origin, self.delta.members.as_deref().unwrap_or_default());
        let is_asked_for = only.is_none_or(|name| {
            matches!(members, [member] if member.name == name) && self.delta.tags.is_empty()
        });
        if !is_asked_for || origin.is_whole != only.is_none() {
            return Err(malformed());
        }
        self.edit.require_checkpoint();
        // Pages pass from tree to tree, so what is no longer used is known only at the end.
        if !self.built.is_empty() || !self.delta.tags.is_empty() {
            self.edit.count_blocks();
        }
        self.tags(request)?;
        self.version(members.iter().map(|member| (&member.name, Some(member))), Some(origin.encode()))?;
        let fingerprints = members
            .iter()
            .zip(self.built.values())
            .map(|(member, built)| (&member.name, fingerprint(&member.outline, &built.trees)));
        if unit::digest(fingerprints) == origin.digest { Ok(()) } else { Err(malformed()) }
    }

    /// The copy's own tags stay. Those that came from the source follow it.
    fn tags(&mut self, request: &Request) -> Result<()> {
        let (source, incoming) = (self.delta.origin.library_id.to_vec(), &self.delta.tags);
        let names: BTreeSet<_> = incoming.iter().map(|tag| &tag.name).collect();
        for gone in self
            .old_tags
            .iter()
            .filter(|tag| tag.source.as_ref() == Some(&source) && !names.contains(&tag.name))
        {
            self.edit.set_tag(&gone.name, None)?;
        }
        let mut is_first = true;
        for TagDelta { name, stamp, members } in incoming {
            check_name(name)?;
            let old = self.edit.state.tags.find(self.edit.pager(), name)?;
            let Some(members) = members else {
                old.filter(|old| old.stamp == *stamp).ok_or_else(|| refuse(Refusal::Changed))?;
                continue;
            };
            if old.is_some_and(|old| old.source.as_ref() != Some(&source) && old.stamp != *stamp)
                && !request.replace
            {
                return Err(refuse(Refusal::Exists(format!(
                    "the destination has another tag {name:?}; --replace overwrites it"
                ))));
            }
            if std::mem::take(&mut is_first) && members.iter().any(|(_, member)| member.is_none()) {
                return Err(malformed());
            }
            self.version(members.iter().map(|(name, member)| (name, member.as_ref())), None)?;
            let (catalog, commit) = (self.edit.store_catalog()?, self.edit.state.commit + 1);
            let tag = Tag {
                name: name.clone(),
                stamp: stamp.clone(),
                commit,
                catalog,
                source: Some(source.clone()),
            };
            self.edit.set_tag(name, Some(&tag))?;
        }
        Ok(())
    }

    /// Makes the unit these members. One with no delta stays as the version before has it.
    fn version(
        &mut self,
        members: impl Iterator<Item = (&'a String, Option<&'a MemberDelta>)> + Clone,
        origin: Option<Vec<u8>>,
    ) -> Result<()> {
        let (mut before, mut taken) = (std::mem::take(&mut self.built), ExtentSet::default());
        for (name, _) in members.clone().filter(|(_, incoming)| incoming.is_none()) {
            let same = before.remove(name).ok_or_else(malformed)?;
            taken.extend(same.extents.iter().copied());
            self.built.insert(name.clone(), same);
        }
        for incoming in members.filter_map(|(_, incoming)| incoming) {
            let resolved = self.resolve(incoming, &mut taken)?;
            let mut member = self.build(incoming, &resolved.trees, before.remove(&incoming.name))?;
            member.extensions.extend(origin.clone().map(|origin| (ORIGIN, origin)));
            self.edit.set(&incoming.name, Some(member))?;
            self.built.insert(incoming.name.clone(), resolved);
        }
        before.keys().try_for_each(|gone| self.edit.set(gone, None))
    }

    fn resolve(&self, incoming: &MemberDelta, taken: &mut ExtentSet) -> Result<Resolved> {
        if let Some(resolved) = self.existing.resolve(incoming, self.arrived, taken) {
            return Ok(resolved);
        }
        for tag in self.old_tags.iter().rev() {
            let tagged = Unit::read(self.edit.pager(), &tag.members(), Some(&incoming.name), Ok)?;
            let pages = ExistingPages::new(&tagged.members, std::iter::once(incoming));
            if let Some(resolved) = pages.resolve(incoming, self.arrived, taken) {
                return Ok(resolved);
            }
        }
        Err(refuse(self.if_lacking.clone()))
    }

    fn build(
        &mut self,
        incoming: &MemberDelta,
        trees: &[Vec<Page>],
        before: Option<Resolved>,
    ) -> Result<Member> {
        check_name(&incoming.name)?;
        let outline = Member::decode(&incoming.outline, &incoming.name)?;
        if outline.write_features != 0
            || outline.trees().len() != trees.len()
            || outline.outline()? != incoming.outline
        {
            return Err(malformed());
        }
        let old = self.edit.find(&incoming.name)?;
        let old_trees = old.iter().flat_map(|old| old.trees()).map(|(tree, _)| tree);
        let (mut trees, mut old_trees) =
            (trees.iter(), old_trees.zip(before.iter().flat_map(|before| &before.trees)));
        let member = outline.map_trees(|outline, _| {
            let pages = trees.next().ok_or_else(malformed)?;
            if pages.iter().try_fold(0u64, |rows, page| rows.checked_add(page.rows)) != Some(outline.rows) {
                return Err(malformed());
            }
            tree_of(self.edit, pages, old_trees.next())
        })?;
        Ok(Member { changed: incoming.changed.clone(), ..member })
    }
}

/// A tree of these pages, which keeps what it can of the nodes of an old one.
fn tree_of(edit: &mut Edit, pages: &[Page], old: Option<(&Tree, &Vec<Page>)>) -> Result<Tree> {
    let entry = |page: &Page| (page.rows, Child::Stored(page.pointer));
    let mut tree = Tree::default();
    let Some((old_tree, old_pages)) = old.filter(|(_, old_pages)| !old_pages.is_empty()) else {
        return edit.append_stored(&mut tree, pages.iter().map(entry).collect()).map(|()| tree);
    };
    let ends = old_pages.iter().scan(0, |end, page| {
        *end += page.rows;
        Some((page.pointer.block, *end - page.rows..*end))
    });
    let old_rows: HashMap<_, _> = ends.collect();
    let (mut replacements, mut waiting, mut done) = (Vec::new(), Vec::new(), 0);
    for page in pages {
        match old_rows.get(&page.pointer.block).filter(|rows| rows.start >= done) {
            None => waiting.push(entry(page)),
            Some(rows) => {
                // Pages go in only in the place of others, so where none goes out this one does, and comes back.
                let is_insertion = rows.start == done && !waiting.is_empty();
                waiting.extend(is_insertion.then(|| entry(page)));
                let replaced = done..if is_insertion { rows.end } else { rows.start };
                if !replaced.is_empty() {
                    replacements.push(Replacement { rows: replaced, pages: std::mem::take(&mut waiting) });
                }
                done = rows.end;
            }
        }
    }
    replacements.push(Replacement { rows: done..old_tree.rows, pages: waiting });
    tree = old_tree.clone();
    edit.splice(&mut tree, replacements).map(|()| tree)
}
