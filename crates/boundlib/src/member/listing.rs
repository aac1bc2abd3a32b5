//! A member as a list of pages, and its fingerprint, which doesn't depend on where anything is stored.

use std::sync::Arc;

use boundlib_io::RESERVED_BLOCKS;
use twox_hash::XxHash3_128;

use super::Member;
use crate::error::Result;
use crate::interrupt;
use crate::store::{Pager, Pointer, checksum};
use crate::tree::{Child, Located, Tree};
use crate::wire::Put;

/// The tag of the extension that says what a member of the mover's copy came from.
pub(crate) const ORIGIN: u64 = 1;
/// The tag of the extension of such a member that compaction has rewritten: the digest of its fingerprint since,
/// then its fingerprint before.
const REWRITTEN: u64 = 7;

#[derive(Clone)]
pub(crate) struct Page {
    pub rows: u64,
    /// Its block is zero while the page is only in memory.
    pub pointer: Pointer,
    pub fresh: Option<Arc<[u8]>>,
    /// The commit since which it has surely come straight after the page before it.
    pub follows_since: u64,
}

impl Page {
    pub fn stored(rows: u64, pointer: Pointer) -> Page {
        Page { rows, pointer, fresh: None, follows_since: u64::MAX }
    }

    /// What the page is, wherever it lies.
    fn identity(&self) -> [u8; 24] {
        let Pointer { checksum, stored_bytes, plain_bytes, .. } = self.pointer;
        let words = [checksum, self.rows, u64::from(stored_bytes) << 32 | u64::from(plain_bytes)];
        std::array::from_fn(|byte| words[byte / 8].to_le_bytes()[byte % 8])
    }
}

pub(crate) fn digest_pages(pages: &[Page]) -> u128 {
    let mut hasher = XxHash3_128::new();
    for some in pages.chunks(1024) {
        hasher.write(some.iter().map(Page::identity).collect::<Vec<_>>().as_flattened());
    }
    hasher.finish_128()
}

/// Bytes that are equal for two members exactly when their outlines and pages are.
pub(crate) fn fingerprint(outline: &[u8], trees: &[Vec<Page>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_bytes(outline);
    bytes.extend(trees.iter().flat_map(|pages| digest_pages(pages).to_le_bytes()));
    bytes
}

/// A member with the pages of each of its trees.
pub(crate) struct Listing {
    pub member: Arc<Member>,
    pub outline: Vec<u8>,
    pub trees: Vec<Vec<Page>>,
}

impl Member {
    /// Its catalog entry, without addresses or provenance.
    pub fn outline(&self) -> Result<Vec<u8>> {
        let nowhere =
            Pointer { block: RESERVED_BLOCKS, stored_bytes: 1, plain_bytes: 1, ..Pointer::default() };
        let outline = self.map_trees(|tree, _| {
            Ok(Tree {
                rows: tree.rows,
                root: (tree.rows > 0).then_some(Child::Stored(nowhere)),
                ..Tree::default()
            })
        })?;
        Ok(outline.without_provenance().encode())
    }

    /// Without its stamp, or what it has only as a copy.
    pub fn without_provenance(&self) -> Member {
        let mut member = Member { changed: None, ..self.clone() };
        member.extensions.retain(|tag, _| ![ORIGIN, REWRITTEN].contains(tag));
        member
    }

    /// Records that this member, which has nothing fresh, holds the rows of `before` in other pages.
    pub fn note_rewritten(&mut self, pager: &Pager, before: Arc<Member>) -> Result<()> {
        let now = Listing::read(pager, Arc::new(self.clone()))?;
        let digest = XxHash3_128::oneshot(&fingerprint(&now.outline, &now.trees)).to_le_bytes();
        self.extensions
            .insert(REWRITTEN, [&digest[..], &Listing::read(pager, before)?.fingerprint()].concat());
        Ok(())
    }

    pub fn is_rewritten(&self) -> bool {
        self.extensions.contains_key(&REWRITTEN)
    }
}

impl Listing {
    pub fn read(pager: &Pager, member: Arc<Member>) -> Result<Listing> {
        let trees = member.trees().into_iter().map(|(tree, _)| list(pager, tree)).collect::<Result<_>>()?;
        Ok(Listing { outline: member.outline()?, member, trees })
    }

    /// Its fingerprint, or the one that it had if only compaction has changed it since.
    pub fn fingerprint(&self) -> Vec<u8> {
        let own = fingerprint(&self.outline, &self.trees);
        let rewritten = self.member.extensions.get(&REWRITTEN);
        let before =
            rewritten.and_then(|bytes| bytes.strip_prefix(&XxHash3_128::oneshot(&own).to_le_bytes()));
        before.map_or(own, <[u8]>::to_vec)
    }
}

fn list(pager: &Pager, tree: &Tree) -> Result<Vec<Page>> {
    interrupt::check()?;
    let mut pages = Vec::<Page>::new();
    // Each lowest node's rows and birth. The walk shows a node before its pages.
    let mut parents = std::collections::VecDeque::new();
    let mut visit = |located: &Located, height| {
        if height == 1 {
            parents.push_back((
                located.rows.clone(),
                located.child.pointer().map_or(u64::MAX, |node| node.born),
            ));
        }
        match &located.child {
            Child::Stored(pointer) if height == 0 => {
                while parents.front().is_some_and(|(rows, _)| rows.end <= located.rows.start) {
                    parents.pop_front();
                }
                let follows_since = match (pages.last(), parents.front()) {
                    // Pages that were written side by side were neighbours then.
                    (Some(last), _)
                        if last.pointer.extent().end() == pointer.block
                            && last.pointer.born == pointer.born =>
                    {
                        pointer.born
                    }
                    (_, Some((rows, born))) if rows.start < located.rows.start => *born,
                    _ => u64::MAX,
                };
                pages.push(Page { follows_since, ..Page::stored(located.row_count(), *pointer) });
            }
            Child::FreshPage(page) => {
                let (stored_bytes, checksum) = (page.len() as u32, checksum(page));
                let pointer =
                    Pointer { block: 0, checksum, born: u64::MAX, stored_bytes, plain_bytes: stored_bytes };
                pages.push(Page { fresh: Some(page.clone()), ..Page::stored(located.row_count(), pointer) });
            }
            Child::Stored(_) | Child::FreshNode(_) => {}
        }
    };
    tree.walk(pager, &mut visit, &mut |_, error| Err(error))?;
    Ok(pages)
}
