//! One change in the making. It works on its own copy of the state, so failing leaves no trace.

use std::collections::BTreeSet;
use std::sync::Arc;

use boundlib_io::{BLOCK_BYTES, Extent};

use super::NameHash;
use super::snapshot::{State, as_table, no_member};
use crate::codec::Grower;
use crate::error::{Error, Result};
use crate::limits::MEMBER_NAME_BYTES_MAX;
use crate::member::{Body, Member, TableState};
use crate::store::root::unknown_features;
use crate::store::{Batch, Pager, Stamp};

use crate::tree::{Child, Replacement, Tree};
use crate::workers::Pipeline;

/// A larger record would cost more to write and replay than a checkpoint.
pub(crate) const RECORD_BYTES_MAX: usize = 256 << 10;

/// During a long write, a tree's nodes are stored each time it has gained this many pages.
const UNSTORED_PAGES_MAX: usize = 1 << 16;

/// What changes have done, beside the state.
#[derive(Default)]
pub(crate) struct Effects {
    /// Stored blocks that the new state no longer reaches.
    pub freed: Vec<Extent>,
    /// The changes, for the log.
    pub record: Vec<u8>,
    /// At least the size of the fresh pages made.
    pub fresh_bytes: usize,
    pub is_changed: bool,
    /// Whether there is a change that the log can't hold.
    pub needs_checkpoint: bool,
    /// Whether there is a change other than freeing space. Only those must leave the reserve whole.
    pub adds: bool,
    /// Whether a snapshot from inside the transaction may still be reading the blocks that it allocated.
    pub is_lent: bool,
    /// The names whose entries in the catalog were set or cleared.
    pub members: BTreeSet<String>,
    /// The tables whose row numbers have come to mean other rows.
    pub renumbered: Vec<NameHash>,
}

impl Effects {
    /// Those of a change that only frees blocks.
    pub fn freeing(freed: Vec<Extent>) -> Effects {
        Effects { freed, is_changed: true, needs_checkpoint: true, is_lent: true, ..Effects::default() }
    }

    /// Adds those of a later change.
    pub fn extend(&mut self, later: Effects) {
        if !self.is_changed && self.freed.is_empty() && self.record.is_empty() {
            *self = later;
        } else {
            self.freed.extend(later.freed);
            self.record.extend(later.record);
            self.fresh_bytes += later.fresh_bytes;
            self.is_changed |= later.is_changed;
            self.needs_checkpoint |= later.needs_checkpoint;
            self.adds |= later.adds;
            self.is_lent |= later.is_lent;
            self.members.extend(later.members);
            self.renumbered.extend(later.renumbered);
        }
        self.needs_checkpoint |= self.record.len() > RECORD_BYTES_MAX;
        if self.needs_checkpoint {
            self.record = Vec::new();
        }
    }
}

/// What a member that is changed says of who did it, and when.
pub(crate) enum Stamping {
    Now,
    /// What the log says.
    Logged(Option<Stamp>),
    /// What it said before, as the change is only to how it is stored.
    Kept,
}

pub(crate) struct Edit {
    pub state: State,
    pub effects: Effects,
    pub stamping: Stamping,
    /// The model for this transaction's batches. `None` during replay, which never writes.
    batch: Option<Batch>,
    unstored_pages: usize,
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::Invalid("a name can't be empty".into()));
    }
    if name.len() > MEMBER_NAME_BYTES_MAX {
        let (start, length): (String, _) = (name.chars().take(40).collect(), name.len());
        return Err(Error::Limit(format!(
            "the name {start:?}… has {length} bytes, and the limit is {MEMBER_NAME_BYTES_MAX}. Shorten it."
        )));
    }
    Ok(())
}

impl Edit {
    pub fn new(state: State, batch: Option<Batch>) -> Edit {
        let stamping = if batch.is_some() { Stamping::Now } else { Stamping::Kept };
        Edit { state, effects: Effects::default(), stamping, batch, unstored_pages: 0 }
    }

    pub fn finish(self) -> (State, Effects) {
        (self.state, self.effects)
    }

    pub fn pager(&self) -> &Arc<Pager> {
        &self.state.pager
    }

    pub fn is_replaying(&self) -> bool {
        self.batch.is_none()
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.effects.needs_checkpoint
    }

    pub fn require_checkpoint(&mut self) {
        self.effects.needs_checkpoint = true;
        self.effects.is_changed = true;
    }

    /// Where to describe this change, unless it won't be logged.
    pub fn record(&mut self) -> Option<&mut Vec<u8>> {
        let is_logged =
            self.state.origin.policy.is_recorded() && !(self.is_replaying() || self.needs_checkpoint());
        is_logged.then_some(&mut self.effects.record)
    }

    /// A batch for writing pages now. Only a checkpoint can commit those.
    pub fn batch(&mut self, expected_bytes: usize) -> Result<Batch> {
        self.require_checkpoint();
        self.batch
            .as_ref()
            .ok_or_else(|| Error::corrupt("a log record is malformed"))?
            .sibling(expected_bytes)
    }

    /// The member, if there is one and this release may change it.
    pub fn find(&self, name: &str) -> Result<Option<Arc<Member>>> {
        self.if_changeable(name, self.state.catalog.get(self.pager(), name)?)
    }

