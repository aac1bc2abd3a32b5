//! Streaming rows onto the end of a table's trees, in bounded memory.
//!
//! Rows are cut into chunks of a few megabytes. Workers encode and write them side by side, and the
//! calling thread links their pages in order.

use std::sync::Arc;

use super::conform::Chunk;
use crate::codec::Grower;
use crate::error::Result;
use crate::member::PageSink;
use crate::member::{Group, TableState, pages};

use crate::options::Compression;
use crate::state::Edit;
use crate::tree::{Child, Tree};
use crate::workers::Pipeline;

/// Rows that take no more than this stay in memory until the next checkpoint.
pub(super) const FRESH_BYTES_MAX: usize = 512 << 10;

const CHUNK_BYTES_MIN: usize = 4 << 20;
const CHUNK_BYTES_MAX: usize = 32 << 20;

/// Each group's pages of one chunk.
type Pages = Vec<Vec<(u64, Child)>>;

pub(super) struct Loader {
    groups: Arc<[Group]>,
    chunk_bytes: usize,
    pending: Vec<Chunk>,
    pending_bytes: usize,
    pending_rows: usize,
    rows_max: usize,
    pipeline: Pipeline<Pages>,
    /// Made for the first pages that are written.
    grower: Option<Arc<Grower>>,
}

impl Loader {
    pub fn new(groups: Arc<[Group]>) -> Self {
        // Each chunk ends a page of every group, so it should hold many of them.
        let least_bytes = |group: &Group| {
            match group.paging.compression {
                Compression::Lz4 | Compression::Zstd => 8 << 20,
                Compression::Packed => 1 << 20,
                _ => 256 << 10,
            }
            .max(8 * group.paging.page_bytes.unwrap_or(0))
        };
        let group_bytes = groups.iter().map(least_bytes).max().unwrap_or(0);
        let chunk_bytes = (groups.len() * group_bytes).clamp(CHUNK_BYTES_MIN, CHUNK_BYTES_MAX);
        let rows_max = groups.iter().map(|group| group.page_schema.rows_max()).min().unwrap_or(usize::MAX);
        let (pending, pipeline) = (Vec::new(), Pipeline::new());
        Loader {
            groups,
            chunk_bytes,
            pending,
            pending_bytes: 0,
            pending_rows: 0,
            rows_max,
            pipeline,
            grower: None,
        }
    }

    pub fn push(&mut self, edit: &mut Edit, table: &mut TableState, chunk: Chunk) -> Result<()> {
        if chunk.rows == 0 {
            return Ok(());
        }
        // A batch costs memory beyond its values, and holds on to what it was sliced from.
        let size_bytes = chunk.size_bytes() + 64 * chunk.columns.len();
        // Joining batches costs a copy. It gives longer writes and better packing, which memory has little use for.
        let unjoined_bytes = self.chunk_bytes / if edit.pager().is_in_memory() { 8 } else { 2 };
        if size_bytes >= unjoined_bytes && !edit.is_replaying() {
            self.submit_pending(edit, table)?;
            let rows = chunk.rows.div_ceil(size_bytes.div_ceil(self.chunk_bytes));
            for start in (0..chunk.rows).step_by(rows) {
                let piece = chunk.slice(start, rows.min(chunk.rows - start));
                self.submit(edit, table, piece.size_bytes(), vec![piece])?;
            }
            return Ok(());
        }
        if self.pending_rows + chunk.rows > self.rows_max {
            self.submit_pending(edit, table)?;
        }
        self.pending_bytes += size_bytes;
        self.pending_rows += chunk.rows;
        self.pending.push(chunk);
        // Replay never writes.
        if self.pending_bytes >= self.chunk_bytes && !edit.is_replaying() {
            self.submit_pending(edit, table)
        } else {
            Ok(())
        }
    }

    fn submit_pending(&mut self, edit: &mut Edit, table: &mut TableState) -> Result<()> {
        let (size_bytes, chunks) =
            (std::mem::take(&mut self.pending_bytes), std::mem::take(&mut self.pending));
        self.pending_rows = 0;
        if chunks.is_empty() { Ok(()) } else { self.submit(edit, table, size_bytes, chunks) }
    }

    fn submit(
        &mut self,
        edit: &mut Edit,
        table: &mut TableState,
        size_bytes: usize,
        chunks: Vec<Chunk>,
    ) -> Result<()> {
        while self.pipeline.is_full() {
            self.link_next(edit, table)?;
        }
        let grower = match &self.grower {
            Some(grower) => grower.clone(),
            None => self.grower.insert(table.grower(edit.pager())?).clone(),
        };
        let sink = PageSink::Stored(edit.batch(size_bytes + size_bytes / 8)?);
        let groups = self.groups.clone();
        self.pipeline
            .submit(2 * size_bytes, move || encode(&groups, &Chunk::concat(chunks)?, Some(&grower), sink));
        Ok(())
    }

    fn link_next(&mut self, edit: &mut Edit, table: &mut TableState) -> Result<()> {
        for (tree, pages) in table.trees.iter_mut().zip(self.pipeline.next()?.unwrap_or_default()) {
            edit.append_stored(tree, pages)?;
        }
        Ok(())
    }

    /// Returns the rows if they were few enough to stay in memory, for the log.
    pub fn finish(mut self, edit: &mut Edit, table: &mut TableState) -> Result<Option<Chunk>> {
        if self.grower.is_none() && (self.pending_bytes <= FRESH_BYTES_MAX || edit.is_replaying()) {
            if self.pending.is_empty() {
                return Ok(None);
            }
            let chunk = Chunk::concat(self.pending)?;
            append_fresh(edit, &self.groups, &mut table.trees, &chunk)?;
            return Ok(Some(chunk));
        }
        self.submit_pending(edit, table)?;
        while !self.pipeline.is_empty() {
            self.link_next(edit, table)?;
        }
        if let Some(grower) = self.grower {
            edit.keep_codebook(table, &grower)?;
        }
        Ok(None)
    }
}

fn append_fresh(edit: &mut Edit, groups: &[Group], trees: &mut [Tree], chunk: &Chunk) -> Result<()> {
    let pages = encode(groups, chunk, None, PageSink::Fresh(Vec::new()))?;
    trees.iter_mut().zip(pages).try_for_each(|(tree, pages)| edit.append_fresh(tree, pages))
}

fn encode(groups: &[Group], chunk: &Chunk, grower: Option<&Grower>, mut sink: PageSink) -> Result<Pages> {
    let counts = groups.iter().map(|group| {
        pages::encode(
            group,
            group.columns.iter().map(|&column| &chunk.columns[column]),
            chunk.rows,
            grower,
            &mut sink,
        )
    });
    let counts: Vec<Vec<u64>> = counts.collect::<Result<_>>()?;
    let mut children = sink.finish()?.into_iter();
    Ok(counts.into_iter().map(|counts| counts.into_iter().zip(children.by_ref()).collect()).collect())
}
