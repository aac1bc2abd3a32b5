//! Bringing a table into the kernel's cache in order, which is many times quicker than meeting it at random.

use super::TableSnapshot;
use crate::error::Result;
use crate::tree::Cursor;
use crate::workers::Pipeline;

const JOB_BYTES: usize = 4 << 20;

impl TableSnapshot {
    /// Whether the pages that hold `columns` would fit easily in the kernel's cache.
    pub fn fits_in_memory(&self, columns: Option<&[&str]>) -> Result<bool> {
        Ok(self.project(columns)?.fits_in_memory())
    }

    /// Reads the pages that hold `columns` into the kernel's cache, which all processes share, unless they are there.
    pub fn prefetch(&self, columns: Option<&[&str]>) -> Result<()> {
        let (projection, mut pipeline) = (self.project(columns)?, Pipeline::new());
        let pager = projection.table.snapshot.pager();
        for (group, _) in &projection.parts {
            let mut cursor = Cursor::new(&self.state.trees[*group], 0..self.len());
            loop {
                let (mut pointers, mut size_bytes) = (Vec::new(), 0);
                while size_bytes < JOB_BYTES
                    && let Some(page) = cursor.next(pager).map_err(|error| self.locate(error))?
                {
                    pointers.extend(page.child.pointer());
                    size_bytes += projection.held_bytes(&[page]);
                }
                if size_bytes == 0 {
                    break;
                }
                while pipeline.is_full() {
                    pipeline.next()?;
                }
                // Random reads may have brought in any one page, so each end is looked at too.
                let samples = [0, pointers.len() / 2, pointers.len().saturating_sub(1)];
                if !samples.iter().all(|&at| pager.is_cached(pointers.get(at..=at).unwrap_or_default())) {
                    let pager = pager.clone();
                    pipeline.submit(size_bytes, move || pager.fetch_to_keep(&pointers).map(drop));
                }
            }
        }
        while pipeline.next()?.is_some() {}
        Ok(())
    }
}
