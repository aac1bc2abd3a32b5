//! Unpacking with AVX2: eight values at a time.

use std::arch::x86_64::*;

use super::{GROUP, LANES, READ_BYTES};

/// Returns how many groups it filled: it stops where a read would pass the end of `packed`.
#[inline]
#[target_feature(enable = "avx2")]
pub fn unpack(packed: &[u8], width: usize, out: &mut [[u32; GROUP]]) -> usize {
    let lanes = &LANES[width];
    // SAFETY: each table is 32 bytes long.
    let (bytes, shifts) = unsafe {
        (_mm256_loadu_si256(lanes.bytes.as_ptr().cast()), _mm256_loadu_si256(lanes.shifts.as_ptr().cast()))
    };
    let mask = _mm256_set1_epi32((1 << width) - 1);
    for (done, values) in out.iter_mut().enumerate() {
        let Some(group) = packed.get(done * width..done * width + READ_BYTES) else { return done };
        // SAFETY: `width` is at most 25, as it indexed `LANES`, so both halves lie in the 32 bytes of `group`.
        let halves =
            unsafe { _mm256_loadu2_m128i(group.as_ptr().add(width / 2).cast(), group.as_ptr().cast()) };
        let words = _mm256_srlv_epi32(_mm256_shuffle_epi8(halves, bytes), shifts);
        // SAFETY: `values` is 32 bytes long.
        unsafe { _mm256_storeu_si256(values.as_mut_ptr().cast(), _mm256_and_si256(words, mask)) };
    }
    out.len()
}

#[target_feature(enable = "avx2,bmi2")]
pub fn run<T>(work: impl FnOnce() -> T) -> T {
    work()
}
