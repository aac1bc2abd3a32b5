//! Tags: names for the catalogs of earlier checkpoints.
//!
//! 1. The list of tags is a catalog itself. Each entry is an empty blob whose extension points to the tag's catalog.
//! 2. A tag shares blocks with the library and with other tags, but no catalog reaches a block twice.
//! 3. A checkpoint frees no block that a tag reaches. Where it can't tell which those are from what the change
//!    did, it walks the trees.

use boundlib_io::Extent;

use super::reach::Reach;
use super::{Edit, State};
use crate::catalog::Catalog;
use crate::error::{Error, Result, listing};
use crate::member::listing::ORIGIN;
use crate::member::{Body, Member};
use crate::store::{Batch, ExtentSet, Mirrored, Pager, Stamp, Tagging};
use crate::tree::Tree;
use crate::wire::{Put, Reader};

/// The tag of an entry's extension.
const EXTENSION: u64 = 8;

#[derive(Clone)]
pub(crate) struct Tag {
    pub name: String,
    pub stamp: Stamp,
    /// The commit that made it, in this library.
    pub commit: u64,
    pub catalog: Option<Mirrored>,
    /// The id of the library that the mover brought it from.
    pub source: Option<Vec<u8>>,
}

#[derive(Clone, Default)]
pub(crate) struct Tags {
    list: Catalog,
    /// The rest is what has happened since the last checkpoint. These are the list's own displaced nodes.
    freed: Vec<Extent>,
    /// The catalogs of the new tags.
    added: Vec<Option<Mirrored>>,
    needs_count: bool,
}

impl Tag {
    fn entry(&self) -> Member {
        let (mut entry, mut bytes) = (Member::new(Body::Blob(Tree::default())), Vec::new());
        bytes.put_varint(self.commit);
        self.catalog.iter().for_each(|catalog| catalog.encode(&mut bytes));
        entry.extensions.insert(EXTENSION, bytes);
        entry.extensions.extend(self.source.clone().map(|source| (ORIGIN, source)));
        Member { changed: Some(self.stamp.clone()), ..entry }
    }

    fn of(name: &str, entry: &Member) -> Result<Tag> {
        let mut reader =
            Reader::new(entry.extensions.get(&EXTENSION).map_or(&[], Vec::as_slice), "the list of tags");
        Ok(Tag {
            name: name.to_owned(),
            stamp: entry.changed.clone().ok_or_else(|| reader.malformed())?,
            commit: reader.varint()?,
            catalog: (!reader.is_empty()).then(|| Mirrored::decode(&mut reader)).transpose()?,
            source: entry.extensions.get(&ORIGIN).cloned(),
        })
    }

    pub fn members(&self) -> Catalog {
        Catalog::new(self.catalog)
    }
}

