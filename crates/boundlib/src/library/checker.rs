//! Reads pages and nodes back from the device, in long request lists on the worker threads, and decodes the pages.

use std::sync::Arc;

use boundlib_io::Extent;

use super::damage::{CheckedMember, Hole, cause_of};
use crate::error::{Error, Result};
use crate::member::{Body, TreeRole};
use crate::state::Snapshot;
use crate::store::{ExtentSet, Fetched, Pager, push_extent};
use crate::table::TableSnapshot;
use crate::table::check::PageCheck;
use crate::tree::{self, Child, Located, Tree};
use crate::workers::Pipeline;

const JOB_BYTES: usize = 8 << 20;
/// Pages are decoded together up to this size, which stays in the processor's cache.
const DECODED_BYTES: usize = 1 << 20;

/// A member's position in the damage scan, and a tree's in the member.
pub(super) type Place = (usize, usize);

/// Stored pages or nodes of one tree. Pages of a table's rows come with their check.
struct Piece {
    place: Place,
    list: Vec<Located>,
    plain_bytes: usize,
    check: Option<Arc<PageCheck>>,
}

pub(super) struct Checker {
    snapshot: Snapshot,
    pager: Arc<Pager>,
    pending: Vec<Piece>,
    pending_bytes: usize,
    pipeline: Pipeline<Vec<(Place, Hole)>>,
    found: Vec<(Place, Hole)>,
    /// What couldn't be loaded. That is news only where no checksum fails.
    unloadable: Vec<(Place, Hole)>,
    checked_bytes: u64,
}

impl Checker {
    pub fn new(snapshot: Snapshot) -> Checker {
        let (pending, found, unloadable) = Default::default();
        Checker {
            pager: snapshot.pager().clone(),
            snapshot,
            pending,
            pending_bytes: 0,
            pipeline: Pipeline::new(),
            found,
            unloadable,
            checked_bytes: 0,
        }
    }

    /// Checks its blocks that are not in `seen`, and adds them to `extents`.
    pub fn add_member(
        &mut self,
        index: usize,
        checked: &CheckedMember,
        seen: &ExtentSet,
        extents: &mut Vec<Extent>,
    ) -> Result<()> {
        let state = match &checked.member.body {
            Body::Blob(tree) => return self.add_tree((index, 0), tree, None, seen, extents),
            Body::Table(state) => state,
        };
        let table = TableSnapshot {
            snapshot: self.snapshot.clone(),
            name: checked.name.as_str().into(),
            state: state.clone(),
        };
        for (position, (tree, _, role)) in state.all_trees().into_iter().enumerate() {
            if tree.root.as_ref().and_then(Child::pointer).is_some_and(|root| seen.contains(root.block)) {
                continue;
            }
            let check = match role {
                TreeRole::Group(group) if tree.rows > 0 => {
                    PageCheck::new(&table, group).map(|check| Some(Arc::new(check)))
                }
                _ => Ok(None),
            };
            let check = check.or_else(|error| {
                cause_of(error)
                    .map(|cause| self.unloadable.push(((index, position), (0..tree.rows, cause))))
                    .map(|()| None)
            })?;
            // What the log holds has no block, and is decoded here.
            if let Some(check) = &check {
                for page in tree.fresh_pages() {
                    let checked = check.check(std::slice::from_ref(&page), &[page.page(&self.pager)?]);
                    self.found.extend(
                        checked.err().map(|error| hole((index, position), &page, error)).transpose()?,
                    );
                }
            }
            self.add_tree((index, position), tree, check, seen, extents)?;
        }
        Ok(())
    }

