//! Copies the fixed-width columns of pages into one slab, from either order that a page may have.

use super::Part;
use crate::codec::unchecked::prefetch;

/// Copies up to this size are made at a fixed size, which beats a call to `memcpy`.
const SHORT_COPY_BYTES: usize = 64;

/// Neighbouring columns of eight-byte values are copied this many at a time, for one bounds check a row.
const BAND_COLUMNS: usize = 4;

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
    first_row: usize,
) {
    let mut rows = Vec::with_capacity(parts.iter().map(|part| part.rows.len()).sum());
    for part in parts {
        rows.extend(part.rows.clone().map(|row| &part.view.fixed[row * row_bytes..]));
    }
    let place = |column: &FixedColumn| {
        let start = column.slab_at + first_row * column.width;
        start..start + rows.len() * column.width
    };
    let mut rest = columns;
    while let Some(&first) = rest.first() {
        let is_band = |band: &&[FixedColumn; BAND_COLUMNS]| {
            band.iter()
                .zip(0..)
                .all(|(column, index)| column.width == 8 && column.before == first.before + 8 * index)
        };
        let band = rest.first_chunk().filter(is_band);
        rest = &rest[band.map_or(1, |band| band.len())..];
        // The processor follows only a few streams of writes by itself.
        for column in rest.iter().take(band.map_or(1, |band| band.len())) {
            prefetch(&slab[place(column)], usize::MAX);
        }
        match band.and_then(|band| slab.get_disjoint_mut(band.each_ref().map(place)).ok()) {
            Some(outs) => copy_band(&rows, first.before, outs),
            None => {
                for column in band.map_or(&[first][..], |band| band) {
                    let out = &mut slab[place(column)];
                    match column.width {
                        0 => {}
                        8 => copy_values(&rows, column.before, 8, out),
                        4 => copy_values(&rows, column.before, 4, out),
                        1 => copy_values(&rows, column.before, 1, out),
                        width => copy_values(&rows, column.before, width, out),
                    }
                }
            }
        }
    }
}

#[inline(never)]
fn copy_band(rows: &[&[u8]], before: usize, outs: [&mut [u8]; BAND_COLUMNS]) {
    let [a, b, c, d] = outs.map(|out| out.as_chunks_mut::<8>().0);
    for ((((row, a), b), c), d) in rows.iter().zip(a).zip(b).zip(c).zip(d) {
        let words = row[before..before + 8 * BAND_COLUMNS].as_chunks::<8>().0;
        (*a, *b, *c, *d) = (words[0], words[1], words[2], words[3]);
    }
}

#[inline(always)]
fn copy_values(rows: &[&[u8]], before: usize, width: usize, out: &mut [u8]) {
    for (slot, row) in out.chunks_exact_mut(width).zip(rows) {
        slot.copy_from_slice(&row[before..before + width]);
    }
}
