//! Blobs: members that are plain bytes.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use crate::state::{Edit, Snapshot};

use crate::error::{Error, Result};
use crate::interrupt;
use crate::member::{Body, PageSink, pages};
use crate::tree::{self, Child, Cursor, Tree};
use crate::workers::Pipeline;

const PAGE_BYTES: usize = 256 << 10;
const STEP_BYTES: usize = 4 << 20;

/// Reads `size_bytes`, or all that is left.
pub(super) fn read_some(source: &mut dyn Read, size_bytes: usize, out: &mut Vec<u8>) -> Result<()> {
    let failed = |error: io::Error| {
        error.downcast().unwrap_or_else(|source| Error::io("can't read the blob's source", source))
    };
    source.take(size_bytes as u64).read_to_end(out).map(drop).map_err(failed)
}

pub(super) fn build(edit: &mut Edit, source: &mut dyn Read) -> Result<Tree> {
    let (mut tree, mut pipeline) = (Tree::default(), Pipeline::new());
    loop {
        let mut bytes = Vec::with_capacity(if pipeline.is_empty() { 0 } else { STEP_BYTES });
        read_some(source, STEP_BYTES, &mut bytes)?;
        let is_last = bytes.len() < STEP_BYTES;
        if is_last && pipeline.is_empty() && tree.rows == 0 {
            let pages =
                bytes.chunks(PAGE_BYTES).map(|page| (page.len() as u64, Child::FreshPage(page.into())));
            return edit.append_fresh(&mut tree, pages.collect()).map(|()| tree);
        }
        let mut batch = edit.batch(STEP_BYTES)?;
        pipeline.submit(2 * STEP_BYTES, move || {
            bytes.chunks(PAGE_BYTES).try_for_each(|page| batch.push(page))?;
            Ok(PageSink::Stored(batch)
                .finish()?
                .into_iter()
                .map(|page| (page.plain_bytes() as u64, page))
                .collect())
        });
        edit.drain_into(&mut tree, &mut pipeline, is_last)?;
        if is_last {
            return Ok(tree);
        }
        interrupt::check()?;
    }
}

impl Snapshot {
    /// A reader of the blob `name`.
    pub fn open_blob(&self, name: &str) -> Result<BlobReader> {
        match &self.member(name)?.body {
            Body::Blob(tree) => Ok(BlobReader::new(self.clone(), name, tree.clone())),
            Body::Table(_) => {
                Err(Error::Invalid(format!("member {name:?} is a table, not a blob. Read it as a table.")))
            }
        }
    }
}

/// A blob at one commit, read as a file is. Its errors wrap this crate's [`Error`].
pub struct BlobReader {
    snapshot: Snapshot,
    name: Arc<str>,
    tree: Tree,
    position: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
    ahead_end: u64,
}

impl BlobReader {
    pub(super) fn new(snapshot: Snapshot, name: &str, tree: Tree) -> BlobReader {
        BlobReader {
            snapshot,
            name: name.into(),
            tree,
            position: 0,
            buffer: Vec::new(),
            buffer_start: 0,
            ahead_end: u64::MAX,
        }
    }

    /// The blob's size in bytes.
    pub fn len(&self) -> u64 {
        self.tree.rows
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Keeps a read of the bytes before `end` from meeting damage after it.
    pub(super) fn read_ahead_no_further_than(&mut self, end: u64) {
        self.ahead_end = end;
    }

    /// Buffers the pages at the position: further ahead while reads follow one another.
    fn fill(&mut self, wanted_bytes: usize) -> Result<()> {
        interrupt::check()?;
        self.snapshot = self.snapshot.here()?;
        let pager = self.snapshot.pager();
        let follows = self.position == self.buffer_start + self.buffer.len() as u64;
        let ahead =
            wanted_bytes.max(if follows { 2 * self.buffer.len() } else { 0 }).clamp(1, 4 * STEP_BYTES);
        let mut cursor =
            Cursor::new(&self.tree, self.position..self.ahead_end.min(self.position + ahead as u64));
        let list: Vec<_> = std::iter::from_fn(|| cursor.next(pager).transpose()).collect::<Result<_>>()?;
        let pointers = tree::stored(&list);
        let fetched = match pager.is_cached(&pointers) {
            false if boundlib_io::fits_easily(self.tree.rows) => pager.fetch_to_keep(&pointers),
            is_cached => pager.fetch(&pointers, is_cached),
        };
        let fetched = fetched.map_err(|error| pages::in_pages(error, &list))?;
        self.buffer.clear();
        self.buffer_start = list.first().map_or(0, |page| page.rows.start);
        for (located, page) in list.iter().zip(pages::from_fetched(&list, &fetched, &mut 0)?) {
            if page.len() as u64 != located.row_count() {
                return Err(Error::corrupt("a page disagrees with its tree").in_rows(located.rows.clone()));
            }
            self.buffer.extend_from_slice(&page);
        }
        Ok(())
    }
}

impl Read for BlobReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.len() || out.is_empty() {
            return Ok(0);
        }
        if !(self.buffer_start..self.buffer_start + self.buffer.len() as u64).contains(&self.position) {
            self.fill(out.len())
                .map_err(|error| error.in_member(&self.name).in_library(self.snapshot.pager().name()))?;
        }
        let count =
            self.buffer.get((self.position - self.buffer_start) as usize..).unwrap_or_default().read(out)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for BlobReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "a seek before the start of the blob")
        })?;
        Ok(self.position)
    }
}
