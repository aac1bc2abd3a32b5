//! The live rows of a data set, in order, one page in memory at a time.

use super::page::{Header, Machine, Page, PageKind, Pointer, damaged};
use super::{Subheader, decompress};
use crate::Result;
use crate::input::InputFile;
use crate::sas::Rows;

// How a subheader pointer says that its bytes are stored.
pub(super) const PLAIN: u8 = 0;
const COMPRESSED: u8 = 4;
/// An updated row that outgrew its place: the pointer holds a page and an entry, both counted from 1.
const FORWARDED: u8 = 3;
/// Where a forwarded row lies. It is read at its first place, to keep the order.
const MOVED_PLAIN: u8 = 2;
const MOVED_COMPRESSED: u8 = 6;

#[derive(Clone, Copy)]
pub(super) enum Compression {
    RunLength,
    Ross,
}

#[derive(Clone, Copy)]
pub(super) struct RowLayout {
    pub row_bytes: usize,
    /// Deleted rows included.
    pub row_count: usize,
    pub deleted_count: usize,
    pub mix_page_rows: usize,
    pub compression: Option<Compression>,
}

impl RowLayout {
    /// A compressed file keeps a row as it is if it would not shrink.
    pub fn is_plain_row(&self, pointer: &Pointer, bytes: &[u8], machine: Machine) -> bool {
        pointer.may_be_row && bytes.len() == self.row_bytes && Subheader::of(bytes, machine).is_none()
    }

    fn expand(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.resize(start + self.row_bytes, 0);
        let filled = match self.compression {
            Some(Compression::RunLength) => decompress::run_length(bytes, &mut out[start..]),
            Some(Compression::Ross) => decompress::ross(bytes, &mut out[start..]),
            None => None,
        };
        filled
            .filter(|&filled| filled == self.row_bytes)
            .map(drop)
            .ok_or_else(|| damaged("a compressed row does not unpack"))
    }
}

pub(super) struct PageRows {
    file: InputFile,
    header: Header,
    layout: RowLayout,
    page: Vec<u8>,
    /// The page last read for a forwarded row, and its index.
    other_page: (Vec<u8>, Option<usize>),
    next_page: usize,
    /// Within the page in memory. `None` once that is used up.
    next_pointer: Option<usize>,
    /// Rows that lie side by side, deleted ones included.
    slots_seen: usize,
    live_rows: usize,
}

impl Rows for PageRows {
    fn read(&mut self, out: &mut Vec<u8>, wanted_bytes: usize) -> Result<()> {
        out.clear();
        let mut bytes = std::mem::take(&mut self.page);
        while out.len() < wanted_bytes
            && (self.next_pointer.is_some() || self.next_page < self.header.page_count)
        {
            if self.next_pointer.is_none() {
                self.header.load(&mut self.file, self.next_page, usize::MAX, &mut bytes)?;
                self.next_page += 1;
            }
            let page = Page::new(&bytes, self.header.machine)?;
            self.take_rows(&page, out, wanted_bytes)
                .map_err(|error| error.in_file(&format!("page {}", self.next_page)))?;
        }
        self.page = bytes;
        self.live_rows += out.len() / self.layout.row_bytes;
        let promised = self.layout.row_count - self.layout.deleted_count;
        if self.live_rows > promised || (out.is_empty() && self.live_rows < promised) {
            return Err(damaged(format!(
                "its header promises {promised} rows, and {} were found",
                self.live_rows
            )));
        }
        Ok(())
    }
}

impl PageRows {
    pub fn new(file: InputFile, header: Header, layout: RowLayout) -> Self {
        let (page, other_page) = (Vec::new(), (Vec::new(), None));
        Self {
            file,
            header,
            layout,
            page,
            other_page,
            next_page: 0,
            next_pointer: None,
            slots_seen: 0,
            live_rows: 0,
        }
    }