impl Tags {
    pub fn new(root: Option<Mirrored>) -> Tags {
        Tags { list: Catalog::new(root), ..Tags::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn list(&self) -> &Catalog {
        &self.list
    }

    pub fn find(&self, pager: &Pager, name: &str) -> Result<Option<Tag>> {
        self.list.get(pager, name)?.map(|entry| Tag::of(name, &entry)).transpose()
    }

    pub fn get(&self, pager: &Pager, name: &str) -> Result<Tag> {
        self.find(pager, name)?.ok_or_else(|| {
            let names = listing(self.list.first_names(pager, 16).iter());
            Error::NoTag(format!("{} has no tag {name:?}. Its tags are: {names}.", pager.name()))
        })
    }

    /// The oldest first.
    pub fn all(&self, pager: &Pager) -> Result<Vec<Tag>> {
        self.intact(pager, &mut Err)
    }

    /// The same, without those that damage hides, if `damaged` returns `Ok` for it.
    pub fn intact(&self, pager: &Pager, damaged: &mut dyn FnMut(Error) -> Result<()>) -> Result<Vec<Tag>> {
        let mut tags = Vec::new();
        for (name, entry) in self.list.members(pager, &mut |_| true, damaged)? {
            match entry.and_then(|entry| Tag::of(&name, &entry)) {
                Ok(tag) => tags.push(tag),
                Err(error) => damaged(error)?,
            }
        }
        tags.sort_by_key(|tag| (tag.commit, tag.stamp.micros()));
        Ok(tags)
    }

    /// Whether the untagged blocks of the last checkpoint still say what the tags hold.
    pub fn are_unchanged(&self) -> bool {
        self.added.is_empty() && !self.needs_count
    }
}

impl Edit {
    /// Stores the catalog as it is now, and returns its root.
    pub fn store_catalog(&mut self) -> Result<Option<Mirrored>> {
        let mut batch = self.batch(0)?;
        let root = self.state.catalog.persist(&self.state.pager, &mut batch, &mut self.effects.freed)?;
        batch.finish().map(|()| root)
    }

    /// Sets or clears a tag. `tag` must be of stored blocks of this library.
    pub fn set_tag(&mut self, name: &str, tag: Option<&Tag>) -> Result<()> {
        self.require_checkpoint();
        self.effects.adds |= tag.is_some();
        let (pager, tags) = (&self.state.pager, &mut self.state.tags);
        tags.needs_count |= tags.list.get(pager, name)?.is_some();
        tags.added.extend(tag.map(|tag| tag.catalog));
        tags.list.set(pager, name, tag.map(Tag::entry), &mut tags.freed)
    }

    /// Has the checkpoint find out for itself which blocks are no longer used, so that this change need not say.
    /// Nor does it matter then if it frees some that still are.
    pub fn count_blocks(&mut self) {
        self.require_checkpoint();
        self.state.tags.needs_count = true;
    }
}

/// What a checkpoint makes of the tags.
pub(crate) struct StoredTags {
    pub root: Option<Mirrored>,
    /// Blocks of the list itself that are no longer used.
    pub freed: Vec<Extent>,
    pub tagging: Tagging,
}

impl State {
    /// Stores the list of tags, after the catalog, whose root is given. If the trees have to be walked, `freed`
    /// becomes exactly the blocks that nothing reaches any more.
    pub fn store_tags(
        &mut self,
        catalog: Option<Mirrored>,
        batch: &mut Batch,
        freed: &mut Vec<Extent>,
    ) -> Result<StoredTags> {
        let Tags { mut list, freed: mut own, added, needs_count } = std::mem::take(&mut self.tags);
        let root = list.persist(&self.pager, batch, &mut own)?;
        self.tags = Tags::new(root);
        let tagging = if needs_count || added.iter().any(|tagged| *tagged != catalog) {
            batch.finish()?;
            freed.extend(batch.taken());
            Tagging::Counted(self.count(freed)?)
        } else if added.is_empty() {
            Tagging::Unchanged
        } else {
            Tagging::Everything
        };
        Ok(StoredTags { root, freed: own, tagging })
    }

    /// Returns the untagged blocks, if there are tags.
    fn count(&self, freed: &mut Vec<Extent>) -> Result<Option<ExtentSet>> {
        let (mut tagged, mut untagged, mut old) =
            (Reach::new(&self.pager), Reach::new(&self.pager), Reach::new(&self.pager));
        tagged.add_tags(&self.tags, &ExtentSet::default())?;
        untagged.add_catalog(&self.catalog, &tagged.blocks)?;
        // Damage hides blocks, which may be needed all the same. They stay until the library is compacted.
        if tagged.is_damaged || untagged.is_damaged {
            freed.clear();
            return Ok((!self.tags.is_empty()).then(ExtentSet::default));
        }
        let mut kept = tagged.blocks;
        kept.extend(untagged.blocks.runs());
        old.add_tags(&Tags::new(self.root.tags), &kept)?;
        old.add_catalog(&Catalog::new(self.root.catalog), &kept)?;
        *freed = freed.drain(..).chain(old.blocks.runs()).flat_map(|extent| kept.missing(extent)).collect();
        Ok((!self.tags.is_empty()).then_some(untagged.blocks))
    }
}
