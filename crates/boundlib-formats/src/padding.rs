//! Text that is padded with blanks or zeros to a fixed width.
//!
//! A blank is a single bit in both ASCII and EBCDIC, so one mask finds blanks and zeros alike.

pub(crate) fn trim_end(bytes: &[u8], space: u8) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte & !space != 0).map_or(0, |last| last + 1)]
}

/// Copies `cell` to the start of `out`, and returns its length without padding.
///
/// The work depends on the cell's width alone: stopping at the padding costs a mispredicted branch a value.
#[inline]
pub(crate) fn copy_trimmed(cell: &[u8], space: u8, out: &mut [u8]) -> usize {
    let out = &mut out[..cell.len()];
    let mut length = 0;
    let (Some(last), Some(last_out)) = (cell.last_chunk::<8>(), out.last_chunk_mut::<8>()) else {
        for (index, (&byte, out)) in cell.iter().zip(out).enumerate() {
            *out = byte;
            length = std::hint::select_unpredictable(byte & !space != 0, index + 1, length);
        }
        return length;
    };
    *last_out = *last;
    let content = u64::from_le_bytes([!space; 8]);
    let mut latest = 0;
    let mut look = |word: &[u8; 8], end: usize| {
        let word = u64::from_le_bytes(*word) & content;
        latest = std::hint::select_unpredictable(word != 0, word, latest);
        length = std::hint::select_unpredictable(word != 0, end, length);
    };
    for (index, (word, out)) in cell.as_chunks().0.iter().zip(out.as_chunks_mut().0).enumerate() {
        *out = *word;
        look(word, 8 * index + 8);
    }
    look(last, cell.len());
    length.saturating_sub(latest.leading_zeros() as usize / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_trims_agree() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let mut cell: Vec<u8> =
                (0..random.usize(..20)).map(|_| [0, 0x20, 0x40, 0xC1][random.usize(..4)]).collect();
            cell.resize(cell.len() + random.usize(..20), 0x40);
            let mut out = [0; 40];
            let length = copy_trimmed(&cell, 0x40, &mut out);
            assert_eq!(&out[..length], trim_end(&cell, 0x40));
        }
    }
}
