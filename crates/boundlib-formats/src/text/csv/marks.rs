//! The positions of up to four byte values in a text, found 64 bytes at a time. Cells are too short for
//! `memchr` to pay for a call each.

use wide::u8x16;

pub(super) struct Marks {
    bytes: [u8x16; 4],
    /// Where the block that `mask` describes starts.
    block: usize,
    /// The marks of that block not yet given.
    mask: u64,
}

impl Marks {
    /// None of `bytes` may be 0xff, which pads the last block.
    pub(super) fn new(bytes: [u8; 4], text: &[u8]) -> Self {
        let mut marks = Self { bytes: bytes.map(u8x16::splat), block: 0, mask: 0 };
        marks.seek(text, 0);
        marks
    }

    /// Goes on from `position`.
    pub(super) fn seek(&mut self, text: &[u8], position: usize) {
        let rest = &text[position..];
        self.block = position;
        self.mask = match rest.first_chunk() {
            Some(block) => self.find(block),
            None => {
                let mut block = [0xff; 64];
                block[..rest.len()].copy_from_slice(rest);
                self.find(&block)
            }
        };
    }

    #[inline(always)]
    pub(super) fn next(&mut self, text: &[u8]) -> Option<usize> {
        while self.mask == 0 {
            if self.block + 64 >= text.len() {
                return None;
            }
            self.seek(text, self.block + 64);
        }
        let position = self.block + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(position)
    }

    #[inline(always)]
    fn find(&self, block: &[u8; 64]) -> u64 {
        let [a, b, c, d] = self.bytes;
        block.as_chunks::<16>().0.iter().zip([0, 16, 32, 48]).fold(0, |mask, (lanes, shift)| {
            let lanes = u8x16::new(*lanes);
            let found = lanes.simd_eq(a) | lanes.simd_eq(b) | lanes.simd_eq(c) | lanes.simd_eq(d);
            mask | u64::from(found.to_bitmask()) << shift
        })
    }
}
