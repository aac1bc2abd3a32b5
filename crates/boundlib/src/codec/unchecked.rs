//! With `vector`, the crate's only `unsafe` code: a hint to the processor, one check that is cheaper than
//! Arrow's, and FSST's compressor.
#![allow(unsafe_code)]

use arrow_data::{ArrayData, ArrayDataBuilder};

const LINE_BYTES: usize = 64;

/// Asks for the first `size_bytes` of `bytes` to be brought into the cache. Gathering rows is bound by the
/// latency of memory, and this lets the misses overlap.
#[inline]
pub(super) fn prefetch(bytes: &[u8], size_bytes: usize) {
    for _line in bytes[..size_bytes.min(bytes.len())].chunks(LINE_BYTES) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has SSE, and a prefetch neither faults nor changes memory.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line.as_ptr().cast());
        }
    }
}

/// The array of strings of these parts if its text is all ASCII, where every offset is a character boundary.
pub(super) fn ascii_strings<O: arrow_array::OffsetSizeTrait>(
    offsets: &arrow_buffer::Buffer,
    text: &arrow_buffer::Buffer,
    nulls: Option<arrow_buffer::NullBuffer>,
) -> Option<ArrayData> {
    let ends: &[O] = offsets.typed_data();
    let length = ends.len().checked_sub(1)?;
    let (descents, all_bits) = crate::vector::widest(
        #[inline(always)]
        || {
            let descents = ends.iter().zip(&ends[1..]).fold(0_u32, |found, (a, b)| found | u32::from(a > b));
            (descents != 0, text.iter().fold(0, |all, byte| all | byte))
        },
    );
    let is_valid = !descents
        && ends[0] == O::zero()
        && ends[length].to_usize() == Some(text.len())
        && nulls.as_ref().is_none_or(|nulls| nulls.len() == length)
        && all_bits.is_ascii();
    is_valid.then(|| {
        let builder =
            ArrayDataBuilder::new(arrow_array::GenericStringArray::<O>::DATA_TYPE).len(length).nulls(nulls);
        // SAFETY: the offsets ascend from zero to the text's length, the nulls are as long as the array, and
        // any slice of ASCII is UTF-8. That is all that Arrow asks of an array of strings.
        unsafe { builder.add_buffer(offsets.clone()).add_buffer(text.clone()).build_unchecked() }
    })
}

/// Appends the FSST codes of `text`. The safe call allocates for each value, which takes longer than coding it.
#[inline]
pub(super) fn fsst_compress(compressor: &fsst::Compressor, text: &[u8], codes: &mut Vec<u8>) {
    codes.reserve(2 * text.len() + 8);
    // SAFETY: there is room for the worst case, in which every byte is escaped, and the call returns how many
    // bytes it has written there.
    unsafe {
        let written = compressor.compress_into(text, codes.spare_capacity_mut());
        codes.set_len(codes.len() + written);
    }
}
