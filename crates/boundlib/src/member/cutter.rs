//! Cutting a group's rows into pages: packed where that saves room, and otherwise plain.

use std::ops::Range;

use arrow_array::ArrayRef;
use boundlib_io::BLOCK_BYTES;

use super::paging::fit;
use super::{Group, PageSink};
use crate::codec::{Encoder, Grower, PACKED_VALUES_MAX, PackedEncoder};
use crate::error::Result;
use crate::options::Compression;
use crate::tree::Located;

/// Rows that keep more than this share of their size stay plain, which is quicker to write and to read.
const PACKED_SHARE_MAX: f64 = 0.85;
/// A new page leaves this much room, so that correcting a few of its values doesn't split it.
const SLACK_BYTES: usize = 32;
/// A page grows, up to a limit, until its columns' headers take no more than one part in this many.
const PARTS_PER_HEADER: usize = 8;
const WIDE_PAGE_BYTES_MAX: usize = 64 << 10;
/// A page stands for at most this many times its size, or else this many bytes, since a change may unpack it.
const EXPANSION_MAX: usize = 32;
const UNPACKED_BYTES_MAX: usize = 16 << 20;
/// The rows from which the size of a packed row is first judged.
const TRIAL_ROWS: usize = 128;

impl Group {
    pub fn is_packed(&self) -> bool {
        self.paging.compression == Compression::Packed
    }

    /// The memory that one of its pages takes once it has been read.
    #[inline]
    pub fn held_bytes(&self, page: &Located) -> usize {
        match page.child.pointer() {
            Some(pointer) if self.is_packed() => pointer.stored_bytes as usize,
            _ => page.child.plain_bytes(),
        }
    }

    /// How full a page would be with one more row: above one if there is no room for it.
    pub fn fill(&self, page: &Located) -> f64 {
        let with_row = |size_bytes: usize| size_bytes as f64 * (1.0 + 1.0 / page.row_count() as f64);
        let (held_bytes, plain_bytes) = (self.held_bytes(page), page.child.plain_bytes());
        let page_bytes = self.paging.page_bytes_for(held_bytes as f64 / page.row_count() as f64, 0);
        if held_bytes == plain_bytes {
            return with_row(held_bytes) / page_bytes as f64;
        }
        let room_bytes = self.packed_page_bytes() as f64;
        // A packed page ends somewhat short of its size, where a row would widen one of its columns.
        (with_row(held_bytes) / room_bytes).max(with_row(plain_bytes) / (room_bytes * EXPANSION_MAX as f64))
            / 0.9
    }

    /// Whether a packed page stands for so many rows that it ended before it was full.
    pub fn is_at_expansion_limit(&self, page: &Located) -> bool {
        self.is_packed() && 2 * page.child.plain_bytes() > EXPANSION_MAX * self.packed_page_bytes()
    }

    fn packed_page_bytes(&self) -> usize {
        self.paging.for_packed_pages().page_bytes_for(1.0, 0)
    }
}

pub(crate) struct Cutter<'a, 'b> {
    group: &'a Group,
    plain: &'a Encoder<'a>,
    packed: Option<Packed<'a, 'b>>,
}

struct Packed<'a, 'b> {
    encoder: &'a mut PackedEncoder<'b>,
    page_bytes: usize,
    /// The rows of the last full page.
    guess: usize,
    page: Vec<u8>,
}

impl Cutter<'_, '_> {
    /// Runs `work` on a cutter of the group's own `columns`, which packs them only if it has a `grower`.
    pub fn with<T>(
        group: &Group,
        columns: &[&ArrayRef],
        grower: Option<&Grower>,
        work: impl FnOnce(&mut Cutter) -> Result<T>,
    ) -> Result<T> {
        let plain = &Encoder::new(&group.page_schema, columns.iter().copied())?;
        let rows = columns.first().map_or(0, |column| column.len());
        let plain_bytes = plain.size(&(0..rows));
        let Some(grower) = grower.filter(|_| group.is_packed() && rows > 0 && plain_bytes > BLOCK_BYTES)
        else {
            return work(&mut Cutter { group, plain, packed: None });
        };
        let packable_bytes_min = (plain_bytes as f64 * (1.0 - PACKED_SHARE_MAX)) as usize;
        PackedEncoder::with(
            &group.page_schema,
            (columns, &group.column_ids),
            packable_bytes_min,
            grower,
            |encoder| {
                let packed = encoder.and_then(|encoder| Packed::new(group, plain, encoder, rows));
                work(&mut Cutter { group, plain, packed })
            },
        )
    }

    /// Adds `rows` to `sink` as pages, and returns the rows of each. Rows that take the place of one page, of
    /// `replaced_bytes`, stay in one where they can, and are split evenly where they can't.
    pub fn cut(
        &mut self,
        rows: Range<usize>,
        replaced_bytes: Option<usize>,
        sink: &mut PageSink,
    ) -> Result<Vec<u64>> {
        if let Some(packed) = &mut self.packed {
            return packed.cut(self.plain, rows, replaced_bytes.is_some(), sink);
        }
        let (paging, old_bytes) =
            (&self.group.paging, replaced_bytes.unwrap_or(0).next_multiple_of(BLOCK_BYTES));
        let page_bytes = paging.page_bytes_of(self.plain, &rows);
        paging.cut(
            self.plain,
            rows,
            old_bytes.clamp(page_bytes, 2 * page_bytes),
            replaced_bytes.is_some(),
            sink,
        )
    }
}

