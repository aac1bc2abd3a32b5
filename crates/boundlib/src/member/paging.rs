//! Choosing where pages begin and end.

use std::ops::Range;

use boundlib_io::BLOCK_BYTES;

use crate::codec::{
    Encoder, Overwrite, PAGE_ROWS_MAX, PageSchema, apply_overwrites, compress, unpacked_bytes,
};
use crate::error::{Error, Result};
use crate::limits::ROW_BYTES_MAX;
use crate::options::Compression;
use crate::store::Batch;
use crate::tree::Child;

/// The share of a page that the chosen size may leave empty, and how much more for each block that it grows by:
/// a larger page makes every random read slower.
const WASTE_MAX: f64 = 0.05;
const WASTE_MAX_PER_BLOCK: f64 = 0.004;
const COLUMN_PAGE_BYTES: usize = 32 << 10;
const PACKED_COLUMN_PAGE_BYTES: usize = 16 << 10;
const LZ4_PAGE_BYTES: usize = 64 << 10;
const ZSTD_PAGE_BYTES: usize = 256 << 10;

/// How a column group is cut into pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Paging {
    pub compression: Compression,
    /// The size asked for, if any.
    pub page_bytes: Option<usize>,
    /// Whether the group is one column of several, which is scanned more often than sampled.
    pub is_column: bool,
}

/// Where pages go: into memory until the next checkpoint, or to the device.
pub(crate) enum PageSink {
    Fresh(Vec<Child>),
    Stored(Batch),
}

impl PageSink {
    /// Says near which block the next pages belong, if anywhere.
    pub fn aim(&mut self, home: Option<u64>) {
        if let PageSink::Stored(batch) = self {
            batch.aim(home);
        }
    }

    pub fn push_packed(&mut self, page: &[u8]) -> Result<()> {
        match self {
            PageSink::Fresh(pages) => pages.push(Child::FreshPage(page.into())),
            PageSink::Stored(batch) => batch.push_compressed(page, unpacked_bytes(page))?,
        }
        Ok(())
    }

    /// The pages in the order they were added.
    pub fn finish(self) -> Result<Vec<Child>> {
        match self {
            PageSink::Fresh(pages) => Ok(pages),
            PageSink::Stored(mut batch) => {
                let pointers = batch.place()?;
                batch.finish()?;
                Ok(pointers.into_iter().map(Child::Stored).collect())
            }
        }
    }
}

impl Paging {
    pub(super) const PLAIN: Paging =
        Paging { compression: Compression::None, page_bytes: None, is_column: false };

    /// The same with the size of a column's packed pages, which hold many more rows than plain ones.
    pub(super) fn for_packed_pages(self) -> Paging {
        Paging { page_bytes: self.page_bytes.or(self.is_column.then_some(PACKED_COLUMN_PAGE_BYTES)), ..self }
    }

    /// The plain size of a page for rows of about `row_bytes`, beside `overhead_bytes` of directories.
    pub fn page_bytes_for(&self, row_bytes: f64, overhead_bytes: usize) -> usize {
        let least = match self.compression {
            _ if self.page_bytes.is_some() => return self.page_bytes.unwrap_or(BLOCK_BYTES),
            Compression::Zstd => ZSTD_PAGE_BYTES,
            Compression::Lz4 => LZ4_PAGE_BYTES,
            _ if self.is_column && row_bytes < BLOCK_BYTES as f64 / 4.0 => COLUMN_PAGE_BYTES,
            _ => BLOCK_BYTES,
        };
        let row_bytes = row_bytes.max(1.0 / 64.0);
        let first = least.max((row_bytes as usize + overhead_bytes).next_multiple_of(BLOCK_BYTES));
        let waste = |size: usize| {
            1.0 - (((size - overhead_bytes) as f64 / row_bytes).floor() * row_bytes) / size as f64
        };
        let mut sizes = (0..32).map(|step| first + step * BLOCK_BYTES);
        sizes
            .find(|&size| {
                waste(size) <= WASTE_MAX + WASTE_MAX_PER_BLOCK * ((size - first) / BLOCK_BYTES + 1) as f64
            })
            .unwrap_or(first)
    }

    /// The page size that suits `rows` of the encoder's columns.
    pub fn page_bytes_of(&self, encoder: &Encoder, rows: &Range<usize>) -> usize {
        let overhead_bytes = encoder.size(&(rows.start..rows.start));
        let row_bytes = (encoder.size(rows) - overhead_bytes) as f64 / rows.len().max(1) as f64;
        self.page_bytes_for(row_bytes, overhead_bytes)
    }

    /// Pushes a page that was in memory, compressed if that saves a block.
    pub fn push(&self, page_schema: &PageSchema, page: &[u8], rows: u64, batch: &mut Batch) -> Result<()> {
        match compress(self.compression, page_schema, page, rows)? {
            Some(compressed) => batch.push_compressed(&compressed, page.len()),
            None => batch.push_compressed(page, unpacked_bytes(page)),
        }
    }