    fn take_rows(&mut self, page: &Page<'_>, out: &mut Vec<u8>, wanted_bytes: usize) -> Result<()> {
        let first = self.next_pointer.take().unwrap_or(0);
        let end = if self.layout.compression.is_some() { page.pointer_count } else { 0 };
        for index in first..end {
            if out.len() >= wanted_bytes {
                self.next_pointer = Some(index);
                return Ok(());
            }
            let pointer = page.pointer(index)?;
            match pointer.storage {
                _ if pointer.length == 0 => {}
                PLAIN => {
                    let bytes = page.slice(pointer.offset, pointer.length)?;
                    // Among rows, even one that starts like a subheader is a row.
                    let found = self.live_rows + out.len() / self.layout.row_bytes;
                    let is_among_rows =
                        (1..self.layout.row_count - self.layout.deleted_count).contains(&found);
                    if self.layout.is_plain_row(&pointer, bytes, self.header.machine)
                        || (is_among_rows && pointer.may_be_row && bytes.len() == self.layout.row_bytes)
                    {
                        out.extend_from_slice(bytes);
                    }
                }
                COMPRESSED => self.layout.expand(page.slice(pointer.offset, pointer.length)?, out)?,
                FORWARDED => self.follow(&pointer, out)?,
                // Deleted and abandoned entries. Any row that hid here would fail the final count.
                _ => {}
            }
        }
        if matches!(page.kind, PageKind::Data | PageKind::Mix) {
            self.side_by_side(page, out)?;
        }
        Ok(())
    }

    fn follow(&mut self, pointer: &Pointer, out: &mut Vec<u8>) -> Result<()> {
        let lost = || damaged("a moved row is not where its pointer says");
        let index =
            pointer.offset.checked_sub(1).filter(|&index| index < self.header.page_count).ok_or_else(lost)?;
        if self.other_page.1.replace(index) != Some(index) {
            self.header.load(&mut self.file, index, usize::MAX, &mut self.other_page.0)?;
        }
        let page = Page::new(&self.other_page.0, self.header.machine)?;
        if pointer.length > page.pointer_count {
            return Err(lost());
        }
        let target = page.pointer(pointer.length - 1)?;
        match (target.storage, page.slice(target.offset, target.length)?) {
            (MOVED_COMPRESSED, bytes) => self.layout.expand(bytes, out),
            (MOVED_PLAIN, bytes) if bytes.len() == self.layout.row_bytes => {
                out.extend_from_slice(bytes);
                Ok(())
            }
            _ => Err(lost()),
        }
    }

    fn side_by_side(&mut self, page: &Page<'_>, out: &mut Vec<u8>) -> Result<()> {
        let RowLayout { row_bytes, row_count, mix_page_rows, .. } = self.layout;
        let mut start = page.pointer_offset(page.pointer_count);
        if !start.is_multiple_of(8)
            && (!self.header.may_skip_alignment || matches!(page.slice(start, 4)?, [0, 0, 0, 0] | b"    "))
        {
            start += 4;
        }
        let count = match page.kind {
            PageKind::Mix if self.layout.compression.is_some() => {
                page.block_count.saturating_sub(page.pointer_count)
            }
            PageKind::Mix => mix_page_rows.min(page.bytes.len().saturating_sub(start) / row_bytes),
            _ => page.block_count,
        }
        .min(row_count - self.slots_seen);
        self.slots_seen += count;
        if count == 0 {
            return Ok(());
        }
        let rows = page.slice(start, count * row_bytes)?;
        if !page.has_deleted_rows {
            out.extend_from_slice(rows);
            return Ok(());
        }
        // One bit for each row, set if it is deleted, lies after the page's unused bytes.
        let unused = self.header.machine.word(page.bytes, 3)?;
        let deleted = page.slice(unused.saturating_add(start + rows.len()), count.div_ceil(8))?;
        for (index, row) in rows.chunks_exact(row_bytes).enumerate() {
            if deleted[index / 8] & (0x80 >> (index % 8)) == 0 {
                out.extend_from_slice(row);
            }
        }
        Ok(())
    }
}
