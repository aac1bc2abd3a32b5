//! The nodes of an index's B-tree, each in one slot, and how entries are cut into them.
//!
//! A leaf lists its entries, or is a *stretch*: rows with consecutive ids that are in key order already, whose
//! keys are read from the table. An inner block lists a fence and a slot for each child. A child holds the
//! entries from its fence up to the next, and a block's first fence is never looked at.

use std::ops::Range;

use super::key::{Entry, Key};
use super::numbers::{Numbers, bisect};
use super::slots::{SLOT_BYTES_MAX, malformed};
use crate::error::Result;
use crate::limits::ROWS_MAX;
use crate::wire::{Put, Reader};

/// Bounds the work of changing a block whose entries take next to no room.
pub(super) const ENTRIES_MAX: usize = 2048;

/// About one page of narrow rows, for about a bit of index each.
pub(super) const STRETCH_ROWS: usize = 128;

/// A new block aims for the middle of these sizes, so that a few more entries don't split it.
const NEW_BYTES: Range<usize> = SLOT_BYTES_MAX * 88 / 100..SLOT_BYTES_MAX * 98 / 100;

/// However long the keys, each level is shorter than the one below.
const ENTRIES_MIN: usize = 2;

/// In the place of a count.
const STRETCH: u64 = 0;

pub(super) struct Listed<'a, K: Key> {
    pub count: usize,
    keys: K::Stored<'a>,
    ids: Numbers<'a>,
    children: Numbers<'a>,
}

pub(super) enum Leaf<'a, K: Key> {
    Listed(Listed<'a, K>),
    /// The first of its `STRETCH_ROWS` ids.
    Stretch(u64),
}

impl<'a, K: Key> Leaf<'a, K> {
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader::new(bytes, "an index");
        let count = reader.at_most(ENTRIES_MAX as u64)?;
        if count == STRETCH {
            return reader.at_most(ROWS_MAX).map(Leaf::Stretch);
        }
        let count = count as usize;
        let (keys, ids) = (K::read(&mut reader, count)?, Numbers::read(&mut reader, count)?);
        let children =
            if reader.is_empty() { Numbers::default() } else { Numbers::read(&mut reader, count)? };
        Ok(Leaf::Listed(Listed { count, keys, ids, children }))
    }
}

impl<'a, K: Key> Listed<'a, K> {
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        if let Leaf::Listed(listed) = Leaf::read(bytes)? { Ok(listed) } else { Err(malformed()) }
    }

    /// A leaf has no `children`.
    pub fn write(entries: &[Entry<K>], children: &[u64]) -> Vec<u8> {
        let mut out = Vec::with_capacity(SLOT_BYTES_MAX);
        out.put_varint(entries.len() as u64);
        K::write(entries, &mut out);
        Numbers::write(entries.iter().map(|entry| entry.1), &mut out);
        if !children.is_empty() {
            Numbers::write(children.iter().copied(), &mut out);
        }
        out
    }

    #[inline]
    pub fn key(&self, index: usize) -> K {
        K::get(&self.keys, index)
    }

    #[inline]
    pub fn id(&self, index: usize) -> u64 {
        self.ids.get(index)
    }

    #[inline]
    pub fn child(&self, index: usize) -> u64 {
        self.children.get(index)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<K>> {
        (0..self.count).map(|index| (self.key(index), self.id(index)))
    }

    /// The child, from `first` on, in which an entry would be.
    #[inline]
    pub fn route(&self, first: usize, key: &K, id: u64) -> Result<usize> {
        let is_at_or_before =
            |index| Ok(self.key(index).cmp(key).then_with(|| self.id(index).cmp(&id)).is_le());
        bisect(first + 1..self.count, is_at_or_before).map(|after| after - 1)
    }
}

/// Where a block gained entries, which is where it is likely to gain more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Growth {
    AtEnd,
    Within,
}

/// New blocks, each with the position of its first entry.
pub(super) type Blocks = Vec<(usize, Vec<u8>)>;

/// Cuts `entries` into blocks: inner ones if they have `children`, and else leaves.
pub(super) fn cut<K: Key>(entries: &[Entry<K>], children: &[u64], growth: Growth) -> Blocks {
    let write =
        |span: Range<usize>| Listed::write(&entries[span.clone()], children.get(span).unwrap_or_default());
    let count = entries.len();
    let whole = (1..=ENTRIES_MAX).contains(&count).then(|| write(0..count));
    if let Some(whole) = whole.filter(|whole| whole.len() <= SLOT_BYTES_MAX) {
        return vec![(0, whole)];
    }
    let mut most = ENTRIES_MAX;
    if growth == Growth::Within && count > 0 {
        // Even shares leave room in each.
        most = count.div_ceil(count.div_ceil(fill(&write, 0..count.min(most), most).0));
    }
    let (mut blocks, mut start, mut guess) = (Vec::new(), 0, most);
    while start < count {
        let bytes;
        (guess, bytes) = fill(&write, start..count.min(start + most), guess);
        let may_stretch = children.is_empty() && bytes.len() * 8 > guess;
        let stretches =
            entries[start..].as_chunks::<STRETCH_ROWS>().0.iter().take(guess.div_ceil(STRETCH_ROWS));
        let stretches = stretches.take_while(|rows| may_stretch && rows.is_sorted_by(|a, b| a.1 + 1 == b.1));
        let before = start;
        for rows in stretches {
            let mut out = Vec::new();
            out.put_varint(STRETCH);
            out.put_varint(rows[0].1);
            blocks.push((start, out));
            start += STRETCH_ROWS;
        }
        if start == before {
            blocks.push((start, bytes));
            start += guess;
        }
    }
    blocks
}

/// A block of as many of the first of `span` as fill one, and how many they are. `guess` is usually right.
fn fill(write: &impl Fn(Range<usize>) -> Vec<u8>, span: Range<usize>, guess: usize) -> (usize, Vec<u8>) {
    let (mut count, mut is_first_try) = (guess.min(span.len()), true);
    loop {
        let bytes = write(span.start..span.start + count);
        let scaled = count * NEW_BYTES.start.midpoint(NEW_BYTES.end) / bytes.len();
        count = if bytes.len() > NEW_BYTES.end && count > ENTRIES_MIN {
            scaled.clamp(ENTRIES_MIN, count - 1)
        } else if bytes.len() < NEW_BYTES.start && count < span.len() && is_first_try {
            scaled.clamp(count + 1, span.len())
        } else {
            return (count, bytes);
        };
        is_first_try = false;
    }
}
