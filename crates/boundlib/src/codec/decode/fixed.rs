//! Copies the fixed-width columns of pages into one slab, from either order that a page may have.

use super::Part;
use crate::codec::unchecked::prefetch;

/// Copies up to this size are made at a fixed size, which beats a call to `memcpy`.
const SHORT_COPY_BYTES: usize = 64;

/// Rows turned into columns at once: a cache line of each column of eight-byte values.
const TILE_ROWS: usize = 8;

/// How far ahead of its writes a column is asked for: the processor follows only a few streams by itself.
const WRITE_AHEAD_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct FixedColumn {
    /// The bytes of the columns before it, in one row.
    pub before: usize,
    pub width: usize,
    pub slab_at: usize,
}

/// Copies `rows` rows, from pages that are column by column, to the slab's rows from `first_row` on.
pub(super) fn from_columns(
    parts: &[Part],
    rows: usize,
    columns: &[FixedColumn],
    slab: &mut [u8],
    first_row: usize,
) {
    let are_single = parts.iter().all(|part| part.rows.len() == 1);
    for &FixedColumn { before, width, slab_at } in columns {
        let out = &mut slab[slab_at + first_row * width..];
        match (width, are_single) {
            (8, true) => copy_single::<8>(parts, before, out),
            (4, true) => copy_single::<4>(parts, before, out),
            _ => copy_runs(parts, before, width, out),
        }
        let written_bytes = rows * width;
        prefetch(&out[written_bytes..], if written_bytes <= 2048 { written_bytes + 64 } else { 0 });
    }
}

#[inline]
fn copy_single<const WIDTH: usize>(parts: &[Part], before: usize, out: &mut [u8]) {
    for (slot, part) in out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(parts) {
        let at = part.view.rows * before + part.rows.start * WIDTH;
        slot.copy_from_slice(&part.view.fixed[at..at + WIDTH]);
    }
}

/// A short copy may spill into the next run's place, or the padding after the column.
#[inline]
fn copy_runs(parts: &[Part], before: usize, width: usize, out: &mut [u8]) {
    let mut at = 0;
    for part in parts {
        let source = &part.view.fixed[part.view.rows * before + part.rows.start * width..];
        let size_bytes = part.rows.len() * width;
        match source.first_chunk::<SHORT_COPY_BYTES>() {
            Some(short) if size_bytes <= SHORT_COPY_BYTES => {
                out[at..at + SHORT_COPY_BYTES].copy_from_slice(short)
            }
            _ => out[at..at + size_bytes].copy_from_slice(&source[..size_bytes]),
        }
        at += size_bytes;
    }
}

/// The same from pages that are row by row, with `row_bytes` of fixed-width values in each row.
pub(super) fn from_rows(
    parts: &[Part],
    row_bytes: usize,
    columns: &[FixedColumn],
    slab: &mut [u8],
    mut first_row: usize,
) {
    let (mut tile, mut count) = ([&[][..]; TILE_ROWS], 0);
    for part in parts {
        for row in part.rows.clone() {
            tile[count] = &part.view.fixed[row * row_bytes..];
            count += 1;
            if count == TILE_ROWS {
                transpose(tile, row_bytes, columns, slab, first_row);
                (first_row, count) = (first_row + TILE_ROWS, 0);
            }
        }
    }
    for (row, at) in tile[..count].iter().zip(first_row..) {
        transpose([row], row_bytes, columns, slab, at);
    }
}

#[inline(never)]
fn transpose<const ROWS: usize>(
    rows: [&[u8]; ROWS],
    row_bytes: usize,
    columns: &[FixedColumn],
    slab: &mut [u8],
    first_row: usize,
) {
    #[inline(always)]
    fn copy<const ROWS: usize>(rows: &[&[u8]; ROWS], before: usize, width: usize, out: &mut [u8]) {
        let out = &mut out[..ROWS * width];
        for (index, row) in rows.iter().enumerate() {
            out[index * width..][..width].copy_from_slice(&row[before..before + width]);
        }
    }
    // Rows known to be of one length need one bounds check between them.
    let rows = rows.map(|row| &row[..row_bytes]);
    for &FixedColumn { before, width, slab_at } in columns {
        let out = &mut slab[slab_at + first_row * width..];
        prefetch(out.get(WRITE_AHEAD_BYTES..).unwrap_or_default(), 1);
        match width {
            8 => copy(&rows, before, 8, out),
            4 => copy(&rows, before, 4, out),
            2 => copy(&rows, before, 2, out),
            1 => copy(&rows, before, 1, out),
            _ => copy(&rows, before, width, out),
        }
    }
}