    /// Adds a changed copy of a plain page to `sink`.
    pub fn push_patched(
        &self,
        page_schema: &PageSchema,
        (page, rows): (&[u8], u64),
        overwrites: &[Overwrite],
        sink: &mut PageSink,
    ) -> Result<()> {
        if let (PageSink::Stored(batch), false) = (&mut *sink, self.compression.is_whole_page()) {
            apply_overwrites(page, overwrites, &mut batch.room(page.len())?[..page.len()]);
            return batch.seal(page.len());
        }
        let mut patched = vec![0; page.len()];
        apply_overwrites(page, overwrites, &mut patched);
        match sink {
            PageSink::Fresh(pages) => pages.push(Child::FreshPage(patched.into())),
            PageSink::Stored(batch) => self.push(page_schema, &patched, rows, batch)?,
        }
        Ok(())
    }

    /// Adds `rows` to `sink` as pages of `page_bytes`, and returns the rows of each. Rows that `replace`
    /// earlier pages stay in one where they can, and are split evenly where they can't.
    pub fn cut(
        &self,
        encoder: &Encoder,
        mut rows: Range<usize>,
        mut page_bytes: usize,
        replace: bool,
        sink: &mut PageSink,
    ) -> Result<Vec<u64>> {
        let total_bytes = encoder.size(&rows);
        if replace && total_bytes > page_bytes && total_bytes < 2 * page_bytes {
            page_bytes = page_bytes.min(total_bytes * 5 / 8);
        }
        let mut counts = Vec::with_capacity(total_bytes / page_bytes + 1);
        let mut guess = (rows.len() as f64 * page_bytes as f64 / total_bytes as f64) as usize;
        let mut stored_row_bytes = None;
        while !rows.is_empty() {
            let most = rows.len().min(PAGE_ROWS_MAX).min(encoder.page_schema.rows_max());
            guess = fit(most, guess, |count| encoder.size(&(rows.start..rows.start + count)) <= page_bytes);
            let mut page = rows.start..rows.start + guess;
            let size_bytes = encoder.size(&page);
            if size_bytes > ROW_BYTES_MAX {
                return Err(Error::Limit(
                    "a row is larger than 2 GiB in one column group. Put its large columns in groups of \
                     their own, or store the values as blobs."
                        .into(),
                ));
            }
            match sink {
                PageSink::Fresh(pages) => pages.push(Child::FreshPage(encoder.page(&page).into())),
                PageSink::Stored(batch) if !self.compression.is_whole_page() => {
                    let size_bytes = encoder.write(&page, batch.room(size_bytes)?);
                    batch.seal(size_bytes)?;
                }
                PageSink::Stored(batch) => {
                    let may_shorten = page.end < rows.end && !replace;
                    page = self.push_fitted(encoder, page, may_shorten, &mut stored_row_bytes, batch)?;
                }
            }
            counts.push(page.len() as u64);
            rows.start = page.end;
        }
        Ok(counts)
    }

    /// Pushes as many of `rows` as nearly fill whole blocks once compressed, going by the page before.
    fn push_fitted(
        &self,
        encoder: &Encoder,
        mut rows: Range<usize>,
        may_shorten: bool,
        stored_row_bytes: &mut Option<f64>,
        batch: &mut Batch,
    ) -> Result<Range<usize>> {
        let mut tries_left = 1;
        loop {
            if let Some(row_bytes) = stored_row_bytes.filter(|_| may_shorten) {
                let blocks = (rows.len() as f64 * row_bytes / BLOCK_BYTES as f64).floor();
                if blocks >= 1.0 {
                    let margin = (0.015 * blocks).min(0.25);
                    rows.end =
                        rows.start + (((blocks - margin) * BLOCK_BYTES as f64 / row_bytes) as usize).max(1);
                }
            }
            let page = encoder.page(&rows);
            let Some(compressed) = compress(self.compression, encoder.page_schema, &page, rows.len() as u64)?
            else {
                *stored_row_bytes = None;
                return batch.push(&page).map(|()| rows);
            };
            *stored_row_bytes = Some(compressed.len() as f64 / rows.len() as f64);
            let padding = compressed.len().next_multiple_of(BLOCK_BYTES) - compressed.len();
            let is_tight = padding * 12 <= compressed.len() || compressed.len() < BLOCK_BYTES;
            if is_tight || !may_shorten || tries_left == 0 {
                return batch.push_compressed(&compressed, page.len()).map(|()| rows);
            }
            tries_left -= 1;
        }
    }
}

/// The largest count up to `most` that `fits`, and at least one. `guess` is usually right.
pub(super) fn fit(most: usize, guess: usize, fits: impl Fn(usize) -> bool) -> usize {
    let (mut good, mut bad) = (1, most + 1);
    let (mut probe, mut step) = (guess.clamp(1, most), 1);
    while good + 1 < bad {
        if probe == 1 || fits(probe) {
            good = probe;
            probe += step;
        } else {
            bad = probe;
            probe = probe.saturating_sub(step);
        }
        step *= 2;
        if probe <= good || probe >= bad {
            probe = good.midpoint(bad);
        }
    }
    good
}