    /// The same for a member that is only to be removed or replaced, which a stranded one can be.
    pub fn find_listed(&self, name: &str) -> Result<Option<Arc<Member>>> {
        self.if_changeable(name, self.state.catalog.listed(self.pager(), name)?)
    }

    fn if_changeable(&self, name: &str, found: Option<Arc<Member>>) -> Result<Option<Arc<Member>>> {
        match found {
            Some(member) if member.write_features != 0 && !self.is_replaying() => {
                Err(unknown_features(&format!("member {name:?}"), "change", member.write_features))
            }
            found => Ok(found),
        }
    }

    pub fn member(&self, name: &str) -> Result<Arc<Member>> {
        self.find(name)?.ok_or_else(|| no_member(self.pager(), &self.state.catalog, name))
    }

    pub fn table(&self, name: &str) -> Result<Arc<TableState>> {
        as_table(&*self.member(name)?, name)
    }

    /// Sets or clears a catalog entry, and frees nothing of what it held.
    pub fn set(&mut self, name: &str, member: Option<Member>) -> Result<()> {
        if !matches!(self.state.catalog.listed(self.pager(), name), Ok(None)) {
            self.effects.renumbered.push(NameHash::of(name));
        }
        self.set_keeping_rows(name, member)
    }

    /// The same, where each row that the member had keeps its number.
    pub fn set_keeping_rows(&mut self, name: &str, member: Option<Member>) -> Result<()> {
        self.effects.is_changed = true;
        self.effects.adds |= member.is_some();
        if !self.is_replaying() {
            self.effects.members.insert(name.to_owned());
        }
        // A bulk write's catalog is never committed, so its nodes are not its to free.
        let is_bulk = self.batch.as_ref().is_some_and(Batch::is_for_bulk_write);
        let freed = if is_bulk { &mut Vec::new() } else { &mut self.effects.freed };
        self.state.catalog.set(&self.state.pager, name, member, freed)
    }

    /// Puts a later state of a table in its place.
    pub fn put_table(&mut self, name: &str, table: TableState) -> Result<()> {
        let old = self.member(name)?;
        if matches!(&old.body, Body::Table(old) if table.rows < old.rows) {
            self.effects.renumbered.push(NameHash::of(name));
        }
        self.set_keeping_rows(name, Some(self.stamped(old.with_body(Body::Table(Arc::new(table))))))
    }

    /// The member as this change leaves it.
    pub fn stamped(&self, member: Member) -> Member {
        match &self.stamping {
            Stamping::Now => Member { changed: Some(Stamp::now()), ..member },
            Stamping::Logged(stamp) => Member { changed: stamp.clone(), ..member },
            Stamping::Kept => member,
        }
    }

    /// Gives `table` the codebook that pages just written for it need.
    pub fn keep_codebook(&mut self, table: &mut TableState, grower: &Grower) -> Result<()> {
        debug_assert!(self.needs_checkpoint());
        table.keep_codebook(&self.state.pager, grower.codebook(), &mut self.effects.freed)
    }

    pub fn free_tree(&mut self, tree: &Tree) -> Result<()> {
        tree.collect_extents(&self.state.pager, &mut self.effects.freed)
    }

    pub fn splice(&mut self, tree: &mut Tree, replacements: Vec<Replacement>) -> Result<()> {
        let pages = replacements.iter().flat_map(|replacement| &replacement.pages);
        let fresh_bytes: usize =
            pages.filter(|(_, page)| page.pointer().is_none()).map(|(_, page)| page.plain_bytes()).sum();
        // A tree's first change also costs a checkpoint the rounding of a page and a new root.
        self.effects.fresh_bytes +=
            fresh_bytes + if tree.has_fresh() || replacements.is_empty() { 0 } else { 2 * BLOCK_BYTES };
        tree.splice(&self.state.pager, replacements, &mut self.effects.freed)
    }

    pub fn append_fresh(&mut self, tree: &mut Tree, pages: Vec<(u64, Child)>) -> Result<()> {
        self.splice(tree, vec![Replacement { rows: tree.rows..tree.rows, pages }])
    }

    /// Appends the pages that the pipeline's oldest jobs store, until it has room for another or, with
    /// `is_last`, is empty.
    pub fn drain_into(
        &mut self,
        tree: &mut Tree,
        pipeline: &mut Pipeline<Vec<(u64, Child)>>,
        is_last: bool,
    ) -> Result<()> {
        while (is_last || pipeline.is_full())
            && let Some(pages) = pipeline.next()?
        {
            self.append_stored(tree, pages)?;
        }
        Ok(())
    }

    /// Appends pages that are on the device, and keeps the nodes above them from piling up in memory.
    pub fn append_stored(&mut self, tree: &mut Tree, pages: Vec<(u64, Child)>) -> Result<()> {
        self.unstored_pages += pages.len();
        tree.append(&self.state.pager, pages, &mut self.effects.freed)?;
        if self.unstored_pages >= UNSTORED_PAGES_MAX {
            self.unstored_pages = 0;
            let mut batch = self.batch(0)?;
            tree.persist(&self.state.pager, &mut batch, &mut |batch, page, _| batch.push(page))?;
            batch.finish()?;
        }
        Ok(())
    }
}