    fn add_tree(
        &mut self,
        place: Place,
        tree: &Tree,
        check: Option<Arc<PageCheck>>,
        seen: &ExtentSet,
        extents: &mut Vec<Extent>,
    ) -> Result<()> {
        let (pager, mut outcome, mut unreadable) = (self.pager.clone(), Ok(()), Vec::new());
        let mut visit = |located: &Located, height| {
            if located.child.pointer().is_some_and(|pointer| seen.contains(pointer.block)) {
                return false;
            }
            if let Some(pointer) = located.child.pointer().filter(|_| outcome.is_ok()) {
                push_extent(extents, pointer.extent());
                self.push(place, located, check.as_ref().filter(|_| height == 0));
                self.pending_bytes += pointer.extent().size_bytes();
                if self.pending_bytes >= JOB_BYTES {
                    outcome = self.submit();
                }
            }
            true
        };
        tree.walk_where(&pager, &mut visit, &mut |located, error| {
            hole(place, located, error).map(|hole| unreadable.push(hole))
        })?;
        self.found.extend(unreadable);
        outcome
    }

    fn push(&mut self, place: Place, located: &Located, check: Option<&Arc<PageCheck>>) {
        let plain_bytes = located.child.plain_bytes();
        match self.pending.last_mut() {
            Some(last)
                if last.place == place
                    && last.check.is_some() == check.is_some()
                    && last.plain_bytes < DECODED_BYTES =>
            {
                last.list.push(located.clone());
                last.plain_bytes += plain_bytes;
            }
            _ => self.pending.push(Piece {
                place,
                list: vec![located.clone()],
                plain_bytes,
                check: check.cloned(),
            }),
        }
    }

    fn submit(&mut self) -> Result<()> {
        while self.pipeline.is_full() {
            self.found.extend(self.pipeline.next()?.unwrap_or_default());
        }
        let (pager, pieces) = (self.pager.clone(), std::mem::take(&mut self.pending));
        self.checked_bytes += self.pending_bytes as u64;
        self.pipeline.submit(std::mem::take(&mut self.pending_bytes), move || check(&pager, &pieces));
        Ok(())
    }

    /// The damage, and the size of what was read.
    pub fn finish(mut self) -> Result<(Vec<(Place, Hole)>, u64)> {
        self.found.extend(check(&self.pager, &self.pending)?);
        while let Some(holes) = self.pipeline.next()? {
            self.found.extend(holes);
        }
        self.unloadable.retain(|(place, _)| self.found.iter().all(|(found, _)| found.0 != place.0));
        self.found.extend(self.unloadable);
        Ok((self.found, self.checked_bytes + self.pending_bytes as u64))
    }
}

fn hole(place: Place, located: &Located, error: Error) -> Result<(Place, Hole)> {
    cause_of(error).map(|cause| (place, (located.rows.clone(), cause)))
}

impl Piece {
    /// Its blocks are in `fetched` from position `first` on.
    fn check(&self, fetched: &Fetched, first: usize) -> Result<()> {
        let mut positions = first..first + self.list.len();
        match &self.check {
            None => positions.try_for_each(|position| fetched.stored(position).map(drop)),
            Some(check) => {
                check.check(&self.list, &positions.map(|at| fetched.plain(at)).collect::<Result<Vec<_>>>()?)
            }
        }
    }

    fn halves(&self) -> impl Iterator<Item = Piece> {
        let half = |list: &[Located]| Piece { list: list.to_vec(), check: self.check.clone(), ..*self };
        self.list.chunks(self.list.len().div_ceil(2)).map(half)
    }
}

/// What fails is tried again in halves, down to the pages that are to blame.
fn check(pager: &Pager, pieces: &[Piece]) -> Result<Vec<(Place, Hole)>> {
    let pointers: Vec<_> = pieces.iter().flat_map(|piece| tree::stored(&piece.list)).collect();
    let (fetched, mut first, mut holes) = (pager.fetch_from_device(&pointers), 0, Vec::new());
    for piece in pieces {
        let alone = || {
            pager.fetch_from_device(&tree::stored(&piece.list)).and_then(|fetched| piece.check(&fetched, 0))
        };
        match (
            fetched.as_ref().map_or_else(|_| alone(), |fetched| piece.check(fetched, first)),
            &piece.list[..],
        ) {
            (Ok(()), _) => {}
            (Err(error), [only]) => holes.push(hole(piece.place, only, error)?),
            (Err(_), _) => holes.extend(check(pager, &piece.halves().collect::<Vec<_>>())?),
        }
        first += piece.list.len();
    }
    Ok(holes)
}