impl<'a, 'b> Packed<'a, 'b> {
    /// `None` if packing would save too little.
    fn new(group: &Group, plain: &Encoder, encoder: &'a mut PackedEncoder<'b>, rows: usize) -> Option<Self> {
        let trial = (rows - TRIAL_ROWS.min(rows)) / 2..(rows + TRIAL_ROWS.min(rows)) / 2;
        encoder.plan(&trial);
        let header_bytes = encoder.size(&(trial.start..trial.start));
        let row_bytes = ((encoder.size(&trial) - header_bytes) as f64 / trial.len() as f64).max(1.0 / 64.0);
        let mut paging = group.paging.for_packed_pages();
        let wide_bytes =
            (PARTS_PER_HEADER * header_bytes).min(WIDE_PAGE_BYTES_MAX).next_multiple_of(BLOCK_BYTES);
        if group.paging.page_bytes.is_none() && wide_bytes > paging.page_bytes_for(row_bytes, header_bytes) {
            paging.page_bytes = Some(wide_bytes);
        }
        let page_bytes = paging.page_bytes_for(row_bytes, header_bytes + SLACK_BYTES);
        let guess = ((page_bytes.saturating_sub(header_bytes) as f64 / row_bytes) as usize).max(1);
        let plain_row_bytes = plain.size(&trial) as f64 / trial.len() as f64;
        let is_smaller = row_bytes + header_bytes as f64 / guess as f64 <= PACKED_SHARE_MAX * plain_row_bytes;
        is_smaller.then_some(Packed { encoder, page_bytes, guess, page: Vec::new() })
    }

    fn cut(
        &mut self,
        plain: &Encoder,
        mut rows: Range<usize>,
        replaces: bool,
        sink: &mut PageSink,
    ) -> Result<Vec<u64>> {
        let mut room_bytes = self.page_bytes - SLACK_BYTES;
        if replaces && (1..=2 * self.guess).contains(&rows.len()) {
            self.encoder.plan(&rows);
            let size_bytes = self.encoder.size(&rows);
            room_bytes = if size_bytes <= self.page_bytes {
                self.page_bytes
            } else {
                room_bytes.min(size_bytes * 5 / 8)
            };
        }
        let mut counts = Vec::new();
        while !rows.is_empty() {
            let page = rows.start..rows.start + self.fit(plain, &rows, room_bytes);
            let plain_bytes = plain.size(&page);
            if plain_bytes > UNPACKED_BYTES_MAX {
                // One huge row, which has the plain path's checks of its size.
                super::Paging::PLAIN.cut(plain, page.clone(), BLOCK_BYTES, false, sink)?;
            } else {
                self.encoder.write(&page, plain_bytes, &mut self.page);
                sink.push_packed(&self.page)?;
            }
            counts.push(page.len() as u64);
            rows.start = page.end;
        }
        Ok(counts)
    }

    /// Plans the next page, and returns how many of `rows` it holds: at least one.
    ///
    /// A plan costs a pass over its rows, and gives the size of any fewer at once. So this plans a few more
    /// rows than the last page held, and plans again only if that was far off.
    fn fit(&mut self, plain: &Encoder, rows: &Range<usize>, room_bytes: usize) -> usize {
        let first = |count: usize| rows.start..rows.start + count;
        let plain_bytes_max = (EXPANSION_MAX * self.page_bytes).min(UNPACKED_BYTES_MAX);
        let mut most = rows.len().min(PACKED_VALUES_MAX).min(plain.page_schema.rows_max());
        let (mut planned, mut fitting, mut too_many) = (self.guess + self.guess / 32 + 1, 0, usize::MAX);
        loop {
            planned = planned.min(most);
            if plain.size(&first(planned)) > plain_bytes_max {
                most = fit(planned, planned / 2, |count| plain.size(&first(count)) <= plain_bytes_max);
                planned = most;
            }
            self.encoder.plan(&first(planned));
            let count = fit(planned, self.guess, |count| self.encoder.size(&first(count)) <= room_bytes);
            let is_near = count < planned && count + 1 >= planned - planned / 8;
            if count == most || is_near || planned <= fitting {
                self.guess = if count < rows.len() { count } else { self.guess };
                return count;
            }
            let is_first_miss = too_many == usize::MAX && count < planned;
            (fitting, too_many) = (fitting.max(count), if count < planned { planned } else { too_many });
            planned = if too_many == usize::MAX {
                let scaled = count * room_bytes / self.encoder.size(&first(count));
                (scaled + scaled / 16 + 1).clamp(count + 1, 16 * count)
            } else if too_many - fitting <= fitting / 8 + 1 {
                fitting
            } else if is_first_miss {
                fitting + fitting / 16 + 1
            } else {
                fitting.midpoint(too_many)
            };
        }
    }
}
