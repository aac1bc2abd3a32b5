//! Bitmaps and offset lists as they lie in a page.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;

use crate::error::Result;
use crate::wire::Reader;

pub(super) fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap[index / 8] >> (index % 8) & 1 == 1
}

/// Copies `range` of `bits` to `out`, which is just long enough, with zero padding.
pub(super) fn write_bits(bits: &BooleanBuffer, range: Range<usize>, out: &mut [u8]) {
    let chunks = arrow_buffer::bit_chunk_iterator::BitChunks::new(
        bits.values(),
        bits.offset() + range.start,
        range.len(),
    );
    for (out, word) in out.chunks_mut(8).zip(chunks.iter_padded()) {
        out.copy_from_slice(&word.to_le_bytes()[..out.len()]);
    }
}

/// The bytes for each end in a list whose last is `total`.
pub(super) fn end_width(total: usize) -> usize {
    match total {
        0..0x100 => 1,
        0x100..0x1_0000 => 2,
        _ => 4,
    }
}

/// Writes a width byte and the ends to the start of `out`, and returns their size.
pub(super) fn write_ends(ends: impl ExactSizeIterator<Item = usize>, total: usize, out: &mut [u8]) -> usize {
    fn fill<const WIDTH: usize>(ends: impl Iterator<Item = usize>, out: &mut [u8]) {
        for (slot, end) in out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(ends) {
            slot.copy_from_slice(&(end as u32).to_le_bytes()[..WIDTH]);
        }
    }
    let width = end_width(total);
    let size_bytes = 1 + ends.len() * width;
    out[0] = width as u8;
    match width {
        1 => fill::<1>(ends, &mut out[1..size_bytes]),
        2 => fill::<2>(ends, &mut out[1..size_bytes]),
        _ => fill::<4>(ends, &mut out[1..size_bytes]),
    }
    size_bytes
}

/// Where each of a run of values ends. They are not known to ascend.
#[derive(Clone, Copy)]
pub(super) struct Ends<'a> {
    pub width: usize,
    pub bytes: &'a [u8],
}

impl<'a> Ends<'a> {
    #[inline]
    pub fn read(reader: &mut Reader<'a>, count: usize) -> Result<Ends<'a>> {
        let width = usize::from(reader.u8()?);
        reader.require(matches!(width, 1 | 2 | 4))?;
        Ok(Ends { width, bytes: reader.take(count.saturating_mul(width))? })
    }

    /// Where value `index` starts. `index` is at most the count.
    #[inline]
    pub fn start(&self, index: usize) -> usize {
        let Some(before) = index.checked_sub(1) else { return 0 };
        match self.bytes[before * self.width..index * self.width] {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]) as usize,
            _ => 0,
        }
    }

    /// Writes the ends of `range`, each plus `shift`, as little-endian integers of `OUT` bytes.
    #[inline]
    pub fn copy_shifted<const OUT: usize>(&self, range: Range<usize>, shift: u64, out: &mut [u8]) {
        #[inline]
        fn copy<const WIDTH: usize, const OUT: usize>(bytes: &[u8], shift: u64, out: &mut [u8]) {
            for (slot, end) in out.as_chunks_mut::<OUT>().0.iter_mut().zip(bytes.as_chunks::<WIDTH>().0) {
                let mut wide = [0; 8];
                wide[..WIDTH].copy_from_slice(end);
                slot.copy_from_slice(&u64::from_le_bytes(wide).wrapping_add(shift).to_le_bytes()[..OUT]);
            }
        }
        let bytes = &self.bytes[range.start * self.width..range.end * self.width];
        match self.width {
            1 => copy::<1, OUT>(bytes, shift, out),
            2 => copy::<2, OUT>(bytes, shift, out),
            _ => copy::<4, OUT>(bytes, shift, out),
        }
    }
}
