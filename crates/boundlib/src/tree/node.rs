//! An inner node of a tree of pages.

use super::{Child, HEIGHT_MAX, Located, misshapen};
use crate::error::Result;
use crate::limits::ROWS_MAX;
use crate::store::{Parsed, Pointer};
use crate::wire::{Extensions, Put, Reader};

/// As many entries as fit in one block when their pages are scattered.
pub(super) const FANOUT: usize = 224;

/// The neighbours on each side that say where a page belongs.
const HOME_NEIGHBOURS: usize = 4;

const KIND: u8 = b'N';

#[derive(Clone)]
pub(crate) struct Node {
    /// One if the children are pages.
    pub height: u8,
    /// The rows below each child and all before it.
    pub ends: Vec<u64>,
    pub children: Vec<Child>,
}

impl Node {
    pub(super) fn new(height: u8, entries: impl ExactSizeIterator<Item = (u64, Child)>) -> Node {
        let (mut ends, mut children) = (Vec::with_capacity(entries.len()), Vec::with_capacity(entries.len()));
        let mut end = 0;
        for (rows, child) in entries {
            end += rows;
            ends.push(end);
            children.push(child);
        }
        Node { height, ends, children }
    }

    pub fn rows(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The index of the child that holds `row`, which is below `rows()`.
    #[inline]
    pub fn find(&self, row: u64) -> usize {
        // Children are usually of one size, so a guess saves the cache misses of a search.
        let guess = (row / self.ends[0]) as usize;
        match self.ends.get(guess) {
            Some(&end) if row < end && self.start(guess) <= row => guess,
            _ => self.ends.partition_point(|&end| end <= row),
        }
    }

    #[inline]
    pub fn start(&self, index: usize) -> u64 {
        index.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    /// One child, for a node that starts at `first_row`.
    #[inline]
    pub fn child(&self, index: usize, first_row: u64) -> Located {
        let rows = first_row + self.start(index)..first_row + self.ends[index];
        Located { rows, child: self.children[index].clone() }
    }

    pub fn located(&self, first_row: u64) -> impl ExactSizeIterator<Item = Located> + '_ {
        (0..self.children.len()).map(move |index| self.child(index, first_row))
    }

    /// The block where the `index`th child would lie in scan order. Some of its neighbours have been
    /// moved away, so this is the median of where each would put it.
    pub(super) fn home(&self, index: usize) -> Option<u64> {
        let around =
            index.saturating_sub(HOME_NEIGHBOURS)..self.children.len().min(index + HOME_NEIGHBOURS + 1);
        let mut votes: Vec<u64> = around
            .filter_map(|other| {
                let extent = self.children[other].pointer()?.extent();
                extent.start.checked_add_signed((index as i64 - other as i64) * extent.blocks as i64)
            })
            .collect();
        votes.sort_unstable();
        votes.get(votes.len() / 2).copied()
    }

    /// Only for a node whose children are all stored.
    pub(super) fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        out.extend([KIND, self.height]);
        out.put_varint(self.children.len() as u64);
        let mut previous = &Pointer::default();
        for (index, child) in self.children.iter().enumerate() {
            let pointer = child.pointer().ok_or_else(misshapen)?;
            out.put_varint(self.ends[index] - self.start(index));
            pointer.encode_after(previous, out);
            previous = pointer;
        }
        // A node's extensions describe its children, so they can't outlive a rewrite that doesn't know them.
        out.put_extensions(&Extensions::new());
        Ok(())
    }
}

impl Parsed for Node {
    fn parse(bytes: &[u8]) -> Result<Node> {
        let mut reader = Reader::new(bytes, "a tree node");
        let [kind, height] = reader.array()?;
        let count = reader.count()?;
        reader.require(kind == KIND && (1..=HEIGHT_MAX).contains(&height) && count > 0)?;
        let (mut ends, mut children) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let (mut end, mut previous) = (0, Pointer::default());
        for _ in 0..count {
            let rows = reader.at_most(ROWS_MAX - end)?;
            reader.require(rows > 0)?;
            end += rows;
            previous = Pointer::decode_after(&previous, &mut reader)?;
            ends.push(end);
            children.push(Child::Stored(previous));
        }
        reader.extensions()?;
        Ok(Node { height, ends, children })
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Node>() + self.children.len() * (size_of::<Child>() + size_of::<u64>())
    }
}
